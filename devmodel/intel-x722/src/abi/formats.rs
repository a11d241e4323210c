//! What the card makes of those of `i40e`'s commands that `ice` does not have.

use card::Format;
use intel_lan::abi::{NO_SCHEDULER, ONE_SPEED, ONE_VSI};

pub static FORMATS: &[Format] = &[
    Format::new(
        "admin-set-switch-config admin-get-vsi admin-add-veb admin-get-veb admin-delete-element admin-add-macvlan \
         admin-remove-macvlan admin-set-promiscuous admin-add-control-filter admin-remove-control-filter \
         admin-add-udp-tunnel admin-del-udp-tunnel",
        &[],
    )
    .others(Some(ONE_VSI)),
    Format::new(
        "admin-set-dcb-parameters admin-vsi-bw-limit admin-vsi-tc-bw admin-query-vsi-bw admin-query-vsi-ets \
         admin-query-veb-ets admin-query-veb-bw admin-lldp-get-mib admin-lldp-update-mib",
        &[],
    )
    .others(Some(NO_SCHEDULER)),
    Format::new("admin-set-phy-int-mask admin-debug-read-reg", &[]).others(Some(ONE_SPEED)),
];

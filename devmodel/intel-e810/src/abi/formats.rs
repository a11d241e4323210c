//! What the card makes of those of `ice`'s commands that `i40e` does not have.

use card::Format;
use intel_lan::abi::{NO_SCHEDULER, ONE_SPEED, ONE_VSI};

pub static FORMATS: &[Format] = &[
    Format::new(
        "admin-set-port-params admin-allocate-resources admin-free-resources admin-set-vlan-mode admin-get-vlan-mode \
         admin-free-vsi admin-add-switch-rules admin-update-switch-rules admin-remove-switch-rules admin-clear-pf-config",
        &[],
    )
    .others(Some(ONE_VSI)),
    Format::new(
        "admin-set-pfc-mode admin-get-default-topology admin-add-sched-elements admin-configure-sched-elements \
         admin-get-sched-elements admin-move-sched-elements admin-suspend-sched-elements admin-resume-sched-elements \
         admin-query-port-ets admin-delete-sched-elements admin-query-sched-resources admin-lldp-set-local-mib \
         admin-lldp-filter-control admin-add-tx-queues admin-disable-tx-queues admin-add-rdma-qset",
        &[],
    )
    .others(Some(NO_SCHEDULER)),
    Format::new("admin-set-event-mask admin-get-link-topology admin-set-port-led admin-get-port-options", &[])
        .others(Some(ONE_SPEED)),
    Format::new("admin-download-package admin-upload-section admin-update-package admin-get-package-list", &[])
        .others(Some("The card's parser is fixed, so only a package's name and version count")),
    Format::new("admin-nvm-checksum admin-set-health-config admin-set-firmware-log admin-register-firmware-log admin-query-firmware-log", &[])
        .others(Some("The firmware has nothing to report")),
];

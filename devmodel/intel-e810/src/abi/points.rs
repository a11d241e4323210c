//! The fault points between `ice` and the card.

use super::admin::*;
use card::{Exchange, Point};
use intel_lan::abi::admin::Command;
use intel_lan::abi::points::{CARD_ERROR, EAGAIN, EBUSY, EIO, ENOSPC, LAN_RX, LAN_TX, exchange};

/// The admin commands by opcode. Those with no constant are accepted and change nothing.
pub static ADMIN: &[Exchange] = &[
    exchange::<Command>(GET_VERSION, "admin-get-version"),
    exchange::<Command>(0x0002, "admin-driver-version"),
    exchange::<Command>(QUEUE_SHUTDOWN, "admin-queue-shutdown"),
    exchange::<Lock>(REQUEST_LOCK, "admin-request-resource").refusable(&[EBUSY]),
    exchange::<Command>(0x0009, "admin-release-resource"),
    exchange::<Command>(FUNCTION_CAPABILITIES, "admin-list-func-capabilities"),
    exchange::<Command>(DEVICE_CAPABILITIES, "admin-list-dev-capabilities"),
    exchange::<Command>(MAC_ADDRESS_READ, "admin-mac-address-read"),
    exchange::<Command>(0x0108, "admin-mac-address-write"),
    exchange::<Command>(0x0110, "admin-clear-pxe-mode"),
    exchange::<Command>(GET_SWITCH_CONFIG, "admin-get-switch-config"),
    exchange::<Command>(0x0203, "admin-set-port-params"),
    exchange::<Command>(ALLOCATE, "admin-allocate-resources").refusable(&[ENOSPC]),
    exchange::<Command>(FREE, "admin-free-resources"),
    exchange::<Command>(0x020c, "admin-set-vlan-mode"),
    exchange::<Command>(0x020d, "admin-get-vlan-mode"),
    exchange::<Command>(ADD_VSI, "admin-add-vsi").refusable(&[ENOSPC]),
    exchange::<VsiNumber>(UPDATE_VSI, "admin-update-vsi").refusable(&[EBUSY]),
    exchange::<VsiNumber>(FREE_VSI, "admin-free-vsi"),
    exchange::<Command>(0x02a0, "admin-add-switch-rules").refusable(&[ENOSPC]),
    exchange::<Command>(0x02a1, "admin-update-switch-rules"),
    exchange::<Command>(0x02a2, "admin-remove-switch-rules"),
    exchange::<Command>(0x02a4, "admin-clear-pf-config"),
    exchange::<Command>(0x0303, "admin-set-pfc-mode"),
    exchange::<Command>(GET_DEFAULT_TREE, "admin-get-default-topology"),
    exchange::<Command>(ADD_ELEMENTS, "admin-add-sched-elements").refusable(&[ENOSPC]),
    exchange::<Command>(CONFIGURE_ELEMENTS, "admin-configure-sched-elements"),
    exchange::<Command>(GET_ELEMENTS, "admin-get-sched-elements"),
    exchange::<Command>(MOVE_ELEMENTS, "admin-move-sched-elements"),
    exchange::<Command>(SUSPEND_ELEMENTS, "admin-suspend-sched-elements"),
    exchange::<Command>(RESUME_ELEMENTS, "admin-resume-sched-elements"),
    exchange::<Command>(QUERY_CLASSES, "admin-query-port-ets"),
    exchange::<Command>(DELETE_ELEMENTS, "admin-delete-sched-elements"),
    exchange::<Command>(QUERY_SCHEDULER, "admin-query-sched-resources"),
    exchange::<Command>(GET_PHY_ABILITIES, "admin-get-phy-abilities").refusable(&[EAGAIN, EIO]),
    exchange::<Command>(SET_PHY_CONFIG, "admin-set-phy-config"),
    exchange::<Command>(0x0603, "admin-set-mac-config"),
    exchange::<Command>(0x0605, "admin-restart-an"),
    exchange::<Command>(GET_LINK_STATUS, "admin-get-link-status").refusable(&[EBUSY]),
    exchange::<Command>(0x0613, "admin-set-event-mask"),
    exchange::<Command>(SET_LOOPBACK, "admin-set-loopback"),
    exchange::<Command>(0x06e0, "admin-get-link-topology"),
    exchange::<Command>(0x06e9, "admin-set-port-led"),
    exchange::<Command>(0x06ea, "admin-get-port-options"),
    exchange::<NvmRead>(NVM_READ, "admin-nvm-read").refusable(&[EIO]),
    exchange::<Command>(NVM_CHECKSUM, "admin-nvm-checksum"),
    exchange::<Command>(0x0a08, "admin-lldp-set-local-mib"),
    exchange::<Command>(0x0a0a, "admin-lldp-filter-control"),
    exchange::<Command>(SET_RSS_KEY, "admin-set-rss-key"),
    exchange::<Command>(SET_RSS_TABLE, "admin-set-rss-lut"),
    exchange::<Command>(GET_RSS_KEY, "admin-get-rss-key"),
    exchange::<Command>(GET_RSS_TABLE, "admin-get-rss-lut"),
    exchange::<Command>(ADD_TRANSMIT_QUEUES, "admin-add-tx-queues").refusable(&[ENOSPC]),
    exchange::<Command>(REMOVE_QUEUES, "admin-disable-tx-queues"),
    exchange::<Command>(ADD_RDMA_QUEUES, "admin-add-rdma-qset").refusable(&[ENOSPC]),
    exchange::<Command>(DOWNLOAD_PACKAGE, "admin-download-package").refusable(&[EIO]),
    exchange::<Command>(0x0c41, "admin-upload-section"),
    exchange::<Command>(0x0c42, "admin-update-package"),
    exchange::<Command>(LIST_PACKAGES, "admin-get-package-list"),
    exchange::<Command>(0xff20, "admin-set-health-config"),
    exchange::<Command>(0xff30, "admin-set-firmware-log"),
    exchange::<Command>(0xff31, "admin-register-firmware-log"),
    exchange::<Command>(0xff32, "admin-query-firmware-log"),
];

pub static LINK_STATUS: Point = Point::event::<LinkEvent>(0, "link-status");

/// Every point but those of an unknown command.
pub fn all() -> impl Iterator<Item = &'static Point> {
    Exchange::points(ADMIN).chain([&LAN_TX, &LAN_RX, &LINK_STATUS, &CARD_ERROR])
}

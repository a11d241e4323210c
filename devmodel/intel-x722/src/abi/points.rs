//! The fault points between `i40e` and the card.

use super::admin::{self, Element, LinkStatus, NvmRead, ReadRegister};
use card::{Exchange, Point};
use intel_lan::abi::admin::Command;
use intel_lan::abi::points::{CARD_ERROR, EAGAIN, EBUSY, EIO, ENOSPC, LAN_RX, LAN_TX, exchange};

/// The admin commands by opcode. Those with no constant are accepted and change nothing.
pub static ADMIN: &[Exchange] = &[
    exchange::<Command>(admin::GET_VERSION, "admin-get-version"),
    exchange::<Command>(0x0002, "admin-driver-version"),
    exchange::<Command>(admin::QUEUE_SHUTDOWN, "admin-queue-shutdown"),
    exchange::<Command>(0x0008, "admin-request-resource").refusable(&[EBUSY]),
    exchange::<Command>(0x0009, "admin-release-resource"),
    exchange::<Command>(admin::FUNCTION_CAPABILITIES, "admin-list-func-capabilities"),
    exchange::<Command>(admin::DEVICE_CAPABILITIES, "admin-list-dev-capabilities"),
    exchange::<Command>(admin::MAC_ADDRESS_READ, "admin-mac-address-read"),
    exchange::<Command>(0x0108, "admin-mac-address-write"),
    exchange::<Command>(0x0110, "admin-clear-pxe-mode"),
    exchange::<Command>(admin::GET_SWITCH_CONFIG, "admin-get-switch-config"),
    exchange::<Command>(0x0205, "admin-set-switch-config"),
    exchange::<Command>(admin::ADD_VSI, "admin-add-vsi").refusable(&[ENOSPC]),
    exchange::<Element>(admin::UPDATE_VSI, "admin-update-vsi").refusable(&[EBUSY]),
    exchange::<Element>(admin::GET_VSI, "admin-get-vsi"),
    exchange::<Command>(admin::ADD_VEB, "admin-add-veb").refusable(&[ENOSPC]),
    exchange::<Element>(admin::GET_VEB, "admin-get-veb"),
    exchange::<Element>(admin::DELETE_ELEMENT, "admin-delete-element"),
    exchange::<Command>(admin::ADD_MACVLAN, "admin-add-macvlan").refusable(&[ENOSPC]),
    exchange::<Command>(0x0251, "admin-remove-macvlan"),
    exchange::<Command>(0x0254, "admin-set-promiscuous"),
    exchange::<Command>(0x025a, "admin-add-control-filter"),
    exchange::<Command>(0x025b, "admin-remove-control-filter"),
    exchange::<Command>(0x0303, "admin-set-dcb-parameters"),
    exchange::<Element>(0x0400, "admin-vsi-bw-limit"),
    exchange::<Element>(0x0407, "admin-vsi-tc-bw"),
    exchange::<Element>(admin::QUERY_VSI_BANDWIDTH, "admin-query-vsi-bw"),
    exchange::<Element>(admin::QUERY_VSI_ETS, "admin-query-vsi-ets"),
    exchange::<Element>(admin::QUERY_VEB_ETS, "admin-query-veb-ets"),
    exchange::<Element>(admin::QUERY_VEB_BANDWIDTH, "admin-query-veb-bw"),
    exchange::<Command>(admin::GET_PHY_ABILITIES, "admin-get-phy-abilities")
        .refusable(&[EAGAIN, EIO]),
    exchange::<Command>(admin::SET_PHY_CONFIG, "admin-set-phy-config"),
    exchange::<Command>(0x0603, "admin-set-mac-config"),
    exchange::<Command>(admin::RESTART_NEGOTIATION, "admin-restart-an"),
    exchange::<Command>(admin::GET_LINK_STATUS, "admin-get-link-status").refusable(&[EBUSY]),
    exchange::<Command>(0x0613, "admin-set-phy-int-mask"),
    exchange::<Command>(admin::SET_LOOPBACK, "admin-set-loopback"),
    exchange::<NvmRead>(admin::NVM_READ, "admin-nvm-read").refusable(&[EIO]),
    exchange::<Command>(0x0a00, "admin-lldp-get-mib"),
    exchange::<Command>(0x0a01, "admin-lldp-update-mib"),
    exchange::<Command>(0x0b00, "admin-add-udp-tunnel"),
    exchange::<Command>(0x0b01, "admin-del-udp-tunnel"),
    exchange::<Command>(admin::SET_RSS_KEY, "admin-set-rss-key"),
    exchange::<Command>(admin::SET_RSS_TABLE, "admin-set-rss-lut"),
    exchange::<Command>(admin::GET_RSS_KEY, "admin-get-rss-key"),
    exchange::<Command>(admin::GET_RSS_TABLE, "admin-get-rss-lut"),
    exchange::<ReadRegister>(admin::READ_REGISTER, "admin-debug-read-reg"),
];

pub static LINK_STATUS: Point = Point::event::<LinkStatus>(0, "link-status");

/// Every point but those of an unknown command.
pub fn all() -> impl Iterator<Item = &'static Point> {
    [&LAN_TX, &LAN_RX, &LINK_STATUS, &CARD_ERROR].into_iter().chain(Exchange::points(ADMIN))
}

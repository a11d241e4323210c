//! The fault points between `i40e` and the card.

use super::admin::{self, Command, Element, LinkStatus, NvmRead, ReadRegister, Reply};
use super::lan::{RxDone, TxData};
use super::register::CardError;
use firmware::gate::{Boundary, Point};
use firmware::layout::Layout;

/// The two points of an admin command.
pub struct Exchange {
    pub command: Point,
    pub reply: Point,
}

const fn exchange<L: Layout>(name: &'static str) -> Exchange {
    Exchange {
        command: Point::of::<L>(Boundary::Command, name),
        reply: Point::of::<Reply>(Boundary::Reply, name),
    }
}

/// The admin commands by opcode. Those with no constant are accepted and change nothing.
pub static ADMIN: &[(u16, Exchange)] = &[
    (admin::GET_VERSION, exchange::<Command>("admin-get-version")),
    (0x0002, exchange::<Command>("admin-driver-version")),
    (admin::QUEUE_SHUTDOWN, exchange::<Command>("admin-queue-shutdown")),
    (0x0008, exchange::<Command>("admin-request-resource")),
    (0x0009, exchange::<Command>("admin-release-resource")),
    (admin::FUNCTION_CAPABILITIES, exchange::<Command>("admin-list-func-capabilities")),
    (admin::DEVICE_CAPABILITIES, exchange::<Command>("admin-list-dev-capabilities")),
    (admin::MAC_ADDRESS_READ, exchange::<Command>("admin-mac-address-read")),
    (0x0108, exchange::<Command>("admin-mac-address-write")),
    (0x0110, exchange::<Command>("admin-clear-pxe-mode")),
    (admin::GET_SWITCH_CONFIG, exchange::<Command>("admin-get-switch-config")),
    (0x0205, exchange::<Command>("admin-set-switch-config")),
    (admin::UPDATE_VSI, exchange::<Element>("admin-update-vsi")),
    (admin::GET_VSI, exchange::<Element>("admin-get-vsi")),
    (admin::ADD_MACVLAN, exchange::<Command>("admin-add-macvlan")),
    (0x0251, exchange::<Command>("admin-remove-macvlan")),
    (0x0254, exchange::<Command>("admin-set-promiscuous")),
    (0x025a, exchange::<Command>("admin-add-control-filter")),
    (0x025b, exchange::<Command>("admin-remove-control-filter")),
    (0x0303, exchange::<Command>("admin-set-dcb-parameters")),
    (0x0400, exchange::<Element>("admin-vsi-bw-limit")),
    (0x0407, exchange::<Element>("admin-vsi-tc-bw")),
    (admin::QUERY_VSI_BANDWIDTH, exchange::<Element>("admin-query-vsi-bw")),
    (admin::QUERY_VSI_ETS, exchange::<Element>("admin-query-vsi-ets")),
    (admin::GET_PHY_ABILITIES, exchange::<Command>("admin-get-phy-abilities")),
    (0x0601, exchange::<Command>("admin-set-phy-config")),
    (0x0603, exchange::<Command>("admin-set-mac-config")),
    (0x0605, exchange::<Command>("admin-restart-an")),
    (admin::GET_LINK_STATUS, exchange::<Command>("admin-get-link-status")),
    (0x0613, exchange::<Command>("admin-set-phy-int-mask")),
    (admin::NVM_READ, exchange::<NvmRead>("admin-nvm-read")),
    (0x0a00, exchange::<Command>("admin-lldp-get-mib")),
    (0x0a01, exchange::<Command>("admin-lldp-update-mib")),
    (0x0b00, exchange::<Command>("admin-add-udp-tunnel")),
    (0x0b01, exchange::<Command>("admin-del-udp-tunnel")),
    (admin::SET_RSS_KEY, exchange::<Command>("admin-set-rss-key")),
    (admin::SET_RSS_TABLE, exchange::<Command>("admin-set-rss-lut")),
    (admin::GET_RSS_KEY, exchange::<Command>("admin-get-rss-key")),
    (admin::GET_RSS_TABLE, exchange::<Command>("admin-get-rss-lut")),
    (admin::READ_REGISTER, exchange::<ReadRegister>("admin-debug-read-reg")),
];

/// An admin command that the card does not know.
pub static UNKNOWN: Exchange = exchange::<admin::Descriptor>("admin-unknown");
/// A frame of the guest's own stack, as its last descriptor.
pub static LAN_TX: Point = Point::of::<TxData>(Boundary::Command, "lan-tx");
/// A frame for that stack, as its last descriptor but with the length of the whole.
pub static LAN_RX: Point = Point::of::<RxDone>(Boundary::Event, "lan-rx");
pub static LINK_STATUS: Point = Point::of::<LinkStatus>(Boundary::Event, "link-status");
pub static CARD_ERROR: Point = Point::of::<CardError>(Boundary::Event, "card-error");

/// Every point but [`UNKNOWN`]'s.
pub fn all() -> impl Iterator<Item = &'static Point> {
    let admin = ADMIN.iter().flat_map(|(_, exchange)| [&exchange.command, &exchange.reply]);
    [&LAN_TX, &LAN_RX, &LINK_STATUS, &CARD_ERROR].into_iter().chain(admin)
}

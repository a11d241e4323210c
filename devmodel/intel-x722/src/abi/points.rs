//! The fault points between `i40e` and the card.

use super::admin::{self, Command, Element, LinkStatus, NvmRead, ReadRegister, Reply};
use super::lan::{RxDone, TxData};
use super::register::CardError;
use card::{Exchange, Layout, Point};

const fn exchange<L: Layout>(opcode: u16, name: &'static str) -> Exchange {
    Exchange::new::<L, Reply>(opcode, name)
}

const EBUSY: (&str, u64) = ("ebusy", admin::EBUSY as u64);
const EAGAIN: (&str, u64) = ("eagain", admin::EAGAIN as u64);
const EIO: (&str, u64) = ("eio", admin::EIO as u64);
const ENOSPC: (&str, u64) = ("enospc", admin::ENOSPC as u64);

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
    exchange::<Element>(admin::UPDATE_VSI, "admin-update-vsi").refusable(&[EBUSY]),
    exchange::<Element>(admin::GET_VSI, "admin-get-vsi"),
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
    exchange::<Command>(admin::GET_PHY_ABILITIES, "admin-get-phy-abilities")
        .refusable(&[EAGAIN, EIO]),
    exchange::<Command>(0x0601, "admin-set-phy-config"),
    exchange::<Command>(0x0603, "admin-set-mac-config"),
    exchange::<Command>(0x0605, "admin-restart-an"),
    exchange::<Command>(admin::GET_LINK_STATUS, "admin-get-link-status").refusable(&[EBUSY]),
    exchange::<Command>(0x0613, "admin-set-phy-int-mask"),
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

/// An admin command that the card does not know.
pub static UNKNOWN: Exchange = exchange::<admin::Descriptor>(0, "admin-unknown");
/// A frame of the guest's own stack, as its last descriptor.
pub static LAN_TX: Point = Point::command::<TxData>(0, "lan-tx").routine();
/// A frame for that stack, as its last descriptor but with the length of the whole.
pub static LAN_RX: Point = Point::event::<RxDone>(0, "lan-rx").routine();
pub static LINK_STATUS: Point = Point::event::<LinkStatus>(0, "link-status");
pub static CARD_ERROR: Point = Point::event::<CardError>(0, "card-error");

/// Every point but [`UNKNOWN`]'s.
pub fn all() -> impl Iterator<Item = &'static Point> {
    [&LAN_TX, &LAN_RX, &LINK_STATUS, &CARD_ERROR].into_iter().chain(Exchange::points(ADMIN))
}

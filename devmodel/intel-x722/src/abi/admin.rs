//! The admin queue's descriptors and buffers, after `i40e_adminq_cmd.h`.

use card::{Mac, be, layouts, le};

pub const GET_VERSION: u16 = 0x0001;
pub const QUEUE_SHUTDOWN: u16 = 0x0003;
pub const FUNCTION_CAPABILITIES: u16 = 0x000a;
pub const DEVICE_CAPABILITIES: u16 = 0x000b;
pub const MAC_ADDRESS_READ: u16 = 0x0107;
pub const GET_SWITCH_CONFIG: u16 = 0x0200;
pub const ADD_VSI: u16 = 0x0210;
pub const UPDATE_VSI: u16 = 0x0211;
pub const GET_VSI: u16 = 0x0212;
pub const ADD_VEB: u16 = 0x0230;
pub const GET_VEB: u16 = 0x0232;
pub const DELETE_ELEMENT: u16 = 0x0243;
pub const ADD_MACVLAN: u16 = 0x0250;
pub const QUERY_VSI_BANDWIDTH: u16 = 0x0408;
pub const QUERY_VSI_ETS: u16 = 0x040a;
pub const QUERY_VEB_ETS: u16 = 0x0418;
pub const QUERY_VEB_BANDWIDTH: u16 = 0x041a;
pub const GET_PHY_ABILITIES: u16 = 0x0600;
pub const SET_PHY_CONFIG: u16 = 0x0601;
pub const RESTART_NEGOTIATION: u16 = 0x0605;
pub const GET_LINK_STATUS: u16 = 0x0607;
pub const SET_LOOPBACK: u16 = 0x0618;
pub const NVM_READ: u16 = 0x0701;
pub const SET_RSS_KEY: u16 = 0x0b02;
pub const SET_RSS_TABLE: u16 = 0x0b03;
pub const GET_RSS_KEY: u16 = 0x0b04;
pub const GET_RSS_TABLE: u16 = 0x0b05;
pub const READ_REGISTER: u16 = 0xff03;

/// The switch's id for the virtual station interface (VSI) of the network interface.
pub const VSI_SEID: u16 = 0x200;
/// Those for the VSI on which the driver programs filters, and for the bridge (VEB) between the two.
pub const FILTER_VSI_SEID: u16 = 0x201;
pub const VEB_SEID: u16 = 0x120;

layouts! {
    pub struct Version[32] {
        firmware_major: u16 = le(24, 2),
        firmware_minor: u16 = le(26, 2),
        api_major: u16 = le(28, 2),
        api_minor: u16 = le(30, 2),
    }

    pub struct MacValidity[32] { lan: bool = le(16, 2).bit(4) }

    pub struct MacAddresses[24] { lan: Mac = be(0, 6) }

    /// A command that is about one element of the switch.
    pub struct Element[32] { seid: u16 = le(16, 2) }

    /// A list of the switch's elements that has only one.
    pub struct SwitchConfig[32] {
        reported: u16 = le(0, 2),
        total: u16 = le(2, 2),
        r#type: u8 = le(16, 1),
        seid: u16 = le(18, 2),
        uplink: u16 = le(20, 2),
        downlink: u16 = le(22, 2),
        connection: u8 = le(27, 1),
    }

    /// An entry in the buffer of [`ADD_MACVLAN`].
    pub struct MacVlan[16] { match_method: u8 = le(12, 1) }

    /// How both queries of a VSI's bandwidth begin.
    pub struct Bandwidth[1] { traffic_classes: u8 = le(0, 1) }

    /// What the port can do, and what the driver asks of it.
    pub struct PhyAbilities[8] { types: u32 = le(0, 4), speeds: u8 = le(4, 1), pause: u8 = le(5, 1).bits(0, 2) }

    pub struct Loopback[32] { mode: u16 = le(16, 2) }

    /// The replies to [`ADD_VSI`] and [`ADD_VEB`].
    pub struct NewVsi[32] { seid: u16 = le(16, 2), number: u16 = le(18, 2) }
    pub struct NewVeb[32] { seid: u16 = le(24, 2) }

    /// The command, its reply, and the event.
    pub struct LinkStatus[32] {
        events: u8 = le(16, 2).bits(0, 2),
        phy_type: u8 = le(18, 1),
        speed: u8 = le(19, 1),
        up: bool = le(20, 1).bit(0),
        media: bool = le(20, 1).bit(6),
        signal: bool = le(20, 1).bit(7),
        negotiated: bool = le(21, 1).bit(0),
        qualified_module: bool = le(21, 1).bit(7),
        max_frame: u16 = le(24, 2),
        crc: bool = le(26, 1).bit(2),
        pause: u8 = le(21, 1).bits(5, 2),
    }

    /// `length` and `offset` count bytes.
    pub struct NvmRead[32] {
        module: u8 = le(17, 1),
        length: usize = le(18, 2),
        offset: usize = le(20, 3),
    }

    pub struct ReadRegister[32] { address: u32 = le(20, 4), value: u32 = le(28, 4) }
}

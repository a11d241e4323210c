//! The admin queue's descriptors and buffers, after `i40e_adminq_cmd.h`.

use card::{Field, Mac, Names, be, layouts, le};

pub const GET_VERSION: u16 = 0x0001;
pub const QUEUE_SHUTDOWN: u16 = 0x0003;
pub const FUNCTION_CAPABILITIES: u16 = 0x000a;
pub const DEVICE_CAPABILITIES: u16 = 0x000b;
pub const MAC_ADDRESS_READ: u16 = 0x0107;
pub const GET_SWITCH_CONFIG: u16 = 0x0200;
pub const UPDATE_VSI: u16 = 0x0211;
pub const GET_VSI: u16 = 0x0212;
pub const ADD_MACVLAN: u16 = 0x0250;
pub const QUERY_VSI_BANDWIDTH: u16 = 0x0408;
pub const QUERY_VSI_ETS: u16 = 0x040a;
pub const GET_PHY_ABILITIES: u16 = 0x0600;
pub const GET_LINK_STATUS: u16 = 0x0607;
pub const NVM_READ: u16 = 0x0701;
pub const SET_RSS_KEY: u16 = 0x0b02;
pub const SET_RSS_TABLE: u16 = 0x0b03;
pub const GET_RSS_KEY: u16 = 0x0b04;
pub const GET_RSS_TABLE: u16 = 0x0b05;
pub const READ_REGISTER: u16 = 0xff03;

pub const EIO: u16 = 5;
pub const EAGAIN: u16 = 8;
pub const ENOMEM: u16 = 9;
pub const EFAULT: u16 = 11;
pub const EBUSY: u16 = 12;
pub const EINVAL: u16 = 14;
pub const ENOSPC: u16 = 16;
pub const ENOSYS: u16 = 17;

const RESULTS: Names = &[
    ("ok", 0),
    ("eio", EIO as u64),
    ("eagain", EAGAIN as u64),
    ("enomem", ENOMEM as u64),
    ("efault", EFAULT as u64),
    ("ebusy", EBUSY as u64),
    ("einval", EINVAL as u64),
    ("enospc", ENOSPC as u64),
    ("enosys", ENOSYS as u64),
];
const RETVAL: Field = le(6, 2).names(RESULTS);

/// The longest buffer of a command.
pub const MAX_BUFFER: usize = 4096;
/// The switch's id for the function's one virtual station interface (VSI).
pub const VSI_SEID: u16 = 0x200;
/// In [`LinkStatus::events`].
pub const LINK_EVENTS_OFF: u8 = 2;
pub const LINK_EVENTS_ON: u8 = 3;
/// In [`Vsi::vlan_stripping`].
pub const KEEP_TAGS: u8 = 3;

layouts! {
    /// What every descriptor has. A command's own parameters are in its second half.
    pub struct Descriptor[32] {
        done: bool = le(0, 2).bit(0),
        complete: bool = le(0, 2).bit(1),
        error: bool = le(0, 2).bit(2),
        has_buffer: bool = le(0, 2).bit(12),
        opcode: u16 = le(2, 2),
        datalen: usize = le(4, 2),
        retval: u16 = RETVAL,
    }

    /// Where a descriptor's buffer is, if it has one.
    pub struct BufferAddress[32] { high: u64 = le(24, 4), low: u64 = le(28, 4) }

    /// What faults see of a command whose parameters they have no use for.
    pub struct Command[32] { datalen: usize = le(4, 2) }

    /// What they see of a reply.
    pub struct Reply[32] { retval: u16 = RETVAL }

    pub struct Version[32] {
        firmware_major: u16 = le(24, 2),
        firmware_minor: u16 = le(26, 2),
        api_major: u16 = le(28, 2),
        api_minor: u16 = le(30, 2),
    }

    pub struct CapabilityCount[32] { count: usize = le(20, 4) }

    pub struct Capability[32] {
        id: u16 = le(0, 2),
        major_revision: u8 = le(2, 1),
        number: usize = le(4, 4),
        logical_id: u32 = le(8, 4),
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

    pub struct Vsi[128] {
        has_vlan_section: bool = le(0, 2).bit(2),
        vlan_stripping: u8 = le(12, 1).bits(3, 2),
    }

    /// An entry in the buffer of [`ADD_MACVLAN`].
    pub struct MacVlan[16] { match_method: u8 = le(12, 1) }

    /// How both queries of a VSI's bandwidth begin.
    pub struct Bandwidth[1] { traffic_classes: u8 = le(0, 1) }

    pub struct PhyAbilities[8] { types: u32 = le(0, 4), speeds: u8 = le(4, 1) }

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
    }

    /// `length` and `offset` count bytes.
    pub struct NvmRead[32] {
        module: u8 = le(17, 1),
        length: usize = le(18, 2),
        offset: usize = le(20, 3),
    }

    pub struct ReadRegister[32] { address: u32 = le(20, 4), value: u32 = le(28, 4) }
}

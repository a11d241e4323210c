//! The admin commands' parameters and buffers.

use card::{Mac, be, layouts, le};

pub const GET_VERSION: u16 = 0x0001;
pub const QUEUE_SHUTDOWN: u16 = 0x0003;
pub const REQUEST_LOCK: u16 = 0x0008;
pub const FUNCTION_CAPABILITIES: u16 = 0x000a;
pub const DEVICE_CAPABILITIES: u16 = 0x000b;
pub const MAC_ADDRESS_READ: u16 = 0x0107;
pub const GET_SWITCH_CONFIG: u16 = 0x0200;
pub const ALLOCATE: u16 = 0x0208;
pub const FREE: u16 = 0x0209;
pub const ADD_VSI: u16 = 0x0210;
pub const UPDATE_VSI: u16 = 0x0211;
pub const FREE_VSI: u16 = 0x0213;
pub const GET_DEFAULT_TREE: u16 = 0x0400;
pub const ADD_ELEMENTS: u16 = 0x0401;
pub const CONFIGURE_ELEMENTS: u16 = 0x0403;
pub const GET_ELEMENTS: u16 = 0x0404;
pub const MOVE_ELEMENTS: u16 = 0x0408;
pub const SUSPEND_ELEMENTS: u16 = 0x0409;
pub const RESUME_ELEMENTS: u16 = 0x040a;
pub const QUERY_CLASSES: u16 = 0x040e;
pub const DELETE_ELEMENTS: u16 = 0x040f;
pub const QUERY_SCHEDULER: u16 = 0x0412;
pub const GET_PHY_ABILITIES: u16 = 0x0600;
pub const SET_PHY_CONFIG: u16 = 0x0601;
pub const GET_LINK_STATUS: u16 = 0x0607;
pub const SET_LOOPBACK: u16 = 0x0620;
pub const NVM_READ: u16 = 0x0701;
pub const NVM_CHECKSUM: u16 = 0x0706;
pub const SET_RSS_KEY: u16 = 0x0b02;
pub const SET_RSS_TABLE: u16 = 0x0b03;
pub const GET_RSS_KEY: u16 = 0x0b04;
pub const GET_RSS_TABLE: u16 = 0x0b05;
pub const ADD_TRANSMIT_QUEUES: u16 = 0x0c30;
pub const REMOVE_QUEUES: u16 = 0x0c31;
pub const ADD_RDMA_QUEUES: u16 = 0x0c33;
pub const DOWNLOAD_PACKAGE: u16 = 0x0c40;
pub const LIST_PACKAGES: u16 = 0x0c43;

/// The lock under which one function loads the package for all.
pub const PACKAGE_LOCK: u16 = 4;
/// In [`Lock::status`]: the package is loaded already.
pub const LOCK_DONE: u16 = 2;
/// In a queue's number: it is a set of RDMA queues.
pub const RDMA_QUEUES: u16 = 1 << 15;

layouts! {
    pub struct Version[32] {
        firmware_major: u8 = le(25, 1),
        firmware_minor: u8 = le(26, 1),
        api_major: u8 = le(29, 1),
        api_minor: u8 = le(30, 1),
        api_patch: u8 = le(31, 1),
    }

    pub struct Lock[32] { lock: u16 = le(16, 2), status: u16 = le(28, 2) }

    pub struct MacCount[32] { lan: bool = le(16, 2).bit(4), count: u8 = le(20, 1) }

    pub struct MacAddress[8] { mac: Mac = be(2, 6) }

    /// The switch has one element, the port, whose entry in the buffer is all zeros.
    pub struct SwitchCount[32] { next: u16 = le(18, 2), count: u16 = le(20, 2) }

    /// How the list of numbers starts that the driver takes or gives back.
    pub struct Resources[4] { kind: u8 = le(0, 2).bits(0, 7), count: usize = le(2, 2) }

    /// An entry in a list of numbers.
    pub struct Number[2] { number: u16 = le(0, 2) }

    /// A command that is about one virtual station interface (VSI).
    pub struct VsiNumber[32] { vsi: u16 = le(16, 2).bits(0, 10) }

    /// How many of the scheduler's elements a command is about, and for how many it has worked.
    pub struct ElementCount[32] { asked: usize = le(16, 2), done: usize = le(18, 2) }

    pub struct BranchCount[32] { count: u8 = le(17, 1) }

    /// What comes before a list of elements, of their ids, or of queues.
    pub struct Group[8] { parent: u32 = le(0, 4), count: usize = le(4, 1) }

    /// What comes before the ids of elements that get another parent.
    pub struct Move[12] { parent: u32 = le(4, 4), count: usize = le(8, 2) }

    pub struct ElementId[4] { id: u32 = le(0, 4) }

    pub struct Element[24] { parent: u32 = le(0, 4), id: u32 = le(4, 4), r#type: u8 = le(8, 1) }

    /// The scheduler's limits. Those of each layer follow.
    pub struct Layers[32] { physical: u16 = le(0, 2), logical: u16 = le(2, 2) }

    pub struct Layer[32] {
        layer: u8 = le(0, 1),
        of_device: u16 = le(2, 2),
        of_function: u16 = le(4, 2),
        siblings: u16 = le(10, 2),
    }

    /// The ids of the traffic classes' elements follow.
    pub struct Classes[32] { valid: u8 = le(0, 1) }

    /// A transmit queue, or a set of RDMA queues. The card writes the id of its leaf.
    pub struct Leaf[8] { queue: u16 = le(0, 2), id: u32 = le(4, 4) }

    /// The same with a transmit queue's context.
    pub struct TransmitQueue[48] { base: u64 = le(8, 8).bits(0, 57), entries: u32 = le(24, 4).bits(7, 13) }

    /// How many lists of queues are to be removed.
    pub struct ListCount[32] { count: usize = le(17, 1) }

    /// The numbers of queues follow, and are padded to four bytes.
    pub struct QueueList[6] { count: usize = le(4, 1) }

    /// What the port can do, and what the driver asks of it.
    pub struct PhyAbilities[17] { types: u64 = le(0, 8), pause: u8 = le(16, 1).bits(0, 2), link_enabled: bool = le(16, 1).bit(3) }

    pub struct Loopback[32] { on: bool = le(16, 1).bit(0) }

    pub struct NvmChecksum[32] { sum: u16 = le(18, 2) }

    pub struct LinkRequest[32] { events: u8 = le(18, 2).bits(0, 2) }

    /// The buffer of the reply, and of the event.
    pub struct LinkStatus[32] {
        up: bool = le(2, 1).bit(0),
        media: bool = le(2, 1).bit(6),
        signal: bool = le(2, 1).bit(7),
        negotiated: bool = le(3, 1).bit(0),
        qualified_module: bool = le(3, 1).bit(7),
        max_frame: u16 = le(6, 2),
        speed: u16 = le(10, 2),
        phy_type: u64 = le(16, 8),
        pause: u8 = le(3, 1).bits(5, 2),
    }

    /// What faults see of the event's descriptor and its buffer.
    pub struct LinkEvent[64] {
        up: bool = LinkStatus::up.moved(32),
        media: bool = LinkStatus::media.moved(32),
        speed: u16 = LinkStatus::speed.moved(32),
    }

    /// `offset` counts bytes.
    pub struct NvmRead[32] { offset: usize = le(16, 3), length: usize = le(22, 2) }
}

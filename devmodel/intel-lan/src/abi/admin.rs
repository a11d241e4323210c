//! The admin queue's descriptors, and the buffers that both drivers use.

use card::{Field, Names, layouts, le};

pub const ENOENT: u16 = 2;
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
/// In a request for the link's status.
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

    pub struct CapabilityCount[32] { count: usize = le(20, 4) }

    pub struct Capability[32] {
        id: u16 = le(0, 2),
        major_revision: u8 = le(2, 1),
        number: usize = le(4, 4),
        logical_id: u32 = le(8, 4),
        physical_id: u32 = le(12, 4),
    }

    /// The settings of a virtual station interface.
    pub struct Vsi[128] {
        has_vlan_section: bool = le(0, 2).bit(2),
        vlan_stripping: u8 = le(12, 1).bits(3, 2),
    }
}

impl Capability {
    pub const fn new(id: u16, number: usize, logical_id: u32) -> Capability {
        Capability { id, major_revision: 1, number, logical_id, physical_id: 0 }
    }
}

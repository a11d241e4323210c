//! Work requests and their completions.

use super::{bit, bits, word};
use card::{Names, QpId, Stag, layouts};

/// Send and receive queues are made of units of this size.
pub const UNIT: usize = 32;
/// So many bytes of inline data are in a request's first unit. The rest fill its second.
pub const INLINE_IN_FIRST: usize = 16;
/// The longest MPA reply: a header, and 512 bytes of private data behind the IRD and ORD.
pub const MAX_STARTUP: u32 = 20 + 4 + 512;

/// What a request asks for.
pub mod op {
    pub const WRITE: u8 = 0x00;
    pub const READ: u8 = 0x01;
    /// The four Sends have RDMAP's opcodes.
    pub const SEND: u8 = 0x03;
    pub const LAST_SEND: u8 = 0x06;
    pub const BIND: u8 = 0x08;
    pub const FAST_REGISTER: u8 = 0x09;
    pub const LOCAL_INVALIDATE: u8 = 0x0a;
    pub const READ_INVALIDATE: u8 = 0x0b;
    /// Padding.
    pub const NOP: u8 = 0x0c;
    pub const WRITE_SOLICITED: u8 = 0x0d;
    /// The last of the driver's own in generation 2. It asks for an event.
    pub const ESTABLISH: u8 = 0x30;
}

const OPCODE_NAMES: Names = &[
    ("write", 0x00),
    ("write", 0x0d),
    ("read", 0x01),
    ("read", 0x0b),
    ("send", 0x03),
    ("send", 0x04),
    ("send", 0x05),
    ("send", 0x06),
    ("bind-mw", 0x08),
    ("fast-register", 0x09),
    ("local-invalidate", 0x0a),
];

layouts! {
    /// A request's first element is at its start, and the others follow its first unit.
    pub struct Element[16] {
        address: u64 = word(0),
        length: u32 = bits(1, 31, 0),
        stag: Stag = bits(1, 63, 32),
    }

    /// The first unit of a request. Its last bit tells whether it is of this lap of the ring.
    pub struct Wqe[32] {
        opcode: u8 = bits(3, 37, 32).names(OPCODE_NAMES),
        signalled: bool = bit(3, 62),
        address: u64 = word(0),
        length: u32 = bits(1, 31, 0),
        stag: Stag = bits(1, 63, 32),
        more_elements: usize = bits(3, 41, 38),
        remote_address: u64 = word(2),
        /// In a Send, the one to invalidate.
        remote_stag: Stag = bits(3, 31, 0),
        inline: bool = bit(3, 57),
        inline_length: usize = bits(3, 55, 48),
        immediate: bool = bit(3, 47),
        read_fence: bool = bit(3, 60),
        local_fence: bool = bit(3, 61),
    }

    /// What only the driver's own request in slot 0 has.
    pub struct FirstWqe[32] {
        /// Its bytes are the MPA reply, and go out unframed.
        stream: bool = bit(3, 58),
        /// Nothing follows it before the peer's first FPDU.
        wait: bool = bit(3, 59),
    }

    /// A fast registration.
    pub struct FastRegister[32] {
        stag: Stag = bits(3, 31, 0),
        signalled: bool = bit(3, 62),
        rights: u8 = bits(3, 52, 48),
        va: u64 = word(0),
        va_based: bool = bit(3, 53),
        length: u64 = bits(2, 40, 0),
        list: u8 = bits(3, 45, 44),
        page_size: u8 = bits(3, 47, 46),
        /// Its address, over 4096.
        first_page: u64 = bits(1, 63, 12),
        first_pble_high: u32 = bits(1, 11, 0),
        first_pble_low: u32 = bits(2, 63, 48),
    }

    /// The bind of a memory window. Generation 2 has the two STags the other way round.
    pub struct Bind[32] {
        window: Stag = bits(1, 63, 32),
        region: Stag = bits(1, 31, 0),
        signalled: bool = bit(3, 62),
        rights: u8 = bits(3, 52, 48),
        va: u64 = word(0),
        va_based: bool = bit(3, 53),
        length: u64 = word(2),
        is_wide: bool = bit(3, 54),
    }

    /// What generation 1 is told of a frame's headers, in units of 2 and of 4 bytes.
    pub struct FrameHeaders[32] {
        mac_length: usize = bits(2, 62, 56),
        ip_length: usize = bits(2, 54, 48),
        /// The frame is for the card itself.
        loopback: bool = bit(3, 44),
    }

    /// One of the driver's own Ethernet frames.
    pub struct FrameWqe[32] { address: u64 = word(0), length: usize = bits(1, 31, 0) }

    /// A completion.
    pub struct Cqe[32] {
        qp: QpId = bits(2, 55, 32),
        sq: bool = bit(3, 62),
        opcode: u8 = bits(3, 61, 56).names(OPCODE_NAMES),
        /// The request's first unit.
        index: u32 = bits(3, 46, 32),
        length: u32 = bits(0, 31, 0),
        error: bool = bit(3, 55),
        /// The major code, above the minor one.
        code: u32 = bits(3, 31, 0),
        solicited: bool = bit(3, 54),
        invalidated: bool = bit(3, 53),
        stag: Stag = bits(2, 31, 0),
        cookie: u64 = word(1),
    }

    /// The completion of one of the driver's own frames.
    pub struct FrameCqe[32] {
        qp: QpId = bits(2, 55, 32),
        sq: bool = bit(3, 62),
        index: u32 = bits(3, 46, 32),
        length: usize = bits(0, 31, 0),
        ipv6: bool = bit(2, 0),
        cookie: u64 = word(1),
    }

    /// What a CQ's consumer keeps in memory for the card.
    pub struct CqShadow[40] {
        /// The next entry that it will read.
        consumer: u32 = bits(0, 19, 0),
        arm_any: bool = bit(4, 14),
        arm_solicited: bool = bit(4, 15),
        /// It goes up with each arming.
        arm_count: u8 = bits(4, 17, 16),
    }

    /// A write to `WQEALLOC`.
    pub struct Doorbell[8] { qp: QpId = bits(0, 17, 0), user: bool = bit(0, 32).read_only() }
}

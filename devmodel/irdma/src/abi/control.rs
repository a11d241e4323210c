//! The control QP (CQP): its commands, and the contexts and buffers that they point at.

use super::{CqId, bit, bits, word};
use card::{Mac, Names, Pd, QpId, Stag, layouts};

/// The size of a command.
pub const COMMAND: usize = 64;

/// The commands.
pub mod op {
    pub const CREATE_QP: u8 = 0x00;
    pub const MODIFY_QP: u8 = 0x01;
    pub const DESTROY_QP: u8 = 0x02;
    pub const CREATE_CQ: u8 = 0x03;
    pub const RESIZE_CQ: u8 = 0x04;
    pub const DESTROY_CQ: u8 = 0x05;
    pub const ALLOC_STAG: u8 = 0x09;
    pub const REG_MR: u8 = 0x0a;
    pub const DEALLOC_STAG: u8 = 0x0d;
    pub const MANAGE_MAC: u8 = 0x0e;
    pub const MANAGE_ARP: u8 = 0x0f;
    pub const QUERY_FEATURES: u8 = 0x12;
    pub const ALLOCATE_MAC: u8 = 0x14;
    pub const CREATE_CEQ: u8 = 0x16;
    pub const DESTROY_CEQ: u8 = 0x18;
    pub const CREATE_AEQ: u8 = 0x19;
    pub const DESTROY_AEQ: u8 = 0x1b;
    pub const CREATE_HANDLE: u8 = 0x1c;
    pub const DESTROY_HANDLE: u8 = 0x1e;
    pub const UPDATE_SDS: u8 = 0x1f;
    pub const QUERY_FPM: u8 = 0x20;
    pub const COMMIT_FPM: u8 = 0x21;
    pub const FLUSH_WQES: u8 = 0x22;
    pub const MANAGE_APBVT: u8 = 0x23;
    pub const NOP: u8 = 0x24;
    pub const MANAGE_QHASH: u8 = 0x25;
    pub const CREATE_GROUP: u8 = 0x26;
    pub const MODIFY_GROUP: u8 = 0x27;
    pub const DESTROY_GROUP: u8 = 0x28;
    pub const SUSPEND_QP: u8 = 0x29;
    pub const RESUME_QP: u8 = 0x2a;
    pub const PAGES_ALLOCATED: u8 = 0x2b;
    pub const SCHEDULER_NODE: u8 = 0x2c;
    pub const GATHER_STATISTICS: u8 = 0x2e;
}

/// A failed command's major code, above its minor one.
pub mod error {
    /// It stands for every error that the driver does not tell apart.
    pub const FAILED: u32 = 0xffff_0001;
    pub const INVALID_STATE: u32 = 0xffff_8002;
    /// The driver answers it with a function reset.
    pub const NEEDS_RESET: u32 = 0xffff_8029;
}

/// The states of a QP.
pub mod state {
    pub const IDLE: u8 = 1;
    pub const RTS: u8 = 2;
    pub const CLOSING: u8 = 3;
    /// Only RoCEv2's. There `IDLE` is verbs' INIT, and `CLOSING` its SQD.
    pub const RTR: u8 = 4;
    pub const TERMINATE: u8 = 5;
    pub const ERROR: u8 = 6;
}

/// As scenarios and traces spell those.
pub const STATE_NAMES: Names = &[
    ("idle", state::IDLE as u64),
    ("rts", state::RTS as u64),
    ("closing", state::CLOSING as u64),
    ("rtr", state::RTR as u64),
    ("terminate", state::TERMINATE as u64),
    ("error", state::ERROR as u64),
];

/// A QP that has a connection.
pub const TYPE_IWARP: u8 = 1;
/// One that carries the driver's own Ethernet frames.
pub const TYPE_UDA: u8 = 2;

/// RoCEv2's reliable connection.
pub const TYPE_RC: u8 = 3;
/// And its QP for datagrams.
pub const TYPE_UD: u8 = 4;

/// In [`Qp::terminate`]: leave the FIN out.
pub const NO_FIN: u8 = 1;
/// Leave the Terminate out.
pub const NO_TERMINATE: u8 = 2;

/// A steering entry for one connection.
pub const QHASH_ESTABLISHED: u8 = 1;
/// One for a listener's SYNs.
pub const QHASH_SYN: u8 = 2;

/// A region that is contiguous, and has no page list.
pub const LIST_NONE: u8 = 0;
/// One with a list of pages.
pub const LIST_FLAT: u8 = 1;
/// One with a list of lists of 512 pages.
pub const LIST_TWO_LEVELS: u8 = 3;

/// The bits of a region's rights.
pub mod right {
    pub const LOCAL_READ: u8 = 1;
    pub const LOCAL_WRITE: u8 = 2;
    pub const REMOTE_READ: u8 = 4;
    pub const REMOTE_WRITE: u8 = 8;
    pub const BIND: u8 = 0x10;
}

/// The codes of a completion that is merely flushed.
pub const PLAIN_FLUSH: u32 = 0x0001_0001;
/// The minor code of a flush that has found requests in the receive queue only.
pub const FLUSHED_RQ: u16 = 2;
/// In the send queue only.
pub const FLUSHED_SQ: u16 = 3;
/// In both. The driver has no name for it.
pub const FLUSHED_BOTH: u16 = 4;

layouts! {
    /// What `CCQPLOW` and `CCQPHIGH` point at.
    pub struct Context[32] {
        /// The ring has `2 << size` commands.
        size: u32 = bits(0, 11, 8),
        /// Only generation 2 has a choice.
        protocol: u8 = bits(0, 4, 3),
        ring: u64 = word(1),
        cookie: u64 = word(3),
    }

    /// What every command has.
    pub struct Header[64] { opcode: u8 = bits(3, 37, 32).read_only() }

    /// The answer to a command, as an entry of CQ 0.
    pub struct Reply[32] {
        minor: u16 = bits(3, 15, 0),
        major: u16 = bits(3, 31, 16),
        error: bool = bit(3, 55),
        /// The command's place in its ring.
        index: u32 = bits(3, 46, 32),
        result: u32 = bits(2, 31, 0),
        cookie: u64 = word(1),
    }

    /// Creates, modifies or destroys a QP.
    pub struct Qp[64] {
        qp: QpId = bits(3, 17, 0),
        state: u8 = bits(3, 62, 60).names(STATE_NAMES),
        r#type: u8 = bits(3, 50, 48),
        /// The context names its rings by their page lists.
        paged: bool = bit(3, 45),
        /// [`NO_FIN`] and [`NO_TERMINATE`].
        terminate: u8 = bits(3, 57, 56),
        reset: bool = bit(3, 58),
        context: u64 = word(2),
        shadow: u64 = word(5),
    }

    /// What such a command points at. The part about TCP comes with the move to RTS.
    pub struct QpContext[200] {
        ipv4: bool = bit(0, 3),
        has_vlan: bool = bit(0, 5),
        /// A receive has `1 << receive_size` units.
        receive_size: u32 = bits(0, 9, 8),
        sq: u64 = word(1),
        rq: u64 = word(2),
        /// The ring has `4 << rq_size` units.
        rq_size: u32 = bits(3, 11, 8),
        sq_size: u32 = bits(3, 15, 12),
        tos: u8 = bits(3, 31, 24),
        local_port: u16 = bits(3, 47, 32),
        remote_port: u16 = bits(3, 63, 48),
        remote_low: u64 = word(4),
        remote_high: u64 = word(5),
        mss: u16 = bits(6, 29, 16),
        vlan: u16 = bits(6, 47, 32),
        arp_index: u16 = bits(6, 63, 48),
        tcp_state: u8 = bits(7, 31, 28),
        receive_scale: u8 = bits(7, 35, 32),
        send_scale: u8 = bits(7, 43, 40),
        pd: Pd = bits(7, 63, 48),
        pd_high: u32 = bits(0, 21, 20),
        send_next: u32 = bits(10, 31, 0),
        send_window: u32 = bits(10, 63, 32),
        receive_next: u32 = bits(11, 31, 0),
        receive_window: u32 = bits(11, 63, 32),
        send_max: u32 = bits(12, 31, 0),
        send_unacknowledged: u32 = bits(12, 63, 32),
        send_cq: CqId = bits(17, 18, 0),
        receive_cq: CqId = bits(17, 50, 32),
        /// The address of the error buffer, over 256.
        q2: u64 = bits(18, 63, 8),
        ord: u32 = bits(20, 7, 0),
        ird_class: usize = bits(20, 18, 16),
        send_markers: bool = bit(20, 22),
        may_bind: bool = bit(20, 23),
        may_register: bool = bit(20, 24),
        privileged: bool = bit(20, 25),
        receive_markers: bool = bit(20, 29),
        cookie: u64 = word(21),
        /// The QP that gets the FPDUs which straddle segments.
        ieq: QpId = bits(22, 43, 32),
        local_low: u64 = word(23),
        local_high: u64 = word(24),
    }

    /// Creates or destroys a CQ.
    pub struct Cq[64] {
        cq: CqId = bits(3, 15, 0),
        size: u32 = bits(0, 20, 0),
        ceq: u32 = bits(3, 30, 24),
        has_ceq: bool = bit(3, 49),
        /// A notification waits until the last one is acknowledged.
        masks: bool = bit(3, 48),
        paged: bool = bit(3, 47),
        address: u64 = word(4),
        first_pble: u32 = bits(6, 27, 0),
        shadow: u64 = word(5),
        cookie: u64 = bits(1, 62, 0),
        checks_overflow: bool = bit(3, 46),
        /// The card reads the consumer's index again once it knows of only so many free entries.
        read_threshold: u32 = bits(2, 17, 0),
    }

    /// Creates or destroys a CEQ, or the AEQ.
    pub struct EventQueue[64] {
        ceq: u32 = bits(3, 9, 0),
        size: u32 = bits(2, 21, 0),
        paged: bool = bit(3, 47),
        address: u64 = word(4),
        first_pble: u32 = bits(6, 27, 0),
    }

    /// Allocates, registers or frees an STag.
    pub struct Region[64] {
        stag: Stag = bits(2, 31, 0),
        pd: Pd = bits(1, 62, 48),
        /// Or else it is a memory window.
        is_region: bool = bit(3, 43),
        rights: u8 = bits(3, 52, 48),
        /// Without `va_based` it is only the offset in the first page.
        va: u64 = word(0),
        va_based: bool = bit(3, 59),
        length: u64 = bits(1, 45, 0),
        list: u8 = bits(3, 45, 44),
        page_size: u8 = bits(3, 47, 46),
        address: u64 = word(4),
        first_pble: u32 = bits(6, 27, 0),
        /// The window is of type 1.
        is_wide: bool = bit(3, 42),
    }

    /// Sets or frees the card's own Ethernet address.
    pub struct LocalMac[64] { free: bool = bit(3, 62), mac: Mac = bits(4, 47, 0) }

    /// Sets or deletes a neighbour.
    pub struct Arp[64] {
        index: u16 = bits(3, 11, 0),
        valid: bool = bit(3, 42),
        mac: Mac = bits(2, 47, 0),
    }

    /// Claims a port, or gives it back.
    pub struct Apbvt[64] { port: u16 = bits(2, 15, 0), add: bool = bit(3, 62) }

    /// Adds or deletes a steering entry.
    pub struct Qhash[64] {
        manage: u8 = bits(3, 62, 61).names(&[("delete", 0), ("add", 1), ("modify", 2)]),
        r#type: u8 = bits(3, 44, 42).names(&[("established", 1), ("syn", 2)]),
        ipv4: bool = bit(3, 60),
        local_port: u16 = bits(1, 15, 0),
        remote_port: u16 = bits(1, 31, 16),
        /// The QP that gets the frames.
        qp: QpId = bits(1, 49, 32),
        local_low: u64 = word(6),
        local_high: u64 = word(7),
        remote_low: u64 = word(4),
        remote_high: u64 = word(5),
    }

    /// The address at which the port now receives, in such a command.
    pub struct QhashMac[64] { mac: Mac = bits(0, 47, 0) }

    /// Suspends a QP, or resumes it.
    pub struct Suspend[64] { qp: QpId = bits(3, 23, 0) }

    /// Flushes a QP's queues, or asks for an event.
    pub struct Flush[64] {
        qp: QpId = bits(3, 23, 0),
        sq: bool = bit(3, 61),
        rq: bool = bit(3, 62),
        /// The major code of the queue's completion, above its minor one.
        sq_code: u32 = bits(2, 63, 32),
        rq_code: u32 = bits(2, 31, 0),
        generate_ae: bool = bit(3, 59),
        ae_code: u16 = bits(1, 15, 0),
        ae_source: u8 = bits(1, 19, 16),
        /// Or else the codes are those of a plain flush.
        has_codes: bool = bit(3, 60),
    }

    /// Asks what the card can have, settles what it will, or asks for another report.
    pub struct Fpm[64] { buffer: u64 = word(4) }

    /// The size of that buffer, in the commands that say it.
    pub struct BufferSize[64] { size: usize = bits(3, 31, 0) }

    /// The card's answer to the query. Objects are said to take one byte, as it keeps them itself.
    pub struct FpmQuery[176] {
        segments: u32 = bits(0, 45, 32),
        qps: u32 = bits(1, 31, 0),
        cqs: u32 = bits(2, 31, 0),
        hash_entries: u32 = bits(4, 31, 0),
        neighbours: u32 = bits(5, 31, 0),
        regions: u32 = bits(6, 31, 0),
        transmit_block: u32 = bits(8, 63, 32),
        /// Room for the peers' Reads.
        reads: u32 = bits(9, 31, 0),
        read_block: u32 = bits(10, 63, 32),
        groups: u32 = bits(12, 31, 0),
        handles: u32 = bits(13, 31, 0),
        pbles: u32 = bits(14, 31, 0),
        ceqs: u32 = bits(15, 7, 0),
        hash_multiplier: u32 = bits(15, 19, 16),
        timer_bucket: u32 = bits(15, 47, 32),
    }

    /// What the driver wants, which the card writes back. All but the PBLEs have their base at 0.
    pub struct FpmCommit[176] {
        qps: u32 = bits(0, 31, 0),
        cqs: u32 = bits(1, 31, 0),
        neighbours: u32 = bits(4, 31, 0),
        regions: u32 = bits(6, 31, 0),
        groups: u32 = bits(12, 31, 0),
        handles: u32 = bits(13, 31, 0),
        pbles: u32 = bits(14, 31, 0),
        /// Over 512.
        pble_base: u64 = bits(14, 63, 32),
    }

    /// Sets segments. It has one [`Segment`] at byte 0, and may have more at 32, at 48 and in `buffer`.
    pub struct UpdateSds[64] {
        index: u32 = bits(0, 11, 0),
        has_second: bool = bit(4, 63),
        has_third: bool = bit(6, 63),
        more: usize = bits(3, 3, 0),
        /// Over 128.
        buffer: u64 = bits(2, 63, 7),
    }

    /// Where 2 MiB of the memory that the driver lends are.
    pub struct Segment[16] {
        index: u32 = bits(0, 11, 0),
        valid: bool = bit(1, 0),
        /// Or else `page` has the addresses of its 512 pages.
        direct: bool = bit(1, 1),
        page: u64 = bits(1, 63, 12),
    }
}

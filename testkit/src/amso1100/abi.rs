//! The AMSO1100's host interface, stated apart from the card's own so that each checks the other.

use firmware::layout::{be, ipv4};
use firmware::{Pd, Stag, layouts};
use std::net::Ipv4Addr;

pub const REGISTERS: u8 = 0;
pub const RDMA_CAUSE: u64 = 0x04;
pub const INTERRUPT_DISABLE: u64 = 0x20;
pub const HINTS: u64 = 0x100;
pub const NO_HINT: u32 = 1 << 31;
pub const DOORBELL: u64 = 0x2000;

pub const RAM: u8 = 4;
/// What the card's offsets into its RAM count from.
pub const WINDOW: u64 = 0x1_0000;
/// The parts of a queue's control block.
pub const ARMED: u64 = 2;
pub const NOTIFICATION: u64 = 3;
pub const INDEX: u64 = 8;
pub const CONTROL_BLOCK: u64 = 64;
pub const NEXT_COMPLETION: u8 = 2;
pub const ARM: u8 = 0x81;

pub const REPLY_HINT: u32 = 1;
pub const EVENT_HINT: u32 = 2;

pub const RNIC_OPEN: u8 = 1;
pub const RNIC_QUERY: u8 = 2;
pub const SETCONFIG: u8 = 3;
pub const RNIC_CLOSE: u8 = 5;
pub const CQ_CREATE: u8 = 6;
pub const CQ_DESTROY: u8 = 9;
pub const CONNECT: u8 = 10;
pub const QP_CREATE: u8 = 17;
pub const QP_MODIFY: u8 = 19;
pub const QP_DESTROY: u8 = 20;
pub const MR_REGISTER: u8 = 22;
pub const MR_PAGES: u8 = 23;
pub const STAG_FREE: u8 = 24;
pub const LISTEN: u8 = 38;
pub const UNLISTEN: u8 = 39;
pub const ACCEPT: u8 = 41;
pub const REJECT: u8 = 42;
pub const TERM: u8 = 44;
pub const INIT: u8 = 50;

pub const SEND: u8 = 1;
pub const WRITE: u8 = 5;
pub const READ: u8 = 6;
pub const RECEIVE: u8 = 11;

pub const CONNECT_RESULT: u8 = 0x81;
pub const CONNECTION_REQUEST: u8 = 0x82;
pub const CLOSE_EVENTS: [u8; 4] = [0x83, 0x85, 0x86, 0x97];
/// The other two that Linux survives on a QP.
pub const ADVICE: [u8; 2] = [0x84, 0xa3];
pub const ABOUT_QP: u32 = 1;
pub const ABOUT_LISTENER: u32 = 2;

pub const IDLE: u32 = 0x01;
pub const CONNECTING: u32 = 0x02;
pub const READY: u32 = 0x04;
pub const CLOSING: u32 = 0x08;
pub const ERROR: u32 = 0x20;
pub const UNCHANGED: u32 = u32::MAX;

pub const FLUSHED: u8 = 38;
pub const REJECTED: u8 = 67;
pub const TIMED_OUT: u8 = 69;
pub const REFUSED: u8 = 70;

pub const ADD_ADDRESS: u32 = 1;
pub const REMOVE_ADDRESS: u32 = 2;
pub const PRIVILEGED: u16 = 0x80;
pub const QP_FLAGS: u32 = 0x2f;
pub const SGES: u32 = 4;
pub const CQ_SLOT: u32 = 64;

pub const MR_ALWAYS: u16 = 0x8b;
pub const MR_COMPLETE: u16 = 0x04;
pub const MR_LOCAL_WRITE: u16 = 0x10;
pub const MR_REMOTE_READ: u16 = 0x20;
pub const MR_REMOTE_WRITE: u16 = 0x40;

layouts! {
    pub struct Boot[0x70] {
        magic: u64 = be(0, 7),
        version: u32 = be(0x08, 4),
        interface: u32 = be(0x0c, 4),
        q0_slots: u16 = be(0x14, 4),
        q0_size: usize = be(0x18, 4),
        q0_start: u64 = be(0x1c, 4),
        q0_control: u64 = be(0x20, 4),
        q1_slots: u16 = be(0x24, 4),
        q1_size: usize = be(0x28, 4),
        q1_control: u64 = be(0x30, 4),
        q2_slots: u16 = be(0x34, 4),
        q2_size: usize = be(0x38, 4),
        q2_control: u64 = be(0x40, 4),
    }

    pub struct Header[16] {
        count: usize = be(0, 4),
        id: u8 = be(4, 1),
        result: u8 = be(5, 1),
        sges: usize = be(6, 1),
        signalled: bool = be(7, 1).bit(0),
        read_fence: bool = be(7, 1).bit(1),
        context: u64 = be(8, 8),
    }

    pub struct Init[64] {
        hint_count: u64 = be(16, 8),
        q0_word: u64 = be(24, 8),
        q1_word: u64 = be(32, 8),
        q1_slots: u64 = be(40, 8),
        q2_word: u64 = be(48, 8),
        q2_slots: u64 = be(56, 8),
    }

    pub struct RnicOpen[28] { flags: u16 = be(24, 2) }

    /// A request that only names something, or a reply that gives a handle.
    pub struct Handles[24] { first: u32 = be(16, 4), second: u32 = be(20, 4) }

    pub struct SetConfig[36] { rnic: u32 = be(16, 4), option: u32 = be(20, 4), ip: Ipv4Addr = ipv4(24), mask: Ipv4Addr = ipv4(28) }

    pub struct CqCreate[52] { word: u64 = be(16, 8), context: u64 = be(24, 8), start: u64 = be(32, 8), rnic: u32 = be(40, 4), size: u32 = be(44, 4), slots: u32 = be(48, 4) }

    pub struct CqCreated[28] { index: u32 = be(16, 4), control: u64 = be(20, 4), cq: u32 = be(24, 4) }

    pub struct QpCreate[96] {
        sq_word: u64 = be(16, 8),
        rq_word: u64 = be(24, 8),
        context: u64 = be(32, 8),
        rnic: u32 = be(40, 4),
        send_cq: u32 = be(44, 4),
        receive_cq: u32 = be(48, 4),
        sq_slots: u32 = be(52, 4),
        rq_slots: u32 = be(56, 4),
        flags: u32 = be(68, 4),
        send_sges: u32 = be(72, 4),
        receive_sges: u32 = be(76, 4),
        write_sges: u32 = be(80, 4),
        ord: u32 = be(84, 4),
        ird: u32 = be(88, 4),
        /// In the host's byte order.
        pd: Pd = be(92, 4),
    }

    pub struct QpCreated[72] {
        sq_slots: u16 = be(16, 4),
        rq_slots: u16 = be(20, 4),
        sq_size: usize = be(44, 4),
        sq_index: u32 = be(48, 4),
        sq_control: u64 = be(52, 4),
        rq_size: usize = be(56, 4),
        rq_index: u32 = be(60, 4),
        rq_control: u64 = be(64, 4),
        qp: u32 = be(68, 4),
    }

    pub struct QpModify[60] { rnic: u32 = be(28, 4), qp: u32 = be(32, 4), state: u32 = be(36, 4), ord: u32 = be(40, 4), ird: u32 = be(44, 4), depths: u64 = be(48, 8) }

    pub struct MrRegister[56] {
        address: u64 = be(16, 8),
        rnic: u32 = be(24, 4),
        flags: u16 = be(28, 2),
        pd: Pd = be(32, 4),
        total: usize = be(36, 4),
        page_size: u64 = be(40, 4),
        first_byte: u64 = be(44, 4),
        len: u32 = be(48, 4),
        here: usize = be(52, 4),
    }

    pub struct MrPages[32] { rnic: u32 = be(16, 4), flags: u16 = be(20, 4), stag: Stag = be(24, 4), here: usize = be(28, 4) }

    pub struct Connect[36] { rnic: u32 = be(16, 4), qp: u32 = be(20, 4), ip: Ipv4Addr = ipv4(24), port: u16 = be(28, 2), len: usize = be(32, 4) }

    pub struct Listen[40] { context: u64 = be(16, 8), rnic: u32 = be(24, 4), port: u16 = be(32, 2), backlog: u32 = be(36, 4) }

    pub struct Accept[32] { rnic: u32 = be(16, 4), qp: u32 = be(20, 4), request: u32 = be(24, 4), len: usize = be(28, 4) }

    pub struct Element[16] { stag: Stag = be(0, 4), len: u32 = be(4, 4), address: u64 = be(8, 8) }

    pub struct Send[24] { len: u64 = be(16, 4), invalidate: Stag = be(20, 4) }

    pub struct Write[32] { address: u64 = be(16, 8), stag: Stag = be(24, 4), len: u64 = be(28, 4) }

    pub struct Read[44] { local: u64 = be(16, 8), remote: u64 = be(24, 8), local_stag: Stag = be(32, 4), remote_stag: Stag = be(36, 4), len: u32 = be(40, 4) }

    pub struct Cqe[40] { qp: u64 = be(16, 8), received: u32 = be(32, 4) }

    pub struct Notice[36] { object: u64 = be(16, 8), kind: u32 = be(24, 4), state: u32 = be(32, 4) }

    pub struct ConnectResult[52] { len: usize = be(48, 4) }

    pub struct ConnectionRequest[56] { request: u32 = be(36, 4), len: usize = be(52, 4) }
}

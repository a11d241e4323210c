//! The registers and messages of the datasheet, and the fault points at which those messages cross.

use card::{
    ConnId, Exchange, Format, Layout, ListenerId, Mac, Names, Pd, Point, QpId, Stag, be, ipv4,
    layouts, le,
};
use std::net::Ipv4Addr;

/// The offsets of the registers.
pub mod register {
    pub const RUN: u64 = 0x00;
    pub const MEMORY_LOW: u64 = 0x04;
    pub const MEMORY_HIGH: u64 = 0x08;
    pub const DOORBELL: u64 = 0x0c;
    pub const WRITTEN: u64 = 0x10;
    pub const TAKEN: u64 = 0x14;
}

/// The driver's memory has one slot of this size for a command, and then the ring of events.
pub const SLOT: usize = 10 << 10;
pub const EVENT_SLOTS: u32 = 16;
pub const PAGE: u64 = 4096;
pub const MAX_READS: u32 = 16;
pub const MAX_PRIVATE_DATA: usize = 255;
pub const MAX_SGES: usize = 4;

/// The opcodes of commands and their replies, and from `COMPLETION` on of other events.
pub mod op {
    pub const GET_ADDRESS: u8 = 1;
    pub const CREATE_QP: u8 = 2;
    pub const DESTROY_QP: u8 = 3;
    pub const REGISTER: u8 = 4;
    pub const DEREGISTER: u8 = 5;
    pub const LISTEN: u8 = 6;
    pub const UNLISTEN: u8 = 7;
    pub const CONNECT: u8 = 8;
    pub const ACCEPT: u8 = 9;
    pub const REJECT: u8 = 10;
    pub const DISCONNECT: u8 = 11;
    pub const ABORT: u8 = 12;
    pub const POST: u8 = 0x40;
    pub const FRAME: u8 = 0x41;
    pub const COMPLETION: u8 = 0x80;
    pub const REQUEST: u8 = 0x81;
    pub const CONNECTED: u8 = 0x82;
    pub const CLOSED: u8 = 0x83;
    pub const QP_ERROR: u8 = 0x84;
    pub const LINK: u8 = 0x85;
}

/// What a reply or an event says.
pub mod result {
    pub const OK: u8 = 0;
    pub const INVALID: u8 = 1;
    pub const NO_ROOM: u8 = 2;
    pub const REFUSED: u8 = 3;
    pub const TIMED_OUT: u8 = 4;
    pub const RESET: u8 = 5;
    pub const FLUSHED: u8 = 6;
    pub const TOO_LONG: u8 = 7;
    pub const REJECTED: u8 = 8;
}

/// The kinds of work request.
pub mod kind {
    pub const RECEIVE: u8 = 0;
    pub const SEND: u8 = 1;
    pub const WRITE: u8 = 2;
    pub const READ: u8 = 3;
}

// Scenarios and traces use these names for the numbers above.
const RESULTS: Names = &[
    ("ok", 0),
    ("invalid", 1),
    ("no-room", 2),
    ("refused", 3),
    ("timed-out", 4),
    ("reset", 5),
    ("flushed", 6),
    ("too-long", 7),
    ("rejected", 8),
];
const KINDS: Names = &[("receive", 0), ("send", 1), ("write", 2), ("read", 3)];

layouts! {
    /// The start of every message.
    pub struct Header[8] { opcode: u8 = le(0, 1), length: usize = le(2, 2), tag: u32 = le(4, 4) }
    pub struct Reply[8] { result: u8 = le(1, 1).names(RESULTS) }
    pub struct Address[16] { result: u8 = le(1, 1).names(RESULTS), mac: Mac = be(8, 6) }
    pub struct NewQp[16] { qp: QpId = le(8, 4), pd: Pd = le(12, 4) }
    pub struct Qp[16] { qp: QpId = le(8, 4) }
    pub struct NewRegion[40] {
        stag: Stag = le(8, 4),
        pd: Pd = le(12, 4),
        base: u64 = le(16, 8),
        pages: u64 = le(24, 8),
        size: u32 = le(32, 4),
        offset: u64 = le(36, 2).bits(0, 12),
        local_write: bool = le(38, 1).bit(0),
        remote_read: bool = le(38, 1).bit(1),
        remote_write: bool = le(38, 1).bit(2),
    }
    pub struct Region[16] { stag: Stag = le(8, 4) }
    /// Each message about a connection or a listener has some of these. Private data follows.
    pub struct Connection[40] {
        result: u8 = le(1, 1).names(RESULTS),
        qp: QpId = le(8, 4),
        listener: ListenerId = le(12, 4),
        request: ConnId = le(16, 4),
        own_address: Ipv4Addr = ipv4(20),
        peer_address: Ipv4Addr = ipv4(24),
        own_port: u16 = be(28, 2),
        peer_port: u16 = be(30, 2),
        next_hop: Mac = be(32, 6),
        ord: u32 = le(38, 1),
        ird: u32 = le(39, 1),
    }
    /// A work request, which its [`Sge`]s follow, or its completion.
    pub struct Work[40] {
        result: u8 = le(1, 1).names(RESULTS),
        qp: QpId = le(8, 4),
        kind: u8 = le(12, 1).names(KINDS),
        signalled: bool = le(13, 1).bit(0),
        solicited: bool = le(13, 1).bit(1),
        fence: bool = le(13, 1).bit(2),
        id: u64 = le(16, 8),
        remote_address: u64 = le(24, 8),
        remote_stag: Stag = le(32, 4),
        size: u32 = le(36, 4),
    }
    pub struct Sge[16] { address: u64 = le(0, 8), size: u32 = le(8, 4), stag: Stag = le(12, 4) }
    pub struct Link[16] { up: bool = le(8, 1) }
}

/// A real card could run out of room for these commands, so a fault may have them refused.
const NO_ROOM: Names = &[("no-room", result::NO_ROOM as u64)];

/// The commands that get a reply. Each gives the points `command.NAME` and `reply.NAME`.
pub static EXCHANGES: &[Exchange] = &[
    Exchange::new::<Header, Address>(op::GET_ADDRESS as u16, "get-address").refusable(NO_ROOM),
    Exchange::new::<NewQp, Reply>(op::CREATE_QP as u16, "create-qp").refusable(NO_ROOM),
    Exchange::new::<Qp, Reply>(op::DESTROY_QP as u16, "destroy-qp"),
    Exchange::new::<NewRegion, Reply>(op::REGISTER as u16, "register").refusable(NO_ROOM),
    Exchange::new::<Region, Reply>(op::DEREGISTER as u16, "deregister"),
    Exchange::new::<Connection, Reply>(op::LISTEN as u16, "listen").refusable(NO_ROOM),
    Exchange::new::<Connection, Reply>(op::UNLISTEN as u16, "unlisten"),
    Exchange::new::<Connection, Reply>(op::CONNECT as u16, "connect").refusable(NO_ROOM),
    Exchange::new::<Connection, Reply>(op::ACCEPT as u16, "accept").refusable(NO_ROOM),
    Exchange::new::<Connection, Reply>(op::REJECT as u16, "reject"),
    Exchange::new::<Qp, Reply>(op::DISCONNECT as u16, "disconnect"),
    Exchange::new::<Qp, Reply>(op::ABORT as u16, "abort"),
];

/// The commands that get none.
pub static POSTS: &[Point] = &[
    Point::command::<Work>(op::POST, "post").bulk(),
    Point::command::<Header>(op::FRAME, "frame").routine(),
];

pub static COMPLETION: Point = Point::cqe::<Work>("");

pub static EVENTS: &[Point] = &[
    Point::event::<Header>(op::FRAME, "frame").routine(),
    Point::event::<Connection>(op::REQUEST, "request"),
    Point::event::<Connection>(op::CONNECTED, "connected"),
    Point::event::<Connection>(op::CLOSED, "closed"),
    Point::event::<Qp>(op::QP_ERROR, "qp-error"),
    Point::event::<Link>(op::LINK, "link"),
];

pub fn points() -> Vec<&'static Point> {
    Exchange::points(EXCHANGES).chain(POSTS).chain([&COMPLETION]).chain(EVENTS).collect()
}

/// The fields that each command has. A driver that sets any other bit breaks its contract.
pub static FORMATS: &[Format] = &[
    Format::new("get-address", &[Header::FIELDS]),
    Format::new("create-qp", &[Header::FIELDS, NewQp::FIELDS]),
    Format::new("destroy-qp disconnect abort", &[Header::FIELDS, Qp::FIELDS]),
    Format::new("register", &[Header::FIELDS, NewRegion::FIELDS]),
    Format::new("deregister", &[Header::FIELDS, Region::FIELDS]),
    Format::new(
        "listen unlisten",
        &[Header::FIELDS, &[Connection::listener, Connection::own_address, Connection::own_port]],
    ),
    Format::new("connect accept reject post frame", &[]).others(Some("Data follows them")),
];

//! The fault points of the card's RDMA half.

use super::control::{self, Header, Reply, error, op, state};
use super::{events, work};
use card::{Exchange, Layout, Names, Point};

const fn exchange<L: Layout>(opcode: u8, name: &'static str) -> Exchange {
    Exchange::new::<L, Reply>(opcode as u16, name)
}

const ERRORS: Names = &[
    ("failed", error::FAILED as u64),
    ("invalid-state", error::INVALID_STATE as u64),
    ("needs-reset", error::NEEDS_RESET as u64),
];

/// By opcode. Nothing that frees is refusable.
pub static CONTROL: &[Exchange] = &[
    exchange::<control::Qp>(op::CREATE_QP, "create-qp").refusable(ERRORS),
    exchange::<control::Qp>(op::MODIFY_QP, "modify-qp")
        .refusable(ERRORS)
        .only_if(&[(control::Qp::state, state::RTS as u64)]),
    exchange::<control::Qp>(op::DESTROY_QP, "destroy-qp"),
    exchange::<control::Flush>(op::FLUSH_WQES, "flush-wqes"),
    exchange::<control::Cq>(op::CREATE_CQ, "create-cq").refusable(ERRORS),
    exchange::<control::Cq>(op::DESTROY_CQ, "destroy-cq"),
    exchange::<control::Region>(op::ALLOC_STAG, "alloc-stag").refusable(ERRORS),
    exchange::<control::Region>(op::REG_MR, "reg-mr").refusable(ERRORS),
    exchange::<control::Region>(op::DEALLOC_STAG, "dealloc-stag"),
    exchange::<control::Qhash>(op::MANAGE_QHASH, "manage-quad-hash-table-entry")
        .refusable(ERRORS)
        .only_if(&[(control::Qhash::manage, 1)]),
    exchange::<control::Apbvt>(op::MANAGE_APBVT, "manage-apbvt")
        .refusable(ERRORS)
        .only_if(&[(control::Apbvt::add, 1)]),
    exchange::<control::Arp>(op::MANAGE_ARP, "manage-arp"),
    exchange::<Header>(op::ALLOCATE_MAC, "allocate-loc-mac-table-entry").refusable(ERRORS),
    exchange::<control::LocalMac>(op::MANAGE_MAC, "manage-loc-mac-table"),
    exchange::<control::EventQueue>(op::CREATE_CEQ, "create-ceq").refusable(ERRORS),
    exchange::<control::EventQueue>(op::DESTROY_CEQ, "destroy-ceq"),
    exchange::<control::EventQueue>(op::CREATE_AEQ, "create-aeq").refusable(ERRORS),
    exchange::<control::EventQueue>(op::DESTROY_AEQ, "destroy-aeq"),
    exchange::<control::Fpm>(op::QUERY_FPM, "query-fpm-val").refusable(ERRORS),
    exchange::<control::Fpm>(op::COMMIT_FPM, "commit-fpm-val").refusable(ERRORS),
    exchange::<control::UpdateSds>(op::UPDATE_SDS, "update-pe-sds"),
    exchange::<Header>(op::PAGES_ALLOCATED, "shmc-pages-allocated"),
    exchange::<Header>(op::NOP, "nop"),
];

/// A control command that the card does not know.
pub static UNKNOWN: Exchange = exchange::<Header>(0, "unknown");

static WRITE: Point = Point::command::<work::Wqe>(0, "rdma-write").bulk();
static READ: Point = Point::command::<work::Wqe>(0, "rdma-read").bulk();
static SEND: Point = Point::command::<work::Wqe>(0, "rdma-send").bulk();
static REGISTER: Point = Point::command::<work::FastRegister>(0, "fast-register").bulk();
static INVALIDATE: Point = Point::command::<work::Wqe>(0, "local-invalidate").bulk();

pub static DOORBELL: Point = Point::doorbell::<work::Doorbell>();
pub static CQE: Point = Point::cqe::<work::Cqe>("");
/// The driver sends a frame of its own TCP.
pub static ILQ_SEND: Point = Point::command::<work::FrameWqe>(0, "ilq-send");
/// Such a frame has left, or one has come.
pub static ILQ_CQE: Point = Point::cqe::<work::FrameCqe>("ilq").routine();
pub static AE: Point = Point::event::<events::Aeqe>(0, "ae");
pub static CEQ: Point = Point::event::<events::Notification>(0, "ceq").bulk();

/// The point of a request in a send queue.
pub fn of_work(opcode: u8) -> &'static Point {
    use work::op;
    match opcode {
        op::WRITE | op::WRITE_SOLICITED => &WRITE,
        op::READ | op::READ_INVALIDATE => &READ,
        op::SEND..=op::LAST_SEND => &SEND,
        op::FAST_REGISTER => &REGISTER,
        op::LOCAL_INVALIDATE => &INVALIDATE,
        _ => &UNKNOWN.command,
    }
}

/// Every point but those of [`UNKNOWN`].
pub fn all() -> Vec<&'static Point> {
    let work = [&SEND, &WRITE, &READ, &REGISTER, &INVALIDATE, &ILQ_SEND];
    Exchange::points(CONTROL).chain(work).chain([&DOORBELL, &CQE, &ILQ_CQE, &AE, &CEQ]).collect()
}

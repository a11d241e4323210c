//! The fault points of the card's RDMA half.

use super::control::{self, Header, Reply, op};
use super::{events, work};
use firmware::gate::{Boundary, Point};
use firmware::layout::Layout;

/// The two points of a control command.
pub struct Exchange {
    pub command: Point,
    pub reply: Point,
}

const fn exchange<L: Layout>(opcode: u8, name: &'static str) -> (u8, Exchange) {
    let command = Point::of::<L>(Boundary::Command, name);
    (opcode, Exchange { command, reply: Point::of::<Reply>(Boundary::Reply, name) })
}

/// By opcode.
pub static CONTROL: &[(u8, Exchange)] = &[
    exchange::<control::Qp>(op::CREATE_QP, "create-qp"),
    exchange::<control::Qp>(op::MODIFY_QP, "modify-qp"),
    exchange::<control::Qp>(op::DESTROY_QP, "destroy-qp"),
    exchange::<control::Flush>(op::FLUSH_WQES, "flush-wqes"),
    exchange::<control::Cq>(op::CREATE_CQ, "create-cq"),
    exchange::<control::Cq>(op::DESTROY_CQ, "destroy-cq"),
    exchange::<control::Region>(op::ALLOC_STAG, "alloc-stag"),
    exchange::<control::Region>(op::REG_MR, "reg-mr"),
    exchange::<control::Region>(op::DEALLOC_STAG, "dealloc-stag"),
    exchange::<control::Qhash>(op::MANAGE_QHASH, "manage-quad-hash-table-entry"),
    exchange::<control::Apbvt>(op::MANAGE_APBVT, "manage-apbvt"),
    exchange::<control::Arp>(op::MANAGE_ARP, "manage-arp"),
    exchange::<Header>(op::ALLOCATE_MAC, "allocate-loc-mac-table-entry"),
    exchange::<control::LocalMac>(op::MANAGE_MAC, "manage-loc-mac-table"),
    exchange::<control::EventQueue>(op::CREATE_CEQ, "create-ceq"),
    exchange::<control::EventQueue>(op::DESTROY_CEQ, "destroy-ceq"),
    exchange::<control::EventQueue>(op::CREATE_AEQ, "create-aeq"),
    exchange::<control::EventQueue>(op::DESTROY_AEQ, "destroy-aeq"),
    exchange::<control::Fpm>(op::QUERY_FPM, "query-fpm-val"),
    exchange::<control::Fpm>(op::COMMIT_FPM, "commit-fpm-val"),
    exchange::<control::UpdateSds>(op::UPDATE_SDS, "update-pe-sds"),
    exchange::<Header>(op::PAGES_ALLOCATED, "shmc-pages-allocated"),
    exchange::<Header>(op::NOP, "nop"),
];

/// A control command that the card does not know.
pub static UNKNOWN: Exchange = exchange::<Header>(0, "unknown").1;

static WRITE: Point = Point::of::<work::Wqe>(Boundary::Command, "rdma-write");
static READ: Point = Point::of::<work::Wqe>(Boundary::Command, "rdma-read");
static SEND: Point = Point::of::<work::Wqe>(Boundary::Command, "rdma-send");
static REGISTER: Point = Point::of::<work::FastRegister>(Boundary::Command, "fast-register");
static INVALIDATE: Point = Point::of::<work::Wqe>(Boundary::Command, "local-invalidate");

pub static DOORBELL: Point = Point::of::<work::Doorbell>(Boundary::Doorbell, "");
pub static CQE: Point = Point::of::<work::Cqe>(Boundary::Cqe, "");
/// The driver sends a frame of its own TCP.
pub static ILQ_SEND: Point = Point::of::<work::FrameWqe>(Boundary::Command, "ilq-send");
/// Such a frame has left, or one has come.
pub static ILQ_CQE: Point = Point::of::<work::FrameCqe>(Boundary::Cqe, "ilq");
pub static AE: Point = Point::of::<events::Aeqe>(Boundary::Event, "ae");
pub static CEQ: Point = Point::of::<events::Notification>(Boundary::Event, "ceq");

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
    let control = CONTROL.iter().flat_map(|(_, exchange)| [&exchange.command, &exchange.reply]);
    let work = [&SEND, &WRITE, &READ, &REGISTER, &INVALIDATE, &ILQ_SEND];
    control.chain(work).chain([&DOORBELL, &CQE, &ILQ_CQE, &AE, &CEQ]).collect()
}

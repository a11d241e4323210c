//! The fault points of the card's RDMA half.

use super::control::{self, Header, Reply, error, op, state};
use super::{Generation, events, second, work};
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
static CONTROL: &[Exchange] = &[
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

/// Those that generation 2 adds, or has other fields in.
static SECOND: &[Exchange] = &[
    exchange::<second::Cq>(op::CREATE_CQ, "create-cq").refusable(ERRORS),
    exchange::<second::Cq>(op::RESIZE_CQ, "modify-cq").refusable(ERRORS),
    exchange::<second::Cq>(op::DESTROY_CQ, "destroy-cq"),
    exchange::<second::Region>(op::ALLOC_STAG, "alloc-stag").refusable(ERRORS),
    exchange::<second::Region>(op::REG_MR, "reg-mr").refusable(ERRORS),
    exchange::<second::Region>(op::DEALLOC_STAG, "dealloc-stag"),
    exchange::<second::Handle>(op::CREATE_HANDLE, "create-addr-handle").refusable(ERRORS),
    exchange::<second::Handle>(op::DESTROY_HANDLE, "destroy-addr-handle"),
    exchange::<second::Group>(op::CREATE_GROUP, "create-mcast-grp").refusable(ERRORS),
    exchange::<second::Group>(op::MODIFY_GROUP, "modify-mcast-grp"),
    exchange::<second::Group>(op::DESTROY_GROUP, "destroy-mcast-grp"),
    exchange::<control::Fpm>(op::QUERY_FEATURES, "query-rdma-features").refusable(ERRORS),
    exchange::<second::SchedulerNode>(op::SCHEDULER_NODE, "work-sched-node"),
    exchange::<control::Suspend>(op::SUSPEND_QP, "suspend-qp"),
    exchange::<control::Suspend>(op::RESUME_QP, "resume-qp"),
    exchange::<control::Fpm>(op::GATHER_STATISTICS, "gather-stats"),
];

/// The control command with this opcode, if a card of that generation has it.
pub fn control(generation: Generation, opcode: u8) -> Option<&'static Exchange> {
    match (generation, opcode) {
        (Generation::First, _) => Exchange::find(CONTROL, opcode),
        (Generation::Second, op::ALLOCATE_MAC | op::MANAGE_MAC) => None,
        (Generation::Second, _) => {
            Exchange::find(SECOND, opcode).or(Exchange::find(CONTROL, opcode))
        }
    }
}

/// A control command that the card does not know.
pub static UNKNOWN: Exchange = exchange::<Header>(0, "unknown");

static WRITE: Point = Point::command::<work::Wqe>(0, "rdma-write").bulk();
static READ: Point = Point::command::<work::Wqe>(0, "rdma-read").bulk();
static SEND: Point = Point::command::<work::Wqe>(0, "rdma-send").bulk();
static REGISTER: Point = Point::command::<work::FastRegister>(0, "fast-register").bulk();
static BIND: Point = Point::command::<work::Bind>(0, "bind-mw").bulk();
static INVALIDATE: Point = Point::command::<work::Wqe>(0, "local-invalidate").bulk();

pub static DOORBELL: Point = Point::doorbell::<work::Doorbell>();
pub static CQE: Point = Point::cqe::<work::Cqe>("");
/// The driver sends a frame of its own TCP.
pub static ILQ_SEND: Point = Point::command::<work::FrameWqe>(0, "ilq-send");
/// Such a frame has left, or one has come.
pub static ILQ_CQE: Point = Point::cqe::<work::FrameCqe>("ilq").routine();
/// The driver gives back FPDUs that it has joined.
pub static IEQ_SEND: Point = Point::command::<work::FrameWqe>(0, "ieq-send").routine();
/// Those have been taken, or a segment has come that it is to join.
pub static IEQ_CQE: Point = Point::cqe::<work::FrameCqe>("ieq").routine();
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
        op::BIND => &BIND,
        op::LOCAL_INVALIDATE => &INVALIDATE,
        _ => &UNKNOWN.command,
    }
}

/// Every point but those of [`UNKNOWN`].
pub fn all(generation: Generation) -> Vec<&'static Point> {
    let is_known = |exchange: &&Exchange| {
        control(generation, exchange.command.opcode as u8)
            .is_some_and(|known| std::ptr::eq(known, *exchange))
    };
    let exchanges = CONTROL.iter().chain(SECOND).filter(is_known);
    let commands = exchanges.flat_map(|exchange| [&exchange.command, &exchange.reply]);
    let work = [&SEND, &WRITE, &READ, &REGISTER, &BIND, &INVALIDATE, &ILQ_SEND, &IEQ_SEND];
    commands.chain(work).chain([&DOORBELL, &CQE, &ILQ_CQE, &IEQ_CQE, &AE, &CEQ]).collect()
}

//! The card's fault points, by message id.

use super::events::{self, Plain};
use super::verbs::{self, Reply};
use super::{result, work};
use card::{Exchange, Layout, Point};

/// A result, with the name that traces have for it.
const fn error(code: u8) -> (&'static str, u64) {
    let mut index = 0;
    while result::NAMES[index].1 != code as u64 {
        index += 1;
    }
    result::NAMES[index]
}

const NO_RESOURCES: (&str, u64) = error(result::INSUFFICIENT_RESOURCES);

const fn exchange<C: Layout, R: Layout>(id: u8, name: &'static str) -> Exchange {
    Exchange::new::<C, R>(id as u16, name)
}

static VERBS: &[Exchange] = &[
    exchange::<verbs::Open, verbs::OpenReply>(verbs::RNIC_OPEN, "rnic-open")
        .refusable(&[NO_RESOURCES]),
    exchange::<verbs::Rnic, verbs::QueryReply>(verbs::RNIC_QUERY, "rnic-query"),
    exchange::<verbs::SetConfig, Reply>(verbs::RNIC_SETCONFIG, "rnic-setconfig")
        .refusable(&[NO_RESOURCES])
        .only_if(&[(verbs::SetConfig::option, verbs::ADD_ADDRESS as u64)]),
    exchange::<verbs::Rnic, Reply>(verbs::RNIC_CLOSE, "rnic-close"),
    exchange::<verbs::CqCreate, verbs::CqCreateReply>(verbs::CQ_CREATE, "cq-create")
        .refusable(&[NO_RESOURCES]),
    exchange::<verbs::CqDestroy, Reply>(verbs::CQ_DESTROY, "cq-destroy"),
    exchange::<verbs::QpCreate, verbs::QpCreateReply>(verbs::QP_CREATE, "qp-create")
        .refusable(&[NO_RESOURCES]),
    exchange::<verbs::QpModify, Reply>(verbs::QP_MODIFY, "qp-modify"),
    exchange::<verbs::QpDestroy, Reply>(verbs::QP_DESTROY, "qp-destroy"),
    exchange::<verbs::Register, verbs::RegisterReply>(verbs::NSMR_REGISTER, "nsmr-register")
        .refusable(&[NO_RESOURCES, error(result::PBL_TOO_BIG)]),
    exchange::<verbs::Pbl, Reply>(verbs::NSMR_PBL, "nsmr-pbl"),
    exchange::<verbs::StagDealloc, Reply>(verbs::STAG_DEALLOC, "stag-dealloc"),
    exchange::<verbs::Listen, verbs::ListenReply>(verbs::EP_LISTEN_CREATE, "ep-listen-create")
        .refusable(&[NO_RESOURCES, error(result::ADDR_IN_USE)]),
    exchange::<verbs::Unlisten, Reply>(verbs::EP_LISTEN_DESTROY, "ep-listen-destroy"),
    exchange::<verbs::Accept, Reply>(verbs::CR_ACCEPT, "cr-accept")
        .refusable(&[NO_RESOURCES, error(result::CONN_RESET)]),
    exchange::<verbs::Reject, Reply>(verbs::CR_REJECT, "cr-reject"),
];

static UNANSWERED: &[Point] = &[
    Point::command::<verbs::Init>(verbs::INIT, "init"),
    Point::command::<verbs::Bare>(verbs::TERM, "term"),
    Point::command::<verbs::Connect>(verbs::QP_CONNECT, "qp-connect")
        .refusable(&[error(result::NO_BUFS), error(result::NET_UNREACHABLE)]),
];

static WORK: &[Point] = &[
    Point::command::<work::Send>(work::SEND, "send").bulk(),
    Point::command::<work::Send>(work::SEND_INV, "send-inv").bulk(),
    Point::command::<work::Send>(work::SEND_SE, "send-se").bulk(),
    Point::command::<work::Send>(work::SEND_SE_INV, "send-se-inv").bulk(),
    Point::command::<work::Write>(work::RDMA_WRITE, "rdma-write").bulk(),
    Point::command::<work::Read>(work::RDMA_READ, "rdma-read").bulk(),
    Point::command::<work::Recv>(work::RECV, "recv").bulk(),
];

/// The card sends only those with a constant. On a QP, most others are a `BUG()` in the driver.
static EVENTS: &[Point] = &[
    Point::event::<Plain>(0x80, "remote-shutdown"),
    Point::event::<events::ConnectResults>(
        events::ACTIVE_CONNECT_RESULTS,
        "active-connect-results",
    ),
    Point::event::<events::ConnectionRequest>(events::CONNECTION_REQUEST, "connection-request"),
    Point::event::<Plain>(events::LLP_CLOSE_COMPLETE, "llp-close-complete"),
    Point::event::<Plain>(events::TERMINATE_MESSAGE_RECEIVED, "terminate-message-received"),
    Point::event::<Plain>(events::LLP_CONNECTION_RESET, "llp-connection-reset"),
    Point::event::<Plain>(events::LLP_CONNECTION_LOST, "llp-connection-lost"),
    Point::event::<Plain>(0x87, "llp-segment-size-invalid"),
    Point::event::<Plain>(0x88, "llp-invalid-crc"),
    Point::event::<Plain>(0x89, "llp-bad-fpdu"),
    Point::event::<Plain>(0x8a, "invalid-ddp-version"),
    Point::event::<Plain>(0x8b, "invalid-rdma-version"),
    Point::event::<Plain>(0x8c, "unexpected-opcode"),
    Point::event::<Plain>(0x8d, "invalid-ddp-queue-number"),
    Point::event::<Plain>(0x8e, "rdma-read-not-enabled"),
    Point::event::<Plain>(0x8f, "rdma-write-not-enabled"),
    Point::event::<Plain>(0x90, "rdma-read-too-small"),
    Point::event::<Plain>(0x91, "no-l-bit"),
    Point::event::<Plain>(0x92, "tagged-invalid-stag"),
    Point::event::<Plain>(0x93, "tagged-base-bounds-violation"),
    Point::event::<Plain>(0x94, "tagged-access-rights-violation"),
    Point::event::<Plain>(0x95, "tagged-invalid-pd"),
    Point::event::<Plain>(0x96, "wrap-error"),
    Point::event::<Plain>(events::BAD_CLOSE, "bad-close"),
    Point::event::<Plain>(0x98, "bad-llp-close"),
    Point::event::<Plain>(0x99, "invalid-msn-range"),
    Point::event::<Plain>(0x9a, "invalid-msn-gap"),
    Point::event::<Plain>(0x9b, "irrq-overflow"),
    Point::event::<Plain>(0x9c, "irrq-msn-gap"),
    Point::event::<Plain>(0x9d, "irrq-msn-range"),
    Point::event::<Plain>(0x9e, "irrq-invalid-stag"),
    Point::event::<Plain>(0x9f, "irrq-base-bounds-violation"),
    Point::event::<Plain>(0xa0, "irrq-access-rights-violation"),
    Point::event::<Plain>(0xa1, "irrq-invalid-pd"),
    Point::event::<Plain>(0xa2, "irrq-wrap-error"),
    Point::event::<Plain>(0xa3, "cq-sq-completion-overflow"),
    Point::event::<Plain>(0xa4, "cq-rq-completion-error"),
    Point::event::<Plain>(0xa5, "qp-srq-wqe-error"),
    Point::event::<Plain>(0xa6, "qp-local-catastrophic-error"),
    Point::event::<Plain>(events::CQ_OVERFLOW, "cq-overflow"),
    Point::event::<Plain>(events::CQ_OPERATION_ERROR, "cq-operation-error"),
    Point::event::<Plain>(0xaa, "qp-rq-limit-reached"),
    Point::event::<Plain>(0xac, "rnic-catastrophic-error"),
];

static UNKNOWN: Exchange = exchange::<verbs::Unknown, Reply>(0, "unknown");
pub static DOORBELL: Point = Point::doorbell::<work::Doorbell>();
pub static CQE: Point = Point::cqe::<work::Cqe>("");

pub fn of_verb(id: u8) -> &'static Point {
    Point::find(UNANSWERED, id).unwrap_or(&Exchange::find(VERBS, id).unwrap_or(&UNKNOWN).command)
}

/// None for a verb that has no reply.
pub fn of_reply(id: u8) -> Option<&'static Point> {
    if Point::find(UNANSWERED, id).is_some() {
        return None;
    }
    Some(&Exchange::find(VERBS, id).unwrap_or(&UNKNOWN).reply)
}

pub fn of_work(id: u8) -> &'static Point {
    Point::find(WORK, id).unwrap_or(&UNKNOWN.command)
}

pub fn of_event(id: u8) -> &'static Point {
    Point::find(EVENTS, id).expect("every event that has a constant is in the table")
}

pub fn all() -> Vec<&'static Point> {
    let single = [UNANSWERED, WORK, EVENTS].into_iter().flatten();
    let pairs = Exchange::points(VERBS).chain([&UNKNOWN.command, &UNKNOWN.reply]);
    pairs.chain(single).chain([&DOORBELL, &CQE]).collect()
}

//! The card's fault points, by message id.

use super::events::{self, Plain};
use super::verbs::{self, Reply};
use super::work;
use crate::find;
use firmware::gate::{Boundary, Point};
use firmware::layout::Layout;

const fn command<L: Layout>(id: u8, name: &'static str) -> (u8, Point) {
    (id, Point::of::<L>(Boundary::Command, name))
}

const fn event<L: Layout>(id: u8, name: &'static str) -> (u8, Point) {
    (id, Point::of::<L>(Boundary::Event, name))
}

const fn exchange<C: Layout, R: Layout>(id: u8, name: &'static str) -> (u8, [Point; 2]) {
    (id, [Point::of::<C>(Boundary::Command, name), Point::of::<R>(Boundary::Reply, name)])
}

static VERBS: &[(u8, [Point; 2])] = &[
    exchange::<verbs::Open, verbs::OpenReply>(verbs::RNIC_OPEN, "rnic-open"),
    exchange::<verbs::Rnic, verbs::QueryReply>(verbs::RNIC_QUERY, "rnic-query"),
    exchange::<verbs::SetConfig, Reply>(verbs::RNIC_SETCONFIG, "rnic-setconfig"),
    exchange::<verbs::Rnic, Reply>(verbs::RNIC_CLOSE, "rnic-close"),
    exchange::<verbs::CqCreate, verbs::CqCreateReply>(verbs::CQ_CREATE, "cq-create"),
    exchange::<verbs::CqDestroy, Reply>(verbs::CQ_DESTROY, "cq-destroy"),
    exchange::<verbs::QpCreate, verbs::QpCreateReply>(verbs::QP_CREATE, "qp-create"),
    exchange::<verbs::QpModify, Reply>(verbs::QP_MODIFY, "qp-modify"),
    exchange::<verbs::QpDestroy, Reply>(verbs::QP_DESTROY, "qp-destroy"),
    exchange::<verbs::Register, verbs::RegisterReply>(verbs::NSMR_REGISTER, "nsmr-register"),
    exchange::<verbs::Pbl, Reply>(verbs::NSMR_PBL, "nsmr-pbl"),
    exchange::<verbs::StagDealloc, Reply>(verbs::STAG_DEALLOC, "stag-dealloc"),
    exchange::<verbs::Listen, verbs::ListenReply>(verbs::EP_LISTEN_CREATE, "ep-listen-create"),
    exchange::<verbs::Unlisten, Reply>(verbs::EP_LISTEN_DESTROY, "ep-listen-destroy"),
    exchange::<verbs::Accept, Reply>(verbs::CR_ACCEPT, "cr-accept"),
    exchange::<verbs::Reject, Reply>(verbs::CR_REJECT, "cr-reject"),
];

static UNANSWERED: &[(u8, Point)] = &[
    command::<verbs::Init>(verbs::INIT, "init"),
    command::<verbs::Bare>(verbs::TERM, "term"),
    command::<verbs::Connect>(verbs::QP_CONNECT, "qp-connect"),
];

static WORK: &[(u8, Point)] = &[
    command::<work::Send>(work::SEND, "send"),
    command::<work::Send>(work::SEND_INV, "send-inv"),
    command::<work::Send>(work::SEND_SE, "send-se"),
    command::<work::Send>(work::SEND_SE_INV, "send-se-inv"),
    command::<work::Write>(work::RDMA_WRITE, "rdma-write"),
    command::<work::Read>(work::RDMA_READ, "rdma-read"),
    command::<work::Recv>(work::RECV, "recv"),
];

/// The card sends only those with a constant. On a QP, most others are a `BUG()` in the driver.
static EVENTS: &[(u8, Point)] = &[
    event::<Plain>(0x80, "remote-shutdown"),
    event::<events::ConnectResults>(events::ACTIVE_CONNECT_RESULTS, "active-connect-results"),
    event::<events::ConnectionRequest>(events::CONNECTION_REQUEST, "connection-request"),
    event::<Plain>(events::LLP_CLOSE_COMPLETE, "llp-close-complete"),
    event::<Plain>(events::TERMINATE_MESSAGE_RECEIVED, "terminate-message-received"),
    event::<Plain>(events::LLP_CONNECTION_RESET, "llp-connection-reset"),
    event::<Plain>(events::LLP_CONNECTION_LOST, "llp-connection-lost"),
    event::<Plain>(0x87, "llp-segment-size-invalid"),
    event::<Plain>(0x88, "llp-invalid-crc"),
    event::<Plain>(0x89, "llp-bad-fpdu"),
    event::<Plain>(0x8a, "invalid-ddp-version"),
    event::<Plain>(0x8b, "invalid-rdma-version"),
    event::<Plain>(0x8c, "unexpected-opcode"),
    event::<Plain>(0x8d, "invalid-ddp-queue-number"),
    event::<Plain>(0x8e, "rdma-read-not-enabled"),
    event::<Plain>(0x8f, "rdma-write-not-enabled"),
    event::<Plain>(0x90, "rdma-read-too-small"),
    event::<Plain>(0x91, "no-l-bit"),
    event::<Plain>(0x92, "tagged-invalid-stag"),
    event::<Plain>(0x93, "tagged-base-bounds-violation"),
    event::<Plain>(0x94, "tagged-access-rights-violation"),
    event::<Plain>(0x95, "tagged-invalid-pd"),
    event::<Plain>(0x96, "wrap-error"),
    event::<Plain>(events::BAD_CLOSE, "bad-close"),
    event::<Plain>(0x98, "bad-llp-close"),
    event::<Plain>(0x99, "invalid-msn-range"),
    event::<Plain>(0x9a, "invalid-msn-gap"),
    event::<Plain>(0x9b, "irrq-overflow"),
    event::<Plain>(0x9c, "irrq-msn-gap"),
    event::<Plain>(0x9d, "irrq-msn-range"),
    event::<Plain>(0x9e, "irrq-invalid-stag"),
    event::<Plain>(0x9f, "irrq-base-bounds-violation"),
    event::<Plain>(0xa0, "irrq-access-rights-violation"),
    event::<Plain>(0xa1, "irrq-invalid-pd"),
    event::<Plain>(0xa2, "irrq-wrap-error"),
    event::<Plain>(0xa3, "cq-sq-completion-overflow"),
    event::<Plain>(0xa4, "cq-rq-completion-error"),
    event::<Plain>(0xa5, "qp-srq-wqe-error"),
    event::<Plain>(0xa6, "qp-local-catastrophic-error"),
    event::<Plain>(events::CQ_OVERFLOW, "cq-overflow"),
    event::<Plain>(events::CQ_OPERATION_ERROR, "cq-operation-error"),
    event::<Plain>(0xaa, "qp-rq-limit-reached"),
    event::<Plain>(0xac, "rnic-catastrophic-error"),
];

static UNKNOWN: [Point; 2] = exchange::<verbs::Unknown, Reply>(0, "unknown").1;
pub static DOORBELL: Point = Point::of::<work::Doorbell>(Boundary::Doorbell, "");
pub static CQE: Point = Point::of::<work::Cqe>(Boundary::Cqe, "");

pub fn of_verb(id: u8) -> &'static Point {
    find(UNANSWERED, id).unwrap_or(&find(VERBS, id).unwrap_or(&UNKNOWN)[0])
}

/// None for a verb that has no reply.
pub fn of_reply(id: u8) -> Option<&'static Point> {
    if find(UNANSWERED, id).is_some() {
        return None;
    }
    Some(&find(VERBS, id).unwrap_or(&UNKNOWN)[1])
}

pub fn of_work(id: u8) -> &'static Point {
    find(WORK, id).unwrap_or(&UNKNOWN[0])
}

pub fn of_event(id: u8) -> &'static Point {
    find(EVENTS, id).expect("every event that has a constant is in the table")
}

pub fn event_id(point: &Point) -> Option<u8> {
    EVENTS.iter().find(|entry| std::ptr::eq(&entry.1, point)).map(|entry| entry.0)
}

pub fn all() -> Vec<&'static Point> {
    let single = [UNANSWERED, WORK, EVENTS].into_iter().flatten().map(|entry| &entry.1);
    let pairs = VERBS.iter().flat_map(|entry| &entry.1).chain(&UNKNOWN);
    pairs.chain(single).chain([&DOORBELL, &CQE]).collect()
}

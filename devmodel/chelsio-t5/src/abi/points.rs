//! The card's fault points, by opcode.
//!
//! Nothing that frees is refusable. Nor are writes to card memory and the requests on a
//! connection: the chip carries those out itself, and has no answer in which to say no.

use super::cpl::{self, Status, TidRequest};
use super::mailbox::{self, EqCmd, Header, IqCmd};
use super::{ri, sge};
use card::{Exchange, Layout, Names, Point};

const fn exchange<L: Layout>(opcode: u8, name: &'static str) -> Exchange {
    Exchange::new::<L, Header>(opcode as u16, name)
}

const ENOMEM: (&str, u64) = ("enomem", mailbox::ENOMEM as u64);
const EINVAL: (&str, u64) = ("einval", mailbox::EINVAL as u64);
const EBUSY: (&str, u64) = ("ebusy", mailbox::EBUSY as u64);
const NO_RESOURCE: Names = &[ENOMEM, EINVAL];
const NO_TABLE_ENTRY: Names =
    &[("tcam-full", cpl::ERR_TCAM_FULL as u64), ("conn-exist", cpl::ERR_CONN_EXIST as u64)];

/// Those with no constant are accepted and change nothing.
pub static MAILBOX: &[Exchange] = &[
    exchange::<Header>(mailbox::LDST, "ldst").refusable(&[EINVAL]),
    exchange::<Header>(mailbox::RESET, "reset"),
    exchange::<Header>(mailbox::HELLO, "hello").refusable(&[EBUSY]),
    exchange::<Header>(mailbox::BYE, "bye"),
    exchange::<Header>(0x06, "initialize"),
    exchange::<Header>(mailbox::CAPS_CONFIG, "caps-config"),
    exchange::<Header>(mailbox::PARAMS, "params").refusable(&[EINVAL]),
    exchange::<Header>(mailbox::PFVF, "pfvf"),
    exchange::<IqCmd>(mailbox::IQ, "iq").refusable(NO_RESOURCE).only_if(&[(IqCmd::alloc, 1)]),
    exchange::<EqCmd>(mailbox::EQ_ETH, "eq-eth")
        .refusable(NO_RESOURCE)
        .only_if(&[(EqCmd::alloc, 1)]),
    exchange::<EqCmd>(mailbox::EQ_CTRL, "eq-ctrl")
        .refusable(NO_RESOURCE)
        .only_if(&[(EqCmd::alloc, 1)]),
    exchange::<EqCmd>(mailbox::EQ_OFLD, "eq-ofld")
        .refusable(NO_RESOURCE)
        .only_if(&[(EqCmd::alloc, 1)]),
    exchange::<Header>(mailbox::VI, "vi").refusable(NO_RESOURCE).only_if(&[(Header::alloc, 1)]),
    exchange::<Header>(mailbox::VI_MAC, "vi-mac").refusable(&[ENOMEM]),
    exchange::<Header>(0x16, "vi-rxmode"),
    exchange::<mailbox::ViEnable>(mailbox::VI_ENABLE, "vi-enable"),
    exchange::<Header>(0x1a, "vi-stats"),
    exchange::<Header>(mailbox::PORT, "port").refusable(&[EINVAL]),
    exchange::<Header>(mailbox::RSS_IND_TBL, "rss-ind-tbl"),
    exchange::<Header>(0x22, "rss-glb-config"),
    exchange::<Header>(0x23, "rss-vi-config"),
    exchange::<Header>(0x24, "sched").refusable(&[EINVAL]),
    exchange::<Header>(0x25, "devlog"),
    exchange::<Header>(0x28, "clip").refusable(NO_RESOURCE).only_if(&[(Header::alloc, 1)]),
    exchange::<Header>(0x3e, "ptp"),
];

/// Work requests on Ethernet, control and offload rings, but for `FW_TP_WR`.
pub static WORK: &[Point] = &[
    Point::command::<sge::EthTxPkt>(sge::ETH_TX_PKT_WR, "eth-tx-pkt").routine(),
    Point::command::<sge::EthTxEo>(sge::ETH_TX_EO_WR, "eth-tx-eo"),
    Point::command::<sge::EthTxPkt>(sge::PTP_TX_PKT_WR, "ptp-tx-pkt"),
    Point::command::<sge::Flowc>(sge::FLOWC_WR, "flowc"),
    Point::command::<sge::OfldTxData>(sge::OFLD_TX_DATA_WR, "ofld-tx-data"),
    Point::command::<ri::MemWrite>(sge::ULPTX_WR, "ulptx").bulk(),
    Point::command::<ri::ResWr>(ri::RES_WR, "ri-res")
        .refusable(NO_RESOURCE)
        .only_if(&[(ri::ResWr::op, ri::RES_WRITE as u64)]),
    Point::command::<ri::Init>(ri::INIT_WR, "ri-init")
        .refusable(NO_RESOURCE)
        .only_if(&[(ri::Init::r#type, ri::TYPE_INIT as u64)]),
];

/// What `FW_TP_WR` carries.
pub static REQUESTS: &[Point] = &[
    Point::command::<cpl::L2tWriteReq>(cpl::L2T_WRITE_REQ, "l2t-write-req"),
    Point::command::<cpl::PassOpenReq>(cpl::PASS_OPEN_REQ, "pass-open-req")
        .refusable(NO_TABLE_ENTRY),
    Point::command::<cpl::PassOpenReq6>(cpl::PASS_OPEN_REQ6, "pass-open-req6")
        .refusable(NO_TABLE_ENTRY),
    Point::command::<cpl::CloseListsrvReq>(cpl::CLOSE_LISTSRV_REQ, "close-listsrv-req"),
    Point::command::<cpl::ActOpenReq>(cpl::ACT_OPEN_REQ, "act-open-req").refusable(NO_TABLE_ENTRY),
    Point::command::<cpl::ActOpenReq6>(cpl::ACT_OPEN_REQ6, "act-open-req6")
        .refusable(NO_TABLE_ENTRY),
    Point::command::<cpl::PassAcceptRpl>(cpl::PASS_ACCEPT_RPL, "pass-accept-rpl"),
    Point::command::<TidRequest>(cpl::RX_DATA_ACK, "rx-data-ack").routine(),
    Point::command::<TidRequest>(cpl::CLOSE_CON_REQ, "close-con-req"),
    Point::command::<cpl::AbortReq>(cpl::ABORT_REQ, "abort-req"),
    Point::command::<cpl::AbortReq>(cpl::ABORT_RPL, "abort-rpl"),
    Point::command::<TidRequest>(cpl::GET_TCB, "get-tcb"),
    Point::command::<TidRequest>(cpl::TID_RELEASE, "tid-release"),
];

/// Work requests on send and receive queues.
pub static QP_WORK: &[Point] = &[
    Point::command::<ri::SendWr>(ri::SEND_WR, "ri-send").bulk(),
    Point::command::<ri::WriteWr>(ri::WRITE_WR, "ri-rdma-write").bulk(),
    Point::command::<ri::ReadWr>(ri::READ_WR, "ri-rdma-read").bulk(),
    Point::command::<ri::RecvWr>(ri::RECV_WR, "ri-recv").bulk(),
    Point::command::<ri::FrNsmrWr>(ri::FR_NSMR_WR, "ri-fr-nsmr").bulk(),
    Point::command::<ri::FrNsmrTpteWr>(ri::FR_NSMR_TPTE_WR, "ri-fr-nsmr-tpte").bulk(),
    Point::command::<ri::WriteCmplWr>(ri::WRITE_CMPL_WR, "ri-rdma-write-cmpl").bulk(),
    Point::command::<ri::InvLstagWr>(ri::INV_LSTAG_WR, "ri-inv-lstag").bulk(),
];

/// The CPL messages that the card sends.
pub static EVENTS: &[Point] = &[
    Point::event::<cpl::L2tWriteRpl>(cpl::L2T_WRITE_RPL, "l2t-write-rpl"),
    Point::event::<Status>(cpl::PASS_OPEN_RPL, "pass-open-rpl"),
    Point::event::<Status>(cpl::CLOSE_LISTSRV_RPL, "close-listsrv-rpl"),
    Point::event::<cpl::ActOpenRpl>(cpl::ACT_OPEN_RPL, "act-open-rpl"),
    Point::event::<cpl::Establish>(cpl::ACT_ESTABLISH, "act-establish"),
    Point::event::<cpl::PassAcceptReq>(cpl::PASS_ACCEPT_REQ, "pass-accept-req"),
    Point::event::<cpl::Establish>(cpl::PASS_ESTABLISH, "pass-establish"),
    Point::event::<cpl::RxData>(cpl::RX_DATA, "rx-data"),
    Point::event::<cpl::Fw4Ack>(cpl::FW4_ACK, "fw4-ack"),
    Point::event::<cpl::TidOnly>(cpl::PEER_CLOSE, "peer-close"),
    Point::event::<Status>(cpl::CLOSE_CON_RPL, "close-con-rpl"),
    Point::event::<Status>(cpl::ABORT_REQ_RSS, "abort-req-rss"),
    Point::event::<Status>(cpl::ABORT_RPL_RSS, "abort-rpl-rss"),
    Point::event::<cpl::TidOnly>(cpl::RDMA_TERMINATE, "rdma-terminate"),
    Point::event::<cpl::GetTcbRpl>(cpl::GET_TCB_RPL, "get-tcb-rpl"),
    Point::event::<cpl::Fw6Msg>(cpl::FW6_MSG, "fw6-msg"),
    Point::event::<cpl::RxPkt>(cpl::RX_PKT, "rx-pkt").routine(),
    Point::event::<cpl::SgeEgrUpdate>(cpl::SGE_EGR_UPDATE, "sge-egr-update").routine(),
];

/// The answers to work requests, by the request's opcode.
pub static REPLIES: &[Point] = &[
    Point::reply::<cpl::WrReply>(sge::ULPTX_WR, "ulptx"),
    Point::reply::<cpl::WrReply>(ri::RES_WR, "ri-res"),
    Point::reply::<cpl::InitReply>(ri::INIT_WR, "ri-init"),
];

pub static DOORBELL: Point = Point::doorbell::<sge::Doorbell>();
pub static CQE: Point = Point::cqe::<ri::Cqe>("");
/// A request that the card does not know.
pub static UNKNOWN: Point = Point::command::<ri::Wqe>(0, "unknown");

/// Every point but [`UNKNOWN`].
pub fn all() -> Vec<&'static Point> {
    let tables = [REQUESTS, WORK, QP_WORK, REPLIES, EVENTS].into_iter().flatten();
    tables.chain([&DOORBELL, &CQE]).chain(Exchange::points(MAILBOX)).collect()
}

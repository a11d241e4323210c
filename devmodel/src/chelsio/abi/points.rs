//! The card's fault points, by opcode.

use super::cpl::{self, Status, TidRequest};
use super::mailbox::{self, EqCmd, Header};
use super::{ri, sge};
use firmware::gate::Boundary::{self, Command, Event, Reply};
use firmware::gate::Point;
use firmware::layout::Layout;

const fn command<L: Layout>(opcode: u8, name: &'static str) -> (u8, Point) {
    (opcode, Point::of::<L>(Command, name))
}

const fn event<L: Layout>(opcode: u8, name: &'static str) -> (u8, Point) {
    (opcode, Point::of::<L>(Event, name))
}

/// The two points of a mailbox command.
pub struct Exchange {
    pub command: Point,
    /// It always has `retval`.
    pub reply: Point,
}

const fn exchange<L: Layout>(opcode: u8, name: &'static str) -> (u8, Exchange) {
    let reply = Point::of::<Header>(Reply, name);
    (opcode, Exchange { command: Point::of::<L>(Command, name), reply })
}

/// Those with no constant are accepted and change nothing.
pub static MAILBOX: &[(u8, Exchange)] = &[
    exchange::<Header>(mailbox::LDST, "ldst"),
    exchange::<Header>(mailbox::RESET, "reset"),
    exchange::<Header>(mailbox::HELLO, "hello"),
    exchange::<Header>(mailbox::BYE, "bye"),
    exchange::<Header>(0x06, "initialize"),
    exchange::<Header>(mailbox::CAPS_CONFIG, "caps-config"),
    exchange::<Header>(mailbox::PARAMS, "params"),
    exchange::<Header>(mailbox::PFVF, "pfvf"),
    exchange::<mailbox::IqCmd>(mailbox::IQ, "iq"),
    exchange::<EqCmd>(mailbox::EQ_ETH, "eq-eth"),
    exchange::<EqCmd>(mailbox::EQ_CTRL, "eq-ctrl"),
    exchange::<EqCmd>(mailbox::EQ_OFLD, "eq-ofld"),
    exchange::<Header>(mailbox::VI, "vi"),
    exchange::<Header>(mailbox::VI_MAC, "vi-mac"),
    exchange::<Header>(0x16, "vi-rxmode"),
    exchange::<mailbox::ViEnable>(mailbox::VI_ENABLE, "vi-enable"),
    exchange::<Header>(0x1a, "vi-stats"),
    exchange::<Header>(mailbox::PORT, "port"),
    exchange::<Header>(mailbox::RSS_IND_TBL, "rss-ind-tbl"),
    exchange::<Header>(0x22, "rss-glb-config"),
    exchange::<Header>(0x23, "rss-vi-config"),
    exchange::<Header>(0x24, "sched"),
    exchange::<Header>(0x25, "devlog"),
    exchange::<Header>(0x28, "clip"),
    exchange::<Header>(0x3e, "ptp"),
];

/// Work requests on Ethernet, control and offload rings, but for `FW_TP_WR`.
pub static WORK: &[(u8, Point)] = &[
    command::<sge::EthTxPkt>(sge::ETH_TX_PKT_WR, "eth-tx-pkt"),
    command::<sge::EthTxEo>(sge::ETH_TX_EO_WR, "eth-tx-eo"),
    command::<sge::EthTxPkt>(sge::PTP_TX_PKT_WR, "ptp-tx-pkt"),
    command::<sge::Flowc>(sge::FLOWC_WR, "flowc"),
    command::<sge::OfldTxData>(sge::OFLD_TX_DATA_WR, "ofld-tx-data"),
    command::<ri::MemWrite>(sge::ULPTX_WR, "ulptx"),
    command::<ri::ResWr>(ri::RES_WR, "ri-res"),
    command::<ri::Init>(ri::INIT_WR, "ri-init"),
];

/// What `FW_TP_WR` carries.
pub static REQUESTS: &[(u8, Point)] = &[
    command::<cpl::L2tWriteReq>(cpl::L2T_WRITE_REQ, "l2t-write-req"),
    command::<cpl::PassOpenReq>(cpl::PASS_OPEN_REQ, "pass-open-req"),
    command::<cpl::PassOpenReq6>(cpl::PASS_OPEN_REQ6, "pass-open-req6"),
    command::<cpl::CloseListsrvReq>(cpl::CLOSE_LISTSRV_REQ, "close-listsrv-req"),
    command::<cpl::ActOpenReq>(cpl::ACT_OPEN_REQ, "act-open-req"),
    command::<cpl::ActOpenReq6>(cpl::ACT_OPEN_REQ6, "act-open-req6"),
    command::<cpl::PassAcceptRpl>(cpl::PASS_ACCEPT_RPL, "pass-accept-rpl"),
    command::<TidRequest>(cpl::RX_DATA_ACK, "rx-data-ack"),
    command::<TidRequest>(cpl::CLOSE_CON_REQ, "close-con-req"),
    command::<cpl::AbortReq>(cpl::ABORT_REQ, "abort-req"),
    command::<cpl::AbortReq>(cpl::ABORT_RPL, "abort-rpl"),
    command::<TidRequest>(cpl::GET_TCB, "get-tcb"),
    command::<TidRequest>(cpl::TID_RELEASE, "tid-release"),
];

/// Work requests on send and receive queues.
pub static QP_WORK: &[(u8, Point)] = &[
    command::<ri::SendWr>(ri::SEND_WR, "ri-send"),
    command::<ri::WriteWr>(ri::WRITE_WR, "ri-rdma-write"),
    command::<ri::ReadWr>(ri::READ_WR, "ri-rdma-read"),
    command::<ri::RecvWr>(ri::RECV_WR, "ri-recv"),
    command::<ri::FrNsmrWr>(ri::FR_NSMR_WR, "ri-fr-nsmr"),
    command::<ri::FrNsmrTpteWr>(ri::FR_NSMR_TPTE_WR, "ri-fr-nsmr-tpte"),
    command::<ri::WriteCmplWr>(ri::WRITE_CMPL_WR, "ri-rdma-write-cmpl"),
    command::<ri::InvLstagWr>(ri::INV_LSTAG_WR, "ri-inv-lstag"),
];

/// The CPL messages that the card sends.
pub static EVENTS: &[(u8, Point)] = &[
    event::<cpl::L2tWriteRpl>(cpl::L2T_WRITE_RPL, "l2t-write-rpl"),
    event::<Status>(cpl::PASS_OPEN_RPL, "pass-open-rpl"),
    event::<Status>(cpl::CLOSE_LISTSRV_RPL, "close-listsrv-rpl"),
    event::<cpl::ActOpenRpl>(cpl::ACT_OPEN_RPL, "act-open-rpl"),
    event::<cpl::Establish>(cpl::ACT_ESTABLISH, "act-establish"),
    event::<cpl::PassAcceptReq>(cpl::PASS_ACCEPT_REQ, "pass-accept-req"),
    event::<cpl::Establish>(cpl::PASS_ESTABLISH, "pass-establish"),
    event::<cpl::RxData>(cpl::RX_DATA, "rx-data"),
    event::<cpl::Fw4Ack>(cpl::FW4_ACK, "fw4-ack"),
    event::<cpl::TidOnly>(cpl::PEER_CLOSE, "peer-close"),
    event::<Status>(cpl::CLOSE_CON_RPL, "close-con-rpl"),
    event::<Status>(cpl::ABORT_REQ_RSS, "abort-req-rss"),
    event::<Status>(cpl::ABORT_RPL_RSS, "abort-rpl-rss"),
    event::<cpl::TidOnly>(cpl::RDMA_TERMINATE, "rdma-terminate"),
    event::<cpl::GetTcbRpl>(cpl::GET_TCB_RPL, "get-tcb-rpl"),
    event::<cpl::Fw6Msg>(cpl::FW6_MSG, "fw6-msg"),
    event::<cpl::RxPkt>(cpl::RX_PKT, "rx-pkt"),
    event::<cpl::SgeEgrUpdate>(cpl::SGE_EGR_UPDATE, "sge-egr-update"),
];

/// The answers to work requests, by the request's opcode.
pub static REPLIES: &[(u8, Point)] = &[
    (sge::ULPTX_WR, Point::of::<cpl::WrReply>(Reply, "ulptx")),
    (ri::RES_WR, Point::of::<cpl::WrReply>(Reply, "ri-res")),
    (ri::INIT_WR, Point::of::<cpl::InitReply>(Reply, "ri-init")),
];

pub static DOORBELL: Point = Point::of::<sge::Doorbell>(Boundary::Doorbell, "");
pub static CQE: Point = Point::of::<ri::Cqe>(Boundary::Cqe, "");
/// A request that the card does not know.
pub static UNKNOWN: Point = Point::of::<ri::Wqe>(Command, "unknown");

/// Every point but [`UNKNOWN`].
pub fn all() -> Vec<&'static Point> {
    let tables =
        [REQUESTS, WORK, QP_WORK, REPLIES, EVENTS].into_iter().flatten().map(|entry| &entry.1);
    let mailbox = MAILBOX.iter().flat_map(|(_, exchange)| [&exchange.command, &exchange.reply]);
    tables.chain([&DOORBELL, &CQE]).chain(mailbox).collect()
}

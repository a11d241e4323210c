//! CPL messages (`t4_msg.h`). A request's offsets count the work request's header of 16 bytes.

use super::{Eq, Iq, Tid};
use card::{ListenerId, Mac, be, ipv4, layouts};
use std::net::Ipv4Addr;

// The driver's requests.
pub const PASS_OPEN_REQ: u8 = 0x01;
pub const PASS_ACCEPT_RPL: u8 = 0x02;
pub const ACT_OPEN_REQ: u8 = 0x03;
pub const GET_TCB: u8 = 0x06;
pub const CLOSE_CON_REQ: u8 = 0x08;
pub const CLOSE_LISTSRV_REQ: u8 = 0x09;
pub const ABORT_REQ: u8 = 0x0a;
pub const ABORT_RPL: u8 = 0x0b;
pub const RX_DATA_ACK: u8 = 0x0d;
pub const L2T_WRITE_REQ: u8 = 0x12;
pub const TID_RELEASE: u8 = 0x1a;
pub const PASS_OPEN_REQ6: u8 = 0x81;
pub const ACT_OPEN_REQ6: u8 = 0x83;

// The card's messages.
pub const CLOSE_LISTSRV_RPL: u8 = 0x20;
pub const GET_TCB_RPL: u8 = 0x22;
pub const L2T_WRITE_RPL: u8 = 0x23;
pub const PASS_OPEN_RPL: u8 = 0x24;
pub const ACT_OPEN_RPL: u8 = 0x25;
pub const PEER_CLOSE: u8 = 0x26;
pub const ABORT_REQ_RSS: u8 = 0x2b;
pub const ABORT_RPL_RSS: u8 = 0x2d;
pub const CLOSE_CON_RPL: u8 = 0x32;
pub const RX_DATA: u8 = 0x39;
pub const RX_PKT: u8 = 0x3b;
pub const ACT_ESTABLISH: u8 = 0x40;
pub const PASS_ESTABLISH: u8 = 0x41;
pub const PASS_ACCEPT_REQ: u8 = 0x44;
pub const RDMA_TERMINATE: u8 = 0xa2;
pub const SGE_EGR_UPDATE: u8 = 0xa5;
pub const FW4_ACK: u8 = 0xc3;
pub const FW6_MSG: u8 = 0xe0;

// Statuses, `CPL_ERR_*`.
pub const ERR_TCAM_FULL: u8 = 3;
pub const ERR_CONN_RESET: u8 = 20;
pub const ERR_CONN_EXIST: u8 = 22;
pub const ERR_ARP_MISS: u8 = 23;
pub const ERR_CONN_TIMEDOUT: u8 = 30;
pub const ERR_XMIT_TIMEDOUT: u8 = 31;
pub const ERR_FINWAIT2_TIMEDOUT: u8 = 33;
/// Statuses that are advice, and end nothing.
pub const NEGATIVE_ADVICE: std::ops::RangeInclusive<u64> = 35..=37;

// The types of an `FW6_MSG`.
pub const FW6_CMD_RPL: u8 = 0;
pub const FW6_WR_RPL: u8 = 1;
pub const FW6_CQE: u8 = 2;

/// The upper layers that a connection can start with: none, or direct placement for TCP.
pub const ULP_MODES: [u8; 2] = [0, 5];
/// The `cmd` of an abort that tells the peer.
pub const ABORT_SEND_RST: u8 = 0;
/// The VLAN id of a frame without a tag.
pub const NO_VLAN: u16 = 0xfff;
/// The size of a connection's state, as `GET_TCB` returns it.
pub const TCB_SIZE: usize = 128;

layouts! {
    /// How every request starts.
    pub struct Request[20] { opcode: u8 = be(16, 1), tid: Tid = be(17, 3) }

    /// A request that says nothing but its connection.
    pub struct TidRequest[20] { tid: Tid = be(17, 3) }

    /// `cpl_abort_req`, and `cpl_abort_rpl`.
    pub struct AbortReq[26] { tid: Tid = be(17, 3), cmd: u8 = be(25, 1) }

    /// `cpl_l2t_write_req`: a next hop.
    pub struct L2tWriteReq[32] {
        tid: Tid = be(17, 3),
        noreply: bool = be(20, 2).bit(15),
        l2t_idx: u32 = be(22, 2),
        vlan: u16 = be(24, 2),
        dst_mac: Mac = be(26, 6),
    }

    /// `cpl_pass_open_req`: a listen.
    pub struct PassOpenReq[48] {
        stid: ListenerId = be(17, 3),
        local_port: u16 = be(20, 2),
        local_ip: Ipv4Addr = ipv4(24),
        syn_rss_queue: Iq = be(40, 8).bits(2, 10),
    }

    /// The same for IPv6.
    pub struct PassOpenReq6[72] {
        stid: ListenerId = be(17, 3),
        local_port: u16 = be(20, 2),
        local_ip_hi: u64 = be(24, 8),
        local_ip_lo: u64 = be(32, 8),
        syn_rss_queue: Iq = be(64, 8).bits(2, 10),
    }

    /// `cpl_close_listsvr_req`: the end of a listen.
    pub struct CloseListsrvReq[24] { stid: ListenerId = be(17, 3), queueno: Iq = be(20, 2).bits(0, 10) }

    /// Which of the card's two tables of listeners that is about.
    pub struct ListenerFamily[24] { ipv6: bool = be(20, 2).bit(14) }
    /// `cpl_t5_act_open_req`: a connect.
    pub struct ActOpenReq[48] {
        /// The reply queue is above its low 14 bits.
        atid: u32 = be(17, 3),
        local_port: u16 = be(20, 2),
        peer_port: u16 = be(22, 2),
        local_ip: Ipv4Addr = ipv4(24),
        peer_ip: Ipv4Addr = ipv4(28),
        opt0: u64 = be(32, 8),
        iss: u32 = be(40, 4),
        opt2: u32 = be(44, 4),
    }

    /// The same for IPv6.
    pub struct ActOpenReq6[72] {
        atid: u32 = be(17, 3),
        local_port: u16 = be(20, 2),
        peer_port: u16 = be(22, 2),
        local_ip_hi: u64 = be(24, 8),
        local_ip_lo: u64 = be(32, 8),
        peer_ip_hi: u64 = be(40, 8),
        peer_ip_lo: u64 = be(48, 8),
        opt0: u64 = be(56, 8),
        iss: u32 = be(64, 4),
        opt2: u32 = be(68, 4),
    }

    /// `cpl_t5_pass_accept_rpl`: the driver's yes to a SYN.
    pub struct PassAcceptRpl[36] { tid: Tid = be(17, 3), opt2: u32 = be(20, 4), opt0: u64 = be(24, 8), iss: u32 = be(32, 4) }

    /// The first word of options of a connect or an accept.
    pub struct Opt0[8] {
        mss_idx: usize = be(0, 8).bits(60, 4),
        wnd_scale: u8 = be(0, 8).bits(50, 4),
        l2t_idx: u32 = be(0, 8).bits(36, 12),
        dscp: u8 = be(0, 8).bits(22, 6),
        /// In KiB.
        rcv_bufsiz: u32 = be(0, 8).bits(12, 10),
    }

    /// What lies above TCP, in the same word.
    pub struct UpperLayer[8] { ulp_mode: u8 = be(0, 8).bits(8, 4) }
    /// The other word.
    pub struct Opt2[4] { wnd_scale_en: bool = be(0, 4).bit(28), rss_queue: Iq = be(0, 4).bits(0, 10) }

    /// How every message from the card starts.
    pub struct Head[1] { opcode: u8 = be(0, 1) }

    /// The shape of most messages from the card. For a listener, `tid` is its stid.
    pub struct Status[8] { tid: Tid = be(1, 3), status: u8 = be(7, 1) }

    /// A message that says nothing but its opcode and its connection.
    pub struct TidOnly[8] { tid: Tid = be(1, 3) }

    /// `cpl_l2t_write_rpl`.
    pub struct L2tWriteRpl[8] { tid: Tid = be(1, 3), status: u8 = be(4, 1) }

    /// `cpl_act_open_rpl`: a connect has failed.
    pub struct ActOpenRpl[8] { tid: Tid = be(1, 3), atid: u32 = be(4, 3), status: u8 = be(7, 1) }

    /// `cpl_act_establish`, and `cpl_pass_establish`.
    pub struct Establish[24] {
        tid: Tid = be(1, 3),
        /// The stid, on the passive side.
        atid: u32 = be(9, 3),
        mss: usize = be(14, 2).bits(12, 4),
        snd_wscale: u8 = be(14, 2).bits(8, 4),
        wscale_ok: bool = be(14, 2).bit(5),
        snd_isn: u32 = be(16, 4),
        rcv_isn: u32 = be(20, 4),
    }

    /// The SYN's headers follow.
    pub struct PassAcceptReq[24] {
        tid: Tid = be(1, 3),
        len: usize = be(6, 2),
        eth_hdr_len: usize = be(8, 4).bits(26, 5),
        ip_hdr_len: usize = be(8, 4).bits(16, 10),
        tcp_hdr_len: usize = be(8, 4).bits(10, 6),
        vlan: u16 = be(12, 2),
        tos: u8 = be(16, 1),
        stid: ListenerId = be(17, 3),
        mss: u16 = be(20, 2),
        wsf: u8 = be(22, 1),
    }

    /// The bytes follow.
    pub struct RxData[16] { tid: Tid = be(1, 3), len: usize = be(6, 2), status: u8 = be(15, 1) }

    /// The TCB follows.
    pub struct GetTcbRpl[8] { tid: Tid = be(1, 3), len: usize = be(6, 2) }

    /// `cpl_fw4_ack`: the driver's bytes were acknowledged.
    pub struct Fw4Ack[24] { tid: Tid = be(1, 3), credits: u8 = be(4, 1) }

    /// `cpl_rx_pkt`: a frame is in a buffer.
    pub struct RxPkt[16] { iff: u8 = be(1, 1).bits(0, 4), len: usize = be(6, 2) }

    /// `cpl_sge_egr_update`: how far the card has read a ring.
    pub struct SgeEgrUpdate[8] { qid: Eq = be(0, 4).bits(0, 17), cidx: u32 = be(4, 2) }

    /// From byte 8 it has a port command or a CQE. The fields beside `type` are the CQE's.
    pub struct Fw6Msg[40] {
        r#type: u8 = be(1, 1),
        qpid: u32 = be(8, 4).bits(12, 20),
        status: u8 = be(8, 4).bits(5, 5),
        opcode: u8 = be(8, 4).bits(0, 4),
    }

    /// The `FW6_MSG` that answers a work request.
    pub struct WrReply[40] { status: u8 = be(14, 1), cookie: u64 = be(16, 8) }

    /// The same for `FW_RI_INIT_WR`. The request's type is repeated in a reserved byte, for faults to match.
    pub struct InitReply[40] { r#type: u8 = be(3, 1).names(super::ri::INIT_TYPES), status: u8 = be(14, 1), cookie: u64 = be(16, 8) }
}

/// Where the data of an `FW6_MSG` starts.
pub const FW6_DATA: usize = 8;

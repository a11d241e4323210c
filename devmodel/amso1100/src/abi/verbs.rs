//! Requests in queue 0, and their replies in queue 1.

use super::{CqId, Mq, RESULT, qp_state};
use card::{ConnId, ListenerId, QpId, Stag, be, ipv4, layouts};
use std::net::Ipv4Addr;

pub const RNIC_OPEN: u8 = 1;
pub const RNIC_QUERY: u8 = 2;
pub const RNIC_SETCONFIG: u8 = 3;
pub const RNIC_CLOSE: u8 = 5;
pub const CQ_CREATE: u8 = 6;
pub const CQ_DESTROY: u8 = 9;
pub const QP_CONNECT: u8 = 10;
pub const QP_CREATE: u8 = 17;
pub const QP_MODIFY: u8 = 19;
pub const QP_DESTROY: u8 = 20;
pub const NSMR_REGISTER: u8 = 22;
pub const NSMR_PBL: u8 = 23;
pub const STAG_DEALLOC: u8 = 24;
pub const EP_LISTEN_CREATE: u8 = 38;
pub const EP_LISTEN_DESTROY: u8 = 39;
pub const CR_ACCEPT: u8 = 41;
pub const CR_REJECT: u8 = 42;
pub const TERM: u8 = 44;
pub const INIT: u8 = 50;

pub const ADD_ADDRESS: u32 = 1;
pub const REMOVE_ADDRESS: u32 = 2;
/// A limit that `QP_MODIFY` leaves alone.
pub const NO_CHANGE: u32 = u32::MAX;

layouts! {
    pub struct Bare[16] {}
    pub struct Unknown[16] { id: u8 = be(4, 1) }
    pub struct Reply[16] { result: u8 = RESULT }
    /// A request that names the card and nothing else.
    pub struct Rnic[20] { rnic_handle: u32 = be(16, 4) }

    pub struct Init[64] {
        hint_count: u64 = be(16, 8),
        q0_host_shared: u64 = be(24, 8),
        q1_host_shared: u64 = be(32, 8),
        q1_host_msg_pool: u64 = be(40, 8),
        q2_host_shared: u64 = be(48, 8),
        q2_host_msg_pool: u64 = be(56, 8),
    }
    pub struct Open[28] { flags: u16 = be(24, 2), port_num: u16 = be(26, 2) }
    pub struct OpenReply[20] { result: u8 = RESULT, rnic_handle: u32 = be(16, 4) }
    pub struct QueryReply[196] {
        result: u8 = RESULT,
        vendor_id: u32 = be(24, 4),
        part_number: u32 = be(28, 4),
        hw_version: u32 = be(32, 4),
        fw_ver_major: u32 = be(36, 4),
        fw_ver_minor: u32 = be(40, 4),
        fw_ver_patch: u32 = be(44, 4),
        max_qps: usize = be(112, 4),
        max_qp_depth: u32 = be(116, 4),
        max_cqs: usize = be(132, 4),
        max_cq_depth: u32 = be(136, 4),
        max_mrs: usize = be(144, 4),
        max_pds: usize = be(152, 4),
        max_global_ird: u32 = be(156, 4),
        max_qp_ird: u32 = be(164, 4),
        max_qp_ord: u32 = be(168, 4),
        max_mws: u32 = be(176, 4),
    }
    pub struct SetConfig[36] {
        rnic_handle: u32 = be(16, 4),
        option: u32 = be(20, 4).names(&[("add-addr", ADD_ADDRESS as u64), ("del-addr", REMOVE_ADDRESS as u64)]),
        ip_addr: Ipv4Addr = ipv4(24),
        netmask: Ipv4Addr = ipv4(28),
    }

    pub struct CqCreate[52] {
        shared_ht: u64 = be(16, 8),
        user_context: u64 = be(24, 8),
        msg_pool: u64 = be(32, 8),
        rnic_handle: u32 = be(40, 4),
        msg_size: usize = be(44, 4),
        depth: u32 = be(48, 4),
    }
    pub struct CqCreateReply[28] {
        result: u8 = RESULT,
        mq_index: Mq = be(16, 4),
        adapter_shared: u64 = be(20, 4),
        cq_handle: CqId = be(24, 4),
    }
    pub struct CqDestroy[24] { rnic_handle: u32 = be(16, 4), cq_handle: CqId = be(20, 4) }

    pub struct QpCreate[96] {
        shared_sq_ht: u64 = be(16, 8),
        shared_rq_ht: u64 = be(24, 8),
        user_context: u64 = be(32, 8),
        rnic_handle: u32 = be(40, 4),
        sq_cq_handle: CqId = be(44, 4),
        rq_cq_handle: CqId = be(48, 4),
        sq_depth: u32 = be(52, 4),
        rq_depth: u32 = be(56, 4),
        flags: u32 = be(68, 4),
        send_sgl_depth: usize = be(72, 4),
        recv_sgl_depth: usize = be(76, 4),
        rdma_write_sgl_depth: usize = be(80, 4),
        ord: u32 = be(84, 4),
        ird: u32 = be(88, 4),
        /// In the host's order.
        pd_id: u32 = be(92, 4),
    }
    pub struct QpCreateReply[72] {
        result: u8 = RESULT,
        sq_depth: u16 = be(16, 4),
        rq_depth: u16 = be(20, 4),
        sq_msg_size: usize = be(44, 4),
        sq_mq_index: Mq = be(48, 4),
        sq_mq_start: u64 = be(52, 4),
        rq_msg_size: usize = be(56, 4),
        rq_mq_index: Mq = be(60, 4),
        rq_mq_start: u64 = be(64, 4),
        qp_handle: QpId = be(68, 4),
    }
    pub struct QpModify[60] {
        rnic_handle: u32 = be(28, 4),
        qp_handle: QpId = be(32, 4),
        next_qp_state: u32 = be(36, 4).names(qp_state::NAMES),
        ord: u32 = be(40, 4),
        ird: u32 = be(44, 4),
    }
    pub struct QpDestroy[24] { rnic_handle: u32 = be(16, 4), qp_handle: QpId = be(20, 4) }

    /// Page addresses follow.
    pub struct Register[56] {
        va: u64 = be(16, 8),
        rnic_handle: u32 = be(24, 4),
        pbl_complete: bool = be(28, 2).bit(2),
        local_write: bool = be(28, 2).bit(4),
        remote_read: bool = be(28, 2).bit(5),
        remote_write: bool = be(28, 2).bit(6),
        stag_key: u32 = be(30, 1),
        /// In the host's order.
        pd_id: u32 = be(32, 4),
        pbl_depth: usize = be(36, 4),
        pbe_size: u64 = be(40, 4),
        fbo: u64 = be(44, 4),
        length: u64 = be(48, 4),
        addrs_length: usize = be(52, 4),
    }
    pub struct RegisterReply[24] { result: u8 = RESULT, stag_index: Stag = be(20, 4) }
    /// More page addresses follow.
    pub struct Pbl[32] {
        rnic_handle: u32 = be(16, 4),
        pbl_complete: bool = be(20, 4).bit(2),
        stag_index: Stag = be(24, 4),
        addrs_length: usize = be(28, 4),
    }
    pub struct Page[8] { address: u64 = be(0, 8) }
    pub struct StagDealloc[24] { rnic_handle: u32 = be(16, 4), stag_index: Stag = be(20, 4) }

    /// Private data follows.
    pub struct Connect[36] {
        rnic_handle: u32 = be(16, 4),
        qp_handle: QpId = be(20, 4),
        remote_addr: Ipv4Addr = ipv4(24),
        remote_port: u16 = be(28, 2),
        private_data_length: usize = be(32, 4),
    }
    pub struct Listen[40] {
        user_context: u64 = be(16, 8),
        rnic_handle: u32 = be(24, 4),
        local_addr: Ipv4Addr = ipv4(28),
        local_port: u16 = be(32, 2),
        backlog: usize = be(36, 4),
    }
    pub struct ListenReply[24] {
        result: u8 = RESULT,
        ep_handle: ListenerId = be(16, 4),
        local_port: u16 = be(20, 2),
    }
    pub struct Unlisten[24] { rnic_handle: u32 = be(16, 4), ep_handle: ListenerId = be(20, 4) }
    /// Private data follows.
    pub struct Accept[32] {
        rnic_handle: u32 = be(16, 4),
        qp_handle: QpId = be(20, 4),
        ep_handle: ConnId = be(24, 4),
        private_data_length: usize = be(28, 4),
    }
    pub struct Reject[24] { rnic_handle: u32 = be(16, 4), ep_handle: ConnId = be(20, 4) }
}

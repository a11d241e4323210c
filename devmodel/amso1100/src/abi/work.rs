//! Work requests, their doorbell and their completions.

use super::{CONTEXT, Mq, RESULT, qp_state};
use card::{Field, Names, QpId, Stag, be, layouts};

pub const SEND: u8 = 1;
pub const SEND_INV: u8 = 2;
pub const SEND_SE: u8 = 3;
pub const SEND_SE_INV: u8 = 4;
pub const RDMA_WRITE: u8 = 5;
pub const RDMA_READ: u8 = 6;
pub const RECV: u8 = 11;

const COMPLETED: Names = &[
    ("send", SEND as u64),
    ("rdma-write", RDMA_WRITE as u64),
    ("rdma-read", RDMA_READ as u64),
    ("recv", RECV as u64),
];
const SGE_COUNT: Field = be(6, 1);
const SIGNALED: Field = be(7, 1).bit(0);

layouts! {
    /// `count` runs over all the posts to the queue.
    pub struct Doorbell[4] { mq_index: Mq = be(0, 2).bits(0, 15), count: u16 = be(2, 2) }

    pub struct SendHeader[16] {
        id: u8 = be(4, 1),
        signaled: bool = SIGNALED,
        read_fence: bool = be(7, 1).bit(1),
        fence: bool = be(7, 1).bit(2),
        context: u64 = CONTEXT,
    }
    /// SGEs follow this and the next two.
    pub struct Send[24] {
        sge_count: usize = SGE_COUNT,
        signaled: bool = SIGNALED,
        context: u64 = CONTEXT,
        sge_len: u32 = be(16, 4),
        remote_stag: Stag = be(20, 4),
    }
    pub struct Write[32] {
        sge_count: usize = SGE_COUNT,
        signaled: bool = SIGNALED,
        context: u64 = CONTEXT,
        remote_to: u64 = be(16, 8),
        remote_stag: Stag = be(24, 4),
        sge_len: u32 = be(28, 4),
    }
    pub struct Recv[16] { sge_count: usize = SGE_COUNT, context: u64 = CONTEXT }
    pub struct Read[44] {
        signaled: bool = SIGNALED,
        context: u64 = CONTEXT,
        local_to: u64 = be(16, 8),
        remote_to: u64 = be(24, 8),
        local_stag: Stag = be(32, 4),
        remote_stag: Stag = be(36, 4),
        length: u32 = be(40, 4),
    }
    pub struct DataAddr[16] { stag: Stag = be(0, 4), length: u32 = be(4, 4), to: u64 = be(8, 8) }

    pub struct Cqe[40] {
        /// How many unsignalled requests end with this one.
        wqe_count: u32 = be(0, 4),
        id: u8 = be(4, 1).names(COMPLETED),
        result: u8 = RESULT,
        context: u64 = CONTEXT,
        qp_user_context: u64 = be(16, 8),
        qp_state: u32 = be(24, 4).names(qp_state::NAMES),
        handle: QpId = be(28, 4),
        bytes_rcvd: u32 = be(32, 4),
    }
}

//! RDMA work requests, translation entries and completions (`t4fw_ri_api.h`, `t4.h`).

use super::{Eq, Iq, Tid};
use card::{Names, Pd, QpId, Stag, be, layouts, opcode};

// Opcodes.
pub const RES_WR: u8 = 0x0c;
pub const INIT_WR: u8 = 0x0d;
pub const WRITE_WR: u8 = 0x14;
pub const SEND_WR: u8 = 0x15;
pub const READ_WR: u8 = 0x16;
pub const RECV_WR: u8 = 0x17;
pub const FR_NSMR_WR: u8 = 0x19;
pub const INV_LSTAG_WR: u8 = 0x1a;
pub const FR_NSMR_TPTE_WR: u8 = 0x20;
pub const WRITE_CMPL_WR: u8 = 0x21;

// The types of a resource, and the `op` that makes one.
pub const RES_SQ: u8 = 0;
pub const RES_RQ: u8 = 1;
pub const RES_CQ: u8 = 2;
pub const RES_SRQ: u8 = 3;
pub const RES_WRITE: u8 = 0;
/// Where the resources start in their request.
pub const RES_START: usize = 16;

// The types of an `FW_RI_INIT_WR`.
pub const TYPE_INIT: u8 = 0;
pub const TYPE_FINI: u8 = 1;
pub const TYPE_TERMINATE: u8 = 2;
pub const INIT_TYPES: Names = &[("init", 0), ("fini", 1), ("terminate", 2)];

// A request's data: inline, by bus address, or by STag.
pub const DATA_IMMD: u8 = 0x81;
pub const DATA_DSGL: u8 = 0x82;
pub const DATA_ISGL: u8 = 0x83;

/// The queue that a completion is of.
pub const RQ_TYPE: u8 = 0;
pub const SQ_TYPE: u8 = 1;

/// Beyond RDMAP's own opcodes, which completions use too.
pub const FAST_REGISTER: u8 = 0xa;
pub const LOCAL_INV: u8 = 0xb;
/// RDMAP's but for its last, the Terminate, and two of the card's own.
pub const CQE_OPCODES: Names = &{
    const SHARED: usize = opcode::NAMES.len() - 1;
    let mut names = [("fast-register", FAST_REGISTER as u64); SHARED + 2];
    names.split_at_mut(SHARED).0.copy_from_slice(opcode::NAMES.split_at(SHARED).0);
    names[SHARED + 1] = ("local-inv", LOCAL_INV as u64);
    names
};

// A region's permissions.
pub const REMOTE_WRITE: u8 = 1;
pub const REMOTE_READ: u8 = 2;
pub const LOCAL_WRITE: u8 = 4;
pub const LOCAL_READ: u8 = 8;
/// The size of an entry of a page list.
pub const PAGE_ADDRESS: usize = 8;
/// Card memory is addressed and written in these units.
pub const MEMORY_UNIT: usize = 32;
pub const SMALLEST_PAGE_SHIFT: u32 = 12;
/// A request of a send queue takes this many slots at most.
pub const SQ_SLOTS: u32 = 5;
/// A receive takes this many slots at most, and so many bytes of the RQ range.
pub const RQ_SLOTS: u32 = 2;
pub const RQT_ENTRY: u32 = 64;

/// A QP has at least so many entries there.
pub const LEAST_RQT: u32 = 16;
/// Where the data of the Write in a [`WriteCmplWr`] starts.
pub const WRITE_CMPL_DATA: usize = 64;

/// The statuses of completions, `T4_ERR_*`.
pub mod status {
    pub const STAG: u8 = 0x01;
    pub const PDID: u8 = 0x02;
    pub const ACCESS: u8 = 0x04;
    pub const WRAP: u8 = 0x05;
    pub const BOUND: u8 = 0x06;
    pub const INVALIDATE_SHARED_MR: u8 = 0x07;
    pub const SWFLUSH: u8 = 0x0c;
    pub const CRC: u8 = 0x10;
    pub const MARKER: u8 = 0x11;
    pub const PDU_LEN_ERR: u8 = 0x12;
    pub const OUT_OF_RQE: u8 = 0x13;
    pub const DDP_VERSION: u8 = 0x14;
    pub const RDMA_VERSION: u8 = 0x15;
    pub const OPCODE: u8 = 0x16;
    pub const DDP_QUEUE_NUM: u8 = 0x17;
    pub const TBIT: u8 = 0x19;
    pub const MO: u8 = 0x1a;
    pub const MSN_RANGE: u8 = 0x1c;
    pub const IRD_OVERFLOW: u8 = 0x1d;
    pub const INTERNAL_ERR: u8 = 0x1f;
}

layouts! {
    /// The request, with its first resource.
    pub struct ResWr[24] {
        nres: usize = be(3, 1),
        restype: u8 = be(16, 1).names(&[("sq", 0), ("rq", 1), ("cq", 2), ("srq", 3)]),
        op: u8 = be(17, 1).names(&[("write", 0), ("reset", 1)]),
        id: u32 = be(20, 4),
    }

    /// A queue of any of the four types.
    pub struct Res[48] {
        restype: u8 = be(0, 1),
        op: u8 = be(1, 1),
        id: u32 = be(4, 4),
        iqandstindex: Iq = be(16, 4).bits(0, 12),
        iqesize: u32 = be(20, 2).bits(0, 2),
        size: u32 = be(22, 2),
        addr: u64 = be(24, 8),
        srqid: u32 = be(32, 4),
        pdid: Pd = be(36, 4),
        hwsrqaddr: u32 = be(44, 4),
    }

    /// The three types share their start.
    pub struct InitHeader[24] { flowid: Tid = be(4, 4).bits(8, 20), r#type: u8 = be(16, 1).names(INIT_TYPES) }

    /// `fw_ri_init`: a QP goes on a connection.
    pub struct Init[80] {
        flowid: Tid = be(4, 4).bits(8, 20),
        r#type: u8 = be(16, 1).names(INIT_TYPES),
        mpareqbit: bool = be(17, 1).bit(7),
        p2ptype: u8 = be(17, 1).bits(0, 4),
        rx_marker: bool = be(20, 1).bit(0),
        tx_marker: bool = be(20, 1).bit(1),
        crc: bool = be(20, 1).bit(2),
        stag0: bool = be(21, 1).bit(4),
        pdid: Pd = be(24, 4),
        qpid: QpId = be(28, 4),
        sq_eqid: Eq = be(32, 4),
        srq: bool = be(36, 4).bit(31),
        rq_eqid: Eq = be(36, 4).bits(0, 31),
        scqid: Iq = be(40, 4),
        rcqid: Iq = be(44, 4),
        ord_max: u32 = be(48, 4),
        ird_max: u32 = be(52, 4),
    }

    /// More of it: the next sequence numbers, and the entries of its receives in card memory.
    pub struct InitRest[80] { iss: u32 = be(56, 4), irs: u32 = be(60, 4), hwrqsize: u32 = be(64, 4) }
    /// `fw_ri_terminate`: what to tell the peer.
    pub struct Terminate[28] { layer: u8 = be(24, 1).bits(4, 4), etype: u8 = be(24, 1).bits(0, 4), ecode: u8 = be(25, 1) }

    /// `FW_ULPTX_WR` with `ulp_mem_io`. Inline data or a list follows.
    pub struct MemWrite[32] {
        dlen: usize = be(24, 4).bits(0, 5),
        addr: usize = be(28, 4).bits(0, 27),
    }

    /// More of it: an ingress queue of the function that is to fetch a list's data, and its own length behind the header.
    pub struct MemWriteRest[32] { fid: Iq = be(16, 4).bits(4, 11), ulp_len16: usize = be(20, 4) }
    /// `fw_ri_tpte`: a region's translation entry.
    pub struct Tpte[32] {
        valid: bool = be(0, 4).bit(31),
        stagkey: u32 = be(0, 4).bits(23, 8),
        stagstate: bool = be(0, 4).bit(22),
        pdid: Pd = be(0, 4).bits(0, 20),
        perm: u8 = be(4, 4).bits(28, 4),
        va_based: bool = be(4, 4).bit(26),
        ps: u32 = be(4, 4).bits(20, 5),
        pbladdr: usize = be(8, 4).bits(0, 29),
        len_lo: u64 = be(12, 4),
        va: u64 = be(16, 8),
        len_hi: u64 = be(28, 4),
    }

    /// How every request of a send or receive queue starts.
    pub struct Wqe[8] {
        opcode: u8 = be(0, 1),
        completion: bool = be(1, 1).bit(0),
        solicited: bool = be(1, 1).bit(2),
        read_fence: bool = be(1, 1).bit(3),
        local_fence: bool = be(1, 1).bit(4),
        read_invalidate: bool = be(1, 1).bit(5),
        wrid: u16 = be(2, 2),
        len16: usize = be(7, 1),
    }

    /// `fw_ri_send_wr`. Its data follows.
    pub struct SendWr[32] { sendop: u8 = be(8, 4).bits(0, 4), stag_inv: Stag = be(12, 4), plen: u32 = be(16, 4) }

    /// `fw_ri_rdma_write_wr`. Its data follows.
    pub struct WriteWr[32] { plen: u32 = be(16, 4), stag_sink: Stag = be(20, 4), to_sink: u64 = be(24, 8) }

    /// `fw_ri_rdma_read_wr`.
    pub struct ReadWr[48] {
        stag_sink: Stag = be(16, 4),
        to_sink: u64 = be(20, 8),
        plen: u32 = be(28, 4),
        stag_src: Stag = be(32, 4),
        to_src: u64 = be(36, 8),
    }

    /// The list follows the common start.
    pub struct RecvWr[16] { nsge: usize = be(10, 2) }

    /// `fw_ri_fr_nsmr_wr`: a fast registration. Its pages follow.
    pub struct FrNsmrWr[32] {
        pgsz_shift: u32 = be(9, 1),
        mem_perms: u8 = be(11, 1),
        stag: Stag = be(12, 4),
        len: u64 = be(16, 8),
        va: u64 = be(24, 8),
    }

    /// Whether a fast registration's first byte is named `va`, or else 0.
    pub struct AddressType[32] { va_based: bool = be(10, 1) }
    /// A [`Tpte`] follows, and then two pages.
    pub struct FrNsmrTpteWr[16] { stag: Stag = be(12, 4) }

    /// A Write, and a Send behind it. The Send's data follows, and then the Write's from [`WRITE_CMPL_DATA`].
    pub struct WriteCmplWr[32] {
        send_completion: bool = be(9, 1).bit(0),
        wrid_send: u16 = be(10, 2),
        stag_inv: Stag = be(12, 4),
        plen: u32 = be(16, 4),
        stag_sink: Stag = be(20, 4),
        to_sink: u64 = be(24, 8),
    }

    /// `fw_ri_inv_lstag_wr`: a local invalidation.
    pub struct InvLstagWr[16] { stag_inv: Stag = be(12, 4) }

    /// The start of inline data, or of a list of either kind.
    pub struct Data[8] { op: u8 = be(0, 1), nsge: usize = be(2, 2), immdlen: usize = be(4, 4) }

    /// `fw_ri_sge`: an element of a list.
    pub struct RiSge[16] { stag: Stag = be(0, 4), len: u32 = be(4, 4), to: u64 = be(8, 8) }

    /// The part that entries of 32 and of 64 bytes share. The generation is the top bit of the last 8 bytes.
    pub struct Cqe[24] {
        qpid: QpId = be(0, 4).bits(12, 20),
        status: u8 = be(0, 4).bits(5, 5),
        r#type: u8 = be(0, 4).bit(4).names(&[("rq", 0), ("sq", 1)]),
        opcode: u8 = be(0, 4).bits(0, 4).names(CQE_OPCODES),
        len: u32 = be(4, 4),
        stag: Stag = be(8, 4),
        /// For the send queue, the request's `wrid`.
        msn: u32 = be(12, 4),
        abs_rqe_idx: u32 = be(20, 4),
    }
}

//! Doorbells, ring entries and Ethernet requests (`t4_hw.h`, `t4_msg.h`, `t4fw_api.h`).

use super::{Eq, Iq, Tid};
use card::{be, layouts};

/// The size of a slot in any ring.
pub const SLOT: usize = 64;
/// Each queue has a segment of BAR2, with these three doorbells.
pub const SEGMENT: u64 = 128;
pub const KDOORBELL: u64 = 8;
pub const GTS: u64 = 20;
pub const WCDOORBELL: u64 = 64;
/// The timer of an ingress update that only returns credits.
pub const NO_ARMING: u8 = 7;

// The types of an ingress entry.
pub const RSP_BUFFER: u8 = 0;
pub const RSP_INLINE: u8 = 1;
pub const RSP_NOTIFY: u8 = 2;
/// Where an inline message lies in an ingress entry.
pub const INLINE: std::ops::Range<usize> = 8..48;
/// A free-list entry has flags below its address.
pub const BUFFER_FLAGS: u64 = 0x1f;
/// Bytes in front of a received frame, as `SGE_CONTROL` states them.
pub const PKTSHIFT: usize = 2;

// Opcodes.
pub const ULPTX_WR: u8 = 0x04;
pub const TP_WR: u8 = 0x05;
pub const ETH_TX_PKT_WR: u8 = 0x08;
pub const FLOWC_WR: u8 = 0x0a;
pub const OFLD_TX_DATA_WR: u8 = 0x0b;
pub const ETH_TX_EO_WR: u8 = 0x1c;
pub const PTP_TX_PKT_WR: u8 = 0x46;

/// A frame for this interface or a higher one comes straight back.
pub const FIRST_LOOPBACK: u8 = 4;
pub const TX_PKT_LSO: u8 = 0xed;
pub const CSUM_UDPIP: u8 = 9;
pub const CSUM_UDPIP6: u8 = 11;

/// The parameters of a flow that the card checks, and the last that there is.
pub mod mnemonic {
    pub const IQID: u8 = 3;
    pub const SNDNXT: u8 = 4;
    pub const RCVNXT: u8 = 5;
    pub const MSS: u8 = 7;
    pub const RCV_SCALE: u8 = 14;
    pub const LAST: u8 = 15;
}

/// What a doorbell's ring is for. The numbers are ours: faults match them by name.
pub mod queue_kind {
    pub const ETH: u8 = 0;
    pub const CTRL: u8 = 1;
    pub const OFLD: u8 = 2;
    pub const FL: u8 = 3;
    pub const SQ: u8 = 4;
    pub const RQ: u8 = 5;
    pub const SRQ: u8 = 6;
    pub const NONE: u8 = 7;

    pub const NAMES: card::Names = &[
        ("eth", ETH as u64),
        ("ctrl", CTRL as u64),
        ("ofld", OFLD as u64),
        ("fl", FL as u64),
        ("sq", SQ as u64),
        ("rq", RQ as u64),
        ("srq", SRQ as u64),
        ("none", NONE as u64),
    ];
}

layouts! {
    /// The register's value, most significant byte first.
    pub struct KDoorbell[4] { qid: u32 = be(0, 4).bits(15, 17), pidx: u32 = be(0, 4).bits(0, 13) }

    /// The register's value, most significant byte first.
    pub struct Gts[4] {
        ingressqid: u32 = be(0, 2),
        timerreg: u8 = be(2, 2).bits(13, 3),
        seintarm: bool = be(2, 2).bit(12),
        cidxinc: u32 = be(2, 2).bits(0, 12),
    }

    /// A doorbell of either form, on its way through the gate.
    pub struct Doorbell[8] { queue: u8 = be(0, 1).names(queue_kind::NAMES).read_only(), qid: Eq = be(1, 3), pidx: u32 = be(4, 4) }

    /// An ingress entry. The driver takes it once it sees `generation`.
    pub struct Response[64] {
        opcode: u8 = be(0, 1),
        qid: Iq = be(2, 2),
        newbuf: bool = be(52, 4).bit(31),
        len_or_cqid: u32 = be(52, 4).bits(0, 31),
        generation: bool = be(56, 1).bit(7),
        r#type: u8 = be(56, 1).bits(4, 2),
    }

    /// The start of an egress ring's status entry.
    pub struct Qstat[8] { qid: Eq = be(0, 4), cidx: u32 = be(4, 2) }

    /// How every request of an Ethernet, control or offload ring starts.
    pub struct WrHeader[16] {
        opcode: u8 = be(0, 1),
        compl: bool = be(0, 4).bit(21),
        immdlen: usize = be(3, 1),
        equiq: bool = be(4, 4).bit(31),
        flowid: Tid = be(4, 4).bits(8, 20),
        len16: usize = be(7, 1),
        cookie: u64 = be(8, 8),
    }

    /// `fw_flowc_wr`: a connection's first request.
    pub struct Flowc[8] { flowid: Tid = be(4, 4).bits(8, 20), nparams: u8 = be(3, 1) }

    /// Its parameters follow.
    pub struct FlowParameter[8] { mnemonic: u8 = be(0, 1), val: u32 = be(4, 4) }
    /// `fw_ofld_tx_data_wr`. Bytes for the stream follow.
    pub struct OfldTxData[16] { flowid: Tid = be(4, 4).bits(8, 20), plen: usize = be(8, 4) }

    /// `fw_eth_tx_pkt_wr`.
    pub struct EthTxPkt[16] { immdlen: usize = be(3, 1), len16: usize = be(7, 1) }

    /// A UDP datagram to cut up. Its headers follow inline, and then a list for the rest.
    pub struct EthTxEo[32] { mss: usize = be(24, 2), plen: usize = be(28, 4) }

    /// `cpl_tx_pkt_lso_core`: a large send.
    pub struct TxPktLso[16] { opcode: u8 = be(0, 1), mss: usize = be(6, 2) }

    /// `cpl_tx_pkt_core`: what to do to a frame.
    pub struct TxPktCore[16] {
        intf: u8 = be(0, 4).bits(16, 4),
        l4csum_dis: bool = be(8, 8).bit(63),
        vlan_vld: bool = be(8, 8).bit(60),
        vlan: u16 = be(8, 8).bits(44, 16),
        csum_type: u8 = be(8, 8).bits(40, 4),
        /// Beyond the 14 bytes of a plain header.
        ethhdr_len: usize = be(8, 8).bits(34, 6),
        iphdr_len: usize = be(8, 8).bits(20, 14),
    }

    /// A list of bus addresses. Pairs follow for the elements after the first.
    pub struct Sgl[16] { nsge: usize = be(2, 2), len0: usize = be(4, 4), addr0: u64 = be(8, 8) }

    /// Two more elements of an [`Sgl`].
    pub struct SgePair[24] { len0: usize = be(0, 4), len1: usize = be(4, 4), addr0: u64 = be(8, 8), addr1: u64 = be(16, 8) }
}

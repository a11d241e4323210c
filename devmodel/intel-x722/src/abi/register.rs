//! The registers that a driver writes, under the names of `i40e_register.h`.

use card::{layouts, le};

/// Bit 0 resets the function.
pub const PFGEN_CTRL: u64 = 0x9_2400;
/// Bit 0 resets the core, and bit 1 the whole chip.
pub const GLGEN_RTRIG: u64 = 0xb_8190;
/// Bits 1:0 are not 0 during such a reset, and bits 3:2 have the kind of the last.
pub const GLGEN_RSTAT: u64 = 0xb_8188;

/// A write latches the segment that the next two describe.
pub const PFHMC_SDCMD: u64 = 0xc_0000;
pub const PFHMC_SDDATALOW: u64 = 0xc_0100;
pub const PFHMC_SDDATAHIGH: u64 = 0xc_0200;
/// In [`PFHMC_SDDATALOW`]: the segment is valid, and is one piece of memory.
pub const SEGMENT_DIRECT: u32 = 0b11;
/// Where the contexts start in the segment, in units of [`CONTEXT_BASE_UNIT`].
pub const GLHMC_LANTXBASE: u64 = 0xc_6200;
pub const GLHMC_LANRXBASE: u64 = 0xc_6400;
pub const CONTEXT_BASE_UNIT: u64 = 512;

// One of each for every queue.
pub const QTX_ENA: u64 = 0x10_0000;
pub const QTX_TAIL: u64 = 0x10_8000;
pub const QRX_ENA: u64 = 0x12_0000;
pub const QRX_TAIL: u64 = 0x12_8000;
/// Names the transmit queue that a bad descriptor has stopped.
pub const GL_MDET_TX: u64 = 0xe_6480;

/// The `VectorControl` of vector 0, and the row of those of the others.
pub const PFINT_DYN_CTL0: u64 = 0x3_8480;
pub const PFINT_DYN_CTLN: u64 = 0x3_4800;
/// Vector 0's causes, which a read clears, and their mask.
pub const PFINT_ICR0: u64 = 0x3_8780;
pub const PFINT_ICR0_ENA: u64 = 0x3_8800;
// The `CauseControl` of each queue.
pub const QINT_RQCTL: u64 = 0x3_a000;
pub const QINT_TQCTL: u64 = 0x3_c000;
pub const PFINT_CEQCTL: u64 = 0x3_6800;
pub const PFINT_AEQCTL: u64 = 0x3_8700;

layouts! {
    /// A transmit queue's context in the segment.
    pub struct TxQueueContext[128] {
        base: u64 = le(4, 8).bits(0, 57),
        entries: u32 = le(16, 8).bits(33, 13),
        writes_head: bool = le(16, 8).bit(32),
        /// Where it does that.
        head_address: u64 = le(24, 8),
    }
}

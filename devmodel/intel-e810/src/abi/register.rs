//! The registers that a driver writes, under the names that `ice` has for them.

/// Bit 0 resets the function.
pub const PFGEN_CTRL: u64 = 0x9_1000;
/// Bit 0 resets the core, and bit 1 the whole chip.
pub const GLGEN_RTRIG: u64 = 0xb_8190;
/// Bits 1:0 are not 0 during such a reset, and bits 3:2 have the kind of the last.
pub const GLGEN_RSTAT: u64 = 0xb_8188;

// One of each for every queue.
pub const QTX_COMM_DBELL: u64 = 0x2c_0000;
pub const QTX_COMM_HEAD: u64 = 0xe_0000;
pub const QRX_CTRL: u64 = 0x12_0000;
pub const QRX_TAIL: u64 = 0x29_0000;
/// The first word of each receive queue's context. The others follow at this distance.
pub const QRX_CONTEXT: u64 = 0x28_0000;
pub const CONTEXT_STRIDE: u64 = 0x2000;
/// Names the transmit queue that a bad descriptor has stopped.
pub const GL_MDET_TX_TCLAN: u64 = 0xf_c068;

/// The `VectorControl` of each vector.
pub const GLINT_DYN_CTL: u64 = 0x16_0000;
/// The other causes than queues, which a read clears, and their mask.
pub const PFINT_OICR: u64 = 0x16_ca00;
pub const PFINT_OICR_ENA: u64 = 0x16_c900;
// The `CauseControl` of those, of the admin queue's events, and of each queue.
pub const PFINT_OICR_CTL: u64 = 0x16_ca80;
pub const PFINT_FW_CTL: u64 = 0x16_c800;
pub const QINT_TQCTL: u64 = 0x14_0000;
pub const QINT_RQCTL: u64 = 0x15_0000;
pub const GLINT_CEQCTL: u64 = 0x15_c000;
pub const PFINT_AEQCTL: u64 = 0x16_cb00;

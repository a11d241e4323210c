//! The registers that a driver writes, under the names of `i40e_register.h`, and their bits.

use card::{Names, layouts, le};

/// The first register of the admin queue's ring of commands.
pub const PF_ATQ: u64 = 0x8_0000;
/// The first register of its ring of events.
pub const PF_ARQ: u64 = 0x8_0080;

/// The registers of an admin ring, by their distance from its first.
#[derive(Clone, Copy)]
pub enum AdminRegister {
    BaseLow = 0,
    BaseHigh = 0x100,
    Length = 0x200,
    Head = 0x300,
    Tail = 0x400,
}

/// In [`AdminRegister::Length`].
pub const ADMIN_ENABLE: u32 = 1 << 31;
/// The bits of an admin ring's length, head and tail.
pub const ADMIN_INDEX: u32 = 0x3ff;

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
/// In a queue's `ENA` register: what the driver asks for, and what is so.
pub const QUEUE_REQUESTED: u32 = 1;
pub const QUEUE_ENABLED: u32 = 4;
/// Names the transmit queue that a bad descriptor has stopped.
pub const GL_MDET_TX: u64 = 0xe_6480;
pub const MDET_VALID: u32 = 1 << 31;

/// The [`VectorControl`] of vector 0, and the row of those of the others.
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

/// The numbers of the bits of [`PFINT_ICR0`].
pub mod cause {
    /// Set with any other.
    pub const ANY: u8 = 0;
    pub const QUEUE: u8 = 1;
    pub const ECC_ERROR: u8 = 16;
    pub const MALICIOUS_DRIVER: u8 = 19;
    pub const RESET: u8 = 20;
    pub const PCI_EXCEPTION: u8 = 21;
    pub const HMC_ERROR: u8 = 26;
    pub const CRITICAL_ERROR: u8 = 28;
    pub const ADMIN_EVENT: u8 = 30;
    pub const SOFTWARE: u8 = 31;
}

const ERRORS: Names = &[
    ("ecc-error", cause::ECC_ERROR as u64),
    ("malicious-driver", cause::MALICIOUS_DRIVER as u64),
    ("pci-exception", cause::PCI_EXCEPTION as u64),
    ("hmc-error", cause::HMC_ERROR as u64),
    ("critical-error", cause::CRITICAL_ERROR as u64),
];

layouts! {
    pub struct VectorControl[4] {
        enable: bool = le(0, 4).bit(0),
        trigger: bool = le(0, 4).bit(2),
        /// The write leaves `enable` as it is.
        keep: bool = le(0, 4).bit(31),
    }

    pub struct CauseControl[4] { vector: usize = le(0, 1), enable: bool = le(0, 4).bit(30) }

    /// An error of the card's own, on its way to [`PFINT_ICR0`].
    pub struct CardError[1] { cause: u8 = le(0, 1).bits(0, 5).names(ERRORS) }
}

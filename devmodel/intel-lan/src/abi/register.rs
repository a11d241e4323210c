//! The registers and bits that both drivers use.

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

impl AdminRegister {
    pub const ALL: [AdminRegister; 5] =
        [Self::BaseLow, Self::BaseHigh, Self::Length, Self::Head, Self::Tail];
}

/// In [`AdminRegister::Length`].
pub const ADMIN_ENABLE: u32 = 1 << 31;
/// The bits of an admin ring's length, head and tail.
pub const ADMIN_INDEX: u32 = 0x3ff;

/// In a queue's `ENA` register: what the driver asks for, and what is so.
pub const QUEUE_REQUESTED: u32 = 1;
pub const QUEUE_ENABLED: u32 = 4;
/// In the register that names a stopped transmit queue.
pub const MDET_VALID: u32 = 1 << 31;

/// The numbers of the bits of the register of other causes than queues.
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

    /// An error of the card's own, on its way to that register.
    pub struct CardError[1] { cause: u8 = le(0, 1).bits(0, 5).names(ERRORS) }
}

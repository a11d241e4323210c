//! What the Ethernet functions of Intel's cards share: the admin queue's rings, the LAN queues, interrupts and counters.
//! Each card has its own registers and admin commands.
#![forbid(unsafe_code)]

pub mod abi;
mod admin;
mod device;
mod interrupts;
mod link;
mod parts;
mod queues;
mod registers;
mod statistics;

pub use admin::{Admin, Side, reply_with};
pub use device::{Chip, Device};
pub use interrupts::{Interrupts, Source};
pub use link::Link;
pub use parts::{Parts, Reset};
pub use queues::{Direction, Lan};
pub use registers::Name;
pub use statistics::{Counted, Statistics};

/// The cards of one Linux driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    I40e,
    Ice,
}

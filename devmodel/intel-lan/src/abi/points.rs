//! The fault points that both cards have.

use super::admin::{self, Reply};
use super::queues::{RxDone, TxData};
use super::register::CardError;
use card::{Exchange, Layout, Point};

/// The points of an admin command.
pub const fn exchange<L: Layout>(opcode: u16, name: &'static str) -> Exchange {
    Exchange::new::<L, Reply>(opcode, name)
}

pub const EBUSY: (&str, u64) = ("ebusy", admin::EBUSY as u64);
pub const EAGAIN: (&str, u64) = ("eagain", admin::EAGAIN as u64);
pub const EIO: (&str, u64) = ("eio", admin::EIO as u64);
pub const ENOSPC: (&str, u64) = ("enospc", admin::ENOSPC as u64);

/// An admin command that the card does not know.
pub static UNKNOWN: Exchange = exchange::<admin::Descriptor>(0, "admin-unknown");
/// A frame of the guest's own stack, as its last descriptor.
pub static LAN_TX: Point = Point::command::<TxData>(0, "lan-tx").routine();
/// A frame for that stack, as its last descriptor but with the length of the whole.
pub static LAN_RX: Point = Point::event::<RxDone>(0, "lan-rx").routine();
pub static CARD_ERROR: Point = Point::event::<CardError>(0, "card-error");

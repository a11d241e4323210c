//! MPA (RFC 5044, RFC 6581): the start-up frames, and FPDUs in the TCP stream.

mod fpdu;
mod startup;

pub(crate) use fpdu::Spares;
pub use fpdu::{Deframer, Framer, Framing, LENGTH_FIELD, Ulpdu, crc};
pub(crate) use startup::Cutter;
pub use startup::{BadStartup, Enhanced, Header, KEY_LEN, REPLY_KEY, REQUEST_KEY, Rtr, Startup};

//! MPA (RFC 5044, RFC 6581): the start-up frames, and FPDUs in the TCP stream.

mod fpdu;
mod startup;

pub(crate) use fpdu::{CRC_FIELD, Spares, plain_size};
pub use fpdu::{Deframer, Framer, Framing, LENGTH_FIELD, Ulpdu, crc};
pub(crate) use startup::Cutter;
pub use startup::{
    BadStartup, Enhanced, Header, KEY_LEN, MAX_PRIVATE_DATA, REPLY_KEY, REQUEST_KEY, Rtr, Startup,
};

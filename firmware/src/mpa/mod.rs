//! MPA (RFC 5044, RFC 6581): the start-up frames, and FPDUs in the TCP stream.

mod fpdu;
mod startup;

pub use fpdu::{Deframer, Framer, Framing, LENGTH_FIELD, Spares, Ulpdu, crc};
pub use startup::{
    Cutter, Enhanced, Header, KEY_LEN, MAX_PRIVATE_DATA, REPLY_KEY, REQUEST_KEY, Rtr, Startup,
};

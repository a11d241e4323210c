//! Recordings: all that went into a world, and a digest of all that came out.
//!
//! A recording is the magic, the format's version as 4 little-endian bytes, and then blocks. A block
//! is its length, the CRC32C of that length and the CRC32C of its content, each as 4 little-endian
//! bytes, and the content. The first holds the header as JSON; the others hold whole records in
//! `postcard`'s encoding.

mod digest;
mod prologue;
mod reader;
mod record;
mod recorder;
mod replay;
mod v1;

pub use prologue::Prologue;
pub use reader::{OpenError, Reader, ReplayEnd};
pub use recorder::{Cut, Recorder};
pub use replay::Replay;

use crate::stored::StoredSpec;
use serde::{Deserialize, Serialize};

const MAGIC: &[u8; 8] = b"RNICSIM\n";
/// The bytes in front of a block's content.
const BLOCK_HEAD: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Format {
    /// Faults among the inputs have their fields by position, and a message's digest is that of its line.
    V1 = 1,
    /// Those faults are JSON, which can gain fields, and a message's digest is that of its values.
    V2 = 2,
}

impl Format {
    const NEWEST: Format = Format::V2;
}

#[derive(Serialize, Deserialize)]
struct Header {
    /// The release that recorded it.
    release: String,
    spec: StoredSpec,
}

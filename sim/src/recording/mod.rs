//! The format of recordings.
//!
//! A recording is the magic, the format's version as 4 little-endian bytes, and then blocks. A block
//! is its length, the CRC32C of that length and the CRC32C of its content, each as 4 little-endian
//! bytes, and the content. The first holds the [`Header`] as JSON; the others hold whole records in
//! `postcard`'s encoding. Of an output only a CRC is kept.

mod record;
mod replay;

pub use record::Recorder;
pub use replay::{Ending, Replay};

use crate::{Input, Output, Spec};
use crc32c::{crc32c, crc32c_append};
use serde::{Deserialize, Serialize};
use serde_bytes::Bytes;

const MAGIC: &[u8; 8] = b"RNICSIM\n";
pub const FORMAT: u32 = 1;

#[derive(Debug, Serialize, Deserialize)]
pub struct Header {
    /// The release that recorded it.
    pub release: String,
    pub spec: Spec,
}

/// Stored by their place in the list: new ones go at its end.
#[derive(Debug, Serialize, Deserialize)]
enum Record<'a> {
    Input(std::borrow::Cow<'a, Input>),
    DmaRead {
        place: u32,
        #[serde(borrow)]
        bytes: Option<&'a Bytes>,
    },
    DmaWrite {
        crc: u32,
        mapped: bool,
    },
    Output(u32),
    End,
    LimitReached,
}

fn place(node: usize, address: u64, len: usize) -> u32 {
    crc32c([node as u64, address, len as u64].map(u64::to_le_bytes).as_flattened())
}

/// Calls `each` with the CRC of an output, or of each of its lines, and with a way to describe it.
fn digest(output: &Output, mut each: impl FnMut(u32, &dyn Fn() -> String)) {
    let of_frame = |port: usize, frame: &firmware::net::Frame| {
        frame.parts().into_iter().fold(port as u32, crc32c_append)
    };
    match output {
        Output::Trace(lines) => lines
            .lines()
            .for_each(|line| each(crc32c(line.as_bytes()), &|| format!("the trace line {line}"))),
        Output::Wire(frame) => {
            each(of_frame(0, frame), &|| format!("a frame of {} bytes on the wire", frame.size()))
        }
        Output::Frame { node, frame } => each(of_frame(node + 1, frame), &|| {
            format!("a frame of {} bytes for node {node}", frame.size())
        }),
        Output::Read(bytes) => each(crc32c(bytes), &|| format!("a register read of {bytes:02x?}")),
        _ => each(crc32c(format!("{output:?}").as_bytes()), &|| format!("{output:?}")),
    }
}

//! Records a world's inputs, and repeats them.
//!
//! A recording is the magic, the format's version as 4 little-endian bytes, and then blocks. A block
//! is its length, the CRC32C of that length and the CRC32C of its content, each as 4 little-endian
//! bytes, and the content. The first holds the [`Header`] as JSON; the others hold whole records in
//! `postcard`'s encoding. Of an output only a CRC is kept.

use crate::{Input, Output, Outside, Spec, World};
use crc32c::{crc32c, crc32c_append};
use firmware::time::Time;
use serde::{Deserialize, Serialize};
use serde_bytes::Bytes;
use std::io::{self, Read, Write};

const MAGIC: &[u8; 8] = b"RNICSIM\n";
pub const FORMAT: u32 = 1;
const BLOCK: usize = 256 << 10;
const MAX_BLOCK: usize = 64 << 20;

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

pub struct Recorder<W: Write> {
    /// `None` once the recording has stopped.
    writer: Option<W>,
    block: Vec<u8>,
    /// Bytes that may still be written.
    left: u64,
    /// Why it stopped early.
    pub cut: Option<String>,
}

impl<W: Write> Recorder<W> {
    pub fn new(mut writer: W, spec: &Spec, limit: u64) -> io::Result<Recorder<W>> {
        let header = serde_json::to_vec(&Header {
            release: env!("CARGO_PKG_VERSION").into(),
            spec: spec.clone(),
        })?;
        writer.write_all(&[&MAGIC[..], &FORMAT.to_le_bytes()].concat())?;
        write_block(&mut writer, &header)?;
        Ok(Recorder {
            writer: Some(writer),
            block: Vec::new(),
            left: limit.saturating_sub(header.len() as u64 + 64),
            cut: None,
        })
    }

    fn push(&mut self, record: &Record) {
        if self.writer.is_some() {
            self.block =
                postcard::to_extend(record, std::mem::take(&mut self.block)).unwrap_or_default();
            if self.block.len() >= BLOCK {
                self.flush();
            }
        }
    }

    /// Writes what is buffered, so that a crash loses little.
    pub fn flush(&mut self) {
        let Some(writer) = self.writer.as_mut().filter(|_| !self.block.is_empty()) else { return };
        let left = self.left.checked_sub(self.block.len() as u64 + 12);
        if left.is_none() {
            self.block = postcard::to_allocvec(&Record::LimitReached).unwrap_or_default();
            self.cut = Some("it reached its size limit".into());
        }
        if let Err(error) = write_block(writer, &self.block) {
            self.cut = Some(error.to_string());
        }
        self.left = left.unwrap_or(0);
        self.block.clear();
        self.writer.take_if(|_| self.cut.is_some());
    }

    pub fn handle(&mut self, world: &mut World, input: Input, outside: &mut dyn Outside) {
        self.push(&Record::Input(std::borrow::Cow::Borrowed(&input)));
        world.handle(input, &mut Recording { recorder: self, outside });
    }

    /// Marks the recording as whole, and gives the writer back unless it has stopped early.
    pub fn finish(&mut self) -> Option<W> {
        self.push(&Record::End);
        self.flush();
        self.writer.take()
    }
}

fn write_block(writer: &mut impl Write, content: &[u8]) -> io::Result<()> {
    let len = (content.len() as u32).to_le_bytes();
    writer.write_all(
        [len, crc32c(&len).to_le_bytes(), crc32c(content).to_le_bytes()].as_flattened(),
    )?;
    writer.write_all(content)
}

struct Recording<'a, W: Write> {
    recorder: &'a mut Recorder<W>,
    outside: &'a mut dyn Outside,
}

impl<W: Write> Outside for Recording<'_, W> {
    fn dma_read(&mut self, node: usize, address: u64, into: &mut [u8]) -> bool {
        let mapped = self.outside.dma_read(node, address, into);
        self.recorder.push(&Record::DmaRead {
            place: place(node, address, into.len()),
            bytes: mapped.then_some(Bytes::new(into)),
        });
        mapped
    }

    fn dma_write(&mut self, node: usize, address: u64, bytes: &[u8]) -> bool {
        let mapped = self.outside.dma_write(node, address, bytes);
        self.recorder.push(&Record::DmaWrite {
            crc: crc32c_append(place(node, address, bytes.len()), bytes),
            mapped,
        });
        mapped
    }

    fn output(&mut self, now: Time, output: Output) {
        if self.recorder.writer.is_some() {
            digest(&output, |crc, _| self.recorder.push(&Record::Output(crc)));
        }
        self.outside.output(now, output);
    }
}

/// How a replay ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    Whole,
    /// The recording stops early, for this reason. All before was the same.
    Cut(&'static str),
    /// The file is not what was written.
    Damaged(String),
    /// The world did something else this time.
    Different(String),
}

struct Blocks<R> {
    reader: R,
    block: Vec<u8>,
    at: usize,
    /// Where the next block starts in the file.
    offset: u64,
}

impl<R: Read> Blocks<R> {
    fn read(&mut self, len: usize) -> Result<Vec<u8>, Ending> {
        let mut bytes = Vec::new();
        self.reader
            .by_ref()
            .take(len as u64)
            .read_to_end(&mut bytes)
            .map_err(|error| Ending::Damaged(error.to_string()))?;
        (bytes.len() == len)
            .then_some(bytes)
            .ok_or(Ending::Cut("the file ends early, as after a crash or with a full disk"))
    }

    fn load(&mut self) -> Result<(), Ending> {
        let damaged =
            Ending::Damaged(format!("the block at byte {} fails its checksum", self.offset));
        let head = self.read(12)?;
        let [len, len_crc, crc] =
            [0, 1, 2].map(|word| u32::from_le_bytes(head.as_chunks().0[word]));
        if crc32c(&head[..4]) != len_crc || len as usize > MAX_BLOCK {
            return Err(damaged);
        }
        (self.block, self.at) = (self.read(len as usize)?, 0);
        self.offset += 12 + u64::from(len);
        (crc32c(&self.block) == crc).then_some(()).ok_or(damaged)
    }

    fn next(&mut self) -> Result<Record<'_>, Ending> {
        while self.at == self.block.len() {
            self.load()?;
        }
        let unreadable = |error| {
            Ending::Damaged(format!("a record before byte {} cannot be read: {error}", self.offset))
        };
        let (record, rest) =
            postcard::take_from_bytes(&self.block[self.at..]).map_err(unreadable)?;
        self.at = self.block.len() - rest.len();
        match record {
            Record::LimitReached => Err(Ending::Cut("it reached its size limit")),
            record => Ok(record),
        }
    }
}

pub struct Replay<R> {
    pub release: String,
    pub world: World,
    /// How many inputs were repeated.
    pub inputs: u64,
    blocks: Blocks<R>,
    next: Option<Result<Input, Ending>>,
}

impl<R: Read> Replay<R> {
    pub fn open(reader: R) -> Result<Replay<R>, String> {
        let mut blocks = Blocks { reader, block: Vec::new(), at: 0, offset: 12 };
        let start = blocks
            .read(12)
            .ok()
            .filter(|start| start.starts_with(MAGIC))
            .ok_or("it is not a recording of rnicsim")?;
        match u32::from_le_bytes(start.as_chunks().0[2]) {
            FORMAT => {}
            format => {
                return Err(format!(
                    "it has format {format}, and this release knows format {FORMAT}: use a newer one"
                ));
            }
        }
        blocks.load().map_err(|_| "its header is damaged or cut off")?;
        let header: Header = serde_json::from_slice(&blocks.block)
            .map_err(|error| format!("its header cannot be read: {error}"))?;
        blocks.at = blocks.block.len();
        Ok(Replay {
            release: header.release,
            world: World::new(header.spec)?,
            inputs: 0,
            blocks,
            next: None,
        })
    }

    /// The input that [`Replay::step`] will repeat, or how the replay ends.
    pub fn peek(&mut self) -> &Result<Input, Ending> {
        self.next.get_or_insert_with(|| match self.blocks.next()? {
            Record::Input(input) => Ok(input.into_owned()),
            Record::End => Err(Ending::Whole),
            _ => Err(Ending::Different(format!(
                "input {}, at {}, had one more effect in the recording",
                self.inputs,
                self.world.now()
            ))),
        })
    }

    /// Repeats one input, and shows `observer` its outputs.
    pub fn step(&mut self, observer: &mut dyn FnMut(Time, &Output)) -> Result<(), Ending> {
        self.peek().as_ref().map_err(Ending::clone)?;
        self.inputs += 1;
        let mut checker = Checker { blocks: &mut self.blocks, observer, ending: None };
        if let Some(Ok(input)) = self.next.take() {
            self.world.handle(input, &mut checker)
        }
        match checker.ending {
            None => Ok(()),
            Some(Ending::Different(what)) => Err(Ending::Different(format!(
                "input {}, at {}, now gives {what}, which is not what was recorded",
                self.inputs,
                self.world.now()
            ))),
            Some(ending) => Err(ending),
        }
    }
}

struct Checker<'a, R> {
    blocks: &'a mut Blocks<R>,
    observer: &'a mut dyn FnMut(Time, &Output),
    ending: Option<Ending>,
}

impl<R: Read> Checker<'_, R> {
    /// `compare` gives `None` if the next record is not what happened now.
    fn check(
        &mut self,
        describe: &dyn Fn() -> String,
        compare: impl FnOnce(Record) -> Option<bool>,
    ) -> bool {
        if self.ending.is_some() {
            return false;
        }
        let result = self
            .blocks
            .next()
            .and_then(|record| compare(record).ok_or_else(|| Ending::Different(describe())));
        result.map_err(|ending| self.ending = Some(ending)).unwrap_or(false)
    }
}

impl<R: Read> Outside for Checker<'_, R> {
    fn dma_read(&mut self, node: usize, address: u64, into: &mut [u8]) -> bool {
        let len = into.len();
        self.check(
            &|| format!("a DMA read of {len} bytes at {address:#x} on node {node}"),
            |record| match record {
                Record::DmaRead { place: recorded, bytes }
                    if recorded == place(node, address, len) =>
                {
                    Some(
                        bytes
                            .filter(|bytes| bytes.len() == len)
                            .map(|bytes| into.copy_from_slice(bytes))
                            .is_some(),
                    )
                }
                _ => None,
            },
        )
    }

    fn dma_write(&mut self, node: usize, address: u64, bytes: &[u8]) -> bool {
        let now = crc32c_append(place(node, address, bytes.len()), bytes);
        self.check(
            &|| format!("a DMA write of {} bytes at {address:#x} on node {node}", bytes.len()),
            |record| match record {
                Record::DmaWrite { crc, mapped } if crc == now => Some(mapped),
                _ => None,
            },
        )
    }

    fn output(&mut self, now: Time, output: Output) {
        digest(&output, |crc, describe| {
            _ = self.check(describe, |record| {
                matches!(record, Record::Output(recorded) if recorded == crc).then_some(true)
            })
        });
        if self.ending.is_none() {
            (self.observer)(now, &output);
        }
    }
}

//! Repeats a recording's inputs, and compares each output with what was recorded.

use super::{FORMAT, Header, MAGIC, Record, digest, place};
use crate::{Input, Output, Outside, World};
use crc32c::{crc32c, crc32c_append};
use firmware::time::Time;
use std::io::Read;

const MAX_BLOCK: usize = 64 << 20;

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

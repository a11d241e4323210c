//! Reads a recording of any format, an input at a time. It needs no world.

use super::record::{JsonFault, Record};
use super::{BLOCK_HEAD, Format, Header, MAGIC, v1};
use crate::faults::FaultSpec;
use crate::{Input, Models, Spec, SpecError};
use firmware::crc::crc32c;
use serde::de::DeserializeOwned;
use std::collections::VecDeque;
use std::io::Read;

/// The bytes of the magic and the format's version.
const START: usize = MAGIC.len() + 4;
const MAX_BLOCK: usize = 64 << 20;
/// Of one input. A world slices its work, and has far fewer.
const MAX_EFFECTS: usize = 1 << 22;

/// Why a file cannot be replayed at all.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("it is not a recording of rnicsim")]
    NotARecording,
    #[error("it has format {0}, and this release knows formats up to {newest}: use a newer one", newest = Format::NEWEST as u32)]
    UnknownFormat(u32),
    #[error("its header is damaged or cut off")]
    DamagedHeader,
    #[error("its header cannot be read, and may be a newer release's: {0}")]
    UnreadableHeader(#[from] serde_json::Error),
    #[error(transparent)]
    World(#[from] SpecError),
}

/// How a replay ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ReplayEnd {
    Whole,
    /// The recording stops early, for this reason.
    Cut(&'static str),
    /// The file is not what was written.
    Damaged(String),
    /// The world did something else this time.
    Different(String),
}

/// Something that the world did for an input.
pub(super) enum Effect {
    DmaRead { place: u32, bytes: Option<Vec<u8>> },
    DmaWrite { digest: u32, mapped: bool },
    Output(u32),
}

enum Entry {
    Input(Input),
    Effect(Effect),
}

/// An open recording.
pub struct Reader<R> {
    /// The release that made it.
    pub release: String,
    pub spec: Spec,
    pub(super) format: Format,
    blocks: Blocks<R>,
    /// What the input that was taken last did.
    pub(super) effects: VecDeque<Effect>,
    next: Result<Input, ReplayEnd>,
}

impl<R: Read> Reader<R> {
    /// Reads the header, whose cards must be among `models`.
    pub fn open(file: R, models: Models) -> Result<Reader<R>, OpenError> {
        let mut blocks = Blocks { file, block: Vec::new(), at: 0, offset: START as u64 };
        let start = blocks.read(START).map_err(|_| OpenError::NotARecording)?;
        let version = start.strip_prefix(MAGIC).ok_or(OpenError::NotARecording)?;
        let format = match u32::from_le_bytes(version.as_chunks().0[0]) {
            1 => Format::V1,
            2 => Format::V2,
            other => return Err(OpenError::UnknownFormat(other)),
        };
        blocks.load().map_err(|_| OpenError::DamagedHeader)?;
        let Header { release, spec } = serde_json::from_slice(&blocks.block)?;
        let spec = spec.resolve(models)?;
        blocks.at = blocks.block.len();
        let next = match blocks.next(format) {
            Ok(Entry::Input(input)) => Ok(input),
            Ok(Entry::Effect(_)) => {
                Err(ReplayEnd::Damaged("it does not begin with an input".into()))
            }
            Err(end) => Err(end),
        };
        Ok(Reader { release, spec, format, blocks, effects: VecDeque::new(), next })
    }

    /// What [`Reader::next_input`] will give.
    pub fn peek(&self) -> &Result<Input, ReplayEnd> {
        &self.next
    }

    /// The next input, or why there is none.
    pub fn next_input(&mut self) -> Result<Input, ReplayEnd> {
        if let Err(end) = &self.next {
            return Err(end.clone());
        }
        self.effects.clear();
        let following = loop {
            match self.blocks.next(self.format) {
                Ok(Entry::Effect(_)) if self.effects.len() == MAX_EFFECTS => {
                    break Err(ReplayEnd::Damaged(format!(
                        "an input has more than {MAX_EFFECTS} effects"
                    )));
                }
                Ok(Entry::Effect(effect)) => self.effects.push_back(effect),
                Ok(Entry::Input(input)) => break Ok(input),
                Err(end) => break Err(end),
            }
        };
        std::mem::replace(&mut self.next, following)
    }
}

struct Blocks<R> {
    file: R,
    block: Vec<u8>,
    /// Where the next record starts in `block`.
    at: usize,
    /// Where the next block starts in the file.
    offset: u64,
}

impl<R: Read> Blocks<R> {
    fn read(&mut self, len: usize) -> Result<Vec<u8>, ReplayEnd> {
        let mut bytes = Vec::new();
        match self.file.by_ref().take(len as u64).read_to_end(&mut bytes) {
            Ok(got) if got == len => Ok(bytes),
            Ok(_) => {
                Err(ReplayEnd::Cut("the file ends early, as after a crash or with a full disk"))
            }
            Err(error) => Err(ReplayEnd::Damaged(error.to_string())),
        }
    }

    fn load(&mut self) -> Result<(), ReplayEnd> {
        let damaged =
            ReplayEnd::Damaged(format!("the block at byte {} fails its checksum", self.offset));
        let head = self.read(BLOCK_HEAD)?;
        let [len, len_crc, crc] =
            [0, 1, 2].map(|word| u32::from_le_bytes(head.as_chunks().0[word]));
        if crc32c(&head[..4]) != len_crc || len as usize > MAX_BLOCK {
            return Err(damaged);
        }
        self.block = self.read(len as usize)?;
        self.at = 0;
        self.offset += (BLOCK_HEAD + self.block.len()) as u64;
        if crc32c(&self.block) == crc { Ok(()) } else { Err(damaged) }
    }

    fn next(&mut self, format: Format) -> Result<Entry, ReplayEnd> {
        while self.at == self.block.len() {
            self.load()?;
        }
        match format {
            Format::V1 => self.decode::<v1::Fault>(),
            Format::V2 => self.decode::<JsonFault>(),
        }
    }

    fn decode<F: DeserializeOwned + Into<FaultSpec>>(&mut self) -> Result<Entry, ReplayEnd> {
        let unreadable = |error| {
            ReplayEnd::Damaged(format!(
                "a record before byte {} cannot be read: {error}",
                self.offset
            ))
        };
        let (record, rest) =
            postcard::take_from_bytes::<Record<F>>(&self.block[self.at..]).map_err(unreadable)?;
        self.at = self.block.len() - rest.len();
        let effect = match record {
            Record::Input(input) => return Ok(Entry::Input(input.into())),
            Record::End => return Err(ReplayEnd::Whole),
            Record::LimitReached => return Err(ReplayEnd::Cut("it reached its size limit")),
            Record::DmaRead { place, bytes } => {
                Effect::DmaRead { place, bytes: bytes.map(|bytes| bytes.to_vec()) }
            }
            Record::DmaWrite { digest, mapped } => Effect::DmaWrite { digest, mapped },
            Record::Output(digest) => Effect::Output(digest),
        };
        Ok(Entry::Effect(effect))
    }
}

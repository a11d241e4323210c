//! The records of a recording. Variants are stored by their place in the list, and fields by
//! their order: so a new variant goes at the end, and no variant ever changes.

use crate::faults::FaultSpec;
use crate::ids::NodeId;
use crate::{Input, Remark};
use firmware::time::Time;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use serde_bytes::Bytes;

/// `F` is the format's form of a fault.
#[derive(Serialize, Deserialize)]
pub enum Record<'a, F> {
    Input(#[serde(borrow)] StoredInput<'a, F>),
    /// `place` is a digest of the node and the range. There are no bytes if that is not mapped.
    DmaRead {
        place: u32,
        #[serde(borrow)]
        bytes: Option<&'a Bytes>,
    },
    DmaWrite {
        digest: u32,
        mapped: bool,
    },
    Output(u32),
    End,
    LimitReached,
}

#[derive(Serialize, Deserialize)]
pub enum StoredInput<'a, F> {
    Advance {
        nanoseconds: u64,
    },
    Read {
        node: NodeId,
        space: Space,
        offset: u64,
        len: usize,
    },
    Write {
        node: NodeId,
        space: Space,
        offset: u64,
        #[serde(borrow)]
        bytes: &'a Bytes,
    },
    Reset {
        node: NodeId,
    },
    Frame {
        node: NodeId,
        #[serde(borrow)]
        bytes: &'a Bytes,
    },
    Start,
    Mark(&'a str),
    AddFault(Box<F>),
    ClearFault(usize),
    Remark {
        node: NodeId,
        kind: Speaker,
        text: &'a str,
    },
    Rearm(Vec<F>),
    MemoryShared {
        node: NodeId,
        shared: bool,
    },
    NextRound,
}

#[derive(Serialize, Deserialize)]
pub enum Space {
    Bar(u8),
    Config,
}

#[derive(Serialize, Deserialize)]
pub enum Speaker {
    Kernel,
    Script,
}

/// A fault as a string of JSON.
pub struct JsonFault(FaultSpec);

impl Serialize for JsonFault {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serde_json::to_string(&self.0).map_err(ser::Error::custom)?.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for JsonFault {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<JsonFault, D::Error> {
        let text = String::deserialize(deserializer)?;
        serde_json::from_str(&text).map(JsonFault).map_err(de::Error::custom)
    }
}

impl From<JsonFault> for FaultSpec {
    fn from(fault: JsonFault) -> FaultSpec {
        fault.0
    }
}

impl From<pci::Space> for Space {
    fn from(space: pci::Space) -> Space {
        match space {
            pci::Space::Bar(bar) => Space::Bar(bar),
            pci::Space::Config => Space::Config,
        }
    }
}

impl From<Space> for pci::Space {
    fn from(space: Space) -> pci::Space {
        match space {
            Space::Bar(bar) => pci::Space::Bar(bar),
            Space::Config => pci::Space::Config,
        }
    }
}

impl<'a> From<&'a Input> for StoredInput<'a, JsonFault> {
    fn from(input: &'a Input) -> Self {
        match *input {
            Input::Advance(time) => Self::Advance { nanoseconds: time.0 },
            Input::Read { node, space, offset, len } => {
                Self::Read { node, space: space.into(), offset, len }
            }
            Input::Write { node, space, offset, ref bytes } => {
                Self::Write { node, space: space.into(), offset, bytes: Bytes::new(bytes) }
            }
            Input::Reset { node } => Self::Reset { node },
            Input::Frame { node, ref bytes } => Self::Frame { node, bytes: Bytes::new(bytes) },
            Input::Start => Self::Start,
            Input::NextRound => Self::NextRound,
            Input::Mark(ref name) => Self::Mark(name),
            Input::AddFault(ref fault) => Self::AddFault(Box::new(JsonFault((**fault).clone()))),
            Input::ClearFault(index) => Self::ClearFault(index),
            Input::Remark { node, kind, ref text } => {
                let kind = match kind {
                    Remark::Kernel => Speaker::Kernel,
                    Remark::Script => Speaker::Script,
                };
                Self::Remark { node, kind, text }
            }
            Input::MemoryShared { node, shared } => Self::MemoryShared { node, shared },
            Input::Rearm(ref faults) => {
                Self::Rearm(faults.iter().cloned().map(JsonFault).collect())
            }
        }
    }
}

impl<F: Into<FaultSpec>> From<StoredInput<'_, F>> for Input {
    fn from(input: StoredInput<F>) -> Input {
        match input {
            StoredInput::Advance { nanoseconds } => Input::Advance(Time(nanoseconds)),
            StoredInput::Read { node, space, offset, len } => {
                Input::Read { node, space: space.into(), offset, len }
            }
            StoredInput::Write { node, space, offset, bytes } => {
                Input::Write { node, space: space.into(), offset, bytes: bytes.to_vec() }
            }
            StoredInput::Reset { node } => Input::Reset { node },
            StoredInput::Frame { node, bytes } => Input::Frame { node, bytes: bytes.to_vec() },
            StoredInput::Start => Input::Start,
            StoredInput::NextRound => Input::NextRound,
            StoredInput::Mark(name) => Input::Mark(name.into()),
            StoredInput::AddFault(fault) => Input::AddFault(Box::new((*fault).into())),
            StoredInput::ClearFault(index) => Input::ClearFault(index),
            StoredInput::Remark { node, kind, text } => {
                let kind = match kind {
                    Speaker::Kernel => Remark::Kernel,
                    Speaker::Script => Remark::Script,
                };
                Input::Remark { node, kind, text: text.into() }
            }
            StoredInput::MemoryShared { node, shared } => Input::MemoryShared { node, shared },
            StoredInput::Rearm(faults) => Input::Rearm(faults.into_iter().map(F::into).collect()),
        }
    }
}

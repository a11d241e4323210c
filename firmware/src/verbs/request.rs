//! Work requests and their completions.

use super::region::{Registration, Sge};
use super::{Bind, VerbsError};
use crate::{Env, QpId, Stag};

/// The bytes of a Send or a Write.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Payload {
    /// They came with the request.
    Inline(Vec<u8>),
    /// They are in these ranges.
    Gather(Vec<Sge>),
}

impl Payload {
    /// Its length in bytes.
    pub fn size(&self) -> u64 {
        match self {
            Payload::Inline(bytes) => bytes.len() as u64,
            Payload::Gather(sges) => total(sges),
        }
    }
}

pub(super) fn total(sges: &[Sge]) -> u64 {
    sges.iter().map(|sge| u64::from(sge.len)).sum()
}

/// The parts of `sges` that hold bytes `skip..skip + len` of their message, each with its place in that range.
pub(super) fn slice(
    sges: &[Sge],
    mut skip: u64,
    len: usize,
) -> impl Iterator<Item = (Sge, std::ops::Range<usize>)> {
    let mut done = 0;
    sges.iter().filter_map(move |sge| {
        let within = skip.min(sge.len.into());
        let take = (len - done).min((u64::from(sge.len) - within) as usize);
        skip -= within;
        done += take;
        let part =
            Sge { stag: sge.stag, offset: sge.offset.wrapping_add(within), len: take as u32 };
        (take > 0).then_some((part, done - take..done))
    })
}

/// What a send queue's request asks for. `stag` and `offset` name the peer's memory.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "each variant tells of its fields")]
#[non_exhaustive]
pub enum Work {
    /// A Send. With `invalidate` the peer invalidates that STag of its own.
    Send { payload: Payload, solicited: bool, invalidate: Option<Stag> },
    /// An RDMA Write.
    Write { payload: Payload, stag: Stag, offset: u64 },
    /// An RDMA Read into `sink`. `invalidate` asks to invalidate the sink afterwards.
    Read { sink: Sge, stag: Stag, offset: u64, invalidate: bool },
    /// Eight bytes for the completion of the peer's next receive, which tell of the Write before them.
    Immediate { data: u64, solicited: bool },
    /// Nothing. Its completion says that its turn has come.
    Nop,
    /// A fast registration.
    Register(Box<Registration>),
    /// The bind of a memory window.
    Bind(Box<Bind>),
    /// A local invalidation.
    Invalidate(Stag),
    /// What the card could not make sense of. It fails in its turn.
    Malformed,
}

/// A request for a send queue. Its completion carries `id`.
#[derive(Clone, Debug)]
pub struct SendRequest {
    /// The card's own name for it.
    pub id: u64,
    /// What it asks for.
    pub work: Work,
    /// Whether the driver wants to hear of its success.
    pub signalled: bool,
    /// It starts once earlier Reads are complete.
    pub read_fence: bool,
    /// It starts once all earlier requests are complete.
    pub local_fence: bool,
}

impl SendRequest {
    /// A signalled request with no fence.
    pub fn signalled(id: u64, work: Work) -> SendRequest {
        SendRequest { id, work, signalled: true, read_fence: false, local_fence: false }
    }
}

/// Room for one Send. Its completion carries `id`.
#[derive(Clone, Debug)]
pub struct RecvRequest {
    /// The card's own name for it.
    pub id: u64,
    /// Where the bytes go.
    pub sges: Vec<Sge>,
}

/// Receives that stay in guest memory until a Send needs one, as no doorbell announces them.
pub trait ReceiveRing: std::fmt::Debug {
    /// Takes the oldest, if there is one now.
    fn fetch(&mut self, env: &mut Env) -> Option<RecvRequest>;
}

/// What kind of request has completed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each variant tells of its fields")]
#[non_exhaustive]
pub enum Op {
    /// A Send, which was solicited or has had the peer invalidate an STag, as it says.
    Send { solicited: bool, invalidate: bool },
    /// An RDMA Write, or its immediate data.
    Write,
    /// One that asked for nothing.
    Nop,
    /// An RDMA Read into the region `sink`.
    Read { sink: Stag },
    /// A fast registration.
    Register,
    /// The bind of a memory window.
    Bind,
    /// A local invalidation.
    Invalidate,
    /// A receive, with the STag that its Send has invalidated.
    Receive { solicited: bool, invalidated: Option<Stag> },
    /// A receive that has taken immediate data. Its length is that of the Write before.
    Immediate { data: u64, solicited: bool },
}

/// How a request has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CompletionStatus {
    /// It has succeeded.
    Done,
    /// Its QP was flushed first.
    Flushed,
    /// It has failed this check.
    Failed(VerbsError),
}

/// Every request has one, signalled or not: the card decides what its driver sees.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Completion {
    /// The QP that it was posted to.
    pub qp: QpId,
    /// That of its request.
    pub id: u64,
    /// What that asked for.
    pub op: Op,
    /// How it has ended.
    pub status: CompletionStatus,
    /// That of its request. Every receive is signalled.
    pub signalled: bool,
    /// The bytes that it has moved.
    pub len: u32,
}

//! The side of a reliable connection that carries out the peer's requests, each once and in order (section 9.7).

use super::event::{Arrival, RoceError};
use super::outlets::{Outlets, SLICE};
use super::packet::{Aeth, Form, Head, Kind, PSN_MASK, Packet, Path, Reth, Word, ack, packets};
use crate::layout::Layout;
use crate::verbs::{Access, CompletionStatus, Op, Sge, Transfer, VerbsError};
use crate::{Env, Stag};
use std::collections::VecDeque;

/// The time that the peer is to wait for a receive: 5.12 ms.
const RNR_CODE: u8 = 18;

/// A Send or a Write of which more is to come.
#[derive(Clone, Copy)]
struct Message {
    kind: Kind,
    sink: Sge,
    done: u32,
}

/// The response to a Read, of which so many packets are `sent`.
struct Response {
    psn: u32,
    source: Sge,
    sent: u64,
    /// Its request may be a late copy, which the peer no longer counts.
    is_repeated: bool,
}

/// Why a packet is not taken.
enum Declined {
    NoReceive,
    Failed(RoceError),
}

impl From<RoceError> for Declined {
    fn from(error: RoceError) -> Declined {
        Declined::Failed(error)
    }
}

pub struct Responder {
    expected: u32,
    /// How many messages it has taken.
    msn: u32,
    /// How many Reads it answers at once.
    ird: usize,
    message: Option<Message>,
    /// It has told the peer where to go back to, and says no more until that packet comes.
    has_asked: bool,
    responses: VecDeque<Response>,
    /// The PSN, kind and code of the acknowledgement that follows those. The newest stands for all.
    answer: Option<(u32, u8, u8)>,
}

/// Whether `psn` is in the half of all numbers that comes before `other`.
fn is_before(psn: u32, other: u32) -> bool {
    psn.wrapping_sub(other) & PSN_MASK > PSN_MASK / 2
}

fn range_of(packet: &Packet) -> Sge {
    let Reth { address, rkey, dma_length } =
        Reth::parse(packet.extension).unwrap_or_else(Reth::zero);
    Sge { stag: rkey, offset: address, len: dma_length }
}

/// An empty range is not checked.
fn check(range: Sge, access: Access, on: &Transfer) -> Result<(), RoceError> {
    if range.len == 0 {
        Ok(())
    } else {
        on.regions.check(on.qp.owner, range, access).map(drop).map_err(RoceError::Access)
    }
}

impl Responder {
    pub fn new(expected: u32, ird: u32) -> Responder {
        Responder {
            expected: expected & PSN_MASK,
            msn: 0,
            ird: ird as usize,
            message: None,
            has_asked: false,
            responses: VecDeque::new(),
            answer: None,
        }
    }

    /// Takes a packet of a request. One that fails the QP gets its NAK at once.
    pub fn take(
        &mut self,
        packet: &Packet,
        path: &Path,
        mtu: usize,
        on: &mut Transfer,
        out: &mut Outlets,
        env: &mut Env,
    ) -> Result<(), RoceError> {
        let psn = packet.bth.psn;
        if is_before(psn, self.expected) {
            out.counts.duplicates += 1;
            self.take_duplicate(packet, mtu);
        } else if psn != self.expected {
            out.counts.dropped += 1;
            if !std::mem::replace(&mut self.has_asked, true) {
                self.answer = Some((self.expected, ack::NAK, ack::SEQUENCE));
            }
        } else {
            match self.carry_out(packet, mtu, on, out, env) {
                Ok(()) => self.has_asked = false,
                Err(Declined::NoReceive) => {
                    out.counts.rnr_naks += 1;
                    (self.answer, self.has_asked) = (Some((psn, ack::RNR, RNR_CODE)), true);
                }
                Err(Declined::Failed(error)) => return Err(self.fail(psn, error, path, out, env)),
            }
        }
        Ok(())
    }

    fn fail(
        &self,
        psn: u32,
        error: RoceError,
        path: &Path,
        out: &mut Outlets,
        env: &mut Env,
    ) -> RoceError {
        let code = match error {
            RoceError::InvalidRequest | RoceError::Receive(VerbsError::TooLong) => {
                ack::INVALID_REQUEST
            }
            RoceError::Access(cause) if cause != VerbsError::Dma => ack::ACCESS,
            _ => ack::OPERATION,
        };
        self.acknowledge((psn, ack::NAK, code), path, out, env);
        error
    }

    fn acknowledge(
        &self,
        (psn, kind, code): (u32, u8, u8),
        path: &Path,
        out: &mut Outlets,
        env: &mut Env,
    ) {
        let head = Head::new(Form::only(Kind::Ack), psn, Aeth { kind, code, msn: self.msn });
        out.send(path, head.frame_of(path, &[]), env);
    }

    /// Only a Read is carried out again, in place of the responses from its own on.
    fn take_duplicate(&mut self, packet: &Packet, mtu: usize) {
        let (psn, source) = (packet.bth.psn, range_of(packet));
        if packet.form.is_none_or(|form| form.kind != Kind::ReadRequest) {
            self.answer.get_or_insert((self.expected.wrapping_sub(1), ack::ACK, ack::NO_CREDITS));
        } else if packets(source.len.into(), mtu)
            <= (self.expected.wrapping_sub(psn) & PSN_MASK).into()
        {
            self.responses.retain(|earlier| {
                is_before(
                    earlier.psn.wrapping_add(packets(earlier.source.len.into(), mtu) as u32 - 1),
                    psn,
                )
            });
            if self.responses.len() < self.ird {
                self.responses.push_back(Response { psn, source, sent: 0, is_repeated: true });
            }
        }
    }

    fn carry_out(
        &mut self,
        packet: &Packet,
        mtu: usize,
        on: &mut Transfer,
        out: &mut Outlets,
        env: &mut Env,
    ) -> Result<(), Declined> {
        let (psn, len) = (packet.bth.psn, packet.payload.len());
        let fits = |form: &Form| {
            let follows = self
                .message
                .map_or(form.is_first, |message| !form.is_first && message.kind == form.kind);
            follows && if form.is_last { len <= mtu } else { len == mtu }
        };
        let form = packet.form.filter(fits).ok_or(RoceError::InvalidRequest)?;
        let mut taken = 1;
        if form.kind == Kind::ReadRequest {
            let source = range_of(packet);
            let outstanding =
                self.responses.iter().filter(|response| !response.is_repeated).count();
            if len > 0 || source.len > 1 << 31 || outstanding >= self.ird {
                return Err(RoceError::InvalidRequest.into());
            }
            check(source, Access::RemoteRead, on)?;
            taken = packets(source.len.into(), mtu) as u32;
            self.responses.push_back(Response { psn, source, sent: 0, is_repeated: false });
            // The response says the same.
            self.answer = None;
        } else {
            self.place(packet, form, on, out, env)?;
            if packet.bth.ack_request || self.answer.is_some() {
                self.answer = Some((psn, ack::ACK, ack::NO_CREDITS));
            }
        }
        self.expected = psn.wrapping_add(taken) & PSN_MASK;
        self.msn = self.msn.wrapping_add(form.is_last.into());
        Ok(())
    }

    /// Puts the bytes of a Send or a Write into memory.
    fn place(
        &mut self,
        packet: &Packet,
        form: Form,
        on: &mut Transfer,
        out: &mut Outlets,
        env: &mut Env,
    ) -> Result<(), Declined> {
        let Message { kind, sink, done } =
            self.message.unwrap_or(Message { kind: form.kind, sink: range_of(packet), done: 0 });
        let (bytes, solicited) = (packet.payload, packet.bth.solicited);
        let end = done.checked_add(bytes.len() as u32).ok_or(RoceError::InvalidRequest)?;
        if kind == Kind::Send || form.word == Word::Immediate {
            on.claim_receive(env).map_err(|_| Declined::NoReceive)?;
        }
        let op = if kind == Kind::Send {
            on.scatter(done, bytes, env).map_err(RoceError::Receive)?;
            let invalidated = (form.word == Word::Invalidate).then_some(Stag(packet.word));
            invalidated
                .map_or(Ok(()), |stag| on.regions.invalidate(on.qp.owner, stag))
                .map_err(RoceError::Access)?;
            form.is_last.then_some(Op::Receive { solicited, invalidated })
        } else {
            if end > sink.len || form.is_last != (end == sink.len) {
                return Err(RoceError::InvalidRequest.into());
            }
            if form.is_first {
                check(sink, Access::RemoteWrite, on)?;
            }
            let part = Sge {
                offset: sink.offset.wrapping_add(done.into()),
                len: bytes.len() as u32,
                ..sink
            };
            on.regions
                .write(on.qp.owner, part, Access::RemoteWrite, bytes, env)
                .map_err(RoceError::Access)?;
            packet.immediate().map(|data| Op::Immediate { data: data.into(), solicited })
        };
        self.message = (!form.is_last).then_some(Message { kind, sink, done: end });
        let completion = op.and_then(|op| on.qp.complete_receive(op, CompletionStatus::Done, end));
        out.complete(completion, Arrival { immediate: packet.immediate(), sender: None });
        Ok(())
    }

    /// Sends a slice of its responses, and says whether there may be more.
    pub fn send(
        &mut self,
        path: &Path,
        mtu: usize,
        on: &Transfer,
        out: &mut Outlets,
        env: &mut Env,
    ) -> Result<bool, RoceError> {
        for _ in 0..SLICE {
            let Some(&Response { psn, source, sent, .. }) = self.responses.front() else {
                if let Some(answer) = self.answer.take() {
                    self.acknowledge(answer, path, out, env);
                }
                return Ok(false);
            };
            let form =
                Form::at(Kind::ReadResponse, sent, packets(source.len.into(), mtu), Word::None);
            let head = Head::new(
                form,
                psn.wrapping_add(sent as u32),
                Aeth { kind: ack::ACK, code: ack::NO_CREDITS, msn: self.msn },
            );
            let done = sent * mtu as u64;
            let part = Sge {
                offset: source.offset.wrapping_add(done),
                len: (u64::from(source.len) - done).min(mtu as u64) as u32,
                ..source
            };
            match head.frame(path, part.len as usize, |into| {
                on.regions.read(on.qp.owner, part, Access::RemoteRead, into, env)
            }) {
                Ok(frame) => out.send(path, frame, env),
                Err(error) => {
                    return Err(self.fail(head.psn, RoceError::Access(error), path, out, env));
                }
            }
            self.responses[0].sent += 1;
            if form.is_last {
                self.responses.pop_front();
            }
        }
        Ok(true)
    }
}

//! The side of a reliable connection that sends requests, and goes back to the first that is unanswered (section 9.7).
//!
//! Its packets are numbered from 0, and never wrap. Only on the wire do they have PSNs.

use super::event::{Arrival, RoceError};
use super::outlets::{Outlets, SLICE};
use super::packet::{Aeth, Form, Head, Kind, PSN_MASK, Packet, Path, Reth, Word, ack, packets};
use crate::Env;
use crate::layout::Layout;
use crate::time::Time;
use crate::verbs::{Access, CompletionStatus, Sge, Transfer, VerbsError, Work};
use std::collections::VecDeque;
use std::time::Duration;

/// Packets that may be unanswered.
const WINDOW: u64 = 256;
/// A longer Read is asked for in parts of so many packets, so that the window holds for responses too.
const READ_PART: u64 = 64;
/// A long message asks for an ACK this often.
const ACK_INTERVAL: u64 = 64;
const MAX_MESSAGE: u64 = 1 << 31;
/// The most retries that verbs can ask for. For RNR NAKs it means no limit.
const MOST_RETRIES: u8 = 7;

/// What a QP is told when it becomes ready to send.
#[derive(Clone, Copy, Debug)]
pub struct Sending {
    /// That of its first packet.
    pub psn: u32,
    /// How many Reads it may have outstanding.
    pub ord: u32,
    /// How often it sends a packet again that has no answer.
    pub retries: u8,
    /// How often one for which the peer has no receive.
    pub rnr_retries: u8,
}

/// What is kept beside each request of the send queue.
struct Entry {
    /// The numbers of its packets. One that sends nothing has none.
    first: u64,
    end: u64,
    is_read: bool,
    has_started: bool,
    immediate: Option<u32>,
    solicited: bool,
}

/// How far a turn has got.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    Done,
    MustWait,
}

#[derive(Default)]
pub struct Requester {
    sending: Option<Sending>,
    entries: VecDeque<Entry>,
    /// The number for the next request's first packet.
    posted: u64,
    /// The oldest packet that has no answer, the next to send, and the first that was never sent.
    unanswered: u64,
    next: u64,
    highest: u64,
    /// The place of the request that `next` belongs to.
    place: usize,
    /// Where the responses of each outstanding Read end.
    reads: VecDeque<u64>,
    all_retries: u64,
    /// Since the last progress.
    retries: u8,
    rnr_retries: u8,
    /// It has gone back since the last progress, so that further signs of the same loss mean nothing.
    has_gone_back: bool,
    /// From when it has waited for an answer.
    pub waiting_since: Option<Time>,
    /// When an RNR NAK's time is over.
    pub paused_until: Option<Time>,
}

/// The time that an RNR NAK's code stands for (table 45).
fn rnr_wait(code: u8) -> Duration {
    let tens = match code {
        0 => 1 << 16,
        1 => 1,
        _ => (2 + u64::from(code % 2)) << (code / 2 - 1),
    };
    Duration::from_micros(10 * tens)
}

/// The bytes that a request moves, if it sends packets.
fn length(work: &Work) -> Option<u64> {
    match work {
        Work::Send { payload, .. } | Work::Write { payload, .. } => Some(payload.size()),
        Work::Read { sink, .. } => Some(sink.len.into()),
        _ => None,
    }
}

impl Requester {
    pub fn start(&mut self, sending: Sending) {
        self.sending.get_or_insert(sending);
    }

    /// The send queue has a further request, which asks for `work`.
    pub fn add(&mut self, work: &Work, immediate: Option<u32>, solicited: bool, mtu: usize) {
        let first = self.posted;
        self.posted += length(work).map_or(0, |len| packets(len, mtu));
        let is_read = matches!(work, Work::Read { .. });
        self.entries.push_back(Entry {
            first,
            end: self.posted,
            is_read,
            has_started: false,
            immediate,
            solicited,
        });
    }

    /// How many packets it has sent, how many of those have no answer, and how often it has gone back.
    pub fn totals(&self) -> (u64, u64, u64) {
        (self.highest, self.highest - self.unanswered, self.all_retries)
    }

    /// Each wait is twice the last, and those of the most retries take the `patience` together.
    pub fn deadline(&self, patience: Duration) -> Option<Time> {
        let wait = (patience / ((2 << MOST_RETRIES) - 1)).max(Duration::from_micros(100))
            * (1 << self.retries.min(MOST_RETRIES));
        self.paused_until.or(self.waiting_since.map(|since| since + wait))
    }

    /// The deadline has come. Unless it `gives_up`, it goes on past its retries.
    pub fn time_out(&mut self, gives_up: bool, out: &mut Outlets) -> Result<(), RoceError> {
        if self.paused_until.take().is_some() {
            return Ok(());
        }
        let retried = self.retry(out);
        if gives_up { retried } else { Ok(()) }
    }

    fn go_back(&mut self) {
        (self.next, self.place, self.waiting_since, self.has_gone_back) =
            (self.unanswered, 0, None, true);
        self.reads.clear();
    }

    fn retry(&mut self, out: &mut Outlets) -> Result<(), RoceError> {
        self.go_back();
        self.retries = self.retries.saturating_add(1);
        self.all_retries += 1;
        out.counts.retries += 1;
        if self.sending.is_some_and(|sending| self.retries > sending.retries) {
            Err(RoceError::Retries)
        } else {
            Ok(())
        }
    }

    /// Sends a slice of what it can, and says whether there may be more.
    pub fn send(
        &mut self,
        path: &Path,
        mtu: usize,
        on: &mut Transfer,
        out: &mut Outlets,
        env: &mut Env,
    ) -> Result<bool, RoceError> {
        let Some(sending) = self.sending.filter(|_| self.paused_until.is_none()) else {
            return Ok(false);
        };
        for _ in 0..SLICE {
            match self.step(sending, path, mtu, on, out, env) {
                Ok(Step::Done) => self.complete(on, out)?,
                // A request fails in its turn.
                Err(error) if self.place == 0 => return Err(RoceError::Local(error)),
                Ok(Step::MustWait) | Err(_) => return Ok(false),
            }
        }
        Ok(true)
    }

    fn is_fenced(&self, on: &Transfer) -> bool {
        let request = &on.qp.sq[self.place];
        // Earlier requests may have to read their memory again.
        let waits_for_all =
            request.local_fence || matches!(request.work, Work::Invalidate(_) | Work::Bind(_));
        self.entries
            .range(..self.place)
            .any(|earlier| waits_for_all || request.read_fence && earlier.is_read)
    }

    /// Sends one packet, or carries out a request that has none.
    fn step(
        &mut self,
        sending: Sending,
        path: &Path,
        mtu: usize,
        on: &mut Transfer,
        out: &mut Outlets,
        env: &mut Env,
    ) -> Result<Step, VerbsError> {
        let Some(entry) = self.entries.get(self.place) else { return Ok(Step::MustWait) };
        let has_fence = on.qp.sq[self.place].read_fence
            || on.qp.sq[self.place].local_fence
            || entry.first == entry.end;
        if !entry.has_started && has_fence && self.is_fenced(on) {
            return Ok(Step::MustWait);
        }
        let (owner, work) = (on.qp.owner, &on.qp.sq[self.place].work);
        let (index, count) = (self.next - entry.first, entry.end - entry.first);
        let (len, done) = (length(work).unwrap_or(0), index * mtu as u64);
        let psn = sending.psn.wrapping_add(self.next as u32);
        let mut taken = 1;
        let frame = match work {
            _ if len > MAX_MESSAGE => return Err(VerbsError::TooLong),
            _ if count > 0 && self.next - self.unanswered >= WINDOW => return Ok(Step::MustWait),
            Work::Send { payload, .. } | Work::Write { payload, .. } => {
                let (kind, reth, solicited, invalidate) = match *work {
                    Work::Write { stag: rkey, offset: address, .. } => (
                        Kind::Write,
                        Reth { address, rkey, dma_length: len as u32 },
                        entry.solicited,
                        None,
                    ),
                    Work::Send { solicited, invalidate, .. } => {
                        (Kind::Send, Reth::zero(), solicited, invalidate)
                    }
                    _ => unreachable!("it is one of the two"),
                };
                let (meaning, word) = match (entry.immediate, invalidate) {
                    (Some(_), Some(_)) => return Err(VerbsError::BadRequest),
                    (Some(data), None) => (Word::Immediate, data),
                    (None, Some(stag)) => (Word::Invalidate, stag.0),
                    (None, None) => (Word::None, 0),
                };
                let mut head = Head::new(Form::at(kind, index, count, meaning), psn, reth);
                (head.word, head.solicited) = (word, solicited && head.form.is_last);
                head.ack_request =
                    head.form.is_last || (self.next + 1).is_multiple_of(ACK_INTERVAL);
                let size = (len - done).min(mtu as u64) as usize;
                Some(head.frame(path, size, |into| on.gather(payload, done as u32, into, env))?)
            }
            Work::Read { .. } if self.reads.len() >= sending.ord.max(1) as usize => {
                return Ok(Step::MustWait);
            }
            &Work::Read { sink, stag: rkey, offset, .. } => {
                if len > 0 {
                    on.regions.check(owner, sink, Access::LocalWrite)?;
                }
                // A part that is asked for again ends where it did.
                taken = (count - index).min(READ_PART - index % READ_PART);
                let reth = Reth {
                    address: offset.wrapping_add(done),
                    rkey,
                    dma_length: (len - done).min(taken * mtu as u64) as u32,
                };
                self.reads.push_back(self.next + taken);
                Some(Head::new(Form::only(Kind::ReadRequest), psn, reth).frame_of(path, &[]))
            }
            _ if entry.has_started => None,
            Work::Register(new) => on.regions.register(owner, new).map(|()| None)?,
            Work::Bind(bind) => on.regions.bind(owner, bind).map(|()| None)?,
            Work::Invalidate(stag) => on.regions.invalidate(owner, *stag).map(|()| None)?,
            Work::Nop => None,
            Work::Immediate { .. } | Work::Malformed => return Err(VerbsError::BadRequest),
        };
        if let Some(frame) = frame {
            out.send(path, frame, env);
            self.next += taken;
            self.highest = self.highest.max(self.next);
            self.waiting_since.get_or_insert(env.now);
        }
        let entry = &mut self.entries[self.place];
        entry.has_started = true;
        self.place += usize::from(self.next == entry.end);
        Ok(Step::Done)
    }

    /// Completes the requests at the front that are over.
    fn complete(&mut self, on: &mut Transfer, out: &mut Outlets) -> Result<(), RoceError> {
        while self
            .entries
            .front()
            .is_some_and(|entry| entry.has_started && entry.end <= self.unanswered)
        {
            if let Work::Read { sink, invalidate: true, .. } = on.qp.sq[0].work {
                on.regions.invalidate(on.qp.owner, sink.stag).map_err(RoceError::Local)?;
            }
            self.entries.pop_front();
            self.place = self.place.saturating_sub(1);
            out.complete(on.qp.complete_send(CompletionStatus::Done), Arrival::default());
        }
        Ok(())
    }

    /// All packets before `end` have their answers.
    fn advance(
        &mut self,
        end: u64,
        on: &mut Transfer,
        out: &mut Outlets,
        now: Time,
    ) -> Result<(), RoceError> {
        if end > self.unanswered {
            (self.unanswered, self.next) = (end, self.next.max(end));
            (self.retries, self.rnr_retries, self.has_gone_back) = (0, 0, false);
            self.waiting_since = (end < self.next).then_some(now);
            while self.reads.pop_front_if(|read| *read <= end).is_some() {}
        }
        self.complete(on, out)
    }

    /// Takes an acknowledgement or a part of a Read's response. Either also answers all that was sent before.
    pub fn take(
        &mut self,
        packet: &Packet,
        mtu: usize,
        on: &mut Transfer,
        out: &mut Outlets,
        env: &mut Env,
    ) -> Result<(), RoceError> {
        let Some(sending) = self.sending else {
            out.counts.dropped += 1;
            return Ok(());
        };
        let ahead = packet.bth.psn.wrapping_sub(sending.psn).wrapping_sub(self.unanswered as u32)
            & PSN_MASK;
        let number = self.unanswered + u64::from(ahead);
        if number >= self.highest {
            out.counts.duplicates += 1;
            return Ok(());
        }
        let is_ack = packet.form.is_some_and(|form| form.kind == Kind::Ack);
        let answer =
            Aeth::parse(packet.extension).filter(|_| is_ack).map(|aeth| (aeth.kind, aeth.code));
        let end = number + u64::from(matches!(answer, Some((ack::ACK, _))));
        // Only its own response answers a Read.
        let mut before = self.entries.iter().take_while(|entry| entry.first < end);
        let reached =
            before.find(|entry| entry.is_read).map_or(end, |read| read.first.max(self.unanswered));
        self.advance(reached, on, out, env.now)?;
        match answer {
            Some((ack::NAK, ack::INVALID_REQUEST)) => Err(RoceError::RemoteInvalid),
            Some((ack::NAK, ack::ACCESS)) => Err(RoceError::RemoteAccess),
            Some((ack::NAK, ack::OPERATION)) => Err(RoceError::RemoteOperation),
            _ if reached < end => self.note_loss(out),
            Some((ack::NAK, ack::SEQUENCE)) => self.note_loss(out),
            Some((ack::RNR, code)) => self.pause(sending, env.now + rnr_wait(code)),
            Some(_) => Ok(()),
            None => {
                self.place_response(packet.payload, mtu, on, env)?;
                self.advance(number + 1, on, out, env.now)
            }
        }
    }

    fn note_loss(&mut self, out: &mut Outlets) -> Result<(), RoceError> {
        if self.has_gone_back { Ok(()) } else { self.retry(out) }
    }

    fn pause(&mut self, sending: Sending, until: Time) -> Result<(), RoceError> {
        if self.paused_until.is_none() {
            self.go_back();
            (self.paused_until, self.retries) = (Some(until), 0);
            self.rnr_retries = self.rnr_retries.saturating_add(1);
        }
        if sending.rnr_retries < MOST_RETRIES && self.rnr_retries > sending.rnr_retries {
            Err(RoceError::RnrRetries)
        } else {
            Ok(())
        }
    }

    /// `bytes` answer the oldest packet.
    fn place_response(
        &self,
        bytes: &[u8],
        mtu: usize,
        on: &mut Transfer,
        env: &mut Env,
    ) -> Result<(), RoceError> {
        let Work::Read { sink, .. } = on.qp.sq[0].work else { return Err(RoceError::BadResponse) };
        let done = (self.unanswered - self.entries[0].first) * mtu as u64;
        let len = (u64::from(sink.len) - done).min(mtu as u64) as u32;
        if bytes.len() != len as usize {
            return Err(RoceError::BadResponse);
        }
        let part = Sge { offset: sink.offset.wrapping_add(done), len, ..sink };
        on.regions
            .write(on.qp.owner, part, Access::LocalWrite, bytes, env)
            .map_err(RoceError::Local)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_rnr_code_stands_for_its_time() {
        let times = [0, 1, 2, 3, 4, 5, 14, 18, 31].map(|code| super::rnr_wait(code).as_micros());
        assert_eq!(times, [655_360, 10, 20, 30, 40, 60, 1280, 5120, 491_520]);
    }
}

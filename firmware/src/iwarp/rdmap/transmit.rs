//! From work requests and the peer's Reads to DDP segments.

use super::{Activity, Bound, Common, DdpSegment, OutstandingRead, PeerRead, Progress, Stream};
use crate::iwarp::ddp::{ReadRequest, Tagged, Untagged, opcode, queue};
use crate::iwarp::mpa::{Rtr, Spares};
use crate::iwarp::terminate::Site;
use crate::layout::Layout;
use crate::verbs::{Access, CompletionStatus, Payload, SendRequest, Sge, VerbsError, Work};
use crate::{Env, Stag};
use std::num::NonZeroU64;

/// What ready-to-receive messages name. Some cards refuse STag 0 even at length 0.
const RTR_TARGET: Sge = Sge { stag: Stag(1), offset: 1, len: 0 };

fn take_msn(msn: &mut u32) -> u32 {
    std::mem::replace(msn, msn.wrapping_add(1))
}

impl Bound<'_> {
    /// The next segment to send. Requests are completed on the way, as far as TCP has `acked`.
    pub fn next_segment(&mut self, acked: u64, env: &mut Env) -> Option<DdpSegment> {
        loop {
            let retired = self.stream.retired;
            let segment = self.take_turn(env);
            self.retire(acked);
            // Completing a request that sent nothing can lift a fence.
            if segment.is_some() || self.stream.retired == retired {
                return segment;
            }
        }
    }

    /// The send queue and the responses to the peer's Reads take turns, message by message.
    fn take_turn(&mut self, env: &mut Env) -> Option<DdpSegment> {
        if !matches!(self.stream.activity, Activity::Running) {
            return None;
        }
        if let Some(rtr) = self.stream.rtr_to_send.take() {
            return Some(self.stream.rtr(rtr));
        }
        if !self.stream.responding || self.stream.responses.is_empty() {
            self.stream.responding = false;
            if let Some(segment) = self.issue(env) {
                return Some(segment);
            }
        }
        self.respond(env)
    }

    /// The next segment of the response to the peer's oldest Read.
    fn respond(&mut self, env: &mut Env) -> Option<DdpSegment> {
        let PeerRead { msn, rest: read } = self.stream.responses.front_mut()?;
        let len = read.len.min((self.stream.max_ulpdu - Tagged::SIZE) as u32);
        let last = len == read.len;
        let header = Tagged { stag: read.sink_stag, offset: read.sink_offset };
        let mut segment = DdpSegment::new(
            opcode::READ_RESPONSE,
            last,
            header,
            len as usize,
            &mut self.common.spares,
        );
        let source = Sge { stag: read.stag, offset: read.offset, len };
        let payload = segment.payload(len as usize);
        if let Err(cause) =
            self.verbs.regions.read(self.verbs.qp.owner, source, Access::RemoteRead, payload, env)
        {
            // The Terminate says how far the Read has got (RFC 5040 section 4.8).
            let rest = DdpSegment::whole(opcode::READ_REQUEST, queue::READ, *msn, &read.to_vec());
            self.fail(Site::ReadRequest.error(cause), rest.bytes());
            return None;
        }
        read.len -= len;
        read.offset = read.offset.wrapping_add(len.into());
        read.sink_offset = read.sink_offset.wrapping_add(len.into());
        self.stream.responding = !last;
        if last {
            self.stream.responses.pop_front();
        }
        Some(segment)
    }

    /// The next segment of the send queue. Requests that send nothing are done on the way.
    fn issue(&mut self, env: &mut Env) -> Option<DdpSegment> {
        loop {
            let index = self.index_of(self.stream.issued);
            let request = self.verbs.qp.sq.get(index)?;
            if index == self.stream.progress.len() {
                self.stream.progress.push_back(Progress::Issuing(0));
            }
            let Progress::Issuing(done) = self.stream.progress[index] else { return None };
            if self.stream.must_wait(request, index) {
                return None;
            }
            let (progress, segment) = match self.step(index, done, env) {
                Ok(step) => step,
                Err(error) => {
                    // It stays the next to issue, so that nothing behind it starts.
                    self.stream.progress[index] = Progress::Over(CompletionStatus::Failed(error));
                    return None;
                }
            };
            self.stream.progress[index] = progress;
            if !matches!(progress, Progress::Issuing(_)) {
                self.stream.issued += 1;
                self.stream.responding = segment.is_some();
            }
            if segment.is_some() {
                return segment;
            }
        }
    }

    /// Does the next part of the request at `index`, of which `done` bytes are sent, and says how far that gets.
    #[inline(always)]
    fn step(
        &mut self,
        index: usize,
        done: u32,
        env: &mut Env,
    ) -> Result<(Progress, Option<DdpSegment>), VerbsError> {
        let Bound { stream, verbs, common: Common { spares, .. } } = self;
        let owner = verbs.qp.owner;
        let (payload, part, mut segment) = match &verbs.qp.sq[index].work {
            Work::Send { payload, solicited, invalidate } => {
                let part = Part::next(payload, done, stream.max_ulpdu - Untagged::SIZE)?;
                let header = Untagged {
                    stag: invalidate.unwrap_or_default(),
                    offset: done,
                    msn: stream.our_msns.send,
                    queue: queue::SEND,
                };
                if part.last {
                    take_msn(&mut stream.our_msns.send);
                }
                let opcode = opcode::for_send(*solicited, invalidate.is_some());
                (payload, part, DdpSegment::new(opcode, part.last, header, part.len, spares))
            }
            Work::Write { payload, stag, offset } => {
                let part = Part::next(payload, done, stream.max_ulpdu - Tagged::SIZE)?;
                let header = Tagged { stag: *stag, offset: offset.wrapping_add(done.into()) };
                (payload, part, DdpSegment::new(opcode::WRITE, part.last, header, part.len, spares))
            }
            Work::Read { .. } if stream.ord == 0 => return Err(VerbsError::BadRequest),
            &Work::Read { sink, stag, offset, .. } => {
                // The response is a tagged placement like any Write (RFC 5041 section 7.1).
                if sink.len > 0 {
                    verbs.regions.check(owner, sink, Access::RemoteWrite)?;
                }
                let segment = stream.read_request(sink, stag, offset, Some(stream.issued));
                return Ok((Progress::Reading, Some(segment)));
            }
            &Work::Immediate { data, solicited } => {
                let opcode = opcode::IMMEDIATE + u8::from(solicited);
                let msn = take_msn(&mut stream.our_msns.send);
                let mut segment = DdpSegment::whole(opcode, queue::SEND, msn, &data.to_be_bytes());
                segment.ends = NonZeroU64::new(stream.issued);
                return Ok((Progress::Crossing, Some(segment)));
            }
            Work::Nop => return Ok((Progress::Over(CompletionStatus::Done), None)),
            Work::Register(registration) => {
                verbs.regions.register(owner, registration)?;
                return Ok((Progress::Over(CompletionStatus::Done), None));
            }
            Work::Bind(bind) => {
                verbs.regions.bind(owner, bind)?;
                return Ok((Progress::Over(CompletionStatus::Done), None));
            }
            Work::Invalidate(stag) => {
                verbs.regions.invalidate(owner, *stag)?;
                return Ok((Progress::Over(CompletionStatus::Done), None));
            }
            Work::Malformed => return Err(VerbsError::BadRequest),
        };
        verbs.gather(payload, done, segment.payload(part.len), env)?;
        if !part.last {
            return Ok((Progress::Issuing(done + part.len as u32), Some(segment)));
        }
        segment.ends = NonZeroU64::new(stream.issued);
        Ok((Progress::Crossing, Some(segment)))
    }
}

impl Stream {
    fn rtr(&mut self, rtr: Rtr) -> DdpSegment {
        let Sge { stag, offset, .. } = RTR_TARGET;
        match rtr {
            Rtr::Send => {
                DdpSegment::whole(opcode::SEND, queue::SEND, take_msn(&mut self.our_msns.send), &[])
            }
            Rtr::Write => DdpSegment::new(
                opcode::WRITE,
                true,
                Tagged { stag, offset },
                0,
                &mut Spares::default(),
            ),
            Rtr::Read => self.read_request(RTR_TARGET, stag, offset, None),
        }
    }

    fn read_request(
        &mut self,
        sink: Sge,
        stag: Stag,
        offset: u64,
        request: Option<u64>,
    ) -> DdpSegment {
        self.reads.push_back(OutstandingRead { rest: sink, request });
        let body = ReadRequest {
            stag,
            offset,
            len: sink.len,
            sink_stag: sink.stag,
            sink_offset: sink.offset,
        };
        let msn = take_msn(&mut self.our_msns.read);
        DdpSegment::whole(opcode::READ_REQUEST, queue::READ, msn, &body.to_vec())
    }

    /// Whether a fence or the ORD holds back `request`, which has `earlier` requests before it.
    fn must_wait(&self, request: &SendRequest, earlier: usize) -> bool {
        let is_read = matches!(request.work, Work::Read { .. });
        (request.local_fence && earlier > 0)
            || (request.read_fence && !self.reads.is_empty())
            || (is_read && self.reads.len() >= self.ord.max(1))
    }
}

/// The share of a message that one segment carries.
#[derive(Clone, Copy)]
struct Part {
    len: usize,
    last: bool,
}

impl Part {
    /// At most `room` bytes of `payload`, behind the first `done`.
    fn next(payload: &Payload, done: u32, room: usize) -> Result<Part, VerbsError> {
        let size = u32::try_from(payload.size()).map_err(|_| VerbsError::TooLong)?;
        let left = (size - done) as usize;
        Ok(Part { len: left.min(room), last: left <= room })
    }
}

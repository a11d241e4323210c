//! From work requests and the peer's Reads to DDP segments.

use super::{OutstandingRead, Resources, Stream};
use crate::ddp::{Control, ReadRequest, Tagged, Untagged, VERSION, opcode, queue};
use crate::layout::Layout;
use crate::mpa::{LENGTH_FIELD, Rtr, Spares};
use crate::qp::{self, Payload, Progress, Status, Work};
use crate::region::{Access, Owner, Regions, Sge};
use crate::terminate::{Cause, Site};
use crate::{Env, Stag};
use bytes::BytesMut;

/// What ready-to-receive messages name. Some cards refuse STag 0 even at length 0.
const RTR_TARGET: Sge = Sge { stag: Stag(1), offset: 1, len: 0 };

/// A DDP segment in a buffer for [`Framer::frame`](crate::mpa::Framer::frame).
#[derive(Debug)]
pub(crate) struct Segment {
    pub buffer: BytesMut,
    /// The request that is done once this segment is acknowledged.
    pub ends: Option<u64>,
}

impl Segment {
    /// The caller fills all of the payload.
    fn new<H: Layout>(
        opcode: u8,
        last: bool,
        header: H,
        payload: usize,
        spares: &mut Spares,
    ) -> Segment {
        let mut buffer = spares.buffer(H::SIZE + payload);
        buffer[LENGTH_FIELD..][..H::SIZE].fill(0);
        let tagged = matches!(opcode, opcode::WRITE | opcode::READ_RESPONSE);
        Control { tagged, last, ddp_version: VERSION, rdmap_version: VERSION, opcode }
            .store(&mut buffer[LENGTH_FIELD..]);
        header.store(&mut buffer[LENGTH_FIELD..]);
        Segment { buffer, ends: None }
    }

    fn whole(opcode: u8, queue: u32, msn: u32, payload: &[u8]) -> Segment {
        let mut segment = Segment::new(
            opcode,
            true,
            Untagged { queue, msn, ..Untagged::zero() },
            payload.len(),
            &mut Spares::default(),
        );
        segment.payload(payload.len()).copy_from_slice(payload);
        segment
    }

    fn payload(&mut self, len: usize) -> &mut [u8] {
        let start = self.buffer.len() - len;
        &mut self.buffer[start..]
    }
}

pub(crate) fn terminate_segment(payload: &[u8]) -> Segment {
    Segment::whole(opcode::TERMINATE, queue::TERMINATE, 1, payload)
}

fn take_msn(msn: &mut u32) -> u32 {
    std::mem::replace(msn, msn.wrapping_add(1))
}

impl Stream {
    pub fn next_segment(&mut self, res: &mut Resources, env: &mut Env) -> Option<Segment> {
        if self.halted || self.awaits_first {
            return None;
        }
        if let Some(rtr) = self.rtr_to_send.take() {
            return Some(self.rtr(rtr));
        }
        if !self.responding || self.responses.is_empty() {
            self.responding = false;
            if let Some(segment) = self.issue(res, env) {
                return Some(segment);
            }
        }
        self.respond(res, env)
    }

    fn rtr(&mut self, rtr: Rtr) -> Segment {
        let Sge { stag, offset, .. } = RTR_TARGET;
        match rtr {
            Rtr::Send => {
                Segment::whole(opcode::SEND, queue::SEND, take_msn(&mut self.send_msn), &[])
            }
            Rtr::Write => Segment::new(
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
    ) -> Segment {
        self.reads.push_back(OutstandingRead { rest: sink, request });
        let body = ReadRequest {
            stag,
            offset,
            len: sink.len,
            sink_stag: sink.stag,
            sink_offset: sink.offset,
        };
        Segment::whole(
            opcode::READ_REQUEST,
            queue::READ,
            take_msn(&mut self.read_msn),
            &body.to_vec(),
        )
    }

    fn respond(&mut self, res: &mut Resources, env: &mut Env) -> Option<Segment> {
        let read = self.responses.front_mut()?;
        let len = read.len.min((self.max_ulpdu - Tagged::SIZE) as u32);
        let header = Tagged { stag: read.sink_stag, offset: read.sink_offset };
        let mut segment =
            Segment::new(opcode::READ_RESPONSE, len == read.len, header, len as usize, res.spares);
        let source = Sge { stag: read.stag, offset: read.offset, len };
        if let Err(cause) = res.regions.read(
            res.qp.owner,
            source,
            Access::RemoteRead,
            segment.payload(len as usize),
            env,
        ) {
            self.fail(Site::ReadRequest, cause, &[], res);
            return None;
        }
        read.len -= len;
        read.offset = read.offset.wrapping_add(len.into());
        read.sink_offset = read.sink_offset.wrapping_add(len.into());
        self.responding = read.len > 0;
        if !self.responding {
            self.responses.pop_front();
        }
        Some(segment)
    }

    /// The next segment of the send queue. Requests that send nothing are done on the way.
    fn issue(&mut self, res: &mut Resources, env: &mut Env) -> Option<Segment> {
        loop {
            let index = (self.issued - self.retired) as usize;
            let posted = res.qp.sq.get_mut(index)?;
            let Progress::Issuing(done) = posted.progress else { return None };
            let request = &posted.request;
            let fenced =
                request.local_fence && index > 0 || request.read_fence && !self.reads.is_empty();
            let over_ord =
                matches!(request.work, Work::Read { .. }) && self.reads.len() >= self.ord.max(1);
            if fenced || over_ord {
                return None;
            }
            let (progress, segment) =
                match self.step(&request.work, done, res.qp.owner, res.regions, res.spares, env) {
                    Ok(step) => step,
                    Err(cause) => {
                        // It stays the next to issue, so that nothing behind it starts.
                        posted.progress = Progress::Over(Status::Failed(cause));
                        return None;
                    }
                };
            posted.progress = progress;
            if !matches!(progress, Progress::Issuing(_)) {
                self.issued += 1;
                self.responding = segment.is_some();
            }
            if segment.is_some() {
                return segment;
            }
        }
    }

    fn step(
        &mut self,
        work: &Work,
        done: u32,
        owner: Owner,
        regions: &mut Regions,
        spares: &mut Spares,
        env: &mut Env,
    ) -> Result<(Progress, Option<Segment>), Cause> {
        let local =
            |result: Result<(), Cause>| result.map(|()| (Progress::Over(Status::Done), None));
        let (payload, header_size) = match work {
            Work::Send { payload, .. } => (payload, Untagged::SIZE),
            Work::Write { payload, .. } => (payload, Tagged::SIZE),
            Work::Read { .. } if self.ord == 0 => return Err(Cause::BadRequest),
            &Work::Read { sink, stag, offset, .. } => {
                if sink.len > 0 {
                    regions.check(owner, sink, Access::LocalWrite)?;
                }
                return Ok((
                    Progress::Reading,
                    Some(self.read_request(sink, stag, offset, Some(self.issued))),
                ));
            }
            Work::Register(registration) => return local(regions.register(owner, registration)),
            Work::Invalidate(stag) => return local(regions.invalidate(owner, *stag)),
            Work::Malformed => return Err(Cause::BadRequest),
        };
        let left = u32::try_from(payload.size()).map_err(|_| Cause::TooLong)? - done;
        let len = (left as usize).min(self.max_ulpdu - header_size);
        let last = len == left as usize;
        let mut segment = match *work {
            Work::Write { stag, offset, .. } => Segment::new(
                opcode::WRITE,
                last,
                Tagged { stag, offset: offset.wrapping_add(done.into()) },
                len,
                spares,
            ),
            Work::Send { solicited, invalidate, .. } => {
                let opcode = opcode::for_send(solicited, invalidate.is_some());
                let header = Untagged {
                    stag: invalidate.unwrap_or_default(),
                    offset: done,
                    msn: self.send_msn,
                    queue: queue::SEND,
                };
                self.send_msn = self.send_msn.wrapping_add(last.into());
                Segment::new(opcode, last, header, len, spares)
            }
            _ => return Err(Cause::BadRequest),
        };
        gather(payload, done, segment.payload(len), owner, regions, env)?;
        segment.ends = last.then_some(self.issued);
        Ok((
            if last { Progress::Crossing } else { Progress::Issuing(done + len as u32) },
            Some(segment),
        ))
    }
}

fn gather(
    payload: &Payload,
    done: u32,
    into: &mut [u8],
    owner: Owner,
    regions: &Regions,
    env: &mut Env,
) -> Result<(), Cause> {
    match payload {
        Payload::Inline(bytes) => into.copy_from_slice(&bytes[done as usize..][..into.len()]),
        Payload::Gather(sges) => {
            // A request that is bound to fail sends nothing.
            for sge in sges.iter().filter(|sge| done == 0 && sge.len > 0) {
                regions.check(owner, *sge, Access::LocalRead)?;
            }
            for (sge, part) in qp::slice(sges, done.into(), into.len()) {
                regions.read(owner, sge, Access::LocalRead, &mut into[part], env)?;
            }
        }
    }
    Ok(())
}

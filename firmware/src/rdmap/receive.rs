//! Checks and places the peer's DDP segments (RFC 5041 section 7.1, RFC 5040 section 7.2).

use super::{Resources, Stream};
use crate::Env;
use crate::ddp::{
    Control, ReadRequest, Tagged, TerminateControl, Untagged, VERSION, opcode, queue,
};
use crate::engine::Event;
use crate::layout::Layout;
use crate::mpa::{Rtr, Ulpdu};
use crate::qp::{self, Op, Progress, Status, Work};
use crate::region::{Access, Sge};
use crate::terminate::{Cause, Code, Site};

type Outcome = Result<(), (Site, Cause)>;

/// Cards from before the RFCs write version 0 in both headers.
fn is_known(version: u8) -> bool {
    version <= VERSION
}

/// The kind of ready-to-receive message that a segment could be.
fn as_rtr(control: Control, bytes: &[u8]) -> Option<Rtr> {
    match control.opcode {
        opcode::WRITE if bytes.len() == Tagged::SIZE => Some(Rtr::Write),
        opcode::SEND if bytes.len() == Untagged::SIZE => Some(Rtr::Send),
        opcode::READ_REQUEST => {
            (ReadRequest::parse(bytes.get(Untagged::SIZE..)?)?.len == 0).then_some(Rtr::Read)
        }
        _ => None,
    }
}

impl Stream {
    pub fn receive(&mut self, ulpdu: &Ulpdu, res: &mut Resources, env: &mut Env) {
        if self.halted {
            return;
        }
        self.awaits_first = false;
        if !ulpdu.is_crc_good() {
            self.fail(Site::Stream, Cause::Crc, &[], res);
        } else if !ulpdu.markers_good {
            self.fail(Site::Stream, Cause::Marker, &[], res);
        } else if let Err((site, cause)) = self.dispatch(&ulpdu.bytes, res, env) {
            self.fail(site, cause, &ulpdu.bytes, res);
        }
    }

    fn dispatch(&mut self, bytes: &[u8], res: &mut Resources, env: &mut Env) -> Outcome {
        let control = Control::parse(bytes).ok_or((Site::Stream, Cause::Length))?;
        let site = match (control.tagged, control.opcode) {
            (true, opcode::WRITE) => Site::Write,
            (true, opcode::READ_RESPONSE) => Site::ReadResponse,
            (false, opcode::READ_REQUEST) => Site::ReadRequest,
            (false, opcode::SEND..=opcode::SEND_SOLICITED_INVALIDATE) => Site::Send,
            (false, opcode::TERMINATE) => {
                self.terminated(bytes, res);
                return Ok(());
            }
            _ => return Err((Site::Stream, Cause::Opcode)),
        };
        let blame = |cause| (site, cause);
        if !is_known(control.ddp_version) {
            return Err(blame(Cause::DdpVersion));
        }
        if !is_known(control.rdmap_version) {
            return Err(blame(Cause::RdmapVersion));
        }
        let rtr = match self.expected_rtr.take() {
            Some(agreed) => Some(
                as_rtr(control, bytes)
                    .filter(|&rtr| agreed.allows(rtr))
                    .ok_or(blame(Cause::WrongRtr))?,
            ),
            None => None,
        };
        if control.tagged {
            let (header, payload) = Tagged::split(bytes).ok_or(blame(Cause::Length))?;
            let target =
                Sge { stag: header.stag, offset: header.offset, len: payload.len() as u32 };
            return match site {
                Site::Write => {
                    res.regions.write(res.qp.owner, target, Access::RemoteWrite, payload, env)
                }
                _ => self.place_response(target, control.last, payload, res, env),
            }
            .map_err(blame);
        }
        let (header, payload) = Untagged::split(bytes).ok_or(blame(Cause::Length))?;
        let (queue, msn, offset) = match site {
            Site::Send => (queue::SEND, &mut self.peer_send_msn, self.placed),
            _ => (queue::READ, &mut self.peer_read_msn, 0),
        };
        for (good, cause) in [
            (header.queue == queue, Cause::QueueNumber),
            (header.msn == *msn, Cause::Msn),
            (header.offset == offset, Cause::MessageOffset),
        ] {
            good.then_some(()).ok_or(blame(cause))?;
        }
        *msn = msn.wrapping_add(control.last.into());
        match site {
            Site::Send if rtr.is_some() => Ok(()),
            Site::Send => self.place_send(control, header, payload, res, env),
            _ => self.queue_response(payload, res).map_err(blame),
        }
    }

    fn terminated(&mut self, bytes: &[u8], res: &mut Resources) {
        let control = bytes.get(Untagged::SIZE..).and_then(TerminateControl::parse);
        let code = control.map_or(Code::default(), |c| Code {
            layer: c.layer,
            kind: c.r#type,
            code: c.code,
        });
        self.halted = true;
        res.events.push_back(Event::Terminated { conn: self.conn, code });
    }

    fn queue_response(&mut self, payload: &[u8], res: &Resources) -> Result<(), Cause> {
        let read = ReadRequest::parse(payload).ok_or(Cause::Length)?;
        // iw_cxgb4 opens with an empty Read even where no IRD was agreed, so one of those is free.
        let free = read.len == 0 || self.responses.front().is_some_and(|first| first.len == 0);
        if self.responses.len() >= self.ird + usize::from(free) {
            return Err(Cause::IrdExceeded);
        }
        if read.len > 0 {
            let source = Sge { stag: read.stag, offset: read.offset, len: read.len };
            res.regions.check(res.qp.owner, source, Access::RemoteRead)?;
        }
        self.responses.push_back(read);
        Ok(())
    }

    fn place_response(
        &mut self,
        target: Sge,
        last: bool,
        payload: &[u8],
        res: &mut Resources,
        env: &mut Env,
    ) -> Result<(), Cause> {
        let read = self.reads.front_mut().ok_or(Cause::Opcode)?;
        let rest = &mut read.rest;
        if target.len > 0 && target.stag != rest.stag {
            return Err(Cause::InvalidStag);
        }
        if target.len > 0 && target.offset != rest.offset
            || target.len > rest.len
            || last && target.len < rest.len
        {
            return Err(Cause::OutOfBounds);
        }
        res.regions.write(res.qp.owner, target, Access::LocalWrite, payload, env)?;
        (rest.offset, rest.len) =
            (rest.offset.wrapping_add(target.len.into()), rest.len - target.len);
        let Some(request) = self.reads.pop_front_if(|_| last).and_then(|read| read.request) else {
            return Ok(());
        };
        let result = match res
            .qp
            .sq
            .get((request - self.retired) as usize)
            .map(|posted| &posted.request.work)
        {
            Some(Work::Read { sink, invalidate: true, .. }) => {
                res.regions.invalidate(res.qp.owner, sink.stag)
            }
            _ => Ok(()),
        };
        self.set_progress(
            res.qp,
            request,
            Progress::Over(result.map_or_else(Status::Failed, |()| Status::Done)),
        );
        Ok(())
    }

    fn place_send(
        &mut self,
        control: Control,
        header: Untagged,
        payload: &[u8],
        res: &mut Resources,
        env: &mut Env,
    ) -> Outcome {
        if res.qp.rq.is_empty() {
            let shared = res.qp.srq.and_then(|srq| res.srqs.get_mut(&srq)?.receives.pop_front());
            res.qp.rq.push_back(shared.ok_or((Site::Send, Cause::NoReceive))?);
        }
        if let Err((site, cause)) = self.scatter(payload, res, env) {
            res.events.extend(res.qp.fail_receive(Status::Failed(cause)).map(Event::Completion));
            return Err((site, cause));
        }
        if !control.last {
            return Ok(());
        }
        let (solicited, invalidates) = opcode::send_flags(control.opcode);
        let invalidated = invalidates.then_some(header.stag);
        if let Some(stag) = invalidated {
            res.regions
                .invalidate(res.qp.owner, stag)
                .map_err(|_| (Site::Send, Cause::CannotInvalidate))?;
        }
        let (op, len) = (Op::Receive { solicited, invalidated }, std::mem::take(&mut self.placed));
        res.events.extend(res.qp.complete_receive(op, Status::Done, len).map(Event::Completion));
        Ok(())
    }

    fn scatter(&mut self, payload: &[u8], res: &Resources, env: &mut Env) -> Outcome {
        let sges = &res.qp.rq[0].sges;
        let mut owner = res.qp.owner;
        if let Some(pd) = res.qp.srq.and_then(|srq| res.srqs.get(&srq)?.pd) {
            owner.pd = pd;
        }
        let end = self
            .placed
            .checked_add(payload.len() as u32)
            .filter(|&end| u64::from(end) <= qp::total(sges));
        let start = std::mem::replace(&mut self.placed, end.ok_or((Site::Send, Cause::TooLong))?);
        for (sge, part) in qp::slice(sges, start.into(), payload.len()) {
            let written = res.regions.write(owner, sge, Access::LocalWrite, &payload[part], env);
            written.map_err(|cause| (Site::Local, cause))?;
        }
        Ok(())
    }
}

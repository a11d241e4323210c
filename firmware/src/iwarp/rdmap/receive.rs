//! Checks and places the peer's DDP segments (RFC 5041 section 7.1, RFC 5040 section 7.2).

use super::{Activity, Bound, OutstandingRead, PeerRead, Progress};
use crate::intervention::TerminateCode;
use crate::iwarp::ddp::{
    Control, ReadRequest, Tagged, TerminateControl, Untagged, VERSION, opcode, queue,
};
use crate::iwarp::event::EngineEvent;
use crate::iwarp::mpa::{Rtr, Ulpdu};
use crate::iwarp::terminate::{self, Cause, ProtocolError, Site};
use crate::layout::Layout;
use crate::verbs::{Access, CompletionStatus, Op, Sge, VerbsError, Work};
use crate::{Env, Stag};

/// Cards from before the RFCs write version 0 in both headers.
fn is_known(version: u8) -> bool {
    version <= VERSION
}

/// The kind of ready-to-receive message that a segment could be.
fn as_rtr(control: Control, bytes: &[u8]) -> Option<Rtr> {
    let payload = bytes.get(control.header_size()..)?;
    match control.opcode {
        opcode::WRITE if payload.is_empty() => Some(Rtr::Write),
        opcode::SEND if payload.is_empty() => Some(Rtr::Send),
        opcode::READ_REQUEST if ReadRequest::parse(payload)?.len == 0 => Some(Rtr::Read),
        _ => None,
    }
}

/// Holds an untagged header to what must come next.
fn check_untagged(header: Untagged, queue: u32, msn: u32, offset: u32) -> Result<(), Cause> {
    if header.queue != queue {
        return Err(Cause::QueueNumber);
    }
    if header.msn != msn {
        return Err(Cause::Msn);
    }
    if header.offset != offset {
        return Err(Cause::MessageOffset);
    }
    Ok(())
}

impl Bound<'_> {
    pub fn receive(&mut self, ulpdu: &Ulpdu, env: &mut Env) {
        match self.stream.activity {
            Activity::Halted(_) => return,
            Activity::AwaitingFirst => self.stream.activity = Activity::Running,
            Activity::Running => {}
        }
        if !ulpdu.is_crc_good() {
            self.fail(Site::Stream.error(Cause::Crc), &[]);
        } else if !ulpdu.markers_good {
            self.fail(Site::Stream.error(Cause::Marker), &[]);
        } else if let Err(error) = self.dispatch(&ulpdu.bytes, env) {
            self.fail(error, &ulpdu.bytes);
        }
    }

    fn dispatch(&mut self, bytes: &[u8], env: &mut Env) -> Result<(), ProtocolError> {
        let control = Control::parse(bytes).ok_or(Site::Stream.error(Cause::Length))?;
        let site = match (control.tagged, control.opcode) {
            (true, opcode::WRITE) => Site::Write,
            (true, opcode::READ_RESPONSE) => Site::ReadResponse,
            (false, opcode::READ_REQUEST) => Site::ReadRequest,
            (false, opcode::SEND..=opcode::SEND_SOLICITED_INVALIDATE) => Site::Send,
            (false, opcode::TERMINATE) => Site::Stream,
            (false, opcode::IMMEDIATE | opcode::IMMEDIATE_SOLICITED)
                if self.stream.takes_immediate =>
            {
                Site::Send
            }
            (_, ..=opcode::TERMINATE) => return Err(Site::Stream.error(Cause::TaggedFlag)),
            _ => return Err(Site::Stream.error(Cause::Opcode)),
        };
        if !is_known(control.ddp_version) {
            return Err(site.error(Cause::DdpVersion));
        }
        if !is_known(control.rdmap_version) {
            return Err(site.error(Cause::RdmapVersion));
        }
        if control.opcode == opcode::TERMINATE {
            return self.terminated(bytes).map_err(|cause| site.error(cause));
        }
        let expected_rtr = self.stream.expected_rtr.take();
        if let Some(agreed) = expected_rtr
            && !as_rtr(control, bytes).is_some_and(|rtr| agreed.allows(rtr))
        {
            return Err(site.error(Cause::WrongRtr));
        }
        let placed = match site {
            Site::Write => self.place_write(control, bytes, env),
            Site::ReadResponse => self.place_response(control, bytes, env),
            Site::ReadRequest => self.queue_response(control, bytes),
            _ if control.opcode >= opcode::IMMEDIATE => self.receive_immediate(control, bytes, env),
            _ => return self.receive_send(control, bytes, expected_rtr.is_some(), env),
        };
        placed.map_err(|cause| site.error(cause))
    }

    fn terminated(&mut self, bytes: &[u8]) -> Result<(), Cause> {
        let (header, payload) = Untagged::split(bytes).ok_or(Cause::Length)?;
        check_untagged(header, queue::TERMINATE, 1, 0)?;
        let control = TerminateControl::parse(payload).ok_or(Cause::Length)?;
        let code = TerminateCode { layer: control.layer, kind: control.r#type, code: control.code };
        self.stream.halt();
        let (conn, quote) = (self.stream.conn, terminate::quote(bytes));
        self.common.events.push_back(EngineEvent::Terminated { conn, code, quote });
        Ok(())
    }

    fn place_write(&mut self, control: Control, bytes: &[u8], env: &mut Env) -> Result<(), Cause> {
        let (target, payload) = split_tagged(bytes)?;
        self.stream.writing = self.stream.writing.wrapping_add(target.len);
        if control.last {
            self.stream.written = std::mem::take(&mut self.stream.writing);
        }
        Ok(self.verbs.regions.write(
            self.verbs.qp.owner,
            target,
            Access::RemoteWrite,
            payload,
            env,
        )?)
    }

    fn queue_response(&mut self, control: Control, bytes: &[u8]) -> Result<(), Cause> {
        let stream = &mut *self.stream;
        let (header, payload) = Untagged::split(bytes).ok_or(Cause::Length)?;
        check_untagged(header, queue::READ, stream.peer_msns.read, 0)?;
        stream.peer_msns.read = header.msn.wrapping_add(1);
        let read = ReadRequest::parse(payload).ok_or(Cause::Length)?;
        if payload.len() > ReadRequest::SIZE {
            return Err(VerbsError::TooLong.into());
        }
        if !control.last {
            return Err(Cause::Length);
        }
        // iw_cxgb4 opens with an empty Read even where no IRD was agreed, so one of those is free.
        let free =
            read.len == 0 || stream.responses.front().is_some_and(|first| first.rest.len == 0);
        if stream.responses.len() >= stream.ird + usize::from(free) {
            return Err(Cause::IrdExceeded);
        }
        if read.len > 0 {
            let source = Sge { stag: read.stag, offset: read.offset, len: read.len };
            self.verbs.regions.check(self.verbs.qp.owner, source, Access::RemoteRead)?;
        }
        stream.responses.push_back(PeerRead { msn: header.msn, rest: read });
        Ok(())
    }

    fn place_response(
        &mut self,
        control: Control,
        bytes: &[u8],
        env: &mut Env,
    ) -> Result<(), Cause> {
        let (target, payload) = split_tagged(bytes)?;
        let read = self.stream.reads.front_mut().ok_or(Cause::Opcode)?;
        let rest = &mut read.rest;
        if target.len > 0 && target.stag != rest.stag {
            return Err(VerbsError::InvalidStag.into());
        }
        let misplaced = target.len > 0 && target.offset != rest.offset;
        let ends_early = control.last && target.len < rest.len;
        if misplaced || ends_early || target.len > rest.len {
            return Err(VerbsError::OutOfBounds.into());
        }
        self.verbs.regions.write(self.verbs.qp.owner, target, Access::RemoteWrite, payload, env)?;
        rest.offset = rest.offset.wrapping_add(target.len.into());
        rest.len -= target.len;
        if control.last
            && let Some(OutstandingRead { request: Some(request), .. }) =
                self.stream.reads.pop_front()
        {
            self.finish_read(request);
        }
        Ok(())
    }

    fn finish_read(&mut self, request: u64) {
        let mut status = CompletionStatus::Done;
        if let Some(posted) = self.verbs.qp.sq.get(self.index_of(request))
            && let Work::Read { sink, invalidate: true, .. } = posted.work
            && let Err(cause) = self.verbs.regions.invalidate(self.verbs.qp.owner, sink.stag)
        {
            status = CompletionStatus::Failed(cause);
        }
        self.set_progress(request, Progress::Over(status));
    }

    /// A ready-to-receive message takes a sequence number, but no receive.
    fn receive_send(
        &mut self,
        control: Control,
        bytes: &[u8],
        is_rtr: bool,
        env: &mut Env,
    ) -> Result<(), ProtocolError> {
        let (header, payload) = Untagged::split(bytes).ok_or(Site::Send.error(Cause::Length))?;
        check_untagged(header, queue::SEND, self.stream.peer_msns.send, self.stream.placed)
            .map_err(|cause| Site::Send.error(cause))?;
        self.stream.peer_msns.send = header.msn.wrapping_add(control.last.into());
        if is_rtr {
            return Ok(());
        }
        self.verbs.claim_receive(env).map_err(|error| Site::Send.error(error))?;
        if let Err(error) = self.verbs.scatter(self.stream.placed, payload, env) {
            let failed = self.verbs.qp.fail_receive(CompletionStatus::Failed(error));
            self.common.events.extend(failed.map(EngineEvent::Completion));
            // The length is the peer's doing, and all else our own receive's.
            return Err(
                if error == VerbsError::TooLong { Site::Send } else { Site::Local }.error(error)
            );
        }
        self.stream.placed += payload.len() as u32;
        if control.last { self.finish_send(control, header.stag) } else { Ok(()) }
    }

    /// Immediate data take a receive, and leave its memory alone.
    fn receive_immediate(
        &mut self,
        control: Control,
        bytes: &[u8],
        env: &mut Env,
    ) -> Result<(), Cause> {
        let (header, payload) = Untagged::split(bytes).ok_or(Cause::Length)?;
        check_untagged(header, queue::SEND, self.stream.peer_msns.send, 0)?;
        if self.stream.placed > 0 {
            return Err(Cause::MessageOffset);
        }
        let data = payload.try_into().ok().filter(|_| control.last).ok_or(Cause::Length)?;
        self.stream.peer_msns.send = header.msn.wrapping_add(1);
        self.verbs.claim_receive(env)?;
        let solicited = control.opcode == opcode::IMMEDIATE_SOLICITED;
        let op = Op::Immediate { data: u64::from_be_bytes(data), solicited };
        let len = std::mem::take(&mut self.stream.written);
        let completion = self.verbs.qp.complete_receive(op, CompletionStatus::Done, len);
        self.common.events.extend(completion.map(EngineEvent::Completion));
        Ok(())
    }

    fn finish_send(&mut self, control: Control, stag: Stag) -> Result<(), ProtocolError> {
        let (solicited, invalidates) = opcode::send_flags(control.opcode);
        if invalidates && let Err(cause) = self.verbs.regions.invalidate(self.verbs.qp.owner, stag)
        {
            return Err(Site::Send.error(cause));
        }
        let op = Op::Receive { solicited, invalidated: invalidates.then_some(stag) };
        let len = std::mem::take(&mut self.stream.placed);
        let completion = self.verbs.qp.complete_receive(op, CompletionStatus::Done, len);
        self.common.events.extend(completion.map(EngineEvent::Completion));
        Ok(())
    }
}

/// Where a tagged segment's payload is to go, and that payload.
fn split_tagged(bytes: &[u8]) -> Result<(Sge, &[u8]), Cause> {
    let (header, payload) = Tagged::split(bytes).ok_or(Cause::Length)?;
    Ok((Sge { stag: header.stag, offset: header.offset, len: payload.len() as u32 }, payload))
}

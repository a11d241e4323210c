//! CQs, QPs and shared receive queues: posting, completing and flushing.

use super::T5;
use super::memory::permissions;
use super::rings::{Consumer, Egress, seal, view};
use crate::verbs::{Completion, Cq, Error, Event, Result, Status};
use chelsio_t5::abi::ri::{self, Cqe, Data, Res, ResWr, RiSge, Wqe};
use chelsio_t5::abi::{Eq, Iq, formats};
use firmware::iwarp::ddp::opcode;
use firmware::layout::Layout;
use firmware::verbs::{Payload, RecvRequest, SendRequest, Sge, Work};
use firmware::{Map, Pd, QpId};
use std::collections::VecDeque;

const RES_RESET: u8 = 1;
const ENTRIES_OF_64: u32 = 2;

firmware::id! {
    pub struct Srq;
}

struct Outstanding {
    id: u64,
    wrid: u16,
    signalled: bool,
    is_read: bool,
}

pub struct Qp {
    pub pd: Pd,
    pub cq: Iq,
    pub sq: Egress,
    pub rq: Egress,
    pub srq: Option<Srq>,
    pub endpoint: Option<u32>,
    depth: usize,
    sends: VecDeque<Outstanding>,
    receives: VecDeque<u64>,
    last_wrid: u16,
    last_msn: u32,
    flushed: bool,
}

pub struct Shared {
    ring: Egress,
    posted: u32,
    /// The caller's ids, by their place in the card's table.
    receives: Map<u32, u64>,
}

fn resources(all: &[Res]) -> Vec<u8> {
    let mut bytes = ResWr { nres: all.len(), ..ResWr::zero() }.to_vec();
    bytes.truncate(ri::RES_START);
    for resource in all {
        let mut resource_bytes = resource.to_vec();
        formats::NOTIFIES_QUEUE.set(&mut resource_bytes, (resource.restype == ri::RES_CQ).into());
        bytes.extend(resource_bytes);
    }
    seal(ri::RES_WR, bytes)
}

fn describe(restype: u8, ring: &Egress) -> Res {
    Res { restype, id: ring.id.0, size: ring.slots + 1, addr: ring.address, ..Res::zero() }
}

fn list(sges: &[Sge]) -> Vec<u8> {
    let mut bytes = Data { op: ri::DATA_ISGL, nsge: sges.len(), immdlen: 0 }.to_vec();
    bytes.extend(
        sges.iter().flat_map(|sge| RiSge { stag: sge.stag, len: sge.len, to: sge.offset }.to_vec()),
    );
    bytes
}

fn inline(bytes: &[u8]) -> Vec<u8> {
    [&Data { op: ri::DATA_IMMD, nsge: 0, immdlen: bytes.len() }.to_vec(), bytes].concat()
}

fn with_payload(header: impl Layout, payload: &Payload) -> Vec<u8> {
    match payload {
        Payload::Inline(bytes) => [header.to_vec(), inline(bytes)].concat(),
        Payload::Gather(sges) => [header.to_vec(), list(sges)].concat(),
        _ => unimplemented!("a T5 has no such payload"),
    }
}

fn encode(request: &SendRequest, wrid: u16) -> Vec<u8> {
    let SendRequest { signalled: completion, read_fence, local_fence, .. } = *request;
    let mut wqe = Wqe { completion, read_fence, local_fence, wrid, ..Wqe::zero() };
    let (opcode, mut bytes) = match request.work {
        Work::Send { ref payload, solicited, invalidate } => {
            wqe.solicited = solicited;
            let sendop = opcode::SEND + u8::from(invalidate.is_some()) + 2 * u8::from(solicited);
            let (stag_inv, plen) = (invalidate.unwrap_or_default(), payload.size() as u32);
            (ri::SEND_WR, with_payload(ri::SendWr { sendop, stag_inv, plen }, payload))
        }
        Work::Write { ref payload, stag, offset } => {
            let header =
                ri::WriteWr { plen: payload.size() as u32, stag_sink: stag, to_sink: offset };
            (ri::WRITE_WR, with_payload(header, payload))
        }
        Work::Read { sink, stag, offset, invalidate } => {
            (wqe.completion, wqe.read_invalidate) = (false, invalidate);
            let Sge { stag: stag_sink, offset: to_sink, len: plen } = sink;
            (
                ri::READ_WR,
                ri::ReadWr { stag_sink, to_sink, plen, stag_src: stag, to_src: offset }.to_vec(),
            )
        }
        Work::Register(ref new) => {
            let header = ri::FrNsmrWr {
                pgsz_shift: new.page_shift - ri::SMALLEST_PAGE_SHIFT,
                mem_perms: permissions(new.rights),
                stag: new.stag,
                len: new.len,
                va: new.base,
            };
            let pages = new.pages.iter().flat_map(|page| page.to_be_bytes()).collect();
            let mut bytes = with_payload(header, &Payload::Inline(pages));
            ri::AddressType { va_based: true }.store(&mut bytes);
            (ri::FR_NSMR_WR, bytes)
        }
        Work::Invalidate(stag_inv) => (ri::INV_LSTAG_WR, ri::InvLstagWr { stag_inv }.to_vec()),
        Work::Malformed => (0xff, vec![0; 16]),
        _ => unimplemented!("a T5 has no such request"),
    };
    wqe.store(&mut bytes);
    seal(opcode, bytes)
}

fn encode_receive(request: &RecvRequest) -> Vec<u8> {
    seal(ri::RECV_WR, [Wqe::zero().to_vec(), list(&request.sges)].concat())
}

impl T5 {
    fn new_ring(&mut self, slots: u32) -> Egress {
        Egress::new(&mut *self.bus, Eq(self.queue_ids.take(1) as u32), slots)
    }

    fn free_ring(&mut self, id: u32, address: u64) {
        self.queue_ids.give_back(id.into());
        self.bus.free(address);
    }

    pub(super) fn make_cq(&mut self, entries: u32) -> Result<Cq> {
        let mut ring =
            Consumer::new(&mut *self.bus, Iq(self.queue_ids.take(1) as u32), entries + 1);
        self.call(resources(&[Res {
            restype: ri::RES_CQ,
            id: ring.id.0,
            iqandstindex: self.messages.ring.id,
            iqesize: ENTRIES_OF_64,
            size: ring.entries + 1,
            addr: ring.address,
            ..Res::zero()
        }]))?;
        ring.arm(&mut *self.bus);
        let id = ring.id;
        self.cqs.insert(id, ring);
        Ok(Cq(id.0))
    }

    pub(super) fn drop_cq(&mut self, id: Iq) -> Result {
        self.call(resources(&[Res {
            restype: ri::RES_CQ,
            op: RES_RESET,
            id: id.0,
            ..Res::zero()
        }]))?;
        let ring = self.cqs.swap_remove(&id).expect("a CQ that the card knew");
        self.free_ring(id.0, ring.address);
        Ok(())
    }

    pub fn make_qp(&mut self, pd: Pd, cq: Cq, depth: u32, srq: Option<Srq>) -> Result<QpId> {
        let (sq, rq) = (self.new_ring(depth * ri::SQ_SLOTS), self.new_ring(depth * ri::RQ_SLOTS));
        let both = [describe(ri::RES_SQ, &sq), describe(ri::RES_RQ, &rq)];
        self.call(resources(&both[..if srq.is_some() { 1 } else { 2 }]))?;
        let (endpoint, sends, receives, last_wrid, last_msn, flushed) = Default::default();
        let (cq, depth) = (Iq(cq.0), depth as usize);
        let qp = Qp {
            pd,
            cq,
            sq,
            rq,
            srq,
            endpoint,
            depth,
            sends,
            receives,
            last_wrid,
            last_msn,
            flushed,
        };
        self.qps.insert(QpId(sq.id.0), qp);
        Ok(QpId(sq.id.0))
    }

    /// The card is not told.
    pub(super) fn drop_qp(&mut self, id: QpId) {
        let qp = self.qps.swap_remove(&id).expect("a QP");
        [qp.sq, qp.rq].into_iter().for_each(|ring| self.free_ring(ring.id.0, ring.address));
    }

    pub fn send_ring(&self, qp: QpId) -> Egress {
        self.qps[&qp].sq
    }

    pub fn create_srq(&mut self, depth: u32) -> Result<Srq> {
        self.create_srq_in(crate::verbs::PD, depth)
    }

    pub fn create_srq_in(&mut self, pdid: Pd, depth: u32) -> Result<Srq> {
        let id = (0..).map(Srq).find(|id| !self.srqs.contains_key(id)).expect("a free number");
        let ring = self.new_ring(depth * ri::RQ_SLOTS);
        self.call(resources(&[Res { srqid: id.0, pdid, ..describe(ri::RES_SRQ, &ring) }]))?;
        self.srqs.insert(id, Shared { ring, posted: 0, receives: Map::default() });
        Ok(id)
    }

    pub fn destroy_srq(&mut self, id: Srq) -> Result {
        let ring = self.srqs[&id].ring;
        self.call(resources(&[Res {
            op: RES_RESET,
            srqid: id.0,
            ..describe(ri::RES_SRQ, &ring)
        }]))?;
        self.srqs.swap_remove(&id);
        self.free_ring(ring.id.0, ring.address);
        Ok(())
    }

    pub fn post_shared(&mut self, id: Srq, request: RecvRequest) -> Result {
        let srq = &mut self.srqs[&id];
        let place = srq.posted % (srq.ring.slots / ri::RQ_SLOTS);
        if srq.receives.contains_key(&place) {
            return Err(Error::QueueFull);
        }
        srq.receives.insert(place, request.id);
        srq.posted += 1;
        srq.ring.push(&mut *self.bus, &encode_receive(&request));
        Ok(())
    }

    fn with_room(qps: &mut Map<QpId, Qp>, id: QpId, used: fn(&Qp) -> usize) -> Result<&mut Qp> {
        match &mut qps[&id] {
            qp if qp.flushed => Err(Error::Gone),
            qp if used(qp) >= qp.depth => Err(Error::QueueFull),
            qp => Ok(qp),
        }
    }

    pub(super) fn queue_send(&mut self, id: QpId, request: SendRequest) -> Result {
        let qp = Self::with_room(&mut self.qps, id, |qp| qp.sends.len())?;
        qp.last_wrid = qp.last_wrid.wrapping_add(1);
        let (wrid, is_read) = (qp.last_wrid, matches!(request.work, Work::Read { .. }));
        qp.sends.push_back(Outstanding {
            id: request.id,
            wrid,
            signalled: request.signalled,
            is_read,
        });
        qp.sq.push(&mut *self.bus, &encode(&request, wrid));
        Ok(())
    }

    pub(super) fn queue_receive(&mut self, id: QpId, request: RecvRequest) -> Result {
        let qp = Self::with_room(&mut self.qps, id, |qp| qp.receives.len())?;
        qp.receives.push_back(request.id);
        qp.rq.push(&mut *self.bus, &encode_receive(&request));
        Ok(())
    }

    pub(super) fn drain_cq(&mut self, id: Iq) {
        if self.cqs.get(&id).is_some_and(|cq| cq.is_overrun(&mut *self.bus)) {
            self.has_seen_overrun = true;
            return;
        }
        while let Some(entry) = self.cqs.get_mut(&id).and_then(|cq| cq.pop(&mut *self.bus)) {
            self.complete(view(&entry));
        }
        if let Some(cq) = self.cqs.get_mut(&id) {
            cq.arm(&mut *self.bus);
        }
    }

    fn complete(&mut self, cqe: Cqe) {
        // After a Terminate nothing orders the last entries and the flush.
        let Some(qp) = self.qps.get_mut(&cqe.qpid).filter(|qp| !qp.flushed) else { return };
        let status = if cqe.status == 0 { Status::Done } else { Status::Failed };
        let mut report = |id, received| {
            self.events.push_back(Event::Completion(Completion {
                qp: cqe.qpid,
                id,
                status,
                received,
            }));
        };
        if cqe.r#type != ri::SQ_TYPE && cqe.opcode != opcode::READ_RESPONSE {
            qp.last_msn += 1;
            assert_eq!(cqe.msn, qp.last_msn, "receives are numbered from 1");
            let id = match qp.srq {
                Some(srq) => self.srqs[&srq].receives.swap_remove(&cqe.abs_rqe_idx),
                None => qp.receives.pop_front(),
            };
            return report(
                id.expect("a receive for the completion"),
                Some(cqe.len).filter(|_| cqe.status == 0),
            );
        }
        loop {
            let send = qp.sends.pop_front().expect("a request for the completion");
            if if cqe.r#type == ri::SQ_TYPE { send.wrid == cqe.msn as u16 } else { send.is_read } {
                if send.signalled || cqe.status != 0 {
                    report(send.id, None);
                }
                return;
            }
            assert!(!send.signalled && !send.is_read, "request {} was passed over", send.id);
        }
    }

    pub(super) fn flush(&mut self, id: QpId) {
        self.drain_cq(self.qps[&id].cq);
        let qp = &mut self.qps[&id];
        qp.flushed = true;
        let left = qp.sends.drain(..).map(|send| send.id).chain(qp.receives.drain(..));
        let flushed =
            |request| Completion { qp: id, id: request, status: Status::Flushed, received: None };
        self.events.extend(left.map(flushed).map(Event::Completion));
    }
}

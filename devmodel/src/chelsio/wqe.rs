//! Requests of send and receive queues.

use super::T5;
use super::abi::Eq;
use super::abi::ri::{self, Data, FrNsmrWr, RiSge, Wqe};
use super::abi::sge::SLOT;
use super::egress::Kind;
use super::ethernet::gather;
use super::memory::{addresses, rights};
use crate::refusal::{Checked, Refusal, parse};
use firmware::ddp::opcode;
use firmware::layout::Layout;
use firmware::qp::{Payload, RecvRequest, SendRequest, Work};
use firmware::region::{Registration, Sge};
use firmware::{Env, QpId};

/// The longest page list of a fast registration, in bytes.
const MAX_PAGE_LIST: usize = 1024 * 8;

fn sges(bytes: &[u8]) -> Option<Vec<Sge>> {
    let (data, rest) = Data::split(bytes).filter(|(data, _)| data.op == ri::DATA_ISGL)?;
    Some(
        RiSge::array(rest, data.nsge)?
            .into_iter()
            .map(|sge| Sge { stag: sge.stag, offset: sge.to, len: sge.len })
            .collect(),
    )
}

fn inline(bytes: &[u8]) -> Option<Vec<u8>> {
    let (data, rest) = Data::split(bytes).filter(|(data, _)| data.op == ri::DATA_IMMD)?;
    rest.get(..data.immdlen).map(<[u8]>::to_vec)
}

fn payload(bytes: &[u8]) -> Option<Payload> {
    sges(bytes).map(Payload::Gather).or_else(|| inline(bytes).map(Payload::Inline))
}

fn work(wqe: Wqe, bytes: &[u8], env: &mut Env) -> Option<Work> {
    Some(match wqe.opcode {
        ri::SEND_WR => {
            let (send, rest) = ri::SendWr::split(bytes)?;
            let (solicited, invalidates) = opcode::send_flags(send.sendop);
            Work::Send {
                payload: payload(rest)?,
                solicited: solicited || wqe.solicited,
                invalidate: invalidates.then_some(send.stag_inv),
            }
        }
        ri::WRITE_WR => {
            let (write, rest) = ri::WriteWr::split(bytes)?;
            Work::Write { payload: payload(rest)?, stag: write.stag_sink, offset: write.to_sink }
        }
        ri::READ_WR => {
            let read = ri::ReadWr::parse(bytes)?;
            let sink = Sge { stag: read.stag_sink, offset: read.to_sink, len: read.plen };
            Work::Read {
                sink,
                stag: read.stag_src,
                offset: read.to_src,
                invalidate: wqe.read_invalidate,
            }
        }
        ri::FR_NSMR_WR => {
            let (request, rest) = FrNsmrWr::split(bytes)?;
            let mut list = Vec::new();
            match Data::parse(rest)?.op {
                ri::DATA_DSGL => gather(rest, &mut list, MAX_PAGE_LIST, env).ok()?,
                _ => list = inline(rest)?,
            }
            Work::Register(Box::new(Registration {
                stag: request.stag,
                rights: rights(request.mem_perms),
                base: request.va,
                len: request.len,
                page_shift: ri::SMALLEST_PAGE_SHIFT + request.pgsz_shift,
                pages: addresses(&list).collect(),
            }))
        }
        ri::INV_LSTAG_WR => Work::Invalidate(ri::InvLstagWr::parse(bytes)?.stag_inv),
        _ => return None,
    })
}

/// The card keeps a copy of each request that is outstanding, so none may be longer than a real one.
fn fitting(request: &[u8], slots: u32) -> Option<&[u8]> {
    Some(request).filter(|request| request.len() <= slots as usize * SLOT)
}

fn overrun(what: std::fmt::Arguments, slots: u32) -> Refusal {
    Refusal::overrun(format_args!(
        "{what} has more requests outstanding than its {slots} slots hold"
    ))
}

impl T5 {
    /// A malformed request is no violation: its ring is a user's memory, and may have been freed
    /// behind a doorbell that was still on its way. It fails its QP.
    pub(super) fn post_send(&mut self, qp: QpId, bytes: &[u8], env: &mut Env) -> Checked {
        let wqe: Wqe = parse(bytes)?;
        let slots =
            self.qps.get(&qp).and_then(|qp| self.egress.get(qp.sq)).map_or(0, |ring| ring.slots);
        if self.engine.qp(qp).is_some_and(|qp| qp.send_depth() >= slots as usize) {
            return Err(overrun(format_args!("the send queue of QP {qp}"), slots));
        }
        let work = fitting(bytes, ri::SQ_SLOTS)
            .and_then(|bytes| work(wqe, bytes, env))
            .unwrap_or(Work::Malformed);
        let Wqe { completion: signalled, read_fence, local_fence, .. } = wqe;
        self.engine.post_send(
            qp,
            SendRequest { id: wqe.wrid.into(), work, signalled, read_fence, local_fence },
        );
        Ok(())
    }

    /// A malformed receive has no room, and fails when a message meets it.
    pub(super) fn post_receive(&mut self, ring: Eq, kind: Kind, bytes: &[u8]) -> Checked {
        let sges = fitting(bytes, ri::RQ_SLOTS)
            .filter(|bytes| bytes[0] == ri::RECV_WR)
            .and_then(|bytes| sges(&bytes[Wqe::SIZE..]))
            .unwrap_or_default();
        let (slots, serial) =
            self.egress.get(ring).map_or((0, 0), |ring| (ring.slots, ring.requests - 1));
        match kind {
            Kind::Receive(qp)
                if self.engine.qp(qp).is_some_and(|qp| qp.receive_depth() < slots as usize) =>
            {
                self.engine.post_recv(qp, RecvRequest { id: 0, sges });
            }
            Kind::Shared { id, first, count } if self.engine.srq(id).len() < slots as usize => {
                self.engine.srq(id).push_back(RecvRequest {
                    id: u64::from(first) + serial % u64::from(count),
                    sges,
                });
            }
            _ => return Err(overrun(format_args!("receive queue {ring}"), slots)),
        }
        Ok(())
    }
}

//! Requests of send and receive queues.

use super::cqe::request_id;
use super::memory::{addresses, rights};
use crate::abi::ri::{self, Data, FrNsmrWr, RiSge, Tpte, Wqe};
use crate::abi::sge::SLOT;
use crate::capacity::Capacity;
use crate::rings::{Kind, Request, gather};
use card::{
    Checked, Engine, Env, Layout, Payload, QpId, RecvRequest, Refusal, Registration, SendRequest,
    Sge, Stag, Transport, Work, opcode, parse,
};

/// The longest page list of a fast registration, in bytes.
const MAX_PAGE_LIST: usize = 1024 * 8;

/// A list of elements is padded with so many bytes, if its request goes on.
const PADDING: usize = 8;

fn sges(bytes: &[u8]) -> Option<Vec<Sge>> {
    let (data, rest) = Data::split(bytes).filter(|(data, _)| data.op == ri::DATA_ISGL)?;
    // A real card reads the padding behind a list as a part of it.
    rest.get(data.nsge * RiSge::SIZE..)?
        .iter()
        .take(PADDING)
        .all(|byte| *byte == 0)
        .then_some(())?;
    let convert = |sge: RiSge| Sge { stag: sge.stag, offset: sge.to, len: sge.len };
    Some(RiSge::array(rest, data.nsge)?.into_iter().map(convert).collect())
}

fn inline(bytes: &[u8]) -> Option<Vec<u8>> {
    let (data, rest) = Data::split(bytes).filter(|(data, _)| data.op == ri::DATA_IMMD)?;
    rest.get(..data.immdlen).map(<[u8]>::to_vec)
}

fn payload(bytes: &[u8]) -> Option<Payload> {
    sges(bytes).map(Payload::Gather).or_else(|| inline(bytes).map(Payload::Inline))
}

/// The same, if it has the length that its request says.
fn payload_of(plen: u32, bytes: &[u8]) -> Option<Payload> {
    payload(bytes).filter(|payload| payload.size() == u64::from(plen))
}

fn work(wqe: Wqe, bytes: &[u8], capacity: &Capacity, env: &mut Env) -> Option<Work> {
    Some(match wqe.opcode {
        ri::SEND_WR => {
            let sends = opcode::SEND..=opcode::SEND_SOLICITED_INVALIDATE;
            let (send, rest) =
                ri::SendWr::split(bytes).filter(|(send, _)| sends.contains(&send.sendop))?;
            let (solicited, invalidates) = opcode::send_flags(send.sendop);
            Work::Send {
                payload: payload_of(send.plen, rest)?,
                solicited: solicited || wqe.solicited,
                invalidate: invalidates.then_some(send.stag_inv),
            }
        }
        ri::WRITE_WR => {
            let (write, rest) = ri::WriteWr::split(bytes)?;
            Work::Write {
                payload: payload_of(write.plen, rest)?,
                stag: write.stag_sink,
                offset: write.to_sink,
            }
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
            // The driver makes no zero-based region in this way.
            ri::AddressType::parse(bytes).filter(|it| it.va_based)?;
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
        ri::FR_NSMR_TPTE_WR if capacity.fr_nsmr_tpte => {
            let (request, rest) = ri::FrNsmrTpteWr::split(bytes)?;
            let (entry, list) = Tpte::split(rest)?;
            Work::Register(Box::new(Registration {
                stag: request.stag,
                rights: rights(entry.perm),
                base: entry.va,
                len: entry.len_hi << 32 | entry.len_lo,
                page_shift: ri::SMALLEST_PAGE_SHIFT + entry.ps,
                pages: addresses(list).collect(),
            }))
        }
        ri::WRITE_CMPL_WR if capacity.write_cmpl => {
            let write = ri::WriteCmplWr::parse(bytes)?;
            let payload = payload_of(write.plen, bytes.get(ri::WRITE_CMPL_DATA..)?)?;
            Work::Write { payload, stag: write.stag_sink, offset: write.to_sink }
        }
        ri::INV_LSTAG_WR => Work::Invalidate(ri::InvLstagWr::parse(bytes)?.stag_inv),
        _ => return None,
    })
}

/// The second half of an `FW_RI_RDMA_WRITE_CMPL_WR`.
fn send_behind_write(bytes: &[u8]) -> Option<SendRequest> {
    let (request, rest) = ri::WriteCmplWr::split(bytes)?;
    let invalidate = (request.stag_inv != Stag(0)).then_some(request.stag_inv);
    let send = |payload| Work::Send { payload, solicited: false, invalidate };
    Some(SendRequest {
        id: request.wrid_send.into(),
        work: payload(rest).map_or(Work::Malformed, send),
        signalled: request.send_completion,
        read_fence: false,
        local_fence: false,
    })
}

/// The card keeps a copy of each request that is outstanding, so none may be longer than a real one.
fn fits(request: &[u8], slots: u32) -> bool {
    request.len() <= slots as usize * SLOT
}

/// Refuses a request if `outstanding` ones fill its ring already.
fn check_room(what: std::fmt::Arguments, outstanding: usize, request: &Request) -> Checked {
    let slots = request.ring_slots;
    if outstanding < slots as usize {
        return Ok(());
    }
    Err(Refusal::overrun(format_args!(
        "{what} has more requests outstanding than its {slots} slots hold"
    )))
}

/// A malformed request is no violation: its ring is a user's memory, and may have been freed
/// behind a doorbell that was still on its way. It fails its QP.
pub fn post_send(
    qp: QpId,
    request: &Request,
    capacity: &Capacity,
    engine: &mut Engine,
    env: &mut Env,
) -> Checked {
    let bytes = &request.raw.bytes;
    let wqe: Wqe = parse(bytes)?;
    let outstanding = engine.verbs().send_depth(qp);
    check_room(format_args!("the send queue of QP {qp}"), outstanding, request)?;
    let work = if fits(bytes, ri::SQ_SLOTS) { work(wqe, bytes, capacity, env) } else { None };
    let is_pair = work.is_some() && wqe.opcode == ri::WRITE_CMPL_WR;
    let id = match &work {
        Some(Work::Register(registration)) => request_id(wqe.wrid, registration.stag),
        _ => wqe.wrid.into(),
    };
    let send = SendRequest {
        id,
        work: work.unwrap_or(Work::Malformed),
        signalled: wqe.completion,
        read_fence: wqe.read_fence,
        local_fence: wqe.local_fence,
    };
    engine.post_send(qp, send);
    if is_pair && let Some(send) = send_behind_write(bytes) {
        engine.post_send(qp, send);
    }
    Ok(())
}

/// A malformed receive has no room, and fails when a message meets it.
pub fn post_receive(request: &Request, engine: &mut Engine) -> Checked {
    let bytes = &request.raw.bytes;
    let is_receive = fits(bytes, ri::RQ_SLOTS) && bytes[0] == ri::RECV_WR;
    let sges = if is_receive { sges(&bytes[Wqe::SIZE..]).unwrap_or_default() } else { Vec::new() };
    let what = format_args!("receive queue {}", request.ring);
    match request.kind {
        Kind::Receive(qp) => {
            check_room(what, engine.verbs().receive_depth(qp), request)?;
            engine.verbs().post_recv(qp, RecvRequest { id: 0, sges });
        }
        Kind::Shared { id: srq, first, count } => {
            check_room(what, engine.verbs().srq_depth(srq), request)?;
            let id = u64::from(first) + request.serial % u64::from(count);
            engine.verbs().post_shared_recv(srq, RecvRequest { id, sges });
        }
        _ => {}
    }
    Ok(())
}

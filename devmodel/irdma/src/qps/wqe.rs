//! From a send queue's request to the engine's.

use super::qp::elements;
use crate::abi::work::{self, FastRegister, INLINE_IN_FIRST, UNIT, Wqe, op};
use crate::hmc::Hmc;
use crate::memory::{self, Memory};
use card::{Bind, Env, Layout, Payload, Sge, Work, layouts, le, opcode};

layouts! {
    /// What the card needs back with a request's completion, as that request's id.
    pub struct Ticket[8] {
        index: u32 = le(0, 2),
        opcode: u8 = le(2, 1),
        /// It is the driver's own, of which the QP's user knows nothing.
        is_hidden: bool = le(3, 1),
        /// Those of a fast registration.
        pages: u64 = le(4, 4),
    }
}

impl Ticket {
    pub fn to_id(self) -> u64 {
        let mut bytes = [0; Ticket::SIZE];
        self.store(&mut bytes);
        u64::from_le_bytes(bytes)
    }

    pub fn from_id(id: u64) -> Ticket {
        Ticket::parse(&id.to_le_bytes()).unwrap_or_else(Ticket::zero)
    }
}

fn payload(wqe: &Wqe, request: &[u8]) -> Option<Payload> {
    if !wqe.inline {
        return elements(request).map(Payload::Gather);
    }
    let mut bytes = [&request[..INLINE_IN_FIRST], &request[UNIT..]].concat();
    bytes.get(..wqe.inline_length)?;
    bytes.truncate(wqe.inline_length);
    Some(Payload::Inline(bytes))
}

/// What a Send, a Write, a Read or an invalidation asks for. `None` for all else.
pub fn transfer(wqe: &Wqe, request: &[u8]) -> Option<Work> {
    let (stag, offset) = (wqe.remote_stag, wqe.remote_address);
    Some(match wqe.opcode {
        _ if wqe.immediate => return None,
        op::WRITE | op::WRITE_SOLICITED => {
            Work::Write { payload: payload(wqe, request)?, stag, offset }
        }
        op::SEND..=op::LAST_SEND => {
            let (solicited, invalidates) = opcode::send_flags(wqe.opcode);
            let invalidate = invalidates.then_some(stag);
            Work::Send { payload: payload(wqe, request)?, solicited, invalidate }
        }
        op::READ | op::READ_INVALIDATE if wqe.more_elements == 0 && !wqe.inline => {
            let sink = Sge { stag: wqe.stag, offset: wqe.address, len: wqe.length };
            Work::Read { sink, stag, offset, invalidate: wqe.opcode == op::READ_INVALIDATE }
        }
        op::LOCAL_INVALIDATE => Work::Invalidate(wqe.stag),
        _ => return None,
    })
}

fn bind(request: &[u8]) -> Option<Work> {
    let work::Bind { window, region, rights, va, va_based, length, is_wide, .. } =
        work::Bind::parse(request)?;
    Some(Work::Bind(Box::new(Bind {
        window,
        r#type: memory::window_type(is_wide),
        region,
        offset: va,
        len: length,
        zero_based: !va_based,
        rights: memory::rights(rights),
    })))
}

/// What any request asks for. A ring may be a user's memory, so a malformed one only fails its QP.
pub fn work(wqe: &Wqe, request: &[u8], memory: &Memory, hmc: &Hmc, env: &mut Env) -> Work {
    let work = match FastRegister::parse(request) {
        _ if wqe.opcode == op::BIND => bind(request),
        Some(register) if wqe.opcode == op::FAST_REGISTER => {
            memory.registration(&register, hmc, env).ok().map(|new| Work::Register(Box::new(new)))
        }
        _ => transfer(wqe, request),
    };
    work.unwrap_or(Work::Malformed)
}

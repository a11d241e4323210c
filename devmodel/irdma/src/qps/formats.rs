//! The two generations' formats of a request. All other code sees those of the first.

use crate::abi::work::{self, Element, UNIT, Wqe, op};
use crate::abi::{Generation, second};
use card::Layout;

/// How many units the request of a send queue has that starts with `wqe`.
pub fn units(generation: Generation, wqe: &Wqe) -> usize {
    let further = match generation {
        _ if matches!(wqe.opcode, op::FAST_REGISTER | op::BIND) => 0,
        Generation::First if wqe.inline => (wqe.inline_length > work::INLINE_IN_FIRST).into(),
        Generation::First => (wqe.more_elements > 0).into(),
        Generation::Second if wqe.inline => wqe
            .inline_length
            .saturating_sub(second::INLINE_IN_FIRST)
            .div_ceil(second::INLINE_IN_FURTHER),
        Generation::Second => wqe.more_elements.div_ceil(UNIT / Element::SIZE),
    };
    1 + further
}

/// Rewrites the elements of a request of generation 2.
pub fn convert_elements(request: &mut [u8]) {
    let (first, further) = request.split_at_mut(UNIT);
    for bytes in [first].into_iter().chain(further.chunks_mut(Element::SIZE)) {
        if let Some(second::Element { address, stag, length }) = second::Element::parse(bytes) {
            Element { address, stag, length }.store(bytes);
        }
    }
}

/// Rewrites a send queue's request of generation 2, and returns its immediate data.
pub fn convert(wqe: &Wqe, request: &mut Vec<u8>) -> Option<u64> {
    if wqe.opcode == op::FAST_REGISTER {
        return None;
    }
    if wqe.opcode == op::BIND {
        let bind = work::Bind::parse(request)?;
        work::Bind { window: bind.region, region: bind.window, ..bind }.store(request);
        return None;
    }
    let immediate = second::Immediate::parse(request).filter(|_| wqe.immediate);
    if wqe.inline {
        let mut data = request[8..][..second::INLINE_IN_FIRST].to_vec();
        for unit in request.split_off(UNIT).chunks(UNIT) {
            data.extend(&unit[..second::INLINE_IN_FURTHER]);
        }
        data.resize(data.len().max(work::INLINE_IN_FIRST), 0);
        request.extend(data.split_off(work::INLINE_IN_FIRST));
        request[..data.len()].copy_from_slice(&data);
    } else {
        if wqe.immediate {
            second::Immediate::zero().store(request);
        }
        convert_elements(request);
    }
    immediate.map(|immediate| immediate.data)
}

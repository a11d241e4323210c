//! From a request to its bytes.

use super::memory::right_bits;
use crate::bus::PAGE;
use crate::verbs::{Error, Result};
use firmware::iwarp::ddp::opcode::for_send;
use firmware::layout::Layout;
use firmware::verbs::{Payload, SendRequest, Sge, WindowType, Work};
use irdma::abi::work::{self, Element, FastRegister, INLINE_IN_FIRST, UNIT, Wqe, op};
use irdma::abi::{Generation, second};

const MAX_ELEMENTS: usize = 3;

/// `header` with its elements. The first is in the header's own unit.
fn with_elements(header: Wqe, sges: &[Sge]) -> Result<Vec<u8>> {
    if sges.len() > MAX_ELEMENTS {
        return Err(Error::Unsupported);
    }
    let mut bytes = Wqe { more_elements: sges.len().saturating_sub(1), ..header }.to_vec();
    for (index, sge) in sges.iter().enumerate() {
        let element = Element { address: sge.offset, length: sge.len, stag: sge.stag };
        if index == 0 { element.store(&mut bytes) } else { bytes.extend(element.to_vec()) }
    }
    Ok(bytes)
}

fn with_payload(header: Wqe, payload: &Payload) -> Result<Vec<u8>> {
    let data = match payload {
        Payload::Gather(sges) => return with_elements(header, sges),
        Payload::Inline(data) if data.len() <= INLINE_IN_FIRST + UNIT => data,
        _ => return Err(Error::Unsupported),
    };
    let mut bytes = Wqe { inline: true, inline_length: data.len(), ..header }.to_vec();
    let (first, rest) = data.split_at(data.len().min(INLINE_IN_FIRST));
    bytes[..first.len()].copy_from_slice(first);
    bytes.extend(rest);
    Ok(bytes)
}

/// As generation 1 has it.
fn encode_first(request: &SendRequest) -> Result<Vec<u8>> {
    let SendRequest { signalled, read_fence, local_fence, .. } = *request;
    let header = |opcode| Wqe { opcode, signalled, read_fence, local_fence, ..Wqe::zero() };
    let aimed =
        |opcode, remote_stag, remote_address| Wqe { remote_stag, remote_address, ..header(opcode) };
    match request.work {
        Work::Send { ref payload, solicited, invalidate } => {
            let opcode = for_send(solicited, invalidate.is_some());
            with_payload(aimed(opcode, invalidate.unwrap_or_default(), 0), payload)
        }
        Work::Write { ref payload, stag, offset } => {
            with_payload(aimed(op::WRITE, stag, offset), payload)
        }
        Work::Read { sink, stag, offset, invalidate } => {
            let opcode = if invalidate { op::READ_INVALIDATE } else { op::READ };
            with_elements(aimed(opcode, stag, offset), &[sink])
        }
        Work::Invalidate(stag) => Ok(Wqe { stag, ..header(op::LOCAL_INVALIDATE) }.to_vec()),
        Work::Register(ref new) if new.pages.len() == 1 => {
            let mut bytes = header(op::FAST_REGISTER).to_vec();
            let register = FastRegister {
                stag: new.stag,
                signalled,
                rights: right_bits(new.rights),
                va: new.base,
                va_based: true,
                length: new.len,
                first_page: new.pages[0] / PAGE,
                ..FastRegister::zero()
            };
            register.store(&mut bytes);
            Ok(bytes)
        }
        Work::Bind(ref bind) => {
            let mut bytes = header(op::BIND).to_vec();
            let request = work::Bind {
                window: bind.window,
                region: bind.region,
                signalled,
                rights: right_bits(bind.rights),
                va: bind.offset,
                va_based: !bind.zero_based,
                length: bind.len,
                is_wide: bind.r#type == WindowType::One,
            };
            request.store(&mut bytes);
            Ok(bytes)
        }
        Work::Malformed => Ok(header(0x3f).to_vec()),
        _ => Err(Error::Unsupported),
    }
}

/// The same request as generation 2 has it.
fn for_second(mut bytes: Vec<u8>) -> Vec<u8> {
    let header = Wqe::parse(&bytes).expect("a request");
    if header.opcode == op::BIND {
        let bind = work::Bind::parse(&bytes).expect("a bind");
        work::Bind { window: bind.region, region: bind.window, ..bind }.store(&mut bytes);
    } else if header.inline {
        let further = bytes.split_off(UNIT);
        let data = [&bytes[..INLINE_IN_FIRST], &further].concat();
        let (first, rest) = data.split_at(second::INLINE_IN_FIRST);
        bytes[8..16].copy_from_slice(first);
        let rest = &rest[..header.inline_length.saturating_sub(first.len())];
        for piece in rest.chunks(second::INLINE_IN_FURTHER) {
            bytes.extend(piece);
            bytes.resize(bytes.len().next_multiple_of(UNIT), 0);
        }
    } else if header.opcode != op::FAST_REGISTER {
        for at in [0].into_iter().chain((UNIT..bytes.len()).step_by(Element::SIZE)) {
            let Element { address, length, stag } =
                Element::parse(&bytes[at..]).expect("an element");
            second::Element { address, length, stag }.store(&mut bytes[at..]);
        }
    }
    bytes
}

pub fn encode(generation: Generation, request: &SendRequest) -> Result<Vec<u8>> {
    encode_first(request)
        .map(|bytes| if generation == Generation::First { bytes } else { for_second(bytes) })
}

pub fn encode_receive(generation: Generation, sges: &[Sge]) -> Result<Vec<u8>> {
    with_elements(Wqe::zero(), sges)
        .map(|bytes| if generation == Generation::First { bytes } else { for_second(bytes) })
}

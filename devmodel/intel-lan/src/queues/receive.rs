//! A receive queue: from frames to the driver's buffers, with checksums checked and VLAN tags taken out.

use super::ring::Ring;
use crate::Family;
use crate::abi::points;
use crate::abi::queues::{FlexDone, RxBuffer, RxDone, RxQueueContext, UNIT, packet_type};
use card::{Checked, Checksums, Env, Frame, Lane, Layout, Raw, message_in_field, within};

/// Frames that wait on the card for the driver's buffers. Further ones are dropped.
const FIFO_FRAMES: usize = 512;

/// A frame, and what its last descriptor is to say.
struct Arrival {
    raw: Raw,
    frame: Vec<u8>,
}
message_in_field!(Arrival, raw);

/// Why a frame is not taken.
pub enum Dropped {
    TooLong,
    NoRoom,
}

pub struct Queue {
    pub ring: Ring,
    family: Family,
    buffer_size: usize,
    max_frame: usize,
    strips_fcs: bool,
    waiting: Lane<Arrival>,
}

impl Queue {
    pub fn new(context: RxQueueContext, family: Family) -> Checked<Queue> {
        let descriptor_size = RxBuffer::SIZE << u8::from(context.long_descriptors);
        // The queue on which `ice` hears how its filters have fared needs no buffers.
        let least = u64::from(family == Family::I40e);
        Ok(Queue {
            family,
            ring: Ring::new(context.base, context.entries, descriptor_size)?,
            buffer_size: (within("dbuff", context.buffer_size, least..=127)? * UNIT) as usize,
            max_frame: context.max_frame,
            strips_fcs: context.strips_fcs,
            waiting: Lane::default(),
        })
    }

    pub fn admit(&mut self, mut frame: Vec<u8>, strips_tags: bool) -> Result<(), Dropped> {
        if frame.len() + Frame::FCS > self.max_frame {
            return Err(Dropped::TooLong);
        }
        if self.waiting.len() >= FIFO_FRAMES {
            return Err(Dropped::NoRoom);
        }
        frame.resize(frame.len().max(Frame::MIN_SIZE), 0);
        let plain = RxDone { packet_type: packet_type::OTHER, ..RxDone::zero() };
        let mut done = Checksums::of(&frame).map_or(plain, checked);
        if strips_tags && let Some(vlan) = Frame::strip_vlan(&mut frame) {
            done = RxDone { has_vlan: true, vlan, ..done };
        }
        if !self.strips_fcs {
            Frame::append_fcs(&mut frame);
        }
        let done = RxDone { done: true, last: true, length: frame.len(), ..done };
        self.waiting.push(Arrival { raw: Raw::new(&points::LAN_RX, done.to_vec()), frame });
        Ok(())
    }

    /// Hands over the frames that have buffers and pass the gate. Returns whether there were any.
    pub fn deliver(&mut self, env: &mut Env) -> bool {
        let mut any = false;
        while self.has_buffers_for_next()
            && let Some((arrival, passes)) = self.waiting.take(env)
        {
            if passes {
                any |= self.place(&arrival, env).is_some();
            }
        }
        any
    }

    fn has_buffers_for_next(&self) -> bool {
        let next = self.waiting.iter().next();
        next.is_some_and(|next| next.frame.len() <= self.ring.available() * self.buffer_size)
    }

    fn place(&mut self, arrival: &Arrival, env: &mut Env) -> Option<()> {
        let last = RxDone::parse(&arrival.raw.bytes)?;
        let mut pieces = arrival.frame.chunks(self.buffer_size).peekable();
        while let Some(piece) = pieces.next() {
            let address = self.ring.take()?;
            let mut bytes = [0; RxBuffer::SIZE];
            env.read(address, &mut bytes, "a receive descriptor").then_some(())?;
            env.write(RxBuffer::parse(&bytes)?.address, piece, "a frame").then_some(())?;
            let status = if pieces.peek().is_none() { last } else { RxDone::zero() };
            let status = RxDone { done: true, length: piece.len(), ..status };
            let bytes = match self.family {
                Family::I40e => status.to_vec(),
                Family::Ice => FlexDone::from(status).to_vec(),
            };
            // The driver polls the second word: so that goes last, and whole.
            for (at, word) in (0..).step_by(8).zip(bytes.chunks(8)) {
                env.write(address.wrapping_add(at), word, "a receive descriptor").then_some(())?;
            }
        }
        Some(())
    }
}

/// What the card says of the checksums of a whole TCP or UDP packet.
fn checked(Checksums { is_udp, is_ipv6, ip_error, transport_error }: Checksums) -> RxDone {
    let packet_type = match (is_udp, is_ipv6) {
        (false, false) => packet_type::TCP4,
        (false, true) => packet_type::TCP6,
        (true, false) => packet_type::UDP4,
        (true, true) => packet_type::UDP6,
    };
    RxDone { checked: true, ip_error, transport_error, packet_type, ..RxDone::zero() }
}

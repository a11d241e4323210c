//! A receive queue: from frames to the driver's buffers, with checksums checked and VLAN tags taken out.

use super::ring::Ring;
use crate::refusal::{Checked, within};
use crate::tally::{FCS, SHORTEST};
use crate::x722::abi::lan::{RxBuffer, RxDone, RxQueueContext, UNIT, packet_type};
use crate::x722::abi::points;
use firmware::gate::{Decision, Lane, Raw};
use firmware::layout::Layout;
use firmware::net::Packet;
use firmware::net::checksum::Checksum;
use firmware::{Env, message_in_field};
use std::ops::Range;

/// Frames that wait on the card for the driver's buffers. Further ones are dropped.
const FIFO_FRAMES: usize = 512;
const VLAN_TAG: Range<usize> = 12..16;
const TCP: u8 = 6;
const UDP: u8 = 17;
const UDP_CHECKSUM: Range<usize> = 6..8;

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
    buffer_size: usize,
    max_frame: usize,
    waiting: Lane<Arrival>,
}

impl Queue {
    pub fn new(context: RxQueueContext) -> Checked<Queue> {
        let descriptor_size = RxBuffer::SIZE << u8::from(context.long_descriptors);
        Ok(Queue {
            ring: Ring::new(context.base, context.entries, descriptor_size)?,
            buffer_size: (within("dbuff", context.buffer_size, 1..=127)? * UNIT) as usize,
            max_frame: context.max_frame,
            waiting: Lane::default(),
        })
    }

    pub fn admit(&mut self, mut frame: Vec<u8>, strips_tags: bool) -> Result<(), Dropped> {
        if frame.len() + FCS > self.max_frame {
            return Err(Dropped::TooLong);
        }
        if self.waiting.len() >= FIFO_FRAMES {
            return Err(Dropped::NoRoom);
        }
        frame.resize(frame.len().max(SHORTEST), 0);
        let packet = Packet::parse(&frame);
        let plain = RxDone { packet_type: packet_type::OTHER, ..RxDone::zero() };
        let mut done = packet.and_then(|packet| check(&packet, &frame)).unwrap_or(plain);
        if strips_tags && let Some(vlan) = packet.and_then(|packet| packet.from.vlan) {
            frame.drain(VLAN_TAG);
            done = RxDone { has_vlan: true, vlan, ..done };
        }
        let done = RxDone { done: true, last: true, length: frame.len(), ..done };
        self.waiting.push(Arrival { raw: Raw::new(&points::LAN_RX, done.to_vec()), frame });
        Ok(())
    }

    /// Hands over the frames that have buffers and pass the gate. Returns whether there were any.
    pub fn deliver(&mut self, env: &mut Env) -> bool {
        let mut any = false;
        while self.has_buffers_for_next()
            && let Some((arrival, decision)) = self.waiting.cross(env.gate)
        {
            if decision == Decision::Pass {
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
            let bytes = RxDone { done: true, length: piece.len(), ..status }.to_vec();
            // The driver polls the second word, and finds it by its length: so that goes last, and whole.
            for (at, word) in (0..).step_by(8).zip(bytes.chunks(8)) {
                env.write(address.wrapping_add(at), word, "a receive descriptor").then_some(())?;
            }
        }
        Some(())
    }
}

/// What the card says of the checksums of a whole TCP or UDP packet.
fn check(packet: &Packet, frame: &[u8]) -> Option<RxDone> {
    let ip = packet.ip?;
    let (header, body) = (frame.get(packet.start..ip.start)?, frame.get(ip.start..ip.end)?);
    let packet_type = match (ip.protocol, ip.src.is_ipv4()) {
        (TCP, true) => packet_type::TCP4,
        (TCP, false) => packet_type::TCP6,
        (UDP, _) if body.get(UDP_CHECKSUM)? == [0, 0] => return None,
        (UDP, true) => packet_type::UDP4,
        (UDP, false) => packet_type::UDP6,
        _ => return None,
    };
    let sum = Checksum::pseudo(ip.src, ip.dst, ip.protocol, body.len()).with(body);
    Some(RxDone {
        checked: true,
        ip_error: ip.src.is_ipv4() && Checksum::default().with(header).finish() != 0,
        transport_error: sum.finish() != 0,
        packet_type,
        ..RxDone::zero()
    })
}

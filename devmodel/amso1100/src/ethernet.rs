//! The Ethernet function: two rings in the card's RAM, for the guest's own network stack.

use super::abi::window::{
    self, BootBlock, CurrentRx, RX_POSITION, RX_RING, RX_SLOTS, RxPosition, RxSlot, TX_RING,
    TX_SLOTS, TxSlot,
};
use super::ram::{Ram, touches};
use super::registers::{Cause, RECEIVED, SENT};
use card::{Env, Frame, FrameCounts, Layout, within};
use std::collections::VecDeque;
use std::ops::{Range, RangeInclusive};

/// From a bare header to an MTU of 9000 with a VLAN tag.
const FRAME_SIZES: RangeInclusive<usize> = 14..=9018;

#[derive(Default)]
pub struct Ethernet {
    /// While the interface is down, any cause makes the driver walk a ring that it has freed.
    pub running: bool,
    next_rx: u64,
    /// TX slots, in the order in which the driver made them ready.
    ready: VecDeque<u64>,
    pub frames: FrameCounts,
}

impl Ethernet {
    pub fn stop(&mut self, cause: &mut Cause) {
        self.running = false;
        self.ready.clear();
        *cause = Cause::default();
    }

    /// Tells a new driver where the RX ring has got to.
    pub fn publish_rx_position(&self, ram: &mut Ram) {
        let address = window::RX_RING_INSIDE + self.next_rx * RxSlot::SIZE as u64;
        ram.put(window::WINDOW + BootBlock::SIZE as u64, CurrentRx { address });
    }

    /// The rings have no doorbell: the card watches the TX flags and the RX position.
    pub fn ram_written(&mut self, written: &Range<u64>, ram: &mut Ram, cause: &mut Cause) {
        if touches(written, RX_POSITION, RxPosition::SIZE)
            && ram.get::<RxPosition>(RX_POSITION).stop
        {
            self.stop(cause);
            ram.put(RX_POSITION, RxPosition { stop: false, index: self.next_rx });
        }
        let size = TxSlot::SIZE as u64;
        let end = written.end.saturating_sub(TX_RING).div_ceil(size).min(TX_SLOTS);
        for index in written.start.saturating_sub(TX_RING) / size..end {
            let at = TX_RING + index * size;
            if touches(written, at, size_of_val(&window::TX_READY))
                && ram.get::<TxSlot>(at).flags == window::TX_READY
                && self.ready.len() < TX_SLOTS as usize
            {
                self.ready.push_back(at);
            }
        }
    }

    pub fn transmit(&mut self, ram: &mut Ram, cause: &mut Cause, env: &mut Env) {
        while self.running
            && let Some(at) = self.ready.pop_front()
        {
            let slot: TxSlot = ram.get(at);
            if slot.flags != window::TX_READY {
                continue;
            }
            let len = within("len", slot.len, FRAME_SIZES)
                .inspect_err(|refusal| refusal.report("Ethernet TX slot", env));
            let mut frame = vec![0; len.unwrap_or(0)];
            if !frame.is_empty() && env.read(slot.address, &mut frame, "an Ethernet frame") {
                self.frames.sent += 1;
                env.send(frame.into());
            } else {
                self.frames.dropped += 1;
            }
            ram.put(at, TxSlot { flags: window::TX_DONE, ..slot });
            cause.set(SENT);
        }
    }

    /// A frame that does not fit is dropped: the driver's ring stalls on a slot with an error.
    pub fn receive(&mut self, frame: &Frame, ram: &mut Ram, cause: &mut Cause, env: &mut Env) {
        let at = RX_RING + self.next_rx * RxSlot::SIZE as u64;
        let len = frame.size();
        let slot: RxSlot = ram.get(at);
        let fits = FRAME_SIZES.contains(&len) && len <= slot.capacity;
        if !self.running || slot.flags != window::RX_READY || !fits {
            self.frames.dropped += 1;
            return;
        }
        // The buffer begins with four words in the host's order. The driver polls the first.
        let [flags, header @ ..] =
            [window::RX_DONE, window::RX_GOOD, len as u16, 0].map(u16::to_le_bytes);
        let [head, body] = frame.parts();
        let what = "an Ethernet buffer";
        let rest = [header.as_flattened(), head, body].concat();
        if env.write(slot.address.saturating_add(flags.len() as u64), &rest, what) {
            env.write(slot.address, &flags, what);
        }
        let done = RxSlot { flags: window::RX_DONE, status: window::RX_GOOD, count: len, ..slot };
        ram.put(at, done);
        self.next_rx = (self.next_rx + 1) % RX_SLOTS;
        self.frames.received += 1;
        self.publish_rx_position(ram);
        cause.set(RECEIVED);
    }
}

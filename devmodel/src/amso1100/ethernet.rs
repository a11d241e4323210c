//! The Ethernet function: two rings in the card's RAM, for the guest's own network stack.

use super::abi::window::{self, BootBlock, CurrentRx, RxPosition, RxSlot, TxSlot};
use super::abi::window::{RX_POSITION, RX_RING, RX_SLOTS, TX_RING, TX_SLOTS};
use super::registers::{Cause, RECEIVED, SENT};
use super::{Amso, touches};
use crate::refusal::within;
use crate::tally::Tally;
use firmware::Env;
use firmware::layout::Layout;
use firmware::net::Frame;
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
    pub frames: Tally,
}

impl Amso {
    pub(super) fn stop_ethernet(&mut self) {
        self.ethernet.running = false;
        self.ethernet.ready.clear();
        self.registers.ethernet = Cause::default();
    }

    pub(super) fn publish_rx_position(&mut self) {
        let address = window::RX_RING_INSIDE + self.ethernet.next_rx * RxSlot::SIZE as u64;
        self.ram.put(window::WINDOW + BootBlock::SIZE as u64, CurrentRx { address });
    }

    /// The rings have no doorbell: the card watches the TX flags and the RX position.
    pub(super) fn ethernet_written(&mut self, written: &Range<u64>) {
        if touches(written, RX_POSITION, RxPosition::SIZE)
            && self.ram.get::<RxPosition>(RX_POSITION).stop
        {
            self.stop_ethernet();
            self.ram.put(RX_POSITION, RxPosition { stop: false, index: self.ethernet.next_rx });
        }
        let size = TxSlot::SIZE as u64;
        let end = written.end.saturating_sub(TX_RING).div_ceil(size).min(TX_SLOTS);
        for index in written.start.saturating_sub(TX_RING) / size..end {
            let (at, ready) = (TX_RING + index * size, &mut self.ethernet.ready);
            if touches(written, at, size_of_val(&window::TX_READY))
                && self.ram.get::<TxSlot>(at).flags == window::TX_READY
                && ready.len() < TX_SLOTS as usize
            {
                ready.push_back(at);
            }
        }
    }

    pub(super) fn transmit_ethernet(&mut self, env: &mut Env) {
        while let Some(at) = self.ethernet.ready.pop_front_if(|_| self.ethernet.running) {
            let slot: TxSlot = self.ram.get(at);
            if slot.flags != window::TX_READY {
                continue;
            }
            let len = within("len", slot.len, FRAME_SIZES)
                .inspect_err(|refusal| refusal.report("Ethernet TX slot", env.gate));
            let mut frame = vec![0; len.unwrap_or(0)];
            if !frame.is_empty() && env.read(slot.address, &mut frame, "an Ethernet frame") {
                self.ethernet.frames.sent += 1;
                env.frames.push(frame.into());
            } else {
                self.ethernet.frames.dropped += 1;
            }
            self.ram.put(at, TxSlot { flags: window::TX_DONE, ..slot });
            self.registers.ethernet.set(SENT);
        }
    }

    /// A frame that does not fit is dropped: the driver's ring stalls on a slot with an error.
    pub(super) fn receive_ethernet(&mut self, frame: &Frame, env: &mut Env) {
        let (at, len) = (RX_RING + self.ethernet.next_rx * RxSlot::SIZE as u64, frame.size());
        let slot: RxSlot = self.ram.get(at);
        let fits = FRAME_SIZES.contains(&len) && len <= slot.capacity;
        if !self.ethernet.running || slot.flags != window::RX_READY || !fits {
            self.ethernet.frames.dropped += 1;
            return;
        }
        // The buffer begins with four words in the host's order. The driver polls the first.
        let [flags, header @ ..] =
            [window::RX_DONE, window::RX_GOOD, len as u16, 0].map(u16::to_le_bytes);
        let ([head, body], what) = (frame.parts(), "an Ethernet buffer");
        let rest = [header.as_flattened(), head, body].concat();
        if env.write(slot.address.saturating_add(flags.len() as u64), &rest, what) {
            env.write(slot.address, &flags, what);
        }
        let done = RxSlot { flags: window::RX_DONE, status: window::RX_GOOD, count: len, ..slot };
        self.ram.put(at, done);
        self.ethernet.next_rx = (self.ethernet.next_rx + 1) % RX_SLOTS;
        self.ethernet.frames.received += 1;
        self.publish_rx_position();
        self.registers.ethernet.set(RECEIVED);
    }
}

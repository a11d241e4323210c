//! The Ethernet function, polled.

use super::abi::{RAM, REGISTERS};
use super::view;
use crate::bus::{Bus, PAGE};
use firmware::layout::{Layout, be};
use firmware::layouts;

const CAUSE: u64 = 0x10;
const MASK: u64 = 0x18;
const RX_RING: u64 = 0x800_0000;
const TX_RING: u64 = 0x800_1000;
const RX_SLOTS: u64 = 256;
const TX_SLOTS: u64 = 341;
const READY: u16 = 1;
const DONE: u16 = 2;
const CAPACITY: usize = 1544;

layouts! {
    struct TxSlot[12] { flags: u16 = be(0, 2), len: usize = be(2, 2), address: u64 = be(4, 8) }

    struct RxSlot[16] { flags: u16 = be(0, 2), capacity: usize = be(6, 2), address: u64 = be(8, 8) }

    /// Both are in the host's byte order.
    struct BufferHeader[8] { flags: u16 = be(0, 2), len: u16 = be(4, 2) }
}

/// It has one buffer for each direction, in one allocation.
pub struct Ethernet {
    pub memory: u64,
    received: u64,
    sent: u64,
}

/// The flags go last.
fn write_slot(bus: &mut dyn Bus, at: u64, slot: impl Layout) {
    let bytes = slot.to_vec();
    bus.write(RAM, at + 2, &bytes[2..]);
    bus.write(RAM, at, &bytes[..2]);
}

impl Ethernet {
    pub fn up(bus: &mut (dyn Bus + 'static)) -> Ethernet {
        let ethernet = Ethernet { memory: bus.allocate(2 * PAGE as usize), received: 0, sent: 0 };
        ethernet.offer(bus);
        bus.write_u32(REGISTERS, MASK, u32::MAX);
        ethernet
    }

    fn offer(&self, bus: &mut dyn Bus) {
        bus.poke(self.memory, &[0; BufferHeader::SIZE]);
        let at = RX_RING + self.received % RX_SLOTS * RxSlot::SIZE as u64;
        write_slot(bus, at, RxSlot { flags: READY, capacity: CAPACITY, address: self.memory });
    }

    pub fn transmit(&mut self, bus: &mut dyn Bus, frame: &[u8]) {
        let (at, address) =
            (TX_RING + self.sent % TX_SLOTS * TxSlot::SIZE as u64, self.memory + PAGE);
        bus.poke(address, frame);
        write_slot(bus, at, TxSlot { flags: READY, len: frame.len(), address });
        self.sent += 1;
    }

    pub fn receive(&mut self, bus: &mut (dyn Bus + 'static)) -> Option<Vec<u8>> {
        let cause = bus.read_u32(REGISTERS, CAUSE);
        bus.write_u32(REGISTERS, CAUSE, cause);
        let header: BufferHeader = view(&bus.peek_vec(self.memory, BufferHeader::SIZE));
        (u16::from_be(header.flags) == DONE).then(|| {
            let frame = bus
                .peek_vec(self.memory + BufferHeader::SIZE as u64, u16::from_be(header.len).into());
            self.received += 1;
            self.offer(bus);
            frame
        })
    }
}

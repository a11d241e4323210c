//! What `i40e` and `ice` both do: the admin queue, and one LAN queue each way.

use super::chips::Chip;
use crate::bus::{Bus, PAGE};
use crate::verbs::{Error, Result};
use firmware::layout::Layout;
use firmware::net::Mac;
use intel_lan::Family;
use intel_lan::abi::REGISTER_BAR;
use intel_lan::abi::admin::{BufferAddress, Descriptor};
use intel_lan::abi::queues::{RxBuffer, RxDone, RxQueueContext, TxData, UNIT};
use intel_lan::abi::register::{self, AdminRegister, CauseControl};
use std::collections::VecDeque;

/// Of every ring. It is small, so that every test makes them wrap.
pub const ENTRIES: u32 = 8;
const RECEIVE_BUFFER: u64 = 2048;
/// The longest frame that [`Nic::transmit`] copies.
const SHORT_FRAME: u64 = 64;
/// The vector of every queue.
const VECTOR: usize = 1;

// Where each thing is in the driver's memory.
pub(super) const TX_CONTEXT: u64 = 0;
pub(super) const RX_CONTEXT: u64 = 512;
const COMMANDS: u64 = 1024;
pub(super) const EVENTS: u64 = 1280;
pub(super) const TX_RING: u64 = 1536;
pub(super) const TX_HEAD: u64 = 1664;
const RX_RING: u64 = 1792;
const SHORT_FRAMES: u64 = 2048;
pub(super) const EVENT_BUFFERS: u64 = 3072;
const COMMAND_BUFFER: u64 = PAGE;
const RECEIVE_BUFFERS: u64 = 2 * PAGE;
const MEMORY: u64 = RECEIVE_BUFFERS + ENTRIES as u64 * RECEIVE_BUFFER;

pub fn write(bus: &mut (dyn Bus + 'static), offset: u64, value: u32) {
    bus.write_u32(REGISTER_BAR, offset, value);
}

/// Has the queue whose cause register is at `offset` interrupt.
pub fn route_interrupt(bus: &mut dyn Bus, offset: u64) {
    bus.write(REGISTER_BAR, offset, &CauseControl { vector: VECTOR, enable: true }.to_vec());
}

/// The structure at `address`.
pub fn peek<L: Layout>(bus: &(dyn Bus + 'static), address: u64) -> L {
    L::parse(&bus.peek_vec(address, L::SIZE)).expect("as many bytes as it has")
}

/// A frame, and its last descriptor.
pub struct Received {
    pub bytes: Vec<u8>,
    pub status: RxDone,
}

/// Each index is that of the next descriptor to fill or to look at.
pub struct Nic {
    pub(super) chip: &'static Chip,
    pub memory: u64,
    pub mac: Mac,
    pub link_is_up: bool,
    /// Every other cause than a queue that the card has had.
    pub causes: u32,
    pub frames: VecDeque<Received>,
    /// The start of a frame whose last buffer is still to come.
    partial: Vec<u8>,
    next_command: u32,
    next_event: u32,
    next_sent: u32,
    next_received: u32,
}

impl Nic {
    /// Resets the function, and brings the port up.
    pub fn load(chip: &'static Chip, bus: &mut (dyn Bus + 'static)) -> Result<Nic> {
        write(bus, chip.pfgen_ctrl, 1);
        let memory = bus.allocate(MEMORY as usize);
        let (mac, link_is_up, causes, frames, partial) = Default::default();
        let [next_command, next_event, next_sent, next_received] = [0; 4];
        let mut nic = Nic {
            chip,
            memory,
            mac,
            link_is_up,
            causes,
            frames,
            partial,
            next_command,
            next_event,
            next_sent,
            next_received,
        };
        for (first, ring) in [(register::PF_ATQ, COMMANDS), (register::PF_ARQ, EVENTS)] {
            let base = nic.memory + ring;
            write(bus, first + AdminRegister::BaseLow as u64, base as u32);
            write(bus, first + AdminRegister::BaseHigh as u64, (base >> 32) as u32);
            write(bus, first + AdminRegister::Length as u64, register::ADMIN_ENABLE | ENTRIES);
        }
        write(bus, register::PF_ARQ + AdminRegister::Tail as u64, ENTRIES - 1);
        let receive = RxQueueContext {
            base: (nic.memory + RX_RING) / UNIT,
            entries: ENTRIES,
            buffer_size: RECEIVE_BUFFER / UNIT,
            long_descriptors: false,
            max_frame: 9728,
            strips_fcs: true,
        };
        match chip.family {
            Family::I40e => nic.start_i40e(bus, receive)?,
            Family::Ice => nic.start_ice(bus, receive)?,
        }
        (0..ENTRIES).for_each(|index| nic.post_buffer(bus, index));
        write(bus, chip.receive_tail, ENTRIES - 1);
        route_interrupt(bus, chip.receive_cause);
        write(bus, chip.receive_enable, register::QUEUE_REQUESTED);
        write(bus, chip.cause_mask, u32::MAX);
        nic.enable_interrupts(bus);
        Ok(nic)
    }

    /// Has the card carry out an admin command, and returns the reply's parameters.
    pub fn command<L: Layout>(
        &mut self,
        bus: &mut (dyn Bus + 'static),
        opcode: u16,
        parameters: L,
        buffer: &mut [u8],
    ) -> Result<L> {
        let (mut bytes, address) = (parameters.to_vec(), self.memory + COMMAND_BUFFER);
        let (has_buffer, datalen) = (!buffer.is_empty(), buffer.len());
        Descriptor { opcode, has_buffer, datalen, ..Descriptor::zero() }.store(&mut bytes);
        if has_buffer {
            BufferAddress { high: address >> 32, low: address }.store(&mut bytes);
            bus.poke(address, buffer);
        }
        let slot = self.memory + COMMANDS + u64::from(self.next_command) * Descriptor::SIZE as u64;
        bus.poke(slot, &bytes);
        self.next_command = (self.next_command + 1) % ENTRIES;
        write(bus, register::PF_ATQ + AdminRegister::Tail as u64, self.next_command);
        let head = register::PF_ATQ + AdminRegister::Head as u64;
        bus.until(|bus| (bus.read_u32(REGISTER_BAR, head) == self.next_command).then_some(()))?;
        bus.peek(address, buffer);
        match peek(bus, slot) {
            Descriptor { done: true, error: false, retval: 0, .. } => Ok(peek(bus, slot)),
            Descriptor { done: true, error: true, retval, .. } => Err(Error::Refused(retval as u8)),
            reply => panic!("the head has passed {reply:?}"),
        }
    }

    /// Sends a short frame as it is.
    pub fn transmit(&mut self, bus: &mut (dyn Bus + 'static), frame: &[u8]) -> Result {
        assert!(frame.len() as u64 <= SHORT_FRAME);
        let address = self.memory + SHORT_FRAMES + u64::from(self.next_sent) * SHORT_FRAME;
        bus.poke(address, frame);
        let data = TxData { address, last: true, length: frame.len(), ..TxData::zero() };
        self.post(bus, &data.to_vec())
    }

    /// Gives the card one transmit descriptor, once the ring has room.
    pub fn post(&mut self, bus: &mut (dyn Bus + 'static), descriptor: &[u8]) -> Result {
        let next = (self.next_sent + 1) % ENTRIES;
        bus.until(|bus| (self.transmit_head(bus) != next).then_some(()))?;
        let slot = self.memory + TX_RING + u64::from(self.next_sent) * TxData::SIZE as u64;
        bus.poke(slot, descriptor);
        self.next_sent = next;
        write(bus, self.chip.transmit_tail, next);
        Ok(())
    }

    /// The addresses of a receive descriptor and of its buffer.
    fn receive_slot(&self, index: u32) -> (u64, u64) {
        let index = u64::from(index);
        (
            self.memory + RX_RING + index * RxBuffer::SIZE as u64,
            self.memory + RECEIVE_BUFFERS + index * RECEIVE_BUFFER,
        )
    }

    fn post_buffer(&self, bus: &mut dyn Bus, index: u32) {
        let (slot, address) = self.receive_slot(index);
        bus.poke(slot, &RxBuffer { address }.to_vec());
    }

    /// Its part of the interrupt handler, which [`Nic::enable_interrupts`] ends.
    pub fn serve(&mut self, bus: &mut (dyn Bus + 'static)) {
        let causes = bus.read_u32(REGISTER_BAR, self.chip.causes);
        self.causes |= causes;
        if self.chip.family == Family::Ice || causes & 1 << register::cause::ADMIN_EVENT != 0 {
            self.take_events(bus);
        }
        loop {
            let index = self.next_received;
            let (slot, buffer) = self.receive_slot(index);
            let status = self.status(bus, slot);
            if !status.done {
                return;
            }
            self.partial.extend(bus.peek_vec(buffer, status.length));
            if status.last {
                let bytes = std::mem::take(&mut self.partial);
                self.frames.push_back(Received { bytes, status });
            }
            self.post_buffer(bus, index);
            self.next_received = (index + 1) % ENTRIES;
            write(bus, self.chip.receive_tail, index);
        }
    }

    fn take_events(&mut self, bus: &mut (dyn Bus + 'static)) {
        let head = register::PF_ARQ + AdminRegister::Head as u64;
        while bus.read_u32(REGISTER_BAR, head) != self.next_event {
            let slot = self.memory + EVENTS + u64::from(self.next_event) * Descriptor::SIZE as u64;
            self.link_is_up = self.link_of_event(bus, slot);
            write(bus, register::PF_ARQ + AdminRegister::Tail as u64, self.next_event);
            self.next_event = (self.next_event + 1) % ENTRIES;
        }
    }

    pub fn enable_interrupts(&self, bus: &mut (dyn Bus + 'static)) {
        self.chip.vectors.iter().for_each(|&control| write(bus, control, 1));
    }

    pub fn unload(&mut self, bus: &mut (dyn Bus + 'static)) {
        self.stop_transmitting(bus);
        write(bus, self.chip.receive_enable, 0);
        for first in [register::PF_ATQ, register::PF_ARQ] {
            for name in [AdminRegister::Head, AdminRegister::Tail, AdminRegister::Length] {
                write(bus, first + name as u64, 0);
            }
        }
        bus.free(self.memory);
    }
}

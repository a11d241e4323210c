//! What `i40e` does: the admin queue, and one LAN queue each way.

use crate::bus::{Bus, PAGE};
use crate::verbs::{Error, Result};
use firmware::layout::Layout;
use firmware::net::Mac;
use intel_x722::abi::REGISTER_BAR;
use intel_x722::abi::admin::{self, BufferAddress, Descriptor, LinkStatus, MacAddresses};
use intel_x722::abi::lan::{RxBuffer, RxDone, RxQueueContext, TxData, TxQueueContext, UNIT};
use intel_x722::abi::register::{self, AdminRegister, CauseControl, cause};
use std::collections::VecDeque;

/// Of every ring. It is small, so that every test makes them wrap.
pub const ENTRIES: u32 = 8;
const RECEIVE_BUFFER: u64 = 2048;
/// The longest frame that [`Nic::transmit`] copies.
const SHORT_FRAME: u64 = 64;
/// The vector of every queue.
const VECTOR: usize = 1;

// Where each thing is in the driver's memory.
const TX_CONTEXT: u64 = 0;
const RX_CONTEXT: u64 = 512;
const COMMANDS: u64 = 1024;
const EVENTS: u64 = 1280;
const TX_RING: u64 = 1536;
const TX_HEAD: u64 = 1664;
const RX_RING: u64 = 1792;
const SHORT_FRAMES: u64 = 2048;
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
#[derive(Default)]
pub struct Nic {
    pub memory: u64,
    pub mac: Mac,
    pub link_is_up: bool,
    /// Every cause that vector 0 has had.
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
    pub fn load(bus: &mut (dyn Bus + 'static)) -> Result<Nic> {
        write(bus, register::PFGEN_CTRL, 1);
        let mut nic = Nic { memory: bus.allocate(MEMORY as usize), ..Nic::default() };
        for (first, ring) in [(register::PF_ATQ, COMMANDS), (register::PF_ARQ, EVENTS)] {
            let base = nic.memory + ring;
            write(bus, first + AdminRegister::BaseLow as u64, base as u32);
            write(bus, first + AdminRegister::BaseHigh as u64, (base >> 32) as u32);
            write(bus, first + AdminRegister::Length as u64, register::ADMIN_ENABLE | ENTRIES);
        }
        write(bus, register::PF_ARQ + AdminRegister::Tail as u64, ENTRIES - 1);
        let mut addresses = MacAddresses::zero().to_vec();
        nic.command(bus, admin::MAC_ADDRESS_READ, admin::MacValidity::zero(), &mut addresses)?;
        nic.mac = MacAddresses::parse(&addresses).expect("its own size").lan;
        let request = LinkStatus { events: admin::LINK_EVENTS_ON, ..LinkStatus::zero() };
        nic.link_is_up = nic.command(bus, admin::GET_LINK_STATUS, request, &mut [])?.up;
        nic.start_queues(bus);
        write(bus, register::PFINT_ICR0_ENA, u32::MAX);
        nic.enable_interrupts(bus);
        Ok(nic)
    }

    fn start_queues(&mut self, bus: &mut (dyn Bus + 'static)) {
        let memory = self.memory;
        write(bus, register::PFHMC_SDDATAHIGH, (memory >> 32) as u32);
        write(bus, register::PFHMC_SDDATALOW, memory as u32 | register::SEGMENT_DIRECT);
        write(bus, register::PFHMC_SDCMD, 1 << 31);
        write(bus, register::GLHMC_LANRXBASE, (RX_CONTEXT / register::CONTEXT_BASE_UNIT) as u32);
        let transmit = TxQueueContext {
            base: (memory + TX_RING) / UNIT,
            entries: ENTRIES,
            head_address: memory + TX_HEAD,
        };
        let receive = RxQueueContext {
            base: (memory + RX_RING) / UNIT,
            entries: ENTRIES,
            buffer_size: RECEIVE_BUFFER / UNIT,
            long_descriptors: false,
            max_frame: 9728,
        };
        bus.poke(memory + TX_CONTEXT, &transmit.to_vec());
        bus.poke(memory + RX_CONTEXT, &receive.to_vec());
        (0..ENTRIES).for_each(|index| self.post_buffer(bus, index));
        write(bus, register::QRX_TAIL, ENTRIES - 1);
        route_interrupt(bus, register::QINT_RQCTL);
        write(bus, register::QTX_ENA, register::QUEUE_REQUESTED);
        write(bus, register::QRX_ENA, register::QUEUE_REQUESTED);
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
        let (next, head) = ((self.next_sent + 1) % ENTRIES, self.memory + TX_HEAD);
        bus.until(|bus| (u32::from_le_bytes(bus.peek_array(head)) != next).then_some(()))?;
        let slot = self.memory + TX_RING + u64::from(self.next_sent) * TxData::SIZE as u64;
        bus.poke(slot, descriptor);
        self.next_sent = next;
        write(bus, register::QTX_TAIL, next);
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
        let causes = bus.read_u32(REGISTER_BAR, register::PFINT_ICR0);
        self.causes |= causes;
        if causes & 1 << cause::ADMIN_EVENT != 0 {
            self.take_events(bus);
        }
        loop {
            let index = self.next_received;
            let (slot, buffer) = self.receive_slot(index);
            let status: RxDone = peek(bus, slot);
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
            write(bus, register::QRX_TAIL, index);
        }
    }

    fn take_events(&mut self, bus: &mut (dyn Bus + 'static)) {
        let head = register::PF_ARQ + AdminRegister::Head as u64;
        while bus.read_u32(REGISTER_BAR, head) != self.next_event {
            let slot = self.memory + EVENTS + u64::from(self.next_event) * Descriptor::SIZE as u64;
            assert_eq!(peek::<Descriptor>(bus, slot).opcode, admin::GET_LINK_STATUS);
            self.link_is_up = peek::<LinkStatus>(bus, slot).up;
            write(bus, register::PF_ARQ + AdminRegister::Tail as u64, self.next_event);
            self.next_event = (self.next_event + 1) % ENTRIES;
        }
    }

    pub fn enable_interrupts(&self, bus: &mut (dyn Bus + 'static)) {
        write(bus, register::PFINT_DYN_CTL0, 1);
        write(bus, register::PFINT_DYN_CTLN + 4 * (VECTOR as u64 - 1), 1);
    }

    pub fn unload(&self, bus: &mut (dyn Bus + 'static)) {
        write(bus, register::QTX_ENA, 0);
        write(bus, register::QRX_ENA, 0);
        for first in [register::PF_ATQ, register::PF_ARQ] {
            for name in [AdminRegister::Head, AdminRegister::Tail, AdminRegister::Length] {
                write(bus, first + name as u64, 0);
            }
        }
        bus.free(self.memory);
    }
}

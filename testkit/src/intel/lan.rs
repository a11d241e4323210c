//! What `i40e` and `ice` do in different ways.

use super::nic::*;
use crate::bus::Bus;
use crate::verbs::Result;
use firmware::layout::Layout;
use intel_e810::abi::{admin as ice, register as e810};
use intel_lan::Family;
use intel_lan::abi::REGISTER_BAR;
use intel_lan::abi::admin::{BufferAddress, Descriptor, LINK_EVENTS_ON};
use intel_lan::abi::queues::{FlexDone, RxDone, RxQueueContext, UNIT};
use intel_lan::abi::register::QUEUE_REQUESTED;
use intel_x722::abi::{admin as i40e, register as x722};

/// The element of the scheduler's default tree that a driver builds on.
const ENTRY_POINT: u32 = 3;

impl Nic {
    /// Asks for the address and the link, starts the transmit queue, and gives the other its context.
    pub(super) fn start_i40e(
        &mut self,
        bus: &mut (dyn Bus + 'static),
        receive: RxQueueContext,
    ) -> Result {
        let mut addresses = i40e::MacAddresses::zero().to_vec();
        self.command(bus, i40e::MAC_ADDRESS_READ, i40e::MacValidity::zero(), &mut addresses)?;
        self.mac = i40e::MacAddresses::parse(&addresses).expect("its own size").lan;
        let request = i40e::LinkStatus { events: LINK_EVENTS_ON, ..Layout::zero() };
        self.link_is_up = self.command(bus, i40e::GET_LINK_STATUS, request, &mut [])?.up;

        let memory = self.memory;
        write(bus, x722::PFHMC_SDDATAHIGH, (memory >> 32) as u32);
        write(bus, x722::PFHMC_SDDATALOW, memory as u32 | x722::SEGMENT_DIRECT);
        write(bus, x722::PFHMC_SDCMD, 1 << 31);
        write(bus, x722::GLHMC_LANRXBASE, (RX_CONTEXT / x722::CONTEXT_BASE_UNIT) as u32);
        let transmit = x722::TxQueueContext {
            base: (memory + TX_RING) / UNIT,
            entries: ENTRIES,
            writes_head: true,
            head_address: memory + TX_HEAD,
        };
        bus.poke(memory + TX_CONTEXT, &transmit.to_vec());
        bus.poke(memory + RX_CONTEXT, &receive.to_vec());
        write(bus, x722::QTX_ENA, QUEUE_REQUESTED);
        Ok(())
    }

    /// The same for `ice`.
    pub(super) fn start_ice(
        &mut self,
        bus: &mut (dyn Bus + 'static),
        receive: RxQueueContext,
    ) -> Result {
        for index in 0..u64::from(ENTRIES) {
            let buffer = self.memory + EVENT_BUFFERS + index * ice::LinkStatus::SIZE as u64;
            let posted = BufferAddress { high: buffer >> 32, low: buffer }.to_vec();
            bus.poke(self.memory + EVENTS + index * Descriptor::SIZE as u64, &posted);
        }
        route_interrupt(bus, e810::PFINT_FW_CTL);
        route_interrupt(bus, e810::PFINT_OICR_CTL);
        let buffer = &mut [0; ice::LinkStatus::SIZE];
        self.command(bus, ice::MAC_ADDRESS_READ, ice::MacCount::zero(), buffer)?;
        self.mac = ice::MacAddress::parse(buffer).expect("room enough").mac;
        self.command(
            bus,
            ice::GET_LINK_STATUS,
            ice::LinkRequest { events: LINK_EVENTS_ON },
            buffer,
        )?;
        self.link_is_up = ice::LinkStatus::parse(buffer).expect("its own size").up;

        let transmit =
            ice::TransmitQueue { base: (self.memory + TX_RING) / UNIT, entries: ENTRIES };
        let mut queues =
            [ice::Group { parent: ENTRY_POINT, count: 1 }.to_vec(), transmit.to_vec()].concat();
        self.command(bus, ice::ADD_TRANSMIT_QUEUES, ice::ListCount::zero(), &mut queues)?;
        for (index, word) in (0..).zip(receive.to_vec().chunks(4)) {
            bus.write(REGISTER_BAR, e810::QRX_CONTEXT + index * e810::CONTEXT_STRIDE, word);
        }
        Ok(())
    }

    pub(super) fn transmit_head(&self, bus: &mut (dyn Bus + 'static)) -> u32 {
        match self.chip.family {
            Family::I40e => u32::from_le_bytes(bus.peek_array(self.memory + TX_HEAD)),
            Family::Ice => bus.read_u32(REGISTER_BAR, e810::QTX_COMM_HEAD),
        }
    }

    /// What the receive descriptor at `slot` says.
    pub(super) fn status(&self, bus: &(dyn Bus + 'static), slot: u64) -> RxDone {
        if self.chip.family == Family::I40e {
            return peek(bus, slot);
        }
        let FlexDone { length, done, last, .. } = peek(bus, slot);
        RxDone { length, done, last, ..RxDone::zero() }
    }

    /// Whether the admin event at `slot` says that the link is up.
    pub(super) fn link_of_event(&self, bus: &(dyn Bus + 'static), slot: u64) -> bool {
        assert_eq!(peek::<Descriptor>(bus, slot).opcode, i40e::GET_LINK_STATUS);
        if self.chip.family == Family::I40e {
            return peek::<i40e::LinkStatus>(bus, slot).up;
        }
        let BufferAddress { high, low } = peek(bus, slot);
        peek::<ice::LinkStatus>(bus, high << 32 | low).up
    }

    pub(super) fn stop_transmitting(&mut self, bus: &mut (dyn Bus + 'static)) {
        if self.chip.family == Family::I40e {
            return write(bus, x722::QTX_ENA, 0);
        }
        let mut list =
            [ice::QueueList { count: 1 }.to_vec(), ice::Number::zero().to_vec()].concat();
        // A card that no longer answers sends nothing either.
        _ = self.command(bus, ice::REMOVE_QUEUES, ice::ListCount { count: 1 }, &mut list);
    }
}

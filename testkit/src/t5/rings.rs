//! The mailbox, and the three kinds of ring.

use crate::bus::{Bus, PAGE};
use crate::verbs::{Error, Result};
use chelsio_t5::abi::limits::QUEUES_PER_PAGE;
use chelsio_t5::abi::mailbox::{self, EqCmd, Header, IqCmd};
use chelsio_t5::abi::sge::{self, Gts, KDoorbell, Qstat, Response, SLOT, WrHeader};
use chelsio_t5::abi::{Eq, Iq};
use firmware::layout::Layout;
use std::collections::VecDeque;

pub const REGISTERS: u8 = 0;
pub const DOORBELLS: u8 = 2;
pub const MAILBOX_DATA: u64 = 0x1f240;
pub const MAILBOX_CONTROL: u64 = 0x1f280;
const GRANTED: u32 = 2;
pub const TO_FIRMWARE: u32 = 9;
const ANSWERED: u32 = 0xa;
const ARM: u8 = 6;
const BUFFERS_PER_SLOT: usize = 8;
const TAIL: usize = 8;
const VECTOR: u16 = 1;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    Write,
    Allocate,
    Free,
}

/// Runs a mailbox command, and returns its reply.
pub fn command<L: Layout>(
    bus: &mut (dyn Bus + 'static),
    opcode: u8,
    verb: Verb,
    body: L,
) -> Result<L> {
    let mut bytes = [0; mailbox::SIZE];
    let (alloc, free) = (verb == Verb::Allocate, verb == Verb::Free);
    Header { request: true, write: true, alloc, free, len16: 4, ..Header::zero() }
        .store(&mut bytes);
    body.store(&mut bytes);
    bytes[0] = opcode;
    assert_eq!(bus.read_u32(REGISTERS, MAILBOX_CONTROL), GRANTED);
    bytes.chunks_mut(8).for_each(<[u8]>::reverse);
    bus.write(REGISTERS, MAILBOX_DATA, &bytes);
    bus.write_u32(REGISTERS, MAILBOX_CONTROL, TO_FIRMWARE);
    bus.until(|bus| (bus.read_u32(REGISTERS, MAILBOX_CONTROL) == ANSWERED).then_some(()))?;
    bus.read(REGISTERS, MAILBOX_DATA, &mut bytes);
    bus.write_u32(REGISTERS, MAILBOX_CONTROL, 0);
    bytes.chunks_mut(8).for_each(<[u8]>::reverse);
    match view::<Header>(&bytes).retval {
        0 => Ok(view(&bytes)),
        errno => Err(Error::Refused(errno)),
    }
}

pub fn view<L: Layout>(bytes: &[u8]) -> L {
    L::parse(bytes).expect("a whole message from the card")
}

/// Where a queue's doorbells are in BAR2.
pub fn segment(queue: u32) -> u64 {
    let queue = u64::from(queue);
    queue / QUEUES_PER_PAGE * PAGE + queue % QUEUES_PER_PAGE * sge::SEGMENT
}

fn write_doorbell(bus: &mut dyn Bus, offset: u64, value: impl Layout) {
    let mut bytes = [0; 4];
    value.store(&mut bytes);
    bytes.reverse();
    bus.write(DOORBELLS, offset, &bytes);
}

pub fn ring_doorbell(bus: &mut dyn Bus, queue: Eq, pidx: u32) {
    write_doorbell(bus, segment(queue.0) + sge::KDOORBELL, KDoorbell { qid: 0, pidx });
}

/// Fills in a request's opcode and length, and pads it to that length.
pub fn seal(opcode: u8, mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.resize(bytes.len().next_multiple_of(16), 0);
    WrHeader { opcode, len16: bytes.len() / 16, ..view(&bytes) }.store(&mut bytes);
    bytes
}

/// A ring that the driver fills.
#[derive(Clone, Copy)]
pub struct Egress {
    pub id: Eq,
    pub address: u64,
    pub slots: u32,
    pub next: u32,
}

impl Egress {
    pub fn new(bus: &mut dyn Bus, id: Eq, slots: u32) -> Egress {
        Egress { id, address: bus.allocate((slots as usize + 1) * SLOT), slots, next: 0 }
    }

    pub fn allocate(
        bus: &mut (dyn Bus + 'static),
        opcode: u8,
        slots: u32,
        queue: Iq,
    ) -> Result<Egress> {
        let ring = Egress::new(bus, Eq(0), slots);
        let (eqsize, eqaddr) = (slots + 1, ring.address);
        let request =
            EqCmd { alloc: true, cmpliqid: queue, iqid: queue, eqsize, eqaddr, ..EqCmd::zero() };
        Ok(Egress { id: command(bus, opcode, Verb::Allocate, request)?.eqid, ..ring })
    }

    pub fn slot(&self, index: u32) -> u64 {
        self.address + u64::from(index) * SLOT as u64
    }

    /// Returns how many slots the request took. Every other request of one slot is write-combined.
    pub fn push(&mut self, bus: &mut dyn Bus, request: &[u8]) -> u32 {
        for part in request.chunks(SLOT) {
            bus.poke(self.slot(self.next), part);
            self.next = (self.next + 1) % self.slots;
        }
        let slots = request.len().div_ceil(SLOT) as u32;
        if slots == 1 && self.next.is_multiple_of(2) {
            let mut copy = [0; SLOT];
            copy[..request.len()].copy_from_slice(request);
            for (at, word) in
                (segment(self.id.0) + sge::WCDOORBELL..).step_by(8).zip(copy.chunks(8))
            {
                bus.write(DOORBELLS, at, word);
            }
        } else {
            ring_doorbell(bus, self.id, slots);
        }
        slots
    }

    /// How far the card has read, by the ring's status entry.
    pub fn status(&self, bus: &(dyn Bus + 'static)) -> u32 {
        view::<Qstat>(&bus.peek_array::<{ Qstat::SIZE }>(self.slot(self.slots))).cidx
    }

    /// Whether `request` fits once the card has read up to the slot `done`.
    pub fn has_room(&self, done: u32, request: &[u8]) -> bool {
        let room = (done + self.slots - self.next - 1) % self.slots;
        room as usize >= request.len().div_ceil(SLOT)
    }

    /// Waits for room on a ring whose status entry the card keeps.
    pub fn send(&mut self, bus: &mut (dyn Bus + 'static), request: &[u8]) -> Result {
        bus.until(|bus| self.has_room(self.status(bus), request).then_some(()))?;
        self.push(bus, request);
        Ok(())
    }
}

/// A ring that the card fills, with a generation bit in each entry.
pub struct Consumer {
    pub id: Iq,
    pub address: u64,
    pub entries: u32,
    taken: u64,
    unreported: u32,
    /// The end of the last entry taken, which the card must not have overwritten.
    last_tail: [u8; TAIL],
}

impl Consumer {
    pub fn new(bus: &mut dyn Bus, id: Iq, entries: u32) -> Consumer {
        let address = bus.allocate((entries as usize + 1) * SLOT);
        Consumer { id, address, entries, taken: 0, unreported: 0, last_tail: [0; TAIL] }
    }

    pub fn pop(&mut self, bus: &mut (dyn Bus + 'static)) -> Option<[u8; SLOT]> {
        let (lap, index) =
            (self.taken / u64::from(self.entries), self.taken % u64::from(self.entries));
        let entry: [u8; SLOT] = bus.peek_array(self.address + index * SLOT as u64);
        if view::<Response>(&entry).generation != lap.is_multiple_of(2) {
            return None;
        }
        self.taken += 1;
        self.unreported += 1;
        self.last_tail.copy_from_slice(&entry[SLOT - TAIL..]);
        if self.unreported == 1024 {
            self.update(bus, sge::NO_ARMING);
        }
        Some(entry)
    }

    /// Whether the card has lapped the consumer, found as Linux finds it.
    pub fn is_overrun(&self, bus: &mut (dyn Bus + 'static)) -> bool {
        let entries = u64::from(self.entries);
        let last = (self.taken + entries - 1) % entries;
        bus.peek_array(self.address + last * SLOT as u64 + (SLOT - TAIL) as u64) != self.last_tail
    }

    /// Gives back what was taken, and asks to hear of the next entry.
    pub fn arm(&mut self, bus: &mut dyn Bus) {
        self.update(bus, ARM);
    }

    fn update(&mut self, bus: &mut dyn Bus, timerreg: u8) {
        let gts = Gts { timerreg, cidxinc: std::mem::take(&mut self.unreported), ..Gts::zero() };
        write_doorbell(bus, segment(self.id.0) + sge::GTS, gts);
    }
}

pub enum Arrival {
    Message(Vec<u8>),
    Frame(Vec<u8>),
    Completions(Iq),
}

/// An ingress queue with its free list.
pub struct Ingress {
    pub ring: Consumer,
    list: Egress,
    /// All buffers are one allocation.
    memory: u64,
    with_card: VecDeque<u64>,
    spare: Vec<u64>,
}

impl Ingress {
    pub fn allocate(
        bus: &mut (dyn Bus + 'static),
        entries: u32,
        buffers: usize,
        events: bool,
    ) -> Result<Ingress> {
        let mut ring = Consumer::new(bus, Iq(0), entries);
        let mut list = Egress::new(bus, Eq(0), (buffers / BUFFERS_PER_SLOT) as u32 + 1);
        let request = IqCmd {
            alloc: true,
            iqasynch: events,
            iqandstindex: VECTOR,
            iqsize: entries + 1,
            iqaddr: ring.address,
            fl0size: list.slots + 1,
            fl0addr: list.address,
            ..IqCmd::zero()
        };
        let reply = command(bus, mailbox::IQ, Verb::Allocate, request)?;
        (ring.id, list.id) = (reply.iqid, reply.fl0id);
        ring.arm(bus);
        let memory = bus.allocate(buffers * PAGE as usize);
        let spare = (0..buffers as u64).map(|index| memory + index * PAGE).collect();
        let mut queue = Ingress { ring, list, memory, with_card: VecDeque::new(), spare };
        queue.refill(bus);
        Ok(queue)
    }

    pub fn refill(&mut self, bus: &mut dyn Bus) {
        while let Some(start) = self.spare.len().checked_sub(BUFFERS_PER_SLOT) {
            let slot: Vec<u8> =
                self.spare[start..].iter().flat_map(|page| page.to_be_bytes()).collect();
            self.with_card.extend(self.spare.drain(start..));
            bus.poke(self.list.slot(self.list.next), &slot);
            self.list.next = (self.list.next + 1) % self.list.slots;
            ring_doorbell(bus, self.list.id, 1);
        }
    }

    pub fn pop(&mut self, bus: &mut (dyn Bus + 'static)) -> Option<Arrival> {
        let entry = self.ring.pop(bus)?;
        let Response { opcode, r#type, len_or_cqid, .. } = view(&entry);
        Some(match r#type {
            sge::RSP_NOTIFY => Arrival::Completions(Iq(len_or_cqid)),
            sge::RSP_INLINE => Arrival::Message(entry[sge::INLINE].to_vec()),
            _ => {
                let mut bytes = vec![0; len_or_cqid as usize];
                for part in bytes.chunks_mut(PAGE as usize) {
                    let buffer = self.with_card.pop_front().expect("a buffer that the card had");
                    bus.peek(buffer, part);
                    self.spare.push(buffer);
                }
                if opcode == chelsio_t5::abi::cpl::RX_PKT {
                    Arrival::Frame(bytes.split_off(sge::PKTSHIFT))
                } else {
                    assert_eq!(bytes[0], opcode, "a buffer must start with its entry's opcode");
                    Arrival::Message(bytes)
                }
            }
        })
    }

    pub fn free(&self, bus: &mut dyn Bus) {
        [self.ring.address, self.list.address, self.memory].into_iter().for_each(|at| bus.free(at));
    }
}

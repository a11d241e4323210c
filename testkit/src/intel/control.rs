//! The control QP, the event queues, and the memory that is lent for page lists.

use super::chips::Chip;
use super::nic::{peek, route_interrupt, write};
use super::ring::Ring;
use crate::bus::{Bus, PAGE};
use crate::verbs::{Error, Result};
use firmware::layout::Layout;
use intel_lan::abi::REGISTER_BAR;
use irdma::abi::control::{self, FpmCommit, FpmQuery, Reply, op};
use irdma::abi::events::{Aeqe, Notification};
use irdma::abi::{CONTROL_CQ, Generation, second};

/// The ring of commands has `2 << SIZE` of them. It is small, so that every test makes it wrap.
const SIZE: u32 = 2;
const COOKIE: u64 = 0xc0_ffee;
const CQ_ENTRIES: u32 = 5;
const CEQ_ENTRIES: u32 = 61;
const AEQ_ENTRIES: u32 = 7;
const SEGMENT: u64 = 2 << 20;

pub struct Control {
    chip: &'static Chip,
    /// The page that has all its rings.
    memory: u64,
    commands: Ring,
    /// CQ 0, once it exists.
    replies: Option<Ring>,
    pub ceq: Ring,
    pub aeq: Ring,
    /// A buffer for commands.
    buffer: u64,
    /// How many QPs and CQs the card has.
    pub limits: FpmQuery,
    /// The table of the pages that PBLEs lie in.
    pub page_table: u64,
}

impl Control {
    pub fn create(chip: &'static Chip, bus: &mut (dyn Bus + 'static)) -> Result<Control> {
        let (memory, page_table) = (bus.allocate(PAGE as usize), bus.allocate(PAGE as usize));
        let commands = Ring::new(memory, 2 << SIZE, control::COMMAND);
        let replies = Ring::new(commands.end(), CQ_ENTRIES, Reply::SIZE);
        let ceq = Ring::new(replies.end(), CEQ_ENTRIES, Notification::SIZE);
        let aeq = Ring::new(ceq.end(), AEQ_ENTRIES, Aeqe::SIZE);
        let buffer = aeq.end();
        let protocol = match chip.generation {
            Generation::First => 0,
            _ if chip.uses_roce => second::ROCE,
            _ => second::IWARP,
        };
        bus.poke(
            buffer,
            &control::Context { size: SIZE, protocol, ring: memory, cookie: COOKIE }.to_vec(),
        );
        write(bus, chip.ccqphigh, (buffer >> 32) as u32);
        write(bus, chip.ccqplow, buffer as u32);
        assert_eq!(bus.read_u32(REGISTER_BAR, chip.ccqpstatus), 1);
        let limits = FpmQuery::zero();
        let mut control =
            Control { chip, memory, commands, replies: None, ceq, aeq, buffer, limits, page_table };
        control.lend_memory(bus)?;

        // The driver awaits each answer, so this CQ is never armed.
        let cq = control::Cq { size: CQ_ENTRIES, address: replies.address, ..Layout::zero() };
        control.replies = Some(replies);
        control.call(bus, op::CREATE_CQ, control::Cq { shadow: buffer, ..cq })?;
        for (opcode, ring) in [(op::CREATE_CEQ, ceq), (op::CREATE_AEQ, aeq)] {
            let (size, address) = (ring.entries, ring.address);
            control.call(bus, opcode, control::EventQueue { size, address, ..Layout::zero() })?;
        }
        route_interrupt(bus, chip.ceq_cause);
        route_interrupt(bus, chip.aeq_cause);
        Ok(control)
    }

    /// Takes all that the card offers, and lends it the segment in which the PBLEs start.
    fn lend_memory(&mut self, bus: &mut (dyn Bus + 'static)) -> Result {
        let buffer = self.buffer;
        self.call(bus, op::QUERY_FPM, control::Fpm { buffer })?;
        self.limits = peek(bus, buffer);
        let FpmQuery { qps, cqs, neighbours, regions, groups, handles, pbles, .. } = self.limits;
        bus.poke(
            buffer,
            &FpmCommit { qps, cqs, neighbours, regions, groups, handles, pbles, pble_base: 0 }
                .to_vec(),
        );
        self.call_with(bus, op::COMMIT_FPM, |command| {
            control::Fpm { buffer }.store(command);
            control::BufferSize { size: FpmCommit::SIZE }.store(command);
        })?;
        let index = (peek::<FpmCommit>(bus, buffer).pble_base * 512 / SEGMENT) as u32;
        let segment =
            control::Segment { index, valid: true, direct: false, page: self.page_table / PAGE };
        self.call(bus, op::UPDATE_SDS, segment)
    }

    /// Has the card carry out a command. It reports in two ways, which must agree.
    pub fn call<L: Layout>(
        &mut self,
        bus: &mut (dyn Bus + 'static),
        opcode: u8,
        body: L,
    ) -> Result {
        self.call_with(bus, opcode, |command| body.store(command))
    }

    /// The same for a command that `fill` writes.
    pub fn call_with(
        &mut self,
        bus: &mut (dyn Bus + 'static),
        opcode: u8,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result {
        let (index, mut command) = (self.commands.index, control::Header { opcode }.to_vec());
        fill(&mut command);
        self.commands.push(bus, command);
        let head = self.commands.index;
        write(bus, self.chip.cqpdb, head);
        let tail = bus.until(|bus| {
            let tail = bus.read_u32(REGISTER_BAR, self.chip.cqptail);
            (tail & !irdma::abi::TAIL_ERROR == head).then_some(tail)
        })?;
        let has_failed = tail & irdma::abi::TAIL_ERROR != 0;
        if let Some(replies) = &mut self.replies {
            let reply: Reply = replies.pop(bus).expect("an answer in CQ 0");
            assert_eq!((reply.index, reply.cookie, reply.error), (index, COOKIE, has_failed));
        }
        match has_failed {
            true => Err(Error::Refused(bus.read_u32(REGISTER_BAR, self.chip.cqperrcodes) as u8)),
            false => Ok(()),
        }
    }

    pub fn destroy(&mut self, bus: &mut (dyn Bus + 'static)) -> Result {
        self.call(bus, op::DESTROY_AEQ, control::EventQueue::zero())?;
        self.call(bus, op::DESTROY_CEQ, control::EventQueue::zero())?;
        self.replies = None;
        self.call(bus, op::DESTROY_CQ, control::Cq { cq: CONTROL_CQ, ..Layout::zero() })?;
        write(bus, self.chip.ccqphigh, 0);
        write(bus, self.chip.ccqplow, 0);
        bus.free(self.memory);
        bus.free(self.page_table);
        Ok(())
    }
}

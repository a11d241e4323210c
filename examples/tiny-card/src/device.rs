//! The card as the bus sees it: its registers, and the two ways through the driver's memory.

use crate::abi::{self, EVENT_SLOTS, Header, SLOT, op, register};
use crate::rnic::Rnic;
use card::{
    Card, Checked, Env, Exchange, Frame, FrameCounts, Interrupt, Lane, Layout, NodeState, Point,
    PortId, Raw, Refusal, Register, RegisterTable, Settings, Time, Transport, Waits, within,
};
use std::time::Duration;

const REGISTERS: RegisterTable<u64> = RegisterTable(&[
    Register::at(register::RUN, register::RUN),
    Register::at(register::MEMORY_LOW, register::MEMORY_LOW),
    Register::at(register::MEMORY_HIGH, register::MEMORY_HIGH),
    Register::at(register::DOORBELL, register::DOORBELL),
    Register::at(register::WRITTEN, register::WRITTEN),
    Register::at(register::TAKEN, register::TAKEN),
]);
/// A guest is not trusted, so nothing may pile up without end. Frames are dropped long before.
const MAX_COMMANDS: usize = 8192;
/// How long the driver waits for a reply.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Tiny {
    rnic: Rnic,
    /// The bus address of the driver's memory, in two halves.
    memory: [u32; 2],
    is_running: bool,
    has_link: bool,
    /// What the driver has sent. Faults see each command as it leaves the lane.
    commands: Lane<Raw>,
    /// The slot of the next event, and the first that the driver has not read.
    written: u32,
    taken: u32,
    must_interrupt: bool,
    waits: Waits,
    frames: FrameCounts,
}

impl Tiny {
    pub fn build(settings: &Settings) -> Box<dyn Card> {
        Box::new(Tiny {
            rnic: Rnic::new(settings),
            memory: [0; 2],
            is_running: false,
            has_link: true,
            commands: Lane::default(),
            written: 0,
            taken: 0,
            must_interrupt: false,
            waits: Waits::default(),
            frames: FrameCounts::default(),
        })
    }

    fn slot(&self, index: u32) -> u64 {
        let start = u64::from(self.memory[1]) << 32 | u64::from(self.memory[0]);
        start.wrapping_add(u64::from(index) * SLOT as u64)
    }

    /// Either way the card starts afresh.
    fn run(&mut self, is_running: bool, env: &mut Env) {
        if !is_running {
            self.rnic.report_leaks(env);
        }
        self.rnic.clear(env);
        (self.commands, self.waits, self.written, self.taken) = Default::default();
        self.is_running = is_running;
        self.set_link(PortId::FIRST, self.has_link);
    }

    /// Copies the command, so that the driver can write the next. Only the copy is ever looked at.
    fn fetch_command(&mut self, env: &mut Env) -> Checked {
        if !self.is_running {
            return Err(Refusal::wrong_state("the card is stopped"));
        }
        let mut bytes = vec![0; Header::SIZE];
        Refusal::unless_read(self.slot(0), &mut bytes, "a command", env)?;
        let Header { opcode, length, .. } = card::parse(&bytes)?;
        bytes.resize(within("length", length, Header::SIZE..=SLOT)?, 0);
        Refusal::unless_read(self.slot(0), &mut bytes, "a command", env)?;

        let exchange = Exchange::find(abi::EXCHANGES, opcode);
        let point = exchange.map(|it| &it.command).or(Point::find(abi::POSTS, opcode));
        let point =
            point.ok_or_else(|| Refusal::bad(format_args!("there is no command {opcode}")))?;
        if opcode == op::FRAME && self.commands.len() >= MAX_COMMANDS / 8 {
            self.frames.dropped += 1;
            return Ok(());
        } else if self.commands.len() >= MAX_COMMANDS {
            return Err(Refusal::overrun("too many commands wait"));
        }
        if exchange.is_some() {
            self.waits.begin(env.now);
        }
        self.commands.push(self.rnic.with_connection(Raw::new(point, bytes)));
        Ok(())
    }

    fn write_events(&mut self, env: &mut Env) {
        while (self.written + 1) % EVENT_SLOTS != self.taken
            && let Some(event) = self.rnic.events.pop(env)
        {
            if event.point.is_reply() {
                self.waits.end();
            }
            env.write(self.slot(1 + self.written), &event.bytes, "an event");
            self.written = (self.written + 1) % EVENT_SLOTS;
            self.must_interrupt = true;
        }
    }
}

impl Card for Tiny {
    fn read(&mut self, _bar: u8, offset: u64, into: &mut [u8]) {
        REGISTERS.read(
            offset,
            into,
            |name, _| if name == register::WRITTEN { self.written } else { 0 },
        );
    }

    fn write(&mut self, _bar: u8, offset: u64, bytes: &[u8], env: &mut Env) {
        REGISTERS.write(offset, bytes, |name, _, word| match name {
            register::RUN => self.run(word.value != 0, env),
            register::MEMORY_LOW => self.memory[0] = word.over(self.memory[0]),
            register::MEMORY_HIGH => self.memory[1] = word.over(self.memory[1]),
            register::DOORBELL => {
                self.fetch_command(env).unwrap_or_else(|why| why.report("the doorbell", env))
            }
            register::TAKEN => self.taken = word.value % EVENT_SLOTS,
            _ => {}
        });
    }

    fn poll(&mut self, env: &mut Env) {
        self.write_events(env);
        while self.rnic.has_room()
            && let Some(command) = self.commands.pop(env)
        {
            if command.point.opcode == u16::from(op::FRAME) {
                self.frames.sent += 1;
                env.send(command.bytes[Header::SIZE..].to_vec().into());
            } else {
                self.rnic.serve(&command, env);
            }
        }
        self.rnic.cm.poll(env);
        self.rnic.translate_events(env);
        self.write_events(env);
    }

    fn next_interrupt(&mut self) -> Option<Interrupt> {
        std::mem::take(&mut self.must_interrupt).then_some(Interrupt::Msi)
    }

    fn transport(&mut self) -> &mut dyn Transport {
        &mut self.rnic.cm.engine
    }

    /// What belongs to none of the card's connections is for the guest's own network stack.
    fn receive(&mut self, frame: &Frame, env: &mut Env) {
        if !self.is_running || self.rnic.cm.receive(frame, env) {
            return;
        }
        if self.rnic.has_room() && frame.size() <= SLOT - Header::SIZE {
            self.frames.received += 1;
            self.rnic.tell(op::FRAME, Header::zero(), &frame.to_vec(), None);
        } else {
            self.frames.dropped += 1;
        }
    }

    fn deadline(&mut self) -> Option<Time> {
        self.rnic.cm.deadline()
    }

    fn state(&mut self, now: Time) -> NodeState {
        let mut state = self.rnic.cm.state(now);
        self.rnic.ledger.describe(&mut state);
        self.frames.describe(&mut state);
        let waiting = self.commands.iter().take(1).chain(self.rnic.events.iter().take(1));
        state
            .owed
            .extend(waiting.map(|first| format!("`{}` waits, with all behind it", first.point)));
        state
    }

    /// With this, rnicsim does not blame the driver for what it leaves after a fault has made it give up.
    fn driver_time_out(&self) -> Option<Time> {
        self.waits.time_out(PATIENCE)
    }

    fn set_link(&mut self, _: PortId, up: bool) {
        self.has_link = up;
        if self.is_running {
            self.rnic.tell(op::LINK, abi::Link { up }, &[], None);
        }
    }
}

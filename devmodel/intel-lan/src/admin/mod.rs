//! The admin queue, through which the driver sets the card up: a ring of commands, and one of events.

mod ring;

use super::abi::admin::{self, BufferAddress, Descriptor};
use super::abi::points;
use super::abi::register::AdminRegister;
use super::interrupts::{Interrupts, Source};
use card::{
    Checked, Env, Exchange, Lane, Layout, Raw, Refusal, Word, message_in_field, parse, within,
};
use ring::Ring;

/// Events that wait for the driver's descriptors. It asks for the link's state at each one, so no more are needed.
const MAX_EVENTS: usize = 64;

/// Carries out the command with an opcode: it changes the descriptor and the buffer into the reply's, and returns the result.
type Execute<'a> = &'a mut dyn FnMut(u16, &mut [u8], &mut [u8], &mut Env) -> Checked<u16>;

/// Fills a command's buffer with `bytes` and then zeros.
pub fn reply_with(bytes: &[u8], buffer: &mut [u8]) -> Checked {
    within("datalen", buffer.len(), bytes.len()..=admin::MAX_BUFFER)?;
    buffer.fill(0);
    buffer[..bytes.len()].copy_from_slice(bytes);
    Ok(())
}

/// One of the two rings.
#[derive(Clone, Copy)]
pub enum Side {
    Commands,
    Events,
}

/// A command or its reply, with its place in the ring.
struct Slot {
    raw: Raw,
    index: u32,
    /// What a reply puts into the command's buffer, and where that is.
    output: Option<(u64, Vec<u8>)>,
}
message_in_field!(Slot, raw);

#[derive(Default)]
pub struct Admin {
    command_ring: Ring,
    event_ring: Ring,
    /// The next command to fetch, and how many the tail has announced from there.
    next: u32,
    unfetched: u32,
    commands: Lane<Slot>,
    replies: Lane<Slot>,
    events: Lane<Raw>,
}

impl Admin {
    /// The driver looks at the ring of events once more then, and would take any other head for news.
    pub fn after_core_reset(&self) -> Admin {
        let mut admin = Admin::default();
        admin.event_ring.head = self.event_ring.head;
        admin
    }

    pub fn register(&mut self, side: Side, name: AdminRegister) -> &mut u32 {
        match side {
            Side::Commands => self.command_ring.register(name),
            Side::Events => self.event_ring.register(name),
        }
    }

    pub fn write(&mut self, side: Side, name: AdminRegister, word: Word, env: &mut Env) {
        let register = self.register(side, name);
        *register = word.over(*register);
        match (side, name) {
            (Side::Events, _) => {}
            (Side::Commands, AdminRegister::Tail) => {
                if let Err(refusal) = self.announce() {
                    refusal.report("the admin queue's tail", env);
                }
            }
            // The driver sets the ring up or takes it down, and may free it at once.
            (Side::Commands, _) => {
                (self.next, self.unfetched) = (self.command_ring.head, 0);
                (self.commands, self.replies) = Default::default();
            }
        }
    }

    fn announce(&mut self) -> Checked {
        let (entries, tail) = (self.command_ring.entries(), self.command_ring.tail);
        if entries == 0 {
            return Ok(());
        }
        if tail.max(self.next) >= entries {
            return Err(Refusal::overrun(format_args!(
                "it goes from {} to {tail}, in a ring of {entries}",
                self.next
            )));
        }
        self.unfetched = (tail + entries - self.next) % entries;
        Ok(())
    }

    /// Queues an event. What it has beyond a descriptor goes into the buffer of its place in the ring.
    pub fn post(&mut self, event: Raw) {
        if self.events.len() < MAX_EVENTS {
            self.events.push(event);
        }
    }

    /// Whether [`Admin::serve`] has more to do at once.
    pub fn has_work(&self) -> bool {
        self.unfetched > 0 && self.commands.is_empty() && self.replies.is_empty()
    }

    /// Serves one command, and hands over the events, as far as the gate lets them pass.
    pub fn serve(
        &mut self,
        known: &'static [Exchange],
        execute: Execute,
        interrupts: &mut Interrupts,
        env: &mut Env,
    ) {
        if self.has_work() {
            self.fetch(known, env);
        }
        if let Some(command) = self.commands.pop(env) {
            self.replies.push(answer(command, known, execute, env));
        }
        if let Some(Slot { raw, index, output }) = self.replies.pop(env) {
            if let Some((address, bytes)) = output {
                env.write(address, &bytes, "an admin command's buffer");
            }
            env.write(self.command_ring.address_of(index), &raw.bytes, "an admin reply");
            self.command_ring.head = self.command_ring.after(index);
        }
        let ring = &mut self.event_ring;
        while ring.head != ring.tail
            && ring.head < ring.entries()
            && let Some(event) = self.events.pop(env)
        {
            if write_event(ring.address_of(ring.head), event.bytes, env).is_some() {
                ring.head = ring.after(ring.head);
                interrupts.signal(Source::Admin);
            }
        }
    }

    fn fetch(&mut self, known: &'static [Exchange], env: &mut Env) {
        let index = self.next;
        self.next = self.command_ring.after(index);
        self.unfetched -= 1;
        let mut bytes = vec![0; Descriptor::SIZE];
        if env.read(self.command_ring.address_of(index), &mut bytes, "an admin command") {
            let raw =
                Raw::new(&exchange_of(known, &bytes).unwrap_or(&points::UNKNOWN).command, bytes);
            self.commands.push(Slot { raw, index, output: None });
        }
    }
}

fn write_event(address: u64, mut event: Vec<u8>, env: &mut Env) -> Option<()> {
    let data = event.split_off(Descriptor::SIZE);
    if !data.is_empty() {
        let mut posted = [0; Descriptor::SIZE];
        env.read(address, &mut posted, "a descriptor for an admin event").then_some(())?;
        let buffer = BufferAddress::parse(&posted)?;
        buffer.store(&mut event);
        env.write(buffer.high << 32 | buffer.low, &data, "an admin event's buffer").then_some(())?;
    }
    env.write(address, &event, "an admin event").then_some(())
}

fn exchange_of(known: &'static [Exchange], descriptor: &[u8]) -> Option<&'static Exchange> {
    Exchange::find(known, Descriptor::parse(descriptor)?.opcode)
}

fn answer(command: Slot, known: &'static [Exchange], execute: Execute, env: &mut Env) -> Slot {
    let Raw { point, mut bytes, refused, .. } = command.raw;
    let exchange = exchange_of(known, &bytes);
    let mut output = None;
    let retval = match (exchange, refused) {
        (None, _) => admin::ENOSYS,
        (_, Some(error)) => error as u16,
        _ => carry_out(&mut bytes, &mut output, execute, env).unwrap_or_else(|refusal| {
            refusal.report(point, env);
            admin::EINVAL
        }),
    };
    if let Some(header) = Descriptor::parse(&bytes) {
        let error = retval != 0;
        Descriptor { done: true, complete: true, error, retval, ..header }.store(&mut bytes);
    }
    let raw = Raw::new(&exchange.unwrap_or(&points::UNKNOWN).reply, bytes);
    Slot { raw, index: command.index, output }
}

/// Makes `descriptor` its own reply, but for the result, which it returns.
fn carry_out(
    descriptor: &mut [u8],
    output: &mut Option<(u64, Vec<u8>)>,
    execute: Execute,
    env: &mut Env,
) -> Checked<u16> {
    let header: Descriptor = parse(descriptor)?;
    if !header.has_buffer {
        return execute(header.opcode, descriptor, &mut [], env);
    }
    let BufferAddress { high, low } = parse(descriptor)?;
    let address = high << 32 | low;
    let mut buffer = vec![0; within("datalen", header.datalen, 0..=admin::MAX_BUFFER)?];
    if !env.read(address, &mut buffer, "an admin command's buffer") {
        return Ok(admin::EFAULT);
    }
    let retval = execute(header.opcode, descriptor, &mut buffer, env)?;
    *output = Some((address, buffer));
    Ok(retval)
}

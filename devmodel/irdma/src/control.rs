//! The control QP's ring. Its commands are carried out one at a time, each after the last one's answer.

use super::abi::control::{COMMAND, Context, Header, Reply, op};
use super::abi::{Generation, STATUS_ERROR, TAIL_ERROR, points, second};
use super::hmc::fetch;
use super::ring::{Backing, Ring};
use card::{
    Checked, ConnId, Env, Exchange, Lane, Layout, Raw, Refusal, Time, Waits, message_in_field,
    within,
};
use std::time::Duration;

/// The least that `irdma` waits for an answer. It counts sleeps, which a coarse tick makes longer.
const PATIENCE: Duration = Duration::from_secs(5);

/// A command that the card has read.
pub struct Command {
    pub raw: Raw,
    pub opcode: u8,
    exchange: &'static Exchange,
    index: u32,
}

message_in_field!(Command, raw);

impl Command {
    /// Whether the card's generation has it.
    pub fn is_known(&self) -> bool {
        !std::ptr::eq(self.exchange, &points::UNKNOWN)
    }
}

/// What a command has come to.
#[derive(Clone, Copy, Debug)]
pub enum Outcome {
    /// With a minor code.
    Done(u16),
    /// With a value for the driver.
    Gives(u32),
    /// With a major code above a minor one.
    Failed(u32),
}

struct Queue {
    ring: Ring,
    cookie: u64,
    /// The driver's index.
    head: u32,
    commands: Lane<Command>,
    /// A command has been carried out, and its answer has not crossed the gate.
    is_answering: bool,
    replies: Lane<Raw>,
    waits: Waits,
}

/// The control QP, with its registers.
#[derive(Default)]
pub struct Control {
    queue: Option<Queue>,
    pub address_high: u32,
    pub status: u32,
    pub tail: u32,
    pub error_codes: u32,
}

impl Control {
    pub fn exists(&self) -> bool {
        self.queue.is_some()
    }

    /// Makes the control QP from the context at `address`, and gives the protocol that this asks for.
    pub fn create(&mut self, generation: Generation, address: u64, env: &mut Env) -> Checked<u8> {
        self.status = STATUS_ERROR;
        let context: Context = fetch(address, "the control QP's context", env)?;
        let protocol = match generation {
            Generation::First => second::IWARP,
            Generation::Second => {
                within("protocol", context.protocol, second::IWARP..=second::ROCE)?
            }
        };
        let entries = 2 << within("size", context.size, 1..=10)?;
        self.queue = Some(Queue {
            ring: Ring::new(Backing::Contiguous(context.ring), entries, COMMAND, "the control QP"),
            cookie: context.cookie,
            head: 0,
            commands: Lane::default(),
            is_answering: false,
            replies: Lane::default(),
            waits: Waits::default(),
        });
        self.status = 1;
        Ok(protocol)
    }

    /// The doorbell. A driver that has not heard of a reset yet rings it with no control QP.
    pub fn ring(&mut self, head: u32, env: &mut Env) -> Checked {
        let Some(queue) = &mut self.queue else { return Ok(()) };
        if head >= queue.ring.entries {
            let entries = queue.ring.entries;
            return Err(Refusal::overrun(format_args!("index {head} is rung, of {entries}")));
        }
        // After a time-out the driver sends no more commands.
        if queue.waits.is_empty() {
            env.driver_goes_on();
        }
        let added = (head + queue.ring.entries - queue.head) % queue.ring.entries;
        (0..added).for_each(|_| queue.waits.begin(env.now));
        queue.head = head;
        self.tail &= !TAIL_ERROR;
        Ok(())
    }

    /// The next command whose turn has come. `conn_of` tells which connection a command is about.
    pub fn next(
        &mut self,
        generation: Generation,
        conn_of: impl Fn(u8, &[u8]) -> Option<ConnId>,
        env: &mut Env,
    ) -> Option<Command> {
        let queue = self.queue.as_mut().filter(|queue| !queue.is_answering)?;
        loop {
            if queue.commands.is_empty() {
                if queue.ring.index == queue.head {
                    return None;
                }
                let (index, mut bytes) = (queue.ring.index, vec![0; COMMAND]);
                if !queue.ring.take(&mut bytes, env) {
                    continue;
                }
                let Header { opcode } = Header::parse(&bytes)?;
                let exchange = points::control(generation, opcode).unwrap_or(&points::UNKNOWN);
                let conn = conn_of(opcode, &bytes);
                let raw = Raw::new(&exchange.command, bytes).on(conn);
                queue.commands.push(Command { raw, opcode, exchange, index });
            }
            if let (command, true) = queue.commands.take(env)? {
                queue.is_answering = true;
                return Some(command);
            }
        }
    }

    /// The answer to `command`, for [`Control::answer`].
    pub fn reply_to(&self, command: &Command, outcome: Outcome) -> Raw {
        let (error, code, result) = match outcome {
            Outcome::Done(minor) => (false, minor.into(), 0),
            Outcome::Gives(result) => (false, 0, result),
            // `irdma_gsi_ud_qp_ah_cb` and its like look only at the result.
            Outcome::Failed(code) if command.opcode == op::CREATE_HANDLE => (true, code, code),
            Outcome::Failed(code) => (true, code, 0),
        };
        let reply = Reply {
            minor: code as u16,
            major: (code >> 16) as u16,
            error,
            index: command.index,
            result,
            cookie: self.queue.as_ref().map_or(0, |queue| queue.cookie),
        };
        Raw::new(&command.exchange.reply, reply.to_vec()).on(command.raw.conn)
    }

    /// Sends an answer on its way through the gate.
    pub fn answer(&mut self, reply: Raw) {
        if let Some(queue) = &mut self.queue {
            queue.replies.push(reply);
        }
    }

    /// The answer, once the gate has passed it. The registers show it from then on.
    pub fn next_reply(&mut self, env: &mut Env) -> Option<Raw> {
        let queue = self.queue.as_mut()?;
        let (raw, passes) = queue.replies.take(env)?;
        queue.is_answering = false;
        let reply = Reply::parse(&raw.bytes).filter(|_| passes)?;
        queue.waits.end();
        self.tail = queue.ring.index;
        if reply.error {
            self.tail |= TAIL_ERROR;
            self.error_codes = u32::from(reply.major) << 16 | u32::from(reply.minor);
        }
        Some(raw)
    }

    /// When the driver gives up on the oldest command that has no answer.
    pub fn time_out(&self) -> Option<Time> {
        self.queue.as_ref()?.waits.time_out(PATIENCE)
    }

    /// Whether a command can be read now.
    pub fn has_work(&self) -> bool {
        self.queue.as_ref().is_some_and(|queue| {
            !queue.is_answering && queue.commands.is_empty() && queue.ring.index != queue.head
        })
    }

    /// The commands that have no answer yet.
    pub fn owed(&self) -> Option<String> {
        let Queue { ring, head, commands, is_answering, .. } = self.queue.as_ref()?;
        let unread = (head + ring.entries - ring.index) % ring.entries;
        let count = unread as usize + commands.len() + usize::from(*is_answering);
        (count > 0).then(|| format!("{count} control commands are not answered"))
    }
}

//! The mailbox, through which the driver sets the card up: one command and its reply at a time.

mod commands;
mod mib;
mod params;

pub use commands::Commands;

use super::abi::mailbox::{EINVAL, ENOSYS, Header, SIZE};
use super::abi::points;
use card::{Env, Exchange, Lane, Raw, Refusal, Time};
use std::time::Duration;

/// How long `cxgb4` waits for a reply before it takes the firmware for dead.
const PATIENCE: Duration = Duration::from_secs(10);

const OWNER: u32 = 0b11;
const OWNER_FIRMWARE: u32 = 1;
const OWNER_DRIVER: u32 = 2;
const MESSAGE_VALID: u32 = 1 << 3;

#[derive(Default)]
pub struct Mailbox {
    pub words: [u32; SIZE / 4],
    control: u32,
    commands: Lane<Raw>,
    replies: Lane<Raw>,
    /// When the driver gives up on the command that has no reply yet.
    pub time_out: Option<Time>,
}

/// The registers hold each big-endian word of 64 bits as a number.
fn swap(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.chunks_mut(8).for_each(<[u8]>::reverse);
    bytes
}

impl Mailbox {
    /// Reading a mailbox that nobody owns grants it.
    pub fn read_control(&mut self) -> u32 {
        if self.control & OWNER == 0 {
            self.control = OWNER_DRIVER;
        }
        self.control
    }

    pub fn write_control(&mut self, value: u32, env: &mut Env) {
        self.control = value & (OWNER | MESSAGE_VALID);
        if self.control != OWNER_FIRMWARE | MESSAGE_VALID {
            return;
        }
        let bytes = swap(self.words.iter().flat_map(|word| word.to_le_bytes()).collect());
        let exchange = Exchange::find(points::MAILBOX, bytes[0]);
        let point = exchange.map_or(&points::UNKNOWN, |exchange| &exchange.command);
        if self.commands.is_empty() && self.replies.is_empty() {
            self.commands.push(Raw::new(point, bytes));
            self.time_out = Some(env.now + PATIENCE);
        } else {
            Refusal::wrong_state("the mailbox's last command is not answered yet")
                .report(point, env);
        }
    }

    /// Carries out the command, and hands over the reply, as far as the gate lets them pass.
    pub fn serve(&mut self, commands: Commands, env: &mut Env) {
        if let Some(command) = self.commands.pop(env) {
            self.replies.push(answer(command, commands, env));
        }
        if let Some(reply) = self.replies.pop(env) {
            for (word, bytes) in self.words.iter_mut().zip(swap(reply.bytes).as_chunks().0) {
                *word = u32::from_le_bytes(*bytes);
            }
            self.control = OWNER_DRIVER | MESSAGE_VALID;
            self.time_out = None;
        }
    }
}

fn answer(command: Raw, mut commands: Commands, env: &mut Env) -> Raw {
    let Raw { point, mut bytes, refused, .. } = command;
    let exchange = Exchange::find(points::MAILBOX, bytes[0]);
    let retval = match (exchange, refused) {
        (None, _) => ENOSYS,
        (_, Some(errno)) => errno as u8,
        _ => commands.execute(&mut bytes, env).unwrap_or_else(|refusal| {
            refusal.report(point, env);
            EINVAL
        }),
    };
    Header::request.set(&mut bytes, 0);
    Header::retval.set(&mut bytes, retval.into());
    Raw::new(exchange.map_or(&points::UNKNOWN, |exchange| &exchange.reply), bytes)
}

//! The queue of asynchronous events (AEQ).

use super::abi::control::EventQueue;
use super::abi::events::Aeqe;
use super::abi::points;
use super::hmc::Hmc;
use super::ring::Ring;
use card::{Checked, ConnId, Env, Lane, Layout, Raw, Refusal, within};

/// Events that may wait for room or at the gate. Further ones are lost.
const MAX_WAITING: usize = 1 << 17;

/// The ring that a command makes for events of `entry_size` bytes.
pub fn event_ring(
    command: &EventQueue,
    entry_size: usize,
    hmc: &Hmc,
    env: &mut Env,
) -> Checked<Ring> {
    let entries = within("size", command.size, 1..=1 << 19)?;
    let start = if command.paged { command.first_pble.into() } else { command.address };
    hmc.ring((command.paged, start), entries, entry_size, "an event queue", env)
}

#[derive(Default)]
pub struct Aeq {
    ring: Option<Ring>,
    /// The entries that the driver has not given back.
    unread: u32,
    lane: Lane<Raw>,
    /// An entry was written, and the interrupt is still to come.
    pub signals: bool,
}

impl Aeq {
    pub fn create(&mut self, command: &EventQueue, hmc: &Hmc, env: &mut Env) -> Checked {
        if self.ring.is_some() {
            return Err(Refusal::wrong_state("the AEQ exists already"));
        }
        self.ring = Some(event_ring(command, Aeqe::SIZE, hmc, env)?);
        Ok(())
    }

    pub fn destroy(&mut self) -> Checked {
        std::mem::take(self).ring.map(drop).ok_or_else(|| Refusal::stale("the AEQ"))
    }

    pub fn post(&mut self, event: Aeqe, conn: Option<ConnId>) {
        self.post_raw(Raw::new(&points::AE, event.to_vec()).on(conn));
    }

    pub fn post_raw(&mut self, event: Raw) {
        if self.ring.is_some() && self.lane.len() < MAX_WAITING {
            self.lane.push(event);
        }
    }

    /// The driver has read `count` more entries.
    pub fn give_back(&mut self, count: u32) {
        self.unread = self.unread.saturating_sub(count);
    }

    /// Writes the events that the gate passes, as far as there is room.
    pub fn write(&mut self, env: &mut Env) {
        while let Some(ring) = &mut self.ring
            && self.unread < ring.entries
            && let Some(event) = self.lane.pop(env)
        {
            self.unread += 1;
            self.signals |= ring.put(&event.bytes, env);
        }
    }

    /// What waits for the driver to make room.
    pub fn owed(&self) -> Option<String> {
        let is_full = self.unread >= self.ring.as_ref()?.entries;
        let waiting = self.lane.len();
        (is_full && waiting > 0)
            .then(|| format!("{waiting} asynchronous events wait: the AEQ is full"))
    }
}

//! The LAN queues' contexts, which the driver keeps in memory that it lends the card.

use crate::abi::register::{CONTEXT_BASE_UNIT, SEGMENT_DIRECT, TxQueueContext};
use card::{Checked, Env, Layout, Refusal, parse};
use intel_lan::{Direction, Lan};

/// The low bits of a segment's address are flags.
const SEGMENT_FLAGS: u64 = 0xfff;

#[derive(Default)]
pub struct Contexts {
    /// That memory, with its flags.
    pub segment: u64,
    /// Where the contexts of each direction start in it.
    pub bases: [u32; 2],
}

impl Contexts {
    /// A queue with a bad context stays disabled.
    pub fn set_enabled(
        &self,
        lan: &mut Lan,
        direction: Direction,
        queue: usize,
        on: bool,
        env: &mut Env,
    ) {
        if on == lan.is_enabled(direction, queue) {
            return;
        }
        if !on {
            lan.stop(direction, queue);
        } else if let Err(refusal) = self.start(lan, direction, queue, env) {
            direction.report(refusal, queue, env);
        }
    }

    fn start(&self, lan: &mut Lan, direction: Direction, queue: usize, env: &mut Env) -> Checked {
        match direction {
            Direction::Transmit => match self.read(direction, queue, env)? {
                Some(TxQueueContext { base, entries, writes_head, head_address }) => lan
                    .start_transmit(queue, base, entries, writes_head.then_some(head_address), env),
                None => Ok(()),
            },
            Direction::Receive => match self.read(direction, queue, env)? {
                Some(context) => lan.start_receive(queue, context, env),
                None => Ok(()),
            },
        }
    }

    /// `None` if it cannot be read.
    fn read<L: Layout>(
        &self,
        direction: Direction,
        queue: usize,
        env: &mut Env,
    ) -> Checked<Option<L>> {
        if self.segment as u32 & SEGMENT_DIRECT != SEGMENT_DIRECT {
            return Err(Refusal::wrong_state("there is no direct segment for its context"));
        }
        let base = u64::from(self.bases[direction as usize]) * CONTEXT_BASE_UNIT;
        let address = (self.segment & !SEGMENT_FLAGS).wrapping_add(base + (queue * L::SIZE) as u64);
        let mut bytes = vec![0; L::SIZE];
        env.read(address, &mut bytes, "a LAN queue's context").then(|| parse(&bytes)).transpose()
    }
}

//! The LAN queues, which carry the frames of the guest's own network stack.

mod receive;
mod ring;
mod transmit;

use super::abi::QUEUES;
use super::abi::register::{CONTEXT_BASE_UNIT, MDET_VALID, SEGMENT_DIRECT, cause};
use super::interrupts::{Interrupts, Source};
use super::statistics::Statistics;
use card::{Checked, Env, Frame, Layout, Refusal, parse};
use receive::Dropped;
use transmit::Served;

/// Requests of one queue that are served in one step.
const SLICE: usize = 64;
/// The low bits of a segment's address are flags.
const SEGMENT_FLAGS: u64 = 0xfff;

#[derive(Clone, Copy)]
pub enum Direction {
    Transmit,
    Receive,
}

#[derive(Default)]
pub struct Lan {
    /// The memory that the driver has lent for the queues' contexts, with its flags.
    pub segment: u64,
    /// Where the contexts of each direction start in it.
    pub context_bases: [u32; 2],
    /// The register that names a queue which was stopped.
    pub stopped: u32,
    /// The driver may write a tail before it enables the queue.
    tails: [[u32; QUEUES]; 2],
    transmit: [Option<transmit::Queue>; QUEUES],
    receive: [Option<receive::Queue>; QUEUES],
    /// A bit for each transmit queue that may have a request to serve.
    active: u32,
}

fn report(refusal: Refusal, direction: Direction, queue: usize, env: &mut Env) {
    let name = ["transmit", "receive"][direction as usize];
    refusal.report(format_args!("LAN {name} queue {queue}"), env);
}

impl Lan {
    pub fn is_enabled(&self, direction: Direction, queue: usize) -> bool {
        match direction {
            Direction::Transmit => self.transmit[queue].is_some(),
            Direction::Receive => self.receive[queue].is_some(),
        }
    }

    /// A queue with a bad context stays disabled.
    pub fn set_enabled(&mut self, direction: Direction, queue: usize, on: bool, env: &mut Env) {
        if on == self.is_enabled(direction, queue) {
            return;
        }
        if !on {
            self.disable(direction, queue);
        } else if let Err(refusal) = self.enable(direction, queue, env) {
            report(refusal, direction, queue, env);
        }
    }

    fn disable(&mut self, direction: Direction, queue: usize) {
        match direction {
            Direction::Transmit => self.transmit[queue] = None,
            Direction::Receive => self.receive[queue] = None,
        }
        self.tails[direction as usize][queue] = 0;
    }

    fn enable(&mut self, direction: Direction, queue: usize, env: &mut Env) -> Checked {
        match direction {
            Direction::Transmit => {
                let context = self.context(direction, queue, env)?;
                self.transmit[queue] = context.map(transmit::Queue::new).transpose()?;
            }
            Direction::Receive => {
                let context = self.context(direction, queue, env)?;
                self.receive[queue] = context.map(receive::Queue::new).transpose()?;
            }
        }
        self.set_tail(direction, queue, self.tail(direction, queue), env);
        Ok(())
    }

    /// `None` if it cannot be read.
    fn context<L: Layout>(
        &self,
        direction: Direction,
        queue: usize,
        env: &mut Env,
    ) -> Checked<Option<L>> {
        if self.segment as u32 & SEGMENT_DIRECT != SEGMENT_DIRECT {
            return Err(Refusal::wrong_state("there is no direct segment for its context"));
        }
        let base = u64::from(self.context_bases[direction as usize]) * CONTEXT_BASE_UNIT;
        let address = (self.segment & !SEGMENT_FLAGS).wrapping_add(base + (queue * L::SIZE) as u64);
        let mut bytes = vec![0; L::SIZE];
        env.read(address, &mut bytes, "a LAN queue's context").then(|| parse(&bytes)).transpose()
    }

    pub fn tail(&self, direction: Direction, queue: usize) -> u32 {
        self.tails[direction as usize][queue]
    }

    pub fn set_tail(&mut self, direction: Direction, queue: usize, tail: u32, env: &mut Env) {
        self.tails[direction as usize][queue] = tail;
        let ring = match direction {
            Direction::Transmit => {
                self.active |= 1 << queue;
                self.transmit[queue].as_mut().map(|queue| &mut queue.ring)
            }
            Direction::Receive => self.receive[queue].as_mut().map(|queue| &mut queue.ring),
        };
        if let Some(Err(refusal)) = ring.map(|ring| ring.set_tail(tail)) {
            report(refusal, direction, queue, env);
        }
    }

    /// Takes a frame that is not the protocol engine's. All go to the first queue.
    pub fn receive(&mut self, frame: &Frame, strips_tags: bool, statistics: &mut Statistics) {
        match self.receive[0].as_mut().map(|queue| queue.admit(frame.to_vec(), strips_tags)) {
            Some(Ok(())) => return statistics.count_lan_received(frame),
            Some(Err(Dropped::TooLong)) => statistics.too_long += 1,
            Some(Err(Dropped::NoRoom)) => statistics.overflows += 1,
            None => {}
        }
        statistics.frames.dropped += 1;
    }

    /// Whether [`Lan::serve`] has more to do at once.
    pub fn has_work(&self) -> bool {
        self.active != 0
    }

    pub fn retry_held(&mut self) {
        self.active = (1 << QUEUES) - 1;
    }

    pub fn serve(&mut self, interrupts: &mut Interrupts, counts: &mut Statistics, env: &mut Env) {
        let mut active = std::mem::take(&mut self.active);
        while active != 0 {
            let queue = active.trailing_zeros() as usize;
            active &= active - 1;
            if let Err(refusal) = self.send(queue, interrupts, counts, env) {
                // The card's malicious driver detection stops the queue.
                report(refusal, Direction::Transmit, queue, env);
                self.transmit[queue] = None;
                self.stopped = MDET_VALID | queue as u32;
                interrupts.report(cause::MALICIOUS_DRIVER);
            }
        }
        if self.receive[0].as_mut().is_some_and(|queue| queue.deliver(env)) {
            interrupts.signal(Source::Receive(0));
        }
    }

    fn send(
        &mut self,
        index: usize,
        interrupts: &mut Interrupts,
        statistics: &mut Statistics,
        env: &mut Env,
    ) -> Checked {
        let Some(queue) = &mut self.transmit[index] else { return Ok(()) };
        for _ in 0..SLICE {
            match queue.serve(env)? {
                Served::Idle => return Ok(()),
                Served::Frames(frames)
                    if frames.iter().all(|frame| frame.len() <= Frame::MAX_SIZE) =>
                {
                    for frame in frames.into_iter().map(Frame::from) {
                        statistics.count_lan_sent(&frame);
                        env.send(frame);
                    }
                }
                Served::Frames(_) | Served::Unsendable => {
                    statistics.unsendable += 1;
                    statistics.frames.dropped += 1;
                }
            }
            interrupts.signal(Source::Transmit(index));
        }
        self.active |= 1 << index;
        Ok(())
    }
}

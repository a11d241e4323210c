//! The LAN queues, which carry the frames of the guest's own network stack.

mod filters;
mod receive;
mod ring;
mod transmit;

use super::Family;
use super::abi::QUEUES;
use super::abi::queues::RxQueueContext;
use super::abi::register::{MDET_VALID, cause};
use super::interrupts::{Interrupts, Source};
use super::statistics::Statistics;
use card::{Checked, Env, Frame, Refusal};
use filters::Filters;
use receive::Dropped;
use transmit::Served;

/// Requests of one queue that are served in one step.
const SLICE: usize = 64;

#[derive(Clone, Copy)]
pub enum Direction {
    Transmit,
    Receive,
}

pub struct Lan {
    family: Family,
    /// Whether a received frame's VLAN tag goes into its descriptor.
    pub strips_tags: bool,
    /// The frames that it sends come back on the queue of the same number, and it gets none from the wire.
    pub loops_back: bool,
    filters: Filters,
    /// The register that names a queue which was stopped.
    pub stopped: u32,
    /// The driver may write a tail before it enables the queue.
    tails: [[u32; QUEUES]; 2],
    transmit: [Option<transmit::Queue>; QUEUES],
    receive: [Option<receive::Queue>; QUEUES],
    /// A bit for each transmit queue that may have a request to serve.
    active: u32,
}

impl Direction {
    /// Reports what is wrong with a queue.
    pub fn report(self, refusal: Refusal, queue: usize, env: &mut Env) {
        let name = ["transmit", "receive"][self as usize];
        refusal.report(format_args!("LAN {name} queue {queue}"), env);
    }
}

impl Lan {
    pub fn new(family: Family) -> Lan {
        let (loops_back, filters, stopped, tails, transmit, receive, active) = Default::default();
        Lan {
            family,
            strips_tags: family == Family::I40e,
            loops_back,
            filters,
            stopped,
            tails,
            transmit,
            receive,
            active,
        }
    }

    pub fn is_enabled(&self, direction: Direction, queue: usize) -> bool {
        match direction {
            Direction::Transmit => self.transmit[queue].is_some(),
            Direction::Receive => self.receive[queue].is_some(),
        }
    }

    /// Enables a transmit queue. Without a `head_address`, the card marks each request's last descriptor as done.
    pub fn start_transmit(
        &mut self,
        queue: usize,
        base: u64,
        entries: u32,
        head_address: Option<u64>,
        env: &mut Env,
    ) -> Checked {
        self.transmit[queue] = Some(transmit::Queue::new(base, entries, head_address)?);
        self.set_tail(Direction::Transmit, queue, self.tail(Direction::Transmit, queue), env);
        Ok(())
    }

    /// Enables a receive queue.
    pub fn start_receive(
        &mut self,
        queue: usize,
        context: RxQueueContext,
        env: &mut Env,
    ) -> Checked {
        self.receive[queue] = Some(receive::Queue::new(context, self.family)?);
        self.set_tail(Direction::Receive, queue, self.tail(Direction::Receive, queue), env);
        Ok(())
    }

    pub fn stop(&mut self, direction: Direction, queue: usize) {
        match direction {
            Direction::Transmit => self.transmit[queue] = None,
            Direction::Receive => self.receive[queue] = None,
        }
        self.tails[direction as usize][queue] = 0;
    }

    /// The next descriptor that a transmit queue will read.
    pub fn head(&self, queue: usize) -> u32 {
        self.transmit[queue].as_ref().map_or(0, |queue| queue.ring.head)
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
            direction.report(refusal, queue, env);
        }
    }

    /// Takes a frame that is not the protocol engine's. It goes to the first queue, unless a filter says otherwise.
    pub fn receive(&mut self, frame: &Frame, statistics: &mut Statistics) {
        self.receive_on(0, frame, statistics);
    }

    fn receive_on(&mut self, usual: usize, frame: &Frame, statistics: &mut Statistics) {
        let bytes = frame.to_vec();
        let queue = self
            .filters
            .queue_of(&bytes, usual)
            .and_then(|index| self.receive.get_mut(index)?.as_mut());
        match queue.map(|queue| queue.admit(bytes, self.strips_tags)) {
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
                Direction::Transmit.report(refusal, queue, env);
                self.transmit[queue] = None;
                self.stopped = MDET_VALID | queue as u32;
                interrupts.report(cause::MALICIOUS_DRIVER);
            }
        }
        for (index, queue) in self.receive.iter_mut().enumerate() {
            if queue.as_mut().is_some_and(|queue| queue.deliver(env)) {
                interrupts.signal(Source::Receive(index));
            }
        }
    }

    fn send(
        &mut self,
        index: usize,
        interrupts: &mut Interrupts,
        statistics: &mut Statistics,
        env: &mut Env,
    ) -> Checked {
        for _ in 0..SLICE {
            let Some(queue) = &mut self.transmit[index] else { return Ok(()) };
            match queue.serve(env)? {
                Served::Idle => return Ok(()),
                Served::Filter(descriptor, frame) => {
                    self.filters.program(self.family, &descriptor, &frame)?
                }
                Served::Frames(frames)
                    if frames.iter().all(|frame| frame.len() <= Frame::MAX_SIZE) =>
                {
                    for frame in frames.into_iter().map(Frame::from) {
                        statistics.count_lan_sent(&frame);
                        if self.loops_back {
                            self.receive_on(index, &frame, statistics)
                        } else {
                            env.send(frame)
                        }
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

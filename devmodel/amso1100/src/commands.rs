//! Queue 0: takes the driver's verbs out of the card's RAM, and through the gate.

use super::abi::window::{INDEX, REQUEST_CONTROL, REQUEST_SLOTS, SLOT_SIZE, SLOTS};
use super::abi::{Header, Index, points, turn_context, verbs};
use super::outbox::{Outbox, REQUESTS};
use super::qps::Qps;
use super::ram::Ram;
use super::ring::write_word;
use card::{ConnId, Env, Lane, Layout, Raw, Refusal, Time, Waits};
use std::time::Duration;

/// Verbs taken from the ring that may wait at the gate.
const MAX_WAITING: usize = 1024;
/// How long `iw_c2` waits for a reply.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Commands {
    lane: Lane<Raw>,
    producer: u16,
    consumer: u16,
    /// Where the driver reads `consumer`, from `INIT` until `TERM`.
    word: Option<u64>,
    /// For the verbs whose replies the driver has not taken.
    pub waits: Waits,
}

/// The first or the last verb of a driver.
pub enum Lifecycle {
    /// `INIT`. An earlier driver may have gone without a `TERM`.
    Load { was_running: bool },
    /// `TERM`. A fault may have kept the card from the verbs before it.
    Unload { served_all: bool },
}

fn slot(index: u16) -> u64 {
    REQUEST_SLOTS + u64::from(index) * SLOT_SIZE as u64
}

fn is_awaited(verb: &Header) -> bool {
    verb.context != 0 && points::of_reply(verb.id).is_some()
}

fn conn_named_by(id: u8, bytes: &[u8], qps: &Qps) -> Option<ConnId> {
    let qp = match id {
        verbs::CR_ACCEPT => return Some(verbs::Accept::parse(bytes)?.ep_handle),
        verbs::CR_REJECT => return Some(verbs::Reject::parse(bytes)?.ep_handle),
        verbs::QP_MODIFY => verbs::QpModify::parse(bytes)?.qp_handle,
        verbs::QP_DESTROY => verbs::QpDestroy::parse(bytes)?.qp_handle,
        _ => return None,
    };
    qps.get(qp)?.connection.conn
}

impl Commands {
    /// Whether the card has had an `INIT`, and no `TERM` since.
    pub fn is_running(&self) -> bool {
        self.word.is_some()
    }

    /// From now on the driver is told at `word` how far the card has read.
    pub fn start(&mut self, word: u64, env: &mut Env) {
        self.word = Some(word);
        write_word(word, self.consumer, env);
    }

    /// The queue has no doorbell: the card watches its producer index.
    ///
    /// The driver waits for neither `INIT` nor `TERM`, and has freed its memory right after the
    /// latter. So the card must stop here and now, whatever a fault does with the message.
    pub fn producer_written(&mut self, ram: &mut Ram, env: &mut Env) -> Option<Lifecycle> {
        let producer = ram.get::<Index>(REQUEST_CONTROL + INDEX).value;
        if producer >= SLOTS {
            let why = format_args!("the producer index is {producer}, with {SLOTS} slots");
            Refusal::overrun(why).report("request queue", env);
            return None;
        }
        let newest = ram.copy(slot((producer + SLOTS - 1) % SLOTS), SLOT_SIZE);
        match Header::parse(&newest).map(|header| header.id) {
            Some(verbs::INIT) if producer == 1 => {
                let was_running = self.is_running();
                if was_running {
                    *self = Commands::default();
                }
                env.driver_goes_on();
                self.consumer = 0;
                self.producer = producer;
                Some(Lifecycle::Load { was_running })
            }
            Some(verbs::TERM) if producer != self.consumer => {
                let served_all = (self.consumer + 1) % SLOTS == producer && self.lane.is_empty();
                *self = Commands::default();
                ram.put(REQUEST_CONTROL + INDEX, Index { value: 0 });
                self.lane.push(Raw::new(points::of_verb(verbs::TERM), newest));
                Some(Lifecycle::Unload { served_all })
            }
            _ => {
                while self.producer != producer {
                    let header = Header::parse(&ram.copy(slot(self.producer), Header::SIZE));
                    if header.is_some_and(|header| is_awaited(&header)) {
                        self.waits.begin(env.now);
                    }
                    self.producer = (self.producer + 1) % SLOTS;
                }
                None
            }
        }
    }

    /// Copies the verbs that the driver has added to the ring, and gives it their slots back.
    pub fn fetch(&mut self, ram: &Ram, qps: &Qps, outbox: &mut Outbox, env: &mut Env) {
        let before = self.consumer;
        while self.has_unfetched() && self.lane.len() < MAX_WAITING {
            let mut bytes = ram.copy(slot(self.consumer), SLOT_SIZE);
            turn_context(&mut bytes);
            let id = Header::parse(&bytes).map_or(0, |header| header.id);
            let conn = conn_named_by(id, &bytes, qps);
            self.lane.push(Raw::new(points::of_verb(id), bytes).on(conn));
            self.consumer = (self.consumer + 1) % SLOTS;
            // The card cannot tell whether a sender sleeps on a full ring, since its writes are posted.
            if self.consumer.is_multiple_of(SLOTS / 2) {
                outbox.hint(REQUESTS);
            }
        }
        if let Some(word) = self.word
            && self.consumer != before
        {
            write_word(word, self.consumer, env);
        }
    }

    /// When the driver gives up on the oldest reply that it has not taken.
    pub fn time_out(&self) -> Option<Time> {
        self.waits.time_out(PATIENCE)
    }

    pub fn has_unfetched(&self) -> bool {
        self.consumer != self.producer
    }

    /// The next verb that the gate lets through.
    pub fn next(&mut self, env: &mut Env) -> Option<Raw> {
        self.lane.pop(env)
    }

    pub fn owed(&self) -> impl Iterator<Item = String> {
        let waiting = self.lane.iter().take(SLOTS.into());
        waiting.map(|verb| format!("{}: a fault holds it, or one before it", verb.point))
    }
}

//! Completion queues: their rings, and how the driver arms them.

use super::ledger::{Ledger, Resource};
use crate::abi::limits::CLOCK_KHZ;
use crate::abi::ri::{Cqe, Res};
use crate::abi::sge::{self, Gts};
use crate::abi::{Iq, points};
use crate::rings::{Cpl, Ingress, Producer};
use card::{
    Arm, Checked, ConnId, CqEvent, CqRing, CqTable, Env, Layout, NodeState, Origin, QpId, Raw,
    Refusal, Room, within,
};

const NANOSECONDS_PER_CYCLE: u64 = 1_000_000 / CLOCK_KHZ as u64;
const STAMP_BITS: u64 = (1 << 60) - 1;

struct Queue {
    producer: Producer,
    /// The ingress queue that hears when the CQ has something for its consumer.
    notifications: Iq,
    /// How many entries will have been written once the last solicited one is.
    solicited_at: u64,
    /// The time stamp of the last entry, in cycles of the core clock.
    stamp: u64,
    origin: Origin,
}

impl CqRing for Queue {
    type Id = Iq;
    type Message = (Iq, Cpl);

    fn size(&self) -> u32 {
        self.producer.entries
    }

    fn room(&self) -> Room {
        if self.producer.has_room() { Room::Free } else { Room::Overwrite }
    }

    /// A consumer detects an overrun by a change in the last entry that it took. After two laps
    /// the generation is the same again, so no two entries have the same time stamp.
    fn write(&mut self, mut entry: Vec<u8>, env: &mut Env) {
        self.stamp = (env.now.0 / NANOSECONDS_PER_CYCLE).max(self.stamp + 1);
        entry.resize(self.producer.entry_size - size_of::<u64>(), 0);
        entry.extend((self.stamp & STAMP_BITS).to_be_bytes());
        self.producer.write(entry, env);
    }

    fn qp_of(entry: &[u8]) -> Option<QpId> {
        Some(Cqe::parse(entry)?.qpid)
    }
}

#[derive(Default)]
pub struct Cqs(CqTable<Queue>);

impl Cqs {
    pub fn create(&mut self, id: Iq, cq: &Res, origin: Origin, ingress: &Ingress) -> Checked {
        if self.0.contains(id) {
            return Err(Refusal::wrong_state(format_args!("CQ {id} exists already")));
        }
        let notifications = ingress.check(cq.iqandstindex)?;
        let entry_size = 16 << within("iqesize", cq.iqesize, 1..=2)?;
        let producer = Producer::new(cq.addr, within("iqsize", cq.size, 3..=u32::MAX)?, entry_size);
        self.0.create(id, Queue { producer, notifications, solicited_at: 0, stamp: 0, origin });
        Ok(())
    }

    /// Refuses a CQ that does not exist.
    pub fn check(&self, id: Iq) -> Checked<Iq> {
        if self.0.contains(id) { Ok(id) } else { Err(Refusal::stale(format_args!("CQ {id}"))) }
    }

    pub fn destroy(&mut self, id: Iq) {
        self.0.destroy(id);
    }

    /// An `urgent` entry wakes a consumer that is armed for solicited ones.
    pub fn push(&mut self, id: Iq, entry: Cqe, conn: ConnId, urgent: bool) {
        let entry = Raw::new(&points::CQE, entry.to_vec()).on(Some(conn));
        if let Some(cq) = self.0.push(id, entry, urgent)
            && urgent
        {
            cq.ring.solicited_at = cq.ring.producer.written + cq.waiting() as u64;
        }
    }

    /// Posts `message` to `queue` once the gate has let go of all that is in `cqs` now.
    pub fn post_behind(&mut self, cqs: &[Iq], queue: Iq, message: Cpl, ingress: &mut Ingress) {
        if let Some((queue, message)) = self.0.follow_held(cqs, (queue, message)) {
            ingress.post(queue, message);
        }
    }

    /// The driver gives entries back, and may arm the CQ.
    pub fn update(&mut self, id: Iq, gts: Gts, ingress: &mut Ingress) {
        let Some(cq) = self.0.get_mut(id) else { return };
        let ring = &mut cq.ring;
        ring.producer.give_back(gts.cidxinc);
        if gts.timerreg != sge::NO_ARMING {
            let Producer { written, consumed, .. } = ring.producer;
            let awaited = if gts.seintarm { ring.solicited_at } else { written };
            // The doorbell is posted, so entries that it does not count may have come after the consumer looked.
            if consumed < awaited && awaited <= written {
                cq.arm = Arm::Off;
                ingress.notify(ring.notifications, id);
            } else if cq.arm != Arm::Any {
                cq.arm = if gts.seintarm { Arm::Solicited } else { Arm::Any };
            }
        }
    }

    /// Writes the completions that the gate passes, and posts what waited behind them.
    pub fn write(&mut self, ingress: &mut Ingress, env: &mut Env) {
        self.0.write(env, |event| match event {
            CqEvent::Notify(id, ring) => ingress.notify(ring.notifications, id),
            CqEvent::Passed((queue, message)) => ingress.post(queue, message),
            _ => {}
        });
    }

    pub fn has_work(&self) -> bool {
        self.0.has_work()
    }

    pub fn retry_held(&mut self) {
        self.0.retry_held();
    }

    pub fn count(&self) -> usize {
        self.0.count()
    }

    pub fn describe(&self, state: &mut NodeState) {
        self.0.describe(state);
    }

    pub fn list(&self, ledger: &mut Ledger) {
        for (id, ring) in self.0.all_live() {
            ledger.add(Resource::Cq(id), ring.origin);
        }
    }
}

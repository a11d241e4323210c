//! The doorbell, which announces work requests, on its way through the gate.

use super::abi::work::Doorbell;
use super::abi::{Mq, points};
use super::numbers::Numbers;
use super::outbox::Outbox;
use super::qps::Qps;
use card::{Env, Lane, Layout, Raw, Refusal};
use std::collections::BTreeMap;

const MAX_WAITING: usize = 4096;

#[derive(Default)]
pub struct Doorbells {
    lane: Lane<Raw>,
    /// With the lane full, only each queue's last doorbell is kept. It counts the earlier ones.
    latest: BTreeMap<Mq, Raw>,
}

impl Doorbells {
    pub fn ring(
        &mut self,
        value: u32,
        numbers: &Numbers,
        qps: &mut Qps,
        outbox: &Outbox,
        env: &mut Env,
    ) {
        let bytes = value.to_be_bytes().to_vec();
        let index = Doorbell::parse(&bytes).map_or(Mq(0), |doorbell| doorbell.mq_index);
        let Some(qp) = numbers.work_queue(index).and_then(|(id, _)| qps.get_mut(id)) else {
            return Refusal::stale(format_args!("work queue {index}")).report("doorbell", env);
        };
        qp.connection.driver_posted(outbox);
        let doorbell = Raw::new(&points::DOORBELL, bytes).on(qp.connection.conn);
        if self.lane.len() < MAX_WAITING && self.latest.is_empty() {
            self.lane.push(doorbell);
        } else {
            self.latest.insert(index, doorbell);
        }
    }

    /// The next doorbell that the gate lets through.
    pub fn next(&mut self, env: &mut Env) -> Option<Doorbell> {
        if self.lane.is_empty() {
            for doorbell in std::mem::take(&mut self.latest).into_values() {
                self.lane.push(doorbell);
            }
        }
        Doorbell::parse(&self.lane.pop(env)?.bytes)
    }

    /// Whether some have yet to be shown to the gate, with none held before them.
    pub fn has_work(&self) -> bool {
        self.lane.is_empty() && !self.latest.is_empty()
    }

    pub fn owed(&self) -> Option<String> {
        let waiting = self.lane.len() + self.latest.len();
        if waiting == 0 {
            return None;
        }
        Some(format!("{waiting} doorbells wait: a fault holds the first"))
    }
}

//! The doorbells: two in BAR0 for all queues, and a segment of BAR2 for each.

use super::abi::limits::{PAGE, QUEUES_PER_PAGE, RDMA_QUEUES};
use super::abi::sge::{self, Gts, KDoorbell};
use super::abi::{Eq, Iq};
use super::offload::Cqs;
use super::rings::Rings;
use card::{Env, Layout, Register, RegisterTable};

#[derive(Clone, Copy)]
pub enum Doorbell {
    /// It announces requests or buffers.
    Egress,
    /// It gives back entries of an ingress queue or a CQ, and may arm it.
    Gts,
}

const SEGMENT: RegisterTable<Doorbell> = RegisterTable(&[
    Register::at(sge::KDOORBELL, Doorbell::Egress),
    Register::at(sge::GTS, Doorbell::Gts),
]);

/// The queues that doorbells reach.
pub struct Doorbells<'a> {
    pub rings: &'a mut Rings,
    pub cqs: &'a mut Cqs,
}

impl Doorbells<'_> {
    /// A write to BAR2.
    pub fn write(&mut self, offset: u64, bytes: &[u8], env: &mut Env) {
        let page = offset / PAGE as u64;
        let segment = offset % PAGE as u64 / sge::SEGMENT;
        let queue = (page * QUEUES_PER_PAGE + segment) as u32;
        match offset % sge::SEGMENT {
            sge::WCDOORBELL.. => self.rings.egress.write_combined(Eq(queue), bytes.len(), env),
            at => SEGMENT.write(at, bytes, |bell, _, word| self.ring(bell, queue, word.value, env)),
        }
    }

    /// The id in a doorbell's value counts from `first`, the queue whose segment it was written to.
    pub fn ring(&mut self, doorbell: Doorbell, first: u32, value: u32, env: &mut Env) {
        let value = value.to_be_bytes();
        match doorbell {
            Doorbell::Egress => {
                let Some(KDoorbell { qid, pidx }) = KDoorbell::parse(&value) else { return };
                self.rings.egress.ring(Eq(first + qid), pidx, env);
            }
            Doorbell::Gts => {
                let Some(gts) = Gts::parse(&value) else { return };
                let id = Iq(first + gts.ingressqid);
                if RDMA_QUEUES.contains(&id.0) {
                    self.cqs.update(id, gts, &mut self.rings.ingress);
                } else {
                    let answers = self.rings.ingress.update(id, gts);
                    self.rings.egress.awaited.answers_taken(answers);
                }
            }
        }
    }
}

//! Completion queues.

use super::Intel;
use super::nic::write;
use super::ring::Ring;
use crate::bus::Bus;
use crate::verbs::{Error, Result};
use firmware::layout::Layout;
use irdma::abi::CqId;
use irdma::abi::control::{self, op};
use irdma::abi::work::{CqShadow, Cqe};

/// Its shadow area is behind its ring.
pub struct Cq {
    id: CqId,
    /// The register that arms it.
    arm: u64,
    pub ring: Ring,
}

impl Cq {
    /// Takes all entries, and has the card tell of the next.
    pub fn drain<L: Layout>(&mut self, bus: &mut (dyn Bus + 'static)) -> Vec<L> {
        let entries = std::iter::from_fn(|| self.ring.pop(bus)).collect();
        let shadow = CqShadow { consumer: self.ring.index, arm_any: true, arm_solicited: true };
        bus.poke(self.ring.end(), &shadow.to_vec());
        write(bus, self.arm, self.id.0);
        entries
    }
}

impl Intel {
    pub(super) fn make_cq(&mut self, entries: u32) -> Result<CqId> {
        // CQ 0 is the control QP's.
        let ids = (1..self.control.limits.cqs).map(CqId);
        let id = ids.into_iter().find(|id| !self.cqs.contains_key(id)).ok_or(Error::QueueFull)?;
        // One entry always stays empty.
        let size = entries + 1;
        let address = self.bus.allocate(size as usize * Cqe::SIZE + CqShadow::SIZE);
        let mut cq = Cq { id, arm: self.chip.cqarm, ring: Ring::new(address, size, Cqe::SIZE) };
        let command = control::Cq {
            cq: id,
            size,
            has_ceq: true,
            masks: true,
            address,
            shadow: cq.ring.end(),
            cookie: id.0.into(),
            ..Layout::zero()
        };
        self.call(op::CREATE_CQ, command).inspect_err(|_| self.bus.free(address))?;
        cq.drain::<Cqe>(&mut *self.bus);
        self.cqs.insert(id, cq);
        Ok(id)
    }

    pub(super) fn drop_cq(&mut self, id: CqId) -> Result {
        self.call(op::DESTROY_CQ, control::Cq { cq: id, ..Layout::zero() })?;
        // Its notifications go with it.
        self.take_notifications();
        let cq = self.cqs.swap_remove(&id).expect("a CQ that the card had");
        self.bus.free(cq.ring.address);
        Ok(())
    }
}

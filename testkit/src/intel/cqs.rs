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
    /// How often it was armed, and whether it is so now.
    arm_count: u8,
    pub is_armed: bool,
}

impl Cq {
    /// Takes all entries, and has the card tell of the next.
    pub fn drain<L: Layout>(&mut self, bus: &mut (dyn Bus + 'static)) -> Vec<L> {
        let entries = std::iter::from_fn(|| self.ring.pop(bus)).collect();
        if self.is_armed {
            self.publish(bus);
        } else {
            self.arm(bus);
        }
        entries
    }

    /// Has the card tell of the next entry, even if it was told to already.
    pub fn arm(&mut self, bus: &mut (dyn Bus + 'static)) {
        (self.arm_count, self.is_armed) = ((self.arm_count + 1) % 4, true);
        self.publish(bus);
        write(bus, self.arm, self.id.0);
    }

    fn publish(&self, bus: &mut (dyn Bus + 'static)) {
        let shadow = CqShadow {
            consumer: self.ring.index,
            arm_any: true,
            arm_solicited: true,
            arm_count: self.arm_count,
        };
        bus.poke(self.ring.end(), &shadow.to_vec());
    }
}

impl Intel {
    pub(super) fn make_cq(&mut self, entries: u32) -> Result<CqId> {
        // CQ 0 is the control QP's.
        let ids = (1..self.control.limits.cqs).map(CqId);
        let id = ids.into_iter().find(|id| !self.cqs.contains_key(id)).ok_or(Error::QueueFull)?;
        // One entry always stays empty, and generation 2 keeps room for a long one.
        let size = entries + 1 + self.chip.generation as u32;
        let address = self.bus.allocate(size as usize * Cqe::SIZE + CqShadow::SIZE);
        let mut cq = Cq {
            id,
            arm: self.chip.cqarm,
            ring: Ring::new(address, size, Cqe::SIZE),
            arm_count: 0,
            is_armed: false,
        };
        let command = control::Cq {
            cq: id,
            size,
            has_ceq: true,
            masks: true,
            checks_overflow: true,
            read_threshold: 1,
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

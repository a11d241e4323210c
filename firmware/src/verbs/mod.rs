//! The verbs core: queues, regions and CQs. It knows no transport.
//!
//! A card makes QPs and regions in a [`Verbs`], and posts receives to it. What must also stir a
//! connection goes through the [`Transport`](crate::transport::Transport) that works on it.

pub mod cq;
mod error;
mod qp;
mod region;
mod regions;
mod request;
mod transfer;
mod window;

pub use error::VerbsError;
pub use region::{Owner, Pages, Region, Registration, Rights, Sge};
pub use regions::Regions;
pub use request::{
    Completion, CompletionStatus, Op, Payload, ReceiveRing, RecvRequest, SendRequest, Work,
};

pub use window::{Bind, WindowType, Windows};

pub(crate) use qp::Qp;
pub(crate) use region::Access;
pub(crate) use transfer::Transfer;

use crate::recent::Recent;
use crate::state::{NodeState, QpState};
use crate::{ConnId, Env, Map, Pd, QpId, SrqId};
use qp::Srq;
use std::collections::VecDeque;

/// A node's QPs, shared receive queues and regions. A call that names an unknown queue does
/// nothing: cards check their drivers' handles themselves.
#[derive(Default)]
pub struct Verbs {
    /// The memory regions, which the card makes and removes.
    pub regions: Regions,
    qps: Map<QpId, Qp>,
    srqs: Map<SrqId, Srq>,
}

impl Verbs {
    /// Makes a QP, under a number that no other has. With `srq` it takes its receives from there.
    pub fn create_qp(&mut self, id: QpId, owner: Owner, srq: Option<SrqId>) {
        self.qps.insert(id, Qp { id, owner: Owner { qp: id, ..owner }, srq, ..Qp::default() });
    }

    /// Its requests vanish without completions, but for a half-filled shared receive, which goes back.
    pub(crate) fn remove_qp(&mut self, id: QpId) {
        self.regions.windows.unbind_from(id);
        if let Some(mut qp) = self.qps.swap_remove(&id)
            && let Some(srq) = qp.srq.and_then(|srq| self.srqs.get_mut(&srq))
            && let Some(receive) = qp.rq.pop_front()
        {
            srq.receives.push_front(receive);
        }
    }

    pub(crate) fn qp(&mut self, id: QpId) -> Option<&mut Qp> {
        self.qps.get_mut(&id)
    }

    /// A QP with all that its requests work on. `recent` spares the look-up.
    #[inline(always)]
    pub(crate) fn transfer(&mut self, id: QpId, recent: &Recent) -> Option<Transfer<'_>> {
        let at = recent.find(&self.qps, &id)?;
        Some(Transfer { qp: &mut self.qps[at], srqs: &mut self.srqs, regions: &mut self.regions })
    }

    /// How many requests are in a QP's send queue.
    pub fn send_depth(&self, id: QpId) -> usize {
        self.qps.get(&id).map_or(0, |qp| qp.sq.len())
    }

    /// How many requests are in a QP's receive queue.
    pub fn receive_depth(&self, id: QpId) -> usize {
        self.qps.get(&id).map_or(0, |qp| qp.rq.len())
    }

    /// For a card that learns a QP's domain only when it is connected.
    pub fn set_owner(&mut self, id: QpId, owner: Owner) {
        if let Some(qp) = self.qp(id) {
            qp.owner = Owner { qp: id, ..owner };
        }
    }

    /// A Send that finds the QP without a receive takes one from `ring`.
    pub fn set_receive_ring(&mut self, id: QpId, ring: Box<dyn ReceiveRing>) {
        if let Some(qp) = self.qp(id) {
            qp.ring = Some(ring);
        }
    }

    /// Takes the next receive off that ring, without a Send.
    pub fn take_receive(&mut self, id: QpId, env: &mut Env) -> Option<RecvRequest> {
        self.qp(id)?.ring.as_mut()?.fetch(env)
    }

    /// The bytes of `range`, as a request of `owner` would read them.
    pub fn read_local(
        &self,
        owner: Owner,
        range: Sge,
        env: &mut Env,
    ) -> Result<Vec<u8>, VerbsError> {
        let mut bytes = vec![0; range.len as usize];
        self.regions.read(owner, range, Access::LocalRead, &mut bytes, env)?;
        Ok(bytes)
    }

    /// Adds a receive to a QP's own queue.
    pub fn post_recv(&mut self, id: QpId, request: RecvRequest) {
        if let Some(qp) = self.qp(id) {
            qp.rq.push_back(request);
        }
    }

    /// Replaces any shared receive queue of that number. Its receives must lie in regions of `pd`.
    pub fn create_srq(&mut self, id: SrqId, pd: Pd) {
        self.srqs.insert(id, Srq { pd, receives: VecDeque::new() });
    }

    /// Adds a receive to a shared queue.
    pub fn post_shared_recv(&mut self, id: SrqId, request: RecvRequest) {
        if let Some(srq) = self.srqs.get_mut(&id) {
            srq.receives.push_back(request);
        }
    }

    /// How many receives of a shared queue no QP has taken yet.
    pub fn srq_depth(&self, id: SrqId) -> usize {
        self.srqs.get(&id).map_or(0, |srq| srq.receives.len())
    }

    /// Its receives vanish without completions.
    pub fn destroy_srq(&mut self, id: SrqId) {
        self.srqs.swap_remove(&id);
    }

    /// Its QPs, each with the connection that `conn_of` gives, and its regions.
    pub(crate) fn state(&self, conn_of: impl Fn(QpId) -> Option<ConnId>) -> NodeState {
        let describe = |qp: &Qp| QpState {
            id: qp.id.0,
            pd: qp.owner.pd.0,
            connection: conn_of(qp.id).map(|conn| conn.0),
            sends: qp.sq.len(),
            receives: qp.rq.len(),
        };
        NodeState {
            qps: self.qps.values().map(describe).collect(),
            regions: self.regions.iter().map(Region::state).collect(),
            ..NodeState::default()
        }
    }
}

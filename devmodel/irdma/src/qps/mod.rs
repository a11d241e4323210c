//! QPs, from their creation to their end.

mod connection;
mod errors;
mod flush;
mod formats;
mod hand_over;
mod ieq;
mod ilq;
mod qp;
mod queues;
mod roce;
mod wqe;

use super::abi::control::{self, QpContext, state};
use super::abi::events::tcp;
use super::abi::work::UNIT;
use super::abi::{CqId, Generation, second};
use super::cqs::Cqs;
use super::hmc::{Hmc, fetch};
use crate::abi::IEQ;
use crate::abi::events::code;
use crate::aeq::Aeq;
use crate::transports::Transports;
use card::{
    Checked, ConnId, Engine, Env, Hop, Lane, Mac, Map, NodeState, Owner, QpId, Raw, Refusal, within,
};
use qp::{Qp, ReceiveQueue, RoceQp, SendQueue};
use std::collections::{BTreeSet, VecDeque};
use std::net::IpAddr;

pub struct Qps {
    generation: Generation,
    qps: Map<QpId, Qp>,
    /// Those whose connection has not ended.
    by_conn: Map<ConnId, QpId>,
    /// The ARP table.
    neighbours: Map<u16, Mac>,
    handles: Map<u32, second::Handle>,
    /// The address of each multicast group.
    groups: Map<u32, IpAddr>,
    /// The QP that gets the frames for the driver's TCP.
    ilq: QpId,
    /// The frames for which it had no room.
    ilq_dropped: u64,
    /// The segments that wait for a buffer of the IEQ.
    partials: VecDeque<ieq::Partial>,
    doorbells: Lane<Raw>,
    /// The QPs whose send queues may have something new.
    ready: VecDeque<QpId>,
    /// Those with a request at the gate.
    held: BTreeSet<QpId>,
}

fn find(qps: &mut Map<QpId, Qp>, id: QpId) -> Checked<&mut Qp> {
    qps.get_mut(&id).ok_or_else(|| Refusal::stale(format_args!("QP {id}")))
}

impl Qps {
    pub fn new(generation: Generation) -> Qps {
        let (qps, by_conn, neighbours, handles, ilq, ilq_dropped, partials, doorbells, ready, held) =
            Default::default();
        Qps {
            generation,
            qps,
            by_conn,
            neighbours,
            handles,
            groups: Map::default(),
            ilq,
            ilq_dropped,
            partials,
            doorbells,
            ready,
            held,
        }
    }

    pub fn create(
        &mut self,
        command: &control::Qp,
        hmc: &Hmc,
        cqs: &mut Cqs,
        transports: &mut Transports,
        env: &mut Env,
    ) -> Checked {
        let id = command.qp;
        if self.qps.contains_key(&id) {
            return Err(Refusal::wrong_state(format_args!("QP {id} exists already")));
        }
        let kinds = if transports.uses_roce {
            control::TYPE_RC..=control::TYPE_UD
        } else {
            control::TYPE_IWARP..=control::TYPE_UDA
        };
        let kind = within("type", command.r#type, kinds)?;
        let context: QpContext = fetch(command.context, "a QP's context", env)?;
        let mut ring = |start, size: u32, entry_size: usize, what| {
            // A completion has 15 bits for a unit's index.
            let bytes = (4 * UNIT) << within("a ring's size", size, 0..=13)?;
            hmc.ring((command.paged, start), (bytes / entry_size) as u32, entry_size, what, env)
        };
        let generation = self.generation;
        let largest = if generation == Generation::First { 2 } else { 3 };
        let units = 1 << within("receive_size", context.receive_size, 0..=largest)?;
        let sq = ring(context.sq, context.sq_size, UNIT, "a send queue")?;
        let rq = ring(context.rq, context.rq_size, units * UNIT, "a receive queue")?;
        let carries_frames = kind == control::TYPE_UDA;
        let qp = Qp {
            id,
            carries_frames,
            is_ieq: carries_frames && id == IEQ,
            state: if carries_frames { state::RTS } else { state::IDLE },
            tcp: tcp::NONE,
            cookie: context.cookie,
            send_cq: cqs.check(context.send_cq)?,
            receive_cq: cqs.check(context.receive_cq)?,
            sq: SendQueue::new(generation, sq, command.shadow),
            receives: rq.entries,
            connection: None,
            roce: transports
                .uses_roce
                .then(|| RoceQp { is_datagram: kind == control::TYPE_UD, ..RoceQp::default() }),
            unfinished: Default::default(),
            last_failure: None,
            is_suspended: false,
        };
        let verbs = transports.chosen_mut().verbs();
        verbs.create_qp(id, Owner::default(), None);
        verbs.set_receive_ring(id, Box::new(ReceiveQueue { generation, ring: rq, units }));
        self.qps.insert(id, qp);
        Ok(())
    }

    /// A connection that is still open gets a reset, as when the driver has tired of a slow close.
    pub fn destroy(&mut self, id: QpId, transports: &mut Transports, env: &mut Env) -> Checked {
        if let Some(conn) = find(&mut self.qps, id)?.conn() {
            self.by_conn.swap_remove(&conn);
            if !transports.uses_roce {
                transports.engine.release(conn, env);
            }
        }
        self.qps.swap_remove(&id);
        transports.chosen_mut().destroy_qp(id);
        Ok(())
    }

    /// The driver suspends every QP while the traffic classes change.
    pub fn suspend(&mut self, id: QpId, is_suspended: bool, aeq: &mut Aeq) -> Checked {
        let qp = find(&mut self.qps, id)?;
        qp.is_suspended = is_suspended;
        if is_suspended {
            aeq.post(qp.event(code::SUSPEND_COMPLETE), qp.conn());
        }
        self.wake(id);
        Ok(())
    }

    /// Sets or deletes an entry of the ARP table. Connections keep their next hop when it is deleted.
    pub fn set_neighbour(&mut self, index: u16, mac: Option<Mac>, transports: &mut Transports) {
        let Some(mac) = mac else {
            self.neighbours.swap_remove(&index);
            return;
        };
        self.neighbours.insert(index, mac);
        for connection in self.qps.values().filter_map(|qp| qp.connection.as_ref()) {
            if connection.arp_index == index {
                transports.engine.set_hop(connection.id, Hop { mac, vlan: connection.vlan });
            }
        }
        for (&id, qp) in &self.qps {
            if let Some(own) = qp.roce.as_ref().filter(|own| own.arp_index == index) {
                transports.roce.set_hop(id, Hop { mac, vlan: own.vlan });
            }
        }
    }

    /// The connection that a QP has or has had.
    pub fn conn_of(&self, id: QpId) -> Option<ConnId> {
        self.qps.get(&id)?.conn()
    }

    /// The QP that is on a connection.
    pub fn on(&self, conn: ConnId) -> Option<&Qp> {
        self.qps.get(self.by_conn.get(&conn)?)
    }

    pub fn cqs_of(&self, id: QpId) -> Vec<CqId> {
        self.qps.get(&id).map_or(Vec::new(), |qp| vec![qp.send_cq, qp.receive_cq])
    }

    /// A QP whose completions go to `cq`.
    pub fn user_of(&self, cq: CqId) -> Option<QpId> {
        self.qps.values().find(|qp| qp.send_cq == cq || qp.receive_cq == cq).map(|qp| qp.id)
    }

    pub fn describe(&self, engine: &Engine, state: &mut NodeState) {
        for (&conn, id) in &self.by_conn {
            if matches!(self.qps[id].state, state::CLOSING | state::TERMINATE)
                && self.qps[id].roce.is_none()
            {
                let why = engine.explain(conn);
                state.owed.push(format!("the close of QP {id} is not complete: {why}"));
            }
        }
        if !self.partials.is_empty() {
            state
                .owed
                .push(format!("{} segments wait for buffers of the IEQ", self.partials.len()));
        }
        state.count("ilq-dropped", self.ilq_dropped);
    }
}

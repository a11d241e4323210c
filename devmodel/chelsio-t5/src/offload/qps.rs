//! QPs and shared receive queues: their rings, and a QP's time on a connection.

use super::cqe;
use super::cqs::Cqs;
use super::ledger::{Ledger, Resource};
use crate::abi::ri::{self, Cqe, Init, Res};
use crate::abi::{Eq, Iq, Tid, mailbox};
use crate::capacity::Capacity;
use crate::rings::{Egress, Kind, Ring};
use card::{
    Checked, Completion, ConnId, Engine, Env, Map, Op, Origin, Owner, QpId, RdmaOptions, Refusal,
    Rtr, SrqId, Transport, opcode, within,
};
use std::ops::RangeInclusive;

/// A QP between its init and its end. Outside that time the card knows only its rings.
pub struct Qp {
    conn: ConnId,
    tid: Tid,
    sq: Eq,
    receives: Receives,
    send_cq: Iq,
    receive_cq: Iq,
    /// Receives completed so far, which the driver checks each entry against.
    msn: u32,
    /// The entry of its last failed request, which the error event repeats.
    failed: Option<Cqe>,
    origin: Origin,
}

#[derive(Clone, Copy)]
enum Receives {
    Own(Eq),
    Shared(SrqId),
}

struct Srq {
    ring: Eq,
    origin: Origin,
}

pub struct Qps {
    qps: Map<QpId, Qp>,
    by_tid: Map<Tid, QpId>,
    srqs: Map<SrqId, Srq>,
    srq_ids: Option<RangeInclusive<u32>>,
    /// The greatest ORD and IRD.
    most_reads: u32,
}

fn stale(srq: SrqId) -> Refusal {
    Refusal::stale(format_args!("SRQ {srq}"))
}

/// What the driver's MPA exchange came to.
fn options(init: &Init, most_reads: u32) -> Checked<RdmaOptions> {
    let is_initiator = init.mpareqbit;
    let rtr = match init.p2ptype {
        _ if !is_initiator => None,
        opcode::WRITE => Some(Rtr::Write),
        opcode::READ_REQUEST => Some(Rtr::Read),
        opcode::SEND => Some(Rtr::Send),
        _ => None,
    };
    Ok(RdmaOptions {
        crc: init.crc,
        send_markers: init.tx_marker,
        receive_markers: init.rx_marker,
        ord: within("ord_max", init.ord_max, 0..=most_reads)?,
        ird: within("ird_max", init.ird_max, 0..=most_reads)?,
        rtr,
        await_first_fpdu: !is_initiator,
        immediate: false,
        driver_joins: false,
    })
}

impl Qps {
    pub fn new(capacity: &Capacity) -> Qps {
        Qps {
            qps: Map::default(),
            by_tid: Map::default(),
            srqs: Map::default(),
            srq_ids: capacity.srq_ids.clone(),
            most_reads: capacity.reads_per_qp,
        }
    }

    /// Makes a ring of a QP or an SRQ. Its id comes back without notice once its QP is destroyed.
    pub fn create_ring(&mut self, id: Eq, ring: Ring, engine: &mut Engine, egress: &mut Egress) {
        if let Some(Kind::Send(old) | Kind::Receive(old)) = egress.kind(id)
            && let Some(qp) = self.qps.get(&old)
        {
            self.stop(qp.tid, engine, egress);
        }
        egress.insert(id, ring);
    }

    pub fn create_srq(
        &mut self,
        ring: Eq,
        srq: &Res,
        origin: Origin,
        engine: &mut Engine,
        egress: &mut Egress,
    ) -> Checked {
        let Some(ids) = self.srq_ids.clone() else {
            return Err(Refusal::bad("this firmware has no shared receive queues"));
        };
        let id = SrqId(within("srqid", srq.srqid, ids)?);
        let slots = within("eqsize", srq.size, ri::RQ_SLOTS + 1..=u32::MAX)? - 1;
        let kind =
            Kind::Shared { id, first: srq.hwsrqaddr / ri::RQT_ENTRY, count: slots / ri::RQ_SLOTS };
        self.create_ring(ring, Ring::new(kind, srq.addr, srq.size)?, engine, egress);
        engine.verbs().create_srq(id, srq.pdid);
        self.srqs.insert(id, Srq { ring, origin });
        Ok(())
    }

    pub fn destroy_srq(&mut self, id: SrqId, engine: &mut Engine, egress: &mut Egress) -> Checked {
        let srq = self.srqs.swap_remove(&id).ok_or_else(|| stale(id))?;
        egress.rebind(srq.ring, Kind::Retired);
        engine.verbs().destroy_srq(id);
        Ok(())
    }

    /// The QP that an init describes, if all that it names is there and free.
    pub fn check(
        &self,
        init: &Init,
        conn: ConnId,
        origin: Origin,
        egress: &Egress,
        cqs: &Cqs,
    ) -> Checked<Qp> {
        let tid = init.flowid;
        if self.by_tid.contains_key(&tid) || self.qps.contains_key(&init.qpid) {
            return Err(Refusal::wrong_state(format_args!(
                "tid {tid} or QP {} is in RDMA mode already",
                init.qpid
            )));
        }
        let sq = egress.check_unbound(init.sq_eqid, true)?;
        let receives = if init.srq {
            let srq = SrqId(init.rq_eqid.0);
            self.srqs.get(&srq).ok_or_else(|| stale(srq))?;
            Receives::Shared(srq)
        } else {
            Receives::Own(egress.check_unbound(init.rq_eqid, false)?)
        };
        let send_cq = cqs.check(init.scqid)?;
        let receive_cq = cqs.check(init.rcqid)?;
        Ok(Qp { conn, tid, sq, receives, send_cq, receive_cq, msn: 0, failed: None, origin })
    }

    /// Puts a QP that [`Qps::check`] has passed on its connection. Returns the errno of the reply.
    pub fn start(
        &mut self,
        qp: Qp,
        init: &Init,
        engine: &mut Engine,
        egress: &mut Egress,
        env: &mut Env,
    ) -> Checked<u8> {
        let id = init.qpid;
        let options = options(init, self.most_reads)?;
        let srq = match qp.receives {
            Receives::Own(_) => None,
            Receives::Shared(srq) => Some(srq),
        };
        engine.verbs().create_qp(id, Owner::new(init.pdid, init.stag0), srq);
        if engine.start_rdma(qp.conn, id, &options, env).is_err() {
            engine.destroy_qp(id);
            return Ok(mailbox::ECONNRESET);
        }
        egress.rebind(qp.sq, Kind::Send(id));
        if let Receives::Own(rq) = qp.receives {
            egress.rebind(rq, Kind::Receive(id));
        }
        self.by_tid.insert(qp.tid, id);
        self.qps.insert(id, qp);
        Ok(0)
    }

    /// Stops all work for a connection's QP, and returns its CQs. The flush is the driver's to do.
    pub fn stop(&mut self, tid: Tid, engine: &mut Engine, egress: &mut Egress) -> Vec<Iq> {
        let Some(id) = self.by_tid.swap_remove(&tid) else { return Vec::new() };
        let Some(qp) = self.qps.swap_remove(&id) else { return Vec::new() };
        engine.destroy_qp(id);
        egress.rebind(qp.sq, Kind::Retired);
        if let Receives::Own(rq) = qp.receives {
            egress.rebind(rq, Kind::Retired);
        }
        vec![qp.send_cq, qp.receive_cq]
    }

    pub fn destroy_all(&mut self, engine: &mut Engine, egress: &mut Egress) {
        while let Some((&tid, _)) = self.by_tid.last() {
            self.stop(tid, engine, egress);
        }
        for (id, _) in self.srqs.drain(..) {
            engine.verbs().destroy_srq(id);
        }
        egress.drop_rdma_rings();
    }

    /// Puts a completion into its QP's CQ.
    pub fn complete(&mut self, completion: Completion, cqs: &mut Cqs) {
        let Some(qp) = self.qps.get_mut(&completion.qp) else { return };
        let (cq, solicited) = match completion.op {
            Op::Receive { solicited, .. } => {
                qp.msn = qp.msn.wrapping_add(1);
                (qp.receive_cq, solicited)
            }
            _ => (qp.send_cq, false),
        };
        if let Some(entry) = cqe::entry(completion, qp.msn) {
            let has_failed = entry.status != 0;
            if has_failed {
                qp.failed = Some(entry);
            }
            cqs.push(cq, entry, qp.conn, solicited || has_failed);
        }
    }

    /// The entry of a QP's last failed request.
    pub fn last_failure(&self, id: QpId) -> Option<Cqe> {
        self.qps.get(&id)?.failed
    }

    pub fn conn_of(&self, id: QpId) -> Option<ConnId> {
        self.qps.get(&id).map(|qp| qp.conn)
    }

    /// The QP that is on a connection.
    pub fn on(&self, tid: Tid) -> Option<QpId> {
        self.by_tid.get(&tid).copied()
    }

    pub fn count(&self) -> usize {
        self.qps.len()
    }

    pub fn count_srqs(&self) -> usize {
        self.srqs.len()
    }

    pub fn list(&self, ledger: &mut Ledger) {
        for (id, qp) in &self.qps {
            ledger.add(Resource::Qp(*id), qp.origin);
        }
        for (id, srq) in &self.srqs {
            ledger.add(Resource::Srq(*id), srq.origin);
        }
    }
}

//! Queues of the RDMA driver: making them, and binding a QP to a connection and off it again.

use super::T5;
use super::abi::limits::{RDMA_QUEUES, READS_PER_QP, SRQS};
use super::abi::ri::{self, Init, InitHeader, Res, ResWr};
use super::abi::sge::WrHeader;
use super::abi::{Eq, Iq, Tid, cpl, mailbox};
use super::completions::Cq;
use super::connections::State;
use super::egress::{Kind, Ring};
use super::events::reply_to;
use super::ledger::{Origin, Resource};
use crate::refusal::{Checked, Refusal, parse, within};
use firmware::ddp::opcode;
use firmware::engine::RdmaOptions;
use firmware::layout::Layout;
use firmware::mpa::{Framing, Rtr};
use firmware::region::Owner;
use firmware::terminate::Code;
use firmware::{ConnId, Env, SrqId};

/// A QP between its init and its end. Outside that time the card knows only its rings.
pub struct Qp {
    pub conn: ConnId,
    tid: Tid,
    pub sq: Eq,
    rq: Option<Eq>,
    pub send_cq: Iq,
    pub receive_cq: Iq,
    /// Receives completed so far, which the driver checks each entry against.
    pub msn: u32,
}

impl T5 {
    pub(super) fn change_resources(
        &mut self,
        queue: Iq,
        header: WrHeader,
        bytes: &[u8],
        origin: Origin,
    ) -> Checked {
        let resources = ResWr::parse(bytes)
            .and_then(|request| Res::array(&bytes[ri::RES_START..], request.nres));
        let resources =
            resources.ok_or_else(|| Refusal::bad("`nres` is more than the request holds"));
        let mut doomed = Vec::new();
        let result = resources.and_then(|all| {
            all.into_iter()
                .try_for_each(|resource| self.change_resource(resource, origin, &mut doomed))
        });
        self.reply(queue, header, &result, &doomed);
        doomed.into_iter().for_each(|id| self.destroy_cq(id));
        result
    }

    fn change_resource(&mut self, resource: Res, origin: Origin, doomed: &mut Vec<Iq>) -> Checked {
        let id = within("id", resource.id, RDMA_QUEUES).map(|id| (Eq(id), Iq(id)));
        match (resource.restype, resource.op == ri::RES_WRITE) {
            (ri::RES_SQ | ri::RES_RQ, true) => {
                let kind = Kind::Unbound { sending: resource.restype == ri::RES_SQ };
                self.replace_ring(id?.0, Ring::new(kind, resource.addr, resource.size)?);
            }
            (ri::RES_CQ, true) => {
                let id = id?.1;
                if self.cqs.contains_key(&id) {
                    return Err(Refusal::wrong_state(format_args!("CQ {id} exists already")));
                }
                self.cqs
                    .insert(id, Cq::new(&resource, self.ingress.check(resource.iqandstindex)?)?);
                self.ledger.add(Resource::Cq(id), origin);
            }
            (ri::RES_CQ, false) => {
                let id = id?.1;
                self.check_cq(id)?;
                doomed.push(id);
                self.ledger.remove(Resource::Cq(id));
            }
            (ri::RES_SRQ, true) => {
                let (eq, srq) = (id?.0, SrqId(within("srqid", resource.srqid, SRQS)?));
                let count = (within("eqsize", resource.size, ri::RQ_SLOTS + 1..=u32::MAX)? - 1)
                    / ri::RQ_SLOTS;
                let kind =
                    Kind::Shared { id: srq, first: resource.hwsrqaddr / ri::RQT_ENTRY, count };
                self.replace_ring(eq, Ring::new(kind, resource.addr, resource.size)?);
                self.engine.srq(srq).clear();
                self.srqs.insert(srq, eq);
                self.ledger.add(Resource::Srq(srq), origin);
            }
            (ri::RES_SRQ, false) => {
                let srq = SrqId(resource.srqid);
                let eq = self
                    .srqs
                    .swap_remove(&srq)
                    .ok_or_else(|| Refusal::stale(format_args!("SRQ {srq}")))?;
                self.egress.rebind(eq, Kind::Retired);
                self.engine.destroy_srq(srq);
                self.ledger.remove(Resource::Srq(srq));
            }
            (restype, _) => {
                return Err(Refusal::bad(format_args!(
                    "`restype` {restype} cannot take `op` {}",
                    resource.op
                )));
            }
        }
        Ok(())
    }

    /// A ring's id comes back without notice once its QP is destroyed.
    fn replace_ring(&mut self, id: Eq, ring: Ring) {
        if let Some(Kind::Send(qp) | Kind::Receive(qp)) = self.egress.get(id).map(|old| old.kind) {
            self.qps.get(&qp).map(|qp| qp.tid).map(|tid| self.stop_qp(tid));
        }
        self.egress.insert(id, ring);
    }

    fn check_cq(&self, id: Iq) -> Checked<Iq> {
        self.cqs
            .contains_key(&id)
            .then_some(id)
            .ok_or_else(|| Refusal::stale(format_args!("CQ {id}")))
    }

    pub(super) fn change_qp(
        &mut self,
        ring_queue: Iq,
        header: WrHeader,
        bytes: &[u8],
        origin: Origin,
        env: &mut Env,
    ) -> Checked {
        let InitHeader { flowid: tid, r#type } = parse(bytes)?;
        let (conn, queue) = self
            .connections
            .table
            .get(&tid)
            .map_or((None, ring_queue), |known| (Some(known.conn), known.queue));
        let mut cqs = Vec::new();
        let result =
            self.connections.get(tid).map(|connection| connection.conn).and_then(
                |conn| match r#type {
                    ri::TYPE_INIT => self.init(conn, parse(bytes)?, origin, env),
                    ri::TYPE_FINI => {
                        cqs = self.stop_qp(tid);
                        Ok(0)
                    }
                    ri::TYPE_TERMINATE => {
                        // The driver says 0 whatever the fault was. The engine remembers the true one.
                        let ri::Terminate { layer, etype, ecode } = parse(bytes)?;
                        self.engine.terminate(conn, Code { layer, kind: etype, code: ecode });
                        self.stop_qp(tid);
                        Ok(0)
                    }
                    other => Err(Refusal::bad(format_args!("`type` is {other}"))),
                },
            );
        let status = *result.as_ref().unwrap_or(&mailbox::EINVAL);
        if let Some(mut notice) = reply_to(header, status) {
            cpl::InitReply { r#type, status, cookie: header.cookie }.store(&mut notice.raw.bytes);
            notice.raw.conn = conn;
            self.post_behind(cqs, queue, notice);
        }
        result.map(|_| ())
    }

    /// Returns the errno of the reply.
    fn init(&mut self, conn: ConnId, init: Init, origin: Origin, env: &mut Env) -> Checked<u8> {
        let (tid, id) = (init.flowid, init.qpid);
        let connection = self.connections.get(tid)?;
        match (connection.state, connection.qp) {
            (State::Ended, _) => return Ok(mailbox::ECONNRESET),
            (State::Open, None) if !self.qps.contains_key(&id) => {}
            (State::Open, _) => {
                return Err(Refusal::wrong_state(format_args!(
                    "tid {tid} or QP {id} is in RDMA mode already"
                )));
            }
            (state, _) => {
                return Err(Refusal::wrong_state(format_args!(
                    "tid {tid} is not established: it is {state:?}"
                )));
            }
        }
        let unbound = |eq: Eq, wanted: bool| match self.egress.get(eq).map(|ring| ring.kind) {
            Some(Kind::Unbound { sending }) if sending == wanted => Ok(eq),
            _ => Err(Refusal::stale(format_args!("egress queue {eq}"))),
        };
        let sq = unbound(init.sq_eqid, true)?;
        let (rq, srq) = match SrqId(init.rq_eqid.0) {
            _ if !init.srq => (Some(unbound(init.rq_eqid, false)?), None),
            srq if self.srqs.contains_key(&srq) => (None, Some(srq)),
            srq => return Err(Refusal::stale(format_args!("SRQ {srq}"))),
        };
        let qp = Qp {
            conn,
            tid,
            sq,
            rq,
            send_cq: self.check_cq(init.scqid)?,
            receive_cq: self.check_cq(init.rcqid)?,
            msn: 0,
        };
        let rtr = match init.p2ptype {
            opcode::WRITE => Some(Rtr::Write),
            opcode::READ_REQUEST => Some(Rtr::Read),
            opcode::SEND => Some(Rtr::Send),
            _ => None,
        };
        let options = RdmaOptions {
            send: Framing { crc: init.crc, markers: init.tx_marker },
            receive: Framing { crc: init.crc, markers: init.rx_marker },
            ord: within("ord_max", init.ord_max, 0..=READS_PER_QP)?,
            ird: within("ird_max", init.ird_max, 0..=READS_PER_QP)?,
            rtr: rtr.filter(|_| init.mpareqbit),
            await_first_fpdu: !init.mpareqbit,
        };
        self.engine.create_qp(id, Owner { pd: init.pdid, privileged: init.stag0 }, srq);
        if self.engine.start_rdma(conn, id, &options, env).is_err() {
            self.engine.destroy_qp(id);
            return Ok(mailbox::ECONNRESET);
        }
        self.egress.rebind(sq, Kind::Send(id));
        rq.inspect(|&rq| self.egress.rebind(rq, Kind::Receive(id)));
        self.connections.get(tid)?.qp = Some(id);
        self.qps.insert(id, qp);
        self.ledger.add(Resource::Qp(id), origin);
        Ok(0)
    }

    /// Stops all work for the connection's QP, and returns its CQs. The flush is the driver's to do.
    pub(super) fn stop_qp(&mut self, tid: Tid) -> Vec<Iq> {
        let id = self.connections.table.get_mut(&tid).and_then(|connection| connection.qp.take());
        let Some((id, qp)) = id.and_then(|id| self.qps.swap_remove_entry(&id)) else {
            return Vec::new();
        };
        self.engine.destroy_qp(id);
        self.ledger.remove(Resource::Qp(id));
        [qp.sq].into_iter().chain(qp.rq).for_each(|ring| self.egress.rebind(ring, Kind::Retired));
        vec![qp.send_cq, qp.receive_cq]
    }
}

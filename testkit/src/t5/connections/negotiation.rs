//! The MPA exchange, which the card leaves to its driver, and the switch to RDMA and back.

use super::{Endpoint, Phase};
use crate::stack::{self, startup};
use crate::t5::T5;
use crate::t5::rings::seal;
use crate::verbs::{ConnectError, Error, Event, READS, Request, Result};
use chelsio_t5::abi::sge::{self, OfldTxData};
use chelsio_t5::abi::{Eq, formats, ri};
use firmware::QpId;
use firmware::iwarp::ddp::opcode;
use firmware::iwarp::mpa::{REPLY_KEY, REQUEST_KEY, Startup};
use firmware::layout::Layout;

const NO_RTR: u8 = 0xf;

impl T5 {
    pub(super) fn stream(&mut self, id: u32, bytes: &[u8]) -> Result {
        self.cm.endpoints[&id].advance(0, bytes.len());
        let flowid = self.cm.endpoints[&id].tid;
        let header = OfldTxData { flowid, plen: bytes.len() }.to_vec();
        self.on_offload(seal(sge::OFLD_TX_DATA_WR, [&header, bytes].concat()))
    }

    pub(super) fn negotiate(&mut self, id: u32, seen: Vec<u8>) -> Result {
        let qp = self.cm.endpoints[&id].qp;
        match (Startup::parse(&seen, if qp.is_some() { REPLY_KEY } else { REQUEST_KEY }), qp) {
            (Ok(None), _) => self.cm.endpoints[&id].phase = Phase::Negotiating(seen),
            (Err(_), _) => self.abort_endpoint(id, ConnectError::Other)?,
            (Ok(Some(request)), None) => {
                self.events.push_back(Event::Request(Request(id), request.private_data.clone()));
                self.enter(id, Phase::Offered(request));
            }
            (Ok(Some(reply)), _) if reply.reject => {
                self.abort_endpoint(id, ConnectError::Rejected)?
            }
            (Ok(Some(reply)), Some(qp)) => match self.start_rdma(id, qp, &reply, true) {
                Err(Error::Gone) => {}
                other => {
                    other?;
                    self.events.push_back(Event::Connected(qp, Ok(reply.private_data)));
                }
            },
        }
        Ok(())
    }

    /// Accepts a request for `qp`, or else rejects it.
    pub(in crate::t5) fn answer(
        &mut self,
        Request(id): Request,
        qp: Option<QpId>,
        data: &[u8],
    ) -> Result {
        let Some(Endpoint { phase: Phase::Offered(request), .. }) = self.cm.endpoints.get(&id)
        else {
            return Err(Error::Gone);
        };
        let request = request.clone();
        let reply = startup(request.revision, request.enhanced.is_some(), data.to_vec());
        if let Some(qp) = qp {
            self.start_rdma(id, qp, &request, false)?;
        }
        self.stream(id, &Startup { reject: qp.is_none(), ..reply }.emit(REPLY_KEY))?;
        if qp.is_none() { self.close(id, 0) } else { Ok(()) }
    }

    fn start_rdma(&mut self, id: u32, qpid: QpId, theirs: &Startup, active: bool) -> Result {
        let qp = &self.qps[&qpid];
        let init = ri::Init {
            flowid: self.cm.endpoints[&id].tid,
            r#type: ri::TYPE_INIT,
            mpareqbit: active,
            p2ptype: if active { opcode::READ_REQUEST } else { NO_RTR },
            rx_marker: theirs.revision == 0,
            tx_marker: theirs.markers,
            crc: true,
            stag0: true,
            pdid: qp.pd,
            qpid,
            sq_eqid: qp.sq.id,
            srq: qp.srq.is_some(),
            rq_eqid: qp.srq.map_or(qp.rq.id, |srq| Eq(srq.0)),
            scqid: qp.cq,
            rcqid: qp.cq,
            ord_max: stack::ord(theirs),
            ird_max: READS,
        };
        let (mut request, [iss, irs]) =
            (self.change_qp(id, ri::TYPE_INIT), self.cm.endpoints[&id].numbers);
        init.store(&mut request);
        ri::InitRest { iss, irs, hwrqsize: ri::LEAST_RQT }.store(&mut request);
        [formats::IETF, formats::TAKES_READS, formats::TAKES_WRITES]
            .iter()
            .for_each(|field| field.set(&mut request, 1));
        match self.call(request) {
            Err(Error::Refused(_)) => {
                return self.abort_endpoint(id, ConnectError::Other).and(Err(Error::Gone));
            }
            other => other?,
        }
        self.enter(id, Phase::Rdma);
        let endpoint = &mut self.cm.endpoints[&id];
        (endpoint.qp, endpoint.established) = (Some(qpid), true);
        self.qps[&qpid].endpoint = Some(id);
        Ok(())
    }

    pub(super) fn change_qp(&self, id: u32, r#type: u8) -> Vec<u8> {
        let mut request = vec![0; 128];
        ri::InitHeader { flowid: self.cm.endpoints[&id].tid, r#type }.store(&mut request);
        seal(ri::INIT_WR, request)
    }

    pub(super) fn finish_rdma(&mut self, id: u32) -> Result {
        self.call(self.change_qp(id, ri::TYPE_FINI))?;
        self.cm.endpoints[&id].qp.inspect(|&qp| self.flush(qp));
        Ok(())
    }
}

//! What the driver asks of connections.

use super::paths::Options;
use super::{Connection, Connections, NO_TID, State, Teardown};
use crate::abi::sge::OfldTxData;
use crate::abi::{Iq, Tid, cpl};
use crate::rings::{Cpl, Ingress};
use card::{
    Checked, Engine, EngineError, Env, Flow, Layout, Origin, Raw, Refusal, Time, ipv6, parse,
    within,
};

/// The id of an active open or of an L2T write has its reply queue from this bit up.
const QUEUE_SHIFT: u32 = 14;

/// A request to connect, for either family.
pub struct ActiveOpen {
    atid: u32,
    flow: Flow,
    options: Options,
}

impl ActiveOpen {
    pub fn parse(opcode: u8, request: &[u8]) -> Checked<ActiveOpen> {
        if opcode == cpl::ACT_OPEN_REQ6 {
            let open: cpl::ActOpenReq6 = parse(request)?;
            let flow = Flow {
                local: (ipv6(open.local_ip_hi, open.local_ip_lo), open.local_port).into(),
                remote: (ipv6(open.peer_ip_hi, open.peer_ip_lo), open.peer_port).into(),
            };
            let options = Options { opt0: open.opt0, opt2: open.opt2, iss: open.iss };
            return Ok(ActiveOpen { atid: open.atid, flow, options });
        }
        let open: cpl::ActOpenReq = parse(request)?;
        let flow = Flow {
            local: (open.local_ip, open.local_port).into(),
            remote: (open.peer_ip, open.peer_port).into(),
        };
        let options = Options { opt0: open.opt0, opt2: open.opt2, iss: open.iss };
        Ok(ActiveOpen { atid: open.atid, flow, options })
    }

    /// Tells the driver that it has failed before it had a tid.
    pub fn fail(&self, status: u8, ingress: &mut Ingress) {
        let reply = cpl::ActOpenRpl { tid: NO_TID, atid: self.atid, status };
        ingress.post(Iq(self.atid >> QUEUE_SHIFT), Cpl::event(cpl::ACT_OPEN_RPL, reply));
    }
}

impl Connections {
    /// When a neighbour changes, the driver rewrites its entry and tells no connection.
    pub fn write_hop(
        &mut self,
        request: cpl::L2tWriteReq,
        engine: &mut Engine,
        ingress: &mut Ingress,
    ) -> Checked {
        if self.hops.write(request)? {
            let index = request.l2t_idx;
            for connection in self.table.values().filter(|each| each.l2t_index == Some(index)) {
                let hop = self.hops.hop(index, connection.flow, engine.mac())?;
                engine.set_hop(connection.conn, hop);
            }
        }
        if !request.noreply {
            let reply = cpl::L2tWriteRpl { tid: request.tid, status: 0 };
            ingress.post(Iq(request.tid.0 >> QUEUE_SHIFT), Cpl::event(cpl::L2T_WRITE_RPL, reply));
        }
        Ok(())
    }

    pub fn connect(
        &mut self,
        open: ActiveOpen,
        origin: Origin,
        engine: &mut Engine,
        ingress: &mut Ingress,
        env: &mut Env,
    ) -> Checked {
        let path = self.hops.path(open.flow, open.options, engine.mac(), ingress);
        let path = path.inspect_err(|_| open.fail(cpl::ERR_ARP_MISS, ingress))?;
        let Some(tid) = self.unused_tid() else {
            open.fail(cpl::ERR_TCAM_FULL, ingress);
            return Ok(());
        };
        match engine.connect(open.flow, Some(path.hop), path.tcp, env) {
            Ok(conn) => self.add(Connection {
                tid,
                conn,
                state: State::Connecting,
                queue: path.queue,
                opener: open.atid,
                flow: open.flow,
                l2t_index: Some(path.l2t_index),
                origin,
                unreported_failure: None,
                closing_since: None,
                numbers: None,
                fins: 0,
            }),
            Err(EngineError::InUse) => open.fail(cpl::ERR_CONN_EXIST, ingress),
            Err(_) => open.fail(cpl::ERR_TCAM_FULL, ingress),
        }
        Ok(())
    }

    pub fn accept(
        &mut self,
        reply: cpl::PassAcceptRpl,
        engine: &mut Engine,
        ingress: &Ingress,
        now: Time,
    ) -> Checked<Option<Teardown>> {
        let cpl::PassAcceptRpl { tid, opt0, opt2, iss } = reply;
        let &mut Connection { flow, state, .. } = self.get(tid)?;
        if state != State::Offered {
            return Err(Refusal::wrong_state(format_args!(
                "tid {tid} has no SYN to answer: it is {state:?}"
            )));
        }
        let options = Options { opt0, opt2, iss };
        let path = self.hops.path(flow, options, engine.mac(), ingress)?;
        let connection = self.get(tid)?;
        engine.accept(connection.conn, path.hop, path.tcp, now);
        connection.state = State::Accepting;
        connection.queue = path.queue;
        connection.l2t_index = Some(path.l2t_index);
        Ok(connection.report_failure())
    }

    /// `FW_FLOWC_WR`, which is the driver's first request on an established connection.
    pub fn begin_flow(
        &mut self,
        tid: Tid,
        request: &Raw,
        env: &mut Env,
    ) -> Checked<Option<Teardown>> {
        let connection = self.get(tid)?;
        if let Err(refusal) = connection.check_flow(&request.bytes) {
            refusal.report(request.point, env);
        }
        if connection.state != State::Announced {
            return Ok(None);
        }
        connection.state = State::Open;
        Ok(connection.report_failure())
    }

    /// `FW_OFLD_TX_DATA_WR`, which carries the driver's MPA frame.
    pub fn send(&mut self, request: &[u8], engine: &mut Engine) -> Checked {
        let OfldTxData { flowid, plen } = parse(request)?;
        let data = &request[OfldTxData::SIZE..];
        let connection = self.get(flowid)?;
        connection.check_established()?;
        let len = within("plen", plen, data.len().saturating_sub(15).max(1)..=data.len())?;
        if let Some(numbers) = &mut connection.numbers {
            numbers.sent = numbers.sent.wrapping_add(len as u32);
        }
        engine.send_startup(connection.conn, data[..len].to_vec());
        Ok(())
    }

    /// A receive that was taken from a shared queue goes back to it, so the TCB has none to show.
    pub fn show_tcb(&mut self, tid: Tid, ingress: &mut Ingress) -> Checked {
        let reply = Cpl::event(cpl::GET_TCB_RPL, cpl::GetTcbRpl { tid, len: cpl::TCB_SIZE });
        self.get(tid)?.tell(reply.followed_by(&[0; cpl::TCB_SIZE]), ingress);
        Ok(())
    }

    pub fn close(&mut self, tid: Tid, engine: &mut Engine, now: Time) -> Checked<Teardown> {
        let connection = self.get(tid)?;
        connection.check_established()?;
        connection.closing_since = Some(now);
        engine.close(connection.conn);
        Ok(Teardown { tid, message: None })
    }

    pub fn abort(
        &mut self,
        request: cpl::AbortReq,
        engine: &mut Engine,
        env: &mut Env,
    ) -> Checked<Teardown> {
        let connection = self.get(request.tid)?;
        engine.abort(connection.conn, request.cmd == cpl::ABORT_SEND_RST, env);
        Ok(connection.end(cpl::ABORT_RPL_RSS, 0))
    }

    pub fn release(&mut self, tid: Tid, engine: &mut Engine, env: &mut Env) -> Checked<Teardown> {
        let conn = self.get(tid)?.conn;
        engine.release(conn, env);
        self.table.swap_remove(&tid);
        self.by_conn.swap_remove(&conn);
        Ok(Teardown { tid, message: None })
    }

    pub fn release_all(&mut self, engine: &mut Engine, env: &mut Env) {
        self.by_conn.clear();
        for (_, connection) in self.table.drain(..).rev() {
            engine.release(connection.conn, env);
        }
    }
}

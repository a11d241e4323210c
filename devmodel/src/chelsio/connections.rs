//! Offloaded connections: what the driver asks of them.

use super::T5;
use super::abi::cpl::{self, Opt0, Opt2, Status};
use super::abi::limits::{L2T, MTUS, TIDS};
use super::abi::sge::{self, OfldTxData, WrHeader};
use super::abi::{Iq, Tid, ri};
use super::ingress::Notice;
use super::ledger::{Origin, Resource};
use crate::refusal::{Checked, Refusal, parse, within};
use firmware::engine::{ConnectError, Engine};
use firmware::layout::Layout;
use firmware::net::{Flow, Hop, Mac, ipv6};
use firmware::time::Time;
use firmware::{ConnId, Env, ListenerId, Map, QpId, tcp};
use std::net::SocketAddr;

/// An active open's id has its reply queue from this bit up.
const QUEUE_SHIFT: u32 = 14;
/// iw_cxgb4 releases this tid, which it was never given, when ARP fails during a connect. No connection gets it.
const NO_TID: Tid = Tid(0);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Connecting,
    /// The driver has been asked about a SYN.
    Offered,
    Accepting,
    /// The driver has been told the tid, and has not used it yet.
    Announced,
    Open,
    /// Reset, aborted or failed: only the release is left.
    Ended,
}

#[derive(Debug)]
pub struct Connection {
    pub conn: ConnId,
    pub flow: Flow,
    pub state: State,
    pub since: Time,
    pub queue: Iq,
    /// The atid of an active open, or the stid of a passive one.
    pub origin: u32,
    pub qp: Option<QpId>,
    /// A failure that came while the driver could not look the tid up, which it does in its interrupt.
    pub untold: Option<u8>,
    pub closing: bool,
    /// How many of the two FINs are through.
    pub fins: u8,
}

#[derive(Default)]
pub struct Connections {
    pub table: Map<Tid, Connection>,
    pub by_conn: Map<ConnId, Tid>,
    pub listeners: Map<ListenerId, (SocketAddr, Iq)>,
    hops: Map<u32, Hop>,
    last_tid: u32,
}

impl Connections {
    /// Tids go round, so that a stale one is seen for what it is.
    pub fn unused_tid(&mut self) -> Option<Tid> {
        if self.table.len() >= TIDS as usize - 1 {
            return None;
        }
        let tid = (1..=TIDS)
            .map(|step| Tid((self.last_tid + step) % TIDS))
            .find(|tid| *tid != NO_TID && !self.table.contains_key(tid))?;
        self.last_tid = tid.0;
        Some(tid)
    }

    pub fn add(&mut self, tid: Tid, connection: Connection) {
        self.by_conn.insert(connection.conn, tid);
        self.table.insert(tid, connection);
    }

    pub fn get(&mut self, tid: Tid) -> Checked<&mut Connection> {
        self.table.get_mut(&tid).ok_or_else(|| Refusal::stale(format_args!("tid {tid}")))
    }

    /// The connection that a work request is about.
    pub fn addressed_by(&self, bytes: &[u8]) -> Option<ConnId> {
        let tid = match (bytes[0], cpl::Request::parse(bytes)) {
            (sge::FLOWC_WR | sge::OFLD_TX_DATA_WR | ri::INIT_WR, _) => {
                WrHeader::parse(bytes)?.flowid
            }
            (sge::TP_WR, Some(request))
                if !matches!(
                    request.opcode,
                    cpl::ACT_OPEN_REQ | cpl::ACT_OPEN_REQ6 | cpl::L2T_WRITE_REQ
                ) =>
            {
                request.tid
            }
            _ => return None,
        };
        self.table.get(&tid).map(|connection| connection.conn)
    }

    pub fn owed(&self, engine: &Engine, now: Time) -> Vec<String> {
        let explain = |(tid, connection): (&Tid, &Connection)| {
            let what = match connection.state {
                State::Connecting => "connect",
                State::Accepting => "accept",
                State::Open if connection.closing => "close",
                State::Open if connection.qp.is_none() => "MPA exchange",
                _ => return None,
            };
            let (seconds, why) =
                (now.since(connection.since).as_secs(), engine.explain(connection.conn));
            Some(format!("{what} on tid {tid} unanswered for {seconds} s: {why}"))
        };
        self.table.iter().filter_map(explain).collect()
    }
}

impl Connection {
    pub fn new(
        conn: ConnId,
        flow: Flow,
        state: State,
        queue: Iq,
        origin: u32,
        since: Time,
    ) -> Connection {
        Connection {
            conn,
            flow,
            state,
            since,
            queue,
            origin,
            qp: None,
            untold: None,
            closing: false,
            fins: 0,
        }
    }

    /// An ended connection takes anything: its end and the request may have crossed.
    fn require_established(&self, tid: Tid) -> Checked {
        match self.state {
            State::Announced | State::Open | State::Ended => Ok(()),
            state => Err(Refusal::wrong_state(format_args!(
                "tid {tid} is not established: it is {state:?}"
            ))),
        }
    }
}

impl T5 {
    /// Carries out the CPL request in an `FW_TP_WR`.
    pub(super) fn request(&mut self, bytes: &[u8], origin: Origin, env: &mut Env) -> Checked {
        let cpl::Request { opcode, tid } = parse(bytes)?;
        match opcode {
            cpl::L2T_WRITE_REQ => self.write_hop(parse(bytes)?),
            cpl::PASS_OPEN_REQ => {
                let open: cpl::PassOpenReq = parse(bytes)?;
                self.listen(
                    open.stid,
                    (open.local_ip, open.local_port).into(),
                    open.syn_rss_queue,
                    origin,
                )
            }
            cpl::PASS_OPEN_REQ6 => {
                let open: cpl::PassOpenReq6 = parse(bytes)?;
                self.listen(
                    open.stid,
                    (ipv6(open.local_ip_hi, open.local_ip_lo), open.local_port).into(),
                    open.syn_rss_queue,
                    origin,
                )
            }
            cpl::CLOSE_LISTSRV_REQ => self.unlisten(parse(bytes)?),
            cpl::ACT_OPEN_REQ => {
                let open: cpl::ActOpenReq = parse(bytes)?;
                let flow = Flow {
                    local: (open.local_ip, open.local_port).into(),
                    remote: (open.peer_ip, open.peer_port).into(),
                };
                self.connect(open.atid, flow, (open.opt0, open.opt2, open.iss), origin, env)
            }
            cpl::ACT_OPEN_REQ6 => {
                let open: cpl::ActOpenReq6 = parse(bytes)?;
                let local = (ipv6(open.local_ip_hi, open.local_ip_lo), open.local_port).into();
                let remote = (ipv6(open.peer_ip_hi, open.peer_ip_lo), open.peer_port).into();
                self.connect(
                    open.atid,
                    Flow { local, remote },
                    (open.opt0, open.opt2, open.iss),
                    origin,
                    env,
                )
            }
            cpl::PASS_ACCEPT_RPL => self.accept(parse(bytes)?, env),
            cpl::CLOSE_CON_REQ => self.close(tid, env.now),
            cpl::ABORT_REQ => self.abort(parse(bytes)?, env),
            // The window never closes on a start-up frame, and a reset needs no more than its release.
            cpl::RX_DATA_ACK | cpl::ABORT_RPL => self.connections.get(tid).map(|_| ()),
            cpl::GET_TCB => {
                // A receive that was taken from a shared queue goes back to it, so the TCB has none to show.
                self.connections.get(tid)?;
                self.tell(
                    tid,
                    Notice::event(cpl::GET_TCB_RPL, cpl::GetTcbRpl { tid, len: cpl::TCB_SIZE })
                        .followed_by(&[0; cpl::TCB_SIZE]),
                );
                Ok(())
            }
            cpl::TID_RELEASE if tid == NO_TID => Ok(()),
            cpl::TID_RELEASE => {
                let listed = self.ledger.remove(Resource::Connection(tid));
                // The driver can unload before its last release has arrived.
                if listed && !self.connections.table.contains_key(&tid) {
                    return Ok(());
                }
                self.release(tid, env)
            }
            _ => Err(Refusal::bad(format_args!("the card has no CPL request {opcode:#x}"))),
        }
    }

    fn write_hop(&mut self, request: cpl::L2tWriteReq) -> Checked {
        let vlan = Some(request.vlan).filter(|vlan| vlan & cpl::NO_VLAN != cpl::NO_VLAN);
        self.connections
            .hops
            .insert(within("l2t_idx", request.l2t_idx, L2T)?, Hop { mac: request.dst_mac, vlan });
        if !request.noreply {
            let reply =
                Notice::event(cpl::L2T_WRITE_RPL, cpl::L2tWriteRpl { tid: request.tid, status: 0 });
            self.ingress.post(Iq(request.tid.0 >> QUEUE_SHIFT), reply);
        }
        Ok(())
    }

    /// The next hop, the options and the ingress queue that `opt0` and `opt2` ask for.
    fn path(
        &self,
        flow: Flow,
        (opt0, opt2, iss): (u64, u32, u32),
    ) -> Checked<(Hop, tcp::Options, Iq)> {
        let (opt0, opt2): (Opt0, Opt2) = (parse(&opt0.to_be_bytes())?, parse(&opt2.to_be_bytes())?);
        let mut hop = *self
            .connections
            .hops
            .get(&opt0.l2t_idx)
            .ok_or_else(|| Refusal::stale(format_args!("L2T entry {}", opt0.l2t_idx)))?;
        // The driver gives no address for a connection to the card itself.
        if hop.mac == Mac::default() || flow.local.ip() == flow.remote.ip() {
            hop.mac = self.engine.config().mac;
        }
        let scale = opt2.wnd_scale_en.then_some(opt0.wnd_scale);
        let options = tcp::Options {
            iss,
            mss: flow.mss(MTUS[opt0.mss_idx]),
            window: opt0.rcv_bufsiz << 10,
            scale,
            tos: 0,
        };
        Ok((hop, options, self.ingress.check(opt2.rss_queue)?))
    }

    fn connect(
        &mut self,
        atid: u32,
        flow: Flow,
        words: (u64, u32, u32),
        origin: Origin,
        env: &mut Env,
    ) -> Checked {
        let path = self.path(flow, words);
        let opened = match (&path, self.connections.unused_tid()) {
            (Err(_), _) => Err(cpl::ERR_ARP_MISS),
            (_, None) => Err(cpl::ERR_TCAM_FULL),
            (&Ok((hop, options, queue)), Some(tid)) => {
                match self.engine.connect(flow, Some(hop), options, env) {
                    Ok(conn) => Ok((
                        tid,
                        Connection::new(conn, flow, State::Connecting, queue, atid, env.now),
                    )),
                    Err(ConnectError::InUse) => Err(cpl::ERR_CONN_EXIST),
                    Err(ConnectError::TableFull) => Err(cpl::ERR_TCAM_FULL),
                }
            }
        };
        match opened {
            Ok((tid, connection)) => {
                self.connections.add(tid, connection);
                self.ledger.add(Resource::Connection(tid), origin);
            }
            // The driver releases no tid after these three.
            Err(status) => {
                let reply =
                    Notice::event(cpl::ACT_OPEN_RPL, cpl::ActOpenRpl { tid: NO_TID, atid, status });
                self.ingress.post(Iq(atid >> QUEUE_SHIFT), reply);
            }
        }
        path.map(|_| ())
    }

    fn accept(&mut self, reply: cpl::PassAcceptRpl, env: &mut Env) -> Checked {
        let &mut Connection { conn, flow, state, .. } = self.connections.get(reply.tid)?;
        if state != State::Offered {
            return Err(Refusal::wrong_state(format_args!(
                "tid {} has no SYN to answer: it is {state:?}",
                reply.tid
            )));
        }
        let (hop, options, queue) = self.path(flow, (reply.opt0, reply.opt2, reply.iss))?;
        self.engine.accept(conn, hop, options, env.now);
        let connection = self.connections.get(reply.tid)?;
        (connection.state, connection.queue) = (State::Accepting, queue);
        self.tell_untold(reply.tid);
        Ok(())
    }

    pub(super) fn flow_ready(&mut self, tid: Tid) -> Checked {
        let connection = self.connections.get(tid)?;
        if connection.state == State::Announced {
            connection.state = State::Open;
            self.tell_untold(tid);
        }
        Ok(())
    }

    pub(super) fn send_stream(&mut self, bytes: &[u8]) -> Checked {
        let OfldTxData { flowid: tid, plen } = parse(bytes)?;
        let data = &bytes[OfldTxData::SIZE..];
        let connection = self.connections.get(tid)?;
        connection.require_established(tid)?;
        self.engine
            .send_startup(connection.conn, data[..within("plen", plen, 1..=data.len())?].to_vec());
        Ok(())
    }

    fn close(&mut self, tid: Tid, now: Time) -> Checked {
        let connection = self.connections.get(tid)?;
        connection.require_established(tid)?;
        (connection.closing, connection.since) = (true, now);
        let conn = connection.conn;
        self.stop_qp(tid);
        self.engine.close(conn);
        Ok(())
    }

    fn abort(&mut self, cpl::AbortReq { tid, cmd }: cpl::AbortReq, env: &mut Env) -> Checked {
        let connection = self.connections.get(tid)?;
        (connection.state, connection.untold) = (State::Ended, None);
        self.engine.abort(connection.conn, cmd == cpl::ABORT_SEND_RST, env);
        self.ledger.mark_ended(tid);
        self.tell_after_completions(
            tid,
            Notice::event(cpl::ABORT_RPL_RSS, Status { tid, status: 0 }),
        );
        Ok(())
    }

    fn release(&mut self, tid: Tid, env: &mut Env) -> Checked {
        let conn = self.connections.get(tid)?.conn;
        self.stop_qp(tid);
        self.engine.release(conn, env);
        self.connections.table.swap_remove(&tid);
        self.connections.by_conn.swap_remove(&conn);
        Ok(())
    }

    pub(super) fn drop_connections(&mut self, env: &mut Env) {
        while let Some((&tid, _)) = self.connections.table.last() {
            let _ = self.release(tid, env);
        }
        self.connections
            .listeners
            .drain(..)
            .for_each(|(_, (address, _))| self.engine.unlisten(address));
    }
}

//! A QP's connection, from the connect to the one close that the driver must see.
//!
//! With none, a process hangs. With two, the kernel calls `BUG()`. The driver makes a close of its
//! own from a successful reply to an abort or a destroy, if it thought the QP ready when it sent
//! that verb. So the card leaves the close to the driver only when it is sure of that. Otherwise it
//! sends the event, waits until the driver has taken it, and fails the verb.

use super::abi::events::{self, ConnectResults, Plain};
use super::abi::verbs::{Connect, NO_CHANGE, QpDestroy, QpModify};
use super::abi::{limits, qp_state, result};
use super::commands::{Answer, Failure, OrResult, Outcome};
use super::outbox::{Outbox, Ticket};
use super::{Amso, Firmware};
use crate::refusal::{Refusal, parse, within};
use firmware::cm::{CloseReason, ConnectError, Event, Params};
use firmware::gate::Raw;
use firmware::layout::Layout;
use firmware::net::Flow;
use firmware::{ConnId, Env, QpId};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV4};

const MAX_ABANDONED: usize = 16;
const MAX_HELD_REPLIES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Idle,
    Connecting,
    /// The driver is owed a close.
    Up(Belief),
    /// It was closed in order. The driver calls that idle, and goes on taking requests.
    Closed,
    Error,
}

/// What the card knows of the driver's idea of an established QP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Belief {
    /// The connect's result is out. A verb that comes now may have been put together before it.
    Told(Ticket),
    /// It is ready once the driver has taken this reply to its accept.
    Accepted(Ticket),
    Ready,
    Unknown,
}

pub struct Connection {
    phase: Phase,
    /// The last connection that the QP had.
    pub conn: Option<ConnId>,
    ord: u32,
    ird: u32,
    /// The driver has at some time thought the QP ready, so any abort or destroy may be one that closes.
    was_ready: bool,
    /// No event may come before the reply to the accept.
    pub accepted: Ticket,
    pub last_event: Ticket,
    /// The driver has asked for an orderly close of this connection.
    closing: bool,
    /// Replies that wait for the close.
    pub held_replies: Vec<Raw>,
}

impl Connection {
    pub fn new(ord: u32, ird: u32) -> Connection {
        Connection {
            phase: Phase::Idle,
            conn: None,
            ord: ord.min(limits::READS),
            ird: ird.min(limits::READS),
            was_ready: false,
            accepted: Ticket::default(),
            last_event: Ticket::default(),
            closing: false,
            held_replies: Vec::new(),
        }
    }

    pub fn state(&self) -> u32 {
        match self.phase {
            Phase::Idle | Phase::Closed => qp_state::IDLE,
            Phase::Connecting => qp_state::CONNECTING,
            Phase::Up(_) => qp_state::RTS,
            Phase::Error => qp_state::ERROR,
        }
    }

    pub fn is_over(&self) -> bool {
        matches!(self.phase, Phase::Closed | Phase::Error)
    }

    pub fn is_attached(&self) -> bool {
        matches!(self.phase, Phase::Connecting | Phase::Up(_))
    }

    /// A post cannot overlap the QP's destruction, so later verbs are newer than the result.
    pub fn driver_posted(&mut self, outbox: &Outbox) {
        if matches!(self.phase, Phase::Up(Belief::Told(event)) if outbox.events.has_settled(event))
        {
            self.phase = Phase::Up(Belief::Ready);
        }
    }

    fn is_surely_ready(&self, outbox: &Outbox) -> bool {
        match self.phase {
            Phase::Up(Belief::Accepted(reply)) => outbox.replies.has_settled(reply),
            phase => phase == Phase::Up(Belief::Ready),
        }
    }

    pub fn lose_track(&mut self) {
        if let Phase::Up(belief) = &mut self.phase {
            *belief = Belief::Unknown;
        }
    }

    /// What a connect or an accept passes on. `data` begins with its private data.
    pub fn params(&self, data: &[u8], len: usize) -> Outcome<Params> {
        if !matches!(self.phase, Phase::Idle | Phase::Closed) {
            let why = Refusal::wrong_state("the QP is not idle");
            return Err(Failure(result::INVALID_QP_STATE, why));
        }
        within("private_data_length", len, 0..=limits::PRIVATE_DATA.min(data.len()))
            .or_result(result::INVALID_PRIV_DATA_LENGTH)?;
        Ok(Params { ord: self.ord, ird: self.ird, private_data: data[..len].to_vec() })
    }

    pub fn accept(&mut self, conn: ConnId, reply: Ticket) {
        (self.phase, self.was_ready) = (Phase::Up(Belief::Accepted(reply)), true);
        (self.conn, self.accepted, self.closing) = (Some(conn), reply, false);
    }
}

/// The card has only IPv4 addresses.
pub fn ipv4(address: SocketAddr) -> Ipv4Addr {
    if let IpAddr::V4(ip) = address.ip() { ip } else { Ipv4Addr::UNSPECIFIED }
}

fn result_of(error: ConnectError) -> u8 {
    match error {
        ConnectError::NoRoute => result::NET_UNREACHABLE,
        ConnectError::NoResources => result::NO_BUFS,
        ConnectError::Refused => result::CONN_REFUSED,
        ConnectError::TimedOut => result::CONN_TIMEDOUT,
        ConnectError::Rejected | ConnectError::Reset => result::CONN_RESET,
        ConnectError::Protocol => result::STACK_ERROR,
        ConnectError::Cancelled => result::CONN_ABORTED,
    }
}

impl Amso {
    pub(super) fn connect(&mut self, bytes: &[u8], env: &mut Env) -> Outcome {
        let request: Connect = parse(bytes)?;
        let (id, rnic) = (request.qp_handle, self.check_rnic(request.rnic_handle));
        let connection = &mut self.live_qp(id)?.connection;
        let data = &bytes[Connect::SIZE..];
        match rnic.and_then(|()| connection.params(data, request.private_data_length)) {
            Ok(params) => {
                (connection.phase, connection.closing) = (Phase::Connecting, false);
                let remote = SocketAddrV4::new(request.remote_addr, request.remote_port);
                self.cm.connect(id, remote, params, env);
                self.qps[&id].connection.conn = self.cm.conn_of(id);
                Ok(Answer::default())
            }
            Err(failure) => {
                connection.lose_track();
                self.connect_failed(id, failure.0);
                Err(failure)
            }
        }
    }

    fn connect_failed(&mut self, id: QpId, result: u8) {
        let qp_state = self.qps[&id].connection.state();
        let event = ConnectResults { result, qp_state, ..Layout::zero() };
        self.qp_event(id, events::ACTIVE_CONNECT_RESULTS, event.to_vec(), &[]);
    }

    fn connect_ended(
        &mut self,
        id: QpId,
        outcome: Result<(Flow, Vec<u8>), ConnectError>,
        env: &mut Env,
    ) {
        let Some(qp) = self.qps.get_mut(&id) else { return };
        let connection = &mut qp.connection;
        match outcome {
            _ if connection.phase != Phase::Connecting => {}
            Err(error) => {
                connection.phase = Phase::Idle;
                self.connect_failed(id, result_of(error));
            }
            // The event has no room for it.
            Ok((_, data)) if data.len() > limits::PRIVATE_DATA => {
                connection.phase = Phase::Error;
                self.cm.abort(id, env);
                self.connect_failed(id, result::INVALID_PRIV_DATA_LENGTH);
            }
            Ok((flow, data)) => {
                let event = ConnectResults {
                    qp_state: qp_state::RTS,
                    laddr: ipv4(flow.local),
                    raddr: ipv4(flow.remote),
                    lport: flow.local.port(),
                    rport: flow.remote.port(),
                    private_data_length: data.len(),
                    ..Layout::zero()
                };
                let bytes = [event.to_vec(), data].concat();
                self.qp_event(id, events::ACTIVE_CONNECT_RESULTS, bytes, &[]);
                let connection = &mut self.qps[&id].connection;
                connection.phase = Phase::Up(Belief::Told(connection.last_event));
                connection.was_ready = true;
            }
        }
    }

    /// Sends the close event, if one is owed.
    fn closed(&mut self, id: QpId, reason: CloseReason) {
        let is_up = |qp: &&mut super::qp::Qp| matches!(qp.connection.phase, Phase::Up(_));
        let Some(qp) = self.qps.get_mut(&id).filter(is_up) else { return };
        let (event, phase) = match reason {
            CloseReason::Orderly => (events::LLP_CLOSE_COMPLETE, Phase::Closed),
            CloseReason::Reset => (events::LLP_CONNECTION_RESET, Phase::Error),
            CloseReason::Lost => (events::LLP_CONNECTION_LOST, Phase::Error),
            CloseReason::Bad => (events::BAD_CLOSE, Phase::Error),
        };
        qp.connection.phase = phase;
        let body = Plain { qp_state: qp.connection.state(), ..Plain::zero() };
        self.qp_event(id, event, body.to_vec(), &[]);
        let connection = &mut self.qps[&id].connection;
        for reply in std::mem::take(&mut connection.held_replies) {
            self.outbox.reply(reply, connection.last_event);
        }
    }

    /// `rdma_disconnect` asks twice: first librdmacm, and then the kernel's CM, which from then on
    /// would not abort if the id were destroyed. The close event would drop the id's last
    /// reference, and `c2_ae_event` uses the id after that. So the second caller is kept waiting.
    fn disconnect(&mut self, id: QpId, env: &mut Env) -> Answer {
        self.cm.disconnect(id, env);
        let connection = &mut self.qps[&id].connection;
        if !std::mem::replace(&mut connection.closing, true) {
            return Answer::default();
        }
        let waits = matches!(connection.phase, Phase::Up(_))
            && connection.held_replies.len() < MAX_HELD_REPLIES;
        Answer {
            after: connection.last_event,
            awaits_close: waits.then_some(id),
            ..Answer::default()
        }
    }

    /// It is the only QP error that the driver passes on, so it stands for our own Terminates too.
    fn terminated(&mut self, id: QpId) {
        let Some(qp) = self.qps.get_mut(&id).filter(|qp| qp.connection.is_attached()) else {
            return;
        };
        qp.connection.lose_track();
        let body = Plain { qp_state: qp_state::TERMINATE, ..Plain::zero() };
        self.qp_event(id, events::TERMINATE_MESSAGE_RECEIVED, body.to_vec(), &[]);
    }

    pub(super) fn translate_events(&mut self, env: &mut Env) {
        while let Some(event) = self.cm.next_event() {
            match event {
                Event::Completion(completion) => self.complete(completion),
                Event::Connected { qp, result, .. } => self.connect_ended(qp, result, env),
                Event::Closed { qp, reason, .. } => self.closed(qp, reason),
                Event::ProtocolError { qp, .. } | Event::Terminated { qp, .. } => {
                    self.terminated(qp)
                }
                Event::Request { conn, listener, flow, private_data } => {
                    self.requested(listener, conn, flow, private_data, env)
                }
            }
        }
    }

    /// Ends whatever the QP has, for a verb whose successful reply the driver takes for a close
    /// if it thinks the QP ready. `refusal` is the result that keeps it from doing so.
    /// The QP's flushed requests are left among the connection manager's events.
    fn abort(&mut self, id: QpId, refusal: u8, env: &mut Env) -> Answer {
        let connection = &mut self.qps[&id].connection;
        let closes_itself = connection.is_surely_ready(&self.outbox);
        match connection.phase {
            Phase::Connecting => self.connect_ended(id, Err(ConnectError::Cancelled), env),
            Phase::Up(_) if !closes_itself => self.closed(id, CloseReason::Reset),
            _ => {}
        }
        self.cm.abort(id, env);
        let connection = &mut self.qps[&id].connection;
        connection.phase = Phase::Error;
        let result = if connection.was_ready && !closes_itself { refusal } else { result::OK };
        Answer { result, after: connection.last_event, ..Answer::default() }
    }

    /// Limits never fail: the driver drops a reference that it has not taken if they do.
    pub(super) fn modify_qp(&mut self, request: &QpModify, env: &mut Env) -> Outcome {
        self.check_rnic(request.rnic_handle)?;
        let id = request.qp_handle;
        let connection = &mut self.live_qp(id)?.connection;
        for (limit, new) in [(&mut connection.ord, request.ord), (&mut connection.ird, request.ird)]
        {
            if new != NO_CHANGE {
                *limit = new.min(limits::READS);
            }
        }
        if request.next_qp_state == qp_state::ERROR {
            return Ok(self.abort(id, result::CONN_RESET, env));
        }
        // The driver takes on whatever state its user asked for, even one that it sends as unchanged.
        connection.lose_track();
        match request.next_qp_state {
            qp_state::UNCHANGED => {}
            qp_state::RTS => connection.was_ready = true,
            qp_state::CLOSING | qp_state::TERMINATE => return Ok(self.disconnect(id, env)),
            qp_state::IDLE => {
                let answer = self.abort(id, result::OK, env);
                self.qps[&id].connection.phase = Phase::Idle;
                return Ok(answer);
            }
            state => {
                let why = format_args!("`next_qp_state` is {state:#x}, which cannot be asked for");
                return Err(Failure(result::INVALID_QP_STATE, Refusal::bad(why)));
            }
        }
        Ok(Answer::default())
    }

    pub(super) fn destroy_qp(&mut self, request: &QpDestroy, env: &mut Env) -> Outcome {
        self.check_rnic(request.rnic_handle)?;
        let (id, is_old) = (request.qp_handle, self.firmware == Firmware::Of2006);
        let connection = &mut self.live_qp(id)?.connection;
        if is_old && connection.phase == Phase::Connecting {
            // The hang of 2006: no result is sent, and `c2_free_qp` waits for it for ever.
            connection.phase = Phase::Idle;
            let conn = connection.conn;
            if let Some(conn) = conn.filter(|_| self.abandoned.len() < MAX_ABANDONED) {
                self.abandoned.push(format!(
                    "connect on QP {id} unanswered for ever: {}, and firmware `2006` destroyed the QP without a result",
                    self.cm.engine.explain(conn)
                ));
            }
        }
        let answer = self.abort(id, result::INVALID_QP, env);
        Ok(Answer { behind: self.drop_qp(id), ends: Some(id), ..answer })
    }
}

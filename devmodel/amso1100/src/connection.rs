//! A QP's connection, from the connect to the one close that the driver must see.
//!
//! With none, a process hangs. With two, the kernel calls `BUG()`. The driver makes a close of its
//! own from a successful reply to an abort or a destroy, if it thought the QP ready when it sent
//! that verb. So the card leaves the close to the driver only when it is sure of that. Otherwise it
//! sends the event, waits until the driver has taken it, and fails the verb.

use super::abi::events::{self, ConnectResults, Plain, ipv4_of};
use super::abi::verbs::{NO_CHANGE, QpCreate, QpModify};
use super::abi::{limits, qp_state, result};
use super::answer::{Answer, Failure, OrResult, Outcome};
use super::events::Source;
use super::outbox::{Outbox, Ticket};
use card::{
    CloseReason, Cm, CmParams, ConnId, ConnectError, Env, Fields, Flow, Layout, QpId, Raw, Refusal,
    within,
};
use std::net::SocketAddrV4;

const MAX_HELD_REPLIES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum ConnectionState {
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
    qp: QpId,
    source: Source,
    phase: ConnectionState,
    /// The last connection that the QP had.
    pub conn: Option<ConnId>,
    ord: u32,
    ird: u32,
    /// The most that those two can be.
    most_reads: u32,
    /// The driver has at some time thought the QP ready, so any abort or destroy may be one that closes.
    was_ready: bool,
    /// No event may come before the reply to the accept.
    accepted: Ticket,
    /// The driver has asked for an orderly close of this connection.
    closing: bool,
    /// Replies that wait for the close.
    pub held_replies: Vec<Raw>,
}

fn result_of(error: ConnectError) -> u8 {
    match error {
        ConnectError::NoRoute => result::NET_UNREACHABLE,
        ConnectError::NoResources => result::NO_BUFS,
        ConnectError::Refused => result::CONN_REFUSED,
        ConnectError::TimedOut => result::CONN_TIMEDOUT,
        ConnectError::Rejected | ConnectError::Reset => result::CONN_RESET,
        ConnectError::Cancelled => result::CONN_ABORTED,
        _ => result::STACK_ERROR,
    }
}

impl Connection {
    pub fn new(qp: QpId, request: &QpCreate, most_reads: u32) -> Connection {
        Connection {
            qp,
            source: Source::new(events::QP, qp.0, request.user_context),
            phase: ConnectionState::Idle,
            conn: None,
            ord: request.ord.min(most_reads),
            ird: request.ird.min(most_reads),
            most_reads,
            was_ready: false,
            accepted: Ticket::default(),
            closing: false,
            held_replies: Vec::new(),
        }
    }

    /// The driver's own pointer to the QP.
    pub fn context(&self) -> u64 {
        self.source.context
    }

    /// In the driver's numbers.
    pub fn state(&self) -> u32 {
        match self.phase {
            ConnectionState::Idle | ConnectionState::Closed => qp_state::IDLE,
            ConnectionState::Connecting => qp_state::CONNECTING,
            ConnectionState::Up(_) => qp_state::RTS,
            ConnectionState::Error => qp_state::ERROR,
        }
    }

    pub fn is_over(&self) -> bool {
        matches!(self.phase, ConnectionState::Closed | ConnectionState::Error)
    }

    pub fn is_attached(&self) -> bool {
        matches!(self.phase, ConnectionState::Connecting | ConnectionState::Up(_))
    }

    /// A post cannot overlap the QP's destruction, so later verbs are newer than the result.
    pub fn driver_posted(&mut self, outbox: &Outbox) {
        if matches!(self.phase, ConnectionState::Up(Belief::Told(event)) if outbox.events.has_settled(event))
        {
            self.phase = ConnectionState::Up(Belief::Ready);
        }
    }

    fn is_surely_ready(&self, outbox: &Outbox) -> bool {
        match self.phase {
            ConnectionState::Up(Belief::Accepted(reply)) => outbox.replies.has_settled(reply),
            phase => phase == ConnectionState::Up(Belief::Ready),
        }
    }

    /// The card can no longer tell whether the driver thinks the QP ready.
    pub fn lose_track(&mut self) {
        if let ConnectionState::Up(belief) = &mut self.phase {
            *belief = Belief::Unknown;
        }
    }

    /// What a connect or an accept passes on. `data` begins with its private data.
    pub fn params(&self, data: &[u8], len: usize) -> Outcome<CmParams> {
        if !matches!(self.phase, ConnectionState::Idle | ConnectionState::Closed) {
            let why = Refusal::wrong_state("the QP is not idle");
            return Err(Failure(result::INVALID_QP_STATE, why));
        }
        within("private_data_length", len, 0..=limits::PRIVATE_DATA.min(data.len()))
            .or_result(result::INVALID_PRIV_DATA_LENGTH)?;
        Ok(CmParams { ord: self.ord, ird: self.ird, private_data: data[..len].to_vec() })
    }

    /// Sends the driver the event `id` about this QP.
    pub fn tell(&mut self, id: u8, body: Vec<u8>, fields: &Fields, outbox: &mut Outbox) {
        let event = self.source.event(id, body, fields).on(self.conn);
        self.source.last_event = outbox.event(event, self.accepted);
    }

    pub fn accept(
        &mut self,
        conn: ConnId,
        params: &CmParams,
        cm: &mut Cm,
        outbox: &Outbox,
        env: &mut Env,
    ) -> Answer {
        if cm.accept(conn, self.qp, params, env).is_err() {
            return Answer::result(result::CONN_RESET);
        }
        self.accepted = outbox.next_reply();
        self.phase = ConnectionState::Up(Belief::Accepted(self.accepted));
        self.conn = Some(conn);
        self.was_ready = true;
        self.closing = false;
        Answer::default()
    }

    pub fn connect(&mut self, remote: SocketAddrV4, params: CmParams, cm: &mut Cm, env: &mut Env) {
        self.phase = ConnectionState::Connecting;
        self.closing = false;
        cm.connect(self.qp, remote, params, env);
        self.conn = cm.conn_of(self.qp);
    }

    /// The driver takes on the state in this event, even if the QP has an earlier connection.
    pub fn connect_failed(&mut self, result: u8, outbox: &mut Outbox) {
        self.lose_track();
        let event = ConnectResults { result, qp_state: self.state(), ..Layout::zero() };
        self.tell(events::ACTIVE_CONNECT_RESULTS, event.to_vec(), &[], outbox);
    }

    /// Sends the connect's result, if one is owed.
    pub fn connect_ended(
        &mut self,
        outcome: Result<(Flow, Vec<u8>), ConnectError>,
        cm: &mut Cm,
        outbox: &mut Outbox,
        env: &mut Env,
    ) {
        if self.phase != ConnectionState::Connecting {
            return;
        }
        match outcome {
            Err(error) => {
                self.phase = ConnectionState::Idle;
                self.connect_failed(result_of(error), outbox);
            }
            // The event has no room for it.
            Ok((_, data)) if data.len() > limits::PRIVATE_DATA => {
                self.phase = ConnectionState::Error;
                cm.abort(self.qp, env);
                self.connect_failed(result::INVALID_PRIV_DATA_LENGTH, outbox);
            }
            Ok((flow, data)) => {
                let event = ConnectResults {
                    qp_state: qp_state::RTS,
                    laddr: ipv4_of(flow.local),
                    raddr: ipv4_of(flow.remote),
                    lport: flow.local.port(),
                    rport: flow.remote.port(),
                    private_data_length: data.len(),
                    ..Layout::zero()
                };
                let body = [event.to_vec(), data].concat();
                self.tell(events::ACTIVE_CONNECT_RESULTS, body, &[], outbox);
                self.phase = ConnectionState::Up(Belief::Told(self.source.last_event));
                self.was_ready = true;
            }
        }
    }

    /// A connect in progress will get no result. Returns its connection.
    pub fn forget_connect(&mut self) -> Option<ConnId> {
        if self.phase != ConnectionState::Connecting {
            return None;
        }
        self.phase = ConnectionState::Idle;
        self.conn
    }

    /// Sends the close event, if one is owed.
    pub fn closed(&mut self, reason: CloseReason, outbox: &mut Outbox) {
        if !matches!(self.phase, ConnectionState::Up(_)) {
            return;
        }
        let event = match reason {
            CloseReason::Orderly => events::LLP_CLOSE_COMPLETE,
            CloseReason::Reset => events::LLP_CONNECTION_RESET,
            CloseReason::Lost => events::LLP_CONNECTION_LOST,
            _ => events::BAD_CLOSE,
        };
        self.phase = if reason == CloseReason::Orderly {
            ConnectionState::Closed
        } else {
            ConnectionState::Error
        };
        let body = Plain { qp_state: self.state(), ..Plain::zero() };
        self.tell(event, body.to_vec(), &[], outbox);
        for reply in self.held_replies.drain(..) {
            outbox.reply(reply, self.source.last_event);
        }
    }

    /// `rdma_disconnect` asks twice: first librdmacm, and then the kernel's CM, which from then on
    /// would not abort if the id were destroyed. The close event would drop the id's last
    /// reference, and `c2_ae_event` uses the id after that. So the second caller is kept waiting.
    fn disconnect(&mut self, cm: &mut Cm, env: &mut Env) -> Answer {
        cm.disconnect(self.qp, env);
        if !self.closing {
            self.closing = true;
            return Answer::default();
        }
        let mut answer = Answer { after: self.source.last_event, ..Answer::default() };
        if matches!(self.phase, ConnectionState::Up(_))
            && self.held_replies.len() < MAX_HELD_REPLIES
        {
            answer.awaits_close = Some(self.qp);
        }
        answer
    }

    /// It is the only QP error that the driver passes on, so it stands for our own Terminates too.
    pub fn terminated(&mut self, outbox: &mut Outbox) {
        if self.is_attached() {
            self.lose_track();
            let body = Plain { qp_state: qp_state::TERMINATE, ..Plain::zero() };
            self.tell(events::TERMINATE_MESSAGE_RECEIVED, body.to_vec(), &[], outbox);
        }
    }

    /// Ends whatever the QP has, for a verb whose successful reply the driver takes for a close
    /// if it thinks the QP ready. `failure` is the result that keeps it from doing so.
    /// The QP's flushed requests are left among the connection manager's events.
    pub fn abort(
        &mut self,
        failure: u8,
        cm: &mut Cm,
        outbox: &mut Outbox,
        env: &mut Env,
    ) -> Answer {
        let closes_itself = self.is_surely_ready(outbox);
        match self.phase {
            ConnectionState::Connecting => {
                self.connect_ended(Err(ConnectError::Cancelled), cm, outbox, env)
            }
            ConnectionState::Up(_) if !closes_itself => self.closed(CloseReason::Reset, outbox),
            _ => {}
        }
        cm.abort(self.qp, env);
        self.phase = ConnectionState::Error;
        let result = if self.was_ready && !closes_itself { failure } else { result::OK };
        Answer { result, after: self.source.last_event, ..Answer::default() }
    }

    /// Limits never fail: the driver drops a reference that it has not taken if they do.
    pub fn modify(
        &mut self,
        request: &QpModify,
        cm: &mut Cm,
        outbox: &mut Outbox,
        env: &mut Env,
    ) -> Outcome {
        if request.ord != NO_CHANGE {
            self.ord = request.ord.min(self.most_reads);
        }
        if request.ird != NO_CHANGE {
            self.ird = request.ird.min(self.most_reads);
        }
        if request.next_qp_state == qp_state::ERROR {
            return Ok(self.abort(result::CONN_RESET, cm, outbox, env));
        }
        // The driver takes on whatever state its user asked for, even one that it sends as unchanged.
        self.lose_track();
        match request.next_qp_state {
            qp_state::UNCHANGED => {}
            qp_state::RTS => self.was_ready = true,
            qp_state::CLOSING | qp_state::TERMINATE => return Ok(self.disconnect(cm, env)),
            qp_state::IDLE => {
                let answer = self.abort(result::OK, cm, outbox, env);
                self.phase = ConnectionState::Idle;
                return Ok(answer);
            }
            state => {
                let why = format_args!("`next_qp_state` is {state:#x}, which cannot be asked for");
                return Err(Failure(result::INVALID_QP_STATE, Refusal::bad(why)));
            }
        }
        Ok(Answer::default())
    }
}

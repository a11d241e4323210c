//! What the connection manager does about each of the engine's events.

use super::negotiate::conclude;
use super::{CloseReason, Cm, CmEvent, ConnectError, Endpoint, EndpointState};
use crate::gate::Note;
use crate::intervention::TerminateCode;
use crate::iwarp::engine::EngineEvent;
use crate::iwarp::mpa::{BadStartup, REPLY_KEY, REQUEST_KEY, Startup};
use crate::iwarp::tcp::TcpError;
use crate::iwarp::terminate::Site;
use crate::{ConnId, Env};
use std::fmt;

/// One direction of a connection.
enum Half {
    Ours,
    Theirs,
}

/// Why the peer's start-up frame ends the connection.
enum Unacceptable {
    Malformed(BadStartup),
    ListenerGone,
    NewRequest,
    NewReply,
}

impl fmt::Display for Unacceptable {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Unacceptable::Malformed(why) => why.fmt(f),
            Unacceptable::ListenerGone => f.write_str("its listener is gone"),
            Unacceptable::NewRequest => f.write_str("its revision is too new"),
            Unacceptable::NewReply => f.write_str("its revision is newer than the request's"),
        }
    }
}

impl Cm {
    pub(super) fn react(&mut self, env: &mut Env) {
        while let Some(event) = self.engine.next_event() {
            self.react_to(event, env);
        }
    }

    fn react_to(&mut self, event: EngineEvent, env: &mut Env) {
        match event {
            EngineEvent::Completion(completion) => {
                self.events.push_back(CmEvent::Completion(completion))
            }
            EngineEvent::Syn { conn, listener, flow, hop, .. } => {
                let options = self.tcp_options(flow);
                self.engine.accept(conn, hop, options, env.now);
                let endpoint = Endpoint::new(EndpointState::Accepting, flow, env.now);
                self.endpoints.insert(conn, Endpoint { listener: Some(listener), ..endpoint });
            }
            EngineEvent::Established { conn, .. } => self.established(conn, env),
            EngineEvent::Startup { conn, bytes } => self.startup_bytes(conn, &bytes, env),
            EngineEvent::StartupAcked { .. } | EngineEvent::Partial { .. } => {}
            EngineEvent::PeerClosed { conn } => self.half_closed(conn, Half::Theirs, env),
            EngineEvent::FinAcked { conn } => self.half_closed(conn, Half::Ours, env),
            EngineEvent::Failed { conn, error } => match error {
                TcpError::Refused => self.end(conn, ConnectError::Refused, CloseReason::Reset, env),
                TcpError::Reset => self.end(conn, ConnectError::Reset, CloseReason::Reset, env),
                TcpError::TimedOut => self.lost(conn, env),
            },
            EngineEvent::ProtocolError { conn, qp, error, .. }
                if self.endpoints.contains_key(&conn) =>
            {
                self.events.push_back(CmEvent::ProtocolError { qp, error });
                self.engine.terminate(conn, error.code());
                self.close_badly(conn, env);
            }
            EngineEvent::ProtocolError { .. } => {}
            EngineEvent::Terminated { conn, code, .. } => self.terminated(conn, code, env),
        }
    }

    fn established(&mut self, conn: ConnId, env: &mut Env) {
        if let Some(EndpointState::Connecting(params)) = self.state_of(conn) {
            let params = params.clone();
            self.engine.send_startup(conn, self.offer.request(&params).emit(REQUEST_KEY));
            self.enter(conn, EndpointState::AwaitingReply(params, Vec::new()), env);
        } else {
            self.enter(conn, EndpointState::AwaitingRequest(Vec::new()), env);
        }
    }

    /// The peer may be silent because it has another Ethernet address now.
    fn lost(&mut self, conn: ConnId, env: &mut Env) {
        if let Some(endpoint) = self.endpoints.get(&conn) {
            self.engine.forget_neighbour(endpoint.flow.remote.ip());
        }
        self.end(conn, ConnectError::TimedOut, CloseReason::Lost, env);
    }

    fn terminated(&mut self, conn: ConnId, code: TerminateCode, env: &mut Env) {
        if let Some(qp) = self.endpoints.get(&conn).and_then(|endpoint| endpoint.qp) {
            self.events.push_back(CmEvent::Terminated { qp, code });
            self.close_badly(conn, env);
        }
    }

    fn close_badly(&mut self, conn: ConnId, env: &mut Env) {
        match &mut self.endpoints[&conn].state {
            EndpointState::Closing { reason, .. } => *reason = CloseReason::Bad,
            _ => self.begin_close(conn, CloseReason::Bad, env),
        }
    }

    fn startup_bytes(&mut self, conn: ConnId, bytes: &[u8], env: &mut Env) {
        let (received, key) =
            match self.endpoints.get_mut(&conn).map(|endpoint| &mut endpoint.state) {
                Some(EndpointState::AwaitingReply(_, received)) => (received, REPLY_KEY),
                Some(EndpointState::AwaitingRequest(received)) => (received, REQUEST_KEY),
                _ => return,
            };
        received.extend_from_slice(bytes);
        let outcome = match Startup::parse(received, key) {
            Ok(None) => Ok(()),
            Ok(Some(reply)) if key == REPLY_KEY => self.replied(conn, reply, env),
            Ok(Some(request)) => self.requested(conn, request, env),
            Err(why) => Err(Unacceptable::Malformed(why)),
        };
        if let Err(why) = outcome {
            env.gate.note(
                Note::State,
                Some(conn),
                format_args!("the peer's MPA frame is refused: {why}"),
            );
            self.end(conn, ConnectError::Protocol, CloseReason::Bad, env);
        }
    }

    /// A refusal resets the connection, which is what makes iw_cxgb4 try an older revision.
    fn requested(
        &mut self,
        conn: ConnId,
        request: Startup,
        env: &mut Env,
    ) -> Result<(), Unacceptable> {
        let Endpoint { flow, listener, .. } = self.endpoints[&conn];
        let listener = listener
            .filter(|id| self.listeners.contains_key(id))
            .ok_or(Unacceptable::ListenerGone)?;
        if !self.offer.can_answer(&request) {
            return Err(Unacceptable::NewRequest);
        }
        self.events.push_back(CmEvent::Request {
            conn,
            listener,
            flow,
            private_data: request.private_data.clone(),
        });
        self.enter(conn, EndpointState::AwaitingAccept(request), env);
        Ok(())
    }

    fn replied(&mut self, conn: ConnId, reply: Startup, env: &mut Env) -> Result<(), Unacceptable> {
        let Endpoint { state: EndpointState::AwaitingReply(params, _), flow, qp: Some(qp), .. } =
            &self.endpoints[&conn]
        else {
            return Ok(());
        };
        let (flow, qp) = (*flow, *qp);
        let request = self.offer.request(params);
        let (options, objection) = conclude(&request, &reply, params);
        if reply.reject {
            self.give_up_politely(conn, ConnectError::Rejected, env);
        } else if reply.revision > request.revision.max(1) {
            return Err(Unacceptable::NewReply);
        } else if self.engine.start_rdma(conn, qp, &options, env).is_err() {
            self.fail_connect(conn, ConnectError::Reset, env);
        } else if let Some(cause) = objection {
            self.engine.terminate(conn, Site::Stream.error(cause).code());
            self.engine.stop_rdma(conn);
            self.give_up_politely(conn, ConnectError::Protocol, env);
        } else {
            self.enter(conn, EndpointState::Established, env);
            self.events.push_back(CmEvent::Connected {
                qp,
                conn: Some(conn),
                result: Ok((flow, reply.private_data)),
            });
        }
        Ok(())
    }

    /// Fails a connect at once, and closes its connection in order.
    fn give_up_politely(&mut self, conn: ConnId, error: ConnectError, env: &mut Env) {
        self.report_failure(conn, error);
        self.begin_close(conn, CloseReason::Orderly, env);
    }

    pub(super) fn fail_connect(&mut self, conn: ConnId, error: ConnectError, env: &mut Env) {
        self.report_failure(conn, error);
        self.forget(conn, env);
    }

    fn report_failure(&mut self, conn: ConnId, error: ConnectError) {
        if let Some(qp) = self.endpoints[&conn].qp.take() {
            self.by_qp.swap_remove(&qp);
            self.events.push_back(CmEvent::Connected { qp, conn: Some(conn), result: Err(error) });
        }
    }

    /// One direction has ended. The connection does once both have.
    fn half_closed(&mut self, conn: ConnId, half: Half, env: &mut Env) {
        match self.state_of(conn) {
            None => return,
            Some(EndpointState::Closing { .. }) => {}
            Some(_) if self.is_connecting(conn) => {
                self.give_up_politely(conn, ConnectError::Reset, env)
            }
            Some(_) => self.begin_close(conn, CloseReason::Orderly, env),
        }
        let EndpointState::Closing { peer_closed, fin_acked, reason } =
            &mut self.endpoints[&conn].state
        else {
            return;
        };
        match half {
            Half::Theirs => *peer_closed = true,
            Half::Ours => *fin_acked = true,
        }
        if *peer_closed && *fin_acked {
            let reason = *reason;
            self.end(conn, ConnectError::Reset, reason, env);
        }
    }

    /// Ends a connection in any state, with the event that its QP is owed.
    pub(super) fn end(
        &mut self,
        conn: ConnId,
        error: ConnectError,
        reason: CloseReason,
        env: &mut Env,
    ) {
        let Some(qp) = self.endpoints.get(&conn).map(|endpoint| endpoint.qp) else { return };
        if self.is_connecting(conn) {
            return self.fail_connect(conn, error, env);
        }
        self.forget(conn, env);
        if let Some(qp) = qp {
            self.flush(qp);
            self.events.push_back(CmEvent::Closed { qp, conn, reason });
        }
    }
}

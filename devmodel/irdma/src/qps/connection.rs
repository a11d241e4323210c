//! A QP's states: how the driver moves it, and what the card tells of its connection.
//!
//! The driver learns of each change by an event, which its next command may cross. So a move that
//! no longer suits the QP's state changes nothing, and is no error.

use super::ieq::Partial;
use super::qp::Qp;
use super::{Qps, errors, find, hand_over};
use crate::abi::control::{self, QpContext, error, state};
use crate::abi::events::{Aeqe, code, tcp};
use crate::aeq::Aeq;
use crate::control::Outcome;
use crate::cqs::Cqs;
use crate::ledger::{Ledger, Resource};
use card::{
    Checked, CompletionStatus, ConnId, Engine, EngineEvent, Env, Layout, Op, Refusal, TcpError,
    parse,
};

impl Qp {
    fn tell(&self, code: u16, aeq: &mut Aeq) {
        aeq.post(self.event(code), self.conn());
    }

    fn has_ended(&self) -> bool {
        matches!(self.tcp, tcp::NONE | tcp::CLOSED | tcp::TIME_WAIT)
    }

    fn send_fin(&mut self, conn: ConnId, engine: &mut Engine) {
        engine.close(conn);
        self.tcp = match self.tcp {
            tcp::ESTABLISHED => tcp::FIN_WAIT_1,
            tcp::CLOSE_WAIT => tcp::LAST_ACK,
            other => other,
        };
    }

    /// Sends the Terminate that the driver has built. Its command has too few bits for the length.
    fn send_terminate(&self, aeq: &mut Aeq, engine: &mut Engine, env: &mut Env) {
        let Some(connection) = &self.connection else { return };
        let mut bytes = [0; Engine::MAX_TERMINATE];
        env.read(connection.q2, &mut bytes, "a QP's error buffer");
        engine.terminate_with(connection.id, &bytes);
        self.tell(code::TERMINATE_SENT, aeq);
    }

    /// A move to closing, terminate or error, while TCP is open.
    fn wind_down(
        &mut self,
        conn: ConnId,
        command: &control::Qp,
        aeq: &mut Aeq,
        engine: &mut Engine,
        env: &mut Env,
    ) {
        match (self.state, command.state) {
            (state::RTS, state::CLOSING) => {
                self.state = state::CLOSING;
                self.send_fin(conn, engine);
            }
            (state::RTS | state::CLOSING | state::TERMINATE, state::TERMINATE) => {
                self.state = state::TERMINATE;
                if command.terminate & control::NO_TERMINATE == 0 {
                    self.send_terminate(aeq, engine, env);
                }
                engine.stop_rdma(conn);
                if command.terminate & control::NO_FIN == 0 {
                    self.send_fin(conn, engine);
                }
            }
            (_, state::ERROR) => {
                self.state = state::ERROR;
                // Without a reset TCP goes on, so that a close under way can finish.
                engine.stop_rdma(conn);
                if command.reset {
                    self.tcp = tcp::CLOSED;
                    self.tell(code::RESET_SENT, aeq);
                }
            }
            _ => {}
        }
    }

    /// One direction has closed, which moves TCP to the state `next`.
    fn half_closed(&mut self, next: u8, aeq: &mut Aeq) {
        self.tcp = next;
        match self.state {
            // Here the driver has let go of the connection, and a FIN's event would find none.
            state::ERROR => {}
            state::RTS if next == tcp::CLOSE_WAIT => self.tell(code::FIN_RECEIVED, aeq),
            _ if self.has_ended() => {
                self.state = if self.state == state::CLOSING { state::IDLE } else { state::ERROR };
                self.tell(code::CLOSE_COMPLETE, aeq);
            }
            _ => {}
        }
    }

    fn react(&mut self, event: EngineEvent, aeq: &mut Aeq, engine: &Engine, env: &mut Env) {
        match (event, self.tcp) {
            (EngineEvent::PeerClosed { .. }, tcp::ESTABLISHED) => {
                self.half_closed(tcp::CLOSE_WAIT, aeq)
            }
            (EngineEvent::PeerClosed { .. }, tcp::FIN_WAIT_1) => {
                self.half_closed(tcp::CLOSING, aeq)
            }
            (EngineEvent::FinAcked { .. }, tcp::FIN_WAIT_1) => {
                self.half_closed(tcp::FIN_WAIT_2, aeq)
            }
            (EngineEvent::FinAcked { .. }, tcp::LAST_ACK) => self.half_closed(tcp::CLOSED, aeq),
            (EngineEvent::PeerClosed { .. }, tcp::FIN_WAIT_2)
            | (EngineEvent::FinAcked { .. }, tcp::CLOSING) => self.half_closed(tcp::TIME_WAIT, aeq),
            (EngineEvent::Failed { .. }, _) if self.state == state::ERROR => self.tcp = tcp::CLOSED,
            // The driver takes this for an error of the QP's, and ends the connection itself.
            (EngineEvent::Failed { error: TcpError::TimedOut, .. }, _) => {
                self.tell(code::TOO_MANY_RETRIES, aeq)
            }
            (EngineEvent::Failed { .. }, _) => {
                (self.state, self.tcp) = (state::ERROR, tcp::CLOSED);
                self.tell(code::CONNECTION_RESET, aeq);
            }
            (EngineEvent::ProtocolError { error, quote, .. }, _) => {
                let request = self.last_failure.take();
                let q2_written = errors::show_culprit(self, quote, engine, env);
                let event = Aeqe { q2_written, ..errors::event(self, error, request) };
                aeq.post(event, self.conn());
            }
            (EngineEvent::Terminated { quote, .. }, _) => {
                self.state = state::TERMINATE;
                let q2_written = errors::show_culprit(self, quote, engine, env);
                aeq.post(Aeqe { q2_written, ..self.event(code::TERMINATE_RECEIVED) }, self.conn());
            }
            _ => {}
        }
    }
}

impl Qps {
    pub fn modify(
        &mut self,
        command: &control::Qp,
        aeq: &mut Aeq,
        ledger: &mut Ledger,
        engine: &mut Engine,
        env: &mut Env,
    ) -> Checked<Outcome> {
        let qp = find(&mut self.qps, command.qp)?;
        match (command.state, qp.conn()) {
            _ if qp.carries_frames => {
                return Err(Refusal::wrong_state(format_args!("QP {} has no states", qp.id)));
            }
            (state::RTS, None) => return self.start(command, aeq, ledger, engine, env),
            (state::CLOSING | state::TERMINATE | state::ERROR, Some(conn)) if !qp.has_ended() => {
                qp.wind_down(conn, command, aeq, engine, env);
                self.release_if_ended(conn, engine, env);
            }
            (state::ERROR, _) => qp.state = state::ERROR,
            (state::IDLE | state::RTS | state::CLOSING | state::TERMINATE, _) => {}
            (other, _) => return Err(Refusal::bad(format_args!("`state` is {other}"))),
        }
        Ok(Outcome::Done(0))
    }

    /// A program can ask for RTS with no connection, and fail its QP while the driver connects it.
    fn start(
        &mut self,
        command: &control::Qp,
        aeq: &mut Aeq,
        ledger: &mut Ledger,
        engine: &mut Engine,
        env: &mut Env,
    ) -> Checked<Outcome> {
        let qp = find(&mut self.qps, command.qp)?;
        let mut bytes = [0; QpContext::SIZE];
        Refusal::unless_read(command.context, &mut bytes, "a QP's context", env)?;
        let context: QpContext = parse(&bytes)?;
        if context.tcp_state != tcp::ESTABLISHED {
            return Ok(Outcome::Failed(error::INVALID_STATE));
        }
        if let Err(refusal) = hand_over::check(&context, &bytes) {
            refusal.report("command.modify-qp", env);
        }
        // The driver leaves the steering entry to the card, whatever becomes of the command.
        let flow = hand_over::flow(&context);
        ledger.remove(Resource::steering(flow));
        let mac = self.neighbours.get(&context.arp_index).copied();
        if qp.state != state::IDLE
            || !qp.hand_over(&context, mac.unwrap_or_default(), engine, env)?
        {
            engine.unsteer(flow, env);
            return Ok(Outcome::Failed(error::INVALID_STATE));
        }
        if mac.is_none() {
            qp.tell(code::INVALID_ARP_ENTRY, aeq);
        }
        self.by_conn.extend(qp.conn().map(|conn| (conn, command.qp)));
        self.wake(command.qp);
        Ok(Outcome::Done(0))
    }

    /// Gives the engine a connection back that is over. That resets one which is still open.
    fn release_if_ended(&mut self, conn: ConnId, engine: &mut Engine, env: &mut Env) {
        if self.on(conn).is_some_and(Qp::has_ended) {
            self.by_conn.swap_remove(&conn);
            engine.release(conn, env);
        }
    }

    /// Tells the driver what the engine reports.
    pub fn translate(
        &mut self,
        event: EngineEvent,
        cqs: &mut Cqs,
        aeq: &mut Aeq,
        engine: &mut Engine,
        env: &mut Env,
    ) {
        let conn = match event {
            EngineEvent::Completion(completion) => {
                if let Some(qp) = self.qps.get_mut(&completion.qp) {
                    if completion.op == Op::Nop && completion.status == CompletionStatus::Done {
                        qp.tell(code::ESTABLISHED, aeq);
                    }
                    qp.complete(completion, cqs);
                }
                return;
            }
            EngineEvent::Partial { conn, first, offset, bytes } => {
                return self.partials.push_back(Partial { conn, first, offset, bytes });
            }
            EngineEvent::PeerClosed { conn }
            | EngineEvent::FinAcked { conn }
            | EngineEvent::Failed { conn, .. }
            | EngineEvent::ProtocolError { conn, .. }
            | EngineEvent::Terminated { conn, .. } => conn,
            _ => return,
        };
        if let Some(qp) = self.by_conn.get(&conn).and_then(|id| self.qps.get_mut(id)) {
            qp.react(event, aeq, engine, env);
            self.release_if_ended(conn, engine, env);
        }
    }
}

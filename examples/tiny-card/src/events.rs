//! Tells the driver what has become of its connections and its requests.

use crate::abi::{self, Connection, kind, op, result};
use crate::rnic::{QpState, Rnic};
use card::{
    CloseReason, CmEvent, Completion, CompletionStatus, ConnId, ConnectError, Env, Layout, Op,
    QpId, VerbsError,
};
use std::net::{Ipv4Addr, SocketAddr};

fn ipv4_of(end: SocketAddr) -> Ipv4Addr {
    if let SocketAddr::V4(end) = end { *end.ip() } else { Ipv4Addr::UNSPECIFIED }
}

impl Rnic {
    pub fn translate_events(&mut self, env: &mut Env) {
        while let Some(event) = self.cm.next_event() {
            match event {
                CmEvent::Completion(completion) => self.complete(completion),
                CmEvent::Request { conn, private_data, .. }
                    if !self.has_room() || private_data.len() > abi::MAX_PRIVATE_DATA =>
                {
                    self.cm.reject(conn, Vec::new(), env)
                }
                CmEvent::Request { conn, listener, flow, private_data } => {
                    let request = Connection {
                        listener,
                        request: conn,
                        own_address: ipv4_of(flow.local),
                        peer_address: ipv4_of(flow.remote),
                        own_port: flow.local.port(),
                        peer_port: flow.remote.port(),
                        ..Connection::zero()
                    };
                    self.tell(op::REQUEST, request, &private_data, Some(conn));
                }
                CmEvent::Connected { qp, conn, result: Ok((_, data)) } => {
                    self.connected(qp, result::OK, &data, conn)
                }
                CmEvent::Connected { qp, conn, result: Err(error) } => {
                    let result = match error {
                        ConnectError::Refused => result::REFUSED,
                        ConnectError::Rejected => result::REJECTED,
                        ConnectError::TimedOut => result::TIMED_OUT,
                        _ => result::RESET,
                    };
                    self.connected(qp, result, &[], conn);
                }
                CmEvent::Closed { qp, conn, reason } => {
                    let result =
                        if reason == CloseReason::Orderly { result::OK } else { result::RESET };
                    self.closed(qp, result, Some(conn));
                }
                CmEvent::ProtocolError { qp, .. } | CmEvent::Terminated { qp, .. } => {
                    self.tell(op::QP_ERROR, abi::Qp { qp }, &[], self.cm.conn_of(qp))
                }
                // A later rnicsim may have more to say.
                _ => {}
            }
        }
    }

    pub fn connected(&mut self, qp: QpId, result: u8, data: &[u8], conn: Option<ConnId>) {
        self.qps[&qp] = if result == result::OK { QpState::Connected } else { QpState::Idle };
        let data = &data[..data.len().min(abi::MAX_PRIVATE_DATA)];
        self.tell(op::CONNECTED, Connection { result, qp, ..Connection::zero() }, data, conn);
    }

    /// Only a QP that was connected gets the event, and only once.
    pub fn closed(&mut self, qp: QpId, result: u8, conn: Option<ConnId>) {
        if std::mem::replace(&mut self.qps[&qp], QpState::Closed) == QpState::Connected {
            self.tell(op::CLOSED, Connection { result, qp, ..Connection::zero() }, &[], conn);
        }
    }

    fn complete(
        &mut self,
        Completion { qp, id, op, status, signalled, len: size, .. }: Completion,
    ) {
        let (kind, solicited) = match op {
            Op::Receive { solicited, .. } => (kind::RECEIVE, solicited),
            Op::Write => (kind::WRITE, false),
            Op::Read { .. } => (kind::READ, false),
            _ => (kind::SEND, false),
        };
        let result = match status {
            CompletionStatus::Done => result::OK,
            CompletionStatus::Flushed => result::FLUSHED,
            CompletionStatus::Failed(VerbsError::TooLong) => result::TOO_LONG,
            CompletionStatus::Failed(_) => result::INVALID,
        };
        let done = abi::Work { result, qp, kind, signalled, solicited, id, size, ..Layout::zero() };
        self.tell(op::COMPLETION, done, &[], self.cm.conn_of(qp));
    }
}

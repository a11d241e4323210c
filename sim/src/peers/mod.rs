//! Built-in peers: rdma-core's example programs, on the same firmware as the cards.

mod cm;
mod rping;
mod ucmatose;
mod verbs;

pub use rping::MAX_PING_SIZE;

use crate::ids::NodeId;
use crate::io::{Output, Outside};
use crate::node::Node;
use crate::spec::{PeerKind, PeerSpec};
use card::Settings;
use cm::Cm;
use firmware::iwarp::cm::{CmEvent, CmParams};
use firmware::net::Frame;
use firmware::state::NodeState;
use firmware::time::Time;
use firmware::transport::Transport;
use firmware::verbs::{Completion, CompletionStatus};
use firmware::{Env, Map, QpId};
use std::net::SocketAddrV4;
use verbs::{Endpoint, Heap};

/// The most connections that a client may open.
pub const MAX_CONNECTIONS: u32 = 4096;
/// Lines kept of a server's output.
const MAX_SERVER_LINES: usize = 1000;

/// One side of one connection.
trait Conversation {
    /// A request has completed well.
    fn completed(&mut self, completion: Completion, verbs: &mut Endpoint) -> Next;
    fn established(&mut self, verbs: &mut Endpoint);
    /// Whether it got to its end.
    fn is_done(&self) -> bool;
}

/// What a conversation wants after a completion.
enum Next {
    GoOn,
    Disconnect,
}

/// Whether a client has made its connects.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Launch {
    NotAsked,
    /// It connects in its next poll.
    Due,
    Done,
}

/// A node that runs one of the programs by itself.
pub struct Peer {
    spec: PeerSpec,
    cm: Cm,
    heap: Heap,
    conversations: Map<QpId, Box<dyn Conversation>>,
    last_qp: u32,
    launch: Launch,
    printed: String,
    lines: usize,
    /// The worst status of a client's connections that have ended.
    status: i32,
    exit: Option<i32>,
}

impl Peer {
    /// A server listens at once; a client waits for [`Peer::start`].
    pub fn new(spec: PeerSpec, speaks_roce: bool, settings: &Settings) -> Peer {
        let listens = !matches!(spec.kind, PeerKind::RpingClient | PeerKind::Idle);
        let cm = Cm::new(speaks_roce, settings, spec.address, listens.then_some(spec.port));
        Peer {
            spec,
            cm,
            heap: Heap::default(),
            conversations: Map::default(),
            // RoCEv2's first QPs are for management.
            last_qp: if speaks_roce { 0xf } else { 0 },
            launch: Launch::NotAsked,
            printed: String::new(),
            lines: 0,
            status: 0,
            exit: None,
        }
    }

    /// The mark that a client starts at.
    pub fn waits_for(&self) -> Option<&str> {
        self.spec.after.as_deref()
    }

    /// Returns whether this is a client that had not started.
    pub fn start(&mut self) -> bool {
        if self.is_client() && self.launch == Launch::NotAsked {
            self.launch = Launch::Due;
        }
        self.launch == Launch::Due
    }

    /// Hands on what it has printed, and its exit status.
    pub fn report(&mut self, node: NodeId, now: Time, outside: &mut dyn Outside) {
        if !self.printed.is_empty() {
            outside.output(now, Output::Print { node, text: &std::mem::take(&mut self.printed) });
        }
        if let Some(status) = self.exit.take() {
            outside.output(now, Output::Exit { node, status });
        }
    }

    fn is_client(&self) -> bool {
        self.spec.kind == PeerKind::RpingClient
    }

    /// Whether a server has had more to say than it has printed.
    pub fn is_output_cut(&self) -> bool {
        !self.is_client() && self.lines > MAX_SERVER_LINES
    }

    fn say(&mut self, line: std::fmt::Arguments) {
        self.lines += 1;
        if self.is_client() || self.lines <= MAX_SERVER_LINES {
            self.printed += &format!("{line}\n");
        }
    }

    fn params(&self) -> CmParams {
        CmParams { ord: 1, ird: 16, private_data: self.spec.private_data.clone() }
    }

    fn show_private_data(&mut self, bytes: &[u8]) {
        if !bytes.is_empty() {
            self.say(format_args!("private data: {}", bytes.escape_ascii()));
        }
    }

    /// A connection has ended. A client exits with its last.
    fn ended(&mut self, status: i32) {
        self.status = self.status.max(status);
        if self.is_client() && self.conversations.is_empty() {
            self.exit = Some(self.status);
        }
    }

    /// Makes a QP, and begins this peer's program on it.
    fn open(&mut self) -> QpId {
        self.last_qp = self.last_qp.wrapping_add(1);
        let qp = QpId(self.last_qp);
        let verbs = &mut Endpoint::new(self.cm.transport(), &mut self.heap, qp, &mut self.printed);
        verbs.create_qp();
        let conversation: Box<dyn Conversation> = match self.spec.kind {
            PeerKind::RpingClient => {
                Box::new(rping::Client::new(self.spec.count, self.spec.size, verbs))
            }
            PeerKind::UcmatoseServer => Box::new(ucmatose::Server::new(verbs)),
            _ => Box::new(rping::Server::new(verbs)),
        };
        self.conversations.insert(qp, conversation);
        qp
    }

    /// Destroys a QP, and says whether its conversation got to its end.
    fn close(&mut self, qp: QpId) -> bool {
        Endpoint::new(self.cm.transport(), &mut self.heap, qp, &mut self.printed).destroy_qp();
        self.conversations.swap_remove(&qp).is_some_and(|conversation| conversation.is_done())
    }

    fn established(&mut self, qp: QpId) {
        if let Some(conversation) = self.conversations.get_mut(&qp) {
            conversation.established(&mut Endpoint::new(
                self.cm.transport(),
                &mut self.heap,
                qp,
                &mut self.printed,
            ));
        }
    }

    fn completed(&mut self, completion: Completion, env: &mut Env) {
        let qp = completion.qp;
        let Some(conversation) = self.conversations.get_mut(&qp) else { return };
        let verbs = &mut Endpoint::new(self.cm.transport(), &mut self.heap, qp, &mut self.printed);
        match conversation.completed(completion, verbs) {
            Next::GoOn => {}
            Next::Disconnect => self.cm.disconnect(qp, env),
        }
    }

    /// Runs `act` on the connection manager, with this peer's own memory.
    fn with_cm<R>(&mut self, env: &mut Env, act: impl FnOnce(&mut Cm, &mut Env) -> R) -> R {
        act(&mut self.cm, &mut env.with_memory(&mut self.heap))
    }

    fn react(&mut self, event: CmEvent, env: &mut Env) {
        match event {
            CmEvent::Request { conn, private_data, .. } => {
                self.show_private_data(&private_data);
                if self.spec.kind == PeerKind::RejectingServer {
                    return self.cm.reject(conn, self.spec.private_data.clone(), env);
                }
                let qp = self.open();
                if self.cm.accept(conn, qp, &self.params(), env) {
                    self.established(qp);
                } else {
                    self.close(qp);
                }
            }
            CmEvent::Connected { qp, result: Ok((_, private_data)), .. } => {
                self.show_private_data(&private_data);
                self.established(qp);
            }
            CmEvent::Connected { qp, result: Err(error), .. } => {
                self.say(format_args!(
                    "{}",
                    rping::connect_failure(error, matches!(self.cm, Cm::Roce(_)))
                ));
                self.close(qp);
                self.ended(rping::CONNECT_FAILED);
            }
            CmEvent::Completion(completion) if completion.status == CompletionStatus::Done => {
                self.completed(completion, env)
            }
            CmEvent::Completion(_) => {}
            CmEvent::ProtocolError { error, .. } => {
                self.say(format_args!("sent Terminate: {} ({})", error.code(), error.cause))
            }
            CmEvent::Terminated { code, .. } => {
                self.say(format_args!("received Terminate: {code}"))
            }
            CmEvent::Closed { qp, reason, .. } => {
                let done = self.close(qp);
                self.say(format_args!("disconnected: {}", format!("{reason:?}").to_lowercase()));
                self.ended(if done { 0 } else { 1 });
            }
            _ => {}
        }
    }
}

impl Node for Peer {
    fn receive(&mut self, frame: &Frame, env: &mut Env) {
        self.with_cm(env, |cm, env| cm.receive(frame, env));
    }

    fn poll(&mut self, env: &mut Env) {
        if self.launch == Launch::Due {
            self.launch = Launch::Done;
            let server = SocketAddrV4::new(self.spec.server, self.spec.port);
            for _ in 0..self.spec.connections.clamp(1, MAX_CONNECTIONS) {
                let qp = self.open();
                self.cm.connect(qp, server, self.params(), env);
            }
        }
        self.with_cm(env, Cm::poll);
        while let Some(event) = self.cm.next_event() {
            self.react(event, env);
        }
    }

    fn deadline(&mut self) -> Option<Time> {
        self.cm.deadline()
    }

    fn retry_held(&mut self) {
        self.cm.transport().retry_held();
    }

    fn transport(&mut self) -> &mut dyn Transport {
        self.cm.transport()
    }

    fn state(&mut self, now: Time) -> NodeState {
        self.cm.state(now)
    }
}

//! Built-in peers: rdma-core's example programs, on the same firmware as the cards.

mod rping;
mod ucmatose;
mod verbs;

pub use rping::MAX_PING_SIZE;

use crate::io::{Output, Outside};
use crate::spec::{PeerKind, PeerSpec};
use devmodel::Settings;
use firmware::cm::{Cm, Event};
use firmware::engine::Engine;
use firmware::net::Frame;
use firmware::qp::{Completion, Status};
use firmware::snapshot::Snapshot;
use firmware::time::Time;
use firmware::{Env, ListenerId, Map, Node, QpId};
use verbs::{Heap, Verbs};

/// Lines kept of a server's output.
const MAX_SERVER_LINES: usize = 1000;

/// One side of one connection.
trait Session {
    /// A request has completed well.
    fn completed(&mut self, completion: Completion, verbs: &mut Verbs) -> Flow;
    fn established(&mut self, verbs: &mut Verbs);
    /// Whether it got to its end.
    fn is_done(&self) -> bool;
}

enum Flow {
    GoOn,
    Disconnect,
}

pub struct Peer {
    spec: PeerSpec,
    cm: Cm,
    heap: Heap,
    sessions: Map<QpId, Box<dyn Session>>,
    last_qp: u32,
    /// A client's progress: asked to start, and has started.
    starting: bool,
    started: bool,
    printed: String,
    lines: usize,
    exit: Option<i32>,
}

impl Peer {
    pub fn new(spec: PeerSpec, settings: Settings) -> Peer {
        let mut cm = Cm::new(settings.config, settings.offer, settings.seed);
        cm.engine.add_address(spec.address.ip, spec.address.mask()).expect("its first address");
        if !matches!(spec.kind, PeerKind::RpingClient | PeerKind::Idle) {
            cm.listen(ListenerId(1), (spec.address.ip, spec.port).into())
                .expect("its first listener");
        }
        let (heap, sessions, printed) = Default::default();
        Peer {
            spec,
            cm,
            heap,
            sessions,
            last_qp: 0,
            starting: false,
            started: false,
            printed,
            lines: 0,
            exit: None,
        }
    }

    pub fn waits_for(&self) -> Option<&str> {
        self.spec.after.as_deref()
    }

    /// Returns whether this is a client that had not started.
    pub fn start(&mut self) -> bool {
        self.starting = self.spec.kind == PeerKind::RpingClient && !self.started;
        self.starting
    }

    pub fn report(&mut self, node: usize, now: Time, outside: &mut dyn Outside) {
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

    fn say(&mut self, line: std::fmt::Arguments) {
        self.lines += 1;
        if self.is_client() || self.lines <= MAX_SERVER_LINES {
            self.printed += &format!("{line}\n");
        }
    }

    fn verbs(&mut self, qp: QpId) -> (Verbs<'_>, &mut Map<QpId, Box<dyn Session>>) {
        (
            Verbs {
                engine: &mut self.cm.engine,
                heap: &mut self.heap,
                qp,
                printed: &mut self.printed,
            },
            &mut self.sessions,
        )
    }

    fn open_session(&mut self) -> QpId {
        self.last_qp = self.last_qp.wrapping_add(1);
        let (qp, kind, count, size) =
            (QpId(self.last_qp), self.spec.kind, self.spec.count, self.spec.size);
        let (mut verbs, sessions) = self.verbs(qp);
        verbs.create_qp();
        let session: Box<dyn Session> = match kind {
            PeerKind::RpingClient => Box::new(rping::Client::new(count, size, &mut verbs)),
            PeerKind::UcmatoseServer => Box::new(ucmatose::Server::new(&mut verbs)),
            _ => Box::new(rping::Server::new(&mut verbs)),
        };
        sessions.insert(qp, session);
        qp
    }

    fn close_session(&mut self, qp: QpId) -> bool {
        let (mut verbs, sessions) = self.verbs(qp);
        verbs.destroy_qp();
        sessions.swap_remove(&qp).is_some_and(|session| session.is_done())
    }

    fn with_session<R>(
        &mut self,
        qp: QpId,
        act: impl FnOnce(&mut dyn Session, &mut Verbs) -> R,
    ) -> Option<R> {
        let (mut verbs, sessions) = self.verbs(qp);
        sessions.get_mut(&qp).map(|session| act(session.as_mut(), &mut verbs))
    }

    /// Runs `act` on the connection manager, with this peer's own memory.
    fn with_cm<R>(&mut self, env: &mut Env, act: impl FnOnce(&mut Cm, &mut Env) -> R) -> R {
        act(
            &mut self.cm,
            &mut Env { now: env.now, gate: env.gate, memory: &mut self.heap, frames: env.frames },
        )
    }

    fn react(&mut self, event: Event, env: &mut Env) {
        match event {
            Event::Request { conn, .. } if self.spec.kind == PeerKind::RejectingServer => {
                self.cm.reject(conn, Vec::new(), env)
            }
            Event::Request { conn, .. } => {
                let qp = self.open_session();
                if self.cm.accept(conn, qp, &verbs::params(), env).is_ok() {
                    self.with_session(qp, |session, verbs| session.established(verbs));
                } else {
                    self.close_session(qp);
                }
            }
            Event::Connected { qp, result: Ok(_), .. } => {
                _ = self.with_session(qp, |session, verbs| session.established(verbs))
            }
            Event::Connected { qp, result: Err(error), .. } => {
                self.say(format_args!("{}", rping::connect_failure(error)));
                self.close_session(qp);
                self.exit = Some(rping::CONNECT_FAILED);
            }
            Event::Completion(completion) if completion.status == Status::Done => {
                if let Some(Flow::Disconnect) = self
                    .with_session(completion.qp, |session, verbs| {
                        session.completed(completion, verbs)
                    })
                {
                    self.cm.disconnect(completion.qp, env);
                }
            }
            Event::Completion(_) => {}
            Event::ProtocolError { error, .. } => {
                self.say(format_args!("sent Terminate: {} ({:?})", error.code(), error.cause))
            }
            Event::Terminated { code, .. } => self.say(format_args!("received Terminate: {code}")),
            Event::Closed { qp, reason, .. } => {
                let done = self.close_session(qp);
                self.say(format_args!("disconnected: {}", format!("{reason:?}").to_lowercase()));
                self.exit = self.is_client().then_some(i32::from(!done));
            }
        }
    }
}

impl Node for Peer {
    fn receive(&mut self, frame: &Frame, env: &mut Env) {
        self.with_cm(env, |cm, env| cm.receive(frame, env));
    }

    fn poll(&mut self, env: &mut Env) {
        if std::mem::take(&mut self.starting) {
            self.started = true;
            let qp = self.open_session();
            self.cm.connect(
                qp,
                std::net::SocketAddrV4::new(self.spec.server, self.spec.port),
                verbs::params(),
                env,
            );
        }
        self.with_cm(env, Cm::poll);
        while let Some(event) = self.cm.next_event() {
            self.react(event, env);
        }
    }

    fn deadline(&self) -> Option<Time> {
        self.cm.deadline()
    }

    fn retry_held(&mut self) {
        self.cm.engine.retry_held();
    }

    fn engine(&mut self) -> &mut Engine {
        &mut self.cm.engine
    }

    fn snapshot(&self, now: Time) -> Snapshot {
        self.cm.snapshot(now)
    }
}

//! The program on one card: runs a workload on one QP, and keeps the books on it.

use super::Outcome;
use crate::host::Host;
use crate::verbs::{Completion, Error, Event, Status};
use firmware::QpId;
use firmware::verbs::{RecvRequest, SendRequest, Sge};
use std::net::SocketAddr;

pub trait Workload {
    /// Before the connection is made.
    fn prepare(&mut self, books: &mut Books, host: &mut Host);
    fn established(&mut self, books: &mut Books, host: &mut Host);
    /// A request has succeeded. `tag` is what it was posted with.
    fn done(&mut self, tag: usize, received: Option<u32>, books: &mut Books, host: &mut Host);
    fn is_finished(&self) -> bool;
}

struct Entry {
    tag: usize,
    signalled: bool,
    status: Option<Status>,
}

/// A request's id is its place here.
pub struct Books {
    qp: QpId,
    entries: Vec<Entry>,
    destroyed: bool,
}

impl Books {
    fn enter(
        &mut self,
        tag: usize,
        signalled: bool,
        post: impl FnOnce(QpId, u64) -> Result<(), Error>,
    ) {
        match if self.destroyed {
            Err(Error::Gone)
        } else {
            post(self.qp, self.entries.len() as u64)
        } {
            Ok(()) => self.entries.push(Entry { tag, signalled, status: None }),
            Err(error) => assert_eq!(error, Error::Gone),
        }
    }

    pub fn post(&mut self, host: &mut Host, tag: usize, request: SendRequest) {
        self.enter(tag, request.signalled, |qp, id| {
            host.driver.post_send(qp, SendRequest { id, ..request })
        });
    }

    pub fn receive(&mut self, host: &mut Host, tag: usize, sges: Vec<Sge>) {
        self.enter(tag, true, |qp, id| host.driver.post_recv(qp, RecvRequest { id, sges }));
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Disconnect,
    Abort,
    /// With no flush first, as when a process is killed.
    Destroy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Idle,
    Connecting,
    Established,
    Failed,
    Closed,
}

pub struct User {
    pub is_client: bool,
    workload: Box<dyn Workload>,
    books: Books,
    stage: Stage,
    ended: bool,
    /// It was told to end while it had a connection, so that connection must close.
    owes_close: bool,
}

impl User {
    pub fn new(host: &mut Host, is_client: bool, mut workload: Box<dyn Workload>) -> User {
        let mut books = Books { qp: host.qp(20), entries: Vec::new(), destroyed: false };
        workload.prepare(&mut books, host);
        User { is_client, workload, books, stage: Stage::Idle, ended: false, owes_close: false }
    }

    pub fn connect(&mut self, host: &mut Host, server: SocketAddr) {
        host.driver.connect(self.books.qp, server, b"schedule").unwrap();
        self.stage = Stage::Connecting;
    }

    pub fn react(&mut self, host: &mut Host, event: Event) {
        match (event, self.stage) {
            (Event::Request(request, _), Stage::Idle) if !self.ended => {
                match host.driver.accept(request, self.books.qp, &[]) {
                    Ok(()) => self.established(host),
                    Err(error) => assert_eq!(error, Error::Gone),
                }
            }
            (Event::Request(request, _), _) => host.driver.reject(request).unwrap(),
            (Event::Connected(_, Ok(_)), Stage::Connecting) => self.established(host),
            (Event::Connected(_, Err(_)), Stage::Connecting) => self.stage = Stage::Failed,
            (Event::Closed(_), Stage::Established) => self.stage = Stage::Closed,
            (Event::Completion(Completion { id, status, received, .. }), _) => {
                let entry = &mut self.books.entries[id as usize];
                assert_eq!(entry.status.replace(status), None, "request {id} completes twice");
                if status == Status::Done {
                    assert!(entry.signalled, "request {id} asked for no completion");
                    self.workload.done(entry.tag, received, &mut self.books, host);
                }
            }
            (event, stage) => panic!("{event:?} for a QP that is {stage:?}"),
        }
    }

    fn established(&mut self, host: &mut Host) {
        self.stage = Stage::Established;
        self.workload.established(&mut self.books, host);
    }

    pub fn has_succeeded(&self) -> bool {
        self.workload.is_finished()
    }

    pub fn end(&mut self, host: &mut Host, ending: Ending) {
        let qp = self.books.qp;
        (self.ended, self.owes_close) = (true, self.stage == Stage::Established);
        match ending {
            _ if self.books.destroyed => {}
            Ending::Disconnect if self.owes_close => host.driver.disconnect(qp).unwrap(),
            Ending::Disconnect => {}
            Ending::Abort => host.driver.abort(qp).unwrap(),
            Ending::Destroy => {
                host.drop_qp(qp);
                self.books.destroyed = true;
            }
        }
    }

    pub fn check_closed(&self) {
        assert!(self.stage != Stage::Connecting, "a connect never ends");
        assert!(!self.owes_close || self.stage == Stage::Closed, "a close never ends");
    }

    pub fn settle_accounts(&self) -> Outcome {
        self.check_closed();
        let Books { entries, destroyed, .. } = &self.books;
        let open = entries.iter().position(|entry| entry.signalled && entry.status.is_none());
        assert!(*destroyed || open.is_none(), "request {open:?} never completes");
        let count = |done| {
            entries.iter().filter(|e| e.status.is_some_and(|s| (s == Status::Done) == done)).count()
                as u64
        };
        let connected = (self.stage == Stage::Closed).into();
        Outcome {
            faults_fired: 0,
            connected,
            requests_done: count(true),
            requests_undone: count(false),
        }
    }
}

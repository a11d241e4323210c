//! Listeners, and connection requests until the driver answers them.

use super::abi::events::{self, CONNECTION_REQUEST, ConnectionRequest, ipv4_of};
use super::abi::verbs::{EP_LISTEN_CREATE, Listen, ListenReply, Reject, Unlisten};
use super::abi::{limits, points, result};
use super::answer::{Answer, Failure, Outcome};
use super::capacity::Capacity;
use super::events::Source;
use super::ledger::{Ledger, Resource, made_by};
use super::numbers::Numbers;
use super::outbox::Outbox;
use card::{Cm, ConnId, Engine, Env, Fields, Flow, Layout, ListenerId, Map, Origin, Refusal, Time};
use std::collections::{BTreeMap, BTreeSet, VecDeque};

/// Requests of one listener that wait for room in its backlog. Further ones are rejected.
const MAX_WAITING: usize = 4096;

struct Listener {
    source: Source,
    made: Time,
    /// The driver has buffers for so many requests, and loses any more without a word.
    backlog: usize,
    /// What counts against the backlog.
    offered: BTreeSet<ConnId>,
    /// Events that have not been sent.
    waiting: VecDeque<(ConnId, Vec<u8>)>,
}

impl Listener {
    /// The next request that the driver has room for, with its event.
    fn next_request(&mut self, cm: &Cm, outbox: &Outbox) -> Option<(ConnId, Vec<u8>)> {
        // Requests that have timed out make room, or a driver that lost some would stay deaf.
        while outbox.events.has_settled(self.source.last_event)
            && self.offered.first().is_some_and(|conn| !cm.is_pending(*conn))
        {
            self.offered.pop_first();
        }
        while self.waiting.front().is_some_and(|(conn, _)| !cm.is_pending(*conn)) {
            self.waiting.pop_front();
        }
        if self.offered.len() >= self.backlog || !outbox.has_room() {
            return None;
        }
        let (conn, event) = self.waiting.pop_front()?;
        self.offered.insert(conn);
        Some((conn, event))
    }
}

/// A request that the driver has been told of.
struct Request {
    listener: ListenerId,
    offered: Time,
}

pub struct Listeners {
    table: Map<ListenerId, Listener>,
    /// Every request that the driver may still answer, though its peer may have gone.
    unanswered: BTreeMap<ConnId, Request>,
    /// Those with requests that wait.
    crowded: BTreeSet<ListenerId>,
    most: usize,
}

impl Listeners {
    pub fn new(capacity: Capacity) -> Listeners {
        Listeners {
            table: Map::default(),
            unanswered: BTreeMap::new(),
            crowded: BTreeSet::new(),
            most: capacity.listeners,
        }
    }

    pub fn listen(
        &mut self,
        request: &Listen,
        numbers: &mut Numbers,
        cm: &mut Cm,
        now: Time,
    ) -> Answer {
        if self.table.len() >= self.most {
            return Answer::result(result::INSUFFICIENT_RESOURCES);
        }
        let id = ListenerId(numbers.new_handle());
        let local_port = request.local_port;
        if cm.listen(id, (request.local_addr, local_port).into()).is_err() {
            numbers.free_handle(id.0);
            return Answer::result(result::ADDR_IN_USE);
        }
        let listener = Listener {
            source: Source::new(events::LISTENER, id.0, request.user_context),
            made: now,
            backlog: request.backlog.clamp(1, MAX_WAITING),
            offered: BTreeSet::new(),
            waiting: VecDeque::new(),
        };
        self.table.insert(id, listener);
        Answer::with(ListenReply { result: result::OK, ep_handle: id, local_port })
    }

    /// Requests that the driver has been told of outlive their listener.
    pub fn unlisten(
        &mut self,
        request: &Unlisten,
        numbers: &mut Numbers,
        cm: &mut Cm,
        env: &mut Env,
    ) -> Outcome {
        let id = request.ep_handle;
        let Some(listener) = self.table.swap_remove(&id) else {
            return Err(Failure(result::INVALID_EP, Refusal::stale(format_args!("listener {id}"))));
        };
        self.crowded.remove(&id);
        numbers.free_handle(id.0);
        cm.unlisten(id);
        for (conn, _) in listener.waiting {
            cm.reject(conn, Vec::new(), env);
        }
        Ok(Answer { after: listener.source.last_event, ..Answer::default() })
    }

    /// Forgets every listener and request. The connection manager has let go of them already.
    pub fn clear(&mut self, numbers: &mut Numbers) {
        for (id, _) in self.table.drain(..) {
            numbers.free_handle(id.0);
        }
        self.unanswered.clear();
        self.crowded.clear();
    }

    /// A peer has sent its MPA request, with `data`.
    pub fn requested(
        &mut self,
        id: ListenerId,
        conn: ConnId,
        flow: Flow,
        data: Vec<u8>,
        cm: &mut Cm,
        env: &mut Env,
    ) {
        let Some(listener) = self.table.get_mut(&id) else {
            return cm.reject(conn, Vec::new(), env);
        };
        if listener.waiting.len() >= MAX_WAITING || data.len() > limits::PRIVATE_DATA {
            return cm.reject(conn, Vec::new(), env);
        }
        let event = ConnectionRequest {
            cr_handle: conn,
            laddr: ipv4_of(flow.local),
            raddr: ipv4_of(flow.remote),
            lport: flow.local.port(),
            rport: flow.remote.port(),
            private_data_length: data.len(),
            ..Layout::zero()
        };
        listener.waiting.push_back((conn, [event.to_vec(), data].concat()));
        self.crowded.insert(id);
    }

    /// Tells the driver of as many requests as its backlogs take.
    pub fn offer_requests(&mut self, cm: &Cm, outbox: &mut Outbox, now: Time) {
        for id in std::mem::take(&mut self.crowded) {
            let listener = &mut self.table[&id];
            while let Some((conn, body)) = listener.next_request(cm, outbox) {
                self.unanswered.insert(conn, Request { listener: id, offered: now });
                if self.unanswered.len() > Engine::MAX_CONNECTIONS {
                    self.unanswered.pop_first();
                }
                let event = listener.source.event(CONNECTION_REQUEST, body, &[]).on(Some(conn));
                listener.source.send(event, outbox);
            }
            if !listener.waiting.is_empty() {
                self.crowded.insert(id);
            }
        }
    }

    /// Tells every listener of a request that no peer has made.
    pub fn raise_request(&mut self, conn: Option<ConnId>, fields: &Fields, outbox: &mut Outbox) {
        let body = ConnectionRequest { cr_handle: conn.unwrap_or_default(), ..Layout::zero() };
        for Listener { source, .. } in self.table.values_mut() {
            let event = source.event(CONNECTION_REQUEST, body.to_vec(), fields).on(conn);
            source.send(event, outbox);
        }
    }

    /// The driver answers a request, which it can do once.
    pub fn take_request(&mut self, conn: ConnId) -> Outcome<()> {
        let Some(request) = self.unanswered.remove(&conn) else {
            return Err(Failure(
                result::INVALID_EP,
                Refusal::stale(format_args!("request {conn}")),
            ));
        };
        if let Some(listener) = self.table.get_mut(&request.listener) {
            listener.offered.remove(&conn);
        }
        Ok(())
    }

    pub fn reject(&mut self, request: &Reject, cm: &mut Cm, env: &mut Env) -> Outcome {
        self.take_request(request.ep_handle)?;
        cm.reject(request.ep_handle, Vec::new(), env);
        Ok(Answer::default())
    }

    pub fn count(&self) -> usize {
        self.table.len()
    }

    pub fn list(&self, cm: &Cm, ledger: &mut Ledger) {
        for (id, listener) in &self.table {
            ledger.add(Resource::Listener(*id), made_by(EP_LISTEN_CREATE, listener.made));
        }
        for (&conn, request) in &self.unanswered {
            let origin =
                Origin { point: points::of_event(CONNECTION_REQUEST), time: request.offered };
            ledger.add_connection(Resource::Request(conn), origin, !cm.is_pending(conn));
        }
    }
}

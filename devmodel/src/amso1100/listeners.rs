//! Listeners, and connection requests until the driver answers them.

use super::Amso;
use super::abi::events::{self, ConnectionRequest};
use super::abi::verbs::{Accept, Listen, ListenReply, Reject, Unlisten};
use super::abi::{limits, result};
use super::commands::{Answer, Failure, Outcome};
use super::connections::ipv4;
use super::outbox::Ticket;
use crate::refusal::{Refusal, parse};
use firmware::engine::MAX_CONNECTIONS;
use firmware::layout::Layout;
use firmware::net::Flow;
use firmware::{ConnId, Env, ListenerId, Map};
use std::collections::{BTreeMap, BTreeSet, VecDeque};

/// Requests of one listener that wait for room in its backlog. Further ones are rejected.
const MAX_WAITING: usize = 4096;

pub struct Listener {
    pub context: u64,
    pub last_event: Ticket,
    /// The driver has buffers for so many requests, and loses any more without a word.
    backlog: usize,
    /// What counts against the backlog.
    offered: BTreeSet<ConnId>,
    /// Events that have not been sent.
    waiting: VecDeque<(ConnId, Vec<u8>)>,
}

#[derive(Default)]
pub struct Listeners {
    pub table: Map<ListenerId, Listener>,
    /// Every request that the driver may still answer, though its peer may have gone.
    unanswered: BTreeMap<ConnId, ListenerId>,
    /// Those with requests that wait.
    crowded: BTreeSet<ListenerId>,
}

impl Amso {
    pub(super) fn listen(&mut self, request: &Listen) -> Outcome {
        self.check_rnic(request.rnic_handle)?;
        if self.listeners.table.len() >= limits::LISTENERS {
            return Ok(Answer::result(result::INSUFFICIENT_RESOURCES));
        }
        let (id, local_port) = (ListenerId(self.new_handle()), request.local_port);
        if self.cm.listen(id, (request.local_addr, local_port).into()).is_err() {
            return Ok(Answer::result(result::ADDR_IN_USE));
        }
        let listener = Listener {
            context: request.user_context,
            last_event: Ticket::default(),
            backlog: request.backlog.clamp(1, MAX_WAITING),
            offered: BTreeSet::new(),
            waiting: VecDeque::new(),
        };
        self.listeners.table.insert(id, listener);
        Ok(Answer::with(ListenReply { result: result::OK, ep_handle: id, local_port }))
    }

    /// Requests that the driver has been told of outlive their listener.
    pub(super) fn unlisten(&mut self, request: &Unlisten, env: &mut Env) -> Outcome {
        self.check_rnic(request.rnic_handle)?;
        let id = request.ep_handle;
        let stale = || Failure(result::INVALID_EP, Refusal::stale(format_args!("listener {id}")));
        let listener = self.listeners.table.swap_remove(&id).ok_or_else(stale)?;
        self.listeners.crowded.remove(&id);
        self.cm.unlisten(id);
        listener.waiting.iter().for_each(|(conn, _)| self.cm.reject(*conn, Vec::new(), env));
        Ok(Answer { after: listener.last_event, ..Answer::default() })
    }

    pub(super) fn requested(
        &mut self,
        id: ListenerId,
        conn: ConnId,
        flow: Flow,
        data: Vec<u8>,
        env: &mut Env,
    ) {
        let fits = |listener: &&mut Listener| {
            listener.waiting.len() < MAX_WAITING && data.len() <= limits::PRIVATE_DATA
        };
        let Some(listener) = self.listeners.table.get_mut(&id).filter(fits) else {
            return self.cm.reject(conn, Vec::new(), env);
        };
        let event = ConnectionRequest {
            cr_handle: conn,
            laddr: ipv4(flow.local),
            raddr: ipv4(flow.remote),
            lport: flow.local.port(),
            rport: flow.remote.port(),
            private_data_length: data.len(),
            ..Layout::zero()
        };
        listener.waiting.push_back((conn, [event.to_vec(), data].concat()));
        self.listeners.crowded.insert(id);
    }

    /// Tells the driver of as many requests as its backlogs take.
    pub(super) fn offer_requests(&mut self) {
        for id in std::mem::take(&mut self.listeners.crowded) {
            while let Some((conn, event)) = self.next_request(id) {
                self.listeners.unanswered.insert(conn, id);
                if self.listeners.unanswered.len() > MAX_CONNECTIONS {
                    self.listeners.unanswered.pop_first();
                }
                self.listener_event(id, events::CONNECTION_REQUEST, event, Some(conn), &[]);
            }
            if !self.listeners.table[&id].waiting.is_empty() {
                self.listeners.crowded.insert(id);
            }
        }
    }

    fn next_request(&mut self, id: ListenerId) -> Option<(ConnId, Vec<u8>)> {
        let Listener { offered, waiting, backlog, last_event, .. } = &mut self.listeners.table[&id];
        // Requests that have timed out make room, or a driver that lost some would stay deaf.
        while self.outbox.events.has_settled(*last_event)
            && offered.first().is_some_and(|conn| !self.cm.is_pending(*conn))
        {
            offered.pop_first();
        }
        while waiting.pop_front_if(|(conn, _)| !self.cm.is_pending(*conn)).is_some() {}
        let request =
            waiting.pop_front_if(|_| offered.len() < *backlog && self.outbox.has_room())?;
        offered.insert(request.0);
        Some(request)
    }

    fn take_request(&mut self, conn: ConnId) -> Outcome<()> {
        let stale = || Failure(result::INVALID_EP, Refusal::stale(format_args!("request {conn}")));
        let id = self.listeners.unanswered.remove(&conn).ok_or_else(stale)?;
        self.listeners.table.entry(id).and_modify(|listener| _ = listener.offered.remove(&conn));
        Ok(())
    }

    pub(super) fn accept(&mut self, bytes: &[u8], env: &mut Env) -> Outcome {
        let request: Accept = parse(bytes)?;
        self.check_rnic(request.rnic_handle)?;
        let (conn, id) = (request.ep_handle, request.qp_handle);
        self.take_request(conn)?;
        let params = self.live_qp(id).and_then(|qp| {
            qp.connection.params(&bytes[Accept::SIZE..], request.private_data_length)
        });
        // No reject follows a failed accept.
        let params = params.inspect_err(|_| self.cm.reject(conn, Vec::new(), env))?;
        if self.cm.accept(conn, id, &params, env).is_err() {
            return Ok(Answer::result(result::CONN_RESET));
        }
        self.qps[&id].connection.accept(conn, self.outbox.next_reply());
        Ok(Answer::default())
    }

    pub(super) fn reject(&mut self, request: &Reject, env: &mut Env) -> Outcome {
        self.check_rnic(request.rnic_handle)?;
        self.take_request(request.ep_handle)?;
        self.cm.reject(request.ep_handle, Vec::new(), env);
        Ok(Answer::default())
    }
}

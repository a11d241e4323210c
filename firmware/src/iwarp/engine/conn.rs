//! A connection from its first SYN to its last ACK.

use super::link::Link;
use super::state::State;
use super::{EngineEvent, Role, Served, Shared};
use crate::gate::Note;
use crate::iwarp::tcp::{self, Expiry, Tcp, TcpError};
use crate::net::host::Host;
use crate::net::{Flow, Frame, Hop, Segment, flag};
use crate::time::{Time, Timeouts, Timer};
use crate::{ConnId, Env};
use std::collections::VecDeque;
use std::net::IpAddr;
use std::time::Duration;

const ARP_INTERVAL: Duration = Duration::from_secs(1);
/// Long enough for several retransmissions of the peer's FIN.
const TIME_WAIT: Duration = Duration::from_secs(1);
/// How long a mute connection outlives its owner, if the peer never resets it.
const MUTE_WAIT: Duration = Duration::from_secs(3600);

/// Where a connection's segments go.
#[derive(Clone, Copy, Debug)]
pub(super) struct Path {
    pub flow: Flow,
    pub hop: Hop,
}

impl Path {
    #[inline(always)]
    pub fn send(&self, segment: Segment, shared: &mut Shared, env: &mut Env) {
        let counts = shared.counters.of(&self.flow);
        counts.sent += 1;
        counts.resets_sent += u64::from(segment.has(flag::RST));
        Frame::push_tcp(env.frames, shared.config.mac, self.hop, &self.flow, segment);
    }
}

#[derive(Debug)]
pub(super) struct Conn {
    pub id: ConnId,
    pub path: Path,
    pub state: State,
    /// TCP goes on, in any state, but nothing above it does.
    pub muted: bool,
    /// The owner has aborted it while it was mute: whether the peer was to be told.
    late_abort: Option<bool>,
    /// The owner has let go; the connection stays until then for the peer's sake.
    lingers_until: Option<Time>,
    /// Whether it is in the engine's queue of connections with work.
    pub ready: bool,
    /// Its entry among the engine's deadlines.
    pub scheduled: Option<Time>,
}

impl Conn {
    pub fn new(id: ConnId, path: Path, state: State) -> Conn {
        Conn {
            id,
            path,
            state,
            muted: false,
            late_abort: None,
            lingers_until: None,
            ready: false,
            scheduled: None,
        }
    }

    /// Takes a place among the connections that have work, unless it has one.
    pub fn join(&mut self, ready: &mut VecDeque<ConnId>) {
        if !self.ready {
            self.ready = true;
            ready.push_back(self.id);
        }
    }

    pub fn is_released(&self) -> bool {
        self.lingers_until.is_some()
    }

    /// Whether it keeps a new connection from having its flow.
    pub fn is_live(&self) -> bool {
        !self.state.has_ended() && !self.is_released()
    }

    /// Whether one of its messages is at the gate.
    pub fn is_held(&self) -> bool {
        !self.muted && self.state.link().is_some_and(Link::is_held)
    }

    /// Whether nobody needs it any more.
    pub fn is_over(&self, now: Time) -> bool {
        self.lingers_until.is_some_and(|end| end <= now || matches!(self.state, State::Failed(_)))
    }

    /// ARP has told the peer's Ethernet address.
    pub fn resolved(&mut self) {
        self.state.change(|state| match state {
            State::Resolving { tcp, since, .. } => {
                State::Opening { tcp, role: Role::Initiator, since }
            }
            other => other,
        });
    }

    #[inline(always)]
    pub fn handle_segment(&mut self, segment: Segment, shared: &mut Shared, env: &mut Env) {
        match &mut self.state {
            State::Offered { .. } if segment.has(flag::RST) => {
                return self.state.doom(TcpError::Reset);
            }
            State::Resolving { .. } | State::Offered { .. } | State::Failed(_) => return,
            State::Opening { tcp, .. } => {
                tcp.handle_segment(segment, env.now);
                if tcp.state() == tcp::State::Established {
                    self.establish(shared, env);
                }
            }
            // It is closed already, and only has not been polled since (RFC 9293, 3.10.7.4).
            State::Open(link)
                if segment.has(flag::RST)
                    && link.tcp.is_fin_acked()
                    && link.inbound.has_ended() =>
            {
                return;
            }
            State::Open(link) => link.handle_segment(segment, shared, env.now),
            State::Closed(tcp) => tcp.handle_segment(segment, env.now),
        }
        if let State::Open(link) = &mut self.state
            && !self.muted
        {
            link.receive(shared, env);
        }
        if let Some(ack) = self.state.tcp_mut().and_then(Tcp::poll_urgent_ack) {
            self.path.send(ack, shared, env);
        }
    }

    fn establish(&mut self, shared: &mut Shared, env: &mut Env) {
        let conn = self.id;
        env.gate.note(Note::State, Some(conn), format_args!("established: {}", self.path.flow));
        self.state.change(|state| match state {
            State::Opening { tcp, role, .. } => {
                shared.report(EngineEvent::Established {
                    conn,
                    numbers: tcp.first_numbers(),
                    mss: tcp.mss(),
                    scale: tcp.peer_scale(),
                });
                State::Open(Box::new(Link::new(conn, role, *tcp)))
            }
            other => other,
        });
    }

    /// Does what is due, or a slice of it.
    pub fn serve(&mut self, shared: &mut Shared, env: &mut Env) -> Served {
        let retransmitted = self.state.totals().retransmissions;
        self.run_timers(shared, env);
        let served = self.serve_link(shared, env);
        if let Some(error) = self.state.failure() {
            self.fail(error, shared, env);
        }
        self.flush(shared, env);
        shared.counters.of(&self.path.flow).retransmitted +=
            self.state.totals().retransmissions - retransmitted;
        served
    }

    fn serve_link(&mut self, shared: &mut Shared, env: &mut Env) -> Served {
        let State::Open(link) = &mut self.state else { return Served::Fully };
        if !self.muted {
            link.receive(shared, env);
        }
        if link.tcp.error().is_some() {
            return Served::Fully;
        }
        let served = if self.muted { Served::Fully } else { link.transmit(shared, env) };
        link.report_fin_acked(shared);
        if !link.is_closed() {
            return served;
        }
        link.stop_rdma(shared);
        self.state.change(|state| match state {
            State::Open(link) => State::Closed(Box::new(link.tcp)),
            other => other,
        });
        env.gate.note(Note::State, Some(self.id), format_args!("closed"));
        Served::Fully
    }

    /// Sends all that TCP has to send.
    #[inline(never)]
    fn flush(&mut self, shared: &mut Shared, env: &mut Env) {
        let tcp = match &mut self.state {
            State::Opening { tcp, .. } | State::Closed(tcp) => tcp,
            State::Open(link) => &mut link.tcp,
            State::Resolving { .. } | State::Offered { .. } | State::Failed(_) => return,
        };
        while let Some(segment) = tcp.poll_segment(env.now) {
            self.path.send(segment, shared, env);
        }
    }

    fn run_timers(&mut self, shared: &Shared, env: &mut Env) {
        let (now, timeouts) = (env.now, &shared.config.timeouts);
        if let State::Open(link) = &mut self.state {
            link.outbound.start_close_timer(now);
        }
        if let Some((timer, end)) = self.state_timer(timeouts)
            && end <= now
        {
            env.gate.note(Note::Timer, Some(self.id), format_args!("{}", timer.name()));
            return self.state.doom(TcpError::TimedOut);
        }
        if let Some(tcp) = self.state.tcp_mut()
            && let Some(expiry) = tcp.handle_timeout(now, timeouts[Timer::RETRANSMIT])
        {
            let name = match expiry {
                Expiry::SendAgain => "rto",
                Expiry::GiveUp => Timer::RETRANSMIT.name(),
            };
            env.gate.note(Note::Timer, Some(self.id), format_args!("{name}"));
        }
        if let State::Resolving { next_request, .. } = &mut self.state
            && *next_request <= now
            && let IpAddr::V4(local) = self.path.flow.local.ip()
            && let IpAddr::V4(remote) = self.path.flow.remote.ip()
        {
            *next_request = now + ARP_INTERVAL;
            env.frames.push(Host::request(shared.config.mac, local, remote));
        }
    }

    /// The timer that bounds the present state, and when it runs out.
    fn state_timer(&self, timeouts: &Timeouts) -> Option<(Timer, Time)> {
        let (timer, start) = match &self.state {
            // iw_cxgb4 gives up on a close without aborting it, and its QP cannot be destroyed until the card ends it.
            State::Open(link) if !self.is_released() => {
                (Timer::CLOSE, link.outbound.closing_since()?)
            }
            state => (Timer::CONNECT, state.opening_since()?),
        };
        Some((timer, timeouts.deadline(timer, start)?))
    }

    pub fn deadline(&self, timeouts: &Timeouts) -> Option<Time> {
        let mut deadline =
            Time::earliest(self.lingers_until, self.state_timer(timeouts).map(|(_, end)| end));
        if let State::Resolving { next_request, .. } = self.state {
            deadline = Time::earliest(deadline, Some(next_request));
        }
        if let Some(tcp) = self.state.tcp() {
            deadline = Time::earliest(deadline, tcp.deadline(timeouts[Timer::RETRANSMIT]));
        }
        deadline
    }

    fn fail(&mut self, error: TcpError, shared: &mut Shared, env: &mut Env) {
        self.stop_rdma(shared);
        self.state = State::Failed(self.state.totals());
        env.gate.note(Note::State, Some(self.id), format_args!("failed: {error:?}"));
        if !self.is_released() {
            shared.report(EngineEvent::Failed { conn: self.id, error });
        }
    }

    fn stop_rdma(&mut self, shared: &mut Shared) {
        if let State::Open(link) = &mut self.state {
            link.stop_rdma(shared);
        }
    }

    /// Ends the connection, with a reset if `tell_peer`. A mute one only loses its QP.
    pub fn abort(&mut self, tell_peer: bool, shared: &mut Shared, env: &mut Env) {
        self.stop_rdma(shared);
        if self.muted || self.state.has_ended() {
            self.late_abort.get_or_insert(tell_peer);
            return;
        }
        // Both sides have closed, and the next poll acknowledges the peer's FIN.
        if self.state.link().is_some_and(Link::is_closed) {
            return;
        }
        let reset = match &self.state {
            State::Offered { syn, .. } => syn.refusal(),
            state => state.tcp().and_then(Tcp::reset_segment),
        };
        if tell_peer && let Some(reset) = reset {
            self.path.send(reset, shared, env);
        }
        env.gate.note(Note::State, Some(self.id), format_args!("aborted"));
        self.state = State::Failed(self.state.totals());
    }

    /// Catches up with what the owner has asked for while it was mute.
    pub fn unmute(&mut self, shared: &mut Shared, env: &mut Env) {
        self.muted = false;
        if let Some(tell_peer) = self.late_abort {
            self.abort(tell_peer, shared, env);
        }
        self.lingers_until = self.lingers_until.map(|end| end.min(env.now + TIME_WAIT));
    }

    pub fn release(&mut self, shared: &mut Shared, env: &mut Env) {
        self.abort(true, shared, env);
        self.lingers_until = Some(env.now + if self.muted { MUTE_WAIT } else { TIME_WAIT });
    }
}

//! A connection from its first SYN to its last ACK.

use super::link::Link;
use super::{Event, Shared};
use crate::gate::Note;
use crate::net::host::Host;
use crate::net::{Flow, Frame, Hop};
use crate::tcp::{self, Segment, State, Tcp};
use crate::time::{Time, Timer, earliest};
use crate::{ConnId, Env};
use std::net::IpAddr;
use std::time::Duration;

const ARP_INTERVAL: Duration = Duration::from_secs(1);
/// Long enough for several retransmissions of the peer's FIN.
const TIME_WAIT: Duration = Duration::from_secs(1);
/// How long a mute connection outlives its owner, if the peer never resets it.
const MUTE_WAIT: Duration = Duration::from_secs(3600);

#[derive(Debug)]
pub(super) enum Stage {
    /// Asking for the peer's Ethernet address; the next request is due then.
    Resolving(Time),
    /// The owner has not answered this SYN yet.
    Offered(Box<Segment>),
    Opening,
    Open,
    /// Both sides have closed.
    Closed,
    Failed,
}

#[derive(Debug)]
pub(super) struct Conn {
    pub id: ConnId,
    pub flow: Flow,
    pub hop: Hop,
    pub stage: Stage,
    pub tcp: Tcp,
    pub link: Link,
    pub opened: Time,
    fin_reported: bool,
    /// Since when the owner has wanted it closed.
    closing_since: Option<Time>,
    /// The owner has let go; the connection stays until then for the peer's sake.
    pub lingers_until: Option<Time>,
    pub queued: bool,
    pub scheduled: Option<Time>,
}

impl Conn {
    pub fn new(
        id: ConnId,
        flow: Flow,
        hop: Hop,
        stage: Stage,
        options: tcp::Options,
        now: Time,
    ) -> Conn {
        let link = Link::new(id, !matches!(stage, Stage::Offered(_)));
        let tcp = Tcp::connect(options);
        Conn {
            id,
            flow,
            hop,
            stage,
            tcp,
            link,
            opened: now,
            fin_reported: false,
            closing_since: None,
            lingers_until: None,
            queued: false,
            scheduled: None,
        }
    }

    pub fn is_opening(&self) -> bool {
        matches!(self.stage, Stage::Resolving(_) | Stage::Opening)
    }

    pub fn state_name(&self) -> &'static str {
        match self.stage {
            Stage::Resolving(_) => "resolving",
            Stage::Offered(_) => "offered",
            Stage::Opening if self.tcp.state() == State::SynSent => "syn-sent",
            Stage::Opening => "syn-received",
            Stage::Open if self.link.closing => "closing",
            Stage::Open if self.link.has_ended() => "peer-closed",
            Stage::Open if self.link.stream.is_some() => "rdma",
            Stage::Open => "streaming",
            Stage::Closed => "closed",
            Stage::Failed => "failed",
        }
    }

    pub fn send(&self, segment: Segment, shared: &Shared, env: &mut Env) {
        env.frames.push(Frame::tcp(shared.mac, self.hop, self.flow, segment));
    }

    pub fn handle_segment(&mut self, segment: Segment, shared: &mut Shared, env: &mut Env) {
        match self.stage {
            Stage::Resolving(_) | Stage::Failed => {}
            Stage::Offered(_) if segment.has(tcp::flag::RST) => self.tcp.fail(tcp::Error::Reset),
            Stage::Offered(_) => {}
            Stage::Opening | Stage::Open | Stage::Closed => {
                self.tcp.handle_segment(segment, env.now);
                self.tcp.take_spent().for_each(|record| shared.spares.give(record));
                self.read(shared, env);
                if let Some(ack) = self.tcp.poll_urgent_ack() {
                    self.send(ack, shared, env);
                }
            }
        }
    }

    fn read(&mut self, shared: &mut Shared, env: &mut Env) {
        if matches!(self.stage, Stage::Opening) && self.tcp.state() == State::Established {
            self.stage = Stage::Open;
            env.gate.note(Note::State, Some(self.id), format_args!("established: {}", self.flow));
            let (numbers, mss, scale) =
                (self.tcp.first_numbers(), self.tcp.mss(), self.tcp.peer_scale());
            shared.events.push_back(Event::Established { conn: self.id, numbers, mss, scale });
        }
        if matches!(self.stage, Stage::Open) {
            self.link.retire(&self.tcp, shared);
            self.link.receive(&mut self.tcp, shared, env);
        }
    }

    /// Does all that is due.
    pub fn service(&mut self, shared: &mut Shared, env: &mut Env) {
        self.run_timers(shared, env);
        self.read(shared, env);
        if let State::Failed(error) = self.tcp.state() {
            return self.fail(error, shared, env);
        }
        if matches!(self.stage, Stage::Open) {
            self.link.transmit(&mut self.tcp, shared, env);
            self.link.retire(&self.tcp, shared);
            self.report_close(shared, env);
        }
        if matches!(self.stage, Stage::Opening | Stage::Open | Stage::Closed) {
            self.flush(shared, env);
        }
    }

    pub fn flush(&mut self, shared: &Shared, env: &mut Env) {
        while let Some(segment) = self.tcp.poll_segment(env.now) {
            self.send(segment, shared, env);
        }
    }

    fn report_close(&mut self, shared: &mut Shared, env: &mut Env) {
        if self.link.closing
            && self.tcp.is_fin_acked()
            && !std::mem::replace(&mut self.fin_reported, true)
        {
            shared.events.push_back(Event::FinAcked { conn: self.id });
        }
        if self.fin_reported && self.link.has_ended() {
            self.stage = Stage::Closed;
            env.gate.note(Note::State, Some(self.id), format_args!("closed"));
        }
    }

    fn run_timers(&mut self, shared: &mut Shared, env: &mut Env) {
        let now = env.now;
        let mut expire = |timer: Timer| {
            env.gate.note(Note::Timer, Some(self.id), format_args!("{}", timer.name()))
        };
        if self.is_opening()
            && shared.timeouts.deadline(Timer::Connect, self.opened).is_some_and(|end| end <= now)
        {
            expire(Timer::Connect);
            return self.tcp.fail(tcp::Error::TimedOut);
        }
        if self.link.closing {
            self.closing_since.get_or_insert(now);
        }
        if self.close_deadline(shared).is_some_and(|end| end <= now) {
            expire(Timer::Close);
            return self.tcp.fail(tcp::Error::TimedOut);
        }
        let patience = shared.timeouts[Timer::Retransmit];
        if self.tcp.deadline(patience).is_some_and(|deadline| deadline <= now) {
            if self.tcp.handle_timeout(now, patience) {
                env.gate.note(Note::Timer, Some(self.id), format_args!("rto"));
            } else {
                expire(Timer::Retransmit);
            }
        }
        if let (Stage::Resolving(due), IpAddr::V4(local), IpAddr::V4(remote)) =
            (&mut self.stage, self.flow.local.ip(), self.flow.remote.ip())
            && *due <= now
        {
            *due = now + ARP_INTERVAL;
            env.frames.push(Host::request(shared.mac, local, remote));
        }
    }

    fn fail(&mut self, error: tcp::Error, shared: &mut Shared, env: &mut Env) {
        if matches!(self.stage, Stage::Failed | Stage::Closed) {
            return;
        }
        let was_open = matches!(self.stage, Stage::Open);
        self.end(shared);
        env.gate.note(Note::State, Some(self.id), format_args!("failed: {error:?}"));
        if self.lingers_until.is_none() {
            shared.events.push_back(Event::Failed { conn: self.id, error, was_open });
        }
    }

    /// Stops all activity, and tells nobody.
    pub fn end(&mut self, shared: &mut Shared) {
        shared.detach(self.link.stop_rdma());
        self.tcp.fail(tcp::Error::Reset);
        self.stage = Stage::Failed;
    }

    /// Ends the connection, with a reset if `tell_peer`. A mute one only loses its QP.
    pub fn abort(&mut self, tell_peer: bool, shared: &mut Shared, env: &mut Env) {
        if self.link.muted || matches!(self.stage, Stage::Failed | Stage::Closed) {
            return shared.detach(self.link.stop_rdma());
        }
        let reset = match &self.stage {
            Stage::Offered(syn) => syn.refusal(),
            _ => self.tcp.reset_segment(),
        };
        if let Some(reset) = reset.filter(|_| tell_peer) {
            self.send(reset, shared, env);
        }
        env.gate.note(Note::State, Some(self.id), format_args!("aborted"));
        self.end(shared);
    }

    pub fn release(&mut self, shared: &mut Shared, env: &mut Env) {
        self.abort(true, shared, env);
        self.lingers_until = Some(env.now + if self.link.muted { MUTE_WAIT } else { TIME_WAIT });
    }

    /// iw_cxgb4 gives up on a close without aborting it, and its QP cannot be destroyed until the card ends it.
    fn close_deadline(&self, shared: &Shared) -> Option<Time> {
        let waiting = matches!(self.stage, Stage::Open) && self.lingers_until.is_none();
        shared.timeouts.deadline(Timer::Close, self.closing_since.filter(|_| waiting)?)
    }

    pub fn is_over(&self, now: Time) -> bool {
        self.lingers_until.is_some_and(|end| end <= now || matches!(self.stage, Stage::Failed))
    }

    pub fn deadline(&self, shared: &Shared) -> Option<Time> {
        let connect =
            shared.timeouts.deadline(Timer::Connect, self.opened).filter(|_| self.is_opening());
        let arp = if let Stage::Resolving(due) = self.stage { Some(due) } else { None };
        let tcp = self.tcp.deadline(shared.timeouts[Timer::Retransmit]);
        [arp, tcp, self.close_deadline(shared), self.lingers_until]
            .into_iter()
            .fold(connect, earliest)
    }
}

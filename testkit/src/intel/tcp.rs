//! The driver's own TCP, which carries one MPA frame each way.

use super::qps::Stage;
use super::words;
use super::{Intel, Timer, ilq};
use crate::verbs::{ConnectError, Event, Result};
use firmware::QpId;
use firmware::iwarp::mpa::Startup;
use firmware::layout::Layout;
use firmware::net::{Flow, Frame, Hop, Mac, Segment, flag};
use firmware::time::Time;
use irdma::abi::control::{self, Qhash, QpContext, op};
use irdma::abi::events::tcp::ESTABLISHED;
use std::time::Duration;

/// The time between two tries of anything.
const TICK: Duration = Duration::from_secs(1);
const WINDOW: u32 = 256 << 10;
const WINDOW_SCALE: u8 = 3;
/// The MSS of a peer that names none (RFC 9293 section 3.7.1).
const DEFAULT_MSS: u16 = 536;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Phase {
    Resolving,
    SynSent,
    SynReceived,
    /// Awaiting the peer's MPA frame, with what has come of it.
    Negotiating(Vec<u8>),
    Offered(Startup),
    Rejecting,
}

impl Phase {
    /// The ticks after which it is given up.
    fn patience(&self) -> u32 {
        match self {
            Phase::Resolving => 5,
            Phase::SynSent | Phase::SynReceived | Phase::Rejecting => 10,
            Phase::Negotiating(_) | Phase::Offered(_) => 60,
        }
    }
}

pub struct Endpoint {
    pub flow: Flow,
    pub mac: Mac,
    pub phase: Phase,
    /// An initiator's QP and request.
    pub active: Option<(QpId, Startup)>,
    /// The peer's SYN, but with the last window that it has given.
    pub theirs: Segment,
    pub send_next: u32,
    pub receive_next: u32,
    pub unacknowledged: Option<Segment>,
    ticks: u32,
    timer: Option<Time>,
}

impl Intel {
    /// Adds or deletes the entry that brings the ILQ a connection's segments, or a listener's SYNs.
    pub(super) fn steer(&mut self, r#type: u8, flow: Flow, add: bool) -> Result {
        let ((local_high, local_low), (remote_high, remote_low)) =
            (words(flow.local.ip()), words(flow.remote.ip()));
        let entry = Qhash {
            manage: add.into(),
            r#type,
            ipv4: flow.local.is_ipv4(),
            local_port: flow.local.port(),
            remote_port: flow.remote.port(),
            qp: ilq::QP,
            local_low,
            local_high,
            remote_low,
            remote_high,
        };
        self.control.call_with(&mut *self.bus, op::MANAGE_QHASH, |command| {
            entry.store(command);
            control::QhashMac { mac: self.nic.mac }.store(command);
        })
    }

    pub(super) fn open(&mut self, flow: Flow, active: Option<(QpId, Startup)>) -> Result<u32> {
        self.steer(control::QHASH_ESTABLISHED, flow, true)?;
        self.endpoints_made += 1;
        let id = self.endpoints_made;
        let endpoint = Endpoint {
            flow,
            mac: Mac::default(),
            phase: Phase::Resolving,
            active,
            theirs: Segment::default(),
            // The first one wraps at once.
            send_next: (id - 1).wrapping_mul(0x9e37_79b9).wrapping_sub(5),
            receive_next: 0,
            unacknowledged: None,
            ticks: 0,
            timer: None,
        };
        self.endpoints.insert(id, endpoint);
        Ok(id)
    }

    pub(super) fn enter(&mut self, id: u32, phase: Phase) {
        let endpoint = &mut self.endpoints[&id];
        (endpoint.phase, endpoint.ticks) = (phase, 0);
        self.timers.set(Timer::Tick(id), &mut endpoint.timer, Some(self.bus.now() + TICK));
    }

    /// Sends a segment. One that takes sequence numbers is sent again until it is acknowledged.
    pub(super) fn send(&mut self, id: u32, flags: u8, payload: Vec<u8>) {
        let endpoint = &mut self.endpoints[&id];
        let mut segment = Segment {
            seq: endpoint.send_next,
            ack: endpoint.receive_next,
            flags,
            window: (WINDOW >> WINDOW_SCALE) as u16,
            payload: payload.into(),
            ..Segment::default()
        };
        if segment.has(flag::SYN) {
            let may_scale = flags == flag::SYN || endpoint.theirs.scale.is_some();
            segment.mss = Some(endpoint.flow.mss(self.mtu));
            segment.scale = may_scale.then_some(WINDOW_SCALE);
        }
        let len = segment.payload.len() as u32 + u32::from(segment.has(flag::SYN | flag::FIN));
        if len > 0 {
            endpoint.send_next = endpoint.send_next.wrapping_add(len);
            endpoint.unacknowledged = Some(segment.clone());
        }
        self.emit(id, segment);
    }

    pub(super) fn emit(&mut self, id: u32, segment: Segment) {
        let Endpoint { flow, mac, .. } = self.endpoints[&id];
        self.send_frame(
            flow,
            mac,
            &Frame::tcp(self.nic.mac, Hop { mac, vlan: None }, flow, segment),
        );
    }

    pub(super) fn tick(&mut self, id: u32) -> Result {
        let endpoint = &mut self.endpoints[&id];
        endpoint.timer = None;
        endpoint.ticks += 1;
        if endpoint.ticks == endpoint.phase.patience() {
            return self.reset(id, ConnectError::TimedOut);
        }
        self.timers.set(Timer::Tick(id), &mut endpoint.timer, Some(self.bus.now() + TICK));
        if let Some(segment) = endpoint.unacknowledged.clone() {
            self.emit(id, segment);
        } else if endpoint.phase == Phase::Resolving {
            self.resolve(id)?;
        }
        Ok(())
    }

    /// Ends an endpoint, and tells the peer. An initiator's connect fails with `error`.
    pub(super) fn reset(&mut self, id: u32, error: ConnectError) -> Result {
        if !matches!(self.endpoints[&id].phase, Phase::Resolving | Phase::SynSent) {
            self.send(id, flag::RST | flag::ACK, Vec::new());
        }
        if let Some((qp, _)) = self.close(id)? {
            self.events.push_back(Event::Connected(qp, Err(error)));
        }
        Ok(())
    }

    /// Ends an endpoint in silence, and returns an initiator's QP and request.
    pub(super) fn close(&mut self, id: u32) -> Result<Option<(QpId, Startup)>> {
        let Endpoint { flow, active, .. } = self.forget(id);
        if let Some((qp, _)) = &active {
            self.qps[qp].stage = Stage::Idle;
        }
        self.steer(control::QHASH_ESTABLISHED, flow, false).map(|()| active)
    }

    /// The same, but its steering entry is left to the card.
    pub(super) fn forget(&mut self, id: u32) -> Endpoint {
        let mut endpoint = self.endpoints.swap_remove(&id).expect("an endpoint");
        self.timers.set(Timer::Tick(id), &mut endpoint.timer, None);
        endpoint
    }

    /// `context`, with what the card needs to go on with an endpoint's connection.
    pub(super) fn describe(&mut self, id: u32, context: QpContext) -> Result<QpContext> {
        let index = self.arp_index(self.endpoints[&id].mac)?;
        let Endpoint { flow, ref theirs, send_next, receive_next, .. } = self.endpoints[&id];
        let ((local_high, local_low), (remote_high, remote_low)) =
            (words(flow.local.ip()), words(flow.remote.ip()));
        let send_scale = theirs.scale.unwrap_or(0).min(14);
        let receive_scale = if theirs.scale.is_some() { WINDOW_SCALE } else { 0 };
        Ok(QpContext {
            ipv4: flow.local.is_ipv4(),
            local_port: flow.local.port(),
            remote_port: flow.remote.port(),
            local_high,
            local_low,
            remote_high,
            remote_low,
            mss: theirs.mss.unwrap_or(DEFAULT_MSS).min(flow.mss(self.mtu)),
            arp_index: index,
            tcp_state: ESTABLISHED,
            send_scale,
            receive_scale,
            send_next,
            send_window: u32::from(theirs.window) << send_scale,
            receive_next,
            receive_window: WINDOW >> WINDOW_SCALE << receive_scale,
            ..context
        })
    }

    /// The place of `mac` in the card's ARP table, which gets it if it is new.
    pub(super) fn arp_index(&mut self, mac: Mac) -> Result<u16> {
        let known = self.arp_table.iter().position(|known| *known == mac);
        let index = known.unwrap_or(self.arp_table.len()) as u16;
        if known.is_none() {
            self.call(op::MANAGE_ARP, control::Arp { index, valid: true, mac })?;
            self.arp_table.push(mac);
        }
        Ok(index)
    }
}

//! An established connection: its TCP, both directions above that, and the RDMA stream.

use super::inbound::{Arrival, Inbound};
use super::outbound::Outbound;
use super::{EngineEvent, RdmaOptions, Role, Served, Shared};
use crate::gate::Note;
use crate::intervention::TerminateCode;
use crate::iwarp::mpa::{REPLY_KEY, Startup};
use crate::iwarp::rdmap::{Bound, DdpSegment, Stream};
use crate::iwarp::tcp::Tcp;
use crate::net::Segment;
use crate::time::Time;
use crate::{ConnId, Env, QpId};

#[derive(Debug)]
pub(super) struct Link {
    conn: ConnId,
    pub tcp: Tcp,
    pub inbound: Inbound,
    pub outbound: Outbound,
    /// There is one while the connection is in RDMA mode.
    pub stream: Option<Stream>,
}

/// The stream, if there is one, with what it works on.
#[inline(always)]
fn bind<'a>(stream: &'a mut Option<Stream>, shared: &'a mut Shared) -> Option<Bound<'a>> {
    let stream = stream.as_mut()?;
    let verbs = shared.verbs.transfer(stream.qp, &stream.qp_place)?;
    Some(Bound { stream, verbs, common: &mut shared.common })
}

impl Link {
    pub fn new(conn: ConnId, role: Role, tcp: Tcp) -> Link {
        Link {
            conn,
            tcp,
            inbound: Inbound::new(conn, role),
            outbound: Outbound::new(conn, role),
            stream: None,
        }
    }

    pub fn is_held(&self) -> bool {
        self.inbound.is_held() || self.outbound.is_held()
    }

    /// Whether the owner has been told of the close of both directions.
    pub fn is_closed(&self) -> bool {
        self.outbound.has_ended() && self.inbound.has_ended()
    }

    pub fn send_startup(&mut self, bytes: Vec<u8>) {
        if !self.tcp.has_room() {
            return;
        }
        if let Some(stream) = &mut self.stream
            && let Ok(Some(reply)) = Startup::parse(&bytes, REPLY_KEY)
        {
            stream.expect_rtr(reply.enhanced);
        }
        self.outbound.queue_startup(bytes);
    }

    pub fn start_rdma(
        &mut self,
        qp: QpId,
        options: &RdmaOptions,
        shared: &mut Shared,
        env: &mut Env,
    ) {
        shared.by_qp.insert(qp, self.conn);
        let [send, receive] = options.framing();
        self.stream = Some(Stream::new(self.conn, qp, options, self.tcp.mss()));
        self.inbound.start_fpdus(receive);
        self.inbound.partials = options.driver_joins.then(Default::default);
        self.outbound.start_fpdus(send);
        env.gate.note(Note::State, Some(self.conn), format_args!("RDMA with QP {qp}"));
    }

    /// Lets go of the QP. The peer's bytes are thrown away from here on.
    pub fn stop_rdma(&mut self, shared: &mut Shared) {
        self.inbound.discard();
        if let Some(stream) = self.stream.take() {
            shared.by_qp.swap_remove(&stream.qp);
        }
    }

    pub fn close(&mut self) {
        self.outbound.close();
        if self.stream.is_none() {
            self.inbound.discard();
        }
    }

    /// Sends the Terminate that the stream's own error calls for, or else one with `code`.
    pub fn terminate(&mut self, code: TerminateCode) {
        let own = self.stream.as_mut().and_then(Stream::halt);
        self.outbound.queue_terminate(own.unwrap_or_else(|| DdpSegment::terminate(code)));
    }

    pub fn terminate_with(&mut self, payload: &[u8]) {
        self.stream.as_mut().and_then(Stream::halt);
        self.outbound.queue_terminate(DdpSegment::terminate_with(payload));
    }

    /// Writes a Terminate ahead of whatever waits at the gate.
    pub fn inject_terminate(&mut self, code: TerminateCode) {
        self.outbound.inject(DdpSegment::terminate(code), &mut self.tcp);
    }

    /// Takes the peer as having closed.
    pub fn end_input(&mut self, shared: &mut Shared) {
        if !self.inbound.has_ended() {
            shared.report(EngineEvent::PeerClosed { conn: self.conn });
        }
        self.inbound.end();
    }

    /// Gives a segment to TCP, and completes what it acknowledges.
    #[inline(always)]
    pub fn handle_segment(&mut self, segment: Segment, shared: &mut Shared, now: Time) {
        let acked = self.tcp.acked();
        self.tcp.handle_segment(segment, now);
        if self.tcp.acked() > acked {
            for record in self.tcp.take_spent() {
                shared.common.spares.give(record);
            }
            self.retire(shared);
        }
    }

    /// Completes whatever TCP's acknowledgements allow.
    fn retire(&mut self, shared: &mut Shared) {
        for _ in 0..self.outbound.take_acked_startups(self.tcp.acked()) {
            shared.report(EngineEvent::StartupAcked { conn: self.conn });
        }
        if let Some(mut bound) = bind(&mut self.stream, shared) {
            bound.retire(self.tcp.acked());
        }
    }

    /// Handles all that the peer has sent, as far as the gate lets it.
    pub fn receive(&mut self, shared: &mut Shared, env: &mut Env) {
        let Link { conn, tcp, inbound, stream, .. } = self;
        let acked = tcp.acked();
        let has_ended = inbound.deliver(tcp, env, |arrival, env| match arrival {
            Arrival::Startup(bytes) => shared.report(EngineEvent::Startup { conn: *conn, bytes }),
            Arrival::Fpdu(ulpdu) => {
                if let Some(mut bound) = bind(stream, shared) {
                    bound.receive(ulpdu, env);
                    bound.retire(acked);
                }
            }
        });
        if let Some(partials) = &mut inbound.partials {
            partials.events(*conn).for_each(|event| shared.report(event));
        }
        if has_ended {
            self.end_input(shared);
        }
    }

    /// Writes a slice of what there is to send into TCP.
    pub fn transmit(&mut self, shared: &mut Shared, env: &mut Env) -> Served {
        let served = self.outbound.transmit(&mut self.tcp, bind(&mut self.stream, shared), env);
        // What a fault has dropped counts as acknowledged with the bytes before it.
        self.retire(shared);
        served
    }

    pub fn report_fin_acked(&mut self, shared: &mut Shared) {
        if self.outbound.is_closing() && !self.outbound.has_ended() && self.tcp.is_fin_acked() {
            self.outbound.end();
            shared.report(EngineEvent::FinAcked { conn: self.conn });
        }
    }
}

//! What the engine reports, as the CPL messages that tell the driver of it.

use super::T5;
use super::abi::cpl::{self, Status};
use super::abi::limits::MTUS;
use super::abi::sge::WrHeader;
use super::abi::{Iq, Tid, mailbox, points};
use super::connections::{Connection, State};
use super::ingress::{Carrier, Notice};
use super::ledger::{Origin, Resource};
use crate::Fields;
use crate::refusal::Checked;
use firmware::engine::Event;
use firmware::gate::{Message, Point, Raw};
use firmware::layout::Layout;
use firmware::net::{Flow, Frame, Packet};
use firmware::{ConnId, Env, ListenerId, tcp};

/// Any number but 0 tells the driver that its MPA frame was sent.
const CREDITS: u8 = 1;

/// The `FW6_MSG` that answers a work request, if it asks for an answer. It carries the driver's pointer.
pub fn reply_to(request: WrHeader, status: u8) -> Option<Notice> {
    let point = crate::find(points::REPLIES, request.opcode).filter(|_| request.compl)?;
    let mut bytes = cpl::WrReply { status, cookie: request.cookie }.to_vec();
    bytes[..2].copy_from_slice(&[cpl::FW6_MSG, cpl::FW6_WR_RPL]);
    Some(Notice { raw: Raw::new(point, bytes), carrier: Carrier::Inline })
}

impl T5 {
    /// Answers a work request, behind the held completions of `cqs`.
    pub(super) fn reply(&mut self, queue: Iq, request: WrHeader, result: &Checked, cqs: &[Iq]) {
        if let Some(notice) = reply_to(request, if result.is_ok() { 0 } else { mailbox::EINVAL }) {
            self.post_behind(cqs.to_vec(), queue, notice);
        }
    }

    pub(super) fn tell(&mut self, tid: Tid, notice: Notice) {
        self.tell_behind(Vec::new(), tid, notice);
    }

    /// Stops the connection's QP, and sends `notice` once its completions are written.
    pub(super) fn tell_after_completions(&mut self, tid: Tid, notice: Notice) {
        let cqs = self.stop_qp(tid);
        self.tell_behind(cqs, tid, notice);
    }

    fn tell_behind(&mut self, cqs: Vec<Iq>, tid: Tid, mut notice: Notice) {
        if let Some(connection) = self.connections.table.get(&tid) {
            notice.raw.conn = Some(connection.conn);
            self.post_behind(cqs, connection.queue, notice);
        }
    }

    pub(super) fn tell_untold(&mut self, tid: Tid) {
        let Some(connection) = self.connections.table.get_mut(&tid) else { return };
        if let Some(status) = connection.untold.take() {
            connection.state = State::Ended;
            self.ledger.mark_ended(tid);
            self.tell_after_completions(
                tid,
                Notice::event(cpl::ABORT_REQ_RSS, Status { tid, status }),
            );
        }
    }

    pub(super) fn translate(&mut self, event: Event, env: &mut Env) {
        let conn = match event {
            Event::Completion(completion) => return self.complete(completion),
            Event::Syn { conn, listener, flow, frame, .. } => {
                return self.offer(conn, listener, flow, &frame, env);
            }
            Event::Established { conn, .. }
            | Event::Startup { conn, .. }
            | Event::StartupAcked { conn }
            | Event::PeerClosed { conn }
            | Event::FinAcked { conn }
            | Event::Failed { conn, .. }
            | Event::ProtocolError { conn, .. }
            | Event::Terminated { conn, .. } => conn,
        };
        let Some(&tid) = self.connections.by_conn.get(&conn) else { return };
        let connection = &mut self.connections.table[&tid];
        if matches!(event, Event::PeerClosed { .. } | Event::FinAcked { .. }) {
            connection.fins += 1;
            if connection.fins == 2 {
                self.ledger.mark_ended(tid);
            }
        }
        let notice = match event {
            _ if connection.state == State::Ended => return,
            Event::Established { numbers, mss, scale, .. } => {
                established(tid, connection, numbers, mss, scale)
            }
            Event::Startup { bytes, .. } => {
                Notice::event(cpl::RX_DATA, cpl::RxData { tid, len: bytes.len(), status: 0 })
                    .followed_by(&bytes)
            }
            Event::StartupAcked { .. } => {
                Notice::event(cpl::FW4_ACK, cpl::Fw4Ack { tid, credits: CREDITS })
            }
            Event::PeerClosed { .. } => Notice::event(cpl::PEER_CLOSE, cpl::Notice { tid }),
            Event::FinAcked { .. } => Notice::event(cpl::CLOSE_CON_RPL, Status { tid, status: 0 }),
            Event::Terminated { .. } => Notice::event(cpl::RDMA_TERMINATE, cpl::Notice { tid }),
            Event::ProtocolError { qp, error, .. } => super::completions::async_error(qp, error),
            Event::Failed { error, .. } => return self.failed(tid, error),
            Event::Completion(_) | Event::Syn { .. } => return,
        };
        self.tell(tid, notice);
    }

    fn failed(&mut self, tid: Tid, error: tcp::Error) {
        let connection = &mut self.connections.table[&tid];
        let status = match (error, connection.state) {
            (tcp::Error::Refused | tcp::Error::Reset, _) => cpl::ERR_CONN_RESET,
            (tcp::Error::TimedOut, State::Connecting | State::Accepting) => cpl::ERR_CONN_TIMEDOUT,
            (tcp::Error::TimedOut, _) if connection.closing => cpl::ERR_FINWAIT2_TIMEDOUT,
            (tcp::Error::TimedOut, _) => cpl::ERR_XMIT_TIMEDOUT,
        };
        if connection.state == State::Connecting {
            connection.state = State::Ended;
            self.ledger.mark_ended(tid);
            let atid = connection.origin;
            return self.tell(
                tid,
                Notice::event(cpl::ACT_OPEN_RPL, cpl::ActOpenRpl { tid, atid, status }),
            );
        }
        connection.untold = Some(status);
        if !matches!(connection.state, State::Offered | State::Announced) {
            self.tell_untold(tid);
        }
    }

    fn offer(&mut self, conn: ConnId, stid: ListenerId, flow: Flow, frame: &Frame, env: &mut Env) {
        let syn = Packet::parse(frame.headers()).and_then(|packet| Some((packet, packet.ip?)));
        let queue = self.connections.listeners.get(&stid).map(|listener| listener.1);
        let (Some((packet, ip)), Some(queue), Some(tid)) =
            (syn, queue, self.connections.unused_tid())
        else {
            return self.engine.release(conn, env);
        };
        let options = packet.segment(frame).map(|(_, segment)| segment).unwrap_or_default();
        let headers = &frame.headers()[..ip.end - options.payload.len()];
        let request = cpl::PassAcceptReq {
            tid,
            len: headers.len(),
            eth_hdr_len: packet.start,
            ip_hdr_len: ip.start - packet.start,
            tcp_hdr_len: headers.len() - ip.start,
            vlan: packet.from.vlan.unwrap_or(cpl::NO_VLAN),
            stid,
            mss: options.mss.unwrap_or(0),
            wsf: options.scale.unwrap_or(0),
        };
        self.connections
            .add(tid, Connection::new(conn, flow, State::Offered, queue, stid.0, env.now));
        let notice = Notice::event(cpl::PASS_ACCEPT_REQ, request).followed_by(headers);
        self.ledger
            .add(Resource::Connection(tid), Origin { point: notice.raw.point, time: env.now });
        self.tell(tid, notice);
    }

    pub(super) fn raise_event(
        &mut self,
        point: &'static Point,
        fields: &Fields,
        conn: Option<ConnId>,
    ) {
        let Some(&(opcode, _)) = points::EVENTS.iter().find(|entry| std::ptr::eq(&entry.1, point))
        else {
            return;
        };
        let found = conn
            .and_then(|conn| self.connections.by_conn.get(&conn))
            .map(|tid| (*tid, &self.connections.table[tid]));
        let mut notice = Notice::event(opcode, cpl::Fw6Msg::zero());
        for field in point.fields {
            let value = match (field.name(), found) {
                ("tid", Some((tid, _))) => tid.0,
                ("atid" | "stid", Some((_, connection))) => connection.origin,
                ("qpid", Some((_, connection))) => connection.qp.unwrap_or_default().0,
                ("type", _) => cpl::FW6_CQE.into(),
                _ => continue,
            };
            field.set(&mut notice.raw.bytes, value.into());
        }
        fields.iter().for_each(|(field, value)| notice.set(*field, value));
        if let Some(data) = cpl::RxData::parse(&notice.raw.bytes).filter(|_| opcode == cpl::RX_DATA)
        {
            notice.raw.bytes.truncate(cpl::RxData::SIZE);
            notice = notice.followed_by(&vec![0; data.len]);
        }
        match (found, self.ingress.firmware_events) {
            (Some((tid, _)), _) => self.tell(tid, notice),
            (None, Some(queue)) => self.ingress.post(queue, notice),
            (None, None) => {}
        }
    }
}

fn established(
    tid: Tid,
    connection: &mut Connection,
    (snd_isn, rcv_isn): (u32, u32),
    mss: u16,
    scale: Option<u8>,
) -> Notice {
    let (opcode, state) = match connection.state {
        State::Connecting => (cpl::ACT_ESTABLISH, State::Announced),
        _ => (cpl::PASS_ESTABLISH, State::Open),
    };
    connection.state = state;
    let mss = MTUS.iter().rposition(|&mtu| connection.flow.mss(mtu) <= mss).unwrap_or(0);
    let (atid, snd_wscale, wscale_ok) = (connection.origin, scale.unwrap_or(0), scale.is_some());
    Notice::event(
        opcode,
        cpl::Establish { tid, atid, mss, snd_wscale, wscale_ok, snd_isn, rcv_isn },
    )
}

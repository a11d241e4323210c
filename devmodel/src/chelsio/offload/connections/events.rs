//! What the engine reports of connections, as the CPL messages that tell the driver of it.

use super::{Connection, Connections, State, Teardown};
use crate::chelsio::abi::Iq;
use crate::chelsio::abi::cpl::{self, Status, TidOnly};
use crate::chelsio::abi::limits::MTUS;
use crate::chelsio::offload::ledger::Origin;
use crate::chelsio::rings::{Cpl, Ingress};
use firmware::engine::Event;
use firmware::net::{Flow, Frame, Packet};
use firmware::time::Time;
use firmware::{ConnId, ListenerId, tcp};

/// Any number but 0 tells the driver that its MPA frame was sent.
const CREDITS: u8 = 1;

/// A SYN for one of the driver's listeners.
pub struct Syn<'a> {
    pub conn: ConnId,
    pub stid: ListenerId,
    pub flow: Flow,
    pub frame: &'a Frame,
}

impl Connections {
    /// Gives a SYN a tid, and returns the message that asks the driver about it. `None` if the table is full.
    pub fn offer(&mut self, syn: Syn, queue: Iq, now: Time) -> Option<Cpl> {
        let packet = Packet::parse(syn.frame.headers())?;
        let ip = packet.ip?;
        let tid = self.unused_tid()?;
        let segment = packet.segment(syn.frame).map(|(_, segment)| segment).unwrap_or_default();
        let headers = &syn.frame.headers()[..ip.end - segment.payload.len()];
        let request = cpl::PassAcceptReq {
            tid,
            len: headers.len(),
            eth_hdr_len: packet.start,
            ip_hdr_len: ip.start - packet.start,
            tcp_hdr_len: headers.len() - ip.start,
            vlan: packet.from.vlan.unwrap_or(cpl::NO_VLAN),
            tos: segment.tos,
            stid: syn.stid,
            mss: segment.mss.unwrap_or(0),
            wsf: segment.scale.unwrap_or(0),
        };
        let message = Cpl::event(cpl::PASS_ACCEPT_REQ, request).followed_by(headers);
        self.add(Connection {
            tid,
            conn: syn.conn,
            state: State::Offered,
            queue,
            opener: syn.stid.0,
            flow: syn.flow,
            l2t_index: None,
            origin: Origin { point: message.raw.point, time: now },
            unreported_failure: None,
            closing_since: None,
            fins: 0,
        });
        Some(message.on(Some(syn.conn)))
    }
}

impl Connection {
    /// Tells the driver of an event of TCP or of the stream.
    pub fn translate(&mut self, event: Event, ingress: &mut Ingress) -> Option<Teardown> {
        let tid = self.tid;
        let message = match event {
            Event::Established { numbers: (snd_isn, rcv_isn), mss, scale, .. } => {
                let establish = cpl::Establish {
                    tid,
                    atid: self.opener,
                    mss: MTUS.iter().rposition(|&mtu| self.flow.mss(mtu) <= mss).unwrap_or(0),
                    snd_wscale: scale.unwrap_or(0),
                    wscale_ok: scale.is_some(),
                    snd_isn,
                    rcv_isn,
                };
                self.establish(establish)
            }
            Event::Startup { bytes, .. } => {
                let data = cpl::RxData { tid, len: bytes.len(), status: 0 };
                Cpl::event(cpl::RX_DATA, data).followed_by(&bytes)
            }
            Event::StartupAcked { .. } => {
                Cpl::event(cpl::FW4_ACK, cpl::Fw4Ack { tid, credits: CREDITS })
            }
            Event::PeerClosed { .. } => {
                self.fins += 1;
                Cpl::event(cpl::PEER_CLOSE, TidOnly { tid })
            }
            Event::FinAcked { .. } => {
                self.fins += 1;
                Cpl::event(cpl::CLOSE_CON_RPL, Status { tid, status: 0 })
            }
            Event::Terminated { .. } => Cpl::event(cpl::RDMA_TERMINATE, TidOnly { tid }),
            Event::Failed { error, .. } => return self.fail(error, ingress),
            Event::Completion(_) | Event::Syn { .. } | Event::ProtocolError { .. } => return None,
        };
        self.tell(message, ingress);
        None
    }

    fn establish(&mut self, message: cpl::Establish) -> Cpl {
        if self.state == State::Connecting {
            self.state = State::Announced;
            Cpl::event(cpl::ACT_ESTABLISH, message)
        } else {
            self.state = State::Open;
            Cpl::event(cpl::PASS_ESTABLISH, message)
        }
    }

    fn fail(&mut self, error: tcp::Error, ingress: &mut Ingress) -> Option<Teardown> {
        let status = match (error, self.state) {
            (tcp::Error::Refused | tcp::Error::Reset, _) => cpl::ERR_CONN_RESET,
            (tcp::Error::TimedOut, State::Connecting | State::Accepting) => cpl::ERR_CONN_TIMEDOUT,
            (tcp::Error::TimedOut, _) if self.closing_since.is_some() => cpl::ERR_FINWAIT2_TIMEDOUT,
            (tcp::Error::TimedOut, _) => cpl::ERR_XMIT_TIMEDOUT,
        };
        match self.state {
            State::Connecting => {
                self.state = State::Ended;
                let reply = cpl::ActOpenRpl { tid: self.tid, atid: self.opener, status };
                self.tell(Cpl::event(cpl::ACT_OPEN_RPL, reply), ingress);
                None
            }
            State::Offered | State::Announced => {
                self.unreported_failure = Some(status);
                None
            }
            _ => Some(self.end(cpl::ABORT_REQ_RSS, status)),
        }
    }
}

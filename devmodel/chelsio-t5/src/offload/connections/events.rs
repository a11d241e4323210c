//! What the engine reports of connections, as the CPL messages that tell the driver of it.

use super::numbers::Numbers;
use super::{Connection, Connections, State, Teardown};
use crate::abi::Iq;
use crate::abi::cpl::{self, Status, TidOnly};
use crate::abi::limits::MTUS;
use crate::rings::{Cpl, Ingress};
use card::{ConnId, EngineEvent, Flow, Hop, ListenerId, Origin, Syn, TcpError, Time};

/// Any number but 0 tells the driver that its MPA frame was sent.
const CREDITS: u8 = 1;

/// A SYN for one of the driver's listeners.
pub struct Offered {
    pub conn: ConnId,
    pub stid: ListenerId,
    pub flow: Flow,
    pub hop: Hop,
    pub syn: Box<Syn>,
}

impl Connections {
    /// Gives a SYN a tid, and returns the message that asks the driver about it. `None` if the table is full.
    pub fn offer(&mut self, offered: Offered, queue: Iq, now: Time) -> Option<Cpl> {
        let Offered { conn, stid, flow, hop, syn } = offered;
        let Syn { headers, lengths, tos, mss, scale, .. } = *syn;
        let tid = self.unused_tid()?;
        let request = cpl::PassAcceptReq {
            tid,
            len: headers.len(),
            eth_hdr_len: lengths.ethernet,
            ip_hdr_len: lengths.ip,
            tcp_hdr_len: headers.len() - lengths.ethernet - lengths.ip,
            vlan: hop.vlan.unwrap_or(cpl::NO_VLAN),
            tos,
            stid,
            mss: mss.unwrap_or(0),
            wsf: scale.unwrap_or(0),
        };
        let message = Cpl::event(cpl::PASS_ACCEPT_REQ, request).followed_by(&headers);
        self.add(Connection {
            tid,
            conn,
            state: State::Offered,
            queue,
            opener: stid.0,
            flow,
            l2t_index: None,
            origin: Origin { point: message.raw.point, time: now },
            unreported_failure: None,
            closing_since: None,
            numbers: None,
            fins: 0,
        });
        Some(message.on(Some(conn)))
    }
}

impl Connection {
    /// Tells the driver of an event of TCP or of the stream.
    pub fn translate(&mut self, event: EngineEvent, ingress: &mut Ingress) -> Option<Teardown> {
        let tid = self.tid;
        let message = match event {
            EngineEvent::Established { numbers: (snd_isn, rcv_isn), mss, scale, .. } => {
                let establish = cpl::Establish {
                    tid,
                    atid: self.opener,
                    mss: MTUS.iter().rposition(|&mtu| self.flow.mss(mtu) <= mss).unwrap_or(0),
                    snd_wscale: scale.unwrap_or(0),
                    wscale_ok: scale.is_some(),
                    snd_isn,
                    rcv_isn,
                };
                self.numbers = Some(Numbers {
                    sent: snd_isn,
                    received: rcv_isn,
                    first_received: rcv_isn,
                    mss: self.flow.mss(MTUS[establish.mss]),
                    scale: establish.snd_wscale,
                });
                self.establish(establish)
            }
            EngineEvent::Startup { bytes, .. } => {
                if let Some(numbers) = &mut self.numbers {
                    numbers.received = numbers.received.wrapping_add(bytes.len() as u32);
                }
                let data = cpl::RxData { tid, len: bytes.len(), status: 0 };
                Cpl::event(cpl::RX_DATA, data).followed_by(&bytes)
            }
            EngineEvent::StartupAcked { .. } => {
                Cpl::event(cpl::FW4_ACK, cpl::Fw4Ack { tid, credits: CREDITS })
            }
            EngineEvent::PeerClosed { .. } => {
                self.fins += 1;
                Cpl::event(cpl::PEER_CLOSE, TidOnly { tid })
            }
            EngineEvent::FinAcked { .. } => {
                self.fins += 1;
                Cpl::event(cpl::CLOSE_CON_RPL, Status { tid, status: 0 })
            }
            EngineEvent::Terminated { .. } => Cpl::event(cpl::RDMA_TERMINATE, TidOnly { tid }),
            EngineEvent::Failed { error, .. } => return self.fail(error, ingress),
            _ => return None,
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

    fn fail(&mut self, error: TcpError, ingress: &mut Ingress) -> Option<Teardown> {
        let status = match (error, self.state) {
            (TcpError::Refused | TcpError::Reset, _) => cpl::ERR_CONN_RESET,
            (TcpError::TimedOut, State::Connecting | State::Accepting) => cpl::ERR_CONN_TIMEDOUT,
            (TcpError::TimedOut, _) if self.closing_since.is_some() => cpl::ERR_FINWAIT2_TIMEDOUT,
            (TcpError::TimedOut, _) => cpl::ERR_XMIT_TIMEDOUT,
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

//! Listeners and connections, with the timers that the card leaves to its driver.

mod negotiation;

use super::T5;
use super::rings::{seal, view};
use crate::bus::PATIENCE;
use crate::stack::startup;
use crate::verbs::{ConnectError, Error, Event, Listener, Result};
use chelsio_t5::abi::cpl::{self, Opt0, Opt2, TidRequest};
use chelsio_t5::abi::limits::{MTUS, SERVERS};
use chelsio_t5::abi::sge::{self, Flowc};
use chelsio_t5::abi::{Tid, formats, ri};
use firmware::iwarp::mpa::{REQUEST_KEY, Startup};
use firmware::layout::Layout;
use firmware::net::{Mac, Packet};
use firmware::time::{Deadlines, Time};
use firmware::{ListenerId, Map, QpId};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

const ATID_BITS: u32 = 14;
const ARP_INTERVAL: Duration = Duration::from_secs(1);
const ARP_TRIES: u32 = 5;
const WINDOW_KIB: u32 = 256;
const WINDOW_SCALE: u8 = 3;

#[derive(Clone, Debug, PartialEq, Eq)]
enum Phase {
    /// With the ARP requests sent so far.
    Resolving(u32),
    Connecting,
    Accepting,
    /// Awaiting the peer's MPA frame, with what has come of it.
    Negotiating(Vec<u8>),
    Offered(Startup),
    Rdma,
    /// With how many of the two FINs are through.
    Closing(u8),
    Aborting,
}

struct Endpoint {
    phase: Phase,
    tid: Tid,
    timer: Option<Time>,
    qp: Option<QpId>,
    /// Where an active endpoint goes, and its request.
    active: Option<(SocketAddr, Startup)>,
    established: bool,
    /// The sequence numbers of the next byte to send, and to receive.
    numbers: [u32; 2],
}

impl Endpoint {
    fn advance(&mut self, direction: usize, len: usize) {
        self.numbers[direction] = self.numbers[direction].wrapping_add(len as u32);
    }
}

#[derive(Default)]
pub struct Connections {
    endpoints: Map<u32, Endpoint>,
    by_tid: Map<Tid, u32>,
    last_id: u32,
    last_stid: u32,
    listeners: Vec<ListenerId>,
    hops: Vec<Mac>,
    timers: Deadlines<u32>,
}

impl Connections {
    pub fn deadline(&self) -> Option<Time> {
        self.timers.next()
    }

    pub fn is_empty(&self) -> bool {
        self.endpoints.is_empty()
    }

    /// An endpoint's number is its atid too.
    fn add(
        &mut self,
        phase: Phase,
        qp: Option<QpId>,
        active: Option<(SocketAddr, Startup)>,
    ) -> u32 {
        self.last_id = (self.last_id + 1..)
            .map(|id| id % (1 << ATID_BITS))
            .find(|id| !self.endpoints.contains_key(id))
            .expect("a free number");
        let endpoint = Endpoint {
            phase,
            tid: Tid(0),
            timer: None,
            qp,
            active,
            established: false,
            numbers: [0; 2],
        };
        self.endpoints.insert(self.last_id, endpoint);
        self.last_id
    }

    fn bind(&mut self, id: u32, tid: Tid) {
        assert_eq!(self.by_tid.insert(tid, id), None, "tid {tid} was not released");
        self.endpoints[&id].tid = tid;
    }
}

/// A CPL request in its work request.
pub fn carry(opcode: u8, body: impl Layout) -> Vec<u8> {
    let mut bytes = body.to_vec();
    cpl::Request { opcode, ..view(&bytes) }.store(&mut bytes);
    match opcode {
        cpl::PASS_OPEN_REQ | cpl::PASS_OPEN_REQ6 => {
            let opt1 = bytes.len() - 8;
            [formats::ASK, formats::SYN_TO_QUEUE]
                .iter()
                .for_each(|field| field.set(&mut bytes[opt1..], 1));
        }
        // They end with the values for filters.
        cpl::ACT_OPEN_REQ | cpl::ACT_OPEN_REQ6 => bytes.extend([0; 8]),
        _ => {}
    }
    let carried = bytes.len() - sge::WrHeader::SIZE;
    sge::WrHeader::immdlen.set(&mut bytes, carried as u64);
    seal(sge::TP_WR, bytes)
}

fn halves(ip: std::net::Ipv6Addr) -> (u64, u64) {
    ((ip.to_bits() >> 64) as u64, ip.to_bits() as u64)
}

impl T5 {
    fn on_control(&mut self, opcode: u8, body: impl Layout) -> Result {
        self.control.send(&mut *self.bus, &carry(opcode, body))
    }

    fn on_offload(&mut self, request: Vec<u8>) -> Result {
        self.offload.send(&mut *self.bus, &request)
    }

    fn enter(&mut self, id: u32, phase: Phase) {
        let span = match phase {
            Phase::Resolving(_) => Some(ARP_INTERVAL),
            Phase::Negotiating(_) | Phase::Closing(_) => Some(PATIENCE),
            _ => None,
        };
        let endpoint = &mut self.cm.endpoints[&id];
        self.cm.timers.set(id, &mut endpoint.timer, span.map(|span| self.bus.now() + span));
        endpoint.phase = phase;
    }

    pub(super) fn run_timers(&mut self) -> Result {
        while let Some(id) = self.cm.timers.pop_due(self.bus.now()) {
            self.cm.endpoints[&id].timer = None;
            match self.cm.endpoints[&id].phase {
                Phase::Resolving(tries @ ..ARP_TRIES) => self.open(id, tries)?,
                _ => self.abort_endpoint(id, ConnectError::TimedOut)?,
            }
        }
        Ok(())
    }

    pub(super) fn open_server(&mut self, local_port: u16) -> Result<Listener> {
        self.cm.last_stid = (self.cm.last_stid + 1) % SERVERS.count() as u32;
        let stid = ListenerId(SERVERS.start() + self.cm.last_stid);
        let syn_rss_queue = self.messages.ring.id;
        match self.address {
            IpAddr::V4(local_ip) => self.on_control(
                cpl::PASS_OPEN_REQ,
                cpl::PassOpenReq { stid, local_port, local_ip, syn_rss_queue },
            )?,
            IpAddr::V6(_) => self.on_control(
                cpl::PASS_OPEN_REQ6,
                cpl::PassOpenReq6 { stid, local_port, syn_rss_queue, ..Layout::zero() },
            )?,
        }
        self.await_reply()?;
        self.cm.listeners.push(stid);
        Ok(Listener(stid.0))
    }

    pub(super) fn close_server(&mut self, listener: Listener) -> Result {
        let (stid, queueno) = (ListenerId(listener.0), self.messages.ring.id);
        self.cm.listeners.retain(|other| *other != stid);
        let mut request = carry(cpl::CLOSE_LISTSRV_REQ, cpl::CloseListsrvReq { stid, queueno });
        cpl::ListenerFamily { ipv6: self.address.is_ipv6() }.store(&mut request);
        self.control.send(&mut *self.bus, &request)?;
        self.await_reply()
    }

    /// `opt0`, `opt2` and the initial sequence number for a connection by way of `mac`.
    fn options(&mut self, id: u32, mac: Mac) -> Result<(u64, u32, u32)> {
        let known = self.cm.hops.iter().position(|hop| *hop == mac);
        let l2t_idx = known.unwrap_or(self.cm.hops.len()) as u32;
        if known.is_none() {
            self.cm.hops.push(mac);
            let entry = cpl::L2tWriteReq {
                tid: Tid(0),
                noreply: true,
                l2t_idx,
                vlan: cpl::NO_VLAN,
                dst_mac: mac,
            };
            self.on_control(cpl::L2T_WRITE_REQ, entry)?;
        }
        let mss_idx = MTUS.iter().rposition(|&mtu| mtu <= self.mtu).unwrap_or(0);
        let (mut opt0, mut opt2) = ([0; 8], [0; 4]);
        Opt0 { mss_idx, wnd_scale: WINDOW_SCALE, l2t_idx, dscp: 0, rcv_bufsiz: WINDOW_KIB }
            .store(&mut opt0);
        Opt2 { wnd_scale_en: true, rss_queue: self.messages.ring.id }.store(&mut opt2);
        formats::HAS_QUEUE.set(&mut opt2, 1);
        Ok((u64::from_be_bytes(opt0), u32::from_be_bytes(opt2), id.wrapping_mul(0x9e37_79b9)))
    }

    pub(super) fn begin_connect(
        &mut self,
        qp: QpId,
        remote: SocketAddr,
        data: Vec<u8>,
        revision: u8,
    ) -> Result {
        let request = startup(revision, revision == 2, data);
        let id = self.cm.add(Phase::Resolving(0), Some(qp), Some((remote, request)));
        self.qps[&qp].endpoint = Some(id);
        self.open(id, 0)
    }

    pub(super) fn resolved(&mut self, address: IpAddr) -> Result {
        let waits = |endpoint: &Endpoint| {
            matches!(endpoint.phase, Phase::Resolving(_))
                && endpoint.active.as_ref().is_some_and(|active| active.0.ip() == address)
        };
        let waiting: Vec<_> =
            self.cm.endpoints.iter().filter(|e| waits(e.1)).map(|e| *e.0).collect();
        waiting.into_iter().try_for_each(|id| self.open(id, 0))
    }

    fn open(&mut self, id: u32, tries: u32) -> Result {
        let remote = self.cm.endpoints[&id].active.as_ref().expect("an active endpoint").0;
        let own = (remote.ip() == self.address).then(Mac::default);
        let Some(mac) = own.or(self.neighbours.get(&remote.ip()).copied()) else {
            self.enter(id, Phase::Resolving(tries + 1));
            return self.ask_for(remote.ip());
        };
        self.enter(id, Phase::Connecting);
        let (opt0, opt2, iss) = self.options(id, mac)?;
        let atid = self.messages.ring.id.0 << ATID_BITS | id;
        let (local_port, peer_port) = (32_768 + id as u16, remote.port());
        match (self.address, remote.ip()) {
            (IpAddr::V4(local_ip), IpAddr::V4(peer_ip)) => self.on_control(
                cpl::ACT_OPEN_REQ,
                cpl::ActOpenReq { atid, local_port, peer_port, local_ip, peer_ip, opt0, iss, opt2 },
            ),
            (IpAddr::V6(local), IpAddr::V6(peer)) => {
                let ((local_ip_hi, local_ip_lo), (peer_ip_hi, peer_ip_lo)) =
                    (halves(local), halves(peer));
                let request = cpl::ActOpenReq6 {
                    atid,
                    local_port,
                    peer_port,
                    local_ip_hi,
                    local_ip_lo,
                    peer_ip_hi,
                    peer_ip_lo,
                    opt0,
                    iss,
                    opt2,
                };
                self.on_control(cpl::ACT_OPEN_REQ6, request)
            }
            _ => Err(Error::Unsupported),
        }
    }

    pub(super) fn handle(&mut self, message: &[u8]) -> Result {
        let cpl::Status { tid, status } = view(message);
        let atid = |atid: u32| atid % (1 << ATID_BITS);
        match message[0] {
            cpl::PASS_ACCEPT_REQ => return self.offered(message),
            cpl::ACT_ESTABLISH => self.cm.bind(atid(view::<cpl::Establish>(message).atid), tid),
            cpl::ACT_OPEN_RPL => {
                return self.not_opened(atid(view::<cpl::ActOpenRpl>(message).atid), tid, status);
            }
            cpl::FW6_MSG => {
                let entry: ri::Cqe = view(&message[cpl::FW6_DATA..]);
                self.errors.push(entry);
                return self.fail_qp(entry.qpid);
            }
            _ => {}
        }
        // A message can cross the release of its tid.
        let Some(&id) = self.cm.by_tid.get(&tid) else { return Ok(()) };
        match (message[0], self.cm.endpoints[&id].phase.clone()) {
            (cpl::ACT_ESTABLISH, Phase::Connecting) | (cpl::PASS_ESTABLISH, Phase::Accepting) => {
                let cpl::Establish { snd_isn, rcv_isn, .. } = view(message);
                self.cm.endpoints[&id].numbers = [snd_isn, rcv_isn];
                self.opened(id)
            }
            (cpl::ABORT_REQ_RSS, phase) => self.aborted_by_peer(id, phase),
            (cpl::ABORT_RPL_RSS, Phase::Aborting) => self.release(id, ConnectError::Other),
            (cpl::FW4_ACK, _) | (_, Phase::Aborting) | (cpl::RX_DATA, Phase::Closing(_)) => Ok(()),
            (cpl::RX_DATA, Phase::Negotiating(seen)) => {
                self.cm.endpoints[&id].advance(1, message.len() - cpl::RxData::SIZE);
                self.negotiate(id, [&seen, &message[cpl::RxData::SIZE..]].concat())
            }
            // More than the frame that was announced.
            (cpl::RX_DATA, Phase::Offered(_) | Phase::Rdma) => {
                self.abort_endpoint(id, ConnectError::Other)
            }
            (cpl::PEER_CLOSE | cpl::CLOSE_CON_RPL, Phase::Closing(1)) => {
                self.release(id, ConnectError::Other)
            }
            (cpl::PEER_CLOSE | cpl::CLOSE_CON_RPL, Phase::Closing(0)) => {
                self.cm.endpoints[&id].phase = Phase::Closing(1);
                Ok(())
            }
            (cpl::PEER_CLOSE, Phase::Negotiating(_) | Phase::Offered(_) | Phase::Rdma) => {
                self.close(id, 1)
            }
            (cpl::RDMA_TERMINATE, Phase::Closing(_)) => Ok(()),
            (cpl::RDMA_TERMINATE, Phase::Rdma) => {
                self.finish_rdma(id)?;
                self.abort_endpoint(id, ConnectError::Other)
            }
            (opcode, phase) => panic!("CPL message {opcode:#x} for tid {tid}, which is {phase:?}"),
        }
    }

    fn offered(&mut self, message: &[u8]) -> Result {
        let cpl::PassAcceptReq { tid, stid, .. } = view(message);
        if !self.cm.listeners.contains(&stid) {
            return self.on_control(cpl::TID_RELEASE, TidRequest { tid });
        }
        let syn = Packet::parse(&message[cpl::PassAcceptReq::SIZE..]).expect("the SYN's headers");
        let id = self.cm.add(Phase::Accepting, None, None);
        self.cm.bind(id, tid);
        let (opt0, opt2, iss) = self.options(id, syn.from.mac)?;
        self.on_control(cpl::PASS_ACCEPT_RPL, cpl::PassAcceptRpl { tid, opt2, opt0, iss })
    }

    fn not_opened(&mut self, id: u32, tid: Tid, status: u8) -> Result {
        let error = match status {
            cpl::ERR_CONN_RESET => ConnectError::Refused,
            cpl::ERR_CONN_TIMEDOUT => ConnectError::TimedOut,
            _ => ConnectError::Other,
        };
        self.forget(id, error);
        if error == ConnectError::Other {
            Ok(())
        } else {
            self.on_control(cpl::TID_RELEASE, TidRequest { tid })
        }
    }

    fn opened(&mut self, id: u32) -> Result {
        self.enter(id, Phase::Negotiating(Vec::new()));
        let Endpoint { tid, qp, ref active, .. } = self.cm.endpoints[&id];
        let request = active.as_ref().map(|active| active.1.emit(REQUEST_KEY));
        let mut flowc = Flowc { flowid: tid, nparams: 0 }.to_vec();
        flowc.resize(16, 0);
        self.on_offload(seal(sge::FLOWC_WR, flowc))?;
        match request {
            Some(_) if qp.is_none() => self.abort_endpoint(id, ConnectError::Other),
            Some(request) => self.stream(id, &request),
            None => Ok(()),
        }
    }

    fn fail_qp(&mut self, qp: QpId) -> Result {
        let id = self.qps.get(&qp).and_then(|qp| qp.endpoint);
        let Some(id) = id.filter(|id| self.cm.endpoints[id].phase == Phase::Rdma) else {
            return Ok(());
        };
        self.on_offload(self.change_qp(id, ri::TYPE_TERMINATE))?;
        self.enter(id, Phase::Closing(0));
        self.close(id, 0)
    }

    pub(super) fn close_established(&mut self, id: u32) -> Result {
        if self.cm.endpoints[&id].phase == Phase::Rdma { self.close(id, 0) } else { Ok(()) }
    }

    fn close(&mut self, id: u32, fins: u8) -> Result {
        if self.cm.endpoints[&id].phase == Phase::Rdma {
            self.finish_rdma(id)?;
        }
        self.fail_connect(id, ConnectError::Other);
        self.enter(id, Phase::Closing(fins));
        self.on_offload(carry(cpl::CLOSE_CON_REQ, TidRequest { tid: self.cm.endpoints[&id].tid }))
    }

    pub(super) fn abort_endpoint(&mut self, id: u32, error: ConnectError) -> Result {
        self.fail_connect(id, error);
        match self.cm.endpoints[&id] {
            Endpoint { phase: Phase::Resolving(_), .. } => self.forget(id, error),
            // The card has no way to cancel a connect.
            Endpoint { phase: Phase::Connecting | Phase::Aborting, .. } => {}
            Endpoint { tid, .. } => {
                self.enter(id, Phase::Aborting);
                self.on_offload(carry(
                    cpl::ABORT_REQ,
                    cpl::AbortReq { tid, cmd: cpl::ABORT_SEND_RST },
                ))?;
            }
        }
        Ok(())
    }

    fn aborted_by_peer(&mut self, id: u32, phase: Phase) -> Result {
        let tid = self.cm.endpoints[&id].tid;
        self.on_offload(carry(cpl::ABORT_RPL, cpl::AbortReq { tid, cmd: 1 }))?;
        let endpoint = &mut self.cm.endpoints[&id];
        match (phase, endpoint.qp, endpoint.active.take_if(|active| active.1.revision == 2)) {
            (Phase::Aborting, ..) => return Ok(()),
            // A responder that knows only revision 1 answers revision 2 with a reset.
            (Phase::Negotiating(_), Some(qp), Some((remote, request))) => {
                endpoint.qp = None;
                self.begin_connect(qp, remote, request.private_data, 1)?;
            }
            _ => {}
        }
        self.release(id, ConnectError::Other)
    }

    /// Ends the connect that the endpoint serves, if it still serves one, and flushes its QP.
    fn fail_connect(&mut self, id: u32, error: ConnectError) {
        let endpoint = &mut self.cm.endpoints[&id];
        if let Some(qp) = endpoint.qp.take_if(|_| !endpoint.established) {
            self.qps[&qp].endpoint = None;
            self.flush(qp);
            self.events.push_back(Event::Connected(qp, Err(error)));
        }
    }

    fn release(&mut self, id: u32, error: ConnectError) -> Result {
        let tid = self.cm.endpoints[&id].tid;
        self.cm.by_tid.swap_remove(&tid);
        self.forget(id, error);
        self.on_control(cpl::TID_RELEASE, TidRequest { tid })
    }

    fn forget(&mut self, id: u32, error: ConnectError) {
        self.fail_connect(id, error);
        self.enter(id, Phase::Aborting);
        if let Some(qp) = self.cm.endpoints.swap_remove(&id).and_then(|endpoint| endpoint.qp) {
            self.qps[&qp].endpoint = None;
            self.flush(qp);
            self.events.push_back(Event::Closed(qp));
        }
    }
}

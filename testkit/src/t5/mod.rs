//! A driver for the Chelsio T5. Like Linux's, it does ARP, the MPA exchange and the flush itself.

mod connections;
mod memory;
mod nic;
mod queues;
pub mod rings;

pub use connections::carry;
pub use memory::memory_write;
pub use queues::Srq;

use crate::bus::{Bus, PATIENCE, Ranges};
use crate::verbs::{Cq, Error, Event, Listener, Request, Result, Verbs};
use chelsio_t5::abi::mailbox::{self, EqCmd, Hello, RssIndTbl, Vi, ViEnable};
use chelsio_t5::abi::sge::WrHeader;
use chelsio_t5::abi::{Iq, cpl, limits, ri};
use firmware::layout::Layout;
use firmware::net::Mac;
use firmware::time::Time;
use firmware::verbs::{RecvRequest, Rights, SendRequest};
use firmware::{Map, Pd, QpId, Stag};
use rings::{Arrival, Consumer, Egress, Ingress, Verb, command, view};
use std::collections::VecDeque;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

/// The rings are small, and their sizes no powers of two, so that every test makes them wrap.
const INGRESS_ENTRIES: u32 = 23;
const BUFFERS: usize = 16;
const EGRESS_SLOTS: u32 = 37;

pub struct T5 {
    pub bus: Box<dyn Bus>,
    pub address: IpAddr,
    pub mac: Mac,
    mtu: u16,
    /// The queue for all but Ethernet frames, and the one for those.
    pub messages: Ingress,
    pub receiver: Ingress,
    pub control: Egress,
    pub offload: Egress,
    pub ethernet: Egress,
    /// How far the card has said that it has read that ring.
    ethernet_done: u32,
    /// Whether used buffers go back to the free lists.
    pub refills: bool,
    /// The frames that were not ARP.
    pub frames: VecDeque<Vec<u8>>,
    pub link_is_up: bool,
    /// What the card's error events have said.
    pub errors: Vec<ri::Cqe>,
    /// Whether it has found a CQ overrun. It takes no more from such a CQ.
    pub has_seen_overrun: bool,
    pub neighbours: Map<IpAddr, Mac>,
    /// The messages that wait for [`Verbs::poll`], as Linux's wait for its work queue.
    inbox: VecDeque<Vec<u8>>,
    last_cookie: u64,
    reply: Option<u8>,
    events: VecDeque<Event>,
    cm: connections::Connections,
    cqs: Map<Iq, Consumer>,
    qps: Map<QpId, queues::Qp>,
    srqs: Map<Srq, queues::Shared>,
    queue_ids: Ranges,
    stags: memory::Stags,
}

impl T5 {
    pub fn load(mut machine: Box<dyn Bus>, address: Ipv4Addr, mtu: u16) -> Result<T5> {
        let bus = &mut *machine;
        assert!(command(bus, mailbox::HELLO, Verb::Write, Hello::zero())?.init);
        let mac = command(bus, mailbox::VI, Verb::Allocate, Vi::zero())?.mac;
        let messages = Ingress::allocate(bus, INGRESS_ENTRIES, BUFFERS, true)?;
        let receiver = Ingress::allocate(bus, INGRESS_ENTRIES, BUFFERS, false)?;
        let mut egress = |opcode| Egress::allocate(bus, opcode, EGRESS_SLOTS, messages.ring.id);
        let (control, offload) = (egress(mailbox::EQ_CTRL)?, egress(mailbox::EQ_OFLD)?);
        let ethernet = egress(mailbox::EQ_ETH)?;
        let table = RssIndTbl { startidx: 0, iq0: receiver.ring.id };
        command(bus, mailbox::RSS_IND_TBL, Verb::Write, table)?;
        command(bus, mailbox::VI_ENABLE, Verb::Write, ViEnable { ien: true, led: false })?;
        let (frames, neighbours, inbox, events, cm, cqs, qps, srqs, stags) = Default::default();
        Ok(T5 {
            bus: machine,
            address: address.into(),
            mac,
            mtu,
            messages,
            receiver,
            control,
            offload,
            ethernet,
            ethernet_done: 0,
            refills: true,
            frames,
            link_is_up: false,
            errors: Vec::new(),
            has_seen_overrun: false,
            neighbours,
            inbox,
            last_cookie: 0,
            reply: None,
            events,
            cm,
            cqs,
            qps,
            srqs,
            queue_ids: Ranges::from((*limits::RDMA_QUEUES.start()).into()),
            stags,
        })
    }

    /// The interrupt handler. It never waits.
    fn interrupt(&mut self) {
        if !self.bus.take_interrupt() {
            return;
        }
        loop {
            let bus = &mut *self.bus;
            match self.messages.pop(bus).or_else(|| self.receiver.pop(bus)) {
                None => break,
                Some(Arrival::Completions(cq)) => self.drain_cq(cq),
                Some(Arrival::Message(bytes)) => self.sort(bytes),
                Some(Arrival::Frame(bytes)) => self.frames.push_back(bytes),
            }
        }
        for queue in [&mut self.messages, &mut self.receiver] {
            if self.refills {
                queue.refill(&mut *self.bus);
            }
            queue.ring.arm(&mut *self.bus);
        }
    }

    fn sort(&mut self, bytes: Vec<u8>) {
        match (bytes[0], bytes[1]) {
            (cpl::FW6_MSG, cpl::FW6_WR_RPL) => {
                let cpl::WrReply { status, cookie } = view(&bytes);
                assert_eq!(
                    (cookie, self.reply),
                    (self.last_cookie, None),
                    "a reply that nobody awaits"
                );
                self.reply = Some(status);
            }
            (cpl::FW6_MSG, cpl::FW6_CMD_RPL) => {
                self.link_is_up = view::<mailbox::Port>(&bytes[cpl::FW6_DATA..]).lstatus;
            }
            (cpl::PASS_OPEN_RPL | cpl::CLOSE_LISTSRV_RPL, _) => {
                self.reply = Some(view::<cpl::Status>(&bytes).status);
            }
            (cpl::SGE_EGR_UPDATE, _) => {
                let cpl::SgeEgrUpdate { qid, cidx } = view(&bytes);
                if qid == self.ethernet.id {
                    let status = self.ethernet.status(&*self.bus);
                    assert_eq!(status, 0, "an Ethernet ring's status entry is the driver's");
                    self.ethernet_done = cidx;
                }
            }
            _ => self.inbox.push_back(bytes),
        }
    }

    /// Serves the interrupt until `look` finds something.
    fn until<T>(&mut self, mut look: impl FnMut(&mut T5) -> Result<Option<T>>) -> Result<T> {
        let end = self.bus.now() + 3 * PATIENCE;
        loop {
            self.interrupt();
            if let Some(found) = look(self)? {
                return Ok(found);
            }
            let timer = self.cm.deadline().filter(|&due| due > self.bus.now());
            if !self.bus.wait(timer.unwrap_or(end).min(end)) && self.bus.now() >= end {
                return Err(Error::TimedOut);
            }
        }
    }

    fn await_reply(&mut self) -> Result {
        match self.until(|driver| Ok(driver.reply.take()))? {
            0 => Ok(()),
            status => Err(Error::Refused(status)),
        }
    }

    /// Sends a work request, on the offload ring if it is about a connection, and awaits its reply.
    pub fn call(&mut self, mut request: Vec<u8>) -> Result {
        self.last_cookie += 1;
        let header = WrHeader { compl: true, cookie: self.last_cookie, ..view(&request) };
        header.store(&mut request);
        let about_connection = header.opcode == ri::INIT_WR;
        let ring = if about_connection { &mut self.offload } else { &mut self.control };
        ring.send(&mut *self.bus, &request)?;
        self.await_reply()
    }

    /// Does all that waits for a context in which the driver may sleep.
    fn work(&mut self) -> Result {
        self.answer_arp()?;
        while let Some(message) = self.inbox.pop_front() {
            self.handle(&message)?;
        }
        self.run_timers()
    }

    /// Whether no connection is left, not even one that is still closing.
    pub fn is_idle(&self) -> bool {
        self.cm.is_empty()
    }
}

impl Verbs for T5 {
    fn bus(&mut self) -> &mut (dyn Bus + 'static) {
        &mut *self.bus
    }

    fn create_cq(&mut self, entries: u32) -> Result<Cq> {
        self.make_cq(entries)
    }

    fn destroy_cq(&mut self, cq: Cq) -> Result {
        self.drop_cq(Iq(cq.0))
    }

    fn register(&mut self, pd: Pd, address: u64, len: u32, rights: Rights) -> Result<Stag> {
        self.write_region(pd, address, len, rights)
    }

    fn deregister(&mut self, stag: Stag) -> Result {
        self.clear_region(stag)
    }

    fn create_qp(&mut self, pd: Pd, cq: Cq, depth: u32) -> Result<QpId> {
        self.make_qp(pd, cq, depth, None)
    }

    fn destroy_qp(&mut self, qp: QpId) -> Result {
        self.abort(qp)?;
        self.until(|driver| {
            driver.work().map(|()| driver.qps[&qp].endpoint.is_none().then_some(()))
        })?;
        self.drop_qp(qp);
        Ok(())
    }

    fn listen(&mut self, port: u16) -> Result<Listener> {
        self.open_server(port)
    }

    fn unlisten(&mut self, listener: Listener) -> Result {
        self.close_server(listener)
    }

    fn connect(&mut self, qp: QpId, remote: SocketAddr, private_data: &[u8]) -> Result {
        self.begin_connect(qp, remote, private_data.to_vec(), 2)
    }

    fn accept(&mut self, request: Request, qp: QpId, private_data: &[u8]) -> Result {
        self.answer(request, Some(qp), private_data)
    }

    fn reject(&mut self, request: Request) -> Result {
        self.answer(request, None, &[]).or_else(|e| if e == Error::Gone { Ok(()) } else { Err(e) })
    }

    fn disconnect(&mut self, qp: QpId) -> Result {
        self.qps[&qp].endpoint.map_or(Ok(()), |id| self.close_established(id))
    }

    fn abort(&mut self, qp: QpId) -> Result {
        match self.qps[&qp].endpoint {
            Some(id) => return self.abort_endpoint(id, crate::verbs::ConnectError::Other),
            None => self.flush(qp),
        }
        Ok(())
    }

    fn post_send(&mut self, qp: QpId, request: SendRequest) -> Result {
        self.queue_send(qp, request)
    }

    fn post_recv(&mut self, qp: QpId, request: RecvRequest) -> Result {
        self.queue_receive(qp, request)
    }

    fn poll(&mut self) -> Result<Option<Event>> {
        if self.events.is_empty() {
            self.interrupt();
            self.work()?;
        }
        Ok(self.events.pop_front())
    }

    fn deadline(&self) -> Option<Time> {
        if self.events.is_empty() && self.inbox.is_empty() {
            self.cm.deadline()
        } else {
            Some(Time::ZERO)
        }
    }

    fn unload(&mut self) -> Result {
        let bus = &mut *self.bus;
        command(
            bus,
            mailbox::EQ_OFLD,
            Verb::Free,
            EqCmd { eqid: self.offload.id, ..EqCmd::zero() },
        )?;
        command(bus, mailbox::BYE, Verb::Write, Hello::zero())?;
        [self.control, self.offload, self.ethernet].iter().for_each(|ring| bus.free(ring.address));
        [&self.messages, &self.receiver].iter().for_each(|queue| queue.free(bus));
        Ok(())
    }
}

//! A driver in Rust, with which the shared tests need no guest.

use card::{Layout, ListenerId, Mac, Map, Pd, QpId, RecvRequest, Rights, SendRequest, Stag, Time};
use std::collections::VecDeque;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;
use testkit::bus::{self, Bus};
use testkit::stack::ArpFrame;
use testkit::verbs::{
    Completion, ConnectError, Cq, Error, Event, Listener, READS, Request, Result, Status, Verbs,
};
use tiny_card::abi::{
    self, Connection, EVENT_SLOTS, Header, Reply, SLOT, kind, op, register, result,
};

/// How long a connect waits for its neighbour's address.
const ARP_TIME: Duration = Duration::from_secs(5);

#[derive(Default)]
struct Qp {
    depth: u32,
    /// The sends, and the receives, that have not completed.
    posted: [u32; 2],
    is_passive: bool,
}

pub struct Driver {
    bus: Box<dyn Bus>,
    address: Ipv4Addr,
    mac: Mac,
    memory: u64,
    taken: u32,
    /// The last number that was given out, of whatever kind.
    serial: u32,
    reply: Option<Vec<u8>>,
    qps: Map<QpId, Qp>,
    neighbours: Map<Ipv4Addr, Mac>,
    /// The connects that wait for ARP, each with its private data and the end of that wait.
    unresolved: Vec<(Connection, Vec<u8>, Time)>,
    events: VecDeque<Event>,
}

impl Driver {
    pub fn load(mut bus: Box<dyn Bus>, address: Ipv4Addr, _mtu: u16) -> Result<Box<dyn Verbs>> {
        let memory = bus.allocate((1 + EVENT_SLOTS as usize) * SLOT);
        bus.write_u32(0, register::MEMORY_LOW, memory as u32);
        bus.write_u32(0, register::RUN, 1);
        let (mac, taken, serial, reply, qps, neighbours, unresolved, events) = Default::default();
        let mut driver = Driver {
            bus,
            address,
            mac,
            memory,
            taken,
            serial,
            reply,
            qps,
            neighbours,
            unresolved,
            events,
        };
        let reply = driver.ask(op::GET_ADDRESS, Header::zero(), &[])?;
        driver.mac = abi::Address::parse(&reply).expect("an address").mac;
        driver.neighbours.insert(address, driver.mac);
        Ok(Box::new(driver))
    }

    fn number(&mut self) -> u32 {
        self.serial += 1;
        self.serial
    }

    fn send(&mut self, opcode: u8, tag: u32, body: impl Layout, data: &[u8]) {
        let mut bytes = [&body.to_vec(), data].concat();
        Header { opcode, length: bytes.len(), tag }.store(&mut bytes);
        self.bus.poke(self.memory, &bytes);
        self.bus.write_u32(0, register::DOORBELL, 1);
    }

    /// Sends a command, and gives its reply.
    fn ask(&mut self, opcode: u8, body: impl Layout, data: &[u8]) -> Result<Vec<u8>> {
        self.send(opcode, 1, body, data);
        let (end, mut has_time) = (self.bus.now() + bus::PATIENCE, true);
        loop {
            self.take_events();
            match self.reply.take() {
                Some(reply) => {
                    return match Reply::parse(&reply).expect("a reply").result {
                        result::OK => Ok(reply),
                        result::RESET | result::INVALID => Err(Error::Gone),
                        code => Err(Error::Refused(code)),
                    };
                }
                None if has_time => has_time = self.bus.wait(end),
                None => return Err(Error::TimedOut),
            }
        }
    }

    fn call(&mut self, opcode: u8, body: impl Layout) -> Result {
        self.ask(opcode, body, &[]).map(drop)
    }

    fn take_events(&mut self) {
        while self.bus.read_u32(0, register::WRITTEN) != self.taken {
            let slot = self.memory + u64::from(1 + self.taken) * SLOT as u64;
            let header = Header::parse(&self.bus.peek_vec(slot, Header::SIZE)).expect("a header");
            let event = self.bus.peek_vec(slot, header.length);
            self.taken = (self.taken + 1) % EVENT_SLOTS;
            self.bus.write_u32(0, register::TAKEN, self.taken);
            match (header.opcode, Connection::split(&event)) {
                (op::FRAME, _) => self.take_frame(&event[Header::SIZE..]),
                (op::COMPLETION, _) => {
                    self.complete(abi::Work::parse(&event).expect("a completion"))
                }
                (op::REQUEST, Some((it, data))) => {
                    self.events.push_back(Event::Request(Request(it.request.0), data.into()))
                }
                (op::CONNECTED, Some((it, data))) if !self.qps[&it.qp].is_passive => {
                    let outcome = match it.result {
                        result::OK => Ok(data.into()),
                        result::REFUSED => Err(ConnectError::Refused),
                        result::REJECTED => Err(ConnectError::Rejected),
                        result::TIMED_OUT => Err(ConnectError::TimedOut),
                        _ => Err(ConnectError::Other),
                    };
                    self.events.push_back(Event::Connected(it.qp, outcome));
                }
                (op::CLOSED, Some((it, _))) => self.events.push_back(Event::Closed(it.qp)),
                _ if header.tag != 0 => self.reply = Some(event),
                _ => {}
            }
        }
    }

    fn take_frame(&mut self, frame: &[u8]) {
        let Some(arp) = ArpFrame::of(frame).filter(|arp| arp.target == self.address) else {
            return;
        };
        self.neighbours.insert(arp.sender, arp.sender_mac);
        if let Some(reply) = arp.reply(self.mac) {
            self.send(op::FRAME, 0, Header::zero(), &reply.to_vec());
        }
    }

    fn complete(&mut self, done: abi::Work) {
        let is_receive = done.kind == kind::RECEIVE;
        self.qps[&done.qp].posted[usize::from(is_receive)] -= 1;
        let status = match done.result {
            result::OK if !done.signalled => return,
            result::OK => Status::Done,
            result::FLUSHED => Status::Flushed,
            _ => Status::Failed,
        };
        let received = (is_receive && status == Status::Done).then_some(done.size);
        self.events.push_back(Event::Completion(Completion {
            qp: done.qp,
            id: done.id,
            status,
            received,
        }));
    }

    /// Sends the connects whose neighbours are known, and ends those that have waited too long.
    fn resolve(&mut self) -> Result {
        for (connect, data, end) in std::mem::take(&mut self.unresolved) {
            match self.neighbours.get(&connect.peer_address) {
                Some(&next_hop) => {
                    _ = self.ask(op::CONNECT, Connection { next_hop, ..connect }, &data)?
                }
                None if end <= self.bus.now() => {
                    self.events.push_back(Event::Connected(connect.qp, Err(ConnectError::TimedOut)))
                }
                None => self.unresolved.push((connect, data, end)),
            }
        }
        Ok(())
    }

    fn post(&mut self, work: abi::Work, sges: &[card::Sge]) -> Result {
        let qp = &mut self.qps[&work.qp];
        let posted = &mut qp.posted[usize::from(work.kind == kind::RECEIVE)];
        if *posted == qp.depth {
            return Err(Error::QueueFull);
        }
        *posted += 1;
        let list = sges.iter().flat_map(|sge| {
            abi::Sge { address: sge.offset, size: sge.len, stag: sge.stag }.to_vec()
        });
        self.send(op::POST, 0, work, &Vec::from_iter(list));
        Ok(())
    }
}

impl Verbs for Driver {
    fn bus(&mut self) -> &mut (dyn Bus + 'static) {
        &mut *self.bus
    }

    /// The card has none.
    fn create_cq(&mut self, _entries: u32) -> Result<Cq> {
        Ok(Cq(0))
    }

    fn destroy_cq(&mut self, _cq: Cq) -> Result {
        Ok(())
    }

    fn register(&mut self, pd: Pd, base: u64, size: u32, rights: Rights) -> Result<Stag> {
        let list = Vec::from_iter(bus::pages(base, size.into()).flat_map(u64::to_le_bytes));
        let (stag, pages) = (Stag(self.number() << 8), self.bus.allocate(list.len()));
        self.bus.poke(pages, &list);
        let Rights { local_write, remote_read, remote_write, .. } = rights;
        let offset = base % abi::PAGE;
        let done = self.call(
            op::REGISTER,
            abi::NewRegion {
                stag,
                pd,
                base,
                pages,
                size,
                offset,
                local_write,
                remote_read,
                remote_write,
            },
        );
        self.bus.free(pages);
        done.map(|()| stag)
    }

    fn deregister(&mut self, stag: Stag) -> Result {
        self.call(op::DEREGISTER, abi::Region { stag })
    }

    fn create_qp(&mut self, pd: Pd, _cq: Cq, depth: u32) -> Result<QpId> {
        let qp = QpId(self.number());
        self.qps.insert(qp, Qp { depth, ..Qp::default() });
        self.call(op::CREATE_QP, abi::NewQp { qp, pd }).map(|()| qp)
    }

    fn destroy_qp(&mut self, qp: QpId) -> Result {
        self.abort(qp)?;
        self.call(op::DESTROY_QP, abi::Qp { qp })
    }

    fn listen(&mut self, own_port: u16) -> Result<Listener> {
        let listener = ListenerId(self.number());
        self.call(op::LISTEN, Connection { listener, own_port, ..Layout::zero() })
            .map(|()| Listener(listener.0))
    }

    fn unlisten(&mut self, Listener(id): Listener) -> Result {
        self.call(op::UNLISTEN, Connection { listener: ListenerId(id), ..Layout::zero() })
    }

    fn connect(&mut self, qp: QpId, remote: SocketAddr, private_data: &[u8]) -> Result {
        let IpAddr::V4(peer_address) = remote.ip() else { return Err(Error::Unsupported) };
        let (own_address, own_port, peer_port) =
            (self.address, 0x8000 | self.number() as u16, remote.port());
        let connect = Connection {
            qp,
            own_address,
            peer_address,
            own_port,
            peer_port,
            ord: READS,
            ird: READS,
            ..Layout::zero()
        };
        if !self.neighbours.contains_key(&peer_address) {
            let request = ArpFrame::request(self.mac, own_address.into(), remote.ip());
            self.send(op::FRAME, 0, Header::zero(), &request.expect("both are IPv4").to_vec());
        }
        self.unresolved.push((connect, private_data.into(), self.bus.now() + ARP_TIME));
        self.resolve()
    }

    fn accept(&mut self, Request(id): Request, qp: QpId, private_data: &[u8]) -> Result {
        self.qps[&qp].is_passive = true;
        let accept =
            Connection { qp, request: card::ConnId(id), ord: READS, ird: READS, ..Layout::zero() };
        self.ask(op::ACCEPT, accept, private_data).map(drop)
    }

    fn reject(&mut self, Request(id): Request) -> Result {
        self.call(op::REJECT, Connection { request: card::ConnId(id), ..Layout::zero() })
    }

    fn disconnect(&mut self, qp: QpId) -> Result {
        self.call(op::DISCONNECT, abi::Qp { qp })
    }

    fn abort(&mut self, qp: QpId) -> Result {
        for _ in self.unresolved.extract_if(.., |waiting| waiting.0.qp == qp) {
            self.events.push_back(Event::Connected(qp, Err(ConnectError::Other)));
        }
        self.call(op::ABORT, abi::Qp { qp })
    }

    fn post_send(&mut self, qp: QpId, request: SendRequest) -> Result {
        use card::{Payload::Gather, Work};
        let SendRequest { id, signalled, read_fence: fence, .. } = request;
        let work = abi::Work { qp, id, signalled, fence, ..Layout::zero() };
        let aimed = |kind, remote_stag, remote_address| abi::Work {
            kind,
            remote_stag,
            remote_address,
            ..work
        };
        match request.work {
            Work::Send { payload: Gather(sges), solicited, invalidate: None } => {
                self.post(abi::Work { kind: kind::SEND, solicited, ..work }, &sges)
            }
            Work::Write { payload: Gather(sges), stag, offset } => {
                self.post(aimed(kind::WRITE, stag, offset), &sges)
            }
            Work::Read { sink, stag, offset, invalidate: false } => {
                self.post(aimed(kind::READ, stag, offset), &[sink])
            }
            _ => Err(Error::Unsupported),
        }
    }

    fn post_recv(&mut self, qp: QpId, RecvRequest { id, sges }: RecvRequest) -> Result {
        self.post(abi::Work { qp, id, kind: kind::RECEIVE, ..Layout::zero() }, &sges)
    }

    fn poll(&mut self) -> Result<Option<Event>> {
        if self.bus.take_interrupt() {
            self.take_events();
        }
        self.resolve()?;
        Ok(self.events.pop_front())
    }

    fn deadline(&self) -> Option<Time> {
        if self.events.is_empty() {
            self.unresolved.first().map(|waiting| waiting.2)
        } else {
            Some(Time::ZERO)
        }
    }

    fn unload(&mut self) -> Result {
        self.bus.write_u32(0, register::RUN, 0);
        self.bus.free(self.memory);
        Ok(())
    }
}

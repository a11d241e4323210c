//! Two connection managers on one cable, with a clock that jumps to the next deadline.

use rnicsim_firmware::gate::{Decision, Gate, HoldId, Message, Note, Value, ViolationKind};
use rnicsim_firmware::iwarp::cm::{CloseReason, Cm, CmEvent, CmParams, ConnectError, Offer};
use rnicsim_firmware::iwarp::engine::{self, EngineConfig};
use rnicsim_firmware::memory::Ram;
use rnicsim_firmware::net::{Frame, Mac};
use rnicsim_firmware::time::{Time, Timeouts, Timer};
use rnicsim_firmware::transport::Transport;
use rnicsim_firmware::verbs::{
    Completion, CompletionStatus, Owner, Pages, Payload, RecvRequest, Region, Rights, SendRequest,
    Sge, Work,
};
use rnicsim_firmware::{ConnId, Env, ListenerId, Pd, QpId, Stag};
use std::collections::BTreeMap;
use std::fmt;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::Duration;

pub const QP: QpId = QpId(1);
pub const PD: Pd = Pd(5);
pub const CLIENT: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
pub const SERVER: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(192, 0, 2, 2), 7174);
pub const LATENCY: Duration = Duration::from_micros(10);
/// The region with all rights that each station has, over the first half of its memory.
pub const OPEN: Stag = Stag(0x0101);
pub const OPEN_LEN: usize = 1 << 19;
pub const ALL: Rights = Rights::ALL;

/// A message that came to the gate: its point, and the fields that are numbers.
pub struct Seen(pub String, pub BTreeMap<&'static str, u64>);

/// Keeps what crosses, and edits or drops all messages at chosen points.
#[derive(Default)]
pub struct Watcher {
    pub seen: Vec<Seen>,
    pub edits: Vec<(&'static str, &'static str, Value)>,
    pub drops: Vec<&'static str>,
    pub violations: Vec<ViolationKind>,
}

impl Watcher {
    pub fn values(&self, point: &str, field: &str) -> Vec<u64> {
        let at_point = self.seen.iter().filter(|seen| seen.0 == point);
        at_point.filter_map(|seen| seen.1.get(field).copied()).collect()
    }
}

impl Gate for Watcher {
    fn inspect(&mut self, message: &mut dyn Message) -> Decision {
        let point = message.point().unwrap();
        let mut seen = Seen(point.to_string(), BTreeMap::new());
        for (index, field) in point.fields.iter().enumerate() {
            for edit in self.edits.iter().filter(|e| e.0 == seen.0 && e.1 == field.name()) {
                message.set(index, &edit.2);
            }
            if let Some(Value::Number(number)) = message.get(index) {
                seen.1.insert(field.name(), number);
            }
        }
        let dropped = self.drops.contains(&seen.0.as_str());
        self.seen.push(seen);
        if dropped { Decision::Drop } else { Decision::Pass }
    }

    fn take_release(&mut self, _: HoldId) -> bool {
        true
    }

    fn is_shut(&self) -> bool {
        false
    }

    fn note(&mut self, _: Note, _: Option<ConnId>, _: fmt::Arguments) {}

    fn violation(&mut self, kind: ViolationKind, _: fmt::Arguments) {
        self.violations.push(kind);
    }
}

pub struct Station {
    pub cm: Cm,
    pub ram: Ram,
    pub gate: Watcher,
    pub now: Time,
    pub frames: Vec<Frame>,
    pub events: Vec<(Time, CmEvent)>,
    /// If set, the test drives the engine itself, and its events go here.
    pub bare: Option<Vec<engine::EngineEvent>>,
}

pub fn region(stag: Stag, start: usize, len: usize) -> Region {
    Region {
        stag,
        pd: PD,
        valid: true,
        reusable: false,
        rights: ALL,
        base: start as u64,
        len: len as u64,
        first_byte: 0,
        page_shift: 12,
        pages: Pages::Contiguous(start as u64),
    }
}

pub fn sge(offset: usize, len: usize) -> Sge {
    Sge { stag: OPEN, offset: offset as u64, len: len as u32 }
}

pub fn send(sges: &[Sge]) -> Work {
    Work::Send { payload: Payload::Gather(sges.to_vec()), solicited: false, invalidate: None }
}

pub fn write(source: Sge, stag: Stag, offset: u64) -> Work {
    Work::Write { payload: Payload::Gather(vec![source]), stag, offset }
}

pub fn read(sink: Sge, stag: Stag, offset: u64) -> Work {
    Work::Read { sink, stag, offset, invalidate: false }
}

pub fn params(ord: u32, ird: u32, private_data: &[u8]) -> CmParams {
    CmParams { ord, ird, private_data: private_data.to_vec() }
}

impl Station {
    fn new(address: Ipv4Addr, offer: Offer, timeouts: Timeouts) -> Station {
        let last = address.octets()[3];
        let config = EngineConfig { mac: Mac([2, 0, 0, 0, 0, last]), mtu: 1500, timeouts };
        let mut cm = Cm::new(config, offer, last.into());
        cm.engine.add_address(address, Ipv4Addr::new(255, 255, 255, 0)).unwrap();
        cm.engine.verbs().create_qp(QP, Owner::new(PD, true), None);
        cm.engine.verbs().regions.insert(region(OPEN, 0, OPEN_LEN));
        let (gate, now, frames, events, bare) = Default::default();
        Station { cm, ram: Ram(vec![0; 2 * OPEN_LEN]), gate, now, frames, events, bare }
    }

    pub fn with<R>(&mut self, act: impl FnOnce(&mut Cm, &mut Env) -> R) -> R {
        let Station { cm, ram, gate, now, frames, .. } = self;
        act(cm, &mut Env::new(*now, gate, ram, frames))
    }

    pub fn step(&mut self, now: Time, arriving: Vec<Frame>) {
        self.now = now;
        arriving.iter().for_each(|frame| _ = self.with(|cm, env| cm.receive(frame, env)));
        while self.cm.deadline().is_some_and(|due| due <= now) {
            if self.bare.is_some() {
                self.with(|cm, env| cm.engine.poll(env));
                let events = std::iter::from_fn(|| self.cm.engine.next_event());
                self.bare.as_mut().unwrap().extend(events);
            } else {
                self.with(Cm::poll);
                self.events.extend(std::iter::from_fn(|| Some((now, self.cm.next_event()?))));
            }
        }
    }

    pub fn post(&mut self, id: u64, work: Work) {
        self.cm.engine.post_send(QP, SendRequest::signalled(id, work));
    }

    pub fn receive_into(&mut self, id: u64, sges: &[Sge]) {
        self.cm.engine.verbs().post_recv(QP, RecvRequest { id, sges: sges.to_vec() });
    }

    pub fn fill(&mut self, at: usize, bytes: &[u8]) {
        self.ram.0[at..][..bytes.len()].copy_from_slice(bytes);
    }

    pub fn all<T>(&self, pick: impl Fn(&CmEvent) -> Option<T>) -> Vec<T> {
        self.events.iter().filter_map(|(_, event)| pick(event)).collect()
    }

    pub fn completions(&self) -> Vec<Completion> {
        self.all(|event| if let CmEvent::Completion(done) = event { Some(*done) } else { None })
    }

    pub fn statuses(&self) -> Vec<(u64, CompletionStatus)> {
        self.completions().iter().map(|done| (done.id, done.status)).collect()
    }

    pub fn requests(&self) -> Vec<(ConnId, Vec<u8>)> {
        self.all(|event| match event {
            CmEvent::Request { conn, private_data, .. } => Some((*conn, private_data.clone())),
            _ => None,
        })
    }

    /// How each connect ended, with the reply's private data.
    pub fn outcomes(&self) -> Vec<Result<Vec<u8>, ConnectError>> {
        self.all(|event| match event {
            CmEvent::Connected { result, .. } => Some(result.clone().map(|ok| ok.1)),
            _ => None,
        })
    }

    pub fn closes(&self) -> Vec<CloseReason> {
        self.all(
            |event| if let CmEvent::Closed { reason, .. } = event { Some(*reason) } else { None },
        )
    }

    pub fn connections(&self) -> usize {
        self.cm.state(self.now).connections.len()
    }
}

pub struct Pair {
    pub client: Station,
    pub server: Station,
    pub now: Time,
    /// Whether a frame gets through.
    pub cable: Box<dyn FnMut(&Frame) -> bool>,
}

impl Pair {
    pub fn offering(client: Offer, server: Offer, timeouts: Timeouts) -> Pair {
        let client = Station::new(CLIENT, client, timeouts);
        let mut server = Station::new(*SERVER.ip(), server, timeouts);
        server.cm.listen(ListenerId(1), SERVER.into()).unwrap();
        Pair { client, server, now: Time::ZERO, cable: Box::new(|_| true) }
    }

    pub fn new() -> Pair {
        Pair::offering(Offer::default(), Offer::default(), Timeouts::of(&Timer::OF_IWARP))
    }

    /// With an ORD and an IRD of `reads` on both sides. The handshake's messages are forgotten.
    pub fn established(reads: u32) -> Pair {
        let mut pair = Pair::new();
        pair.establish(reads);
        pair.client.gate.seen.clear();
        pair.server.gate.seen.clear();
        pair
    }

    pub fn establish(&mut self, reads: u32) {
        self.connect(params(reads, reads, b""));
        assert!(self.accept(params(reads, reads, b"")));
        assert_eq!(self.client.outcomes(), [Ok(vec![])]);
    }

    pub fn connect(&mut self, params: CmParams) {
        self.client.with(|cm, env| cm.connect(QP, SERVER, params, env));
        self.settle();
    }

    pub fn accept(&mut self, params: CmParams) -> bool {
        let conn = self.server.requests().pop().expect("a request").0;
        let accepted = self.server.with(|cm, env| cm.accept(conn, QP, &params, env));
        self.settle();
        accepted.is_ok()
    }

    /// Runs for less than any timer.
    pub fn settle(&mut self) {
        self.run(Duration::from_millis(10));
    }

    pub fn run(&mut self, span: Duration) {
        let end = self.now + span;
        loop {
            let [up, down] = [&mut self.client, &mut self.server].map(|station| {
                station.frames.drain(..).filter(|frame| (self.cable)(frame)).collect::<Vec<_>>()
            });
            let next = match Time::earliest(self.client.cm.deadline(), self.server.cm.deadline()) {
                _ if up.len() + down.len() > 0 => self.now + LATENCY,
                Some(due) if due <= end => due.max(self.now),
                _ => break,
            };
            self.now = next;
            self.client.step(next, down);
            self.server.step(next, up);
        }
        self.now = end.max(self.now);
        (self.client.now, self.server.now) = (self.now, self.now);
    }
}

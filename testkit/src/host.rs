//! A loaded driver, and all that its user has made with it.

pub use crate::cards::{Card, OutsideCard};

use crate::bus::Bus;
use crate::verbs::{Completion, Cq, Event, Listener, PD, Status, Verbs};
use firmware::verbs::{Payload, RecvRequest, Rights, SendRequest, Sge, Work};
use firmware::{Pd, QpId, Stag};
use std::any::Any;
use std::net::Ipv4Addr;

pub const ALL: Rights = Rights::ALL;
/// What lies on both sides of every region.
const GUARD: [u8; 61] = [0xc3; 61];

pub fn send(source: Sge) -> Work {
    Work::Send { payload: Payload::Gather(vec![source]), solicited: false, invalidate: None }
}

pub fn write(source: Sge, sink: Sge) -> Work {
    Work::Write { payload: Payload::Gather(vec![source]), stag: sink.stag, offset: sink.offset }
}

pub fn read(sink: Sge, source: Sge) -> Work {
    Work::Read { sink, stag: source.stag, offset: source.offset, invalidate: false }
}

pub fn part(whole: Sge, start: u32, len: u32) -> Sge {
    Sge { stag: whole.stag, offset: whole.offset + u64::from(start), len }
}

/// Its methods panic if the card refuses.
pub struct Host {
    pub card: Card,
    pub driver: Box<dyn Verbs>,
    pub cq: Cq,
    pub events: Vec<Event>,
    pub qps: Vec<QpId>,
    pub listeners: Vec<Listener>,
    regions: Vec<Sge>,
}

impl Host {
    pub fn load(
        card: Card,
        bus: Box<dyn Bus>,
        address: Ipv4Addr,
        mtu: u16,
        cq_entries: u32,
    ) -> Host {
        let mut driver = card.load(bus, address, mtu).unwrap();
        let cq = driver.create_cq(cq_entries).unwrap();
        Host {
            card,
            driver,
            cq,
            events: Vec::new(),
            qps: Vec::new(),
            listeners: Vec::new(),
            regions: Vec::new(),
        }
    }

    /// The driver as its own type.
    pub fn as_driver<D: Verbs>(&mut self) -> &mut D {
        (&mut *self.driver as &mut dyn Any).downcast_mut().expect("another card's driver")
    }

    /// A zeroed region between guard bytes.
    pub fn region_with(&mut self, len: u32, pd: Pd, rights: Rights) -> Sge {
        let bus = self.driver.bus();
        let offset = bus.allocate(len as usize + 2 * GUARD.len()) + GUARD.len() as u64;
        Self::guards(offset, len).into_iter().for_each(|at| bus.poke(at, &GUARD));
        let region =
            Sge { stag: self.driver.register(pd, offset, len, rights).unwrap(), offset, len };
        self.regions.push(region);
        region
    }

    fn guards(offset: u64, len: u32) -> [u64; 2] {
        [offset - GUARD.len() as u64, offset + u64::from(len)]
    }

    pub fn region(&mut self, len: u32) -> Sge {
        self.region_with(len, PD, ALL)
    }

    pub fn region_of(&mut self, bytes: &[u8]) -> Sge {
        let region = self.region(bytes.len() as u32);
        self.driver.bus().poke(region.offset, bytes);
        region
    }

    /// Deregisters a region, checks its guards, and takes its memory from the card.
    pub fn drop_region(&mut self, stag: Stag) {
        self.driver.deregister(stag).unwrap();
        self.unmap_region(stag);
    }

    /// The same, but the card is not told.
    pub fn unmap_region(&mut self, stag: Stag) {
        let place = self.regions.iter().rposition(|region| region.stag == stag).expect("a region");
        let (Sge { offset, len, .. }, bus) = (self.regions.remove(place), self.driver.bus());
        let guards = Self::guards(offset, len);
        assert!(
            guards.iter().all(|&at| bus.peek_array(at) == GUARD),
            "the card wrote beside a region"
        );
        bus.free(guards[0]);
    }

    pub fn bytes(&mut self, range: Sge) -> Vec<u8> {
        self.driver.bus().peek_vec(range.offset, range.len as usize)
    }

    pub fn qp(&mut self, depth: u32) -> QpId {
        *self.qps.push_mut(self.driver.create_qp(PD, self.cq, depth).unwrap())
    }

    pub fn drop_qp(&mut self, qp: QpId) {
        self.qps.remove(self.qps.iter().rposition(|other| *other == qp).expect("a QP"));
        self.driver.destroy_qp(qp).unwrap();
    }

    pub fn listen(&mut self, port: u16) {
        self.listeners.push(self.driver.listen(port).unwrap());
    }

    pub fn post(&mut self, qp: QpId, id: u64, work: Work) {
        self.driver.post_send(qp, SendRequest::signalled(id, work)).unwrap();
    }

    pub fn receive(&mut self, qp: QpId, id: u64, sink: Sge) {
        self.driver.post_recv(qp, RecvRequest { id, sges: vec![sink] }).unwrap();
    }

    /// Returns whether anything has happened.
    pub fn poll(&mut self) -> bool {
        let before = self.events.len();
        self.events.extend(std::iter::from_fn(|| self.driver.poll().unwrap()));
        self.events.len() > before
    }

    /// Takes the events that `pick` wants.
    pub fn take<T>(&mut self, pick: impl Fn(&Event) -> Option<T>) -> Vec<T> {
        let mut picked = Vec::new();
        self.events.retain(|event| pick(event).map(|found| picked.push(found)).is_none());
        picked
    }

    pub fn completions(&mut self) -> Vec<Completion> {
        self.take(|event| if let Event::Completion(done) = event { Some(*done) } else { None })
    }

    pub fn statuses(&mut self) -> Vec<(u64, Status)> {
        self.completions().iter().map(|done| (done.id, done.status)).collect()
    }

    /// Destroys all that was made but the CQ.
    pub fn clear(&mut self) {
        while let Some(listener) = self.listeners.pop() {
            self.driver.unlisten(listener).unwrap();
        }
        while let Some(&qp) = self.qps.last() {
            self.drop_qp(qp);
        }
        while let Some(region) = self.regions.last() {
            self.drop_region(region.stag);
        }
    }

    pub fn unload(&mut self) {
        self.clear();
        self.driver.destroy_cq(self.cq).unwrap();
        self.driver.unload().unwrap();
    }
}

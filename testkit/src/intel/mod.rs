//! A driver for the Intel X722 and E810. Like Linux's, it is a connection's TCP until the MPA exchange ends.
//! On RoCEv2 it is the connection manager.

pub mod chips;
mod cm;
mod control;
mod cqs;
mod handshake;
mod ieq;
mod ilq;
mod lan;
mod memory;
pub mod nic;
mod offloaded;
mod qps;
mod ring;
mod roce;
mod tcp;
mod wqe;

use crate::bus::Bus;
use crate::stack::startup;
use crate::verbs::{ConnectError, Cq, Error, Event, Listener, Request, Result, Verbs};
use chips::Chip;
use control::Control;
use firmware::layout::{Field, Layout};
use firmware::net::{Flow, Mac};
use firmware::time::{Deadlines, Time};
use firmware::verbs::{RecvRequest, Rights, SendRequest};
use firmware::{Map, Pd, QpId, Stag};
use ilq::Ilq;
use irdma::Generation;
use irdma::abi::control::{LocalMac, QHASH_SYN, op, state};
use irdma::abi::events::{Aeqe, Notification};
use irdma::abi::{CqId, IEQ};
use nic::Nic;
use qps::Stage;
use std::collections::VecDeque;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

/// The class of IRDs up to 8.
const IRD_CLASS: usize = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    /// An endpoint of the driver's TCP is to try again.
    Tick(u32),
    /// A QP's connection has not closed in time.
    Close(QpId),
    /// One of the connection manager's is to send its message again.
    Resend(u32),
}

pub struct Intel {
    pub chip: &'static Chip,
    pub bus: Box<dyn Bus>,
    pub address: IpAddr,
    pub nic: Nic,
    pub neighbours: Map<IpAddr, Mac>,
    /// The card's events that have told of an error.
    pub errors: Vec<Aeqe>,
    mtu: u16,
    control: Control,
    ilq: Ilq,
    ieq: Ilq,
    /// The FPDUs that it has joined.
    pub joined: usize,
    regions: memory::Regions,
    pub cqs: Map<CqId, cqs::Cq>,
    qps: Map<QpId, qps::Qp>,
    qps_made: u32,
    /// Their ports.
    listeners: Vec<u16>,
    endpoints: Map<u32, tcp::Endpoint>,
    endpoints_made: u32,
    /// Those of RoCEv2, by their own names for their connections.
    managed: Map<u32, cm::Endpoint>,
    /// As the card has it.
    arp_table: Vec<Mac>,
    timers: Deadlines<Timer>,
    events: VecDeque<Event>,
}

/// An address as two words, the higher first.
fn words(address: IpAddr) -> (u64, u64) {
    match address {
        IpAddr::V4(address) => (0, address.to_bits().into()),
        IpAddr::V6(address) => ((address.to_bits() >> 64) as u64, address.to_bits() as u64),
    }
}

impl Intel {
    pub fn load(
        chip: &'static Chip,
        mut bus: Box<dyn Bus>,
        address: Ipv4Addr,
        mtu: u16,
    ) -> Result<Intel> {
        let mut driver = Intel {
            chip,
            nic: Nic::load(chip, &mut *bus)?,
            control: Control::create(chip, &mut *bus)?,
            ilq: Ilq::new(chip.generation, ilq::QP, &mut *bus),
            ieq: Ilq::new(chip.generation, IEQ, &mut *bus),
            joined: 0,
            bus,
            address: address.into(),
            neighbours: Map::default(),
            errors: Vec::new(),
            mtu,
            regions: memory::Regions::default(),
            cqs: Map::default(),
            qps: Map::default(),
            qps_made: 0,
            listeners: Vec::new(),
            endpoints: Map::default(),
            endpoints_made: 0,
            managed: Map::default(),
            arp_table: Vec::new(),
            timers: Deadlines::default(),
            events: VecDeque::new(),
        };
        driver.start_own_qps()?;
        if chip.generation == Generation::First {
            driver.call(op::MANAGE_MAC, LocalMac { free: false, mac: driver.nic.mac })?;
        }
        Ok(driver)
    }

    /// Has the card carry out a command of the control QP.
    pub fn call(&mut self, opcode: u8, body: impl Layout) -> Result {
        self.control.call(&mut *self.bus, opcode, body)
    }

    /// The same for one that also has these `flags` set.
    fn call_with_flags(&mut self, opcode: u8, body: impl Layout, flags: &[Field]) -> Result {
        self.control.call_with(&mut *self.bus, opcode, |command| {
            body.store(command);
            flags.iter().for_each(|flag| flag.set(command, 1));
        })
    }

    fn take_notifications(&mut self) {
        while let Some(Notification { cq }) = self.control.ceq.pop(&*self.bus) {
            assert!(self.cqs.contains_key(&cq), "a notification of CQ {cq}, which is gone");
            self.cqs[&cq].is_armed = false;
            match cq {
                ilq::CQ => self.drain_ilq(),
                ieq::CQ if !self.chip.uses_roce => self.drain_ieq(),
                _ => self.drain_cq(cq),
            }
            nic::write(&mut *self.bus, self.chip.cqack, cq.0);
        }
    }

    fn interrupt(&mut self) -> Result {
        self.nic.serve(&mut *self.bus);
        self.take_notifications();
        self.take_asynchronous_events()?;
        self.nic.enable_interrupts(&mut *self.bus);
        Ok(())
    }

    fn work(&mut self) -> Result {
        self.answer_arp()?;
        while let Some(frame) = self.ilq.received.pop_front() {
            if self.chip.uses_roce {
                self.receive_message(&frame)?;
            } else {
                self.receive(&frame.into())?;
            }
        }
        self.join_fpdus()?;
        while let Some(timer) = self.timers.pop_due(self.bus.now()) {
            match timer {
                Timer::Tick(endpoint) => self.tick(endpoint)?,
                Timer::Close(qp) => self.fail(qp)?,
                Timer::Resend(id) => self.resend(id)?,
            }
        }
        Ok(())
    }

    fn steer_syns(&mut self, port: u16, add: bool) -> Result {
        if self.chip.uses_roce {
            return Ok(());
        }
        let local = (self.address, port).into();
        self.steer(QHASH_SYN, Flow { local, remote: local }, add)
    }
}

impl Verbs for Intel {
    fn bus(&mut self) -> &mut (dyn Bus + 'static) {
        &mut *self.bus
    }

    fn create_cq(&mut self, entries: u32) -> Result<Cq> {
        self.make_cq(entries).map(|id| Cq(id.0))
    }

    fn destroy_cq(&mut self, cq: Cq) -> Result {
        self.drop_cq(CqId(cq.0))
    }

    fn register(&mut self, pd: Pd, address: u64, len: u32, rights: Rights) -> Result<Stag> {
        self.make_region(pd, address, len, rights)
    }

    fn deregister(&mut self, stag: Stag) -> Result {
        self.drop_region(stag)
    }

    fn create_qp(&mut self, pd: Pd, cq: Cq, depth: u32) -> Result<QpId> {
        self.make_qp(pd, CqId(cq.0), depth)
    }

    fn destroy_qp(&mut self, qp: QpId) -> Result {
        self.abort(qp)?;
        self.drop_qp(qp)
    }

    fn listen(&mut self, port: u16) -> Result<Listener> {
        self.steer_syns(port, true)?;
        self.listeners.push(port);
        Ok(Listener(port.into()))
    }

    fn unlisten(&mut self, Listener(port): Listener) -> Result {
        self.listeners.retain(|other| u32::from(*other) != port);
        self.steer_syns(port as u16, false)
    }

    fn connect(&mut self, qp: QpId, remote: SocketAddr, private_data: &[u8]) -> Result {
        if self.chip.uses_roce {
            return self.send_request(qp, remote, private_data);
        }
        self.begin_connect(qp, remote, startup(2, true, private_data.to_vec()))
    }

    fn accept(&mut self, request: Request, qp: QpId, private_data: &[u8]) -> Result {
        if self.chip.uses_roce {
            return self.send_reply(request.0, qp, private_data);
        }
        self.answer(request, Some(qp), private_data)
    }

    fn reject(&mut self, request: Request) -> Result {
        if self.chip.uses_roce {
            return self.give_up(request.0, ConnectError::Other);
        }
        self.answer(request, None, &[]).or_else(|e| if e == Error::Gone { Ok(()) } else { Err(e) })
    }

    fn disconnect(&mut self, qp: QpId) -> Result {
        if self.chip.uses_roce {
            return self.send_disconnect(qp);
        }
        self.wind_down(qp, state::CLOSING, 0)
    }

    fn abort(&mut self, qp: QpId) -> Result {
        if self.chip.uses_roce {
            return self.abort_roce(qp);
        }
        if let Stage::Connecting(flow) = self.qps[&qp].stage {
            self.reset(self.endpoint_of(flow).expect("its endpoint"), ConnectError::Other)?;
        }
        self.fail(qp)
    }

    fn post_send(&mut self, qp: QpId, request: SendRequest) -> Result {
        self.queue_send(qp, request)
    }

    fn post_recv(&mut self, qp: QpId, request: RecvRequest) -> Result {
        self.queue_receive(qp, request)
    }

    fn poll(&mut self) -> Result<Option<Event>> {
        if self.events.is_empty() {
            if self.bus.take_interrupt() {
                self.interrupt()?;
            }
            self.work()?;
        }
        Ok(self.events.pop_front())
    }

    fn deadline(&self) -> Option<Time> {
        if self.events.is_empty() && self.ilq.received.is_empty() && self.ieq.received.is_empty() {
            self.timers.next()
        } else {
            Some(Time::ZERO)
        }
    }

    fn unload(&mut self) -> Result {
        while let Some((&id, _)) = self.endpoints.last() {
            self.reset(id, ConnectError::Other)?;
        }
        self.stop_own_qps()?;
        self.control.destroy(&mut *self.bus)?;
        self.nic.unload(&mut *self.bus);
        Ok(())
    }
}

//! A card of either family, behind its BARs.

use crate::abi::REGISTER_BAR;
use crate::{Lan, Link, Parts};
use card::{
    Card, Checked, ConnId, Env, Exchange, Fields, Frame, Interrupt, NodeState, OwnReset, Point,
    PortId, Raw, RegisterTable, Time, Transport,
};
use irdma::RdmaRegister;

/// What each card has of its own: its admin commands, and the places of its registers.
pub trait Chip {
    /// The point of its event about the link.
    const LINK_STATUS: &'static Point;
    /// The protocol engine's registers.
    const RDMA: RegisterTable<RdmaRegister>;

    /// The admin commands that it knows. A constant would be a copy, and faults know a point by its address.
    fn commands() -> &'static [Exchange];

    /// Whether the register at `offset` is the protocol engine's.
    fn is_rdma(offset: u64) -> bool;

    /// The driver reads another register.
    fn read(&mut self, parts: &mut Parts, offset: u64, into: &mut [u8]);

    /// It writes one.
    fn write(&mut self, parts: &mut Parts, offset: u64, bytes: &[u8], env: &mut Env);

    /// Changes an admin command's `descriptor` and `buffer` into the reply's, and returns the result.
    fn execute(
        &mut self,
        opcode: u16,
        descriptor: &mut [u8],
        buffer: &mut [u8],
        lan: &mut Lan,
        env: &mut Env,
    ) -> Checked<u16>;

    fn link(&mut self) -> &mut Link;

    /// The event that tells how the link is, if the driver has asked for that. `fields` change what is said.
    fn link_event(&self, fields: &Fields) -> Option<Raw>;
}

/// A whole card.
pub struct Device<C> {
    pub chip: C,
    pub parts: Parts,
}

impl<C: Chip> Device<C> {
    fn announce_link(&mut self, fields: &Fields) {
        if let Some(event) = self.chip.link_event(fields) {
            self.parts.admin.post(event);
        }
    }
}

impl<C: Chip> Card for Device<C> {
    fn receive(&mut self, frame: &Frame, env: &mut Env) {
        self.parts.receive(frame, env);
    }

    fn poll(&mut self, env: &mut Env) {
        if std::mem::take(&mut self.chip.link().is_renegotiated) {
            self.announce_link(&[]);
        }
        let Parts { admin, lan, interrupts, .. } = &mut self.parts;
        let execute = &mut |opcode, descriptor: &mut [u8], buffer: &mut [u8], env: &mut Env| {
            self.chip.execute(opcode, descriptor, buffer, lan, env)
        };
        admin.serve(C::commands(), execute, interrupts, env);
        self.parts.poll(env);
    }

    fn deadline(&mut self) -> Option<Time> {
        if self.chip.link().is_renegotiated { Some(Time::ZERO) } else { self.parts.deadline() }
    }

    fn retry_held(&mut self) {
        self.parts.retry_held();
    }

    fn transport(&mut self) -> &mut dyn Transport {
        self.parts.rdma.transport()
    }

    fn state(&mut self, now: Time) -> NodeState {
        self.parts.state(now)
    }

    fn read(&mut self, bar: u8, offset: u64, into: &mut [u8]) {
        match bar {
            REGISTER_BAR if C::is_rdma(offset) => self.parts.rdma.read(&C::RDMA, offset, into),
            REGISTER_BAR => self.chip.read(&mut self.parts, offset, into),
            _ => into.fill(0),
        }
    }

    fn write(&mut self, bar: u8, offset: u64, bytes: &[u8], env: &mut Env) {
        match bar {
            REGISTER_BAR if !C::is_rdma(offset) => {
                self.chip.write(&mut self.parts, offset, bytes, env)
            }
            REGISTER_BAR if !self.parts.crashed => {
                self.parts.rdma.write(&C::RDMA, offset, bytes, env)
            }
            _ => {}
        }
    }

    fn take_reset(&mut self) -> Option<OwnReset> {
        self.parts.untold_reset.take()
    }

    fn driver_time_out(&self) -> Option<Time> {
        self.parts.rdma.driver_time_out()
    }

    fn next_interrupt(&mut self) -> Option<Interrupt> {
        self.parts.next_interrupt()
    }

    fn set_link(&mut self, _: PortId, up: bool) {
        self.chip.link().cable_pulled = !up;
        self.announce_link(&[]);
    }

    fn crash(&mut self) {
        self.parts.crash();
    }

    fn raise(&mut self, point: &'static Point, fields: &Fields, conn: Option<ConnId>) {
        if std::ptr::eq(point, C::LINK_STATUS) {
            self.announce_link(fields);
        } else {
            self.parts.raise(point, fields, conn);
        }
    }
}

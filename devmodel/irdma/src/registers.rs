//! The registers of the control QP, the doorbells, and the counters.

use super::Rdma;
use super::abi::CqId;
use super::abi::control::error;
use super::abi::work::Doorbell;
use super::ledger::report_leaks;
use crate::abi::second;
use card::{Env, QpId, RegisterTable, TcpCounts};

/// What a register does. Each card has them in places of its own.
#[derive(Clone, Copy)]
pub enum RdmaRegister {
    /// Takes a QP with new send requests, from a program if it is the `user`'s.
    SendDoorbell {
        user: bool,
    },
    /// Takes a CQ to arm.
    ArmCq,
    /// Takes a CQ whose notification the driver has seen.
    AcknowledgeCq,
    /// Takes a count of asynchronous events that it has seen.
    EventsRead,
    /// Takes the control QP's producer index.
    ControlDoorbell,
    /// Its consumer index, and whether its last command has failed.
    ControlTail,
    /// 1 while the control QP exists.
    ControlStatus,
    /// The address of its context. Writing this half makes or destroys it.
    ControlLow,
    ControlHigh,
    /// The major and minor code of the last command that failed.
    ControlErrors,
    /// A count of TCP segments, with its low word first.
    Count(fn(TcpCounts) -> u64),
}

impl Rdma {
    /// The driver reads BAR0.
    pub fn read(&mut self, table: &RegisterTable<RdmaRegister>, offset: u64, into: &mut [u8]) {
        table.read(offset, into, |name, word| match name {
            RdmaRegister::ControlTail => self.control.tail,
            RdmaRegister::ControlStatus => self.control.status,
            RdmaRegister::ControlErrors => self.control.error_codes,
            RdmaRegister::Count(of) => (self.count(of) >> (32 * word)) as u32,
            _ => 0,
        });
    }

    /// A count of TCP segments, over IPv4 and IPv6.
    pub(super) fn count(&self, of: fn(TcpCounts) -> u64) -> u64 {
        of(self.transports.engine.tcp_counts(false)) + of(self.transports.engine.tcp_counts(true))
    }

    /// The driver, or a program, writes BAR0.
    pub fn write(
        &mut self,
        table: &RegisterTable<RdmaRegister>,
        offset: u64,
        bytes: &[u8],
        env: &mut Env,
    ) {
        table.write(offset, bytes, |name, _, word| self.store(name, word.value, env));
    }

    fn store(&mut self, name: RdmaRegister, value: u32, env: &mut Env) {
        match name {
            RdmaRegister::SendDoorbell { user } => {
                self.qps.ring(Doorbell { qp: QpId(value), user })
            }
            RdmaRegister::ArmCq => self.cqs.arm(CqId(value), env),
            RdmaRegister::AcknowledgeCq => self.cqs.acknowledge(CqId(value)),
            RdmaRegister::EventsRead => self.aeq.give_back(value),
            RdmaRegister::ControlDoorbell => {
                if let Err(refusal) = self.control.ring(value, env) {
                    refusal.report("the control QP's doorbell", env);
                }
            }
            RdmaRegister::ControlHigh => self.control.address_high = value,
            RdmaRegister::ControlLow => self
                .set_control_qp(u64::from(self.control.address_high) << 32 | u64::from(value), env),
            RdmaRegister::ControlTail
            | RdmaRegister::ControlStatus
            | RdmaRegister::ControlErrors
            | RdmaRegister::Count(_) => {}
        }
    }

    /// Ends the control QP and all that it has made. Any address but 0 makes a new one.
    fn set_control_qp(&mut self, address: u64, env: &mut Env) {
        if self.awaits_reset {
            self.reset(env);
        }
        // The commands that free things may be waiting behind one that the card has not answered.
        // And a card that has asked for a reset is sent none.
        let needs_reset = self.control.error_codes == error::NEEDS_RESET;
        if self.control.exists() && self.control.owed().is_none() && !needs_reset {
            report_leaks(&self.ledger, env);
        }
        self.drop_all(env);
        if address == 0 {
            return;
        }
        // A new driver does not answer for the last one.
        self.ledger = Default::default();
        match self.control.create(self.capacity.generation, address, env) {
            Ok(protocol) => self.transports.uses_roce = protocol == second::ROCE,
            Err(refusal) => refusal.report("the control QP", env),
        }
    }
}

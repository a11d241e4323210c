//! The registers of the control QP, the doorbells, and the counters.

use super::Rdma;
use super::abi::work::Doorbell;
use super::abi::{CqId, register};
use firmware::engine::TcpCounts;
use firmware::{Env, QpId};
use pci::{Register, RegisterTable};

#[derive(Clone, Copy)]
enum Name {
    SendDoorbell { user: bool },
    ArmCq,
    AcknowledgeCq,
    EventsRead,
    ControlDoorbell,
    ControlTail,
    ControlStatus,
    ControlLow,
    ControlHigh,
    ControlErrors,
    Count(fn(TcpCounts) -> u64),
}

const TABLE: RegisterTable<Name> = RegisterTable(&[
    Register::at(register::USER_WQEALLOC, Name::SendDoorbell { user: true }),
    Register::at(register::USER_CQARM, Name::ArmCq),
    Register::at(register::WQEALLOC, Name::SendDoorbell { user: false }),
    Register::at(register::CQARM, Name::ArmCq),
    Register::at(register::CQACK, Name::AcknowledgeCq),
    Register::at(register::AEQALLOC, Name::EventsRead),
    Register::at(register::CQPDB, Name::ControlDoorbell),
    Register::at(register::CQPTAIL, Name::ControlTail),
    Register::at(register::CCQPSTATUS, Name::ControlStatus),
    Register::at(register::CCQPLOW, Name::ControlLow),
    Register::at(register::CCQPHIGH, Name::ControlHigh),
    Register::at(register::CQPERRCODES, Name::ControlErrors),
    Register { offset: register::TCPRXSEGS, count: 2, name: Name::Count(|tcp| tcp.received) },
    Register { offset: register::TCPTXSEGS, count: 2, name: Name::Count(|tcp| tcp.sent) },
    Register::at(register::TCPRTXSEGS, Name::Count(|tcp| tcp.retransmitted)),
]);

impl Rdma {
    /// The driver reads BAR0.
    pub fn read(&mut self, offset: u64, into: &mut [u8]) {
        TABLE.read(offset, into, |name, word| match name {
            Name::ControlTail => self.control.tail,
            Name::ControlStatus => self.control.status,
            Name::ControlErrors => self.control.error_codes,
            Name::Count(of) => {
                let count = of(self.engine.tcp_counts(false)) + of(self.engine.tcp_counts(true));
                (count >> (32 * word)) as u32
            }
            _ => 0,
        });
    }

    /// The driver, or a program, writes BAR0.
    pub fn write(&mut self, offset: u64, bytes: &[u8], env: &mut Env) {
        TABLE.write(offset, bytes, |name, _, word| self.store(name, word.value, env));
    }

    fn store(&mut self, name: Name, value: u32, env: &mut Env) {
        match name {
            Name::SendDoorbell { user } => self.qps.ring(Doorbell { qp: QpId(value), user }),
            Name::ArmCq => self.cqs.arm(CqId(value), env),
            Name::AcknowledgeCq => self.cqs.acknowledge(CqId(value)),
            Name::EventsRead => self.aeq.give_back(value),
            Name::ControlDoorbell => {
                if let Err(refusal) = self.control.ring(value, env) {
                    refusal.report("the control QP's doorbell", env.gate);
                }
            }
            Name::ControlHigh => self.control.address_high = value,
            Name::ControlLow => self
                .set_control_qp(u64::from(self.control.address_high) << 32 | u64::from(value), env),
            Name::ControlTail | Name::ControlStatus | Name::ControlErrors | Name::Count(_) => {}
        }
    }

    /// Ends the control QP and all that it has made. Any address but 0 makes a new one.
    fn set_control_qp(&mut self, address: u64, env: &mut Env) {
        // The commands that free things may be waiting behind one that the card has not answered.
        if self.control.exists() && self.control.owed().is_none() {
            self.ledger.report_leaks(env.gate);
        }
        self.drop_all(env);
        if address == 0 {
            return;
        }
        // A new driver does not answer for the last one.
        self.ledger = Default::default();
        if let Err(refusal) = self.control.create(address, env) {
            refusal.report("the control QP", env.gate);
        }
    }
}

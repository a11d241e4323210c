//! The registers in BAR0 and the doorbells in BAR2.

use super::T5;
use super::abi::limits::{MTUS, PAGE, QUEUES_PER_PAGE, RDMA_QUEUES};
use super::abi::sge::{self, Gts, KDoorbell};
use super::abi::{Eq, Iq, mailbox};
use firmware::Env;
use firmware::layout::Layout;
use pci::{Register, RegisterTable};

pub const ERROR_VECTOR: u16 = 0;

const FLASH_READ_ID: u32 = 0x9f;
/// A part of 4 MiB.
const FLASH_ID: u32 = 0x15_0201;
/// What every other flash read gives: version 1.23.3.0, and no option ROM.
pub const FIRMWARE_VERSION: u32 = 0x0117_0300;

#[derive(Clone, Copy)]
enum Name {
    Fixed(u32),
    /// Reads this once the firmware has crashed.
    Alarm(u32),
    FlashData,
    MtuTable,
    MailboxData,
    MailboxControl,
    Doorbell,
    Gts,
}
use Name::{Alarm, Fixed};

const BAR0: RegisterTable<Name> = RegisterTable(&[
    Register { offset: 0x1f240, count: mailbox::SIZE / 4, name: Name::MailboxData },
    Register::at(0x1f280, Name::MailboxControl),
    Register::at(0x1b000, Name::Doorbell),  // SGE_PF_KDOORBELL
    Register::at(0x1b004, Name::Gts),       // SGE_PF_GTS
    Register::at(0x01008, Fixed(0x4_0800)), // SGE_CONTROL: split mode, 2 bytes of padding, status entries of 64
    Register::at(0x0100c, Fixed(0x2222_2222)), // SGE_HOST_PAGE_SIZE: 4 KiB
    Register::at(0x01010, Fixed(0x3333_3333)), // SGE_EGRESS_QUEUES_PER_PAGE_PF: 8
    Register::at(0x010f4, Fixed(0x3333_3333)), // SGE_INGRESS_QUEUES_PER_PAGE_PF: 8
    Register::at(0x01044, Fixed(PAGE as u32)), // SGE_FL_BUFFER_SIZE0. Size 1 is 0, which keeps every buffer one page
    Register::at(0x0104c, Fixed(1536)),        // SGE_FL_BUFFER_SIZE2
    Register::at(0x01050, Fixed(9088)),        // SGE_FL_BUFFER_SIZE3
    Register::at(0x01124, Fixed(0x1_0000)),    // SGE_CONTROL2: packing at 64 bytes
    Register::at(0x030b8, Alarm(1 << 31)),     // PCIE_FW
    Register::at(0x07b2c, Alarm(4)),           // CIM_HOST_INT_CAUSE
    Register::at(0x07de4, Name::MtuTable),     // TP_MTU_TABLE
    Register::at(0x193f8, Name::FlashData),    // SF_DATA
    Register::at(0x19400, Fixed(0x400)),       // PL_WHOAMI: function 4
    Register::at(0x1940c, Alarm(1)),           // PL_INT_CAUSE
    Register::at(0x19410, Alarm(1)),           // PL_INT_ENABLE
    Register::at(0x1943c, Fixed(1)),           // PL_REV
    Register::at(0x19c04, Fixed(0x2_0000)),    // LE_DB_CONFIG: IPv6 offload
]);

const SEGMENT: RegisterTable<Name> = RegisterTable(&[
    Register::at(sge::KDOORBELL, Name::Doorbell),
    Register::at(sge::GTS, Name::Gts),
]);

#[derive(Default)]
pub struct Registers {
    pub crashed: bool,
    flash_command: u32,
    mtu_index: usize,
}

impl T5 {
    pub(super) fn read_registers(&mut self, offset: u64, into: &mut [u8]) {
        BAR0.read(offset, into, |name, index| match name {
            Fixed(value) => value,
            Alarm(value) if self.registers.crashed => value,
            Name::FlashData if self.registers.flash_command == FLASH_READ_ID => FLASH_ID,
            Name::FlashData => FIRMWARE_VERSION,
            Name::MtuTable => MTUS[self.registers.mtu_index].into(),
            Name::MailboxData => self.mailbox.words[index],
            Name::MailboxControl => self.mailbox.read_control(),
            Alarm(_) | Name::Doorbell | Name::Gts => 0,
        });
    }

    pub(super) fn write_registers(&mut self, offset: u64, bytes: &[u8], env: &mut Env) {
        BAR0.write(offset, bytes, |name, index, word| match name {
            Name::FlashData => self.registers.flash_command = word.value,
            Name::MtuTable => self.registers.mtu_index = word.value as usize % MTUS.len(),
            Name::MailboxData => self.mailbox.words[index] = word.over(self.mailbox.words[index]),
            Name::MailboxControl => self.mailbox.write_control(word.value, env),
            _ => self.ring(name, 0, word.value, env),
        });
    }

    pub(super) fn write_doorbells(&mut self, offset: u64, bytes: &[u8], env: &mut Env) {
        let (page, within) = (offset / PAGE as u64, offset % PAGE as u64);
        let queue = (page * QUEUES_PER_PAGE + within / sge::SEGMENT) as u32;
        match within % sge::SEGMENT {
            sge::WCDOORBELL.. => self.egress.write_combined(Eq(queue), bytes.len(), env),
            at => SEGMENT.write(at, bytes, |name, _, word| self.ring(name, queue, word.value, env)),
        }
    }

    /// The id in a doorbell's value counts from the queue whose segment it was written to.
    fn ring(&mut self, name: Name, first: u32, value: u32, env: &mut Env) {
        let value = value.to_be_bytes();
        match (name, KDoorbell::parse(&value), Gts::parse(&value)) {
            (Name::Doorbell, Some(doorbell), _) => {
                self.egress.ring(Eq(first + doorbell.qid), doorbell.pidx, env)
            }
            (Name::Gts, _, Some(gts)) => match Iq(first + gts.ingressqid) {
                id if RDMA_QUEUES.contains(&id.0) => self.update_cq(id, gts),
                id => self.ingress.update(id, gts),
            },
            _ => {}
        }
    }
}

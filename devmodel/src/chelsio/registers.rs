//! The registers in BAR0.

use super::abi::limits::{FIRMWARE_VERSION, MTUS, PAGE};
use super::abi::mailbox;
use super::doorbells::{Doorbell, Doorbells};
use super::mailbox::Mailbox;
use firmware::Env;
use pci::{Register, RegisterTable};

/// The interrupt for the chip's own errors.
pub const ERROR_VECTOR: u16 = 0;

const FLASH_READ_ID: u32 = 0x9f;
/// A part of 4 MiB.
const FLASH_ID: u32 = 0x15_0201;

#[derive(Clone, Copy)]
enum Name {
    Fixed(u32),
    /// Reads this once the firmware has crashed.
    Alarm(u32),
    FlashData,
    MtuTable,
    MailboxData,
    MailboxControl,
    Doorbell(Doorbell),
}
use Name::{Alarm, Fixed};

const BAR0: RegisterTable<Name> = RegisterTable(&[
    Register { offset: 0x1f240, count: mailbox::SIZE / 4, name: Name::MailboxData },
    Register::at(0x1f280, Name::MailboxControl),
    Register::at(0x1b000, Name::Doorbell(Doorbell::Egress)), // SGE_PF_KDOORBELL
    Register::at(0x1b004, Name::Doorbell(Doorbell::Gts)),    // SGE_PF_GTS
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

#[derive(Default)]
pub struct Registers {
    pub crashed: bool,
    flash_command: u32,
    mtu_index: usize,
}

impl Registers {
    pub fn read(&self, offset: u64, into: &mut [u8], mailbox: &mut Mailbox) {
        BAR0.read(offset, into, |name, index| match name {
            Fixed(value) => value,
            Alarm(value) if self.crashed => value,
            Name::FlashData if self.flash_command == FLASH_READ_ID => FLASH_ID,
            // Every other read of the flash gives this, which also says that there is no option ROM.
            Name::FlashData => FIRMWARE_VERSION,
            Name::MtuTable => MTUS[self.mtu_index].into(),
            Name::MailboxData => mailbox.words[index],
            Name::MailboxControl => mailbox.read_control(),
            Alarm(_) | Name::Doorbell(_) => 0,
        });
    }

    pub fn write(
        &mut self,
        offset: u64,
        bytes: &[u8],
        mailbox: &mut Mailbox,
        mut doorbells: Doorbells,
        env: &mut Env,
    ) {
        BAR0.write(offset, bytes, |name, index, word| match name {
            Name::FlashData => self.flash_command = word.value,
            Name::MtuTable => self.mtu_index = word.value as usize % MTUS.len(),
            Name::MailboxData => mailbox.words[index] = word.over(mailbox.words[index]),
            Name::MailboxControl => mailbox.write_control(word.value, env),
            Name::Doorbell(doorbell) => doorbells.ring(doorbell, 0, word.value, env),
            Fixed(_) | Alarm(_) => {}
        });
    }
}

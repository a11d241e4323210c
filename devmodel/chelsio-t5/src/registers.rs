//! The registers in BAR0. All others read 0.

use super::abi::limits::{MTUS, PAGE, RQ_MEMORY};
use super::abi::mailbox;
use super::doorbells::{Doorbell, Doorbells};
use super::flash::Flash;
use super::interrupts::Interrupts;
use super::mailbox::Mailbox;
use super::offload::Offload;
use super::statistics::{Statistics, TOTALS, Traffic, totals};
use card::{Env, Register, RegisterTable};

/// The interrupt for the chip's own errors.
pub const ERROR_VECTOR: u16 = 0;

/// The first memory window, where and as large as the driver makes it.
const WINDOW: u64 = 0x1b800;
const WINDOW_SIZE: u32 = 2048;
const MEMORY_MIB: u32 = (*RQ_MEMORY.end() + 1) >> 20;
const CIM_BUSY: u32 = 1 << 17;

#[derive(Clone, Copy)]
enum Name {
    Fixed(u32),
    /// Reads this once the firmware has crashed.
    Alarm(u32),
    /// A row of counters of 64 bits. This gives one by its place in the row.
    Counters(fn(&Statistics, usize) -> u64),
    FlashData,
    FlashStatus,
    MtuTable,
    MailboxData,
    MailboxControl,
    Doorbell(Doorbell),
    ClearIntx,
    WindowSetup,
    WindowPosition,
    Window,
}
use Name::{Alarm, Fixed};

const fn counters(offset: u64, count: usize, get: fn(&Statistics, usize) -> u64) -> Register<Name> {
    Register { offset, count: 2 * count, name: Name::Counters(get) }
}

const BAR0: RegisterTable<Name> = RegisterTable(&[
    Register { offset: 0x1f240, count: mailbox::SIZE / 4, name: Name::MailboxData },
    Register::at(0x1f280, Name::MailboxControl),
    Register::at(0x1b000, Name::Doorbell(Doorbell::Egress)), // SGE_PF_KDOORBELL
    Register::at(0x1b004, Name::Doorbell(Doorbell::Gts)),    // SGE_PF_GTS
    Register::at(0x1b044, Name::ClearIntx),                  // PCIE_PF_CLI
    Register::at(0x01008, Fixed(0x4_0800)), // SGE_CONTROL: split mode, 2 bytes of padding, status entries of 64
    Register::at(0x0100c, Fixed(0x2222_2222)), // SGE_HOST_PAGE_SIZE: 4 KiB
    Register::at(0x01010, Fixed(0x3333_3333)), // SGE_EGRESS_QUEUES_PER_PAGE_PF: 8
    Register::at(0x010f4, Fixed(0x3333_3333)), // SGE_INGRESS_QUEUES_PER_PAGE_PF: 8
    Register::at(0x01044, Fixed(PAGE as u32)), // SGE_FL_BUFFER_SIZE0. Size 1 is 0, which keeps every buffer one page
    Register::at(0x0104c, Fixed(1536)),        // SGE_FL_BUFFER_SIZE2
    Register::at(0x01050, Fixed(9088)),        // SGE_FL_BUFFER_SIZE3
    Register::at(0x01124, Fixed(0x1_0000)),    // SGE_CONTROL2: packing at 64 bytes
    Register::at(0x03068, Name::WindowSetup),  // PCIE_MEM_ACCESS_BASE_WIN
    Register::at(0x0306c, Name::WindowPosition), // PCIE_MEM_ACCESS_OFFSET
    Register::at(0x030b8, Alarm(1 << 31)),     // PCIE_FW
    Register::at(0x077c8, Fixed(MEMORY_MIB)),  // MA_EXT_MEMORY0_BAR
    Register::at(0x07b2c, Alarm(4)),           // CIM_HOST_INT_CAUSE
    Register::at(0x07b50, Fixed(CIM_BUSY)), // CIM_HOST_ACC_CTRL: there is no processor to look into
    Register::at(0x07de4, Name::MtuTable),  // TP_MTU_TABLE
    Register::at(0x193f8, Name::FlashData), // SF_DATA
    Register::at(0x193fc, Name::FlashStatus), // SF_OP
    Register::at(0x19400, Fixed(0x400)),    // PL_WHOAMI: function 4
    Register::at(0x1940c, Alarm(1)),        // PL_INT_CAUSE
    Register::at(0x19410, Alarm(1)),        // PL_INT_ENABLE
    Register::at(0x1943c, Fixed(1)),        // PL_REV
    Register::at(0x19c04, Fixed(0x2_0000)), // LE_DB_CONFIG: IPv6 offload
    Register { offset: WINDOW, count: WINDOW_SIZE as usize / 4, name: Name::Window },
    counters(0x09640, 1, |port, _| port.overflows), // MPS_STAT_RX_BG_0_MAC_DROP_FRAME
    counters(0x30400, TOTALS, |port, at| totals(&port.sent)[at]), // MPS_PORT_STAT_TX_PORT_*
    counters(0x30428, 1, |port, _| port.unsendable),
    counters(0x30430, Traffic::CLASSES, |port, at| port.sent.by_size[at]),
    counters(0x304c0, TOTALS, |port, at| totals(&port.looped)[at]), // MPS_PORT_STAT_LB_PORT_*
    counters(0x304f0, Traffic::CLASSES, |port, at| port.looped.by_size[at]),
    counters(0x30540, TOTALS, |port, at| totals(&port.received)[at]), // MPS_PORT_STAT_RX_PORT_*
    counters(0x30568, 1, |port, _| port.too_long),
    counters(0x30590, Traffic::CLASSES, |port, at| port.received.by_size[at]),
]);

#[derive(Default)]
pub struct Registers {
    pub crashed: bool,
    pub interrupts: Interrupts,
    flash: Flash,
    mtu_index: usize,
    window_setup: u32,
    /// The address in card memory that the window starts at. Its low bits are a function's number.
    window_position: u32,
}

impl Registers {
    pub fn read(
        &mut self,
        offset: u64,
        into: &mut [u8],
        mailbox: &mut Mailbox,
        statistics: &Statistics,
        offload: &mut Offload,
    ) {
        BAR0.read(offset, into, |name, index| match name {
            Fixed(value) => value,
            Alarm(value) if self.crashed => value,
            Name::Counters(get) => (get(statistics, index / 2) >> (index % 2 * 32)) as u32,
            Name::FlashData => self.flash.read_data(),
            Name::FlashStatus => self.flash.read_status(),
            Name::MtuTable => MTUS[self.mtu_index].into(),
            Name::MailboxData => mailbox.words[index],
            Name::MailboxControl => mailbox.read_control(),
            Name::WindowSetup => self.window_setup,
            Name::WindowPosition => self.window_position,
            Name::Window => {
                let start = self.window_position - self.window_position % WINDOW_SIZE;
                u32::from_le_bytes(offload.read_memory(start + 4 * index as u32))
            }
            Alarm(_) | Name::Doorbell(_) | Name::ClearIntx => 0,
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
            Name::FlashData => self.flash.write_data(word.value),
            Name::MtuTable => self.mtu_index = word.value as usize % MTUS.len(),
            Name::MailboxData => mailbox.words[index] = word.over(mailbox.words[index]),
            Name::MailboxControl => mailbox.write_control(word.value, env),
            Name::Doorbell(doorbell) => doorbells.ring(doorbell, 0, word.value, env),
            Name::ClearIntx => self.interrupts.clear_line(),
            Name::WindowSetup => self.window_setup = word.over(self.window_setup),
            Name::WindowPosition => self.window_position = word.over(self.window_position),
            Fixed(_) | Alarm(_) | Name::Counters(_) | Name::FlashStatus | Name::Window => {}
        });
    }
}

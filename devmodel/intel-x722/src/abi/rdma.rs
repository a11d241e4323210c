//! Where the protocol engine's registers are in BAR0.

use card::{Register, RegisterTable};
use irdma::RdmaRegister::{self, *};

pub const CQPDB: u64 = 0x8000;
pub const CQPTAIL: u64 = 0x8080;
pub const CCQPSTATUS: u64 = 0x8100;
pub const CCQPLOW: u64 = 0x8180;
pub const CCQPHIGH: u64 = 0x8200;
pub const CQPERRCODES: u64 = 0x8880;
pub const CQARM: u64 = 0x13_1080;
pub const CQACK: u64 = 0x13_1100;
pub const AEQALLOC: u64 = 0x13_1180;
pub const WQEALLOC: u64 = 0x13_8c00;
pub const USER_WQEALLOC: u64 = 0x3f_0000;
pub const USER_CQARM: u64 = 0x3f_0040;
pub const TCPRXSEGS: u64 = 0x1_3000;
pub const TCPTXSEGS: u64 = 0x1_3400;
pub const TCPRTXSEGS: u64 = 0x1_3600;

pub const TABLE: RegisterTable<RdmaRegister> = RegisterTable(&[
    Register::at(USER_WQEALLOC, SendDoorbell { user: true }),
    Register::at(USER_CQARM, ArmCq),
    Register::at(WQEALLOC, SendDoorbell { user: false }),
    Register::at(CQARM, ArmCq),
    Register::at(CQACK, AcknowledgeCq),
    Register::at(AEQALLOC, EventsRead),
    Register::at(CQPDB, ControlDoorbell),
    Register::at(CQPTAIL, ControlTail),
    Register::at(CCQPSTATUS, ControlStatus),
    Register::at(CCQPLOW, ControlLow),
    Register::at(CCQPHIGH, ControlHigh),
    Register::at(CQPERRCODES, ControlErrors),
    Register { offset: TCPRXSEGS, count: 2, name: Count(|tcp| tcp.received) },
    Register { offset: TCPTXSEGS, count: 2, name: Count(|tcp| tcp.sent) },
    Register::at(TCPRTXSEGS, Count(|tcp| tcp.retransmitted)),
]);

/// Whether the register at `offset` in BAR0 is the protocol engine's.
pub fn has(offset: u64) -> bool {
    matches!(offset, 0x3f_0000.. | 0x13_0000..0x14_0000 | 0x8000..0x9000 | 0x1_0000..0x2_0000)
}

//! Where the protocol engine's registers are in BAR0.

use card::{Register, RegisterTable};
use irdma::RdmaRegister::{self, *};

pub const CQPDB: u64 = 0x50_0800;
pub const CQPTAIL: u64 = 0x50_0880;
pub const CQARM: u64 = 0x50_2c00;
pub const CQACK: u64 = 0x50_2c80;
pub const AEQALLOC: u64 = 0x50_2d00;
pub const WQEALLOC: u64 = 0x50_4400;
pub const CCQPSTATUS: u64 = 0x50_a000;
pub const CCQPLOW: u64 = 0x50_a080;
pub const CCQPHIGH: u64 = 0x50_a100;
pub const CQPERRCODES: u64 = 0x50_a200;
pub const USER_WQEALLOC: u64 = 0x7f_0000;
pub const USER_CQARM: u64 = 0x7f_0040;

pub const TABLE: RegisterTable<RdmaRegister> = RegisterTable(&[
    Register::at(USER_WQEALLOC, SendDoorbell { user: true }),
    Register::at(WQEALLOC, SendDoorbell { user: false }),
    Register::at(USER_CQARM, ArmCq),
    Register::at(CQARM, ArmCq),
    Register::at(CQACK, AcknowledgeCq),
    Register::at(CQPDB, ControlDoorbell),
    Register::at(CQPTAIL, ControlTail),
    Register::at(AEQALLOC, EventsRead),
    Register::at(CCQPSTATUS, ControlStatus),
    Register::at(CCQPLOW, ControlLow),
    Register::at(CCQPHIGH, ControlHigh),
    Register::at(CQPERRCODES, ControlErrors),
]);

/// Whether the register at `offset` in BAR0 is the protocol engine's.
pub fn has(offset: u64) -> bool {
    matches!(offset, 0x7f_0000.. | 0x50_0000..0x50_b000)
}

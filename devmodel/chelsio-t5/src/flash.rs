//! The serial flash. It has an id and version numbers, and no other content.

use super::abi::limits::FIRMWARE_VERSION;

const READ_ID: u32 = 0x9f;
/// A part of 4 MiB.
const ID: u32 = 0x15_0201;
const BUSY: u32 = 1 << 31;
/// No version or header that a probe reads has more words than this.
const LONGEST_READ: u32 = 16;

#[derive(Default)]
pub struct Flash {
    command: u32,
    words_read: u32,
}

impl Flash {
    pub fn write_data(&mut self, command: u32) {
        *self = Flash { command, words_read: 0 };
    }

    /// All words are the firmware's version, which also says that there is no option ROM.
    pub fn read_data(&mut self) -> u32 {
        self.words_read = self.words_read.saturating_add(1);
        if self.command == READ_ID { ID } else { FIRMWARE_VERSION }
    }

    /// A longer read finds the flash busy once, which makes the driver give it up.
    pub fn read_status(&mut self) -> u32 {
        if self.words_read < LONGEST_READ {
            return 0;
        }
        self.words_read = 0;
        BUSY
    }
}

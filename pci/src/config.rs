//! Configuration space: a type 0 header and its capabilities (PCI Express Base Specification, chapter 7).

use crate::{Function, InterruptMode, Space};

const IDS: usize = 0x00;
const COMMAND: usize = 0x04;
const CLASS: usize = 0x08;
const CACHE_LINE: usize = 0x0c;
const BARS: usize = 0x10;
const SUBSYSTEM: usize = 0x2c;
const FIRST_CAPABILITY: usize = 0x34;
const INTERRUPT: usize = 0x3c;

const EXPRESS: usize = 0x40;
const DEVICE_CAPABILITIES: usize = EXPRESS + 0x04;
const DEVICE_CONTROL: usize = EXPRESS + 0x08;
const LINK_CAPABILITIES: usize = EXPRESS + 0x0c;
const LINK_CONTROL: usize = EXPRESS + 0x10;
const DEVICE_CONTROL_2: usize = EXPRESS + 0x28;
const LINK_CAPABILITIES_2: usize = EXPRESS + 0x2c;
const MSIX: usize = 0x80;
const VPD: usize = 0x90;
const VPD_DATA: usize = VPD + 4;
const MSI: usize = 0xa0;
/// The only extended capability, and its header: id 3, in version 1.
const SERIAL: usize = 0x100;
const SERIAL_HEADER: u32 = 1 << 16 | 3;

/// Memory space, bus master, parity, SERR and interrupt disable.
const COMMAND_BITS: u32 = 0x0546;
const BUS_MASTER: u32 = 1 << 2;
const INTX_DISABLE: u32 = 1 << 10;
const MSI_ENABLE: u32 = 1 << 16;
const MSI_64_BIT: u16 = 1 << 7;
const MSIX_ENABLE: u32 = 1 << 31;
const HAS_CAPABILITIES: u32 = 1 << 20;
const BAR_64_BIT: u32 = 0b100;
const CAN_RESET: u32 = 1 << 28;
const START_RESET: u32 = 1 << 15;
/// 8 GT/s on 8 lanes.
const LINK: u32 = 0x83;
const LINK_SPEEDS: u32 = 0b1110;
const VPD_FLAG: u32 = 1 << 31;

/// One function's configuration registers.
pub struct ConfigSpace {
    function: &'static Function,
    words: Vec<u32>,
    writable: Vec<u32>,
}

impl ConfigSpace {
    /// As after a reset.
    pub fn new(function: &'static Function) -> ConfigSpace {
        let len = function.size(Space::Config) as usize / 4;
        let mut space = ConfigSpace { function, words: vec![0; len], writable: vec![0; len] };
        space.define(IDS, u32::from(function.device) << 16 | u32::from(function.vendor), 0);
        space.define(COMMAND, 0, COMMAND_BITS);
        space.define(CLASS, function.class << 8 | u32::from(function.revision), 0);
        space.define(CACHE_LINE, 0, 0xffff);
        space.define(SUBSYSTEM, function.vendor.into(), 0);
        space.define(INTERRUPT, u32::from(function.intx) << 8, 0xff);
        for bar in function.bars {
            let (at, mask) = (BARS + 4 * usize::from(bar.index), !(bar.size - 1));
            space.define(at, if bar.wide { BAR_64_BIT } else { 0 }, mask as u32);
            if bar.wide {
                space.define(at + 4, 0, (mask >> 32) as u32);
            }
        }
        if function.express {
            space.add_capability(EXPRESS, 0x10, 2, 0);
            space.define(DEVICE_CAPABILITIES, CAN_RESET, 0);
            space.define(DEVICE_CONTROL, 0, 0xffff);
            space.define(LINK_CAPABILITIES, LINK, 0);
            space.define(LINK_CONTROL, LINK << 16, 0xffff);
            space.define(DEVICE_CONTROL_2, 0, 0xffff);
            space.define(LINK_CAPABILITIES_2, LINK_SPEEDS, 0);
        }
        if let Some(serial) = function.serial {
            space.define(SERIAL, SERIAL_HEADER, 0);
            space.define(SERIAL + 4, serial as u32, 0);
            space.define(SERIAL + 8, (serial >> 32) as u32, 0);
        }
        if let Some(msix) = function.msix {
            space.add_capability(MSIX, 0x11, msix.vectors - 1, 0xc000);
            space.define(MSIX + 4, msix.bar.into(), 0);
            space.define(MSIX + 8, msix.pba_offset | u32::from(msix.bar), 0);
        }
        if function.vpd.is_some() {
            space.add_capability(VPD, 0x03, 0, 0xffff);
            space.define(VPD_DATA, 0, u32::MAX);
        }
        if function.msi {
            space.add_capability(MSI, 0x05, MSI_64_BIT, (MSI_ENABLE >> 16) as u16);
            // The address's two halves, and the data.
            space.define(MSI + 4, 0, !0b11);
            space.define(MSI + 8, 0, u32::MAX);
            space.define(MSI + 12, 0, 0xffff);
        }
        space
    }

    /// Whether the driver lets the function use DMA.
    pub fn is_bus_master(&self) -> bool {
        self.has(COMMAND, BUS_MASTER)
    }

    /// Which kind of interrupt the driver has enabled.
    pub fn interrupt_mode(&self) -> InterruptMode {
        if self.has(MSIX, MSIX_ENABLE) {
            InterruptMode::Msix
        } else if self.has(MSI, MSI_ENABLE) {
            InterruptMode::Msi
        } else if self.function.intx && !self.has(COMMAND, INTX_DISABLE) {
            InterruptMode::Intx
        } else {
            InterruptMode::Off
        }
    }

    fn has(&self, at: usize, bit: u32) -> bool {
        self.words[at / 4] & bit != 0
    }

    fn define(&mut self, at: usize, value: u32, writable: u32) {
        self.words[at / 4] = value;
        self.writable[at / 4] = writable;
    }

    fn add_capability(&mut self, at: usize, id: u8, control: u16, writable: u16) {
        let next = std::mem::replace(&mut self.words[FIRST_CAPABILITY / 4], at as u32);
        self.words[COMMAND / 4] |= HAS_CAPABILITIES;
        self.define(
            at,
            u32::from(control) << 16 | next << 8 | u32::from(id),
            u32::from(writable) << 16,
        );
    }

    /// What lies past its end reads 0.
    pub fn read(&self, offset: u64, into: &mut [u8]) {
        crate::registers::read_words(offset, into, |at| {
            self.words.get(at as usize / 4).copied().unwrap_or(0)
        });
    }

    /// Returns whether the write asks for a function-level reset.
    pub fn write(&mut self, offset: u64, bytes: &[u8]) -> bool {
        let mut reset = false;
        for (at, mut word) in crate::registers::words(offset, bytes) {
            let at = at as usize;
            let Some(writable) = self.writable.get(at / 4) else { break };
            word.mask &= writable;
            let value = word.over(self.words[at / 4]);
            self.words[at / 4] = value;
            reset |= at == DEVICE_CONTROL && value & START_RESET != 0;
            if let Some(vpd) = &self.function.vpd
                && at == VPD
                && word.mask & VPD_FLAG != 0
            {
                // The flag flips when the access is done. Writes are done by being ignored.
                self.words[VPD / 4] ^= VPD_FLAG;
                self.words[VPD_DATA / 4] = vpd.word(((value & !VPD_FLAG) >> 16) as usize);
            }
        }
        reset
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Bar, Msix, Vpd};

    static FUNCTION: Function = Function {
        vendor: 0x1234,
        device: 0x5678,
        class: 0x020000,
        revision: 9,
        bars: &[Bar { index: 0, size: 0x8_0000, wide: true }],
        express: true,
        intx: true,
        msi: true,
        msix: Some(Msix { vectors: 4, bar: 0, pba_offset: 0x1000 }),
        serial: None,
        vpd: Some(Vpd { name: "Card", keywords: &[("PN", "7")], period: 0x400 }),
    };

    fn word(space: &ConfigSpace, at: usize) -> u32 {
        let mut bytes = [0; 4];
        space.read(at as u64, &mut bytes);
        u32::from_le_bytes(bytes)
    }

    #[test]
    fn a_bar_tells_its_size_and_the_ids_cannot_be_written() {
        let mut space = ConfigSpace::new(&FUNCTION);
        space.write(0, &[0xff; 0x18]);
        assert_eq!(
            [IDS, BARS, BARS + 4].map(|at| word(&space, at)),
            [0x5678_1234, 0xfff8_0004, u32::MAX]
        );
    }

    #[test]
    fn vpd_is_read_a_word_at_a_time_and_sums_to_zero() {
        let mut space = ConfigSpace::new(&FUNCTION);
        let mut image = Vec::new();
        for address in (0x400u16..0x414).step_by(4) {
            space.write(VPD as u64 + 2, &address.to_le_bytes());
            assert_ne!(word(&space, VPD) & VPD_FLAG, 0);
            image.extend(word(&space, VPD_DATA).to_le_bytes());
        }
        assert_eq!(image[..17], *b"\x82\x04\0Card\x90\x08\0PN\x017RV\x01");
        assert_eq!(image[..18].iter().fold(0u8, |sum, byte| sum.wrapping_add(*byte)), 0);
    }

    #[test]
    fn the_driver_chooses_the_kind_of_interrupt() {
        let mut space = ConfigSpace::new(&FUNCTION);
        assert_eq!(word(&space, CLASS), 0x0200_0009);
        assert_eq!(space.interrupt_mode(), InterruptMode::Intx);
        for (at, byte, mode) in [
            (COMMAND + 1, 0x04, InterruptMode::Off),
            (MSI + 2, 0x01, InterruptMode::Msi),
            (MSI + 2, 0, InterruptMode::Off),
            (MSIX + 3, 0x80, InterruptMode::Msix),
            (COMMAND + 1, 0, InterruptMode::Msix),
            (MSIX + 3, 0, InterruptMode::Intx),
        ] {
            space.write(at as u64, &[byte]);
            assert_eq!(space.interrupt_mode(), mode);
        }
    }

    #[test]
    fn only_the_reset_bit_resets() {
        let mut space = ConfigSpace::new(&FUNCTION);
        assert!(!space.write(DEVICE_CONTROL as u64, &[0xff, 0x7f]));
        assert!(space.write(DEVICE_CONTROL as u64 + 1, &[0x80]));
    }
}

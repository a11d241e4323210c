//! The part of the NVM that `i40e` reads: the shadow RAM, in words of 16 bits.

const WORDS: usize = 2048;
/// The word that brings the sum of all to [`SUM`]. With another sum the interface does not open.
const CHECKSUM: usize = 0x3f;
const SUM: u16 = 0xbaba;

/// Every other word is 0.
const CONTENTS: &[(usize, u16)] = &[
    (0x00, 0x40),   // The control word: this bank is valid
    (0x18, 0x6050), // The version
    (0x19, 1),      // The port does not wake the machine
    (0x1b, 0xffff), // There is no OEM version
    (0x2f, 0x400),  // The VPD area, which is left out of the sum
    (0x3e, 0x600),  // The PCIe settings, likewise
    (0x48, 0x100),  // The firmware's settings,
    (0x131, 0x10),  // in which those of LLDP
    (0x142, 3),     // say that its agent runs
];

fn word(index: usize) -> u16 {
    if index == CHECKSUM {
        return CONTENTS.iter().fold(SUM, |rest, entry| rest.wrapping_sub(entry.1));
    }
    CONTENTS.iter().find(|entry| entry.0 == index).map_or(0, |entry| entry.1)
}

/// Reads from the byte at `offset`. Other modules than the shadow RAM, and all behind it, are blank.
pub fn read(module: u8, offset: usize, into: &mut [u8]) {
    for (at, byte) in (offset..).zip(into) {
        let is_shadow_ram = module == 0 && at / 2 < WORDS;
        *byte = if is_shadow_ram { word(at / 2).to_le_bytes()[at % 2] } else { 0 };
    }
}

//! The flash that `ice` reads, in words of 16 bits.

const WORDS: usize = 0x4000;

/// What the firmware says that a sound flash adds up to. The driver cannot work that out itself.
pub const SUM: u16 = 0xbaba;

/// Every other word is 0.
const CONTENTS: &[(usize, u16)] = &[
    (0x00, 0x40),    // The control word: this bank is valid
    (0x19, 1),       // The port does not wake the machine
    (0x40, 0x100),   // The settings,
    (0x100, 1),      // which are empty
    (0x42, 0x8001),  // The firmware's bank, in units of 4 KiB,
    (0x43, 1),       // and its size
    (0x44, 0x8003),  // The option ROM's
    (0x45, 1),       // and its size
    (0x46, 0x8005),  // The net list's
    (0x47, 1),       // and its size
    (0x838, 0x4050), // The version
];

/// Reads from the byte at `offset`. `None` past the end, by which the driver finds the size.
pub fn read(offset: usize, into: &mut [u8]) -> Option<()> {
    let word = |index| CONTENTS.iter().find(|entry| entry.0 == index).map_or(0, |entry| entry.1);
    (offset + into.len() <= 2 * WORDS).then(|| {
        (offset..).zip(into).for_each(|(at, byte)| *byte = word(at / 2).to_le_bytes()[at % 2]);
    })
}

//! A table of little-endian 32-bit registers. Accesses of any size and alignment are cut up here.

/// `count` registers in a row, known to the device as `name`.
pub struct Register<R> {
    /// Where the first is in its BAR.
    pub offset: u64,
    /// How many there are.
    pub count: usize,
    /// What the device is told of an access.
    pub name: R,
}

impl<R> Register<R> {
    /// A single register.
    pub const fn at(offset: u64, name: R) -> Register<R> {
        Register { offset, count: 1, name }
    }
}

/// The bits of one register that a write covers. The others are 0 in `value`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Word {
    /// What is written.
    pub value: u32,
    /// The bits that are.
    pub mask: u32,
}

impl Word {
    /// The register's value after the write, if it was `old` before.
    pub fn over(self, old: u32) -> u32 {
        old & !self.mask | self.value & self.mask
    }
}

/// What is not in the table reads 0 and ignores writes.
pub struct RegisterTable<R: 'static>(pub &'static [Register<R>]);

impl<R: Copy> RegisterTable<R> {
    fn find(&self, at: u64) -> Option<(R, usize)> {
        let register =
            self.0.iter().find(|r| (r.offset..r.offset + 4 * r.count as u64).contains(&at))?;
        Some((register.name, ((at - register.offset) / 4) as usize))
    }

    /// `value` is asked once for each register, with its index in its row.
    pub fn read(&self, offset: u64, into: &mut [u8], mut value: impl FnMut(R, usize) -> u32) {
        read_words(offset, into, |at| self.find(at).map_or(0, |(name, index)| value(name, index)));
    }

    /// `store` is called once for each register that the write covers, with its index in its row.
    pub fn write(&self, offset: u64, bytes: &[u8], mut store: impl FnMut(R, usize, Word)) {
        for (at, word) in words(offset, bytes) {
            if let Some((name, index)) = self.find(at) {
                store(name, index, word);
            }
        }
    }
}

pub(crate) fn read_words(offset: u64, into: &mut [u8], mut value: impl FnMut(u64) -> u32) {
    let mut word = [0; 4];
    for (at, byte) in (offset..).zip(into) {
        if at == offset || at % 4 == 0 {
            word = value(at & !3).to_le_bytes();
        }
        *byte = word[(at % 4) as usize];
    }
}

pub(crate) fn words(mut offset: u64, mut bytes: &[u8]) -> impl Iterator<Item = (u64, Word)> {
    std::iter::from_fn(move || {
        let (at, skip) = (offset & !3, (offset % 4) as usize);
        let part = bytes.split_off(..bytes.len().min(4 - skip)).filter(|part| !part.is_empty())?;
        let (mut value, mut mask) = ([0; 4], [0; 4]);
        value[skip..][..part.len()].copy_from_slice(part);
        mask[skip..][..part.len()].fill(0xff);
        offset += part.len() as u64;
        Some((at, Word { value: u32::from_le_bytes(value), mask: u32::from_le_bytes(mask) }))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const TABLE: RegisterTable<char> =
        RegisterTable(&[Register::at(4, 'a'), Register { offset: 8, count: 2, name: 'b' }]);

    #[test]
    fn an_unaligned_access_reaches_each_register_once() {
        let mut bytes = [0xee; 8];
        TABLE.read(2, &mut bytes, |name, _| if name == 'a' { 0x4433_2211 } else { 0x8877_6655 });
        assert_eq!(bytes, [0, 0, 0x11, 0x22, 0x33, 0x44, 0x55, 0x66]);

        let mut seen = Vec::new();
        TABLE.write(11, &[1, 2], |name, index, word| {
            seen.push((name, index, word.over(0xaaaa_aaaa)))
        });
        assert_eq!(seen, [('b', 0, 0x01aa_aaaa), ('b', 1, 0xaaaa_aa02)]);
    }
}

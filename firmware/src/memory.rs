//! Memory that a node reaches by DMA.

use std::ops::Range;

/// Why an access fails, as a rule.
pub const NOT_MAPPED: &str = "are not mapped";

/// Part of the range is not mapped.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unmapped;

/// Bytes are copied in and out: the core never borrows them. Writes become visible in order.
pub trait GuestMemory {
    /// Fills `into` from a bus address.
    fn read(&mut self, address: u64, into: &mut [u8]) -> Result<(), Unmapped>;
    /// Stores `bytes` at a bus address.
    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Unmapped>;
    /// Why an access has failed, in words that follow "8 bytes at 0x1000".
    fn why_not(&self) -> &'static str {
        NOT_MAPPED
    }
}

/// Plain memory from address 0.
#[doc(hidden)]
#[derive(Default)]
pub struct Ram(pub Vec<u8>);

impl Ram {
    fn range(address: u64, len: usize) -> Result<Range<usize>, Unmapped> {
        let start = usize::try_from(address).map_err(|_| Unmapped)?;
        Ok(start..start.checked_add(len).ok_or(Unmapped)?)
    }
}

impl GuestMemory for Ram {
    fn read(&mut self, address: u64, into: &mut [u8]) -> Result<(), Unmapped> {
        into.copy_from_slice(self.0.get(Self::range(address, into.len())?).ok_or(Unmapped)?);
        Ok(())
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Unmapped> {
        self.0.get_mut(Self::range(address, bytes.len())?).ok_or(Unmapped)?.copy_from_slice(bytes);
        Ok(())
    }
}

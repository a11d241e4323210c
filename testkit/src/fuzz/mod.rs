//! The bodies of the fuzz targets. Each takes any bytes as a list of moves, and panics on a finding.

mod card;
mod recording;
mod roce;
#[cfg(feature = "scenarios")]
mod scenario;
mod tours;
mod vfio_user;
mod wire;

pub use card::{amso1100, chelsio, e810, e810_roce, misdrive, x722};
pub use recording::{record, recording};
pub use roce::roce;
#[cfg(feature = "scenarios")]
pub use scenario::scenario;
pub use vfio_user::vfio_user;
pub use wire::wire;

/// A source of choices, which gives zeros once it has run out.
pub struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn bytes(&mut self, most: usize) -> &'a [u8] {
        self.0.split_off(..most.min(self.0.len())).unwrap_or_default()
    }

    fn byte(&mut self) -> u8 {
        self.bytes(1).first().copied().unwrap_or(0)
    }

    fn flag(&mut self) -> bool {
        self.byte() & 1 != 0
    }

    fn below(&mut self, end: usize) -> usize {
        self.exact(if end > 256 { 3 } else { 1 }) as usize % end
    }

    fn pick<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.below(options.len())]
    }

    fn exact(&mut self, width: usize) -> u64 {
        self.bytes(width).iter().fold(0, |number, byte| number << 8 | u64::from(*byte))
    }

    /// Mostly `usual`; else near it, near a power of two, or anything.
    fn around(&mut self, usual: u64) -> u64 {
        match self.byte() {
            ..192 => usual,
            192..224 => usual.wrapping_add(self.byte() as i8 as u64),
            224..248 => {
                1u64.unbounded_shl(self.below(65) as u32).wrapping_sub(self.below(3) as u64)
            }
            248.. => self.exact(8),
        }
    }

    fn near_one_of(&mut self, options: &[u64]) -> u64 {
        let usual = self.pick(options);
        self.around(usual)
    }

    fn blob(&mut self) -> &'a [u8] {
        let len = self.byte();
        self.bytes(len.into())
    }
}

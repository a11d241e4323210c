//! A PCI function, and the vfio-user server that carries it to QEMU.
//!
//! This crate is a part of the `rnicsim` program and offers no interface to others.
#![doc(hidden)]
#![forbid(unsafe_code)]

mod config;
mod registers;
#[cfg(feature = "vfio-user")]
pub mod vfio_user;
mod vpd;

pub use config::ConfigSpace;
pub use registers::{Register, RegisterTable, Word};
pub use vpd::Vpd;

use serde::{Deserialize, Serialize};

/// All that is fixed about a function.
#[derive(Debug)]
pub struct Function {
    pub vendor: u16,
    pub device: u16,
    pub class: u32,
    pub bars: &'static [Bar],
    pub express: bool,
    pub intx: bool,
    pub msix: Option<Msix>,
    pub vpd: Option<Vpd>,
}

/// A memory BAR that is not prefetchable.
#[derive(Clone, Copy, Debug)]
pub struct Bar {
    pub index: u8,
    pub size: u64,
    /// It takes the next index too, for a 64-bit address.
    pub wide: bool,
}

/// The table is at the start of `bar`. The client keeps it, and the masks.
#[derive(Clone, Copy, Debug)]
pub struct Msix {
    pub vectors: u16,
    pub bar: u8,
    pub pba_offset: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Space {
    Bar(u8),
    Config,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interrupt {
    Msix(u16),
    /// The new level of the line.
    Intx(bool),
}

impl Function {
    /// 0 if the function has no such space.
    pub fn size(&self, space: Space) -> u64 {
        match space {
            Space::Config if self.express => 4096,
            Space::Config => 256,
            Space::Bar(index) => {
                self.bars.iter().find(|bar| bar.index == index).map_or(0, |bar| bar.size)
            }
        }
    }

    pub fn contains(&self, space: Space, offset: u64, len: usize) -> bool {
        offset.checked_add(len as u64).is_some_and(|end| end <= self.size(space))
    }
}

//! A PCI function, and the vfio-user server that carries it to QEMU.
//!
//! Cards reach this crate only through `rnicsim-card`.
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod config;
mod registers;
#[cfg(feature = "vfio-user")]
#[doc(hidden)]
pub mod vfio_user;
mod vpd;

pub use config::ConfigSpace;
pub use registers::{Register, RegisterTable, Word};
pub use vpd::Vpd;

/// All that is fixed about a function.
#[derive(Debug)]
#[non_exhaustive]
pub struct Function {
    /// Its vendor id, which is its subsystem's too.
    pub vendor: u16,
    /// Its device id.
    pub device: u16,
    /// Its class code, in 24 bits.
    pub class: u32,
    /// Its revision id.
    pub revision: u8,
    /// Its base address registers.
    pub bars: &'static [Bar],
    /// Whether it is a PCI Express endpoint, with a function-level reset.
    pub express: bool,
    /// Whether it has an interrupt pin.
    pub intx: bool,
    /// Whether it has MSI, with one vector.
    pub msi: bool,
    /// Its MSI-X vectors, if it has any.
    #[doc(hidden)]
    pub msix: Option<Msix>,
    /// Its vital product data, if it has any.
    #[doc(hidden)]
    pub vpd: Option<Vpd>,
    /// Its device serial number, if it has one. Only PCI Express has room for it.
    pub serial: Option<u64>,
}

/// A memory BAR that is not prefetchable.
#[derive(Clone, Copy, Debug)]
pub struct Bar {
    /// Which of the six it is.
    pub index: u8,
    /// In bytes, a power of two.
    pub size: u64,
    /// It takes the next index too, for a 64-bit address.
    pub wide: bool,
}

/// The table is at the start of `bar`. The client keeps it, and the masks.
#[derive(Clone, Copy, Debug)]
pub struct Msix {
    /// How many there are.
    pub vectors: u16,
    /// The index of the BAR that has the table.
    pub bar: u8,
    /// Where the pending bits are in that BAR.
    pub pba_offset: u32,
}

/// What an access goes to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(hidden)]
pub enum Space {
    Bar(u8),
    Config,
}

/// How a driver has asked to be interrupted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum InterruptMode {
    /// Not at all.
    Off,
    /// By the pin, as after a reset.
    #[default]
    Intx,
    /// By MSI's one vector.
    Msi,
    /// By MSI-X's vectors.
    Msix,
}

/// What a function signals.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interrupt {
    /// A message on this vector.
    Msix(u16),
    /// A message on MSI's one vector.
    Msi,
    /// The new level of the line.
    Intx(bool),
}

impl Function {
    /// An Ethernet controller of revision 0 on plain PCI, with no way to interrupt.
    pub const fn new(vendor: u16, device: u16, bars: &'static [Bar]) -> Function {
        let (express, intx, msi) = (false, false, false);
        Function {
            vendor,
            device,
            class: 0x020000,
            revision: 0,
            bars,
            express,
            intx,
            msi,
            msix: None,
            vpd: None,
            serial: None,
        }
    }

    /// With this revision id.
    pub const fn revision(self, revision: u8) -> Function {
        Function { revision, ..self }
    }

    /// As a PCI Express endpoint.
    pub const fn express(self) -> Function {
        Function { express: true, ..self }
    }

    /// As a PCI Express endpoint with this device serial number.
    pub const fn serial(self, number: u64) -> Function {
        Function { serial: Some(number), ..self.express() }
    }

    /// With an interrupt pin.
    pub const fn intx(self) -> Function {
        Function { intx: true, ..self }
    }

    /// With MSI.
    pub const fn msi(self) -> Function {
        Function { msi: true, ..self }
    }

    /// With MSI-X, whose table is at the start of `bar`, and whose pending bits are at `pba_offset`.
    pub const fn msix(self, vectors: u16, bar: u8, pba_offset: u32) -> Function {
        Function { msix: Some(Msix { vectors, bar, pba_offset }), ..self }
    }

    /// With vital product data, whose image repeats every `period` bytes.
    pub const fn vpd(
        self,
        name: &'static str,
        keywords: &'static [(&'static str, &'static str)],
        period: usize,
    ) -> Function {
        Function { vpd: Some(Vpd { name, keywords, period }), ..self }
    }

    /// 0 if the function has no such space.
    #[doc(hidden)]
    pub fn size(&self, space: Space) -> u64 {
        match space {
            Space::Config if self.express => 4096,
            Space::Config => 256,
            Space::Bar(index) => {
                self.bars.iter().find(|bar| bar.index == index).map_or(0, |bar| bar.size)
            }
        }
    }

    /// Whether an access lies inside `space`.
    #[doc(hidden)]
    pub fn contains(&self, space: Space, offset: u64, len: usize) -> bool {
        offset.checked_add(len as u64).is_some_and(|end| end <= self.size(space))
    }
}

//! What Linux's PCI core does to a function before its driver uses it.

use super::Lab;
use pci::{InterruptMode, Space};
use sim::{Input, NodeId};

/// The Command register.
pub const COMMAND: u64 = 0x04;
/// Its bit that lets the driver reach the BARs.
pub const MEMORY_SPACE: u16 = 1 << 1;
/// Its bit that lets the card use DMA.
pub const BUS_MASTER: u16 = 1 << 2;
const INTX_DISABLE: u16 = 1 << 10;
const FIRST_CAPABILITY: u64 = 0x34;
const MSI: u8 = 0x05;
const MSIX: u8 = 0x11;

impl Lab {
    /// Lets a card use DMA and MSI-X, or else its pin, or else MSI.
    pub fn enable(&self, node: NodeId) {
        let model = self.world().spec().nodes[node].model().expect("a card");
        let mode = match (model.function.msix.is_some(), model.function.intx) {
            (true, _) => InterruptMode::Msix,
            (false, true) => InterruptMode::Intx,
            (false, false) => InterruptMode::Msi,
        };
        self.enable_with(node, mode);
    }

    /// Lets a card use DMA and one kind of interrupt.
    pub fn enable_with(&self, node: NodeId, mode: InterruptMode) {
        let pin = if mode == InterruptMode::Intx { 0 } else { INTX_DISABLE };
        self.write_config(node, COMMAND, MEMORY_SPACE | BUS_MASTER | pin);
        let mut at = self.read_config(node, FIRST_CAPABILITY);
        // A card that has left the bus reads all ones.
        while at != 0 && at != u8::MAX {
            let control = u64::from(at) + 2;
            match self.read_config(node, at.into()) {
                MSI => self.write_config(node, control, u16::from(mode == InterruptMode::Msi)),
                MSIX => {
                    self.write_config(node, control, u16::from(mode == InterruptMode::Msix) << 15)
                }
                _ => {}
            }
            at = self.read_config(node, u64::from(at) + 1);
        }
    }

    /// Writes a 16-bit register of a card's configuration space.
    pub fn write_config(&self, node: NodeId, offset: u64, value: u16) {
        let bytes = value.to_le_bytes().into();
        self.handle(Input::Write { node, space: Space::Config, offset, bytes });
    }

    fn read_config(&self, node: NodeId, offset: u64) -> u8 {
        self.handle(Input::Read { node, space: Space::Config, offset, len: 1 });
        self.inside().machines.read[0]
    }
}

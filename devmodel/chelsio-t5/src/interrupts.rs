//! How a vector reaches the driver. Without MSI-X it uses only vector 0.

use super::rings::Ingress;
use card::{Interrupt, InterruptMode};

#[derive(Default)]
pub struct Interrupts {
    pub mode: InterruptMode,
    /// The driver has asked for INTx to be lowered.
    cleared: bool,
}

impl Interrupts {
    /// The handler for INTx does this first, and then looks at the queues.
    pub fn clear_line(&mut self) {
        self.cleared = true;
    }

    pub fn next(&mut self, ingress: &mut Ingress) -> Option<Interrupt> {
        if std::mem::take(&mut self.cleared) {
            return Some(Interrupt::Intx(false));
        }
        let vector = ingress.next_interrupt()?;
        Some(match self.mode {
            InterruptMode::Intx => Interrupt::Intx(true),
            _ => Interrupt::Msix(vector),
        })
    }
}

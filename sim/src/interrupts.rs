//! A card's interrupts on their way through the gate, as the kind that its driver has enabled.

use crate::faults::IRQ;
use card::Card;
use firmware::gate::{Decision, Gate, Raw};
use firmware::lane::Lane;
use pci::{Interrupt, InterruptMode};

/// Interrupts that can wait behind a held one. Further ones say nothing new.
const MAX_WAITING: usize = 1024;

#[derive(Default)]
pub struct Interrupts {
    waiting: Lane<Raw>,
    /// The level of INTx inside the card, whether or not it reaches the pin.
    level: bool,
    /// Whether the driver had INTx enabled when last looked at.
    uses_intx: bool,
}

impl Interrupts {
    /// The next interrupt that the gate lets through. Lowering INTx is no message.
    #[inline]
    pub fn next(
        &mut self,
        card: &mut dyn Card,
        mode: InterruptMode,
        gate: &mut dyn Gate,
    ) -> Option<Interrupt> {
        let uses_intx = mode == InterruptMode::Intx;
        if uses_intx != self.uses_intx {
            self.uses_intx = uses_intx;
            if self.level && uses_intx {
                self.push(0);
            } else if self.level {
                return Some(Interrupt::Intx(false));
            }
        }
        while let Some(interrupt) = card.next_interrupt() {
            match interrupt {
                Interrupt::Intx(level) => {
                    self.level = level;
                    if uses_intx && level {
                        self.push(0);
                    } else if uses_intx {
                        return Some(interrupt);
                    }
                }
                Interrupt::Msix(vector) if mode == InterruptMode::Msix => self.push(vector),
                Interrupt::Msix(_) | Interrupt::Msi if mode == InterruptMode::Msi => self.push(0),
                Interrupt::Msix(_) | Interrupt::Msi => {}
            }
        }
        if self.waiting.is_empty() { None } else { self.pass(mode, gate) }
    }

    /// Most steps raise no interrupt, and do not get here.
    #[inline(never)]
    fn pass(&mut self, mode: InterruptMode, gate: &mut dyn Gate) -> Option<Interrupt> {
        loop {
            let (passed, Decision::Pass) = self.waiting.cross(gate)? else { continue };
            let vector = u16::from_be_bytes(*passed.bytes.first_chunk()?);
            match mode {
                InterruptMode::Intx => return Some(Interrupt::Intx(self.level)),
                InterruptMode::Msi => return Some(Interrupt::Msi),
                InterruptMode::Msix => return Some(Interrupt::Msix(vector)),
                InterruptMode::Off => {}
            }
        }
    }

    #[inline(never)]
    fn push(&mut self, vector: u16) {
        if self.waiting.len() < MAX_WAITING {
            self.waiting.push(Raw::new(&IRQ, vector.to_be_bytes().into()));
        }
    }
}

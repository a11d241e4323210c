//! What QEMU keeps of a card itself, and leaves out of a migration: where its BARs are, and its interrupts.

use crate::machine::Controls;
use error::{Error, Result};
use pci::Function;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::ops::Range;

/// Where the BIOS of QEMU's q35 maps configuration space.
const CONFIGURATION: u64 = 0xb000_0000;
const HEADER_AND_CAPABILITIES: usize = 256;

/// The LPC bridge's registers that route the first four INTx lines. QEMU restores them, but tells KVM only of a write.
const INTX_ROUTES: u64 = CONFIGURATION | 0x1f << 15 | 0x60;

const COMMAND: Range<usize> = 0x04..0x06;
const BARS: Range<usize> = 0x10..0x28;
const FIRST_CAPABILITY: usize = 0x34;
const INTERRUPT_LINE: Range<usize> = 0x3c..0x3d;
const MSI: u8 = 0x05;
const MSIX: u8 = 0x11;
/// Within either capability.
const CONTROL: Range<usize> = 2..4;
const MSI_MESSAGE: Range<usize> = 4..14;
const MSIX_ENABLE: u8 = 0x80;
const MSIX_ENTRY: usize = 16;

/// Writes to the bus that set the functions up as they were, in order.
#[derive(Default, Serialize, Deserialize)]
pub struct Writes(Vec<(u64, Vec<u8>)>);

/// The entries of an answer to `query-pci`, with those behind bridges.
fn flatten(devices: &Value) -> Vec<&Value> {
    let devices = devices.as_array().into_iter().flatten();
    devices
        .flat_map(|device| [vec![device], flatten(&device["pci_bridge"]["devices"])].concat())
        .collect()
}

fn lost() -> Error {
    Error::Machine("the card is not where QEMU says".into())
}

fn bar_address(device: &Value, bar: u8) -> Option<u64> {
    device["regions"].as_array()?.iter().find(|region| region["bar"] == bar)?["address"].as_u64()
}

/// Where the capability `id` is.
fn capability(space: &[u8], id: u8) -> Option<usize> {
    let next = |at: &usize| space.get(at + 1).map(|next| usize::from(*next));
    let list = std::iter::successors(Some(usize::from(space[FIRST_CAPABILITY])), next);
    list.take(HEADER_AND_CAPABILITIES).take_while(|at| *at != 0).find(|at| space[*at] == id)
}

impl Writes {
    /// Reads how a stopped guest has set its cards up.
    pub fn of<'a>(
        functions: impl Iterator<Item = &'a Function>,
        controls: &mut Controls,
    ) -> Result<Writes> {
        let buses = controls.execute("query-pci", json!({}))?;
        let (mut devices, mut writes) = (flatten(&buses[0]["devices"]), Writes::default());
        for function in functions {
            let is_it = |device: &&Value| {
                device["id"]["vendor"] == function.vendor
                    && device["id"]["device"] == function.device
            };
            let place = devices.iter().position(is_it).ok_or_else(lost)?;
            writes.add(function, devices.remove(place), controls)?;
        }
        Ok(writes)
    }

    fn add(&mut self, function: &Function, device: &Value, controls: &mut Controls) -> Result<()> {
        let number = |key: &str| device[key].as_u64().unwrap_or_default();
        let base = CONFIGURATION | number("bus") << 20 | number("slot") << 15;
        controls.use_bus_addresses()?;
        let space = controls.read(base, HEADER_AND_CAPABILITIES)?;
        if space[..2] != function.vendor.to_le_bytes() {
            return Err(lost());
        }
        let field = |at: usize, range: Range<usize>| {
            let start = at + range.start;
            (base + start as u64, space[start..at + range.end].to_vec())
        };
        let writes = &mut self.0;
        writes.push((INTX_ROUTES, controls.read(INTX_ROUTES, 4)?));
        writes.extend([field(0, BARS), field(0, INTERRUPT_LINE), field(0, COMMAND)]);
        if let Some(at) = capability(&space, MSI) {
            writes.extend([field(at, MSI_MESSAGE), field(at, CONTROL)]);
        }
        if let (Some(msix), Some(at)) = (function.msix, capability(&space, MSIX))
            && space[at + CONTROL.end - 1] & MSIX_ENABLE != 0
        {
            let table = bar_address(device, msix.bar).ok_or_else(lost)?;
            let entries = controls.read(table, usize::from(msix.vectors) * MSIX_ENTRY)?;
            writes.extend([(table, entries), field(at, CONTROL)]);
        }
        Ok(())
    }

    /// Sets the functions of a restored guest up again.
    pub fn repeat(&self, controls: &mut Controls) -> Result<()> {
        controls.use_bus_addresses()?;
        self.0.iter().try_for_each(|(address, bytes)| controls.write(*address, bytes))
    }
}

//! The tiny card. `DATASHEET.md` describes it as its driver sees it.

pub mod abi;
mod commands;
mod device;
mod events;
mod rnic;

use card::{Bar, Function, Linux, Model, Timer};

const BARS: &[Bar] = &[Bar { index: 0, size: 4096, wide: false }];
static FUNCTION: Function = Function::new(0x1234, 0x71e1, BARS).express().msi();

/// No option of Linux's builds the module `tiny`. rnicsim builds it from its folder, and the provider too.
const LINUX: Linux = Linux::new(&[("tiny", "")], "tiny")
    .driver_folder(Some(concat!(env!("CARGO_MANIFEST_DIR"), "/driver")))
    .provider_folder(Some(concat!(env!("CARGO_MANIFEST_DIR"), "/provider")));

const ABOUT: &str = "The example card, with a driver of its own";

/// All that rnicsim knows of the card.
pub static MODEL: Model =
    Model::new("tiny", ABOUT, &FUNCTION, abi::points, LINUX, device::Tiny::build)
        .formats(&[abi::FORMATS])
        .timers(&Timer::OF_IWARP)
        .mpa_revision(Some(1))
        .reads([abi::MAX_READS as u64; 2]);

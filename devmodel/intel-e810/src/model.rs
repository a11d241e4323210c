//! What the rest of the program knows of the card.

use super::abi::points;
use super::registers::BAR_SIZE;
use super::{E810, package};
use card::{Advice, Bar, Function, IWARP, Linux, Model, Point, ROCE, Timer};
use intel_lan::abi::register::{CardError, cause};
use intel_lan::abi::{REGISTER_BAR, VECTORS};
use irdma::{Generation, advice};

const BARS: &[Bar] = &[
    Bar { index: REGISTER_BAR, size: BAR_SIZE, wide: true },
    Bar { index: 3, size: 32 << 10, wide: true },
];
static FUNCTION: Function = Function::new(0x8086, 0x159b, BARS)
    .revision(2)
    .serial(package::SERIAL)
    .msix(VECTORS as u16, 3, 0x1000);

const LINUX: Linux = Linux::new(&[("ice", "ICE"), ("irdma", "INFINIBAND_IRDMA")], "irdma")
    .config(include_str!("../guest.config"))
    .firmware(&[(package::PATH, package::file)])
    .before_rdma(include_str!("../before-rdma.sh"))
    // `irdma` also serves the X722, and includes the header of its driver.
    .source_folders(&["drivers/net/ethernet/intel/ice", "drivers/net/ethernet/intel/i40e"]);

const ABOUT: &str = "Intel E810, for ice and irdma in stock kernels";

/// The card, as the rest of the program knows it.
pub static MODEL: Model =
    Model::new("intel-e810", ABOUT, &FUNCTION, all_points, LINUX, E810::build)
        .transports(&[&ROCE, &IWARP])
        .timers(&[Timer::RETRANSMIT])
        .formats(&[
            irdma::abi::formats::FORMATS,
            irdma::abi::formats::CONTEXT,
            irdma::abi::formats::ROCE_CONTEXT,
            crate::abi::formats::FORMATS,
            intel_lan::abi::FORMATS,
        ])
        .limits(irdma::LIMITS)
        .reads([127, 255])
        .reports_death(true)
        .runs_when_dead(true)
        .advice(ADVICE);

fn all_points() -> Vec<&'static Point> {
    irdma::points(Generation::Second).into_iter().chain(points::all()).collect()
}

const ADVICE: &[Advice] = &[
    advice::DOUBT_REACHABILITY,
    advice::RESOURCE_EXHAUSTION,
    advice::RESET_NOT_SENT,
    // A card may say again how its link is.
    Advice::new("link-status", &["tx.syn", "tx.fpdu", "tx.cm-req", "tx.send"]),
    Advice::new("card-error", &["tx.syn", "tx.fpdu", "tx.cm-req", "tx.send"])
        .field(Some((CardError::cause, cause::HMC_ERROR as u64..=cause::HMC_ERROR as u64)))
        .resets(true),
];

//! What the rest of the program knows of the card.

use super::X722;
use super::abi::points;
use super::registers::BAR_SIZE;
use card::{Advice, Bar, Function, Linux, Model, Point, Timer};
use intel_lan::abi::register::{CardError, cause};
use intel_lan::abi::{REGISTER_BAR, VECTORS};
use irdma::{Generation, advice};

const BARS: &[Bar] = &[
    Bar { index: REGISTER_BAR, size: BAR_SIZE, wide: true },
    Bar { index: 3, size: 32 << 10, wide: true },
];
/// The driver takes revision 0 for a prototype.
static FUNCTION: Function =
    Function::new(0x8086, 0x37d0, BARS).revision(4).express().msix(VECTORS as u16, 3, 0x1000);

const LINUX: Linux = Linux::new(&[("i40e", "I40E"), ("irdma", "INFINIBAND_IRDMA")], "irdma")
    .config(include_str!("../guest.config"))
    // `irdma` also serves the E810, and includes the header of its driver.
    .source_folders(&["drivers/net/ethernet/intel/i40e", "drivers/net/ethernet/intel/ice"])
    .least_cpus(Some((2, "with one, `i40e` offers no RDMA device")));

const ABOUT: &str = "Intel X722, for i40e and irdma in stock kernels";

/// The card, as the rest of the program knows it.
pub static MODEL: Model =
    Model::new("intel-x722", ABOUT, &FUNCTION, all_points, LINUX, X722::build)
        .timers(&[Timer::RETRANSMIT])
        .formats(&[
            irdma::abi::formats::FORMATS,
            irdma::abi::formats::CONTEXT,
            crate::abi::formats::FORMATS,
            intel_lan::abi::FORMATS,
        ])
        .limits(irdma::LIMITS)
        .reads([63, 127])
        .reports_death(true)
        .runs_when_dead(true)
        .advice(ADVICE);

fn all_points() -> Vec<&'static Point> {
    irdma::points(Generation::First).into_iter().chain(points::all()).collect()
}

const ADVICE: &[Advice] = &[
    advice::DOUBT_REACHABILITY,
    advice::RESOURCE_EXHAUSTION,
    advice::RESET_NOT_SENT,
    // A card may say again how its link is, and a bit of its memory may flip.
    Advice::new("link-status", &["tx.syn", "tx.fpdu"]),
    Advice::new("card-error", &["tx.syn", "tx.fpdu"])
        .field(Some((CardError::cause, cause::ECC_ERROR as u64..=cause::ECC_ERROR as u64)))
        .resets(true),
];

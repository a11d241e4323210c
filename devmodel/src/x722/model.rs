//! What the rest of the program knows of the card.

use super::abi::register::{CardError, cause};
use super::abi::{REGISTER_BAR, VECTORS, admin, points};
use super::rdma::abi::control::{Apbvt, Qhash, Qp, error, state};
use super::rdma::abi::events::{Aeqe, code};
use super::registers::BAR_SIZE;
use super::{X722, rdma};
use crate::{Advice, Linux, Model, Reads, Refusable};
use firmware::layout::{Field, Names};
use firmware::time::Timer;
use pci::{Bar, Function, Msix};

static FUNCTION: Function = Function {
    vendor: 0x8086,
    device: 0x37d0,
    class: 0x020000,
    // The driver takes revision 0 for a prototype.
    revision: 4,
    bars: &[
        Bar { index: REGISTER_BAR, size: BAR_SIZE, wide: true },
        Bar { index: 3, size: 32 << 10, wide: true },
    ],
    express: true,
    intx: false,
    msi: false,
    msix: Some(Msix { vectors: VECTORS as u16, bar: 3, pba_offset: 0x1000 }),
    vpd: None,
};

pub const MODEL: Model = Model {
    name: "intel-x722",
    about: "Intel X722, for i40e and irdma in stock kernels",
    function: &FUNCTION,
    points: || rdma::points().into_iter().chain(points::all()).collect(),
    bulk: rdma::BULK,
    routine: &["command.lan-tx", "event.lan-rx", "cqe.ilq"],
    timers: &[Timer::Retransmit],
    firmwares: &[],
    limits: rdma::LIMITS,
    reads: Reads::Fixed { ird: 63, ord: 127 },
    features: &[],
    refusable: REFUSABLE,
    mpa: None,
    reports_death: true,
    advice: ADVICE,
    linux: Linux {
        kernel: None,
        modules: &[("i40e", "I40E"), ("irdma", "INFINIBAND_IRDMA")],
        // `irdma` also serves the E810, and includes the header of its driver.
        source_folders: &["drivers/net/ethernet/intel/i40e", "drivers/net/ethernet/intel/ice"],
        include_folders: &[],
        netdev: "eth0",
        ethdev: "eth0",
        timeout_parameter: None,
        provider: None,
        least_cpus: Some((2, "with one, `i40e` offers no RDMA device")),
    },
    build: |settings| Box::new(X722::new(&settings)),
};

/// An asynchronous event that `irdma` takes note of, and does nothing about.
const fn harmless(code: u16, at: &'static [&'static str]) -> Advice {
    let field = Some((Aeqe::code.name(), code as u64..=code as u64));
    Advice { event: "ae", field, at, resets: false }
}

/// The asynchronous events are about a QP, so their points come after the hand-over.
const ADVICE: &[Advice] = &[
    harmless(code::DOUBT_REACHABILITY, &["tx.fpdu", "tx.fin"]),
    harmless(code::RESOURCE_EXHAUSTION, &["rx.fpdu"]),
    harmless(code::RESET_NOT_SENT, &["rx.fin", "rx.rst"]),
    // A card may say again how its link is, and a bit of its memory may flip.
    Advice { event: "link-status", field: None, at: &["tx.syn", "tx.fpdu"], resets: false },
    Advice {
        event: "card-error",
        field: Some((CardError::cause.name(), cause::ECC_ERROR as u64..=cause::ECC_ERROR as u64)),
        at: &["tx.syn", "tx.fpdu"],
        resets: true,
    },
];

const fn any(point: &'static str, errors: Names) -> Refusable {
    Refusable { point, only: &[], errors }
}

/// A command of the control QP, where its fields are as `only` says.
const fn control(point: &'static str, only: &'static [(Field, u64)]) -> Refusable {
    const ERRORS: Names = &[
        ("failed", error::FAILED as u64),
        ("invalid-state", error::INVALID_STATE as u64),
        ("needs-reset", error::NEEDS_RESET as u64),
    ];
    Refusable { point, only, errors: ERRORS }
}

const EBUSY: (&str, u64) = ("ebusy", admin::EBUSY as u64);
const EAGAIN: (&str, u64) = ("eagain", admin::EAGAIN as u64);
const EIO: (&str, u64) = ("eio", admin::EIO as u64);
const ENOSPC: (&str, u64) = ("enospc", admin::ENOSPC as u64);

/// The commands that a real X722 may answer with an error, however right they are.
/// Nothing that frees is among them.
const REFUSABLE: &[Refusable] = &[
    control("command.create-qp", &[]),
    control("command.modify-qp", &[(Qp::state, state::RTS as u64)]),
    control("command.create-cq", &[]),
    control("command.alloc-stag", &[]),
    control("command.reg-mr", &[]),
    control("command.manage-quad-hash-table-entry", &[(Qhash::manage, 1)]),
    control("command.manage-apbvt", &[(Apbvt::add, 1)]),
    control("command.allocate-loc-mac-table-entry", &[]),
    control("command.create-ceq", &[]),
    control("command.create-aeq", &[]),
    control("command.query-fpm-val", &[]),
    control("command.commit-fpm-val", &[]),
    any("command.admin-request-resource", &[EBUSY]),
    any("command.admin-nvm-read", &[EIO]),
    any("command.admin-update-vsi", &[EBUSY]),
    any("command.admin-add-macvlan", &[ENOSPC]),
    any("command.admin-get-phy-abilities", &[EAGAIN, EIO]),
    any("command.admin-get-link-status", &[EBUSY]),
];

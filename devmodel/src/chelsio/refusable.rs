//! The commands that a real T5 may answer with an error, however right they are.
//!
//! Nothing that frees is among them. Nor are writes to card memory and the requests on a
//! connection: the chip carries those out itself, and has no answer in which to say no.

use super::abi::mailbox::{self, EqCmd, Header, IqCmd};
use super::abi::{cpl, ri};
use crate::Refusable;
use firmware::layout::{Field, Names};

const TCAM_FULL: (&str, u64) = ("tcam-full", cpl::ERR_TCAM_FULL as u64);
const CONN_EXIST: (&str, u64) = ("conn-exist", cpl::ERR_CONN_EXIST as u64);
const ENOMEM: (&str, u64) = ("enomem", mailbox::ENOMEM as u64);
const EINVAL: (&str, u64) = ("einval", mailbox::EINVAL as u64);
const EBUSY: (&str, u64) = ("ebusy", mailbox::EBUSY as u64);

const NO_TABLE_ENTRY: Names = &[TCAM_FULL, CONN_EXIST];
const NO_RESOURCE: Names = &[ENOMEM, EINVAL];

const fn any(point: &'static str, errors: Names) -> Refusable {
    Refusable { point, only: &[], errors }
}

const fn making(point: &'static str, only: &'static [(Field, u64)]) -> Refusable {
    Refusable { point, only, errors: NO_RESOURCE }
}

pub const REFUSABLE: &[Refusable] = &[
    any("command.act-open-req", NO_TABLE_ENTRY),
    any("command.act-open-req6", NO_TABLE_ENTRY),
    any("command.pass-open-req", NO_TABLE_ENTRY),
    any("command.pass-open-req6", NO_TABLE_ENTRY),
    making("command.ri-res", &[(ri::ResWr::op, ri::RES_WRITE as u64)]),
    making("command.ri-init", &[(ri::Init::r#type, ri::TYPE_INIT as u64)]),
    making("command.iq", &[(IqCmd::alloc, 1)]),
    making("command.eq-eth", &[(EqCmd::alloc, 1)]),
    making("command.eq-ctrl", &[(EqCmd::alloc, 1)]),
    making("command.eq-ofld", &[(EqCmd::alloc, 1)]),
    making("command.vi", &[(Header::alloc, 1)]),
    making("command.clip", &[(Header::alloc, 1)]),
    any("command.vi-mac", &[ENOMEM]),
    any("command.hello", &[EBUSY]),
    any("command.params", &[EINVAL]),
    any("command.ldst", &[EINVAL]),
    any("command.port", &[EINVAL]),
    any("command.sched", &[EINVAL]),
];

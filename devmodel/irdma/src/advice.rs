//! The asynchronous events that `irdma` takes note of, and does nothing about.
//! They are about a QP, so their points come after the hand-over.

use crate::abi::events::{Aeqe, code};
use card::Advice;

const fn harmless(code: u16, at: &'static [&'static str]) -> Advice {
    Advice::new("ae", at).field(Some((Aeqe::code, code as u64..=code as u64)))
}

pub const DOUBT_REACHABILITY: Advice = harmless(code::DOUBT_REACHABILITY, &["tx.fpdu", "tx.fin"]);
pub const RESOURCE_EXHAUSTION: Advice = harmless(code::RESOURCE_EXHAUSTION, &["rx.fpdu"]);
pub const RESET_NOT_SENT: Advice = harmless(code::RESET_NOT_SENT, &["rx.fin", "rx.rst"]);

//! Why a card refuses what its driver asks.

use crate::Env;
use crate::gate::{Raw, ViolationKind};
use crate::layout::Layout;
use std::fmt::Display;

/// A request that breaks the driver's contract with the card.
#[derive(Debug)]
pub struct Refusal {
    /// The violation that it counts as.
    kind: ViolationKind,
    /// What is wrong, for the driver's author.
    why: String,
}

/// What a request comes to, unless it is refused.
pub type Checked<T = ()> = Result<T, Refusal>;

impl Refusal {
    /// The request is malformed, or a value is out of range.
    pub fn bad(why: impl Display) -> Refusal {
        Refusal { kind: ViolationKind::BadRequest, why: why.to_string() }
    }

    /// `handle`, such as "CQ 3", names nothing.
    pub fn stale(handle: impl Display) -> Refusal {
        Refusal {
            kind: ViolationKind::StaleHandle,
            why: format!("{handle} was destroyed, or never made"),
        }
    }

    /// The request does not suit the state of what it names.
    pub fn wrong_state(why: impl Display) -> Refusal {
        Refusal { kind: ViolationKind::WrongState, why: why.to_string() }
    }

    /// An index or a doorbell passes what its ring holds.
    pub fn overrun(why: impl Display) -> Refusal {
        Refusal { kind: ViolationKind::DoorbellOverrun, why: why.to_string() }
    }

    /// What the request points at cannot be read.
    pub fn unmapped(why: impl Display) -> Refusal {
        Refusal { kind: ViolationKind::UnmappedDma, why: why.to_string() }
    }

    /// Reads `what` a command points at, by DMA, or refuses that command.
    pub fn unless_read(address: u64, into: &mut [u8], what: &str, env: &mut Env) -> Checked {
        let why_not = env.memory.why_not();
        let unmapped =
            |_| Refusal::unmapped(format_args!("the bytes of {what} at {address:#x} {why_not}"));
        env.memory.read(address, into).map_err(unmapped)
    }

    /// A queue that the driver does not read has no room for a message.
    pub fn overflow(why: impl Display) -> Refusal {
        Refusal { kind: ViolationKind::CqOverflow, why: why.to_string() }
    }

    /// Reports it as a violation by `command`.
    pub fn report(&self, command: impl Display, env: &mut Env) {
        env.gate.violation(self.kind, format_args!("{command}: {}", self.why));
    }

    /// Reports it for a command on a card with several rings. Those of other rings may have passed
    /// a late one, and then it is not the driver's fault if it finds its object gone or changed.
    pub fn report_unless_overtaken(&self, command: &Raw, env: &mut Env) {
        let depends_on_order =
            matches!(self.kind, ViolationKind::StaleHandle | ViolationKind::WrongState);
        if !(command.late && depends_on_order) {
            self.report(command.point, env);
        }
    }

    /// Reports what a driver that unloads has left behind, as counts with their nouns.
    pub fn report_leaks(left: &[(usize, &str)], env: &mut Env) {
        let left = left.iter().filter(|entry| entry.0 > 0);
        let left: Vec<_> = left.map(|(count, noun)| format!("{noun}: {count}")).collect();
        if !left.is_empty() {
            let text = format_args!("still allocated when the driver unloads: {}", left.join(", "));
            env.gate.violation(ViolationKind::Leak, text);
        }
    }
}

/// Refuses a request that is too short for its layout.
pub fn parse<L: Layout>(bytes: &[u8]) -> Checked<L> {
    L::parse(bytes).ok_or_else(|| {
        Refusal::bad(format_args!("it has {} bytes, and needs {}", bytes.len(), L::SIZE))
    })
}

/// Refuses a `field` whose value is outside `range`.
pub fn within<T: PartialOrd + Display>(
    field: &str,
    value: T,
    range: std::ops::RangeInclusive<T>,
) -> Checked<T> {
    if range.contains(&value) {
        return Ok(value);
    }
    Err(Refusal::bad(format_args!(
        "`{field}` is {value}, and must be from {} to {}",
        range.start(),
        range.end()
    )))
}

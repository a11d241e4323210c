//! Why a card refuses what its driver asks.

use firmware::gate::{Gate, ViolationKind};
use firmware::layout::Layout;
use std::fmt::Display;

pub struct Refusal {
    pub kind: ViolationKind,
    pub why: String,
}

pub type Checked<T = ()> = Result<T, Refusal>;

impl Refusal {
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

    pub fn wrong_state(why: impl Display) -> Refusal {
        Refusal { kind: ViolationKind::WrongState, why: why.to_string() }
    }

    pub fn overrun(why: impl Display) -> Refusal {
        Refusal { kind: ViolationKind::DoorbellOverrun, why: why.to_string() }
    }

    pub fn report(&self, command: impl Display, gate: &mut dyn Gate) {
        gate.violation(self.kind, format_args!("{command}: {}", self.why));
    }
}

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

/// Reports what a driver that unloads has left behind, as counts with their nouns.
pub fn report_leaks(left: &[(usize, &str)], gate: &mut dyn Gate) {
    let left: Vec<_> = left
        .iter()
        .filter(|entry| entry.0 > 0)
        .map(|(count, noun)| format!("{noun}: {count}"))
        .collect();
    if !left.is_empty() {
        gate.violation(
            ViolationKind::Leak,
            format_args!("still allocated when the driver unloads: {}", left.join(", ")),
        );
    }
}

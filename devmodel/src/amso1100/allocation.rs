//! Names what the driver has made and must give back.

use super::abi::points;
use firmware::snapshot::Allocation;
use firmware::time::Time;

/// Something that `verb` made at `time`.
pub fn made_by_verb(what: String, verb: u8, time: Time) -> Allocation {
    Allocation { what, made_by: points::of_verb(verb).to_string(), ns: time.0, ended: false }
}

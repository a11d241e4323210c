//! Why a driver is not to blame for what its card finds wrong.

use firmware::gate::ViolationKind;

/// Something outside a driver that keeps its card from the guest's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Excuse {
    /// Anyone may clear that bit to stop a card, and requests are then lost.
    NoLongerBusMaster,
    /// The card finds no memory, or a copy that has only zeros.
    MemoryNotShared,
}

impl Excuse {
    pub fn covers(self, kind: ViolationKind) -> bool {
        match self {
            Excuse::NoLongerBusMaster => {
                matches!(kind, ViolationKind::UnmappedDma | ViolationKind::BadRequest)
            }
            Excuse::MemoryNotShared => true,
        }
    }

    pub fn words(self) -> &'static str {
        match self {
            Excuse::NoLongerBusMaster => "Bus Master Enable is clear, so the card cannot use DMA",
            Excuse::MemoryNotShared => "the guest's memory is not shared with the card",
        }
    }
}

/// An excuse while it lasts.
pub struct Excused {
    pub excuse: Excuse,
    /// How many violations it has covered.
    pub count: u64,
}

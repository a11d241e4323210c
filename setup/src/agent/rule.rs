//! The rules by which the guests' command `verbs` tells a wrong answer. `guest/verbs/rules.c` has their sources.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VerbsRule {
    /// Each request completes once, in its turn, with a status that fits.
    Completion,
    Flush,
    Data,
    EventOrder,
    /// Each attempt to connect gets one.
    Answer,
    /// A QP does not fail unannounced.
    FatalEvent,
    Notification,
}

impl VerbsRule {
    pub const ALL: [VerbsRule; 7] = [
        Self::Completion,
        Self::Flush,
        Self::Data,
        Self::EventOrder,
        Self::Answer,
        Self::FatalEvent,
        Self::Notification,
    ];

    pub fn name(self) -> &'static str {
        ["completion", "flush", "data", "event-order", "answer", "fatal-event", "notification"]
            [self as usize]
    }

    /// Whether it is broken by something that does not come.
    pub fn is_of_a_wait(self) -> bool {
        matches!(self, Self::Flush | Self::Answer | Self::FatalEvent | Self::Notification)
    }
}

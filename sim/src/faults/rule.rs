//! A fault whose names are resolved, and what it has done so far.

use super::pick::Pick;
use super::values::Wanted;
use crate::spec::FaultSpec;
use firmware::gate::{Message, Value};
use firmware::point::Point;

#[derive(Debug)]
pub(crate) enum Trigger {
    Message(&'static Point),
    /// `rx.frame` or `tx.frame`, which watch all the points of their boundary.
    EveryFrame(&'static Point),
    Mark(String),
    Start,
    PowerOn,
}

impl Trigger {
    pub fn point(&self) -> Option<&'static Point> {
        match self {
            Trigger::Message(point) | Trigger::EveryFrame(point) => Some(point),
            Trigger::Mark(_) | Trigger::Start | Trigger::PowerOn => None,
        }
    }
}

/// Fields by their places, each with the values that match.
pub(super) type Matches = Vec<(usize, Vec<Wanted>)>;

/// Why an action left things as they were.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum NoEffect {
    #[error("the message has no field `{0}`")]
    NoSuchField(&'static str),
    #[error("the bytes of `{0}` had passed in an earlier frame")]
    FieldHasPassed(&'static str),
    #[error("the message had these values already")]
    SameValues,
    #[error("`{0}` is empty")]
    Empty(&'static str),
    #[error("`for` is zero")]
    NoTime,
    #[error("the mark `{0}` was set already")]
    MarkIsSet(String),
    #[error("there was no open connection")]
    NoConnection,
    #[error("the connection was mute or had sent its FIN already")]
    ConnectionIsSilent,
    #[error("the node was dead already")]
    Dead,
    #[error("the link was up")]
    LinkIsUp,
    #[error("the link was down already")]
    LinkIsDown,
    #[error("the firmware was stalled already")]
    Stalled,
    #[error("the firmware was not stalled")]
    NotStalled,
    #[error("the firmware had died already")]
    Crashed,
    #[error("the card had left the bus")]
    Vanished,
}

impl NoEffect {
    /// Whether things were already as the action would have left them.
    pub fn is_as_wanted(&self) -> bool {
        !matches!(self, Self::NoSuchField(_) | Self::FieldHasPassed(_) | Self::NoConnection)
    }
}

/// A fault in a world. [`Rule::compile`] makes one.
#[derive(Debug)]
pub struct Rule {
    pub spec: FaultSpec,
    pub(crate) trigger: Trigger,
    pub(super) matches: Matches,
    /// The connections whose messages match, and which its action is for.
    pub(crate) pick: Pick,
    /// What an edit or a raised event sets.
    pub(crate) set: Vec<(usize, Value)>,
    pub(crate) event: Option<&'static Point>,
    /// The card's code for the error that a refusal answers with.
    pub(crate) error_code: Option<u64>,
    /// No real card would do this to its driver.
    pub breaks_contract: bool,
    /// Messages that matched.
    pub seen: u64,
    /// Messages between driver and card that would have, had they been about a connection.
    pub(crate) unconnected: u64,
    /// Those that matched and that the selectors chose.
    pub(crate) triggered: u64,
    /// How many were seen, and how many were triggered, in the rounds before this one.
    pub(crate) in_earlier_rounds: (u64, u64),
    /// Actions that have happened. The rest of those triggered wait for their delay.
    pub fired: u64,
    /// How many of them changed nothing, and why the first did not.
    pub(super) without_effect: Option<(u64, NoEffect)>,
    /// Why an edit could not set a field, while it changed another.
    pub(super) skipped_field: Option<NoEffect>,
    /// It is a `drop` whose time is over.
    pub(crate) has_ended: bool,
    pub cleared: bool,
}

/// A short text is filled up with zeros when it is set.
fn is_as_set(found: &Value, set: &Value) -> bool {
    match (found, set) {
        (Value::Text(found), Value::Text(set)) => {
            found.trim_end_matches('\0') == set.trim_end_matches('\0')
        }
        _ => found == set,
    }
}

impl Rule {
    pub(crate) fn watches(&self, point: &Point) -> bool {
        match self.trigger {
            Trigger::Message(own) => std::ptr::eq(own, point),
            Trigger::EveryFrame(own) => own.boundary == point.boundary,
            Trigger::Mark(_) | Trigger::Start | Trigger::PowerOn => false,
        }
    }

    /// A field that it matches by number, and the numbers that do.
    pub(crate) fn first_numbers(&self) -> Option<(usize, Vec<u64>)> {
        let (field, values) = self.matches.first()?;
        Some((*field, values.iter().map(Wanted::number).collect::<Option<_>>()?))
    }

    /// `known` keeps the field that was read last: the rules at one point mostly ask for the same.
    pub(crate) fn matches(
        &self,
        message: &dyn Message,
        known: &mut Option<(usize, Option<Value>)>,
    ) -> bool {
        self.matches.iter().all(|(field, wanted)| {
            if known.as_ref().is_none_or(|known| known.0 != *field) {
                *known = Some((*field, message.get(*field)));
            }
            matches!(known, Some((_, Some(value))) if wanted.iter().any(|each| each.has(value)))
        })
    }

    /// Sets its fields in `message`, which is at `point`.
    pub(crate) fn edit(
        &mut self,
        point: &Point,
        message: &mut dyn Message,
    ) -> Result<(), NoEffect> {
        let mut changed = false;
        let mut skipped = None;
        for (field, value) in &self.set {
            let before = message.get(*field);
            message.set(*field, value);
            let name = point.fields[*field].name();
            match message.get(*field) {
                after if after != before => changed = true,
                None => skipped = Some(NoEffect::NoSuchField(name)),
                Some(after) if !is_as_set(&after, value) => {
                    skipped = Some(NoEffect::FieldHasPassed(name))
                }
                Some(_) => {}
            }
        }
        match skipped {
            _ if changed => {
                self.skipped_field = self.skipped_field.take().or(skipped);
                Ok(())
            }
            Some(why) => Err(why),
            None if self.set.is_empty() => Err(NoEffect::Empty("set")),
            None => Err(NoEffect::SameValues),
        }
    }

    /// Counts an action that has happened.
    pub(crate) fn has_fired(&mut self, effect: Result<(), NoEffect>) {
        self.fired += 1;
        if let Err(why) = effect {
            self.without_effect.get_or_insert((0, why)).0 += 1;
        }
    }
}

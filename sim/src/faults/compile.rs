//! Checks a fault against its node's points, and resolves its names.

use super::pick::{Part, Pick};
use super::rule::{Matches, Rule, Trigger};
use super::sense::{objection, objection_to_end};
use super::values;
use crate::names::{choose, normalise};
use crate::spec::{Action, Assignments, End, FaultSpec, NodeKind, NodeSpec, POWER_ON};
use crate::wire::{FrameKind, WIRE_POINTS};
use card::Model;
use firmware::gate::Value;
use firmware::intervention::Intervention;
use firmware::layout::{Field, be};
use firmware::point::{Boundary, Point};

pub static IRQ: Point =
    Point::new(Boundary::Irq, "", &[be(0, 2).named("vector").read_only()]).bulk();

/// What is wrong with a fault. `key` is the path to the offending key in its table.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct FaultError {
    pub key: Vec<String>,
    pub message: String,
}

fn at<T>(key: &[&str], result: Result<T, String>) -> Result<T, FaultError> {
    result.map_err(|message| FaultError {
        key: key.iter().map(|&part| part.into()).collect(),
        message,
    })
}

/// The points of a node at which messages cross.
pub fn points(node: &NodeSpec) -> Vec<&'static Point> {
    let mut all: Vec<_> = WIRE_POINTS.iter().flatten().collect();
    if !matches!(node.kind, NodeKind::Port) || node.speaks_iwarp || node.speaks_roce() {
        all.extend(node.transport.points);
    }
    if let Some(model) = node.model() {
        all.extend((model.points)().into_iter().chain([&IRQ]));
    }
    all
}

fn trigger(on: &str, node: &NodeSpec) -> Result<Trigger, String> {
    if let Some((prefix, mark)) = on.split_once('.')
        && normalise(prefix) == "mark"
        && !mark.is_empty()
    {
        return Ok(Trigger::Mark(mark.into()));
    }
    let points = points(node);
    let names: Vec<_> = points
        .iter()
        .map(ToString::to_string)
        .chain(["start".into(), POWER_ON.into(), "mark.NAME".into()])
        .collect();
    let index = choose("point", on, &names)
        .map_err(|error| format!("{error} (`rnicsim list` shows those of node `{}`)", node.name))?;
    Ok(match points.get(index) {
        Some(point) if FrameKind::of(point) == Some(FrameKind::Any) => Trigger::EveryFrame(point),
        Some(point) => Trigger::Message(point),
        None if index == points.len() => Trigger::Start,
        None => Trigger::PowerOn,
    })
}

fn fields(point: Option<&Point>) -> &'static [Field] {
    point.map_or(&[], |point| point.fields)
}

/// The fields to set, by their places.
fn resolve_set(
    point: Option<&Point>,
    set: &Assignments,
) -> Result<Vec<(usize, Value)>, FaultError> {
    let fields = fields(point);
    let names: Vec<_> = fields.iter().map(Field::name).collect();
    let one = |(name, written): &(String, Value)| {
        let resolved = choose("field", name, &names).and_then(|index| match fields[index] {
            field if !field.editable => {
                Err(format!("`{}` can be matched, but not set", field.name()))
            }
            field => Ok((index, values::single(&field, written)?.swap_remove(0))),
        });
        at(&["set", name], resolved)
    };
    set.iter().map(one).collect()
}

/// What the fault asks of a message, and of its connection. A name that both have is the message's.
fn resolve_match(spec: &FaultSpec, point: Option<&Point>) -> Result<(Matches, Pick), FaultError> {
    let fields = fields(point);
    let mut parts = Part::all_at(point);
    parts.retain(|part| fields.iter().all(|field| field.name() != part.name));
    let names: Vec<_> =
        fields.iter().map(Field::name).chain(parts.iter().map(|part| part.name)).collect();
    let is_for_connections = matches!(spec.action, Action::Connection(_) | Action::Raise { .. });
    let (mut matches, mut pick) = (Matches::new(), Pick::default());
    let mut add = |name: &str, list: Vec<&Value>| {
        let index = choose("field", name, &names)?;
        if let Some(field) = fields.get(index) {
            let mut wanted = Vec::new();
            for written in list {
                wanted.extend(values::wanted(field, written)?);
            }
            matches.push((index, wanted));
            Ok(())
        } else if point.is_some() || is_for_connections {
            pick.add(parts[index - fields.len()], &list)
        } else {
            let action = spec.action.name();
            Err(format!("no message crosses here, and `{action}` is not done to a connection"))
        }
    };
    for list in spec.matches.chunk_by(|one, next| one.0 == next.0) {
        let name = &list[0].0;
        at(&["match", name], add(name, list.iter().map(|entry| &entry.1).collect()))?;
    }
    Ok((matches, pick))
}

fn check_refusable(point: &Point, node: &NodeSpec) -> Result<(), String> {
    if !point.errors.is_empty() {
        return Ok(());
    }
    let all = node.model().into_iter().flat_map(Model::refusable).map(Point::to_string);
    let all = all.collect::<Vec<_>>().join(", ");
    Err(format!("`refuse` makes no sense at `{point}`: this card can refuse {all}"))
}

/// The fields to set in an event of a card, which are all numbers.
pub(crate) fn numbers(event: &Point, set: &[(usize, Value)]) -> Vec<(Field, u64)> {
    let number = |(index, value): &(usize, Value)| match value {
        Value::Number(number) => Some((event.fields[*index], *number)),
        Value::Text(_) => None,
    };
    set.iter().filter_map(number).collect()
}

/// The card's code for the error of this name, or else for the first that the command can have.
fn code_of(error: Option<&str>, point: &Point) -> Result<u64, String> {
    let names: Vec<_> = point.errors.iter().map(|entry| entry.0).collect();
    let index = match error {
        Some(error) => choose("error", error, &names)?,
        None => 0,
    };
    Ok(point.errors[index].1)
}

impl Rule {
    /// The error says what makes no sense for these nodes.
    pub fn compile(spec: &FaultSpec, nodes: &[NodeSpec]) -> Result<Rule, FaultError> {
        let node =
            at(&["node"], nodes.get(spec.node.0).ok_or_else(|| "there is no such node".into()))?;
        let trigger = at(&["on"], trigger(&spec.on, node))?;
        let point = trigger.point();
        if let Some(why) = objection(spec, point, node) {
            return at(
                &["do"],
                Err(format!("`{}` makes no sense at `{}`: {why}", spec.action.name(), spec.on)),
            );
        }
        if let Some(why) = objection_to_end(spec) {
            let key = if matches!(spec.end, Some(End::For(_))) { "for" } else { "until" };
            return at(&[key], Err(format!("this `{key}` makes no sense: {why}")));
        }
        let (event, set) = match &spec.action {
            Action::Edit(set) => (None, resolve_set(point, set)?),
            Action::Raise { event, set } => {
                let events: Vec<_> = points(node)
                    .into_iter()
                    .filter(|point| point.boundary == Boundary::Event)
                    .collect();
                let names: Vec<_> = events.iter().map(|point| point.name).collect();
                let event = events
                    [at(&["event"], choose("event", event.trim_start_matches("event."), &names))?];
                (Some(event), resolve_set(Some(event), set)?)
            }
            _ => (None, Vec::new()),
        };
        let inside_host = point.is_some_and(|point| point.boundary.is_inside_host());
        let breaks_contract = match (&spec.action, event.zip(node.model())) {
            (_, Some((event, model))) => !model.is_advice(event, &numbers(event, &set)),
            (Action::Drop | Action::Edit(_), _) => inside_host,
            // It keeps its message, as `hold` does.
            (Action::Connection(Intervention::Mute), _) if spec.end.is_some() => false,
            // These take the place of a message that the driver is owed.
            (
                Action::Connection(Intervention::Mute | Intervention::Fin | Intervention::Rst)
                | Action::Die,
                _,
            ) => inside_host && spec.delay.is_none(),
            _ => false,
        };
        let (mut matches, pick) = resolve_match(spec, point)?;
        if spec.action == Action::Split {
            // No other frame counts, so that the fault fails if none could be split.
            let splittable = vec![("length".into(), Value::Text("2..".into()))];
            matches.extend(
                resolve_match(&FaultSpec { matches: splittable, ..spec.clone() }, point)?.0,
            );
        }
        let mut error_code = None;
        if let (Action::Refuse { error }, Some(point)) = (&spec.action, point) {
            at(&["do"], check_refusable(point, node))?;
            error_code = Some(at(&["error"], code_of(error.as_deref(), point))?);
            let only = point.refusable_if.iter();
            matches.extend(only.map(|(field, value)| {
                (field.index_in(point.fields), vec![Value::Number(*value).into()])
            }));
        }
        Ok(Rule {
            spec: FaultSpec {
                on: point.map_or_else(|| spec.on.clone(), Point::to_string),
                ..spec.clone()
            },
            trigger,
            matches,
            pick,
            set,
            event,
            error_code,
            breaks_contract,
            seen: 0,
            unconnected: 0,
            triggered: 0,
            in_earlier_rounds: (0, 0),
            fired: 0,
            without_effect: None,
            skipped_field: None,
            has_ended: false,
            cleared: false,
        })
    }
}

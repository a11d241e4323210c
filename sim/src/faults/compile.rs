//! Checks a fault against its node's points, and resolves its names.

use super::rule::{Rule, Trigger};
use crate::names::{choose, normalise};
use crate::spec::{Action, Assignments, FaultSpec, NodeKind, NodeSpec, POWER_ON};
use crate::wire::{FrameKind, WIRE_POINTS};
use devmodel::Refusable;
use firmware::engine::{Intervention, STREAM_POINTS};
use firmware::gate::{Boundary, Point, Value};
use firmware::layout::{Field, Form, be};
use std::net::Ipv4Addr;

pub static IRQ: Point =
    Point { boundary: Boundary::Irq, name: "", fields: &[be(0, 2).named("vector").read_only()] };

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
    if !matches!(node.kind, NodeKind::Port) {
        all.extend(STREAM_POINTS.iter().flatten());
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

/// The values that `written` stands for. A name can stand for several.
fn values(field: &Field, written: &Value) -> Result<Vec<Value>, String> {
    let name = field.name();
    let number = match (written, field.form) {
        (Value::Text(text), Form::Text) if text.len() <= firmware::mpa::KEY_LEN => {
            return Ok(vec![written.clone()]);
        }
        (_, Form::Text) => return Err(format!("`{name}` takes text of up to 16 bytes")),
        (Value::Number(number), _) => *number,
        (Value::Text(text), Form::Ipv4) => u32::from(
            text.parse::<Ipv4Addr>().map_err(|_| format!("`{name}` takes an IPv4 address"))?,
        )
        .into(),
        (Value::Text(_), _) if field.names.is_empty() => {
            return Err(format!("`{name}` takes a number"));
        }
        (Value::Text(text), _) => {
            let mut names: Vec<_> = field.names.iter().map(|entry| entry.0).collect();
            names.dedup();
            let chosen = names[choose(&format!("value of `{name}`:"), text, &names)?];
            return Ok(field
                .names
                .iter()
                .filter(|entry| entry.0 == chosen)
                .map(|entry| Value::Number(entry.1))
                .collect());
        }
    };
    if number > field.max() {
        return Err(format!("`{name}` is at most {}", field.max()));
    }
    Ok(vec![Value::Number(number)])
}

fn resolve(
    key: &str,
    point: Option<&Point>,
    assignments: &Assignments,
) -> Result<Vec<(usize, Vec<Value>)>, FaultError> {
    let fields = point.map_or(&[][..], |point| point.fields);
    let names: Vec<_> = fields.iter().map(Field::name).collect();
    let one = |(name, written): &(String, Value)| {
        let resolved = choose("field", name, &names).and_then(|index| match fields[index] {
            field if key == "set" && !field.editable => {
                Err(format!("`{}` can be matched, but not set", field.name()))
            }
            field => Ok((index, values(&field, written)?)),
        });
        at(&[key, name], resolved)
    };
    assignments.iter().map(one).collect()
}

/// Why the action makes no sense at the point, if it does not.
fn objection(spec: &FaultSpec, point: Option<&Point>, node: &NodeSpec) -> Option<&'static str> {
    let boundary = point.map(|point| point.boundary);
    let is_port = matches!(node.kind, NodeKind::Port);
    let frame = point.and_then(FrameKind::of);
    let at_once = spec.delay.is_none();
    let before_connection =
        at_once && boundary == Some(Boundary::WireRx) && frame == Some(FrameKind::Syn);
    let before_stream =
        at_once && matches!(frame, Some(FrameKind::Arp | FrameKind::Syn | FrameKind::SynAck));
    Some(match &spec.action {
        action if action.needs_message() && point.is_none() => {
            "it needs a message, and none crosses here"
        }
        action if action.needs_message() && spec.delay.is_some() => {
            "with a `delay` the message has passed already"
        }
        Action::Truncate(_) if boundary != Some(Boundary::StreamTx) => {
            "it works at `tx.mpa-request`, `tx.mpa-reply` and `tx.fpdu`"
        }
        Action::Edit(_) if frame == Some(FrameKind::Arp) => "an ARP frame has no field to set",
        Action::Connection(_) | Action::Stall | Action::Resume if is_port => {
            "this node's TCP is not ours, so only the wire can fail"
        }
        Action::Connection(Intervention::Rst) => return None,
        Action::Connection(_) if before_connection => {
            "there is no connection yet; `rst` refuses a SYN, and `drop` loses it"
        }
        Action::Connection(Intervention::Terminate(_) | Intervention::Inject(_))
            if before_stream =>
        {
            "there is no stream to write to yet"
        }
        Action::Raise { .. }
        | Action::Refuse { .. }
        | Action::Fatal
        | Action::Vanish
        | Action::Unplug
            if node.model().is_none() =>
        {
            "it needs an emulated card"
        }
        Action::Fatal if node.model().is_some_and(|model| !model.reports_death) => {
            "this card has no way to report its death; `stall` stops it"
        }
        _ => return None,
    })
}

/// How the card can refuse the command at `point`.
fn refusable(point: &Point, node: &NodeSpec) -> Result<&'static Refusable, String> {
    let model = node.model();
    model.and_then(|model| model.refusable_at(point)).ok_or_else(|| {
        let all = model.iter().flat_map(|model| model.refusable).map(|entry| entry.point);
        format!(
            "`refuse` makes no sense at `{point}`: this card can refuse {}",
            all.collect::<Vec<_>>().join(", ")
        )
    })
}

/// The card's code for the error of this name, or else for the first that the command can have.
fn code_of(error: Option<&str>, refusable: &Refusable) -> Result<u64, String> {
    let names: Vec<_> = refusable.errors.iter().map(|entry| entry.0).collect();
    let index = match error {
        Some(error) => choose("error", error, &names)?,
        None => 0,
    };
    Ok(refusable.errors[index].1)
}

impl Rule {
    /// The error says what makes no sense for these nodes.
    pub fn compile(spec: &FaultSpec, nodes: &[NodeSpec]) -> Result<Rule, FaultError> {
        let node =
            at(&["node"], nodes.get(spec.node).ok_or_else(|| "there is no such node".into()))?;
        let trigger = at(&["on"], trigger(&spec.on, node))?;
        let point = trigger.point();
        if let Some(why) = objection(spec, point, node) {
            return at(
                &["do"],
                Err(format!("`{}` makes no sense at `{}`: {why}", spec.action.name(), spec.on)),
            );
        }
        let (event, set) = match &spec.action {
            Action::Edit(set) => (None, resolve("set", point, set)?),
            Action::Raise { event, set } => {
                let events: Vec<_> = points(node)
                    .into_iter()
                    .filter(|point| point.boundary == Boundary::Event)
                    .collect();
                let names: Vec<_> = events.iter().map(|point| point.name).collect();
                let event = events
                    [at(&["event"], choose("event", event.trim_start_matches("event."), &names))?];
                (Some(event), resolve("set", Some(event), set)?)
            }
            _ => (None, Vec::new()),
        };
        let set: Vec<_> =
            set.into_iter().map(|(field, mut values)| (field, values.swap_remove(0))).collect();
        let inside_host = point.is_some_and(|point| {
            !matches!(
                point.boundary,
                Boundary::WireRx | Boundary::WireTx | Boundary::StreamRx | Boundary::StreamTx
            )
        });
        let breaks_contract = match (&spec.action, event.zip(node.model())) {
            (_, Some((event, model))) => !(model.is_advice)(event, &set),
            (Action::Drop | Action::Edit(_), _) => inside_host,
            // These take the place of a message that the driver is owed.
            (
                Action::Connection(Intervention::Mute | Intervention::Fin | Intervention::Rst)
                | Action::Die,
                _,
            ) => inside_host && spec.delay.is_none(),
            _ => false,
        };
        let mut matches = resolve("match", point, &spec.matches)?;
        let mut error_code = None;
        if let (Action::Refuse { error }, Some(point)) = (&spec.action, point) {
            let refusable = at(&["do"], refusable(point, node))?;
            error_code = Some(at(&["error"], code_of(error.as_deref(), refusable))?);
            let only = refusable.only.iter();
            matches.extend(
                only.map(|(field, value)| {
                    (field.index_in(point.fields), vec![Value::Number(*value)])
                }),
            );
        }
        Ok(Rule {
            spec: FaultSpec {
                on: point.map_or_else(|| spec.on.clone(), Point::to_string),
                ..spec.clone()
            },
            trigger,
            matches,
            set,
            event,
            error_code,
            breaks_contract,
            seen: 0,
            triggered: 0,
            fired: 0,
            without_effect: None,
            skipped_field: None,
            cleared: false,
        })
    }
}

//! The `[[fault]]` tables.

use crate::forms::{
    Form, duration, fraction, hex, mark, number, one_of, parsed, quote, text, trimmed,
};
use crate::table::{self, Table};
use crate::tree::{Item, Read};
use crate::units;
use crate::variants::ONLY_IN;
use firmware::gate::Value;
use firmware::intervention::Intervention;
use serde_json::{Value as Json, json};
use sim::faults::{Action, Assignments, End, ExpectedCount, FaultSpec, Order, POWER_ON, Rule};
use sim::names::normalise;
use sim::{NodeId, NodeSpec};
use std::sync::LazyLock;

/// The key that lets one scenario serve both transports.
const ONLY_ON: &str = "only-on";

fn transport() -> Form<'static, &'static card::Protocol> {
    one_of("transport", sim::TRANSPORTS.into(), |transport| transport.name)
}

/// Those of `faults` whose nodes speak the transport that they are for.
pub fn of_their_transports(faults: &[Item], nodes: &[NodeSpec]) -> Read<Vec<Item>> {
    let mut kept = Vec::new();
    for mut fault in faults.iter().cloned() {
        if let (Some(only_on), Some(name)) = (fault.remove(ONLY_ON), fault.get("node"))
            && nodes[(node(nodes).read)(name)?].transport != (transport().read)(&only_on)?
        {
            continue;
        }
        kept.push(fault);
    }
    Ok(kept)
}

fn declare(table: &mut Table, fault: &mut FaultSpec, nodes: &[NodeSpec]) -> Read<()> {
    let plain = blank(Action::Pass);
    table
        .key("node", node(nodes), "The node at which the fault waits")
        .required(&mut fault.node)?;
    table
        .key("on", trimmed(), "Its point, as `rnicsim list` shows them")
        .required(&mut fault.on)?;
    table
        .key("match", matches(), "Only messages with these values, ranges or lists of them")
        .or(plain.matches, &mut fault.matches)?;
    table
        .key("nth", number(1..=u64::MAX), "Starts at this matching message")
        .or(plain.nth, &mut fault.nth)?;
    let times = if is_lasting_drop(table, fault) { None } else { plain.times };
    table
        .key("times", number(1..=u64::MAX).or_word("all"), "How often it fires")
        .or(times, &mut fault.times)?;
    table.key("chance", fraction(), "Fires with this probability").optional(&mut fault.chance)?;
    table
        .key("after", parsed(beginning, String::clone), "Counts only from this mark, or power-on")
        .optional(&mut fault.after)?;
    table
        .key("round", number(1..=super::MAX_ROUNDS), "The one round that it is for. Default each")
        .optional(&mut fault.round)?;
    table
        .key("delay", duration(), "The message passes, and the action follows this much later")
        .optional(&mut fault.delay)?;
    table.key("mark", mark(), "A mark to set when it triggers").optional(&mut fault.mark)?;
    table.inner("expect", "key", "What the fault must have seen", |expect| {
        let about = "Exactly this many messages must match; with \"any\" the fault need not fire";
        expect.key("seen", expected_count(), about).optional(&mut fault.expect_seen)?;
        Ok(())
    })?;
    // Resolving a variant has taken this key away.
    let about = "The variants that have this fault. Default all";
    if let Some(item) = table.by_hand(ONLY_IN, || text().list().schema, about) {
        return Err(item.key_problem(format!("`{ONLY_IN}` names variants, and there is none here")));
    }
    // Choosing a scenario's faults has taken this one away too.
    let about = "The transport that its node must speak. Default any";
    if let Some(item) = table.by_hand(ONLY_ON, || transport().schema, about) {
        return Err(item.key_problem(format!("`{ONLY_ON}` is for the faults in a scenario")));
    }
    declare_action(table, &mut fault.action)?;
    if fault.action.can_end() {
        declare_end(table, &mut fault.end, fault.action.name())?;
    }
    Ok(())
}

/// Whether the fault, or the one that is being read, is a `drop` with `for` or `until`.
fn is_lasting_drop(table: &Table, fault: &FaultSpec) -> bool {
    let Some(word) = table.unread("do") else {
        return fault.action == Action::Drop && fault.end.is_some();
    };
    word.text().is_ok_and(|word| normalise(word) == Action::Drop.name())
        && table.unread("for").or(table.unread("until")).is_some()
}

fn declare_end(table: &mut Table, end: &mut Option<End>, action: &str) -> Read<()> {
    let mut span = if let Some(End::For(span)) = end { Some(*span) } else { None };
    let mut until = if let Some(End::Until(mark)) = end { Some(mark.clone()) } else { None };
    let about = "hold, drop, mute, link-down, stall:";
    table.key("for", duration(), &format!("{about} for this long")).optional(&mut span)?;
    let written =
        table.key("until", mark(), &format!("{about} until this mark")).optional(&mut until)?;
    if let (Some(_), Some(written)) = (span, written) {
        return Err(written.key_problem(format!("`{action}` takes either `for` or `until`")));
    }
    *end = span.map(End::For).or(until.map(End::Until));
    Ok(())
}

/// The action, and the keys of its own. No arm stands for the rest, so none can be forgotten.
fn declare_action(table: &mut Table, action: &mut Action) -> Read<()> {
    let word = table
        .key("do", one_of("action", Action::all(), Action::name), "Its action")
        .required(action)?;
    table.stands_for(format!("`do = \"{}\"`", action.name()));
    let about_set = "edit, raise: the fields to set";
    match action {
        Action::HoldFor(_) | Action::HoldUntil(_) => declare_hold(table, action, word)?,
        Action::Edit(set) => {
            table.key("set", assignments(), about_set).required(set)?;
        }
        Action::Truncate(bytes) => {
            let count = number(0..=usize::from(u16::MAX));
            table.key("bytes", count, "truncate: how many go out").required(bytes)?;
        }
        Action::Connection(Intervention::Terminate(code)) => {
            table.key("layer", number(0..=15), "terminate: its layer").or(0, &mut code.layer)?;
            table.key("type", number(0..=15), "terminate: its error type").or(0, &mut code.kind)?;
            table
                .key("code", number(0..=255), "terminate: its error code")
                .or(0, &mut code.code)?;
        }
        Action::Connection(Intervention::Inject(bytes)) => {
            table.key("hex", hex(), "inject: the bytes").required(bytes)?;
        }
        Action::Raise { event, set } => {
            table.key("event", text(), "raise: the event").required(event)?;
            table.key("set", assignments(), about_set).or(Vec::new(), set)?;
        }
        Action::Guest(Order::FailAllocation(nth)) => {
            let about = "fail-allocation: which of the driver's next allocations fails";
            table.key("allocation", number(1..=1_000_000), about).or(1, nth)?;
        }
        Action::Refuse { error } => {
            let about = "refuse: the error. Default the first that `rnicsim list` shows";
            table.key("error", text(), about).optional(error)?;
        }
        Action::Pass
        | Action::Drop
        | Action::Duplicate
        | Action::Split
        | Action::Connection(Intervention::Mute | Intervention::Fin | Intervention::Rst)
        | Action::Die
        | Action::Reboot
        | Action::LinkDown
        | Action::LinkUp
        | Action::Stall
        | Action::Resume
        | Action::Fatal
        | Action::Vanish
        | Action::Guest(Order::Kill | Order::Stop | Order::Continue | Order::Reset)
        | Action::Unplug => {}
    }
    Ok(())
}

/// `word` is where the action was read.
fn declare_hold(table: &mut Table, action: &mut Action, word: Option<&Item>) -> Read<()> {
    let mut end = match action {
        Action::HoldFor(span) => Some(End::For(*span)),
        Action::HoldUntil(mark) => Some(End::Until(mark.clone())),
        _ => None,
    };
    declare_end(table, &mut end, "hold")?;
    let Some(word) = word else { return Ok(()) };
    *action = match end {
        Some(End::For(span)) => Action::HoldFor(span),
        Some(End::Until(mark)) => Action::HoldUntil(mark),
        None => return Err(word.problem("`hold` takes either `for` or `until`")),
    };
    Ok(())
}

/// A node's name, kept as its place.
fn node(nodes: &[NodeSpec]) -> Form<'_, NodeId> {
    let names: Vec<_> = nodes.iter().map(|node| &node.name).collect();
    let read = move |item: &Item| item.choice("node", &names).map(NodeId);
    Form::new(text().schema, read, |&id: &NodeId| quote(&nodes[id].name))
}

/// What `after` takes.
fn beginning(text: &str) -> Result<String, String> {
    if normalise(text) == POWER_ON { Ok(POWER_ON.into()) } else { units::mark(text) }
}

fn expected_count() -> Form<'static, ExpectedCount> {
    number(0..=u64::MAX).or_word("any").kept_as(
        |count| count.map_or(ExpectedCount::Any, ExpectedCount::Exactly),
        |expected| match expected {
            ExpectedCount::Any => None,
            ExpectedCount::Exactly(count) => Some(*count),
        },
    )
}

fn value() -> Form<'static, Value> {
    let read = |item: &Item| {
        if let Some(flag) = item.as_flag() {
            return Ok(Value::Number(flag.into()));
        }
        match item.text() {
            Ok(text) if item.as_number().is_none() => {
                let digits = text.strip_prefix("0x");
                let hex = digits.and_then(|digits| u64::from_str_radix(digits, 16).ok());
                Ok(hex.map_or_else(|| Value::Text(text.into()), Value::Number))
            }
            _ => (number(0..=u64::MAX).read)(item).map(Value::Number),
        }
    };
    let write = |value: &Value| match value {
        Value::Number(number) => number.to_string(),
        Value::Text(text) => quote(text),
    };
    let schema = json!({ "type": ["string", "integer", "boolean"] });
    Form::new(schema, read, write)
}

fn assignments() -> Form<'static, Assignments> {
    value().by_name(|field| Ok(field.into()))
}

/// As [`assignments`], with lists. A list is kept as an entry for each of its values.
fn matches() -> Form<'static, Assignments> {
    let Form { schema, read, write } = value().list().checked(|list| {
        if list.is_empty() { Err("an empty list matches nothing".into()) } else { Ok(()) }
    });
    let write = move |list: &Vec<Value>| match &list[..] {
        [only] => (value().write)(only),
        _ => write(list),
    };
    let flatten = |lists: Vec<(String, Vec<Value>)>| {
        let entries = |(name, list): (String, Vec<_>)| std::iter::repeat(name).zip(list);
        lists.into_iter().flat_map(entries).collect()
    };
    let group = |all: &Assignments| {
        let list = |run: &[(String, Value)]| {
            (run[0].0.clone(), run.iter().map(|entry| entry.1.clone()).collect())
        };
        all.chunk_by(|one, next| one.0 == next.0).map(list).collect()
    };
    Form::new(schema, read, write).by_name(|field| Ok(field.into())).kept_as(flatten, group)
}

fn blank(action: Action) -> FaultSpec {
    FaultSpec::new(NodeId(0), "", action)
}

pub static SCHEMA: LazyLock<Json> = LazyLock::new(|| {
    table::describe(Action::all().into_iter().map(blank), |table, fault| declare(table, fault, &[]))
});

/// Reads a fault, and checks it against its node's points.
pub fn read(item: &Item, nodes: &[NodeSpec]) -> Read<FaultSpec> {
    let mut fault = blank(Action::Pass);
    table::read(item, &SCHEMA, |table| declare(table, &mut fault, nodes))?;
    let Err(error) = Rule::compile(&fault, nodes) else { return Ok(fault) };
    let outer = item.get(&error.key[0]).unwrap_or(item);
    let is_meant = |entry: &&Item| error.key.get(1).is_some_and(|key| **key == *entry.name);
    match outer.entries().unwrap_or_default().iter().find(is_meant) {
        Some(field) => Err(field.key_problem(error.message)),
        None => Err(outer.problem(error.message)),
    }
}

/// The fault's keys, a line each.
pub fn write(fault: &FaultSpec, nodes: &[NodeSpec]) -> String {
    table::write(|table| declare(table, &mut fault.clone(), nodes))
}

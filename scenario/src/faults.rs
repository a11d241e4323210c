//! The `[[fault]]` tables.

use crate::reader::{Item, Read, Table};
use crate::{Source, keys, units, with_document};
use firmware::engine::Intervention;
use firmware::gate::Value;
use firmware::terminate::Code;
use sim::NodeSpec;
use sim::faults::{Action, Assignments, ExpectedCount, FaultSpec, POWER_ON, Rule};

fn assignments(table: &Table, key: &str) -> Read<Assignments> {
    table.map(key, |item| {
        let value = match (item.as_text(), item.as_flag()) {
            (_, Some(flag)) => Value::Number(flag.into()),
            (Some(text), _) if item.as_number().is_none() => {
                let hex =
                    text.strip_prefix("0x").and_then(|digits| u64::from_str_radix(digits, 16).ok());
                hex.map_or_else(|| Value::Text(text.into()), Value::Number)
            }
            _ => Value::Number(item.number(0..=u64::MAX)?),
        };
        Ok((item.name.into(), value))
    })
}

fn action(table: &Table) -> Read<Action> {
    let (name, own_keys) =
        keys::ACTIONS[table.require("do")?.choice("action", &keys::actions())?];
    let is_actions = |key: &str| keys::ACTIONS.iter().any(|action| action.1.contains(&key));
    table.only(&format!("`do = \"{name}\"`"), |key| own_keys.contains(&key) || !is_actions(key))?;
    let part = |key, most| Ok(table.optional(key, |item| item.number(0..=most))?.unwrap_or(0));
    Ok(match name {
        "hold" => {
            match (table.optional("for", Item::duration)?, table.optional("until", Item::mark)?) {
                (Some(span), None) => Action::HoldFor(span),
                (None, Some(mark)) => Action::HoldUntil(mark),
                _ => {
                    return Err(table
                        .require("do")?
                        .problem("`hold` takes either `for` or `until`"));
                }
            }
        }
        "edit" => table.require("set").and(assignments(table, "set")).map(Action::Edit)?,
        "truncate" => Action::Truncate(table.require("bytes")?.number(0..=usize::from(u16::MAX))?),
        "terminate" => Action::Connection(Intervention::Terminate(Code {
            layer: part("layer", 15)?,
            kind: part("type", 15)?,
            code: part("code", 255)?,
        })),
        "inject" => {
            Action::Connection(Intervention::Inject(table.require("hex")?.parsed(units::hex)?))
        }
        "raise" => Action::Raise {
            event: table.require("event")?.text()?.into(),
            set: assignments(table, "set")?,
        },
        "refuse" => {
            Action::Refuse { error: table.optional("error", |item| item.text().map(String::from))? }
        }
        _ => Action::all().into_iter().find(|action| action.name() == name).unwrap_or(Action::Pass),
    })
}

pub(crate) fn read(item: Item, nodes: &[NodeSpec]) -> Read<FaultSpec> {
    let table = item.table(keys::FAULT)?;
    let names: Vec<_> = nodes.iter().map(|node| &node.name[..]).collect();
    let times = table.optional("times", |item| {
        if item.is_word("all") { Ok(None) } else { item.number(1..=u64::MAX).map(Some) }
    })?;
    let expect = table.optional("expect", |item| item.table(keys::FAULT_EXPECT))?;
    let seen = |item: Item| {
        if item.is_word("any") {
            Ok(ExpectedCount::Any)
        } else {
            item.number(0..=u64::MAX).map(ExpectedCount::Exactly)
        }
    };
    let fault = FaultSpec {
        node: table.require("node")?.choice("node", &names)?,
        on: table.require("on")?.text()?.trim().into(),
        action: action(&table)?,
        matches: assignments(&table, "match")?,
        nth: table.optional("nth", |item| item.number(1..=u64::MAX))?.unwrap_or(1),
        times: times.unwrap_or(Some(1)),
        chance: table.optional("chance", Item::fraction)?,
        after: table.optional("after", |item| {
            if item.is_word(POWER_ON) { Ok(POWER_ON.into()) } else { item.mark() }
        })?,
        delay: table.optional("delay", Item::duration)?,
        mark: table.optional("mark", Item::mark)?,
        expect_seen: expect.map(|expect| expect.optional("seen", seen)).transpose()?.flatten(),
    };
    let Err(error) = Rule::compile(&fault, nodes) else { return Ok(fault) };
    let outer = table.get(&error.key[0]).unwrap_or(item);
    let inner = outer
        .entries()
        .unwrap_or_default()
        .into_iter()
        .find(|entry| error.key.get(1).is_some_and(|key| key == entry.name));
    Err(inner
        .map_or_else(|| outer.problem(&error.message), |inner| inner.key_problem(&error.message)))
}

/// One fault from the command line: its keys with line breaks or commas between them.
pub fn parse_one(text: &str, nodes: &[NodeSpec]) -> error::Result<FaultSpec> {
    let keys = text.trim().trim_start_matches("[[fault]]").trim();
    let document = match keys {
        _ if keys.starts_with('{') => format!("fault = {keys}"),
        _ if keys.contains('\n') => format!("[fault]\n{keys}"),
        _ => format!("fault = {{ {keys} }}"),
    };
    let source = Source::new("fault", "the fault", "".as_ref(), document.as_bytes())?;
    with_document(&source, |root| match root.entries()?[..] {
        [fault] => read(fault, nodes),
        _ => Err(root.problem("give one fault")),
    })
}

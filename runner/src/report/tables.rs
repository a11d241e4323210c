//! The state of a world as tables.

use super::text::one_line;
use error::{Error, Result};
use serde_json::Value;

pub const TOPICS: [&str; 11] = [
    "connections",
    "listeners",
    "qps",
    "cqs",
    "regions",
    "allocations",
    "timers",
    "counters",
    "owed",
    "faults",
    "marks",
];

/// Rows of cells in aligned columns.
pub fn align(rows: &[Vec<String>]) -> String {
    let width = |column: usize| {
        rows.iter()
            .filter_map(|row| row.get(column))
            .map(|cell| cell.chars().count())
            .max()
            .unwrap_or(0)
    };
    let widths: Vec<_> = (0..rows.iter().map(Vec::len).max().unwrap_or(0)).map(width).collect();
    let line = |row: &Vec<String>| {
        row.iter()
            .zip(&widths)
            .map(|(cell, width)| format!("  {cell:width$}"))
            .collect::<String>()
            .trim_end()
            .to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

fn cell(value: &Value) -> String {
    match value {
        Value::Null => "-".into(),
        Value::String(text) => one_line(text),
        Value::Number(number) if number.is_f64() => {
            format!("{:.3}", number.as_f64().unwrap_or_default())
        }
        _ => value.to_string(),
    }
}

fn table(title: &str, rows: &Value) -> Option<String> {
    let rows = rows.as_array()?;
    let head =
        rows.first()?.as_object().map(|row| row.keys().map(|key| key.to_uppercase()).collect());
    let cells = |row: &Value| {
        row.as_object().map_or_else(|| vec![cell(row)], |row| row.values().map(cell).collect())
    };
    Some(format!(
        "{}\n{}",
        one_line(title),
        align(&head.into_iter().chain(rows.iter().map(cells)).collect::<Vec<_>>())
    ))
}

/// Keeps only `topics`, unless there are none, and only `node`.
pub fn narrow(mut state: Value, topics: &[String], node: Option<&str>) -> Result<Value> {
    let keep = |object: &mut Value| {
        if let Some(object) = object.as_object_mut() {
            object.retain(|key, _| {
                topics.is_empty() || topics.contains(key) || !TOPICS.contains(&&key[..])
            });
        }
    };
    keep(&mut state);
    if let Some(nodes) = state["nodes"].as_object_mut() {
        let names: Vec<_> = nodes.keys().cloned().collect();
        let chosen = node
            .map(|node| sim::names::choose("node", node, &names).map_err(Error::Input))
            .transpose()?;
        nodes.retain(|name, _| chosen.is_none_or(|chosen| names[chosen] == *name));
        nodes.values_mut().for_each(keep);
    }
    Ok(state)
}

pub fn render(state: &Value) -> String {
    let nodes = state["nodes"].as_object().into_iter().flatten();
    let of_nodes = nodes.flat_map(|(name, node)| {
        TOPICS.iter().filter_map(move |topic| table(&format!("{name}: {topic}"), &node[topic]))
    });
    let tables: Vec<_> =
        of_nodes.chain(TOPICS.iter().filter_map(|topic| table(topic, &state[topic]))).collect();
    if tables.is_empty() { "none".into() } else { tables.join("\n\n") }
}

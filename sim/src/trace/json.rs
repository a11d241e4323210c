//! The lines of `trace.jsonl`. They are put together by hand, as a transfer makes millions.

use super::{Crossing, Event, EventKind};
use firmware::gate::Value;
use firmware::layout::{Field, Form};
use serde::Deserialize;
use std::fmt::Write;
use std::net::Ipv4Addr;

pub(super) fn quote(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// A line that has its first keys.
struct Line<'a>(&'a mut String);

impl Event {
    /// Appends its line of `trace.jsonl`, without the line feed.
    pub fn write_json(&self, into: &mut String) {
        let mut digits = itoa::Buffer::new();
        into.extend([
            r#"{"ns":"#,
            digits.format(self.time.0),
            r#","kind":""#,
            self.kind.name(),
            "\"",
        ]);
        if let Some(node) = &self.node {
            into.extend([r#","node":"#, &node.quoted_name]);
        }
        let mut line = Line(into);
        if let Some(conn) = self.conn {
            line.number("conn", conn.0);
        }
        match &self.kind {
            EventKind::Start => &mut line,
            EventKind::Mark(name) => line.text("name", name),
            EventKind::Message(crossing) => line.message(crossing),
            EventKind::Fault { fault, point, action } => {
                line.number("fault", *fault).text("point", point).text("do", action)
            }
            EventKind::Action { fault, action } | EventKind::End { fault, action } => {
                line.number("fault", *fault).text("do", action)
            }
            EventKind::Release { fault, point } => {
                line.text("point", point).number("fault", *fault)
            }
            EventKind::Violation { kind, text } => {
                line.text("violation", kind.name()).text("text", text)
            }
            EventKind::State(text)
            | EventKind::Timer(text)
            | EventKind::Kernel(text)
            | EventKind::Script(text) => line.text("text", text),
        };
        into.push('}');
    }

    /// Its line of `trace.jsonl`, without the line feed.
    pub fn to_json(&self) -> String {
        let mut line = String::new();
        self.write_json(&mut line);
        line
    }
}

impl Line<'_> {
    fn number(&mut self, key: &str, value: impl itoa::Integer) -> &mut Self {
        self.0.extend([",\"", key, "\":", itoa::Buffer::new().format(value)]);
        self
    }

    fn text(&mut self, key: &str, value: &str) -> &mut Self {
        self.0.extend([",\"", key, "\":", &quote(value)]);
        self
    }

    fn message(&mut self, Crossing { point, values }: &Crossing) -> &mut Self {
        let dot = if point.name.is_empty() { "" } else { "." };
        self.0.extend([
            r#","point":""#,
            point.boundary.prefix(),
            dot,
            point.name,
            r#"","fields":{"#,
        ]);
        let mut opening = "\"";
        for (field, value) in point.fields.iter().zip(values) {
            if let Some(value) = value {
                self.0.extend([opening, field.name(), "\":"]);
                self.value(field, value);
                opening = ",\"";
            }
        }
        self.0.push('}');
        self
    }

    fn value(&mut self, field: &Field, value: &Value) {
        match *value {
            Value::Text(ref text) => self.0.push_str(&quote(text)),
            Value::Number(number) => match field.name_of(number) {
                Some(name) => self.0.extend(["\"", name, "\""]),
                None if field.form == Form::Ipv4 => {
                    _ = write!(self.0, "\"{}\"", Ipv4Addr::from(number as u32))
                }
                None => self.0.push_str(itoa::Buffer::new().format(number)),
            },
        }
    }
}

/// What a report needs to know of a line that any release has stored, whose points may not be ours.
#[derive(Debug, Default, Deserialize)]
pub struct StoredLine {
    pub kind: String,
    pub point: Option<String>,
    #[serde(default)]
    fields: StoredFields,
}

#[derive(Debug, Default, Deserialize)]
struct StoredFields {
    opcode: Option<serde_json::Value>,
}

impl StoredLine {
    /// A line that a crash has cut short has no kind.
    pub fn parse(json: &str) -> StoredLine {
        serde_json::from_str(json).unwrap_or_default()
    }

    /// The message's opcode, if it has one with a name.
    pub fn opcode(&self) -> Option<&str> {
        self.fields.opcode.as_ref()?.as_str()
    }
}

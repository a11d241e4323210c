//! The lines of `trace.jsonl`.

use firmware::ConnId;
use firmware::gate::{Message, Point, Value};
use firmware::layout::{Field, Form};
use firmware::time::Time;
use std::fmt::{Display, Write};
use std::net::Ipv4Addr;

#[derive(Default)]
pub struct Trace {
    pub on: bool,
    /// Lines that were not given out yet.
    pub text: String,
    /// Each node's name as a JSON string.
    names: Vec<String>,
}

/// A line that is being written. It ends when it is dropped.
pub struct Line<'a>(&'a mut String);

fn quote(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

impl Trace {
    pub fn new<'a>(on: bool, names: impl Iterator<Item = &'a str>) -> Trace {
        Trace { on, text: String::new(), names: names.map(quote).collect() }
    }

    pub fn line(
        &mut self,
        now: Time,
        node: Option<usize>,
        kind: &'static str,
        conn: Option<ConnId>,
    ) -> Option<Line<'_>> {
        if !self.on {
            return None;
        }
        self.text.extend([
            r#"{"ns":"#,
            itoa::Buffer::new().format(now.0),
            r#","kind":""#,
            kind,
            "\"",
        ]);
        if let Some(node) = node {
            self.text.extend([r#","node":"#, &self.names[node]]);
        }
        let line = Line(&mut self.text);
        Some(match conn {
            Some(conn) => line.number("conn", conn.0.into()),
            None => line,
        })
    }
}

impl Line<'_> {
    pub fn number(self, key: &str, value: u64) -> Self {
        self.0.extend([",\"", key, "\":", itoa::Buffer::new().format(value)]);
        self
    }

    pub fn text(self, key: &str, value: impl Display) -> Self {
        self.0.extend([",\"", key, "\":", &quote(&value.to_string())]);
        self
    }

    pub fn message(self, point: &Point, message: &dyn Message) -> Self {
        let dot = if point.name.is_empty() { "" } else { "." };
        self.0.extend([
            r#","point":""#,
            point.boundary.prefix(),
            dot,
            point.name,
            r#"","fields":{"#,
        ]);
        let mut comma = "\"";
        for (index, field) in point.fields.iter().enumerate() {
            if let Some(value) = message.get(index) {
                self.0.extend([comma, field.name(), "\":"]);
                put_value(self.0, field, &value);
                comma = ",\"";
            }
        }
        self.0.push('}');
        self
    }
}

fn put_value(into: &mut String, field: &Field, value: &Value) {
    match *value {
        Value::Text(ref text) => into.push_str(&quote(text)),
        Value::Number(number) => match field.name_of(number) {
            Some(name) => into.extend(["\"", name, "\""]),
            None if field.form == Form::Ipv4 => {
                _ = write!(into, "\"{}\"", Ipv4Addr::from(number as u32))
            }
            None => into.push_str(itoa::Buffer::new().format(number)),
        },
    }
}

impl Drop for Line<'_> {
    fn drop(&mut self) {
        self.0.push_str("}\n");
    }
}

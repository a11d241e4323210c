//! `report.html`: the verdict and the trace as a sequence diagram, in one file that needs no network.

use serde_json::{Value, json};
use std::collections::{BTreeMap, VecDeque};
use std::io::BufRead;
use std::path::Path;

const TEMPLATE: &str = include_str!("page.html");
const STYLE: &str = include_str!("page.css");
const SCRIPT: &str = include_str!("page.js");

/// Of a run of bulk messages, so many are kept at its start and at its end.
const RUN_EDGE: usize = 40;
/// So many rows are kept of a trace's start, and of its end. Faults and violations between them stay too.
const TRACE_EDGE: usize = 40_000;
/// The cards name further ones.
const BULK: &[&str] = &["rx.frame", "tx.frame", "rx.fpdu", "tx.fpdu", "cqe", "irq", "doorbell"];

fn is_bulk(point: &str) -> bool {
    let of_cards = devmodel::MODELS.iter().flat_map(|model| [model.bulk, model.routine]);
    [BULK].into_iter().chain(of_cards).any(|points| points.contains(&point))
}

/// The text of `key` in a line of the trace. Quotes inside strings are escaped, so guests' text cannot pass for a key.
fn field<'a>(line: &'a str, key: &str) -> &'a str {
    line.split_once(key).and_then(|(_, rest)| rest.split_once('"')).map_or("", |(value, _)| value)
}

/// What is left out at one place.
#[derive(Default)]
struct Fold {
    first: usize,
    counts: BTreeMap<String, u64>,
}

impl Fold {
    fn add(&mut self, number: usize, what: &str) {
        if self.counts.is_empty() {
            self.first = number;
        }
        match self.counts.get_mut(what) {
            Some(count) => *count += 1,
            None => _ = self.counts.insert(what.into(), 1),
        }
    }

    fn take(&mut self) -> Option<Row> {
        let Fold { first, counts } = std::mem::take(self);
        (!counts.is_empty())
            .then(|| (first, json!({ "kind": "fold", "counts": counts }).to_string()))
    }
}

/// A line of the trace with its number, or a fold with that of its first.
type Row = (usize, String);

/// The rows of the diagram, gathered a line at a time in bounded memory.
#[derive(Default)]
pub struct Rows {
    pub lines: usize,
    start: Vec<Row>,
    middle: Fold,
    end: VecDeque<Row>,
    /// The current run of bulk messages: its length, what is folded of it, and its last ones.
    run: usize,
    folded: Fold,
    latest: VecDeque<Row>,
}

impl Rows {
    pub fn read(trace: &Path) -> Option<Rows> {
        let mut rows = Rows::default();
        std::io::BufReader::new(std::fs::File::open(trace).ok()?)
            .lines()
            .map_while(Result::ok)
            .for_each(|line| rows.add(&line));
        Some(rows)
    }

    pub fn add(&mut self, line: &str) {
        self.lines += 1;
        let is_bulk = field(line, r#""kind":""#) == "message"
            && is_bulk(field(line, r#""point":""#))
            && !line.contains(r#""opcode":"terminate""#);
        if !is_bulk {
            self.end_run();
            return self.keep((self.lines, line.into()));
        }
        self.run += 1;
        if self.run <= RUN_EDGE {
            return self.keep((self.lines, line.into()));
        }
        self.latest.push_back((self.lines, line.into()));
        if self.latest.len() > RUN_EDGE
            && let Some((number, oldest)) = self.latest.pop_front()
        {
            self.folded.add(number, field(&oldest, r#""point":""#));
        }
    }

    fn end_run(&mut self) {
        self.run = 0;
        self.folded
            .take()
            .into_iter()
            .chain(std::mem::take(&mut self.latest))
            .for_each(|row| self.keep(row));
    }

    fn keep(&mut self, row: Row) {
        if self.start.len() < TRACE_EDGE {
            return self.start.push(row);
        }
        self.end.push_back(row);
        if self.end.len() > TRACE_EDGE
            && let Some(oldest) = self.end.pop_front()
        {
            match field(&oldest.1, r#""kind":""#) {
                "fault" | "violation" if self.start.len() < 2 * TRACE_EDGE => {
                    self.start.extend(self.middle.take().into_iter().chain([oldest]))
                }
                kind => self.middle.add(oldest.0, kind),
            }
        }
    }
}

pub fn render(result: &Value, mut rows: Rows) -> String {
    rows.end_run();
    let all = rows.start.into_iter().chain(rows.middle.take()).chain(rows.end);
    // A line each, after the result. Only `<` could end the element that holds them.
    let data = all
        .fold(result.to_string(), |data, (number, line)| data + &format!("\n{number} {line}"))
        .replace('<', "\\u003c");
    TEMPLATE
        .replace("/* style */", STYLE)
        .replace("/* script */", SCRIPT)
        .replacen("{data}", &data, 1)
}

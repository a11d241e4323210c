//! Chooses the rows of the diagram from a trace of any length.

use serde_json::json;
use sim::Spec;
use sim::trace::{Crossing, Event, EventKind, Observer, StoredLine};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io::BufRead;
use std::path::Path;

/// Of a run of bulk messages, so many are kept at its start and at its end.
const RUN_EDGE: usize = 40;
/// So many rows are kept of a trace's start, and of its end. Faults and violations between them stay too.
const TRACE_EDGE: usize = 40_000;
/// The kinds of event that the middle of a long trace keeps.
const TELLING: [&str; 2] = ["fault", "violation"];
const OPCODE: &str = "opcode";
/// The one opcode that is never bulk.
const TERMINATE: Option<&str> = Some("terminate");

#[derive(Clone, Copy)]
struct BulkPoint {
    /// Its place in [`Rows::bulk`].
    place: usize,
    has_opcode: bool,
}

/// An event of this run, or a line that a run has stored. Few events ever need their JSON.
enum Source {
    Event(Event),
    Line { kind: String, json: String },
}

/// A line of the trace with its number, or a fold with that of its first.
pub(super) struct Row {
    pub number: usize,
    kind: String,
    pub json: String,
}

impl Row {
    fn new(number: usize, source: Source) -> Row {
        match source {
            Source::Event(event) => {
                Row { number, kind: event.kind.name().into(), json: event.to_json() }
            }
            Source::Line { kind, json } => Row { number, kind, json },
        }
    }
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
        if counts.is_empty() {
            return None;
        }
        let json = json!({ "kind": "fold", "counts": counts }).to_string();
        Some(Row { number: first, kind: "fold".into(), json })
    }
}

/// The rows of the diagram, gathered an event at a time in bounded memory.
#[derive(Default)]
pub struct Rows {
    /// How many it has seen.
    pub events: usize,
    /// The names of the points whose messages may be folded.
    bulk: Vec<String>,
    start: Vec<Row>,
    middle: Fold,
    end: VecDeque<Row>,
    /// The current run of bulk messages: its length, what is folded of it, and its last ones with their points.
    run: usize,
    folded: Fold,
    latest: VecDeque<(usize, usize, Source)>,
    /// The event that was folded last, whose memory takes the next.
    spare: Option<Event>,
    /// Each point that was seen, by its address.
    bulk_points: firmware::Map<usize, Option<BulkPoint>>,
}

impl Observer for Rows {
    fn observe(&mut self, event: &Event) {
        let bulk = match &event.kind {
            EventKind::Message(crossing) => self.bulk_point(crossing),
            _ => None,
        };
        let copy = match self.spare.take() {
            Some(mut spare) => {
                spare.copy_from(event);
                spare
            }
            None => event.clone(),
        };
        self.add(bulk, Source::Event(copy));
    }
}

impl Rows {
    /// For a run in this world.
    pub fn new(spec: &Spec) -> Rows {
        let points = spec.nodes.iter().flat_map(sim::faults::points);
        let bulk: BTreeSet<_> =
            points.filter(|point| point.is_bulk).map(ToString::to_string).collect();
        Rows { bulk: Vec::from_iter(bulk), ..Rows::default() }
    }

    /// Those of the same world, from the `trace.jsonl` of any release.
    pub fn read_anew(&self, trace: &Path) -> std::io::Result<Rows> {
        let mut rows = Rows { bulk: self.bulk.clone(), ..Rows::default() };
        let lines = std::io::BufReader::new(std::fs::File::open(trace)?).lines();
        for json in lines.map_while(Result::ok) {
            let line = StoredLine::parse(&json);
            let mut bulk = None;
            if line.kind == "message" && line.opcode() != TERMINATE {
                bulk = rows.bulk.iter().position(|name| line.point.as_ref() == Some(name));
            }
            rows.add(bulk, Source::Line { kind: line.kind, json });
        }
        Ok(rows)
    }

    /// The name of its point, if the message may be folded.
    fn bulk_point(&mut self, crossing: &Crossing) -> Option<usize> {
        let point = crossing.point;
        let known = self.bulk_points.entry(std::ptr::from_ref(point).addr()).or_insert_with(|| {
            let has_opcode = point.fields.iter().any(|field| field.name() == OPCODE);
            Some(BulkPoint {
                place: self.bulk.iter().position(|name| *name == point.to_string())?,
                has_opcode,
            })
        });
        let BulkPoint { place, has_opcode } = (*known)?;
        if has_opcode && crossing.named_value(OPCODE) == TERMINATE { None } else { Some(place) }
    }

    /// `bulk` is the point of a message that may be folded.
    fn add(&mut self, bulk: Option<usize>, source: Source) {
        self.events += 1;
        let Some(point) = bulk else {
            self.end_run();
            return self.keep(Row::new(self.events, source));
        };
        self.run += 1;
        if self.run <= RUN_EDGE {
            return self.keep(Row::new(self.events, source));
        }
        self.latest.push_back((self.events, point, source));
        if self.latest.len() > RUN_EDGE
            && let Some((number, point, source)) = self.latest.pop_front()
        {
            self.folded.add(number, &self.bulk[point]);
            if let Source::Event(event) = source {
                self.spare = Some(event);
            }
        }
    }

    fn end_run(&mut self) {
        self.run = 0;
        if let Some(fold) = self.folded.take() {
            self.keep(fold);
        }
        while let Some((number, _, source)) = self.latest.pop_front() {
            self.keep(Row::new(number, source));
        }
    }

    fn keep(&mut self, row: Row) {
        if self.start.len() < TRACE_EDGE {
            return self.start.push(row);
        }
        self.end.push_back(row);
        if self.end.len() > TRACE_EDGE
            && let Some(oldest) = self.end.pop_front()
        {
            if TELLING.contains(&&*oldest.kind) && self.start.len() < 2 * TRACE_EDGE {
                self.start.extend(self.middle.take());
                self.start.push(oldest);
            } else {
                self.middle.add(oldest.number, &oldest.kind);
            }
        }
    }

    pub(super) fn finish(mut self) -> impl Iterator<Item = Row> {
        self.end_run();
        self.start.into_iter().chain(self.middle.take()).chain(self.end)
    }
}

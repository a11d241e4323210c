//! The steps with which a test drives a run: commands in guests, waits, and the run's end.

use super::Session;
use super::channel::Request;
use super::guest::{GuestId, Life};
use firmware::time::Time;
use live::files::TRACE;
use live::step::{Reply, TestStep};
use regex::Regex;
use serde_json::{Value, json};
use setup::agent::{GuestCommand, MAX_EXEC_OUTPUT, Stage};
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::time::Duration;

/// Of a command's line, which a serial port carries.
const MAX_LINE: usize = 16 << 10;
const MAX_PENDING: usize = 64;

/// What a step waits for.
enum Goal {
    Command { number: u32, guest: GuestId, reboots: u32, printed: [Vec<u8>; 2], status: Option<u8> },
    Mark(String),
    Event(Regex),
}

struct Pending {
    goal: Goal,
    deadline: Option<Time>,
    reply: Reply,
}

/// The trace, as far as waits have read it.
struct TraceReader {
    file: BufReader<File>,
    /// A line that has not come whole yet.
    line: Vec<u8>,
}

impl TraceReader {
    fn next_match(&mut self, pattern: &Regex) -> Option<Value> {
        while self.file.read_until(b'\n', &mut self.line).is_ok() && self.line.ends_with(b"\n") {
            let line = std::mem::take(&mut self.line);
            if pattern.is_match(String::from_utf8_lossy(&line).trim_end()) {
                return serde_json::from_slice(&line).ok();
            }
        }
        None
    }
}

#[derive(Default)]
pub struct Steps {
    /// Steps are taken while the scripts run.
    pub is_open: bool,
    /// The run is to last until a step ends it.
    pub is_driven: bool,
    pending: Vec<Pending>,
    commands: u32,
    trace: Option<TraceReader>,
    /// Those who have ended the run, and wait for its verdict.
    pub enders: Vec<Reply>,
}

impl Steps {
    /// Whether the run must go on for a test's sake.
    pub fn hold_the_run(&self) -> bool {
        self.is_driven || self.pending.iter().any(|step| matches!(step.goal, Goal::Command { .. }))
    }

    /// Whether it is the test's turn.
    pub fn are_awaited(&self) -> bool {
        self.is_driven && self.pending.is_empty()
    }

    /// How far a turn may go. A virtual clock would else run on past what a step waits for.
    pub fn limit(&self, world: &sim::World) -> Option<Time> {
        self.pending
            .iter()
            .map(|step| Time::earliest(step.deadline, world.deadline()))
            .fold(None, Time::earliest)
    }

    /// Tells those who still wait that the run has ended.
    pub fn close(&mut self) {
        self.is_open = false;
        self.pending.clear();
    }

    fn command(
        &mut self,
        from: GuestId,
        wanted: u32,
    ) -> Option<(&mut [Vec<u8>; 2], &mut Option<u8>)> {
        self.pending.iter_mut().find_map(|step| match &mut step.goal {
            Goal::Command { number, guest, printed, status, .. }
                if (*number, *guest) == (wanted, from) =>
            {
                Some((printed, status))
            }
            _ => None,
        })
    }

    pub fn note_printed(&mut self, from: GuestId, number: u32, descriptor: u8, bytes: &[u8]) {
        if let Some((printed, _)) = self.command(from, number) {
            let stream = &mut printed[usize::from(descriptor == 2)];
            stream.extend(bytes);
            stream.truncate(MAX_EXEC_OUTPUT + 1);
        }
    }

    pub fn note_done(&mut self, from: GuestId, number: u32, end: u8) {
        self.command(from, number).into_iter().for_each(|(_, status)| *status = Some(end));
    }
}

impl Session {
    pub(super) fn take_step(&mut self, step: TestStep, reply: Reply) {
        let (goal, within) = match step {
            _ if !self.steps.is_open => return,
            _ if self.steps.pending.len() + self.steps.enders.len() == MAX_PENDING => {
                return reply.send(Err(format!("at most {MAX_PENDING} steps can wait at once")));
            }
            TestStep::End { kill } => {
                self.guests.iter_mut().filter(|_| kill).for_each(|guest| guest.ask(Request::Kill));
                // They were killed with all the rest, and will never answer.
                self.steps
                    .pending
                    .retain(|step| !kill || !matches!(step.goal, Goal::Command { .. }));
                self.steps.is_driven = false;
                return self.steps.enders.push(reply);
            }
            TestStep::Exec { node, line, within } => {
                (self.begin_command(node.as_deref(), line), within)
            }
            TestStep::AwaitMark { name, within } => (Ok(Goal::Mark(name)), within),
            TestStep::AwaitEvent { pattern, within } => (self.begin_watching(&pattern), within),
        };
        let deadline = within.map(|span: Duration| self.live.now() + span);
        match goal {
            Ok(goal) => self.steps.pending.push(Pending { goal, deadline, reply }),
            Err(why) => reply.send(Err(why)),
        }
    }

    fn begin_command(&mut self, node: Option<&str>, line: String) -> Result<Goal, String> {
        let names: Vec<_> = self.guests.iter().map(|guest| &guest.spec.name).collect();
        let id = GuestId(match (node, names.len()) {
            (_, 0) => return Err("this run has no guest".into()),
            (Some(name), _) => sim::names::choose("guest", name, &names)?,
            (None, 1) => 0,
            (None, _) => {
                return Err("this run has several guests, so choose one with --node".into());
            }
        });
        let guest = &mut self.guests[id];
        if guest.life != Life::Running || guest.stage != Some(Stage::Ready) {
            return Err(format!("guest `{}` is not up", guest.spec.name));
        } else if line.len() > MAX_LINE {
            return Err(format!("a command has at most {MAX_LINE} bytes"));
        }
        self.steps.commands += 1;
        let (number, reboots) = (self.steps.commands, self.nodes[guest.spec.node()].reboots);
        guest.tell(GuestCommand::Exec(number, line));
        Ok(Goal::Command { number, guest: id, reboots, printed: Default::default(), status: None })
    }

    fn begin_watching(&mut self, pattern: &str) -> Result<Goal, String> {
        if self.steps.pending.iter().any(|step| matches!(step.goal, Goal::Event(_))) {
            return Err("another step is waiting for an event".into());
        }
        if self.steps.trace.is_none() {
            let file =
                self.nodes.folder.as_ref().and_then(|folder| File::open(folder.join(TRACE)).ok());
            let file = file.ok_or("this run has no trace, as it has `record = false`")?;
            self.steps.trace = Some(TraceReader { file: BufReader::new(file), line: Vec::new() });
        }
        Regex::new(pattern).map(Goal::Event).map_err(|error| error.to_string())
    }

    /// Answers the steps that have got where they were going, or cannot any more.
    pub(super) fn answer_steps(&mut self) {
        for step in std::mem::take(&mut self.steps.pending) {
            let is_late = step.deadline.is_some_and(|deadline| deadline <= self.live.now());
            match self
                .answer_to(&step.goal)
                .or_else(|| is_late.then(|| Ok(json!({ "late": true }))))
            {
                Some(answer) => step.reply.send(answer),
                None => self.steps.pending.push(step),
            }
        }
    }

    fn answer_to(&mut self, goal: &Goal) -> Option<Result<Value, String>> {
        match goal {
            Goal::Command { printed, status: Some(status), .. } => {
                let text = |bytes: &Vec<u8>| {
                    String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_EXEC_OUTPUT)]).into_owned()
                };
                let [stdout, stderr] = printed.each_ref().map(text);
                let is_cut = printed.iter().any(|bytes| bytes.len() > MAX_EXEC_OUTPUT);
                Some(Ok(
                    json!({ "status": status, "stdout": stdout, "stderr": stderr, "cut": is_cut }),
                ))
            }
            Goal::Command { guest, reboots, .. } => {
                let guest = &self.guests[*guest];
                let has_crashed = guest.life != Life::Running
                    || self.nodes[guest.spec.node()].reboots != *reboots;
                has_crashed.then(|| {
                    Err(format!("guest `{}` has crashed before the command ended", guest.spec.name))
                })
            }
            Goal::Mark(name) => self.marks.contains(name).then(|| Ok(json!({ "mark": name }))),
            Goal::Event(pattern) => {
                self.live.flush_trace();
                self.steps
                    .trace
                    .as_mut()?
                    .next_match(pattern)
                    .map(|event| Ok(json!({ "event": event })))
            }
        }
    }
}

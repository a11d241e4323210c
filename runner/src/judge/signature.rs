//! Which symptoms are a defect's, and the signature by which two of them are the same.

use super::{StackFrame, Symptom, SymptomKind};
use qemu::kernel_log::{self, KernelReport};
use qemu::session::BreakdownCause;
use regex::Regex;
use scenario::defect::{Sign, SignatureClass};
use serde::{Deserialize, Serialize};
use sim::{NodeId, NodeSpec};
use std::sync::LazyLock;

/// Frames at the top of every sleeping task's stack.
const SLEEPING: [&str; 6] =
    ["schedule", "wait_for_co", "msleep", "mutex_lock", "__flush_work", "down"];
/// Where the RDMA core waits for another task, and so is stuck whenever that is. Each may wait for those before it.
const WAITING_FOR_OTHERS: [&str; 8] = [
    "destroy_cm_id",
    "ucma_destroy_private_ctx",
    "uverbs_destroy_ufile_hw",
    "cma_process_remove",
    "cma_remove_one",
    "ib_uverbs_remove_one",
    "disable_device",
    "__ib_unregister_device",
];
/// How many of the modules' functions a signature keeps.
const DEPTH: usize = 8;
/// How many of a module's functions tell one leak from another, and how many of the kernel's, whose first are its allocator.
const LEAK_DEPTH: (usize, usize) = (2, 5);

/// A symptom without what differs from run to run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Signature {
    pub node: Option<NodeId>,
    pub class: SignatureClass,
    /// In words, without its node.
    pub title: String,
    /// Its task's functions that are a module's, from the innermost on. The kernel's own say little of whose fault it is.
    pub functions: Vec<String>,
    /// In the first of those. It tells two waits or warnings of one function apart.
    pub offset: Option<u64>,
}

/// How far the waits of a run have been followed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Settle {
    /// The run was given up before they had had their time.
    Unseen,
    /// One that has ended was only slow.
    Short,
    /// One that has ended had outlasted every time-out of a sound driver's.
    Long,
}

/// Without numbers, addresses, offsets and the name of the task.
fn general(text: &str) -> String {
    static VARYING: LazyLock<Regex> = LazyLock::new(|| {
        let parts = [
            r"CPU: \d+ |,? ?CPU#\d+: |PID: \d+ |\S+/\d+$|\+0x[0-9a-f]+/0x[0-9a-f]+",
            r"\.(cold|isra|constprop|part)\b(\.\d+)?| ?\b(0x)?[0-9a-f]*[0-9][0-9a-f]*\b",
        ];
        Regex::new(&parts.join("|")).expect("it is well formed")
    });
    VARYING.replace_all(text, "").trim().to_owned()
}

fn first_of_a_module(frames: &[StackFrame]) -> Option<String> {
    frames.iter().find_map(|frame| Some(format!("{} [{}]", frame.function, frame.module.as_ref()?)))
}

fn place_of_task(frames: &[StackFrame]) -> String {
    let is_awake = |frame: &&StackFrame| !SLEEPING.iter().any(|name| frame.function.contains(name));
    let awake = frames.iter().find(is_awake).map(|frame| frame.function.clone());
    first_of_a_module(frames).or(awake).unwrap_or("the kernel".into())
}

/// The functions by which leaked memory goes.
fn allocators(frames: &[StackFrame]) -> Vec<String> {
    let mut telling = Vec::from_iter(frames.iter().filter(|frame| frame.module.is_some()));
    telling.truncate(LEAK_DEPTH.0);
    if telling.is_empty() {
        telling.extend(frames.iter().take(LEAK_DEPTH.1));
    }
    telling.iter().map(|frame| frame.function.clone()).collect()
}

fn of_report(report: &KernelReport, frames: &[StackFrame]) -> (SignatureClass, String) {
    let (heading, text) = (general(report.heading()), report.text());
    let class = match report.class() {
        kernel_log::Class::Leak if frames.is_empty() => return (SignatureClass::Leak, heading),
        kernel_log::Class::Leak => {
            return (
                SignatureClass::Leak,
                format!("leak: memory from {}", allocators(frames).join(" in ")),
            );
        }
        kernel_log::Class::HungTask => return long_wait(frames),
        // Its code has gone, and with it the name of the function.
        _ if text.contains("RIP: 0010:0xffff") && text.contains("call_timer_fn+") => {
            return (SignatureClass::Timer, "a timer outlives its module".into());
        }
        kernel_log::Class::Oops => SignatureClass::Oops,
        kernel_log::Class::BadAccess => SignatureClass::BadAccess,
        kernel_log::Class::Warning => SignatureClass::Warning,
    };
    match first_of_a_module(frames) {
        Some(place) if !heading.contains(&place) => (class, format!("{heading} in {place}")),
        _ => (class, heading),
    }
}

fn long_wait(frames: &[StackFrame]) -> (SignatureClass, String) {
    (SignatureClass::LongWait, format!("a wait of minutes in {}", place_of_task(frames)))
}

/// `None` for what is no defect: a clean error, a time-out, or a fault that did not fire.
pub(super) fn classify(
    symptom: &Symptom,
    nodes: &[NodeSpec],
    waits: Settle,
) -> Option<(SignatureClass, String)> {
    let frames = &symptom.frames;
    Some(match &symptom.kind {
        SymptomKind::KernelReport(report) => of_report(report, frames),
        SymptomKind::Stuck(..) if waits == Settle::Unseen => return None,
        SymptomKind::Stuck(task, _) if task.has_gone_on => {
            return (waits == Settle::Long).then(|| long_wait(frames));
        }
        SymptomKind::Stuck(task, _) if task.state == 'R' => {
            (SignatureClass::Spin, format!("a task runs without end in {}", place_of_task(frames)))
        }
        SymptomKind::Stuck(..) => {
            (SignatureClass::Stuck, format!("stuck in {}", place_of_task(frames)))
        }
        SymptomKind::Violation(violation) => (
            SignatureClass::Violation,
            format!("{}: {}", violation.kind.name(), general(&violation.text)),
        ),
        SymptomKind::WrongAnswer(answer) => (
            SignatureClass::WrongAnswer,
            format!("{}: {}", answer.rule.name(), general(&answer.text)),
        ),
        SymptomKind::UnloadFailed(why) => {
            (SignatureClass::Unload, format!("the unload fails: {}", general(why)))
        }
        SymptomKind::UnloadStuck { has_gone_on: false, .. } => {
            (SignatureClass::Unload, "stuck in the unload".into())
        }
        SymptomKind::Left(left) | SymptomKind::Unreleased(left) => {
            let (what, made_by) = (general(&left.what), &left.made_by);
            (SignatureClass::Left, format!("leak: the card keeps a {what} of `{made_by}`"))
        }
        SymptomKind::Breakdown(breakdown) => match breakdown.cause {
            // Its report says more, and one that is excused is the scenario's own.
            BreakdownCause::Panic(_) => return None,
            BreakdownCause::RealTime if waits == Settle::Unseen => return None,
            BreakdownCause::Hang(_) => {
                (SignatureClass::Spin, format!("a guest hangs in {}", place_of_task(frames)))
            }
            _ => {
                (SignatureClass::Other, general(breakdown.text.lines().next().unwrap_or_default()))
            }
        },
        SymptomKind::Forbidden { text, found, .. } => (
            SignatureClass::Other,
            format!("`expect.no-{}` matches `{:.200}`", text.key(), general(found)),
        ),
        SymptomKind::Taint { .. }
        | SymptomKind::FurtherReports(_)
        | SymptomKind::Unchecked { .. } => (SignatureClass::Other, general(&symptom.what(nodes))),
        SymptomKind::UnloadStuck { .. }
        | SymptomKind::TimeOut(..)
        | SymptomKind::Interrupted
        | SymptomKind::RoundsLeft { .. }
        | SymptomKind::Fault(_) => {
            return None;
        }
        // The added faults may keep a script from what it would have done, and a guest from coming up again.
        SymptomKind::Exit { .. } | SymptomKind::ShellExit(_) | SymptomKind::Missing { .. } => {
            return None;
        }
        SymptomKind::MissingHang(_)
        | SymptomKind::MissingViolation(_)
        | SymptomKind::MissingWrongAnswer(_)
        | SymptomKind::MissingTrace(..) => return None,
        SymptomKind::IgnoredParameter(_) | SymptomKind::ModuleNotLoaded(_) => return None,
    })
}

impl Signature {
    /// Those of a run's symptoms, with causes before their consequences.
    pub fn of_run(symptoms: &[Symptom], nodes: &[NodeSpec], waits: Settle) -> Vec<Signature> {
        let mut all: Vec<Signature> = Vec::new();
        for symptom in symptoms {
            let Some((class, title)) = classify(symptom, nodes, waits) else { continue };
            let mut frames = symptom.frames.clone();
            frames.retain(|frame| frame.module.is_some());
            // A report names its place in its heading, and again with its registers.
            frames.dedup();
            let is_exact = matches!(
                class,
                SignatureClass::Warning | SignatureClass::Stuck | SignatureClass::LongWait
            );
            let mut functions = Vec::from_iter(frames.iter().map(|frame| frame.function.clone()));
            functions.truncate(DEPTH);
            if class == SignatureClass::Leak {
                functions = allocators(&symptom.frames);
            }
            let offset = frames.first().filter(|_| is_exact).map(|frame| frame.offset);
            let signature = Signature { node: symptom.node, class, title, functions, offset };
            if !all.iter().any(|other| other.node == signature.node && other.is(&signature)) {
                all.push(signature);
            }
        }
        // The hung task detector also reports a wait that never ends.
        let stuck =
            Vec::from_iter(all.iter().filter(|one| one.class == SignatureClass::Stuck).cloned());
        all.retain(|one| {
            one.class != SignatureClass::LongWait
                || !stuck.iter().any(|other| other.has_place_of(one))
        });
        // Newer kernels add warnings to the report of a damaged object. They name whoever came upon it, who is not to blame.
        let is_of_slab = |one: &Signature| {
            one.title.contains("mm/slub.c") || one.title.contains("Slab disabled")
        };
        let damaged = Vec::from_iter(
            all.iter().filter(|one| one.title.ends_with("Object corrupt")).map(|one| one.node),
        );
        all.retain(|one| !is_of_slab(one) || !damaged.contains(&one.node));
        all.sort_by_key(Signature::rank);
        all
    }

    /// The kernel's reports keep the order in which they came.
    fn rank(&self) -> (u8, Option<usize>) {
        let rank = match self.class {
            SignatureClass::Oops
            | SignatureClass::Timer
            | SignatureClass::BadAccess
            | SignatureClass::Warning => 0,
            SignatureClass::Stuck | SignatureClass::LongWait | SignatureClass::Spin => 1,
            SignatureClass::Violation | SignatureClass::WrongAnswer | SignatureClass::Other => 2,
            SignatureClass::Unload => 3,
            SignatureClass::Left => 4,
            SignatureClass::Leak => 5,
        };
        (rank, self.turn_among_waiters())
    }

    fn has_place_of(&self, other: &Signature) -> bool {
        (self.functions.first(), self.offset) == (other.functions.first(), other.offset)
    }

    /// Whether `other` is the same symptom, on whichever node.
    pub fn is(&self, other: &Signature) -> bool {
        // What a bad pointer leads to is chance, and so is the place at which a loop is caught.
        let is_access =
            |one: &Signature| matches!(one.class, SignatureClass::Oops | SignatureClass::BadAccess);
        if is_access(self) && is_access(other) && !self.functions.is_empty() {
            return self.has_place_of(other);
        }
        if (self.class, other.class) == (SignatureClass::Spin, SignatureClass::Spin) {
            return self.functions.last() == other.functions.last();
        }
        (self.class, &self.title, self.offset) == (other.class, &other.title, other.offset)
    }

    /// Whether it is the symptom that `sign` tells of.
    pub fn is_a(&self, sign: &Sign) -> bool {
        // Another kernel may have moved the body of `name` into `_name`.
        let outer = match &self.functions[..] {
            [body, name, ..] if body.trim_start_matches('_') == name => &self.functions[1..],
            all => all,
        };
        matches!(sign, Sign::Symptom { classes, functions, title }
            if classes.contains(&self.class)
                && (self.functions.starts_with(functions) || outer.starts_with(functions))
                && self.title.contains(title))
    }

    /// What it has in common with the same symptom in another build of its module, whose paths and offsets differ.
    pub fn gist(&self) -> String {
        let class =
            if self.class == SignatureClass::BadAccess { SignatureClass::Oops } else { self.class };
        format!("{class:?} {}", self.functions.first().unwrap_or(&self.title))
    }

    /// Whether it is more than comes of any task's death: a wait or a warning of a driver's own.
    pub fn speaks_for_itself(&self) -> bool {
        matches!(self.class, SignatureClass::Stuck | SignatureClass::Warning)
            && !self.waits_for_others()
    }

    /// Whether a task has died, so that what its kernel does afterwards proves nothing.
    pub fn is_fatal(&self) -> bool {
        matches!(self.class, SignatureClass::Oops | SignatureClass::Timer)
    }

    /// Whether a task does not go on, so that what it has is never freed.
    pub fn blocks(&self) -> bool {
        matches!(
            self.class,
            SignatureClass::Stuck | SignatureClass::LongWait | SignatureClass::Spin
        )
    }

    /// If it is a task that waits for others, its place in their row. One that is in no module comes last.
    fn turn_among_waiters(&self) -> Option<usize> {
        match self.functions.first() {
            _ if !matches!(self.class, SignatureClass::Stuck | SignatureClass::LongWait) => None,
            Some(first) => WAITING_FOR_OTHERS.iter().position(|waiter| waiter == first),
            None => Some(WAITING_FOR_OTHERS.len()),
        }
    }

    /// Whether it comes with any task that does not go on, wherever that is.
    pub fn waits_for_others(&self) -> bool {
        self.turn_among_waiters().is_some()
            || matches!(self.class, SignatureClass::Unload | SignatureClass::Left)
    }

    /// For leaked memory, a pattern for its reports.
    pub fn leak_pattern(&self) -> Option<Regex> {
        let frames = self.functions.iter().map(|name| format!(".* {}[.+]", regex::escape(name)));
        let pattern = format!("(?s)unreferenced object{}", String::from_iter(frames));
        Regex::new(&pattern)
            .ok()
            .filter(|_| self.class == SignatureClass::Leak && !self.functions.is_empty())
    }

    /// In words, with its node.
    pub fn text(&self, nodes: &[NodeSpec]) -> String {
        match self.node {
            Some(node) => format!("{}: {}", nodes[node].name, self.title),
            None => self.title.clone(),
        }
    }
}

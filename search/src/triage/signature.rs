//! Which symptoms are a defect's, and the signature by which two of them are the same.

use qemu::kernel_log::{self, KernelReport};
use qemu::session::BreakdownCause;
use regex::Regex;
use runner::judge::{StackFrame, Symptom, SymptomKind};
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

/// What has gone wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum SignatureClass {
    Oops,
    /// The oops of a timer whose module has gone.
    Timer,
    /// A sanitizer's report.
    BadAccess,
    Warning,
    /// A task has not gone on for as long as it was watched.
    Stuck,
    /// A task has gone on, but later than any sound driver lets it.
    LongWait,
    /// A task or a whole guest runs without end.
    Spin,
    Violation,
    /// The unload has failed, or has not ended.
    Unload,
    /// The card still holds something.
    Left,
    /// Memory has leaked, which disturbs nothing else in its run.
    Leak,
    Other,
}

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
fn classify(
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
        SymptomKind::Forbidden { text, pattern, .. } => {
            (SignatureClass::Other, format!("`expect.no-{}`: `{pattern}` matches", text.key()))
        }
        SymptomKind::Taint { .. }
        | SymptomKind::FurtherReports(_)
        | SymptomKind::Unchecked { .. } => (SignatureClass::Other, general(&symptom.what(nodes))),
        SymptomKind::UnloadStuck { .. }
        | SymptomKind::TimeOut(..)
        | SymptomKind::Interrupted
        | SymptomKind::Fault(_) => {
            return None;
        }
        // The added faults may keep a script from what it would have done, and a guest from coming up again.
        SymptomKind::Exit { .. } | SymptomKind::ShellExit(_) | SymptomKind::Missing { .. } => {
            return None;
        }
        SymptomKind::MissingHang(_)
        | SymptomKind::MissingViolation(_)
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
            SignatureClass::Violation | SignatureClass::Other => 2,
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

#[cfg(test)]
pub mod tests {
    use super::*;
    use crate::case::{Case, task};
    use qemu::session::Task;

    pub fn signatures(case: &Case, waits: Settle) -> Vec<Signature> {
        Signature::of_run(&case.judge().symptoms, &case.scenario.topology.spec.nodes, waits)
    }

    fn titles(case: &Case, waits: Settle) -> Vec<String> {
        signatures(case, waits).into_iter().map(|signature| signature.title).collect()
    }

    pub fn warning(process: u32, caller: &str) -> String {
        format!(
            "------------[ cut here ]------------\n\
             WARNING: CPU: 0 PID: {process} at lib/refcount.c:28 refcount_warn_saturate+0xba/0x110\n\
             Call Trace:\n <TASK>\n ? guess+0x1/0x2 [other]\n {caller}+0x12/0x900 [driver]\n </TASK>\n\
             ---[ end trace 0000000000000000 ]---\n"
        )
    }

    pub fn oops(heading: &str, address: &str) -> String {
        format!(
            "{heading}\nOops: 0000 [#1] SMP\nRIP: 0010:{address}\nCall Trace:\n ? call_timer_fn+0x28/0x120\n\
             Modules linked in: ib_core [last unloaded: driver]\n---[ end trace 0 ]---\n"
        )
    }

    #[test]
    fn a_timer_that_calls_an_unloaded_module_has_one_signature_on_every_kernel() {
        for heading in ["", "BUG: unable to handle page fault for address: 1"] {
            let title =
                |address| titles(&Case::new("").log(&oops(heading, address)), Settle::Short);
            assert_eq!(title("0xffffffffc04df451"), ["a timer outlives its module"]);
            assert_ne!(title("memcpy+0x1/0x2"), ["a timer outlives its module"]);
        }
    }

    #[test]
    fn an_oops_goes_by_its_function_wherever_its_pointer_has_led() {
        let of = |heading, address| {
            signatures(&Case::new("").log(&oops(heading, address)), Settle::Short).remove(0)
        };
        let null = of("BUG: kernel NULL pointer dereference, address: 8", "f+0x1/0x9 [driver]");
        assert!(null.is(&of("", "f+0x5/0x9 [driver]")) && !null.is(&of("", "g+0x1/0x9 [driver]")));
    }

    #[test]
    fn a_leak_goes_by_two_functions_and_its_pattern_excuses_no_other() {
        let leak = |caller: &str| {
            Case::new("").log(&format!(
                "kmemleak: unreferenced object 0xffff8880 (size 32):\nkmemleak:   backtrace (crc 0):\n\
                 kmemleak:     kmalloc+0x1/0x2\nkmemleak:     table.isra.0+0x1/0x2 [driver]\n\
                 kmemleak:     {caller}+0x1/0x2 [driver]\nkmemleak:     probe+0x1/0x2 [driver]\n"
            ))
        };
        let signature = signatures(&leak("open"), Settle::Short).remove(0);
        assert_eq!(signature.title, "leak: memory from table in open");
        let is_excused = |caller| {
            let mut case = leak(caller);
            let expect = &mut case.scenario.expectations[signature.node.unwrap()];
            expect.known_reports.extend(signature.leak_pattern());
            case.judge().symptoms.is_empty()
        };
        assert_eq!(["open", "reopen", "opened"].map(is_excused), [true, false, false]);
    }

    #[test]
    fn a_warning_goes_by_its_caller_and_hides_no_later_one() {
        let text =
            [warning(12, "abort.cold"), warning(345, "abort"), warning(12, "close")].concat();
        let found = titles(&Case::new("").log(&text), Settle::Short);
        assert!(found[0].ends_with("refcount_warn_saturate in abort [driver]"), "{found:?}");
        assert!(found[1].ends_with(" in close [driver]") && found.len() == 2, "{found:?}");
        let excused = Case::new("expect.kernel-log = 'abort'").log(&text);
        assert_eq!(titles(&excused, Settle::Short), found[1..]);
    }

    #[test]
    fn a_wait_that_ends_is_not_one_that_never_does() {
        let mut case = Case::new("");
        case.guest().stuck =
            vec![task(&["msleep", "f [m]"]), Task { has_gone_on: true, ..task(&["g [m]"]) }];
        assert_eq!(titles(&case, Settle::Long), ["stuck in f [m]", "a wait of minutes in g [m]"]);
        assert_eq!(titles(&case, Settle::Short), ["stuck in f [m]"]);
    }

    #[test]
    fn all_that_fails_any_run_has_a_signature_and_a_clean_error_has_none() {
        let mut case = Case::new("expect.no-output = 'CORRUPT'\nexpect.output = 'done'");
        (case.guest().tainted, case.guest().output) = (Some(512), "CORRUPT".into());
        case.guest().exit = Some(qemu::session::Exit::Status(1));
        let found = titles(&case, Settle::Short);
        assert!(
            found.len() == 2 && found[0].contains("taint") && found[1].contains("CORRUPT"),
            "{found:?}"
        );
    }
}

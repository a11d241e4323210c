//! What counts as a defect, and the signature by which two are the same.

use crate::verdict::excuse;
use qemu::kernel_log::Report;
use qemu::session::{Ending, NodeOutcome, Session, Task, Unload};
use regex::Regex;
use scenario::Expectations;
use std::sync::LazyLock;

/// Frames at the top of every sleeping task's stack.
const SLEEPING: [&str; 6] =
    ["schedule", "wait_for_co", "msleep", "mutex_lock", "__flush_work", "down"];
const STUCK: &str = "stuck in ";
const LEAKED: &str = "leak: memory from ";
const CALLED_BY: &str = " in ";
/// How many of a module's functions tell one leak from another, and how many of the kernel's, whose first are its allocator.
const LEAK_DEPTH: (usize, usize) = (2, 5);

/// Whether a signature is that of a stuck task.
pub fn is_stuck(signature: &str) -> bool {
    signature.split_once(": ").is_some_and(|(_, what)| what.starts_with(STUCK))
}

/// Whether a signature is that of leaked memory, which disturbs nothing else in its run.
pub fn is_leaked_memory(signature: &str) -> bool {
    signature.split_once(": ").is_some_and(|(_, what)| what.starts_with(LEAKED))
}

/// Without what differs from run to run: numbers, addresses, offsets and the name of the task.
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

/// The first frame that is a module's. One of the kernel's own says little of whose fault it is.
fn first_of_a_module(stack: &[String]) -> Option<&str> {
    static OF_A_MODULE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"[\w.]+\+0x\S+ \[\w+\]").expect("it is well formed"));
    stack.iter().find_map(|frame| Some(OF_A_MODULE.find(frame)?.as_str()))
}

/// By where it was allocated.
fn of_leak(report: &Report) -> String {
    let frames = report.frames();
    let mut telling: Vec<_> = frames.iter().filter(|frame| frame.contains(" [")).collect();
    telling.truncate(LEAK_DEPTH.0);
    if telling.is_empty() {
        telling.extend(frames.iter().take(LEAK_DEPTH.1));
    }
    let functions =
        telling.iter().filter_map(|frame| frame.split(['+', '.']).next()?.rsplit(' ').next());
    format!("{LEAKED}{}", Vec::from_iter(functions).join(CALLED_BY))
}

/// For a signature of leaked memory, its node and a pattern for its reports.
pub fn leak_pattern(signature: &str) -> Option<(&str, Regex)> {
    let (node, what) = signature.split_once(": ")?;
    let functions = what.strip_prefix(LEAKED)?.split(CALLED_BY);
    let frames = functions.map(|function| format!(".* {}[.+]", regex::escape(function)));
    Some((node, Regex::new(&format!("(?s)unreferenced object{}", String::from_iter(frames))).ok()?))
}

fn of_report(report: &Report) -> String {
    if report.is_leak() && !report.frames().is_empty() {
        return of_leak(report);
    }
    let heading = general(report.heading());
    match first_of_a_module(&report.frames()).map(general) {
        Some(place) if heading.contains(&place) => heading,
        Some(place) => format!("{heading} in {place}"),
        // Its code has gone, and with it the name of the function.
        None if is_timer_without_code(&report.text()) => "a timer outlives its module".into(),
        None => heading,
    }
}

fn is_timer_without_code(report: &str) -> bool {
    report.contains("RIP: 0010:0xffff") && report.contains("call_timer_fn+")
}

fn place_of(task: &Task) -> String {
    let is_awake = |frame: &&str| !SLEEPING.iter().any(|name| frame.contains(name));
    let awake = task.stack.iter().map(String::as_str).find(is_awake);
    first_of_a_module(&task.stack).or(awake).map_or("the kernel".into(), general)
}

/// What a guest's kernel has shown. The flag is set if all else is a consequence.
fn of_kernel(node: &NodeOutcome, expect: &Expectations) -> (Vec<String>, bool) {
    let mut found = Vec::new();
    // A task that is hung is found by its stack.
    for report in node.kernel_log.reports.iter().filter(|report| !report.is_hung_task) {
        if excuse(expect, report).is_none() {
            found.push(of_report(report));
        }
        if report.is_fatal || report.is_oops() {
            return (found, true);
        }
    }
    let is_expected = |task: &&Task| {
        expect.hang.as_ref().is_some_and(|hang| hang.is_match(&task.stack.join("\n")))
    };
    let stuck = node.stuck.iter().filter(|task| !is_expected(task));
    found.extend(stuck.map(|task| format!("{STUCK}{}", place_of(task))));
    (found, !node.stuck.is_empty())
}

/// What the audit has found, if no fault has kept the driver from its card.
fn of_audit(session: &mut Session, index: usize) -> Vec<String> {
    let Some(unload) = session.nodes[index].unload.clone() else { return Vec::new() };
    if session.live.world.hindrance(index).is_some() {
        return Vec::new();
    }
    let mut found = Vec::new();
    match &unload {
        Unload::Failed(why) => found.push(format!("the unload fails: {}", general(why))),
        Unload::Stuck(_) => found.push(format!("{STUCK}the unload")),
        Unload::Done | Unload::HeldBy(_) | Unload::TasksStuck => {}
    }
    for left in session.live.world.snapshot(index).allocations {
        if left.ended || unload == Unload::Done {
            found.push(format!(
                "leak: the card keeps a {} of `{}`",
                general(&left.what),
                left.made_by
            ));
        }
    }
    found
}

/// The signatures of a finished run, with causes before their consequences. A clean error or a
/// time-out is none, and neither is what the scenario expects.
pub fn find(session: &mut Session, ending: &Ending, expectations: &[Expectations]) -> Vec<String> {
    let mut all = Vec::new();
    let mut has_died = false;
    for (index, expect) in expectations.iter().enumerate() {
        let (mut found, explains_the_rest) = of_kernel(&session.nodes[index], expect);
        has_died |= session.nodes[index].kernel_log.fatal_report().is_some();
        let violations = session.live.world.violations().iter();
        let mut own =
            violations.filter(|each| each.node == index && !expect.violations.contains(&each.kind));
        found.extend(
            own.next().map(|first| format!("{}: {}", first.kind.name(), general(&first.text))),
        );
        let expects_leak = expect.violations.contains(&firmware::gate::ViolationKind::Leak);
        if *ending == Ending::Finished && !explains_the_rest && !expects_leak {
            found.extend(of_audit(session, index));
        }
        for what in found {
            let signature = format!("{}: {what}", session.live.world.spec().nodes[index].name);
            if !all.contains(&signature) {
                all.push(signature);
            }
        }
    }
    if let Ending::Broken(why) = ending
        && !has_died
        && all.is_empty()
    {
        let processor = session.nodes.iter().flat_map(|node| &node.doing).next();
        all.push(match processor {
            Some(task) => format!("a guest hangs in {}", place_of(task)),
            None => general(why.lines().next().unwrap_or_default()),
        });
    }
    all
}

#[cfg(test)]
mod tests {
    use super::*;
    use qemu::kernel_log::KernelLog;

    fn warning(process: u32, caller: &str) -> String {
        format!(
            "------------[ cut here ]------------\n\
             WARNING: CPU: 0 PID: {process} at lib/refcount.c:28 refcount_warn_saturate+0xba/0x110\n\
             Call Trace:\n <TASK>\n ? guess+0x1/0x2 [other]\n {caller}+0x{process}/0x900 [driver]\n </TASK>\n\
             ---[ end trace 0000000000000000 ]---\n"
        )
    }

    #[test]
    fn a_timer_that_calls_an_unloaded_module_has_one_signature_on_every_kernel() {
        let signature = |heading: &str, address: &str| {
            let text = format!(
                "{heading}\nRIP: 0010:{address}\nCall Trace:\n ? call_timer_fn+0x28/0x120\n\
                 Modules linked in: ib_core [last unloaded: driver]\n---[ end trace 0 ]---\n"
            );
            of_report(&KernelLog::from_iter(text.lines()).reports[0])
        };
        for heading in
            ["Oops: int3: 0000 [#1] SMP", "BUG: unable to handle page fault for address: 1"]
        {
            assert_eq!(signature(heading, "0xffffffffc04df451"), "a timer outlives its module");
            assert_ne!(signature(heading, "memcpy+0x1/0x2"), "a timer outlives its module");
        }
    }

    #[test]
    fn a_leak_goes_by_two_functions_and_its_pattern_excuses_no_other() {
        let leak = |caller: &str| {
            let text = format!(
                "kmemleak: unreferenced object 0xffff8880 (size 32):\nkmemleak:   backtrace (crc 0):\n\
                 kmemleak:     kmalloc+0x1/0x2\nkmemleak:     table.isra.0+0x1/0x2 [driver]\n\
                 kmemleak:     {caller}+0x1/0x2 [driver]\nkmemleak:     probe+0x1/0x2 [driver]\n"
            );
            KernelLog::from_iter(text.lines()).reports.remove(0)
        };
        let signature = format!("guest: {}", of_report(&leak("open")));
        assert_eq!(signature, "guest: leak: memory from table in open");
        let (node, pattern) = leak_pattern(&signature).unwrap();
        let expect = Expectations { known_reports: vec![pattern], ..Default::default() };
        let is_excused = |caller| excuse(&expect, &leak(caller)).is_some();
        assert_eq!(
            (node, ["open", "reopen", "opened"].map(is_excused)),
            ("guest", [true, false, false])
        );
        assert!(leak_pattern("guest: leak: the card keeps a tid of `command.open`").is_none());
    }

    #[test]
    fn a_warning_goes_by_its_caller_and_hides_no_later_one() {
        let text =
            [warning(12, "abort.cold"), warning(345, "abort"), warning(12, "close")].concat();
        let node =
            NodeOutcome { kernel_log: KernelLog::from_iter(text.lines()), ..Default::default() };
        let (found, _) = of_kernel(&node, &Expectations::default());
        assert_eq!(found[0], found[1]);
        assert!(found[1].ends_with("refcount_warn_saturate in abort [driver]"), "{found:?}");
        assert!(found[2].ends_with(" in close [driver]"), "{found:?}");
        let expect =
            Expectations { kernel_log: vec![Regex::new("abort").unwrap()], ..Default::default() };
        assert_eq!(of_kernel(&node, &expect).0, found[2..]);
    }
}

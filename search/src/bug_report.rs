//! A finding as a report to the driver's maintainer.

use crate::mutate::TIMER;
use crate::triage::finding::{Finding, Listing};
use crate::trial::Trial;
use firmware::gate::Value;
use firmware::intervention::Intervention;
use humantime::format_duration;
use runner::repeat::shell_word;
use runner::report::text::{one_line, printable};
use runner::verdict::RunReport;
use scenario::Scenario;
use setup::Setup;
use sim::NodeSpec;
use sim::faults::{Action, Assignments, FaultSpec, Order};
use std::path::Path;

/// What `run` needs beside a finding's scenario, each flag behind a space.
pub fn flags(scenario: &Scenario, setup: &Setup) -> String {
    let mut flags = String::new();
    let mut add = |flag: &str, path: &Path| {
        flags += &format!(" {flag} {}", shell_word(&path.to_string_lossy()))
    };
    for module in scenario.topology.guests.iter().take(1).flat_map(|guest| &guest.module_files) {
        add("--module", module);
    }
    setup.options.qemu.iter().for_each(|path| add("--qemu", path));
    setup.options.rootfs.iter().for_each(|path| add("--rootfs", path));
    flags
}

fn fields(assignments: &Assignments) -> String {
    let one = |(field, value): &(String, Value)| match value {
        Value::Number(number) => format!("{field} = {number}"),
        Value::Text(text) => format!("{field} = {text}"),
    };
    assignments.iter().map(one).collect::<Vec<_>>().join(", ")
}

fn deed(fault: &FaultSpec) -> String {
    let words = match &fault.action {
        Action::HoldFor(span) => return format!("the message is {} late", format_duration(*span)),
        Action::Edit(set) => return format!("the message has {}", fields(set)),
        Action::Truncate(bytes) => {
            return format!("only {bytes} bytes of it are sent, and nothing more");
        }
        Action::Raise { event, set } => {
            return format!("the card sends `{event}` with {}", fields(set));
        }
        Action::Refuse { error: Some(error) } => {
            return format!("the card refuses it with `{error}`");
        }
        Action::Guest(Order::FailAllocation(nth)) => {
            return format!("the driver's allocation number {nth} from there fails");
        }
        Action::Drop if fault.times.is_none() => "it is lost, as is each later one",
        Action::Drop => "it is lost",
        Action::Duplicate => "it comes twice",
        Action::Connection(Intervention::Mute) => {
            "the connection falls silent, though TCP still acknowledges"
        }
        Action::Connection(Intervention::Fin) => "the peer closes the connection",
        Action::Connection(Intervention::Rst) => "the peer resets the connection",
        Action::Connection(Intervention::Terminate(_)) => "the peer sends a Terminate",
        Action::Die => "that node dies",
        Action::LinkDown => "the cable is pulled",
        Action::LinkUp => "the cable is put back",
        Action::Stall => "the firmware pauses",
        Action::Resume => "the firmware goes on",
        Action::Fatal => "the firmware reports its death",
        Action::Vanish => "the card drops off the bus",
        Action::Unplug => "the card is removed through sysfs",
        Action::Guest(Order::Reset) => "the card is reset through sysfs",
        Action::Guest(Order::Kill) => "the programs that use the card get SIGKILL",
        Action::Guest(Order::Stop) => "the programs that use the card get SIGSTOP",
        Action::Guest(Order::Continue) => "the stopped programs get SIGCONT",
        other => return format!("the fault `{}` happens", other.name()),
    };
    words.into()
}

/// What a trial does, a sentence for each mutation.
fn triggers(trial: &Trial, nodes: &[NodeSpec]) -> Vec<String> {
    let mut sentences = Vec::new();
    for mutation in &trial.mutations {
        let mut faults: Vec<_> = mutation.faults.iter().collect();
        faults.sort_by_key(|fault| fault.delay);
        let timed = |fault: &&FaultSpec| match fault.delay {
            None => deed(fault),
            Some(delay) if delay.is_zero() => format!("right behind it {}", deed(fault)),
            Some(delay) => format!("{} later {}", format_duration(delay), deed(fault)),
        };
        let at = faults[0];
        let which = if at.matches.is_empty() {
            String::new()
        } else {
            format!(" with {}", fields(&at.matches))
        };
        let deeds = faults.iter().map(timed).collect::<Vec<_>>().join(", and ");
        sentences.push(format!(
            "At `{}` number {}{which} of node `{}`, {deeds}.",
            at.on, at.nth, nodes[at.node].name
        ));
    }
    if sentences.is_empty() {
        sentences.push("The scenario needs no further fault.".into());
    }
    sentences
}

fn indented<'a>(lines: impl IntoIterator<Item = &'a str>) -> String {
    lines.into_iter().map(|line| format!("  {line}").trim_end().to_owned() + "\n").collect()
}

/// The kernels' reports, and the stacks of their stuck tasks.
fn evidence(report: &RunReport) -> String {
    let mut text = String::new();
    for node in &report.nodes {
        for lines in &node.reports {
            text += &format!("\nThe kernel of `{}` reports:\n\n", node.name);
            text += &indented(lines.iter().map(String::as_str));
        }
        for task in node.stuck.iter().chain(node.doing.iter().filter(|task| task.state == 'R')) {
            let state = if task.state == 'R' { "is running" } else { "cannot be killed" };
            text += &format!("\nIn `{}`, the task {} {state}:\n\n", node.name, task.name);
            text += &indented(task.stack.iter().map(String::as_str));
        }
    }
    text
}

/// `text` is that of the finding's scenario, and `report` tells of a run of it.
pub fn write(
    finding: &Finding,
    listing: &Listing,
    scenario: &Scenario,
    text: &str,
    flags: &str,
    report: &RunReport,
) -> String {
    let nodes = &scenario.topology.spec.nodes;
    let mut bug_report = format!("Subject: [BUG] {}\n\n", one_line(&finding.signature.title));
    if let Some(name) = &finding.known {
        bug_report +=
            &format!("This looks like the known defect that `rnicsim run {name}` shows.\n\n");
    }
    bug_report += &format!(
        "It was found with rnicsim {}, on emulated hardware:\n\n",
        report.versions.rnicsim
    );
    for (spec, node) in nodes.iter().zip(&report.nodes) {
        let Some(kernel) = &node.kernel else { continue };
        let card = spec.model().map_or("virtio-net", |model| model.about);
        bug_report += &format!("  `{}`: Linux {kernel}; {card}\n", node.name);
    }
    bug_report += "\nWhat brings it about:\n\n";
    bug_report += &indented(triggers(&finding.first.trial, nodes).iter().map(String::as_str));
    bug_report += &format!(
        "\nThe driver's and the card's time-outs are lowered to {} s. In the end the\n\
         programs are killed, and the driver is unloaded.\n\nWhat goes wrong:\n\n",
        TIMER.as_secs()
    );
    bug_report += &indented(report.reasons.iter().flat_map(|reason| reason.lines()));
    bug_report += &evidence(report);
    let file = finding.first.file.as_deref().unwrap_or_default();
    bug_report += &format!(
        "\nIt came in {} of {} further runs. To see it, save what follows as {file}, and run\n\n  {} run {file}{flags}\n\n",
        listing.reproduced,
        listing.of,
        runner::terminal::program()
    );
    printable(&(bug_report + text))
}

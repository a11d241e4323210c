//! A finding as a report to the driver's maintainer. It has no path of this machine's.

mod cause;
#[cfg(test)]
mod tests;

use crate::triage::finding::{Finding, Listing};
use cause::Need;
use humantime::format_duration;
use runner::repeat::shell_word;
use runner::report::text::{one_line, printable};
use runner::verdict::RunReport;
use scenario::Scenario;
use scenario::defect::SignatureClass;
use setup::Setup;
use sim::faults::Action;
use std::collections::BTreeSet;
use std::path::Path;

const FOR_SECURITY: &str = "A peer alone can crash or hang the kernel this way. Do not send this to a public list:\n\
    write to Linux's security contact first, security@kernel.org, as the kernel's\n\
    Documentation/process/security-bugs.rst says.\n\n";

/// What `run` needs beside a finding's scenario, each flag behind a space, with its path as `shown`.
pub fn flags(scenario: &Scenario, setup: &Setup, shown: fn(&Path) -> &Path) -> String {
    let mut flags = String::new();
    let mut add = |flag: &str, path: &Path| {
        flags += &format!(" {flag} {}", shell_word(&shown(path).to_string_lossy()))
    };
    for module in scenario.topology.guests.iter().take(1).flat_map(|guest| &guest.module_files) {
        add("--module", module);
    }
    setup.options.qemu.iter().for_each(|path| add("--qemu", path));
    setup.options.rootfs.iter().for_each(|path| add("--rootfs", path));
    flags
}

fn name_of(path: &Path) -> &Path {
    path.file_name().map_or(path, Path::new)
}

/// The scenario's text, as if each of its files were in the reader's folder.
fn portable(scenario: &Scenario) -> String {
    let mut text = scenario::write::whole(scenario);
    let mut paths = BTreeSet::new();
    for guest in &scenario.topology.guests {
        let files = guest.files.iter().map(|file| &file.1);
        let own = guest.programs.iter().chain(files).chain(&guest.image).cloned();
        paths.extend(
            own.chain([guest.base.join(&guest.kernel)])
                .filter(|path| path.exists())
                .flat_map(std::path::absolute),
        );
    }
    // A folder's path is the start of its files' paths.
    for path in paths.iter().rev() {
        text = text.replace(&*path.to_string_lossy(), &format!("./{}", name_of(path).display()));
    }
    text
}

fn indented<'a>(lines: impl IntoIterator<Item = &'a str>) -> String {
    lines.into_iter().map(|line| format!("  {line}").trim_end().to_owned() + "\n").collect()
}

/// The kernels' reports, and the stacks of their stuck tasks.
fn evidence(report: &RunReport) -> String {
    let mut text = String::new();
    for node in &report.nodes {
        for lines in &node.reports {
            text += &format!("\nThe kernel of \"{}\" reports:\n\n", node.name);
            text += &indented(lines.iter().map(String::as_str));
        }
        for task in node.stuck.iter().chain(node.doing.iter().filter(|task| task.state == 'R')) {
            let state = match task.state {
                'R' => "is running",
                _ if task.has_gone_on => "sleeps uninterruptibly for a long time, and then goes on",
                _ => "sleeps uninterruptibly, and had not gone on when the test ended",
            };
            text += &format!("\nOn \"{}\", the task {} {state}:\n\n", node.name, task.name);
            text += &indented(task.stack.iter().map(String::as_str));
        }
    }
    text
}

/// The machines, with all that is unusual about them.
fn machines(scenario: &Scenario, report: &RunReport) -> String {
    let mut lines = Vec::new();
    for guest in &scenario.topology.guests {
        let kernel = report.nodes.get(guest.node().0).and_then(|node| node.kernel.as_deref());
        lines.push(format!("\"{}\": Linux {}", guest.name, kernel.unwrap_or_default()));
        for card in &guest.cards {
            lines.push(format!("  {}", card.nic.model().map_or("virtio-net", |model| model.about)));
            let node = &scenario.topology.spec.nodes[card.node];
            let timers = node.model().into_iter().flat_map(|model| model.timers);
            if let Some(longest) = timers.filter_map(|&timer| node.timeouts[timer]).max() {
                lines.push(format!(
                    "  the card's own timers are at most {}",
                    format_duration(longest)
                ));
            }
        }
        lines.extend(
            guest
                .module_args
                .iter()
                .map(|(module, arguments)| format!("  {module} has {arguments}")),
        );
        lines.extend(
            (!guest.append.is_empty()).then(|| format!("  the command line has {}", guest.append)),
        );
    }
    indented(lines.iter().map(String::as_str))
}

/// One command of a shell that writes the scenario to `file`, and runs it.
fn command(scenario: &Scenario, file: &str, setup: &Setup) -> String {
    let (text, mut end) = (portable(scenario), String::from("END"));
    while text.lines().any(|line| line == end) {
        end.push('_');
    }
    let (program, flags) =
        (shell_word(runner::terminal::program()), flags(scenario, setup, name_of));
    format!("cat >{file} <<'{end}' && {program} run {file}{flags}\n{text}{end}\n")
}

/// `scenario` is the finding's, and `report` tells of a run of it.
pub fn write(
    finding: &Finding,
    listing: &Listing,
    scenario: &Scenario,
    setup: &Setup,
    report: &RunReport,
) -> String {
    let (spec, signature) = (&scenario.topology.spec, &finding.signature);
    let fired = spec.faults.iter().zip(&report.faults).filter(|(_, counts)| counts["fired"] != 0);
    let faults =
        Vec::from_iter(fired.map(|(fault, _)| fault).filter(|fault| fault.action != Action::Pass));
    let mut needs = BTreeSet::from_iter(faults.iter().map(|fault| Need::of(fault, &spec.nodes)));
    needs.extend(
        (finding.first.trial.program.is_some() && !needs.is_empty()).then_some(Need::Calls),
    );
    let is_grave =
        signature.is_fatal() || signature.blocks() || signature.class == SignatureClass::BadAccess;

    let mut text = format!("Subject: [BUG] {}\n\n", one_line(&signature.title));
    if is_grave && needs.iter().eq(&[Need::Peer]) {
        text += FOR_SECURITY;
    }
    if let Some(name) = &finding.known {
        text += &format!("This looks like the known defect that `rnicsim run {name}` shows.\n\n");
    }
    text += &format!(
        "It was found with rnicsim {}, on emulated hardware:\n\n",
        report.versions.rnicsim
    );
    text += &machines(scenario, report);
    text += &match &Vec::from_iter(needs.iter().map(|need| need.words()))[..] {
        [] => "\nIt needs nothing but the programs of the test below.\n".into(),
        [only] => format!("\nIt needs only {only}:\n\n"),
        all => format!("\nIt needs {}:\n\n", all.join(", and ")),
    };
    text += &indented(cause::sentences(&faults, &spec.nodes).iter().map(String::as_str));
    text += "\nIn the end the test kills its programs and unloads the driver, if it gets so far.\n\nWhat goes wrong:\n\n";
    text +=
        &indented([signature].into_iter().chain(&finding.also).map(|symptom| &symptom.title[..]));
    text += &evidence(report);
    text += &format!(
        "\nIt came in {} of {} further runs. This command repeats it:\n\n",
        listing.reproduced, listing.of
    );
    printable(
        &(text + &command(scenario, finding.first.file.as_deref().unwrap_or_default(), setup)),
    )
}

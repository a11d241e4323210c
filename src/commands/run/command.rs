//! The command that repeats a run.

use crate::cli::Run;
use runner::repeat::shell_word;
use scenario::{Clock, Scenario};
use setup::Setup;

/// The command that repeats one of the runs that `options` asked for.
pub fn command(scenario: &Scenario, options: &Run, setup: &Setup) -> String {
    let source = &scenario.source;
    let argument = if source.is_bundled { &source.name } else { &source.shown };
    let mut words =
        vec![shell_word(runner::terminal::program()), "run".into(), shell_word(argument)];
    let mut add = |flag: &str, value: &str| words.push(format!("{flag} {}", shell_word(value)));
    if scenario.topology.is_live() {
        add("--clock", Clock::Lockstep.name());
    }
    add("--seed", &scenario.topology.spec.seed.to_string());
    if let Some(card) = &options.card.card {
        add("--card", card);
    }
    if let Some(transport) = &options.card.transport {
        add("--transport", transport);
    }
    if let Some(kernel) = &options.guest.kernel {
        add("--kernel", kernel);
    }
    for module in &options.guest.modules {
        add("--module", &module.to_string_lossy());
    }
    for arguments in &options.guest.append {
        add("--append", arguments);
    }
    if let Some(bytes) = options.guest.memory {
        add("--memory", &format!("{}M", bytes >> 20));
    }
    if let Some(cpus) = options.guest.cpus {
        add("--cpus", &cpus.to_string());
    }
    for (flag, path) in [
        ("--qemu", &setup.options.qemu),
        ("--rootfs", &setup.options.rootfs),
        ("--locked", &setup.options.locked),
    ] {
        if let Some(path) = path {
            add(flag, &path.to_string_lossy());
        }
    }
    if options.audit {
        words.push("--audit".into());
    }
    if options.strict {
        words.push("--strict".into());
    }
    words.join(" ")
}

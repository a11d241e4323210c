//! The guests' command `verbs`, whose source is in `guest/verbs`.

use crate::guest::GuestSpec;
use crate::kernel::{Kernel, outside};
use crate::{Setup, compiler, digest, tree};
use error::{Context, Result};
use std::path::Path;

pub const NAME: &str = "verbs";
/// The same, through the kernel's verbs.
pub const KERNEL_NAME: &str = "kernel-verbs";
/// Where a guest has the module of that.
pub const MODULE_PATH: &str = "rnicsim/kernel_verbs.ko";

macro_rules! sources {
    ($($name:literal),*) => { &[$(($name, include_str!(concat!("../../guest/verbs/", $name)))),*] };
}

type Sources = &'static [(&'static str, &'static str)];

const MAIN: &str = "main.c";
const COMMON: Sources = sources![
    "main.c",
    "addresses.c",
    "by_hand.c",
    "completions.c",
    "connections.c",
    "device.c",
    "events.c",
    "failure.c",
    "finish.c",
    "lock.c",
    "management.c",
    "multicast.c",
    "pattern.c",
    "posted.c",
    "requests.c",
    "resources.c",
    "rules.c",
    "script.c",
    "teardown.c",
    "threads.c",
    "values.c",
    "verbs.h",
    "waits.c"
];
const USER_SIDE: Sources = sources!["user_side.c"];
const KERNEL_SIDE: Sources = sources!["kernel_side.c", "module/abi.h"];
const MODULE: Sources = sources![
    "module/Kbuild",
    "module/abi.h",
    "module/connections.c",
    "module/main.c",
    "module/module.h",
    "module/queues.c"
];
const FLAGS: [&str; 4] = ["-D_GNU_SOURCE", "-O1", "-s", "-Werror"];
/// A larger file is no script.
const MAX_SCRIPT: u64 = 1 << 20;

/// Whether a script of the guest's names the `command`. No other guest waits for a compiler.
pub fn is_used(command: &str, guest: &GuestSpec) -> bool {
    let mut files = guest.programs.clone();
    for (_, path) in &guest.files {
        files.push(path.clone());
        files.extend(tree::walk(path).iter().map(|inside| path.join(inside)));
    }
    is_named_in(command, &guest.run)
        || files.iter().filter_map(|file| script(file)).any(|text| is_named_in(command, &text))
}

/// The text of a file that is a script, by its first line or its name.
fn script(file: &Path) -> Option<String> {
    file.metadata().ok().filter(|found| found.is_file() && found.len() <= MAX_SCRIPT)?;
    let text = String::from_utf8_lossy(&std::fs::read(file).ok()?).into_owned();
    (text.starts_with("#!") || file.extension().is_some_and(|end| end == "sh")).then_some(text)
}

fn is_named_in(command: &str, script: &str) -> bool {
    script.split(|c: char| !c.is_alphanumeric() && !"-_.".contains(c)).any(|word| word == command)
}

/// `command` is one of the two names.
pub fn program(setup: &Setup, command: &str) -> Result<Vec<u8>> {
    let files = [COMMON, if command == NAME { USER_SIDE } else { KERNEL_SIDE }].concat();
    let source = digest::short(files.iter().map(|(_, text)| text).chain(&FLAGS));
    let name = format!("{command}_{source}{}", compiler::choose(setup)?.digest());
    let entry = setup.cache.ensure_slow(
        &name,
        &format!("building the command `{command}`"),
        |entry, _| {
            let mut flags = FLAGS.to_vec();
            for &(file, text) in &files {
                tree::write(&entry.join(file), text)?;
                flags.extend((file != MAIN && file.ends_with(".c")).then_some(file));
            }
            tree::write(&entry.join(command), compiler::compile(setup, &entry.join(MAIN), &flags)?)
        },
    )?;
    tree::read(&entry.join(command))
}

/// The module of `kernel-verbs`, for `kernel`.
pub fn module(setup: &Setup, kernel: &Kernel) -> Result<Vec<u8>> {
    let name =
        format!("{KERNEL_NAME}-source_{}", digest::short(MODULE.iter().map(|(_, text)| text)));
    let source = setup.cache.ensure(&name, |entry| {
        MODULE.iter().try_for_each(|(file, text)| tree::write(&entry.join(file), text))
    })?;
    let built = outside::modules(setup, kernel, KERNEL_NAME, &source.join("module"))?;
    tree::read(
        built
            .first()
            .ok_or("its build has made none")
            .machine("make the module of `kernel-verbs`")?,
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_whole_word_names_it() {
        for script in ["verbs open", "x=$(verbs<<E", "a;/usr/local/bin/verbs", "# verbs"] {
            assert!(is_named_in(NAME, script), "{script}");
        }
        for script in ["verbs-first a", "ls /dev/infiniband/uverbs0", "pyverbs", "cc verbs.c"] {
            assert!(!is_named_in(NAME, script), "{script}");
        }
    }
}

//! The guests' command `verbs`, whose source is in `guest/verbs`.

use crate::guest::GuestSpec;
use crate::{Setup, compiler, digest, tree};
use error::Result;
use std::path::Path;

pub const NAME: &str = "verbs";

const MAIN: &str = "main.c";
const FILES: [(&str, &str); 12] = [
    (MAIN, include_str!("../../guest/verbs/main.c")),
    ("by_hand.c", include_str!("../../guest/verbs/by_hand.c")),
    ("completions.c", include_str!("../../guest/verbs/completions.c")),
    ("connections.c", include_str!("../../guest/verbs/connections.c")),
    ("failure.c", include_str!("../../guest/verbs/failure.c")),
    ("requests.c", include_str!("../../guest/verbs/requests.c")),
    ("resources.c", include_str!("../../guest/verbs/resources.c")),
    ("script.c", include_str!("../../guest/verbs/script.c")),
    ("teardown.c", include_str!("../../guest/verbs/teardown.c")),
    ("values.c", include_str!("../../guest/verbs/values.c")),
    ("verbs.h", include_str!("../../guest/verbs/verbs.h")),
    ("waits.c", include_str!("../../guest/verbs/waits.c")),
];
const FLAGS: [&str; 4] = ["-D_GNU_SOURCE", "-O1", "-s", "-Werror"];
/// A larger file is no script.
const MAX_SCRIPT: u64 = 1 << 20;

/// Whether a script of the guest's names the command. No other guest waits for a compiler.
pub fn is_used(guest: &GuestSpec) -> bool {
    let mut files = guest.programs.clone();
    for (_, path) in &guest.files {
        files.push(path.clone());
        files.extend(tree::walk(path).iter().map(|inside| path.join(inside)));
    }
    is_named_in(&guest.run) || files.iter().filter_map(|file| script(file)).any(|s| is_named_in(&s))
}

/// The text of a file that is a script, by its first line or its name.
fn script(file: &Path) -> Option<String> {
    file.metadata().ok().filter(|found| found.is_file() && found.len() <= MAX_SCRIPT)?;
    let text = String::from_utf8_lossy(&std::fs::read(file).ok()?).into_owned();
    (text.starts_with("#!") || file.extension().is_some_and(|end| end == "sh")).then_some(text)
}

fn is_named_in(script: &str) -> bool {
    script.split(|c: char| !c.is_alphanumeric() && !"-_.".contains(c)).any(|word| word == NAME)
}

pub fn program(setup: &Setup) -> Result<Vec<u8>> {
    let source = digest::short(FILES.iter().map(|(_, text)| text).chain(&FLAGS));
    let name = format!("verbs_{source}{}", compiler::choose(setup)?.digest());
    let entry = setup.cache.ensure_slow(&name, "building the command `verbs`", |entry, _| {
        let mut flags = FLAGS.to_vec();
        for (file, text) in FILES {
            tree::write(&entry.join(file), text)?;
            flags.extend((file != MAIN && file.ends_with(".c")).then_some(file));
        }
        tree::write(&entry.join(NAME), compiler::compile(setup, &entry.join(MAIN), &flags)?)
    })?;
    tree::read(&entry.join(NAME))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_whole_word_names_it() {
        for script in ["verbs open", "x=$(verbs<<E", "a;/usr/local/bin/verbs", "# verbs"] {
            assert!(is_named_in(script), "{script}");
        }
        for script in ["verbs-first a", "ls /dev/infiniband/uverbs0", "pyverbs", "cc verbs.c"] {
            assert!(!is_named_in(script), "{script}");
        }
    }
}

//! What a run leaves to be judged.

use serde::Serialize;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    Finished,
    TimedOut,
    Interrupted,
    /// A guest or its QEMU has failed, in the way that this says.
    Broken(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Status(i32),
    Killed,
}

#[derive(Clone, Debug, Serialize)]
pub struct Task {
    pub thread: u32,
    pub name: String,
    pub stack: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub struct NodeOutcome {
    pub kernel: Option<String>,
    pub accelerator: Option<&'static str>,
    pub output: Vec<u8>,
    pub console: String,
    pub exit: Option<Exit>,
    pub stuck: Vec<Task>,
    pub tainted: Option<u64>,
    /// What went wrong while the guest came up.
    pub problems: Vec<String>,
}

impl NodeOutcome {
    pub(super) fn forget_run(&mut self) {
        (self.output, self.console, self.exit, self.stuck) = Default::default();
    }
}

/// `NAME.ENDING`, with whatever is special in a file's name written as `%XX`.
pub fn file_name(name: &str, ending: &str) -> String {
    let escape = |(place, c): (usize, char)| match c {
        '.' | '-' if place == 0 => format!("%{:02X}", c as u32),
        _ if c.is_alphanumeric() || " ._-+,".contains(c) => c.to_string(),
        _ => c.to_string().bytes().map(|byte| format!("%{byte:02X}")).collect(),
    };
    name.chars()
        .enumerate()
        .map(escape)
        .chain((!ending.is_empty()).then(|| format!(".{ending}")))
        .collect()
}

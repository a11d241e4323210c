//! The lines that the agent says to the host.

use super::{VerbsRule, is_mark};
use std::time::Duration;

/// One line of the agent's.
#[derive(Debug, PartialEq, Eq)]
pub enum GuestMessage {
    /// It begins this command, to bring the guest up.
    Step(String),
    /// Something went wrong while the guest came up.
    Problem(String),
    /// What a fault's action has asked of it was not done.
    NotDone {
        action: String,
        why: String,
    },
    /// A part of the audit was not done, for this reason.
    NotAudited(String),
    LeaksScanned,
    /// A built-in module shows no such parameter.
    UnknownParameter(String),
    /// It has come this far, and waits for the host.
    Reached(Stage),
    /// It has taken what was in the shared buffer.
    Taken,
    Mark(String),
    /// Send this guest the mark `token` once its card listens on `port`.
    Await {
        token: String,
        port: u16,
    },
    /// Send this guest the module that has this name or alias.
    Need(String),
    /// So many bytes of what it collects are in the shared buffer. None ends them.
    Gave(usize),
    /// Something that it could not collect, and why.
    Uncollected(String),
    /// Its script asks for that.
    Reboot,
    PowerOff,
    /// It was to load this module, and has not.
    NotLoaded(String),
    Exit(i32),
    /// Why it is not ready for another round, if it is not.
    Rest(Option<String>),
    /// `verbs` has seen this rule broken, in this way.
    WrongAnswer(VerbsRule, String),
    /// This module has been unloaded, and is about to be loaded again.
    Reloading(String),
    Killed,
    /// A part of what the command with this number has written to its descriptor 1 or 2.
    Printed {
        command: u32,
        descriptor: u8,
        bytes: Vec<u8>,
    },
    /// That command has ended, and all that it printed has been sent.
    Done {
        command: u32,
        status: u8,
    },
    /// A thread, with its state as `/proc` has it. Its frames follow.
    Task {
        thread: u32,
        state: char,
        name: String,
    },
    /// How often that thread has gone to sleep.
    Sleeps(u64),
    /// That thread is one of the kernel's own.
    OfKernel,
    Frame(String),
    /// So many bytes wait in the socket of a connection that `siw` has accepted.
    Unread {
        port: u16,
        bytes: u64,
    },
    /// The end of a list of threads.
    Scanned {
        tainted: u64,
    },
    Section(Section),
    /// How long the driver's timers take.
    Timers(Duration),
    /// The end of the driver's unload, with what went wrong.
    Unloaded {
        error: Option<String>,
    },
}

/// How far a guest has come up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// Init runs, and has loaded no module.
    Booted,
    /// The card is up. The guest has no address, and has sent nothing.
    Loaded,
    /// It has its address, its script and its files.
    Ready,
}

/// Where a part of a module is loaded.
#[derive(Debug, PartialEq, Eq)]
pub struct Section {
    pub module: String,
    /// It has nothing that gdb would take for more than a name.
    pub name: String,
    pub address: u64,
}

impl Section {
    fn parse(text: &str) -> Option<Section> {
        let [module, name, address] = text.split(' ').collect::<Vec<_>>()[..] else { return None };
        let address = u64::from_str_radix(address, 16).ok()?;
        let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "._".contains(c));
        is_plain.then(|| Section { module: module.into(), name: name.into(), address })
    }
}

impl GuestMessage {
    /// `None` for a line that means nothing.
    pub fn parse(line: &str) -> Option<GuestMessage> {
        let (word, rest) = line.split_once(' ').unwrap_or((line, ""));
        Some(match word {
            "step" => GuestMessage::Step(rest.into()),
            "problem" => GuestMessage::Problem(rest.trim_end_matches([' ', ':']).into()),
            "unknown-parameter" => GuestMessage::UnknownParameter(rest.into()),
            "booted" => GuestMessage::Reached(Stage::Booted),
            "loaded" => GuestMessage::Reached(Stage::Loaded),
            "ready" => GuestMessage::Reached(Stage::Ready),
            "taken" => GuestMessage::Taken,
            "mark" if is_mark(rest) => GuestMessage::Mark(rest.into()),
            "await" => {
                let (token, port) = rest.split_once(' ')?;
                GuestMessage::Await { token: token.into(), port: port.parse().ok()? }
            }
            "need" => GuestMessage::Need(rest.into()),
            "gave" => GuestMessage::Gave(rest.parse().ok()?),
            "uncollected" => GuestMessage::Uncollected(rest.into()),
            "reboot" => GuestMessage::Reboot,
            "power-off" => GuestMessage::PowerOff,
            "not-loaded" => GuestMessage::NotLoaded(rest.into()),
            "sleeps" => GuestMessage::Sleeps(rest.parse().ok()?),
            "exit" => GuestMessage::Exit(rest.parse().ok()?),
            "not-done" => {
                let (action, why) = rest.split_once(' ')?;
                GuestMessage::NotDone { action: action.into(), why: why.into() }
            }
            "not-audited" => GuestMessage::NotAudited(rest.into()),
            "unread" => {
                let (port, bytes) = rest.split_once(' ')?;
                GuestMessage::Unread { port: port.parse().ok()?, bytes: bytes.parse().ok()? }
            }
            "rest" => GuestMessage::Rest((!rest.is_empty()).then(|| rest.into())),
            "wrong-answer" => {
                let (name, text) = rest.split_once(' ')?;
                let rule = VerbsRule::ALL.into_iter().find(|rule| rule.name() == name)?;
                GuestMessage::WrongAnswer(rule, text.into())
            }
            "reloading" => GuestMessage::Reloading(rest.into()),
            "of-kernel" => GuestMessage::OfKernel,
            "leaks-scanned" => GuestMessage::LeaksScanned,
            "printed" => {
                let mut words = rest.split(' ');
                GuestMessage::Printed {
                    command: words.next()?.parse().ok()?,
                    descriptor: words.next()?.parse().ok()?,
                    bytes: hex::decode(words.next()?).ok()?,
                }
            }
            "done" => {
                let (command, status) = rest.split_once(' ')?;
                GuestMessage::Done { command: command.parse().ok()?, status: status.parse().ok()? }
            }
            "killed" => GuestMessage::Killed,
            "task" => {
                let mut words = rest.splitn(3, ' ');
                GuestMessage::Task {
                    thread: words.next()?.parse().ok()?,
                    state: words.next()?.parse().ok()?,
                    name: words.next()?.trim_end().into(),
                }
            }
            // Without the address in front, which the kernel hides anyway.
            "frame" => {
                GuestMessage::Frame(rest.split_once("] ").map_or(rest, |(_, frame)| frame).into())
            }
            "scanned" => GuestMessage::Scanned { tainted: rest.parse().ok()? },
            "section" => GuestMessage::Section(Section::parse(rest)?),
            "timers" => GuestMessage::Timers(Duration::from_secs(rest.parse::<u32>().ok()?.into())),
            "unloaded" if rest.is_empty() => GuestMessage::Unloaded { error: None },
            "unloaded" => GuestMessage::Unloaded { error: Some(rest.into()) },
            _ => return None,
        })
    }
}

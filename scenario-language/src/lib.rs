//! The scenario language, and the bundled scenarios.
//!
//! A file is decoded (`text`), parsed (`tree`) and resolved to one of its `variants`. Then `keys`,
//! where every key is declared once, reads it into a [`Scenario`].
//!
//! This crate is a part of the `rnicsim` program and offers no interface to others.
#![doc(hidden)]

pub mod bundle;
pub mod defect;
pub mod faults;
mod find;
mod forms;
pub mod keys;
mod marks;
mod notes;
mod other_card;
mod patterns;
mod source;
mod table;
mod text;
mod tree;
pub mod units;
mod variants;
pub mod write;

pub use find::{Refused, as_one_error, load};

use error::Result;
use firmware::gate::ViolationKind;
use regex::Regex;
use serde_json::Value as Json;
use setup::agent::VerbsRule;
use setup::{GuestSpec, Setup};
use sim::{Models, NodeId, Spec};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

/// How large each recorded file may grow, unless a scenario says otherwise.
pub const DEFAULT_RECORD_LIMIT: u64 = 1 << 30;

/// The scenario language with one list of cards. Clones share its schema.
#[derive(Clone, Debug)]
pub struct Language {
    pub models: Models,
    /// What takes the place of each scenario's cards.
    other_card: Option<other_card::OtherCard>,
    schema: Arc<OnceLock<Json>>,
}

impl Language {
    pub fn new(models: Models) -> Language {
        Language { models, other_card: None, schema: Arc::default() }
    }

    /// The JSON schema. It describes the plain spelling; the reader takes more.
    pub fn schema(&self) -> &Json {
        self.schema.get_or_init(|| keys::schema(self))
    }
}

/// A scenario before it is parsed: a file, or one variant of a file.
#[derive(Clone, Debug)]
pub struct Source {
    pub name: String,
    /// How messages name it.
    pub shown: String,
    /// Its file, unless it is bundled or made up.
    pub path: Option<PathBuf>,
    /// Whether it is one of those inside `rnicsim`.
    pub is_bundled: bool,
    /// Whether it was asked for only as one of a bundled set.
    is_of_set: bool,
    /// How messages name its file.
    file: String,
    /// Where its relative paths start.
    base: PathBuf,
    text: Arc<str>,
    variant: Option<String>,
    pub language: Language,
}

/// A run, and what it must show.
#[derive(Clone)]
pub struct Scenario {
    pub source: Source,
    pub description: String,
    /// What says that its expectations are right.
    pub rule: String,
    pub timeout: Duration,
    pub settle: Duration,
    /// How often the scripts and the built-in clients run, one time after the other.
    pub rounds: u32,
    /// Whether the driver is unloaded after the scripts, and the card checked for what it holds.
    pub audit: bool,
    /// How large each recorded file may grow, if the run records.
    pub record: Option<u64>,
    pub topology: Topology,
    /// For each node.
    pub expectations: Vec<Expectations>,
    pub expected_trace: Vec<Regex>,
    pub defect: Option<defect::Defect>,
}

/// The nodes of a run: its world, and what is plugged into that from outside.
#[derive(Clone)]
pub struct Topology {
    pub spec: Spec,
    pub guests: Vec<GuestSpec>,
    /// Nodes that are ports on the host's TAP interfaces.
    pub taps: Vec<(NodeId, String)>,
    /// What its guests run by.
    pub clock: Clock,
}

/// Where the time of a run with guests comes from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Clock {
    /// The host's.
    #[default]
    Real,
    /// The guests' own instructions.
    Lockstep,
}

impl Clock {
    /// What `clock` takes.
    pub const ALL: [Clock; 2] = [Clock::Real, Clock::Lockstep];

    /// The word after `clock`.
    pub fn name(self) -> &'static str {
        match self {
            Clock::Real => "real",
            Clock::Lockstep => "lockstep",
        }
    }
}

/// What one node must show. The default asks for nothing.
#[derive(Clone, Default)]
pub struct Expectations {
    /// `None` is any.
    pub exit: Option<i32>,
    /// Whether the scenario wrote `exit`. A node that is killed meets only the default.
    pub exit_is_written: bool,
    pub output: Vec<Regex>,
    pub no_output: Vec<Regex>,
    pub kernel_log: Vec<Regex>,
    pub no_kernel_log: Vec<Regex>,
    /// Of the kernel's reports that may come, and need not.
    pub known_reports: Vec<Regex>,
    pub hang: Option<Regex>,
    pub violations: Vec<ViolationKind>,
    pub wrong_answers: Vec<VerbsRule>,
}

impl Topology {
    /// Whether its time must follow real time.
    pub fn is_live(&self) -> bool {
        !(self.guests.is_empty() && self.taps.is_empty())
    }

    /// The name of the clock that its run goes by.
    pub fn clock_name(&self) -> &'static str {
        if self.is_live() { self.clock.name() } else { "virtual" }
    }

    /// Whether its run comes out the same each time, given its seed.
    pub fn repeats(&self) -> bool {
        !self.is_live() || self.clock == Clock::Lockstep
    }
}

impl Scenario {
    /// One that is still to be read. The defaults are with the keys.
    fn blank(source: Source) -> Scenario {
        Scenario {
            source,
            description: String::new(),
            rule: String::new(),
            timeout: Duration::ZERO,
            settle: Duration::ZERO,
            rounds: 1,
            audit: false,
            record: None,
            topology: Topology {
                spec: Spec::new(vec![]),
                guests: vec![],
                taps: vec![],
                clock: Clock::Real,
            },
            expectations: Vec::new(),
            expected_trace: Vec::new(),
            defect: None,
        }
    }

    /// Whether any of its guests is set up to load this module.
    pub fn uses(&self, module: &str) -> bool {
        self.topology
            .guests
            .iter()
            .any(|guest| guest.named_modules().contains(&module.replace('-', "_")))
    }

    /// Its topology, with the bundled programs that it names in the cache.
    pub fn topology_on_disk(&self, setup: &Setup) -> Result<Topology> {
        let mut topology = self.topology.clone();
        for guest in &mut topology.guests {
            let files = guest.files.iter_mut().map(|file| &mut file.1);
            for path in guest.programs.iter_mut().chain(files) {
                if let Some(name) = bundle::program_at(path) {
                    *path = setup.cache.keep(&bundle::programs())?.join(name);
                }
            }
        }
        Ok(topology)
    }
}

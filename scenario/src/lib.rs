//! The scenario language, and the bundled scenarios.
//!
//! This crate is a part of the `rnicsim` program and offers no interface to others.
#![doc(hidden)]

pub mod faults;
pub mod keys;
mod nodes;
mod reader;
mod source;
pub mod units;
pub mod write;

pub use source::Source;

use error::{Error, Result};
use firmware::gate::ViolationKind;
use live::files::{DEFAULT_LIMIT, Destination};
use reader::{Item, Read};
use regex::{Regex, RegexBuilder};
use setup::{GuestSpec, Setup};
use sim::Spec;
use std::path::{Path, PathBuf};
use std::time::Duration;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

const MAX_FAULTS: usize = 4096;

#[derive(Clone)]
pub struct Scenario {
    pub source: Source,
    pub description: String,
    pub timeout: Duration,
    pub settle: Duration,
    /// Whether the driver is unloaded after the scripts, and the card checked for what it holds.
    pub audit: bool,
    /// How large each recorded file may grow, if the run records.
    pub record: Option<u64>,
    pub topology: Topology,
    /// For each node.
    pub expectations: Vec<Expectations>,
    pub expected_trace: Vec<Regex>,
}

/// The nodes of a run: its world, and what is plugged into that from outside.
#[derive(Clone)]
pub struct Topology {
    pub spec: Spec,
    pub guests: Vec<GuestSpec>,
    /// Nodes that are ports on the host's TAP interfaces.
    pub taps: Vec<(usize, String)>,
}

impl Topology {
    /// Whether its time must follow real time.
    pub fn is_live(&self) -> bool {
        !(self.guests.is_empty() && self.taps.is_empty())
    }
}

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
    pub hang: Option<Regex>,
    pub violations: Vec<ViolationKind>,
}

fn regex(item: Item) -> Read<Regex> {
    let built = RegexBuilder::new(item.text()?).multi_line(true).size_limit(1 << 20).build();
    built.map_err(|error| {
        item.problem(format!(
            "this is not a regular expression: {}",
            error.to_string().lines().last().unwrap_or_default().trim_start_matches("error: ")
        ))
    })
}

/// Parses `source` as TOML, and gives `read` the whole of it.
fn with_document<T>(source: &Source, read: impl FnOnce(Item) -> Read<T>) -> Result<T> {
    let syntax = |error: toml::de::Error| {
        source.syntax_problem(error.span().unwrap_or(0..0), error.message())
    };
    let root = DeTable::parse(&source.text)
        .map(|table| Spanned::new(0..0, DeValue::Table(table.into_inner())))
        .map_err(syntax);
    root.and_then(|root| read(Item::root(&root))).map_err(|problem| source.explain(problem))
}

impl Source {
    pub fn parse(&self) -> Result<Scenario> {
        with_document(self, |root| self.scenario(root))
    }

    fn scenario(&self, root: Item) -> Read<Scenario> {
        let top = root.table(keys::TOP)?;
        let limit =
            top.optional("record-limit", |item| item.parsed(units::size))?.unwrap_or(DEFAULT_LIMIT);
        let mut scenario = Scenario {
            source: self.clone(),
            description: top.optional("description", Item::text)?.unwrap_or_default().trim().into(),
            timeout: top.optional("timeout", Item::duration)?.unwrap_or(Duration::from_secs(120)),
            settle: top.optional("settle", Item::duration)?.unwrap_or(Duration::from_secs(5)),
            audit: top.optional("audit", Item::flag)?.unwrap_or(false),
            record: top.optional("record", Item::flag)?.unwrap_or(true).then_some(limit),
            topology: Topology {
                spec: Spec::new(Vec::new()),
                guests: Vec::new(),
                taps: Vec::new(),
            },
            expectations: Vec::new(),
            expected_trace: Vec::new(),
        };
        if let Some(expect) = top.optional("expect", |item| item.table(keys::RUN_EXPECT))? {
            expect.only("a scenario with `record = false`", |_| scenario.record.is_some())?;
            scenario.expected_trace = expect.each("trace", regex)?;
        }
        let spec = &mut scenario.topology.spec;
        spec.seed = top.optional("seed", |item| item.number(0..=u64::MAX))?.unwrap_or(spec.seed);
        spec.mtu = top
            .optional("mtu", |item| item.number(576..=firmware::net::MAX_MTU))?
            .unwrap_or(spec.mtu);
        let nodes = top.optional("node", Item::entries)?.filter(|nodes| !nodes.is_empty());
        nodes::read_all(
            &nodes.ok_or_else(|| top.problem("a scenario needs at least one `[node.NAME]`"))?,
            &mut scenario,
        )?;
        let spec = &mut scenario.topology.spec;
        if let Some(excess) =
            top.get("fault").and_then(|faults| faults.list().get(MAX_FAULTS).copied())
        {
            return Err(excess.problem(format!("a scenario has at most {MAX_FAULTS} faults")));
        }
        spec.faults = top.each("fault", |item| faults::read(item, &spec.nodes))?;
        Ok(scenario)
    }
}

impl Scenario {
    /// Every scenario that the arguments name. All that are wrong are reported together.
    pub fn load_all(arguments: &[PathBuf]) -> Result<Vec<Scenario>> {
        let (mut scenarios, mut errors) = (Vec::new(), Vec::new());
        for argument in arguments {
            let sources = Source::find(argument)
                .map_err(|error| errors.push(error.to_string()))
                .unwrap_or_default();
            scenarios.extend(sources.iter().filter_map(|source| {
                source.parse().map_err(|error| errors.push(error.to_string())).ok()
            }));
        }
        if errors.is_empty() { Ok(scenarios) } else { Err(Error::Input(errors.join("\nerror: "))) }
    }

    /// Its topology, with the files of a bundled scenario in the cache.
    pub fn topology_on_disk(&self, setup: &Setup) -> Result<Topology> {
        let mut topology = self.topology.clone();
        for guest in topology.guests.iter_mut().filter(|_| self.source.is_bundled) {
            for path in
                guest.programs.iter_mut().chain(guest.files.iter_mut().map(|file| &mut file.1))
            {
                *path = setup.cache.keep(source::BUNDLE)?.join(&*path);
            }
        }
        Ok(topology)
    }

    pub fn destination(&self, folder: &Path) -> Option<Destination> {
        self.record.map(|limit| Destination { folder: folder.into(), limit })
    }
}

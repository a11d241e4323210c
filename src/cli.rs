//! The command line.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{ArgGroup, Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use scenario::{Clock, keys, units};
use search::shard::Shard;
use sim::Models;
use std::ffi::OsStr;
use std::num::NonZeroUsize;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

/// Emulates RDMA cards for QEMU, iWARP and RoCEv2, and makes them fail on cue.
#[derive(Parser)]
#[command(
    name = "rnicsim",
    version,
    after_help = "\
Examples:
  rnicsim run                        boot Linux, and kill its peer mid-handshake
  rnicsim run my.toml --module DRIVER.ko
  rnicsim verify --module DRIVER.ko  what your change mends and breaks
  rnicsim shell                      a prompt in a guest whose card is up
  rnicsim list                       bundled scenarios, cards and fault points

Exit status: 0 all passed, 1 a scenario failed, 2 bad input or usage, 3 this machine lacks something or a scenario was skipped."
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// The QEMU to use, 10.1 or later; or debian, debian-forky or debian-sid [default: the host's if lock-step works with it, or else Debian's]
    #[arg(long, global = true, value_name = "PATH", env = "RNICSIM_QEMU", help_heading = "Set-up")]
    pub qemu: Option<PathBuf>,
    /// A Debian mirror. Several are tried in turn [default: those of the host's Debian sources]
    #[arg(
        long,
        global = true,
        value_name = "URL",
        env = "RNICSIM_MIRROR",
        hide_env_values = true,
        help_heading = "Set-up"
    )]
    pub mirror: Vec<String>,
    /// Take a mirror's lists though they have expired, as those of a dated one have
    #[arg(long, global = true, help_heading = "Set-up")]
    pub allow_expired: bool,
    /// Use exactly the packages in this file, which `setup --lock` has written
    #[arg(
        long,
        global = true,
        value_name = "FILE",
        env = "RNICSIM_LOCKED",
        help_heading = "Set-up"
    )]
    pub locked: Option<PathBuf>,
    /// How large the cache may grow, before what was used longest ago is dropped [default: 20GiB]
    #[arg(long, global = true, value_name = "SIZE", env = "RNICSIM_CACHE_LIMIT", value_parser = units::size, help_heading = "Set-up")]
    pub cache_limit: Option<u64>,
    /// A folder to use as the guests' root file system, in place of Debian's packages
    #[arg(long, global = true, value_name = "DIR", help_heading = "Set-up")]
    pub rootfs: Option<PathBuf>,
    /// End a run if this process takes more, beside the guests' memory [default: half of the machine's]
    #[arg(long, global = true, value_name = "SIZE", env = "RNICSIM_MEMORY_LIMIT", value_parser = units::size, help_heading = "Set-up")]
    pub memory_limit: Option<u64>,
    /// End a run in lock-step whose boot, or whose scripts, take more real time [default: 10m]
    #[arg(long, global = true, value_name = "DURATION", env = "RNICSIM_REAL_TIME_LIMIT", value_parser = units::duration, help_heading = "Set-up")]
    pub real_time_limit: Option<Duration>,
    /// Boot the guests, and neither use a snapshot nor keep one
    #[arg(long, global = true, help_heading = "Set-up")]
    pub fresh: bool,
    /// How much the cache keeps of guests' snapshots [default: 4GiB]
    #[arg(long, global = true, value_name = "SIZE", env = "RNICSIM_SNAPSHOT_LIMIT", value_parser = units::size, help_heading = "Set-up")]
    pub snapshot_limit: Option<u64>,
}

impl Cli {
    /// The command line of a program with these cards.
    pub fn command_for(models: Models) -> clap::Command {
        let cards =
            format!("One of {}; the last is a vhost-user port", keys::cards(models).join(", "));
        let is_empty = |name: &OsStr| std::env::var_os(name).is_some_and(|value| value.is_empty());
        Cli::command()
            .name(runner::terminal::program())
            // CI services set a variable that has no value to the empty text.
            .mut_args(|option| {
                if option.get_env().is_some_and(is_empty) { option.env(None) } else { option }
            })
            .mut_subcommand("serve", |serve| serve.mut_arg("card", |card| card.help(cards)))
            .mut_subcommand("shell", |shell| {
                shell.mut_arg("card", |card| card.default_value(models[0].name))
            })
    }

    pub fn parse_for(models: Models) -> Result<Cli, clap::Error> {
        Cli::from_arg_matches(&Cli::command_for(models).try_get_matches()?)
    }
}

#[derive(Subcommand)]
pub enum Command {
    /// Run scenarios, after setting up what is missing
    #[command(after_help = "\
Examples:
  rnicsim run dead-peer two-guests
  rnicsim run conformance --card intel-e810
  rnicsim run 'teardown-*' --driver irdma
  rnicsim run tests/ --junit junit.xml --shard 1/4
  rnicsim run race.toml --repeat 20 --kernel ~/linux
  rnicsim run race.toml --clock lockstep --seeds 1..20")]
    Run(Run),
    /// Say what a change of a driver mends, and what it breaks
    #[command(after_help = "\
Examples:
  rnicsim verify --module irdma.ko
  rnicsim verify --kernel ~/linux --base ~/linux-before --budget 10m

Exit status: 1 only if something is newly broken.")]
    Verify(Verify),
    /// Validate scenarios without running them
    Check {
        /// Files, folders or bundled names
        #[arg(required = true, value_name = "SCENARIO")]
        scenarios: Vec<PathBuf>,
    },
    /// List the bundled scenarios, the cards, and their fault points
    List {
        /// Print this bundled scenario, to start your own from; the program `bundled:NAME`; or only this card's points
        #[arg(value_name = "SCENARIO")]
        name: Option<String>,
    },
    /// Serve a card to your own QEMU or libvirt
    #[command(
        after_help = "Example:\n  rnicsim serve --card NAME --socket-path /tmp/card.sock dead-peer"
    )]
    Serve(Serve),
    /// Open a shell in a guest whose card is up, with this folder at /mnt
    #[command(after_help = "Examples:\n  rnicsim shell\n  rnicsim shell --module DRIVER.ko --gdb")]
    Shell(Shell),
    /// Repeat a recorded run without QEMU, check that it comes out the same, and render its report
    #[command(after_help = "Example:\n  rnicsim replay rnicsim-out/dead-peer --until 9.5s")]
    Replay(Replay),
    /// Name the first point at which two runs part
    #[command(after_help = "Exit status: 0 they are the same, 1 they differ, 2 bad input.")]
    Diff(Diff),
    /// Search for faults that break the driver
    #[command(after_help = "Example:\n  rnicsim explore ping.toml --budget 30m --out search")]
    Explore(Explore),
    /// Fetch and build what guests need, and report what this machine can do
    Setup(Setup),
    /// Name kernels, and build modules for Debian's
    #[command(subcommand)]
    Kernel(Kernel),
    /// Inspect a running card, add a fault, or drive a run step by step
    #[command(after_help = "\
Examples:
  rnicsim ctl show connections
  rnicsim ctl fault add 'node = \"server\", on = \"rx.fpdu\", do = \"rst\"'
  rnicsim ctl mark go
  rnicsim ctl exec --node client 'rdma link'")]
    Ctl(Ctl),
    /// Show or clear the cache, or carry it to another machine
    Cache {
        #[command(subcommand)]
        action: Option<CacheAction>,
    },
    /// Print the JSON schema of scenario files
    Schema,
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Subcommand)]
pub enum CacheAction {
    /// List its entries with their sizes (the default)
    Show,
    /// Print only its path
    Path,
    /// Remove this entry, or all
    Clear { entry: Option<String> },
    /// Write all that came from a mirror, or was built from that, to one file
    Export { file: PathBuf },
    /// Add the entries of such a file. They hold programs that will be run
    Import { file: PathBuf },
}

#[derive(Args, Clone, Default)]
pub struct GuestOptions {
    /// The kernel of every guest: a name, a build tree, an image with its modules, a .deb or .rpm, or a folder of those
    #[arg(long, value_name = "NAME|PATH")]
    pub kernel: Option<String>,
    /// A module to load in every guest, in place of the kernel's own of that name
    #[arg(long = "module", value_name = "FILE.ko")]
    pub modules: Vec<PathBuf>,
    /// More for every kernel's command line, after the scenario's own
    #[arg(long, value_name = "ARGUMENTS", value_parser = append)]
    pub append: Vec<String>,
    /// The memory of every guest, such as 2G
    #[arg(long, value_name = "SIZE", value_parser = units::size)]
    pub memory: Option<u64>,
    /// The processors of every guest
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=16))]
    pub cpus: Option<u32>,
}

#[derive(Args)]
pub struct CardOptions {
    /// Put this card in place of each that the scenarios have. Of a set, those are left out that need their own
    #[arg(long, value_name = "NAME")]
    pub card: Option<String>,
    /// The transport of that card, iwarp or roce [default: the scenario's, if the card speaks it]
    #[arg(long, value_name = "NAME", requires = "card")]
    pub transport: Option<String>,
}

#[derive(Args)]
pub struct Run {
    /// Files, folders, bundled names or patterns of those, or sets such as `quick` and `defects` [default: dead-peer]
    #[arg(value_name = "SCENARIO")]
    pub scenarios: Vec<PathBuf>,
    /// Run only the scenarios that use this module. If none is named, those of `quick` and `slow`
    #[arg(long, value_name = "NAME")]
    pub driver: Option<String>,
    /// Fail a scenario whose known defect shows
    #[arg(long)]
    pub strict: bool,
    /// Where the files go; with several runs, one folder each below it [default: rnicsim-out/NAME]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// In place of each scenario's seed
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
    /// Run each scenario with every seed from A to B, both included
    #[arg(long, value_name = "A..B", conflicts_with_all = ["seed", "repeat"], value_parser = seeds)]
    pub seeds: Option<RangeInclusive<u64>>,
    /// In place of each scenario's clock. In lock-step a run repeats from its seed
    #[arg(long, value_parser = clock())]
    pub clock: Option<Clock>,
    /// Run in lock-step, and wait for gdb after this line of the trace, or else before the scripts
    #[arg(long, value_name = "EVENT", require_equals = true, conflicts_with_all = ["seeds", "repeat"])]
    pub gdb: Option<Option<NonZeroUsize>>,
    #[command(flatten)]
    pub card: CardOptions,
    #[command(flatten)]
    pub guest: GuestOptions,
    /// After each run, unload the drivers and fail on whatever they have left behind
    #[arg(long)]
    pub audit: bool,
    /// Say which functions of the guests' modules were reached, and write lcov where lines are known
    #[arg(long)]
    pub coverage: bool,
    /// Exit with 0 though scenarios were skipped for want of their card's kernel, if the others passed
    #[arg(long)]
    pub allow_skip: bool,
    /// Let a test drive the run with `ctl exec` and `ctl wait`. It ends only with `ctl end`
    #[arg(long, conflicts_with_all = ["seeds", "repeat", "ktap"])]
    pub driven: bool,
    /// For `git bisect run`: exit with 125 if the scenarios could not be tested
    #[arg(long)]
    pub bisect: bool,
    /// Write the results as JUnit XML too
    #[arg(long, value_name = "FILE")]
    pub junit: Option<PathBuf>,
    /// Print the results as KTAP
    #[arg(long)]
    pub ktap: bool,
    /// Run only part I of N, counted from 1
    #[arg(long, value_name = "I/N")]
    pub shard: Option<Shard>,
    /// Run so many scenarios at once
    #[arg(long, short, value_name = "N", default_value = "1")]
    pub jobs: NonZeroUsize,
    /// Run each scenario so many times, and count the flaky ones. Where runs repeat, each has the next seed
    #[arg(long, value_name = "N", default_value = "1")]
    pub repeat: NonZeroUsize,
}

#[derive(Args)]
#[command(group(ArgGroup::new("change").required(true).multiple(true)))]
pub struct Verify {
    /// More to run, beside those of `quick`, `defects` and `conformance` that use what has changed
    #[arg(value_name = "SCENARIO")]
    pub scenarios: Vec<PathBuf>,
    /// A module with the change
    #[arg(long = "module", value_name = "FILE.ko", group = "change")]
    pub modules: Vec<PathBuf>,
    /// A kernel with the change, or the one that the modules are for
    #[arg(long, value_name = "NAME|PATH", group = "change")]
    pub kernel: Option<String>,
    /// A kernel or a module without the change [default: the kernel that the modules are for, or else stock]
    #[arg(long, value_name = "NAME|PATH")]
    pub base: Vec<String>,
    /// Run only the scenarios that are named
    #[arg(long, requires = "scenarios")]
    pub only: bool,
    /// Then search for so long, aimed at the changed code
    #[arg(long, value_name = "DURATION", value_parser = units::duration)]
    pub budget: Option<Duration>,
    /// The folder of an earlier search. Its trials that got into the changed functions are tried first
    #[arg(long, value_name = "DIR", requires = "budget")]
    pub corpus: Vec<PathBuf>,
    /// Run so many scenarios at once [default: one for each core]
    #[arg(long, short, value_name = "N")]
    pub jobs: Option<NonZeroUsize>,
    /// Where the files go
    #[arg(long, value_name = "DIR", default_value = "rnicsim-out/verify")]
    pub out: PathBuf,
    /// Where the JUnit XML goes [default: junit.xml in that folder]
    #[arg(long, value_name = "FILE")]
    pub junit: Option<PathBuf>,
}

#[derive(Args)]
#[command(group(ArgGroup::new("socket").required(true)))]
pub struct Serve {
    #[arg(long, value_name = "NAME")]
    pub card: String,
    /// Listen here, and serve one QEMU after another
    #[arg(long, value_name = "PATH", group = "socket")]
    pub socket_path: Option<PathBuf>,
    /// Use this inherited socket, listening or connected
    #[arg(long, value_name = "N", group = "socket", value_parser = clap::value_parser!(i32).range(0..))]
    pub fd: Option<i32>,
    /// The peers and faults around the card [default: an rping-server at 192.0.2.2, unless there is a --tap]
    #[arg(value_name = "SCENARIO")]
    pub scenario: Option<PathBuf>,
    /// Join the simulated Ethernet to this TAP interface
    #[arg(long, value_name = "INTERFACE")]
    pub tap: Option<String>,
    /// Write the trace, the capture and the recording here
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// In place of the scenario's seed. Ethernet addresses follow from it [default with --tap: a random one]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
}

#[derive(Args)]
pub struct Setup {
    /// Also set up all that these need, so that they run offline
    #[arg(value_name = "SCENARIO")]
    pub scenarios: Vec<PathBuf>,
    #[command(flatten)]
    pub guest: GuestOptions,
    /// Write the version and hash of all that is needed to this file, for --locked
    #[arg(long, value_name = "FILE")]
    pub lock: Option<PathBuf>,
    /// Write an initramfs for your own QEMU: the first scenario's first guest, or one with the default card at 192.0.2.1
    #[arg(long, value_name = "FILE")]
    pub initramfs: Option<PathBuf>,
    /// What that guest runs on its console before it powers off [default: a shell]
    #[arg(long, value_name = "FILE", requires = "initramfs")]
    pub script: Option<PathBuf>,
}

#[derive(Args)]
pub struct Shell {
    /// The nodes and faults; the shell takes the place of its first guest's script [default: an rping-server at 192.0.2.2]
    #[arg(value_name = "SCENARIO")]
    pub scenario: Option<PathBuf>,
    /// The guest's card, without a scenario
    #[arg(long, value_name = "NAME", required = false, conflicts_with = "scenario")]
    pub card: String,
    #[command(flatten)]
    pub guest: GuestOptions,
    /// Wait for a debugger before the prompt, and print the command that attaches it
    #[arg(long)]
    pub gdb: bool,
    /// Where the files go
    #[arg(long, value_name = "DIR", default_value = "rnicsim-out/shell")]
    pub out: PathBuf,
}

#[derive(Args)]
pub struct Replay {
    /// The folder of a run
    #[arg(value_name = "DIR")]
    pub folder: PathBuf,
    /// Stop at this virtual time, and show the nodes' state
    #[arg(long, value_name = "DURATION", value_parser = units::duration)]
    pub until: Option<Duration>,
    /// Stop after this line of trace.jsonl, and show the nodes' state
    #[arg(long, value_name = "N", conflicts_with = "until")]
    pub event: Option<NonZeroUsize>,
    /// Print the state as JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Diff {
    /// The folder of a run
    #[arg(value_name = "DIR")]
    pub first: PathBuf,
    /// The folder of the other
    #[arg(value_name = "DIR")]
    pub second: PathBuf,
}

#[derive(Args)]
pub struct Explore {
    /// A scenario that passes. Without one, programs are generated for --card, which may also be siw or rxe
    #[arg(value_name = "SCENARIO", required_unless_present = "card")]
    pub scenario: Option<PathBuf>,
    /// Start no trial after this long, counted from the first
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = units::duration)]
    pub budget: Duration,
    /// Where the findings go. A search that was begun there goes on [default: rnicsim-out/NAME-explore]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Do only part I of N of the trials, counted from 1
    #[arg(long, value_name = "I/N")]
    pub shard: Option<Shard>,
    /// The folder of another search, whose findings, corpus and trials this one takes in
    #[arg(long = "merge", value_name = "DIR")]
    pub merged: Vec<PathBuf>,
    /// A file or a folder with scenarios of your own, whose defects count as known
    #[arg(long, value_name = "PATH")]
    pub known: Vec<PathBuf>,
    /// Stop at the first finding that is new, and not a known defect
    #[arg(long)]
    pub first: bool,
    /// Run so many trials at once [default: one for each core]
    #[arg(long, short, value_name = "N")]
    pub jobs: Option<NonZeroUsize>,
    /// The trials' clock [default: lockstep, or real if that does not work and the scenario does not ask for it]
    #[arg(long, value_parser = clock())]
    pub clock: Option<Clock>,
    #[command(flatten)]
    pub card: CardOptions,
    #[command(flatten)]
    pub guest: GuestOptions,
}

#[derive(Subcommand)]
pub enum Kernel {
    /// Name a build tree, an image with its modules, a .deb or .rpm, or a folder of those
    Add { name: String, path: PathBuf },
    /// List the kernels that have names
    List,
    /// Forget a name. The kernel itself is left alone
    Remove { name: String },
    /// Copy the RDMA drivers' source of one of Debian's kernels into a new folder
    Source {
        #[arg(value_name = "DIR")]
        folder: PathBuf,
        #[arg(long, value_name = "NAME", default_value = setup::STOCK)]
        kernel: String,
    },
    /// Build the modules in a folder for one of Debian's kernels, with its own compiler
    #[command(after_help = "Example:\n  rnicsim kernel make src/drivers/infiniband/hw/DRIVER")]
    Make {
        #[arg(value_name = "DIR")]
        folder: PathBuf,
        #[arg(long, value_name = "NAME", default_value = setup::STOCK)]
        kernel: String,
        /// More arguments for make
        #[arg(last = true)]
        arguments: Vec<String>,
    },
    /// Print the options that your own kernel needs, or check its .config before you build it
    #[command(after_help = "\
Examples:
  rnicsim kernel config --debug >rnicsim.config
  rnicsim kernel config --debug --check ~/linux")]
    Config {
        /// With sanitizers, lock checks and fault injection
        #[arg(long)]
        debug: bool,
        /// Check this .config or build tree
        #[arg(long, value_name = "PATH", num_args = 0..=1, default_missing_value = ".config")]
        check: Option<PathBuf>,
    },
}

#[derive(Args)]
pub struct Ctl {
    /// Which rnicsim, if several run: its process id, as `ctl list` shows it
    #[arg(long, global = true, value_name = "ID")]
    pub pid: Option<String>,
    /// Print JSON in place of tables
    #[arg(long, global = true)]
    pub json: bool,
    #[command(subcommand)]
    pub command: Option<CtlCommand>,
}

#[derive(Subcommand)]
pub enum CtlCommand {
    /// Show the state of the nodes (the default)
    Show {
        #[arg(value_parser = runner::report::tables::TOPICS)]
        topics: Vec<String>,
        /// Only this node's
        #[arg(long, value_name = "NAME")]
        node: Option<String>,
    },
    /// Add or clear a fault
    #[command(subcommand)]
    Fault(CtlFault),
    /// Set a mark
    Mark { name: String },
    /// Run a shell command in a guest, print its output, and exit with its status
    Exec {
        /// The guest [default: the only one]
        #[arg(long, value_name = "NAME")]
        node: Option<String>,
        /// Stop waiting after so much of the run's time, with status 124
        #[arg(long, value_name = "DURATION", value_parser = units::duration)]
        within: Option<Duration>,
        /// One argument is a line of the shell. Several are a program and its arguments
        #[arg(required = true, trailing_var_arg = true)]
        command: Vec<String>,
    },
    /// Wait for a mark, or for an event in the trace
    #[command(group(ArgGroup::new("what").required(true)))]
    Wait {
        #[arg(long, value_name = "NAME", group = "what")]
        mark: Option<String>,
        /// A regular expression for a line of trace.jsonl, after the one that the last such wait has found
        #[arg(long, value_name = "PATTERN", group = "what")]
        event: Option<String>,
        /// Stop waiting after so much of the run's time, with status 124
        #[arg(long, value_name = "DURATION", value_parser = units::duration)]
        within: Option<Duration>,
    },
    /// End a run once its scripts have, print its verdict, and exit with 1 if it has failed
    End {
        /// Kill the guests' programs first
        #[arg(long)]
        kill: bool,
    },
    /// List this user's running instances
    List,
}

#[derive(Subcommand)]
pub enum CtlFault {
    /// Add a fault, written as in a scenario, with commas or line breaks between its keys
    Add { fault: String },
    /// Clear the fault with this number, or all, and release what it holds
    Clear { number: Option<usize> },
}

fn clock() -> impl TypedValueParser<Value = Clock> {
    let named = |name: String| Clock::ALL.into_iter().find(|clock| clock.name() == name);
    PossibleValuesParser::new(Clock::ALL.map(Clock::name))
        .map(move |name| named(name).unwrap_or_default())
}

fn append(text: &str) -> Result<String, String> {
    keys::check_append(text).map(|()| text.into())
}

fn seeds(text: &str) -> Result<RangeInclusive<u64>, String> {
    const MOST: u64 = 100_000;
    let ends = text.split_once("..").map(|(first, last)| (first.parse(), last.parse()));
    match ends {
        Some((Ok(first), Ok(last))) if first <= last && last - first < MOST => Ok(first..=last),
        Some((Ok(first), Ok(last))) if first <= last => Err(format!("at most {MOST} seeds")),
        _ => Err("write it as A..B, with A no larger than B".into()),
    }
}

impl Run {
    /// The clock that every scenario must have.
    pub fn clock(&self) -> Option<Clock> {
        if self.gdb.is_some() { Some(Clock::Lockstep) } else { self.clock }
    }

    /// Only a first try, which names no scenario and no clock, may do without its lock-step.
    pub fn may_fall_back(&self) -> bool {
        self.scenarios.is_empty()
            && self.driver.is_none()
            && self.clock().is_none()
            && self.seeds.is_none()
    }
}

impl CardOptions {
    /// The language in which scenarios have this card.
    pub fn apply(&self, language: &scenario::Language) -> error::Result<scenario::Language> {
        match &self.card {
            Some(card) => language.with_card(card, self.transport.as_deref()),
            None => Ok(language.clone()),
        }
    }
}

impl GuestOptions {
    /// Puts these options in place of what the scenario says.
    pub fn apply(&self, scenario: &mut scenario::Scenario) {
        for guest in &mut scenario.topology.guests {
            if let Some(kernel) = &self.kernel {
                (guest.kernel, guest.base) = (kernel.clone(), PathBuf::new());
            }
            guest.module_files.clone_from(&self.modules);
            let arguments = [&guest.append].into_iter().chain(&self.append);
            guest.append =
                arguments.flat_map(|text| text.split_whitespace()).collect::<Vec<_>>().join(" ");
            guest.memory = self.memory.map(|bytes| bytes >> 20).or(guest.memory);
            guest.cpus = self.cpus.unwrap_or(guest.cpus);
        }
    }
}

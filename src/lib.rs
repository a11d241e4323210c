//! The command line, verdicts, reports and the search.
//!
//! This library is a part of the `rnicsim` program and offers no interface to others.
#![doc(hidden)]

#[macro_use]
mod terminal;

mod cli;
mod commands;
mod expect_trace;
mod explore;
mod gdb;
mod judge;
mod outcome;
mod preflight;
mod repeat;
mod report;
mod runner;
mod verdict;

use clap::Parser;
use error::Error;
use std::process::ExitCode;

/// The exit statuses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Status {
    Passed = 0,
    Failed = 1,
    BadInput = 2,
    Lacking = 3,
    /// What `git bisect run` takes for a commit to skip.
    Untested = 125,
}

pub fn main() -> ExitCode {
    env_logger::Builder::from_env(env_logger::Env::new().filter_or("RNICSIM_LOG", "warn")).init();
    let mut status = match cli::Cli::try_parse() {
        Ok(cli) => commands::dispatch(cli).unwrap_or_else(|error| {
            tell!("error: {}", report::text::printable(&error.to_string()));
            if matches!(error, Error::Input(_)) { Status::BadInput } else { Status::Lacking }
        }),
        Err(usage) if usage.use_stderr() => usage.exit(),
        Err(help) => {
            terminal::note(help.print());
            Status::Passed
        }
    };
    if let Some(error) = terminal::failure() {
        // A reader that has gone has seen all that it wants.
        if error.kind() != std::io::ErrorKind::BrokenPipe {
            tell!("error: cannot write to standard output: {error}");
        }
        if status == Status::Passed {
            status = Status::Lacking;
        }
    }
    ExitCode::from(status as u8)
}

/// For fuzzing: reads a scenario file's bytes, and gives its world.
pub fn parse_scenario(bytes: &[u8]) -> Result<sim::Spec, String> {
    scenario::Source::new("scenario", "scenario.toml", "".as_ref(), bytes)
        .and_then(|source| source.parse())
        .map(|scenario| scenario.topology.spec)
        .map_err(|error| error.to_string())
}

//! The command line.
//!
//! This library is a part of the `rnicsim` program and offers no interface to others.
#![doc(hidden)]

#[macro_use]
extern crate runner;

mod cli;
mod commands;
mod preflight;

use error::Error;
use runner::{report, terminal};
use sim::Models;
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

/// The whole program, with these cards. The first is the one to use where none is named.
pub fn main(models: Models) -> ExitCode {
    env_logger::Builder::from_env(env_logger::Env::new().filter_or("RNICSIM_LOG", "warn")).init();
    let mut status = match cli::Cli::parse_for(models) {
        Ok(cli) => commands::dispatch(cli, models).unwrap_or_else(|error| {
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
pub fn parse_scenario(models: Models, bytes: &[u8]) -> Result<sim::Spec, String> {
    scenario::Source::new(
        &scenario::Language::new(models),
        "scenario",
        "scenario.toml",
        "".as_ref(),
        bytes,
    )
    .and_then(|source| source.parse())
    .map(|scenario| scenario.topology.spec)
    .map_err(|error| error.to_string())
}

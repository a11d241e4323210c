//! The command line, verdicts, reports and the search.
//!
//! This library is a part of the `rnicsim` program and offers no interface to others.
#![doc(hidden)]

/// Prints a line. A reader that has gone away is no reason to stop a run.
macro_rules! say {
    ($($argument:tt)*) => {{
        use std::io::Write as _;
        let _ = writeln!(std::io::stdout(), $($argument)*);
    }};
}

mod cli;
mod commands;
#[expect(dead_code, reason = "the verdict is about to use it")]
mod expect_trace;
mod explore;
mod report;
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
}

pub fn main() -> ExitCode {
    env_logger::Builder::from_env(env_logger::Env::new().filter_or("RNICSIM_LOG", "warn")).init();
    let status = commands::dispatch(cli::Cli::parse()).unwrap_or_else(|error| {
        eprintln!("error: {}", report::text::printable(&error.to_string()));
        if matches!(error, Error::Input(_)) { Status::BadInput } else { Status::Lacking }
    });
    ExitCode::from(status as u8)
}

/// For fuzzing: reads a scenario file's bytes, and gives its world.
pub fn parse_scenario(bytes: &[u8]) -> Result<sim::Spec, String> {
    scenario::Source::new("scenario", "scenario.toml", "".as_ref(), bytes)
        .and_then(|source| source.parse())
        .map(|scenario| scenario.topology.spec)
        .map_err(|error| error.to_string())
}

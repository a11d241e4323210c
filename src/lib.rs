//! The whole program, as a function. A vendor's crate calls [`main`] with its own cards.

#[macro_use]
extern crate runner;

mod cli;
mod commands;
mod models;
mod preflight;

use error::Error;
use runner::{report, terminal};
use sim::Models;
use std::num::NonZeroU8;
use std::process::ExitCode;

/// The exit statuses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Status {
    Passed,
    Failed,
    BadInput,
    Lacking,
    /// As with `timeout`, a step of `ctl` has not ended in time.
    Late,
    /// What `git bisect run` takes for a commit to skip.
    Untested,
    /// That of a command in a guest.
    OfGuest(NonZeroU8),
}

impl From<Status> for ExitCode {
    fn from(status: Status) -> ExitCode {
        ExitCode::from(match status {
            Status::Passed => 0,
            Status::Failed => 1,
            Status::BadInput => 2,
            Status::Lacking => 3,
            Status::Late => 124,
            Status::Untested => 125,
            Status::OfGuest(status) => status.get(),
        })
    }
}

/// The whole program, with the bundled cards and those in `own`. The first of these is the one to use where none is named.
pub fn main(own: &[&'static card::Model]) -> ExitCode {
    let models: Models = [own, cards::ALL].concat().leak();
    if let Err(why) = models::check(models) {
        tell!("error: {why}");
        return Status::BadInput.into();
    }
    let file = std::env::current_exe().ok().filter(|_| !own.is_empty());
    if let Some(name) = file.as_deref().and_then(std::path::Path::file_name) {
        terminal::set_program(&name.to_string_lossy());
    }
    let levels = std::env::var("RNICSIM_LOG").unwrap_or_default();
    // The libraries' own lines are many, and those of HTTP could show a password.
    env_logger::Builder::new()
        .parse_filters(&format!("warn,{levels},pgp=off,rustls=off,ureq=off"))
        .init();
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
    status.into()
}

/// For fuzzing: reads a scenario file's bytes, and gives its world.
#[doc(hidden)]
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

//! One module a command.

mod ctl;
mod kernel;
mod list;
mod replay;
mod run;
mod serve;
mod setup;
mod shell;

use crate::Status;
use crate::cli::{Cli, Command};
use crate::report::text::one_line;
use ::setup::{Options, Setup};
use clap::CommandFactory;
use error::Result;
use scenario::{Scenario, keys};
use std::path::PathBuf;

fn check(arguments: &[PathBuf]) -> Result<()> {
    for scenario in Scenario::load_all(arguments)? {
        say!("ok {}", one_line(&scenario.source.shown));
        for note in scenario.notes() {
            say!("  note: {}", one_line(&note));
        }
    }
    Ok(())
}

pub fn dispatch(cli: Cli) -> Result<Status> {
    let Cli { command, qemu, mirror, rootfs, memory_limit, real_time_limit, fresh, snapshot_limit } =
        cli;
    if let Some(limit) = real_time_limit {
        live::lockstep::set_real_limit(limit);
    }
    if let Some(bytes) = memory_limit {
        live::memory::set_limit(bytes);
    }
    let setup = || Setup::new(Options { qemu, mirror, rootfs, fresh, snapshot_limit });
    match command {
        Command::Run(options) => return run::run(&options, setup()),
        Command::Shell(options) => return shell::shell(&options, &setup()?),
        Command::Replay(options) => return replay::replay(&options),
        Command::Diff(options) => return crate::repeat::diff::diff(&options),
        Command::Explore(options) => return crate::explore::explore(&options, &setup()?),
        Command::Kernel(command) => return kernel::kernel(command, &setup()?),
        Command::Check { scenarios } => check(&scenarios)?,
        Command::List { name } => list::list(name.as_deref())?,
        Command::Serve(options) => serve::serve(&options)?,
        Command::Setup(options) => setup::setup(&options, &setup()?)?,
        Command::Cache { action } => setup::cache(action, &setup()?)?,
        Command::Ctl(options) => ctl::ctl(options)?,
        Command::Schema => say!("{:#}", keys::schema()),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "rnicsim", &mut script);
            say!("{}", String::from_utf8_lossy(&script));
        }
    }
    Ok(Status::Passed)
}

//! One module a command.

mod cache;
mod ctl;
mod diff;
mod explore;
mod kernel;
mod list;
mod replay;
mod run;
mod serve;
mod setup;
mod shell;
mod verify;

use crate::Status;
use crate::cli::{Cli, Command};
use ::setup::{Setup, SetupOptions};
use error::Result;
use runner::report::text::one_line;
use scenario::{Language, Scenario};
use sim::Models;
use std::path::PathBuf;

fn check(language: &Language, arguments: &[PathBuf]) -> Result<()> {
    for scenario in Scenario::load_all(language, arguments)? {
        say!("ok {}", one_line(&scenario.source.shown));
        for note in scenario.notes() {
            say!("  note: {}", one_line(&note));
        }
    }
    Ok(())
}

pub fn dispatch(cli: Cli, models: Models) -> Result<Status> {
    let Cli { command, memory_limit, real_time_limit, .. } = cli;
    if let Some(limit) = real_time_limit {
        live::lockstep::set_real_limit(limit);
    }
    if let Some(bytes) = memory_limit {
        live::memory::set_limit(bytes);
    }
    let language = &Language::new(models);
    let options = SetupOptions {
        qemu: cli.qemu,
        mirrors: cli.mirror.into_iter().filter(|url| !url.is_empty()).collect(),
        allow_expired: cli.allow_expired,
        locked: cli.locked,
        locks: matches!(&command, Command::Setup(options) if options.lock.is_some()),
        qemu_check: Some(qemu::abilities::check_lockstep),
        cache_limit: cli.cache_limit,
        rootfs: cli.rootfs,
        fresh: cli.fresh,
        snapshot_limit: cli.snapshot_limit,
    };
    let setup = || Setup::new(models, options);
    match command {
        Command::Run(options) => return run::run(&options, language, setup()),
        Command::Verify(options) => return verify::verify(&options, language, &setup()?),
        Command::Shell(options) => return shell::shell(&options, &setup()?),
        Command::Replay(options) => return replay::replay(&options, models),
        Command::Diff(options) => return diff::diff(&options),
        Command::Explore(options) => return explore::explore(&options, &setup()?),
        Command::Kernel(command) => return kernel::kernel(command, &setup()?),
        Command::Check { scenarios } => check(language, &scenarios)?,
        Command::List { name } => list::list(language, name.as_deref())?,
        Command::Serve(options) => serve::serve(&options, language)?,
        Command::Setup(options) => setup::setup(&options, &setup()?)?,
        Command::Cache { action } => cache::cache(action, &setup()?.cache)?,
        Command::Ctl(options) => return ctl::ctl(options, models),
        Command::Schema => say!("{:#}", language.schema()),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(
                shell,
                &mut Cli::command_for(models),
                runner::terminal::program(),
                &mut script,
            );
            say!("{}", String::from_utf8_lossy(&script));
        }
    }
    Ok(Status::Passed)
}

//! `rnicsim shell`.

mod debugger;

use super::serve::default_scenario;
use crate::Status;
use crate::cli::Shell;
use error::{Context, Error, Result};
use qemu::session::{self, Ending, Exit, GuestId, Prepared, Session};
use runner::judge::{Symptom, SymptomKind, judge_unscripted};
use runner::outcome::Outcome;
use runner::report::{self, Folder, text};
use runner::run::destination;
use runner::verdict::{RunReport, Verdict};
use rustix::termios::{self, OptionalActions, Termios};
use scenario::{Clock, Expectations, Language, Source};
use setup::agent::quote;
use setup::{GuestSpec, Setup};
use std::io::{IsTerminal, stdin};

/// The host's terminal in raw mode, until this is dropped.
struct Raw(Termios);

impl Raw {
    fn enter() -> Option<Raw> {
        let before = termios::tcgetattr(stdin()).ok()?;
        let mut raw = before.clone();
        raw.make_raw();
        termios::tcsetattr(stdin(), OptionalActions::Drain, &raw).ok().map(|()| Raw(before))
    }
}

impl Drop for Raw {
    fn drop(&mut self) {
        let _ = termios::tcsetattr(stdin(), OptionalActions::Drain, &self.0);
    }
}

fn script(guest: &GuestSpec) -> String {
    let mut script = String::from("cd /mnt\n");
    script.extend(guest.debugger.is_some().then(debugger::script));
    if !stdin().is_terminal() {
        return script + "exec sh </dev/ttyS2\n";
    }
    let size = termios::tcgetwinsize(stdin())
        .ok()
        .filter(|size| size.ws_row > 0 && size.ws_col > 0)
        .map_or((24, 80), |size| (size.ws_row, size.ws_col));
    let term = quote(&std::env::var("TERM").unwrap_or_default());
    // A session of its own makes the port its terminal, which gives it job control.
    script
        + &format!(
            "stty -F /dev/ttyS2 sane rows {} cols {}\nTERM={term} setsid sh -c 'exec ash -i <>/dev/ttyS2 >&0 2>&0'\n",
            size.0, size.1
        )
}

fn converse(session: &mut Session) -> Result<Ending> {
    let _raw = Raw::enter();
    let keys = || {
        let mut bytes = vec![0; 4096];
        let len = rustix::io::read(stdin(), &mut bytes[..]).ok().filter(|&len| len > 0)?;
        Some(bytes[..len].to_vec())
    };
    session.converse(GuestId(0), stdin(), keys, runner::terminal::show)
}

pub fn shell(options: &Shell, setup: &Setup) -> Result<Status> {
    let language = &Language::new(setup.models);
    let mut scenario = match &options.scenario {
        Some(path) => Source::find_one(language, path)?.parse()?,
        None => default_scenario(language, &options.card, true)?,
    };
    options.guest.apply(&mut scenario);
    // Only what fails any run is told afterwards.
    scenario.expectations.fill(Expectations::default());
    scenario.expected_trace.clear();
    scenario.audit = false;
    // A keyboard and a shared folder live in real time.
    scenario.topology.clock = Clock::Real;
    let debugger = options.gdb.then(live::DeviceSocket::private).transpose()?;
    let guest = scenario
        .topology
        .guests
        .first_mut()
        .ok_or_else(|| Error::Input("this scenario has no guest to open a shell in".into()))?;
    guest.share = Some(std::env::current_dir().machine("share the current folder")?);
    guest.debugger = debugger
        .as_ref()
        .map(|(door, _)| door.listener.try_clone().map(std::sync::Arc::new))
        .transpose()
        .machine("make the debugger's socket")?;
    // The scenario's script stays behind an `exit`: it decides whether the guest gets `verbs`.
    (guest.run, guest.wait_for_device) = (script(guest) + "exit\n" + &guest.run, false);
    let (guest, prepared) = (guest.clone(), Prepared::of(&scenario, setup)?);
    let _folder = Folder::for_run(&options.out, &scenario.topology)?;
    let mut session = session::start(
        &scenario.topology,
        prepared,
        Some(&options.out),
        destination(&scenario, &options.out).as_ref(),
    )?;
    let rows = report::gather_rows(session.live());
    let mut ending = session.boot()?;
    if ending == Ending::Finished {
        session
            .node(guest.node())
            .problems
            .iter()
            .for_each(|problem| tell!("warning: {}", text::one_line(problem)));
        let server =
            if options.scenario.is_none() { "; try `rping -c -a 192.0.2.2 -C 3 -v`" } else { "" };
        tell!(
            "The guest is {}, and this folder is its /mnt{server}. `exit` ends it.",
            guest.address()
        );
        session.start_scripts();
    }
    if ending == Ending::Finished
        && let Some((_, socket)) = &debugger
    {
        ending = debugger::wait(&mut session, socket, &options.out)?;
    }
    if ending == Ending::Finished {
        ending = converse(&mut session)?;
    }
    if ending == Ending::Finished {
        ending = session::await_kernel_logs(&mut session)?;
    }
    let outcome = Outcome::of_session(&mut session, ending);
    let mut judgement = judge_unscripted(&scenario, &outcome);
    if let Some(Exit::Status(status)) = outcome.nodes[guest.node()].exit
        && status != 0
    {
        judgement.symptoms.push(Symptom::new(None, SymptomKind::ShellExit(status)));
    }
    let mut report = RunReport::new(&scenario, &options.out);
    report.fill_in(&scenario, outcome, &judgement);
    report::save(&report, rows.take())?;
    for reason in &report.reasons {
        tell!("{}", text::printable(reason));
    }
    Ok(if report.verdict == Verdict::Pass { Status::Passed } else { Status::Failed })
}

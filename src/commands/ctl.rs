//! `rnicsim ctl`.

use crate::Status;
use crate::cli::{Ctl, CtlCommand, CtlFault};
use error::{Context, Error, Result};
use live::control::{Request, ask, instances};
use live::step::TestStep;
use runner::report::tables;
use runner::report::text::printable;
use runner::terminal;
use scenario::{faults, units};
use setup::agent::{MAX_EXEC_OUTPUT, quote};
use sim::{Models, StoredSpec};
use std::io::{IsTerminal, Write, stderr, stdout};
use std::num::NonZeroU8;

fn only_instance() -> Result<String> {
    match &instances()[..] {
        [] => Err(Error::Input("no `rnicsim run`, `serve` or `shell` of yours is running".into())),
        [only] => Ok(only.clone()),
        several => Err(Error::Input(format!(
            "several are running, so choose one with --pid: {}",
            several.join(", ")
        ))),
    }
}

/// Sends a step, and shows its answer.
fn take_step(instance: &str, step: TestStep, json: bool) -> Result<Status> {
    let answer = ask(instance, &Request::Step(step))?;
    if json {
        say!("{:#}", answer.get("result").unwrap_or(&answer));
    } else if let Some(text) = answer["text"].as_str() {
        say!("{text}");
    } else if let Some(event) = answer.get("event") {
        say!("{event}");
    } else {
        // A terminal would obey a guest's control characters.
        let shown = |name: &str, is_terminal| {
            let text = answer[name].as_str().unwrap_or_default();
            if is_terminal { printable(text) } else { text.into() }
        };
        terminal::show(shown("stdout", stdout().is_terminal()).as_bytes());
        let _ = stderr().write_all(shown("stderr", stderr().is_terminal()).as_bytes());
    }
    if answer["cut"] == true {
        tell!("note: only the first {} KiB of each stream are shown", MAX_EXEC_OUTPUT >> 10);
    }
    if answer["late"] == true {
        tell!("error: that did not happen within the time of --within");
        return Ok(Status::Late);
    } else if answer.get("result").is_some_and(|result| result["verdict"] != "pass") {
        return Ok(Status::Failed);
    }
    let status = answer["status"].as_u64().and_then(|status| NonZeroU8::new(status as u8));
    Ok(status.map_or(Status::Passed, Status::OfGuest))
}

pub fn ctl(Ctl { pid, json, command }: Ctl, models: Models) -> Result<Status> {
    let instance = || pid.clone().map_or_else(only_instance, Ok);
    let (answer, text) = match command
        .unwrap_or(CtlCommand::Show { topics: Vec::new(), node: None })
    {
        CtlCommand::Exec { node, within, command } => {
            let line = match &command[..] {
                [line] => line.clone(),
                words => Vec::from_iter(words.iter().map(|word| quote(word))).join(" "),
            };
            return take_step(&instance()?, TestStep::Exec { node, line, within }, json);
        }
        CtlCommand::Wait { mark, event, within } => {
            let step = match mark {
                Some(name) => {
                    TestStep::AwaitMark { name: units::mark(&name).map_err(Error::Input)?, within }
                }
                None => TestStep::AwaitEvent { pattern: event.unwrap_or_default(), within },
            };
            return take_step(&instance()?, step, json);
        }
        CtlCommand::End { kill } => return take_step(&instance()?, TestStep::End { kill }, json),
        CtlCommand::List => (instances().into(), instances().join("\n")),
        CtlCommand::Show { topics, node } => {
            let state =
                tables::narrow(ask(&instance()?, &Request::Show)?, &topics, node.as_deref())?;
            let text = tables::render(&state);
            (state, text)
        }
        CtlCommand::Mark { name } => (
            ask(&instance()?, &Request::Mark(units::mark(&name).map_err(Error::Input)?))?,
            format!("The mark {name} is set"),
        ),
        CtlCommand::Fault(CtlFault::Clear { number }) => {
            (ask(&instance()?, &Request::ClearFault(number))?, "Cleared".into())
        }
        CtlCommand::Fault(CtlFault::Add { fault }) => {
            let instance = instance()?;
            let spec: StoredSpec = serde_json::from_value(ask(&instance, &Request::Describe)?)
                .input("understand that rnicsim, which may be another release")?;
            let spec = spec.resolve(models).input("understand that rnicsim")?;
            let answer =
                ask(&instance, &Request::AddFault(faults::parse_one(&fault, &spec.nodes)?.into()))?;
            let text = format!("Added as fault {}", answer["fault"]);
            (answer, text)
        }
    };
    if json {
        say!("{answer:#}")
    } else {
        say!("{text}")
    }
    Ok(Status::Passed)
}

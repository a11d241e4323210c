//! `rnicsim ctl`.

use crate::cli::{Ctl, CtlCommand, CtlFault};
use error::{Context, Error, Result};
use live::control::{Request, ask, instances};
use runner::report::tables;
use scenario::{faults, units};
use sim::{Models, StoredSpec};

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

pub fn ctl(Ctl { pid, json, command }: Ctl, models: Models) -> Result<()> {
    let instance = || pid.clone().map_or_else(only_instance, Ok);
    let (answer, text) = match command
        .unwrap_or(CtlCommand::Show { topics: Vec::new(), node: None })
    {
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
    Ok(())
}

//! `rnicsim ctl`.

use crate::cli::{Ctl, CtlCommand, CtlFault};
use crate::report::tables;
use error::{Context, Error, Result};
use live::control::{Request, ask, instances};
use scenario::{faults, units};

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

pub fn ctl(Ctl { pid, json, command }: Ctl) -> Result<()> {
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
            let spec: sim::Spec = serde_json::from_value(ask(&instance, &Request::Describe)?)
                .input("understand that rnicsim, which may be another release")?;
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

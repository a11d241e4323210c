//! Generated programs: what two guests do with their cards, as scripts of the command `verbs`.
//!
//! A program is a list of operations, each of which has steps for both ends of a connection. One that makes no sense
//! where it stands is left out of the scripts. So any list is a program, and can be varied and shrunk freely.

mod administer;
mod connect;
mod draw;
mod script;
mod tear_down;
#[cfg(test)]
mod tests;
mod transfer;
mod usage;
mod without_connection;

pub use draw::Generator;
pub use usage::Usage;

use error::{Context, Error, Result};
use scenario::{Language, Scenario, Source};
use script::Scripts;
use serde::{Deserialize, Serialize};
use setup::{GuestSpec, SoftRdma, digest};
use std::collections::BTreeSet;
use std::path::Path;

/// How many connections the operations of a program can name at once.
const CONNECTIONS: usize = 3;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Program {
    pub operations: Vec<Operation>,
    /// For each guest, whether it uses the kernel's verbs.
    pub in_kernel: [bool; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Operation {
    pub kind: Kind,
    pub connection: usize,
    /// The guest that connects or is administered; of any other operation, the end that acts. 0 is the client.
    pub side: usize,
    /// The seed of its sizes, flags and other choices. With 0 each is the plainest.
    pub details: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Connect,
    /// A connect that is rejected, ignored, abandoned or never answered.
    FailToConnect,
    ConnectByHand,
    Send,
    Write,
    Read,
    /// A request that its peer must refuse.
    BadRequest,
    Receive,
    /// A window, an invalidation or a re-registration.
    ChangeMemory,
    ChangeQueues,
    Query,
    Disconnect,
    ChangeState,
    Destroy,
    ChangeNetwork,
    /// A parameter of the driver is changed.
    Tune,
    Inspect,
    Reload,
}

impl Program {
    /// One connection, with each kind of request.
    fn plain() -> Program {
        let kinds =
            [Kind::Connect, Kind::Send, Kind::Write, Kind::Read, Kind::Disconnect, Kind::Destroy];
        let operations = kinds.map(|kind| Operation { kind, connection: 0, side: 0, details: 0 });
        Program { operations: operations.into(), in_kernel: [false; 2] }
    }

    /// One for each of the two guests.
    pub fn scripts(&self, is_roce: bool) -> [String; 2] {
        let mut scripts = Scripts::new(self.in_kernel, is_roce);
        self.operations.iter().for_each(|operation| scripts.add(operation));
        scripts.finish()
    }

    /// Each step's verb with each of its words, without their numbers.
    fn words(&self, is_roce: bool) -> BTreeSet<String> {
        let mut all = BTreeSet::new();
        for (script, is_in_kernel) in self.scripts(is_roce).iter().zip(self.in_kernel) {
            for (_, step) in script.lines().filter_map(|line| line.split_once("try ")) {
                let step = step.replace(|c: char| c.is_ascii_digit(), "");
                let (verb, rest) = step.split_once(' ').unwrap_or((&step, ""));
                // A command counts as one word, and is the same on either side.
                match verb {
                    "shell" => _ = all.insert(rest.into()),
                    _ => all.extend(
                        rest.split(' ').map(|word| format!("{is_in_kernel} {verb} {word}")),
                    ),
                }
            }
        }
        all
    }

    /// Whether no other trial can follow it in the same guests.
    pub fn goes_last(&self) -> bool {
        self.operations.iter().any(|operation| operation.kind == Kind::Reload)
    }

    pub fn title(&self) -> String {
        format!(
            "program {:.8} of {} operations",
            digest::short([format!("{self:?}")]),
            self.operations.len()
        )
    }
}

pub fn is_roce(guests: &[GuestSpec]) -> bool {
    guests.iter().flat_map(|guest| &guest.cards).all(|card| *card.transport == card::ROCE)
}

/// Two guests with `card`, which may also be `siw` or `rxe`, that run the plain program.
pub fn scenario(language: &Language, card: &str, transport: Option<&str>) -> Result<Scenario> {
    let soft = [SoftRdma::Siw, SoftRdma::Rxe]
        .into_iter()
        .find(|soft| soft.name() == sim::names::normalise(card));
    let (language, keys) = match soft {
        Some(soft) => {
            (language.clone(), format!("card = 'virtio-net'\nsoft-rdma = '{}'", soft.name()))
        }
        None => {
            let names = Vec::from_iter(language.models.iter().map(|model| model.name));
            let name = names[sim::names::choose("card", card, &names).input("use --card")?];
            (language.with_card(name, transport)?, format!("card = '{name}'"))
        }
    };
    let mut text = String::from("clock = 'lockstep'\n");
    for (name, host) in [("left", 1), ("right", 2)] {
        text += &format!("[node.{name}]\n{keys}\naddress = '192.0.2.{host}/24'\n");
        // No step may crash its program, or the driver's provider in it.
        text += "expect.no-kernel-log = 'verbs\\[\\d+\\]:? (segfault|general protection|trap)(.* in [\\w-]+)?'\n";
    }
    text += &format!(
        "[node.server]\npeer = 'rping-server'\naddress = '{}/24'\n",
        connect::BUILT_IN_SERVER
    );
    let name = Vec::from_iter([card].into_iter().chain(transport)).join("-");
    let mut scenario =
        Source::new(&language, &name, &name, Path::new(""), text.as_bytes())?.parse()?;
    let guests = &mut scenario.topology.guests;
    if let Some(wanted) = transport
        .map(sim::names::normalise)
        .filter(|name| name != guests[0].cards[0].transport.name)
    {
        return Err(Error::Input(format!("{card} does not speak {wanted}")));
    }
    let scripts = Program::plain().scripts(is_roce(guests));
    guests.iter_mut().zip(scripts).for_each(|(guest, script)| guest.run = script);
    // Each step of it is one that may fail.
    scenario.expectations[1].output.extend(regex::Regex::new("(?m)^s1: 1 succeeded"));
    Ok(scenario)
}

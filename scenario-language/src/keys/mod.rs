//! Every key of a scenario, declared once. The reader, the writer and the schema run these
//! declarations: see [`crate::table`].

mod defect;
mod expect;
pub(crate) mod fault;
mod firmware;
mod further_cards;
mod guest;
mod node;
mod peer;

pub use guest::check_append;

use crate::defect::Sign;
use crate::forms::{duration, flag, number, one_of, quote_key, size, trimmed};
use crate::patterns::{Patterns, Searched};
use crate::table::{self, Table};
use crate::tree::{Item, Read};
use crate::variants::{GUESTS, VARIANT};
use crate::{Clock, DEFAULT_RECORD_LIMIT, Language, Scenario, Source, marks};
use serde_json::{Value as Json, json};
use setup::Nic;
use sim::faults::Action;
use sim::{Models, NodeId, Spec};
use std::path::Path;
use std::time::Duration;

/// The `card` that is an ordinary NIC.
pub const VIRTIO_NET: &str = "virtio-net";
const MAX_FAULTS: usize = 4096;
const MAX_ROUNDS: u32 = 10_000;

/// What the values of one file are read with.
pub(crate) struct Context<'a> {
    /// Where relative paths start.
    pub base: &'a Path,
    pub patterns: &'a Patterns,
    pub language: &'a Language,
}

/// The tables under `node` and `fault`, which are read after the run's own keys.
struct Parts<'a> {
    nodes: Option<&'a Item>,
    faults: Option<&'a Item>,
}

fn declare<'a>(table: &mut Table<'a>, run: &mut Scenario, context: &Context) -> Read<Parts<'a>> {
    let (spec, plain) = (&mut run.topology.spec, Spec::new(Vec::new()));
    table
        .key("description", trimmed(), "What the scenario shows")
        .or(String::new(), &mut run.description)?;
    table
        .key(
            "rule",
            trimmed(),
            "What says that its expectations are right, such as a section of an RFC",
        )
        .or(String::new(), &mut run.rule)?;
    table
        .key(
            "seed",
            number(0..=u64::MAX),
            "For chances, ports, sequence numbers, and turns in lock-step",
        )
        .or(plain.seed, &mut spec.seed)?;
    table
        .key("mtu", number(576..=::firmware::net::Frame::MAX_MTU), "Every node's MTU")
        .or(plain.mtu, &mut spec.mtu)?;
    let clocks = one_of("clock", Clock::ALL.into(), |clock| clock.name());
    table
        .key(
            "clock",
            clocks,
            "In lockstep the guests' instructions drive all time, and a run repeats",
        )
        .or(Clock::Real, &mut run.topology.clock)?;
    table
        .key("timeout", duration(), "How long the scripts may take")
        .or(Duration::from_secs(120), &mut run.timeout)?;
    table
        .key("settle", duration(), "How long tasks get to leave the kernel after the end")
        .or(Duration::from_secs(5), &mut run.settle)?;
    table
        .key(
            "rounds",
            number(1..=MAX_ROUNDS),
            "How often the scripts run, one time after the other",
        )
        .or(1, &mut run.rounds)?;
    table
        .key("audit", flag(), "true unloads the driver afterwards, and fails on what is left")
        .or(false, &mut run.audit)?;

    let mut records = run.record.is_some();
    let mut limit = run.record.unwrap_or(DEFAULT_RECORD_LIMIT);
    table.key("record", flag(), "false: no trace, capture or recording").or(true, &mut records)?;
    table
        .key("record-limit", size(), "How large each of those three may grow")
        .or(DEFAULT_RECORD_LIMIT, &mut limit)?;
    run.record = records.then_some(limit);

    table.inner("expect", "key", "What the whole run must show", |expect| {
        if !records {
            expect.exclude("trace", "a scenario with `record = false`")?;
        }
        let about = "Regular expressions that must match lines of trace.jsonl, in this order";
        let patterns = context.patterns.form(Searched::TraceLine).list();
        expect.key("trace", patterns, about).or(Vec::new(), &mut run.expected_trace)?;
        Ok(())
    })?;

    defect::declare(table, &mut run.defect, context)?;

    let nodes = || json!({ "type": "object", "minProperties": 1, "additionalProperties": node::schema(context.language) });
    let faults = || {
        let required = json!({ "required": ["node", "on", "do"] });
        json!({ "type": "array", "items": { "allOf": [*fault::SCHEMA, required] } })
    };
    Ok(Parts {
        nodes: table.by_hand("node", nodes, "The nodes, by name"),
        faults: table.by_hand(
            "fault",
            faults,
            "The faults, in the order in which they see a message",
        ),
    })
}

/// Reads a scenario whose variants are resolved.
pub(crate) fn read(root: &Item, scenario: &mut Scenario, context: &Context) -> Read<()> {
    let parts =
        table::read(root, context.language.schema(), |table| declare(table, scenario, context))?;
    let nodes = parts.nodes.map(Item::entries).transpose()?.unwrap_or_default();
    if nodes.is_empty() {
        return Err(root.problem("a scenario needs at least one `[node.NAME]`"));
    }
    node::read_all(nodes, scenario, context)?;
    let faults = parts.faults.map(Item::list).unwrap_or_default();
    if let Some(excess) = faults.get(MAX_FAULTS) {
        return Err(excess.problem(format!("a scenario has at most {MAX_FAULTS} faults")));
    }
    let spec = &mut scenario.topology.spec;
    let faults = &fault::of_their_transports(faults, &spec.nodes)?;
    spec.faults = faults.iter().map(|item| fault::read(item, &spec.nodes)).collect::<Read<_>>()?;
    for (fault, item) in spec.faults.iter().zip(faults) {
        if let Some(round) = fault.round.filter(|round| *round > scenario.rounds) {
            return Err(item.problem(format!(
                "this fault is for round {round}, and `rounds` is {}",
                scenario.rounds
            )));
        }
    }
    let signs = scenario.defect.iter().flat_map(|defect| defect.signs.iter().chain(&defect.along));
    for (sign, item) in signs.zip(root.get("defect").into_iter().cycle()) {
        if let Sign::Fault(number) = sign
            && *number > faults.len()
        {
            return Err(item.key_problem(format!(
                "a sign names fault {number}, and there are only {}",
                faults.len()
            )));
        }
    }
    marks::check(&scenario.topology, nodes, faults)
}

pub(crate) fn write(scenario: &Scenario) -> String {
    let patterns = Patterns::default();
    let (spec, context) =
        (&scenario.topology.spec, &Context::blank(&patterns, &scenario.source.language));
    let mut text = table::write(|table| declare(table, &mut scenario.clone(), context).map(drop));
    for (index, spec) in NodeId::each(&spec.nodes) {
        let keys = node::write(scenario, index, context);
        text += &format!("\n[node.{}]\n{keys}", quote_key(&spec.name));
    }
    for each in &spec.faults {
        text += &format!("\n[[fault]]\n{}", fault::write(each, &spec.nodes));
    }
    text
}

impl Context<'_> {
    /// For writing and describing, which read nothing.
    fn blank<'a>(patterns: &'a Patterns, language: &'a Language) -> Context<'a> {
        Context { base: Path::new(""), patterns, language }
    }
}

pub(crate) fn schema(language: &Language) -> Json {
    let source = Source::new(language, "", "", Path::new(""), b"").expect("no bytes are text");
    let mut schema = table::describe([Scenario::blank(source)], |table, scenario| {
        declare(table, scenario, &Context::blank(&Patterns::default(), language)).map(drop)
    });
    let mut variant = json!({ "type": "object", "additionalProperties": false });
    for name in table::names(&schema).into_iter().filter(|&name| name != "fault") {
        variant["properties"][name] = json!({ "$ref": format!("#/properties/{name}") });
    }
    variant["properties"][GUESTS] = json!({ "$ref": "#/properties/node/additionalProperties" });
    schema["properties"][VARIANT] = json!({
        "type": "object",
        "minProperties": 1,
        "additionalProperties": variant,
        "description": "The scenarios that the file stands for, each with what it changes",
    });
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = "rnicsim scenario".into();
    schema["required"] = json!(["node"]);
    schema
}

/// Refuses a file's key that is unknown, or written twice.
pub(crate) fn check_names(root: &Item, language: &Language) -> Read<()> {
    root.named("key", &table::names(language.schema())).map(drop)
}

/// The keys that a variant may have.
pub(crate) fn of_a_variant(language: &Language) -> Vec<&str> {
    table::names(&language.schema()["properties"][VARIANT]["additionalProperties"])
}

fn nics(models: Models) -> Vec<Nic> {
    let cards = models.iter().map(|model| Nic::Card(model));
    cards.chain([Nic::VirtioNet { soft: None }]).collect()
}

/// The word after `card`.
pub fn card_name(nic: Nic) -> &'static str {
    if let Nic::Card(model) = nic { model.name } else { VIRTIO_NET }
}

/// What `card` takes.
pub fn cards(models: Models) -> Vec<&'static str> {
    nics(models).into_iter().map(card_name).collect()
}

/// What `peer` takes.
pub fn peers() -> Vec<&'static str> {
    sim::PeerKind::ALL.map(sim::PeerKind::name).into()
}

/// What `do` takes.
pub fn actions() -> Vec<&'static str> {
    Action::all().iter().map(Action::name).collect()
}

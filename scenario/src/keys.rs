//! Every key of a scenario file. The parser and the JSON schema both read these tables.

use firmware::gate::ViolationKind;
use firmware::time::Timer;
use serde_json::{Value, json};
use setup::Nic;

pub struct Key {
    pub name: &'static str,
    kind: Kind,
    about: &'static str,
}

enum Kind {
    Text,
    /// One string, or a list of them.
    Texts,
    Integer,
    /// An integer, or this word.
    IntegerOr(&'static str),
    Fraction,
    Flag,
    Choice(fn() -> Vec<&'static str>),
    Table(&'static [Key]),
    /// A table with names of the user's choice, and values of these JSON types.
    Map(&'static [&'static str]),
    Nodes,
    Faults,
}
use Kind::*;

const fn key(name: &'static str, kind: Kind, about: &'static str) -> Key {
    Key { name, kind, about }
}

pub const VIRTIO_NET: &str = "virtio-net";

pub fn cards() -> Vec<&'static str> {
    devmodel::MODELS.iter().map(|model| model.name).chain([VIRTIO_NET]).collect()
}

pub fn card_name(nic: Nic) -> &'static str {
    if let Nic::Card(model) = nic { model.name } else { VIRTIO_NET }
}

pub fn peers() -> Vec<&'static str> {
    sim::PeerKind::ALL.map(sim::PeerKind::name).into()
}

pub fn violations() -> Vec<&'static str> {
    ViolationKind::ALL.map(ViolationKind::name).into()
}

pub fn timers() -> Vec<&'static str> {
    Timer::ALL.map(Timer::name).into()
}

/// Each action, with the keys that go with it.
pub const ACTIONS: &[(&str, &[&str])] = &[
    ("pass", &[]),
    ("drop", &[]),
    ("hold", &["for", "until"]),
    ("edit", &["set"]),
    ("truncate", &["bytes"]),
    ("mute", &[]),
    ("fin", &[]),
    ("rst", &[]),
    ("terminate", &["layer", "type", "code"]),
    ("inject", &["hex"]),
    ("raise", &["event", "set"]),
    ("refuse", &["error"]),
    ("die", &[]),
    ("link-down", &[]),
    ("link-up", &[]),
    ("stall", &[]),
    ("resume", &[]),
    ("fatal", &[]),
    ("vanish", &[]),
    ("unplug", &[]),
];

pub fn actions() -> Vec<&'static str> {
    ACTIONS.iter().map(|action| action.0).collect()
}

pub const TOP: &[Key] = &[
    key("description", Text, "What the scenario shows"),
    key("seed", Integer, "For chances, ports and sequence numbers. Default 1"),
    key("timeout", Text, "How long the scripts may take. Default 2m"),
    key("settle", Text, "How long tasks get to leave the kernel after the end. Default 5s"),
    key("audit", Flag, "true unloads the driver after the scripts, and fails on what is left"),
    key("mtu", Integer, "Every node's MTU. Default 1500"),
    key("record", Flag, "false: no trace, capture or recording"),
    key("record-limit", Text, "How large each of those three may grow. Default 1G"),
    key("expect", Table(RUN_EXPECT), "What the whole run must show"),
    key("node", Nodes, "The nodes, by name"),
    key("fault", Faults, "The faults, in the order in which they see a message"),
];

pub const RUN_EXPECT: &[Key] = &[key(
    "trace",
    Texts,
    "Regular expressions that must match lines of trace.jsonl, in this order",
)];

pub const NODE: &[Key] = &[
    key("card", Choice(cards), "Makes the node a guest with this card"),
    key("peer", Choice(peers), "Makes the node a built-in peer"),
    key("tap", Text, "Makes the node a port on this TAP interface of the host"),
    key("address", Text, "An IPv4 address with its prefix"),
    key(
        "timers",
        Map(&["string"]),
        "A duration or \"never\" for each timer that the card or peer owns",
    ),
    key("mpa", Table(MPA), "What a peer, or a card that negotiates, offers"),
    key("expect", Table(NODE_EXPECT), "What the node must show"),
    key("soft-rdma", Choice(|| vec!["siw"]), "With virtio-net: a software RDMA driver"),
    key("kernel", Text, "A kernel's name, or a path"),
    key("firmware", Text, "For amso1100: fixed or 2006"),
    key("run", Text, "A POSIX shell script, run as root"),
    key("kill-after", Text, "The script's processes are killed after this long"),
    key("wait-for-device", Flag, "false starts the script even if no RDMA device came up"),
    key("programs", Texts, "C files to compile for the guest and put on its path"),
    key("packages", Texts, "More Debian packages"),
    key("modules", Texts, "More kernel modules to load"),
    key("module-args", Map(&["string", "array"]), "Parameters, by module"),
    key("files", Map(&["string"]), "Host paths, by guest path"),
    key("cpus", Integer, "Default 1"),
    key("memory", Text, "Default 512M"),
    key("iommu", Flag, "true gives the guest an IOMMU"),
    key("port", Integer, "The port that a peer listens on or connects to"),
    key("server", Text, "The address that a client connects to"),
    key("count", Integer, "A client's pings. Default 1"),
    key("size", Integer, "The bytes of each ping. Default 64"),
    key("after", Text, "A mark that a client waits for"),
];

pub const MPA: &[Key] = &[
    key("revision", Integer, "0, 1 or 2"),
    key("crc", Flag, "Ask for CRCs"),
    key("markers", Flag, "Ask for markers"),
];

pub const NODE_EXPECT: &[Key] = &[
    key("exit", IntegerOr("any"), "The script's exit status. Default 0"),
    key("output", Texts, "Regular expressions that must match the output"),
    key("no-output", Texts, "Regular expressions that must not match the output"),
    key(
        "kernel-log",
        Texts,
        "Regular expressions that must match the kernel log; a matching oops or warning is no failure",
    ),
    key("no-kernel-log", Texts, "Regular expressions that must not match the kernel log"),
    key("hang", Text, "A regular expression that must match the stack of a stuck task"),
    key("violations", Texts, "Kinds of contract violation that must occur, and are no failure"),
];

pub const FAULT: &[Key] = &[
    key("node", Text, "The node at which the fault waits"),
    key("on", Text, "Its point, as `rnicsim list` shows them"),
    key("do", Choice(actions), "Its action"),
    key("match", Map(&["string", "integer", "boolean"]), "Only messages with these field values"),
    key("nth", Integer, "Starts at this matching message. Default 1"),
    key("times", IntegerOr("all"), "How often it fires. Default 1"),
    key("chance", Fraction, "Fires with this probability"),
    key("after", Text, "Counts only once this mark is set, or from power-on"),
    key("delay", Text, "The message passes, and the action follows this much later"),
    key("mark", Text, "A mark to set when it triggers"),
    key("expect", Table(FAULT_EXPECT), "What the fault must have seen"),
    key("for", Text, "hold: for this long"),
    key("until", Text, "hold: until this mark"),
    key("set", Map(&["string", "integer", "boolean"]), "edit, raise: the fields to set"),
    key("bytes", Integer, "truncate: how many go out"),
    key("layer", Integer, "terminate: its layer"),
    key("type", Integer, "terminate: its error type"),
    key("code", Integer, "terminate: its error code"),
    key("hex", Text, "inject: the bytes"),
    key("event", Text, "raise: the event"),
    key("error", Text, "refuse: the error"),
];

pub const FAULT_EXPECT: &[Key] = &[key(
    "seen",
    IntegerOr("any"),
    "Exactly this many messages must have matched; with \"any\" the fault need not fire",
)];

fn table(keys: &[Key]) -> Value {
    let property = |key: &Key| {
        let mut schema = match key.kind {
            Text => json!({ "type": "string" }),
            Texts => json!({ "type": ["string", "array"], "items": { "type": "string" } }),
            Integer => json!({ "type": "integer", "minimum": 0 }),
            IntegerOr(word) => {
                json!({ "anyOf": [{ "type": "integer", "minimum": 0 }, { "const": word }] })
            }
            Fraction => json!({ "type": "number", "minimum": 0, "maximum": 1 }),
            Flag => json!({ "type": "boolean" }),
            Choice(choices) => json!({ "enum": choices() }),
            Table(keys) => table(keys),
            Map(types) => json!({ "type": "object", "additionalProperties": { "type": types } }),
            Nodes => {
                json!({ "type": "object", "minProperties": 1, "additionalProperties": table(NODE) })
            }
            Faults => {
                json!({ "type": "array", "items": { "allOf": [table(FAULT), { "required": ["node", "on", "do"] }] } })
            }
        };
        schema["description"] = key.about.into();
        (key.name.to_owned(), schema)
    };
    json!({ "type": "object", "additionalProperties": false, "properties": keys.iter().map(property).collect::<serde_json::Map<_, _>>() })
}

/// It describes the plain spelling; the parser takes more.
pub fn schema() -> Value {
    let mut schema = table(TOP);
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = "rnicsim scenario".into();
    schema["required"] = json!(["node"]);
    schema
}

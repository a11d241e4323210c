//! The reader, the writer and the schema agree.

use crate::{CLIENT, GUEST, accepted, assert_refused};
use rnicsim_scenario::{faults, keys, write};
use serde_json::Value;

/// Has no default, and is spelled as the writer spells it.
const EVERYTHING: &str = r#"description = "d"
seed = 18446744073709551615
mtu = 9000
timeout = "1m 1s"
settle = "1ms"
audit = true
record-limit = "1.5K"
expect.trace = ["a", "b"]

[node."a b"]
card = "amso1100"
address = "192.0.2.1/24"
firmware = "2006"
timers.connect = "10s"
timers.retransmit = "never"
kernel = "k"
cpus = 2
memory = "768M"
disk = "2M"
iommu = true
wait-for-device = false
packages = ["p", "q/bookworm"]
modules = ["m"]
module-args = { m = "a=1 b=2" }
programs = ["bundled:flush.c"]
program-flags = "-DA -lz"
files = { "/a" = "/" }
run = "true"
collect = ["/tmp/*.csv"]
may-reboot = true
kill-after = "2s"
expect.exit = 0
expect.output = ["a"]
expect.no-output = ["b"]
expect.kernel-log = ["c"]
expect.no-kernel-log = ["d"]
expect.known-reports = ["f"]
expect.hang = "e"
expect.violations = ["leak"]

[node.siw]
card = "virtio-net"
address = "192.0.2.2/24"
soft-rdma = "siw"

[node.client]
peer = "rping-client"
address = "192.0.2.3/24"
port = 1
server = "192.0.2.1"
count = 2
size = 3
after = "go"
mpa.revision = 1
mpa.crc = false
mpa.markers = true
expect.exit = "any"

[node.tap]
tap = "tap0"

[[fault]]
node = "client"
on = "rx.fpdu"
match = { opcode = "write", stag = 7 }
nth = 2
times = "all"
chance = 0.5
after = "power-on"
delay = "1s"
mark = "go"
expect.seen = "any"
do = "fin"
"#;

#[test]
fn what_is_read_is_written_again() {
    assert_eq!(write::whole(&accepted(EVERYTHING)), EVERYTHING);
    let unrecorded = format!("record = false\n\n{}", CLIENT.replace('\'', "\""));
    assert_eq!(write::whole(&accepted(&unrecorded)), unrecorded);
}

#[test]
fn a_finding_asks_for_no_output_and_no_status_and_is_the_same_run() {
    let (before, after) = (accepted(EVERYTHING), accepted(&write::finding(&accepted(EVERYTHING))));
    assert_eq!(format!("{:?}", before.topology.spec), format!("{:?}", after.topology.spec));
    assert!(after.expected_trace.is_empty());
    assert!(after.expectations.iter().all(|node| node.exit.is_none() && node.output.is_empty()));
}

#[test]
fn every_action_is_read_as_itself_and_written_with_its_keys() {
    let nodes = accepted(GUEST).topology.spec.nodes;
    for action in keys::actions() {
        let own_keys: &[&str] = match action {
            "hold" => &["for = \"1s\"\n", "until = \"go\"\n"],
            "edit" => &["set = { stag = 1 }\n"],
            "truncate" => &["bytes = 0\n"],
            "terminate" => &["", "layer = 1\ntype = 2\ncode = 3\n"],
            "inject" => &["hex = \"00ff\"\n"],
            "raise" => &["event = \"abort-req-rss\"\nset = { status = 1 }\n"],
            // This needs a command, and is tried with each card's.
            "refuse" => continue,
            _ => &[""],
        };
        for own in own_keys {
            let on = if ["duplicate", "split"].contains(&action) { "tx.frame" } else { "tx.fpdu" };
            let text = format!("node = \"a\"\non = \"{on}\"\ndo = \"{action}\"\n{own}");
            let fault = faults::parse_one(&text, &nodes).unwrap();
            assert_eq!(fault.action.name(), action);
            assert_eq!(write::fault(&fault, &nodes), text);
        }
    }
}

#[test]
fn each_cards_limits_features_and_refusals_are_read_and_written() {
    for model in cards::ALL {
        let node = format!("\n[node.a]\ncard = \"{}\"\naddress = \"192.0.2.1/24\"\n", model.name);
        let line = node.lines().count() + 1;
        for limit in model.limits {
            let (name, least) = (limit.name, *limit.range.start());
            let text = format!("{node}limits.{name} = {least}\n");
            assert_eq!(accepted(&text).topology.spec.nodes[0].limits[name], least);
            assert_eq!(write::whole(&accepted(&text)), text);
            let excess = format!("{node}limits.{name} = {}", u128::from(*limit.range.end()) + 1);
            assert_refused(&excess, &format!("`{name}` must be from {least} to"));
        }
        for feature in model.features {
            let (name, has) = (feature.name, !feature.by_default);
            let text = format!("{node}features.{name} = {has}\n");
            assert_eq!(accepted(&text).topology.spec.nodes[0].features[name], has);
            assert_eq!(write::whole(&accepted(&text)), text);
        }
        for refusable in model.refusable() {
            let fault = format!("node = \"a\"\non = \"{}\"\ndo = \"refuse\"\n", refusable);
            let plain = format!("{node}\n[[fault]]\n{fault}");
            let named =
                refusable.errors.iter().map(|error| format!("{plain}error = \"{}\"\n", error.0));
            for text in named.chain([plain.clone()]) {
                assert_eq!(write::whole(&accepted(&text)), text);
            }
            assert_refused(
                &format!("{plain}error = 'no-such'"),
                &format!("s.toml:{}:9: unknown error", line + 5),
            );
        }
        assert_refused(
            &format!("{node}limits.no-such = 1"),
            &format!("s.toml:{line}:8: unknown limit `no-such`"),
        );
        assert_refused(&format!("{node}features.no-such = 1"), "unknown feature `no-such`");
    }
    assert_refused(&format!("{CLIENT}limits.qps = 1"), "`limits` does not apply to rping-client");
}

#[test]
fn a_key_of_another_kind_of_node_is_refused() {
    let tap = "[node.a]\ntap = 'tap0'\n";
    let server = "[node.a]\npeer = 'rping-server'\naddress = '192.0.2.1/24'\n";
    for (node, key, message) in [
        (GUEST, "peer = 'idle'", "`peer` does not apply to a guest"),
        (GUEST, "soft-rdma = 'siw'", "`soft-rdma` does not apply to chelsio-t5"),
        (GUEST, "mpa.crc = true", "`mpa` does not apply to chelsio-t5, whose driver negotiates"),
        (CLIENT, "run = 'true'", "`run` does not apply to rping-client"),
        (CLIENT, "expect.hang = 'a'", "`hang` does not apply to rping-client"),
        (CLIENT, "mpa = { revision = 0, crc = false }", "`crc` does not apply to revision 0"),
        (server, "expect.exit = 0", "`exit` does not apply to rping-server"),
        (tap, "address = '192.0.2.1/24'", "`address` does not apply to a TAP port"),
        (GUEST, "artifacts = 1", "unknown key `artifacts`. The choices are card, "),
    ] {
        assert_refused(&format!("{node}{key}"), message);
    }
}

#[test]
fn a_written_exit_status_is_told_from_the_default() {
    for (key, exit, is_written) in [
        ("", Some(0), false),
        ("expect.exit = 0", Some(0), true),
        ("expect.exit = 'any'", None, true),
    ] {
        let expect = accepted(&format!("{GUEST}{key}")).expectations.remove(0);
        assert_eq!((expect.exit, expect.exit_is_written), (exit, is_written));
    }
}

#[test]
fn the_schema_has_each_keys_values_and_default() {
    let schema = crate::language().schema().clone();
    let node = &schema["properties"]["node"]["additionalProperties"]["properties"];
    assert_eq!(schema["properties"]["mtu"]["minimum"], 576);
    assert_eq!(schema["properties"]["timeout"]["default"], "2m");
    assert_eq!(node["card"]["enum"], Value::from(keys::cards(cards::ALL)));
    assert_eq!(node["mpa"]["properties"]["revision"]["anyOf"][1]["maximum"], 2);
    assert_eq!(node["timers"]["properties"].as_object().unwrap().len(), 6);
    // These depend on the node.
    assert!(node["port"].get("default").is_none() && node["kernel"].get("default").is_none());
}

#[test]
fn an_error_shows_its_line_with_the_place_marked() {
    assert_refused(
        &format!("{GUEST}kill-after = 'é'"),
        "\n  |\n5 | kill-after = 'é'\n  |              ^^^",
    );
}

#[test]
fn an_x722_gets_two_cpus_and_is_refused_one() {
    let node = "\n[node.a]\ncard = \"intel-x722\"\naddress = \"192.0.2.1/24\"\n";
    assert_eq!(accepted(node).topology.guests[0].cpus, 2);
    assert_eq!(accepted(&format!("{node}cpus = 3")).topology.guests[0].cpus, 3);
    let why = "`cpus` must be at least 2 for intel-x722: with one, `i40e` offers no RDMA device";
    assert_refused(&format!("{node}cpus = 1"), why);
}

//! What a fault can match, and when it can end.

use crate::{GUEST, accepted, assert_refused};
use rnicsim_scenario::{faults, write};

const SIW: &str = "[node.a]\ncard = 'virtio-net'\nsoft-rdma = 'siw'\naddress = '192.0.2.1/24'\n";

fn scenario(node: &str, on: &str, action: &str, keys: &str) -> String {
    format!("{node}[[fault]]\nnode = 'a'\non = '{on}'\ndo = '{action}'\n{keys}")
}

#[test]
fn lists_ranges_and_ends_are_written_and_stored_as_they_are_read() {
    let nodes = accepted(GUEST).topology.spec.nodes;
    for keys in [
        "match = { opcode = [\"send\", 0], msn = \"1-5\", remote = \"2001:db8::/32\" }\ndo = \"pass\"\n",
        "do = \"drop\"\nfor = \"1s\"\n",
        "times = 1\ndo = \"drop\"\nuntil = \"go\"\n",
        "times = \"all\"\ndo = \"mute\"\nuntil = \"go\"\n",
        "do = \"link-down\"\nfor = \"1s\"\n",
        "do = \"stall\"\nfor = \"1s\"\n",
    ] {
        let text = format!("node = \"a\"\non = \"tx.fpdu\"\n{keys}");
        let fault = faults::parse_one(&text, &nodes).unwrap();
        assert_eq!(write::fault(&fault, &nodes), text);
        assert_eq!(fault, serde_json::from_value(serde_json::json!(fault)).unwrap());
    }
}

#[test]
fn a_match_that_nothing_could_meet_is_refused() {
    for (on, keys, cause) in [
        ("rx.fpdu", "match.msn = []", "an empty list matches nothing"),
        ("rx.fpdu", "match.msn = '5-1'", "this range ends before it begins"),
        ("rx.fpdu", "match.msn = 'one-two'", "takes a number, or a range such as"),
        ("rx.fpdu", "match.msn = '..'", "takes a number, or a range such as"),
        ("rx.fpdu", "match.opcode = ['send', 'wirte']", "did you mean `write`?"),
        ("rx.fpdu", "match.src_port = '1-65536'", "`src_port` is at most 65535"),
        ("rx.fpdu", "match.src = 'server'", "`src` takes an IPv4 address, a network"),
        ("rx.fpdu", "match.src = '192.0.2.0/33'", "`src` takes an IPv4 address, a network"),
        ("rx.fpdu", "match.src = '192.0.2.1-::1'", "`src` takes an IPv4 address, a network"),
        ("rx.frame", "match.src = '::1'", "`local` and `remote` take IPv6"),
        ("cqe", "match.src = '192.0.2.1'", "unknown field `src`"),
        ("irq", "match.remote = '192.0.2.1'", "unknown field `remote`"),
        ("start", "match.remote = '192.0.2.1'", "`pass` is not done to a connection"),
    ] {
        assert_refused(&scenario(GUEST, on, "pass", keys), cause);
    }
    assert_refused(&scenario(GUEST, "rx.fpdu", "edit", "set.msn = '1-2'"), "takes a number");
    assert_refused(&scenario(GUEST, "rx.fpdu", "edit", "set.msn = [1]"), "of type array");
    assert_refused(&scenario(GUEST, "rx.fpdu", "edit", "set.remote_port = 1"), "unknown field");
}

#[test]
fn an_end_that_makes_no_sense_is_refused() {
    for (on, action, keys, cause) in [
        ("rx.fpdu", "rst", "for = '1s'", "`for` does not apply to `do = \"rst\"`"),
        ("rx.fpdu", "mute", "for = '1s'\nuntil = 'a'", "`mute` takes either `for` or `until`"),
        ("rx.fpdu", "drop", "for = '0s'", "it would end as it begins"),
        ("rx.fpdu", "drop", "until = 'a'\nmark = 'a'", "it sets this mark itself"),
        ("rx.fpdu", "drop", "until = 'a'\nafter = 'a'", "would end before it begins"),
        ("mark.a", "link-down", "until = 'a'", "would end before it begins"),
        ("start", "drop", "for = '1s'", "it needs a message"),
    ] {
        assert_refused(&scenario(GUEST, on, action, keys), cause);
    }
}

#[test]
fn siw_has_the_points_above_tcp_with_the_actions_that_its_wire_allows() {
    for (action, keys) in [
        ("pass", ""),
        ("hold", "for = '1s'"),
        ("edit", "set.stag = 1"),
        ("rst", ""),
        ("link-down", ""),
    ] {
        accepted(&scenario(SIW, "tx.fpdu", action, keys));
    }
    for (action, keys) in
        [("drop", ""), ("truncate", "bytes = 1"), ("mute", ""), ("fin", ""), ("stall", "")]
    {
        assert_refused(&scenario(SIW, "tx.fpdu", action, keys), "this node's TCP is not ours");
    }
    let plain = SIW.replace("soft-rdma = 'siw'\n", "");
    assert_refused(&scenario(&plain, "tx.fpdu", "pass", ""), "unknown point `tx.fpdu`");
    assert_refused(&scenario(&plain, "rx.syn", "rst", ""), "this node's TCP is not ours");
}

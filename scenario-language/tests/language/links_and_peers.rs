//! The keys of links, and those of a peer's connections.

use crate::{CLIENT, GUEST, accepted, assert_refused};
use rnicsim_scenario::write;

#[test]
fn they_are_written_as_they_are_read() {
    for keys in [
        "connections = 2\nprivate-data = \"é\"\nlink.latency = \"5ms\"\nlink.rate = \"2500Mbit\"\n",
        "private-data = { hex = \"00ff\" }\nlink.rate = \"1001bit\"\n",
    ] {
        let text = format!("\n{}{keys}", CLIENT.replace('\'', "\""));
        assert_eq!(write::whole(&accepted(&text)), text);
    }
}

#[test]
fn a_rate_is_in_bits_however_that_is_spelled() {
    for rate in ["2.5Gbit", "2.5 Gbit/s", "2500mbps", "2.5Gb/s", " 2500000 kbit "] {
        for node in [GUEST, "[node.a]\ntap = 'tap0'\n"] {
            let link = accepted(&format!("{node}link.rate = '{rate}'")).topology.spec.nodes[0].link;
            assert_eq!(link.rate.map(u64::from), Some(2_500_000_000), "{rate}");
        }
    }
}

#[test]
fn what_no_link_or_peer_could_do_is_refused() {
    let data = |len| format!("private-data = '{}'", "x".repeat(len));
    accepted(&format!("{CLIENT}mpa.revision = 1\n{}", data(512)));
    for (keys, cause) in [
        ("link.rate = '100MB/s'", "could be bytes or bits"),
        ("link.rate = 100", "is not a rate such as"),
        ("link.rate = '0Mbit'", "is not from 1kbit to 10Tbit"),
        ("link.latency = 5", "needs a unit"),
        ("connections = 4097", "must be from 1 to 4096"),
        ("connections = 17\nsize = 16777216", "at most 256 MiB"),
        ("private-data.hex = 'f'", "pairs of hexadecimal digits"),
        ("private-data = 5", "takes a string in quotes"),
        (&data(509), "and these are 509"),
    ] {
        assert_refused(&format!("{CLIENT}{keys}"), cause);
    }
    let idle = "[node.a]\npeer = 'idle'\naddress = '192.0.2.1/24'\n";
    assert_refused(&format!("{idle}private-data = 'a'"), "does not apply to idle");
    assert_refused(&format!("{GUEST}connections = 2"), "does not apply to a guest");
}

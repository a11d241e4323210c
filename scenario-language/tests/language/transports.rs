//! Which transport a node speaks, and what follows from that.

use crate::{GUEST, accepted, assert_refused};

const E810: &str = "[node.b]\ncard = 'intel-e810'\naddress = '192.0.2.2/24'\n";
const RXE: &str = "[node.c]\ncard = 'virtio-net'\nsoft-rdma = 'rxe'\naddress = '192.0.2.3/24'\n";
const PEER: &str = "[node.peer]\npeer = 'rping-server'\naddress = '192.0.2.9/24'\n";

#[test]
fn a_peer_speaks_roce_if_all_guests_do_or_it_is_told() {
    for (parts, wanted) in [
        ([PEER, "", ""], &["iwarp"][..]),
        ([PEER, "transport = 'roce'", ""], &["roce"]),
        ([PEER, E810, RXE], &["roce"; 3]),
        ([PEER, E810, "transport = 'iwarp'"], &["iwarp"; 2]),
        ([PEER, "transport = 'iwarp'\n", E810], &["iwarp", "roce"]),
        ([PEER, E810, GUEST], &["iwarp", "roce", "iwarp"]),
    ] {
        let scenario = accepted(&parts.concat());
        let written = accepted(&rnicsim_scenario::write::whole(&scenario));
        for nodes in [scenario.topology.spec.nodes, written.topology.spec.nodes] {
            assert_eq!(Vec::from_iter(nodes.iter().map(|node| node.transport.name)), wanted);
        }
    }
}

#[test]
fn what_a_transport_lacks_is_refused_with_the_nearest_that_it_has() {
    let fault =
        |on: &str, action: &str| format!("[[fault]]\nnode = 'b'\non = '{on}'\ndo = '{action}'");
    let long = format!("private-data = '{}'", "a".repeat(57));
    for (parts, cause) in [
        ([GUEST, "transport = 'roce'", ""], "chelsio-t5 speaks only iwarp"),
        ([RXE, "transport = 'iwarp'", ""], "rxe speaks only roce"),
        ([E810, PEER, "mpa.crc = false"], "`mpa` does not apply to RoCEv2"),
        ([E810, PEER, "timers.accept = '1s'"], "`accept` does not apply"),
        ([E810, PEER, &long], "56 bytes of private data"),
        ([E810, &fault("tx.fpdu", "drop"), ""], "unknown point `tx.fpdu`"),
        ([E810, &fault("tx.send", "rst"), ""], "`die` or `link-down`"),
        ([E810, &fault("tx.send", "mute"), ""], "`drop` with"),
        ([E810, &fault("cqe", "duplicate"), ""], "only a frame or a packet"),
    ] {
        assert_refused(&parts.concat(), cause);
    }
}

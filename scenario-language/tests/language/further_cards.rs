//! Nodes that are further cards of a guest.

use crate::{CLIENT, GUEST, accepted, assert_refused};
use sim::NodeId;

fn card(number: u8, kind: &str) -> String {
    format!("[node.card-{number}]\nguest = 'A'\ncard = '{kind}'\naddress = '10.{number}.0.1/16'\n")
}

#[test]
fn a_card_may_stand_before_its_guest_and_shapes_its_defaults() {
    let scenario = accepted(
        &[&card(1, "intel-x722"), GUEST, &card(2, "virtio-net"), "soft-rdma = 'siw'"].concat(),
    );
    let written = accepted(&rnicsim_scenario::write::whole(&scenario));
    for topology in [scenario.topology, written.topology] {
        let [guest] = &topology.guests[..] else { panic!("there is one guest") };
        assert_eq!(Vec::from_iter(guest.nodes()), [1, 0, 2].map(NodeId));
        assert_eq!(guest.cards[2].address().to_string(), "10.2.0.1/16");
        assert!(guest.cpus == 2 && guest.has_siw());
        assert!(topology.spec.ids().all(|node| topology.spec.guest_of(node) == NodeId(1)));
    }
}

#[test]
fn a_variants_keys_for_guests_leave_further_cards_alone() {
    let scenario =
        accepted(&["variant.a.guests.memory = '1G'\n", GUEST, &card(1, "intel-x722")].concat());
    assert_eq!(scenario.topology.guests[0].memory, Some(1024));
}

#[test]
fn what_cannot_work_is_refused() {
    let second = card(1, "intel-x722");
    let eight: String = (1..=8).map(|number| card(number, "chelsio-t5")).collect();
    for (parts, cause) in [
        ([GUEST, &second, "run = 'true'"], "`run` does not apply to a further card"),
        ([GUEST, &second, "expect.output = 'a'"], "`output` does not apply to a further card"),
        ([GUEST, "cpus = 1\n", &second], "`cpus` must be at least 2 for intel-x722"),
        ([GUEST, &second.replace("'A'", "'card-1'"), ""], "guest `card-1`"),
        ([CLIENT, &second, ""], "there is no guest"),
        ([CLIENT, "guest = 'a'", ""], "`guest` does not apply to rping-client"),
        (
            [GUEST, &second.replace("10.1.0.1", "192.0.9.9"), ""],
            "node `a` is in this network already",
        ),
        ([GUEST, &eight, ""], "a guest has at most 8 cards"),
    ] {
        assert_refused(&parts.concat(), cause);
    }
}

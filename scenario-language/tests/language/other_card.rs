//! `--card`, and faults that are for one transport.

use crate::{GUEST, accepted, assert_refused, language};
use rnicsim_scenario::{Scenario, Source, load};

fn on_card(card: &str, transport: Option<&str>, text: &str) -> Result<Scenario, String> {
    let read = |language| Source::new(&language, "s", "s", "".as_ref(), text.as_bytes())?.parse();
    language().with_card(card, transport).and_then(read).map_err(|error| error.to_string())
}

const PEER: &str = "[node.b]\npeer = 'rping-server'\naddress = '192.0.2.2/24'\n";

#[test]
fn a_node_keeps_its_transport_unless_one_is_named_and_peers_follow() {
    let text = format!("{GUEST}module-args.iw_cxgb4 = 'ep_timeout_secs=2'\n{PEER}");
    for (named, spoken) in [(None, "iwarp"), (Some("roce"), "roce")] {
        let topology = on_card("intel-e810", named, &text).unwrap().topology;
        assert_eq!(topology.spec.nodes[0].model().unwrap().name, "intel-e810");
        assert!(topology.spec.nodes.iter().all(|node| node.transport.name == spoken));
        assert!(topology.guests[0].module_args.is_empty());
    }
}

#[test]
fn what_does_not_suit_the_card_is_refused() {
    let own_point = format!("{GUEST}[[fault]]\nnode = 'a'\non = 'command.ri-init'\ndo = 'drop'");
    for (card, transport, text, cause) in [
        ("intel-x727", None, GUEST, "intel-x722"),
        ("intel-x722", Some("roce"), GUEST, "--transport with intel-x722"),
        ("intel-x722", None, PEER, "it has no card"),
        ("intel-x722", None, &own_point, "command.ri-init"),
    ] {
        let error = on_card(card, transport, text).err().unwrap();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn only_one_of_a_set_may_be_left_out() {
    let language = language().with_card("intel-x722", None).unwrap();
    let refusals = |name: &str| {
        let refused = load(&language, &[name.into()]).into_iter().filter_map(Result::err);
        Vec::from_iter(refused.map(|refused| refused.may_be_left_out))
    };
    assert!(refusals("conformance").is_empty());
    assert_eq!(refusals("negative-advice"), [false]);
    assert!(refusals("quick").len() > 10 && !refusals("quick").contains(&false));
}

#[test]
fn a_fault_for_another_transport_is_left_out() {
    let fault = |transport, on| {
        format!("[[fault]]\nonly-on = '{transport}'\nnode = 'a'\non = '{on}'\ndo = 'drop'\n")
    };
    let text = format!("{GUEST}{}{}", fault("roce", "tx.cm-req"), fault("iwarp", "tx.syn"));
    let points = |scenario: Scenario| {
        Vec::from_iter(scenario.topology.spec.faults.into_iter().map(|fault| fault.on))
    };
    assert_eq!(points(accepted(&text)), ["tx.syn"]);
    assert_eq!(points(on_card("intel-e810", Some("roce"), &text).unwrap()), ["tx.cm-req"]);
    assert_refused(&format!("{GUEST}{}", fault("rocee", "tx.syn")), "roce");
}

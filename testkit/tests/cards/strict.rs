//! A command with one wrong field is reported, on every card.

use firmware::gate::{Value, ViolationKind};
use rnicsim_testkit::host::{ALL, Card};
use rnicsim_testkit::rig::{PORT, Rig, server};
use rnicsim_testkit::verbs::{Event, PD};
use sim::NodeId;
use sim::faults::{Action, FaultSpec};

/// The first violation of a client whose next command at `point` has `field` set to `value`.
fn report(card: Card, point: &str, field: &str, value: u64) -> String {
    let mut rig = Rig::new(&[card; 2]);
    let edit = Action::Edit(vec![(field.into(), Value::Number(value))]);
    rig.fault(FaultSpec::new(NodeId(0), &format!("command.{point}"), edit));
    let driver = &mut rig.hosts[0].driver;
    if let Ok(stag) = driver.register(PD, 4096, 8, ALL) {
        _ = driver.deregister(stag);
    }
    if rig.violations().is_empty() {
        let [ours, theirs] = [0, 1].map(|node| rig.hosts[node].qp(1));
        rig.hosts[1].listen(PORT);
        _ = rig.hosts[0].driver.connect(ours, server(NodeId(1)), &[]);
        rig.settle();
        if let Some(Event::Request(request, _)) = rig.hosts[1].events.pop() {
            _ = rig.hosts[1].driver.accept(request, theirs, &[]);
        }
        rig.settle();
    }
    let world = rig.lab.world();
    let first = world.violations().first().filter(|first| first.kind == ViolationKind::BadRequest);
    first.map_or(String::new(), |first| first.text.clone())
}

#[test]
fn a_field_that_contradicts_another_or_the_card_is_a_bad_request() {
    for (card, point, field, value, words) in [
        (Card::T5, "act-open-req", "opt2", 0, "`rss_queue_valid` of `opt2` is 0"),
        (Card::T5, "act-open-req", "opt0", 1 << 49, "byte 1 of `opt0` has the reserved bits 0x02"),
        (Card::T5, "act-open-req", "opt0", 4 << 8, "`ulp_mode` 4"),
        (Card::T5, "flowc", "nparams", 3, "`nparams` is 3"),
        (Card::T5, "ofld-tx-data", "plen", 2, "`plen` is 2"),
        (Card::T5, "ofld-tx-data", "plen", 31, "`iss` is"),
        (Card::T5, "ulptx", "dlen", 3, "`dlen` is 3 units"),
        (Card::X722, "reg-mr", "length", 0, "opens all of memory"),
        (Card::X722, "reg-mr", "page_size", 2, "`page_size` is 2"),
        (Card::X722, "dealloc-stag", "length", 1, "byte 8 has the reserved bits 0x01"),
        (Card::E810, "dealloc-stag", "pd", 77, "a region in PD"),
        (Card::E810, "dealloc-stag", "is_region", 0, "a region in PD"),
        (Card::Amso1100, "qp-create", "flags", 0, "`rdma_read` is 0"),
    ] {
        let report = report(card, point, field, value);
        assert!(report.contains(words), "{card:?} {point} {field}: {report}");
    }
}

#[test]
fn a_listener_is_closed_as_one_of_its_own_family() {
    let mut rig = Rig::new(&[Card::T5]);
    let listener = rig.hosts[0].driver.listen(PORT).unwrap();
    rig.hosts[0].as_driver::<rnicsim_testkit::t5::T5>().address = "2001:db8::1".parse().unwrap();
    rig.hosts[0].driver.unlisten(listener).unwrap();
    assert!(rig.lab.world().violations()[0].text.contains("`ipv6` is true, but stid"));
}

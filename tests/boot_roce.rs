//! Debian's stock drivers and rdma-core on RoCEv2.

mod support;

use support::*;

fn pings_in_both_roles(name: &str) -> Run {
    let run = Run::with(name, &["--clock", "lockstep", "--audit"]).passed_untainted();
    assert_eq!(run.result["audited"], true);
    for point in
        ["tx.cm-req", "rx.cm-rep", "rx.cm-req", "tx.cm-rep", "rx.write", "tx.read-response"]
    {
        assert!(!run.messages("host", point).is_empty(), "{point}");
    }
    let frames = |filter| tshark(&run, filter, &["frame.number"]).len();
    assert!(frames("infiniband.bth") > 200);
    assert_eq!(frames("udp.dstport == 4791 && !infiniband.bth || _ws.malformed"), 0);
    assert_eq!(
        tshark(&run, "infiniband.cm.req", &["infiniband.cm.req.ip_cm.dip4"]),
        ["192.0.2.2", "192.0.2.1"]
    );
    run
}

#[test]
fn an_e810_talks_to_built_in_peers_and_its_run_repeats() {
    let [first, second] = ["rping-roce"; 2].map(pings_in_both_roles);
    assert!(
        first.result["digest"].is_string() && first.result["digest"] == second.result["digest"]
    );
}

/// Linux's own implementation judges our packets and their CRCs.
#[test]
fn so_does_rxe() {
    pings_in_both_roles("rping-roce-rxe");
}

#[test]
fn bundled_failures() {
    for name in [
        "dead-after-req",
        "dead-after-rep",
        "retries-exceeded",
        "lost-rtu",
        "rnr-exhausted",
        "lost-ack",
        "stale-connection",
        "address-changes",
    ] {
        Run::new(format!("roce-{name}")).passed_untainted();
    }
}

#[test]
fn verbs_connects_qps_by_hand_and_sends_datagrams() {
    Run::new(repo("tests/scenarios/e810/by-hand.toml")).passed_untainted();
}

//! Built-in peers on RoCEv2, and faults at its packets.

mod support;

use support::*;

fn run(server: &str, client: &str, faults: &str) -> Run {
    Run::of_text(&format!(
        "[node.client]\npeer = 'rping-client'\ntransport = 'roce'\naddress = '192.0.2.1/24'\nserver = '192.0.2.2'\n\
         count = 3\nsize = 5000\n{client}\n\
         [node.server]\ntransport = 'roce'\naddress = '192.0.2.2/24'\n{server}\n{faults}"
    ))
}

const SERVER: &str = "peer = 'rping-server'";
const WORKS: &str = "expect.output = ['rdma-ping-2', 'disconnected: orderly']";

#[test]
fn any_one_packet_can_be_lost_late_or_come_twice() {
    let points = [
        "tx.cm-req",
        "rx.cm-rep",
        "tx.cm-rtu",
        "tx.send",
        "rx.send",
        "rx.read-request",
        "tx.read-response",
        "rx.write",
        "tx.ack",
        "rx.ack",
        "tx.cm-dreq",
        "rx.cm-drep",
        "tx.arp",
    ];
    for point in points {
        for (action, keys) in [("drop", ""), ("hold", "for = '1ms'"), ("duplicate", "")] {
            run(SERVER, WORKS, &fault("client", point, action, keys)).passed();
        }
    }
}

#[test]
fn a_duplicate_arrives_and_a_frame_that_was_held_still_crosses_as_a_packet() {
    let twice = fault("client", "tx.cm-rtu", "duplicate", "")
        + &fault("server", "rx.frame", "hold", "for = '1ms'\ntimes = 'all'");
    assert_eq!(run(SERVER, WORKS, &twice).passed().messages("server", "rx.cm-rtu").len(), 2);
}

#[test]
fn an_edit_earns_the_right_answer() {
    for (set, wanted) in [
        ("rkey = 7", "access"),
        ("dma_length = 7", "invalid-request"),
        ("opcode = 'write-middle'", "invalid-request"),
    ] {
        let edit = fault("server", "tx.write", "edit", &format!("set = {{ {set} }}"));
        let run = run(SERVER, "expect.exit = 1", &edit).passed();
        assert_eq!(run.messages("client", "tx.nak")[0]["fields"]["code"], wanted, "{set}");
    }
    let damaged =
        run(SERVER, WORKS, &fault("server", "tx.write", "edit", "set = { icrc = 0 }")).passed();
    assert_eq!(damaged.messages("client", "tx.nak")[0]["fields"]["code"], "sequence");
}

#[test]
fn a_connect_fails_in_rpings_words() {
    for (server, faults, said) in [
        ("peer = 'idle'", String::new(), "REJECTED, error 8"),
        ("peer = 'rejecting-server'", String::new(), "REJECTED, error 28"),
        (SERVER, fault("server", "rx.cm-req", "die", ""), "UNREACHABLE, error -110"),
    ] {
        run(server, &format!("expect = {{ exit = 255, output = '{said}' }}"), &faults).passed();
    }
}

#[test]
fn private_data_goes_both_ways() {
    let server =
        format!("{SERVER}\nprivate-data = 'reply'\nexpect.output = 'private data: request$'");
    run(&server, "private-data = 'request'\nexpect.output = 'private data: reply$'", "").passed();
}

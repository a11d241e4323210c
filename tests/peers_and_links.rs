//! What a scenario can set on built-in peers and on links.

mod support;

use support::*;

/// The nanoseconds from one message's first crossing to another's.
fn between(run: &Run, from: (&str, &str), to: (&str, &str)) -> u64 {
    let ns = |(node, point)| run.messages(node, point)[0]["ns"].as_u64().unwrap();
    ns(to) - ns(from)
}

fn assert_replays(run: &Run) {
    let said = said(rnicsim().arg("replay").arg(&run.folder));
    assert!(said.out.starts_with("The same as recorded"), "{said:?}");
}

#[test]
fn a_frame_takes_the_latency_of_both_links_each_way() {
    let run = Run::of_text(&two_peers(r#"link.latency = "3ms""#, r#"link.latency = "40us""#));
    let run = run.passed();
    assert_eq!(between(&run, ("client", "tx.syn"), ("server", "rx.syn")), 3_050_000);
    assert_eq!(between(&run, ("server", "tx.fin"), ("client", "rx.fin")), 3_050_000);
    assert!(run.file("server.out").contains("disconnected: orderly"));
    assert_replays(&run);
}

#[test]
fn a_transfer_takes_the_time_that_its_links_rate_gives() {
    let run = Run::of_text(&two_peers("size = 1000000\nlink.rate = \"100Mbit\"", "")).passed();
    // Each way, 1,440 bytes of payload take 1,538 on the wire.
    let least = 2 * 1_000_000 * 1538 / 1440 * 80;
    let took = between(&run, ("client", "tx.syn"), ("client", "tx.fin"));
    assert!((least..least + least / 100).contains(&took), "{took} {least}");
    assert!(run.trace().iter().all(|line| line["text"] != "rto"));
    assert_replays(&run);
}

#[test]
fn a_link_whose_queue_is_full_loses_frames_and_tcp_mends_that() {
    let keys = "size = 500000\nconnections = 12\nlink.rate = \"1Gbit\"";
    let run = Run::of_text(&two_peers(keys, "")).passed();
    let state = said(rnicsim().arg("replay").arg(&run.folder).args(["--until", "1h"]));
    assert!(state.out.contains("lost-on-link"), "{state:?}");
}

#[test]
fn peers_send_and_print_private_data() {
    let client = "private-data = \"it is me\"\nexpect.output = '^private data: \\\\x00\\\\xff$'";
    let server = "private-data.hex = \"00 ff\"\nexpect.output = '^private data: it is me$'";
    let run = Run::of_text(&two_peers(client, server)).passed();
    assert_replays(&run);

    let longest = format!("private-data = \"{}\"", "x".repeat(508));
    let text = two_peers(&format!("{longest}\nexpect.exit = 255"), "private-data = \"no\"");
    let run = Run::of_text(&text.replace("rping-server", "rejecting-server")).passed();
    let reply = &run.messages("client", "rx.mpa-reply")[0]["fields"];
    assert_eq!([&reply["reject"], &reply["length"]], [1, 4 + 2]);
    assert!(run.file("server.out").contains(&"x".repeat(508)));
}

#[test]
fn a_client_opens_several_connections_and_exits_with_the_worst_of_their_ends() {
    let run = Run::of_text(&two_peers("connections = 20\ncount = 2", "")).passed();
    assert_eq!(run.file("client.out").matches("ping data").count(), 40);
    assert_replays(&run);
    for (on, status) in [("rx.fpdu", 1), ("rx.syn", 255)] {
        let client = format!("connections = 3\nexpect.exit = {status}");
        let run = Run::of_text(&two_peers(&client, &fault("server", on, "rst", ""))).passed();
        assert_eq!(run.file("client.out").matches("ping data").count(), 2, "{on}");
    }
}

//! Debian's stock `ice`, `irdma` and rdma-core on the Intel E810.

mod support;

use firmware::iwarp::mpa::{Framer, Framing};
use support::*;
use tempfile::TempDir;

#[test]
fn both_roles_loopback_immediate_data_and_an_audit() {
    let run = Run::new(repo("tests/scenarios/e810/peers.toml")).passed_untainted();
    assert_eq!(run.result["audited"], true);
    assert_eq!(run.messages("host", "command.modify-cq").len(), 1);
    assert_eq!(run.messages("host", "command.admin-unknown").len(), 0);
    assert_wire_is_sound(&run);
}

#[test]
fn a_card_that_needs_a_reset_has_no_leak() {
    Run::new(repo("tests/scenarios/e810/needs-reset.toml")).passed();
}

#[test]
fn a_tunnel_and_a_new_ethernet_address_work_on_both_intel_cards() {
    Run::new(repo("tests/scenarios/intel/everyday.toml")).passed_untainted();
}

#[test]
fn memory_windows_work_on_both_intel_cards() {
    Run::new(repo("tests/scenarios/intel/windows.toml")).passed_untainted();
}

/// The FPDU of the Send with this sequence number.
fn send(msn: u32, size: usize) -> Vec<u8> {
    let header = [
        &(18 + size as u16).to_be_bytes()[..],
        &[0x41, 0x43],
        &[0; 8],
        &msn.to_be_bytes(),
        &[0; 4],
    ]
    .concat();
    let mut payload = format!("message {msn}").into_bytes();
    payload.resize(size, 0);
    let mut framer = Framer::new(Framing { crc: true, markers: false });
    framer.frame([header, payload].concat().into(), None).to_vec()
}

#[test]
fn the_driver_joins_fpdus_that_straddle_segments_and_finds_a_bad_crc_among_them() {
    let folder = TempDir::new().unwrap();
    let write = |name: &str, bytes: &[u8]| std::fs::write(folder.path().join(name), bytes).unwrap();
    for name in ["partial.toml", "partial.sh"] {
        write(name, &std::fs::read(repo("tests/partial-fpdus").join(name)).unwrap());
    }
    write("request", b"MPA ID Req Frame\x40\x01\0\0");
    write(
        "good",
        &Vec::from_iter((1..=200).flat_map(|msn| send(msn, 12 + msn as usize * 97 % 1300))),
    );
    let mut bad = [send(1, 1000), send(2, 1000)].concat();
    bad[2000] ^= 1;
    write("bad", &bad);
    let run = Run::new(folder.path().join("partial.toml")).passed_untainted();
    for node in ["x722", "e810"] {
        assert!(run.messages(node, "command.ieq-send").len() > 100);
        let asked = run.messages(node, "command.flush-wqes");
        assert!(asked.iter().any(|flush| flush["fields"]["ae_code"] == 0x505), "{asked:?}");
    }
}

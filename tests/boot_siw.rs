//! Against Linux's own iWARP stack, which we did not write.

mod support;

use support::*;

#[test]
fn chelsio_and_siw_in_both_roles() {
    Run::new("siw").passed();
}

#[test]
fn built_in_peers_and_siw() {
    Run::new("siw-peers").passed();
}

#[test]
fn an_access_error_on_either_side_is_a_terminate_that_tshark_reads() {
    let run = Run::new("siw-access-error").passed();
    let fields = [
        "ip.src",
        "iwarp_rdma.term_layer",
        "iwarp_rdma.term_etype_ddp",
        "iwarp_rdma.term_errcode_ddp_tagged",
    ];
    assert_eq!(
        tshark(&run, "iwarp_rdma.terminate", &fields),
        ["192.0.2.1\t0x01\t0x01\t0x00", "192.0.2.2\t0x01\t0x01\t0x00"]
    );
}

#[test]
fn faults_act_on_what_is_read_off_siws_wire() {
    Run::new(repo("tests/scenarios/siw-faults.toml")).passed();
}

//! Debian's stock `ice`, `irdma` and rdma-core on the Intel E810.

mod support;

use support::*;

#[test]
fn both_roles_loopback_immediate_data_and_an_audit() {
    let run = Run::new(repo("tests/scenarios/e810/peers.toml")).passed_untainted();
    assert_eq!(run.result["audited"], true);
    assert_eq!(run.messages("host", "command.modify-cq").len(), 1);
    assert_eq!(run.messages("host", "command.admin-unknown").len(), 0);
    assert_wire_is_sound(&run);
}

#[test]
fn a_tunnel_and_a_new_ethernet_address_work_on_both_intel_cards() {
    Run::new(repo("tests/scenarios/intel/everyday.toml")).passed_untainted();
}

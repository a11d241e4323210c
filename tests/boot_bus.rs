//! A real guest's configuration space decides what its card may do.

mod support;

use support::{Run, repo};

#[test]
fn a_card_does_no_dma_while_bus_master_enable_is_clear() {
    Run::new(repo("tests/scenarios/bus/bus-master.toml")).passed_untainted();
}

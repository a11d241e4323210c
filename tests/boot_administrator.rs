//! What an administrator does to a card while it has an RDMA connection.

mod support;

use support::*;

fn commands_work_or_are_declined(card: &str) {
    Run::new(repo(&format!("tests/scenarios/administrator/commands.toml#{card}")))
        .passed_untainted();
}

#[test]
fn everyday_commands_on_a_t5() {
    commands_work_or_are_declined("t5");
}

#[test]
fn everyday_commands_on_an_x722() {
    commands_work_or_are_declined("x722");
}

#[test]
fn everyday_commands_on_an_e810() {
    commands_work_or_are_declined("e810");
}

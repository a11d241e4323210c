//! Guests with more than one card.

mod support;

use support::*;

fn each_card_works(variant: &str) -> Run {
    let run =
        Run::new(repo(&format!("tests/scenarios/guest/several-cards.toml#{variant}"))).passed();
    assert_eq!(run.result["audited"], true);
    assert_eq!(run.node("twin")["guest"], "host");
    for (card, connections) in [("host", 2), ("t5", 1), ("x722", 1), ("twin", 1), ("soft", 1)] {
        assert_eq!(run.messages(card, "rx.mpa-reply").len(), connections, "{card}");
    }
    run
}

#[test]
fn five_cards_in_lock_step_repeat_from_a_snapshot() {
    let [first, second] = ["default"; 2].map(each_card_works);
    assert_eq!(second.node("host")["started_from"], "card-up");
    assert!(
        first.result["digest"].is_string() && first.result["digest"] == second.result["digest"]
    );
}

#[test]
#[ignore = "it boots five cards once more"]
fn five_cards_by_the_real_clock() {
    each_card_works("real");
}

#[test]
fn a_fault_at_any_card_reboots_its_guest() {
    Run::new(repo("tests/scenarios/guest/reboot-by-second-card.toml")).passed_untainted();
}

//! `--audit`: mistakes that are planted in the real driver fail it, and the real drivers pass it.

mod mistakes;
mod provoke;
mod support;

use mistakes::losses::{self, CXGB4, IRDMA, Symptom};
use mistakes::{MADE, MISTAKES, Mistake};
use std::collections::BTreeSet;
use std::path::Path;
use support::*;
use tempfile::TempDir;

/// What is wrong with the audit's verdict on a mistake, if anything.
fn misjudges(mistake: &Mistake, module: &str, folder: &Path) -> Option<String> {
    let run = Run::with(mistake.armed(folder), &["--audit", "--module", module]);
    let reasons = run.result["reasons"].to_string();
    println!("{}: {reasons}", mistake.plant.name);
    let is_right = match mistake.trace {
        Some(trace) => run.said.status == 1 && reasons.contains(trace),
        None => run.said.status == 0,
    };
    let was_made = run.file("guest.console").contains(MADE);
    (!is_right || !was_made)
        .then(|| format!("{} (made: {was_made})\n{}", mistake.plant.name, run.said.out))
}

fn passes_audit(scenario: &Path) -> Run {
    let run = Run::with(scenario, &["--audit"]).passed_untainted();
    assert_eq!(run.result["audited"], true);
    assert_eq!(run.result["notes"], serde_json::json!([]), "{}", scenario.display());
    run
}

#[test]
fn a_leaked_tid_is_a_note_and_fails_an_audit_as_does_a_timer_that_outlives_the_driver() {
    let folder = TempDir::new().unwrap();
    let module = mistakes::build(folder.path());
    let leak = Mistake::named("tid-kept-after-refusal");
    let plain = Run::with(leak.armed(folder.path()), &["--module", &module]).passed();
    let note = "guest: a connection has ended and was never released: tid 1, made by `command.act-open-req` at ";
    assert!(plain.said.out.contains(note), "{}", plain.said.out);
    // The driver waits this out, and so has no excuse.
    let held = fault("guest", "command.ri-res", "hold", "for = '400ms'");
    let scenario = std::fs::read_to_string(leak.armed(folder.path())).unwrap() + &held;
    let reasons = Run::of_text_with(&scenario, &["--audit", "--module", &module]).failed();
    assert!(reasons.contains("audit: the card still holds tid"), "{reasons}");
    for mistake in [leak, Mistake::named("timer-runs-on-after-reset")] {
        assert_eq!(misjudges(mistake, &module, folder.path()), None);
    }
}

#[test]
fn the_stock_driver_passes_and_a_running_server_is_killed_first() {
    let run = passes_audit(&Mistake::named("timer-runs-on-after-reset").control());
    assert_eq!(run.messages("guest", "command.close-listsrv-req").len(), 1);
    assert_eq!(run.messages("guest", "command.bye").len(), 1, "the driver was not unloaded");
}

#[test]
fn the_timers_of_a_driver_that_the_script_has_unloaded_are_still_waited_out() {
    let keys = "module-args.iw_cxgb4 = 'ep_timeout_secs=4'\nrun = 'rmmod iw_cxgb4; mark unloaded'";
    let late = fault("server", "mark.unloaded", "link-down", "delay = '4s'");
    let run = Run::of_text_with(&guest_and_server(keys, &late), &["--audit"]).passed();
    assert_eq!(run.result["faults"][0]["fired"], 1);
}

#[test]
fn a_kernel_user_must_let_go_of_the_card_for_the_audit() {
    let scenario =
        |keys| format!("audit = true\nclock = 'lockstep'\n{}", guest_and_server(keys, ""));
    let run = Run::of_text(&scenario("modules = 'rds_rdma'")).passed();
    assert!(run.result["audited"] == true && run.messages("client", "command.bye").len() == 1);
    let keeps = scenario("run = 'echo register-twice >/sys/module/provoke/parameters/act'");
    let reasons = Run::of_text_with(&keeps, &["--module", &provoke::module()]).failed();
    assert!(reasons.contains("audit: the driver's unload did not end"), "{reasons}");
}

#[test]
fn a_driver_that_a_fault_has_made_time_out_is_not_blamed_for_what_it_leaves() {
    let keys =
        "module-args.iw_cxgb4 = 'ep_timeout_secs=2'\nrun = 'rping -c -a 192.0.2.2 -C 1; true'";
    for hold in ["for = '63s'", "match.op = 'reset'; for = '70s'", "nth = 2; until = 'never'"] {
        let held = fault("client", "command.ri-res", "hold", hold);
        let scenario = format!("clock = 'lockstep'\n{}", guest_and_server(keys, &held));
        let run = Run::of_text_with(&scenario, &["--audit"]).passed();
        let note = "the driver is not blamed for what is left: \
                    fault 1 held `command.ri-res`, and the driver timed out";
        assert!(run.said.out.contains(note), "{hold}: {}", run.said.out);
    }
}

#[test]
fn iw_c2_passes() {
    let scenario = guest_and_server("run = 'rping -c -a 192.0.2.2 -C 3'", "");
    let run = Run::of_text_with(&scenario.replace("chelsio-t5", "amso1100"), &["--audit"]);
    let Some(run) = run.unless_skipped().map(Run::passed) else { return };
    assert_eq!(
        run.messages("client", "command.rnic-close").len(),
        1,
        "the driver was not unloaded"
    );
}

#[test]
#[ignore = "it boots 30 times: cargo test --test boot_audit -- --ignored --nocapture"]
fn every_planted_mistake_that_leaves_a_trace_fails_and_no_scenario_fails_without() {
    let folder = TempDir::new().unwrap();
    let module = mistakes::build(folder.path());
    let wrong: Vec<_> =
        MISTAKES.iter().filter_map(|mistake| misjudges(mistake, &module, folder.path())).collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    for control in MISTAKES.iter().map(Mistake::control).collect::<BTreeSet<_>>() {
        passes_audit(&control);
    }
}

#[test]
#[ignore = "it builds irdma, which takes minutes"]
fn each_mistake_that_needs_a_loss_shows_with_one_and_none_without() {
    for driver in [&CXGB4, &IRDMA] {
        let folder = TempDir::new().unwrap();
        let module = driver.build("stock", folder.path());
        let options = ["--clock", "lockstep", "--audit", "--module", &module];
        let plain = Run::of_text_with(&driver.armed(losses::ALL), &options).passed();
        assert!(!plain.file("guest.console").contains(MADE));
        for loss in driver.losses() {
            let lost = fault("guest", "tx.fpdu", loss.shown_by, "nth = 3");
            let scenario = format!("timeout = '25s'\n{}{lost}", driver.armed(loss.number()));
            let run = Run::of_text_with(&scenario, &options);
            run.failed();
            let shown = if loss.symptom == Symptom::Hang { "stuck" } else { "reports" };
            assert!(loss.is_named_in(&run.node("guest")[shown].to_string()), "{}", run.said.out);
            assert!(run.file("guest.console").contains(MADE), "{}", loss.name);
        }
    }
}

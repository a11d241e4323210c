//! The judge needs no boot: each test writes down an outcome.

extern crate rnicsim_runner as runner;

mod case;
mod defects;
mod signatures;

use case::{Case, task};
use firmware::state::Allocation;
use qemu::session::{Crash, Exit, NodeOutcome, Unload};
use runner::judge::*;
use sim::NodeId;
use std::time::Duration;

#[test]
fn a_clean_run_has_no_symptom_and_no_note() {
    let judgement = Case::new("").judge();
    assert!(judgement.symptoms.is_empty() && judgement.notes.is_empty(), "{judgement:?}");
    assert!(judgement.is_audited);
}

#[test]
fn a_symptom_has_its_node_its_task_and_its_frames() {
    let case = Case::new("").log(
        "BUG: x\nCPU: 0 PID: 1 Comm: rping\nCall Trace:\n ? guess+0x1/0x2\n f.cold+0x1a/0x20 [m]",
    );
    let [symptom] = &case.judge().symptoms[..] else { panic!("{:?}", case.judge()) };
    assert_eq!((symptom.node, symptom.task.as_deref()), (Some(case.node()), Some("rping")));
    assert_eq!(
        symptom.frames,
        [StackFrame { function: "f".into(), offset: 0x1a, module: Some("m".into()) }]
    );
}

#[test]
fn only_a_reports_own_lines_excuse_it() {
    let log = "BUG: sleeping function called\neth0: link up\nCall Trace:\n culprit+0x1/0x2";
    for (pattern, is_excused) in [("link up", false), ("nothing|", false), ("culprit", true)] {
        for key in ["kernel-log", "known-reports"] {
            let reasons = Case::new(&format!("expect.{key} = '{pattern}'")).log(log).reasons();
            assert_eq!(reasons.is_empty(), is_excused, "{key} {pattern}: {reasons:?}");
        }
    }
}

#[test]
fn a_known_report_does_not_excuse_the_end_of_the_run() {
    assert_eq!(Case::new("expect.known-reports = 'sysrq'").panic().reasons(), ["it panicked"]);
    let mut expected = Case::new("expect.kernel-log = 'sysrq'").panic();
    assert!(expected.reasons().is_empty() && !expected.judge().is_audited);
    expected.outcome.running = vec![NodeId(0), NodeId(1)];
    assert_eq!(expected.reasons(), ["it panicked"], "another node never ran");
}

#[test]
fn each_boot_is_judged() {
    let crash = Crash { status: Some(7), stuck: vec![task(&["f [m]"])], tainted: Some(512) };
    let case = Case::new("").log("BUG: early").reboot(crash).reboot(Crash::default());
    let reasons = case.log("WARNING: CPU: 0 PID: 1 at a.c:1 g+0x1/0x2").reasons();
    let beginnings = [
        "guest: in boot 1, the kernel reports: BUG: early",
        "guest: the kernel reports: WARNING",
        "guest: in boot 1, the kernel's taint is 512",
        "guest: in boot 1, task `rping` is stuck in f+0x10/0x20 [m]",
        "guest: in boot 1, it exited with 7, and `expect.exit` is 0",
    ];
    assert_eq!(reasons.len(), beginnings.len(), "{reasons:#?}");
    for (reason, beginning) in reasons.iter().zip(beginnings) {
        assert!(reason.starts_with(beginning), "{reason}");
    }
}

#[test]
fn a_hang_of_an_earlier_boot_can_be_expected() {
    let crash = || Crash { stuck: vec![task(&["f [m]"])], ..Crash::default() };
    assert!(Case::new("expect.hang = 'f'").reboot(crash()).reasons().is_empty());
    assert_eq!(Case::new("expect.hang = 'g|'").reboot(crash()).reasons().len(), 2);
}

#[test]
fn an_audit_with_a_gap_is_not_called_one() {
    let changes: [fn(&mut NodeOutcome); 5] = [
        |guest| guest.unload = Some(Unload::Failed("it is in use".into())),
        |guest| guest.stuck.push(task(&["f [m]"])),
        |guest| guest.crashes.push(Crash::default()),
        |guest| guest.unload = Some(Unload::TasksStuck),
        |guest| guest.audit_gaps.push("kmemleak is turned off".into()),
    ];
    for change in changes {
        let mut case = Case::new("");
        change(case.guest());
        let judgement = case.judge();
        assert!(!judgement.is_audited && judgement.notes[0].starts_with("guest: audit: "));
    }
}

#[test]
fn a_hindrance_excuses_what_is_left_and_no_stuck_unload() {
    let (what, made_by) = ("tid 1".into(), "command.open".into());
    let mut case = Case::new("");
    let index = case.node();
    case.outcome.cards[index].state.allocations =
        vec![Allocation { what, made_by, ns: 0, ended: true }];
    assert!(case.reasons()[0].starts_with("guest: audit: the card still holds tid 1"));
    case.outcome.cards[index].hindrance = Some("its firmware has died".into());
    assert!(case.reasons().is_empty());
    case.guest().unload = Some(Unload::Late(Duration::from_secs(15)));
    assert_eq!(case.reasons(), ["guest: audit: the driver's unload did not end within 15 s"]);
}

#[test]
fn a_further_card_is_audited_with_its_guest() {
    let (what, made_by) = ("tid 1".into(), "command.open".into());
    let mut case =
        Case::new("[node.second]\nguest = 'guest'\ncard = 'chelsio-t5'\naddress = '10.0.0.1/8'");
    assert!(case.reasons().is_empty());
    case.outcome.cards[2].state.allocations =
        vec![Allocation { what, made_by, ns: 0, ended: false }];
    assert!(case.reasons()[0].starts_with("second: audit: the card still holds tid 1"));
    case.guest().unload = Some(Unload::Late(Duration::from_secs(15)));
    assert_eq!(case.reasons(), ["guest: audit: the driver's unload did not end within 15 s"]);
}

#[test]
fn a_guest_that_is_not_as_the_scenario_says_fails_it() {
    let line = "iw_cxgb4: unknown parameter 'mpa_revision' ignored";
    assert!(Case::new("").log(line).reasons()[0].ends_with(line));
    let mut case = Case::new("wait-for-device = false");
    case.guest().problems.push("no RDMA device came up".into());
    assert!(case.reasons().is_empty());
    case.guest().modules_not_loaded.push("cxgb4".into());
    assert_eq!(case.reasons(), ["guest: the module `cxgb4` did not load"]);
}

#[test]
fn a_kill_that_found_no_program_fails_unless_it_need_not_act() {
    for (keys, count) in [("", 1), ("expect.seen = 'any'", 0), ("times = 'all'", 0)] {
        let mut case =
            Case::new(&format!("[[fault]]\nnode = 'guest'\non = 'cqe'\ndo = 'kill'\n{keys}"));
        case.guest().orders_not_done.push(("kill".into(), "there was no program".into()));
        assert_eq!(case.reasons().len(), count, "{keys}");
    }
}

#[test]
fn a_race_of_the_guests_own_software_is_named_and_still_fails_the_run() {
    let mut case = Case::new("");
    case.guest().output = "Function ibv_post_recv failed for RDMA_CM QP\n\
                           Failed to close connection between server and client\n"
        .into();
    case.guest().unread_by_siw.push((7174, 92));
    assert!(case.judge().notes.is_empty());
    case.guest().exit = Some(Exit::Status(1));
    let Judgement { symptoms, notes, .. } = case.judge();
    assert!(symptoms.len() == 1 && notes[0].ends_with("`defect-siw-unread-fpdu`"), "{notes:?}");
    assert!(notes[1].ends_with("`defect-perftest-last-receive`"), "{notes:?}");
}

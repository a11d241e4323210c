//! Runs of a guest with the stock drivers, written down as their symptoms and triggers.

use super::trigger::{Close, ConnectionEnd};
use super::*;
use crate::case::{Case, oops, signatures, task, warning};
use crate::trial::RunMode;
use runner::judge::signature::Settle;
use scenario::defect::{Family, Role, Step};

const REMOVAL: &str = "ib_uverbs_remove_one [ib_uverbs]";
const DESTROY: &str = "c4iw_destroy_qp [iw_cxgb4]";
const SYN: (Role, Step, Close) = (Role::Active, Step::Syn, Close::Open);
const TRANSFER: (Role, Step, Close) = (Role::Active, Step::Transfer, Close::Open);

fn sighting(log: &str, stuck: &[&str], family: Family, end: (Role, Step, Close)) -> Sighting {
    let mut case = Case::new("").log(log);
    case.guest().stuck = stuck.iter().map(|frame| task(&[frame])).collect();
    let (node, (role, step, end)) = (case.scenario.topology.guests[0].node(), end);
    let trigger =
        Trigger::new([family].into_iter(), [ConnectionEnd { node, role, step, end }].into());
    Sighting { signatures: signatures(&case, Settle::Short), trigger, ..Sighting::default() }
}

fn defects() -> KnownDefects {
    KnownDefects::load(&Case::new("").scenario, &[]).unwrap()
}

fn triage(sightings: &[Sighting]) -> Triage {
    let mut triage = Triage::default();
    for sighting in sightings {
        triage.add(sighting, &defects());
    }
    triage
}

/// Each finding's name or first function, and those of its other symptoms.
fn shown(triage: &Triage) -> Vec<String> {
    let name = |one: &Signature| one.functions.first().unwrap_or(&one.title).clone();
    let line = |finding: &Finding| {
        let first = finding.known.clone().unwrap_or(name(&finding.signature));
        Vec::from_iter([first].into_iter().chain(finding.also.iter().map(name))).join(" + ")
    };
    triage.findings.iter().map(line).collect()
}

#[test]
fn a_new_hang_that_blocks_the_removal_is_new_whatever_else_its_run_has() {
    let new = "c4iw_dereg_mr [iw_cxgb4]";
    let alone = sighting("", &[REMOVAL, new], Family::Death, TRANSFER);
    assert_eq!(shown(&triage(&[alone])), ["c4iw_dereg_mr + ib_uverbs_remove_one"]);
    let known = sighting("", &[DESTROY, REMOVAL], Family::Death, SYN);
    let both = sighting("", &[DESTROY, REMOVAL, new], Family::Death, SYN);
    let wanted = ["defect-fatal-while-connecting + ib_uverbs_remove_one", "c4iw_dereg_mr"];
    assert_eq!(shown(&triage(&[known, both.clone()])), wanted);
    assert_eq!(shown(&triage(&[both])), wanted);
}

#[test]
fn a_new_warning_is_not_lost_beside_a_known_hang() {
    let run = sighting(&warning(1, "mine"), &[DESTROY, REMOVAL], Family::Death, SYN);
    assert_eq!(
        shown(&triage(&[run])),
        ["defect-fatal-while-connecting + ib_uverbs_remove_one", "mine"]
    );
}

#[test]
fn a_new_hang_or_warning_is_not_lost_after_a_known_oops() {
    let known = oops("", "c4iw_fill_res_cm_id_entry+0x1/0x9 [iw_cxgb4]");
    let of = |log: &str, stuck| shown(&triage(&[sighting(log, stuck, Family::Ending, SYN)]));
    assert_eq!(
        of(&known, &["rdma_restrack_del [ib_core]", "mine [driver]", REMOVAL]),
        ["defect-cm-id-after-free + rdma_restrack_del + ib_uverbs_remove_one", "mine"]
    );
    assert_eq!(of(&(known + &warning(1, "mine")), &[]), ["defect-cm-id-after-free", "mine"]);
}

#[test]
fn a_known_symptom_with_another_trigger_is_a_new_defect() {
    let timer = |step| {
        let log = oops("", "0xffffffffc04df451");
        sighting(&log, &[], Family::Ending, (Role::Passive, step, Close::Reset))
    };
    let runs = [
        timer(Step::Request),
        timer(Step::Established),
        sighting("", &[DESTROY], Family::Ending, SYN),
    ];
    let wanted = ["defect-timer-after-reset", "a timer outlives its module", "c4iw_destroy_qp"];
    assert_eq!(shown(&triage(&runs)), wanted);
}

#[test]
fn a_listener_that_leaks_in_tcps_handshake_is_not_the_one_that_is_known_to() {
    let leak = |inner: &str, outer: &str| {
        format!(
            "unreferenced object 0x1 (size 8):\n {inner}+0x1/0x2 [iw_cxgb4]\n {outer}+0x1/0x2 [iw_cxgb4]\n"
        )
    };
    let wait = leak("c4iw_alloc_wr_wait", "alloc_ep");
    let listener = leak("alloc_ep", "c4iw_create_listen") + &wait;
    let reset_at =
        |step| sighting(&listener, &[], Family::Ending, (Role::Passive, step, Close::Reset));
    let found =
        triage(&[sighting(&wait, &[], Family::Death, TRANSFER), reset_at(Step::Established)]);
    assert_eq!(shown(&found), ["c4iw_alloc_wr_wait", "defect-leak-listener + c4iw_alloc_wr_wait"]);
    assert!(found.findings[0].others.is_empty());
    assert_eq!(
        shown(&triage(&[reset_at(Step::Established), reset_at(Step::Syn)])),
        ["defect-leak-listener + c4iw_alloc_wr_wait", "alloc_ep + c4iw_alloc_wr_wait"]
    );
}

#[test]
fn a_defect_is_shown_once_with_each_of_its_triggers_and_symptoms() {
    let log = |heading| oops(heading, "mine+0x1/0x9 [driver]") + &warning(1, "later");
    let found = triage(&[
        sighting(&log(""), &[REMOVAL], Family::Death, SYN),
        sighting(&log("BUG: kernel NULL pointer dereference"), &[DESTROY], Family::Removal, SYN),
        sighting(&log(""), &[], Family::Removal, SYN),
    ]);
    assert_eq!(shown(&found), ["mine + later + ib_uverbs_remove_one + c4iw_destroy_qp"]);
    assert_eq!(found.findings[0].others.len(), 1);
}

#[test]
fn a_symptom_that_comes_without_its_finding_is_a_finding_of_its_own() {
    let run = |log: String| sighting(&log, &[], Family::Ending, TRANSFER);
    let both = run(warning(1, "first") + &warning(1, "second"));
    assert_eq!(shown(&triage(&[both.clone(), both.clone()])), ["first + second"]);
    assert_eq!(shown(&triage(&[both, run(warning(1, "second"))])), ["first + second", "second"]);
}

#[test]
fn a_wait_that_ends_with_one_trigger_is_still_a_suspect_with_another() {
    let slow = sighting("", &["mine [driver]", REMOVAL], Family::Ending, SYN);
    let other = sighting("", &["mine [driver]"], Family::Ending, TRANSFER);
    let mut found = triage(&[slow.clone(), other.clone()]);
    let truth = Sighting { signatures: Vec::new(), mode: RunMode::LongSettle, ..slow.clone() };
    assert_eq!(found.revise(1, &truth, &defects()), [2]);
    assert_eq!(found.findings[0].first.trigger, other.trigger);
    assert!(found.add(&slow, &defects()).is_empty() && found.findings[0].others.is_empty());
}

#[test]
fn a_users_own_defect_is_known_only_where_its_module_is() {
    let run = sighting("", &["mine [driver]"], Family::Ending, TRANSFER);
    let known_as = |module: &str| {
        let own = Case::new(&format!(
            "[defect]\nmodule = '{module}'\nsigns = {{ class = 'stuck', in = 'mine' }}"
        ));
        let defects = KnownDefects::load(&own.scenario, &[]).unwrap();
        defects.find(&run.signatures[0], &run).map(|known| known.name.clone())
    };
    assert_eq!([known_as("iw_cxgb4"), known_as("irdma")], [Some("case".into()), None]);
}

#[test]
fn what_the_base_does_too_is_still_a_suspect_with_another_trigger() {
    let [first, other] =
        [SYN, TRANSFER].map(|end| sighting(&warning(1, "mine"), &[], Family::Ending, end));
    let mut found = triage(&[first.clone(), other.clone()]);
    assert_eq!(found.pass_over(1, &defects()), [2]);
    assert_eq!(found.findings[0].first.trigger, other.trigger);
    assert!(found.add(&first, &defects()).is_empty() && found.findings[0].others.is_empty());
}

#[test]
fn a_defect_of_a_step_is_known_only_after_a_program_that_has_had_that() {
    use crate::program::{Kind, Operation, Program};
    let folder = tempfile::TempDir::new().unwrap();
    let file = folder.path().join("own.toml");
    let text = "defect = { module = 'iw_cxgb4', signs = { class = ['warning', 'wrong-answer'], in = 'mine' }, when = [[{ program = 'try read' }]] }\n\
                [node.a]\ncard = 'chelsio-t5'\naddress = '192.0.2.1/24'";
    std::fs::write(&file, text).unwrap();
    let defects = KnownDefects::load(&Case::new("").scenario, &[file]).unwrap();
    let is_known_after = |(kind, class)| {
        let operations = [Kind::Connect, kind].map(|kind| Operation {
            kind,
            connection: 0,
            side: 0,
            details: 0,
        });
        let program = Some(Program { operations: operations.into(), in_kernel: [false; 2] });
        let mut run = sighting(&warning(1, "mine"), &[], Family::Application, TRANSFER);
        run.trial.before.push(crate::trial::Trial { program, ..Default::default() });
        defects.find(&Signature { class, ..run.signatures[0].clone() }, &run).is_some()
    };
    let cases = [
        (Kind::Read, SignatureClass::Warning),
        (Kind::Write, SignatureClass::Warning),
        (Kind::Read, SignatureClass::WrongAnswer),
    ];
    assert_eq!(cases.map(is_known_after), [true, false, false]);
}

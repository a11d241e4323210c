//! A known defect excuses its own symptoms, and no other.

use crate::case::{Case, oops, task, warning};
use qemu::session::Exit;
use runner::judge::DefectState::{Gone, Shows};

fn with(signs: &str) -> Case {
    Case::new(&format!(
        "expect.output = 'right'\nexpect.no-output = ['CORRUPT', 'twice']\n[defect]\nmodule = 'driver'\n{signs}"
    ))
}

fn printing(mut case: Case, output: &str, stuck: &[&str]) -> Case {
    case.guest().output = output.into();
    case.guest().stuck = stuck.iter().map(|frame| task(&[frame])).collect();
    case
}

#[test]
fn a_hang_takes_its_scripts_work_and_its_waiters_along_and_nothing_else() {
    let hang = || {
        with(
            "signs = { class = 'stuck', in = 'destroy' }\nalong = { class = 'warning', in = 'late' }",
        )
    };
    let state =
        |log: &str, output, stuck: &[&str]| printing(hang().log(log), output, stuck).judge().defect;
    let (own, waiter) = ("destroy [driver]", "cma_remove_one [rdma_cm]");
    assert_eq!(state("", "right", &[]), Some(Gone));
    assert_eq!(state("", "", &[own, waiter]), Some(Shows));
    assert_eq!(state(&warning(1, "late"), "", &[own]), Some(Shows));
    assert_eq!(state("", "", &[]), None, "the defect is gone, and the answer is missing");
    assert_eq!(state("", "right", &[waiter]), None);
    assert_eq!(state("", "right", &[own, "other [driver]"]), None);
    assert_eq!(state("", "CORRUPT", &[own]), None);
    assert_eq!(state(&warning(1, "other"), "", &[own]), None);
    assert_eq!(state(&warning(1, "late"), "right", &[]), None, "what only follows is no sign");
}

#[test]
fn a_sign_outlasts_the_move_of_its_functions_body_and_no_other_change() {
    let state = |innermost| {
        let mut case = with("signs = { class = 'stuck', in = 'destroy' }");
        case.guest().stuck = vec![task(&[innermost, "destroy [driver]"])];
        case.judge().defect
    };
    assert_eq!([state("_destroy [driver]"), state("_flush [driver]")], [Some(Shows), None]);
}

#[test]
fn an_oops_excuses_no_earlier_one_and_no_warning_of_the_drivers() {
    let of = |name| oops("", &format!("{name}+0x1/0x9 [driver]"));
    let state =
        |log: String| with("signs = { class = 'oops', in = 'known' }").log(&log).judge().defect;
    assert_eq!(state(of("known") + &of("later")), Some(Shows));
    assert_eq!(state(of("earlier") + &of("known")), None);
    assert_eq!(state(of("known") + &warning(1, "mine")), None);
}

#[test]
fn a_warning_excuses_no_wrong_answer() {
    let case = |output| {
        printing(
            with("signs = { class = 'warning', in = 'known' }").log(&warning(1, "known")),
            output,
            &[],
        )
    };
    assert_eq!([case("right").judge().defect, case("").judge().defect], [Some(Shows), None]);
}

#[test]
fn a_wrong_answer_must_be_the_known_one_and_excuses_no_hang() {
    let case =
        |output, stuck: &[&str]| printing(with("signs = { output = 'twice' }"), output, stuck);
    let mut failing = case("twice", &[]);
    failing.guest().exit = Some(Exit::Status(1));
    assert_eq!(failing.judge().defect, Some(Shows));
    assert_eq!(case("thrice", &[]).judge().defect, None);
    assert_eq!(case("twice CORRUPT", &[]).judge().defect, None);
    assert_eq!(case("twice", &["f [driver]"]).judge().defect, None);
}

#[test]
fn a_faults_count_is_a_sign_only_for_that_fault() {
    let state = |failure: &str| {
        let mut case = printing(
            with("signs = { fault = 1 }\n[[fault]]\nnode = 'guest'\non = 'irq'\ndo = 'pass'"),
            "right",
            &[],
        );
        case.outcome.review.failures = vec![failure.into()];
        case.judge().defect
    };
    assert_eq!([state("fault 1 (x) saw 2"), state("fault 12 (x) saw 2")], [Some(Shows), None]);
}

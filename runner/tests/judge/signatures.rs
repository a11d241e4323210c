//! The signatures by which two symptoms are the same.

use crate::case::{Case, oops, signatures, task, warning};
use qemu::session::Task;
use runner::judge::signature::Settle;

fn titles(case: &Case, waits: Settle) -> Vec<String> {
    signatures(case, waits).into_iter().map(|signature| signature.title).collect()
}

#[test]
fn a_timer_that_calls_an_unloaded_module_has_one_signature_on_every_kernel() {
    for heading in ["", "BUG: unable to handle page fault for address: 1"] {
        let title = |address| titles(&Case::new("").log(&oops(heading, address)), Settle::Short);
        assert_eq!(title("0xffffffffc04df451"), ["a timer outlives its module"]);
        assert_ne!(title("memcpy+0x1/0x2"), ["a timer outlives its module"]);
    }
}

#[test]
fn an_oops_goes_by_its_function_wherever_its_pointer_has_led() {
    let of = |heading, address| {
        signatures(&Case::new("").log(&oops(heading, address)), Settle::Short).remove(0)
    };
    let null = of("BUG: kernel NULL pointer dereference, address: 8", "f+0x1/0x9 [driver]");
    assert!(null.is(&of("", "f+0x5/0x9 [driver]")) && !null.is(&of("", "g+0x1/0x9 [driver]")));
}

#[test]
fn a_leak_goes_by_two_functions_and_its_pattern_excuses_no_other() {
    let leak = |caller: &str| {
        Case::new("").log(&format!(
            "kmemleak: unreferenced object 0xffff8880 (size 32):\nkmemleak:   backtrace (crc 0):\n\
             kmemleak:     kmalloc+0x1/0x2\nkmemleak:     table.isra.0+0x1/0x2 [driver]\n\
             kmemleak:     {caller}+0x1/0x2 [driver]\nkmemleak:     probe+0x1/0x2 [driver]\n"
        ))
    };
    let signature = signatures(&leak("open"), Settle::Short).remove(0);
    assert_eq!(signature.title, "leak: memory from table in open");
    let is_excused = |caller| {
        let mut case = leak(caller);
        let expect = &mut case.scenario.expectations[signature.node.unwrap()];
        expect.known_reports.extend(signature.leak_pattern());
        case.judge().symptoms.is_empty()
    };
    assert_eq!(["open", "reopen", "opened"].map(is_excused), [true, false, false]);
}

#[test]
fn a_warning_goes_by_its_caller_and_hides_no_later_one() {
    let text = [warning(12, "abort.cold"), warning(345, "abort"), warning(12, "close")].concat();
    let found = titles(&Case::new("").log(&text), Settle::Short);
    assert!(found[0].ends_with("refcount_warn_saturate in abort [driver]"), "{found:?}");
    assert!(found[1].ends_with(" in close [driver]") && found.len() == 2, "{found:?}");
    let excused = Case::new("expect.kernel-log = 'abort'").log(&text);
    assert_eq!(titles(&excused, Settle::Short), found[1..]);
}

#[test]
fn a_damaged_object_has_one_signature_whoever_comes_upon_it() {
    let of_slab = |finder| warning(12, finder).replace("lib/refcount.c", "mm/slub.c");
    let found = |text: String| titles(&Case::new("").log(&text), Settle::Short);
    let with = |finder| {
        found(format!("BUG kmalloc-256 (Not tainted): Object corrupt\n{}", of_slab(finder)))
    };
    assert_eq!((with("open").len(), with("open")), (1, with("close")));
    assert_ne!(found(of_slab("open")), found(of_slab("close")));
}

#[test]
fn a_wait_that_ends_is_not_one_that_never_does() {
    let mut case = Case::new("");
    case.guest().stuck =
        vec![task(&["msleep", "f [m]"]), Task { has_gone_on: true, ..task(&["g [m]"]) }];
    assert_eq!(titles(&case, Settle::Long), ["stuck in f [m]", "a wait of minutes in g [m]"]);
    assert_eq!(titles(&case, Settle::Short), ["stuck in f [m]"]);
}

#[test]
fn all_that_fails_any_run_has_a_signature_and_a_clean_error_has_none() {
    let mut case = Case::new("expect.no-output = 'CORRUPT'\nexpect.output = 'done'");
    (case.guest().tainted, case.guest().output) = (Some(512), "CORRUPT".into());
    case.guest().exit = Some(qemu::session::Exit::Status(1));
    let found = titles(&case, Settle::Short);
    assert!(
        found.len() == 2 && found[0].contains("taint") && found[1].contains("CORRUPT"),
        "{found:?}"
    );
}

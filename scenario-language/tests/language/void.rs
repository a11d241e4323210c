//! Expectations that would say nothing about a run.

use crate::{CLIENT, GUEST, accepted, assert_refused};

const NODE_KEYS: [&str; 6] =
    ["output", "no-output", "kernel-log", "no-kernel-log", "known-reports", "hang"];

/// A scenario for each key that takes a pattern.
fn everywhere(pattern: &str) -> Vec<String> {
    let mut all = NODE_KEYS.map(|key| format!("{GUEST}expect.{key} = {pattern}")).to_vec();
    all.push(format!("{CLIENT}expect.no-output = {pattern}"));
    all.push(format!("expect.trace = {pattern}\n{CLIENT}"));
    all
}

#[test]
fn a_pattern_that_no_text_matches_is_refused_with_its_cause() {
    for (pattern, cause) in [
        (r#""\breset\b""#, "reads `\\b` as a backspace"),
        (r#""ok|\breset""#, "reads `\\b` as a backspace"),
        (r"'a[^\s\S]'", "a class that no character is in"),
        ("'[a&&b]+'", "a class that no character is in"),
        ("'2^10'", "an anchor where none can be"),
        ("'costs $5'", "an anchor where none can be"),
        ("'$RDMA_DEV'", "an anchor where none can be"),
        ("'(a|b)+(^c|^d)'", "an anchor where none can be"),
        (r"'a\Ab'", "an anchor where none can be"),
        (r"'a\z\s'", "an anchor where none can be"),
        (r"'re\bset'", "an anchor where none can be"),
        (r"'a\B '", "an anchor where none can be"),
    ] {
        everywhere(pattern).iter().for_each(|text| assert_refused(text, cause));
    }
}

#[test]
fn a_pattern_that_some_text_matches_is_taken() {
    for pattern in [
        r"'\breset\b'",
        "'^a$'",
        "'(^| )a($|,)'",
        "'a*^b'",
        r"'a\r?$'",
        r"'\Aa\z'",
        r"'é\b.'",
        r"'é\Bé'",
        r"'€\ba'",
        r"'2\^10'",
        "'[$^]'",
        "'(?i)ß+'",
    ] {
        everywhere(pattern).iter().for_each(|text| _ = accepted(text));
    }
    accepted(&format!("{GUEST}expect.output = ['a$\\n^b', '\\A\\z', '\\x08']"));
    accepted(&format!("{GUEST}expect.no-output = ['.', '\\n\\n']"));
}

#[test]
fn a_character_that_the_text_never_has_is_named() {
    let needs_return = "it needs a carriage return";
    for key in ["no-output", "kernel-log", "no-kernel-log", "hang"] {
        assert_refused(&format!("{GUEST}expect.{key} = \"reset\\r\\n\""), needs_return);
    }
    assert_refused(&format!("{CLIENT}expect.no-output = 'reset\\r'"), needs_return);
    // A script can print one.
    accepted(&format!("{GUEST}expect.no-output = '\\r'\nexpect.output = \"50%\\r\""));
    for (pattern, cause) in [
        (r"'a\r'", needs_return),
        (r"'a\nb'", "it needs a line break"),
        ("'''\ntx.syn\n'''", "it needs a line break"),
        (r"'a\s^b'", "it needs a line break"),
        (r"'a\tb'", "it needs a control character"),
    ] {
        assert_refused(&format!("expect.trace = {pattern}\n{CLIENT}"), cause);
    }
}

#[test]
fn an_expectation_that_can_never_fail_is_noted() {
    let notes = |text: String| accepted(&text).notes().concat();
    for pattern in ["''", "'.*'", "'ok|'", "'(ok)?'", "'x*'", "'^'", "'$'", "'^.*$'", "'(?s).*'"] {
        for key in ["output", "kernel-log"] {
            let notes = notes(format!("{GUEST}expect.{key} = {pattern}"));
            assert!(notes.starts_with(&format!("a: `expect.{key}`")), "{pattern}");
        }
        assert!(notes(format!("expect.trace = {pattern}\n{CLIENT}")).contains("matches any line"));
        // This asks for any stuck task.
        assert_eq!(notes(format!("{GUEST}expect.hang = {pattern}")), "");
    }
    assert!(notes(format!("{GUEST}expect.output = '^$'")).contains("matches whatever happens"));
    assert_eq!(notes(format!("{GUEST}expect.output = ['.+', '\\A\\z', '\\A[^x]*\\z']")).len(), 0);
    let silent = GUEST.replace("run = 'true'", "expect.no-output = 'error'");
    assert!(notes(silent).contains("`expect.no-output` can never fail"));
}

#[test]
fn the_sum_of_a_files_patterns_is_bounded() {
    let with = |patterns: Vec<String>| format!("{CLIENT}expect.output = [{}]", patterns.join(","));
    let large = |n| format!(r"'\w{{15}}{n}'");
    assert_refused(&with((0..800).map(large).collect()), "take more than 32 MiB");
    accepted(&with(vec![large(0); 800]));
    assert_refused(&with(vec!["'a'".into(); 20_000]), "take more than 32 MiB");
    assert_refused(&with(vec![format!("'{}'", r"\w".repeat(20_000))]), "at most 32 KiB");
}

#[test]
fn a_wait_for_a_mark_that_nothing_can_set_is_refused() {
    let fault = |keys: &str| format!("[[fault]]\nnode = 'a'\ndo = 'pass'\n{keys}\n");
    let setter = fault("on = 'start'\nmark = 'ready'");
    for (waiter, place) in [
        ("after = 'Ready'\n".to_owned(), "5:9"),
        (fault("on = 'rx.fpdu'\nafter = 'Ready'\nexpect.seen = 0"), "9:9"),
        (fault("on = 'Mark.Ready'"), "8:6"),
    ] {
        let text = format!("{CLIENT}{waiter}{setter}");
        assert_refused(&text, &format!("s.toml:{place}: nothing can set the mark `Ready`"));
        assert_refused(&text, "did you mean `ready`?");
        accepted(&text.replace("Ready", "ready"));
        accepted(&format!("{text}[node.t]\ntap = 'tap0'"));
        accepted(&format!("{text}[node.g]\ncard = 'chelsio-t5'\naddress = '192.0.2.9/24'"));
    }
    assert_refused(&format!("{GUEST}{}", fault("on = 'mark.a b'")), "cannot name a mark");
    accepted(&format!("{CLIENT}{}", fault("on = 'rx.fpdu'\nafter = 'power-on'")));
    accepted(&format!("{CLIENT}{}", fault("on = 'mark.off'\nexpect.seen = 'any'")));
}

//! A skipped test says so, and fails where none may be skipped.

#[path = "support/skip.rs"]
mod skip;

use std::process::Command;

const NAME: &str = "a_skip_is_reported_or_fails_the_test";
/// It is set where the test runs again, as one that is skipped.
const LACKING: &str = "RNICSIM_TEST_LACKING";

#[test]
fn a_skip_is_reported_or_fails_the_test() {
    if let Ok(what) = std::env::var(LACKING) {
        return skip::skipped(&what);
    }
    let again = |variable: &str, value: &str| {
        let mut test = Command::new(std::env::current_exe().unwrap());
        test.env_clear().env(LACKING, "no card").env(variable, value).output().unwrap()
    };
    let line = format!("SKIPPED {NAME}: no card\n");
    let allowed = again("RNICSIM_NO_SKIP", "0");
    assert!(allowed.status.success() && allowed.stderr == line.as_bytes(), "{allowed:?}");
    assert!(!again("RNICSIM_NO_SKIP", "1").status.success());

    let log = tempfile::NamedTempFile::new().unwrap();
    assert!(again("RNICSIM_SKIP_LOG", log.path().to_str().unwrap()).status.success());
    assert_eq!(std::fs::read_to_string(log).unwrap(), line);
}

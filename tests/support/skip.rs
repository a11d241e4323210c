//! What a test does when this machine lacks something that it needs.

use std::io::Write;

/// Says that the test, or the rest of it, is skipped. With `RNICSIM_NO_SKIP` set, the test fails.
#[track_caller]
pub fn skipped(why: &str) {
    let line = format!("SKIPPED {}: {why}", std::thread::current().name().unwrap_or("a test"));
    let must_run =
        std::env::var("RNICSIM_NO_SKIP").is_ok_and(|value| !["", "0"].contains(&&*value));
    assert!(!must_run, "{line}\nRNICSIM_NO_SKIP forbids that");
    // `cargo test` hides `eprintln!` for a test that passes, and nextest hides all: `./test` names a file.
    let line = line.trim_end().replace('\n', " ") + "\n";
    match std::env::var_os("RNICSIM_SKIP_LOG") {
        Some(path) => {
            let mut log = std::fs::File::options().append(true).open(path).unwrap();
            log.write_all(line.as_bytes()).unwrap();
        }
        None => std::io::stderr().write_all(line.as_bytes()).unwrap(),
    }
}

//! A test drives a guest step by step.

mod support;

use serde_json::Value;
use std::path::Path;
use std::process::Command;
use support::*;

#[test]
fn the_manuals_pytest_example_passes() {
    let ours = Path::new(env!("CARGO_BIN_EXE_rnicsim")).parent().unwrap();
    let path = format!("{}:{}", ours.display(), std::env::var("PATH").unwrap());
    let mut pytest = Command::new("pytest-3");
    pytest.args(["-p", "no:cacheprovider"]).arg(repo("docs/tasks/steps"));
    let said = said(pytest.env("PATH", path).env("PYTHONDONTWRITEBYTECODE", "1"));
    assert!(said.status == 0 && said.out.contains("1 passed"), "{said:?}");
}

#[test]
fn a_command_has_its_status_and_its_streams_and_its_words_stay_text() {
    let mut run = Driven::start(&guest_and_server("", ""));
    let both = run.ctl(&["exec", "echo $RDMA_DEV; printf 'a\\n\\nb' >&2; exit 7"]);
    assert_eq!((both.status, &both.out[..], &both.err[..]), (7, "cxgb4_0\n", "a\n\nb"));
    let text = format!("{NASTY} $(reboot) \"é\n{}", "x".repeat(10_000));
    assert_eq!(run.ctl(&["exec", "--node", "client", "printf", "%s", &text]).out, text);
    let much = run.ctl(&["exec", "head -c 300000 /dev/zero"]);
    assert!(much.out.len() == 256 << 10 && much.err.contains("only the first"), "{}", much.err);
    assert_eq!(run.ctl(&["exec", "--node", "server", "true"]).status, 2);
    assert_eq!(run.ctl(&["exec", &"x".repeat(20_000)]).status, 2);

    assert_eq!(run.ctl(&["exec", "--within", "10ms", "wait-mark go; mark gone"]).status, 124);
    run.ctl(&["mark", "go"]);
    assert_eq!(run.ctl(&["wait", "--mark", "gone"]).status, 0);

    run.ctl(&["exec", "echo 'BUG: planted' >/dev/kmsg"]);
    run.ctl(&["fault", "add", "node = 'client', on = 'mark.die', do = 'die'"]);
    let lost = run.ctl(&["exec", "mark die; sleep 100"]);
    assert!(lost.status == 2 && lost.err.contains("has crashed"), "{lost:?}");
    let end = run.ctl(&["end"]);
    assert!(end.status == 1 && end.out.contains("BUG: planted"), "{end:?}");
    assert_eq!(run.child.status(), Some(1));
}

#[test]
fn in_lockstep_the_same_steps_give_the_same_run() {
    let [first, second] = [1, 20].map(|looks| {
        let run = Driven::start(&format!("clock = 'lockstep'\n{}", guest_and_server("", "")));
        for _ in 0..2 {
            (0..looks).for_each(|_| assert_eq!(run.ctl(&["show"]).status, 0));
            assert_eq!(run.ctl(&["exec", "rping -c -a 192.0.2.2 -C 2"]).status, 0);
        }
        serde_json::from_str::<Value>(&run.ctl(&["end", "--json"]).out).unwrap()
    });
    assert!(first["verdict"] == "pass" && first["digest"].is_string(), "{first}");
    assert_eq!(first["digest"], second["digest"]);
}

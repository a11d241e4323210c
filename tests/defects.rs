//! A scenario with a known defect has three outcomes, and bundled scenarios can be chosen by pattern and by driver.

mod support;

use std::fs;
use support::*;
use tempfile::TempDir;

/// The client is to get three pings. A reset is its known defect.
fn folder() -> TempDir {
    let folder = TempDir::new().unwrap();
    let defect = "[defect]\nmodule = 'peer'\nsigns = { output = 'disconnected: reset' }\n";
    for (name, action) in [("shows", "rst"), ("gone", "pass"), ("wrong", "fin")] {
        let text =
            two_peers("count = 3", &(fault("server", "rx.fpdu", action, "nth = 3") + defect));
        fs::write(folder.path().join(format!("{name}.toml")), text).unwrap();
    }
    folder
}

#[test]
fn it_shows_is_gone_or_something_else_is_wrong() {
    let folder = folder();
    for (name, flags, status, verdict, defect) in [
        ("shows", &[][..], 0, "pass", Some("shows")),
        ("shows", &["--strict"], 1, "fail", Some("shows")),
        ("gone", &["--strict"], 0, "pass", Some("gone")),
        ("wrong", &[], 1, "fail", None),
    ] {
        let run = Run::with(folder.path().join(format!("{name}.toml")), flags);
        let seen = (run.said.status, run.result["verdict"].as_str(), run.result["defect"].as_str());
        assert_eq!(seen, (status, Some(verdict), defect), "{:?}", run.said);
        assert_eq!(run.said.out.contains(": the defect shows"), name == "shows");
        assert_eq!(run.said.out.contains(": the defect is gone"), name == "gone");
    }
}

#[test]
fn junit_and_ktap_tell_them_apart() {
    let folder = folder();
    let said = run_in(
        &folder,
        &["run", "shows.toml", "gone.toml", "wrong.toml", "--ktap", "--junit", "junit.xml"],
    );
    for line in [
        "\nok 1 shows # XFAIL the defect shows\n",
        "\nok 2 gone # the defect is gone\n",
        "\nnot ok 3 wrong\n",
    ] {
        assert!(said.out.contains(line), "{said:?}");
    }
    let query = |path: &str| {
        let mut xmllint = std::process::Command::new("xmllint");
        support::said(
            xmllint.args(["--xpath", &format!("string({path})"), "junit.xml"]).current_dir(&folder),
        )
        .out
        .trim()
        .to_owned()
    };
    let states = [1, 2, 3]
        .map(|case| query(&format!("//testcase[{case}]//property[@name='defect']/@value")));
    assert_eq!(
        (states, query("//testsuite/@failures")),
        (["shows", "gone", ""].map(String::from), "1".into())
    );
}

#[test]
fn a_defect_that_could_excuse_anything_or_nothing_is_refused() {
    let folder = TempDir::new().unwrap();
    for (keys, cause) in [
        ("module = 'a'", "needs its `module`, and the `signs`"),
        ("signs = { class = 'stuck' }", "needs its `module`"),
        ("module = 'a'\nsigns = { in = 'f' }", "a sign has a `class`"),
        ("module = 'a'\nsigns = { class = 'stuk' }", "expected one of `oops`"),
        ("module = 'a'\nsigns = { fault = 1 }", "names fault 1"),
        ("module = 'a'\nsigns = { class = 'oops' }\nwhen = [['card-gone']]", "`card-lost`"),
    ] {
        fs::write(folder.path().join("a.toml"), two_peers("", &format!("[defect]\n{keys}")))
            .unwrap();
        let said = run_in(&folder, &["check", "a.toml"]);
        assert!(said.status == 2 && said.err.contains(cause), "{keys}\n{said:?}");
    }
}

/// With no cache and no mirror nothing runs, and KTAP still names each run.
fn chosen(arguments: &[&str]) -> Vec<String> {
    let said = run_in(
        &TempDir::new().unwrap(),
        &[&["run", "--ktap", "--kernel", "none"], arguments].concat(),
    );
    said.out
        .lines()
        .filter_map(|line| Some(line.strip_prefix("not ok ")?.split_once(' ')?.1.to_owned()))
        .collect()
}

#[test]
fn a_pattern_and_a_driver_choose_bundled_scenarios() {
    assert_eq!(
        chosen(&["Teardown-link-*"]),
        ["teardown-link-down-e810", "teardown-link-down-x722", "teardown-link-down"]
    );
    assert_eq!(chosen(&["teardown-link-*", "--driver", "iw-cxgb4"]), ["teardown-link-down"]);
    let of_rxe = chosen(&["--driver", "rxe"]);
    assert!(
        of_rxe.len() > 2
            && of_rxe.contains(&"roce-pair-rxe".into())
            && !of_rxe.contains(&"rping".into()),
        "{of_rxe:?}"
    );
    let folder = TempDir::new().unwrap();
    for (arguments, cause) in [
        (&["run", "nothing-*"][..], "name matches nothing-*"),
        (&["run", "--driver", "mlx5"], "uses a module `mlx5`"),
    ] {
        let said = run_in(&folder, arguments);
        assert!(said.status == 2 && said.err.contains(cause), "{said:?}");
    }
}

#[test]
fn verify_refuses_what_it_could_not_compare_and_overwrites_nothing() {
    let folder = TempDir::new().unwrap();
    fs::create_dir(folder.path().join("mine")).unwrap();
    fs::write(folder.path().join("mine/coverage.info"), "mine").unwrap();
    for (arguments, cause) in [
        (&[][..], "--module"),
        (&["--kernel", "stock"], "are the same"),
        (&["--module", "none.ko"], "none.ko is no module's file"),
        (&["--kernel", "6.1", "--base", "stock", "--base", "5.10"], "at most one kernel"),
        (&["--kernel", "6.1", "--out", "mine"], "would be overwritten"),
    ] {
        let said = run_in(&folder, &[&["verify"], arguments].concat());
        assert!(said.status == 2 && said.err.contains(cause), "{said:?}");
    }
    assert_eq!(fs::read_to_string(folder.path().join("mine/coverage.info")).unwrap(), "mine");
}

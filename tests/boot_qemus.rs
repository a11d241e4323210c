//! Other QEMUs than the usual one.

mod support;

use std::fs;
use std::path::Path;
use std::process::Command;
use support::*;
use tempfile::TempDir;

#[test]
fn a_qemu_that_does_not_repeat_is_refused() {
    let folder = TempDir::new().unwrap();
    let slower_each_time = r#"echo >>"$0.count"; set -- "${@/shift=1/shift=$(wc -l <"$0.count")}""#;
    let qemu = wrapped_qemu(&folder, slower_each_time);
    let arguments = ["run", "rping", "--clock", "lockstep", "--qemu"];
    let refusal = said(rnicsim().args(arguments).arg(qemu).current_dir(&folder));
    assert!(refusal.status == 3 && refusal.err.contains("does not repeat a run"), "{refusal:?}");
}

#[test]
fn a_qemu_without_plugins_falls_back_to_the_real_clock_only_for_a_first_try() {
    let folder = TempDir::new().unwrap();
    let qemu = wrapped_qemu(&folder, "[[ $* != *-plugin* ]] || { echo no plugins here; exit 1; }");
    let run = |arguments: &[&str]| {
        let mut command = rnicsim();
        command.arg("run").args(arguments).env("RNICSIM_QEMU", &qemu).current_dir(&folder);
        command
    };
    let refusal = said(&mut run(&["dead-peer"]));
    assert!(refusal.status == 3 && refusal.err.contains("--clock real"), "{refusal:?}");
    let text = format!("clock = 'lockstep'\n{}", guest_and_server("run = 'true'", ""));
    fs::write(folder.path().join("s.toml"), text).unwrap();
    Run::of_command(&mut run(&["s.toml", "--clock", "real"])).passed();

    let run = Run::of_command(&mut run(&["--append", "iw_cxgb4.ep_timeout_secs=2"])).passed();
    assert_eq!(run.result["clock"], "real");
    assert!(run.result["digest"].is_null() && run.result["command"].is_null());
    let note = run.said.out.lines().find(|line| line.contains("not in lock-step"));
    assert!(note.is_some_and(|note| note.contains("no plugins here")), "{:?}", run.said);
}

/// The rows `lockstep`, `nmi`, `gdb` and `coverage` of a set-up.
fn abilities(qemu: &Path) -> [String; 4] {
    let report = said(rnicsim().args(["setup", "--qemu"]).arg(qemu));
    ["lockstep ", "nmi ", "gdb ", "coverage "].map(|name| {
        let row = report.out.lines().find_map(|line| line.trim().strip_prefix(name));
        row.unwrap_or_else(|| panic!("{report:?}")).trim().to_owned()
    })
}

/// A copy of the usual QEMU that does not export `symbol`.
fn qemu_without(folder: &TempDir, symbol: &str) -> std::path::PathBuf {
    let command = from_setup("qemu-command");
    let program = command.split('\'').find(|word| word.ends_with("/qemu-system-x86_64")).unwrap();
    let mut bytes = fs::read(program).unwrap();
    let name = regex::bytes::Regex::new(&format!("{symbol}\\x00")).unwrap();
    let at = name.find(&bytes).unwrap().start();
    bytes[at] = b'X';
    let copy = folder.path().join(symbol);
    fs::copy(program, &copy).unwrap();
    fs::write(&copy, bytes).unwrap();
    wrapped_qemu(
        folder,
        &format!("exec {} \"$@\"", command.replace(program, copy.to_str().unwrap())),
    )
}

#[test]
fn a_missing_function_costs_only_what_needs_it() {
    let folder = TempDir::new().unwrap();
    for (symbol, works) in [
        ("nmi_monitor_handle", [true, false, true, true]),
        ("address_space_is_io", [true, true, false, true]),
        ("icount_start_warp_timer", [false, false, false, true]),
    ] {
        let rows = abilities(&qemu_without(&folder, symbol));
        assert_eq!(rows.each_ref().map(|row| row == "works"), works, "{rows:?}");
        assert!(
            rows.iter().all(|row| row == "works" || row.contains("does not export")),
            "{rows:?}"
        );
    }
}

#[test]
fn the_checks_call_the_functions_and_take_the_nmis_next_name() {
    let folder = TempDir::new().unwrap();
    let renamed = "void *dlsym(void *, char *); void nmi_inject(void *error) {
        ((void (*)(int, void *))dlsym(0, \"nmi_monitor_handle\"))(0, error); }";
    for (number, (source, flaw)) in [
        (renamed, None),
        ("void nmi_inject(void) {}", Some("does not deliver an NMI")),
        ("void nmi_inject(void) { __builtin_trap(); }", Some("ends with the plugin")),
    ]
    .into_iter()
    .enumerate()
    {
        let library = folder.path().join(format!("{number}.so"));
        fs::write(library.with_extension("c"), source).unwrap();
        let built = said(
            Command::new("cc")
                .args(["-shared", "-fPIC", "-o"])
                .arg(&library)
                .arg(library.with_extension("c")),
        );
        assert_eq!(built.status, 0, "{built:?}");
        let qemu =
            wrapped_qemu(&folder, &format!("export LD_PRELOAD=$LD_PRELOAD:{}", library.display()));
        let [lockstep, nmi, ..] = abilities(&qemu);
        assert!(lockstep == "works" && nmi.contains(flaw.unwrap_or("works")), "{nmi}");
    }
}

#[test]
fn the_hosts_qemu_is_taken_only_if_it_passes_the_check() {
    for (script, is_taken) in [("", true), ("[[ $* != *-plugin* ]] || exit 1", false)] {
        let folder = TempDir::new().unwrap();
        let qemu = wrapped_qemu(&folder, script);
        let path = format!("{}:{}", folder.path().display(), std::env::var("PATH").unwrap());
        let report = said(rnicsim().arg("setup").env("PATH", path).env_remove("RNICSIM_QEMU")).out;
        assert_eq!(report.contains(qemu.to_str().unwrap()), is_taken, "{report}");
        assert_eq!(report.matches(" works\n").count(), 4, "{report}");
    }
}

#[test]
#[ignore = "it fetches two more QEMUs: cargo test --test boot_qemus -- --ignored"]
fn dead_peer_repeats_with_coverage_on_each_of_debians_qemus_and_without_an_nmi() {
    let folder = TempDir::new().unwrap();
    let renamed = qemu_without(&folder, "nmi_monitor_handle");
    for qemu in [renamed.to_str().unwrap(), "debian-forky", "debian-sid"] {
        let runs = ["--fresh", "--coverage"]
            .map(|flag| Run::with("dead-peer", &["--qemu", qemu, flag]).passed());
        assert!(
            runs[0].result["digest"].is_string()
                && runs[1].file("coverage.json").contains("c4iw_connect")
        );
        assert_eq!(runs[0].result["digest"], runs[1].result["digest"], "{qemu}");
    }
}

//! `--coverage`, lines in stacks, the options that shape a guest, and the actions that a guest does to itself.

mod provoke;
mod support;

use serde_json::Value;
use support::*;

const PING: &str = "run = 'rping -c -a 192.0.2.2 -C 1'";

fn has(run: &Run, module: &str, list: &str, function: &str) -> bool {
    let coverage: Value = serde_json::from_str(&run.file("coverage.json")).unwrap();
    coverage[module][list].as_array().unwrap().contains(&function.into())
}

#[test]
fn coverage_names_what_ran_by_either_clock_and_changes_nothing_in_lockstep() {
    let scenario = guest_and_server(PING, "");
    let [plain, covered, real] =
        [&["--clock=lockstep"][..], &["--clock=lockstep", "--coverage"], &["--coverage"]]
            .map(|arguments| Run::of_text_with(&scenario, arguments).passed());
    assert!(plain.result["digest"].is_string() && !plain.folder.join("coverage.json").exists());
    assert_eq!(plain.result["digest"], covered.result["digest"]);
    for run in [covered, real] {
        assert!(
            has(&run, "iw_cxgb4", "reached", "c4iw_connect")
                && has(&run, "iw_cm", "reached", "iw_cm_connect")
        );
        assert!(has(&run, "iw_cxgb4", "never", "c4iw_accept_cr"));
        assert!(run.said.out.contains(" functions of iw_cxgb4"), "{}", run.said.out);
    }
}

#[test]
fn a_module_with_debug_information_has_lines_in_its_stacks_and_in_lcov() {
    let source = std::fs::read_to_string(repo("tests/provoke/provoke.c")).unwrap();
    // The statement of an act is on the line behind its name.
    let line_of = |act: &str| {
        source.lines().position(|line| line.contains(&format!("\"{act}\""))).unwrap() + 2
    };
    let scenario = guest_and_server("run = 'echo warn >/sys/module/provoke/parameters/act'", "");
    let run = Run::of_text_with(&scenario, &["--coverage", "--module", &provoke::module()]);
    run.failed();
    let place = format!("[provoke] (provoke.c:{})", line_of("warn"));
    assert!(run.said.out.contains(&place), "{}", run.said.out);
    assert!(run.node("client")["reports"][0].to_string().contains(&place));
    let tracefile = run.file("coverage.info");
    let own =
        tracefile.split("end_of_record").find(|record| record.contains("provoke.c\n")).unwrap();
    assert!(own.contains(&format!("DA:{},1\n", line_of("warn"))), "{own}");
    assert!(own.contains(&format!("DA:{},0\n", line_of("null"))), "{own}");
    // lcov 2 refuses a function that says it has not run, and has a line that has.
    let functions = regex::Regex::new(r"FN:(\d+),(\d+),\w+\nFNDA:(\d)").unwrap();
    assert!(functions.is_match(own), "{own}");
    for (_, [start, end, count]) in functions.captures_iter(own).map(|found| found.extract()) {
        let mut lines = start.parse::<u32>().unwrap()..=end.parse().unwrap();
        assert_eq!(lines.any(|line| own.contains(&format!("\nDA:{line},1\n"))), count == "1");
    }
}

#[test]
fn the_options_give_a_guest_arguments_memory_and_processors() {
    let keys = "append = 'own=1'\nrun = 'cat /proc/cmdline; grep -c ^processor /proc/cpuinfo; head -1 /proc/meminfo'\n\
                expect.output = [' own=1 added=2$', '^2$', '^MemTotal: +6\\d{5} kB']";
    Run::of_text_with(
        &guest_and_server(keys, ""),
        &["--append", "added=2", "--memory", "704M", "--cpus", "2"],
    )
    .passed();
}

#[test]
fn a_fault_stops_continues_and_kills_only_the_program_that_uses_the_card() {
    let keys = r#"run = '''
rping -c -a 192.0.2.2 &
wait-mark stopped
until grep -q 'T (stopped)' /proc/$!/status; do sleep 0.05; done
mark go-on
wait $!
echo "status $?"
mark again
sleep 1
'''
expect.output = "^status 137""#;
    let faults = [
        fault("client", "rx.fpdu", "stop", "nth = 3; mark = 'stopped'"),
        fault("client", "mark.go-on", "continue", ""),
        fault("client", "tx.fpdu", "kill", "after = 'go-on'; nth = 8"),
        fault("client", "mark.again", "kill", ""),
    ];
    let run = Run::of_text_with(&guest_and_server(keys, &faults.concat()), &["--clock=lockstep"]);
    // Only the last has found nothing to do.
    let reason = "client: a fault's `kill` changed nothing: no program had an RDMA device open\n";
    assert_eq!((&run.failed()[..], &run.node("client")["exit"]), (reason, &0.into()));
}

#[test]
fn a_failing_allocation_is_refused_on_a_kernel_that_has_none() {
    let folder = tempfile::TempDir::new().unwrap();
    let file = folder.path().join("fails.toml");
    std::fs::write(&file, guest_and_server(PING, &fault("client", "start", "fail-allocation", "")))
        .unwrap();
    let said = said(rnicsim().arg("run").arg(file).current_dir(&folder));
    assert!(said.status == 2 && said.err.contains("needs a debug kernel"), "{said:?}");
}

#[test]
#[ignore = "it builds a kernel: cargo test --test boot_coverage -- --ignored"]
fn the_debug_kernel_fails_an_allocation_and_passes_an_audit() {
    let keys = "run = '! rping -c -a 192.0.2.2 -C 1 && rping -c -a 192.0.2.2 -C 1'\n\
                module-args.iw_cxgb4 = 'ep_timeout_secs=2'\nexpect.kernel-log = 'FAULT_INJECTION: forcing a failure'";
    let scenario = guest_and_server(keys, &fault("client", "start", "fail-allocation", ""));
    Run::of_text_with(&scenario, &["--kernel=debug", "--clock=lockstep", "--audit"]).passed();
}

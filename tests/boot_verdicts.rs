//! A pass must mean that nothing went wrong: the kernel's side, and what a failure says.

mod provoke;
mod support;

use std::fs;
use support::*;
use tempfile::TempDir;

const ACT: &str = r#"act() { sh -c "echo $1 >/sys/module/provoke/parameters/act"; }"#;

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part}\nis not in\n{text}");
    }
}

#[test]
fn real_reports_fail_a_run_after_dmesg_n_1_and_only_those_that_are_expected_are_excused() {
    let keys = format!(
        r#"
        module-args.iw_cxgb4 = "no_such_thing=1"
        module-args.ipv6 = "autoconf=1"
        run = '''
        {ACT}
        dmesg -n 1
        act refcount; act warn; act sleep-in-lock
        echo 1 >/sys/module/kfence/parameters/sample_interval; act use-after-free
        echo 1 >/proc/sys/kernel/hung_task_timeout_secs; act hang
        echo 0 >/proc/sys/kernel/hung_task_timeout_secs
        echo 16384 >/proc/sys/kernel/tainted
        echo '<7>forbidden' >/dev/kmsg
        echo 'BUG: an old friend' >/dev/kmsg'''
        expect.kernel-log = ["refcount_t: addition on 0", "ib_uverbs"]
        expect.known-reports = ["old friend", "never reported"]
        expect.no-kernel-log = ["^forbid+en", "never printed"]"#
    );
    let run = Run::of_text_with(&guest_and_server(&keys, ""), &["--module", &provoke::module()]);
    let reasons = run.failed();
    assert_has(
        &reasons,
        &[
            "client: the kernel reports: WARNING: CPU: 0 PID: ",
            "client: the kernel reports: BUG: scheduling while atomic",
            "client: the kernel reports: BUG: KFENCE: use-after-free read",
            "client: the kernel reports: INFO: task sh:",
            "its flag L tells of a soft lock-up, which its log does not have",
            "client: `expect.no-kernel-log`: `^forbid+en` matches `forbidden`",
            "client: the kernel ignored a module's parameter: iw_cxgb4: unknown parameter 'no_such_thing'",
        ],
    );
    for harmless in ["refcount", "old friend", "never printed", "never reported"] {
        assert!(!reasons.contains(harmless), "{reasons}");
    }
    assert_has(
        &run.said.out,
        &[
            "`refcount_t: addition on 0` of `expect.kernel-log` excuses it: refcount_t: addition on 0",
            "of `expect.known-reports` excuses it: BUG: an old friend",
        ],
    );
    assert!(!run.said.out.contains("ipv6.autoconf"));
    // Bad page, warning, an outside and unsigned module, and the soft lock-up.
    assert_eq!(run.node("client")["tainted"], 32 + 512 + 4096 + 8192 + 16384);
}

#[test]
fn a_quiet_kernel_still_reports() {
    let keys = "run = \"echo '<4>BUG: heard' >/dev/kmsg\"";
    let run = Run::of_text_with(&guest_and_server(keys, ""), &["--append", "quiet"]);
    assert_eq!(run.failed(), "client: the kernel reports: BUG: heard\n");
    assert!(run.file("client.console").contains("Linux version"));
}

#[test]
fn a_parameter_that_a_built_in_module_lacks_is_refused() {
    let folder = TempDir::new().unwrap();
    let keys = "module-args.ipv6 = 'disabel=1'";
    fs::write(folder.path().join("s.toml"), guest_and_server(keys, "")).unwrap();
    let refusal = said(rnicsim().args(["run", "s.toml"]).current_dir(&folder));
    assert!(refusal.status == 2 && refusal.err.contains("`ipv6.disable`"), "{refusal:?}");
}

#[test]
fn a_module_that_no_guest_has_a_use_for_is_refused() {
    let setup = setup::Setup::new(cards::ALL, Default::default()).unwrap();
    let kernel = setup.kernel(setup::STOCK, "".as_ref()).unwrap();
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("peers.toml"), two_peers("", "")).unwrap();
    let keys = "run = 'modprobe nvme-rdma'";
    fs::write(folder.path().join("nvme.toml"), guest_and_server(keys, "")).unwrap();
    // Only the peers are run, and the other scenario is another shard's.
    for (name, other, status) in [
        ("iw_cxgb4", "rping", 0),
        ("iw_cxgb4", "rping-x722", 2),
        ("i40e", "rping", 2),
        ("iw_cm", "rping-x722", 0),
        ("nvme_rdma", "rping", 2),
        ("nvme_rdma", "nvme.toml", 0),
    ] {
        let is_it =
            |path: &&std::path::PathBuf| setup::module_name(path).is_some_and(|own| own == name);
        let module = kernel.module_files().find(is_it).unwrap();
        let mut run = rnicsim();
        run.args(["run", "peers.toml", other, "--shard", "1/2", "--module"]).arg(module);
        let said = said(run.current_dir(&folder));
        assert_eq!(
            (said.status, said.err.contains("would not be tested")),
            (status, status == 2),
            "{name} {other}: {said:?}"
        );
    }
}

#[test]
fn a_time_out_says_what_the_guest_was_doing() {
    let keys = "timers.connect = 'never'\nrun = '''\n\
                rping -c -a 192.0.2.2 -C 1 &\nwait-listen 99 &\nwait-mark never\n'''";
    let faults = fault("server", "rx.syn", "drop", "times = 'all'");
    let run = Run::of_text(&format!("timeout = '5s'\n{}", guest_and_server(keys, &faults)));
    assert_eq!(run.failed(), "the time-out of 5s ran out before `client` ended\n");
    assert_has(
        &run.said.out,
        &[
            "it waits for the mark `never`, which nobody has set",
            "it waits for a listener on port 99",
            "task rping -c -a 192.0.2.2 -C 1 (",
            "ucma_get_event",
            "the card: connect on tid 1 unanswered for ",
        ],
    );
}

#[test]
fn a_guest_that_runs_out_of_memory_at_boot_says_so() {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("s.toml"), guest_and_server("memory = '64M'", "")).unwrap();
    let refusal = said(rnicsim().args(["run", "s.toml"]).current_dir(&folder)).err;
    // It gets just what its files need, and 48 MiB of that go to huge pages.
    let least = refusal.split("its files need ").nth(1).unwrap().trim();
    let keys = format!("memory = '{least}'\nappend = 'hugepages=24'");
    let reasons = Run::of_text(&guest_and_server(&keys, "")).failed();
    assert_has(
        &reasons,
        &["guest `client` ", "it ran out of memory (OOM), so give it more `memory`"],
    );
}

#[test]
fn the_shells_status_and_its_result_agree() {
    let folder = TempDir::new().unwrap();
    let mut shell = Child::start(rnicsim().args(["shell", "--out", "out"]).current_dir(&folder));
    shell.type_line("exit 7");
    assert_eq!(shell.status(), Some(1));
    let result = fs::read_to_string(folder.path().join("out/result.json")).unwrap();
    assert_has(&result, &["\"verdict\": \"fail\"", "the shell exited with 7"]);
}

#[test]
#[ignore = "it waits out the guest's silence: cargo test --test boot_verdicts -- --ignored"]
fn a_guest_that_spins_with_interrupts_off_says_where() {
    let keys = format!("run = '''\n{ACT}\nact spin-for-ever'''");
    let scenario = format!("timeout = '3s'\n{}", guest_and_server(&keys, ""));
    let run = Run::of_text_with(&scenario, &["--module", &provoke::module()]);
    assert_eq!(
        run.failed(),
        "the time-out of 3s ran out before `client` ended\n\
         guest `client` has hung: it did not list its tasks within 30 s\n"
    );
    assert_has(&run.said.out, &["task [the processor] (0) is running", "[provoke]"]);
}

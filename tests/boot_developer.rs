//! The tutorial: a driver is edited, rebuilt, caught and debugged.

mod support;

use std::fs;
use std::process::Command;
use support::*;
use tempfile::TempDir;

const DRIVER: &str = "src/drivers/infiniband/hw/cxgb4";
/// Seconds that gdb stands at `c4iw_connect`.
fn stop() -> String {
    std::env::var("RNICSIM_TEST_STOP").unwrap_or("1".into())
}

/// The commands of the tutorial's code blocks that start with `start`.
fn from_tutorial(start: &str) -> Vec<String> {
    fs::read_to_string(repo("docs/tutorials/driver.md"))
        .unwrap()
        .lines()
        .filter(|line| line.starts_with(start))
        .map(String::from)
        .collect()
}

fn follow(line: &str, folder: &TempDir) -> Said {
    said(
        Command::new("sh")
            .args([
                "-c",
                &format!("rnicsim() {{ \"$0\" \"$@\"; }}; {line}"),
                env!("CARGO_BIN_EXE_rnicsim"),
            ])
            .current_dir(folder),
    )
}

fn debug(folder: &TempDir) {
    let mut shell = Child::start(
        rnicsim()
            .args(["shell", "--gdb", "--module", &format!("{DRIVER}/iw_cxgb4.ko")])
            .current_dir(folder),
    );
    shell.err_until("gdb -x ");
    let file = shell.err_until("\n");
    shell.type_line("rping -c -a 192.0.2.2 -C 1 -V -v; exit");
    // The second stop is in mid-connect, with the card's timers running.
    let steps = [
        "break c4iw_connect",
        "break act_establish",
        "continue",
        "bt 1",
        &format!("shell sleep {}", stop()),
        "continue",
        "shell sleep 12",
        "delete",
        "detach",
    ];
    let mut gdb = Command::new("timeout");
    gdb.args(["400", "gdb", "-nx", "-batch", "-x", file.trim().trim_matches('\'')])
        .args(steps.iter().flat_map(|step| ["-ex", step]));
    let gdb = said(&mut gdb);
    assert!(
        gdb.out.contains("#0  c4iw_connect (cm_id=")
            && gdb.out.contains("Breakpoint 2, act_establish"),
        "{gdb:?}"
    );
    shell.out_until("rdma-ping-0:");
    assert_eq!(shell.status(), Some(0));
    let trace = fs::read_to_string(folder.path().join("rnicsim-out/shell/trace.jsonl")).unwrap();
    let at = |point: &str| {
        serde_json::from_str::<serde_json::Value>(
            trace.lines().find(|line| line.contains(point)).unwrap(),
        )
        .unwrap()["ns"]
            .as_u64()
            .unwrap()
    };
    assert!(
        at("tx.mpa-request") - at("event.act-establish") < 10_000_000_000,
        "the card's clock ran while the guest was stopped"
    );
}

/// A seed with which `hunt` fails, once another has passed.
fn failing_seed(hunt: &str, folder: &TempDir) -> u64 {
    let (mut failing, mut has_passed) = (None, false);
    for seed in 1..60 {
        let said = follow(&hunt.replace("1..12", &format!("{seed}..{seed}")), folder);
        match said.status {
            0 => has_passed = true,
            _ if said.out.contains("rdma_create_qp: Invalid argument") => failing = Some(seed),
            _ => panic!("{said:?}"),
        }
        if let Some(seed) = failing.filter(|_| has_passed) {
            return seed;
        }
    }
    panic!("the seed decides nothing: {failing:?}");
}

fn hunt_the_race(folder: &TempDir) {
    let tutorial = fs::read_to_string(repo("docs/tutorials/driver.md")).unwrap();
    let scenario = tutorial.split("```toml\n").nth(1).unwrap().split("```").next().unwrap();
    fs::write(folder.path().join("race.toml"), scenario).unwrap();
    for line in [&from_tutorial("sed ")[1], &from_tutorial("rnicsim kernel make")[0]] {
        assert_eq!(follow(line, folder).status, 0, "{line}");
    }
    let runs = from_tutorial("rnicsim run race.toml");
    let seed = failing_seed(&runs[0], folder).to_string();
    let words = runs[1].split(' ').skip(1).map(|word| if word == "9" { &seed } else { word });
    let mut run = Child::start(rnicsim().args(words).current_dir(folder));
    run.err_until("gdb -x ");
    let file = run.err_until("\n");
    let mut gdb = Command::new("timeout");
    gdb.args(["400", "gdb", "-nx", "-batch", "-x", file.trim().trim_matches('\'')]);
    for line in from_tutorial("(gdb) ") {
        gdb.args(["-ex", line.trim_start_matches("(gdb) ")]);
    }
    let gdb = said(&mut gdb);
    let printed = |name| gdb.out.lines().find_map(|line| line.strip_prefix(name));
    let contexts = [printed("$1 = (struct ib_ucontext *)"), printed("$2 = (struct ib_ucontext *)")];
    assert!(gdb.out.contains("Breakpoint 1, c4iw_create_qp"), "{gdb:?}");
    assert!(!gdb.err.contains("Cannot access memory"), "a static variable is misplaced: {gdb:?}");
    assert!(!contexts.contains(&None) && contexts[0] != contexts[1], "{gdb:?}");
    run.out_until("rdma_create_qp: Invalid argument");
    assert_eq!(run.status(), Some(1));
}

fn mend_a_defect(folder: &TempDir) {
    let steps = [("for file ", 0), ("sed ", 2), ("rnicsim kernel make", 0)];
    for line in steps.map(|(start, nth)| from_tutorial(start).remove(nth)) {
        assert_eq!(follow(&line, folder).status, 0, "{line}");
    }
    let verify = &from_tutorial("rnicsim verify")[0];
    let said = follow(&format!("{verify} --only defect-timer-after-reset"), folder);
    for line in [from_tutorial("Mended: "), from_tutorial("Of 1 changed ")] {
        assert!(said.status == 0 && said.out.contains(&line[0]), "{said:?}");
    }
}

#[test]
fn a_bug_in_the_driver_is_caught_by_a_bundled_scenario() {
    let folder = TempDir::new().unwrap();
    let (make, runs) = (&from_tutorial("rnicsim kernel make")[0], from_tutorial("rnicsim run"));
    for line in [&from_tutorial("rnicsim kernel source")[0], make, &runs[0]] {
        let said = follow(line, &folder);
        assert_eq!(said.status, 0, "{line}\n{said:?}");
    }
    debug(&folder);
    for line in [&from_tutorial("sed ")[0], make] {
        assert_eq!(follow(line, &folder).status, 0, "{line}");
    }
    let caught = follow(&runs[1], &folder);
    assert!(
        caught.status == 1
            && caught.out.contains("the driver broke its contract")
            && caught.out.contains("(leak)"),
        "{caught:?}"
    );
    hunt_the_race(&folder);
    mend_a_defect(&folder);

    let mismatch = follow(&format!("{} --kernel 6.1", runs[0]), &folder);
    assert!(
        mismatch.status == 2
            && mismatch.err.contains("was built for kernel 6.12.")
            && mismatch.err.contains("the guest runs 6.1."),
        "{mismatch:?}"
    );
}

#[test]
fn a_kernel_is_an_image_with_its_modules_or_a_package_and_is_told_what_it_lacks() {
    let folder = TempDir::new().unwrap();
    let report = said(rnicsim().arg("setup")).out;
    let image =
        report.lines().find_map(|line| line.trim().strip_prefix("kernel-image")).unwrap().trim();
    let with = |kernel: &str| {
        said(
            rnicsim()
                .args(["setup", "dead-peer", "--kernel", kernel])
                .current_dir(&folder)
                .env("XDG_DATA_HOME", folder.path()),
        )
    };
    assert_eq!(with(image).status, 0);

    let script = r#"set -e
        mkdir -p package/DEBIAN package/boot
        printf 'Package: k\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: none\n' >package/DEBIAN/control
        cp "$0" package/boot/
        sed /CONFIG_PCI_MSI=/d "$(dirname "$0")"/config-* >"package/boot/config-${0##*/vmlinuz-}"
        dpkg-deb -Znone -b package kernel.deb"#;
    assert_eq!(said(Command::new("sh").args(["-c", script, image]).current_dir(&folder)).status, 0);
    let added = said(
        rnicsim()
            .args(["kernel", "add", "bare", "kernel.deb"])
            .current_dir(&folder)
            .env("XDG_DATA_HOME", folder.path()),
    );
    assert!(added.out.starts_with("`bare` is Linux 6.12."), "{added:?}");
    let lacking = with("bare");
    assert!(
        lacking.status == 2
            && lacking.err.contains(
                "lacks what this guest needs: CONFIG_PCI_MSI, CONFIG_INFINIBAND_USER_ACCESS"
            ),
        "{lacking:?}"
    );
}

#[test]
fn bundled_scenarios_find_their_files_from_any_folder() {
    let said = said(rnicsim().args(["setup", "soak", "nvme", "reset-during-rtr"]).current_dir("/"));
    assert_eq!(said.status, 0, "{said:?}");
}

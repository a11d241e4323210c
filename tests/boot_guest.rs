//! What a guest gives to a user's own software.

mod support;

use std::process::Command;
use support::*;
use tempfile::TempDir;

/// A copy of `tests/scenarios/guest`, in which `script` has run.
fn prepared(script: &str) -> TempDir {
    let folder = TempDir::new().unwrap();
    let made = said(
        Command::new("sh")
            .args(["-ec", &format!("cp -r \"$0\"/. .\n{script}")])
            .arg(repo("tests/scenarios/guest"))
            .current_dir(&folder),
    );
    assert_eq!(made.status, 0, "{made:?}");
    folder
}

const BUILD_GREET: &str = "cc -shared -fPIC own/greeting.c -o own/libgreeting.so
    cc own/greet.c -o greet -Lown -lgreeting -Wl,-rpath,'$ORIGIN/own' /usr/lib/x86_64-linux-gnu/libapt-pkg.so.?.0";

#[test]
fn verbs_and_each_kind_of_program() {
    let folder =
        prepared(&format!("{BUILD_GREET}\nsed -i '/^programs/s/]/, \"greet\"]/' programs.toml"));
    Run::new(folder.path().join("programs.toml")).passed_untainted();
}

/// Gives the version `$V` to one input of each kind, and leaves every file with the same time.
const MAKE_INPUTS: &str = r#"
    code() { echo "int $1(void) { return $V; }" >$1.c; }
    object() { code $1; cc -c -fPIC $1.c; rm $1.c; }
    archive() { object $1; rm -f $2; ar rcs $2 $1.o; rm $1.o; }
    mkdir -p early late include
    archive whole libwhole.a
    object plain
    object scripted; echo 'INPUT(scripted.o)' >script.ld
    code second
    [ $V = 1 ] && place=late || place=early; archive searched $place/libsearched.a
    echo "-DRESPONSE=$V" >response; echo "--defsym=defined=$V" >linker-response
    echo '#define HEADER' $V >include/header.h
    printf $V >blob
    cat >inputs.c <<'END'
#include <stdio.h>
#include "header.h"
int whole(void), plain(void), scripted(void), second(void), searched(void);
extern char blob, defined;
asm(".pushsection .rodata; blob: .incbin \"blob\"; .popsection");
int main(void) {
    printf("%d%d%d%d%d", whole(), plain(), scripted(), second(), searched());
    printf("%d%d%c%ld\n", RESPONSE, HEADER, blob, (long)&defined);
}
END
    find . -type f -exec touch -d @1 {} +
"#;

#[test]
fn a_program_has_what_its_inputs_are_now_and_the_same_inputs_give_the_same_bytes() {
    let folder = TempDir::new().unwrap();
    let keys = "programs = 'inputs.c'\nrun = 'inputs; md5sum /usr/local/bin/inputs'\n\
                program-flags = '-no-pie -fno-pie -Wl,--whole-archive,libwhole.a,--no-whole-archive plain.o \
                script.ld second.c -Learly -Llate -lsearched @response -Wl,@linker-response -Iinclude'";
    let scenario = folder.path().join("inputs.toml");
    std::fs::write(&scenario, guest_and_server(keys, "")).unwrap();
    let outputs = ["1", "2", "2"].map(|version| {
        let mut shell = Command::new("sh");
        let made = said(shell.args(["-ec", MAKE_INPUTS]).env("V", version).current_dir(&folder));
        assert_eq!(made.status, 0, "{made:?}");
        let output = Run::new(&scenario).passed().file("client.out");
        assert!(output.starts_with(&version.repeat(9)), "{output}");
        output
    });
    assert_eq!(outputs[1], outputs[2]);
}

#[test]
fn verbs_after_error() {
    Run::new("verbs-after-error").passed_untainted();
}

#[test]
fn a_program_that_cannot_run_is_refused_before_any_boot() {
    let folder = prepared(&format!(
        "{BUILD_GREET}\nrm own/libgreeting.so; head -c 40 greet >cut; cp verbs.sh own/"
    ));
    for (programs, cause) in [
        ("'greet'", "this host has no libgreeting.so"),
        ("'cut'", "it is not for x86-64, or is cut short"),
        ("'crc.c'", "zlib.h: No such file"),
        ("['verbs.sh', 'own/verbs.sh']", "two `programs` that are called `verbs.sh`"),
    ] {
        let scenario = folder.path().join("bad.toml");
        std::fs::write(&scenario, guest_and_server(&format!("programs = {programs}"), "")).unwrap();
        let said = said(rnicsim().arg("setup").arg(scenario));
        assert!(said.status == 2 && said.err.contains(cause), "{said:?}");
    }
}

#[test]
fn a_guest_is_an_ordinary_linux_whose_files_come_back_after_a_time_out() {
    let run = Run::new(repo("tests/scenarios/guest/ordinary.toml"));
    assert_eq!(run.failed(), "the time-out of 30s ran out before `host` ended\n");
    let output = run.file("host.out");
    assert!(!output.contains("BAD") && !output.contains('\x1b'), "{output}");
    for text in [
        "to-stderr\npiped\neth0 ",
        "by name\nby the kernel's request\nside by side\n",
        "no-such-module not found in modules.dep\nrefused\n",
    ] {
        assert!(output.contains(text), "{output}");
    }

    let file = |path: &str| run.file(&format!("host.files/{path}"));
    assert_eq!([file("tmp/out/a b"), file("tmp/out/hard")], ["text\n"; 2]);
    assert_eq!(file("tmp/out/large"), "\0".repeat(5_000_000) + "end\n");
    assert_eq!(file("tmp/one.csv"), "1,2\n");
    assert!(file("tmp/out/soft").contains("192.0.2.2 my-server"));
    assert!(file("proc/version").starts_with("Linux version"));
    let cores: Vec<_> = run.folder.join("host.files/var/crash").read_dir().unwrap().collect();
    assert!(std::fs::read(cores[0].as_ref().unwrap().path()).unwrap().starts_with(b"\x7fELF"));
    let notes = run.result["notes"].to_string();
    for name in ["/tmp/out/dangling", "/tmp/missing", "/tmp/out/pipe"] {
        assert!(notes.contains(&format!("`collect` has left out {name}: ")), "{notes}");
    }
}

#[test]
fn a_guest_reboots_and_dies_with_no_farewell_and_the_same_each_time() {
    let scenario = repo("tests/scenarios/guest/reboots.toml");
    let run = Run::new(&scenario).passed();
    assert_eq!(
        (&run.node("host")["boots"], &run.node("host")["exit"]),
        (&3.into(), &"killed".into())
    );
    for boot in 1..=3 {
        assert_eq!(run.file(&format!("host.files/tmp/boot-{boot}")), format!("{boot}\n"));
    }
    let trace = run.trace();
    let from_crash = trace.iter().skip_while(|line| line["kind"] != "fault");
    let mut until_reset = from_crash.take_while(|line| line["text"] != "reset");
    assert!(!until_reset.any(|line| line["node"] == "host" && line["point"] == "tx.frame"));
    assert_eq!(said(rnicsim().arg("replay").arg(&run.folder)).status, 0);

    // In the same folder, whose files it replaces.
    std::fs::write(run.folder.join("host.files/stale"), "").unwrap();
    let again = said(rnicsim().arg("run").arg(scenario).arg("--out").arg(&run.folder));
    assert_eq!(again.status, 0, "{again:?}");
    assert!(run.file("result.json").contains(run.result["digest"].as_str().unwrap()));
    assert!(!run.folder.join("host.files/stale").exists());
}

#[test]
fn a_disk_outlasts_a_reboot() {
    Run::new(repo("tests/scenarios/guest/disk.toml")).passed_untainted();
}

#[test]
fn the_second_tutorial() {
    let page = std::fs::read_to_string(repo("docs/tutorials/own-software.md")).unwrap();
    let blocks = |kind: &str| -> String {
        let starts = page.split(&format!("```{kind}\n")).skip(1).collect::<Vec<_>>();
        starts.iter().map(|rest| rest.split("```").next().unwrap()).collect()
    };
    let folder = TempDir::new().unwrap();
    std::os::unix::fs::symlink(repo("docs"), folder.path().join("docs")).unwrap();
    let script = format!("rnicsim() {{ \"$0\" \"$@\"; }}\n{}", blocks("sh"));
    let followed = said(
        Command::new("sh")
            .args(["-ec", &script, env!("CARGO_BIN_EXE_rnicsim")])
            .current_dir(&folder),
    );
    assert_eq!(followed.status, 0, "{followed:?}");
    for line in blocks("text").lines() {
        assert!(followed.out.lines().any(|printed| printed == line), "{line}\n{}", followed.out);
    }
}

#[test]
fn the_t5_has_one_queue_until_a_script_runs_tc() {
    let script = r#"run = '''
set -e
/usr/sbin/tc qdisc show dev eth0 | cut -d ' ' -f 2 | tr '\n' ,
tc qdisc show dev eth0 root | cut -d ' ' -f 2
tc qdisc add dev eth0 root bfifo
rping -c -a 192.0.2.2 -C 1
'''
expect.output = "^pfifo,mq""#;
    Run::of_text(&guest_and_server(script, "")).passed();
}

#[test]
fn the_kernels_verbs_do_the_same_steps() {
    Run::new(repo("tests/scenarios/guest/kernel-verbs.toml")).passed();
}

#[test]
fn a_request_without_a_fitting_qp_is_an_error_and_no_crash() {
    Run::new(repo("tests/scenarios/guest/verbs-misuse.toml")).passed();
}

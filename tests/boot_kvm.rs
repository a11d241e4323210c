//! Guests under KVM, inside a VM whose processor QEMU emulates. That is AMD's KVM, and too slow for races.

mod support;

use serde_json::Value;
use std::process::Command;
use support::*;

#[test]
#[ignore = "it takes minutes: cargo test --test boot_kvm -- --ignored"]
fn interrupts_two_guests_and_a_reboot_work_under_kvm_and_from_its_snapshots() {
    let (folder, scenarios) = (tempfile::TempDir::new().unwrap(), repo("tests/scenarios/kvm"));
    // The VM has no network.
    assert_eq!(said(rnicsim().arg("setup").arg(&scenarios)).status, 0);
    unpack_guest(&folder.path().join("guest"));
    let mut vm = Command::new(repo("tests/nested-kvm.sh"));
    vm.args(["sh", "-ec", r#"for out in first second; do "$0" run "$1" --out $out; done"#]);
    vm.arg(env!("CARGO_BIN_EXE_rnicsim")).arg(scenarios).current_dir(&folder);
    vm.env("NESTED_QEMU", from_setup("qemu-command"))
        .env("NESTED_KERNEL", from_setup("kernel-image"));
    vm.env("NESTED_BUSYBOX", folder.path().join("guest/usr/bin/busybox"))
        .env("RNICSIM_ACCEL", "kvm");
    let said = said(&mut vm);
    println!("{}", said.out);
    assert!(said.status == 0 && said.out.matches("4 passed").count() == 2, "{said:?}");
    for name in ["interrupts-msi-x", "interrupts-msi", "interrupts-intx", "pair"] {
        let result =
            std::fs::read(folder.path().join("second").join(name).join("result.json")).unwrap();
        let result: Value = serde_json::from_slice(&result).unwrap();
        assert_eq!(result["nodes"][0]["started_from"], "card-up", "{name}");
    }
}

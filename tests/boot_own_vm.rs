//! The user's own QEMU, network and root file system.

mod support;

use rustix::process::Signal;
use std::fs;
use std::path::Path;
use std::process::Command;
use support::*;
use tempfile::TempDir;

/// A shell command that boots the guest in `folder` with `arguments`, as a user of `serve` would.
fn by_hand(folder: &Path, scenario: &str, arguments: &str, script: &str) -> String {
    fs::write(folder.join("script"), script).unwrap();
    let made = said(
        rnicsim()
            .args(["setup", scenario, "--initramfs", "initramfs", "--script", "script"])
            .current_dir(folder),
    );
    assert_eq!(made.status, 0, "{made:?}");
    let boot = format!(
        "-kernel '{}' -initrd initramfs -append 'console=ttyS0 quiet panic=-1'",
        from_setup("kernel-image")
    );
    format!(
        "timeout 300 setpriv --pdeathsig KILL {} -nodefaults -display none -nic none -no-reboot -serial stdio {boot} {}",
        from_setup("qemu-command"),
        arguments.trim()
    )
}

fn shell(command: &str, folder: &Path) -> Said {
    said(Command::new("sh").args(["-c", command]).current_dir(folder))
}

#[test]
fn one_qemu_after_another_gets_a_working_card_from_serve() {
    let folder = TempDir::new().unwrap();
    let mut server = Child::start(
        rnicsim()
            .args(["serve", "--card", "chelsio-t5", "--socket-path", "a b,c.sock", "--out", "out"])
            .current_dir(&folder),
    );
    let qemu = by_hand(
        folder.path(),
        "rping",
        &server.out_until("\n"),
        "rping -c -a 192.0.2.2 -C 3 -V -v",
    );
    for _ in 0..2 {
        let guest = shell(&qemu, folder.path());
        assert!(guest.out.contains("rdma-ping-2:"), "{guest:?}");
        server.err_until("the client has gone, and the card is reset");
    }
    for unshared in [qemu.replace(",memory-backend=ram", ""), qemu.replace("share=on", "share=off")]
    {
        let guest = Child::start(
            Command::new("sh").args(["-c", &format!("exec {unshared}")]).current_dir(&folder),
        );
        server.err_until("the guest's memory is not shared");
        guest.signal(Signal::TERM);
        server.err_until("the client has gone");
    }
    server.signal(Signal::TERM);
    assert_eq!(server.status(), Some(0));
    assert!(
        said(rnicsim().arg("replay").arg(folder.path().join("out")))
            .out
            .starts_with("The same as recorded")
    );
}

#[test]
#[ignore = "it is slow: cargo test --test boot_own_vm -- --ignored"]
fn cards_in_two_processes_meet_over_a_bridge() {
    let folder = TempDir::new().unwrap();
    let tap = |name: &str| format!("[node.uplink]\ntap = \"{name}\"\n");
    let script = "run = '''\nping -c 1 192.0.2.254\nrping -c -a 192.0.2.3 -C 20 -S 30000 -V -v | cut -c 1-26'''\nexpect.output = ['1 packets received', 'rdma-ping-19:']";
    fs::write(folder.path().join("near.toml"), guest_and_server(script, &tap("tap0"))).unwrap();
    let far = "[node.guest]\ncard = 'chelsio-t5'\naddress = '192.0.2.3/24'\nrun = 'rping -s -a 192.0.2.3 -C 20 -S 30000 -V & wait-listen 7174; echo listening; wait $!'\n";
    fs::write(folder.path().join("far.toml"), format!("seed = 2\n{far}{}", tap("tap1"))).unwrap();
    from_setup("kernel");
    let script = r#"set -e
        ip link add bridge0 up type bridge
        ip address add 192.0.2.254/24 dev bridge0
        for tap in tap0 tap1; do ip tuntap add $tap mode tap; ip link set $tap master bridge0 up; done
        "$0" run far.toml &
        until grep -qs listening rnicsim-out/far/guest.out; do kill -0 $!; sleep 0.1; done
        "$0" run near.toml
        wait $!"#;
    let both = said(
        Command::new("unshare")
            .args(["-rn", "sh", "-c", script, env!("CARGO_BIN_EXE_rnicsim")])
            .current_dir(&folder),
    );
    if both.err.starts_with("unshare") {
        return skipped("it needs a network namespace of its own");
    }
    assert!(both.status == 0 && both.out.matches("PASS").count() == 2, "{both:?}");
}

#[test]
#[ignore = "it is slow: cargo test --test boot_own_vm -- --ignored"]
fn a_card_and_a_port_outlive_a_memory_file_that_is_truncated_in_mid_transfer() {
    for (card, scenario) in [("chelsio-t5", "rping"), ("virtio-net", "siw-peers")] {
        let folder = TempDir::new().unwrap();
        let own = ["--socket-path", "card.sock", "--card", card];
        let mut server = Child::start(rnicsim().arg("serve").args(own).current_dir(&folder));
        let script = "ip address flush dev $NETDEV; ip address add 192.0.2.1/24 dev $NETDEV
            rping -c -a 192.0.2.2 -S 9000 -V -v | awk 'NR == 20 { print \"busy\"; fflush() }'";
        let qemu = by_hand(folder.path(), scenario, &server.out_until("\n"), script)
            .replace("memory-backend-memfd", "memory-backend-file,mem-path=ram");
        let mut guest = Child::start(
            Command::new("sh")
                .args(["-c", &format!("ulimit -c 0; exec {qemu}")])
                .current_dir(&folder),
        );
        guest.out_until("busy");
        fs::File::create(folder.path().join("ram")).unwrap();
        assert_ne!(guest.status(), Some(0));
        server.err_until("the guest's memory file was truncated");
        let state = said(rnicsim().args(["ctl", "--pid", &server.id()]));
        assert_eq!(state.status, 0, "{card}: {state:?}");
        server.signal(Signal::TERM);
        assert_eq!(server.status(), Some(0), "{card}");
    }
}

#[test]
fn a_host_without_a_mirror_runs_dead_peer_with_what_it_brings() {
    let folder = TempDir::new().unwrap();
    unpack_guest(&folder.path().join("root"));
    fs::write(
        folder.path().join("qemu"),
        format!("#!/bin/sh\nexec {} \"$@\"\n", from_setup("qemu-command")),
    )
    .unwrap();
    // What is left is a tree as a bootstrap tool makes it, with special files in its /dev.
    let script =
        "set -e; rm -r root/init root/rnicsim root/usr/lib/modules; mkfifo root/dev/initctl
        chmod +x qemu; mkdir bin";
    assert_eq!(shell(script, folder.path()).status, 0);
    let brought = ["--qemu", "./qemu", "--rootfs", "root", "--kernel", &from_setup("kernel-image")];
    let mut run = rnicsim();
    run.args(["run", "dead-peer"]).args(brought).current_dir(&folder);
    run.env("PATH", folder.path().join("bin")).env("RNICSIM_CACHE", folder.path().join("cache"));
    Run::of_command(run.env("RNICSIM_ACCEL", "tcg")).passed_untainted();

    fs::remove_file(folder.path().join("root/usr/bin/busybox")).unwrap();
    let refusal = said(rnicsim().args(["run", "dead-peer"]).args(brought).current_dir(&folder));
    assert!(refusal.status == 2 && refusal.err.contains("no /bin/busybox"), "{refusal:?}");
}

#[test]
#[ignore = "it is slow: cargo test --test boot_own_vm -- --ignored"]
fn a_legacy_virtio_driver_gets_whole_frames() {
    let text = r#"
        [node.guest]
        card = "virtio-net"
        address = "192.0.2.1/24"
        module-args.virtio_pci = "force_legacy=1"
        # VIRTIO_F_VERSION_1 is bit 32.
        run = 'echo "modern=$(cut -c 33 /sys/class/net/eth0/device/features)"; ping -c 1 192.0.2.2'
        expect.output = ["modern=0", "1 packets received"]
        [node.server]
        peer = "rping-server"
        address = "192.0.2.2/24"
    "#;
    Run::of_text(text).passed();
}

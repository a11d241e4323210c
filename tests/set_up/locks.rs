//! Lock files, and the upkeep of the cache.

use crate::mock::Host;
use std::fs;

fn host() -> Host {
    let host = Host::new(&["extra"]);
    host.sources("deb SERVER/debian bookworm main");
    host
}

/// The default guest's files, as text.
#[track_caller]
fn guest(host: &Host, arguments: &[&str]) -> String {
    host.set_up(&[&["--initramfs", "initramfs"], arguments].concat());
    String::from_utf8_lossy(&fs::read(host.path("initramfs")).unwrap()).into_owned()
}

#[track_caller]
fn assert_refused(host: &Host, arguments: &[&str], status: i32, why: &str) {
    let said = host.run(arguments);
    assert!(said.status == status && said.err.contains(why), "{said:?}");
}

#[test]
fn a_lock_file_gives_its_own_packages_from_any_mirror_and_needs_no_lists() {
    let host = host();
    let old = guest(&host, &["--lock", "old.lock"]);
    fs::create_dir(host.path("dated")).unwrap();
    fs::rename(host.path("www/debian/pool"), host.path("dated/pool")).unwrap();
    host.write("www/debian/trees/dash/opt/upload", "the next upload");
    host.publish_debian(&[], "next week");
    assert!(guest(&host, &[]) == old, "the cache keeps what it has");
    host.run(&["cache", "clear"]);
    let new = guest(&host, &[]);
    assert!(new.contains("the next upload"));

    assert_refused(&host, &["setup", "--locked", "old.lock"], 3, "has the wrong hash");
    host.requests();
    let mirrors = [host.expand("--mirror=SERVER/debian"), "--mirror=file:dated".into()];
    assert!(guest(&host, &["--locked", "old.lock", &mirrors[0], &mirrors[1]]) == old);
    assert!(host.requests().iter().all(|request| !request.contains("/dists/")));
    assert!(guest(&host, &[]) == new, "a locked run has replaced nothing");
}

#[test]
fn a_lock_file_as_people_save_it_is_the_same_and_a_wrong_one_is_named() {
    let host = host();
    let plain = guest(&host, &["--lock", "a.lock"]);
    let text = fs::read_to_string(host.path("a.lock")).unwrap();
    host.write("b.lock", format!("\u{feff}{}", text.replace('\n', "\r\n")));
    assert!(guest(&host, &["--locked", "b.lock"]) == plain);
    host.write("s.toml", crate::support::guest_and_server("packages = 'extra'", ""));
    assert_refused(
        &host,
        &["run", "s.toml", "--locked", "a.lock"],
        2,
        "lock file has no `guest-extra",
    );
    for (old, new, why) in [
        ("pool/", "../", "malformed"),
        ("format = 1", "format = 2", "a later rnicsim"),
        ("size", "sise", "sise"),
    ] {
        host.write("b.lock", text.replace(old, new));
        assert_refused(&host, &["setup", "--locked", "b.lock"], 2, why);
    }
    assert_refused(&host, &["setup", "--lock", "s.toml"], 2, "is no lock file");
}

#[test]
fn expired_lists_count_only_if_the_user_or_the_hosts_apt_says_so() {
    let host = host();
    host.publish_debian(&[], "last week");
    assert_refused(&host, &["setup"], 3, "its lists expired on");
    host.set_up(&["--allow-expired"]);
    host.run(&["cache", "clear"]);
    host.configure("Acquire::Check-Valid-Until \"false\";");
    host.set_up(&[]);
}

#[test]
fn an_exported_cache_serves_with_no_mirror() {
    let host = host();
    let old = guest(&host, &["--lock", "a.lock"]);
    assert_refused(&host, &["cache", "export", "a.lock"], 2, "is no export");
    assert_eq!(host.run(&["cache", "export", "cache.tar"]).status, 0);
    fs::remove_dir_all(host.path("cache")).unwrap();
    host.sources("");

    let whole = fs::read(host.path("cache.tar")).unwrap();
    for (len, why) in [(512, "cut short"), (whole.len() / 2, "cannot import"), (0, "cannot import")]
    {
        host.write("cut.tar", &whole[..len]);
        assert_refused(&host, &["cache", "import", "cut.tar"], 2, why);
    }
    assert!(!host.run(&["cache"]).out.contains("kernel"));
    assert_eq!(host.run(&["cache", "import", "cache.tar"]).status, 0);
    assert!(guest(&host, &[]) == old && guest(&host, &["--locked", "a.lock"]) == old);
}

#[test]
fn one_entry_can_be_cleared_and_a_limit_drops_what_is_not_in_use() {
    let host = host();
    host.set_up(&[]);
    let has = |entry: &str| host.run(&["cache"]).out.contains(entry);
    assert_refused(&host, &["cache", "clear", "kernel-6"], 2, "has no `kernel-6`");
    assert_eq!(host.run(&["cache", "clear", "kernel-6.12"]).status, 0);
    assert!(!has("kernel-6.12") && has("guest-base"));

    for entry in ["qemu_1", "old_1"] {
        host.write(&format!("cache/entries-1/{entry}/file"), vec![0; 2 << 20]);
        let folder = fs::File::open(host.path(&format!("cache/entries-1/{entry}"))).unwrap();
        folder.set_modified(std::time::UNIX_EPOCH).unwrap();
    }
    host.set_up(&[]);
    assert!(has(" old "));
    host.set_up(&["--cache-limit", "1M"]);
    assert!(!has(" old ") && has(" qemu ") && has("kernel-6.12") && has("guest-base"));
}

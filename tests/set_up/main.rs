//! Set-up on other people's hosts: mock sources and archives, and no program on the path.

mod kernels;
mod locks;
mod mock;
#[path = "../support/mod.rs"]
mod support;

use mock::{Host, KEYRING};
use std::fs;
use std::process::Command;
use support::*;

fn any_has(requests: &[String], text: &str) -> bool {
    requests.iter().any(|request| request.contains(text))
}

/// A vendor's archive that has Debian's suites and packages, at a place that ends in `/debian`.
fn publish_vendor(host: &Host) {
    host.publish("vendor/debian", "Vendor", "bookworm trixie stable", &["linux-image-amd64"]);
}

#[test]
fn a_vendors_repository_in_first_place_is_passed_over() {
    let host = Host::new(&[]);
    publish_vendor(&host);
    host.sources(
        "deb SERVER/docker/debian bookworm stable\ndeb SERVER/vendor/debian bookworm main\n\
         deb SERVER/debian bookworm main",
    );
    // Without the host's lists, only the signature tells them apart.
    let said = host.set_up(&[]);
    assert!(said.err.contains("/vendor/debian did not give Debian trixie"), "{said:?}");
    let requests = host.requests();
    assert!(!any_has(&requests, "/docker/") && !any_has(&requests, "/vendor/debian/pool"));

    host.sources("deb SERVER/vendor/debian bookworm main\ndeb SERVER/debian bookworm main");
    host.update();
    host.requests();
    host.run(&["cache", "clear"]);
    host.set_up(&[]);
    assert!(!any_has(&host.requests(), "/vendor/"));
}

#[test]
fn a_cloud_images_list_of_mirrors_is_used() {
    let host = Host::new(&[]);
    host.write("mirrors.list", host.expand("SERVER/debian\n"));
    host.sources("deb SERVER/editor stable main\ndeb SERVER/docker/debian bookworm stable");
    host.write(
        "root/etc/apt/sources.list.d/debian.sources",
        format!(
            "Types: deb deb-src\nURIs: mirror+file://{}\nSuites: bookworm bookworm-updates\nComponents: main\n",
            host.path("mirrors.list").display()
        ),
    );
    host.set_up(&[]);
    assert!(host.requests().iter().all(|request| request.starts_with("GET /debian/")));
}

#[test]
fn a_host_with_no_debian_source_is_told_what_to_give_in_one_line() {
    let host = Host::new(&[]);
    for sources in
        ["", "deb SERVER/ubuntu noble main universe\ndeb SERVER/ubuntu noble-security main"]
    {
        host.sources(sources);
        let said = said(host.command(&["setup"]).env("RNICSIM_LOG", ""));
        assert!(said.status == 3 && said.err.contains("--mirror URL"), "{said:?}");
        assert_eq!(said.err.lines().count(), 1, "{said:?}");
    }
    assert_eq!(host.requests(), [""; 0]);
}

#[test]
fn an_empty_variable_is_an_unset_one() {
    let host = Host::new(&[]);
    host.sources("deb SERVER/debian bookworm main");
    let names = "MIRROR LOCKED CACHE_LIMIT SNAPSHOT_LIMIT MEMORY_LIMIT REAL_TIME_LIMIT QEMU LOG";
    let mut setup = host.command(&["setup", "--mirror", "", "--qemu", "./qemu"]);
    let said = said(
        setup
            .envs(names.split(' ').map(|name| (format!("RNICSIM_{name}"), "")))
            .env("http_proxy", ""),
    );
    assert_eq!(said.status, 0, "{said:?}");
}

#[test]
fn a_list_or_a_package_that_was_changed_is_refused() {
    for (file, old, new, why) in [
        ("dists/trixie/InRelease", "Origin: Debian", "Origin: Debiam", "no valid signature"),
        (
            "dists/trixie/main/binary-amd64/Packages",
            "Maintainer: none",
            "Maintainer: evil",
            "wrong hash",
        ),
        ("pool/dash.deb", "content of dash", "CONTENT of dash", "wrong hash"),
    ] {
        let host = Host::new(&[]);
        host.sources("deb SERVER/debian bookworm main");
        let file = format!("www/debian/{file}");
        let mut bytes = fs::read(host.path(&file)).unwrap();
        let at = bytes.windows(old.len()).position(|part| part == old.as_bytes()).unwrap();
        bytes[at..][..new.len()].copy_from_slice(new.as_bytes());
        host.write(&file, bytes);
        let said = host.run(&["setup"]);
        assert!(said.status == 3 && said.err.contains(why), "{said:?}");
    }
}

#[test]
fn the_signed_lists_of_another_suite_are_refused() {
    let host = Host::new(&[]);
    host.sources("deb SERVER/debian bookworm main");
    host.write(
        "www/debian/dists/trixie/InRelease",
        fs::read(host.path("www/debian/dists/bookworm/InRelease")).unwrap(),
    );
    let said = host.run(&["setup"]);
    assert!(said.status == 3 && said.err.contains("of another suite"), "{said:?}");
}

#[test]
fn a_mirror_that_the_user_names_is_the_only_one_and_needs_debians_signature() {
    let host = Host::new(&[]);
    publish_vendor(&host);
    host.sources("deb SERVER/debian bookworm main");
    let said = host.run(&["setup", "--mirror", &host.expand("SERVER/vendor/debian")]);
    assert!(said.status == 3 && said.err.contains("has no valid signature"), "{said:?}");
    let requests = host.requests();
    assert!(requests.iter().all(|request| request.starts_with("GET /vendor/debian/dists/")));
}

#[test]
fn a_folder_can_be_the_mirror() {
    let host = Host::new(&[]);
    host.set_up(&["--mirror", &format!("file:{}", host.path("www/debian").display())]);
    assert_eq!(host.requests(), [""; 0]);
}

#[test]
fn a_keyring_that_is_too_old_is_named_with_its_cure() {
    let host = Host::new(&[]);
    host.publish("old", "Debian", "buster", &[]);
    host.write(KEYRING, fs::read(host.path("www/old/key.gpg")).unwrap());
    host.sources("deb SERVER/debian bookworm main");
    let said = host.run(&["setup"]);
    let cure = "upgrade rnicsim or the host's debian-archive-keyring";
    assert!(said.status == 3 && said.err.contains(cure), "{said:?}");

    host.sources("deb SERVER/gone/debian bookworm main");
    let said = host.run(&["setup"]);
    assert!(said.status == 3 && !said.err.contains(cure), "{said:?}");
}

#[test]
fn passwords_are_used_and_are_neither_printed_nor_left_in_the_cache() {
    let host = Host::new(&[]);
    let is_in_cache = || said(Command::new("grep").args(["-rq", "sesame"]).arg(host.path("cache")));
    host.configure(&format!("Acquire::http::Proxy \"http://proxy:sesame@{}\";", host.server));
    for (place, status) in [("gone/debian", 3), ("debian", 0)] {
        host.sources(&format!("deb http://mirror:sesame@{}/{place} bookworm main", host.server));
        let said = host.run(&["setup"]);
        assert!(said.status == status && !format!("{said:?}").contains("sesame"), "{said:?}");
        assert_eq!(is_in_cache().status, 1);
    }
    // `proxy:sesame` and `mirror:sesame` in Base64.
    for request in host.requests() {
        assert!(request.contains("\nproxy-authorization: Basic cHJveHk6c2VzYW1l"), "{request}");
        assert!(request.contains("\nauthorization: Basic bWlycm9yOnNlc2FtZQ=="), "{request}");
    }

    host.write("cache/entries-1/apt-trixie/apt.conf", "sesame");
    assert_eq!(is_in_cache().status, 0);
    host.run(&["cache", "clear"]);
    assert_eq!(is_in_cache().status, 1);
}

#[test]
fn another_name_in_packages_fetches_that_package_alone() {
    let host = Host::new(&["large:library", "library:dash", "first", "second"]);
    host.sources("deb SERVER/debian bookworm main");
    let fetched_for = |packages: &str| {
        host.write("s.toml", guest_and_server(&format!("packages = {packages}"), ""));
        host.set_up(&["s.toml", "--initramfs", "initramfs"]);
        let requests = host.requests();
        let files = requests.iter().filter_map(|head| head.split_once("/pool/")?.1.split_once('.'));
        let mut names: Vec<_> = files.map(|(name, _)| name.to_owned()).collect();
        names.sort();
        names
    };
    fetched_for("[]");
    host.write("wrong.toml", guest_and_server("packages = 'frist'", ""));
    let wrong = host.run(&["setup", "wrong.toml"]);
    assert!(wrong.status == 2 && wrong.err.contains("cannot find frist in Debian"), "{wrong:?}");
    assert_eq!(fetched_for("['large', 'first']"), ["first", "large", "library"]);
    assert_eq!(fetched_for("['large', 'second/bookworm']"), ["second"]);
    let image = String::from_utf8_lossy(&fs::read(host.path("initramfs")).unwrap()).into_owned();
    for (name, count) in [("dash", 1), ("large", 1), ("library", 1), ("second", 1), ("first", 0)] {
        assert_eq!(image.matches(&format!("the content of {name}\n")).count(), count, "{name}");
    }
}

#[test]
fn a_kernels_configuration_is_checked_before_it_is_built() {
    let folder = tempfile::TempDir::new().unwrap();
    let config = |arguments: &[&str]| run_in(&folder, &[&["kernel", "config"], arguments].concat());
    fs::write(folder.path().join(".config"), config(&[]).out).unwrap();
    assert_eq!(
        config(&["--check"]).out,
        "ok .config: it has the drivers for chelsio-t5, intel-x722, intel-e810, siw\n"
    );
    let plain = config(&["--debug", "--check", "."]);
    assert!(plain.status == 2 && plain.err.contains("needs CONFIG_KASAN"), "{plain:?}");

    fs::write(folder.path().join("debug"), config(&["--debug"]).out).unwrap();
    assert_eq!(config(&["--debug", "--check", "debug"]).status, 0);
    fs::write(folder.path().join("packed"), b"\x1f\x8b").unwrap();
    let packed = config(&["--check", "packed"]);
    assert!(packed.status == 2 && packed.err.contains("in plain text"), "{packed:?}");
}

//! Set-up on other people's hosts: the real apt, with mock sources and archives.

mod mock;
#[path = "../support/mod.rs"]
mod support;

use mock::{Host, KEYRING};
use std::fs;
use std::process::Command;
use support::*;

const TEMPLATE: &str = "root/usr/share/python-apt/templates/Debian.info";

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
fn ubuntu_gets_debians_own_mirror_from_a_package_that_knows_it_or_is_told_the_cure() {
    let host = Host::new(&[]);
    let ubuntu = "deb SERVER/ubuntu noble main universe\ndeb SERVER/ubuntu noble-security main";
    for sources in [ubuntu, &format!("{ubuntu}\ndeb SERVER/editor stable main")] {
        host.sources(sources);
        let said = host.run(&["setup"]);
        assert!(said.status == 3 && said.err.contains("--mirror URL"), "{said:?}");
    }
    for (file, text) in [
        ("root/usr/sbin/debootstrap", "#!/bin/sh\nDEF_MIRROR=\"SERVER/debian\"\n"),
        (TEMPLATE, "Suite: trixie\nBaseURI: SERVER/debian/\n\nBaseURI: SERVER/security/\n"),
    ] {
        host.write(file, host.expand(text));
        host.set_up(&[]);
        fs::remove_file(host.path(file)).unwrap();
        host.run(&["cache", "clear"]);
    }
    assert!(!any_has(&host.requests(), "/ubuntu"));
}

#[test]
fn a_mirror_that_the_user_names_is_the_only_one_and_needs_debians_signature() {
    let host = Host::new(&[]);
    publish_vendor(&host);
    host.sources("deb SERVER/debian bookworm main");
    let said = host.run(&["setup", "--mirror", &host.expand("SERVER/vendor/debian")]);
    assert!(said.status == 3 && said.err.contains("has no valid key"), "{said:?}");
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
    let cure = "upgrade the package debian-archive-keyring";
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
        assert!(request.contains("\nProxy-Authorization: Basic cHJveHk6c2VzYW1l"), "{request}");
        assert!(request.contains("\nAuthorization: Basic bWlycm9yOnNlc2FtZQ=="), "{request}");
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
        "ok .config: it has the drivers for chelsio-t5, intel-x722, siw\n"
    );
    let plain = config(&["--debug", "--check", "."]);
    assert!(plain.status == 2 && plain.err.contains("needs CONFIG_KASAN"), "{plain:?}");

    fs::write(folder.path().join("debug"), config(&["--debug"]).out).unwrap();
    assert_eq!(config(&["--debug", "--check", "debug"]).status, 0);
    fs::write(folder.path().join("packed"), b"\x1f\x8b").unwrap();
    let packed = config(&["--check", "packed"]);
    assert!(packed.status == 2 && packed.err.contains("in plain text"), "{packed:?}");
}

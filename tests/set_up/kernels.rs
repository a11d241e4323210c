//! A user's kernel in the packages of other distributions.

use crate::mock::{Host, builtin_modules, kernel_image};
use crate::support::{guest_and_server, said};
use std::process::Command;

const MODULES: &str = "lib/modules/6.12.0-mock";

fn write_rpm(host: &Host, name: &str, path: &str, content: Vec<u8>) {
    let mut builder = rpm::PackageBuilder::new("kernel", "6.12.0", "none", "x86_64", "none");
    let package = builder
        .with_file_contents(content, rpm::FileOptions::new(format!("/{path}")))
        .unwrap()
        .build()
        .unwrap();
    let mut bytes = Vec::new();
    package.write(&mut bytes).unwrap();
    host.write(&format!("packages/{name}.rpm"), bytes);
}

/// With zstd, as Ubuntu's are.
fn write_deb(host: &Host, name: &str, path: &str, content: Vec<u8>) {
    host.write(&format!("{name}/{path}"), content);
    let control =
        "Package: linux\nVersion: 1\nArchitecture: amd64\nMaintainer: none\nDescription: none\n";
    host.write(&format!("{name}/DEBIAN/control"), control);
    host.write("packages/README", "");
    let mut build = Command::new("dpkg-deb");
    build
        .args(["-Zzstd", "--nocheck", "--build"])
        .arg(host.path(name))
        .arg(host.path(&format!("packages/{name}.deb")));
    assert_eq!(said(&mut build).status, 0);
}

#[test]
fn a_kernel_in_several_packages_is_one_and_a_part_of_it_is_refused() {
    type Write = fn(&Host, &str, &str, Vec<u8>);
    let layouts: [(Write, _, _); 2] = [
        (write_rpm, "rpm", format!("{MODULES}/vmlinuz")),
        (write_deb, "deb", "boot/vmlinuz-6.12.0-mock".into()),
    ];
    for (write, ending, image) in layouts {
        let host = Host::new(&[]);
        host.sources("deb SERVER/debian bookworm main");
        host.write("s.toml", guest_and_server("", ""));
        write(&host, "core", &image, kernel_image());
        write(
            &host,
            "modules",
            &format!("{MODULES}/modules.builtin"),
            builtin_modules().replace("iw_c2.ko", "").into(),
        );
        host.write(&format!("packages/kernel-debuginfo.{ending}"), "never read");
        host.set_up(&["s.toml", "--kernel", "packages"]);

        let refusal = |kernel: &str, why: &str| {
            let said = host.run(&["setup", "s.toml", "--kernel", kernel]);
            assert!(said.status == 2 && said.err.contains(why), "{said:?}");
        };
        refusal(&format!("packages/core.{ending}"), "a folder with all of them");
        refusal(&format!("packages/modules.{ending}"), "has no kernel image");
        refusal(&format!("packages/kernel-debuginfo.{ending}"), "cannot unpack");
        write(&host, "other", "lib/modules/6.1.0/modules.builtin", "a".into());
        refusal("packages", "several kernels: 6.1.0, 6.12.0-mock");
    }
}

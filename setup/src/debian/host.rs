//! What set-up takes from the host's apt, and the packages that it needs there.

use crate::process::{run, text, which};
use crate::progress;
use error::{Error, Result};
use std::path::PathBuf;
use std::process::Command;

const KEYRING: &str = "usr/share/keyrings/debian-archive-keyring.gpg";

pub struct HostTools {
    /// apt's `Dir`, below which it finds the host's files.
    pub root: PathBuf,
    /// How the host reaches the network, as lines of an `apt.conf`. A proxy's password may be among them.
    pub network: String,
}

impl HostTools {
    /// Installs the packages that the host lacks if we are root, and otherwise names them.
    pub fn prepare() -> Result<HostTools> {
        if which("apt-get").is_none() || which("dpkg-deb").is_none() {
            return Err(Error::Machine(
                "this host has no apt, so Debian's packages cannot be fetched. Bring QEMU 10.1 or later (--qemu PATH), a kernel \
                 (--kernel PATH) and a root file system with busybox, iproute2 and rdma-core (--rootfs DIR), or copy the cache \
                 from a Debian machine"
                    .into(),
            ));
        }
        let dump =
            |arguments: &[&str]| text(Command::new("apt-config").arg("dump").args(arguments));
        let host = HostTools {
            root: dump(&["--format", "%v%n", "Dir"])?.lines().next().unwrap_or("/").into(),
            network: dump(&["Acquire::http", "Acquire::https"])?,
        };
        let mut missing = Vec::new();
        if !host.keyring().exists() {
            missing.push("debian-archive-keyring");
        }
        if which("xz").is_none() {
            missing.push("xz-utils");
        }
        if !missing.is_empty() {
            install(&missing)?;
        }
        Ok(host)
    }

    /// Debian's keys. Only lists that they have signed are used.
    pub fn keyring(&self) -> PathBuf {
        self.root.join(KEYRING)
    }
}

fn install(packages: &[&str]) -> Result<()> {
    if !rustix::process::geteuid().is_root() {
        return Err(Error::Machine(format!(
            "set-up needs packages that this host lacks:\n  sudo apt-get install -y {}",
            packages.join(" ")
        )));
    }
    progress::note(format_args!("installing {} on this host", packages.join(" and ")));
    // A source that fails need not be the one with these packages.
    let _ = run(Command::new("apt-get").arg("update"));
    let mut install = Command::new("apt-get");
    run(install.args(["install", "-y"]).args(packages).env("DEBIAN_FRONTEND", "noninteractive"))
}

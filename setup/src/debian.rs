//! Fetches Debian's packages with an apt of our own, which needs no root and leaves the host's alone.

use crate::process::{output, text, which};
use crate::{Setup, tree};
use error::{Context, Error, Result};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

/// The release that guests are made of, and the one with a QEMU that is new enough.
pub const RELEASE: &str = "trixie";
pub const BACKPORTS: &str = "trixie-backports";
/// Packages that `RELEASE` has dropped are taken from here.
pub const PREVIOUS: &str = "bookworm";

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";
/// What only packages' install scripts need. apt is told that these are there.
const NOT_NEEDED: &[&str] = &[
    "adduser",
    "debconf",
    "init-system-helpers",
    "initramfs-tools",
    "kmod",
    "linux-base",
    "lsb-base",
    "passwd",
    "pci.ids",
    "systemd-sysusers",
    "sysvinit-utils",
    "ucf",
    "udev",
    "libcap2-bin",
    "ipxe-qemu",
];

/// Installs what set-up needs on the host if we are root, and otherwise names it.
pub fn require_host_packages() -> Result<()> {
    if which("apt-get").is_none() || which("dpkg-deb").is_none() {
        return Err(Error::Machine(
            "this host has no apt, so Debian's packages cannot be fetched. Bring QEMU 10.1 or later (--qemu PATH), a kernel \
             (--kernel PATH) and a root file system with busybox, iproute2 and rdma-core (--rootfs DIR), or copy the cache \
             from a Debian machine"
                .into(),
        ));
    }
    let needs = [
        (Path::new(KEYRING).exists(), "debian-archive-keyring"),
        (which("xz").is_some(), "xz-utils"),
    ];
    let missing: Vec<_> = needs.iter().filter(|need| !need.0).map(|need| need.1).collect();
    if missing.is_empty() {
        return Ok(());
    }
    if !rustix::process::geteuid().is_root() {
        return Err(Error::Machine(format!(
            "set-up needs packages that this host lacks:\n  sudo apt-get install -y {}",
            missing.join(" ")
        )));
    }
    eprintln!("Set-up: installing {} on this host", missing.join(" and "));
    let _ = output(Command::new("apt-get").arg("update"));
    output(
        Command::new("apt-get")
            .args(["install", "-y"])
            .args(missing)
            .env("DEBIAN_FRONTEND", "noninteractive"),
    )
    .map(|_| ())
}

fn host_mirror() -> Result<String> {
    let targets = text(Command::new("apt-get").args([
        "indextargets",
        "--no-release-info",
        "--format",
        "$(RELEASE) $(REPO_URI)",
    ]))?;
    let releases = [
        "bullseye",
        PREVIOUS,
        RELEASE,
        "forky",
        "sid",
        "oldstable",
        "stable",
        "testing",
        "unstable",
    ];
    let mirror = targets
        .lines()
        .filter_map(|line| line.split_once(' '))
        .filter(|(release, _)| releases.contains(release));
    // Other publishers use Debian's release names too.
    let mirror = mirror
        .map(|(_, uri)| uri)
        .min_by_key(|uri| !uri.trim_end_matches('/').ends_with("/debian"));
    mirror.map(String::from).ok_or_else(|| {
        Error::Machine("this host's apt knows no Debian mirror: name one with --mirror URL".into())
    })
}

/// An apt whose lists are fresh, and that nobody else uses meanwhile.
pub struct Apt {
    home: PathBuf,
    _lock: fs::File,
}

impl Apt {
    /// Where suites have different versions of a package, the newest wins, unless it is a backport.
    pub fn new(setup: &Setup, suites: &[&str]) -> Result<Apt> {
        require_host_packages()?;
        let mirror = setup.options.mirror.clone().map_or_else(host_mirror, Ok)?;
        if mirror.contains(|c: char| c.is_whitespace() || c == '#') {
            return Err(Error::Input(format!(
                "the mirror `{}` is not a URL",
                mirror.escape_debug()
            )));
        }
        let name = format!("apt-{}", suites.join("+"));
        let apt = Apt { _lock: setup.cache.lock(&name)?, home: setup.cache.path(&name) };
        let sources: String = suites
            .iter()
            .map(|suite| format!("deb [arch=amd64 signed-by={KEYRING}] {mirror} {suite} main\n"))
            .collect();
        let provides: Vec<_> = NOT_NEEDED.iter().map(|name| format!("{name} (= 99:0)")).collect();
        let stub = "Package: rnicsim-guest\nStatus: install ok installed\nVersion: 1\nArchitecture: all\nMulti-Arch: foreign";
        let home = apt
            .home
            .to_str()
            .filter(|home| !home.contains(['"', '\n']))
            .ok_or("its path has a quote, or is not UTF-8")
            .machine("use the cache with apt")?;
        // The host's proxy settings apply, and nothing else of its configuration.
        let host =
            text(Command::new("apt-config").args(["dump", "Acquire::http", "Acquire::https"]))?;
        let config = format!(
            "{host}Dir::State \"{home}\";\nDir::State::status \"{home}/status\";\nDir::Cache \"{home}\";\nDir::Log \"{home}\";\n\
             Dir::Etc::main \"{home}/none/none\";\nDir::Etc::parts \"{home}/none\";\nDir::Etc::sourcelist \"{home}/sources.list\";\n\
             Dir::Etc::sourceparts \"{home}/none\";\nDir::Etc::preferences \"{home}/none/none\";\nDir::Etc::preferencesparts \"{home}/none\";\n\
             APT::Architecture \"amd64\";\nAPT::Architectures \"amd64\";\nAPT::Install-Recommends \"false\";\nAPT::Sandbox::User \"root\";\n\
             Acquire::Languages \"none\";\nAcquire::Retries \"3\";\nDebug::NoLocking \"true\";\n"
        );
        tree::write(&apt.home.join("sources.list"), sources)?;
        tree::write(
            &apt.home.join("status"),
            format!("{stub}\nProvides: {}\nDescription: none\n", provides.join(", ")),
        )?;
        tree::write(&apt.home.join("apt.conf"), config)?;
        ["none", "lists/partial"]
            .into_iter()
            .try_for_each(|folder| fs::create_dir_all(apt.home.join(folder)))
            .machine("prepare apt")?;
        let updated = output(apt.command("apt-get").args(["update", "--error-on=any"]));
        updated.machine(format_args!(
            "get the lists of Debian {} from the mirror",
            suites.join(" and ")
        ))?;
        Ok(apt)
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env("APT_CONFIG", self.home.join("apt.conf"));
        command
    }

    /// `packages` and all that they depend on, each as `name=version`, preferring those of `suite`.
    pub fn closure(&self, suite: &str, packages: &[impl AsRef<str>]) -> Result<Vec<String>> {
        let names: Vec<_> = packages.iter().map(AsRef::as_ref).collect();
        let plan = text(
            self.command("apt-get").args(["install", "--simulate", "-t", suite, "--"]).args(&names),
        );
        let plan = plan.machine(format_args!(
            "find {} in Debian {suite}; the name is wrong, or the package has left the mirror",
            names.join(", ")
        ))?;
        let versioned = |line: &str| {
            let mut words = line.strip_prefix("Inst ")?.split(' ');
            Some(format!("{}={}", words.next()?, words.next()?.strip_prefix('(')?))
        };
        Ok(plan.lines().filter_map(versioned).collect())
    }

    /// Downloads exactly `packages`, and unpacks them into `root`.
    pub fn unpack(&self, packages: &[String], root: &Path) -> Result<()> {
        let downloads = self.home.join("downloads");
        let _ = fs::remove_dir_all(&downloads);
        fs::create_dir_all(&downloads)
            .and(fs::create_dir_all(root))
            .machine("prepare a download")?;
        if !packages.is_empty() {
            let fetched = output(
                self.command("apt-get")
                    .current_dir(&downloads)
                    .args(["download", "--"])
                    .args(packages),
            );
            fetched.machine("download Debian's packages; the download was cut short, or they have left the mirror")?;
        }
        tree::walk(&downloads)
            .iter()
            .try_for_each(|package| tree::unpack(&downloads.join(package), root))?;
        fs::remove_dir_all(&downloads).machine("remove the downloads")
    }
}

pub fn name_of(package: &str) -> &str {
    package.split('=').next().unwrap_or(package)
}

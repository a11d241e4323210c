//! Runs apt on lists of our own.

use super::RELEASE;
use super::host::HostTools;
use super::mirror::Mirror;
use crate::process::{self, inherited_path, memory_file, tie};
use crate::progress::Activity;
use crate::tree;
use error::{Context, Result};
use std::io::Write;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;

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
/// Settings that keep apt from the host's state and habits. `HOME` stands for our apt's folder.
const SETTINGS: &[(&str, &str)] = &[
    ("Dir::State", "HOME"),
    ("Dir::State::status", "HOME/status"),
    ("Dir::Cache", "HOME"),
    ("Dir::Cache::srcpkgcache", ""),
    ("Dir::Log", "HOME"),
    ("Dir::Log::Planner", ""),
    ("Dir::Etc::main", "HOME/none/none"),
    ("Dir::Etc::parts", "HOME/none"),
    ("Dir::Etc::sourceparts", "HOME/none"),
    ("Dir::Etc::preferences", "HOME/none/none"),
    ("Dir::Etc::preferencesparts", "HOME/none"),
    ("APT::Architecture", "amd64"),
    ("APT::Architectures", "amd64"),
    ("APT::Install-Recommends", "false"),
    ("APT::Sandbox::User", "root"),
    // The lists of other suites are in the same folder.
    ("APT::Get::List-Cleanup", "false"),
    ("Acquire::Languages", "none"),
    ("Acquire::Retries", "3"),
    ("Debug::NoLocking", "true"),
];

/// An apt that knows some suites. Its settings and sources may hold passwords, so they never reach a disk.
pub struct Apt {
    home: PathBuf,
    /// Their names, for messages.
    suites: String,
    settings: String,
    sources: String,
}

/// One version of a package on the mirror.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Package {
    pub name: String,
    pub version: String,
    /// The name of its file once that is downloaded.
    pub file_name: String,
    size: u64,
}

impl Package {
    /// From a line of `--print-uris`: `'URL' NAME_VERSION_ARCHITECTURE.deb SIZE CHECKSUM`.
    fn parse(line: &str) -> Option<Package> {
        let mut words = line.rsplit_once("' ")?.1.split(' ');
        let file_name = words.next()?;
        let mut parts = file_name.split('_');
        Some(Package {
            name: parts.next()?.into(),
            version: parts.next()?.replace("%3a", ":"),
            file_name: file_name.into(),
            size: words.next()?.parse().ok()?,
        })
    }
}

impl Apt {
    pub(super) fn new(home: &Path, host: &HostTools, suites: &[(&str, Mirror)]) -> Result<Apt> {
        let Some(folder) = home.to_str().filter(|folder| !folder.contains(['"', '\n'])) else {
            return Err("its path has a quote, or is not UTF-8").machine("use the cache with apt");
        };
        let mut settings = host.network.clone();
        for (name, value) in SETTINGS {
            settings += &format!("{name} \"{}\";\n", value.replace("HOME", folder));
        }
        let names: Vec<_> = suites.iter().map(|(suite, _)| *suite).collect();
        settings += &format!("Dir::Cache::pkgcache \"{}.bin\";\n", names.join("+"));
        let mut sources = String::new();
        for (suite, mirror) in suites {
            let options = format!("arch=amd64 signed-by={}", host.keyring().display());
            sources += &format!("deb [{options}] {} {suite} main\n", mirror.url_with_password());
        }
        Ok(Apt { home: home.into(), suites: names.join(" or "), settings, sources })
    }

    fn apt_get(&self) -> Result<Command> {
        let in_memory = |name, text: &str| -> std::io::Result<OwnedFd> {
            let mut file = memory_file(name)?;
            file.write_all(text.as_bytes())?;
            // apt reads all its lists again if its sources are newer than what it made of them.
            file.set_modified(SystemTime::UNIX_EPOCH)?;
            Ok(file.into())
        };
        let sources = in_memory("sources.list", &self.sources).machine("prepare apt")?;
        let settings =
            format!("{}Dir::Etc::sourcelist \"{}\";\n", self.settings, inherited_path(&sources));
        let settings = in_memory("apt.conf", &settings).machine("prepare apt")?;
        let mut command = Command::new("apt-get");
        command.env("APT_CONFIG", inherited_path(&settings));
        tie(&mut command, vec![settings, sources]);
        Ok(command)
    }

    /// Fetches the lists. The caller holds the lock of apt's folder.
    pub(super) fn update(&self) -> Result<()> {
        for folder in ["none", "lists/partial", "archives/partial"] {
            tree::create(&self.home.join(folder))?;
        }
        let provides: Vec<_> = NOT_NEEDED.iter().map(|name| format!("{name} (= 99:0)")).collect();
        let status = format!(
            "Package: rnicsim-guest\nStatus: install ok installed\nVersion: 1\nArchitecture: all\n\
             Multi-Arch: foreign\nProvides: {}\nDescription: none\n",
            provides.join(", ")
        );
        // Another apt may be reading it.
        let path = self.home.join("status");
        if tree::read_text(&path).ok().as_ref() != Some(&status) {
            tree::write(&path, status)?;
        }
        let mut update = self.apt_get()?;
        process::run(update.args([
            "update",
            "--error-on=any",
            "-o",
            "pkgCacheFile::Generate=false",
        ]))
    }

    /// The packages that a command of apt's would fetch.
    fn files(&self, command: &[&str], requests: &[&str]) -> Result<Vec<Package>> {
        let mut apt = self.apt_get()?;
        // It would leave out the files that the current folder has.
        apt.current_dir(self.home.join("none"));
        apt.args(command).args(["--print-uris", "--yes", "--"]).args(requests);
        let listing = process::text(&mut apt).machine(format_args!(
            "find {} in Debian {}; the name is wrong, or the package has left the mirror",
            requests.join(", "),
            self.suites
        ))?;
        let files = listing.lines().filter(|line| line.starts_with('\''));
        let packages: Option<_> = files.map(Package::parse).collect();
        packages.ok_or("its list of files has an unknown form").machine("understand apt")
    }

    /// Exactly these packages. Each is a name, which may go on with `=version` or `/suite`.
    pub fn find(&self, requests: &[&str]) -> Result<Vec<Package>> {
        self.files(&["download"], requests)
    }

    /// These packages and all that they depend on, preferring those of `suite`.
    pub fn closure(&self, suite: &str, requests: &[&str]) -> Result<Vec<Package>> {
        self.files(&["install", "--target-release", suite], requests)
    }

    /// What a guest's `packages` need. Each is a name, or `name/suite` for an older version.
    pub fn resolve(&self, requests: &[&str]) -> Result<Vec<Package>> {
        // An older package gets what the current one needs: the base must stay as it is.
        let mut names = Vec::new();
        let mut older = Vec::new();
        for &request in requests {
            match request.split_once('/') {
                Some((name, _)) => {
                    names.push(name);
                    older.extend(self.find(&[request])?);
                }
                None => names.push(request),
            }
        }
        let mut packages = self.closure(RELEASE, &names)?;
        packages.retain(|package| older.iter().all(|old| old.name != package.name));
        packages.extend(older);
        Ok(packages)
    }

    /// Downloads `packages` into the new folder `to`.
    pub fn download(&self, packages: &[Package], to: &Path, step: &Activity) -> Result<()> {
        tree::create(to)?;
        if packages.is_empty() {
            return Ok(());
        }
        let mut download = self.apt_get()?;
        download.current_dir(to).args(["download", "--"]);
        download
            .args(packages.iter().map(|package| format!("{}={}", package.name, package.version)));
        let total = packages.iter().map(|package| package.size).sum();
        step.download(to, total, || process::run(&mut download)).machine(
            "download Debian's packages; the download was cut short, or they have left the mirror",
        )
    }

    /// Downloads `packages`, and unpacks them into `root`.
    pub fn unpack(&self, packages: &[Package], root: &Path, step: &Activity) -> Result<()> {
        let downloads = root.join("downloads");
        self.download(packages, &downloads, step)?;
        for file in tree::walk(&downloads) {
            tree::unpack(&downloads.join(file), root)?;
        }
        tree::remove(&downloads)
    }
}

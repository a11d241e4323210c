//! Runs apt on lists of our own.

use super::host::Host;
use super::mirror::Mirror;
use crate::process::{self, inherited_path, memory_file, tie};
use crate::progress::Step;
use crate::tree;
use error::{Context, Error, Result};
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
    settings: String,
    sources: String,
}

/// A package's file on the mirror.
pub struct Package {
    /// How apt is asked for it.
    request: String,
    pub file_name: String,
    pub checksum: String,
    size: u64,
}

/// The name in a request for a package, which may go on with `=version` or `/suite`.
pub fn name_of(request: &str) -> &str {
    request.split(['=', '/', ':']).next().unwrap_or(request)
}

impl Apt {
    pub(super) fn new(home: &Path, host: &Host, suites: &[(&str, Mirror)]) -> Result<Apt> {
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
        Ok(Apt { home: home.into(), settings, sources })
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
        tree::create(&self.home.join("none"))?;
        tree::create(&self.home.join("lists/partial"))?;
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

    /// `packages` and all that they depend on, each as `name=version`, preferring those of `suite`.
    pub fn closure(&self, suite: &str, packages: &[&str]) -> Result<Vec<String>> {
        let mut install = self.apt_get()?;
        install.args(["install", "--simulate", "-t", suite, "--"]).args(packages);
        let plan = process::text(&mut install).machine(format_args!(
            "find {} in Debian {suite}; the name is wrong, or the package has left the mirror",
            packages.join(", ")
        ))?;
        let versioned = |line: &str| {
            let mut words = line.strip_prefix("Inst ")?.split(' ');
            Some(format!("{}={}", words.next()?, words.next()?.strip_prefix('(')?))
        };
        Ok(plan.lines().filter_map(versioned).collect())
    }

    /// The files of exactly these packages.
    pub fn locate(&self, requests: &[String]) -> Result<Vec<Package>> {
        if requests.is_empty() {
            return Ok(Vec::new());
        }
        let mut locate = self.apt_get()?;
        // It would leave out the files that the current folder has.
        locate.current_dir(self.home.join("none"));
        locate.args(["download", "--print-uris", "--"]).args(requests);
        let listing = process::text(&mut locate).machine("find Debian's packages on the mirror")?;
        let package = |request: &String| {
            let start = format!("{}_", name_of(request));
            for line in listing.lines() {
                if let [.., file_name, size, checksum] = line.split(' ').collect::<Vec<_>>()[..]
                    && file_name.starts_with(&start)
                    && let Ok(size) = size.parse()
                {
                    let request = request.clone();
                    let (file_name, checksum) = (file_name.into(), checksum.into());
                    return Ok(Package { request, file_name, checksum, size });
                }
            }
            Err(Error::Machine(format!("apt names no file for the package {request}")))
        };
        requests.iter().map(package).collect()
    }

    /// Downloads `packages` into the new folder `to`.
    pub fn download(&self, packages: &[&Package], to: &Path, step: &Step) -> Result<()> {
        tree::create(to)?;
        if packages.is_empty() {
            return Ok(());
        }
        let mut download = self.apt_get()?;
        download.current_dir(to).args(["download", "--"]);
        download.args(packages.iter().map(|package| &package.request));
        let total = packages.iter().map(|package| package.size).sum();
        step.download(to, total, || process::run(&mut download)).machine(
            "download Debian's packages; the download was cut short, or they have left the mirror",
        )
    }

    /// Downloads exactly these packages, and unpacks them into `root`.
    pub fn unpack(&self, requests: &[String], root: &Path, step: &Step) -> Result<()> {
        let packages = self.locate(requests)?;
        let downloads = root.join("downloads");
        self.download(&packages.iter().collect::<Vec<_>>(), &downloads, step)?;
        for file in tree::walk(&downloads) {
            tree::unpack(&downloads.join(file), root)?;
        }
        tree::remove(&downloads)
    }
}

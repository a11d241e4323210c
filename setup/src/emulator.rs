//! Finds a QEMU that has `vfio-user-pci`, or fetches one, and learns whether KVM works.

use crate::debian::{Apt, BACKPORTS, RELEASE};
use crate::process::{self, which};
use crate::{Kernel, Setup, tree};
use error::{Context, Error, Result};
use std::ffi::OsString;
use std::io::{BufRead, BufReader};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

const PROGRAM: &str = "qemu-system-x86_64";
const OLDEST: (u32, u32) = (10, 1);
/// How long a guest under KVM may be silent before it counts as frozen.
const KVM_PATIENCE: Duration = Duration::from_secs(4);

#[derive(Clone, Debug)]
pub struct Emulator {
    /// The program and its first arguments.
    pub words: Vec<OsString>,
    pub version: String,
}

impl Emulator {
    pub(crate) fn find(setup: &Setup) -> Result<Emulator> {
        if let Some(path) = &setup.options.qemu {
            return Emulator::check(vec![path.into()])
                .input(format_args!("use {} as QEMU", path.display()));
        }
        if let Some(own) = which(PROGRAM).and_then(|path| Emulator::check(vec![path.into()]).ok()) {
            return Ok(own);
        }
        let root = setup.cache.ensure("qemu", "fetching QEMU", |root| {
            let apt = Apt::new(setup, &[RELEASE, BACKPORTS])?;
            apt.unpack(&apt.closure(BACKPORTS, &["qemu-system-x86"])?, root)
        })?;
        // It runs on its own release's libraries, through their loader.
        let inside = |path: &str| root.join(path).into_os_string();
        let loader = [
            inside(tree::LOADER),
            "--library-path".into(),
            inside(tree::LIBRARIES),
            inside("usr/bin/qemu-system-x86_64"),
        ];
        let firmware = ["usr/share/qemu", "usr/share/seabios"]
            .into_iter()
            .flat_map(|folder| ["-L".into(), inside(folder)]);
        Emulator::check(loader.into_iter().chain(firmware).collect())
    }

    fn check(words: Vec<OsString>) -> Result<Emulator> {
        let mut emulator = Emulator { words, version: String::new() };
        let said = process::text(emulator.command().arg("--version"))?;
        emulator.version = said
            .split_whitespace()
            .skip_while(|word| *word != "version")
            .nth(1)
            .unwrap_or("unknown")
            .into();
        let mut numbers = emulator.version.split('.').map(|number| number.parse().unwrap_or(0));
        if (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0)) < OLDEST {
            return Err(Error::Machine(format!(
                "its version is {}, and vfio-user needs {}.{} or later",
                emulator.version, OLDEST.0, OLDEST.1
            )));
        }
        Ok(emulator)
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.words[0]);
        command.args(&self.words[1..]);
        command
    }

    /// A machine with no device but its chipset.
    pub fn bare(&self, accelerator: &str) -> Command {
        let mut command = self.command();
        command.args([
            "-accel",
            accelerator,
            "-nodefaults",
            "-no-user-config",
            "-no-reboot",
            "-display",
            "none",
            "-nic",
            "none",
        ]);
        if accelerator == "kvm" {
            command.args(["-cpu", "host"]);
        }
        command
    }

    /// Whether a kernel gets as far as missing its root file system.
    fn boots_under_kvm(&self, image: &Path) -> std::io::Result<bool> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(KVM_PATIENCE))?;
        let mut command = self.bare("kvm");
        command
            .args([
                "-M",
                "q35",
                "-m",
                "256M",
                "-serial",
                "stdio",
                "-append",
                "console=ttyS0 panic=-1",
                "-kernel",
            ])
            .arg(image);
        command.stdin(Stdio::null()).stdout(OwnedFd::from(theirs)).stderr(Stdio::null());
        let mut child = process::tie(&mut command, Vec::new()).spawn()?;
        drop(command);
        let booted = BufReader::new(ours)
            .lines()
            .map_while(|line| line.ok())
            .any(|line| line.contains("Unable to mount root"));
        let _ = child.kill();
        child.wait().map(|_| booted)
    }
}

impl Setup {
    /// `kvm` or `tcg`. A `/dev/kvm` that opens can still freeze guests, so it is tried once.
    pub fn accelerator(&self, kernel: &Kernel) -> Result<&'static str> {
        match std::env::var("RNICSIM_ACCEL").as_deref() {
            Ok("kvm") => return Ok("kvm"),
            Ok("tcg") => return Ok("tcg"),
            Ok("") | Err(_) => {}
            Ok(other) => {
                return Err(Error::Input(format!(
                    "RNICSIM_ACCEL is `{other}`, and must be kvm or tcg"
                )));
            }
        }
        if std::fs::File::options().read(true).write(true).open("/dev/kvm").is_err() {
            return Ok("tcg");
        }
        // A cache can move between machines, as it does in CI.
        let machine = ["/etc/machine-id", "/proc/sys/kernel/osrelease"]
            .map(|path| std::fs::read(path).unwrap_or_default());
        let emulator = self.emulator()?;
        let entry = self.cache.ensure(
            &format!("kvm-{}", crate::cache::digest(machine)),
            "trying KVM",
            |entry| {
                let works = emulator.boots_under_kvm(&self.bootable(kernel)).machine("try KVM")?;
                tree::write(&entry.join(if works { "works" } else { "fails" }), "")
            },
        )?;
        Ok(if entry.join("works").exists() { "kvm" } else { "tcg" })
    }
}

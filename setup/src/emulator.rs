//! Finds a QEMU that has `vfio-user-pci`, or fetches one.

use crate::debian::{BACKPORTS, RELEASE};
use crate::process::{self, which};
use crate::{Setup, tree};
use error::{Context, Error, Result};
use std::ffi::OsString;
use std::process::Command;

const PROGRAM: &str = "qemu-system-x86_64";
const OLDEST: [u32; 2] = [10, 1];

/// A QEMU that is new enough.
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
        if let Some(path) = which(PROGRAM)
            && let Ok(own) = Emulator::check(vec![path.into()])
        {
            return Ok(own);
        }
        Emulator::fetch(setup)
    }

    fn fetch(setup: &Setup) -> Result<Emulator> {
        let root = setup.cache.ensure_slow("qemu", "fetching QEMU", |root, step| {
            let apt = setup.debian.apt(&[RELEASE, BACKPORTS])?;
            apt.unpack(&apt.closure(BACKPORTS, &["qemu-system-x86"])?, root, step)
        })?;
        // It runs on its own release's libraries, through their loader.
        let inside = |path: &str| root.join(path).into_os_string();
        Emulator::check(vec![
            inside(tree::LOADER),
            "--library-path".into(),
            inside(tree::LIBRARIES),
            inside(&format!("usr/bin/{PROGRAM}")),
            "-L".into(),
            inside("usr/share/qemu"),
            "-L".into(),
            inside("usr/share/seabios"),
        ])
    }

    fn check(words: Vec<OsString>) -> Result<Emulator> {
        let said = process::text(Command::new(&words[0]).args(&words[1..]).arg("--version"))?;
        let mut from_version = said.split_whitespace().skip_while(|word| *word != "version");
        let version = from_version.nth(1).unwrap_or("unknown");
        let numbers = version.split('.').map(|number| number.parse().unwrap_or(0));
        if numbers.lt(OLDEST) {
            let [major, minor] = OLDEST;
            return Err(Error::Machine(format!(
                "its version is {version}, and vfio-user needs {major}.{minor} or later"
            )));
        }
        Ok(Emulator { words, version: version.into() })
    }

    /// QEMU, with no argument of a machine yet.
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.words[0]);
        command.args(&self.words[1..]);
        command
    }

    /// A machine with no device but its chipset.
    pub fn bare(&self, accelerator: &str) -> Command {
        let mut command = self.command();
        command.args(["-accel", accelerator, "-nodefaults", "-no-user-config", "-no-reboot"]);
        command.args(["-display", "none", "-nic", "none"]);
        if accelerator == "kvm" {
            command.args(["-cpu", "host"]);
        }
        command
    }
}

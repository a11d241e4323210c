//! Finds a QEMU that has `vfio-user-pci`, or fetches one. A fetched one stays until the user clears it.

use crate::cache::Cache;
use crate::debian::{BACKPORTS, with_base};
use crate::process::{self, which};
use crate::{Setup, tree};
use error::{Context, Error, Result};
use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

const PROGRAM: &str = "qemu-system-x86_64";
const OLDEST: [u32; 2] = [10, 1];

/// The QEMU of one of Debian's suites.
struct DebianQemu {
    /// For `--qemu`.
    name: &'static str,
    /// In the cache and in lock files.
    part: &'static str,
    suite: &'static str,
}

const OF_DEBIAN: [DebianQemu; 3] = [
    DebianQemu { name: "debian", part: "qemu", suite: BACKPORTS },
    DebianQemu { name: "debian-forky", part: "qemu-forky", suite: "forky" },
    DebianQemu { name: "debian-sid", part: "qemu-sid", suite: "sid" },
];
/// So many of those are tried unasked.
const TRIED: usize = 2;

/// A QEMU that is new enough.
#[derive(Clone, Debug)]
pub struct Emulator {
    /// The program and its first arguments.
    pub words: Vec<OsString>,
    pub version: String,
}

impl Emulator {
    /// The first that passes the set-up's check, or else the first that runs at all.
    pub(crate) fn find(setup: &Setup) -> Result<Emulator> {
        let options = &setup.options;
        if let Some(path) = &options.qemu {
            return match OF_DEBIAN
                .iter()
                .find(|qemu| path == Path::new(qemu.name) && !path.is_file())
            {
                Some(qemu) => Emulator::fetch(setup, qemu),
                None => Emulator::check(vec![path.into()])
                    .input(format_args!("use {} as QEMU", path.display())),
            };
        }
        let own = which(PROGRAM).filter(|_| options.locked.is_none() && !options.locks);
        let own = own.and_then(|path| Emulator::check(vec![path.into()]).ok());
        let fetched = OF_DEBIAN[..TRIED].iter().map(|qemu| Emulator::fetch(setup, qemu));
        let mut first = None;
        for found in own.map(Ok).into_iter().chain(fetched) {
            match (&found, options.qemu_check) {
                (Ok(_), None) => return found,
                (Ok(emulator), Some(check)) => match check(emulator, setup) {
                    Ok(()) => return found,
                    Err(why) => log::info!("QEMU {} {why}", emulator.version),
                },
                // A mirror that fails is no reason to take another QEMU.
                (Err(_), _) => return first.unwrap_or(found),
            }
            first.get_or_insert(found);
        }
        first.expect("there is a QEMU to fetch")
    }

    fn fetch(setup: &Setup, qemu: &DebianQemu) -> Result<Emulator> {
        let debian = &setup.debian;
        let choice = debian.choose(qemu.part, &with_base(qemu.suite), |lists| {
            lists.closure(&["qemu-system-x86"])
        })?;
        let root = debian.entry(&choice, "fetching QEMU", |root, step| {
            debian.unpack(&choice.packages, root, step)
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

    /// The SHA-256 of its program, which is the last file of its command if it has a loader of its own.
    pub fn digest(&self, cache: &Cache) -> Result<String> {
        let mut words = self.words.iter().map(Path::new);
        words.rfind(|word| word.is_file()).map_or(Ok(String::new()), |file| cache.digest_of(file))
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

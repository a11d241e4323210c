//! Whether KVM runs a kernel. A `/dev/kvm` that opens can still freeze guests, so each kernel is tried once.

use crate::cache::{Cache, fingerprint};
use crate::emulator::Emulator;
use crate::kernel::Kernel;
use crate::{Setup, digest, process, tree};
use error::{Context, Error, Result};
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

/// How long a guest under KVM may be silent before it counts as frozen.
const PATIENCE: Duration = Duration::from_secs(4);
/// Enough for a kernel with KASAN. Only what it touches is taken.
const MEMORY: &str = "1G";
/// `rdinit` keeps a kernel from starting the init of an initramfs that is built into it.
const KERNEL_ARGUMENTS: &str = "console=ttyS0 panic=-1 rdinit=/none init=/none";
/// What a kernel says once it has come up and has nothing to run.
const LAST_WORDS: [&str; 4] =
    ["Unable to mount root", "Requested init", "No working init", "No init found"];

pub fn accelerator(setup: &Setup, kernel: &Kernel) -> Result<&'static str> {
    match std::env::var("RNICSIM_ACCEL").as_deref() {
        Ok("kvm") => return Ok("kvm"),
        Ok("tcg") => return Ok("tcg"),
        Ok("") | Err(_) => {}
        Ok(other) => {
            let wrong = format!("RNICSIM_ACCEL is `{other}`, and must be kvm or tcg");
            return Err(Error::Input(wrong));
        }
    }
    let opens = File::options().read(true).write(true).open("/dev/kvm").is_ok();
    if opens && works(&setup.cache, setup.emulator()?, &kernel.bootable(&setup.cache))? {
        Ok("kvm")
    } else {
        Ok("tcg")
    }
}

/// The answer of the one trial with this machine, QEMU and kernel.
fn works(cache: &Cache, emulator: &Emulator, image: &Path) -> Result<bool> {
    // A cache can move between machines, as it does in CI.
    let key = digest::short([
        fs::read_to_string("/etc/machine-id").unwrap_or_default(),
        fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default(),
        emulator.version.clone(),
        fingerprint(image)?,
    ]);
    let entry = cache.ensure_slow(&format!("kvm-{key}"), "trying KVM", |entry, _| {
        let answer = if boots(emulator, image).machine("try KVM")? { "works" } else { "fails" };
        tree::write(&entry.join(answer), "")
    })?;
    Ok(entry.join("works").exists())
}

fn boots(emulator: &Emulator, image: &Path) -> std::io::Result<bool> {
    let (console, theirs) = UnixStream::pair()?;
    console.set_read_timeout(Some(PATIENCE))?;
    let mut command = emulator.bare("kvm");
    command.args(["-M", "q35", "-m", MEMORY, "-serial", "stdio", "-append", KERNEL_ARGUMENTS]);
    command.arg("-kernel").arg(image);
    command.stdin(Stdio::null()).stdout(OwnedFd::from(theirs)).stderr(Stdio::null());
    let mut child = process::tie(&mut command, Vec::new()).spawn()?;
    // It holds QEMU's end of the console, which is to close when QEMU ends.
    drop(command);
    let booted = BufReader::new(console).split(b'\n').map_while(|line| line.ok()).any(|line| {
        let line = String::from_utf8_lossy(&line);
        LAST_WORDS.iter().any(|words| line.contains(words))
    });
    let _ = child.kill();
    child.wait()?;
    Ok(booted)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kernel_has_a_trial_and_an_answer_of_its_own() {
        let folder = tempfile::TempDir::new().unwrap();
        let cache = Cache { root: folder.path().join("cache") };
        // It counts its starts, and prints its "kernel", the last argument.
        let script = r#"echo >>"$0"; for last; do :; done; cat "$last""#;
        let starts = folder.path().join("starts");
        let words = vec!["sh".into(), "-c".into(), script.into(), starts.clone().into()];
        let emulator = Emulator { words, version: "10.1.0".into() };
        let kernel = |name: &str, console: &[u8]| {
            let image = folder.path().join(name);
            fs::write(&image, console).unwrap();
            image
        };
        let dies = kernel("a", b"Kernel panic - not syncing: Out of memory\n");
        let comes_up = kernel("b", b"\xff\nVFS: Unable to mount root fs on unknown-block(0,0)\n");
        for _ in 0..2 {
            assert!(!works(&cache, &emulator, &dies).unwrap());
            assert!(works(&cache, &emulator, &comes_up).unwrap());
        }
        assert_eq!(fs::read(&starts).unwrap().len(), 2);

        let rebuilt = kernel("a", b"Requested init /none failed (error -2).\n");
        assert!(works(&cache, &emulator, &rebuilt).unwrap());
    }
}

//! Whether KVM runs a kernel. A `/dev/kvm` that opens can still freeze guests, so each kernel is tried.

use crate::cache::{Cache, fingerprint};
use crate::emulator::Emulator;
use crate::kernel::Kernel;
use crate::{Setup, digest, process, progress, tree};
use error::{Context, Error, Result};
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// How long a guest under KVM may be silent before it counts as frozen.
const PATIENCE: Duration = Duration::from_secs(4);
/// A host that is busy looks the same, so a trial that met silence is made again: this much later, and then ever more seldom.
const FIRST_RETRY: Duration = Duration::from_secs(60);
const LAST_RETRY: Duration = Duration::from_secs(7 * 24 * 3600);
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
    if opens
        && works(
            &setup.cache,
            setup.emulator()?,
            &kernel.bootable(&setup.cache),
            SystemTime::now(),
        )?
    {
        Ok("kvm")
    } else {
        Ok("tcg")
    }
}

/// How a trial has ended.
enum TrialEnd {
    Booted,
    /// QEMU has given up, or the kernel has.
    Failed,
    Silent,
}

/// The answer of the trials with this machine, QEMU and kernel.
fn works(cache: &Cache, emulator: &Emulator, image: &Path, now: SystemTime) -> Result<bool> {
    // A cache can move between machines, as it does in CI.
    let key = digest::short([
        fs::read_to_string("/etc/machine-id").unwrap_or_default(),
        fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default(),
        emulator.version.clone(),
        fingerprint(image)?,
    ]);
    // Each trial has an entry of its own, so that runs which start at once share it.
    let mut pause = FIRST_RETRY;
    for number in 1.. {
        let entry = cache.ensure(&format!("kvm-{key}-{number}"), |entry| {
            progress::show("trying KVM", |_| match boots(emulator, image).machine("try KVM")? {
                TrialEnd::Booted => tree::write(&entry.join("works"), ""),
                TrialEnd::Failed => Ok(()),
                TrialEnd::Silent => {
                    let retry = (now + pause).duration_since(UNIX_EPOCH).unwrap_or_default();
                    tree::write(&entry.join("retry"), retry.as_secs().to_string())
                }
            })
        })?;
        let retry =
            tree::read_text(&entry.join("retry")).ok().and_then(|seconds| seconds.parse().ok());
        if retry.is_none_or(|seconds| now < UNIX_EPOCH + Duration::from_secs(seconds)) {
            return Ok(entry.join("works").exists());
        }
        pause = LAST_RETRY.min(pause * 8);
    }
    Ok(false)
}

fn boots(emulator: &Emulator, image: &Path) -> std::io::Result<TrialEnd> {
    let (console, theirs) = UnixStream::pair()?;
    console.set_read_timeout(Some(PATIENCE))?;
    let mut command = emulator.bare("kvm");
    command.args(["-M", "q35", "-m", MEMORY, "-serial", "stdio", "-append", KERNEL_ARGUMENTS]);
    command.arg("-kernel").arg(image);
    command.stdin(Stdio::null()).stdout(OwnedFd::from(theirs)).stderr(Stdio::null());
    let mut child = process::tie(&mut command, Vec::new()).spawn()?;
    // It holds QEMU's end of the console, which is to close when QEMU ends.
    drop(command);
    let ends = |line: std::io::Result<Vec<u8>>| match line {
        Ok(line) => LAST_WORDS
            .iter()
            .any(|words| String::from_utf8_lossy(&line).contains(words))
            .then_some(TrialEnd::Booted),
        Err(_) => Some(TrialEnd::Silent),
    };
    let end = BufReader::new(console).split(b'\n').find_map(ends).unwrap_or(TrialEnd::Failed);
    let _ = child.kill();
    child.wait()?;
    Ok(end)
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
            assert!(!works(&cache, &emulator, &dies, UNIX_EPOCH).unwrap());
            assert!(works(&cache, &emulator, &comes_up, UNIX_EPOCH).unwrap());
        }
        assert_eq!(fs::read(&starts).unwrap().len(), 2);

        let rebuilt = kernel("a", b"Requested init /none failed (error -2).\n");
        assert!(works(&cache, &emulator, &rebuilt, UNIX_EPOCH).unwrap());
    }

    #[test]
    fn a_busy_moment_does_not_turn_kvm_off_for_good() {
        let folder = tempfile::TempDir::new().unwrap();
        let cache = Cache { root: folder.path().join("cache") };
        let script = r#"[ -e "$0" ] || { : >"$0"; exec sleep 600; }; echo No working init"#;
        let words =
            vec!["sh".into(), "-c".into(), script.into(), folder.path().join("tried").into()];
        let emulator = Emulator { words, version: "10.1.0".into() };
        let works =
            |after| works(&cache, &emulator, "/bin/sh".as_ref(), UNIX_EPOCH + after).unwrap();
        assert_eq!([Duration::ZERO, FIRST_RETRY / 2, FIRST_RETRY].map(works), [false, false, true]);
    }
}

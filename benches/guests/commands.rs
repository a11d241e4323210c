//! What whole commands cost, from their start to their end.

use crate::{Result, in_turns, row};
use setup::Setup;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_rnicsim");

/// In seconds.
pub fn timed(arguments: &[&str], folder: &Path) -> Result<f64> {
    time(Command::new(PROGRAM).args(arguments).current_dir(folder))
}

/// In seconds.
pub fn time(command: &mut Command) -> Result<f64> {
    let start = Instant::now();
    let done = command.output()?.status.success();
    done.then(|| start.elapsed().as_secs_f64())
        .ok_or_else(|| format!("{command:?} has failed").into())
}

/// A line of a process's `status` file.
fn mebibytes(status: &str, key: &str) -> Option<f64> {
    let value = status.lines().find_map(|line| line.strip_prefix(key))?;
    Some(value.split_whitespace().next()?.parse::<f64>().ok()? / 1024.0)
}

/// The baseline boots the same kernel and initramfs, with no card and no module, to a shell that says one word.
pub fn boot(setup: &Setup) -> Result<()> {
    let (scratch, kernel) = (tempfile::TempDir::new()?, setup.kernel(setup::STOCK, "".as_ref())?);
    let run = |arguments: &[&str]| timed(arguments, scratch.path());
    run(&["setup", "--initramfs", "guest"])?;
    let to_a_shell = || -> Result<f64> {
        let (start, mut qemu) =
            (Instant::now(), setup.emulator()?.bare(setup.accelerator(&kernel)?));
        let line =
            "console=ttyS0 panic=-1 mitigations=off rdinit=/bin/sh -- -c \"echo in-the-shell\"";
        qemu.args([
            "-M", "q35", "-m", "512M", "-serial", "stdio", "-initrd", "guest", "-append", line,
            "-kernel",
        ])
        .arg(setup.bootable(&kernel));
        let mut qemu =
            qemu.current_dir(&scratch).stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
        let reached = BufReader::new(qemu.stdout.take().ok_or("no console")?)
            .lines()
            .map_while(|line| line.ok())
            .any(|line| line.trim() == "in-the-shell");
        let took = start.elapsed().as_secs_f64();
        qemu.kill().and(qemu.wait())?;
        reached.then_some(took).ok_or_else(|| "the kernel did not reach a shell".into())
    };
    run(&["run", "dead-peer"])?;
    let [ours, bare] = in_turns(|| run(&["run", "dead-peer"]), to_a_shell)?;
    row("dead-peer / booting to a shell", ours, bare, "s");
    Ok(())
}

/// The cost of a card whose guest has come up and does nothing.
pub fn idle() -> Result<()> {
    const SPAN: Duration = Duration::from_secs(5);
    let scratch = tempfile::TempDir::new()?;
    let mut shell = Command::new(PROGRAM)
        .arg("shell")
        .current_dir(&scratch)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()?;
    let mut messages = BufReader::new(shell.stderr.take().ok_or("no messages")?).lines();
    messages
        .by_ref()
        .map_while(|line| line.ok())
        .find(|line| line.starts_with("The guest is"))
        .ok_or("the guest did not come up")?;
    let read = |file: &str| std::fs::read_to_string(format!("/proc/{}/{file}", shell.id()));
    let busy =
        || -> Result<f64> { Ok(read("schedstat")?.split(' ').next().unwrap_or_default().parse()?) };
    let before = busy()?;
    std::thread::sleep(SPAN);
    row(
        "an idle card's CPU time / real time",
        (busy()? - before) / 1e6,
        SPAN.as_secs_f64() * 1e3,
        "ms",
    );
    let status = read("status")?;
    let own = ["RssAnon:", "RssFile:"].into_iter().filter_map(|key| mebibytes(&status, key)).sum();
    row("its memory beside the guest's / 32 MiB", own, 32.0, "MiB");
    drop(shell.stdin.take());
    Ok(shell.wait().map(|_| ())?)
}

/// `rnicsim run` of built-in clients and one server, with all the files that a run leaves.
pub fn clients() -> Result<()> {
    let scratch = tempfile::TempDir::new()?;
    let client = |n: u32| {
        let address = format!("10.0.{}.{}/16", 1 + n / 250, 1 + n % 250);
        format!("[node.c{n}]\npeer = 'rping-client'\naddress = '{address}'\nserver = '10.0.0.1'\n")
    };
    for (file, count) in [("large.toml", 1000), ("small.toml", 100)] {
        let server = "[node.server]\npeer = 'rping-server'\naddress = '10.0.0.1/16'\n";
        std::fs::write(
            scratch.path().join(file),
            (0..count).map(client).fold(server.to_owned(), |text, node| text + &node),
        )?;
    }
    let time = |file| Ok(timed(&["run", file], scratch.path())? * 1e3);
    let [large, small] = in_turns(|| time("large.toml"), || time("small.toml"))?;
    row("1,000 clients / 100: time", large, small, "ms");
    let peak = |file| -> Result<f64> {
        let mut run = Command::new(PROGRAM)
            .args(["run", file])
            .current_dir(&scratch)
            .stdout(Stdio::null())
            .spawn()?;
        let status = format!("/proc/{}/status", run.id());
        // The line is gone once the process has ended.
        let peaks =
            std::iter::from_fn(|| mebibytes(&std::fs::read_to_string(&status).ok()?, "VmHWM:"));
        let peak = peaks.last();
        let passed = run.wait()?.success();
        Ok(peak.filter(|_| passed).ok_or("the clients have failed")?)
    };
    let [large, small] = in_turns(|| peak("large.toml"), || peak("small.toml"))?;
    row("1,000 clients / 100: memory", large, small, "MiB");
    Ok(())
}

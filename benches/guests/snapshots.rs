//! From command to verdict: with snapshots against without, and against an older release.

use crate::commands::{PROGRAM, time, timed};
use crate::{Result, in_turns, median, row};
use std::cell::Cell;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Instant;
use tempfile::TempDir;

const DRIVER: &str = "src/drivers/infiniband/hw/cxgb4";

/// Prints how many times as fast `work` is as the same with `--fresh`, once the guest is known.
fn compare(name: &str, work: impl Fn(&[&str]) -> Result<f64>) -> Result<()> {
    work(&[])?;
    let [fresh, restored] = in_turns(|| work(&["--fresh"]), || work(&[]))?;
    row(&format!("{name}: --fresh / restored"), fresh, restored, "s");
    Ok(())
}

/// One that no run has had: its script, its address and its seed are new.
fn new_scenario(number: u32) -> String {
    let (host, size) = (10 + number % 200, 64 + number);
    format!(
        "seed = {number}
        [node.guest]
        card = 'chelsio-t5'
        address = '192.0.2.{host}/24'
        run = 'rping -c -a 192.0.2.2 -C 1 -S {size}'
        [node.server]
        peer = 'rping-server'
        address = '192.0.2.2/24'"
    )
}

pub fn against_fresh() -> Result<()> {
    let scratch = TempDir::new()?;
    let folder = scratch.path();
    let run = |words: &[&str], more: &[&str]| timed(&[&["run"], words, more].concat(), folder);
    let number = Cell::new(1);
    compare("a new scenario, one rping", |more| {
        fs::write(folder.join("new.toml"), new_scenario(number.replace(number.get() + 1)))?;
        run(&["new.toml"], more)
    })?;
    compare("two-guests", |more| run(&["two-guests"], more))?;

    timed(&["kernel", "source", "src"], folder)?;
    let (file, module) = (folder.join(DRIVER).join("cm.c"), format!("{DRIVER}/iw_cxgb4.ko"));
    compare("edit, make and rping", |more| {
        fs::write(&file, format!("\n{}", fs::read_to_string(&file)?))?;
        Ok(timed(&["kernel", "make", DRIVER], folder)?
            + run(&["rping", "--module", &module], more)?)
    })
}

/// The slowest of 30 runs of the bundled `rping` by the real clock, against their median.
pub fn spread() -> Result<()> {
    let scratch = TempDir::new()?;
    let run = || timed(&["run", "rping", "--clock", "real"], scratch.path());
    run()?;
    let times = (0..30).map(|_| run()).collect::<Result<Vec<_>>>()?;
    let slowest = times.iter().copied().fold(0.0, f64::max);
    row("30 runs of rping: the slowest / the median", slowest * 1e3, median(times) * 1e3, "ms");
    Ok(())
}

/// Each is measured once. The other release is the program that `RNICSIM_BENCH_BASELINE` names.
pub fn against_release() -> Result<()> {
    let Some(other) = std::env::var_os("RNICSIM_BENCH_BASELINE") else {
        println!("SKIPPED quick: RNICSIM_BENCH_BASELINE names no other release");
        return Ok(());
    };
    let (other, scratch) = (fs::canonicalize(other)?, TempDir::new()?);
    let run = |program: &Path, words: &[&str]| {
        let mut command = Command::new(program);
        command.args(words).current_dir(&scratch);
        command
    };
    let first = |program: &Path, cache: &str| {
        time(run(program, &["run"]).env("RNICSIM_CACHE", scratch.path().join(cache)))
    };
    let ours = Path::new(PROGRAM);
    row("the first run: ours / the other release", first(ours, "a")?, first(&other, "b")?, "s");

    time(&mut run(&other, &["setup", "quick"]))?;
    // By the real clock one of its scenarios can lose a race, which is no reason to drop the row.
    let start = Instant::now();
    let said = run(&other, &["run", "quick", "--out", "other"]).output()?.stdout;
    let before = start.elapsed().as_secs_f64();
    let said = String::from_utf8_lossy(&said);
    println!("  the other release: {}", said.lines().last().ok_or("it has said nothing")?);
    // Those that it has run, each of which has left a folder.
    let folders = fs::read_dir(scratch.path().join("other"))?.flatten();
    let names: Vec<_> = folders.map(|folder| folder.file_name()).collect();
    let same = || time(run(ours, &["run"]).args(&names));
    same()?;
    row("its quick set: the other release / ours", before, same()?, "s");
    Ok(())
}

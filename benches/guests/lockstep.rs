//! What lock-step costs, and what it saves.

use crate::{Result, median, rounds, row};
use qemu::session::{self, Ending, Exit, Prepared};
use scenario::{Clock, Source};
use setup::Setup;
use sim::NodeId;
use std::time::Instant;

/// The first connect runs into the driver's time-out.
fn time_out(seconds: u32) -> String {
    format!(
        "module-args.iw_cxgb4 = 'ep_timeout_secs={seconds}'
        run = '! rping -c -a 192.0.2.2 -C 1'
        [[fault]]
        node = 'server'
        on = 'rx.mpa-request'
        do = 'mute'"
    )
}

/// The real seconds of a guest's start, and those of its script.
fn measure(setup: &Setup, clock: Clock, keys: &str) -> Result<[f64; 2]> {
    let text = format!(
        "[node.server]
        peer = 'rping-server'
        address = '192.0.2.2/24'
        [node.guest]
        card = 'chelsio-t5'
        address = '192.0.2.1/24'
        {keys}"
    );
    let mut scenario = Source::new(
        &scenario::Language::new(cards::ALL),
        "bench",
        "bench",
        "".as_ref(),
        text.as_bytes(),
    )?
    .parse()?;
    scenario.topology.clock = clock;
    let prepared = Prepared::of(&scenario, setup)?;
    let start = Instant::now();
    let mut session = session::start(&scenario.topology, prepared, None, None)?;
    let booted = session.boot()? == Ending::Finished;
    let boot = start.elapsed();
    let finished = booted && session.run(scenario.timeout, false)? == Ending::Finished;
    if !finished || session.node(NodeId(1)).exit != Some(Exit::Status(0)) {
        return Err("the guest has failed".into());
    }
    Ok([boot.as_secs_f64(), (start.elapsed() - boot).as_secs_f64()])
}

pub fn costs(setup: &Setup) -> Result<()> {
    let pings = "run = 'rping -c -a 192.0.2.2 -C 1000'";
    let mut samples = Vec::new();
    for _ in 0..rounds() {
        let [_, long] = measure(setup, Clock::Lockstep, &time_out(60))?;
        let [_, short] = measure(setup, Clock::Lockstep, &time_out(3))?;
        let [boot, busy] = measure(setup, Clock::Lockstep, pings)?;
        let [real_boot, real_busy] = measure(setup, Clock::Real, pings)?;
        samples.push([[long, short], [boot, real_boot], [busy, real_busy]]);
    }
    let works = [
        "lock-step: a time-out of 60 s / of 3 s",
        "a start: in lock-step / by the real clock",
        "1,000 pings: in lock-step / by the real clock",
    ];
    for (index, work) in works.into_iter().enumerate() {
        let [ours, baseline] =
            [0, 1].map(|side| median(samples.iter().map(|round| round[index][side]).collect()));
        row(work, ours, baseline, "s");
    }
    Ok(())
}

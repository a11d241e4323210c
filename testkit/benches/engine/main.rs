//! Measures each row beside its baseline, in turns, and prints the medians and their ratio.
//!
//! Times are the thread's CPU time. An argument picks the rows whose names contain it.

mod apart;
mod work;

use rnicsim_testkit::host::Card;
use rustix::time::{ClockId, clock_gettime};
use std::time::Duration;
use work::{MIB, Writer};

/// The CPU time that `act` takes, in seconds.
fn cpu(act: impl FnOnce()) -> f64 {
    let now = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap();
    let start = now();
    act();
    (now() - start).as_secs_f64()
}

fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

/// Takes samples of both in turns, so that a busy machine slows both alike.
fn medians(
    rounds: usize,
    mut work: impl FnMut() -> f64,
    mut baseline: impl FnMut() -> f64,
) -> [f64; 2] {
    let (work, baseline) = (0..rounds).map(|_| (work(), baseline())).unzip();
    [median(work), median(baseline)]
}

enum Goal {
    AtLeast(f64),
    AtMost(f64),
    None,
}

fn report(name: &str, unit: &str, figure: f64, baseline: Option<f64>, goal: Goal) {
    let judged = baseline.map_or(figure, |baseline| figure / baseline);
    let verdict = |holds| if holds { "holds" } else { "MISSED" };
    let goal = match goal {
        Goal::AtLeast(least) => format!("at least {least}: {}", verdict(judged >= least)),
        Goal::AtMost(most) => format!("at most {most}: {}", verdict(judged <= most)),
        Goal::None => String::new(),
    };
    let number = |value: f64| {
        format!("{value:.*} {unit}", if value < 1.0 { 3 } else { usize::from(value < 1000.0) })
    };
    let (baseline, ratio) =
        baseline.map(|baseline| (number(baseline), format!("{judged:.2}"))).unwrap_or_default();
    println!("{name:<48} {:>12} {baseline:>12} {ratio:>6}  {goal}", number(figure));
}

fn rates(name: &str, goal: Goal, work: impl FnMut() -> f64, baseline: impl FnMut() -> f64) {
    let [work, baseline] = medians(301, work, baseline);
    report(name, "MiB/s", 1.0 / work, Some(1.0 / baseline), goal);
}

fn growth(name: &str, goal: Goal, large: impl FnMut() -> f64, small: impl FnMut() -> f64) {
    let [large, small] = medians(11, large, small);
    report(name, "ms", large * 1e3, Some(small * 1e3), goal);
}

fn card_rows(card: Card, wanted: &dyn Fn(&str) -> Option<String>) {
    let named = |name: &str| wanted(&format!("{}: {name}", card.name()));
    for (mtu, goal) in [(9000, Goal::AtLeast(0.5)), (1500, Goal::AtLeast(0.45))] {
        if let Some(name) = named(&format!("1 MiB Writes, MTU {mtu}")) {
            let (mut writer, mut bare) = (Writer::new(card, mtu, 0), work::Bare::new(MIB, card));
            rates(&name, goal, || writer.sample(), || bare.sample());
        }
    }
    if let Some(name) = named("Writes with 4,000 idle connections") {
        let (mut crowded, mut alone) = (Writer::new(card, 9000, 4000), Writer::new(card, 9000, 0));
        rates(&name, Goal::AtLeast(0.9), || crowded.sample(), || alone.sample());
    }
    if let Some(name) = named("Writes with 20 rules") {
        // One world for both, since where its buffers lie matters as much as the rules do.
        let writer = std::cell::RefCell::new(Writer::new(card, 9000, 0));
        rates(
            &name,
            Goal::AtLeast(0.95),
            || writer.borrow_mut().sample_with_rules(),
            || writer.borrow_mut().sample(),
        );
    }
    if let Some(name) = named("10,000 connects against 1,000") {
        growth(
            &name,
            Goal::AtMost(11.0),
            || work::connects(card, 10_000),
            || work::connects(card, 1000),
        );
    }
    if let Some(name) = named("an idle connection") {
        report(
            &name,
            "KiB",
            apart::in_new_process(&format!("idle {}", card.name())),
            None,
            Goal::AtMost(16.0),
        );
    }
}

fn main() {
    if let Ok(what) = std::env::var(apart::VARIABLE) {
        return println!("{}", apart::measure(&what));
    }
    let filter =
        std::env::args().skip(1).find(|argument| argument != "--bench").unwrap_or_default();
    let wanted = |name: &str| name.contains(&filter).then(|| name.to_string());
    println!("{:<48} {:>12} {:>12} {:>6}", "", "median", "baseline", "ratio");
    Card::ALL.into_iter().for_each(|card| card_rows(card, &wanted));
    if let Some(name) = wanted("intel-e810, RoCEv2: 1 MiB Writes, path MTU 4096") {
        let (mut writer, mut bare) =
            (Writer::new(Card::E810Roce, 9000, 0), work::Bare::new(MIB, Card::E810Roce));
        rates(&name, Goal::AtLeast(0.5), || writer.sample(), || bare.sample());
    }
    if let Some(name) = wanted("1,000 clients against 100: time") {
        growth(
            &name,
            Goal::AtMost(12.0),
            || apart::in_new_process("time 1000"),
            || apart::in_new_process("time 100"),
        );
    }
    if let Some(name) = wanted("1,000 clients against 100: time, warm caches") {
        growth(&name, Goal::None, || cpu(|| work::clients(1000)), || cpu(|| work::clients(100)));
    }
    if let Some(name) = wanted("1,000 clients against 100: memory") {
        let [large, small] = medians(
            5,
            || apart::in_new_process("memory 1000"),
            || apart::in_new_process("memory 100"),
        );
        report(&name, "KiB", large, Some(small), Goal::AtMost(12.0));
    }
    if let Some(name) = wanted("a 60 s time-out between peers") {
        let time = median((0..101).map(|_| cpu(work::time_out)).collect());
        report(&name, "ms", time * 1e3, None, Goal::AtMost(10.0));
    }
    if let Some(name) = wanted("fault schedules") {
        let schedules = rnicsim_testkit::schedule::Schedules::learn(&Card::ALL);
        let time = cpu(|| (0..5000).for_each(|seed| _ = schedules.run(seed)));
        report(&name, "/s", 5000.0 / time, None, Goal::AtLeast(1000.0));
    }
}

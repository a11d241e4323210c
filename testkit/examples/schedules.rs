//! Runs seeded fault schedules: `schedules [roce] COUNT [FIRST_SEED]`. A single one prints its faults and trace.

use rnicsim_testkit::host::Card;
use rnicsim_testkit::schedule::{Outcome, Schedules};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitCode;
use std::time::Instant;

const MAX_FAILURES: usize = 10;

fn main() -> ExitCode {
    let mut arguments = std::env::args().skip(1).peekable();
    let cards = arguments.next_if_eq("roce").map_or(&Card::ALL[..], |_| &[Card::E810Roce]);
    let numbers: Result<Vec<u64>, _> = arguments.map(|text| text.parse()).collect();
    let (count, first) = match numbers.as_deref() {
        Ok(&[count]) => (count, 0),
        Ok(&[count, first]) => (count, first),
        _ => {
            eprintln!("usage: schedules [roce] COUNT [FIRST_SEED]");
            return ExitCode::from(2);
        }
    };
    let (schedules, start) = (Schedules::learn(cards), Instant::now());
    let (mut total, mut failed, mut ran) = (Outcome::default(), Vec::new(), 0);
    for seed in (first..).take(count as usize) {
        let mut shown = None;
        let run = || {
            schedules.run_with(seed, count == 1, |lab| shown = (count == 1).then(|| lab.clone()))
        };
        match catch_unwind(AssertUnwindSafe(run)) {
            Ok((_, outcome)) => total += outcome,
            Err(_) => eprintln!("seed {} fails", failed.push_mut(seed)),
        }
        if let Some(lab) = shown {
            lab.world()
                .spec()
                .nodes
                .iter()
                .for_each(|node| println!("{:?}, {:?}", node.kind, node.offer));
            lab.world().spec().faults.iter().for_each(|fault| println!("{fault:?}"));
            print!("{}", lab.inside().machines.trace);
        }
        ran += 1;
        if failed.len() == MAX_FAILURES {
            break;
        }
    }
    let rate = f64::from(ran) / start.elapsed().as_secs_f64();
    println!("{ran} schedules at {rate:.0} a second; failed: {failed:?}\n{total:?}");
    ExitCode::from(u8::from(!failed.is_empty()))
}

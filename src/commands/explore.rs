//! `rnicsim explore`.

use crate::cli::Explore;
use crate::{Status, preflight};
use error::Result;
use scenario::{Language, Source};
use search::{Conclusion, SearchOptions};
use setup::Setup;

pub fn explore(options: &Explore, setup: &Setup) -> Result<Status> {
    let mut scenario =
        Source::find_one(&options.card.apply(&Language::new(setup.models))?, &options.scenario)?
            .parse()?;
    options.guest.apply(&mut scenario);
    preflight::check_options(&options.guest, &[&scenario], setup)?;
    let Explore { budget, shard, first, jobs, clock, .. } = *options;
    let options = SearchOptions {
        budget,
        out: options.out.clone(),
        known: options.known.clone(),
        shard,
        first,
        jobs,
        clock,
    };
    Ok(match search::explore(scenario, &options, setup)? {
        Conclusion::Found => Status::Failed,
        Conclusion::NothingTried => Status::Lacking,
        Conclusion::NothingFound => Status::Passed,
    })
}

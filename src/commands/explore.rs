//! `rnicsim explore`.

use crate::cli::Explore;
use crate::{Status, preflight};
use error::Result;
use scenario::{Language, Source};
use search::{Conclusion, SearchOptions};
use setup::Setup;

pub fn explore(options: &Explore, setup: &Setup) -> Result<Status> {
    let (language, card) = (Language::new(setup.models), &options.card);
    let mut scenario = match &options.scenario {
        Some(name) => Source::find_one(&card.apply(&language)?, name)?.parse()?,
        None => search::scenario_for_programs(
            &language,
            card.card.as_deref().unwrap_or_default(),
            card.transport.as_deref(),
        )?,
    };
    options.guest.apply(&mut scenario);
    preflight::check_options(&options.guest, &[&scenario], setup)?;
    let Explore { budget, shard, first, jobs, clock, .. } = *options;
    let options = SearchOptions {
        budget,
        out: options.out.clone(),
        known: options.known.clone(),
        writes_programs: options.scenario.is_none(),
        merged: options.merged.clone(),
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

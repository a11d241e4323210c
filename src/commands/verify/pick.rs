//! The scenarios with which a change is verified.

use super::sides::{Sides, kernel_name};
use crate::cli::Verify;
use crate::preflight;
use error::{Error, Result};
use scenario::bundle::{self, Set};
use scenario::{Clock, Language, Scenario};
use setup::{STOCK, Setup};
use std::collections::BTreeMap;
use std::path::PathBuf;

pub struct Picked {
    /// Each has a name of its own.
    pub scenarios: Vec<Scenario>,
    /// The names of those that use what has changed and are not run, each with the reason.
    pub left_out: Vec<(String, String)>,
    pub changed: BTreeMap<String, PathBuf>,
}

/// Each bundled scenario with whether it is a slow one, and `conformance` for each card and transport.
fn bundled(language: &Language) -> Result<Vec<(Scenario, bool)>> {
    let mut all = Vec::new();
    for source in
        bundle::scenarios(language)?.iter().filter(|source| Set::of(source) != Set::Conformance)
    {
        all.push((source.parse()?, Set::of(source) == Set::Slow && !Set::Defects.has(source)));
    }
    for model in language.models {
        for transport in model.transports {
            let language = language.with_card(model.name, Some(transport.name))?;
            for mut scenario in Scenario::load_all(&language, &[Set::Conformance.name().into()])? {
                scenario.source.name += &format!("-{}-{}", model.name, transport.name);
                all.push((scenario, false));
            }
        }
    }
    Ok(all)
}

/// Why a bundled scenario cannot run on both sides, if it cannot.
fn obstacle(scenario: &Scenario, sides: &Sides, setup: &Setup) -> Result<Option<String>> {
    for side in [&sides.without, &sides.with] {
        for guest in &scenario.topology.guests {
            let mut guest = guest.clone();
            (guest.kernel, guest.module_files) = (kernel_name(side).into(), side.modules.clone());
            if let Some(why) = setup.lack_of(&guest)? {
                return Ok(Some(why));
            }
        }
    }
    Ok(None)
}

pub fn pick(options: &Verify, sides: &Sides, language: &Language, setup: &Setup) -> Result<Picked> {
    let mut scenarios = Scenario::load_all(language, &options.scenarios)?;
    let bundled = if options.only { Vec::new() } else { bundled(language)? };
    let all =
        Vec::from_iter(bundled.iter().map(|(scenario, _)| scenario).chain(&scenarios).cloned());
    let changed = sides.changed_modules(&all, setup)?;

    // A kernel whose modules are all the same has its change built in.
    let uses_any = |scenario: &Scenario| {
        !scenario.topology.guests.is_empty()
            && (changed.is_empty() || changed.keys().any(|module| scenario.uses(module)))
    };
    let is_for = |scenario: &Scenario, kernel: &str| {
        scenario.topology.guests.iter().all(|guest| guest.kernel == kernel)
    };
    let runs =
        |scenario: &Scenario| is_for(scenario, STOCK) || is_for(scenario, kernel_name(&sides.with));
    let has_quick = |module: &String| {
        bundled
            .iter()
            .any(|(scenario, is_slow)| !is_slow && runs(scenario) && scenario.uses(module))
    };
    let only_in_slow = Vec::from_iter(changed.keys().filter(|module| !has_quick(module)));
    let mut left_out = Vec::new();
    for (scenario, is_slow) in &bundled {
        let name = &scenario.source.name;
        let is_wanted = if *is_slow {
            only_in_slow.iter().any(|module| scenario.uses(module))
        } else {
            uses_any(scenario)
        };
        if !is_wanted
            || scenarios.iter().any(|named| named.source.is_bundled && named.source.name == *name)
        {
            continue;
        }
        let why = match runs(scenario) {
            true => obstacle(scenario, sides, setup)?,
            false => Some("it is for another kernel".into()),
        };
        match why {
            Some(why) => left_out.push((name.clone(), why)),
            None => scenarios.push(scenario.clone()),
        }
    }
    if scenarios.is_empty() {
        let why =
            left_out.first().map(|(name, why)| format!(" ({name}: {why})")).unwrap_or_default();
        return Err(Error::Input(format!(
            "no bundled scenario can test this change{why}: name one that does"
        )));
    }

    let mut names = Default::default();
    for scenario in &mut scenarios {
        scenario.source.name = super::super::run::unique(&scenario.source.name, &mut names);
        // By the real clock, chance would pass for a difference.
        if scenario.topology.taps.is_empty() {
            scenario.topology.clock = Clock::Lockstep;
        }
        runner::clock::check_clock(scenario, setup)?;
    }
    let mut with_change = scenarios.clone();
    with_change.iter_mut().for_each(|scenario| sides.with.apply(scenario));
    preflight::check_options(&sides.with, &Vec::from_iter(&with_change), setup)?;
    Ok(Picked { scenarios, left_out, changed })
}

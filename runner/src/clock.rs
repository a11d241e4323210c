//! Whether a scenario can have the clock that it asks for.

use error::{Error, Result};
use scenario::{Clock, Scenario};
use setup::Setup;

/// A scenario that asks for lock-step must not pass by another clock.
pub fn check_clock(scenario: &Scenario, setup: &Setup) -> Result<()> {
    if scenario.topology.clock == Clock::Real {
        return Ok(());
    }
    let Some(why) = qemu::abilities::obstacle(&scenario.topology, setup)? else { return Ok(()) };
    let cure = match scenario.topology.taps.is_empty() {
        true => "Try --qemu debian, or give",
        false => "Give",
    };
    Err(Error::Machine(format!(
        "{} cannot run in lock-step: {why}. {cure} --clock real for a run that does not repeat",
        scenario.source.shown
    )))
}

/// Gives a scenario that cannot have its lock-step the real clock, and then returns a line that says so.
pub fn fall_back(scenario: &mut Scenario, setup: &Setup) -> Result<Option<String>> {
    if scenario.topology.clock == Clock::Real {
        return Ok(None);
    }
    let Some(why) = qemu::abilities::obstacle(&scenario.topology, setup)? else { return Ok(None) };
    scenario.topology.clock = Clock::Real;
    Ok(Some(format!("this runs by the real clock, and not in lock-step: {why}")))
}

//! Refuses a command that could not test what it was asked to, before any guest boots.

use crate::cli::GuestOptions;
use error::{Error, Result};
use scenario::{Clock, Scenario};
use setup::Setup;

/// A scenario that asks for lock-step must not pass by another clock.
pub fn check_clock(scenario: &Scenario, setup: &Setup) -> Result<()> {
    if scenario.topology.clock == Clock::Real {
        return Ok(());
    }
    let Some(why) = qemu::lockstep::obstacle(&scenario.topology, setup)? else { return Ok(()) };
    let cure = match scenario.topology.taps.is_empty() {
        true => "Name Debian's QEMU 11.1 with --qemu, or give",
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
    let Some(why) = qemu::lockstep::obstacle(&scenario.topology, setup)? else { return Ok(None) };
    scenario.topology.clock = Clock::Real;
    Ok(Some(format!("this runs by the real clock, and not in lock-step: {why}")))
}

/// `--kernel` must exist, and each `--module` must have something to do in one of the command's `scenarios`.
pub fn check_options(options: &GuestOptions, scenarios: &[&Scenario], setup: &Setup) -> Result<()> {
    options.kernel.iter().try_for_each(|kernel| setup.check_kernel(kernel))?;
    let guests = || scenarios.iter().flat_map(|scenario| &scenario.topology.guests);
    'modules: for path in &options.modules {
        for guest in guests() {
            match setup.has_use_for(guest, path) {
                Ok(true) => continue 'modules,
                Ok(false) | Err(Error::NoKernel(_)) => {}
                Err(error) => return Err(error),
            }
        }
        let why = match guests().next() {
            None => "there is no guest to load it",
            Some(_) => {
                "no guest has its card, or needs it. Choose a scenario that does, or name the module in a guest's `modules`"
            }
        };
        return Err(Error::Input(format!(
            "--module {} would not be tested: {why}",
            path.display()
        )));
    }
    Ok(())
}

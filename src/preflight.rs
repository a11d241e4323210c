//! Refuses a command that could not test what it was asked to, before any guest boots.

use crate::cli::GuestOptions;
use error::{Error, Result};
use scenario::Scenario;
use setup::Setup;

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

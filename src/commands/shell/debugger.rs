//! `shell --gdb`: holds the prompt back until a debugger has stopped the guest.

use error::Result;
use qemu::session::{Ending, Session};
use runner::gdb;
use std::path::Path;
use std::time::Duration;

const ATTACHED: &str = "debugger-attached";
const FOREVER: Duration = Duration::from_secs(u32::MAX as u64);

/// What the guest does before its prompt.
pub fn script() -> String {
    format!("wait-mark {ATTACHED}\n")
}

/// The shell is in the first guest.
pub fn wait(session: &mut Session, socket: &str, folder: &Path) -> Result<Ending> {
    gdb::invite(folder, &session.symbols()?[0].1, socket)?;
    let ending = session.wait(FOREVER, |session| session.live().is_paused())?;
    session.live().input(sim::Input::Mark(ATTACHED.into()));
    Ok(ending)
}

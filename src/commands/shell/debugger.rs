//! `shell --gdb`: learns where the guest has put the user's modules, and waits for a debugger.

use crate::report::{self, text};
use error::Result;
use qemu::session::{Ending, Session};
use setup::agent::quote;
use setup::{GuestSpec, module_name};
use std::path::Path;
use std::time::Duration;

const ATTACHED: &str = "debugger-attached";
const END_OF_SECTIONS: &str = "end of sections\n";
const FOREVER: Duration = Duration::from_secs(u32::MAX as u64);

/// What the guest does before its prompt.
pub fn script(guest: &GuestSpec) -> String {
    let mut script = String::new();
    for name in guest.module_files.iter().filter_map(|path| module_name(path)) {
        script += &format!(
            "(cd /sys/module/{}/sections && grep -H . .[a-z]* | sed 's/^/section /'; echo next module)\n",
            quote(&name)
        );
    }
    script + &format!("printf {}\nwait-mark {ATTACHED}\n", quote(END_OF_SECTIONS))
}

/// gdb's commands: the symbols of each of the user's modules where the guest has loaded it, and then the target.
fn commands(guest: &GuestSpec, listing: &str, socket: &Path) -> String {
    let mut commands = String::from("set architecture i386:x86-64\nset confirm off\n");
    let is_plain = |word: &str| word.chars().all(|c| c.is_ascii_alphanumeric() || "._".contains(c));
    for (path, sections) in guest.module_files.iter().zip(listing.split("next module\n")) {
        let sections =
            sections.lines().filter_map(|line| line.strip_prefix("section ")?.split_once(':'));
        let loaded = sections.filter(|(name, address)| {
            is_plain(name)
                && is_plain(address)
                && [".text", ".data", ".bss", ".rodata"].iter().any(|kind| name.starts_with(kind))
        });
        let places: String =
            loaded.map(|(name, address)| format!(" -s {name} {address}")).collect();
        commands += &format!(
            "add-symbol-file {:?}{places}\n",
            std::path::absolute(path).unwrap_or(path.clone())
        );
    }
    commands + &format!("target remote {}\n", socket.display())
}

pub fn wait(
    session: &mut Session,
    guest: &GuestSpec,
    socket: &Path,
    folder: &Path,
) -> Result<Ending> {
    let listed = session.wait(FOREVER, |session| {
        session.nodes[guest.node].output.ends_with(END_OF_SECTIONS.as_bytes())
    })?;
    if listed != Ending::Finished {
        return Ok(listed);
    }
    let (listing, file) = (
        std::mem::take(&mut session.nodes[guest.node].output),
        folder.join(report::folder::GDB_COMMANDS),
    );
    report::write(&file, commands(guest, &String::from_utf8_lossy(&listing), socket))?;
    let file = std::path::absolute(&file).unwrap_or(file);
    tell!(
        "Waiting for a debugger. Run this, set your breakpoints, and `continue`:\n  gdb -x {}",
        text::one_line(&quote(&file.to_string_lossy()))
    );
    let ending = session.wait(FOREVER, |session| session.live.is_paused())?;
    session.live.input(sim::Input::Mark(ATTACHED.into()));
    Ok(ending)
}

//! `--gdb`: says how to attach a debugger, and stops a run in lock-step for one.

use crate::repeat::shell_word;
use crate::report::folder::GDB_COMMANDS;
use crate::report::{self, text};
use error::{Error, Result};
use live::DeviceSocket;
use live::lockstep::{Debugger, StopRequest};
use qemu::session::Session;
use scenario::Scenario;
use setup::GuestSpec;
use sim::trace::{Event, Observer};
use std::cell::RefCell;
use std::num::NonZeroUsize;
use std::path::Path;
use std::rc::Rc;

/// Writes gdb's commands into `folder`, and tells the user to run them.
pub fn invite(folder: &Path, symbols: &str, socket: &str) -> Result<()> {
    let file = folder.join(GDB_COMMANDS);
    let file = std::path::absolute(&file).unwrap_or(file);
    let commands =
        format!("set architecture i386:x86-64\nset confirm off\n{symbols}target remote {socket}\n");
    report::write(&file, commands)?;
    tell!(
        "Waiting for a debugger. Run this, set your breakpoints, and `continue`:\n  gdb -x {}",
        text::one_line(&shell_word(&file.to_string_lossy()))
    );
    Ok(())
}

/// Where `run --gdb` stops.
#[derive(Clone, Copy)]
pub enum Breakpoint {
    /// Before the scripts.
    Start,
    /// Behind this line of the trace.
    Event(NonZeroUsize),
}

impl Breakpoint {
    /// Refuses a scenario that has no such place.
    pub fn check(self, scenario: &Scenario) -> Result<()> {
        let lack = match self {
            _ if scenario.topology.guests.is_empty() => "no guest",
            Breakpoint::Event(_) if scenario.record.is_none() => {
                "no trace, as it has `record = false`"
            }
            _ => return Ok(()),
        };
        Err(Error::Input(format!("--gdb cannot stop {}: it has {lack}", scenario.source.shown)))
    }
}

/// Counts a run's events, and asks for the stop.
pub struct Trap {
    place: Breakpoint,
    events: usize,
    guests: Vec<GuestSpec>,
    request: StopRequest,
}

impl Observer for Trap {
    fn observe(&mut self, event: &Event) {
        self.events += 1;
        if matches!(self.place, Breakpoint::Event(number) if number.get() == self.events) {
            let has_it =
                |guest: &&GuestSpec| event.node.as_ref().is_some_and(|node| guest.has(node.id));
            self.request
                .set(Some(self.guests.iter().find(has_it).unwrap_or(&self.guests[0]).node()));
        }
    }
}

impl Trap {
    /// Before the boot.
    pub fn lay(place: Breakpoint, scenario: &Scenario, session: &mut Session) -> Rc<RefCell<Trap>> {
        let guests = scenario.topology.guests.clone();
        let trap = Rc::new(RefCell::new(Trap { place, events: 0, guests, request: Rc::default() }));
        session.live().observe(trap.clone());
        trap
    }

    /// After the boot, when the modules are in their places.
    pub fn arm(&self, session: &mut Session, folder: &Path) -> Result<()> {
        match self.place {
            Breakpoint::Start => self.request.set(Some(self.guests[0].node())),
            Breakpoint::Event(number) if number.get() <= self.events => {
                return Err(Error::Input(format!(
                    "--gdb cannot stop at event {number}, which is in the boot: the scripts start with event {}",
                    self.events + 1
                )));
            }
            Breakpoint::Event(_) => {}
        }
        let (socket, path) = DeviceSocket::private()?;
        let symbols = session.symbols()?;
        let folder = folder.to_owned();
        let announce = move |stopped| {
            let own = symbols.iter().find(|(node, _)| *node == stopped);
            if let Err(error) = invite(&folder, own.map_or("", |(_, commands)| commands), &path) {
                tell!("Waiting for a debugger at {path}: {}", text::one_line(&error.to_string()));
            }
        };
        if let Some(lockstep) = session.live().lockstep() {
            lockstep.attach(Debugger::new(socket, self.request.clone(), Box::new(announce)));
        }
        Ok(())
    }

    /// After the run, a line if it has never stopped for its event.
    pub fn miss(&self) -> Option<String> {
        match self.place {
            Breakpoint::Event(number)
                if number.get() > self.events || self.request.get().is_some() =>
            {
                Some(format!(
                    "--gdb did not stop at event {number}: the run ended with event {}",
                    self.events
                ))
            }
            _ => None,
        }
    }
}

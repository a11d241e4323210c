//! A running guest: its QEMU, and what its agent has been asked and has answered.

use super::outcome::Task;
use crate::machine::{Machine, SymbolFiles};
use setup::GuestSpec;
use setup::agent::Section;
use std::time::Duration;

/// What the host asks of an agent, and waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    /// Made by starting the guest.
    Boot,
    Kill,
    /// List the threads that run or cannot be interrupted.
    Scan,
    /// List all that the script has running.
    Describe,
    /// Write [`STAMP`] to the kernel log. When it arrives, all that was logged before it has.
    Stamp,
    /// Say how long the driver's timers take.
    Timers,
    /// Unless kernel users hold the card.
    Unload,
    /// Say where the modules are loaded.
    Locate,
}

/// It is taken out of the log again.
pub const STAMP: &str = "rnicsim: the log is whole up to here";

impl Request {
    /// What a guest that never answers did not do.
    pub fn deed(self) -> &'static str {
        match self {
            Request::Boot => "come up",
            Request::Kill => "kill its script",
            Request::Scan | Request::Describe => "list its tasks",
            Request::Stamp => "get its kernel log to the console",
            Request::Timers => "say how long its timers are",
            Request::Unload => "unload its driver",
            Request::Locate => "say where its modules are",
        }
    }
}

pub struct Guest {
    pub spec: GuestSpec,
    pub machine: Machine,
    /// The requests that it has not answered.
    owed: Vec<Request>,
    /// The last command that its init began, to bring it up.
    pub step: Option<String>,
    /// The listeners that its script waits for: a mark to set, and the port.
    pub awaited: Vec<(String, u16)>,
    /// The answer to the last [`Request::Scan`] or [`Request::Describe`].
    pub tasks: Vec<Task>,
    /// The answer to the last [`Request::Timers`].
    pub driver_timers: Duration,
    /// The answer to [`Request::Locate`].
    pub sections: Vec<Section>,
    pub symbol_files: SymbolFiles,
    pub qemu_said: String,
    /// QEMU has ended, and not because the guest did.
    pub qemu_failed: bool,
}

impl Guest {
    pub fn new(spec: GuestSpec, machine: Machine, symbol_files: SymbolFiles) -> Guest {
        Guest {
            spec,
            machine,
            owed: vec![Request::Boot],
            step: None,
            awaited: Vec::new(),
            tasks: Vec::new(),
            driver_timers: Duration::ZERO,
            sections: Vec::new(),
            symbol_files,
            qemu_said: String::new(),
            qemu_failed: false,
        }
    }

    pub fn ask(&mut self, request: Request) {
        match request {
            Request::Boot => {}
            Request::Kill => self.machine.tell("kill"),
            Request::Scan => self.machine.tell("scan"),
            Request::Describe => self.machine.tell("describe"),
            Request::Stamp => self.machine.tell(&format!("stamp {STAMP}")),
            Request::Timers => self.machine.tell("timers"),
            Request::Unload => self.machine.tell("unload"),
            Request::Locate => self.machine.tell("locate"),
        }
        if matches!(request, Request::Scan | Request::Describe) {
            self.tasks.clear();
        }
        self.owed.push(request);
    }

    pub fn owes(&self, request: Request) -> bool {
        self.owed.contains(&request)
    }

    pub fn answered(&mut self, request: Request) {
        if let Some(place) = self.owed.iter().position(|owed| *owed == request) {
            self.owed.remove(place);
        }
    }
}

//! A running guest: its QEMU, and what its agent has been asked and has answered.

use super::fresh_start::Date;
use super::outcome::Task;
use super::sleepers::Sleepers;
use crate::collected::Allowance;
use crate::machine::{Machine, Plan, SymbolFiles, Window};
use crate::parcels::Parcels;
use crate::snapshot::Transcript;
use firmware::time::Time;
use setup::agent::{Section, Stage};
use setup::{GuestSpec, Image};
use sim::faults::Order;
use std::fs::File;
use std::sync::Arc;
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
    Unload,
    /// Have kmemleak, if the kernel has it, log what it finds.
    Leaks,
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
            Request::Leaks => "scan its memory for leaks",
        }
    }
}

/// What is to become of a guest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Die,
    Reboot,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Life {
    Running,
    /// It has crashed, and its QEMU has yet to be ended.
    Doomed(Fate),
    /// It is being looked at, and is handing over its files, for that.
    Dying,
    Stopped,
}

pub struct Guest {
    pub life: Life,
    pub spec: GuestSpec,
    pub machine: Machine,
    pub image: Arc<Image>,
    /// How far it has come up, and how far it is to.
    pub stage: Option<Stage>,
    pub goal: Option<Stage>,
    /// Known from the first stage on.
    pub window: Option<Window>,
    /// Of the archive for its next stage.
    pub pieces_sent: usize,
    pub parcels: Parcels,
    /// The size of a piece of `collect` that waits in the window.
    pub given: Option<usize>,
    /// What `collect` may still take.
    pub allowance: Allowance,
    /// What it has said, if it is to be saved.
    pub transcript: Option<Transcript>,
    /// The requests that it has not answered.
    owed: Vec<Request>,
    /// The last command that its init began, to bring it up.
    pub step: Option<String>,
    /// The listeners that its script waits for: a mark to set, and the port.
    pub awaited: Vec<(String, u16)>,
    /// The answer to the last [`Request::Scan`] or [`Request::Describe`].
    pub tasks: Vec<Task>,
    /// What has come of the next such answer.
    pub listing: Vec<Task>,
    pub sleepers: Sleepers,
    /// All its programs have had SIGKILL.
    pub was_killed: bool,
    /// What its clock was last set to, in this boot or the one before.
    pub date: Option<Date>,
    /// The answer to the last [`Request::Timers`].
    pub driver_timers: Duration,
    /// Where the modules that init has loaded are.
    pub sections: Vec<Section>,
    pub symbol_files: SymbolFiles,
    /// The addresses that have run, if it is to note them.
    pub coverage: Option<Arc<File>>,
    /// How many allocations it has been told to fail.
    pub doomed_allocations: usize,
    pub qemu_said: String,
    /// QEMU has ended, and not because the guest did.
    pub qemu_failed: bool,
}

impl Guest {
    pub fn new(plan: &Plan, machine: Machine) -> Guest {
        Guest {
            spec: plan.guest.clone(),
            machine,
            image: plan.image.clone(),
            stage: None,
            goal: None,
            window: None,
            pieces_sent: 0,
            life: Life::Running,
            parcels: Parcels::default(),
            given: None,
            allowance: Allowance::FULL,
            transcript: None,
            owed: vec![Request::Boot],
            step: None,
            awaited: Vec::new(),
            tasks: Vec::new(),
            listing: Vec::new(),
            sleepers: Sleepers::default(),
            was_killed: false,
            date: None,
            driver_timers: Duration::ZERO,
            sections: Vec::new(),
            symbol_files: plan.symbol_files.clone(),
            coverage: plan.coverage.clone(),
            doomed_allocations: 0,
            qemu_said: String::new(),
            qemu_failed: false,
        }
    }

    /// Its QEMU has ended, so it will answer nothing.
    pub fn note_stopped(&mut self) {
        self.life = Life::Stopped;
        self.owed.clear();
        self.awaited.clear();
        self.tasks.clear();
    }

    pub fn ask(&mut self, request: Request) {
        if self.life == Life::Stopped {
            return;
        }
        match request {
            Request::Boot => {}
            Request::Kill => self.machine.tell("kill"),
            Request::Scan => self.machine.tell("scan"),
            Request::Describe => self.machine.tell("describe"),
            Request::Stamp => self.machine.tell(&format!("stamp {STAMP}")),
            Request::Timers => self.machine.tell("timers"),
            Request::Unload => self.machine.tell("unload"),
            Request::Leaks => self.machine.tell("leaks"),
        }
        self.owed.push(request);
    }

    /// Passes on what a fault asks of it. The error says why that cannot be done.
    pub fn order(&mut self, order: Order) -> Result<(), &'static str> {
        let line = match order {
            Order::Kill => format!("signal {} KILL", order.name()),
            Order::Stop => format!("signal {} STOP", order.name()),
            Order::Continue => format!("signal {} CONT", order.name()),
            Order::Reset => "reset".into(),
            Order::FailAllocation(nth) => {
                let (start, end) =
                    self.driver_code().ok_or("the RDMA driver is not a loaded module")?;
                self.doomed_allocations += 1;
                format!("fail-allocation {start:#x} {end:#x} {nth}")
            }
        };
        self.machine.tell(&line);
        Ok(())
    }

    /// Where the RDMA driver's code begins, and the next section.
    fn driver_code(&self) -> Option<(u64, u64)> {
        let driver = *setup::agent::drivers(self.spec.nic).first()?;
        let text = self
            .sections
            .iter()
            .find(|section| section.module == driver && section.name == ".text")?;
        let addresses = self.sections.iter().map(|section| section.address);
        Some((text.address, addresses.filter(|address| *address > text.address).min()?))
    }

    /// The agent has come to the end of a list of tasks.
    pub fn end_listing(&mut self, now: Time) {
        self.tasks = std::mem::take(&mut self.listing);
        let is_list = |request: &&Request| matches!(request, Request::Scan | Request::Describe);
        let Some(&request) = self.owed.iter().find(is_list) else { return };
        self.answered(request);
        if request == Request::Scan {
            self.sleepers.update(&self.tasks, now);
        }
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

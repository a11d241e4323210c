//! A running guest: its QEMU, and what its agent has said.

use super::channel::{GuestChannel, Request};
use super::date::Date;
use super::module_archives::ModuleArchives;
use super::outcome::Task;
use super::sleepers::Sleepers;
use crate::collected::Allowance;
use crate::coverage::CoverageLog;
use crate::kernel_log::KernelLog;
use crate::machine::{Machine, Plan, Purpose, SharedBuffer, SymbolFiles};
use crate::snapshot::{Snapshot, Transcript};
use error::Result;
use firmware::time::Time;
use live::Live;
use setup::agent::{GuestCommand, Section, Stage};
use setup::{GuestSpec, Image};
use sim::NodeId;
use sim::faults::Order;
use std::fs::File;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

/// A guest, by its place in its scenario's list. It indexes any list that has an entry for each guest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct GuestId(pub usize);
sim::index_by!(GuestId);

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
    pub buffer: Option<SharedBuffer>,
    /// Of the archive for its next stage.
    pub pieces_sent: usize,
    pub module_archives: ModuleArchives,
    /// The size of a piece of `collect` that waits in the shared buffer.
    pub given: Option<usize>,
    /// What `collect` may still take.
    pub allowance: Allowance,
    /// What it has said, if it is to be saved.
    pub transcript: Option<Transcript>,
    pub channel: GuestChannel,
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
    /// The answer to the last [`Request::Rest`].
    pub unrest: Option<String>,
    /// What its clock was last set to, in this boot or the one before.
    pub date: Option<Date>,
    /// The answer to the last [`Request::Timers`].
    pub driver_timers: Duration,
    /// Where the modules that init has loaded are.
    pub sections: Vec<Section>,
    pub symbol_files: SymbolFiles,
    /// Keeps open the files that its commands for gdb name.
    pub modules_for_gdb: Vec<File>,
    /// The addresses that have run, if it is to note them.
    pub coverage: Option<CoverageLog>,
    /// How many allocations it has been told to fail.
    pub doomed_allocations: usize,
    pub takes_nmi: bool,
    pub qemu_said: String,
    /// QEMU has ended, and not because the guest did.
    pub qemu_failed: bool,
}

impl Guest {
    /// One whose QEMU boots, unless it is to get `snapshot`.
    pub fn start(
        plan: &Plan,
        snapshot: Option<&Snapshot>,
        purpose: Purpose,
        live: &mut Live,
    ) -> Result<Guest> {
        let machine = plan.start(snapshot.is_none(), purpose, live)?;
        let mut channel = GuestChannel::default();
        channel.asked(Request::Boot);
        Ok(Guest {
            spec: plan.guest.clone(),
            machine,
            image: plan.image.clone(),
            stage: None,
            goal: None,
            buffer: snapshot.map(|snapshot| snapshot.buffer().clone()),
            pieces_sent: 0,
            life: Life::Running,
            module_archives: ModuleArchives::default(),
            given: None,
            allowance: Allowance::FULL,
            transcript: (purpose == Purpose::Snapshot).then(Transcript::default),
            channel,
            step: None,
            awaited: Vec::new(),
            tasks: Vec::new(),
            listing: Vec::new(),
            sleepers: Sleepers::default(),
            was_killed: false,
            unrest: None,
            date: None,
            driver_timers: Duration::ZERO,
            sections: Vec::new(),
            modules_for_gdb: Vec::new(),
            symbol_files: plan.symbol_files.clone(),
            coverage: plan.coverage.clone().map(CoverageLog::new),
            doomed_allocations: 0,
            takes_nmi: plan.takes_nmi,
            qemu_said: String::new(),
            qemu_failed: false,
        })
    }

    /// Its QEMU has ended, so it will answer nothing.
    pub fn note_stopped(&mut self) {
        self.life = Life::Stopped;
        self.channel = GuestChannel::default();
        self.awaited.clear();
        self.tasks.clear();
    }

    pub fn ask(&mut self, request: Request) {
        if self.life == Life::Stopped {
            return;
        }
        if let Some(command) = request.command() {
            self.tell(command);
        }
        self.channel.asked(request);
    }

    pub fn tell(&mut self, command: GuestCommand) {
        self.machine.tell(&command);
    }

    /// Passes on what a fault at the card `node` asks of it. The error says why that cannot be done.
    pub fn order(&mut self, node: NodeId, order: Order) -> std::result::Result<(), &'static str> {
        let command = match order {
            Order::Kill => GuestCommand::Signal(order, "KILL"),
            Order::Stop => GuestCommand::Signal(order, "STOP"),
            Order::Continue => GuestCommand::Signal(order, "CONT"),
            Order::Reset => GuestCommand::Reset(self.spec.number_of(node)),
            Order::FailAllocation(nth) => {
                let code =
                    self.driver_code(node).ok_or("the RDMA driver is not a loaded module")?;
                self.doomed_allocations += 1;
                GuestCommand::FailAllocation(code, nth)
            }
        };
        self.tell(command);
        Ok(())
    }

    /// A driver may never get to the allocation that was to fail. This gives the action, and says so.
    pub fn spared_allocations(&self, log: &KernelLog) -> Option<(String, String)> {
        let (wanted, failed) = (
            self.doomed_allocations,
            log.text.matches("FAULT_INJECTION: forcing a failure").count(),
        );
        let why =
            format!("it fired {wanted} times, and the kernel's log tells of {failed} failures");
        (failed < wanted).then(|| (Order::FailAllocation(1).name().into(), why))
    }

    /// Where the code of a card's RDMA driver begins, and the next section.
    fn driver_code(&self, node: NodeId) -> Option<Range<u64>> {
        let driver = self.spec.cards.iter().find(|card| card.node == node)?.nic.rdma_driver()?;
        let text = self
            .sections
            .iter()
            .find(|section| section.module == driver && section.name == ".text")?;
        let addresses = self.sections.iter().map(|section| section.address);
        Some(text.address..addresses.filter(|address| *address > text.address).min()?)
    }

    /// The agent has come to the end of a list of tasks.
    pub fn end_listing(&mut self, now: Time) {
        self.tasks = std::mem::take(&mut self.listing);
        if self.channel.answered_one_of(&[Request::Scan, Request::Describe]) == Some(Request::Scan)
        {
            self.sleepers.update(&self.tasks, now);
        }
    }
}

//! Guests that die or reboot in mid-run.

use super::channel::Request;
use super::collect::collect_from;
use super::guest::{Fate, Guest, GuestId, Life};
use super::{AGENT_PATIENCE, BreakdownCause, Crash, Ending, Exit, Period, Session};
use crate::kernel_log::KernelReport;
use crate::machine::{Plan, Purpose, Ram};
use crate::snapshot::Snapshot;
use error::Result;
use firmware::time::Time;
use setup::agent::{GuestCommand, Stage};
use sim::NodeId;
use sim::faults::Action;
use std::time::Duration;

/// However short `settle` is, a task must have been still for so long to be stuck at a crash.
const LEAST_STILLNESS: Duration = Duration::from_secs(1);
/// How often a guest that may crash is scanned within that time.
const SCANS_WHILE_STILL: u32 = 2;

/// What a guest starts from again.
pub struct Spare {
    pub plan: Plan,
    /// From before its driver's load. Without one it boots.
    pub snapshot: Option<Snapshot>,
}

/// What it takes to see a crash coming, to explain one, and to come back from it.
pub struct Crashes {
    /// For each guest.
    pub spares: Vec<Spare>,
    /// A task that has not run for so long when its guest crashes is stuck.
    stuck_after: Duration,
    /// Whether a node's kernel is expected to die of a report.
    expects_panic: Box<PanicTest>,
    /// When the guests that may crash are scanned next.
    pub next_scan: Option<Time>,
    oom_kills_before: Option<u64>,
}

type PanicTest = dyn Fn(NodeId, &KernelReport) -> bool;

/// How many processes the host's kernel has killed for want of memory.
fn host_oom_kills() -> Option<u64> {
    let counters = std::fs::read_to_string("/proc/vmstat").ok()?;
    counters.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok())
}

impl Crashes {
    pub fn new() -> Crashes {
        Crashes {
            spares: Vec::new(),
            stuck_after: Duration::MAX,
            expects_panic: Box::new(|_, _| false),
            next_scan: None,
            oom_kills_before: host_oom_kills(),
        }
    }

    /// Whether the host's OOM killer has been at work since the run began.
    pub fn has_host_killed(&self) -> bool {
        host_oom_kills() > self.oom_kills_before
    }
}

impl Session {
    /// From now on, a task that has not run for `settle` when its guest crashes is stuck.
    pub fn watch_for_stuck_tasks(&mut self, settle: Duration) {
        self.crashes.stuck_after = settle.max(LEAST_STILLNESS);
        self.crashes.next_scan = (!self.guests.is_empty()).then(|| self.live.now());
    }

    /// A guest whose kernel panics with a report that `is_expected` dies, and the run goes on without it.
    pub fn allow_panics(&mut self, is_expected: impl Fn(NodeId, &KernelReport) -> bool + 'static) {
        self.crashes.expects_panic = Box::new(is_expected);
    }

    /// For a guest whose QEMU has ended. Says whether that was by a panic that is allowed.
    pub(super) fn take_expected_panic(&mut self, id: GuestId) -> bool {
        let node = self.guests[id].spec.node();
        let fatal = self.nodes[node].kernel_log.fatal_report();
        let is_expected = fatal.is_some_and(|report| (self.crashes.expects_panic)(node, report));
        if !is_expected || self.period == Period::BringUp {
            return false;
        }
        if self.guests[id].life != Life::Dying {
            self.note_crash(id);
        }
        self.stop(id);
        self.nodes.ended(node, Exit::Killed);
        true
    }

    /// A crash leaves no time to see whether a task goes on, so that must be known before.
    pub(super) fn scan_those_that_may_crash(&mut self) {
        let now = self.live.now();
        if self.crashes.next_scan.is_none_or(|due| now < due) {
            return;
        }
        self.crashes.next_scan = (self.period != Period::Aftermath)
            .then(|| now + self.crashes.stuck_after / SCANS_WHILE_STILL);
        for guest in &mut self.guests {
            let mut faults = self.live.world.rules().iter().map(|rule| &rule.spec);
            let may_crash = guest.spec.may_reboot
                || faults.any(|fault| {
                    guest.spec.has(fault.node)
                        && matches!(fault.action, Action::Die | Action::Reboot)
                });
            let is_up = guest.life == Life::Running && guest.stage == Some(Stage::Ready);
            if may_crash
                && is_up
                && self.period == Period::Scripts
                && !guest.channel.owes(Request::Scan)
            {
                guest.ask(Request::Scan);
            }
        }
    }

    /// For a script that has asked for a reboot, or else for a power-off.
    pub(super) fn heed_shutdown(&mut self, id: GuestId, is_reboot: bool) {
        let spec = &self.guests[id].spec;
        let what = match is_reboot {
            true if spec.may_reboot => return self.doom(spec.node(), Fate::Reboot),
            true => "a reboot, which needs `may-reboot = true`",
            false => "a power-off: let it exit, or use the action `die`",
        };
        let why = format!("guest `{}` has stopped: its script asked for {what}", spec.name);
        self.break_down(BreakdownCause::Guest(spec.node()), why);
    }

    /// Notes it for [`Session::carry_out_fates`]. From now on the guest's script has no say.
    pub(super) fn doom(&mut self, node: NodeId, fate: Fate) {
        for guest in &mut self.guests {
            if guest.spec.has(node) && guest.life == Life::Running {
                guest.life = Life::Doomed(fate);
            }
        }
    }

    /// For the action `reboot`, which a port on a TAP interface could not undo.
    pub(super) fn doom_to_reboot(&mut self, node: NodeId) {
        if !self.guests.iter().any(|guest| guest.spec.has(node)) {
            let name = &self.live.world.spec().nodes[node].name;
            self.break_down(
                BreakdownCause::Guest(node),
                format!("node `{name}` has no guest for `reboot`"),
            );
        }
        self.doom(node, Fate::Reboot);
    }

    /// Call it between two turns of the loop.
    pub(super) fn carry_out_fates(&mut self) -> Result<()> {
        for id in self.ids() {
            let Life::Doomed(fate) = self.guests[id].life else { continue };
            self.drain(id);
            self.guests[id].life = Life::Dying;
            // Before the files are collected, as the kernel goes on writing meanwhile.
            let disk = self.guests[id].machine.ram.part(self.crashes.spares[id].plan.disk())?;
            self.look_before_stop(id)?;
            if self.guests[id].life == Life::Dying {
                collect_from(self, id);
            }
            self.stop(id);
            let node = self.guests[id].spec.node();
            let has_panicked = self.nodes[node].kernel_log.fatal_report().is_some();
            let may_go_on =
                self.period != Period::Aftermath && self.broken.is_none() && !has_panicked;
            if fate == Fate::Reboot && may_go_on {
                self.restart(id, &disk)?;
            } else {
                self.nodes.ended(node, Exit::Killed);
            }
        }
        Ok(())
    }

    /// Stops a crashed guest's programs, and takes down what its boot is to be judged by.
    fn look_before_stop(&mut self, id: GuestId) -> Result<()> {
        let guest = &mut self.guests[id];
        if guest.stage == Some(Stage::Ready) {
            guest.tell(GuestCommand::Freeze);
            for request in [Request::Scan, Request::Stamp] {
                self.guests[id].ask(request);
                let has_answered =
                    |session: &mut Session| !session.guests[id].channel.owes(request);
                if self.wait(AGENT_PATIENCE, has_answered)? == Ending::TimedOut {
                    self.explain_silence(id, request, AGENT_PATIENCE)?;
                }
            }
        }
        self.note_crash(id);
        Ok(())
    }

    fn note_crash(&mut self, id: GuestId) {
        let guest = &self.guests[id];
        let outcome = &mut self.nodes[guest.spec.node()];
        outcome.stuck.clear();
        outcome.crashes.push(Crash {
            status: if let Some(Exit::Status(status)) = outcome.exit { Some(status) } else { None },
            stuck: guest.sleepers.still_for(self.crashes.stuck_after),
            tainted: outcome.tainted.take(),
        });
    }

    /// Ends a guest's QEMU. Its card is then as new, and has said no farewell.
    fn stop(&mut self, id: GuestId) {
        let _ = self.guests[id].machine.stop();
        self.drain(id);
        let guest = &mut self.guests[id];
        guest.machine.unwatch_all(&mut self.live);
        guest.note_stopped();
        guest.spec.nodes().for_each(|node| self.live.remove_guest(node));
    }

    /// Starts a guest that has been stopped. It comes up while the run goes on.
    fn restart(&mut self, id: GuestId, disk: &Ram) -> Result<()> {
        let Spare { plan, snapshot } = &self.crashes.spares[id];
        let mut guest = Guest::start(plan, snapshot.as_ref(), Purpose::Run, &mut self.live)?;
        if let Some(snapshot) = snapshot {
            // No stand-in answers QEMU: what it writes is all that the card had had by then.
            snapshot.restore(&mut guest.machine, &mut self.live)?;
        }
        disk.copy_to(&guest.machine.ram, plan.disk())?;
        guest.allowance = self.guests[id].allowance;
        guest.date = self.guests[id].date;
        let transcript = snapshot.as_ref().map(|snapshot| snapshot.transcript().clone());
        self.guests[id] = guest;

        self.nodes.rebooted(self.guests[id].spec.node());
        if let Some(transcript) = transcript {
            self.recall(id, &transcript);
            self.guests[id].machine.resume();
        }
        self.guests[id].goal = Some(Stage::Ready);
        self.go_on(id);
        Ok(())
    }

    /// A guest that came up late learns what it has missed, and starts its script.
    pub(super) fn catch_up(&mut self, id: GuestId) {
        let guest = &mut self.guests[id];
        for mark in &self.marks {
            guest.tell(GuestCommand::Mark(mark.clone()));
        }
        let outcome = &self.nodes[guest.spec.node()];
        if self.period != Period::Scripts || outcome.exit.is_some() {
            return;
        }
        if guest.spec.wait_for_device && !outcome.problems.is_empty() {
            let why = self.explain_problems(id);
            self.broken.get_or_insert(why);
        } else {
            self.start_script(id);
        }
    }

    /// Unless the guest is still on its way up.
    pub(super) fn start_script(&mut self, id: GuestId) {
        let guest = &mut self.guests[id];
        if guest.life == Life::Running && !guest.channel.owes(Request::Boot) {
            guest.tell(GuestCommand::Start(self.nodes[guest.spec.node()].reboots + 1));
        }
    }
}

//! Finds out why a guest has stopped, has hung or did not come up.

use super::channel::Request;
use super::guest::{GuestId, Life};
use super::{Breakdown, BreakdownCause, Session, Task};
use crate::kernel_log::Line;
use error::Result;
use setup::process::last_lines;
use std::process::ExitStatus;
use std::time::Duration;

/// For a kernel to print its stack and stop.
const NMI_PATIENCE: Duration = Duration::from_secs(5);
/// For a reader of the kernel log's file.
const NMI_NOTICE: &str =
    "rnicsim: the guest has hung, and gets an NMI. The panic that follows only shows where it was";
/// Of the kernel log, where it has no report that would say more.
const QUOTED_LINES: usize = 5;

impl Session {
    /// A guest's QEMU has ended.
    pub(super) fn lost(&mut self, id: GuestId) {
        let status = self.guests[id].machine.stop();
        self.drain(id);
        if self.take_expected_panic(id) {
            return;
        }
        let guest = &mut self.guests[id];
        guest.life = Life::Stopped;
        // QEMU takes SIGTERM for an orderly end.
        guest.qemu_failed = !status.as_ref().is_ok_and(ExitStatus::success)
            || guest.qemu_said.contains("terminating on signal");
        let status = status.map_or_else(|error| error.to_string(), |status| status.to_string());
        let log = &self.nodes[guest.spec.node()].kernel_log;
        let mut cause = BreakdownCause::Guest(guest.spec.node());
        let why = if log.fatal_report().is_some() {
            cause = BreakdownCause::Panic(guest.spec.node());
            format!("its kernel panicked{}", self.memory_advice(id))
        } else if guest.qemu_failed && self.crashes.has_host_killed() {
            cause = BreakdownCause::Memory;
            format!("its QEMU ended ({status}), and the host's OOM killer has been at work")
        } else if guest.qemu_failed {
            format!("its QEMU ended ({status}){}", last_lines(&guest.qemu_said))
        } else if log.text.is_empty() {
            "its kernel reset the machine before it printed anything on ttyS0".into()
        } else {
            "it rebooted or powered off".into()
        };
        let name = &self.guests[id].spec.name;
        self.break_down(cause, format!("guest `{name}` has stopped: {why}"));
    }

    /// Says why a guest whose init has met problems is of no use.
    pub(super) fn explain_problems(&self, id: GuestId) -> Breakdown {
        let guest = &self.guests[id];
        let text = format!(
            "guest `{}` did not come up: {}{}{}",
            guest.spec.name,
            self.nodes[guest.spec.node()].problems.join("; "),
            self.memory_advice(id),
            self.last_words(id)
        );
        Breakdown { cause: BreakdownCause::Guest(guest.spec.node()), text }
    }

    /// Says what a guest that did not answer was doing. This is the end of the run.
    pub(super) fn explain_silence(
        &mut self,
        id: GuestId,
        request: Request,
        patience: Duration,
    ) -> Result<Breakdown> {
        let guest = &self.guests[id];
        let mut why = format!(
            "guest `{}` has hung: it did not {} within {} s",
            guest.spec.name,
            request.deed(),
            patience.as_secs()
        );
        if request == Request::Boot {
            if let Some(step) = &guest.step {
                why += &format!("; its last step was `{step}`");
            }
            why += &(self.memory_advice(id) + &self.last_words(id));
        }
        let hang = Breakdown { cause: BreakdownCause::Hang(guest.spec.node()), text: why };
        self.interrupt_processor(id)?;
        // In place of the guest's end, which the NMI has brought about.
        Ok(self.broken.insert(hang).clone())
    }

    /// Init has told the kernel to panic at an NMI, which prints where the processor was.
    fn interrupt_processor(&mut self, id: GuestId) -> Result<()> {
        let node = self.guests[id].spec.node();
        let start = self.nodes[node].kernel_log.text.len();
        if !self.guests[id].takes_nmi {
            return Ok(());
        }
        self.nodes.write_kernel_line(node, NMI_NOTICE);
        self.allow_panics(|_, _| false);
        self.guests[id].machine.inject_nmi();
        self.wait(NMI_PATIENCE, |_| false)?;
        let node = &mut self.nodes[node];
        if let Some(panic) = node.kernel_log.take_answer_to_nmi(start) {
            let mut stack = panic.frames();
            let handler = stack.iter().rposition(|frame| frame.contains("nmi"));
            stack.drain(..handler.map_or(0, |last| last + 1));
            node.doing = vec![Task::new(0, "[the processor]", 'R', stack)];
        }
        Ok(())
    }

    pub(super) fn memory_advice(&self, id: GuestId) -> String {
        if self.nodes[self.guests[id].spec.node()].kernel_log.tells_of_no_memory() {
            "; it ran out of memory (OOM), so give it more `memory`".into()
        } else {
            String::new()
        }
    }

    fn last_words(&self, id: GuestId) -> String {
        let log = &self.nodes[self.guests[id].spec.node()].kernel_log;
        if log.text.is_empty() || !log.reports.is_empty() {
            return String::new();
        }
        let mut lines: Vec<_> = log.text.lines().rev().take(QUOTED_LINES).collect();
        lines.reverse();
        let lines: Vec<_> = lines.iter().map(|line| Line::parse(line).message).collect();
        format!("; its kernel log ends with:{}", last_lines(&lines.join("\n")))
    }
}

//! Takes each guest from stage to stage, and hands it the files of each through its window.

use super::guest::{Guest, Request};
use super::{Cause, Ending, Phase, Session};
use crate::machine::Window;
use error::{Error, Result};
use setup::agent::Stage;
use std::time::Duration;

/// A guest that says nothing for this long has hung.
const BOOT_PATIENCE: Duration = Duration::from_secs(300);

impl Session {
    /// Waits until every guest has its link, its address and its RDMA device.
    pub fn boot(&mut self) -> Result<Ending> {
        if let Some(ending) = self.failed_boot.take() {
            return Ok(ending);
        }
        let ending = self.bring_to(Stage::Ready)?;
        for (index, guest) in self.guests.iter().enumerate() {
            let has_problems = !self.nodes[guest.spec.node].problems.is_empty();
            if ending == Ending::Finished && guest.spec.wait_for_device && has_problems {
                return Ok(Ending::Broken(self.explain_problems(index)));
            }
        }
        Ok(ending)
    }

    /// Waits for the guests that are rebooting. Any that reboots from now on stays down.
    pub(super) fn end_scripts(&mut self) -> Result<Ending> {
        self.phase = Phase::Aftermath;
        self.await_answers(Request::Boot, BOOT_PATIENCE)
    }

    pub(super) fn bring_to(&mut self, goal: Stage) -> Result<Ending> {
        for index in 0..self.guests.len() {
            self.guests[index].goal = Some(goal);
            self.go_on(index);
        }
        let ending = self.await_answers(Request::Boot, BOOT_PATIENCE)?;
        for guest in &self.guests {
            let is_silent = self.nodes[guest.spec.node].kernel_log.text.is_empty();
            if guest.qemu_failed && is_silent && !guest.qemu_said.is_empty() {
                return Err(Error::Machine(format!(
                    "QEMU did not start:{}",
                    setup::process::last_lines(&guest.qemu_said)
                )));
            }
        }
        Ok(ending)
    }

    /// For a guest that has reached a stage, has taken a piece of its files, or has asked for more.
    pub(super) fn go_on(&mut self, index: usize) {
        let Guest { stage, goal, pieces_sent, .. } = self.guests[index];
        if (stage, goal, pieces_sent) == (Some(Stage::Loaded), Some(Stage::Ready), 0) {
            self.give_date_and_seed(index);
        }
        let guest = &mut self.guests[index];
        if let Err(error) = guest.go_on() {
            let why = format!("guest `{}` cannot be given its files: {error}", guest.spec.name);
            let cause = Cause::Guest(guest.spec.node);
            self.break_down(cause, why + &self.memory_advice(index));
        }
    }
}

impl Guest {
    fn go_on(&mut self) -> Result<()> {
        let (Some(stage), Some(goal)) = (self.stage, self.goal) else { return Ok(()) };
        if self.window.is_none() && stage == Stage::Booted {
            self.window = Some(self.machine.ram.find_window()?);
        }
        let (archive, command) = match stage {
            Stage::Booted if stage < goal => (&self.image.drivers, "load"),
            Stage::Loaded if stage < goal => (&self.image.scenario, "join"),
            _ => {
                self.answered(Request::Boot);
                let Some(window) = &self.window else { return Ok(()) };
                return self.parcels.send(&mut self.machine, window);
            }
        };
        let mut pieces = archive.chunks(Window::SIZE).skip(self.pieces_sent);
        if let (Some(window), Some(piece)) = (&self.window, pieces.next()) {
            window.write(&self.machine.ram, piece)?;
            self.pieces_sent += 1;
            self.machine.tell(if pieces.next().is_some() { "piece" } else { command });
        }
        Ok(())
    }
}

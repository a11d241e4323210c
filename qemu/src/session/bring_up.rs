//! Takes each guest from stage to stage, and hands it the files of each through its shared buffer.

use super::channel::Request;
use super::date::Date;
use super::guest::{Guest, GuestId};
use super::{BreakdownCause, Ending, Period, Session};
use crate::arguments::LOCKSTEP_DATE;
use crate::machine::SharedBuffer;
use error::{Error, Result};
use firmware::time::Time;
use live::Live;
use setup::agent::{GuestCommand, Stage};
use setup::digest;
use std::time::{Duration, SystemTime};

/// A guest that says nothing for this long has hung.
const BOOT_PATIENCE: Duration = Duration::from_secs(300);

impl Session {
    /// Waits until every guest has its link, its address and its RDMA device.
    pub fn boot(&mut self) -> Result<Ending> {
        if let Some(ending) = self.failed_boot.take() {
            return Ok(ending);
        }
        let ending = self.bring_to(Stage::Ready)?;
        for id in self.ids() {
            let guest = &self.guests[id];
            let has_problems = !self.nodes[guest.spec.node()].problems.is_empty();
            if ending == Ending::Finished && guest.spec.wait_for_device && has_problems {
                return Ok(Ending::Broken(self.explain_problems(id)));
            }
        }
        Ok(ending)
    }

    /// Waits for the guests that are rebooting. Any that reboots from now on stays down.
    pub(super) fn end_scripts(&mut self) -> Result<Ending> {
        self.period = Period::Aftermath;
        self.await_answers(Request::Boot, BOOT_PATIENCE)
    }

    pub(super) fn bring_to(&mut self, goal: Stage) -> Result<Ending> {
        for id in self.ids() {
            self.guests[id].goal = Some(goal);
            self.go_on(id);
        }
        let ending = self.await_answers(Request::Boot, BOOT_PATIENCE)?;
        for guest in &self.guests {
            let is_silent = self.nodes[guest.spec.node()].kernel_log.text.is_empty();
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
    pub(super) fn go_on(&mut self, id: GuestId) {
        let Guest { stage, goal, pieces_sent, .. } = self.guests[id];
        // After a reboot also before its modules, some of which draw numbers as they are loaded.
        let is_due = stage == Some(Stage::Loaded)
            || stage == Some(Stage::Booted) && self.guests[id].date.is_some();
        if is_due && (goal, pieces_sent) == (Some(Stage::Ready), 0) {
            self.guests[id].give_date_and_seed(&mut self.live);
        }
        let guest = &mut self.guests[id];
        if let Err(error) = guest.go_on() {
            let why = format!("guest `{}` cannot be given its files: {error}", guest.spec.name);
            let cause = BreakdownCause::Guest(guest.spec.node());
            self.break_down(cause, why + &self.memory_advice(id));
        }
    }
}

impl Guest {
    /// For a guest that is about to join its scenario. A snapshot has the random numbers of its making.
    fn give_date_and_seed(&mut self, live: &mut Live) {
        let now = live.now();
        let present = match live.lockstep() {
            Some(_) => LOCKSTEP_DATE + now.since(Time::ZERO),
            None => SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
        };
        let date = *self.date.insert(Date::new(present, now, self.date));
        let (seed, node) = (live.world.spec().seed, self.spec.node());
        let seed = digest::of_bytes(format!("{seed} {node} {present:?}"));
        self.tell(GuestCommand::Date(date.seconds));
        self.tell(GuestCommand::Seed(seed));
    }

    fn go_on(&mut self) -> Result<()> {
        let (Some(stage), Some(goal)) = (self.stage, self.goal) else { return Ok(()) };
        if self.buffer.is_none() && stage == Stage::Booted {
            self.buffer = Some(self.machine.ram.find_buffer()?);
        }
        let (archive, command) = match stage {
            Stage::Booted if stage < goal => (&self.image.drivers, GuestCommand::Load),
            Stage::Loaded if stage < goal => (&self.image.scenario, GuestCommand::Join),
            _ => {
                self.channel.answered(Request::Boot);
                let Some(buffer) = &self.buffer else { return Ok(()) };
                return self.module_archives.send(&mut self.machine, buffer);
            }
        };
        let mut pieces = archive.chunks(SharedBuffer::SIZE).skip(self.pieces_sent);
        if let (Some(buffer), Some(piece)) = (&self.buffer, pieces.next()) {
            buffer.write(&self.machine.ram, piece)?;
            self.pieces_sent += 1;
            self.machine.tell(if pieces.next().is_some() {
                &GuestCommand::Piece
            } else {
                &command
            });
        }
        Ok(())
    }
}

//! The world's part in saving a guest, and in restoring one.

use crate::stand_in::StandIn;
use crate::{Live, TimeSource};
use error::{Error, Result};
use sim::NodeId;
use sim::recording::Prologue;
use std::fs::File;
use std::os::fd::AsFd;
use std::time::Duration;

impl Live {
    /// Records a new world that has no files into `file`, until [`Live::close_files`].
    pub fn record(&mut self, file: File) -> Result<()> {
        self.wiring.record(self.world.spec(), file)
    }

    /// Whether nothing is on its way to the guest of `node`. In lock-step that guest must be idle too.
    pub fn is_at_rest(&self, node: NodeId) -> bool {
        let server = &self.wiring.ports.all[node].server;
        let is_idle = match &self.time {
            TimeSource::Lockstep(lockstep) => lockstep.is_idle(&self.wiring),
            _ => true,
        };
        is_idle
            && self.world.is_quiet()
            && server.as_ref().is_none_or(|server| server.has_no_interrupt())
    }

    /// How many interrupts the card of `node` has raised or lowered.
    pub fn interrupts(&self, node: NodeId) -> u64 {
        self.wiring.ports.all[node].interrupts
    }

    /// Brings the cards of a new world to the end of their `prologues`. Their clients do not reach
    /// them until [`Live::end_restore`].
    pub fn begin_restore(&mut self, prologues: &[&Prologue]) -> Result<()> {
        self.wiring.ports.is_restoring = true;
        let repeats = self.wiring.perform(&mut self.world, prologues);
        self.wiring.ports.is_restoring = false;
        if !repeats {
            return Err(Error::Machine("a card does not repeat its snapshot's recording".into()));
        }
        for (port, node) in self.wiring.ports.all.iter_mut().zip(&self.world.spec().nodes) {
            port.stand_in = node.model().map(|model| StandIn::new(model.function));
        }
        Ok(())
    }

    /// The guests are about to go on, and so does time.
    pub fn end_restore(&mut self) {
        for port in &mut self.wiring.ports.all {
            port.stand_in = None;
        }
        if let TimeSource::Real(real) = &mut self.time {
            real.restart_at(self.world.now());
        }
    }

    /// Serves the cards while time stands still. Returns whether `awaited` has become readable
    /// before `patience` has passed in silence.
    pub fn serve_until(&mut self, awaited: impl AsFd, patience: Duration) -> Result<bool> {
        let nodes = Vec::from_iter(self.world.spec().ids());
        self.wiring.serve_until(&mut self.world, &nodes, awaited.as_fd(), patience)
    }
}

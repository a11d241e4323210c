//! One QEMU process, and the channels to it.

mod controls;
mod launch;
mod plan;
mod ram;

pub use controls::Controls;
pub use launch::{Launch, Purpose};
pub use plan::{Ingredients, Plan, SymbolFiles};
pub use ram::{Ram, SharedBuffer};

use live::lockstep::Bell;
use live::{Live, Watch};
use rustix::io::Errno;
use setup::agent::GuestCommand;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::process::{Child, ExitStatus};
use std::rc::Rc;
use std::sync::Arc;

/// Of a line that a guest may have written. QMP's list of devices is longer.
const MAX_LINE: usize = 4096;
/// All that a pipe holds. In lock-step nothing may be left for later.
const READ_SIZE: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    Console,
    Agent,
    Output,
    /// QEMU's own messages. It ends when QEMU does.
    Qemu,
    /// QMP, for snapshots and for the events that say when the guest is stopped. It is silent while a guest in lock-step runs.
    Monitor,
    /// QEMU's gdb stub, for snapshots.
    Stub,
}

/// Our end of a channel. Neither descriptor blocks.
struct End {
    channel: Stream,
    reader: OwnedFd,
    writer: Option<OwnedFd>,
    watch: Watch,
    /// What it has of an unfinished line.
    partial: Vec<u8>,
}

pub struct Machine {
    child: Child,
    ends: Vec<End>,
    /// What the agent has not taken yet.
    unsent: Vec<u8>,
    /// Of a guest in lock-step.
    bell: Option<Rc<Bell>>,
    pub ram: Arc<Ram>,
    /// Where QEMU saves its devices, or loads them from.
    pub devices: File,
    devices_path: String,
}

impl Machine {
    /// Where QEMU finds [`Machine::devices`].
    pub fn devices_path(&self) -> &str {
        &self.devices_path
    }

    fn end(&self, channel: Stream) -> Option<&End> {
        self.ends.iter().find(|end| end.channel == channel)
    }

    /// The channel that a [`live::Notice::Ready`] is about, if it is one of this machine's.
    pub fn channel_of(&self, watch: Watch) -> Option<Stream> {
        self.ends.iter().find(|end| end.watch == watch).map(|end| end.channel)
    }

    /// For a channel that has ended.
    pub fn unwatch(&self, channel: Stream, live: &mut Live) {
        if let Some(end) = self.end(channel) {
            live.unwatch(end.watch);
        }
    }

    /// For a QEMU that has been stopped.
    pub fn unwatch_all(&self, live: &mut Live) {
        self.ends.iter().for_each(|end| live.unwatch(end.watch));
    }

    /// Returns how much was taken.
    pub fn send(&self, channel: Stream, bytes: &[u8]) -> usize {
        let Some(End { writer: Some(writer), .. }) = self.end(channel) else { return 0 };
        let Ok(sent) = rustix::io::write(writer, bytes) else { return 0 };
        if let Some(bell) = &self.bell {
            bell.ring();
        }
        sent
    }

    /// Sends the agent a command.
    pub fn tell(&mut self, command: &GuestCommand) {
        self.unsent.extend(format!("{command}\n").bytes());
        self.flush();
    }

    /// Lets a guest go on that has been restored.
    pub fn resume(&self) {
        self.send(Stream::Monitor, b"{\"execute\":\"cont\"}\n");
    }

    /// Sends the agent what had found no room.
    pub fn flush(&mut self) {
        if !self.unsent.is_empty() {
            let sent = self.send(Stream::Agent, &self.unsent);
            self.unsent.drain(..sent);
        }
    }

    /// Sends every processor a non-maskable interrupt.
    pub fn inject_nmi(&self) {
        match &self.bell {
            Some(bell) => bell.inject_nmi(),
            None => _ = self.send(Stream::Monitor, b"{\"execute\":\"inject-nmi\"}\n"),
        }
    }

    /// In lock-step, gives an idle guest a turn.
    pub fn wake(&self) {
        self.bell.iter().for_each(|bell| bell.ring());
    }

    /// What has come on a channel, and the lines that this finishes. `None` at its end.
    pub fn receive(&mut self, channel: Stream) -> Option<(Vec<u8>, Vec<String>)> {
        let end = self.ends.iter_mut().find(|end| end.channel == channel)?;
        let mut bytes = Vec::with_capacity(READ_SIZE);
        match rustix::io::read(&end.reader, rustix::buffer::spare_capacity(&mut bytes)) {
            Ok(1..) | Err(Errno::AGAIN | Errno::INTR) => {}
            _ => return None,
        }
        let mut lines = Vec::new();
        for &byte in &bytes {
            if byte == b'\n' {
                lines.push(String::from_utf8_lossy(&end.partial).trim_end_matches('\r').to_owned());
                end.partial.clear();
            } else if end.partial.len() < MAX_LINE || channel == Stream::Monitor {
                end.partial.push(byte);
            }
        }
        Some((bytes, lines))
    }

    /// Ends the process, and says how it ended. A stuck task would block a guest's own power-off.
    pub fn stop(&mut self) -> std::io::Result<ExitStatus> {
        let _ = self.child.kill();
        self.child.wait()
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        let _ = self.stop();
    }
}

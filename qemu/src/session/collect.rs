//! Brings the files of a guest's `collect` into the run's folder.

use super::guest::Life;
use super::{AGENT_PATIENCE, Ending, Phase, Session, file_name};
use crate::collected;
use setup::agent::Stage;
use std::io::{self, Cursor, Read};

/// What the name of a guest's folder ends with.
pub const COLLECTED: &str = "files";

/// What a guest sends through its window, a piece at a time. The world runs on meanwhile.
struct Pieces<'a> {
    session: &'a mut Session,
    index: usize,
    piece: Cursor<Vec<u8>>,
    has_ended: bool,
}

impl Pieces<'_> {
    fn await_guest(&mut self, done: impl Fn(&super::Guest) -> bool) -> io::Result<()> {
        let index = self.index;
        let ending = self.session.wait(AGENT_PATIENCE, |session| done(&session.guests[index]));
        match ending.map_err(|error| io::Error::other(error.to_string()))? {
            Ending::Finished => Ok(()),
            Ending::TimedOut => Err(io::Error::other("the guest does not send them")),
            Ending::Interrupted => Err(io::Error::other("the run was interrupted")),
            Ending::Broken(why) => Err(io::Error::other(why.text)),
        }
    }

    fn next_piece(&mut self) -> io::Result<Vec<u8>> {
        self.await_guest(|guest| guest.given.is_some())?;
        let guest = &mut self.session.guests[self.index];
        let (Some(len @ 1..), Some(window)) = (guest.given.take(), &guest.window) else {
            return Ok(Vec::new());
        };
        let piece = window.read(&guest.machine.ram, len)?;
        guest.machine.tell("next");
        Ok(piece)
    }
}

impl Read for Pieces<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if !self.has_ended && self.piece.position() == self.piece.get_ref().len() as u64 {
            self.piece = Cursor::new(self.next_piece()?);
            self.has_ended = self.piece.get_ref().is_empty();
        }
        self.piece.read(into)
    }
}

impl Session {
    /// Collects from every guest that still runs, however the run has ended.
    pub fn collect(&mut self) {
        if self.guests.iter().all(|guest| guest.spec.collect.is_empty()) {
            return;
        }
        self.phase = Phase::Aftermath;
        let broken = self.broken.take();
        for guest in self.guests.iter().filter(|guest| guest.life == Life::Stopped) {
            self.live.go_on_without(guest.spec.node);
            // One that a fault has stopped has sent its files before.
            if !guest.spec.collect.is_empty() && !guest.parcels.is_held {
                self.nodes[guest.spec.node].uncollected.push("all: the guest has stopped".into());
            }
        }
        for index in 0..self.guests.len() {
            if self.guests[index].life == Life::Running {
                self.collect_from(index);
            }
        }
        self.broken = broken.or(self.broken.take());
    }

    pub(super) fn collect_from(&mut self, index: usize) {
        let guest = &mut self.guests[index];
        let Some(folder) = self.folder.as_ref().filter(|_| !guest.spec.collect.is_empty()) else {
            return;
        };
        let (node, mut allowance) = (guest.spec.node, guest.allowance);
        let folder = folder.join(file_name(&guest.spec.name, COLLECTED));
        // It has been asked before, and has crashed since.
        if std::mem::replace(&mut guest.parcels.is_held, true) {
            return;
        }
        if guest.stage != Some(Stage::Ready) {
            return self.nodes[node].uncollected.push("all: the guest was not up".into());
        }
        // What an earlier boot lacked is of no account.
        self.nodes[node].complaints.clear();
        let mut pieces =
            Pieces { session: self, index, piece: Cursor::default(), has_ended: false };
        let problems = match pieces.await_guest(|guest| !guest.parcels.is_in_window) {
            Ok(()) => {
                pieces.session.guests[index].machine.tell("collect");
                collected::unpack(pieces, &folder, &mut allowance)
            }
            Err(error) => vec![format!("all: {error}")],
        };
        self.guests[index].allowance = allowance;
        self.nodes[node].uncollected.extend(problems);
    }
}

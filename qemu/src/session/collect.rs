//! Brings the files of a guest's `collect` into the run's folder.

use super::guest::{GuestId, Life};
use super::{AGENT_PATIENCE, Ending, Period, Session, file_name};
use crate::collected;
use setup::agent::{GuestCommand, Stage};
use std::io::{self, Cursor, Read};

/// What the name of a guest's folder ends with.
pub const COLLECTED: &str = "files";

/// What a guest sends through its shared buffer, a piece at a time. The world runs on meanwhile.
struct Pieces<'a> {
    session: &'a mut Session,
    id: GuestId,
    piece: Cursor<Vec<u8>>,
    has_ended: bool,
}

impl Pieces<'_> {
    fn await_guest(&mut self, done: impl Fn(&super::Guest) -> bool) -> io::Result<()> {
        let id = self.id;
        let ending = self.session.wait(AGENT_PATIENCE, |session| done(&session.guests[id]));
        match ending.map_err(|error| io::Error::other(error.to_string()))? {
            Ending::Finished => Ok(()),
            Ending::TimedOut => Err(io::Error::other("the guest does not send them")),
            Ending::Interrupted => Err(io::Error::other("the run was interrupted")),
            Ending::Broken(why) => Err(io::Error::other(why.text)),
        }
    }

    fn next_piece(&mut self) -> io::Result<Vec<u8>> {
        self.await_guest(|guest| guest.given.is_some())?;
        let guest = &mut self.session.guests[self.id];
        let (Some(len @ 1..), Some(buffer)) = (guest.given.take(), &guest.buffer) else {
            return Ok(Vec::new());
        };
        let piece = buffer.read(&guest.machine.ram, len)?;
        guest.tell(GuestCommand::Next);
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

/// Collects from every guest that still runs, however the run has ended.
pub fn collect(session: &mut Session) {
    if session.guests.iter().all(|guest| guest.spec.collect.is_empty()) {
        return;
    }
    session.period = Period::Aftermath;
    let broken = session.broken.take();
    for guest in session.guests.iter().filter(|guest| guest.life == Life::Stopped) {
        guest.spec.nodes().for_each(|node| session.live.go_on_without(node));
        // One that a fault has stopped has sent its files before.
        if !guest.spec.collect.is_empty() && !guest.module_archives.is_held {
            session.nodes[guest.spec.node()].uncollected.push("all: the guest has stopped".into());
        }
    }
    for id in session.ids() {
        if session.guests[id].life == Life::Running {
            collect_from(session, id);
        }
    }
    session.broken = broken.or(session.broken.take());
}

pub(super) fn collect_from(session: &mut Session, id: GuestId) {
    let guest = &mut session.guests[id];
    let Some(folder) = session.nodes.folder.as_ref().filter(|_| !guest.spec.collect.is_empty())
    else {
        return;
    };
    let (node, mut allowance) = (guest.spec.node(), guest.allowance);
    let folder = folder.join(file_name(&guest.spec.name, COLLECTED));
    // It has been asked before, and has crashed since.
    if std::mem::replace(&mut guest.module_archives.is_held, true) {
        return;
    }
    if guest.stage != Some(Stage::Ready) {
        return session.nodes[node].uncollected.push("all: the guest was not up".into());
    }
    // What an earlier boot lacked is of no account.
    session.nodes[node].complaints.clear();
    let mut pieces = Pieces { session, id, piece: Cursor::default(), has_ended: false };
    let problems = match pieces.await_guest(|guest| !guest.module_archives.is_in_buffer) {
        Ok(()) => {
            pieces.session.guests[id].tell(GuestCommand::Collect);
            collected::unpack(pieces, &folder, &mut allowance)
        }
        Err(error) => vec![format!("all: {error}")],
    };
    session.guests[id].allowance = allowance;
    session.nodes[node].uncollected.extend(problems);
}

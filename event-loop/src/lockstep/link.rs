//! The socket to a guest's plugin.

use error::{Context, Result};
use plugin::protocol::{Packet, Report};
use rustix::net::SendFlags;
use std::io::{ErrorKind, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

/// How often a wait looks whether it should give up.
pub(super) const GLANCE: Duration = Duration::from_millis(100);

pub(super) struct Link(UnixStream);

impl AsFd for Link {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Link {
    pub fn new(socket: UnixStream) -> Result<Link> {
        // A read that has a time-out is also ended by a signal.
        socket.set_read_timeout(Some(GLANCE)).machine("use the plugin's socket")?;
        Ok(Link(socket))
    }

    /// That QEMU has gone shows at the next read.
    pub fn send(&self, message: Packet) {
        let _ = rustix::net::send(&self.0, &message, SendFlags::NOSIGNAL);
    }

    /// `None` if QEMU has gone, or on giving up.
    pub fn receive(&self, give_up: impl FnMut() -> bool) -> Option<Report> {
        read(&self.0, give_up).map(|message| Report::decode(&message))
    }
}

/// Waits for a message that is sent in one piece, on a socket whose time-out is [`GLANCE`].
pub(super) fn read<const SIZE: usize>(
    mut socket: &UnixStream,
    mut give_up: impl FnMut() -> bool,
) -> Option<[u8; SIZE]> {
    let mut message = [0; SIZE];
    while !give_up() {
        match socket.read(&mut message) {
            Ok(len) if len == SIZE => return Some(message),
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            _ => break,
        }
    }
    None
}

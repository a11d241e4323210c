//! A port for a guest in lock-step: a frame a datagram, with no thread in between.

use crate::ports::Cable;
use error::{Context, Result};
use firmware::net::Frame;
use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixDatagram;

/// That wait for room in the socket.
const MAX_FRAMES: usize = 4096;
/// How much fits decides when frames cross, so it must not be the host's own default.
const SOCKET_BUFFER: usize = 200 << 10;

/// Our end of the socket pair.
pub struct Datagrams {
    socket: UnixDatagram,
    unsent: VecDeque<Vec<u8>>,
}

impl Datagrams {
    /// The cable, and the socket for QEMU's `-netdev dgram`.
    pub fn pair() -> Result<(Datagrams, OwnedFd)> {
        let make = || -> std::io::Result<_> {
            let (ours, theirs) = UnixDatagram::pair()?;
            for socket in [&ours, &theirs] {
                socket.set_nonblocking(true)?;
                rustix::net::sockopt::set_socket_send_buffer_size(socket, SOCKET_BUFFER)?;
            }
            Ok((Datagrams { socket: ours, unsent: VecDeque::new() }, theirs.into()))
        };
        make().machine("make a socket")
    }
}

impl Cable for Datagrams {
    fn descriptor(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }

    /// The guest stands still meanwhile, so this ends.
    fn receive(&mut self) -> std::result::Result<Vec<Vec<u8>>, String> {
        let mut frames = Vec::new();
        let mut buffer = [0; Frame::MAX_SIZE];
        while let Ok(len) = self.socket.recv(&mut buffer) {
            frames.push(buffer[..len].to_vec());
        }
        Ok(frames)
    }

    fn send(&mut self, frame: &Frame) {
        if self.unsent.len() < MAX_FRAMES {
            self.unsent.push_back(frame.parts().concat());
        }
    }

    fn flush(&mut self) -> bool {
        let before = self.unsent.len();
        while self.unsent.pop_front_if(|frame| self.socket.send(frame).is_ok()).is_some() {}
        self.unsent.len() < before
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_that_find_no_room_wait_in_order_up_to_a_bound() {
        let (mut cable, theirs) = Datagrams::pair().unwrap();
        let theirs = UnixDatagram::from(theirs);
        for number in 0..5000u16 {
            cable.send(&number.to_be_bytes().repeat(700).into());
        }
        let mut numbers = Vec::new();
        let mut start = [0; 2];
        while cable.flush() {
            while theirs.recv(&mut start).is_ok() {
                numbers.push(u16::from_be_bytes(start));
            }
        }
        assert_eq!(numbers, Vec::from_iter(0..4096));
    }
}

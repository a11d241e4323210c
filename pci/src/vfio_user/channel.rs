//! Cuts a socket's stream into messages, each with the descriptors that came with it.

use super::protocol::Header;
use super::{Closed, MAX_DESCRIPTORS, MAX_TRANSFER};
use rustix::io::Errno;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendFlags};
use std::collections::VecDeque;
use std::io::IoSliceMut;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;
use zerocopy::FromBytes;

const MAX_MESSAGE: usize = MAX_TRANSFER + 4096;
/// A client that does not read its replies must not stop the other cards for long.
const SEND_PATIENCE: Duration = Duration::from_secs(1);

pub struct Incoming {
    pub header: Header,
    pub body: Vec<u8>,
    pub descriptors: Vec<OwnedFd>,
}

pub struct Channel {
    socket: UnixStream,
    buffer: Box<[u8]>,
    /// The part of the buffer that is received and not taken.
    start: usize,
    end: usize,
    /// The kernel ends a read behind data that has descriptors, so each goes by that read's end.
    descriptors: VecDeque<(usize, OwnedFd)>,
}

impl Channel {
    pub fn new(socket: UnixStream) -> std::io::Result<Channel> {
        socket.set_nonblocking(false)?;
        socket.set_write_timeout(Some(SEND_PATIENCE))?;
        Ok(Channel {
            socket,
            buffer: vec![0; 2 * MAX_MESSAGE].into(),
            start: 0,
            end: 0,
            descriptors: VecDeque::new(),
        })
    }

    /// Reads once, without waiting. Take all whole messages before the next call.
    pub fn fill(&mut self) -> Result<(), Closed> {
        self.buffer.copy_within(self.start..self.end, 0);
        self.descriptors.iter_mut().for_each(|entry| entry.0 -= self.start);
        self.end -= self.start;
        self.start = 0;
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let data = &mut [IoSliceMut::new(&mut self.buffer[self.end..])];
        match rustix::net::recvmsg(
            &self.socket,
            data,
            &mut control,
            RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC,
        ) {
            Ok(received) if received.bytes > 0 => self.end += received.bytes,
            Ok(_) | Err(Errno::CONNRESET) => return Err(Closed::ByClient),
            Err(Errno::AGAIN | Errno::INTR) => return Ok(()),
            Err(error) => return Err(Closed::Broken(format!("cannot read from it: {error}"))),
        }
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(descriptors) = message {
                self.descriptors.extend(descriptors.map(|descriptor| (self.end, descriptor)));
            }
        }
        if self.descriptors.len() > 2 * MAX_DESCRIPTORS {
            return Err(Closed::Broken(format!(
                "it sent more than {MAX_DESCRIPTORS} descriptors with a message"
            )));
        }
        Ok(())
    }

    pub fn take(&mut self) -> Result<Option<Incoming>, Closed> {
        let bytes = &self.buffer[self.start..self.end];
        let Ok((header, _)) = Header::read_from_prefix(bytes) else { return Ok(None) };
        let size = header.size as usize;
        if !(size_of::<Header>()..=MAX_MESSAGE).contains(&size) {
            return Err(Closed::Broken(format!("it sent a message whose size is given as {size}")));
        }
        let Some(body) = bytes.get(size_of::<Header>()..size).map(<[u8]>::to_vec) else {
            return Ok(None);
        };
        self.start += size;
        let own =
            std::iter::from_fn(|| self.descriptors.pop_front_if(|entry| entry.0 <= self.start));
        Ok(Some(Incoming { header, body, descriptors: own.map(|entry| entry.1).collect() }))
    }

    pub fn send(&mut self, mut bytes: &[u8]) -> Result<(), Closed> {
        while !bytes.is_empty() {
            match rustix::net::send(&self.socket, bytes, SendFlags::NOSIGNAL) {
                Ok(sent) => bytes = &bytes[sent..],
                Err(Errno::INTR) => {}
                Err(Errno::PIPE | Errno::CONNRESET) => return Err(Closed::ByClient),
                Err(error) => {
                    return Err(Closed::Broken(format!("it does not read its replies: {error}")));
                }
            }
        }
        Ok(())
    }
}

impl Drop for Channel {
    /// QEMU can abort if the socket is closed with data unread.
    fn drop(&mut self) {
        let _ = self.socket.shutdown(std::net::Shutdown::Both);
        while rustix::net::recv(&self.socket, &mut self.buffer[..], RecvFlags::DONTWAIT)
            .is_ok_and(|(len, _)| len > 0)
        {}
    }
}

//! A server and its client's end of the socket, in one thread. The numbers are the specification's.

use rnicsim_pci::vfio_user::{Closed, Request, Server};
use rnicsim_pci::{Bar, Function};
use rustix::event::EventfdFlags;
use rustix::fs::MemfdFlags;
use rustix::io::Errno;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};
use std::fs::File;
use std::io::{IoSlice, Read};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

const BARS: &[Bar] = &[Bar { index: 0, size: 0x4000, wide: true }];
pub const FUNCTION: Function =
    Function::new(0x1234, 0x5678, BARS).express().intx().msix(4, 0, 0x1000);

pub const VERSION: u16 = 1;
pub const DMA_MAP: u16 = 2;
pub const DMA_UNMAP: u16 = 3;
pub const GET_INFO: u16 = 4;
pub const GET_REGION_INFO: u16 = 5;
pub const GET_IRQ_INFO: u16 = 7;
pub const SET_IRQS: u16 = 8;
pub const REGION_READ: u16 = 9;
pub const REGION_WRITE: u16 = 10;
pub const RESET: u16 = 13;
pub const NO_REPLY: u32 = 0x10;
const REPLY: u32 = 1;
const ERROR: u32 = 0x20;
const ID: u16 = 0x4321;

pub fn words(values: &[u32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_ne_bytes()).collect()
}

pub fn longs(values: &[u64]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_ne_bytes()).collect()
}

pub fn header(command: u16, size: u32, flags: u32) -> Vec<u8> {
    [&ID.to_ne_bytes()[..], &command.to_ne_bytes(), &words(&[size, flags, 0])].concat()
}

pub fn message(command: u16, flags: u32, body: &[u8]) -> Vec<u8> {
    [&header(command, 16 + body.len() as u32, flags), body].concat()
}

pub fn access(region: u32, offset: u64, count: u32, data: &[u8]) -> Vec<u8> {
    [longs(&[offset]), words(&[region, count]), data.to_vec()].concat()
}

pub fn memory(len: u64, sealable: bool) -> File {
    let flags = if sealable { MemfdFlags::ALLOW_SEALING } else { MemfdFlags::empty() };
    let file = File::from(rustix::fs::memfd_create("guest", flags).unwrap());
    file.set_len(len).unwrap();
    file
}

pub fn eventfd() -> OwnedFd {
    rustix::event::eventfd(0, EventfdFlags::NONBLOCK).unwrap()
}

/// How often an eventfd was signalled since the last look.
pub fn signals(eventfd: &OwnedFd) -> u64 {
    let mut count = [0; 8];
    rustix::io::read(eventfd, &mut count).map_or(0, |_| u64::from_ne_bytes(count))
}

/// Reads once and answers all that is whole. Each byte of the device reads 0xab.
pub fn serve(server: &mut Server, requests: &mut Vec<Request>) -> Result<(), Closed> {
    server.fill()?;
    while let Some(request) = server.next_request()? {
        let len = if let Request::Read { len, .. } = request { len } else { 0 };
        requests.push(request);
        server.complete(&vec![0xab; len])?;
    }
    Ok(())
}

pub type Answer = Result<Vec<u8>, Errno>;

pub struct Rig {
    pub server: Server,
    pub socket: UnixStream,
    pub requests: Vec<Request>,
}

impl Rig {
    pub fn fresh() -> Rig {
        Rig::fresh_with(&FUNCTION)
    }

    pub fn fresh_with(function: &'static Function) -> Rig {
        let (ours, socket) = UnixStream::pair().unwrap();
        socket.set_nonblocking(true).unwrap();
        Rig { server: Server::new(ours, function).unwrap(), socket, requests: Vec::new() }
    }

    pub fn new() -> Rig {
        let mut rig = Rig::fresh();
        rig.call(VERSION, &[0; 4], &[]).unwrap();
        rig
    }

    pub fn send(&self, bytes: &[u8], descriptors: &[BorrowedFd]) {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(16))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        assert!(control.push(SendAncillaryMessage::ScmRights(descriptors)));
        let data = [IoSlice::new(bytes)];
        let sent = rustix::net::sendmsg(&self.socket, &data, &mut control, SendFlags::empty());
        assert_eq!(sent, Ok(bytes.len()));
    }

    pub fn serve(&mut self) -> Result<(), Closed> {
        serve(&mut self.server, &mut self.requests)
    }

    pub fn answer(&mut self) -> Option<Answer> {
        let mut header = [0; 16];
        self.socket.read_exact(&mut header).ok()?;
        let [_, size, flags, error] =
            [0, 1, 2, 3].map(|n| u32::from_ne_bytes(header.as_chunks().0[n]));
        assert_eq!((&header[..2], flags & !ERROR), (&ID.to_ne_bytes()[..], REPLY));
        let mut body = vec![0; size as usize - 16];
        self.socket.read_exact(&mut body).unwrap();
        Some(if flags & ERROR == 0 {
            Ok(body)
        } else {
            Err(Errno::from_raw_os_error(error as i32))
        })
    }

    pub fn call(&mut self, command: u16, body: &[u8], descriptors: &[BorrowedFd]) -> Answer {
        self.send(&message(command, 0, body), descriptors);
        self.serve().unwrap();
        self.answer().expect("an answer")
    }
}

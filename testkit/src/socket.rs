//! A machine whose card is at the other end of a vfio-user socket, as QEMU's is behind an IOMMU.

use crate::bus::{Bus, PAGE, PATIENCE, Ranges};
use crate::lab::enable::{BUS_MASTER, COMMAND, MEMORY_SPACE};
use firmware::time::Time;
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};
use std::fs::File;
use std::io::{IoSlice, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::time::Instant;

pub const VERSION: u16 = 1;
pub const DMA_MAP: u16 = 2;
pub const DMA_UNMAP: u16 = 3;
pub const SET_IRQS: u16 = 8;
pub const REGION_READ: u16 = 9;
pub const REGION_WRITE: u16 = 10;
pub const NO_REPLY: u32 = 0x10;
const REPLY: u32 = 1;
const HEADER: usize = 16;
const READ_AND_WRITE: u32 = 3;
pub const ATTACH: u32 = 0x24;
pub const UNMASK: u32 = 0x11;
const INTX: u32 = 0;
const CONFIG_SPACE: u32 = 7;
const MEMORY: u64 = 256 << 20;

/// Some words, then some long words.
pub fn fields(words: &[u32], longs: &[u64]) -> Vec<u8> {
    let words = words.iter().flat_map(|word| word.to_ne_bytes());
    words.chain(longs.iter().flat_map(|long| long.to_ne_bytes())).collect()
}

pub fn message(command: u16, flags: u32, body: &[u8]) -> Vec<u8> {
    let rest = fields(&[(HEADER + body.len()) as u32, flags, 0], &[]);
    [&[0, 0], &command.to_ne_bytes()[..], &rest, body].concat()
}

pub fn access(region: u32, offset: u64, len: u32) -> Vec<u8> {
    [fields(&[], &[offset]), fields(&[region, len], &[])].concat()
}

pub fn send(socket: &UnixStream, bytes: &[u8], descriptors: &[BorrowedFd]) {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(32))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    assert!(control.push(SendAncillaryMessage::ScmRights(descriptors)));
    let sent =
        rustix::net::sendmsg(socket, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL);
    assert_eq!(sent, Ok(bytes.len()));
}

pub fn memory_file(len: u64, sealable: bool) -> File {
    use rustix::fs::MemfdFlags;
    let flags = if sealable { MemfdFlags::ALLOW_SEALING } else { MemfdFlags::empty() };
    let file = File::from(rustix::fs::memfd_create("guest", flags | MemfdFlags::CLOEXEC).unwrap());
    file.set_len(len).unwrap();
    file
}

pub fn eventfd() -> OwnedFd {
    rustix::event::eventfd(0, EventfdFlags::NONBLOCK | EventfdFlags::CLOEXEC).unwrap()
}

/// For a card with INTx.
pub struct Socket {
    socket: UnixStream,
    memory: File,
    ranges: Ranges,
    line: OwnedFd,
    masked: bool,
    start: Instant,
}

impl Socket {
    pub fn new(socket: UnixStream) -> Socket {
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let (memory, ranges, line) = (memory_file(MEMORY, true), Ranges::from(PAGE), eventfd());
        let bus = Socket { socket, memory, ranges, line, masked: false, start: Instant::now() };
        bus.call(VERSION, &[0; 4], &[]);
        bus.call(SET_IRQS, &fields(&[20, ATTACH, INTX, 0, 1], &[]), &[bus.line.as_fd()]);
        let mut enable = access(CONFIG_SPACE, COMMAND, 2);
        enable.extend((MEMORY_SPACE | BUS_MASTER).to_le_bytes());
        bus.call(REGION_WRITE, &enable, &[]);
        bus
    }

    fn call(&self, command: u16, body: &[u8], descriptors: &[BorrowedFd]) -> Vec<u8> {
        send(&self.socket, &message(command, 0, body), descriptors);
        let mut header = [0; HEADER];
        (&self.socket).read_exact(&mut header).expect("a reply");
        let [_, size, flags, error] =
            std::array::from_fn(|n| u32::from_ne_bytes(header.as_chunks().0[n]));
        assert_eq!((flags, error), (REPLY, 0), "command {command}");
        let mut reply = vec![0; size as usize - HEADER];
        (&self.socket).read_exact(&mut reply).expect("a whole reply");
        reply
    }

    fn end_interrupt(&mut self) {
        if std::mem::take(&mut self.masked) {
            self.call(SET_IRQS, &fields(&[20, UNMASK, INTX, 0, 1], &[]), &[]);
        }
    }
}

impl Bus for Socket {
    fn read(&mut self, bar: u8, offset: u64, into: &mut [u8]) {
        let request = access(bar.into(), offset, into.len() as u32);
        into.copy_from_slice(&self.call(REGION_READ, &request, &[])[request.len()..]);
    }

    /// Posted, and in the pieces that a processor makes.
    fn write(&mut self, bar: u8, offset: u64, bytes: &[u8]) {
        let piece = |(at, part): (u64, &[u8])| {
            message(
                REGION_WRITE,
                NO_REPLY,
                &[&access(bar.into(), at, part.len() as u32), part].concat(),
            )
        };
        let burst: Vec<u8> = (offset..).step_by(8).zip(bytes.chunks(8)).flat_map(piece).collect();
        send(&self.socket, &burst, &[]);
    }

    fn allocate(&mut self, len: usize) -> u64 {
        let len = (len as u64).max(1).next_multiple_of(PAGE);
        let address = self.ranges.take(len);
        self.poke(address, &vec![0; len as usize]);
        self.call(
            DMA_MAP,
            &fields(&[32, READ_AND_WRITE], &[address, address, len]),
            &[self.memory.as_fd()],
        );
        address
    }

    fn free(&mut self, address: u64) {
        let len = self.ranges.give_back(address);
        self.call(DMA_UNMAP, &fields(&[24, 0], &[address, len]), &[]);
    }

    fn peek(&self, address: u64, into: &mut [u8]) {
        self.memory.read_exact_at(into, address).unwrap();
    }

    fn poke(&mut self, address: u64, bytes: &[u8]) {
        self.memory.write_all_at(bytes, address).unwrap();
    }

    fn take_interrupt(&mut self) -> bool {
        self.end_interrupt();
        self.masked = rustix::io::read(&self.line, &mut [0; 8]).is_ok();
        self.masked
    }

    fn now(&self) -> Time {
        Time::ZERO + self.start.elapsed()
    }

    /// Room in the request queue comes without an interrupt, so the wait is short.
    fn wait(&mut self, until: Time) -> bool {
        self.end_interrupt();
        let moment = Timespec { tv_sec: 0, tv_nsec: 10_000_000 };
        let _ = rustix::event::poll(&mut [PollFd::new(&self.line, PollFlags::IN)], Some(&moment));
        self.now() < until
    }
}

//! A port on one of the host's TAP interfaces.

use crate::ports::Cable;
use error::{Context, Error, Result};
use firmware::net::Frame;
use rustix::ioctl::{Updater, opcode};
use std::fs::File;
use std::io::{ErrorKind, IoSlice, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};

const TUNSETIFF: rustix::ioctl::Opcode = opcode::write::<i32>(b'T', 202);
/// `IFF_TAP | IFF_NO_PI`.
const PLAIN_ETHERNET: u16 = 0x1002;
const NAME_SIZE: usize = 16;
const MAX_FRAME: usize = 65536 + 18;
const BURST: usize = 256;

/// The kernel's `struct ifreq`.
#[repr(C, align(8))]
struct Request {
    name: [u8; NAME_SIZE],
    flags: u16,
    rest: [u8; 22],
}
const _: () = assert!(size_of::<Request>() == 40);

/// An open TAP interface.
pub struct Tap {
    file: File,
    buffer: Box<[u8]>,
}

impl Tap {
    /// Root can make the interface. Anyone else needs one that was made for them.
    #[allow(unsafe_code)]
    pub fn open(name: &str) -> Result<Tap> {
        if !sim::names::is_interface(name) {
            return Err(Error::Input(format!(
                "`{}` cannot name an interface",
                name.escape_debug()
            )));
        }
        let doing = format!(
            "open the TAP interface {name} (`sudo ip tuntap add {name} mode tap user $USER` makes one)"
        );
        let file = File::options().read(true).write(true).open("/dev/net/tun").machine(&doing)?;
        let mut request = Request { name: [0; NAME_SIZE], flags: PLAIN_ETHERNET, rest: [0; 22] };
        request.name[..name.len()].copy_from_slice(name.as_bytes());
        // SAFETY: TUNSETIFF reads and writes one `struct ifreq`, and `Request` has its size and layout.
        unsafe { rustix::ioctl::ioctl(&file, Updater::<TUNSETIFF, Request>::new(&mut request)) }
            .machine(&doing)?;
        rustix::io::ioctl_fionbio(&file, true).machine(&doing)?;
        Ok(Tap { file, buffer: vec![0; MAX_FRAME].into() })
    }
}

impl Cable for Tap {
    fn descriptor(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    fn receive(&mut self) -> std::result::Result<Vec<Vec<u8>>, String> {
        let mut frames = Vec::new();
        while frames.len() < BURST {
            match self.file.read(&mut self.buffer) {
                Ok(len) => frames.push(self.buffer[..len].to_vec()),
                Err(error)
                    if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
                {
                    break;
                }
                Err(error) => return Err(format!("the TAP interface has gone: {error}")),
            }
        }
        Ok(frames)
    }

    fn send(&mut self, frame: &Frame) {
        let _ = self.file.write_vectored(&frame.parts().map(IoSlice::new));
    }
}

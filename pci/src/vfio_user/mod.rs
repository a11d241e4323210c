//! The server side of one vfio-user connection.
//!
//! When the server's descriptor is readable, call [`Server::fill`], then [`Server::next_request`] until it has
//! none. The server answers what is not about the device itself. It offers no mappable region,
//! and never sends a request of its own.

mod channel;
mod dma;
mod interrupts;
mod protocol;

pub use dma::Dma;

use crate::{Function, Interrupt, Space};
use channel::{Channel, Incoming};
use interrupts::Interrupts;
use protocol::*;
use rustix::io::Errno;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use vfio_bindings::bindings::vfio::*;
use zerocopy::{FromBytes, IntoBytes};

const MAX_DESCRIPTORS: usize = 16;
const MAX_TRANSFER: usize = 4096;
/// Refused requests are logged until there have been so many.
const MAX_LOGGED: u64 = 20;

/// Why a connection has ended.
#[derive(Debug, PartialEq, Eq)]
pub enum Closed {
    /// The client has closed it.
    ByClient,
    /// The client broke the protocol, in the way that this says.
    Broken(String),
}

/// What the device must do before [`Server::complete`].
#[derive(Debug, PartialEq, Eq)]
pub enum Request {
    Read { space: Space, offset: u64, len: usize },
    Write { space: Space, offset: u64, bytes: Vec<u8> },
    Reset,
}

enum Outcome {
    Reply(Vec<u8>),
    /// With the start of the reply.
    ForDevice(Request, Vec<u8>),
}

/// Serves one function to one client.
pub struct Server {
    function: &'static Function,
    channel: Channel,
    negotiated: bool,
    open_request: Option<(Header, Vec<u8>)>,
    interrupts: Interrupts,
    /// The client's memory.
    pub dma: Dma,
    /// The most writable memory that the client announced at once without a descriptor.
    pub unshared: u64,
    refused: u64,
}

impl AsFd for Server {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.interrupts.unmasker.as_fd()
    }
}

fn parse<T: FromBytes>(body: &[u8]) -> Result<(T, &[u8]), Errno> {
    T::read_from_prefix(body).map_err(|_| Errno::INVAL)
}

fn space(region: u32) -> Option<Space> {
    match region {
        VFIO_PCI_BAR0_REGION_INDEX..=VFIO_PCI_BAR5_REGION_INDEX => Some(Space::Bar(region as u8)),
        VFIO_PCI_CONFIG_REGION_INDEX => Some(Space::Config),
        _ => None,
    }
}

impl Server {
    /// Waits for the client's first message on `socket`.
    pub fn new(socket: UnixStream, function: &'static Function) -> std::io::Result<Server> {
        Ok(Server {
            function,
            interrupts: Interrupts::new(function, socket.as_fd())?,
            channel: Channel::new(socket)?,
            negotiated: false,
            open_request: None,
            dma: Dma::default(),
            unshared: 0,
            refused: 0,
        })
    }

    /// Reads once what has come, without waiting.
    pub fn fill(&mut self) -> Result<(), Closed> {
        // The write that ends an interrupt's cause is posted. It is sent before KVM asks to unmask,
        // so it must be read after that is seen, and served before it is done.
        self.interrupts.unmasker.look();
        self.channel.fill()
    }

    /// Interrupts the client.
    pub fn signal(&mut self, interrupt: Interrupt) {
        self.interrupts.signal(interrupt);
    }

    /// Whether no interrupt is pending or being served.
    pub fn has_no_interrupt(&self) -> bool {
        self.interrupts.are_at_rest()
    }

    /// The next thing that the device must do, of what [`Server::fill`] has read.
    pub fn next_request(&mut self) -> Result<Option<Request>, Closed> {
        while let Some(message) = self.channel.take()? {
            let header = message.header;
            match self.handle(message) {
                Ok(Outcome::Reply(body)) => self.reply(header, Ok(&body))?,
                Ok(Outcome::ForDevice(request, start)) => {
                    self.open_request = Some((header, start));
                    return Ok(Some(request));
                }
                Err(errno) => {
                    self.refused += 1;
                    if self.refused <= MAX_LOGGED {
                        log::warn!("vfio-user command {} is refused: {errno}", header.command);
                    }
                    self.reply(header, Err(errno))?;
                }
            }
        }
        self.interrupts.unmask_if_asked();
        Ok(None)
    }

    /// Answers the last request. `bytes` is what a read gave.
    pub fn complete(&mut self, bytes: &[u8]) -> Result<(), Closed> {
        let Some((header, mut body)) = self.open_request.take() else { return Ok(()) };
        body.extend_from_slice(bytes);
        self.reply(header, Ok(&body))
    }

    fn reply(&mut self, request: Header, result: Result<&[u8], Errno>) -> Result<(), Closed> {
        if request.flags & (NO_REPLY | TYPE_MASK) != 0 {
            return Ok(());
        }
        let (body, flags, error) = match result {
            Ok(body) => (body, REPLY, 0),
            Err(errno) => (&[][..], REPLY | ERROR, errno.raw_os_error() as u32),
        };
        let header =
            Header { size: (size_of::<Header>() + body.len()) as u32, flags, error, ..request };
        self.channel.send(&[header.as_bytes(), body].concat())
    }

    fn handle(
        &mut self,
        Incoming { header, body, mut descriptors }: Incoming,
    ) -> Result<Outcome, Errno> {
        if header.flags & TYPE_MASK != 0 || self.negotiated == (header.command == VERSION) {
            return Err(Errno::INVAL);
        }
        let reply = match header.command {
            VERSION => self.version(parse(&body)?.0)?,
            DMA_MAP => {
                let map: DmaMap = parse(&body)?.0;
                match descriptors.pop() {
                    Some(file) => {
                        self.dma.map(map.address, map.size, map.flags, file.into(), map.offset)?
                    }
                    // ROM comes like this too, and is no error.
                    None if map.flags & VFIO_DMA_MAP_FLAG_WRITE != 0 => {
                        self.unshared = self.unshared.max(map.size)
                    }
                    None => {}
                }
                Vec::new()
            }
            DMA_UNMAP => {
                let unmap: DmaUnmap = parse(&body)?.0;
                let all = unmap.flags & VFIO_DMA_UNMAP_FLAG_ALL != 0;
                self.dma.unmap(unmap.address, if all { u64::MAX } else { unmap.size });
                unmap.as_bytes().to_vec()
            }
            DEVICE_GET_INFO => {
                let flags = VFIO_DEVICE_FLAGS_PCI | VFIO_DEVICE_FLAGS_RESET;
                let argsz = size_of::<DeviceInfo>() as u32;
                DeviceInfo { argsz, flags, regions: VFIO_PCI_NUM_REGIONS, irqs: VFIO_PCI_NUM_IRQS }
                    .as_bytes()
                    .to_vec()
            }
            DEVICE_GET_REGION_INFO => self.region_info(parse(&body)?.0)?.as_bytes().to_vec(),
            DEVICE_GET_IRQ_INFO => self.irq_info(parse(&body)?.0)?.as_bytes().to_vec(),
            DEVICE_SET_IRQS => {
                self.interrupts.configure(parse(&body)?.0, descriptors).map(|()| Vec::new())?
            }
            REGION_READ | REGION_WRITE => return self.access(header.command, &body),
            DEVICE_RESET => {
                self.interrupts.reset();
                return Ok(Outcome::ForDevice(Request::Reset, Vec::new()));
            }
            _ => return Err(Errno::NOTSUP),
        };
        Ok(Outcome::Reply(reply))
    }

    /// QEMU reads this reply into the buffer of its request, so it must stay short.
    fn version(&mut self, theirs: Version) -> Result<Vec<u8>, Errno> {
        if theirs.major != 0 {
            return Err(Errno::NOTSUP);
        }
        self.negotiated = true;
        let limits =
            format!(r#""max_msg_fds":{MAX_DESCRIPTORS},"max_data_xfer_size":{MAX_TRANSFER}"#);
        let json = format!("{{\"capabilities\":{{{limits}}}}}\0");
        Ok([Version { major: 0, minor: 0 }.as_bytes(), json.as_bytes()].concat())
    }

    fn region_info(&self, RegionInfo { index, .. }: RegionInfo) -> Result<RegionInfo, Errno> {
        let size = space(index).map_or(0, |space| self.function.size(space));
        let flags =
            if size > 0 { VFIO_REGION_INFO_FLAG_READ | VFIO_REGION_INFO_FLAG_WRITE } else { 0 };
        let info = RegionInfo {
            argsz: size_of::<RegionInfo>() as u32,
            flags,
            index,
            size,
            ..RegionInfo::default()
        };
        if index < VFIO_PCI_NUM_REGIONS { Ok(info) } else { Err(Errno::INVAL) }
    }

    fn irq_info(&mut self, IrqInfo { index, .. }: IrqInfo) -> Result<IrqInfo, Errno> {
        let masking = if index == VFIO_PCI_INTX_IRQ_INDEX {
            VFIO_IRQ_INFO_MASKABLE | VFIO_IRQ_INFO_AUTOMASKED
        } else {
            0
        };
        let count = self.interrupts.lines(index) as u32;
        let info = IrqInfo {
            argsz: size_of::<IrqInfo>() as u32,
            flags: VFIO_IRQ_INFO_EVENTFD | masking,
            index,
            count,
        };
        if index < VFIO_PCI_NUM_IRQS { Ok(info) } else { Err(Errno::INVAL) }
    }

    fn access(&self, command: u16, body: &[u8]) -> Result<Outcome, Errno> {
        let (access, bytes): (RegionAccess, _) = parse(body)?;
        let (offset, len) = (access.offset, access.count as usize);
        let fits =
            |space: &Space| len <= MAX_TRANSFER && self.function.contains(*space, offset, len);
        let space = space(access.region).filter(fits).ok_or(Errno::INVAL)?;
        let request = match command {
            REGION_READ => Request::Read { space, offset, len },
            _ => Request::Write {
                space,
                offset,
                bytes: bytes.get(..len).ok_or(Errno::INVAL)?.to_vec(),
            },
        };
        Ok(Outcome::ForDevice(request, access.as_bytes().to_vec()))
    }
}

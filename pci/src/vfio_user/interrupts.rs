//! INTx, MSI and MSI-X, delivered through the client's eventfds.

use super::protocol::SetIrqs;
use crate::{Function, Interrupt};
use rustix::event::epoll;
use rustix::io::Errno;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use vfio_bindings::bindings::vfio::*;

#[derive(Default)]
struct Line {
    is_intx: bool,
    eventfd: Option<OwnedFd>,
    /// A message that had no eventfd to go to, or the level of INTx.
    pending: bool,
    masked: bool,
}

impl Line {
    /// INTx masks itself, and so is signalled again on unmasking if the level is still high.
    fn deliver(&mut self) {
        if let Some(eventfd) = &self.eventfd
            && self.pending
            && !self.masked
        {
            let _ = rustix::io::write(eventfd, &1u64.to_ne_bytes());
            if self.is_intx {
                self.masked = true;
            } else {
                self.pending = false;
            }
        }
    }

    /// The level of INTx is the device's, and stays.
    fn disable(&mut self) {
        self.eventfd = None;
        self.masked = false;
        self.pending &= self.is_intx;
    }
}

/// The eventfd by which KVM unmasks INTx when the guest has ended an interrupt.
pub struct Unmasker {
    /// Readable when the socket is, or the eventfd.
    poller: OwnedFd,
    eventfd: Option<OwnedFd>,
    fired: bool,
}

impl Unmasker {
    fn new(socket: BorrowedFd) -> Result<Unmasker, Errno> {
        let poller = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        epoll::add(&poller, socket, epoll::EventData::new_u64(0), epoll::EventFlags::IN)?;
        Ok(Unmasker { poller, eventfd: None, fired: false })
    }

    fn watch(&mut self, eventfd: Option<OwnedFd>) -> Result<(), Errno> {
        self.forget();
        if let Some(eventfd) = eventfd {
            rustix::io::ioctl_fionbio(&eventfd, true)?;
            epoll::add(
                &self.poller,
                &eventfd,
                epoll::EventData::new_u64(0),
                epoll::EventFlags::IN,
            )?;
            self.eventfd = Some(eventfd);
        }
        Ok(())
    }

    /// Closing the eventfd would not end the watch, as the client has it open too.
    fn forget(&mut self) {
        if let Some(eventfd) = self.eventfd.take() {
            let _ = epoll::delete(&self.poller, eventfd);
        }
    }

    /// Notes whether the eventfd has fired, for [`Interrupts::unmask_if_asked`].
    pub fn look(&mut self) {
        let Some(eventfd) = &self.eventfd else { return };
        match rustix::io::read(eventfd, &mut [0; 8]) {
            Ok(8) => self.fired = true,
            Err(Errno::AGAIN | Errno::INTR) => {}
            // It is no eventfd, and would stay readable for ever.
            _ => self.forget(),
        }
    }
}

impl AsFd for Unmasker {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.poller.as_fd()
    }
}

pub struct Interrupts {
    intx: Vec<Line>,
    msi: Vec<Line>,
    msix: Vec<Line>,
    pub unmasker: Unmasker,
}

impl Interrupts {
    pub fn new(function: &Function, socket: BorrowedFd) -> Result<Interrupts, Errno> {
        let lines =
            |count: u16, is_intx| (0..count).map(|_| Line { is_intx, ..Line::default() }).collect();
        Ok(Interrupts {
            intx: lines(function.intx.into(), true),
            msi: lines(function.msi.into(), false),
            msix: lines(function.msix.map_or(0, |msix| msix.vectors), false),
            unmasker: Unmasker::new(socket)?,
        })
    }

    pub fn lines(&mut self, index: u32) -> usize {
        self.of(index).len()
    }

    fn of(&mut self, index: u32) -> &mut [Line] {
        match index {
            VFIO_PCI_INTX_IRQ_INDEX => &mut self.intx,
            VFIO_PCI_MSI_IRQ_INDEX => &mut self.msi,
            VFIO_PCI_MSIX_IRQ_INDEX => &mut self.msix,
            _ => &mut [],
        }
    }

    pub fn signal(&mut self, interrupt: Interrupt) {
        let (line, level) = match interrupt {
            Interrupt::Msix(vector) => (self.msix.get_mut(usize::from(vector)), true),
            Interrupt::Msi => (self.msi.first_mut(), true),
            Interrupt::Intx(level) => (self.intx.first_mut(), level),
        };
        if let Some(line) = line {
            line.pending = level;
            line.deliver();
        }
    }

    /// Whether none waits to be signalled, and the client has ended the last INTx.
    pub fn are_at_rest(&self) -> bool {
        let mut all = self.intx.iter().chain(&self.msi).chain(&self.msix);
        !all.any(|line| line.pending || line.is_intx && line.masked)
    }

    pub fn unmask_if_asked(&mut self) {
        if std::mem::take(&mut self.unmasker.fired)
            && let Some(line) = self.intx.first_mut()
        {
            line.masked = false;
            line.deliver();
        }
    }

    pub fn reset(&mut self) {
        for line in self.intx.iter_mut().chain(&mut self.msi).chain(&mut self.msix) {
            line.pending = false;
            line.masked = false;
        }
    }

    pub fn configure(&mut self, request: SetIrqs, descriptors: Vec<OwnedFd>) -> Result<(), Errno> {
        let is_intx = request.index == VFIO_PCI_INTX_IRQ_INDEX;
        let data = request.flags & VFIO_IRQ_SET_DATA_TYPE_MASK;
        let action = request.flags & VFIO_IRQ_SET_ACTION_TYPE_MASK;
        if (data, action) == (VFIO_IRQ_SET_DATA_NONE, VFIO_IRQ_SET_ACTION_TRIGGER)
            && request.count == 0
        {
            self.of(request.index).iter_mut().for_each(Line::disable);
            if is_intx {
                self.unmasker.forget();
            }
            return Ok(());
        }
        let range = request.start as usize..request.start as usize + request.count as usize;
        let lines = self.of(request.index).get_mut(range).ok_or(Errno::INVAL)?;
        let mut descriptors = descriptors.into_iter();
        if (data, action) == (VFIO_IRQ_SET_DATA_EVENTFD, VFIO_IRQ_SET_ACTION_UNMASK) && is_intx {
            return self.unmasker.watch(descriptors.next());
        }
        for line in lines {
            match (data, action) {
                (VFIO_IRQ_SET_DATA_EVENTFD, VFIO_IRQ_SET_ACTION_TRIGGER) => {
                    line.eventfd =
                        descriptors.next().filter(|fd| rustix::io::ioctl_fionbio(fd, true).is_ok());
                }
                (VFIO_IRQ_SET_DATA_NONE, VFIO_IRQ_SET_ACTION_MASK) => line.masked = true,
                (VFIO_IRQ_SET_DATA_NONE, VFIO_IRQ_SET_ACTION_UNMASK) => line.masked = false,
                _ => return Err(Errno::NOTSUP),
            }
            line.deliver();
        }
        Ok(())
    }
}

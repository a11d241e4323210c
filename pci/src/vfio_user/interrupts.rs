//! INTx, MSI and MSI-X, delivered through the client's eventfds.

use super::protocol::SetIrqs;
use crate::{Function, Interrupt};
use rustix::io::Errno;
use std::os::fd::OwnedFd;
use vfio_bindings::bindings::vfio::*;

#[derive(Default)]
struct Line {
    eventfd: Option<OwnedFd>,
    /// A message that had no eventfd to go to, or the level of INTx.
    pending: bool,
    masked: bool,
}

pub struct Interrupts {
    intx: Vec<Line>,
    msi: Vec<Line>,
    msix: Vec<Line>,
}

impl Interrupts {
    pub fn new(function: &Function) -> Interrupts {
        let lines = |count: u16| (0..count).map(|_| Line::default()).collect();
        Interrupts {
            intx: lines(function.intx.into()),
            msi: lines(function.msi.into()),
            msix: lines(function.msix.map_or(0, |msix| msix.vectors)),
        }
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
        let (line, level, is_intx) = match interrupt {
            Interrupt::Msix(vector) => (self.msix.get_mut(usize::from(vector)), true, false),
            Interrupt::Msi => (self.msi.first_mut(), true, false),
            Interrupt::Intx(level) => (self.intx.first_mut(), level, true),
        };
        if let Some(line) = line {
            line.pending = level;
            line.deliver(is_intx);
        }
    }

    pub fn reset(&mut self) {
        for line in self.intx.iter_mut().chain(&mut self.msi).chain(&mut self.msix) {
            (line.pending, line.masked) = (false, false);
        }
    }

    pub fn configure(&mut self, request: SetIrqs, descriptors: Vec<OwnedFd>) -> Result<(), Errno> {
        let is_intx = request.index == VFIO_PCI_INTX_IRQ_INDEX;
        let (data, action) = (
            request.flags & VFIO_IRQ_SET_DATA_TYPE_MASK,
            request.flags & VFIO_IRQ_SET_ACTION_TYPE_MASK,
        );
        let all = self.of(request.index);
        if (data, action, request.count) == (VFIO_IRQ_SET_DATA_NONE, VFIO_IRQ_SET_ACTION_TRIGGER, 0)
        {
            all.iter_mut().for_each(|line| {
                *line = Line { pending: is_intx && line.pending, ..Line::default() }
            });
            return Ok(());
        }
        let start = request.start as usize;
        let mut descriptors = descriptors.into_iter();
        for line in all.get_mut(start..start + request.count as usize).ok_or(Errno::INVAL)? {
            match (data, action) {
                (VFIO_IRQ_SET_DATA_EVENTFD, VFIO_IRQ_SET_ACTION_TRIGGER) => {
                    line.eventfd =
                        descriptors.next().filter(|fd| rustix::io::ioctl_fionbio(fd, true).is_ok());
                }
                (VFIO_IRQ_SET_DATA_NONE, VFIO_IRQ_SET_ACTION_MASK) => line.masked = true,
                (VFIO_IRQ_SET_DATA_NONE, VFIO_IRQ_SET_ACTION_UNMASK) => line.masked = false,
                _ => return Err(Errno::NOTSUP),
            }
            line.deliver(is_intx);
        }
        Ok(())
    }
}

impl Line {
    /// INTx masks itself, and so is signalled again on unmasking if the level is still high.
    fn deliver(&mut self, is_intx: bool) {
        if let Some(eventfd) = self.eventfd.as_ref().filter(|_| self.pending && !self.masked) {
            let _ = rustix::io::write(eventfd, &1u64.to_ne_bytes());
            (self.pending, self.masked) = (is_intx, is_intx);
        }
    }
}

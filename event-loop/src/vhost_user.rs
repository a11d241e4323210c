//! A port for an ordinary VM: the back end of a `virtio-net` device, over vhost-user.
//!
//! `vhost-user-backend` runs its own threads. They meet the world at two bounded queues of frames.

use crate::ports::Cable;
use crate::socket::DeviceSocket;
use crate::truncation;
use error::{Context, Result};
use firmware::net::Frame;
use rustix::event::{EventfdFlags, eventfd};
use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use vhost::vhost_user::{Listener, VhostUserProtocolFeatures};
use vhost_user_backend::{VhostUserBackend, VhostUserDaemon, VringRwLock, VringT};
use virtio_bindings::virtio_config::VIRTIO_F_VERSION_1;
use virtio_bindings::virtio_net::VIRTIO_NET_F_MTU;
use virtio_bindings::virtio_ring::VIRTIO_RING_F_INDIRECT_DESC;
use virtio_queue::QueueT;
use vm_memory::{GuestAddressSpace, GuestMemoryAtomic, GuestMemoryMmap};
use vmm_sys_util::epoll::EventSet;
use vmm_sys_util::event::{
    EventConsumer, EventFlag, EventNotifier, new_event_consumer_and_notifier,
};

const RECEIVE_QUEUE: usize = 0;
const TRANSMIT_QUEUE: usize = 1;
const QUEUES: usize = 2;
const QUEUE_SIZE: usize = 1024;
/// Events are numbered behind the queues and the one that ends a thread.
const OUR_EVENT: u64 = QUEUES as u64 + 1;
/// `virtio_net_hdr_v1` for a frame in one buffer, with no offloads.
const HEADER: [u8; 12] = [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0];
/// A legacy driver's header lacks the count of buffers (virtio 1.2, 5.1.6.1).
const LEGACY_HEADER_SIZE: usize = 10;
/// In each direction.
const MAX_FRAMES: usize = 4096;

type Memory = GuestMemoryAtomic<GuestMemoryMmap>;

/// Frames on their way to another thread, and the eventfd that wakes it.
struct Mailbox {
    frames: Mutex<VecDeque<Vec<u8>>>,
    bell: OwnedFd,
}

impl Mailbox {
    fn new() -> io::Result<Mailbox> {
        Ok(Mailbox {
            frames: Mutex::default(),
            bell: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
        })
    }

    fn frames(&self) -> MutexGuard<'_, VecDeque<Vec<u8>>> {
        self.frames.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn put(&self, frame: Vec<u8>) {
        let mut frames = self.frames();
        if frames.len() < MAX_FRAMES {
            frames.push_back(frame);
        }
    }

    fn ring(&self) {
        let _ = rustix::io::write(&self.bell, &1u64.to_ne_bytes());
    }

    fn silence(&self) {
        let _ = rustix::io::read(&self.bell, &mut [0; 8]);
    }
}

struct Mailboxes {
    to_guest: Mailbox,
    from_guest: Mailbox,
}

#[derive(Clone)]
struct Backend {
    mail: Arc<Mailboxes>,
    memory: Memory,
    /// The driver has not taken `VIRTIO_F_VERSION_1`.
    is_legacy: Arc<AtomicBool>,
}

impl Backend {
    /// What stands in front of each frame in the guest's buffers.
    fn header(&self) -> &'static [u8] {
        if self.is_legacy.load(Ordering::Relaxed) { &HEADER[..LEGACY_HEADER_SIZE] } else { &HEADER }
    }

    fn transmit(&self, ring: &VringRwLock) -> io::Result<()> {
        let memory = self.memory.memory();
        let mut ring = ring.get_mut();
        let header = self.header();
        for _ in 0..QUEUE_SIZE {
            let Some(chain) = ring.get_queue_mut().pop_descriptor_chain(memory.clone()) else {
                break;
            };
            let head = chain.head_index();
            let mut packet = Vec::new();
            chain
                .reader(&memory)
                .map_err(io::Error::other)?
                .take((header.len() + Frame::MAX_SIZE) as u64)
                .read_to_end(&mut packet)?;
            self.mail.from_guest.put(packet.split_off(header.len().min(packet.len())));
            ring.add_used(head, 0).map_err(io::Error::other)?;
        }
        self.mail.from_guest.ring();
        ring.signal_used_queue()
    }

    /// Frames wait while the guest has no buffers.
    fn receive(&self, ring: &VringRwLock) -> io::Result<()> {
        let memory = self.memory.memory();
        let mut ring = ring.get_mut();
        let header = self.header();
        let mut delivered = false;
        while ring.is_enabled()
            && ring.get_queue().ready()
            && !self.mail.to_guest.frames().is_empty()
        {
            let Some(chain) = ring.get_queue_mut().pop_descriptor_chain(memory.clone()) else {
                break;
            };
            let head = chain.head_index();
            let frame = self.mail.to_guest.frames().pop_front().unwrap_or_default();
            let mut buffer = chain.writer(&memory).map_err(io::Error::other)?;
            let fits = buffer.write_all(header).is_ok() && buffer.write_all(&frame).is_ok();
            let used = if fits { header.len() + frame.len() } else { 0 };
            ring.add_used(head, used as u32).map_err(io::Error::other)?;
            delivered = true;
        }
        if delivered { ring.signal_used_queue() } else { Ok(()) }
    }
}

impl VhostUserBackend for Backend {
    type Bitmap = ();
    type Vring = VringRwLock;

    fn num_queues(&self) -> usize {
        QUEUES
    }

    fn max_queue_size(&self) -> usize {
        QUEUE_SIZE
    }

    /// Without protocol features: with them QEMU enables the rings before it sets features, which `vhost` refuses.
    fn features(&self) -> u64 {
        1 << VIRTIO_F_VERSION_1 | 1 << VIRTIO_RING_F_INDIRECT_DESC | 1 << VIRTIO_NET_F_MTU
    }

    fn acked_features(&self, features: u64) {
        self.is_legacy.store(features & 1 << VIRTIO_F_VERSION_1 == 0, Ordering::Relaxed);
    }

    fn protocol_features(&self) -> VhostUserProtocolFeatures {
        VhostUserProtocolFeatures::empty()
    }

    fn set_event_idx(&self, _: bool) {}

    /// The daemon shares `self.memory`, and has updated it already.
    fn update_memory(&self, _: Memory) -> io::Result<()> {
        Ok(())
    }

    fn exit_event(&self, _: usize) -> Option<(EventConsumer, EventNotifier)> {
        new_event_consumer_and_notifier(EventFlag::NONBLOCK | EventFlag::CLOEXEC).ok()
    }

    fn handle_event(
        &self,
        event: u16,
        _: EventSet,
        rings: &[VringRwLock],
        _: usize,
    ) -> io::Result<()> {
        let result = if usize::from(event) == TRANSMIT_QUEUE {
            self.transmit(&rings[TRANSMIT_QUEUE])
        } else {
            self.mail.to_guest.silence();
            self.receive(&rings[RECEIVE_QUEUE])
        };
        // An error would end the thread, and a guest can mend its rings with a reset.
        if let Err(error) = result {
            log::debug!("virtio-net: {error}");
        }
        Ok(())
    }
}

/// The port, as a cable of the world.
pub struct VhostUser {
    mail: Arc<Mailboxes>,
    socket: DeviceSocket,
}

/// Serves one VM after another, until the listener is shut down.
fn serve_each(mut listener: Listener, mail: Arc<Mailboxes>) -> Result<()> {
    loop {
        let memory = Memory::new(GuestMemoryMmap::new());
        let backend =
            Backend { mail: mail.clone(), memory: memory.clone(), is_legacy: Arc::default() };
        let mut daemon = VhostUserDaemon::new("vhost-user".into(), backend, memory.clone())
            .machine("start vhost-user")?;
        for worker in daemon.get_epoll_handlers() {
            worker
                .register_listener(mail.to_guest.bell.as_raw_fd(), EventSet::IN, OUR_EVENT)
                .machine("start vhost-user")?;
        }
        daemon.start(&mut listener).machine("accept a VM")?;
        let ending = daemon.wait();
        if truncation::has_shrunk(&memory.memory()) {
            log::warn!("{}", truncation::SHRUNK);
        }
        log::debug!("a VM has left the vhost-user port: {ending:?}");
        mail.to_guest.frames().clear();
    }
}

impl VhostUser {
    /// Serves the VMs that connect to `socket`, one after another.
    pub fn serve(socket: DeviceSocket) -> Result<VhostUser> {
        truncation::survive();
        let start = || -> io::Result<Arc<Mailboxes>> {
            let mail =
                Arc::new(Mailboxes { to_guest: Mailbox::new()?, from_guest: Mailbox::new()? });
            socket.listener.set_nonblocking(false)?;
            let listener = Listener::from(socket.listener.try_clone()?);
            let theirs = mail.clone();
            std::thread::Builder::new().spawn(move || {
                serve_each(listener, theirs).inspect_err(|error| log::debug!("{error}"))
            })?;
            Ok(mail)
        };
        Ok(VhostUser { mail: start().machine("make the vhost-user port")?, socket })
    }
}

impl Drop for VhostUser {
    fn drop(&mut self) {
        let _ = rustix::net::shutdown(&self.socket.listener, rustix::net::Shutdown::Both);
    }
}

impl Cable for VhostUser {
    fn descriptor(&self) -> BorrowedFd<'_> {
        self.mail.from_guest.bell.as_fd()
    }

    fn receive(&mut self) -> std::result::Result<Vec<Vec<u8>>, String> {
        self.mail.from_guest.silence();
        Ok(self.mail.from_guest.frames().drain(..).collect())
    }

    fn send(&mut self, frame: &Frame) {
        self.mail.to_guest.put(frame.parts().concat());
    }

    fn flush(&mut self) -> bool {
        self.mail.to_guest.ring();
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_that_nobody_takes_are_bounded_each_way() {
        let mut port = VhostUser::serve(DeviceSocket::private().unwrap().0).unwrap();
        for _ in 0..5000 {
            port.send(&vec![0; 60].into());
            port.mail.from_guest.put(vec![0; 60]);
        }
        assert_eq!(port.mail.to_guest.frames().len(), 4096);
        assert_eq!(port.receive().unwrap().len(), 4096);
    }
}

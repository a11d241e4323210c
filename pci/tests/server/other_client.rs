//! A whole session with the client of the `vfio_user` crate.

use crate::rig::{FUNCTION, eventfd, memory, serve, signals};
use rnicsim_pci::vfio_user::{Closed, Request, Server};
use rnicsim_pci::{Interrupt, Space};
use rustix::event::{PollFd, PollFlags, Timespec};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixListener;
use std::path::Path;

/// That client waits for ever. A panic here closes its socket, and so ends it too.
fn await_input(socket: impl AsFd) {
    let patience = Timespec { tv_sec: 20, tv_nsec: 0 };
    let ready = rustix::event::poll(&mut [PollFd::new(&socket, PollFlags::IN)], Some(&patience));
    assert_eq!(ready, Ok(1), "the client is silent");
}

fn session(path: &Path) {
    let mut client = vfio_user::Client::new(path).unwrap();
    let sizes = [0, 1, 7].map(|region| client.region(region).unwrap().size);
    assert_eq!(sizes, [0x4000, 0, 4096]);
    assert_eq!([0, 1, 2].map(|index| client.get_irq_info(index).unwrap().count), [1, 0, 4]);
    let (file, vector, mut bytes) = (memory(8192, true), eventfd(), [0; 4]);
    client.dma_map(4096, 0x7000, 4096, file.as_raw_fd()).unwrap();
    client.set_irqs(2, 0x24, 3, 1, &[vector.as_raw_fd()]).unwrap();
    client.region_write(0, 16, b"ring").unwrap();
    client.region_read(7, 0, &mut bytes).unwrap();
    assert_eq!((bytes, signals(&vector)), ([0xab; 4], 1));
    file.read_exact_at(&mut bytes, 4096).unwrap();
    assert_eq!(&bytes, b"done");
    client.dma_unmap(0x7000, 4096).unwrap();
    client.reset().unwrap();
}

#[test]
fn it_maps_rings_is_interrupted_and_resets() {
    let path = std::env::temp_dir().join(format!("rnicsim-pci-{}.sock", std::process::id()));
    let listener = UnixListener::bind(&path).unwrap();
    let client = std::thread::spawn({
        let path = path.clone();
        move || session(&path)
    });
    await_input(&listener);
    std::fs::remove_file(path).unwrap();
    let mut server = Server::new(listener.accept().unwrap().0, &FUNCTION).unwrap();
    let mut requests = Vec::new();
    let closed = loop {
        await_input(&server);
        if let Err(closed) = serve(&mut server, &mut requests) {
            break closed;
        }
        if let [Request::Write { .. }] = requests[..] {
            server.dma.write(0x7000, b"done").unwrap();
            server.signal(Interrupt::Msix(3));
        }
    };
    client.join().unwrap();
    let write = Request::Write { space: Space::Bar(0), offset: 16, bytes: b"ring".to_vec() };
    let read = Request::Read { space: Space::Config, offset: 0, len: 4 };
    assert_eq!((closed, requests), (Closed::ByClient, vec![write, read, Request::Reset]));
    assert!(server.dma.is_empty());
}

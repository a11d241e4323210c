//! Framing, negotiation and region accesses.

use crate::rig::*;
use rnicsim_pci::Space;
use rnicsim_pci::vfio_user::{Closed, Request};
use rustix::io::Errno;
use std::io::Read;
use std::os::fd::AsFd;

#[test]
fn the_version_comes_first_and_once_and_its_reply_fits_qemus_buffer() {
    let mut rig = Rig::fresh();
    assert_eq!(rig.call(GET_INFO, &[0; 16], &[]), Err(Errno::INVAL));
    assert_eq!(rig.call(VERSION, &[1, 1, 0, 0], &[]), Err(Errno::NOTSUP));
    let reply = rig.call(VERSION, &[0; 4], &[]).unwrap();
    assert!(16 + reply.len() <= 214 && reply.ends_with(b"}}\0"));
    assert_eq!(rig.call(VERSION, &[0; 4], &[]), Err(Errno::INVAL));
}

#[test]
fn every_command_that_is_cut_short_is_refused() {
    for len in 0..4 {
        assert_eq!(Rig::fresh().call(VERSION, &vec![0; len], &[]), Err(Errno::INVAL));
    }
    let mut rig = Rig::new();
    let sizes = [(DMA_MAP, 32), (DMA_UNMAP, 24), (GET_REGION_INFO, 32), (GET_IRQ_INFO, 16)];
    for (command, size) in
        sizes.into_iter().chain([(SET_IRQS, 20), (REGION_READ, 16), (REGION_WRITE, 16)])
    {
        for len in 0..size {
            assert_eq!(rig.call(command, &vec![0; len], &[]), Err(Errno::INVAL), "{command}");
        }
    }
    assert_eq!(rig.call(REGION_WRITE, &access(0, 0, 4, &[1; 3]), &[]), Err(Errno::INVAL));
    assert_eq!(rig.call(99, &[], &[]), Err(Errno::NOTSUP));
    assert_eq!(rig.requests, []);
}

#[test]
fn an_access_must_lie_inside_its_region() {
    let mut rig = Rig::new();
    for (region, offset, count) in [
        (0, 0x3ffd, 4),
        (0, u64::MAX, 2),
        (0, 0, 4097),
        (0, 0, u32::MAX),
        (1, 0, 1),
        (7, 4096, 1),
        (9, 0, 1),
    ] {
        assert_eq!(
            rig.call(REGION_READ, &access(region, offset, count, &[]), &[]),
            Err(Errno::INVAL)
        );
    }
    let reply = rig.call(REGION_READ, &access(0, 0x3ffc, 4, &[]), &[]);
    assert_eq!(reply, Ok(access(0, 0x3ffc, 4, &[0xab; 4])));
    assert_eq!(rig.requests, [Request::Read { space: Space::Bar(0), offset: 0x3ffc, len: 4 }]);
}

#[test]
fn a_posted_write_is_never_answered_even_if_it_fails() {
    let mut rig = Rig::new();
    for body in [access(0, 8, 1, &[7]), access(0, 0x4000, 1, &[7]), vec![]] {
        rig.send(&message(REGION_WRITE, NO_REPLY, &body), &[]);
    }
    rig.serve().unwrap();
    assert_eq!(rig.requests, [Request::Write { space: Space::Bar(0), offset: 8, bytes: vec![7] }]);
    assert_eq!(rig.answer(), None);
}

#[test]
fn messages_are_found_however_the_stream_is_cut() {
    let write = |offset| message(REGION_WRITE, NO_REPLY, &access(0, offset, 700, &[7; 700]));
    let stream: Vec<u8> = (0..60).flat_map(write).collect();
    for piece in [1, 15, 733, 16_000] {
        let mut rig = Rig::new();
        for part in stream.chunks(piece) {
            rig.send(part, &[]);
            (0..2).for_each(|_| rig.serve().unwrap());
        }
        let wanted = |offset| Request::Write { space: Space::Bar(0), offset, bytes: vec![7; 700] };
        assert!(rig.requests == (0..60).map(wanted).collect::<Vec<_>>());
    }
}

#[test]
fn an_impossible_size_ends_the_connection_with_nothing_left_unread() {
    for size in [0, 15, 1 << 20, u32::MAX] {
        let mut rig = Rig::new();
        rig.send(&[header(REGION_WRITE, size, 0), vec![0; 50_000]].concat(), &[]);
        assert!(matches!(rig.serve(), Err(Closed::Broken(why)) if why.contains(&size.to_string())));
        drop(rig.server);
        assert_eq!(rig.socket.read(&mut [0]).unwrap(), 0, "an end, not a reset");
    }
}

#[test]
fn descriptors_cannot_pile_up_behind_a_message_that_never_ends() {
    let (mut rig, eventfd) = (Rig::new(), eventfd());
    rig.send(&header(SET_IRQS, 1000, 0), &[]);
    let outcome = (0..4).try_for_each(|_| {
        rig.send(&[0], &[eventfd.as_fd(); 16]);
        rig.serve()
    });
    assert!(matches!(outcome, Err(Closed::Broken(why)) if why.contains("descriptors")));
}

#[test]
fn a_client_that_goes_in_mid_message_has_closed() {
    let Rig { mut server, socket, mut requests } = Rig::new();
    rustix::io::write(&socket, &header(REGION_READ, 32, 0)).unwrap();
    drop(socket);
    assert_eq!((0..2).try_for_each(|_| serve(&mut server, &mut requests)), Err(Closed::ByClient));
}

#[test]
fn a_client_that_never_reads_is_dropped() {
    let mut rig = Rig::new();
    rig.send(&message(REGION_READ, 0, &access(0, 0, 4096, &[])).repeat(2000), &[]);
    let outcome = (0..10).try_for_each(|_| rig.serve());
    assert!(matches!(outcome, Err(Closed::Broken(why)) if why.contains("does not read")));
}

//! INTx is a level that masks itself; a message is an edge that waits for its eventfd.

use crate::rig::*;
use rnicsim_pci::Function;
use rnicsim_pci::Interrupt::{Intx, Msi, Msix};
use rnicsim_pci::vfio_user::Request;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use std::os::fd::{AsFd, BorrowedFd};

const INTX: u32 = 0;
const MSI: u32 = 1;
const MSIX: u32 = 2;
const MASK: u32 = 0x09;
const UNMASK: u32 = 0x11;
const UNMASK_BY_EVENTFD: u32 = 0x14;
const DISABLE: u32 = 0x21;
const ATTACH: u32 = 0x24;

fn set(rig: &mut Rig, flags: u32, index: u32, range: [u32; 2], eventfds: &[BorrowedFd]) -> Answer {
    rig.call(SET_IRQS, &words(&[20, flags, index, range[0], range[1]]), eventfds)
}

#[test]
fn intx_is_signalled_again_on_unmasking_only_while_its_cause_lasts() {
    let (mut rig, line) = (Rig::new(), eventfd());
    set(&mut rig, ATTACH, INTX, [0, 1], &[line.as_fd()]).unwrap();
    [true, false, true].into_iter().for_each(|level| rig.server.signal(Intx(level)));
    assert_eq!(signals(&line), 1);
    set(&mut rig, UNMASK, INTX, [0, 1], &[]).unwrap();
    assert_eq!(signals(&line), 1);
    rig.server.signal(Intx(false));
    set(&mut rig, UNMASK, INTX, [0, 1], &[]).unwrap();
    set(&mut rig, MASK, INTX, [0, 1], &[]).unwrap();
    rig.server.signal(Intx(true));
    assert_eq!(signals(&line), 0);
    set(&mut rig, UNMASK, INTX, [0, 1], &[]).unwrap();
    assert_eq!(signals(&line), 1);
}

#[test]
fn a_vector_that_fires_before_its_eventfd_comes_is_not_lost() {
    let (mut rig, vectors) = (Rig::new(), [eventfd(), eventfd()]);
    set(&mut rig, ATTACH, MSIX, [2, 1], &[]).unwrap();
    rig.server.signal(Msix(2));
    set(&mut rig, ATTACH, MSIX, [1, 2], &vectors.each_ref().map(AsFd::as_fd)).unwrap();
    assert_eq!(vectors.each_ref().map(signals), [0, 1]);
    [1, 1, 4, u16::MAX].into_iter().for_each(|vector| rig.server.signal(Msix(vector)));
    assert_eq!(vectors.each_ref().map(signals), [2, 0]);
    set(&mut rig, DISABLE, MSIX, [0, 0], &[]).unwrap();
    rig.server.signal(Msix(1));
    assert_eq!(signals(&vectors[0]), 0);
}

#[test]
fn a_reset_forgets_what_was_pending() {
    let (mut rig, line) = (Rig::new(), eventfd());
    rig.server.signal(Intx(true));
    rig.server.signal(Msix(0));
    rig.call(RESET, &[], &[]).unwrap();
    for index in [INTX, MSIX] {
        set(&mut rig, ATTACH, index, [0, 1], &[line.as_fd()]).unwrap();
    }
    assert_eq!((signals(&line), rig.requests), (0, vec![Request::Reset]));
}

#[test]
fn vectors_that_the_function_lacks_are_refused() {
    let mut rig = Rig::new();
    for (index, range) in
        [(MSIX, [3, 2]), (MSIX, [u32::MAX; 2]), (INTX, [1, 1]), (1, [0, 1]), (9, [0, 1])]
    {
        assert_eq!(set(&mut rig, ATTACH, index, range, &[]), Err(Errno::INVAL));
    }
}

#[test]
fn a_full_eventfd_does_not_block_the_server() {
    let mut rig = Rig::new();
    let line = rustix::event::eventfd(0, rustix::event::EventfdFlags::empty()).unwrap();
    rustix::io::write(&line, &(u64::MAX - 1).to_ne_bytes()).unwrap();
    set(&mut rig, ATTACH, MSIX, [0, 1], &[line.as_fd()]).unwrap();
    rig.server.signal(Msix(0));
    assert_eq!(signals(&line), u64::MAX - 1);
}

#[test]
fn msi_has_one_vector_of_its_own() {
    static WITH_MSI: Function = FUNCTION.msi();
    let (mut rig, vectors) = (Rig::fresh_with(&WITH_MSI), [eventfd(), eventfd()]);
    rig.call(VERSION, &[0; 4], &[]).unwrap();
    assert_eq!(set(&mut rig, ATTACH, MSI, [0, 2], &[]), Err(Errno::INVAL));
    set(&mut rig, ATTACH, MSI, [0, 1], &[vectors[0].as_fd()]).unwrap();
    set(&mut rig, ATTACH, MSIX, [0, 1], &[vectors[1].as_fd()]).unwrap();
    rig.server.signal(Msi);
    rig.server.signal(Msi);
    assert_eq!(vectors.each_ref().map(signals), [2, 0]);
}

fn wants_a_turn(rig: &Rig) -> bool {
    let watched = &mut [PollFd::new(&rig.server, PollFlags::IN)];
    rustix::event::poll(watched, Some(&Timespec::default())) == Ok(1)
}

fn end_interrupt(eventfd: impl AsFd) {
    rustix::io::write(eventfd, &1u64.to_ne_bytes()).unwrap();
}

#[test]
fn under_kvm_an_eventfd_unmasks_intx_behind_the_writes_that_were_posted_before() {
    let (mut rig, line, unmask) = (Rig::new(), eventfd(), eventfd());
    // As QEMU sets it up.
    set(&mut rig, ATTACH, INTX, [0, 1], &[line.as_fd()]).unwrap();
    set(&mut rig, MASK, INTX, [0, 1], &[]).unwrap();
    set(&mut rig, UNMASK_BY_EVENTFD, INTX, [0, 1], &[unmask.as_fd()]).unwrap();
    set(&mut rig, UNMASK, INTX, [0, 1], &[]).unwrap();
    rig.server.signal(Intx(true));
    assert_eq!((signals(&line), wants_a_turn(&rig)), (1, false));

    end_interrupt(&unmask);
    assert!(wants_a_turn(&rig));
    rig.serve().unwrap();
    assert_eq!((signals(&line), wants_a_turn(&rig)), (1, false), "the cause lasts");

    rig.send(&message(REGION_WRITE, NO_REPLY, &access(0, 0, 1, &[1])), &[]);
    end_interrupt(&unmask);
    rig.server.fill().unwrap();
    assert!(matches!(rig.server.next_request(), Ok(Some(Request::Write { .. }))));
    rig.server.signal(Intx(false));
    rig.server.complete(&[]).unwrap();
    assert_eq!((rig.server.next_request(), signals(&line)), (Ok(None), 0));
    rig.server.signal(Intx(true));
    assert_eq!(signals(&line), 1);

    set(&mut rig, DISABLE, INTX, [0, 0], &[]).unwrap();
    end_interrupt(&unmask);
    assert!(!wants_a_turn(&rig));
}

#[test]
fn what_is_no_eventfd_cannot_keep_the_server_busy() {
    let mut rig = Rig::new();
    let file = memory(8, true);
    assert!(set(&mut rig, UNMASK_BY_EVENTFD, INTX, [0, 1], &[file.as_fd()]).is_err());
    let (ended, _) = std::io::pipe().unwrap();
    set(&mut rig, UNMASK_BY_EVENTFD, INTX, [0, 1], &[ended.as_fd()]).unwrap();
    rig.serve().unwrap();
    assert!(!wants_a_turn(&rig));
}

//! The device reaches what is mapped, while it is mapped, and nothing else.

use crate::rig::*;
use rustix::io::Errno;
use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;

const READ: u32 = 1;
const BOTH: u32 = 3;
const PAGE: u64 = 4096;

fn mapping(flags: u32, offset: u64, address: u64, size: u64) -> Vec<u8> {
    [words(&[32, flags]), longs(&[offset, address, size])].concat()
}

fn map(rig: &mut Rig, file: &File, offset: u64, address: u64, size: u64) -> Result<(), Errno> {
    rig.call(DMA_MAP, &mapping(BOTH, offset, address, size), &[file.as_fd()]).map(|_| ())
}

fn unmap(rig: &mut Rig, flags: u32, address: u64, size: u64) {
    let body = [words(&[24, flags]), longs(&[address, size])].concat();
    assert_eq!(rig.call(DMA_UNMAP, &body, &[]), Ok(body));
}

#[test]
fn an_access_spans_maps_and_ends_with_them() {
    for sealable in [true, false] {
        let (mut rig, file) = (Rig::new(), memory(4 * PAGE, sealable));
        map(&mut rig, &file, 3 * PAGE, 0x1_0000, PAGE).unwrap();
        map(&mut rig, &file, 0, 0x1_1000, PAGE).unwrap();
        let (dma, mut bytes) = (&rig.server.dma, [0; 4]);
        assert_eq!(dma.write(0x1_0ffe, b"span"), Some(()));
        file.read_exact_at(&mut bytes[..2], 4 * PAGE - 2).unwrap();
        file.read_exact_at(&mut bytes[2..], 0).unwrap();
        assert_eq!(&bytes, b"span");
        file.write_all_at(b"ot", 0).unwrap();
        assert_eq!((dma.read(0x1_0ffe, &mut bytes), &bytes), (Some(()), b"spot"));
        for address in [0xfffe, 0x1_1ffe, u64::MAX - 1] {
            assert_eq!((dma.read(address, &mut bytes), dma.write(address, &bytes)), (None, None));
        }
    }
}

#[test]
fn no_dma_follows_an_unmap() {
    let (mut rig, file) = (Rig::new(), memory(4 * PAGE, true));
    (0..4).for_each(|page| map(&mut rig, &file, page * PAGE, page * PAGE, PAGE).unwrap());
    unmap(&mut rig, 0, PAGE, 2 * PAGE);
    let reached = [0, 1, 2, 3].map(|page| rig.server.dma.write(page * PAGE, &[1]).is_some());
    assert_eq!(reached, [true, false, false, true]);
    const ALL: u32 = 2;
    unmap(&mut rig, ALL, 0, 0);
    assert!(rig.server.dma.is_empty());
}

#[test]
fn read_only_memory_is_not_written() {
    let (mut rig, file) = (Rig::new(), memory(PAGE, true));
    rig.call(DMA_MAP, &mapping(READ, 0, 0, PAGE), &[file.as_fd()]).unwrap();
    assert_eq!((rig.server.dma.read(0, &mut [0]), rig.server.dma.write(0, &[1])), (Some(()), None));
}

#[test]
fn a_map_that_overlaps_wraps_or_leaves_its_file_is_refused() {
    let (mut rig, file) = (Rig::new(), memory(2 * PAGE, true));
    map(&mut rig, &file, 0, PAGE, PAGE).unwrap();
    assert_eq!(map(&mut rig, &file, 0, 1, PAGE), Err(Errno::EXIST));
    assert_eq!(map(&mut rig, &file, 0, 2 * PAGE - 1, 1), Err(Errno::EXIST));
    for (offset, address, size) in [(0, 0, 0), (0, u64::MAX, 2), (2 * PAGE, 0, 1), (u64::MAX, 0, 2)]
    {
        assert_eq!(map(&mut rig, &file, offset, address, size), Err(Errno::INVAL));
    }
    assert_eq!(map(&mut rig, &eventfd().into(), 0, 0, 1), Err(Errno::INVAL));
}

#[test]
fn memory_without_a_descriptor_is_noted_unless_it_is_rom() {
    let mut rig = Rig::new();
    rig.call(DMA_MAP, &mapping(READ, 0, 0, PAGE), &[]).unwrap();
    assert_eq!(rig.server.unshared, 0);
    rig.call(DMA_MAP, &mapping(BOTH, 0, 0, 1 << 29), &[]).unwrap();
    assert_eq!((rig.server.unshared, rig.server.dma.is_empty()), (1 << 29, true));
}

#[test]
fn a_file_that_shrinks_fails_the_access_and_not_the_process() {
    let (mut rig, file) = (Rig::new(), memory(2 * PAGE, false));
    map(&mut rig, &file, 0, 0, 2 * PAGE).unwrap();
    file.set_len(PAGE).unwrap();
    let dma = &rig.server.dma;
    assert_eq!((dma.read(PAGE - 1, &mut [0; 2]), dma.write(PAGE, &[1])), (None, None));
    assert_eq!((dma.write(0, &[1]), file.metadata().unwrap().len()), (Some(()), PAGE));
}

#[test]
fn a_file_that_can_be_sealed_cannot_shrink_once_mapped() {
    let (mut rig, file) = (Rig::new(), memory(2 * PAGE, true));
    map(&mut rig, &file, 0, 0, 2 * PAGE).unwrap();
    assert!(file.set_len(PAGE).is_err());
    assert_eq!(rig.server.dma.write(PAGE, &[1]), Some(()));
}

#[test]
fn many_maps_share_one_file_and_files_are_limited() {
    let (mut rig, file) = (Rig::new(), memory(PAGE, true));
    (0..40_000).for_each(|page| map(&mut rig, &file, 0, (100 + page) * PAGE, PAGE).unwrap());
    let another = |rig: &mut Rig, page| map(rig, &memory(PAGE, true), 0, page * PAGE, PAGE);
    (1..64).for_each(|page| another(&mut rig, page).unwrap());
    assert_eq!(another(&mut rig, 0), Err(Errno::NOSPC));
    unmap(&mut rig, 0, PAGE, PAGE);
    assert_eq!(another(&mut rig, 0), Ok(()));
}

#[test]
fn a_descriptor_stays_with_its_message_in_a_burst() {
    let (mut rig, file) = (Rig::new(), memory(PAGE, true));
    let burst = [(0, &[][..]), (PAGE, &[file.as_fd()]), (2 * PAGE, &[])];
    for (address, descriptors) in burst {
        rig.send(&message(DMA_MAP, NO_REPLY, &mapping(BOTH, 0, address, PAGE)), descriptors);
    }
    (0..3).for_each(|_| rig.serve().unwrap());
    let reached = burst.map(|(address, _)| rig.server.dma.write(address, &[1]).is_some());
    assert_eq!(reached, [false, true, false]);
}

#[test]
#[ignore = "needs two free huge pages of 2 MiB"]
fn memory_on_huge_pages_is_read_and_written() {
    use rustix::fs::{MemfdFlags, memfd_create};
    const HUGE: u64 = 2 << 20;
    let flags = MemfdFlags::HUGETLB | MemfdFlags::HUGE_2MB;
    let (mut rig, file) = (Rig::new(), File::from(memfd_create("guest", flags).unwrap()));
    rustix::fs::fallocate(&file, rustix::fs::FallocateFlags::empty(), 0, 2 * HUGE).unwrap();
    map(&mut rig, &file, 0, 0, 2 * HUGE).unwrap();
    let (dma, mut bytes) = (&rig.server.dma, [0; 4]);
    assert_eq!(dma.write(HUGE - 2, b"huge"), Some(()));
    file.read_exact_at(&mut bytes, HUGE - 2).unwrap();
    assert_eq!(&bytes, b"huge");
    assert_eq!((dma.read(HUGE - 1, &mut bytes), &bytes), (Some(()), b"uge\0"));
    file.set_len(HUGE).unwrap();
    assert!(dma.has_shrunk());
}

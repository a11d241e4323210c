//! The shared buffer: a file in the guest whose pages the host reads and writes in the guest's memory.
//!
//! It carries files at the speed of memory, and needs no device and no driver. Its pages come
//! numbered, so that the host can find them, and the kernel never moves those of a ramfs.

/// The size of a page.
pub const PAGE: usize = 4096;
/// How many pages it has.
pub const PAGES: usize = 1024;
/// How many bytes at a page's start tell its number.
pub const LABEL: usize = MARK.len() + size_of::<u64>();
/// Its path in the guest.
pub(crate) const PATH: &str = "rnicsim/buffer";

const MARK: &[u8] = b"page of rnicsim's buffer";

/// What it holds until the host has found it.
pub(crate) fn blank() -> Vec<u8> {
    let mut bytes = vec![0; PAGES * PAGE];
    for (page, number) in bytes.chunks_mut(PAGE).zip(0u64..) {
        page[..LABEL].copy_from_slice(&[MARK, &number.to_le_bytes()].concat());
    }
    bytes
}

/// The number of the page that begins with `label`, if it is one of the shared buffer's.
pub fn page_number(label: &[u8; LABEL]) -> Option<usize> {
    let number = u64::from_le_bytes(label.strip_prefix(MARK)?.try_into().ok()?);
    usize::try_from(number).ok().filter(|number| *number < PAGES)
}

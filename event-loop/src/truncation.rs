//! Survives a memory file that shrinks under a mapping.

use std::ffi::{c_int, c_void};
use vm_memory::{GuestMemoryBackend, GuestMemoryMmap, GuestMemoryRegion};

pub const SHRUNK: &str = "the guest's memory file was truncated while it was in use";
/// A mapping can only be split at its own page size, and which that is shows by trying.
const PAGE_SIZES: [usize; 3] = [4 << 10, 2 << 20, 1 << 30];

/// Puts zeros in the place of the page that is gone, so that the access can be repeated.
#[allow(unsafe_code)]
extern "C" fn mend(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    // SAFETY: with `SA_SIGINFO` the kernel passes a valid `siginfo_t`, which for SIGBUS has an address.
    let (code, address) = unsafe { ((*info).si_code, (*info).si_addr()) };
    let replace = |size: usize| {
        let page = address.map_addr(|address| address & !(size - 1));
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
        // SAFETY: the page lies beyond its file's end, so it holds nothing. Guest memory is only
        // accessed as volatile bytes, and its owner unmaps the whole range, this page included.
        page == unsafe { libc::mmap(page, size, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0) }
    };
    if code != libc::BUS_ADRERR || !PAGE_SIZES.into_iter().any(replace) {
        // SAFETY: the default action is always valid. The access faults again, and ends the process.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
}

#[allow(unsafe_code)]
pub fn survive() {
    // SAFETY: all zeros is a valid `sigaction`, and `mend` makes only system calls.
    unsafe {
        let handler = mend as *const () as libc::sighandler_t;
        let action = libc::sigaction {
            sa_sigaction: handler,
            sa_flags: libc::SA_SIGINFO,
            ..std::mem::zeroed()
        };
        libc::sigaction(libc::SIGBUS, &action, std::ptr::null_mut());
    }
}

pub fn has_shrunk(memory: &GuestMemoryMmap) -> bool {
    memory.iter().any(|region| {
        let Some(place) = region.file_offset() else { return false };
        place.file().metadata().is_ok_and(|file| {
            file.is_file() && file.len() < place.start().saturating_add(region.len())
        })
    })
}

#[cfg(test)]
mod tests {
    use vm_memory::{FileOffset, MmapRegion, VolatileMemory};

    #[test]
    fn a_page_beyond_the_files_end_reads_zeros() {
        super::survive();
        let mut file = tempfile::tempfile().unwrap();
        std::io::Write::write_all(&mut file, &[7; 8192]).unwrap();
        let whole = FileOffset::new(file.try_clone().unwrap(), 0);
        let region = MmapRegion::<()>::from_file(whole, 8192).unwrap();
        file.set_len(4096).unwrap();
        let mut bytes = [1u8; 2];
        region.get_slice(4095, 2).unwrap().copy_to(&mut bytes);
        assert_eq!(bytes, [7, 0]);
    }
}

//! Functions of QEMU's libraries that this one takes the place of, by being preloaded.

use std::ffi::{c_int, c_uint, c_void};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

const ENOSYS: c_int = 38;
/// In a process that has not installed the plugin, such as a script around QEMU.
const UNSET: u64 = u64::MAX;

static GUEST_TIME: AtomicU64 = AtomicU64::new(UNSET);

#[repr(C)]
struct Timeval {
    seconds: u64,
    microseconds: u64,
}

/// From now on, the time of day is this time of the guest's.
pub fn set_time_of_day(nanoseconds: u64) {
    GUEST_TIME.store(nanoseconds, Ordering::Relaxed);
}

/// QEMU sizes its TLB by the time of day. A guest can tell: a stale entry lets an access through
/// that would fault, and a fresh one marks its page as accessed.
#[unsafe(no_mangle)]
extern "C" fn gettimeofday(time: Option<&mut Timeval>, _zone: *mut c_void) -> c_int {
    let now = match GUEST_TIME.load(Ordering::Relaxed) {
        UNSET => SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
        nanoseconds => Duration::from_nanos(nanoseconds),
    };
    if let Some(time) = time {
        *time = Timeval { seconds: now.as_secs(), microseconds: now.subsec_micros().into() };
    }
    0
}

/// With io_uring, a descriptor is seen to be ready only once the thread that armed it has run.
/// Without, QEMU polls.
#[unsafe(no_mangle)]
extern "C" fn io_uring_queue_init(_entries: c_uint, _ring: *mut c_void, _flags: c_uint) -> c_int {
    -ENOSYS
}

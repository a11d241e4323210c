//! The plugin, as it runs inside QEMU. It makes QEMU act as one thread, which runs only when the scheduler says so.
//!
//! It uses only the standard library, as `build.rs` compiles it with a plain `rustc`.
#![allow(unsafe_code)]

/// Declares functions of QEMU's. `Symbols::load` looks them up, and `symbols()` has them from then on.
/// They are not linked, so that a missing one can be named, and so that any program can preload us.
macro_rules! symbols {
    ($($(#[$doc:meta])* $name:ident: fn($($argument:ty),*) $(-> $result:ty)?;)*) => {
        #[allow(non_snake_case, reason = "the names are QEMU's")]
        struct Symbols {
            $($(#[$doc])* $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
        }

        static SYMBOLS: std::sync::OnceLock<Symbols> = std::sync::OnceLock::new();

        impl Symbols {
            fn load() -> Result<&'static Symbols, &'static std::ffi::CStr> {
                let found = Symbols {$($name: {
                    let name = concat!(stringify!($name), "\0").as_bytes();
                    let name = std::ffi::CStr::from_bytes_until_nul(name).unwrap_or_default();
                    type Function = unsafe extern "C" fn($($argument),*) $(-> $result)?;
                    // SAFETY: the declaration is QEMU's own.
                    unsafe { std::mem::transmute::<*mut std::ffi::c_void, Function>(crate::find(name)?) }
                },)*};
                Ok(SYMBOLS.get_or_init(|| found))
            }
        }

        fn symbols() -> &'static Symbols {
            SYMBOLS.wait()
        }
    };
}

mod debug;
mod preload;
#[allow(dead_code, reason = "the scheduler uses the other half")]
#[path = "../src/protocol.rs"]
mod protocol;
mod qemu;

use protocol::{Grant, NEVER, Packet, Report};
use std::ffi::{CStr, c_char, c_int, c_void};
use std::io::{Read, Write};
use std::os::fd::FromRawFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Once, OnceLock};

/// The main loop has settled once so many rounds in a row have done nothing: one round can arm the next.
const CALM_ROUNDS: usize = 2;
const MAX_ROUNDS: usize = 1000;

static SOCKET: OnceLock<UnixStream> = OnceLock::new();
/// Done once QEMU's main thread stands still.
static PARKED: Once = Once::new();
/// Done once the guest has had its first meeting.
static MET: Once = Once::new();
/// Done once the scheduler has given the guest up, so that QEMU can save it.
static RELEASED: Once = Once::new();
/// When the present turn ends.
static UNTIL: AtomicU64 = AtomicU64::new(0);

unsafe extern "C" {
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
    safe fn _exit(status: c_int) -> !;
}

/// The address of one of QEMU's symbols, or else its name.
fn find(name: &'static CStr) -> Result<*mut c_void, &'static CStr> {
    // SAFETY: a null library means the whole program.
    let address = unsafe { dlsym(std::ptr::null_mut(), name.as_ptr()) };
    if address.is_null() { Err(name) } else { Ok(address) }
}

/// Ends QEMU with a last line.
fn fail(why: &str) -> ! {
    let _ = writeln!(std::io::stderr(), "lock-step: {why}");
    _exit(1)
}

#[unsafe(export_name = "qemu_plugin_version")]
static VERSION: c_int = 7;

#[unsafe(no_mangle)]
unsafe extern "C" fn qemu_plugin_install(
    id: u64,
    _info: *const c_void,
    count: c_int,
    arguments: *const *const c_char,
) -> c_int {
    if count != 1 {
        fail("the plugin takes one argument");
    }
    // SAFETY: QEMU passes so many strings.
    let argument = unsafe { CStr::from_ptr(*arguments) }.to_string_lossy();
    let Some(Ok(number)) = argument.strip_prefix("fd=").map(str::parse) else {
        fail("the plugin's argument is not fd=N")
    };
    // SAFETY: the descriptor was left open for us alone.
    SOCKET.get_or_init(|| unsafe { UnixStream::from_raw_fd(number) });
    preload::set_time_of_day(0);
    qemu::hook().unwrap_or_else(|name| lack(name));
    debug::hook(id);
    0
}

fn lack(symbol: &CStr) -> ! {
    fail(&format!("this QEMU does not export {}", symbol.to_string_lossy()))
}

fn send(report: Report) {
    if SOCKET.wait().write_all(&report.encode()).is_err() {
        fail("the scheduler has gone");
    }
}

fn receive() -> Packet {
    let mut message = [0; size_of::<Packet>()];
    if SOCKET.wait().read_exact(&mut message).is_err() {
        fail("the scheduler has gone");
    }
    message
}

fn await_grant() -> Grant {
    let grant = Grant::decode(&receive());
    debug::attend(grant.attention);
    grant
}

/// What QEMU's main thread does while the guest runs.
fn park() {
    PARKED.call_once(|| {});
    RELEASED.wait();
}

/// Lets the devices take their interrupts, input and frames, and send what they have.
fn pump() {
    let mut calm = 0;
    for _ in 0..MAX_ROUNDS {
        calm = if qemu::poll_devices() { 0 } else { calm + 1 };
        if calm == CALM_ROUNDS {
            return;
        }
    }
}

/// Does what comes before every meeting, and gives its time.
fn end_turn() -> u64 {
    qemu::cancel_timer();
    MET.call_once(|| {
        qemu::remove_rcu_kick();
        qemu::without_lock(|| PARKED.wait());
    });
    match qemu::shutdown() {
        Some(qemu::Shutdown::Guest) => _exit(0),
        Some(qemu::Shutdown::Signal) => fail("terminating on signal"),
        None => {}
    }
    pump();
    let now = qemu::now();
    preload::set_time_of_day(now);
    now
}

fn deliver(grant: Grant) {
    if grant.nmi {
        qemu::inject_nmi();
    }
    pump();
}

fn begin_turn(grant: Grant) {
    let until = grant.horizon.min(qemu::now() + grant.quantum);
    UNTIL.store(until, Ordering::Relaxed);
    qemu::set_timer(until);
}

/// A busy guest has used up its turn.
fn on_timer() {
    let now = end_turn();
    send(Report::Meeting { now, wake: now });
    let grant = await_grant();
    deliver(grant);
    begin_turn(grant);
}

/// Every processor waits for an interrupt. QEMU calls again for as long as they do.
fn on_idle() {
    // A restored guest starts idle. Its first meeting is the same whichever of the two comes first.
    if !MET.is_completed() {
        return on_timer();
    }
    let now = end_turn();
    let wake = if qemu::is_idle() { qemu::next_timer().unwrap_or(NEVER) } else { now };
    send(Report::Meeting { now, wake });
    let grant = await_grant();
    if grant.release {
        qemu::freeze_guest();
        return RELEASED.call_once(|| {});
    }
    qemu::skip_to(grant.start);
    deliver(grant);
    // Most of the machine's timers wake no processor, and are not worth a meeting.
    while qemu::is_idle() {
        match qemu::next_timer() {
            Some(due) if due < grant.horizon => qemu::skip_to(due),
            _ => break,
        }
    }
    begin_turn(grant);
}

/// A vfio-user request has left. The scheduler answers it only once it knows the time.
fn on_access(await_reply: impl FnOnce()) {
    send(Report::Access { now: qemu::now() });
    await_reply();
    let horizon = await_grant().horizon;
    if horizon < UNTIL.fetch_min(horizon, Ordering::Relaxed) {
        qemu::set_timer(horizon);
    }
}

//! Every use of QEMU's internals, with the reason for each.
//!
//! The plugin interface has no clock, no timer and no way to wake an idle guest. QEMU exports
//! its own functions for its modules, but promises nothing of them: they are looked up by name, and
//! `rnicsim` checks that each QEMU repeats a run before it relies on it.
//!
//! All here is called with QEMU's big lock held. The two internals that only a debugger needs are in `debug`.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::transmute;
use std::ptr::null_mut;
use std::sync::OnceLock;

type Opaque = *mut c_void;
type Wait = unsafe extern "C" fn(Opaque, Opaque, *const c_char, c_int);
type TimedWait = unsafe extern "C" fn(Opaque, Opaque, c_int, *const c_char, c_int) -> bool;

const REAL_CLOCK: c_int = 0;
const VIRTUAL_CLOCK: c_int = 1;
const ALL_TIMERS: c_int = -1;
const SHUTDOWN_BY_SIGNAL: c_int = 4;
/// In milliseconds. The rest of a long burst of requests leaves QEMU only while it waits.
const REPLY_PATIENCE: c_int = 20;

/// An element of one of QEMU's lists of callbacks.
#[repr(C)]
struct Notifier {
    notify: extern "C" fn(Opaque, Opaque),
    next: *mut Notifier,
    previous: Opaque,
}

symbols! {
    /// Tells when the machine starts: timers cannot be made before.
    qemu_add_vm_change_state_handler: fn(extern "C" fn(Opaque, bool, c_int), Opaque) -> Opaque;
    /// Calls us in the main thread, to park it: it would take interrupts and input when it likes.
    main_loop_poll_add_notifier: fn(*mut Notifier);
    /// The parked thread must not keep the big lock, and must be let in to get there.
    bql_unlock: fn();
    bql_lock_impl: fn(*const c_char, c_int);
    /// Does the main thread's work in the processors' thread, at an exact instruction.
    g_main_context_iteration: fn(Opaque, c_int) -> c_int;
    /// Turns off the timers of real time, which would cut a processor's slice short. For a snapshot, those of the guest.
    qemu_clock_enable: fn(c_int, bool);
    /// Find and remove the callback by which QEMU's RCU thread changes the running processor.
    rcu_add_force_rcu_notifier: fn(*mut Notifier);
    rcu_remove_force_rcu_notifier: fn(*mut Notifier);
    /// The clock that counts instructions, and a timer on it that ends a turn.
    qemu_clock_get_ns: fn(c_int) -> i64;
    timer_init_full: fn(Opaque, Opaque, c_int, c_int, c_int, extern "C" fn(Opaque), Opaque);
    timer_mod_ns: fn(Opaque, i64);
    timer_del: fn(Opaque);
    /// Skip an idle guest's time: whether it is idle, until when, the jump, and what is due then.
    all_cpu_threads_idle: fn() -> bool;
    qemu_clock_deadline_ns_all: fn(c_int, c_int) -> i64;
    icount_start_warp_timer: fn();
    qemu_clock_run_timers: fn(c_int) -> bool;
    /// Tells the processors' wait for work from other waits.
    qemu_in_vcpu_thread: fn() -> bool;
    /// The parked thread cannot end QEMU when the guest resets, so we must.
    qemu_shutdown_requested_get: fn() -> c_int;
}

/// QEMU calls these two through pointers, for its lock profiler. They are the only hooks at an
/// idle processor and at a vfio-user request.
static WAIT: OnceLock<Wait> = OnceLock::new();
static TIMED_WAIT: OnceLock<TimedWait> = OnceLock::new();

/// Hooks into QEMU. `Err` names a symbol that it lacks.
pub fn hook() -> Result<(), &'static CStr> {
    let qemu = Symbols::load()?;
    let wait = crate::find(c"qemu_cond_wait_func")?.cast::<Wait>();
    let timed_wait = crate::find(c"qemu_cond_timedwait_func")?.cast::<TimedWait>();
    // SAFETY: the two pointers have these types, and the notifier is never freed.
    unsafe {
        WAIT.get_or_init(|| wait.replace(on_wait));
        TIMED_WAIT.get_or_init(|| timed_wait.replace(on_timed_wait));
        (qemu.qemu_add_vm_change_state_handler)(on_state, null_mut());
        (qemu.main_loop_poll_add_notifier)(notifier(on_poll));
    }
    Ok(())
}

fn notifier(notify: extern "C" fn(Opaque, Opaque)) -> *mut Notifier {
    Box::into_raw(Box::new(Notifier { notify, next: null_mut(), previous: null_mut() }))
}

/// Whether a wait's place in QEMU's source has `part` in its path.
unsafe fn is_in(file: *const c_char, part: &str) -> bool {
    // SAFETY: the caller passes on QEMU's `__FILE__`.
    unsafe { CStr::from_ptr(file) }.to_str().is_ok_and(|file| file.contains(part))
}

unsafe extern "C" fn on_wait(condition: Opaque, mutex: Opaque, file: *const c_char, line: c_int) {
    // SAFETY: the arguments are QEMU's own. It allows a wait to end early.
    unsafe {
        let is_processor = (symbols().qemu_in_vcpu_thread)() && is_in(file, "system/cpus.c");
        if is_processor && is_scheduled() && is_idle() {
            crate::on_idle();
        } else {
            WAIT.wait()(condition, mutex, file, line);
        }
    }
}

unsafe extern "C" fn on_timed_wait(
    condition: Opaque,
    mutex: Opaque,
    milliseconds: c_int,
    file: *const c_char,
    line: c_int,
) -> bool {
    // SAFETY: the arguments are QEMU's own.
    let wait = |patience| unsafe { TIMED_WAIT.wait()(condition, mutex, patience, file, line) };
    // SAFETY: so is `file`.
    if !is_scheduled() || !unsafe { is_in(file, "vfio-user") } {
        return wait(milliseconds);
    }
    crate::on_access(|| _ = wait(REPLY_PATIENCE));
    // Never a time-out: QEMU looks whether the reply has come, and otherwise waits again.
    true
}

/// The address of our timer, from the machine's start on.
static TIMER: OnceLock<usize> = OnceLock::new();

/// Before the machine starts and after its release, QEMU works as if it had no plugin.
fn is_scheduled() -> bool {
    TIMER.get().is_some() && !crate::RELEASED.is_completed()
}

extern "C" fn on_state(_: Opaque, running: bool, _: c_int) {
    if !running || TIMER.get().is_some() {
        return;
    }
    extern "C" fn on_timer(_: Opaque) {
        crate::on_timer();
    }
    // A `QEMUTimer` has 48 bytes.
    let timer: Opaque = Box::into_raw(Box::new([0u64; 32])).cast();
    // SAFETY: the timer has room, and is never freed. The null list is the main loop's.
    unsafe {
        (symbols().qemu_clock_enable)(REAL_CLOCK, false);
        (symbols().timer_init_full)(timer, null_mut(), VIRTUAL_CLOCK, 1, 0, on_timer, null_mut());
    }
    TIMER.get_or_init(|| timer.expose_provenance());
    set_timer(now());
}

extern "C" fn on_poll(_: Opaque, _: Opaque) {
    if is_scheduled() {
        without_lock(crate::park);
    }
}

/// Runs `wait` without the big lock.
pub fn without_lock(wait: fn()) {
    // SAFETY: this thread has the lock, and has it again afterwards.
    unsafe {
        (symbols().bql_unlock)();
        wait();
        (symbols().bql_lock_impl)(c"rnicsim".as_ptr(), 0);
    }
}

/// In the processors' thread, once. Its list has one callback, which ours goes in front of.
pub fn remove_rcu_kick() {
    extern "C" fn ignore(_: Opaque, _: Opaque) {}
    let probe = notifier(ignore);
    // SAFETY: the probe is never freed, and its successor is QEMU's or null.
    unsafe {
        (symbols().rcu_add_force_rcu_notifier)(probe);
        if !(*probe).next.is_null() {
            (symbols().rcu_remove_force_rcu_notifier)((*probe).next);
        }
    }
}

/// Keeps an idle guest as it is, whatever the main thread does: none of its timers is ever due.
pub fn freeze_guest() {
    // SAFETY: it needs the lock, and no timer is running.
    unsafe {
        (symbols().qemu_clock_enable)(VIRTUAL_CLOCK, false);
        (symbols().qemu_clock_enable)(REAL_CLOCK, true);
    }
}

/// The guest's time.
pub fn now() -> u64 {
    // SAFETY: we are called between instructions, or in one that does I/O.
    unsafe { (symbols().qemu_clock_get_ns)(VIRTUAL_CLOCK) }.cast_unsigned()
}

fn timer() -> Opaque {
    std::ptr::with_exposed_provenance_mut(*TIMER.wait())
}

pub fn set_timer(time: u64) {
    // SAFETY: the timer is initialised.
    unsafe { (symbols().timer_mod_ns)(timer(), time.cast_signed()) }
}

pub fn cancel_timer() {
    // SAFETY: the timer is initialised.
    unsafe { (symbols().timer_del)(timer()) }
}

/// Whether every processor waits for an interrupt.
pub fn is_idle() -> bool {
    // SAFETY: it only needs the lock.
    unsafe { (symbols().all_cpu_threads_idle)() }
}

/// When the first of the machine's timers is due.
pub fn next_timer() -> Option<u64> {
    // SAFETY: it only needs the lock.
    let span = unsafe { (symbols().qemu_clock_deadline_ns_all)(VIRTUAL_CLOCK, ALL_TIMERS) };
    Some(now().saturating_add(u64::try_from(span).ok()?))
}

/// Moves an idle guest's clock to `time`, which no timer precedes, and runs the timers that are due.
pub fn skip_to(time: u64) {
    set_timer(time);
    // SAFETY: it only needs the lock.
    unsafe { (symbols().icount_start_warp_timer)() };
    cancel_timer();
    // SAFETY: the processors' thread runs these timers in any case.
    unsafe { (symbols().qemu_clock_run_timers)(VIRTUAL_CLOCK) };
}

/// One round of the main loop, without waiting. Returns whether it did something.
pub fn poll_devices() -> bool {
    // SAFETY: the main thread is parked, and does not own the default context.
    unsafe { (symbols().g_main_context_iteration)(null_mut(), 0) != 0 }
}

/// The monitor has a thread of its own, and would send it at a time of the host's. Lock-step can do without this.
pub fn inject_nmi() {
    type Inject = unsafe extern "C" fn(Opaque) -> bool;
    type Handle = unsafe extern "C" fn(c_int, Opaque);
    // SAFETY: the declarations are QEMU's own, after 11.1 and up to it. Null stands for an error that nobody wants.
    unsafe {
        match (crate::find(c"nmi_inject"), crate::find(c"nmi_monitor_handle")) {
            (Ok(inject), _) => _ = transmute::<Opaque, Inject>(inject)(null_mut()),
            (_, Ok(handle)) => transmute::<Opaque, Handle>(handle)(0, null_mut()),
            (Err(name), _) => crate::lack(name),
        }
    }
}

/// Who has asked QEMU to end.
pub enum Shutdown {
    Guest,
    Signal,
}

pub fn shutdown() -> Option<Shutdown> {
    // SAFETY: it reads a variable.
    match unsafe { (symbols().qemu_shutdown_requested_get)() } {
        0 => None,
        SHUTDOWN_BY_SIGNAL => Some(Shutdown::Signal),
        _ => Some(Shutdown::Guest),
    }
}

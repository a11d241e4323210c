//! The lines with which Linux begins to report a fault of its own, from 3.10 on.

use regex::RegexSet;
use std::sync::LazyLock;

/// The bits of `/proc/sys/kernel/tainted` that say that a report was printed.
pub mod taint {
    pub const MACHINE_CHECK: u64 = 1 << 4;
    pub const BAD_PAGE: u64 = 1 << 5;
    pub const OOPS: u64 = 1 << 7;
    pub const WARNING: u64 = 1 << 9;
    pub const SOFT_LOCKUP: u64 = 1 << 14;

    /// Each with the kernel's letter and its meaning.
    pub const ALL: [(u64, char, &str); 5] = [
        (MACHINE_CHECK, 'M', "a machine check"),
        (BAD_PAGE, 'B', "damaged memory"),
        (OOPS, 'D', "an oops"),
        (WARNING, 'W', "a warning"),
        (SOFT_LOCKUP, 'L', "a soft lock-up"),
    ];
}

/// What a line is in its report, and so what follows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OpeningKind {
    /// The reason for a `WARN()` or `BUG()`, printed before its `cut here`.
    Preface,
    /// `cut here`. A message may follow, and then a [`OpeningKind::Warning`] or a [`OpeningKind::Trap`].
    Cut,
    /// Where a `WARN()` is, or the heading of a report by lockdep or UBSAN.
    Warning,
    /// What the CPU ran into. A [`OpeningKind::Death`] follows.
    Trap,
    /// The line of an oops that has its number, as in `[#1]`.
    Death,
    /// A sanitizer's heading. Its report has several stacks, and ends with a row of `=`.
    Sanitizer,
    /// A heading whose report ends with its first stack.
    Heading,
    /// A heading behind which the stacks of several tasks or processors may follow.
    Stall,
    /// The same, of the hung task detector.
    HungTask,
    /// A heading of no known format. Its report ends with its stack, or at a line that no report has.
    Unknown,
    /// It announces stacks that were asked for, and that tell of no fault.
    Harmless,
    /// A report of one line.
    Single,
    /// A panic that the report before it has caused.
    Consequence,
    /// Any other panic.
    Panic,
}

#[derive(Clone, Copy, Debug)]
pub struct Opening {
    pub role: OpeningKind,
    /// The taint that such a report leaves.
    pub taints: u64,
}

/// The first pattern that matches counts.
#[rustfmt::skip]
const OPENINGS: &[(&str, OpeningKind, u64)] = &[
    (r"^-+\[ cut here \]-+", OpeningKind::Cut, 0),
    (r"^Kernel panic - not syncing: (Fatal exception|.*panic_on_(warn|taint) set)", OpeningKind::Consequence, 0),
    (r"^Kernel panic - not syncing: (hung_task: |softlockup: |Hard LOCKUP|RCU Stall)", OpeningKind::Consequence, 0),
    (r"^Kernel panic", OpeningKind::Panic, 0),
    (r"^WARNING: .*\bat \S", OpeningKind::Warning, taint::WARNING),
    (r"^(WARNING|UBSAN):", OpeningKind::Warning, 0),
    // Oopses.
    (r"^kernel BUG at ", OpeningKind::Trap, 0),
    (r"^BUG: (unable to handle|kernel NULL pointer|(\w+ )?stack guard page)", OpeningKind::Trap, 0),
    (r"^(kernel tried to execute NX|unable to execute userspace code|PANIC: )", OpeningKind::Trap, 0),
    (r"^Oops|: [0-9a-f]{4} \[#[0-9]+\]", OpeningKind::Death, taint::OOPS),
    (r"^(general protection fault|divide error|invalid opcode)", OpeningKind::Death, taint::OOPS),
    // Memory.
    (r"^ ?BUG: (KASAN|KASan|KFENCE|KCSAN|KMSAN): ", OpeningKind::Sanitizer, taint::BAD_PAGE),
    (r"^BUG: Bad page|^BUG \S+ \(.*\): |^slab error in |^Slab corruption", OpeningKind::Heading, taint::BAD_PAGE),
    (r"^pagealloc: (memory corruption|single bit error)", OpeningKind::Heading, 0),
    (r"list_(add|del) (corruption|double add)", OpeningKind::Preface, 0),
    (r"^(usercopy: Kernel memory|skbuff: skb_(over|under)_panic|detected buffer overflow)", OpeningKind::Preface, 0),
    (r"^ODEBUG: object .* annotated", OpeningKind::Preface, 0),
    (r"^kmemleak: [0-9]+ new suspected memory leak", OpeningKind::Single, 0),
    (r"^(kmemleak: )?unreferenced object 0x", OpeningKind::Heading, 0),
    (r"^kmemleak: (Cannot insert|Found object by alias|Freeing unknown|Trying to color)", OpeningKind::Heading, 0),
    (r" invoked oom-killer: |: (page allocation failure|vmalloc error): ", OpeningKind::Heading, 0),
    (r"^BUG: (Bad rss-counter state|non-zero (pgtables_bytes|nr_p[tm][ed]s))", OpeningKind::Single, 0),
    (r"^iounmap: bad address ", OpeningKind::Heading, 0),
    (r"dma_pool_(destroy .*busy$|free .*(bad dma|bad vaddr|already free)|alloc .*corrupted)", OpeningKind::Heading, 0),
    (r"^Initramfs unpacking failed", OpeningKind::Single, 0),
    (r"^mce: \[Hardware Error\]: (CPU [0-9]+: )?Machine [Cc]heck", OpeningKind::Single, taint::MACHINE_CHECK),
    // References.
    (r"^unregister_netdevice: waiting for ", OpeningKind::Single, 0),
    (r"^VFS: (Busy inodes after unmount|Close: file count is 0)", OpeningKind::Preface, 0),
    (r"^ref_tracker: .*(users at|already released)", OpeningKind::Preface, 0),
    (r"^(neighbour: )?Destroying alive neighbour ", OpeningKind::Heading, 0),
    (r"^(IPv4: )?Attempt to release (alive inet|TCP) socket|^dst_release: .*refcnt:-", OpeningKind::Single, 0),
    // Misuse that the kernel tells of with no `WARN()`.
    (r"^sysfs: cannot create duplicate filename ", OpeningKind::Preface, 0),
    (r"^kobject.*: tried to (init an initialized|add an uninitialized) object", OpeningKind::Heading, 0),
    (r": hw csum failure$", OpeningKind::Heading, 0),
    (r"^(softirq: )?huh, entered softirq ", OpeningKind::Single, 0),
    (r"^bad: scheduling from the idle thread", OpeningKind::Heading, 0),
    // What does not go on.
    (r"^INFO: task .* (blocked|can't die)( in I/O wait)? for more than ", OpeningKind::HungTask, 0),
    // Of a task with a line break in its name.
    (r"^INFO: task [^:]*$", OpeningKind::HungTask, 0),
    (r"^(rcu: )?INFO: \S+ (self-)?detected (expedited )?stall", OpeningKind::Stall, 0),
    (r"^((NMI )?watchdog: )?BUG: soft lockup", OpeningKind::Stall, taint::SOFT_LOCKUP),
    (r"Watchdog detected hard LOCKUP", OpeningKind::Stall, 0),
    (r"NETDEV WATCHDOG: ", OpeningKind::Single, 0),
    (r"^irq ([0-9]+: nobody cared|event [0-9]+: bogus return value)", OpeningKind::Heading, 0),
    // Lockdep until Linux 4.11, and whatever else calls itself a bug.
    (r"^(\[ (INFO|BUG|ERR): |INFO: trying to register )", OpeningKind::Heading, 0),
    (r"^BUG: (scheduling while atomic|sleeping function|non-block)", OpeningKind::Heading, taint::WARNING),
    (r"^(\w+: )?BUG:", OpeningKind::Unknown, 0),
    // A report may have been among them.
    (r"^\*\* [0-9]+ printk messages dropped \*\*", OpeningKind::Single, 0),
    (r"^FAULT_INJECTION: forcing a failure|^(sysrq: |SysRq : )+Show ", OpeningKind::Harmless, 0),
];

/// How `message` begins a report, if it does.
pub fn opening(message: &str) -> Option<Opening> {
    static PATTERNS: LazyLock<RegexSet> = LazyLock::new(|| {
        RegexSet::new(OPENINGS.iter().map(|opening| opening.0)).expect("they are well formed")
    });
    let first = PATTERNS.matches(message).into_iter().next()?;
    let (_, role, taints) = OPENINGS[first];
    Some(Opening { role, taints })
}

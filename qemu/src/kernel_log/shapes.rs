//! What the lines inside a report look like. A console has other lines between them, which belong to no report.

use regex::Regex;
use std::sync::LazyLock;

/// The line before a stack's frames.
pub const STACK_START: &str = "Call Trace:";

/// Frames, and the registers of an interrupted context.
const OF_A_STACK: &str =
    r"^(\s|\[<|</?[A-Z#]+>|(ORIG_RAX|R[A-Z0-9]{1,2}|Code|PKRU|[CDFG]S|[CD]R[0-9]): )";

/// What introduces the stack of another task or processor.
const BEFORE_ANOTHER_STACK: &str = r"^(task:|rcu: |NMI backtrace |[Ss]ending NMI |Task dump for |INFO: task .* is blocked on |\S+ +[RSDTtZXI] +(running|[0-9a-f]+) )";

/// How the other lines begin.
const OF_A_REPORT: &[&str] = &[
    // Any report.
    r"$|.*[\w.]\+0x[0-9a-f]+/0x|[-=]{5}|---\[ end |Call Trace:|Stack:|Modules linked in:|Kernel Offset: ",
    r"CPU:? ?[0-9]|Pid: |Tainted: |Hardware name: |Workqueue: |Sched_ext: |task: |Disabling lock debugging",
    // Oopses and hung tasks.
    r#"#PF: |PGD |IP: |KASAN: |"echo 0 > |Showing all locks|[0-9no]+ locks? held by "#,
    // Atomic context and lockdep.
    r"in_atomic\(\): |preempt_count: |RCU nest depth: |Preemption disabled at|irq event stamp|(hard|soft)irqs last ",
    r"INFO: |turning off the locking|[0-9]+\.[0-9]+\.[0-9]+.* (Not tainted|Tainted: )|\S+/[0-9]+ |[0-9a-f]{16} \(",
    r"but |which |the (existing|dependenc|shortest)|and |to a |other info |stack backtrace:|Chain exists |-> |\.\.\. ",
    r"inconsistent \{|\{[A-Z-]+\} state |rcu_scheduler_active |\S+\.[ch]:[0-9]+ |The code is fine|you didn't init",
    // Sanitizers and allocators.
    r"(Read|Write|Free) of |(Use-after-free|Out-of-bounds|Invalid|Corrupted) |([Aa]llocated|[Ff]reed) (by|in) |kfence-#",
    r"The buggy |Memory state |Last potentially |Second to last |(page|head|raw|flags|page_type|memcg)[: _]|>[0-9a-f]{16}: ",
    r"(Slab|Object|Redzone|Padding|Bytes b4|FIX) |0x[0-9a-f]+-0x|kmemleak: |(index|shift|load of|division) ",
    r"skb (len|linear|frag|headroom|tailroom)|name \w+, interval ",
];

fn compile(pattern: &str) -> Regex {
    Regex::new(pattern).expect("it is well formed")
}

/// Whether `message` can be part of a stack.
pub fn is_of_a_stack(message: &str) -> bool {
    static PATTERN: LazyLock<Regex> = LazyLock::new(|| compile(OF_A_STACK));
    PATTERN.is_match(message)
}

/// Whether `message` announces one more stack.
pub fn is_before_another_stack(message: &str) -> bool {
    static PATTERN: LazyLock<Regex> = LazyLock::new(|| compile(BEFORE_ANOTHER_STACK));
    PATTERN.is_match(message)
}

/// Whether `message` is a line such as reports have behind their heading.
pub fn is_of_a_report(message: &str) -> bool {
    static PATTERN: LazyLock<Regex> =
        LazyLock::new(|| compile(&format!("^({})", OF_A_REPORT.join("|"))));
    is_of_a_stack(message) || is_before_another_stack(message) || PATTERN.is_match(message)
}

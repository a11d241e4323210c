//! Finding reports in kernel logs. Those in `logs/` are what guests really printed.

use rnicsim_qemu::kernel_log::{Class, KernelLog, MAX_REPORTS, MAX_TEXT};

fn read(text: &str) -> KernelLog {
    text.lines().collect()
}

fn summaries(text: &str) -> Vec<String> {
    read(text).reports.iter().map(|report| report.summary()).collect()
}

/// The log as a kernel with `CONFIG_PRINTK_CALLER` prints it.
fn with_callers(text: &str) -> String {
    text.lines().map(|line| line.replacen("] ", "][   T71] ", 1) + "\n").collect()
}

#[track_caller]
fn assert_reports(text: &str, beginnings: &[&str], tainted: u64) {
    for text in [text, &with_callers(text)] {
        let (log, found) = (read(text), summaries(text));
        assert_eq!(found.len(), beginnings.len(), "{found:#?}");
        for ((report, summary), beginning) in log.reports.iter().zip(&found).zip(beginnings) {
            assert!(summary.starts_with(beginning), "{summary}\ndoes not begin with\n{beginning}");
            assert!(report.text().starts_with(beginning), "{}", report.text());
            assert!(!report.text().contains("ib_uverbs"), "it has the modules: {}", report.text());
        }
        assert_eq!(log.unexplained_taints(0, tainted), []);
    }
}

#[test]
fn linux_6_12() {
    let beginnings = [
        "refcount_t: addition on 0; use-after-free.",
        "WARNING: CPU: 0 PID: 161 at ",
        "BUG: scheduling while atomic",
        "BUG: KFENCE: use-after-free read",
        "INFO: task sh:164 blocked for more than 1 seconds",
        "INFO: task sh:164 blocked for more than 2 seconds",
        "watchdog: BUG: soft lockup",
        "rcu: INFO: rcu_preempt detected stalls",
        "list_add corruption.",
    ];
    assert_reports(include_str!("logs/6.12.log"), &beginnings, 32 + 128 + 512 + 16384);
}

#[test]
fn linux_7_3() {
    let beginnings = [
        "refcount_t: addition on 0; use-after-free.",
        "WARNING: provoke.c:108 at act",
        "BUG: scheduling while atomic",
        "BUG: KFENCE: use-after-free read",
        "INFO: task sh:131 blocked for more than 1 seconds",
        "INFO: task sh:131 blocked for more than 2 seconds",
        "watchdog: BUG: soft lockup",
        "list_add corruption.",
    ];
    assert_reports(include_str!("logs/7.3.log"), &beginnings, 32 + 128 + 512 + 16384);
}

#[test]
fn linux_3_10_which_prints_a_warnings_message_second() {
    let beginnings = [
        "provoke: a warning with a message",
        "WARNING: at provoke.c:9 ",
        "INFO: task sh:",
        "INFO: task sh:",
        "kernel BUG at provoke.c:11!",
    ];
    assert_reports(include_str!("logs/3.10.log"), &beginnings, 128 + 512);
}

#[test]
fn each_kind_that_no_stock_kernel_has_is_a_report() {
    for line in [
        "BUG: KASAN: slab-use-after-free in peer_close+0x1/0x2 [iw_cxgb4]",
        "BUG: KCSAN: data-race in a / b",
        "UBSAN: shift-out-of-bounds in cm.c:1:2",
        "WARNING: possible circular locking dependency detected",
        "[ INFO: HARDIRQ-safe -> HARDIRQ-unsafe lock order detected ]",
        "[ BUG: bad unlock balance detected! ]",
        "BUG kmalloc-64 (Not tainted): Poison overwritten",
        "INFO: rcu_sched self-detected stall on CPU { 0}  (t=2100 jiffies)",
        "watchdog: CPU1: Watchdog detected hard LOCKUP on cpu 1",
        "cxgb4 0000:01:00.0 eth0: NETDEV WATCHDOG: CPU: 0: transmit queue 0 timed out 5376 ms",
        "irq 11: nobody cared (try booting with the \"irqpoll\" option)",
        "kmemleak: 2 new suspected memory leaks (see /sys/kernel/debug/kmemleak)",
        "unregister_netdevice: waiting for eth0 to become free. Usage count = 2",
        "rping invoked oom-killer: gfp_mask=0x140cca(GFP_HIGHUSER_MOVABLE), order=0",
        "** 12 printk messages dropped **",
        "sysfs: cannot create duplicate filename '/class/infiniband/cxgb4_0'",
        "cxgb4 0000:01:00.0 eth0: hw csum failure",
        "softirq: huh, entered softirq 3 NET_RX 00000000deadbeef with preempt_count 00000100",
        "iounmap: bad address 00000000deadbeef",
        "cxgb4 0000:01:00.0: dma_pool_destroy queues busy",
        "neighbour: Destroying alive neighbour 00000000deadbeef",
        "rping: page allocation failure: order:4, mode:0x40cc0(GFP_KERNEL)",
    ] {
        assert_reports(&format!("[    3.000000] {line}\n"), &[line], 0);
    }
}

#[test]
fn the_number_of_leaks_is_a_report_unless_each_has_its_own() {
    let object = "kmemleak: unreferenced object 0xffff8880 (size 32):\nkmemleak:   backtrace:\n";
    let count = |count| format!("kmemleak: {count} new suspected memory leaks (see a file)\n");
    let kinds = |log: String| {
        Vec::from_iter(read(&log).reports.iter().map(|one| one.class() == Class::Leak))
    };
    assert_eq!(kinds(object.repeat(2) + &count(2)), [true, true]);
    assert_eq!(kinds(object.repeat(2) + &count(3)), [true, true, false]);
    assert_eq!(kinds(object.repeat(2) + &count(2) + &count(1)), [true, true, false]);
}

#[test]
fn advice_and_ordinary_errors_are_no_reports() {
    let log = "Spectre V2 : WARNING: Unprivileged eBPF is enabled\n\
               INFO: lockdep is turned off.\n\
               rcu: Hierarchical RCU implementation.\n\
               kmemleak: Automatic memory scanning thread started\n\
               DEBUG: something\n\
               iw_cxgb4: TERM received tid 1 qpid 1026\n";
    assert_eq!(summaries(log), [""; 0]);
}

#[test]
fn a_report_has_neither_its_neighbour_nor_the_lines_behind_it() {
    let log = read(
        "[    9.2] BUG: sleeping function called from invalid context at mm/slab.h:1\n\
         [    9.2] Call Trace:\n\
         [    9.2]  first+0x1/0x2\n\
         [    9.3] BUG: KASAN: slab-out-of-bounds in other+0x1/0x2\n\
         [    9.3] ==================================================================\n\
         [    9.3] eth0: link down\n\
         [    9.4] INFO: task a:1 blocked for more than 1 seconds.\n\
         [    9.4] Call Trace:\n\
         [    9.4]  third+0x1/0x2\n\
         [    9.4] eth0: link down\n\
         [    9.5] BUG: with no stack\n\
         [   12.0] eth0: link down\n\
         [   13.0][   T71] BUG: of one task\n\
         [   13.0][    C0] eth0: link down\n\
         [   13.0][   T71]  fourth+0x1/0x2\n",
    );
    let texts: Vec<_> = log.reports.iter().map(|report| report.text()).collect();
    assert_eq!(texts.len(), 5);
    for (word, only) in [("first", 0), ("other", 1), ("third", 2), ("fourth", 4)] {
        let holders: Vec<_> = (0..5).filter(|&index| texts[index].contains(word)).collect();
        assert_eq!(holders, [only], "{word}");
    }
    assert!(texts.iter().all(|text| !text.contains("link down")), "{texts:#?}");
}

const STACK: &str = "CPU: 0 UID: 0 PID: 7 Comm: rping Not tainted 6.12.0 #1\n\
                     Call Trace:\n <TASK>\n dump_stack_lvl+0x1/0x2\n culprit+0x1/0x2 [driver]\n </TASK>\n";

#[test]
fn a_line_that_comes_in_the_middle_of_a_report_is_not_its_own() {
    for heading in [
        "BUG: Bad rss-counter state mm:00000000c0ffee00",
        "BUG: of a kind that nobody knows",
        "BUG: sleeping function called from invalid context at a.c:1",
        "BUG: KASAN: slab-use-after-free in f+0x1/0x2",
        "BUG: kernel NULL pointer dereference, address: 0",
        "WARNING: possible circular locking dependency detected",
        "list_del corruption. prev->next should be 1",
        "INFO: task a:1 blocked for more than 1 seconds.",
        "------------[ cut here ]------------\nmessage\nWARNING: CPU: 0 PID: 1 at a.c:1 f+0x1/0x2",
        "an ordinary line",
    ] {
        let log = read(&format!("{heading}\ncxgb4 0000:01:00.0 eth0: link up\n{STACK}"));
        let texts = String::from_iter(log.reports.iter().map(|report| report.own_text()));
        assert!(!texts.contains("link up") && texts.contains("culprit"), "{heading}:\n{texts}");
    }
}

#[test]
fn real_reports_have_no_line_that_is_not_their_own() {
    for log in [include_str!("logs/6.12.log"), include_str!("logs/7.3.log")] {
        for report in read(log).reports {
            assert_eq!(report.own_text(), report.text());
        }
    }
}

#[test]
fn a_stack_that_belongs_to_no_report_is_one() {
    let log = read(&format!("my driver is unhappy\n{STACK}"));
    let [report] = &log.reports[..] else { panic!("{log:#?}") };
    assert_eq!(report.summary(), "a stack trace that belongs to no known report");
    assert!(report.text().contains("unhappy") && report.task() == Some("rping"), "{report:#?}");
    for (before, reports) in [
        ("BUG: Bad rss-counter state mm:1\n".to_owned(), 2),
        ("BUG: with no stack\nmy driver is unhappy\n".to_owned(), 2),
        (format!("BUG: scheduling while atomic: a/1/0x2\n{STACK}"), 2),
        (format!("INFO: task a:1 blocked for more than 1 seconds.\n{STACK}"), 2),
        (format!("FAULT_INJECTION: forcing a failure.\n{STACK}"), 1),
    ] {
        assert_eq!(summaries(&format!("{before}{STACK}")).len(), reports, "{before}");
    }
}

#[test]
fn stacks_that_were_asked_for_or_that_follow_from_a_report_are_none() {
    let tasks = format!("task:a state:D\n{STACK}task:b state:D\n{STACK}");
    for (before, reports) in [
        ("FAULT_INJECTION: forcing a failure.\nname failslab, interval 1, probability 100", 0),
        ("sysrq: Show Blocked State", 0),
        ("rcu: INFO: rcu_preempt detected stalls on CPUs/tasks:", 1),
        ("Oops: 0000 [#1]\n---[ end trace 0 ]---\nKernel panic - not syncing: Fatal exception", 1),
    ] {
        assert_eq!(summaries(&format!("{before}\n{tasks}")).len(), reports, "{before}");
    }
}

#[test]
fn a_report_of_an_earlier_boot_takes_no_line_and_explains_no_taint() {
    let mut log = read("WARNING: CPU: 0 PID: 1 at a.c:1 f+0x1/0x2");
    log.note_reboot();
    log.add(" g+0x1/0x2");
    assert!(!log.reports[0].text().contains("g+0x1"));
    assert_eq!([0, 1].map(|reboots| log.unexplained_taints(reboots, 512).len()), [0, 1]);
}

#[test]
fn the_answer_to_our_nmi_is_no_panic() {
    let mut log = read("BUG: earlier");
    let start = log.text.len();
    format!("Kernel panic - not syncing: NMI: Not continuing\n{STACK}")
        .lines()
        .for_each(|line| log.add(line));
    assert!(log.take_answer_to_nmi(start).unwrap().text().contains("culprit"));
    assert_eq!((&log.text[..], log.reports.len()), ("BUG: earlier\n", 1));
    assert!(log.fatal_report().is_none());
}

#[test]
fn a_long_list_of_modules_is_left_out_whole() {
    let log = read(
        "WARNING: CPU: 0 PID: 1 at a.c:1 f+0x1/0x2\n\
         Modules linked in: provoke(OE) tls\n iw_cxgb4 ib_core [last unloaded: siw(O)]\n\
         Call Trace:\n g+0x1/0x2 [nvme]\n",
    );
    let text = log.reports[0].text();
    assert!(
        !text.contains("tls") && !text.contains("iw_cxgb4") && text.contains("[nvme]"),
        "{text}"
    );
}

#[test]
fn an_oops_has_its_list_of_modules_behind_its_stack() {
    let log = read(
        "Oops: 0000 [#1]\nCall Trace:\n g+0x1/0x2\nModules linked in: tls\n iw_cxgb4\nCR2: 0\n",
    );
    assert_eq!(log.reports[0].text(), "Oops: 0000 [#1]\nCall Trace:\n g+0x1/0x2\nCR2: 0\n");
}

#[test]
fn the_panic_behind_an_oops_is_no_report_of_its_own() {
    let oops = "BUG: kernel NULL pointer dereference\nOops: 0000 [#1]\n---[ end trace 0 ]---\n";
    let log = read(&format!("{oops}Kernel panic - not syncing: Fatal exception in interrupt\n"));
    assert_eq!(log.reports.len(), 1);
    assert!(log.fatal_report().is_some() && read(oops).fatal_report().is_none());
    assert_eq!(
        summaries(&format!("{oops}Kernel panic - not syncing: Attempted to kill init!\n")).len(),
        2
    );
    assert_eq!(summaries(&oops.repeat(2)).len(), 2);
}

#[test]
fn a_taint_is_explained_only_by_a_report_of_its_kind() {
    let kasan = read("BUG: KASAN: slab-out-of-bounds in f+0x1/0x2\n");
    assert_eq!(kasan.unexplained_taints(0, 32 + 512), [('W', "a warning")]);
    // An outside module that is not signed is no fault.
    assert_eq!(read("").unexplained_taints(0, 4096 + 8192), []);
}

#[test]
fn reports_are_found_past_the_text_that_is_kept_and_counted_past_their_own_limit() {
    let (mut log, filler) = (KernelLog::default(), "x".repeat(4095));
    for _ in 0..=MAX_TEXT / 4096 {
        log.add(&filler);
    }
    for _ in 0..MAX_REPORTS + 3 {
        log.add("BUG: again");
    }
    assert!(log.is_cut && !log.text.contains("BUG"));
    assert_eq!((log.reports.len(), log.further_reports), (MAX_REPORTS, 3));
}

/// Each of syzkaller's samples is a real log, behind a title that says what syzkaller finds in it.
#[test]
#[ignore = "it needs syzkaller's pkg/report/testdata/linux/report in RNICSIM_KERNEL_REPORTS"]
fn syzkallers_samples() {
    let folder = std::env::var("RNICSIM_KERNEL_REPORTS").unwrap();
    let (mut count, mut missed) = (0, Vec::new());
    for entry in std::fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let sample = String::from_utf8_lossy(&std::fs::read(&path).unwrap()).into_owned();
        let Some((head, log)) = sample.split_once("\n\n") else { continue };
        let Some(title) = head.lines().find_map(|line| line.strip_prefix("TITLE: ")) else {
            continue;
        };
        // Not of its own programs, a restart, a mangled log, a driver's advice, or an Arm machine.
        let others =
            ["SYZF", "panic: ", "unexpected kernel reboot", "go runtime", "WARNING: ath10k"];
        let is_arm =
            ["Internal error: ", "Unhandled fault: "].iter().any(|sign| log.contains(sign));
        if others.iter().any(|other| title.starts_with(other))
            || head.contains("CORRUPTED: Y")
            || is_arm
        {
            continue;
        }
        count += 1;
        if read(log).reports.is_empty() {
            missed.push(format!("{}: {title}", path.display()));
        }
    }
    println!("{count} samples");
    assert!(count > 0 && missed.is_empty(), "{missed:#?}");
}

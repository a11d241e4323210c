//! Finds the kernel's reports of its own faults in its log.

/// How such a report begins.
const OPENINGS: &[&str] = &[
    "BUG:",
    "kernel BUG at",
    "Oops",
    "WARNING:",
    "general protection fault",
    "Kernel panic",
    "divide error",
    "invalid opcode",
    "UBSAN:",
    "watchdog: BUG:",
    "[ INFO: possible",
    "[ INFO: inconsistent",
    "[ INFO: suspicious",
    "[ BUG:",
    "INFO: trying to register",
];
const MAX_LINES: usize = 80;

/// A line without its time stamp.
pub fn message(line: &str) -> &str {
    let stamped = line.strip_prefix('[').and_then(|rest| rest.split_once("] "));
    stamped
        .filter(|(stamp, _)| stamp.trim().parse::<f64>().is_ok())
        .map_or(line, |(_, message)| message)
}

/// Each report, from its first line to the end of its trace.
pub fn reports(log: &str) -> Vec<String> {
    let (mut reports, mut open) = (Vec::<String>::new(), 0);
    for line in log.lines().map(message) {
        // A panic is the end of the oops before it, and no news of its own.
        let follows =
            line.starts_with("Kernel panic - not syncing: Fatal exception") && !reports.is_empty();
        let opens = OPENINGS.iter().any(|opening| line.starts_with(opening)) && !follows;
        if opens && (open == 0 || line.starts_with("WARNING:")) {
            reports.push(String::new());
            open = MAX_LINES;
        }
        if let Some(report) = reports.last_mut().filter(|_| open > 0) {
            report.extend([line, "\n"]);
            open = if line.starts_with("---[ end") { 0 } else { open - 1 };
        }
    }
    reports
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_report_is_found_once_and_advice_is_not_one() {
        let log = "[    0.1] Spectre V2 : WARNING: Unprivileged eBPF is enabled\n\
                   [    3.0] WARNING: CPU: 0 PID: 1 at cm.c:1 peer_close+0x1\n[    3.0]  rx+0x2\n[    3.0] ---[ end trace 0 ]---\n\
                   [    3.5] eth0: link up\n\
                   [    4.0] BUG: kernel NULL pointer dereference\n[    4.0] Oops: 0000 [#1]\n[    4.0] ---[ end trace 0 ]---\n\
                   [    4.1] Kernel panic - not syncing: Fatal exception in interrupt\n";
        let warning =
            "WARNING: CPU: 0 PID: 1 at cm.c:1 peer_close+0x1\n rx+0x2\n---[ end trace 0 ]---\n";
        assert_eq!(
            reports(log),
            [
                warning,
                "BUG: kernel NULL pointer dereference\nOops: 0000 [#1]\n---[ end trace 0 ]---\n"
            ]
        );
    }
}

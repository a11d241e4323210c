//! Ends a run before the kernel has to: each queue has a limit, but a guest or a peer can fill very many.

use std::fs;
use std::path::Path;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

/// Short enough that little is taken between two looks, and long enough that they cost nothing.
const INTERVAL: Duration = Duration::from_millis(10);

static LIMIT: OnceLock<u64> = OnceLock::new();

/// In bytes, for the whole process. It counts only before the first world is made.
pub fn set_limit(bytes: u64) {
    LIMIT.get_or_init(|| bytes);
}

/// The value of a line such as "MemTotal: 16 kB", in bytes.
fn size_in(file: &str, key: &str) -> Option<u64> {
    let text = fs::read_to_string(file).ok()?;
    let value = text.lines().find_map(|line| line.strip_prefix(key))?;
    Some(value.split_whitespace().next()?.parse::<u64>().ok()? << 10)
}

/// The machine's memory, or less if one of our control groups says so.
fn available() -> u64 {
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let own = groups.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or_default();
    let caps = Path::new(own).ancestors().filter_map(|group| {
        let file = Path::new("/sys/fs/cgroup").join(group).join("memory.max");
        fs::read_to_string(file).ok()?.trim().parse().ok()
    });
    caps.chain(size_in("/proc/meminfo", "MemTotal:")).min().unwrap_or(u64::MAX)
}

pub(crate) struct Guard {
    limit: u64,
    due: Instant,
}

impl Guard {
    /// By default half of the memory is left for the guests.
    pub fn new() -> Guard {
        Guard { limit: *LIMIT.get_or_init(|| available() / 2), due: Instant::now() }
    }

    /// Says so if the process has outgrown the limit. Guests' memory does not count.
    pub fn complaint(&mut self) -> Option<String> {
        let now = Instant::now();
        if now < self.due {
            return None;
        }
        self.due = now + INTERVAL;
        let used = size_in("/proc/self/status", "RssAnon:")?;
        if used <= self.limit {
            return None;
        }
        Some(format!(
            "the cards and peers have come to hold {} MiB, and `--memory-limit` is {} MiB",
            used >> 20,
            self.limit >> 20
        ))
    }
}

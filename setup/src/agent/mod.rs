//! The agent in a guest: its files, and the lines that it says.

use crate::{GuestSpec, Nic};

const INIT: &str = include_str!("files/init.sh");
const SETTINGS: &str = include_str!("files/settings.sh");
const MARKS: &str = include_str!("files/marks.sh");
/// Seconds to wait for a device that is not expected to come.
const SHORT_PATIENCE: &str = "3";

pub fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// Marks are files in guests.
pub fn is_mark(name: &str) -> bool {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    name.len() <= 128
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(allowed)
}

/// Calls `put` with each file's path, permissions and content.
pub(crate) fn install(
    guest: &GuestSpec,
    modules: &[String],
    mtu: u16,
    mut put: impl FnMut(&str, u32, &str),
) {
    let flag = |on: bool| if on { "1" } else { "" }.to_owned();
    let host: String = guest
        .name
        .chars()
        .map(|c| if c.is_ascii_alphanumeric() { c } else { '-' })
        .take(63)
        .collect();
    let mut settings = vec![
        ("NODE", host.trim_start_matches('-').to_owned()),
        ("ADDRESS", guest.address.to_string()),
        ("MTU", mtu.to_string()),
        ("MODULES", modules.join(" ")),
        ("SIW", flag(matches!(guest.nic, Nic::VirtioNet { siw: true }))),
        ("HAS_RDMA", flag(!matches!(guest.nic, Nic::VirtioNet { siw: false }))),
        ("ALONE", flag(guest.alone)),
        ("SHARE", flag(guest.share.is_some())),
    ];
    if let Nic::Card(model) = guest.nic {
        let vendor = format!("{:#06x}", model.function.vendor);
        settings.extend([
            ("NETDEV", model.linux.netdev.into()),
            ("ETHDEV", model.linux.ethdev.into()),
            ("VENDOR", vendor),
        ]);
    }
    settings.extend((!guest.wait_for_device).then(|| ("PATIENCE", SHORT_PATIENCE.into())));
    let settings: String =
        settings.iter().map(|(name, value)| format!("{name}={}\n", quote(value))).collect();
    put("init", 0o755, INIT);
    put("busybox/.keep", 0o644, "");
    put("rnicsim/settings", 0o644, &[SETTINGS, &settings].concat());
    put("rnicsim/run", 0o644, &guest.run);
    ["mark", "wait-mark", "wait-listen"]
        .into_iter()
        .for_each(|name| put(&format!("rnicsim/bin/{name}"), 0o755, MARKS));
    put(
        "etc/passwd",
        0o644,
        "root:x:0:0:root:/root:/bin/sh\nnobody:x:65534:65534:nobody:/:/bin/false\n",
    );
    put("etc/group", 0o644, "root:x:0:\nnogroup:x:65534:\n");
    put(
        "etc/hosts",
        0o644,
        &format!("127.0.0.1 localhost\n::1 localhost\n{} {host}\n", guest.address.ip),
    );
}

#[derive(Debug, PartialEq, Eq)]
pub enum Said {
    /// Something went wrong while the guest came up.
    Problem(String),
    Ready,
    Mark(String),
    /// Send this guest the mark `token` once its card listens on `port`.
    Await {
        token: String,
        port: u16,
    },
    Exit(i32),
    Killed,
    Task {
        thread: u32,
        stuck: bool,
        name: String,
    },
    Frame(String),
    Scanned {
        tainted: u64,
    },
}

impl Said {
    pub fn parse(line: &str) -> Option<Said> {
        let (word, rest) = line.split_once(' ').unwrap_or((line, ""));
        Some(match word {
            "problem" => Said::Problem(rest.trim().into()),
            "ready" => Said::Ready,
            "mark" if is_mark(rest) => Said::Mark(rest.into()),
            "await" => rest.split_once(' ').and_then(|(token, port)| {
                Some(Said::Await { token: token.into(), port: port.parse().ok()? })
            })?,
            "exit" => Said::Exit(rest.parse().ok()?),
            "killed" => Said::Killed,
            "task" => {
                let mut words = rest.splitn(3, ' ');
                Said::Task {
                    thread: words.next()?.parse().ok()?,
                    stuck: words.next()? == "D",
                    name: words.next()?.into(),
                }
            }
            // Without the address in front, which the kernel hides anyway.
            "frame" => Said::Frame(rest.split_once("] ").map_or(rest, |(_, frame)| frame).into()),
            "scanned" => Said::Scanned { tainted: rest.parse().ok()? },
            _ => return None,
        })
    }
}

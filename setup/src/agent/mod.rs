//! The agent in a guest: its init, and the commands that scripts get.

mod cards;
mod command;
mod message;
pub(crate) mod reseed;
mod rule;
pub mod shared_buffer;

pub(crate) use cards::describe_cards;
pub use command::{GuestCommand, MAX_EXEC_OUTPUT, STAMP};
pub use message::{GuestMessage, Section, Stage};
pub use rule::VerbsRule;

use crate::GuestSpec;
pub use crate::process::quote;

const INIT: &str = include_str!("../../guest/init/init.sh");
const CARDS: &str = include_str!("../../guest/init/cards.sh");
const INSPECT: &str = include_str!("../../guest/init/inspect.sh");
const AUDIT: &str = include_str!("../../guest/init/audit.sh");
const ORDERS: &str = include_str!("../../guest/init/orders.sh");
const ROUNDS: &str = include_str!("../../guest/init/rounds.sh");
const RELOAD: &str = include_str!("../../guest/init/reload.sh");
const COLLECT: &str = include_str!("../../guest/init/collect.sh");
const FURNISH: &str = include_str!("../../guest/init/furnish.sh");
const MODULES: &str = include_str!("../../guest/init/modules.sh");
const MOUNT: &str = include_str!("../../guest/init/mount.sh");
const TC: &str = include_str!("../../guest/init/tc.sh");
const REBOOT: &str = include_str!("../../guest/init/reboot.sh");
const SETTINGS: &str = include_str!("../../guest/init/settings.sh");
const EXEC: &str = include_str!("../../guest/init/exec.sh");
const ENTER: &str = include_str!("../../guest/init/enter.sh");
const OUTSIDE: &str = include_str!("../../guest/init/outside.sh");
const MARKS: &str = include_str!("../../guest/init/marks.sh");

/// Marks are files in guests.
pub fn is_mark(name: &str) -> bool {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    name.len() <= 128
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(allowed)
}

/// What a script waits for with one of the agent's commands.
pub enum Wait<'a> {
    Mark(&'a str),
    Listener(&'a str),
}

impl Wait<'_> {
    /// That of the process with this command line, if it is one of those commands.
    pub fn of_command(line: &str) -> Option<Wait<'_>> {
        match line.strip_prefix("/bin/sh /rnicsim/bin/")?.split_once(' ')? {
            ("wait-mark", mark) => Some(Wait::Mark(mark)),
            ("wait-listen", port) => Some(Wait::Listener(port)),
            _ => None,
        }
    }
}

/// Each parameter of `module-args`, as `MODULE.NAME`.
pub(crate) fn parameters(guest: &GuestSpec) -> Vec<String> {
    let mut all = Vec::new();
    for (module, arguments) in &guest.module_args {
        for argument in arguments.split_whitespace() {
            let name = argument.split_once('=').map_or(argument, |(name, _)| name);
            all.push(format!("{module}.{name}").replace('-', "_"));
        }
    }
    all
}

/// Takes a file's path, permissions and content.
type Put<'a> = &'a mut dyn FnMut(&str, u32, &str);

fn flag(on: bool) -> String {
    if on { "1" } else { "" }.to_owned()
}

/// As lines of a shell.
fn assignments(settings: &[(&str, String)]) -> String {
    settings.iter().map(|(name, value)| format!("{name}={}\n", quote(value))).collect()
}

/// The files that every guest boots with.
pub(crate) fn install(guest: &GuestSpec, put: Put) {
    put("init", 0o755, INIT);
    put("rnicsim/cards", 0o644, CARDS);
    put("rnicsim/inspect", 0o644, INSPECT);
    put("rnicsim/audit", 0o644, AUDIT);
    put("rnicsim/orders", 0o644, ORDERS);
    put("rnicsim/rounds", 0o644, ROUNDS);
    put("rnicsim/collect", 0o644, COLLECT);
    put("rnicsim/furnish", 0o644, FURNISH);
    put("rnicsim/exec", 0o755, EXEC);
    if guest.image.is_some() {
        put("rnicsim/enter", 0o755, ENTER);
        put("rnicsim/outside", 0o755, OUTSIDE);
    }
    put("busybox/.keep", 0o644, "");
    let settings = assignments(&[("ALONE", flag(guest.alone))]);
    put("rnicsim/settings", 0o644, &[SETTINGS, &settings].concat());
    for name in ["mark", "wait-mark", "wait-listen", "need-module"] {
        put(&format!("rnicsim/bin/{name}"), 0o755, MARKS);
    }
    put("rnicsim/bin/mount", 0o755, MOUNT);
    put("rnicsim/bin/tc", 0o755, TC);
    if !guest.alone {
        put("rnicsim/bin/modprobe", 0o755, MODULES);
        put("rnicsim/bin/modinfo", 0o755, MODULES);
        put("rnicsim/bin/reload-driver", 0o755, RELOAD);
    }
    put(
        "etc/passwd",
        0o644,
        "root:x:0:0:root:/root:/bin/sh\nnobody:x:65534:65534:nobody:/:/bin/false\n",
    );
    put("etc/group", 0o644, "root:x:0:\nnogroup:x:65534:\n");
}

/// What a node is called on the network.
fn host_name(node: &str) -> String {
    let plain = node.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '-' });
    plain.skip_while(|c| *c == '-').take(63).collect()
}

/// Its `/etc/hosts`.
pub(crate) fn hosts(guest: &GuestSpec) -> String {
    let mut hosts = String::from("127.0.0.1 localhost\n::1 localhost\n");
    for (name, address) in
        [(guest.name.clone(), guest.address().ip)].iter().chain(&guest.neighbours)
    {
        hosts += &format!("{address} {}\n", host_name(name));
    }
    hosts
}

/// The guest's part in its scenario.
pub(crate) fn describe_node(guest: &GuestSpec, put: Put) {
    let settings = [("NODE", host_name(&guest.name)), ("SHARE", flag(guest.share.is_some()))];
    let mut text = assignments(&settings);
    for (place, card) in guest.cards.iter().enumerate() {
        text += &format!("export ADDRESS{}={}\n", cards::suffix(place), card.address());
    }
    put("rnicsim/node", 0o644, &text);
    put("rnicsim/run", 0o644, &guest.run);
    put("etc/hosts", 0o644, &hosts(guest));
    if !guest.collect.is_empty() {
        put("rnicsim/wanted", 0o644, &(guest.collect.join("\n") + "\n"));
    }
    if guest.may_reboot {
        put("rnicsim/bin/reboot", 0o755, REBOOT);
    }
}

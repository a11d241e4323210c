//! The agent in a guest: its init, and the commands that scripts get.

pub(crate) mod reseed;
mod said;
pub mod window;

pub use said::{Said, Section, Stage};

use crate::{GuestSpec, Nic};

const INIT: &str = include_str!("files/init.sh");
const INSPECT: &str = include_str!("files/inspect.sh");
const AUDIT: &str = include_str!("files/audit.sh");
const ORDERS: &str = include_str!("files/orders.sh");
const COLLECT: &str = include_str!("files/collect.sh");
const FURNISH: &str = include_str!("files/furnish.sh");
const MODULES: &str = include_str!("files/modules.sh");
const MOUNT: &str = include_str!("files/mount.sh");
const TC: &str = include_str!("files/tc.sh");
const REBOOT: &str = include_str!("files/reboot.sh");
const SETTINGS: &str = include_str!("files/settings.sh");
const MARKS: &str = include_str!("files/marks.sh");
/// Seconds to wait for a device that is not expected to come.
const SHORT_PATIENCE: &str = "3";

/// `text` as one word of a shell.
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

/// The modules that an audit unloads, in that order. The first is the RDMA driver.
pub fn drivers(nic: Nic) -> Vec<&'static str> {
    match nic {
        Nic::Card(model) => model.linux.modules.iter().rev().map(|module| module.0).collect(),
        Nic::VirtioNet { siw: true } => vec!["siw"],
        Nic::VirtioNet { siw: false } => Vec::new(),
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
    put("rnicsim/inspect", 0o644, INSPECT);
    put("rnicsim/audit", 0o644, AUDIT);
    put("rnicsim/orders", 0o644, ORDERS);
    put("rnicsim/collect", 0o644, COLLECT);
    put("rnicsim/furnish", 0o644, FURNISH);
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
    }
    put(
        "etc/passwd",
        0o644,
        "root:x:0:0:root:/root:/bin/sh\nnobody:x:65534:65534:nobody:/:/bin/false\n",
    );
    put("etc/group", 0o644, "root:x:0:\nnogroup:x:65534:\n");
}

/// What init needs to load `modules` and bring the card up.
pub(crate) fn describe_card(guest: &GuestSpec, modules: &[String], mtu: u16, put: Put) {
    let mut settings = vec![
        ("MTU", mtu.to_string()),
        ("MODULES", modules.join(" ")),
        ("SIW", flag(matches!(guest.nic, Nic::VirtioNet { siw: true }))),
        ("HAS_RDMA", flag(!matches!(guest.nic, Nic::VirtioNet { siw: false }))),
        ("DRIVERS", drivers(guest.nic).join(" ")),
        ("PARAMETERS", parameters(guest).join(" ")),
    ];
    if let Nic::Card(model) = guest.nic {
        let id = format!("{:#06x}:{:#06x}", model.function.vendor, model.function.device);
        settings.extend([
            ("NETDEV", model.linux.netdev.into()),
            ("ETHDEV", model.linux.ethdev.into()),
            ("PCI_ID", id),
        ]);
        if let Some((module, parameter)) = model.linux.timeout_parameter {
            settings.push(("TIMEOUT_FILE", format!("/sys/module/{module}/parameters/{parameter}")));
        }
    }
    if !guest.wait_for_device {
        settings.push(("PATIENCE", SHORT_PATIENCE.into()));
    }
    put("rnicsim/card", 0o644, &assignments(&settings));
}

/// What a node is called on the network.
fn host_name(node: &str) -> String {
    let plain = node.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '-' });
    plain.skip_while(|c| *c == '-').take(63).collect()
}

/// The guest's part in its scenario.
pub(crate) fn describe_node(guest: &GuestSpec, put: Put) {
    let settings = [
        ("NODE", host_name(&guest.name)),
        ("ADDRESS", guest.address.to_string()),
        ("SHARE", flag(guest.share.is_some())),
    ];
    put("rnicsim/node", 0o644, &assignments(&settings));
    put("rnicsim/run", 0o644, &guest.run);
    let mut hosts = String::from("127.0.0.1 localhost\n::1 localhost\n");
    for (name, address) in [(guest.name.clone(), guest.address.ip)].iter().chain(&guest.neighbours)
    {
        hosts += &format!("{address} {}\n", host_name(name));
    }
    put("etc/hosts", 0o644, &hosts);
    if !guest.collect.is_empty() {
        put("rnicsim/wanted", 0o644, &(guest.collect.join("\n") + "\n"));
    }
    if guest.may_reboot {
        put("rnicsim/bin/reboot", 0o755, REBOOT);
    }
}

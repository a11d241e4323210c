//! Writes scenarios as TOML.

use crate::{Scenario, keys};
use firmware::engine::Intervention;
use firmware::gate::Value;
use firmware::time::Timer;
use setup::{GuestSpec, Nic};
use sim::faults::{Action, Assignments, ExpectedCount, FaultSpec};
use sim::{NodeKind, NodeSpec, PeerKind, PeerSpec};
use std::path::Path;
use std::time::Duration;

type Keys = Vec<(&'static str, Option<String>)>;

fn quote(text: &str) -> String {
    toml::Value::from(text).to_string()
}

fn span(span: Duration) -> String {
    quote(&humantime::format_duration(span).to_string())
}

fn path(path: &Path) -> String {
    quote(&std::path::absolute(path).unwrap_or(path.into()).to_string_lossy())
}

/// `None` if there are no items.
fn joined(open: &str, items: impl Iterator<Item = String>, close: &str) -> Option<String> {
    Some(items.collect::<Vec<_>>())
        .filter(|items| !items.is_empty())
        .map(|items| format!("{open}{}{close}", items.join(", ")))
}

fn list(items: impl Iterator<Item = String>) -> Option<String> {
    joined("[", items, "]")
}

fn inline<K: AsRef<str>>(entries: impl Iterator<Item = (K, String)>) -> Option<String> {
    let bare = |key: &str| key.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    let key =
        |key: &str| if bare(key) { key.into() } else { serde_json::Value::from(key).to_string() };
    joined("{ ", entries.map(|(name, value)| format!("{} = {value}", key(name.as_ref()))), " }")
}

fn lines(keys: Keys) -> String {
    keys.into_iter().filter_map(|(key, value)| Some(format!("{key} = {}\n", value?))).collect()
}

fn guest(guest: &GuestSpec) -> Keys {
    let kernel = Some(guest.base.join(&guest.kernel)).filter(|kernel| kernel.exists());
    vec![
        ("card", Some(quote(keys::card_name(guest.nic)))),
        ("soft-rdma", matches!(guest.nic, Nic::VirtioNet { siw: true }).then(|| quote("siw"))),
        ("address", Some(quote(&guest.address.to_string()))),
        ("kernel", Some(kernel.map_or_else(|| quote(&guest.kernel), |kernel| path(&kernel)))),
        ("cpus", (guest.cpus != 1).then(|| guest.cpus.to_string())),
        ("memory", guest.memory.map(|memory| quote(&format!("{memory}M")))),
        ("iommu", guest.iommu.then(|| "true".into())),
        ("wait-for-device", (!guest.wait_for_device).then(|| "false".into())),
        ("packages", list(guest.packages.iter().map(|name| quote(name)))),
        ("modules", list(guest.modules.iter().map(|name| quote(name)))),
        (
            "module-args",
            inline(guest.module_args.iter().map(|(name, arguments)| (name, quote(arguments)))),
        ),
        ("programs", list(guest.programs.iter().map(|program| path(program)))),
        ("files", inline(guest.files.iter().map(|(inside, outside)| (inside, path(outside))))),
        ("run", Some(quote(&guest.run))),
        ("kill-after", guest.kill_after.map(span)),
        ("expect.exit", Some(quote("any"))),
    ]
}

fn peer(peer: &PeerSpec) -> Keys {
    let mut keys = vec![
        ("peer", Some(quote(peer.kind.name()))),
        ("address", Some(quote(&peer.address.to_string()))),
        (
            "port",
            (peer.port != PeerSpec::new(peer.kind, peer.address).port)
                .then(|| peer.port.to_string()),
        ),
    ];
    if peer.kind == PeerKind::RpingClient {
        let values = [
            ("server", quote(&peer.server.to_string())),
            ("count", peer.count.to_string()),
            ("size", peer.size.to_string()),
            ("expect.exit", quote("any")),
        ];
        keys.extend(
            values
                .map(|(key, value)| (key, Some(value)))
                .into_iter()
                .chain([("after", peer.after.as_deref().map(quote))]),
        );
    }
    keys
}

fn firmware(node: &NodeSpec) -> Keys {
    let (firmware, plain) = (
        node.model().and_then(|model| model.firmwares.get(node.firmware)),
        NodeSpec::new("", node.kind.clone()),
    );
    let lacks = |timer: &Timer| firmware.is_some_and(|firmware| firmware.1.contains(timer));
    let changed = Timer::ALL
        .into_iter()
        .filter(|timer| node.timeouts[*timer] != plain.timeouts[*timer].filter(|_| !lacks(timer)));
    let offer = [
        ("revision", node.offer.revision.map(|n| n.to_string())),
        ("crc", node.offer.crc.map(|on| on.to_string())),
        ("markers", node.offer.markers.map(|on| on.to_string())),
    ];
    vec![
        ("firmware", firmware.map(|firmware| quote(firmware.0))),
        (
            "timers",
            inline(changed.map(|timer| {
                (timer.name(), node.timeouts[timer].map_or_else(|| quote("never"), span))
            })),
        ),
        (
            "mpa",
            inline(
                offer
                    .into_iter()
                    .filter(|_| node.offer != plain.offer)
                    .filter_map(|(key, value)| Some((key, value?))),
            ),
        ),
    ]
}

/// The whole scenario, but expecting nothing: only what fails any run fails it. Its paths are absolute.
pub fn document(scenario: &Scenario) -> String {
    let spec = &scenario.topology.spec;
    let mut text = lines(vec![
        ("description", Some(quote(&scenario.description))),
        ("seed", Some(spec.seed.to_string())),
        ("mtu", Some(spec.mtu.to_string())),
        ("timeout", Some(span(scenario.timeout))),
        ("settle", Some(span(scenario.settle))),
        ("audit", scenario.audit.then(|| "true".into())),
    ]);
    for (index, node) in spec.nodes.iter().enumerate() {
        let own =
            match (&node.kind, scenario.topology.guests.iter().find(|guest| guest.node == index)) {
                (NodeKind::Peer(spec), _) => peer(spec),
                (_, Some(spec)) => guest(spec),
                _ => scenario
                    .topology
                    .taps
                    .iter()
                    .filter(|tap| tap.0 == index)
                    .map(|tap| ("tap", Some(quote(&tap.1))))
                    .collect(),
            };
        text += &format!(
            "\n[node.{}]\n{}{}",
            serde_json::Value::from(&node.name[..]),
            lines(own),
            lines(firmware(node))
        );
    }
    spec.faults.iter().fold(text, |text, each| text + "\n[[fault]]\n" + &fault(each, &spec.nodes))
}

/// The fault's keys, a line each.
pub fn fault(fault: &FaultSpec, nodes: &[NodeSpec]) -> String {
    let value = |value: &Value| match value {
        Value::Number(number) => number.to_string(),
        Value::Text(text) => quote(text),
    };
    let table =
        |fields: &Assignments| inline(fields.iter().map(|field| (&field.0, value(&field.1))));
    let mut keys = vec![
        ("node", Some(quote(&nodes[fault.node].name))),
        ("on", Some(quote(&fault.on))),
        ("match", table(&fault.matches)),
        ("nth", (fault.nth != 1).then(|| fault.nth.to_string())),
        (
            "times",
            fault.times.map_or(Some(quote("all")), |times| (times != 1).then(|| times.to_string())),
        ),
        ("chance", fault.chance.map(|chance| format!("{chance:?}"))),
        ("after", fault.after.as_deref().map(quote)),
        ("delay", fault.delay.map(span)),
        ("mark", fault.mark.as_deref().map(quote)),
        (
            "expect.seen",
            fault.expect_seen.map(|seen| match seen {
                ExpectedCount::Any => quote("any"),
                ExpectedCount::Exactly(seen) => seen.to_string(),
            }),
        ),
        ("do", Some(quote(fault.action.name()))),
    ];
    match &fault.action {
        Action::HoldFor(length) => keys.push(("for", Some(span(*length)))),
        Action::HoldUntil(mark) => keys.push(("until", Some(quote(mark)))),
        Action::Edit(set) => keys.push(("set", table(set))),
        Action::Refuse { error } => keys.push(("error", error.as_deref().map(quote))),
        Action::Truncate(bytes) => keys.push(("bytes", Some(bytes.to_string()))),
        Action::Raise { event, set } => {
            keys.extend([("event", Some(quote(event))), ("set", table(set))])
        }
        Action::Connection(Intervention::Inject(bytes)) => keys.push((
            "hex",
            Some(quote(&bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>())),
        )),
        Action::Connection(Intervention::Terminate(code)) => {
            keys.extend(
                [("layer", code.layer), ("type", code.kind), ("code", code.code)]
                    .map(|(key, part)| (key, Some(part.to_string()))),
            );
        }
        _ => {}
    }
    lines(keys)
}

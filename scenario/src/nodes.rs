//! The `[node.NAME]` tables.

use crate::reader::{Item, Read, Table};
use crate::{Expectations, Scenario, Source, keys, regex, units};
use firmware::gate::ViolationKind;
use firmware::time::Timer;
use setup::PREVIOUS;
use setup::{GuestSpec, Nic};
use sim::names::normalise;
use sim::{Address, NodeKind, NodeSpec, PeerKind, PeerSpec};
use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

const CLIENT_KEYS: &[&str] = &["server", "count", "size", "after"];
const PEER_KEYS: &[&str] = &["peer", "port"];
/// Those that guests and peers share.
const COMMON_KEYS: &[&str] = &["address", "timers", "mpa", "expect"];
const MAX_NODES: usize = 4096;
const MAX_GUESTS: usize = 64;
/// So that the files named after it fit a file name.
const MAX_NAME: usize = 64;

pub fn read_all(items: &[Item], scenario: &mut Scenario) -> Read<()> {
    let (mut names, mut addresses) = (BTreeMap::new(), BTreeMap::new());
    for (index, &item) in items.iter().enumerate() {
        let table = item.table(keys::NODE)?;
        if index >= MAX_NODES
            || table.get("card").is_some() && scenario.topology.guests.len() >= MAX_GUESTS
        {
            return Err(item.key_problem(format!(
                "a scenario has at most {MAX_NODES} nodes, of which {MAX_GUESTS} guests"
            )));
        }
        if !(1..=MAX_NAME).contains(&item.name.len()) || item.name.contains(char::is_control) {
            return Err(item.key_problem(format!(
                "a node's name has 1 to {MAX_NAME} bytes, and no control characters"
            )));
        }
        if let Some(twin) = names.insert(normalise(item.name), item.name) {
            return Err(item.key_problem(format!("`{twin}` and `{}` are the same name", item.name)));
        }
        let address = table.optional("address", |item| item.parsed(units::address))?;
        if let Some(twin) = address.and_then(|address| addresses.insert(address.ip, item.name)) {
            return Err(table
                .require("address")?
                .problem(format!("node `{twin}` has this address already")));
        }
        let (node, expectations) = read(index, item.name, &table, address, scenario)?;
        scenario.topology.spec.nodes.push(node);
        scenario.expectations.push(expectations);
    }
    Ok(())
}

fn read(
    index: usize,
    name: &str,
    table: &Table,
    address: Option<Address>,
    scenario: &mut Scenario,
) -> Read<(NodeSpec, Expectations)> {
    let address = || {
        address.ok_or_else(|| {
            table.problem(format!("node `{name}` needs an `address`, such as \"192.0.2.1/24\""))
        })
    };
    let (kind, what, expectable): (_, _, &[&str]) = if let Some(card) = table.get("card") {
        table.only("a guest", |key| {
            !PEER_KEYS.contains(&key) && !CLIENT_KEYS.contains(&key) && key != "tap"
        })?;
        let card = keys::cards()[card.choice("card", &keys::cards())?];
        let siw = table.optional("soft-rdma", |item| item.choice("driver", &["siw"]))?.is_some();
        let nic = devmodel::model(card).map_or(Nic::VirtioNet { siw }, Nic::Card);
        table.only(card, |key| key != "soft-rdma" || card == keys::VIRTIO_NET)?;
        scenario.topology.guests.push(guest(
            GuestSpec::new(index, name, nic, address()?),
            table,
            &scenario.source,
        )?);
        let kind =
            if card == keys::VIRTIO_NET { NodeKind::Port } else { NodeKind::Card(card.into()) };
        (
            kind,
            card,
            &["exit", "output", "no-output", "kernel-log", "no-kernel-log", "hang", "violations"],
        )
    } else if let Some(kind) = table.get("peer") {
        let kind = PeerKind::ALL[kind.choice("peer", &keys::peers())?];
        let is_client = kind == PeerKind::RpingClient;
        table.only(kind.name(), |key| {
            PEER_KEYS.contains(&key)
                || COMMON_KEYS.contains(&key)
                || is_client && CLIENT_KEYS.contains(&key)
        })?;
        let expectable: &[&str] =
            if is_client { &["exit", "output", "no-output"] } else { &["output", "no-output"] };
        (NodeKind::Peer(peer(PeerSpec::new(kind, address()?), table)?), kind.name(), expectable)
    } else if let Some(tap) = table.get("tap") {
        table.only("a TAP port", |key| key == "tap")?;
        let interface = Some(tap.text()?).filter(|name| live::tap::is_name(name));
        scenario.topology.taps.push((
            index,
            interface.ok_or_else(|| tap.problem("this cannot name an interface"))?.into(),
        ));
        (NodeKind::Port, "a TAP port", &[])
    } else {
        return Err(table.problem(format!("node `{name}` needs a `card`, a `peer` or a `tap`")));
    };
    let mut node = NodeSpec::new(name, kind);
    firmware(&mut node, table, what)?;
    let mut expectations =
        Expectations { exit: expectable.contains(&"exit").then_some(0), ..Expectations::default() };
    if let Some(expect) = table.optional("expect", |item| item.table(keys::NODE_EXPECT))? {
        expect.only(what, |key| expectable.contains(&key))?;
        let exit = expect.optional("exit", |item| {
            if item.is_word("any") { Ok(None) } else { item.number(0..=255).map(Some) }
        })?;
        expectations = Expectations {
            exit: exit.unwrap_or(expectations.exit),
            exit_is_written: exit.is_some(),
            output: expect.each("output", regex)?,
            no_output: expect.each("no-output", regex)?,
            kernel_log: expect.each("kernel-log", regex)?,
            no_kernel_log: expect.each("no-kernel-log", regex)?,
            hang: expect.optional("hang", regex)?,
            violations: expect.each("violations", |item| {
                Ok(ViolationKind::ALL[item.choice("violation", &keys::violations())?])
            })?,
        };
    }
    Ok((node, expectations))
}

/// The keys that say how the node's firmware behaves.
fn firmware(node: &mut NodeSpec, table: &Table, what: &str) -> Read<()> {
    let (model, is_peer) = (node.model(), matches!(node.kind, NodeKind::Peer(_)));
    let firmwares = model.map_or(&[][..], |model| model.firmwares);
    let newest = if is_peer { Some(2) } else { model.and_then(|model| model.mpa).map(|mpa| mpa.1) };
    table.only(what, |key| key != "firmware" || !firmwares.is_empty())?;
    table.only(&format!("{what}, whose driver negotiates MPA: use `module-args`"), |key| {
        key != "mpa" || newest.is_some()
    })?;
    let names: Vec<_> = firmwares.iter().map(|firmware| firmware.0).collect();
    node.firmware =
        table.optional("firmware", |item| item.choice("firmware", &names))?.unwrap_or(0);
    for &timer in firmwares.get(node.firmware).map_or(&[][..], |firmware| firmware.1) {
        node.timeouts[timer] = None;
    }
    for (index, item) in
        table.optional("timers", |item| item.named("timer", &keys::timers()))?.unwrap_or_default()
    {
        let timer = Timer::ALL[index];
        if !is_peer && model.is_none_or(|model| !model.timers.contains(&timer)) {
            return Err(item.key_problem(format!(
                "on {what} the driver owns the timer `{}`: set it with `module-args`",
                timer.name()
            )));
        }
        node.timeouts[timer] = if item.is_word("never") { None } else { Some(item.duration()?) };
    }
    if let Some(mpa) = table.optional("mpa", |item| item.table(keys::MPA))? {
        node.offer.revision = mpa
            .optional("revision", |item| item.number(0..=newest.unwrap_or(0)))?
            .or(node.offer.revision);
        node.offer.crc = mpa.optional("crc", Item::flag)?.or(node.offer.crc);
        node.offer.markers = mpa.optional("markers", Item::flag)?.or(node.offer.markers);
        let off = |key: &str| mpa.get(key).and_then(|item| item.as_flag()) == Some(false);
        mpa.only("revision 0, which always has CRCs and markers", |key| {
            node.offer.revision != Some(0) || !off(key)
        })?;
    }
    Ok(())
}

fn peer(mut peer: PeerSpec, table: &Table) -> Read<PeerSpec> {
    peer.port = table.optional("port", |item| item.number(1..=u16::MAX))?.unwrap_or(peer.port);
    if peer.kind == PeerKind::RpingClient {
        peer.server = table.require("server")?.parsed(|text| {
            text.trim()
                .parse()
                .map_err(|_| "`server` takes an IPv4 address without a prefix".into())
        })?;
        peer.count =
            table.optional("count", |item| item.number(1..=u64::MAX))?.unwrap_or(peer.count);
        peer.size = table
            .optional("size", |item| item.number(1..=sim::MAX_PING_SIZE))?
            .unwrap_or(peer.size);
        peer.after = table.optional("after", Item::mark)?;
    }
    Ok(peer)
}

/// A host's file that must exist.
fn path(item: Item, source: &Source) -> Read<PathBuf> {
    let path = source.base.join(item.text()?);
    if !source.is_bundled && !path.exists() {
        return Err(item.problem(format!(
            "there is no file {}; paths start at the scenario's folder",
            path.display()
        )));
    }
    Ok(path)
}

/// A name that goes into a command line.
fn identifier(text: &str, what: &str) -> Result<String, String> {
    let valid = text.trim().starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.trim().chars().all(|c| c.is_ascii_alphanumeric() || "+-._".contains(c));
    valid.then(|| text.trim().to_lowercase()).ok_or_else(|| {
        format!("`{}` cannot name a {what}; several go in a list", text.escape_debug())
    })
}

/// As apt has it, `NAME/RELEASE` asks for that release's version.
fn package(text: &str) -> Result<String, String> {
    match text.split_once('/') {
        None => identifier(text, "package"),
        Some((name, release)) if release.trim().eq_ignore_ascii_case(PREVIOUS) => {
            Ok(format!("{}/{PREVIOUS}", identifier(name, "package")?))
        }
        Some(_) => {
            Err(format!("only `/{PREVIOUS}` can follow a package's name, for Debian 12's version"))
        }
    }
}

fn guest(mut guest: GuestSpec, table: &Table, source: &Source) -> Read<GuestSpec> {
    guest.kernel =
        table.optional("kernel", |item| item.text().map(String::from))?.unwrap_or(guest.kernel);
    guest.base = if source.is_bundled { PathBuf::new() } else { source.base.clone() };
    guest.run = table.each("run", Item::text)?.join("\n");
    guest.kill_after = table.optional("kill-after", Item::duration)?;
    guest.wait_for_device = table.optional("wait-for-device", Item::flag)?.unwrap_or(true);
    guest.iommu = table.optional("iommu", Item::flag)?.unwrap_or(false);
    guest.cpus = table.optional("cpus", |item| item.number(1..=16))?.unwrap_or(1);
    guest.memory =
        table.optional("memory", |item| item.parsed(units::size))?.map(|bytes| bytes >> 20);
    guest.programs = table.each("programs", |item| path(item, source))?;
    guest.packages = table.each("packages", |item| item.parsed(package))?;
    guest.modules = table.each("modules", |item| item.parsed(|text| identifier(text, "module")))?;
    guest.module_args = table.map("module-args", |item| {
        let parameters =
            item.list().into_iter().map(Item::text).collect::<Read<Vec<_>>>()?.join(" ");
        let is_plain = |word: &str| {
            word.starts_with(|c: char| c.is_ascii_alphabetic())
                && word.chars().all(|c| c.is_ascii_graphic() && c != '"')
        };
        if !parameters.split_whitespace().all(is_plain) {
            return Err(item.problem(
                "write a module's parameters as `name=value`, with spaces only between them",
            ));
        }
        Ok((
            identifier(item.name, "module").map_err(|message| item.key_problem(message))?,
            parameters,
        ))
    })?;
    guest.files = table.map("files", |item| {
        let inside = Path::new(item.name);
        if !inside.is_absolute()
            || inside.file_name().is_none()
            || item.name.contains('\0')
            || inside.components().any(|part| part == Component::ParentDir)
        {
            return Err(
                item.key_problem("a path in the guest is absolute, such as \"/etc/dat.conf\"")
            );
        }
        Ok((item.name.into(), path(item, source)?))
    })?;
    Ok(guest)
}

//! The `[node.NAME]` tables.

use super::further_cards::{self, FurtherCards};
use super::{Context, card_name, expect, firmware, guest, nics, peer};
use crate::forms::{Form, duration, one_of, parsed, text};
use crate::patterns::Patterns;
use crate::table::{self, Table};
use crate::tree::{Item, Read};
use crate::variants::is_guest;
use crate::{Expectations, Language, Scenario, units};
use card::{IWARP, ROCE};
use serde_json::Value as Json;
use setup::{GuestCard, GuestSpec, Nic, SoftRdma};
use sim::names::{is_interface, normalise};
use sim::{Address, LinkSpec, NodeId, NodeKind, NodeSpec, PeerKind, PeerSpec};
use std::collections::BTreeMap;
use std::net::Ipv4Addr;

const MAX_NODES: usize = 4096;
const MAX_GUESTS: usize = 64;
/// So that the files named after it fit a file name.
const MAX_NAME: usize = 64;
const NO_ADDRESS: Address = Address { ip: Ipv4Addr::UNSPECIFIED, prefix: 0 };

/// All that a scenario has on one node.
struct Node {
    spec: NodeSpec,
    role: Role,
    expectations: Expectations,
    /// Whether a peer speaks RoCEv2 unless it is told otherwise.
    is_among_roce: bool,
}

enum Role {
    Guest(Box<GuestSpec>),
    /// A further card, with its guest's name.
    Card(GuestCard, String),
    Peer(PeerSpec),
    /// With the interface's name.
    Tap(String),
}

impl Node {
    fn new(name: &str, role: Role) -> Node {
        let of_card = |card: &GuestCard| card.nic.model().map_or(NodeKind::Port, NodeKind::Card);
        let kind = match &role {
            Role::Guest(guest) => of_card(&guest.cards[0]),
            Role::Card(card, _) => of_card(card),
            Role::Peer(peer) => NodeKind::Peer(peer.clone()),
            Role::Tap(_) => NodeKind::Port,
        };
        Node {
            spec: NodeSpec::new(name, kind),
            role,
            expectations: Expectations::default(),
            is_among_roce: false,
        }
    }

    fn guest(name: &str, cards: Vec<GuestCard>) -> Node {
        Node::new(name, Role::Guest(GuestSpec::new(name, cards).into()))
    }

    fn peer(name: &str, kind: PeerKind) -> Node {
        Node::new(name, Role::Peer(PeerSpec::new(kind, NO_ADDRESS)))
    }

    fn address(&self) -> Option<Address> {
        match &self.role {
            Role::Guest(guest) => Some(guest.address()),
            Role::Card(card, _) => Some(card.address()),
            Role::Peer(peer) => Some(peer.address),
            Role::Tap(_) => None,
        }
    }
}

fn card_form(context: &Context) -> Form<'static, Nic> {
    one_of("card", nics(context.language.models), |nic| card_name(*nic))
}

fn peer_form() -> Form<'static, PeerKind> {
    one_of("peer", PeerKind::ALL.into(), |kind| kind.name())
}

fn declare(table: &mut Table, node: &mut Node, context: &Context) -> Read<()> {
    match &mut node.role {
        Role::Guest(spec) => {
            declare_card(table, &mut spec.cards[0], &mut node.spec, context)?;
            guest::declare(table, spec, context)?;
            expect::declare(table, &mut node.expectations, expect::Of::Guest, context)?;
            table.stands_for("a guest");
        }
        Role::Card(card, guest) => {
            table
                .key("guest", text(), "Makes the node a further card of this guest")
                .required(guest)?;
            declare_card(table, card, &mut node.spec, context)?;
            table.stands_for(format!("a further card: it belongs to node `{guest}`"));
            expect::declare(table, &mut node.expectations, expect::Of::Card, context)?;
        }
        Role::Peer(peer) => {
            table.stands_for(peer.kind.name());
            table
                .key("peer", peer_form(), "Makes the node a built-in peer")
                .required(&mut peer.kind)?;
            declare_address(table, &mut peer.address)?;
            peer::declare(table, peer)?;
            let choices = if node.is_among_roce { [&ROCE, &IWARP] } else { [&IWARP, &ROCE] };
            firmware::declare_transport(table, &mut node.spec, &choices, "")?;
            firmware::declare(table, &mut node.spec, peer.kind.name())?;
            peer::declare_private_data(table, peer, &node.spec)?;
            node.spec.kind = NodeKind::Peer(peer.clone());
            expect::declare(table, &mut node.expectations, expect::Of::Peer(peer.kind), context)?;
        }
        Role::Tap(interface) => {
            table.stands_for("a TAP port");
            let name = text().checked(|name| {
                if is_interface(name) {
                    return Ok(());
                }
                Err("this cannot name an interface".into())
            });
            table
                .key("tap", name, "Makes the node a port on this TAP interface of the host")
                .required(interface)?;
        }
    }
    declare_link(table, &mut node.spec.link)
}

fn declare_card(
    table: &mut Table,
    card: &mut GuestCard,
    spec: &mut NodeSpec,
    context: &Context,
) -> Read<()> {
    let name = card_name(card.nic);
    table
        .key("card", card_form(context), "Makes the node a guest with this card")
        .required(&mut card.nic)?;
    table.stands_for(name);
    declare_address(table, &mut card.ports[0].address)?;
    guest::declare_soft_rdma(table, &mut card.nic)?;
    spec.speaks_iwarp = card.nic.soft() == Some(SoftRdma::Siw);
    match (card.nic.model(), card.nic.soft()) {
        (Some(model), _) => firmware::declare_transport(table, spec, model.transports, name)?,
        (_, Some(soft)) => {
            firmware::declare_transport(table, spec, &[soft.transport()], soft.name())?
        }
        (None, None) => {
            firmware::declare_transport(table, spec, &[&IWARP], "virtio-net without `soft-rdma`")?
        }
    }
    card.transport = spec.transport;
    firmware::declare(table, spec, name)
}

fn declare_address(table: &mut Table, address: &mut Address) -> Read<()> {
    let form = parsed(units::address, Address::to_string);
    table.key("address", form, "An IPv4 address with its prefix").required(address)?;
    Ok(())
}

fn declare_link(table: &mut Table, link: &mut LinkSpec) -> Read<()> {
    table.inner("link", "key", "The node's cable to the switch, each way", |table| {
        table
            .key("latency", duration(), "How long a frame is on it")
            .or(LinkSpec::default().latency, &mut link.latency)?;
        table
            .key("rate", parsed(units::rate, units::show_rate), "Such as \"100Mbit\"")
            .optional(&mut link.rate)?;
        Ok(())
    })
}

pub fn schema(language: &Language) -> Json {
    let card = |nic| GuestCard::new(NodeId(0), nic, NO_ADDRESS);
    let guests = nics(language.models).into_iter().flat_map(|nic| {
        [Node::guest("", vec![card(nic)]), Node::new("", Role::Card(card(nic), String::new()))]
    });
    let peers = PeerKind::ALL.map(|kind| Node::peer("", kind));
    let samples = guests.chain(peers).chain([Node::new("", Role::Tap(String::new()))]);
    table::describe(samples, |table, node| {
        declare(table, node, &Context::blank(&Patterns::default(), language))
    })
}

/// A node's keys depend on its role, so that is looked at first. A guest has the `further` cards too.
fn read(
    index: NodeId,
    item: &Item,
    further: Vec<GuestCard>,
    is_among_roce: bool,
    context: &Context,
) -> Read<Node> {
    let name = &item.name;
    let schema = &context.language.schema()["properties"]["node"]["additionalProperties"];
    table::read(item, schema, |table| {
        let mut node = if let Some(card) = table.unread("card") {
            let card = GuestCard::new(index, (card_form(context).read)(card)?, NO_ADDRESS);
            if is_guest(item) {
                Node::guest(name, [vec![card], further].concat())
            } else {
                Node::new(name, Role::Card(card, String::new()))
            }
        } else if let Some(peer) = table.unread("peer") {
            Node { is_among_roce, ..Node::peer(name, (peer_form().read)(peer)?) }
        } else if table.unread("tap").is_some() {
            Node::new(name, Role::Tap(String::new()))
        } else {
            return Err(item.problem(format!("node `{name}` needs a `card`, a `peer` or a `tap`")));
        };
        if node.address().is_some() && table.unread("address").is_none() {
            let message = format!("node `{name}` needs an `address`, such as \"192.0.2.1/24\"");
            return Err(item.problem(message));
        }
        declare(table, &mut node, context)?;
        Ok(node)
    })
}

/// Whether the guests among `nodes` speak RoCEv2, and nothing else.
fn all_speak_roce(nodes: &[NodeSpec]) -> bool {
    let of_guests = || nodes.iter().filter(|node| !matches!(node.kind, NodeKind::Peer(_)));
    let speaks_iwarp =
        |node: &NodeSpec| node.speaks_iwarp || node.model().is_some() && !node.speaks_roce();
    of_guests().any(NodeSpec::speaks_roce) && !of_guests().any(speaks_iwarp)
}

pub fn read_all(items: &[Item], scenario: &mut Scenario, context: &Context) -> Read<()> {
    let (mut names, mut addresses) = (BTreeMap::new(), BTreeMap::new());
    let topology = &mut scenario.topology;
    // First, as a guest's defaults depend on all its cards.
    let mut further = FurtherCards::default();
    for (index, item) in
        NodeId::each(items).filter(|(_, item)| item.get("guest").is_some()).take(MAX_NODES)
    {
        if let Role::Card(card, _) = read(index, item, Vec::new(), false, context)?.role {
            further.add(card, items)?;
        }
    }
    // So do a peer's on the scenario's cards. What is wrong with one is reported in its turn.
    let guests = NodeId::each(items).filter(|(_, item)| item.get("card").is_some()).take(MAX_NODES);
    let cards: Vec<_> = guests
        .filter_map(|(index, item)| {
            Some(read(index, item, further.of(index), false, context).ok()?.spec)
        })
        .collect();
    let is_among_roce = all_speak_roce(&cards);
    for (index, item) in NodeId::each(items) {
        let name = &item.name;
        if index.0 >= MAX_NODES || is_guest(item) && topology.guests.len() >= MAX_GUESTS {
            return Err(item.key_problem(format!(
                "a scenario has at most {MAX_NODES} nodes, of which {MAX_GUESTS} guests"
            )));
        }
        if !(1..=MAX_NAME).contains(&name.len()) || name.contains(char::is_control) {
            return Err(item.key_problem(format!(
                "a node's name has 1 to {MAX_NAME} bytes, and no control characters"
            )));
        }
        if let Some(twin) = names.insert(normalise(name), name) {
            return Err(item.key_problem(format!("`{twin}` and `{name}` are the same name")));
        }
        let mut node = read(index, item, further.of(index), is_among_roce, context)?;
        node.spec.guest = further.guest_of(index);
        if let Some(twin) = node.address().and_then(|address| addresses.insert(address.ip, name)) {
            let address = item.get("address").unwrap_or(item);
            return Err(address.problem(format!("node `{twin}` has this address already")));
        }
        match node.role {
            Role::Guest(guest) => {
                further_cards::check_networks(&guest, items)?;
                topology.guests.push(GuestSpec { base: context.base.into(), ..*guest })
            }
            Role::Card(..) | Role::Peer(_) => {}
            Role::Tap(interface) => topology.taps.push((index, interface)),
        }
        topology.spec.nodes.push(node.spec);
        scenario.expectations.push(node.expectations);
    }
    Ok(())
}

pub fn write(scenario: &Scenario, index: NodeId, context: &Context) -> String {
    let topology = &scenario.topology;
    let spec = topology.spec.nodes[index].clone();
    let role = if let NodeKind::Peer(peer) = &spec.kind {
        Role::Peer(peer.clone())
    } else if let Some(guest) = topology.guests.iter().find(|guest| guest.has(index)) {
        match guest.number_of(index) {
            1 => Role::Guest(guest.clone().into()),
            number => Role::Card(guest.cards[number - 1].clone(), guest.name.clone()),
        }
    } else {
        let tap = topology.taps.iter().find(|tap| tap.0 == index);
        Role::Tap(tap.map(|tap| tap.1.clone()).unwrap_or_default())
    };
    let mut node = Node {
        spec,
        role,
        expectations: scenario.expectations[index].clone(),
        is_among_roce: all_speak_roce(&topology.spec.nodes),
    };
    table::write(|table| declare(table, &mut node, context))
}

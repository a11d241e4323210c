//! The nodes that are further cards of a guest.

use crate::tree::{Item, Read};
use crate::variants::is_guest;
use setup::{GuestCard, GuestSpec};
use sim::NodeId;

/// Of one guest, with its first.
const MAX_CARDS: usize = 8;

/// Each with the node of its guest.
#[derive(Default)]
pub struct FurtherCards(Vec<(NodeId, GuestCard)>);

impl FurtherCards {
    /// `nodes` are the tables of all nodes.
    pub fn add(&mut self, card: GuestCard, nodes: &[Item]) -> Read<()> {
        let key = nodes[card.node].get("guest").unwrap_or(&nodes[card.node]);
        let (ids, names): (Vec<_>, Vec<_>) = NodeId::each(nodes)
            .filter(|(_, node)| is_guest(node))
            .map(|(id, node)| (id, &*node.name))
            .unzip();
        if ids.is_empty() {
            return Err(
                key.problem("there is no guest: a guest is a node with a `card` and no `guest`")
            );
        }
        let guest = ids[key.choice("guest", &names)?];
        if self.of(guest).len() + 1 == MAX_CARDS {
            return Err(key.problem(format!("a guest has at most {MAX_CARDS} cards")));
        }
        self.0.push((guest, card));
        Ok(())
    }

    pub fn of(&self, guest: NodeId) -> Vec<GuestCard> {
        self.0.iter().filter(|entry| entry.0 == guest).map(|entry| entry.1.clone()).collect()
    }

    pub fn guest_of(&self, card: NodeId) -> Option<NodeId> {
        self.0.iter().find(|entry| entry.1.node == card).map(|entry| entry.0)
    }
}

/// Refuses two cards in one network, of which a fault would find one idle.
pub fn check_networks(guest: &GuestSpec, nodes: &[Item]) -> Read<()> {
    for (place, card) in guest.cards.iter().enumerate() {
        let shares = |other: &&GuestCard| {
            let (own, other) = (card.address(), other.address());
            let mask = own.mask() & other.mask();
            own.ip & mask == other.ip & mask
        };
        if let Some(other) = guest.cards[..place].iter().find(shares) {
            let (node, other) = (&nodes[card.node], &nodes[other.node].name);
            return Err(node.get("address").unwrap_or(node).problem(format!("node `{other}` is in this network already, and Linux would send all through one card: give each card of a guest a network of its own")));
        }
    }
    Ok(())
}

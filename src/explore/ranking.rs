//! The order in which single mishaps are tried: what is most likely to find the driver in a new state comes first.

use super::census::Place;
use super::mishaps::{Family, Mishap, Repertoire};
use firmware::gate::Boundary;
use std::collections::BTreeMap;

/// What a mishap loses in rank for each like it that comes earlier: more than a family has at one message.
const REPEAT: usize = 10;

/// How far from the driver's own choices a message is. What the network does comes first.
fn depth(boundary: Boundary, is_at_a_peer: bool) -> usize {
    match boundary {
        // The driver has not heard of it yet, and so is as it was at the message before.
        Boundary::StreamRx | Boundary::WireRx if !is_at_a_peer => 2,
        Boundary::StreamRx | Boundary::StreamTx | Boundary::WireRx | Boundary::WireTx => 0,
        Boundary::Event | Boundary::Command => 1,
        Boundary::Reply | Boundary::Cqe => 2,
        Boundary::Doorbell | Boundary::Irq => 3,
    }
}

fn distance(repertoire: &Repertoire, place: &Place) -> usize {
    let is_peer = repertoire.is_peer(place.at.node);
    let depth = repertoire.point(place).map_or(0, |point| depth(point.boundary, is_peer));
    let is_chaff = place.at.on.ends_with(".frame") || place.at.on.ends_with(".arp");
    depth + place.rank + usize::from(!is_peer) + 3 * usize::from(is_chaff)
}

/// Whether the same node does the same in the same phase, only at another message.
fn are_alike(first: &Mishap, second: &Mishap) -> bool {
    let deeds = |mishap: &Mishap| {
        let faults = mishap.faults.iter();
        faults.map(|fault| (fault.node, fault.action.clone(), fault.delay)).collect::<Vec<_>>()
    };
    first.phase == second.phase && first.family == second.family && deeds(first) == deeds(second)
}

/// All mishaps at `places`. Each is tried once in a phase before any is tried there again.
pub fn in_order(repertoire: &Repertoire, places: &[Place]) -> Vec<Mishap> {
    let mut ranked = Vec::new();
    for place in places {
        let mut earlier: BTreeMap<Family, usize> = BTreeMap::new();
        for mishap in repertoire.at(place) {
            let earlier = earlier.entry(mishap.family).or_default();
            ranked.push((3 * distance(repertoire, place) + *earlier, mishap));
            *earlier += 1;
        }
    }
    ranked.sort_by_key(|(rank, _)| *rank);
    // One of each kind, and how many of that kind there have been.
    let mut kinds: Vec<(Mishap, usize)> = Vec::new();
    for (rank, mishap) in &mut ranked {
        match kinds.iter_mut().find(|(kind, _)| are_alike(kind, mishap)) {
            Some((_, count)) => {
                *rank += REPEAT * *count;
                *count += 1;
            }
            None => kinds.push((mishap.clone(), 1)),
        }
    }
    ranked.sort_by_key(|(rank, _)| *rank);
    ranked.into_iter().map(|(_, mishap)| mishap).collect()
}

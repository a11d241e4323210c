//! The order in which single mutations are tried: what is most likely to find the driver in a new state comes first.

use crate::mutate::Mutator;
use crate::trace_index::InjectionSite;
use crate::trial::Mutation;
use firmware::point::Boundary;
use scenario::defect::Family;
use std::collections::BTreeMap;

/// What a mutation loses in rank for each like it that comes earlier: more than a family has at one message.
const REPEAT: usize = 10;

/// How far from the driver's own choices a message is. What the network does comes first.
fn depth(boundary: Boundary, is_at_a_peer: bool) -> usize {
    match boundary {
        // The driver has not heard of it yet, and so is as it was at the message before.
        Boundary::StreamRx | Boundary::WireRx | Boundary::PacketRx if !is_at_a_peer => 2,
        Boundary::StreamRx
        | Boundary::StreamTx
        | Boundary::WireRx
        | Boundary::WireTx
        | Boundary::PacketRx
        | Boundary::PacketTx => 0,
        Boundary::Event | Boundary::Command => 1,
        Boundary::Reply | Boundary::Cqe => 2,
        Boundary::Doorbell | Boundary::Irq => 3,
    }
}

fn distance(mutator: &Mutator, site: &InjectionSite) -> usize {
    let is_peer = mutator.is_peer(site.at.node);
    let depth = mutator.point(site).map_or(0, |point| depth(point.boundary, is_peer));
    let is_chaff = site.at.on.ends_with(".frame") || site.at.on.ends_with(".arp");
    depth + site.rank + usize::from(!is_peer) + 3 * usize::from(is_chaff)
}

/// Whether the same node does the same in the same phase, only at another message.
fn are_alike(first: &Mutation, second: &Mutation) -> bool {
    let deeds = |mutation: &Mutation| {
        let faults = mutation.faults.iter();
        faults.map(|fault| (fault.node, fault.action.clone(), fault.delay)).collect::<Vec<_>>()
    };
    first.phase == second.phase && first.family == second.family && deeds(first) == deeds(second)
}

/// All mutations at `sites`. Each is tried once in a phase before any is tried there again.
pub fn in_order(mutator: &Mutator, sites: &[InjectionSite]) -> Vec<Mutation> {
    let mut ranked = Vec::new();
    for site in sites {
        let mut earlier: BTreeMap<Family, usize> = BTreeMap::new();
        for mutation in mutator.at(site) {
            let earlier = earlier.entry(mutation.family).or_default();
            ranked.push((3 * distance(mutator, site) + *earlier, mutation));
            *earlier += 1;
        }
    }
    ranked.sort_by_key(|(rank, _)| *rank);
    // One of each kind, and how many of that kind there have been.
    let mut kinds: Vec<(Mutation, usize)> = Vec::new();
    for (rank, mutation) in &mut ranked {
        match kinds.iter_mut().find(|(kind, _)| are_alike(kind, mutation)) {
            Some((_, count)) => {
                *rank += REPEAT * *count;
                *count += 1;
            }
            None => kinds.push((mutation.clone(), 1)),
        }
    }
    ranked.sort_by_key(|(rank, _)| *rank);
    ranked.into_iter().map(|(_, mutation)| mutation).collect()
}

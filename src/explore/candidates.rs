//! The faults to try: only those that a real peer, network or card could produce.

use error::{Context, Result};
use firmware::engine::Intervention;
use firmware::gate::{Boundary, Value};
use firmware::terminate::Code;
use rand_core::RngCore;
use sim::faults::{Action, FaultSpec, Rule, points};
use sim::{NodeKind, NodeSpec};
use std::io::BufRead;
use std::path::Path;
use std::time::Duration;

/// Longer than any step of a driver takes, and shorter than its timers.
pub const HOLD: Duration = Duration::from_millis(400);
/// Fields that tell messages at one point apart.
const VARIANTS: [&str; 2] = ["opcode", "type"];
/// RDMAP, remote operation error, catastrophic for the stream.
const TERMINATE: Code = Code { layer: 0, kind: 2, code: 7 };

/// One kind of message at one node, and how many crossed.
struct Crossing {
    node: usize,
    point: String,
    variant: Option<(String, Value)>,
    count: u64,
}

fn crossings(trace: &Path, nodes: &[NodeSpec]) -> Result<Vec<Crossing>> {
    let file = std::fs::File::open(trace).machine(format_args!("read {}", trace.display()))?;
    let lines = std::io::BufReader::new(file)
        .lines()
        .map_while(|line| serde_json::from_str::<serde_json::Value>(&line.ok()?).ok());
    let mut found: Vec<Crossing> = Vec::new();
    for line in
        lines.skip_while(|line| line["kind"] != "start").filter(|line| line["kind"] == "message")
    {
        let (Some(node), Some(point)) =
            (nodes.iter().position(|node| line["node"] == node.name), line["point"].as_str())
        else {
            continue;
        };
        let variant = VARIANTS.iter().find_map(|&field| {
            Some((field.into(), Value::Text(line["fields"][field].as_str()?.into())))
        });
        match found
            .iter_mut()
            .find(|known| (known.node, &known.point[..], &known.variant) == (node, point, &variant))
        {
            Some(known) => known.count += 1,
            None if !nodes[node].model().is_some_and(|model| model.routine.contains(&point)) => {
                found.push(Crossing { node, point: point.into(), variant, count: 1 })
            }
            None => {}
        }
    }
    Ok(found)
}

/// What can happen at a message, each as the faults that do it. The first of those is at the message.
fn mishaps(at: &FaultSpec, boundary: Boundary, is_peer: bool) -> Vec<Vec<FaultSpec>> {
    let now = |action| vec![FaultSpec { action, ..at.clone() }];
    let behind = |action| vec![FaultSpec { action, delay: Some(Duration::ZERO), ..at.clone() }];
    let [mute, fin, rst] =
        [Intervention::Mute, Intervention::Fin, Intervention::Rst].map(Action::Connection);
    let (terminate, hold) =
        (Action::Connection(Intervention::Terminate(TERMINATE)), now(Action::HoldFor(HOLD)));
    match boundary {
        Boundary::StreamRx | Boundary::StreamTx if is_peer => {
            let set =
                |field: &str, value| now(Action::Edit(vec![(field.into(), Value::Number(value))]));
            let ends = [
                now(mute),
                now(Action::Die),
                now(rst.clone()),
                now(fin.clone()),
                behind(rst),
                behind(fin),
                hold,
            ];
            let garbled = [
                now(terminate),
                now(Action::Truncate(10)),
                set("crc", 1),
                set("stag", 0x7777_7700),
                set("reject", 1),
            ];
            ends.into_iter()
                .chain(garbled.into_iter().filter(|_| boundary == Boundary::StreamTx))
                .collect()
        }
        // A card that says the peer closed or reset is no different from a peer that did.
        Boundary::StreamRx | Boundary::StreamTx => vec![now(rst), now(fin), hold],
        Boundary::WireRx | Boundary::WireTx if is_peer => {
            vec![
                now(Action::Drop),
                vec![FaultSpec { action: Action::Drop, times: None, ..at.clone() }],
                now(Action::Die),
                now(rst),
                hold,
            ]
        }
        Boundary::WireRx | Boundary::WireTx => {
            let pulled = FaultSpec {
                action: Action::LinkDown,
                mark: Some("explore-pulled".into()),
                ..at.clone()
            };
            vec![
                vec![
                    pulled,
                    FaultSpec {
                        delay: Some(HOLD),
                        ..FaultSpec::new(at.node, "mark.explore-pulled", Action::LinkUp)
                    },
                ],
                now(Action::Drop),
            ]
        }
        _ => vec![behind(rst), hold, behind(fin)],
    }
}

/// The most telling come first: the first message of each kind, the peers' before the cards'.
pub fn singles(trace: &Path, nodes: &[NodeSpec]) -> Result<Vec<Vec<FaultSpec>>> {
    let mut ranked = Vec::new();
    for Crossing { node, point, variant, count } in crossings(trace, nodes)? {
        let Some(boundary) = points(&nodes[node])
            .iter()
            .find(|known| known.to_string() == point)
            .map(|known| known.boundary)
        else {
            continue;
        };
        let is_peer = matches!(nodes[node].kind, NodeKind::Peer(_));
        let mut places = vec![1, count.min(2), count];
        places.dedup();
        for (round, nth) in places.into_iter().enumerate() {
            let at = FaultSpec {
                nth,
                matches: variant.clone().into_iter().collect(),
                ..FaultSpec::new(node, &point, Action::Pass)
            };
            let sound = |faults: &Vec<FaultSpec>| {
                faults.iter().all(|fault| {
                    Rule::compile(fault, nodes).is_ok_and(|rule| !rule.breaks_contract)
                })
            };
            let rank = |order: usize| {
                (
                    round,
                    order + if is_peer { 0 } else { 2 },
                    !matches!(boundary, Boundary::StreamRx | Boundary::StreamTx),
                )
            };
            ranked.extend(
                mishaps(&at, boundary, is_peer)
                    .into_iter()
                    .filter(sound)
                    .enumerate()
                    .map(|(order, faults)| (rank(order), faults)),
            );
        }
    }
    ranked.sort_by_key(|entry| entry.0);
    Ok(ranked.into_iter().map(|entry| entry.1).collect())
}

/// Seeded draws of two. One of each pair only delays, since what ends a connection leaves a second fault nothing to meet.
pub fn pairs(singles: &[Vec<FaultSpec>], seed: u64) -> impl Iterator<Item = Vec<FaultSpec>> {
    let delays: Vec<_> =
        singles.iter().filter(|faults| matches!(faults[0].action, Action::HoldFor(_))).collect();
    let mut dice = rand_pcg::Pcg32::new(seed, 0);
    (0..delays.len() * singles.len()).filter_map(move |_| {
        let (first, second) = (
            delays[dice.next_u32() as usize % delays.len()],
            &singles[dice.next_u32() as usize % singles.len()],
        );
        (first != second).then(|| [&first[..], second].concat())
    })
}

//! The faults to try: only those that a real peer, network or card could produce.

use error::{Context, Result};
use firmware::engine::Intervention;
use firmware::gate::{Boundary, Point, Value};
use firmware::terminate::Code;
use rand_core::RngCore;
use sim::faults::{Action, FaultSpec, Rule};
use sim::recording::{Replay, ReplayEnd};
use sim::trace::{Event, EventKind, Observer};
use sim::{NodeKind, NodeSpec, Output};
use std::path::Path;
use std::time::Duration;

/// Longer than any step of a driver takes, and shorter than its timers.
pub const HOLD: Duration = Duration::from_millis(400);
/// Fields that tell messages at one point apart.
const VARIANTS: [&str; 2] = ["opcode", "type"];
/// RDMAP, remote operation error, catastrophic for the stream.
const TERMINATE: Code = Code { layer: 0, kind: 2, code: 7 };

/// One kind of message at one node, and how many crossed.
struct Tally {
    node: usize,
    point: &'static Point,
    /// One of [`VARIANTS`], and the name of its value.
    variant: Option<(&'static str, &'static str)>,
    count: u64,
}

/// Counts the messages of a run from its start, in the order in which their kinds first came.
#[derive(Default)]
pub struct Census {
    started: bool,
    tallies: Vec<Tally>,
}

impl Census {
    /// Of the run that was recorded in `folder`.
    pub fn of(folder: &Path) -> Result<Census> {
        let path = folder.join(live::files::RECORDING);
        let doing = format!("replay {}", path.display());
        let file = std::fs::File::open(&path).machine(&doing)?;
        let mut replay = Replay::open(std::io::BufReader::new(file)).machine(&doing)?;
        let mut census = Census::default();
        let mut count = |_, output: &Output| {
            if let Output::Event(event) = output {
                census.observe(event);
            }
        };
        loop {
            match replay.step(&mut count) {
                Ok(()) => {}
                Err(ReplayEnd::Whole | ReplayEnd::Cut(_)) => return Ok(census),
                Err(ReplayEnd::Damaged(why) | ReplayEnd::Different(why)) => {
                    return Err(why).machine(&doing);
                }
            }
        }
    }
}

impl Observer for Census {
    fn observe(&mut self, event: &Event) {
        match (&event.kind, &event.node) {
            (EventKind::Start, _) => self.started = true,
            (EventKind::Message(crossing), Some(node)) if self.started => {
                let variant =
                    VARIANTS.iter().find_map(|&field| Some((field, crossing.named_value(field)?)));
                let known = self.tallies.iter_mut().find(|known| {
                    known.node == node.index
                        && std::ptr::eq(known.point, crossing.point)
                        && known.variant == variant
                });
                match known {
                    Some(known) => known.count += 1,
                    None => self.tallies.push(Tally {
                        node: node.index,
                        point: crossing.point,
                        variant,
                        count: 1,
                    }),
                }
            }
            _ => {}
        }
    }
}

/// What can happen at a message, each as the faults that do it. The first of those is at the message.
fn mishaps(at: &FaultSpec, point: &Point, node: &NodeSpec) -> Vec<Vec<FaultSpec>> {
    let boundary = point.boundary;
    let is_peer = matches!(node.kind, NodeKind::Peer(_));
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
            let mut all = Vec::from(ends);
            if boundary == Boundary::StreamTx {
                all.extend(garbled);
            }
            all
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
        _ => {
            let refusable = node.model().and_then(|model| model.refusable_at(point));
            let errors = refusable.into_iter().flat_map(|refusable| refusable.errors);
            let refusals = errors.map(|error| now(Action::Refuse { error: Some(error.0.into()) }));
            [behind(rst), hold, behind(fin)].into_iter().chain(refusals).collect()
        }
    }
}

/// The most telling come first: the first message of each kind, the peers' before the cards'.
pub fn singles(census: &Census, nodes: &[NodeSpec]) -> Vec<Vec<FaultSpec>> {
    let mut ranked = Vec::new();
    for &Tally { node, point, variant, count } in &census.tallies {
        let on = point.to_string();
        if nodes[node].model().is_some_and(|model| model.routine.contains(&&on[..])) {
            continue;
        }
        let is_peer = matches!(nodes[node].kind, NodeKind::Peer(_));
        let mut places = vec![1, count.min(2), count];
        places.dedup();
        for (round, nth) in places.into_iter().enumerate() {
            let at = FaultSpec {
                nth,
                matches: variant
                    .iter()
                    .map(|&(field, value)| (field.into(), Value::Text(value.into())))
                    .collect(),
                ..FaultSpec::new(node, &on, Action::Pass)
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
                    !matches!(point.boundary, Boundary::StreamRx | Boundary::StreamTx),
                )
            };
            ranked.extend(
                mishaps(&at, point, &nodes[node])
                    .into_iter()
                    .filter(sound)
                    .enumerate()
                    .map(|(order, faults)| (rank(order), faults)),
            );
        }
    }
    ranked.sort_by_key(|entry| entry.0);
    ranked.into_iter().map(|entry| entry.1).collect()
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_error_of_each_command_that_a_card_can_refuse_is_tried() {
        let mut tried = 0;
        for model in devmodel::MODELS {
            let nodes = [NodeSpec::new("card", NodeKind::Card(model.name.into()))];
            let once = |point| Tally { node: 0, point, variant: None, count: 1 };
            let tallies = (model.points)().into_iter().map(once).collect();
            let singles = singles(&Census { started: true, tallies }, &nodes);
            for refusable in model.refusable {
                for (error, _) in refusable.errors {
                    let action = Action::Refuse { error: Some(error.to_string()) };
                    let fault = FaultSpec::new(0, refusable.point, action);
                    assert!(singles.contains(&vec![fault]), "{} {error}", refusable.point);
                    tried += 1;
                }
            }
        }
        assert!(tried > 0);
    }
}

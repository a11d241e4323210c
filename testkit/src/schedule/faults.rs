//! Draws faults that a real card or network could produce.

use super::{Dice, kind_of};
use firmware::Map;
use firmware::gate::Value;
use firmware::intervention::{Intervention, TerminateCode};
use sim::faults::{Action, FaultSpec, Rule};
use sim::{NodeId, NodeSpec};
use std::time::Duration;

const HOT: &[&str] = &["rx.frame", "tx.frame", "rx.fpdu", "tx.fpdu"];
const HOT_ON_ROCE: &[&str] = &["rx.frame", "tx.frame", "rx.ack", "tx.send"];

/// Up to 4 s, so that several of them stay within a driver's patience.
fn span(dice: &mut Dice) -> Duration {
    Duration::from_micros(1 + dice.scale(22))
}

/// An edit that the receiver can tell from good data.
fn edit(dice: &mut Dice, on: &str, speaks_roce: bool) -> Action {
    let (field, value) = match &on[on.len().min(3)..] {
        "fpdu" => dice.pick(&[
            ("crc", 1),
            ("msn", 999),
            ("stag", 0xfff0_0000),
            ("queue", 3),
            ("ddp_version", 2),
        ]),
        "mpa-request" | "mpa-reply" => {
            let field = dice.pick(&["markers", "reject", "revision", "length", "ird", "ord"]);
            (field, dice.scale(10))
        }
        _ if speaks_roce => (dice.pick(&["icrc", "icrc", "pkey"]), dice.scale(8)),
        _ => (dice.pick(&["window", "flags"]), dice.scale(8)),
    };
    Action::Edit(vec![(field.into(), Value::Number(value))])
}

fn one(
    dice: &mut Dice,
    (node, speaks_roce): (NodeId, bool),
    on: &str,
    most: u64,
    mark: String,
) -> Vec<FaultSpec> {
    let mut fault = FaultSpec::new(node, on, Action::Pass);
    fault.nth = if dice.one_in(2) { 1 } else { 1 + dice.below(most.min(30)) };
    let mut undo = None;
    fault.action = match dice.below(16) {
        0..4 => Action::HoldFor(span(dice)),
        4..7 => Action::Drop,
        7 => edit(dice, on, speaks_roce),
        8 => Action::Truncate(dice.scale(6) as usize),
        9..14 if speaks_roce => Action::Duplicate,
        9..14 => {
            let garbage = Intervention::Inject(crate::rig::noise(
                dice.below(1000),
                1 + dice.scale(6) as usize,
            ));
            let terminate = Intervention::Terminate(TerminateCode::default());
            Action::Connection(dice.pick(&[
                Intervention::Mute,
                Intervention::Fin,
                Intervention::Rst,
                terminate,
                garbage,
            ]))
        }
        _ => {
            let action;
            (action, undo) = dice.pick(&[
                (Action::Die, None),
                (Action::LinkDown, Some(Action::LinkUp)),
                (Action::Stall, Some(Action::Resume)),
            ]);
            action
        }
    };
    match fault.action {
        // Nothing tells a receiver of a Write that was never sent.
        Action::Drop if on.ends_with("fpdu") => {
            let opcode = dice.pick(&["send", "read-request", "read-response", "terminate"]);
            (fault.matches, fault.nth) =
                (vec![("opcode".into(), Value::Text(opcode.into()))], 1 + dice.below(3));
        }
        Action::Drop | Action::HoldFor(_) | Action::Duplicate
            if on.ends_with("frame") && dice.one_in(2) =>
        {
            (fault.times, fault.chance) = (None, Some(dice.pick(&[0.02, 0.1, 0.3])));
        }
        Action::Drop | Action::HoldFor(_) | Action::Duplicate => {
            fault.times = Some(1 + dice.below(3))
        }
        Action::Edit(_) | Action::Truncate(_) => {}
        _ => fault.delay = dice.one_in(2).then(|| Duration::from_micros(dice.scale(7))),
    }
    // The undoing must come after the action, which may be delayed.
    let undo = undo.map(|action| FaultSpec {
        delay: Some(fault.delay.unwrap_or_default() + span(dice)),
        ..FaultSpec::new(node, &format!("mark.{mark}"), action)
    });
    fault.mark = undo.is_some().then_some(mark);
    [fault].into_iter().chain(undo).collect()
}

pub fn draw(
    dice: &mut Dice,
    nodes: &[NodeSpec],
    points: &Map<&str, Map<String, u64>>,
) -> Vec<FaultSpec> {
    let (mut faults, wanted) = (Vec::new(), dice.pick(&[0, 1, 1, 2, 2, 3, 4, 5]));
    while faults.len() < wanted {
        let node = NodeId(dice.below(nodes.len() as u64) as usize);
        let points = &points[kind_of(&nodes[node])];
        let speaks_roce = nodes[node].transport.name == card::ROCE.name;
        let index = match dice.one_in(3) {
            true => points.get_index_of(dice.pick(if speaks_roce { HOT_ON_ROCE } else { HOT })),
            false => Some(dice.below(points.len() as u64) as usize),
        };
        let (on, most) = index.and_then(|index| points.get_index(index)).expect("a point");
        let drawn = one(dice, (node, speaks_roce), on, *most, format!("m{}", faults.len()));
        if Rule::compile(&drawn[0], nodes).is_ok_and(|rule| !rule.breaks_contract) {
            faults.extend(drawn);
        }
    }
    faults
}

//! Random requests over a bad wire, and with a peer that lies.

use crate::wire::*;
use crate::{PATIENCE, read, send, write};
use rand_core::RngCore;
use rand_pcg::Pcg32;
use rnicsim_firmware::gate::{Message, Value};
use rnicsim_firmware::roce::engine::{Extras, Sending};
use rnicsim_firmware::roce::points::PacketMessage;
use rnicsim_firmware::transport::Transport;
use rnicsim_firmware::verbs::SendRequest;
use std::time::Duration;

const REQUESTS: u64 = 12;
/// The ids of receives start here.
const RECEIVE: u64 = 100;

fn below(dice: &mut Pcg32, end: usize) -> usize {
    dice.next_u32() as usize % end
}

/// Connects two nodes, and posts requests that make their memories alike. Also gives how many receives each has.
fn busy_wire(dice: &mut Pcg32, patience: Option<Duration>) -> (Wire, [u64; 2]) {
    let psn = [dice.next_u32() >> 8, 0xff_fff8][below(dice, 2)];
    let sending = Sending {
        psn,
        ord: 1 + below(dice, 4) as u32,
        retries: 7,
        rnr_retries: if patience.is_some() { 2 } else { 7 },
    };
    let mut wire = Wire::connected(patience, 256 << below(dice, 5), below(dice, 2) == 0, sending);
    let (mut receives, mut free) = ([0; 2], 0);
    for (id, node) in (0..REQUESTS).flat_map(|id| [(id, 0), (id, 1)]) {
        let longest = [1, 300, 1025, 9000, 40_000][below(dice, 5)];
        let len = [below(dice, longest), longest / 256 * 256][below(dice, 2)];
        let (place, range) = (open(free, len), free..free + len);
        free += len;
        let kind = below(dice, 3);
        dice.fill_bytes(&mut wire.nodes[if kind == 2 { 1 - node } else { node }].ram.0[range]);

        let immediate = (kind < 2 && below(dice, 2) == 0).then_some(id as u32);
        if kind == 0 || immediate.is_some() {
            wire.nodes[1 - node].receive(RECEIVE + receives[1 - node], place);
            receives[1 - node] += 1;
        }
        let work = [send(place), write(place, place), read(place, place)][kind].clone();
        let request = SendRequest {
            read_fence: below(dice, 8) == 0,
            local_fence: below(dice, 8) == 0,
            ..SendRequest::signalled(id, work)
        };
        wire.nodes[node].roce.post(QP, request, Extras { immediate, ..Extras::default() });
    }
    (wire, receives)
}

/// Each request has ended once, and those of each queue in order.
fn assert_each_completes_once(ids: Vec<u64>, receives: u64, seed: u64) {
    let (sent, received): (Vec<_>, Vec<_>) = ids.into_iter().partition(|id| *id < RECEIVE);
    assert_eq!(
        (sent, received),
        ((0..REQUESTS).collect(), (RECEIVE..RECEIVE + receives).collect()),
        "seed {seed}"
    );
}

fn deliver_over_a_bad_wire(seed: u64) {
    let dice = &mut Pcg32::new(seed, 0);
    let (mut wire, receives) = busy_wire(dice, None);
    let odds = [20, 100, 1000][below(dice, 3)];
    wire.run(1000 * PATIENCE, |frame, waiting, to| {
        let fate = below(dice, odds);
        match fate {
            1 | 2 => waiting.insert(below(dice, waiting.len() + 1), (to, frame.clone())),
            3 => {
                let mut bytes = frame.to_vec();
                let at = below(dice, bytes.len());
                bytes[at] ^= 1 << below(dice, 8);
                *frame = bytes.into();
            }
            _ => {}
        }
        // It is lost, or comes later.
        fate > 1
    });
    for (node, receives) in wire.nodes.iter().zip(receives) {
        assert_eq!(node.error, None, "seed {seed}");
        assert_each_completes_once(
            node.done.iter().map(|done| done.0.id).collect(),
            receives,
            seed,
        );
    }
    assert!(wire.nodes[0].ram.0 == wire.nodes[1].ram.0, "seed {seed}");
}

#[test]
fn loss_duplicates_reordering_and_damage_change_no_byte_and_no_completion() {
    (0..500).for_each(deliver_over_a_bad_wire);
}

#[test]
fn a_peer_that_lies_in_any_field_reaches_only_what_is_open_to_it() {
    for seed in 0..1000 {
        let dice = &mut Pcg32::new(seed, 1);
        let (mut wire, receives) = busy_wire(dice, Some(PATIENCE));
        wire.run(10 * PATIENCE, |frame, _, _| {
            if below(dice, 30) == 0
                && let Some(mut packet) = PacketMessage::new(frame, true)
            {
                let field = below(dice, packet.point().unwrap().fields.len());
                if let Some(Value::Number(old)) = packet.get(field) {
                    let values = [
                        old + 1,
                        old.wrapping_sub(1),
                        below(dice, 24) as u64,
                        dice.next_u64(),
                        PRIVATE.0.into(),
                        SIZE as u64,
                    ];
                    packet.set(field, &Value::Number(values[below(dice, values.len())]));
                }
            }
            true
        });
        for (node, receives) in wire.nodes.iter_mut().zip(receives) {
            let flushed = node.roce.flush(QP);
            assert_each_completes_once(
                node.done.iter().map(|done| done.0).chain(flushed).map(|done| done.id).collect(),
                receives,
                seed,
            );
            assert!(node.ram.0[SIZE..] == [0; SIZE], "seed {seed}");
        }
    }
}

//! Whether any text at all matches a pattern, by a walk over its automaton.

use regex_automata::nfa::thompson::{NFA, State, Transition};
use regex_automata::util::look::{Look, LookMatcher};
use std::collections::HashSet;

#[derive(Clone, Copy, PartialEq)]
pub enum Anchors {
    Obeyed,
    Ignored,
}

/// What is beside a place in a text, as far as anchors tell it apart: the text's edge, or one of
/// these bytes, which stand for their kinds.
type Neighbour = Option<u8>;
const KINDS: [u8; 4] = [b'a', b' ', b'\n', b'\r'];

fn is_of_kind(byte: u8, kind: u8) -> bool {
    match byte {
        b'\n' | b'\r' => kind == byte,
        // Part of a letter, or of another character.
        0x80.. => kind == b'a' || kind == b' ',
        b'_' | b'0'..=b'9' | b'A'..=b'Z' | b'a'..=b'z' => kind == b'a',
        _ => kind == b' ',
    }
}

fn holds(anchor: Look, before: Neighbour, after: Neighbour) -> bool {
    let text: Vec<u8> = before.into_iter().chain(after).collect();
    LookMatcher::new().matches(anchor, &text, usize::from(before.is_some()))
}

/// Whether it matches some text whose bytes all pass `occurs`. In doubt, it does.
pub fn can_match(automaton: &NFA, occurs: &dyn Fn(u8) -> bool, anchors: Anchors) -> bool {
    let kinds = KINDS.into_iter().filter(|&kind| occurs(kind));
    let neighbours: Vec<Neighbour> = kinds.map(Some).chain([None]).collect();
    let mut waiting = Vec::new();
    for &before in &neighbours {
        waiting.extend(neighbours.iter().map(|&after| (automaton.start_anchored(), before, after)));
    }
    let mut seen = HashSet::new();
    while let Some(place @ (state, before, after)) = waiting.pop() {
        if !seen.insert(place) {
            continue;
        }
        let mut stay = |next| waiting.push((next, before, after));
        let mut steps: &[Transition] = &[];
        match automaton.state(state) {
            State::Match { .. } | State::Dense(_) => return true,
            State::Fail => {}
            State::ByteRange { trans } => steps = std::slice::from_ref(trans),
            State::Sparse(sparse) => steps = &sparse.transitions,
            State::Look { look, next } => {
                if anchors == Anchors::Ignored || holds(*look, before, after) {
                    stay(*next);
                }
            }
            State::Union { alternates } => alternates.iter().copied().for_each(stay),
            State::BinaryUnion { alt1, alt2 } => [*alt1, *alt2].into_iter().for_each(stay),
            State::Capture { next, .. } => stay(*next),
        }
        let Some(kind) = after else { continue };
        for step in steps {
            if (step.start..=step.end).any(|byte| is_of_kind(byte, kind) && occurs(byte)) {
                waiting.extend(neighbours.iter().map(|&next| (step.next, after, next)));
            }
        }
    }
    false
}

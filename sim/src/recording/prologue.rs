//! Brings the cards of a new world to where their guests' snapshots left them.
//!
//! A snapshot has the recording of a world in which its guest was alone. The new world gets the same
//! inputs, and its cards the same memory. It has other peers, faults and a seed, and that is of no
//! account as long as the guest could not have told.

use super::Format;
use super::digest::{self, Digester};
use super::reader::{Effect, Reader, ReplayEnd};
use crate::ids::NodeId;
use crate::{Input, Models, Output, Outside, Spec, World};
use firmware::time::Time;

/// All that one guest has done to its cards, and has seen of them.
pub struct Prologue {
    nodes: Vec<NodeId>,
    steps: Vec<Step>,
    effects: Vec<Effect>,
}

struct Step {
    time: Time,
    input: Input,
    /// How many effects there had been after it.
    effects: usize,
}

impl Prologue {
    /// Takes the recording of a world that was not traced. `None` unless that is whole.
    pub fn read(recording: &[u8], nodes: Vec<NodeId>, models: Models) -> Option<Prologue> {
        let mut reader = Reader::open(recording, models).ok()?;
        let (mut steps, mut effects, mut time) = (Vec::new(), Vec::new(), Time::ZERO);
        loop {
            let input = match reader.next_input() {
                Ok(input) => input,
                Err(end) => {
                    return (end == ReplayEnd::Whole).then_some(Prologue { nodes, steps, effects });
                }
            };
            if let Input::Advance(now) = input {
                time = time.max(now);
            }
            effects.extend(reader.effects.drain(..));
            steps.push(Step { time, input, effects: effects.len() });
        }
    }

    /// Whether the cards of a world of `spec` would do what they did.
    pub fn fit(prologues: &[&Prologue], spec: &Spec) -> bool {
        let Ok(mut world) = World::new(Spec { traced: false, ..spec.clone() }) else {
            return false;
        };
        Prologue::perform(prologues, &mut Nowhere, |input, outside| world.handle(input, outside))
    }

    /// Gives `handle` the inputs of all `prologues`, in the order of their times. `outside` gets the
    /// outputs that are not for a guest. Returns whether the cards did what they had done.
    pub fn perform(
        prologues: &[&Prologue],
        outside: &mut dyn Outside,
        mut handle: impl FnMut(Input, &mut dyn Outside),
    ) -> bool {
        let mut steps = Vec::new();
        for (place, prologue) in prologues.iter().enumerate() {
            steps.extend(prologue.steps.iter().map(|step| (place, step)));
        }
        steps.sort_by_key(|(_, step)| step.time);
        let mut guests = Guests {
            prologues,
            seen: vec![0; prologues.len()],
            acting: NodeId(0),
            digester: Digester::new(Format::NEWEST),
            differs: false,
            outside,
        };
        for (place, step) in steps {
            guests.acting = prologues[place].nodes[0];
            handle(step.input.clone(), &mut guests);
            // An effect may come early, as another guest's input moves the clock. It must not be late.
            if guests.differs || guests.seen[place] < step.effects {
                return false;
            }
        }
        true
    }
}

/// Plays the guests' part.
struct Guests<'a> {
    prologues: &'a [&'a Prologue],
    /// How many of each one's effects have come.
    seen: Vec<usize>,
    /// A node of the guest whose input is being handled.
    acting: NodeId,
    digester: Digester,
    differs: bool,
    outside: &'a mut dyn Outside,
}

impl<'a> Guests<'a> {
    fn next_effect(&mut self, node: NodeId) -> Option<&'a Effect> {
        let place = self.prologues.iter().position(|prologue| prologue.nodes.contains(&node))?;
        self.seen[place] += 1;
        self.prologues[place].effects.get(self.seen[place] - 1)
    }
}

impl Outside for Guests<'_> {
    fn dma_read(&mut self, node: NodeId, address: u64, into: &mut [u8]) -> bool {
        let wanted = digest::of_place(node, address, into.len());
        match self.next_effect(node) {
            Some(Effect::DmaRead { place, bytes: Some(bytes) })
                if *place == wanted && bytes.len() == into.len() =>
            {
                into.copy_from_slice(bytes);
                return true;
            }
            Some(Effect::DmaRead { place, bytes: None }) if *place == wanted => {}
            _ => self.differs = true,
        }
        false
    }

    fn dma_write(&mut self, node: NodeId, address: u64, bytes: &[u8]) -> bool {
        let wanted = digest::of_dma_write(node, address, bytes);
        match self.next_effect(node) {
            Some(Effect::DmaWrite { digest, mapped }) if *digest == wanted => return *mapped,
            _ => self.differs = true,
        }
        false
    }

    fn output(&mut self, now: Time, output: Output) {
        let node = match output {
            Output::Read(_) => self.acting,
            Output::Interrupt { node, .. } => node,
            Output::Wire(_) | Output::Event(_) => return self.outside.output(now, output),
            // A guest that was alone has had no frame, no mark and no order.
            _ => return self.differs = true,
        };
        let wanted = self.digester.of_output(&output);
        self.differs |=
            !matches!(self.next_effect(node), Some(Effect::Output(digest)) if *digest == wanted);
    }
}

/// The outside of a world that is only tried.
struct Nowhere;

impl Outside for Nowhere {
    fn dma_read(&mut self, _: NodeId, _: u64, _: &mut [u8]) -> bool {
        false
    }

    fn dma_write(&mut self, _: NodeId, _: u64, _: &[u8]) -> bool {
        false
    }

    fn output(&mut self, _: Time, _: Output) {}
}

//! The gate: applies the fault rules to each message, and keeps the marks and the holds.

mod excuse;
mod fire;
mod flows;
mod lasting;
mod node;
mod sieve;

pub use excuse::{Excuse, Excused};
pub use flows::Flows;
pub use lasting::Lasting;
pub use node::NodeGate;

use crate::faults::{FaultError, FaultSpec, Rule, Trigger};
use crate::ids::NodeId;
use crate::spec::{NodeSpec, Spec};
use crate::trace::{EventKind, Trace};
use firmware::ConnId;
use firmware::gate::{Decision, HoldId, Message, ViolationKind};
use firmware::net::{Flow, Frame};
use firmware::point::{Boundary, Point};
use firmware::time::Time;
use rand_core::RngCore;
use rand_pcg::Pcg32;
use serde::Serialize;
use sieve::Sieve;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

const MAX_MARKS: usize = 1 << 16;

/// A driver's violation of its contract.
#[derive(Clone, Debug, Serialize)]
pub struct Violation {
    pub node: NodeId,
    pub kind: ViolationKind,
    pub time: Time,
    pub text: String,
}

/// Which connections an action is for.
#[derive(Clone, Debug)]
pub enum Subject {
    All,
    Conn(ConnId),
    /// That of a frame. One that was received is kept, to be refused if it has none.
    Flow(Flow, Option<Box<Frame>>),
}

/// What the world must do for the gate.
#[derive(Debug)]
pub enum Job {
    Act {
        rule: usize,
        subject: Subject,
    },
    Release(HoldId),
    /// The time of an entry of [`Gates::lasting`] is over.
    End(u64),
    Marked(String),
}

#[derive(Debug, PartialEq)]
pub enum Until {
    /// A job releases it.
    Job,
    Mark(String),
    LinkUp,
    Resume,
    /// Its rule's end.
    End,
}

pub struct Hold {
    pub node: NodeId,
    pub rule: usize,
    pub until: Until,
    pub what: String,
    pub since: Time,
}

/// A message that a fault has dropped between a driver and its card.
pub struct Dropped {
    pub rule: usize,
    pub point: &'static Point,
    pub at: Time,
}

#[derive(Default)]
struct Watch {
    /// The rules at each boundary, in the file's order.
    rules: [Vec<usize>; Boundary::COUNT],
    sieves: [Sieve; Boundary::COUNT],
    /// Actions that must be done before another message crosses.
    acting: usize,
}

#[derive(Default)]
pub struct Gates {
    pub now: Time,
    seed: u64,
    pub trace: Trace,
    pub rules: Vec<Rule>,
    /// Each rule has its own, so that adding a rule leaves the others' luck alone.
    dice: Vec<Pcg32>,
    watches: Vec<Watch>,
    started: bool,
    /// How many rounds have ended.
    rounds_before: u32,
    pub marks: BTreeSet<String>,
    pub marks_of_earlier_rounds: BTreeSet<String>,
    pub holds: BTreeMap<HoldId, Hold>,
    released: BTreeSet<HoldId>,
    /// Holds for copies of the frame that is crossing, which the world is to make.
    pub copies: Vec<HoldId>,
    /// The same for the second half of its TCP segment, which the world is to cut off.
    pub second_halves: Vec<HoldId>,
    serial: u64,
    pub jobs: VecDeque<Job>,
    pub later: BTreeMap<(Time, u64), Job>,
    pub lasting: BTreeMap<u64, Lasting>,
    /// One for each node.
    pub flows: Vec<Flows>,
    pub violations: Vec<Violation>,
    pub violation_counts: BTreeMap<(NodeId, ViolationKind), u64>,
    /// The nodes whose drivers are not to blame now.
    pub excused: BTreeMap<NodeId, Excused>,
    /// The first of each card.
    pub dropped: BTreeMap<NodeId, Dropped>,
    /// The nodes whose drivers a fault has made time out, each with that in words.
    pub timed_out: BTreeMap<NodeId, String>,
}

impl Gates {
    pub fn new(spec: &Spec) -> Gates {
        let trace = Trace::new(spec.traced, spec.nodes.iter().map(|node| node.name.as_str()));
        Gates {
            seed: spec.seed,
            trace,
            watches: spec.nodes.iter().map(|_| Watch::default()).collect(),
            flows: spec.nodes.iter().map(|_| Flows::default()).collect(),
            ..Gates::default()
        }
    }

    pub fn add_rule(&mut self, spec: &FaultSpec, nodes: &[NodeSpec]) -> Result<(), FaultError> {
        let rule = Rule::compile(spec, nodes)?;
        if let Some(point) = rule.trigger.point() {
            let (watch, boundary) = (&mut self.watches[spec.node], point.boundary as usize);
            watch.rules[boundary].push(self.rules.len());
            let only = if let Trigger::Message(point) = rule.trigger { Some(point) } else { None };
            watch.sieves[boundary].add(only, rule.first_numbers());
        }
        self.dice.push(Pcg32::new(self.seed, self.rules.len() as u64));
        self.rules.push(rule);
        Ok(())
    }

    pub fn clear_rule(&mut self, index: usize) {
        if let Some(rule) = self.rules.get_mut(index) {
            rule.cleared = true;
            self.release_all(|hold| hold.rule == index);
            self.end_all(|rule, _| rule == index);
        }
    }

    /// Forgets the rules, the marks, the violations and the start, and lets go of all that is held.
    pub fn disarm(&mut self) {
        self.watches.fill_with(Watch::default);
        self.rules.clear();
        self.dice.clear();
        self.marks.clear();
        self.jobs.clear();
        self.later.clear();
        self.lasting.clear();
        self.violations.clear();
        self.violation_counts.clear();
        self.started = false;
        self.release_all(|_| true);
    }

    /// Lets go of all that is held, ends all that lasts, and drops the actions that wait for their delay.
    pub fn end_round(&mut self) {
        self.started = false;
        self.later.clear();
        self.release_all(|_| true);
        self.end_all(|_, _| true);
    }

    /// Has the rules count anew, and takes the marks back.
    pub fn begin_round(&mut self) {
        self.rounds_before = self.rounds_before.saturating_add(1);
        self.marks_of_earlier_rounds.append(&mut self.marks);
        for rule in &mut self.rules {
            (rule.in_earlier_rounds, rule.has_ended) = ((rule.seen, rule.triggered), false);
        }
    }

    fn is_in_force(&self, rule: &Rule) -> bool {
        !rule.cleared
            && rule.spec.round.is_none_or(|round| round.wrapping_sub(1) == self.rounds_before)
    }

    /// Whether messages at this boundary need to be looked at.
    pub fn is_watched(&self, node: NodeId, boundary: Boundary) -> bool {
        self.trace.on || !self.watches[node].rules[boundary as usize].is_empty()
    }

    pub fn start(&mut self) {
        if !std::mem::replace(&mut self.started, true) {
            self.trace.add(self.now, None, None, || EventKind::Start);
            self.happened(|trigger| matches!(trigger, Trigger::Start));
        }
    }

    pub fn is_started(&self) -> bool {
        self.started
    }

    pub fn power_on(&mut self) {
        self.happened(|trigger| matches!(trigger, Trigger::PowerOn));
    }

    pub fn set_mark(&mut self, name: &str) {
        if self.marks.len() >= MAX_MARKS || !self.marks.insert(name.into()) {
            return;
        }
        self.trace.add(self.now, None, None, || EventKind::Mark(name.into()));
        self.jobs.push_back(Job::Marked(name.into()));
        self.release_all(|hold| matches!(&hold.until, Until::Mark(mark) if mark == name));
        self.end_all(|_, spec| spec.last_mark() == Some(name));
        self.happened(|trigger| matches!(trigger, Trigger::Mark(mark) if mark == name));
    }

    /// Triggers the rules at a point where no message crosses.
    fn happened(&mut self, is_it: impl Fn(&Trigger) -> bool) {
        for index in 0..self.rules.len() {
            let rule = &self.rules[index];
            let awaited = rule.spec.awaited_mark().is_some_and(|mark| !self.marks.contains(mark));
            if is_it(&rule.trigger) && self.is_in_force(rule) && !awaited && self.count(index) {
                self.trigger(index, None, Subject::All);
            }
        }
    }

    pub fn release_all(&mut self, picks: impl Fn(&Hold) -> bool) {
        self.jobs.extend(
            self.holds.iter().filter(|(_, hold)| picks(hold)).map(|(id, _)| Job::Release(*id)),
        );
    }

    /// Lets a held message go on. `in_lane` says that a lane will ask for it.
    pub fn release(&mut self, id: HoldId, in_lane: bool) {
        let Some(hold) = self.holds.remove(&id) else { return };
        let kind = || EventKind::Release { fault: hold.rule + 1, point: hold.what };
        self.trace.add(self.now, Some(hold.node), None, kind);
        if in_lane {
            self.released.insert(id);
        }
    }

    /// An action that shut the gate is done.
    pub fn acted(&mut self, node: NodeId) {
        self.watches[node].acting = self.watches[node].acting.saturating_sub(1);
    }

    fn is_counting(&self, rule: &Rule) -> bool {
        match rule.spec.awaited_mark() {
            _ if !self.is_in_force(rule) => false,
            Some(mark) => self.marks.contains(mark),
            // An `after` that is no mark is power-on.
            None => self.started || rule.spec.after.is_some(),
        }
    }

    /// Counts a match, and says whether the rule triggers on it.
    fn count(&mut self, index: usize) -> bool {
        let is_over = self.is_over(index);
        let rule = &mut self.rules[index];
        rule.seen += 1;
        let (seen_before, triggered_before) = rule.in_earlier_rounds;
        let is_spent =
            rule.spec.times.is_some_and(|times| rule.triggered - triggered_before >= times);
        if rule.seen - seen_before < rule.spec.nth || is_spent || is_over {
            return false;
        }
        let triggers = rule
            .spec
            .chance
            .is_none_or(|chance| f64::from(self.dice[index].next_u32()) < chance * 2f64.powi(32));
        rule.triggered += u64::from(triggers);
        triggers
    }

    /// Whether the rule takes the connection of a message, which is at `boundary`.
    fn picks(&mut self, index: usize, boundary: Boundary, subject: &Subject) -> bool {
        let rule = &mut self.rules[index];
        let flow = match subject {
            Subject::All => None,
            Subject::Conn(conn) => self.flows[rule.spec.node].get(*conn),
            Subject::Flow(flow, _) => Some(*flow),
        };
        let on_wire = boundary.is_on_wire();
        rule.unconnected += u64::from(flow.is_none() && !on_wire);
        flow.is_some_and(|flow| rule.pick.takes(flow))
    }

    /// False if [`Gates::inspect`] would do nothing. Most messages get no further than this.
    #[inline(always)]
    pub fn concerns(&self, node: NodeId, message: &(impl Message + ?Sized)) -> bool {
        let Some(point) = message.point() else { return false };
        self.trace.on || self.watches[node].sieves[point.boundary as usize].catches(point, message)
    }

    pub fn inspect(
        &mut self,
        node: NodeId,
        message: &mut dyn Message,
        subject: impl Fn(&dyn Message) -> Subject,
    ) -> Decision {
        let Some(point) = message.point() else { return Decision::Pass };
        self.trace.add_message(self.now, node, point, message);
        let mut known = None;
        for place in 0..self.watches[node].rules[point.boundary as usize].len() {
            let index = self.watches[node].rules[point.boundary as usize][place];
            let rule = &self.rules[index];
            if rule.watches(point)
                && rule.matches(message, &mut known)
                && self.is_counting(rule)
                && (rule.pick.is_any() || self.picks(index, point.boundary, &subject(message)))
                && self.count(index)
            {
                let subject = subject(message);
                if let Some(decision) = self.trigger(index, Some((point, message)), subject) {
                    return decision;
                }
                known = None;
            }
        }
        Decision::Pass
    }
}

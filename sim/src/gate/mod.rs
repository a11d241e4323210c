//! The gate: applies the fault rules to each message, and keeps the marks and the holds.

mod node;
mod sieve;

pub use node::NodeGate;

use crate::faults::{Action, FaultSpec, POWER_ON, Rule, Trigger};
use crate::spec::{NodeSpec, Spec};
use crate::trace::Trace;
use firmware::ConnId;
use firmware::engine::Intervention;
use firmware::gate::{Boundary, Decision, HoldId, Message, ViolationKind};
use firmware::net::{Flow, Frame};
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
    pub node: usize,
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
    Act { rule: usize, subject: Subject },
    Release(HoldId),
    Marked(String),
}

#[derive(Debug, PartialEq)]
pub enum Until {
    /// A job releases it.
    Job,
    Mark(String),
    LinkUp,
    Resume,
}

pub struct Hold {
    pub node: usize,
    pub rule: usize,
    pub until: Until,
    pub what: String,
    pub since: Time,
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
    pub marks: BTreeSet<String>,
    pub holds: BTreeMap<HoldId, Hold>,
    released: BTreeSet<HoldId>,
    serial: u64,
    pub jobs: VecDeque<Job>,
    pub later: BTreeMap<(Time, u64), Job>,
    pub violations: Vec<Violation>,
    pub violation_counts: BTreeMap<(usize, ViolationKind), u64>,
}

impl Gates {
    pub fn new(spec: &Spec) -> Gates {
        let trace = Trace::new(spec.traced, spec.nodes.iter().map(|node| node.name.as_str()));
        Gates {
            seed: spec.seed,
            trace,
            watches: spec.nodes.iter().map(|_| Watch::default()).collect(),
            ..Gates::default()
        }
    }

    pub fn add_rule(&mut self, spec: &FaultSpec, nodes: &[NodeSpec]) -> Result<(), String> {
        let rule = Rule::compile(spec, nodes).map_err(|error| error.message)?;
        if let Trigger::Message(point) = rule.trigger {
            let (watch, boundary) = (&mut self.watches[spec.node], point.boundary as usize);
            watch.rules[boundary].push(self.rules.len());
            watch.sieves[boundary].add(point, rule.first_numbers());
        }
        self.dice.push(Pcg32::new(self.seed, self.rules.len() as u64));
        self.rules.push(rule);
        Ok(())
    }

    pub fn clear_rule(&mut self, index: usize) {
        if let Some(rule) = self.rules.get_mut(index) {
            rule.cleared = true;
            self.release_all(|hold| hold.rule == index);
        }
    }

    /// Forgets the rules, the marks, the violations and the start, and lets go of all that is held.
    pub fn disarm(&mut self) {
        self.watches.fill_with(Watch::default);
        (
            self.rules,
            self.dice,
            self.marks,
            self.jobs,
            self.later,
            self.violations,
            self.violation_counts,
            self.started,
        ) = Default::default();
        self.release_all(|_| true);
    }

    /// Whether messages at this boundary need to be looked at.
    pub fn is_watched(&self, node: usize, boundary: Boundary) -> bool {
        self.trace.on || !self.watches[node].rules[boundary as usize].is_empty()
    }

    pub fn start(&mut self) {
        if !std::mem::replace(&mut self.started, true) {
            self.trace.line(self.now, None, "start", None);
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
        self.trace.line(self.now, None, "mark", None).map(|line| line.text("name", name));
        self.jobs.push_back(Job::Marked(name.into()));
        self.release_all(|hold| matches!(&hold.until, Until::Mark(mark) if mark == name));
        self.happened(|trigger| matches!(trigger, Trigger::Mark(mark) if mark == name));
    }

    /// Fires the rules at a point where no message crosses.
    fn happened(&mut self, is_it: impl Fn(&Trigger) -> bool) {
        for index in 0..self.rules.len() {
            let rule = &self.rules[index];
            let awaited = rule
                .spec
                .after
                .as_ref()
                .is_some_and(|mark| mark != POWER_ON && !self.marks.contains(mark));
            if is_it(&rule.trigger) && !rule.cleared && !awaited && self.count(index) {
                self.fire(index, None, Subject::All);
            }
        }
    }

    pub fn release_all(&mut self, picks: impl Fn(&Hold) -> bool) {
        self.jobs.extend(
            self.holds.iter().filter(|(_, hold)| picks(hold)).map(|(id, _)| Job::Release(*id)),
        );
    }

    /// Lets a held message go on, and returns its node. `in_lane` says that a lane will ask for it.
    pub fn release(&mut self, id: HoldId, in_lane: bool) -> Option<usize> {
        let hold = self.holds.remove(&id)?;
        self.trace
            .line(self.now, Some(hold.node), "release", None)
            .map(|line| line.text("point", &hold.what).number("fault", hold.rule as u64 + 1));
        if in_lane {
            self.released.insert(id);
        }
        Some(hold.node)
    }

    /// An action that shut the gate is done.
    pub fn acted(&mut self, node: usize) {
        self.watches[node].acting = self.watches[node].acting.saturating_sub(1);
    }

    fn is_counting(&self, rule: &Rule) -> bool {
        !rule.cleared
            && match &rule.spec.after {
                None => self.started,
                Some(mark) => mark == POWER_ON || self.marks.contains(mark),
            }
    }

    /// Counts a match, and says whether the rule fires on it.
    fn count(&mut self, index: usize) -> bool {
        let rule = &mut self.rules[index];
        rule.seen += 1;
        let due =
            rule.seen >= rule.spec.nth && rule.spec.times.is_none_or(|times| rule.fired < times);
        let fires = due
            && rule.spec.chance.is_none_or(|chance| {
                f64::from(self.dice[index].next_u32()) < chance * 2f64.powi(32)
            });
        rule.fired += u64::from(fires);
        fires
    }

    fn schedule(&mut self, at: Time, job: Job) {
        self.serial += 1;
        self.later.insert((at, self.serial), job);
    }

    fn hold(&mut self, rule: usize, until: Until, what: String) -> HoldId {
        self.serial += 1;
        self.holds.insert(
            HoldId(self.serial),
            Hold { node: self.rules[rule].spec.node, rule, until, what, since: self.now },
        );
        HoldId(self.serial)
    }

    /// Does or queues a rule's action. Returns the verdict if the rule consumes the message.
    fn fire(
        &mut self,
        index: usize,
        message: Option<&mut dyn Message>,
        subject: Subject,
    ) -> Option<Decision> {
        let FaultSpec { node, on, action, delay, mark, .. } = self.rules[index].spec.clone();
        let point = message.as_ref().and_then(|message| message.point());
        let line = self.trace.line(
            self.now,
            Some(node),
            "fault",
            message.as_ref().and_then(|message| message.conn()),
        );
        line.map(|line| {
            line.number("fault", index as u64 + 1).text("point", &on).text("do", action.name())
        });
        let on_wire = point
            .is_some_and(|point| matches!(point.boundary, Boundary::WireRx | Boundary::WireTx));
        let acts = !matches!(
            action,
            Action::Pass
                | Action::Drop
                | Action::HoldFor(_)
                | Action::HoldUntil(_)
                | Action::Edit(_)
        );
        match delay.filter(|delay| !delay.is_zero()) {
            Some(delay) if acts => {
                self.schedule(self.now + delay, Job::Act { rule: index, subject })
            }
            None if acts => {
                self.watches[node].acting += 1;
                self.jobs.push_back(Job::Act { rule: index, subject });
            }
            _ => {}
        }
        let verdict = match (message.filter(|_| delay.is_none()), action) {
            (None, _) => None,
            (Some(message), Action::Edit(_)) => {
                self.rules[index].set.iter().for_each(|(field, value)| message.set(*field, value));
                None
            }
            (_, Action::Truncate(len)) => Some(Decision::Truncate(len)),
            (_, Action::HoldFor(span)) => {
                let hold = self.hold(index, Until::Job, on);
                self.schedule(self.now + span, Job::Release(hold));
                Some(Decision::Hold(hold))
            }
            (_, Action::HoldUntil(mark)) if self.marks.contains(&mark) => None,
            (_, Action::HoldUntil(mark)) => {
                Some(Decision::Hold(self.hold(index, Until::Mark(mark), on)))
            }
            (_, Action::Connection(Intervention::Terminate(_) | Intervention::Inject(_))) => {
                let hold = self.hold(index, Until::Job, on);
                self.jobs.push_back(Job::Release(hold));
                Some(Decision::Hold(hold))
            }
            (_, Action::LinkDown) if !on_wire => {
                Some(Decision::Hold(self.hold(index, Until::LinkUp, on)))
            }
            // The node goes on reading what it has, and must not place what lay behind this.
            (_, Action::Die) if point.is_some_and(|point| point.boundary == Boundary::StreamRx) => {
                Some(Decision::Hold(self.hold(index, Until::Job, on)))
            }
            (_, Action::Stall) => Some(Decision::Hold(self.hold(index, Until::Resume, on))),
            (_, Action::Drop | Action::Connection(_) | Action::Die | Action::LinkDown) => {
                Some(Decision::Drop)
            }
            _ => None,
        };
        if let Some(mark) = mark {
            self.set_mark(&mark);
        }
        verdict
    }

    /// False if [`Gates::inspect`] would do nothing. Most messages get no further than this.
    #[inline(always)]
    pub fn concerns(&self, node: usize, message: &(impl Message + ?Sized)) -> bool {
        let Some(point) = message.point() else { return false };
        self.trace.on || self.watches[node].sieves[point.boundary as usize].catches(point, message)
    }

    pub fn inspect(
        &mut self,
        node: usize,
        message: &mut dyn Message,
        subject: impl Fn(&dyn Message) -> Subject,
    ) -> Decision {
        let Some(point) = message.point() else { return Decision::Pass };
        self.trace
            .line(self.now, Some(node), "message", message.conn())
            .map(|line| line.message(point, message));
        let mut known = None;
        for place in 0..self.watches[node].rules[point.boundary as usize].len() {
            let index = self.watches[node].rules[point.boundary as usize][place];
            let rule = &self.rules[index];
            if rule.watches(point)
                && rule.matches(message, &mut known)
                && self.is_counting(rule)
                && self.count(index)
            {
                let subject = subject(message);
                if let Some(verdict) = self.fire(index, Some(message), subject) {
                    return verdict;
                }
                known = None;
            }
        }
        Decision::Pass
    }
}

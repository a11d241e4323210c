//! Carries out what the gate has decided.

use super::{HeldFrame, World};
use crate::faults::Action;
use crate::gate::{Job, Subject, Until};
use crate::io::{Output, Outside};
use firmware::Env;
use firmware::engine::{Engine, Intervention};
use firmware::gate::HoldId;

fn connections(engine: &Engine, subject: &Subject) -> Vec<firmware::ConnId> {
    match subject {
        Subject::All => engine.connections(),
        Subject::Conn(conn) => vec![*conn],
        Subject::Flow(flow, _) => engine.conn_of(*flow).into_iter().collect(),
    }
}

fn intervene(engine: &mut Engine, subject: &Subject, what: &Intervention, env: &mut Env) {
    let conns = connections(engine, subject);
    if let (Intervention::Rst, Subject::Flow(_, Some(frame)), []) = (what, subject, &conns[..]) {
        engine.refuse(frame, env);
    }
    conns.into_iter().for_each(|conn| engine.intervene(conn, what, env));
}

impl World {
    #[inline]
    pub(super) fn run_jobs(&mut self, outside: &mut dyn Outside) {
        while let Some(job) = self.gates.jobs.pop_front() {
            if let Job::Act { rule, .. } = job {
                self.gates.acted(self.gates.rules[rule].spec.node);
            }
            self.run_late(job, outside);
        }
    }

    /// Runs a job that has not shut the gate.
    pub(super) fn run_late(&mut self, job: Job, outside: &mut dyn Outside) {
        match job {
            Job::Act { rule, subject } => self.act(rule, &subject, outside),
            Job::Release(hold) => self.release(hold, outside),
            Job::Marked(name) => {
                outside.output(self.now(), Output::Mark(&name));
                self.start_clients(Some(&name));
            }
        }
    }

    fn release(&mut self, hold: HoldId, outside: &mut dyn Outside) {
        let frame = self.held_frames.remove(&hold);
        let Some(node) = self.gates.release(hold, frame.is_none()) else { return };
        match frame {
            None => self.retry(node),
            Some(_) if !self.stations[node].is_linked() => {}
            Some(HeldFrame { sending: true, frame }) => self.enter_switch(node, frame, outside),
            Some(HeldFrame { frame, .. }) if self.stations[node].is_running() => {
                self.hand_over(node, &frame, outside)
            }
            Some(_) => {}
        }
    }

    pub(super) fn set_link(&mut self, node: usize, up: bool) {
        let station = &mut self.stations[node];
        if std::mem::replace(&mut station.link_down, !up) == up
            && let Some(slot) = station.slot()
        {
            slot.card.set_link(up)
        }
    }

    fn act(&mut self, index: usize, subject: &Subject, outside: &mut dyn Outside) {
        let rule = &self.gates.rules[index];
        let (node, action, event, set) =
            (rule.spec.node, rule.spec.action.clone(), rule.event, rule.set.clone());
        if rule.spec.delay.is_some_and(|delay| !delay.is_zero()) {
            let line = self.gates.trace.line(self.gates.now, Some(node), "action", None);
            line.map(|line| line.number("fault", index as u64 + 1).text("do", action.name()));
        }
        let station = &mut self.stations[node];
        match action {
            Action::Pass
            | Action::Drop
            | Action::HoldFor(_)
            | Action::HoldUntil(_)
            | Action::Edit(_) => {}
            Action::Truncate(_) | Action::Connection(_) => {
                let what =
                    if let Action::Connection(what) = action { what } else { Intervention::Mute };
                self.step(node, outside, |station, env| {
                    station.node().map(|node| intervene(node.engine(), subject, &what, env))
                });
            }
            Action::Raise { .. } => {
                if let Some((slot, event)) = station.slot().zip(event) {
                    let conns = connections(slot.card.engine(), subject);
                    let alone = conns.is_empty().then_some(None);
                    conns
                        .into_iter()
                        .map(Some)
                        .chain(alone)
                        .for_each(|conn| slot.card.raise(event, &set, conn));
                }
            }
            Action::Die => {
                self.dead.extend((!std::mem::replace(&mut station.dead, true)).then_some(node))
            }
            Action::LinkDown => self.set_link(node, false),
            Action::LinkUp => {
                self.set_link(node, true);
                self.gates.release_all(|hold| hold.node == node && hold.until == Until::LinkUp);
            }
            Action::Stall => station.stalled = true,
            Action::Resume => {
                station.stalled = false;
                self.gates.release_all(|hold| hold.node == node && hold.until == Until::Resume);
            }
            Action::Fatal => self
                .step(node, outside, |station, _| _ = station.slot().map(|slot| slot.card.crash())),
            Action::Vanish => station.vanished = true,
            Action::Unplug => outside.output(self.gates.now, Output::Unplug { node }),
        }
        self.retry(node);
    }
}

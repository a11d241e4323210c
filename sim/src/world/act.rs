//! Carries out what the gate has decided.

use super::{HeldFrame, World};
use crate::faults::{Action, NoEffect};
use crate::gate::{Job, Subject, Until};
use crate::io::{Output, Outside};
use crate::trace::EventKind;
use firmware::engine::{Engine, Intervention, Unaffected};
use firmware::gate::HoldId;
use firmware::{ConnId, Env};

fn connections(engine: &Engine, subject: &Subject) -> Vec<ConnId> {
    match subject {
        Subject::All => engine.connections(),
        Subject::Conn(conn) => vec![*conn],
        Subject::Flow(flow, _) => engine.conn_of(*flow).into_iter().collect(),
    }
}

/// It has an effect if it has one on any connection.
fn intervene(
    engine: &mut Engine,
    subject: &Subject,
    what: &Intervention,
    env: &mut Env,
) -> Result<(), NoEffect> {
    let conns = connections(engine, subject);
    if let (Intervention::Rst, Subject::Flow(_, Some(frame)), []) = (what, subject, &conns[..]) {
        let sent = env.frames.len();
        engine.refuse(frame, env);
        if env.frames.len() > sent {
            return Ok(());
        }
    }
    let mut effect = Err(NoEffect::NoConnection);
    for conn in conns {
        effect = effect.or(match engine.intervene(conn, what, env) {
            Ok(()) => Ok(()),
            Err(Unaffected::Gone | Unaffected::NotOpen) => Err(NoEffect::NoConnection),
            Err(Unaffected::Already) => Err(NoEffect::ConnectionIsSilent),
        });
    }
    match what {
        Intervention::Inject(bytes) if bytes.is_empty() => Err(NoEffect::Empty("hex")),
        _ => effect,
    }
}

/// Sets `flag`, or says why that changes nothing.
fn change(flag: &mut bool, to: bool, otherwise: NoEffect) -> Result<(), NoEffect> {
    if std::mem::replace(flag, to) == to { Err(otherwise) } else { Ok(()) }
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
            Job::Act { rule, subject } => {
                let effect = self.act(rule, &subject, outside);
                self.gates.rules[rule].has_fired(effect);
                self.retry(self.gates.rules[rule].spec.node);
            }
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

    pub(super) fn set_link(&mut self, node: usize, up: bool) -> Result<(), NoEffect> {
        let station = &mut self.stations[node];
        let otherwise = if up { NoEffect::LinkIsUp } else { NoEffect::LinkIsDown };
        change(&mut station.link_down, !up, otherwise)?;
        if let Some(slot) = station.slot() {
            slot.card.set_link(up);
        }
        Ok(())
    }

    fn act(
        &mut self,
        index: usize,
        subject: &Subject,
        outside: &mut dyn Outside,
    ) -> Result<(), NoEffect> {
        let spec = self.gates.rules[index].spec.clone();
        let node = spec.node;
        if spec.wait().is_some() {
            let kind = || EventKind::Action { fault: index + 1, action: spec.action.name() };
            self.gates.trace.add(self.gates.now, Some(node), None, kind);
        }
        let station = &mut self.stations[node];
        match &spec.action {
            // The gate has done these itself.
            Action::Pass
            | Action::Drop
            | Action::HoldFor(_)
            | Action::HoldUntil(_)
            | Action::Edit(_)
            | Action::Refuse { .. } => Ok(()),
            Action::Truncate(_) => {
                // The message was cut, whatever state its connection is in.
                _ = self.act_on_connections(node, subject, &Intervention::Mute, outside);
                Ok(())
            }
            Action::Connection(what) => self.act_on_connections(node, subject, what, outside),
            Action::Raise { .. } => self.raise(index, subject),
            Action::Die => {
                change(&mut station.dead, true, NoEffect::Dead)?;
                self.dead.push(node);
                Ok(())
            }
            Action::LinkDown => self.set_link(node, false),
            Action::LinkUp => {
                self.gates.release_all(|hold| hold.node == node && hold.until == Until::LinkUp);
                self.set_link(node, true)
            }
            Action::Stall => change(&mut station.stalled, true, NoEffect::Stalled),
            Action::Resume => {
                self.gates.release_all(|hold| hold.node == node && hold.until == Until::Resume);
                change(&mut station.stalled, false, NoEffect::NotStalled)
            }
            Action::Fatal => self.step(node, outside, |station, _| {
                let effect = station.can_tell_driver();
                if let Some(slot) = station.slot() {
                    slot.crashed = true;
                    slot.card.crash();
                }
                effect
            }),
            Action::Vanish => change(&mut station.vanished, true, NoEffect::Vanished),
            Action::Unplug => {
                outside.output(self.gates.now, Output::Unplug { node });
                Ok(())
            }
        }
    }

    fn act_on_connections(
        &mut self,
        node: usize,
        subject: &Subject,
        what: &Intervention,
        outside: &mut dyn Outside,
    ) -> Result<(), NoEffect> {
        self.step(node, outside, |station, env| {
            let node = station.node().ok_or(NoEffect::NoConnection)?;
            intervene(node.engine(), subject, what, env)
        })
    }

    /// Raises a rule's event for each connection of `subject`, or for none if it has none.
    fn raise(&mut self, index: usize, subject: &Subject) -> Result<(), NoEffect> {
        let rule = &self.gates.rules[index];
        let station = &mut self.stations[rule.spec.node];
        if let Some((slot, event)) = station.slot().zip(rule.event) {
            let conns = connections(slot.card.engine(), subject);
            if conns.is_empty() {
                slot.card.raise(event, &rule.set, None);
            }
            for conn in conns {
                slot.card.raise(event, &rule.set, Some(conn));
            }
        }
        station.can_tell_driver()
    }
}

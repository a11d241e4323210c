use super::*;
use crate::gate::{Decision, Gate, HoldId, Note, ViolationKind};
use crate::lane::Lane;
use crate::memory::Ram;
use crate::point::Boundary;
use crate::time::Time;
use crate::{Env, QpId};
use std::fmt::Arguments;

static CQE: Point = Point::new(Boundary::Cqe, "", &[]);

/// A ring of two entries, each of which is the number of its QP.
struct Small {
    written: Vec<u8>,
    when_full: Room,
}

impl CqRing for Small {
    type Id = u32;
    type Message = &'static str;

    fn size(&self) -> u32 {
        2
    }

    fn room(&self) -> Room {
        if self.written.len() < 2 { Room::Free } else { self.when_full }
    }

    fn write(&mut self, entry: Vec<u8>, _: &mut Env) {
        self.written.extend(entry);
    }

    fn qp_of(entry: &[u8]) -> Option<QpId> {
        Some(QpId(entry[0].into()))
    }
}

#[derive(Default)]
struct Holder {
    holds: bool,
    violations: usize,
}

impl Gate for Holder {
    fn inspect(&mut self, _: &mut dyn Message) -> Decision {
        if self.holds { Decision::Hold(HoldId(0)) } else { Decision::Pass }
    }

    fn take_release(&mut self, _: HoldId) -> bool {
        !self.holds
    }

    fn is_shut(&self) -> bool {
        false
    }

    fn note(&mut self, _: Note, _: Option<ConnId>, _: Arguments) {}

    fn violation(&mut self, _: ViolationKind, _: Arguments) {
        self.violations += 1;
    }
}

/// CQs 1 and 2, with a completion in CQ 1 for each of `qps`.
fn table(when_full: Room, qps: &[u8]) -> CqTable<Small> {
    let mut cqs = CqTable::default();
    for id in [1, 2] {
        cqs.create(id, Small { written: Vec::new(), when_full });
    }
    for &qp in qps {
        cqs.push(1, Raw::new(&CQE, vec![qp]), false);
    }
    cqs
}

fn write(cqs: &mut CqTable<Small>, gate: &mut Holder) -> Vec<&'static str> {
    let mut events = Vec::new();
    let (mut ram, mut frames) = (Ram::default(), Vec::new());
    let mut env = Env::new(Time::ZERO, gate, &mut ram, &mut frames);
    cqs.retry_held();
    cqs.write(&mut env, |event| {
        events.push(match event {
            CqEvent::Notify(..) => "notify",
            CqEvent::Overflowed(..) => "overflowed",
            CqEvent::Removed(_) => "removed",
            CqEvent::Passed(message) => message,
        })
    });
    events
}

#[test]
fn the_reply_to_a_teardown_waits_for_a_held_completion() {
    let mut cqs = table(Room::Wait, &[7]);
    let mut gate = Holder { holds: true, violations: 0 };
    cqs.live(1).unwrap().arm = Arm::Any;
    cqs.destroy(1);
    assert!(cqs.live(1).is_none() && cqs.contains(1));
    assert_eq!(cqs.follow_held(&[2], "other"), Some("other"));
    assert_eq!(cqs.follow(Follower { behind: vec![1, 2], ends: None, message: "reply" }), None);
    assert_eq!(write(&mut cqs, &mut gate), [""; 0]);
    gate.holds = false;
    assert_eq!(write(&mut cqs, &mut gate), ["notify", "removed", "reply"]);
}

#[test]
fn a_ring_decides_what_being_full_means() {
    for (when_full, written, waiting) in
        [(Room::Wait, 2, 2), (Room::Overwrite, 4, 0), (Room::Lose, 2, 0)]
    {
        let mut cqs = table(when_full, &[7; 4]);
        let mut gate = Holder::default();
        assert_eq!(write(&mut cqs, &mut gate), ["overflowed"]);
        let cq = cqs.live(1).unwrap();
        assert_eq!((cq.ring.written.len(), cq.waiting(), gate.violations), (written, waiting, 1));
    }
}

#[test]
fn the_end_of_a_qp_does_not_wait_for_room_and_drops_its_completions() {
    let mut cqs = table(Room::Wait, &[7, 7, 7, 8]);
    let mut gate = Holder::default();
    let follower = Follower { behind: vec![1], ends: Some(QpId(7)), message: "reply" };
    assert_eq!(cqs.follow(follower), None);
    assert_eq!(write(&mut cqs, &mut gate), ["overflowed", "reply"]);
    cqs.live(1).unwrap().ring.written.clear();
    cqs.wake(1);
    write(&mut cqs, &mut gate);
    assert_eq!(cqs.live(1).unwrap().ring.written, [8]);
}

#[test]
fn completions_that_find_no_room_are_bounded() {
    let mut cqs = table(Room::Wait, &vec![7; MAX_BACKLOG + 10]);
    assert_eq!(cqs.live(1).unwrap().waiting(), MAX_BACKLOG);
}

#[test]
fn only_what_waited_in_a_lane_is_late() {
    let mut gate = Holder { holds: true, violations: 0 };
    let mut lane = Lane::default();
    lane.push(Raw::new(&CQE, Vec::new()));
    assert!(lane.cross(&mut gate).is_none());
    lane.push(Raw::new(&CQE, Vec::new()));
    gate.holds = false;
    assert!(lane.cross(&mut gate).unwrap().0.late);
    lane.push(Raw::new(&CQE, Vec::new()));
    assert!(lane.cross(&mut gate).unwrap().0.late);
    assert!(!lane.cross(&mut gate).unwrap().0.late);
}

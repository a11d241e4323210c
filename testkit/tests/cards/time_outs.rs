//! A driver that a fault has made time out is not blamed for what it leaves. Any other is.

use crate::SECOND;
use firmware::gate::ViolationKind;
use firmware::layout::Layout;
use rnicsim_testkit::amso1100::{Amso1100, abi};
use rnicsim_testkit::host::{Card, write};
use rnicsim_testkit::intel::{Intel, nic};
use rnicsim_testkit::rig::{PORT, Rig};
use sim::faults::{Action, End, FaultSpec};
use sim::{Input, NodeId};
use std::time::Duration;

/// How long the card's Linux driver waits.
fn patience(card: Card) -> Duration {
    if matches!(card, Card::X722 | Card::E810) { 5 * SECOND } else { 60 * SECOND }
}

/// The points at which the making of a CQ can be kept waiting. `irdma` polls for its answers.
fn points(card: Card) -> &'static [&'static str] {
    match card {
        Card::T5 => &["command.ri-res", "reply.ri-res", "irq", "doorbell"],
        Card::Amso1100 => &["command.cq-create", "reply.cq-create", "irq"],
        _ => &["command.create-cq", "reply.create-cq"],
    }
}

/// Lets `span` pass with a driver that does nothing.
fn sleep(rig: &Rig, span: Duration) {
    let until = rig.lab.now() + span;
    while rig.lab.advance(until) {}
}

/// Whether the driver of node 0 is blamed if it now goes without freeing anything.
/// The audit and the contract checker must agree.
fn is_blamed(rig: &mut Rig) -> bool {
    let host = &mut rig.hosts[0];
    match host.card {
        Card::T5 => host.driver.unload().unwrap(),
        Card::Amso1100 => {
            host.as_driver::<Amso1100>().post(abi::TERM, 0, abi::Header::zero().to_vec()).unwrap()
        }
        _ => {
            let Intel { bus, chip, .. } = host.as_driver();
            [chip.ccqphigh, chip.ccqplow].iter().for_each(|at| nic::write(&mut **bus, *at, 0))
        }
    }
    rig.neglect();
    let has_leaked = rig.violations().contains(&ViolationKind::Leak);
    assert_eq!(rig.lab.world().hindrance(NodeId(0)).is_none(), has_leaked);
    has_leaked
}

/// A driver has asked for a CQ with `fault` in its way, and that was long ago.
fn after_asking(card: Card, fault: FaultSpec) -> Rig {
    let mut rig = Rig::new(&[card]);
    rig.fault(fault);
    _ = rig.hosts[0].driver.create_cq(4);
    sleep(&rig, 200 * SECOND);
    rig
}

#[test]
fn only_an_answer_that_comes_too_late_or_never_excuses_a_leak() {
    for card in Card::ALL {
        let (short, long) = (patience(card) - SECOND, patience(card) + SECOND);
        for point in points(card) {
            let fault = |action| FaultSpec::new(NodeId(0), point, action);
            let stall = |span| FaultSpec { end: Some(End::For(span)), ..fault(Action::Stall) };
            for (fault, is_to_blame) in [
                (fault(Action::HoldFor(short)), true),
                (stall(short), true),
                (fault(Action::HoldFor(long)), false),
                (stall(long), false),
                (fault(Action::HoldUntil("never".into())), false),
                (fault(Action::Drop), false),
            ] {
                let mut rig = after_asking(card, fault.clone());
                assert_eq!(is_blamed(&mut rig), is_to_blame, "{card:?} {fault:?}");
            }
        }
    }
}

#[test]
fn short_holds_add_up_only_within_one_wait() {
    for card in Card::ALL {
        let hold = |point| FaultSpec {
            times: None,
            ..FaultSpec::new(NodeId(0), point, Action::HoldFor(patience(card) * 2 / 3))
        };
        let mut rig = Rig::new(&[card]);
        rig.fault(hold(points(card)[0]));
        (0..4).for_each(|_| _ = rig.hosts[0].driver.create_cq(4).unwrap());
        assert_eq!(rig.lab.world().hindrance(NodeId(0)), None, "{card:?}");
        rig.fault(hold(points(card)[1]));
        _ = rig.hosts[0].driver.create_cq(4);
        sleep(&rig, 200 * SECOND);
        assert!(!is_blamed(&mut rig), "{card:?}");
    }
}

#[test]
fn a_completion_that_is_held_for_long_excuses_only_if_an_answer_waits_behind_it() {
    for (card, tears_down) in Card::ALL.into_iter().flat_map(|card| [(card, false), (card, true)]) {
        let mut rig = Rig::new(&[card; 2]);
        let [qp, _] = rig.connect(8);
        let [near, far] = [0, 1].map(|node| rig.hosts[node].region(8));
        rig.fault(FaultSpec::new(NodeId(0), "cqe", Action::HoldUntil("go".into())));
        rig.hosts[0].post(qp, 1, write(near, far));
        rig.settle();
        if tears_down {
            // Our T5 driver asks for a reply only in an orderly close.
            let driver = &mut rig.hosts[0].driver;
            let answer =
                if card == Card::T5 { driver.disconnect(qp) } else { driver.destroy_qp(qp) };
            assert!(answer.is_err(), "{card:?}");
        } else {
            rig.run(200 * SECOND);
        }
        rig.lab.handle(Input::Mark("go".into()));
        rig.neglect();
        assert_eq!(is_blamed(&mut rig), !tears_down, "{card:?}");
    }
}

#[test]
fn a_t5s_listener_and_its_mailbox_are_waited_for_too() {
    for (point, seconds) in
        [("command.pass-open-req", 60), ("event.pass-open-rpl", 60), ("reply.eq-ofld", 10)]
    {
        for (span, is_to_blame) in [(seconds - 1, true), (seconds + 1, false)] {
            let mut rig = Rig::new(&[Card::T5]);
            rig.fault(FaultSpec::new(NodeId(0), point, Action::HoldFor(span * SECOND)));
            rig.hosts[0].listen(PORT);
            rig.hosts[0].driver.unload().unwrap();
            assert_eq!(
                rig.lab.world().hindrance(NodeId(0)).is_none(),
                is_to_blame,
                "{point} {span}"
            );
        }
    }
}

#[test]
fn a_driver_that_sleeps_through_an_answer_has_no_excuse_in_a_later_hold() {
    let mut rig = Rig::new(&[Card::Amso1100]);
    let driver = rig.hosts[0].as_driver::<Amso1100>();
    let request = abi::Handles { first: driver.rnic, second: 0 };
    driver.post(abi::RNIC_CLOSE, 1, request.to_vec()).unwrap();
    sleep(&rig, 200 * SECOND);
    rig.fault(FaultSpec {
        end: Some(End::For(SECOND)),
        ..FaultSpec::new(NodeId(0), "mark.go", Action::Stall)
    });
    rig.lab.handle(Input::Mark("go".into()));
    sleep(&rig, 2 * SECOND);
    assert_eq!(rig.lab.world().rules()[0].fired, 1);
    assert_eq!(rig.lab.world().hindrance(NodeId(0)), None);
}

#[test]
fn the_excuse_ends_with_a_reset_or_if_the_driver_shows_that_it_has_not_given_up() {
    for card in Card::ALL {
        let late =
            FaultSpec::new(NodeId(0), points(card)[0], Action::HoldFor(patience(card) + SECOND));
        let rig = after_asking(card, late.clone());
        let cause = format!("fault 1 held `{}`, and the driver timed out", points(card)[0]);
        assert_eq!(rig.lab.world().hindrance(NodeId(0)), Some(cause));
        rig.lab.handle(Input::Reset { node: NodeId(0) });
        assert_eq!(rig.lab.world().hindrance(NodeId(0)), None);

        // `iw_c2` goes on after a time-out, and has lost what it had asked for.
        if card != Card::Amso1100 {
            let mut rig = after_asking(card, late);
            rig.hosts[0].driver.create_cq(4).unwrap();
            assert!(is_blamed(&mut rig), "{card:?}");
        }
    }
}

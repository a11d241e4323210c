//! What an AMSO1100 still holds, how it runs out, and how it says no.

use crate::SECOND;
use firmware::QpId;
use firmware::gate::ViolationKind;
use firmware::verbs::Rights;
use pci::InterruptMode;
use rnicsim_testkit::amso1100::{Amso1100, abi};
use rnicsim_testkit::host::{ALL, Card, Host, read, write};
use rnicsim_testkit::lab::Lab;
use rnicsim_testkit::rig::{self, PORT, Rig, address, noise, server};
use rnicsim_testkit::verbs::{ConnectError, Error, Event, PD, Request, Result, Status};
use sim::faults::{Action, FaultSpec};
use sim::{Input, NodeId};

const NO_RESOURCES: Error = Error::Refused(1);

/// Each allocation of node 0: what it is, what made it, and whether it has ended.
fn allocations(rig: &Rig) -> Vec<String> {
    let all = rig.lab.world().state(NodeId(0)).allocations;
    assert!(all.iter().all(|one| one.ns <= rig.lab.now().0));
    all.iter().map(|one| format!("{} {} {}", one.what, one.made_by, one.ended)).collect()
}

/// Node 1 connects to node 0, whose driver gets this request.
fn request(rig: &mut Rig) -> Request {
    if rig.hosts[0].listeners.is_empty() {
        rig.hosts[0].listen(PORT);
    }
    let theirs = rig.hosts[1].qp(1);
    rig.hosts[1].driver.connect(theirs, server(NodeId(0)), &[]).unwrap();
    rig.settle();
    let Some(Event::Request(request, _)) = rig.hosts[0].events.pop() else { panic!() };
    request
}

#[test]
fn what_is_not_given_back_stays_listed_until_the_next_load_or_a_reset() {
    for resets in [false, true] {
        let mut rig = Rig::new(&[Card::Amso1100; 2]);
        rig.run(SECOND);
        rig.hosts[0].qp(1);
        rig.hosts[0].region(8);
        request(&mut rig);
        let listed = |ended| {
            [
                "QP 2 command.qp-create false".to_string(),
                "CQ 1 command.cq-create false".into(),
                "STag 0x100 command.nsmr-register false".into(),
                "listener 3 command.ep-listen-create false".into(),
                format!("connection request 1 event.connection-request {ended}"),
            ]
        };
        assert_eq!(allocations(&rig), listed(false));
        assert_eq!(rig.lab.world().state(NodeId(0)).allocations[0].ns / 1_000_000_000, 1);
        rig.run(20 * SECOND);
        rig.hosts[0].driver.unload().unwrap();
        assert_eq!(allocations(&rig), listed(true));
        if resets {
            rig.lab.handle(Input::Reset { node: NodeId(0) });
        } else {
            Amso1100::load(rig.lab.bus(NodeId(0)), address(NodeId(0))).unwrap();
        }
        assert_eq!(allocations(&rig), [""; 0]);
    }
}

#[test]
fn a_driver_that_gives_all_back_leaves_nothing_listed() {
    let mut rig = Rig::new(&[Card::Amso1100; 2]);
    let [accepted, rejected] = [(); 2].map(|()| request(&mut rig));
    let qp = rig.hosts[0].qp(1);
    rig.hosts[0].region(8);
    rig.hosts[0].driver.accept(accepted, qp, &[]).unwrap();
    rig.hosts[0].driver.reject(rejected).unwrap();
    rig.finish();
    assert_eq!(allocations(&rig), [""; 0]);
}

/// Node 0 has the limit.
fn limited(name: &str, value: u64) -> Rig {
    let mut spec = rig::spec(&[Card::Amso1100; 2], &[]);
    assert!(spec.nodes[0].model().unwrap().limit(name).is_some());
    spec.nodes[0].limits.insert(name.into(), value);
    Rig::on(Lab::new(spec), 15)
}

fn make_cq(host: &mut Host) -> Result {
    host.driver.create_cq(1).map(drop)
}

fn make_qp(host: &mut Host) -> Result {
    host.driver.create_qp(PD, host.cq, 1).map(drop)
}

/// Of two pages.
fn make_region(host: &mut Host) -> Result {
    host.driver.register(PD, 0, 8192, ALL).map(drop)
}

fn make_listener(host: &mut Host) -> Result {
    let listener = host.driver.listen(PORT + host.listeners.len() as u16)?;
    host.listeners.push(listener);
    Ok(())
}

type Make = fn(&mut Host) -> Result;

#[test]
fn a_lowered_limit_is_reached_exactly_and_blames_nobody() {
    let cases: [(_, _, Make, _); 5] = [
        // The host has one CQ from the start.
        ("cqs", 4, make_cq, NO_RESOURCES),
        ("regions", 3, make_region, NO_RESOURCES),
        ("pages", 7, make_region, NO_RESOURCES),
        ("listeners", 3, make_listener, NO_RESOURCES),
        ("qps", 3, make_qp, Error::TimedOut),
    ];
    for (name, value, make, error) in cases {
        let mut rig = limited(name, value);
        let results = [(); 4].map(|()| make(&mut rig.hosts[0]));
        assert_eq!(results, [Ok(()), Ok(()), Ok(()), Err(error)], "{name}");
        let is_explained =
            rig.lab.world().state(NodeId(0)).owed.concat().contains("no room for the QP");
        assert_eq!((rig.violations(), is_explained), (vec![], name == "qps"));
    }
}

#[test]
fn the_driver_is_told_of_lowered_limits() {
    const RNIC_QUERY: u8 = 2;
    let places = [
        ("qps", 112),
        ("queue-depth", 116),
        ("cqs", 132),
        ("cq-depth", 136),
        ("regions", 144),
        ("pds", 152),
        ("reads", 164),
        ("reads", 168),
    ];
    for (name, at) in places {
        let mut rig = limited(name, 21);
        let driver = rig.hosts[0].as_driver::<Amso1100>();
        let query = [&[0; 16][..], &driver.rnic.to_be_bytes()].concat();
        let reply = driver.call(RNIC_QUERY, query).unwrap();
        assert_eq!(reply[at..at + 4], 21u32.to_be_bytes(), "{name}");
    }
}

#[test]
fn queues_are_no_deeper_than_their_limits() {
    let mut rig = limited("queue-depth", 5);
    let qp = rig.hosts[0].qp(9);
    assert_eq!(rig.hosts[0].as_driver::<Amso1100>().inside(qp).1.slots, 6);
    let mut rig = limited("cq-depth", 15);
    assert_eq!(rig.hosts[0].driver.create_cq(16), Err(Error::Refused(34)));
}

/// Node 0 connects to node 1, and returns what its driver hears at once.
fn connect(rig: &mut Rig, qp: QpId) -> Vec<Event> {
    rig.hosts[0].driver.connect(qp, server(NodeId(1)), &[]).unwrap();
    rig.settle();
    std::mem::take(&mut rig.hosts[0].events)
}

/// Node 0 fails to accept a request, and node 1 is rejected.
fn cannot_accept(rig: &mut Rig, qp: QpId) {
    let request = request(rig);
    assert_eq!(rig.hosts[0].driver.accept(request, qp, &[]), Err(Error::Gone));
    rig.settle();
    let last = rig.hosts[1].events.pop();
    assert!(matches!(last, Some(Event::Connected(_, Err(ConnectError::Rejected)))), "{last:?}");
}

#[test]
fn a_connection_beyond_the_limit_fails_until_one_has_ended() {
    let mut rig = limited("connections", 1);
    let [first, _] = rig.connect(1);
    let second = rig.hosts[0].qp(1);
    assert_eq!(connect(&mut rig, second), [Event::Connected(second, Err(ConnectError::Other))]);
    cannot_accept(&mut rig, second);
    rig.hosts[0].drop_qp(first);
    rig.connect(1);
    rig.finish();
}

/// The next `command` of node 0 is refused.
fn refusing(command: &str, error: Option<&str>) -> Rig {
    let rig = Rig::new(&[Card::Amso1100; 2]);
    let action = Action::Refuse { error: error.map(String::from) };
    rig.fault(FaultSpec::new(NodeId(0), &format!("command.{command}"), action));
    rig
}

#[test]
fn a_refused_verb_gets_its_error_makes_nothing_and_works_the_next_time() {
    let cases: [(_, _, Make, _); 6] = [
        ("cq-create", None, make_cq, 1),
        ("qp-create", None, make_qp, 1),
        ("nsmr-register", None, make_region, 1),
        ("nsmr-register", Some("pbl-too-big"), make_region, 56),
        ("ep-listen-create", None, make_listener, 1),
        ("ep-listen-create", Some("addr-in-use"), make_listener, 62),
    ];
    for (command, error, make, result) in cases {
        let mut rig = refusing(command, error);
        assert_eq!(make(&mut rig.hosts[0]), Err(Error::Refused(result)), "{command}");
        assert_eq!(allocations(&rig).len(), 1);
        assert_eq!(make(&mut rig.hosts[0]), Ok(()));
        assert_eq!((allocations(&rig).len(), rig.violations()), (2, vec![]));
    }
}

#[test]
fn a_refused_connect_sends_nothing_and_a_refused_accept_rejects_the_peer() {
    let mut rig = refusing("qp-connect", None);
    let qp = rig.hosts[0].qp(1);
    rig.hosts[1].listen(PORT);
    assert_eq!(connect(&mut rig, qp), [Event::Connected(qp, Err(ConnectError::Other))]);
    assert_eq!(rig.hosts[1].events, []);
    let theirs = rig.hosts[1].qp(1);
    rig.join((0, qp), (1, theirs), server(NodeId(1)));
    rig.finish();

    let mut rig = refusing("cr-accept", None);
    let qp = rig.hosts[0].qp(1);
    cannot_accept(&mut rig, qp);
    let theirs = rig.hosts[1].qp(1);
    rig.join((1, theirs), (0, qp), server(NodeId(0)));
    rig.finish();
}

#[test]
fn a_load_can_be_refused_and_an_unload_cannot() {
    for command in ["rnic-open", "rnic-setconfig"] {
        let mut rig = refusing(command, None);
        rig.hosts[0].unload();
        let load = || Amso1100::load(rig.lab.bus(NodeId(0)), address(NodeId(0))).err();
        assert_eq!([load(), load()], [Some(NO_RESOURCES), None], "{command}");
        assert_eq!(rig.violations(), []);
    }
}

#[test]
fn a_fault_does_not_hide_a_stale_rnic() {
    let mut rig = refusing("cq-create", None);
    let driver = rig.hosts[0].as_driver::<Amso1100>();
    driver.call_on(abi::RNIC_CLOSE, 0).unwrap();
    assert_eq!(make_cq(&mut rig.hosts[0]), Err(Error::Refused(5)));
    assert_eq!(rig.violations(), [ViolationKind::StaleHandle]);
}

#[test]
fn a_read_needs_a_sink_with_remote_write() {
    for (remote_write, status) in [(true, Status::Done), (false, Status::Failed)] {
        let mut rig = Rig::new(&[Card::Amso1100; 2]);
        let [qp, _] = rig.connect(1);
        let source = rig.hosts[1].region_of(&noise(1, 8));
        let sink = rig.hosts[0].region_with(8, PD, Rights { remote_write, ..ALL });
        rig.hosts[0].post(qp, 1, read(sink, source));
        rig.settle();
        assert_eq!(rig.hosts[0].statuses(), [(1, status)]);
        assert_eq!(rig.hosts[0].bytes(sink) == noise(1, 8), remote_write);
    }
}

#[test]
fn intx_is_low_while_it_is_disabled_and_comes_back_with_its_cause() {
    let mut rig = Rig::new(&[Card::Amso1100; 2]);
    let [qp, _] = rig.connect(4);
    let [near, far] = [0, 1].map(|node| rig.hosts[node].region(8));
    rig.hosts[0].post(qp, 1, write(near, far));
    rig.neglect();
    let is_high = |rig: &Rig| rig.lab.machine(NodeId(0)).wants_service();
    assert!(is_high(&rig));
    rig.lab.enable_with(NodeId(0), InterruptMode::Off);
    assert!(!is_high(&rig));
    rig.lab.enable_with(NodeId(0), InterruptMode::Intx);
    assert!(is_high(&rig));
    rig.settle();
    assert_eq!((rig.hosts[0].statuses(), is_high(&rig)), (vec![(1, Status::Done)], false));
}

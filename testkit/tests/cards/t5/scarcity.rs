//! Lowered limits, missing features, and requests that the card refuses. None is the driver's fault.

use super::t5;
use chelsio_t5::abi::Iq;
use chelsio_t5::abi::cpl::{ERR_CONN_EXIST, ERR_TCAM_FULL};
use chelsio_t5::abi::mailbox::{self, EINVAL, ENOMEM, EqCmd};
use firmware::layout::Layout;
use rnicsim_testkit::host::{ALL, Card};
use rnicsim_testkit::lab::Lab;
use rnicsim_testkit::rig::{self, PORT, Rig, server};
use rnicsim_testkit::t5::rings::{Egress, Ingress, Verb, command};
use rnicsim_testkit::verbs::{ConnectError, Error, Event, PD};
use sim::NodeId;
use sim::faults::{Action, FaultSpec};

/// Two cards, of which the first has this limit.
fn limited(name: &str, value: u64) -> Rig {
    let mut spec = rig::spec(&[Card::T5; 2], &[]);
    spec.nodes[0].limits.insert(name.into(), value);
    Rig::on(Lab::new(spec), 15)
}

/// Two cards, of which the first refuses the next command at a point.
fn refusing(on: &str, error: Option<&str>) -> Rig {
    let rig = Rig::new(&[Card::T5; 2]);
    rig.fault(FaultSpec::new(NodeId(0), on, Action::Refuse { error: error.map(String::from) }));
    rig
}

/// Node 0 connects to node 1, which accepts if it is asked. Says whether the connect failed.
fn connect_fails(rig: &mut Rig) -> bool {
    let [ours, theirs] = [0, 1].map(|node| rig.hosts[node].qp(1));
    if rig.hosts[1].listeners.is_empty() {
        rig.hosts[1].listen(PORT);
    }
    rig.hosts[0].driver.connect(ours, server(NodeId(1)), &[]).unwrap();
    rig.settle();
    if let Some(Event::Request(request, _)) = rig.hosts[1].events.pop() {
        rig.hosts[1].driver.accept(request, theirs, &[]).unwrap();
    }
    rig.settle();
    rig.hosts[0].events.pop() == Some(Event::Connected(ours, Err(ConnectError::Other)))
}

#[test]
fn a_full_table_fails_connects_until_a_tid_is_released() {
    let mut rig = limited("connections", 2);
    assert_eq!([(); 3].map(|()| connect_fails(&mut rig)), [false, false, true]);
    let first = rig.hosts[0].qps[0];
    rig.hosts[0].drop_qp(first);
    rig.settle();
    assert!(!connect_fails(&mut rig));
    rig.finish();
}

/// Linux keeps to the ranges that the firmware reports. Our driver does not ask.
#[test]
fn the_card_holds_a_driver_to_the_lowered_ranges() {
    type Make = fn(&mut Rig, u16) -> bool;
    let register: Make = |rig, _| rig.hosts[0].driver.register(PD, 0, 1, ALL).is_ok();
    let cases: [(&str, u64, Make, usize); 5] = [
        // The CQ has the first of 8 ids.
        (
            "qps",
            7,
            |rig, _| {
                let host = &mut rig.hosts[0];
                host.driver.create_qp(PD, host.cq, 1).is_ok()
            },
            3,
        ),
        ("regions", 3, register, 3),
        // Its lists have 4 pages at least.
        (
            "pages",
            32,
            |rig, _| {
                rig.hosts[0].driver.register(PD, 0, 1, ALL).is_ok() && rig.violations().is_empty()
            },
            8,
        ),
        // Its first stid is the range's second.
        ("listeners", 3, |rig, n| rig.hosts[0].driver.listen(PORT + n).is_ok(), 2),
        ("srqs", 3, |rig, _| t5(rig, NodeId(0)).create_srq(1).is_ok(), 3),
    ];
    for (name, limit, make, expected) in cases {
        let mut rig = limited(name, limit);
        assert_eq!((0..100).take_while(|&n| make(&mut rig, n)).count(), expected, "{name}");
    }
}

#[test]
fn a_firmware_without_shared_queues_makes_none() {
    let mut spec = rig::spec(&[Card::T5], &[]);
    spec.nodes[0].features.insert("srq".into(), false);
    let mut rig = Rig::on(Lab::new(spec), 15);
    assert_eq!(t5(&mut rig, NodeId(0)).create_srq(1).err(), Some(Error::Refused(EINVAL)));
}

#[test]
fn a_refused_connect_or_init_fails_that_connect_alone() {
    for on in ["command.act-open-req", "command.ri-init"] {
        let mut rig = refusing(on, None);
        assert_eq!([(); 2].map(|()| connect_fails(&mut rig)), [true, false], "{on}");
        rig.finish();
    }
}

#[test]
fn a_refused_listen_has_the_chosen_error() {
    for (error, status) in [(None, ERR_TCAM_FULL), (Some("conn-exist"), ERR_CONN_EXIST)] {
        let mut rig = refusing("command.pass-open-req", error);
        assert_eq!(rig.hosts[0].driver.listen(PORT).err(), Some(Error::Refused(status)));
        rig.hosts[0].listen(PORT);
        rig.finish();
    }
}

#[test]
fn only_what_makes_a_queue_is_refused() {
    let mut rig = Rig::new(&[Card::T5]);
    let driver = t5(&mut rig, NodeId(0));
    let ring = Egress::allocate(&mut *driver.bus, mailbox::EQ_ETH, 4, Iq(0)).unwrap();
    let cq = rig.hosts[0].driver.create_cq(4).unwrap();
    for on in ["command.ri-res", "command.eq-eth", "command.iq"] {
        rig.fault(FaultSpec::new(NodeId(0), on, Action::Refuse { error: None }));
    }
    let driver = &mut rig.hosts[0].driver;
    driver.destroy_cq(cq).unwrap();
    let free = EqCmd { eqid: ring.id, ..EqCmd::zero() };
    command(driver.bus(), mailbox::EQ_ETH, Verb::Free, free).unwrap();
    for expected in [Some(Error::Refused(ENOMEM)), None] {
        assert_eq!(driver.create_cq(4).err(), expected);
        assert_eq!(Egress::allocate(driver.bus(), mailbox::EQ_ETH, 4, Iq(0)).err(), expected);
        assert_eq!(Ingress::allocate(driver.bus(), 4, 8, false).err(), expected);
    }
    assert_eq!(rig.lab.world().state(NodeId(0)).cqs.len(), 2);
    assert_eq!(rig.violations(), []);
}

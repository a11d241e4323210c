//! Sessions of the test drivers, kept as steps that can be done again with changes.

use crate::amso1100::Ethernet;
use crate::host::{ALL, Card, read, send, write};
use crate::intel::Intel;
use crate::lab::{Lab, Step};
use crate::rig::{self, Rig, noise};
use crate::schedule::Schedules;
use crate::t5::T5;
use crate::verbs::PD;
use firmware::layout::Layout;
use firmware::net::{Flow, Frame, Hop, Mac, Segment};
use firmware::verbs::{Payload, RecvRequest, Registration, Sge, Work};
use firmware::{QpId, Stag};
use intel_lan::abi::queues::{self, TxContext, TxData};
use intel_x722::abi::admin::{self, NvmRead};
use intel_x722::abi::points::ADMIN;
use irdma::abi::control::op;
use irdma::abi::second;
use sim::{NodeId, Spec};
use std::net::{IpAddr, Ipv6Addr};

pub struct Tour {
    pub spec: Spec,
    pub steps: Vec<Step>,
}

impl Tour {
    fn of(lab: &Lab) -> Tour {
        let spec = lab.world().spec().clone();
        Tour { spec, steps: lab.inside().journal.take().expect("a journal") }
    }
}

fn packet(len: usize) -> Vec<u8> {
    let flow = Flow { local: rig::server(NodeId(5)), remote: rig::server(NodeId(6)) };
    let segment = Segment { payload: noise(1, len).into(), ..Segment::default() };
    Frame::tcp(Mac([2; 6]), Hop { mac: Mac::BROADCAST, vlan: None }, flow, segment).to_vec()
}

fn ipv6_addresses() -> [IpAddr; 2] {
    [1, 2].map(|last| Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, last).into())
}

/// What the schedules leave out on a T5: large sends, IPv6, a shared queue and fast registration.
fn t5_extras(rig: &mut Rig) {
    let large = rig.hosts[0].region_of(&packet(6000));
    let pieces = [(large.offset, 100), (large.offset + 100, large.len as usize - 100)];
    rig.hosts[0].as_driver::<T5>().transmit_large(pieces, 5000, Some(7)).unwrap();
    let [ours, theirs] = ipv6_addresses();
    let server = rig.hosts[1].as_driver::<T5>();
    server.address = theirs;
    let (mac, far, qp) = (server.mac, rig.hosts[1].region(100), rig.hosts[1].qp(4));
    let (near, cq) = (rig.hosts[0].region(100), rig.hosts[0].cq);
    let driver = rig.hosts[0].as_driver::<T5>();
    driver.address = ours;
    driver.neighbours.insert(theirs, mac);
    let (srq, stag) = (driver.create_srq(4).unwrap(), driver.allocate_stag(PD, 4).unwrap());
    driver.post_shared(srq, RecvRequest { id: 1, sges: vec![near] }).unwrap();
    let shared = driver.make_qp(PD, cq, 8, Some(srq)).unwrap();
    rig.hosts[0].qps.push(shared);
    rig.join((0, shared), (1, qp), (theirs, rig::PORT).into());
    use_fast_registration(rig, [shared, qp], [near, far], stag);
    rig.hosts[0].as_driver::<T5>().destroy_srq(srq).unwrap();
}

/// Registers `near` as `stag`, uses and invalidates that in every way, and clears node 0.
fn use_fast_registration(
    rig: &mut Rig,
    [ours, theirs]: [QpId; 2],
    [near, far]: [Sge; 2],
    stag: Stag,
) {
    let pages = vec![near.offset & !0xfff];
    let register = Work::Register(Box::new(Registration {
        stag,
        rights: ALL,
        base: near.offset,
        len: 100,
        page_shift: 12,
        pages,
    }));
    let inline =
        Work::Write { payload: Payload::Inline(vec![1; 20]), stag: far.stag, offset: far.offset };
    let fast = Sge { stag, ..near };
    for work in [
        register.clone(),
        write(fast, far),
        Work::Invalidate(stag),
        register,
        read(fast, far),
        inline,
    ] {
        rig.hosts[0].post(ours, 0, work);
    }
    rig.settle();
    let payload = Payload::Gather(vec![far]);
    rig.hosts[1].post(theirs, 0, Work::Send { payload, solicited: true, invalidate: Some(stag) });
    rig.hosts[1].post(theirs, 0, send(far));
    rig.settle();
    rig.hosts[0].clear();
    rig.hosts[0].driver.deregister(stag).unwrap();
}

/// And on an AMSO1100: a long page list, and the Ethernet function.
fn amso_extras(rig: &mut Rig) {
    let [qp, _] = rig.connect(4);
    let [near, far] = [0, 1].map(|node| rig.hosts[node].region(300_000));
    rig.hosts[0].post(qp, 0, read(Sge { len: 9000, ..near }, far));
    let mut ports = [0, 1].map(|node| Ethernet::up(rig.hosts[node].driver.bus()));
    for from in [0, 1, 0] {
        ports[from].transmit(rig.hosts[from].driver.bus(), &packet(100));
        rig.settle();
        ports[1 - from].receive(rig.hosts[1 - from].driver.bus()).expect("a frame");
    }
    (0..2).for_each(|node| rig.hosts[node].driver.bus().free(ports[node].memory));
}

/// Each admin command of an X722, so that a move can change it.
fn x722_commands(Intel { nic, bus, .. }: &mut Intel) {
    for opcode in ADMIN.iter().map(|exchange| &exchange.command.opcode) {
        let buffer = &mut [0; 512];
        match *opcode {
            admin::NVM_READ => {
                let read = NvmRead { module: 0, length: 256, offset: 0 };
                nic.command(&mut **bus, *opcode, read, buffer).map(drop).unwrap()
            }
            // Whether the switch has room, or has the element, depends on what came before.
            admin::ADD_VSI | admin::ADD_VEB | admin::DELETE_ELEMENT => {
                _ = nic.command(&mut **bus, *opcode, admin::Element { seid: 0 }, buffer)
            }
            _ => {
                let vsi = admin::Element { seid: admin::VSI_SEID };
                nic.command(&mut **bus, *opcode, vsi, buffer).map(drop).unwrap()
            }
        }
    }
}

/// The same for an E810, but for the commands about queues, which its driver sends anyway.
fn e810_commands(Intel { nic, bus, .. }: &mut Intel) {
    use intel_e810::abi::{admin::*, points::ADMIN};
    for opcode in ADMIN.iter().map(|exchange| exchange.command.opcode) {
        let buffer = &mut [0; 512];
        match opcode {
            ADD_TRANSMIT_QUEUES | REMOVE_QUEUES | QUEUE_SHUTDOWN => continue,
            ADD_ELEMENTS | ADD_RDMA_QUEUES => Group { parent: 3, count: 1 }.store(buffer),
            GET_ELEMENTS => Element { id: 3, ..Layout::zero() }.store(buffer),
            MOVE_ELEMENTS => Move { parent: 3, count: 0 }.store(buffer),
            ALLOCATE | FREE => Resources { kind: 1, count: 2 }.store(buffer),
            _ => {}
        }
        // That is also a count of one element.
        nic.command(&mut **bus, opcode, VsiNumber { vsi: 1 }, buffer).unwrap();
    }
}

/// And on an Intel card: its admin `commands`, offloads, IPv6, a list of lists and fast registration.
fn intel_extras(rig: &mut Rig, commands: fn(&mut Intel)) {
    let large = rig.hosts[0].region_of(&packet(6000));
    commands(rig.hosts[0].as_driver());
    let Intel { nic, bus, .. } = rig.hosts[0].as_driver::<Intel>();
    let context = TxContext { r#type: queues::CONTEXT, segment: true, mss: 5000, ..Layout::zero() };
    let whole = TxData {
        address: large.offset,
        length: large.len as usize,
        last: true,
        insert_vlan: true,
        transport: queues::TCP,
        mac_length: 7,
        ip_length: 5,
        ..Layout::zero()
    };
    for descriptor in [context.to_vec(), whole.to_vec(), whole.to_vec()] {
        nic.post(&mut **bus, &descriptor).unwrap();
    }

    let [ours, theirs] = ipv6_addresses();
    let server = rig.hosts[1].as_driver::<Intel>();
    server.address = theirs;
    let mac = server.nic.mac;
    let driver = rig.hosts[0].as_driver::<Intel>();
    driver.address = ours;
    driver.neighbours.insert(theirs, mac);
    let stag = driver.allocate_stag(PD, 4).unwrap();
    // The card reaches none of this memory.
    let long = rig.hosts[0].driver.register(PD, 1 << 40, 3 << 20, ALL).unwrap();
    rig.hosts[0].driver.deregister(long).unwrap();
    let (qps, regions) =
        ([0, 1].map(|node| rig.hosts[node].qp(8)), [0, 1].map(|node| rig.hosts[node].region(100)));
    rig.hosts[0].receive(qps[0], 1, regions[0]);
    rig.join((0, qps[0]), (1, qps[1]), (theirs, rig::PORT).into());
    use_fast_registration(rig, qps, regions, stag);
}

/// And on RoCEv2: fast registration, and a multicast group.
fn roce_extras(rig: &mut Rig) {
    let driver = rig.hosts[0].as_driver::<Intel>();
    let stag = driver.allocate_stag(PD, 4).unwrap();
    let members = driver.bus.allocate(second::MEMBERS * second::Member::SIZE);
    driver.bus.poke(members, &second::Member { qp: QpId(1), valid: true }.to_vec());
    let group = second::Group { ipv4: true, address_low: 0xe000_0001, members, ..Layout::zero() };
    (op::CREATE_GROUP..=op::DESTROY_GROUP).for_each(|opcode| driver.call(opcode, group).unwrap());
    driver.bus.free(members);
    let (qps, regions) = (rig.connect(8), [0, 1].map(|node| rig.hosts[node].region(100)));
    rig.hosts[0].receive(qps[0], 1, regions[0]);
    use_fast_registration(rig, qps, regions, stag);
}

/// Sessions in which node 0 is `card`. The one with the extras comes several times.
pub fn tours(card: Card) -> Vec<Tour> {
    let keep_journal = |lab: &Lab| lab.inside().journal = Some(Vec::new());
    let extras = |_| {
        let lab = Lab::new(rig::spec(&[card; 2], &[]));
        keep_journal(&lab);
        let mut rig = Rig::with(lab, &[card], 15);
        match card {
            Card::T5 => t5_extras(&mut rig),
            Card::Amso1100 => amso_extras(&mut rig),
            Card::X722 => intel_extras(&mut rig, x722_commands),
            Card::E810 => intel_extras(&mut rig, e810_commands),
            Card::E810Roce => roce_extras(&mut rig),
            Card::Outside(_) => _ = rig.connect(4),
        }
        rig.finish();
        Tour::of(&rig.lab)
    };
    let schedules = Schedules::learn(&card.partners());
    let played = (0..).map(|seed| Tour::of(&schedules.run_with(seed, false, keep_journal).0));
    let has_card = |tour: &Tour| card.is(&tour.spec.nodes[0]);
    (0..8).map(extras).chain(played.filter(has_card).take(24)).collect()
}

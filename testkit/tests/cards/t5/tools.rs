//! The registers behind a user's tools: the port's counters and the memory window.

use super::{packet, t5, with_port};
use chelsio_t5::abi::limits::STAG_MEMORY;
use chelsio_t5::abi::ri::{self, Tpte};
use firmware::Stag;
use firmware::net::Mac;
use firmware::verbs::{Registration, Rights, Work};
use rnicsim_testkit::host::{Card, write};
use rnicsim_testkit::rig::Rig;
use rnicsim_testkit::t5::rings::{REGISTERS, view};
use rnicsim_testkit::verbs::PD;
use sim::{Input, NodeId};

const SENT: u64 = 0x30400;
const RECEIVED: u64 = 0x30540;

fn counters<const N: usize>(rig: &mut Rig, node: NodeId, first: u64) -> [u64; N] {
    let mut bytes = [[0; 8]; N];
    rig.hosts[node].driver.bus().read(REGISTERS, first, bytes.as_flattened_mut());
    bytes.map(u64::from_le_bytes)
}

#[test]
fn the_port_counts_frames_by_destination_and_size() {
    let mut rig = with_port();
    let own = t5(&mut rig, NodeId(0)).mac;
    // With 54 bytes of headers and the FCS: 64 after padding, 65, and 1519.
    for (to, payload) in [(own, 0), (Mac::BROADCAST, 7), (Mac([1; 6]), 1461), (own, 1460)] {
        rig.lab.handle(Input::Frame { node: NodeId(1), bytes: packet(to, vec![0; payload]) });
    }
    t5(&mut rig, NodeId(0)).transmit(&packet(Mac::BROADCAST, vec![0; 70])).unwrap();
    rig.settle();
    assert_eq!(counters(&mut rig, NodeId(0), RECEIVED), [64 + 65 + 1519 + 1518, 4, 1, 1, 2]);
    assert_eq!(counters(&mut rig, NodeId(0), RECEIVED + 0x50), [1, 1, 0, 0, 0, 1, 1]);
    assert_eq!(counters(&mut rig, NodeId(0), SENT), [128, 1, 1, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0]);
}

#[test]
fn what_one_port_sends_of_rdma_the_other_receives() {
    let mut rig = Rig::new(&[Card::T5; 2]);
    let [qp, _] = rig.connect(1);
    let [near, far] = [0, 1].map(|node| rig.hosts[node].region(100_000));
    rig.hosts[0].post(qp, 1, write(near, far));
    rig.settle();
    for (from, to) in [(0, 1), (1, 0)] {
        assert_eq!(
            counters::<5>(&mut rig, NodeId(from), SENT),
            counters(&mut rig, NodeId(to), RECEIVED)
        );
    }
    assert!(counters::<1>(&mut rig, NodeId(0), SENT)[0] > 100_000);
}

fn read_entry(rig: &mut Rig, stag: Stag) -> Tpte {
    const POSITION: u64 = 0x306c;
    const WINDOW: u64 = 0x1b800;
    const FUNCTION: u32 = 4;
    let address = STAG_MEMORY.start() + stag.index() * 32;
    let bus = rig.hosts[0].driver.bus();
    bus.write_u32(REGISTERS, POSITION, (address & !2047) | FUNCTION);
    let mut bytes = [0; 32];
    bus.read(REGISTERS, WINDOW + u64::from(address % 2048), &mut bytes);
    view(&bytes)
}

#[test]
fn the_memory_window_shows_a_region_as_it_is_now() {
    let mut rig = Rig::new(&[Card::T5; 2]);
    let [qp, _] = rig.connect(2);
    // The entry is to lie beyond the window's first position.
    (0..70).for_each(|_| _ = rig.hosts[0].region(1));
    let allocated = t5(&mut rig, NodeId(0)).allocate_stag(PD, 1).unwrap();
    let before = read_entry(&mut rig, allocated);
    assert!(before.valid && !before.stagstate && before.pdid == PD);

    let stag = Stag(allocated.0 ^ 0x55);
    let rights = Rights { remote_read: true, ..Rights::default() };
    let new = Registration { stag, rights, base: 0x7100, len: 99, page_shift: 13, pages: vec![0] };
    rig.hosts[0].post(qp, 1, Work::Register(Box::new(new)));
    rig.settle();
    let registered = Tpte {
        stagkey: stag.0 & 0xff,
        stagstate: true,
        perm: ri::LOCAL_READ | ri::REMOTE_READ,
        ps: 1,
        va: 0x7100,
        len_lo: 99,
        ..before
    };
    assert_eq!(read_entry(&mut rig, stag), registered);

    rig.hosts[0].post(qp, 2, Work::Invalidate(stag));
    rig.settle();
    assert_eq!(read_entry(&mut rig, stag), Tpte { stagstate: false, ..registered });
    rig.hosts[0].driver.deregister(allocated).unwrap();
    assert!(!read_entry(&mut rig, stag).valid);
}

//! Memory windows, on the cards that have them.

use firmware::gate::ViolationKind;
use firmware::verbs::{Bind, Payload, Rights, Sge, WindowType, Work};
use firmware::{Pd, QpId, Stag};
use irdma::abi::events::code;
use rnicsim_testkit::host::{ALL, Card, part, read, send, write};
use rnicsim_testkit::intel::Intel;
use rnicsim_testkit::rig::Rig;
use rnicsim_testkit::verbs::{PD, Status};

const LOCAL: Rights = Rights { remote_read: false, remote_write: false, ..ALL };

/// Host 1 has a region of 100 bytes that no peer may use, and a window for its bytes 10 to 30.
struct Bench {
    rig: Rig,
    qps: [QpId; 2],
    region: Sge,
    bind: Bind,
}

impl Bench {
    fn new(card: Card, r#type: WindowType) -> Bench {
        let mut rig = Rig::new(&[card; 2]);
        let (qps, region) = (rig.connect(4), rig.hosts[1].region_with(100, PD, LOCAL));
        let window = rig.hosts[1].as_driver::<Intel>().allocate_window(PD, r#type).unwrap();
        let offset = region.offset + 10;
        let bind = Bind {
            window,
            r#type,
            region: region.stag,
            offset,
            len: 20,
            zero_based: false,
            rights: ALL,
        };
        Bench { rig, qps, region, bind }
    }

    fn each(r#type: WindowType) -> impl Iterator<Item = Bench> {
        [Card::X722, Card::E810].into_iter().map(move |card| Bench::new(card, r#type))
    }

    fn post(&mut self, host: usize, work: Work) -> Status {
        self.rig.hosts[host].post(self.qps[host], 1, work);
        self.rig.settle();
        self.rig.hosts[host].statuses()[0].1
    }

    fn bind(&mut self) -> Status {
        self.post(1, Work::Bind(Box::new(self.bind.clone())))
    }

    fn window(&self) -> Sge {
        Sge {
            stag: self.bind.window,
            offset: if self.bind.zero_based { 0 } else { self.bind.offset },
            len: 20,
        }
    }

    /// The event that host 1 has had for an error, if any.
    fn error(&mut self) -> Option<u16> {
        self.rig.hosts[1].as_driver::<Intel>().errors.first().map(|event| event.code)
    }

    /// What becomes of the peer's Write to `target`.
    fn write(&mut self, target: Sge) -> Option<u16> {
        let source = self.rig.hosts[0].region_of(&vec![7; target.len as usize]);
        self.post(0, write(source, target));
        self.error()
    }
}

#[test]
fn a_peer_writes_and_reads_the_part_that_is_bound_and_the_region_stays_meanwhile() {
    for (r#type, zero_based) in
        [(WindowType::One, false), (WindowType::Two, false), (WindowType::Two, true)]
    {
        for mut bench in Bench::each(r#type) {
            bench.bind.zero_based = zero_based;
            let mut wanted = bench.rig.hosts[1].bytes(bench.region);
            assert_eq!(
                (bench.bind(), bench.write(part(bench.window(), 5, 15))),
                (Status::Done, None)
            );
            wanted[15..30].fill(7);
            assert_eq!(bench.rig.hosts[1].bytes(bench.region), wanted);
            let sink = bench.rig.hosts[0].region(20);
            assert_eq!(bench.post(0, read(sink, bench.window())), Status::Done);
            assert_eq!(bench.rig.hosts[0].bytes(sink), wanted[10..30]);
            let driver = &mut bench.rig.hosts[1].driver;
            assert!(driver.deregister(bench.region.stag).is_err());
            driver.deregister(bench.bind.window).unwrap();
            bench.rig.finish();
        }
    }
}

#[test]
fn a_peer_reaches_nothing_else_by_it() {
    type Spoil = fn(&mut Bench) -> Sge;
    let tries: [(WindowType, Spoil, u16); 8] = [
        (WindowType::One, |bench| Sge { len: 21, ..bench.window() }, code::BOUNDS),
        (
            WindowType::One,
            |bench| Sge { offset: bench.bind.offset - 1, ..bench.window() },
            code::BOUNDS,
        ),
        (
            WindowType::One,
            |bench| Sge { stag: Stag(bench.bind.window.0 ^ 1), ..bench.window() },
            code::UNALLOCATED_STAG,
        ),
        (
            WindowType::One,
            |bench| {
                bench.bind.rights.remote_write = false;
                bench.bind();
                bench.window()
            },
            code::RIGHTS,
        ),
        (
            WindowType::One,
            |bench| {
                bench.bind.len = 0;
                bench.bind();
                bench.window()
            },
            code::UNALLOCATED_STAG,
        ),
        (
            WindowType::Two,
            |bench| {
                bench.post(1, Work::Invalidate(bench.bind.window));
                bench.window()
            },
            code::UNALLOCATED_STAG,
        ),
        (
            WindowType::Two,
            |bench| {
                bench.qps = bench.rig.connect(4);
                bench.window()
            },
            code::BAD_PD,
        ),
        (
            WindowType::Two,
            |bench| {
                let sink = bench.rig.hosts[1].region(1);
                bench.rig.hosts[1].receive(bench.qps[1], 2, sink);
                let invalidate = Some(bench.bind.window);
                bench.post(
                    0,
                    Work::Send { payload: Payload::Inline(vec![1]), solicited: false, invalidate },
                );
                bench.window()
            },
            code::UNALLOCATED_STAG,
        ),
    ];
    for (row, (r#type, spoil, error)) in tries.into_iter().enumerate() {
        for mut bench in Bench::each(r#type) {
            assert_eq!(bench.bind(), Status::Done);
            let (target, before) = (spoil(&mut bench), bench.rig.hosts[1].bytes(bench.region));
            assert_eq!((bench.error(), bench.write(target)), (None, Some(error)), "row {row}");
            assert_eq!(bench.rig.hosts[1].bytes(bench.region), before);
        }
    }
}

#[test]
fn a_bind_that_would_open_too_much_fails_its_qp() {
    type Spoil = fn(&mut Bench);
    fn other_region(bench: &mut Bench, pd: Pd, rights: Rights) {
        let region = bench.rig.hosts[1].region_with(100, pd, rights);
        (bench.bind.region, bench.bind.offset) = (region.stag, region.offset);
    }
    let tries: [(Spoil, u16); 7] = [
        (|bench| bench.bind.len = 91, code::BIND_BOUNDS),
        (|bench| bench.bind.region = Stag(0), code::BIND_PARENT),
        (|bench| bench.bind.r#type = WindowType::One, code::BIND_WRONG_TYPE),
        (|bench| _ = bench.bind(), code::BIND_STILL_VALID),
        (|bench| other_region(bench, PD, Rights { bind: false, ..ALL }), code::BIND_RIGHTS),
        (
            |bench| other_region(bench, PD, Rights { local_write: false, ..LOCAL }),
            code::BIND_RIGHTS,
        ),
        (|bench| other_region(bench, Pd(9), ALL), code::BAD_PD),
    ];
    for (row, (spoil, error)) in tries.into_iter().enumerate() {
        for mut bench in Bench::each(WindowType::Two) {
            spoil(&mut bench);
            assert_eq!((bench.bind(), bench.error()), (Status::Failed, Some(error)), "row {row}");
            assert_eq!(bench.rig.violations(), []);
        }
    }
}

#[test]
fn a_window_is_no_local_memory_and_one_that_is_left_is_a_leak() {
    for mut bench in Bench::each(WindowType::One) {
        bench.bind();
        assert_eq!(bench.post(1, send(bench.window())), Status::Failed);
        bench.rig.hosts[1].driver.unload().unwrap();
        assert_eq!(bench.rig.violations(), [ViolationKind::Leak]);
        assert!(bench.rig.lab.world().violations()[0].text.contains("regions: 2"));
    }
}

#[test]
fn a_window_of_type_2_is_unbound_with_its_qp() {
    for mut bench in Bench::each(WindowType::Two) {
        bench.bind();
        bench.rig.hosts[1].drop_qp(bench.qps[1]);
        bench.rig.hosts[1].driver.deregister(bench.region.stag).unwrap();
    }
}

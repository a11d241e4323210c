//! Two RoCEv2 transports, and a wire between them that a test has in hand.

use rnicsim_firmware::gate::OpenGate;
use rnicsim_firmware::memory::Ram;
use rnicsim_firmware::net::{Frame, Hop, Mac};
use rnicsim_firmware::roce::engine::{Receiving, Roce, Sending};
use rnicsim_firmware::roce::event::{Arrival, RoceError, RoceEvent};
use rnicsim_firmware::roce::packet::Path;
use rnicsim_firmware::time::{Time, Timeouts, Timer};
use rnicsim_firmware::transport::Transport;
use rnicsim_firmware::verbs::{Completion, Owner, Pages, RecvRequest, Region, Rights, Sge};
use rnicsim_firmware::{Env, Pd, QpId, Stag};
use std::collections::VecDeque;
use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;

pub const QP: QpId = QpId(7);
/// Each node has so much memory that its peer may reach, and as much behind that which it may not.
pub const SIZE: usize = 1 << 20;
pub const OPEN: Stag = Stag(0x100);
pub const PRIVATE: Stag = Stag(0x200);

pub struct Node {
    pub roce: Roce,
    pub ram: Ram,
    pub done: Vec<(Completion, Arrival)>,
    pub error: Option<RoceError>,
}

pub struct Wire {
    pub nodes: [Node; 2],
    pub now: Time,
    /// Each with the node that it is for.
    pub frames: VecDeque<(usize, Frame)>,
}

pub fn open(offset: usize, len: usize) -> Sge {
    Sge { stag: OPEN, offset: offset as u64, len: len as u32 }
}

/// The way from node `from` to the other. IPv6 also has a VLAN.
pub fn path(from: usize, is_ipv6: bool) -> Path {
    let mac = |node| Mac([2, 0, 0, 0, 0, node as u8]);
    let address = |node: usize| -> IpAddr {
        if is_ipv6 {
            Ipv6Addr::from_bits(0x2001_0db8 << 96 | node as u128).into()
        } else {
            [192, 0, 2, node as u8].into()
        }
    };
    Path {
        mac: mac(from),
        hop: Hop { mac: mac(1 - from), vlan: is_ipv6.then_some(5) },
        local: address(from),
        remote: address(1 - from),
        tos: 0,
        source_port: 0xc000,
        qp: QP,
    }
}

impl Node {
    fn new(patience: Option<Duration>) -> Node {
        let mut timeouts = Timeouts::default();
        timeouts[Timer::RETRANSMIT] = patience;
        let mut roce = Roce::new(timeouts);
        roce.verbs().create_qp(QP, Owner::new(Pd(1), false), None);
        let local = Rights { remote_read: false, remote_write: false, ..Rights::ALL };
        for (stag, rights, base) in [(OPEN, Rights::ALL, 0), (PRIVATE, local, SIZE as u64)] {
            roce.verbs().regions.insert(Region {
                stag,
                pd: Pd(1),
                valid: true,
                reusable: false,
                rights,
                base,
                len: SIZE as u64,
                first_byte: 0,
                page_shift: 0,
                pages: Pages::Contiguous(base),
            });
        }
        Node { roce, ram: Ram(vec![0; 2 * SIZE]), done: Vec::new(), error: None }
    }

    pub fn receive(&mut self, id: u64, room: Sge) {
        self.roce.verbs().post_recv(QP, RecvRequest { id, sges: vec![room] });
    }
}

impl Wire {
    /// Its QPs are not ready for anything.
    pub fn new(patience: Option<Duration>) -> Wire {
        Wire {
            nodes: [0, 1].map(|_| Node::new(patience)),
            now: Time::ZERO,
            frames: VecDeque::new(),
        }
    }

    pub fn connected(
        patience: Option<Duration>,
        mtu: usize,
        is_ipv6: bool,
        sending: Sending,
    ) -> Wire {
        let mut wire = Wire::new(patience);
        for node in 0..2 {
            wire.step(node, |roce, env| {
                roce.connect(
                    QP,
                    Receiving {
                        path: path(node, is_ipv6),
                        mtu,
                        psn: sending.psn,
                        ird: sending.ord,
                    },
                    env,
                );
                roce.start(QP, sending);
            });
        }
        wire
    }

    /// Does `act` to a node, and polls it.
    pub fn step(&mut self, index: usize, act: impl FnOnce(&mut Roce, &mut Env)) {
        let Node { roce, ram, done, error } = &mut self.nodes[index];
        let (mut gate, mut frames) = (OpenGate::default(), Vec::new());
        let env = &mut Env::new(self.now, &mut gate, ram, &mut frames);
        act(roce, env);
        roce.poll(env);
        while let Some(event) = roce.next_event() {
            match event {
                RoceEvent::Completion(completion, arrival) => done.push((completion, arrival)),
                RoceEvent::Failed(_, why) => assert_eq!(error.replace(why), None),
                _ => panic!("{event:?}"),
            }
        }
        assert!(gate.0.is_empty());
        self.frames.extend(frames.into_iter().map(|frame| (1 - index, frame)));
    }

    /// Runs until nothing is left to do before `end`. `fate` may change the frames that wait, and says whether the next arrives.
    pub fn run(
        &mut self,
        end: Duration,
        mut fate: impl FnMut(&mut Frame, &mut VecDeque<(usize, Frame)>, usize) -> bool,
    ) {
        let end = self.now + end;
        loop {
            if let Some((to, mut frame)) = self.frames.pop_front() {
                if fate(&mut frame, &mut self.frames, to) {
                    self.step(to, |roce, env| _ = roce.receive(&frame, env));
                }
                continue;
            }
            let due =
                (0..2).filter_map(|node| Some((self.nodes[node].roce.deadline()?, node))).min();
            let Some((due, node)) = due.filter(|(due, _)| *due <= end) else { return };
            self.now = self.now.max(due);
            self.step(node, |_, _| {});
        }
    }

    pub fn settle(&mut self) {
        self.run(Duration::from_secs(100), |_, _, _| true);
    }
}

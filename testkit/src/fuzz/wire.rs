//! The frame, TCP, MPA and DDP parsers: a connection manager against a peer that may send anything.
//!
//! The peer gets checksums, sequence numbers and CRCs right unless it is told not to, so that its
//! moves reach the upper layers. It must neither change nor see memory outside one region.

use super::Input;
use firmware::gate::OpenGate;
use firmware::iwarp::cm::{Cm, CmEvent, CmParams, Offer};
use firmware::iwarp::ddp::{Control, ReadRequest, Tagged, Untagged, opcode};
use firmware::iwarp::engine::EngineConfig;
use firmware::iwarp::mpa::{
    Enhanced, Framer, Framing, LENGTH_FIELD, REPLY_KEY, REQUEST_KEY, Rtr, Startup,
};
use firmware::layout::Layout;
use firmware::memory::Ram;
use firmware::net::{Flow, Frame, HeaderLengths, Hop, Mac, Packet, Segment, flag};
use firmware::time::{Time, Timeouts, Timer};
use firmware::transport::Transport;
use firmware::verbs::{Owner, Pages, Payload, RecvRequest, Region, Rights, SendRequest, Sge, Work};
use firmware::{Env, ListenerId, Pd, QpId, Stag};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::ops::Range;
use std::time::Duration;

const VICTIM: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(192, 0, 2, 1), 7174);
const PEER: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(192, 0, 2, 2), 7174);
const MAC: Mac = Mac([2, 0, 0, 0, 0, 1]);
/// An ARP request from the peer for the victim.
const ARP: &[u8] = b"\xff\xff\xff\xff\xff\xff\0\0\0\0\0\0\x08\x06\0\x01\x08\0\x06\x04\0\x01\
    \0\0\0\0\0\0\xc0\0\x02\x02\0\0\0\0\0\0\xc0\0\x02\x01";
const QP: QpId = QpId(1);
const OPEN: Range<usize> = 0x1000..0x3000;
/// The open region, one that may be invalidated, a foreign one, and one without rights.
const STAGS: [u64; 4] = [0x100, 0x200, 0x300, 0x400];
const SECRET: u8 = 0x5a;

struct Duel {
    cm: Cm,
    ram: Ram,
    gate: OpenGate,
    now: Time,
    /// The connection as the peer sees it.
    flow: Flow,
    seq: u32,
    ack: u32,
    framer: Framer,
    msns: [u32; 2],
    placed: u32,
    posted: u64,
    completed: Vec<u64>,
}

impl Duel {
    fn new(input: &mut Input) -> Duel {
        let offer = Offer {
            revision: input.pick(&[None, None, Some(1), Some(0)]),
            crc: None,
            markers: Some(input.flag()),
        };
        let mut cm = Cm::new(
            EngineConfig { mac: MAC, mtu: 1500, timeouts: Timeouts::of(&Timer::OF_IWARP) },
            offer,
            1,
        );
        cm.engine.add_address(*VICTIM.ip(), Ipv4Addr::new(255, 255, 255, 0)).unwrap();
        cm.listen(ListenerId(1), VICTIM.into()).unwrap();
        cm.engine.verbs().create_qp(QP, Owner::new(Pd(1), true), None);
        for (index, stag) in STAGS.into_iter().enumerate() {
            let (allowed, start) = (index != 3, if index < 2 { OPEN.start as u64 } else { 0 });
            cm.engine.verbs().regions.insert(Region {
                stag: Stag(stag as u32),
                pd: Pd(1 + u32::from(index == 2)),
                valid: true,
                reusable: index == 1,
                rights: Rights {
                    bind: false,
                    local_read: true,
                    local_write: allowed,
                    remote_read: allowed,
                    remote_write: allowed,
                },
                base: 0x100,
                len: OPEN.len() as u64,
                first_byte: 0,
                page_shift: 12,
                pages: Pages::Own(vec![start + 0x1000, start]),
            });
        }
        let mut ram = Ram(vec![SECRET; OPEN.end + 0x1000]);
        ram.0[OPEN].fill(0);
        let flow = Flow { local: PEER.into(), remote: VICTIM.into() };
        let (gate, now, ack, placed, posted, completed) = Default::default();
        let framer = Framer::new(Framing { crc: true, markers: offer.markers == Some(true) });
        let msns = [1, 1];
        Duel {
            cm,
            ram,
            gate,
            now,
            flow,
            seq: u32::MAX - 300,
            ack,
            framer,
            msns,
            placed,
            posted,
            completed,
        }
    }

    /// Does `act`, and lets the victim finish all that is due.
    fn step(&mut self, act: impl FnOnce(&mut Cm, &mut Env)) {
        let mut frames = Vec::new();
        let env = &mut Env::new(self.now, &mut self.gate, &mut self.ram, &mut frames);
        act(&mut self.cm, env);
        for round in 0.. {
            assert!(round < 1000, "the firmware never comes to rest");
            self.cm.poll(env);
            while let Some(event) = self.cm.next_event() {
                match event {
                    CmEvent::Request { conn, .. } => _ = self.cm.accept(conn, QP, &params(), env),
                    CmEvent::Completion(done) => self.completed.push(done.id),
                    _ => {}
                }
            }
            if self.cm.deadline().is_none_or(|due| due > self.now) {
                break;
            }
        }
        for frame in frames {
            let packet = Packet::parse(frame.headers()).expect("a frame of the firmware's parses");
            let Some((flow, segment)) = packet.segment(&frame) else { continue };
            assert!(frame.size() <= 1518 && packet.verify(&frame, &segment));
            assert!(
                !segment.payload.windows(64).any(|run| run == [SECRET; 64]),
                "a secret has left"
            );
            if segment.has(flag::SYN) {
                self.flow = flow;
            }
            if flow == self.flow && !segment.has(flag::RST) {
                let len =
                    segment.payload.len() as u32 + u32::from(segment.has(flag::SYN | flag::FIN));
                self.ack = segment.seq.wrapping_add(len);
            }
        }
    }

    fn frame(&self, segment: Segment) -> Frame {
        Frame::tcp(Mac::default(), Hop { mac: MAC, vlan: None }, self.flow, segment)
    }

    fn deliver(&mut self, frame: Frame) {
        self.step(|cm, env| _ = cm.receive(&frame, env));
    }

    fn next_segment(&self, flags: u8, payload: Vec<u8>) -> Segment {
        let (seq, ack, payload) = (self.seq, self.ack, payload.into());
        Segment { seq, ack, flags, window: 0xffff, payload, ..Segment::default() }
    }

    fn stream(&mut self, flags: u8, payload: Vec<u8>) {
        let segment = self.next_segment(flags, payload);
        self.seq =
            self.seq.wrapping_add(segment.payload.len() as u32 + u32::from(segment.has(flag::SYN)));
        self.deliver(self.frame(segment));
    }

    fn handshake(&mut self, input: &mut Input) {
        let active = input.flag();
        if active {
            self.deliver(ARP.to_vec().into());
            self.step(|cm, env| cm.connect(QP, PEER, params(), env));
        }
        let syn = self.next_segment(flag::SYN | if active { flag::ACK } else { 0 }, vec![]);
        let (mss, scale) =
            (Some(input.around(1460) as u16), input.flag().then(|| input.around(2) as u8));
        self.seq = self.seq.wrapping_add(1);
        self.deliver(self.frame(Segment { mss, scale, ..syn }));
        let rtr =
            input.pick(&[None, None, None, Some(Rtr::Read), Some(Rtr::Write), Some(Rtr::Send)]);
        let limits = Enhanced {
            ird: input.around(2) as u32,
            ord: input.around(2) as u32,
            ..Enhanced::zero()
        };
        let revision = input.near_one_of(&[1, 1, 2, 0]) as u8;
        let (crc, markers, enhanced) =
            (input.flag(), input.flag(), (revision == 2).then(|| limits.with_rtr(rtr)));
        let startup = Startup { markers, crc, revision, enhanced, ..Startup::default() };
        let mut bytes = startup.emit(if active { REPLY_KEY } else { REQUEST_KEY });
        damage(&mut bytes, input);
        self.stream(flag::ACK, bytes);
    }

    fn fpdu(&mut self, input: &mut Input) {
        let opcode = input.near_one_of(&[0, 0, 1, 1, 2, 3, 3, 4, 5, 6]) as u8 & 0xf;
        let (stag, offset) = (
            Stag(input.near_one_of(&[STAGS[0], STAGS[0], STAGS[1]]) as u32),
            input.near_one_of(&[0x100, 0x10f0, 0x20f0]),
        );
        let (len, last) = (input.near_one_of(&[0, 16, 16, 600]), input.byte() < 200);
        let (tagged, reads) = (
            matches!(opcode, opcode::WRITE | opcode::READ_RESPONSE),
            opcode == opcode::READ_REQUEST,
        );
        let mut ulpdu = if tagged {
            Tagged { stag, offset }.to_vec()
        } else {
            let (msn, offset) =
                (self.msns[usize::from(reads)], if reads { 0 } else { self.placed });
            self.msns[usize::from(reads)] += u32::from(last);
            if !reads {
                self.placed = if last { 0 } else { self.placed + len as u32 % 2000 };
            }
            Untagged { stag, offset, msn, queue: reads.into() }.to_vec()
        };
        Control { tagged, last, ddp_version: 1, rdmap_version: 1, opcode }.store(&mut ulpdu);
        if reads {
            ulpdu.extend(
                ReadRequest {
                    stag,
                    offset,
                    len: len as u32,
                    sink_stag: stag,
                    sink_offset: input.around(0),
                }
                .to_vec(),
            );
        } else {
            ulpdu.resize(ulpdu.len() + len as u32 as usize % 2000, 1);
        }
        damage(&mut ulpdu, input);
        let mut buffer = Framer::buffer(ulpdu.len());
        buffer[LENGTH_FIELD..].copy_from_slice(&ulpdu);
        let mut first = self.framer.frame(buffer, None).to_vec();
        let rest = first.split_off(input.around(first.len() as u64) as usize % (first.len() + 1));
        [first, rest].into_iter().for_each(|part| self.stream(flag::ACK, part));
    }

    fn post(&mut self, input: &mut Input) {
        self.posted += 1;
        let sge = Sge {
            stag: Stag(STAGS[input.below(2)] as u32),
            offset: 0x100,
            len: input.near_one_of(&[16, 16, 5000, 0]) as u32,
        };
        let (payload, stag, offset) = (Payload::Gather(vec![sge]), Stag(7), input.around(0));
        let work = match input.below(6) {
            0 => Work::Send { payload, solicited: false, invalidate: None },
            1 => Work::Write { payload, stag, offset },
            2 => Work::Read { sink: sge, stag, offset, invalidate: input.flag() },
            _ => {
                return self
                    .cm
                    .engine
                    .verbs()
                    .post_recv(QP, RecvRequest { id: self.posted, sges: vec![sge] });
            }
        };
        let (read_fence, local_fence) = (input.flag(), input.flag());
        let request =
            SendRequest { read_fence, local_fence, ..SendRequest::signalled(self.posted, work) };
        self.step(|cm, _| cm.engine.post_send(QP, request));
    }

    fn odd_segment(&mut self, input: &mut Input) -> Frame {
        let (seq, ack) =
            (input.around(self.seq.into()) as u32, input.around(self.ack.into()) as u32);
        let flags = input.near_one_of(&[0x10, 0x10, 0x10, 0x11]) as u8;
        let (window, payload) = (
            input.near_one_of(&[0xffff, 0, 100]) as u16,
            vec![0; input.near_one_of(&[0, 0, 8]) as usize % 3000],
        );
        self.frame(Segment { seq, ack, window, ..self.next_segment(flags, payload) })
    }
}

fn params() -> CmParams {
    CmParams { ord: 2, ird: 2, private_data: Vec::new() }
}

/// Now and then changes a byte, or cuts the end off.
fn damage(bytes: &mut Vec<u8>, input: &mut Input) {
    while !bytes.is_empty() && input.byte() >= 240 {
        let at = input.below(bytes.len());
        if input.flag() { bytes.truncate(at) } else { bytes[at] = input.byte() }
    }
}

pub fn wire(data: &[u8]) {
    let mut input = Input(data);
    let mut duel = Duel::new(&mut input);
    duel.handshake(&mut input);
    while !input.is_empty() {
        match input.below(32) {
            0..10 => duel.fpdu(&mut input),
            10..20 => duel.post(&mut input),
            20..25 => {
                let frame = duel.odd_segment(&mut input);
                duel.deliver(frame);
            }
            25..27 => {
                let mut bytes =
                    if input.flag() { ARP.to_vec() } else { duel.odd_segment(&mut input).to_vec() };
                for _ in 0..input.below(4) {
                    let at = input.below(bytes.len());
                    bytes[at] = input.byte();
                }
                damage(&mut bytes, &mut input);
                let lengths = HeaderLengths {
                    ethernet: input.around(14) as usize % 78,
                    ip: input.around(20) as usize % (1 << 14),
                };
                lengths.segment(&bytes, input.flag(), input.around(100) as u16 as usize);
                lengths.fill_checksums(&mut bytes, input.flag());
                duel.deliver(bytes.into());
            }
            27 => duel.deliver([&MAC.0, input.blob()].concat().into()),
            28..31 => {
                duel.now = duel.now + Duration::from_millis(1 << input.below(14));
                duel.step(|_, _| ());
            }
            _ => match input.below(3) {
                0 => duel.stream(flag::ACK, input.blob().iter().map(|byte| byte & 0xf3).collect()),
                1 => duel.step(|cm, env| cm.disconnect(QP, env)),
                _ => duel.stream(flag::ACK, vec![]),
            },
        }
    }
    duel.step(|cm, env| cm.abort(QP, env));
    duel.completed.sort();
    assert!(duel.completed.into_iter().eq(1..=duel.posted), "each request must complete once");
    let outside = duel.ram.0[..OPEN.start].iter().chain(&duel.ram.0[OPEN.end..]);
    assert!(outside.fold(true, |same, byte| same & (*byte == SECRET)) && duel.gate.0.is_empty());
}

//! RoCEv2's transport and connection manager: two of them, and a wire that may change any packet.
//!
//! A changed packet has the right CRC unless the input says otherwise. Neither end may change or send memory outside
//! one region, and each request must complete once.

use super::Input;
use firmware::gate::{Message, OpenGate, Value};
use firmware::iwarp::cm::{CmEvent, CmParams};
use firmware::iwarp::engine::EngineConfig;
use firmware::memory::Ram;
use firmware::net::{Frame, Mac};
use firmware::roce::cm::Cm;
use firmware::roce::engine::Extras;
use firmware::roce::packet::Place;
use firmware::roce::points::PacketMessage;
use firmware::time::{Time, Timeouts};
use firmware::transport::Transport;
use firmware::verbs::{Owner, Pages, Payload, RecvRequest, Region, Rights, SendRequest, Sge, Work};
use firmware::{Env, Pd, QpId, Stag};
use std::collections::VecDeque;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::Duration;

const QP: QpId = QpId(3);
const SERVER: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(192, 0, 2, 1), 7174);
/// The open region has so many bytes, and one without rights has as many behind it.
const SIZE: usize = 0x4000;
const STAGS: [u64; 2] = [0x100, 0x200];
const SECRET: u8 = 0x5a;

struct End {
    cm: Cm,
    ram: Ram,
    /// Requests can be posted.
    is_open: bool,
    posted: u64,
    completed: Vec<u64>,
}

fn params() -> CmParams {
    CmParams { ord: 2, ird: 2, private_data: Vec::new() }
}

impl End {
    fn new(last: u8) -> End {
        let timeouts = Timeouts::of(card::ROCE.timers);
        let config = EngineConfig { mac: Mac([2, 0, 0, 0, 0, last]), mtu: 1500, timeouts };
        let mut cm =
            Cm::new(config, [192, 0, 2, last].into(), [255, 255, 255, 0].into(), last.into());
        cm.listen(SERVER);
        cm.roce.verbs().create_qp(QP, Owner::new(Pd(1), false), None);
        let closed = Rights { remote_read: false, remote_write: false, ..Rights::ALL };
        for (stag, rights, start) in [(STAGS[0], Rights::ALL, 0), (STAGS[1], closed, SIZE as u64)] {
            cm.roce.verbs().regions.insert(Region {
                stag: Stag(stag as u32),
                pd: Pd(1),
                valid: true,
                reusable: start == 0,
                rights,
                base: 0,
                len: SIZE as u64,
                first_byte: 0,
                page_shift: 0,
                pages: Pages::Contiguous(start),
            });
        }
        let ram = Ram([[0; SIZE], [SECRET; SIZE]].concat());
        End { cm, ram, is_open: false, posted: 0, completed: Vec::new() }
    }

    /// Does `act` and all that is due, and gives the frames that it has sent.
    fn step(&mut self, now: Time, act: impl FnOnce(&mut Cm, &mut Env)) -> Vec<Frame> {
        let (mut gate, mut frames) = (OpenGate::default(), Vec::new());
        let env = &mut Env::new(now, &mut gate, &mut self.ram, &mut frames);
        act(&mut self.cm, env);
        for round in 0.. {
            assert!(round < 1000, "the firmware never comes to rest");
            self.cm.poll(env);
            while let Some(event) = self.cm.next_event() {
                match event {
                    CmEvent::Request { conn, .. } if !self.is_open => {
                        self.is_open = self.cm.accept(conn, QP, &params(), env)
                    }
                    CmEvent::Connected { result, .. } => self.is_open = result.is_ok(),
                    CmEvent::Completion(done) => self.completed.push(done.id),
                    CmEvent::Closed { .. } => self.is_open = false,
                    _ => {}
                }
            }
            if self.cm.deadline().is_none_or(|due| due > now) {
                break;
            }
        }
        let has_secret = |frame: &Frame| frame.headers().windows(64).any(|run| run == [SECRET; 64]);
        assert!(!frames.iter().any(has_secret), "a secret has left");
        frames
    }

    fn post(&mut self, input: &mut Input) {
        self.posted += 1;
        let len = input.near_one_of(&[16, 16, 5000, 0]) as u32;
        let sge = Sge { stag: Stag(STAGS[0] as u32), offset: 0, len };
        let (stag, offset) =
            (Stag(input.near_one_of(&[STAGS[0], STAGS[0], STAGS[1]]) as u32), input.around(0));
        let payload = Payload::Gather(vec![sge]);
        let work = match input.below(6) {
            0 => Work::Send { payload, solicited: false, invalidate: input.flag().then_some(stag) },
            1 => Work::Write { payload, stag, offset },
            2 => Work::Read { sink: sge, stag, offset, invalidate: false },
            _ => {
                return self
                    .cm
                    .roce
                    .verbs()
                    .post_recv(QP, RecvRequest { id: self.posted, sges: vec![sge] });
            }
        };
        let request =
            SendRequest { read_fence: input.flag(), ..SendRequest::signalled(self.posted, work) };
        self.cm.roce.post(
            QP,
            request,
            Extras { immediate: input.flag().then_some(1), ..Extras::default() },
        );
    }
}

fn change_a_field(frame: &mut Frame, input: &mut Input) -> Option<()> {
    let mut packet = PacketMessage::new(frame, true)?;
    let field = input.below(packet.point()?.fields.len());
    let Value::Number(old) = packet.get(field)? else { return None };
    let new = [old ^ 1, old.wrapping_add(1), STAGS[1], input.byte().into()];
    packet.set(field, &Value::Number(input.near_one_of(&new)));
    Some(())
}

fn change_a_byte(frame: &mut Frame, input: &mut Input) {
    let mut bytes = frame.to_vec();
    let at = input.below(bytes.len().min(256));
    bytes[at] = input.byte();
    if let Some((place, ..)) = Place::of(&bytes.clone().into()) {
        place.seal(&mut bytes);
    }
    *frame = bytes.into();
}

pub fn roce(data: &[u8]) {
    let (mut input, mut ends, mut now) = (Input(data), [1, 2].map(End::new), Time::ZERO);
    let first = ends[1].step(now, |cm, env| cm.connect(QP, SERVER, &params(), env));
    // Each frame with the end that it is for.
    let mut wire: VecDeque<_> = first.into_iter().map(|frame| (0, frame)).collect();
    while !input.is_empty() {
        let (mut node, mut arrived) = (input.below(2), None);
        match (input.below(32), wire.front_mut()) {
            (0..16, Some(_)) => {
                (node, arrived) =
                    wire.pop_front().map_or((0, None), |(to, frame)| (to, Some(frame)))
            }
            (16..19, Some((_, frame))) => _ = change_a_field(frame, &mut input),
            (19, Some((_, frame))) => change_a_byte(frame, &mut input),
            (20, Some(first)) => {
                let copy = first.clone();
                wire.push_back(copy);
            }
            (21, _) => _ = wire.pop_front(),
            (22, _) => now = now + Duration::from_millis(1 << input.below(14)),
            (23, _) if input.byte() < 32 => {
                wire.extend(
                    ends[node]
                        .step(now, |cm, env| cm.disconnect(QP, env))
                        .into_iter()
                        .map(|frame| (1 - node, frame)),
                );
            }
            _ if ends[node].is_open => ends[node].post(&mut input),
            _ => {}
        }
        let sent =
            ends[node].step(now, |cm, env| arrived.iter().for_each(|frame| cm.receive(frame, env)));
        wire.extend(sent.into_iter().map(|frame| (1 - node, frame)));
    }
    for End { mut cm, ram, posted, mut completed, .. } in ends {
        completed.extend(cm.roce.flush(QP).iter().map(|done| done.id));
        completed.sort();
        assert!(completed.into_iter().eq(1..=posted), "each request must complete once");
        assert!(ram.0[SIZE..] == [SECRET; SIZE]);
    }
}

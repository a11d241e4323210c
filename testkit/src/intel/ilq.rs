//! The driver's own QPs, which carry whole frames, or in generation 2 their segments. On the ILQ its TCP sends and receives.
//! On RoCEv2 that QP has the connection manager's datagrams, and there is no other.

use super::nic::write;
use super::ring::Ring;
use super::{Intel, words};
use crate::bus::{Bus, PAGE};
use crate::verbs::Result;
use firmware::layout::{Layout, le};
use firmware::net::{Flow, Frame, Mac};
use firmware::{QpId, layouts};
use irdma::abi::control::{self, QpContext, op, state};
use irdma::abi::work::{FrameCqe, FrameWqe, UNIT};
use irdma::abi::{CqId, Generation, formats, second};
use std::collections::VecDeque;
use std::net::IpAddr;

pub const QP: QpId = QpId(1);
pub const CQ: CqId = CqId(1);
/// Each ring has `4 << SIZE` entries, and each entry a buffer.
const SIZE: u32 = 2;
const ENTRIES: u32 = 4 << SIZE;
/// The size of a buffer of the ILQ, and of the IEQ.
const BUFFERS: [u64; 2] = [768, 9728];

pub struct Ilq {
    generation: Generation,
    qp: QpId,
    buffer_size: u64,
    /// The address handles, by their ids: the ends of each, and its next hop.
    handles: Vec<(IpAddr, IpAddr, Option<Mac>)>,
    sq: Ring,
    rq: Ring,
    /// The frames that the card has not sent yet.
    unsent: u32,
    /// Those that the driver's TCP has not seen yet.
    pub received: VecDeque<Vec<u8>>,
}

impl Ilq {
    /// Its first page has the rings and the context, and the buffers follow.
    pub fn new(generation: Generation, qp: QpId, bus: &mut dyn Bus) -> Ilq {
        let buffer_size = BUFFERS[usize::from(qp != QP)];
        let memory = bus.allocate((PAGE + 2 * u64::from(ENTRIES) * buffer_size) as usize);
        let sq = Ring::new(memory, ENTRIES, UNIT);
        let rq = Ring::new(sq.end(), ENTRIES, UNIT);
        let mut ilq = Ilq {
            generation,
            qp,
            buffer_size,
            handles: Vec::new(),
            sq,
            rq,
            unsent: 0,
            received: VecDeque::new(),
        };
        (1..ENTRIES).for_each(|_| ilq.post_buffer(bus));
        ilq
    }

    fn buffer(&self, sq: bool, index: u32) -> u64 {
        self.sq.address + PAGE + u64::from(2 * index + u32::from(sq)) * self.buffer_size
    }

    fn post_buffer(&mut self, bus: &mut dyn Bus) {
        let address = self.buffer(false, self.rq.index);
        self.rq.push(bus, self.request(address, self.buffer_size as usize));
    }

    /// Takes the `entries` of its CQ. `own` is the card's address.
    pub fn complete(&mut self, entries: Vec<Entry>, own: Mac, bus: &mut (dyn Bus + 'static)) {
        let mut entries = entries.into_iter().map(|entry| entry.to_vec());
        while let Some(mut bytes) = entries.next() {
            let entry = FrameCqe::parse(&bytes).expect("an entry");
            if entry.sq {
                self.unsent -= 1;
                continue;
            }
            let mut frame = bus.peek_vec(self.buffer(false, entry.index), entry.length);
            if self.generation == Generation::Second {
                let is_long = second::LongCqe::is_long.get(&bytes) == Some(1);
                assert!(is_long || self.qp != QP, "the ILQ is not told the sender");
                bytes.extend(if is_long {
                    entries.next().expect("a second entry")
                } else {
                    vec![0; Entry::SIZE]
                });
                frame = reframe(&frame, &bytes, own);
            }
            self.received.push_back(frame);
            self.post_buffer(bus);
        }
    }

    pub fn is_full(&self) -> bool {
        self.unsent + 1 == ENTRIES
    }

    /// Posts `bytes`. `finish` adds to their request.
    pub fn post(
        &mut self,
        bytes: &[u8],
        finish: impl FnOnce(&mut [u8]),
        bus: &mut (dyn Bus + 'static),
    ) {
        let address = self.buffer(true, self.sq.index);
        bus.poke(address, bytes);
        let mut request = self.request(address, bytes.len());
        finish(&mut request);
        self.sq.push(bus, request);
        self.unsent += 1;
    }

    fn request(&self, address: u64, length: usize) -> Vec<u8> {
        if self.generation == Generation::First {
            return FrameWqe { address, length }.to_vec();
        }
        let mut bytes = vec![0; UNIT];
        second::Element { address, length: length as u32, ..Layout::zero() }.store(&mut bytes);
        bytes
    }
}

layouts! {
    /// An entry of the CQ as it is, because it may be the second of a completion.
    pub struct Entry[32] { a: u64 = le(0, 8), b: u64 = le(8, 8), c: u64 = le(16, 8), d: u64 = le(24, 8) }
}

/// The frame of a segment that generation 2 has received. `entries` are the two of its completion.
fn reframe(received: &[u8], entries: &[u8], own: Mac) -> Vec<u8> {
    let sender = second::LongCqe::parse(entries).expect("two entries");
    assert_eq!(sender.is_long, sender.has_mac);
    let is_ipv4 = second::Received::parse(entries).is_some_and(|it| it.ipv4);
    let (ethertype, padding) =
        if is_ipv4 { ([0x08, 0x00], second::IP_ROOM / 2) } else { ([0x86, 0xdd], 0) };
    [&own.0[..], &sender.mac.0, &ethertype, received.get(padding..).unwrap_or_default()].concat()
}

impl Intel {
    /// Each has the CQ of its own number.
    pub(super) fn start_own_qps(&mut self) -> Result {
        let rings = [&self.ilq, &self.ieq].map(|own| (own.qp, own.sq, own.rq));
        for (qp, sq, rq) in rings {
            let cq = self.make_cq((2 + self.chip.generation as u32) * ENTRIES)?;
            assert_eq!(cq.0, qp.0);
            let context = QpContext {
                sq: sq.address,
                rq: rq.address,
                sq_size: SIZE,
                rq_size: SIZE,
                send_cq: cq,
                receive_cq: cq,
                ..QpContext::zero()
            };
            let command = control::Qp {
                qp,
                state: state::RTS,
                r#type: control::TYPE_UDA,
                context: rq.end(),
                shadow: rq.end() + QpContext::SIZE as u64,
                ..Layout::zero()
            };
            if self.chip.uses_roce {
                return self.start_qp_1(command, context);
            }
            self.bus.poke(rq.end(), &context.to_vec());
            self.call_with_flags(op::CREATE_QP, command, &[formats::CQS_VALID])?;
        }
        Ok(())
    }

    pub(super) fn drain_ilq(&mut self) {
        let entries = self.cqs[&CQ].drain(&mut *self.bus);
        self.ilq.complete(entries, self.nic.mac, &mut *self.bus);
    }

    /// The address handle for `flow` by way of `mac`. It is made at its first use, and kept.
    /// Without a `mac` it leads back to the card.
    pub(super) fn handle(&mut self, flow: Flow, mac: Option<Mac>) -> Result<u32> {
        let path = (flow.local.ip(), flow.remote.ip(), mac);
        if let Some(known) = self.ilq.handles.iter().position(|known| *known == path) {
            return Ok(known as u32);
        }
        let ((local_high, local_low), (remote_high, remote_low)) = (words(path.0), words(path.1));
        let (handle, arp_index, ipv4) = (
            self.ilq.handles.len() as u32,
            mac.map_or(Ok(0), |mac| self.arp_index(mac))?,
            path.0.is_ipv4(),
        );
        let ends = second::Handle {
            ipv4,
            local_high,
            local_low,
            remote_high,
            remote_low,
            ..Layout::zero()
        };
        self.call(
            op::CREATE_HANDLE,
            second::Handle {
                handle,
                mac: self.nic.mac,
                arp_index,
                loopback: mac.is_none(),
                ..ends
            },
        )?;
        self.ilq.handles.push(path);
        Ok(handle)
    }

    /// A frame that finds the ring full, or gets no handle, is lost, as it could be on the wire.
    pub(super) fn send_frame(&mut self, flow: Flow, mac: Mac, frame: &Frame) {
        let (mut bytes, mut handle) = (frame.to_vec(), 0);
        if self.chip.generation == Generation::Second {
            let Ok(found) = self.handle(flow, Some(mac)) else { return };
            (bytes, handle) = (Frame::split_ip(&bytes).expect("a packet").2.to_vec(), found);
        }
        self.post_own(&bytes, |request| second::Addressed { handle }.store(request));
    }

    /// Sends `bytes` on QP 1, unless its ring is full. `finish` adds to their request.
    pub(super) fn post_own(&mut self, bytes: &[u8], finish: impl FnOnce(&mut [u8])) {
        if self.ilq.is_full() {
            self.drain_ilq();
        }
        if !self.ilq.is_full() {
            self.ilq.post(bytes, finish, &mut *self.bus);
            write(&mut *self.bus, self.chip.wqealloc, QP.0);
        }
    }

    pub(super) fn stop_own_qps(&mut self) -> Result {
        for (qp, memory) in [&self.ilq, &self.ieq].map(|own| (own.qp, own.sq.address)) {
            if qp == QP || !self.chip.uses_roce {
                self.call(op::DESTROY_QP, control::Qp { qp, ..Layout::zero() })?;
                self.drop_cq(CqId(qp.0))?;
            }
            self.bus.free(memory);
        }
        for handle in 0..std::mem::take(&mut self.ilq.handles).len() as u32 {
            self.call(op::DESTROY_HANDLE, second::Handle { handle, ..Layout::zero() })?;
        }
        Ok(())
    }
}

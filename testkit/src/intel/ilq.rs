//! The QP on which the driver's own TCP sends and receives: whole frames, or in generation 2 their segments.

use super::Intel;
use super::nic::write;
use super::ring::Ring;
use super::words;
use crate::bus::{Bus, PAGE};
use crate::verbs::Result;
use firmware::QpId;
use firmware::layout::{Layout, le};
use firmware::layouts;
use firmware::net::{Flow, Frame, Mac};
use irdma::abi::CqId;
use irdma::abi::control::{self, QpContext, op, state};
use irdma::abi::work::{FrameCqe, FrameWqe, UNIT};
use irdma::abi::{Generation, second};
use std::collections::VecDeque;
use std::net::IpAddr;

pub const QP: QpId = QpId(1);
pub const CQ: CqId = CqId(1);
/// Each ring has `4 << SIZE` entries, and each entry a buffer.
const SIZE: u32 = 2;
const ENTRIES: u32 = 4 << SIZE;
const BUFFER: u64 = 768;

pub struct Ilq {
    generation: Generation,
    /// The address handles, by their ids: the ends of each, and its next hop.
    handles: Vec<(IpAddr, IpAddr, Mac)>,
    sq: Ring,
    rq: Ring,
    /// The frames that the card has not sent yet.
    unsent: u32,
    /// Those that the driver's TCP has not seen yet.
    pub received: VecDeque<Vec<u8>>,
}

impl Ilq {
    /// Its first page has the rings and the context, and the buffers follow.
    pub fn new(generation: Generation, bus: &mut dyn Bus) -> Ilq {
        let memory = bus.allocate((PAGE + 2 * u64::from(ENTRIES) * BUFFER) as usize);
        let sq = Ring::new(memory, ENTRIES, UNIT);
        let rq = Ring::new(sq.end(), ENTRIES, UNIT);
        let mut ilq =
            Ilq { generation, handles: Vec::new(), sq, rq, unsent: 0, received: VecDeque::new() };
        (1..ENTRIES).for_each(|_| ilq.post_buffer(bus));
        ilq
    }

    fn buffer(&self, sq: bool, index: u32) -> u64 {
        self.sq.address + PAGE + u64::from(2 * index + u32::from(sq)) * BUFFER
    }

    fn post_buffer(&mut self, bus: &mut dyn Bus) {
        let address = self.buffer(false, self.rq.index);
        self.rq.push(bus, self.request(address, BUFFER as usize));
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
    struct Entry[32] { a: u64 = le(0, 8), b: u64 = le(8, 8), c: u64 = le(16, 8), d: u64 = le(24, 8) }
}

/// The frame of a segment that generation 2 has received. `entries` are the two of its completion.
fn reframe(received: &[u8], entries: &[u8], own: Mac) -> Vec<u8> {
    let sender = second::LongCqe::parse(entries).expect("two entries");
    assert!(sender.is_long && sender.has_mac, "{sender:?}");
    let is_ipv4 = second::Received::parse(entries).is_some_and(|it| it.ipv4);
    let (ethertype, padding) =
        if is_ipv4 { ([0x08, 0x00], second::IP_ROOM / 2) } else { ([0x86, 0xdd], 0) };
    [&own.0[..], &sender.mac.0, &ethertype, received.get(padding..).unwrap_or_default()].concat()
}

impl Intel {
    pub(super) fn start_ilq(&mut self) -> Result {
        assert_eq!(self.make_cq((2 + self.chip.generation as u32) * ENTRIES)?, CQ);
        let context = QpContext {
            sq: self.ilq.sq.address,
            rq: self.ilq.rq.address,
            sq_size: SIZE,
            rq_size: SIZE,
            send_cq: CQ,
            receive_cq: CQ,
            ..QpContext::zero()
        };
        let address = self.ilq.rq.end();
        self.bus.poke(address, &context.to_vec());
        let command = control::Qp {
            qp: QP,
            state: state::RTS,
            r#type: control::TYPE_UDA,
            context: address,
            shadow: address + QpContext::SIZE as u64,
            ..Layout::zero()
        };
        self.call(op::CREATE_QP, command)
    }

    pub(super) fn drain_ilq(&mut self) {
        let mut entries =
            self.cqs[&CQ].drain::<Entry>(&mut *self.bus).into_iter().map(|entry| entry.to_vec());
        while let Some(first) = entries.next() {
            let entry = FrameCqe::parse(&first).expect("an entry");
            if entry.sq {
                self.ilq.unsent -= 1;
            } else {
                let mut frame =
                    self.bus.peek_vec(self.ilq.buffer(false, entry.index), entry.length);
                if self.chip.generation == Generation::Second {
                    let both = [first, entries.next().expect("a second entry")].concat();
                    frame = reframe(&frame, &both, self.nic.mac);
                }
                self.ilq.received.push_back(frame);
                self.ilq.post_buffer(&mut *self.bus);
            }
        }
    }

    /// The address handle for `flow` by way of `mac`. It is made at its first use, and kept.
    fn handle(&mut self, flow: Flow, mac: Mac) -> Result<u32> {
        let path = (flow.local.ip(), flow.remote.ip(), mac);
        if let Some(known) = self.ilq.handles.iter().position(|known| *known == path) {
            return Ok(known as u32);
        }
        let ((local_high, local_low), (remote_high, remote_low)) = (words(path.0), words(path.1));
        let (handle, arp_index, ipv4) =
            (self.ilq.handles.len() as u32, self.arp_index(mac)?, path.0.is_ipv4());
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
            second::Handle { handle, mac: self.nic.mac, arp_index, ..ends },
        )?;
        self.ilq.handles.push(path);
        Ok(handle)
    }

    /// A frame that finds the ring full, or gets no handle, is lost, as it could be on the wire.
    pub(super) fn send_frame(&mut self, flow: Flow, mac: Mac, frame: &Frame) {
        let (mut bytes, mut handle) = (frame.to_vec(), 0);
        if self.chip.generation == Generation::Second {
            let Ok(found) = self.handle(flow, mac) else { return };
            (bytes, handle) = (Frame::split_ip(&bytes).expect("a packet").2.to_vec(), found);
        }
        if self.ilq.unsent + 1 == ENTRIES {
            self.drain_ilq();
        }
        if self.ilq.unsent + 1 < ENTRIES {
            let address = self.ilq.buffer(true, self.ilq.sq.index);
            self.bus.poke(address, &bytes);
            let mut request = self.ilq.request(address, bytes.len());
            second::Addressed { handle }.store(&mut request);
            self.ilq.sq.push(&mut *self.bus, request);
            self.ilq.unsent += 1;
            write(&mut *self.bus, self.chip.wqealloc, QP.0);
        }
    }

    pub(super) fn stop_ilq(&mut self) -> Result {
        self.call(op::DESTROY_QP, control::Qp { qp: QP, ..Layout::zero() })?;
        for handle in 0..std::mem::take(&mut self.ilq.handles).len() as u32 {
            self.call(op::DESTROY_HANDLE, second::Handle { handle, ..Layout::zero() })?;
        }
        self.drop_cq(CQ)?;
        self.bus.free(self.ilq.sq.address);
        Ok(())
    }
}

//! The QP on which the driver's own TCP sends and receives whole frames.

use super::X722;
use super::nic::write;
use super::ring::Ring;
use crate::bus::{Bus, PAGE};
use crate::verbs::Result;
use firmware::QpId;
use firmware::layout::Layout;
use firmware::net::Frame;
use intel_x722::abi::rdma as register;
use irdma::abi::CqId;
use irdma::abi::control::{self, QpContext, op, state};
use irdma::abi::work::{FrameCqe, FrameWqe, UNIT};
use std::collections::VecDeque;

pub const QP: QpId = QpId(1);
pub const CQ: CqId = CqId(1);
/// Each ring has `4 << SIZE` entries, and each entry a buffer.
const SIZE: u32 = 2;
const ENTRIES: u32 = 4 << SIZE;
const BUFFER: u64 = 768;

pub struct Ilq {
    sq: Ring,
    rq: Ring,
    /// The frames that the card has not sent yet.
    unsent: u32,
    /// Those that the driver's TCP has not seen yet.
    pub received: VecDeque<Vec<u8>>,
}

impl Ilq {
    /// Its first page has the rings and the context, and the buffers follow.
    pub fn new(bus: &mut dyn Bus) -> Ilq {
        let memory = bus.allocate((PAGE + 2 * u64::from(ENTRIES) * BUFFER) as usize);
        let sq = Ring::new(memory, ENTRIES, UNIT);
        let rq = Ring::new(sq.end(), ENTRIES, UNIT);
        let mut ilq = Ilq { sq, rq, unsent: 0, received: VecDeque::new() };
        (1..ENTRIES).for_each(|_| ilq.post_buffer(bus));
        ilq
    }

    fn buffer(&self, sq: bool, index: u32) -> u64 {
        self.sq.address + PAGE + u64::from(2 * index + u32::from(sq)) * BUFFER
    }

    fn post_buffer(&mut self, bus: &mut dyn Bus) {
        let address = self.buffer(false, self.rq.index);
        self.rq.push(bus, FrameWqe { address, length: BUFFER as usize }.to_vec());
    }
}

impl X722 {
    pub(super) fn start_ilq(&mut self) -> Result {
        assert_eq!(self.make_cq(2 * ENTRIES)?, CQ);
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
        for entry in self.cqs[&CQ].drain::<FrameCqe>(&mut *self.bus) {
            if entry.sq {
                self.ilq.unsent -= 1;
            } else {
                let frame = self.bus.peek_vec(self.ilq.buffer(false, entry.index), entry.length);
                self.ilq.received.push_back(frame);
                self.ilq.post_buffer(&mut *self.bus);
            }
        }
    }

    /// A frame that finds the ring full is lost, as it could be on the wire.
    pub(super) fn send_frame(&mut self, frame: &Frame) {
        if self.ilq.unsent + 1 == ENTRIES {
            self.drain_ilq();
        }
        if self.ilq.unsent + 1 < ENTRIES {
            let address = self.ilq.buffer(true, self.ilq.sq.index);
            self.bus.poke(address, &frame.to_vec());
            self.ilq.sq.push(&mut *self.bus, FrameWqe { address, length: frame.size() }.to_vec());
            self.ilq.unsent += 1;
            write(&mut *self.bus, register::WQEALLOC, QP.0);
        }
    }

    pub(super) fn stop_ilq(&mut self) -> Result {
        self.call(op::DESTROY_QP, control::Qp { qp: QP, ..Layout::zero() })?;
        self.drop_cq(CQ)?;
        self.bus.free(self.ilq.sq.address);
        Ok(())
    }
}

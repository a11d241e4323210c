//! Completion queues, and the messages that must not overtake their entries.

use super::T5;
use super::abi::ri::{self, Cqe, Res, status};
use super::abi::sge::{self, Gts};
use super::abi::{Iq, cpl, points};
use super::ingress::{Notice, Producer};
use crate::refusal::{Checked, within};
use firmware::cq::{Arm, CompletionQueue};
use firmware::ddp::opcode;
use firmware::gate::Raw;
use firmware::layout::Layout;
use firmware::qp::{Completion, Op, Status};
use firmware::terminate::{Cause, ProtocolError, Site};
use firmware::{Env, QpId, snapshot};

const RQ: u8 = 0;
const SQ: u8 = 1;

/// A message that waits behind one CQ, and then behind the others that it names.
#[derive(Debug)]
pub struct Follower {
    cqs: Vec<Iq>,
    queue: Iq,
    notice: Notice,
}

pub struct Cq {
    queue: CompletionQueue<Follower>,
    ring: Producer,
    notifications: Iq,
    /// How many entries had been written when the last solicited one was made.
    solicited_at: u64,
    /// The driver has destroyed it, and waits for the reply behind its held entries.
    doomed: bool,
}

impl Cq {
    pub fn new(resource: &Res, notifications: Iq) -> Checked<Cq> {
        let entry_size = 16 << within("iqesize", resource.iqesize, 1..=2)?;
        let ring = Producer::new(
            resource.addr,
            within("iqsize", resource.size, 3..=u32::MAX)?,
            entry_size,
        );
        Ok(Cq {
            queue: CompletionQueue::default(),
            ring,
            notifications,
            solicited_at: 0,
            doomed: false,
        })
    }

    pub fn describe(&self, id: Iq) -> snapshot::Cq {
        snapshot::Cq {
            id: id.0,
            size: self.ring.entries,
            armed: self.queue.arm != Arm::Off,
            waiting: self.queue.waiting(),
        }
    }
}

fn status_of(cause: Cause) -> u8 {
    match cause {
        Cause::InvalidStag | Cause::StillValid => status::STAG,
        Cause::WrongDomain => status::PDID,
        Cause::NoRights => status::ACCESS,
        Cause::OutOfBounds | Cause::TooLong => status::BOUND,
        Cause::Wrap => status::WRAP,
        Cause::CannotInvalidate => status::INVALIDATE_SHARED_MR,
        Cause::Dma => status::INTERNAL_ERR,
        Cause::NoReceive => status::OUT_OF_RQE,
        Cause::Msn => status::MSN_RANGE,
        Cause::MessageOffset => status::MO,
        Cause::QueueNumber => status::DDP_QUEUE_NUM,
        Cause::DdpVersion => status::DDP_VERSION,
        Cause::RdmapVersion => status::RDMA_VERSION,
        Cause::Opcode | Cause::BadRequest | Cause::WrongRtr => status::OPCODE,
        Cause::IrdExceeded | Cause::InsufficientIrd => status::IRD_OVERFLOW,
        Cause::TaggedFlag => status::TBIT,
        Cause::Length => status::PDU_LEN_ERR,
        Cause::Crc => status::CRC,
        Cause::Marker => status::MARKER,
    }
}

/// The message that makes the driver fail a QP.
pub fn async_error(qpid: QpId, error: ProtocolError) -> Notice {
    let (r#type, opcode) = match error.site {
        Site::Local => (SQ, opcode::SEND),
        Site::Write => (RQ, opcode::WRITE),
        Site::ReadResponse => (RQ, opcode::READ_RESPONSE),
        Site::ReadRequest => (SQ, opcode::READ_RESPONSE),
        Site::Send | Site::Stream => (RQ, opcode::SEND),
    };
    let mut notice =
        Notice::event(cpl::FW6_MSG, cpl::Fw6Msg { r#type: cpl::FW6_CQE, ..Layout::zero() });
    Cqe { qpid, status: status_of(error.cause), r#type, opcode, ..Cqe::zero() }
        .store(&mut notice.raw.bytes[cpl::FW6_DATA..]);
    notice
}

impl T5 {
    pub(super) fn complete(&mut self, completion: Completion) {
        let Some(qp) = self.qps.get_mut(&completion.qp) else { return };
        let status = match completion.status {
            Status::Done => 0,
            Status::Flushed => status::SWFLUSH,
            Status::Failed(cause) => status_of(cause),
        };
        let plain = Cqe {
            qpid: completion.qp,
            status,
            r#type: SQ,
            len: completion.len,
            msn: completion.id as u32,
            ..Cqe::zero()
        };
        let (mut id, mut urgent) = (qp.send_cq, status != 0);
        let entry = match completion.op {
            // Neither consumer knows a solicited Send as an opcode.
            Op::Receive { solicited, invalidated } => {
                (id, urgent, qp.msn) = (qp.receive_cq, urgent || solicited, qp.msn.wrapping_add(1));
                let opcode =
                    if invalidated.is_some() { opcode::SEND_INVALIDATE } else { opcode::SEND };
                let (stag, abs_rqe_idx) = (invalidated.unwrap_or_default(), completion.id as u32);
                Cqe { r#type: RQ, opcode, stag, msn: qp.msn, abs_rqe_idx, ..plain }
            }
            // Every Read has an entry: software matches it to the oldest, and drops it if that is unsignalled.
            Op::Read { sink } if status == 0 => {
                Cqe { r#type: RQ, opcode: opcode::READ_RESPONSE, stag: sink, ..plain }
            }
            _ if !completion.signalled && status == 0 => return,
            Op::Read { .. } => Cqe { opcode: opcode::READ_REQUEST, ..plain },
            Op::Send { solicited, invalidate } => {
                Cqe { opcode: opcode::for_send(solicited, invalidate), ..plain }
            }
            Op::Write => Cqe { opcode: opcode::WRITE, ..plain },
            Op::Register => Cqe { opcode: ri::FAST_REGISTER, ..plain },
            Op::Invalidate => Cqe { opcode: ri::LOCAL_INV, ..plain },
        };
        if let Some(cq) = self.cqs.get_mut(&id).filter(|cq| !cq.doomed) {
            cq.queue.push(Raw::new(&points::CQE, entry.to_vec()).on(Some(qp.conn)), urgent);
            if urgent {
                cq.solicited_at = cq.ring.written + cq.queue.waiting() as u64;
            }
            self.busy_cqs.insert(id);
        }
    }

    /// Posts `notice` once the gate has let go of all that is in `cqs` now.
    pub(super) fn post_behind(&mut self, mut cqs: Vec<Iq>, queue: Iq, notice: Notice) {
        while let Some(id) = cqs.pop() {
            if let Some(cq) = self.cqs.get_mut(&id).filter(|cq| cq.queue.is_held()) {
                cq.queue.push_behind(Follower { cqs, queue, notice });
                self.busy_cqs.insert(id);
                return;
            }
        }
        self.ingress.post(queue, notice);
    }

    pub(super) fn destroy_cq(&mut self, id: Iq) {
        if let Some(cq) = self.cqs.get_mut(&id) {
            cq.doomed = true;
            self.busy_cqs.insert(id);
        }
    }

    pub(super) fn update_cq(&mut self, id: Iq, gts: Gts) {
        let Some(cq) = self.cqs.get_mut(&id) else { return };
        cq.ring.give_back(gts.cidxinc);
        self.busy_cqs.insert(id);
        if gts.timerreg == sge::NO_ARMING {
            return;
        }
        // The doorbell is posted, so entries that it does not count may have come after the consumer looked.
        let (arm, awaited) = if gts.seintarm {
            (Arm::Solicited, cq.solicited_at)
        } else {
            (Arm::Any, cq.ring.written)
        };
        if awaited > cq.ring.consumed && awaited <= cq.ring.written {
            cq.queue.arm = Arm::Off;
            self.ingress.notify(cq.notifications, id);
        } else if cq.queue.arm != Arm::Any {
            cq.queue.arm = arm;
        }
    }

    pub(super) fn write_completions(&mut self, env: &mut Env) {
        while let Some(id) = self.busy_cqs.pop_first() {
            let Some(cq) = self.cqs.get_mut(&id) else { continue };
            let followers = cq.queue.cross(env.gate);
            while let Some((entry, notify)) =
                cq.queue.next_entry(id.0, cq.ring.has_room(), env.gate)
            {
                cq.ring.write(entry, env);
                if notify {
                    self.ingress.notify(cq.notifications, id);
                }
            }
            if cq.queue.is_held() {
                self.held_cqs.insert(id);
            } else if cq.doomed {
                self.cqs.swap_remove(&id);
            }
            for Follower { cqs, queue, notice } in followers {
                self.post_behind(cqs, queue, notice);
            }
        }
    }
}

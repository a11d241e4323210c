//! Queue pairs: their rings in the card's RAM, the doorbell, and work requests.

use super::abi::verbs::{QpCreate, QpCreateReply};
use super::abi::window::{ControlBlock, INDEX, WINDOW};
use super::abi::work::{self, DataAddr, Doorbell, SendHeader};
use super::abi::{CqId, Header, Index, Mq, limits, points, result, turn_context};
use super::commands::{Answer, Failure, Outcome};
use super::connections::Connection;
use super::ring::{distance, write_word};
use super::{Amso, Owner};
use crate::refusal::{Checked, Refusal, parse, within};
use firmware::gate::{Lane, Raw};
use firmware::layout::Layout;
use firmware::qp::{Payload, RecvRequest, SendRequest, Work};
use firmware::region::{self, Sge};
use firmware::{Env, Pd, QpId, Stag};
use std::collections::BTreeMap;
use std::ops::Range;

/// Doorbells served in one step, and work requests after which no further doorbell is.
const SLICE: usize = 256;
const MAX_DOORBELLS: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Side {
    Send,
    Receive,
}

pub struct WorkQueue {
    pub cq: CqId,
    /// Requests that are done, and that the next completion will account for.
    pub unsignalled: u32,
    index: Mq,
    /// The control block, and then the slots.
    place: Range<u64>,
    slots: u16,
    slot_size: usize,
    next: u16,
    /// The doorbell's count when `next` got there.
    count: u16,
    lane: Lane<Raw>,
}

pub struct Qp {
    pub context: u64,
    pub sq: WorkQueue,
    pub rq: WorkQueue,
    pub connection: Connection,
}

impl Qp {
    fn queue(&mut self, side: Side) -> &mut WorkQueue {
        if side == Side::Send { &mut self.sq } else { &mut self.rq }
    }
}

#[derive(Default)]
pub struct Doorbells {
    lane: Lane<Raw>,
    /// With the lane full, only each queue's last doorbell is kept. It counts the earlier ones.
    latest: BTreeMap<Mq, Raw>,
}

impl Doorbells {
    pub fn owed(&self) -> Option<String> {
        let waiting = self.lane.len() + self.latest.len();
        (waiting > 0).then(|| format!("{waiting} doorbells wait: a fault holds the first"))
    }
}

fn sges(bytes: &[u8], count: usize) -> Checked<Vec<Sge>> {
    within("sge_count", count, 0..=bytes.len() / DataAddr::SIZE)?;
    let list = DataAddr::array(bytes, count).into_iter().flatten();
    Ok(list.map(|sge| Sge { stag: sge.stag, offset: sge.to, len: sge.length }).collect())
}

fn parse_work(id: u8, bytes: &[u8]) -> Checked<Work> {
    Ok(match id {
        work::SEND | work::SEND_INV | work::SEND_SE | work::SEND_SE_INV => {
            let send: work::Send = parse(bytes)?;
            Work::Send {
                payload: Payload::Gather(sges(&bytes[work::Send::SIZE..], send.sge_count)?),
                solicited: matches!(id, work::SEND_SE | work::SEND_SE_INV),
                invalidate: matches!(id, work::SEND_INV | work::SEND_SE_INV)
                    .then_some(send.remote_stag),
            }
        }
        work::RDMA_WRITE => {
            let write: work::Write = parse(bytes)?;
            let payload = Payload::Gather(sges(&bytes[work::Write::SIZE..], write.sge_count)?);
            Work::Write { payload, stag: write.remote_stag, offset: write.remote_to }
        }
        work::RDMA_READ => {
            let read: work::Read = parse(bytes)?;
            let sink = Sge { stag: read.local_stag, offset: read.local_to, len: read.length };
            Work::Read { sink, stag: read.remote_stag, offset: read.remote_to, invalidate: false }
        }
        _ => return Err(Refusal::bad(format_args!("`id` is {id}, which an SQ does not take"))),
    })
}

fn parse_receive(id: u8, bytes: &[u8]) -> Checked<Vec<Sge>> {
    within("id", id, work::RECV..=work::RECV)?;
    sges(&bytes[work::Recv::SIZE..], parse::<work::Recv>(bytes)?.sge_count)
}

impl Amso {
    pub(super) fn live_qp(&mut self, id: QpId) -> Outcome<&mut Qp> {
        let stale = || Failure(result::INVALID_QP, Refusal::stale(format_args!("QP {id}")));
        self.qps.get_mut(&id).ok_or_else(stale)
    }

    /// The driver cannot take a refusal, so what is too large is cut down. It goes by the reply.
    pub(super) fn create_qp(&mut self, request: &QpCreate, env: &mut Env) -> Outcome {
        self.check_rnic(request.rnic_handle)?;
        let cqs = [request.sq_cq_handle, request.rq_cq_handle];
        cqs.iter().try_for_each(|cq| self.live_cq(*cq).map(drop))?;
        let shape = |depth: u32, header: usize, sges: usize| {
            let sges = sges.clamp(*limits::SGES.start(), *limits::SGES.end());
            (depth.clamp(1, limits::QUEUE_DEPTH + 1) as u16, header + sges * DataAddr::SIZE)
        };
        let send_sges = request.send_sgl_depth.max(request.rdma_write_sgl_depth);
        let shapes = [
            shape(request.sq_depth, work::Write::SIZE, send_sges),
            shape(request.rq_depth, work::Recv::SIZE, request.recv_sgl_depth),
        ];
        let places = shapes
            .map(|(slots, size)| self.ram.allocate(ControlBlock::SIZE + usize::from(slots) * size));
        let places = match places {
            [Some(sq), Some(rq)] if self.qps.len() < limits::QPS => [sq, rq],
            places => {
                places.into_iter().flatten().for_each(|place| self.ram.release(place));
                let why = Refusal::bad("the card has no room for another QP, and will not answer");
                return Err(Failure(result::INSUFFICIENT_RESOURCES, why));
            }
        };
        let id = QpId(self.new_handle());
        let [sq, rq] = [Side::Send, Side::Receive].map(|side| {
            let (cq, (slots, slot_size)) = (cqs[side as usize], shapes[side as usize]);
            self.cqs[&cq].users += 1;
            WorkQueue {
                cq,
                unsignalled: 0,
                index: self.new_queue(Owner::Qp(id, side)),
                place: places[side as usize].clone(),
                slots,
                slot_size,
                next: 0,
                count: 0,
                lane: Lane::default(),
            }
        });
        // From here on the driver advances these words itself.
        write_word(request.shared_sq_ht, 0, env);
        write_word(request.shared_rq_ht, 0, env);
        let reply = QpCreateReply {
            result: result::OK,
            sq_depth: sq.slots,
            rq_depth: rq.slots,
            sq_msg_size: sq.slot_size,
            sq_mq_index: sq.index,
            sq_mq_start: sq.place.start - WINDOW,
            rq_msg_size: rq.slot_size,
            rq_mq_index: rq.index,
            rq_mq_start: rq.place.start - WINDOW,
            qp_handle: id,
        };
        // The driver asks for STag 0 on users' QPs too, which would open all memory to them.
        let owner = region::Owner { pd: Pd(request.pd_id.swap_bytes()), privileged: false };
        self.cm.engine.create_qp(id, owner, None);
        let connection = Connection::new(request.ord, request.ird);
        self.qps.insert(id, Qp { context: request.user_context, sq, rq, connection });
        Ok(Answer::with(reply))
    }

    /// Frees all that a QP has but its connection, and returns its CQs.
    pub(super) fn drop_qp(&mut self, id: QpId) -> Vec<CqId> {
        self.cm.engine.destroy_qp(id);
        let queues = self.qps.swap_remove(&id).into_iter().flat_map(|qp| [qp.sq, qp.rq]);
        let free = |queue: WorkQueue| {
            self.queues.swap_remove(&queue.index);
            self.ram.release(queue.place);
            self.cqs.entry(queue.cq).and_modify(|cq| cq.users -= 1);
            queue.cq
        };
        queues.map(free).collect()
    }

    pub(super) fn ring(&mut self, value: u32, env: &mut Env) {
        let bytes = value.to_be_bytes().to_vec();
        let index = Doorbell::parse(&bytes).map_or(Mq(0), |doorbell| doorbell.mq_index);
        let Some(Owner::Qp(id, _)) = self.queues.get(&index) else {
            return Refusal::stale(format_args!("work queue {index}")).report("doorbell", env.gate);
        };
        let connection = &mut self.qps[id].connection;
        connection.driver_posted(&self.outbox);
        let doorbell = Raw::new(&points::DOORBELL, bytes).on(connection.conn);
        let Doorbells { lane, latest } = &mut self.doorbells;
        if lane.len() < MAX_DOORBELLS && latest.is_empty() {
            lane.push(doorbell);
        } else {
            latest.insert(index, doorbell);
        }
    }

    /// False if the slice ran out.
    pub(super) fn serve_work_queues(&mut self, env: &mut Env) -> bool {
        while let Some((id, side)) = self.busy_queues.pop_first() {
            self.post(id, side, env);
        }
        let mut done = 0;
        while done < SLICE {
            let Doorbells { lane, latest } = &mut self.doorbells;
            if lane.is_empty() {
                std::mem::take(latest).into_values().for_each(|doorbell| lane.push(doorbell));
            }
            let Some(raw) = lane.pop(env.gate) else {
                return !lane.is_empty() || latest.is_empty();
            };
            let taken = parse(&raw.bytes).and_then(|doorbell| self.fetch(doorbell, env));
            done += taken.inspect_err(|why| why.report("doorbell", env.gate)).unwrap_or(0).max(1);
        }
        false
    }

    /// Copies the requests that a doorbell announces, and says how many they were.
    fn fetch(&mut self, doorbell: Doorbell, env: &mut Env) -> Checked<usize> {
        // The QP may have been destroyed while a fault held its doorbell.
        let Some(&Owner::Qp(id, side)) = self.queues.get(&doorbell.mq_index) else { return Ok(0) };
        let (sends, receives) =
            self.cm.engine.qp(id).map_or((0, 0), |qp| (qp.send_depth(), qp.receive_depth()));
        let qp = &mut self.qps[&id];
        let conn = qp.connection.conn;
        let queue = qp.queue(side);
        let busy = [sends, receives][side as usize] + queue.lane.len() + queue.unsignalled as usize;
        let room = usize::from(queue.slots - 1).saturating_sub(busy);
        let producer = self.ram.get::<Index>(queue.place.start + INDEX).value;
        let written =
            if producer < queue.slots { distance(queue.next, producer, queue.slots) } else { 0 };
        let new = usize::from(doorbell.count.wrapping_sub(queue.count));
        if new > room.min(written.into()) {
            return Err(Refusal::overrun(format_args!(
                "`count` announces {new} requests for QP {id}, whose ring has {written} new ones and room for {room}"
            )));
        }
        queue.count = doorbell.count;
        for _ in 0..new {
            let offset = ControlBlock::SIZE + usize::from(queue.next) * queue.slot_size;
            let mut bytes = self.ram.copy(queue.place.start + offset as u64, queue.slot_size);
            turn_context(&mut bytes);
            queue.lane.push(Raw::new(points::of_work(parse::<Header>(&bytes)?.id), bytes).on(conn));
            queue.next = (queue.next + 1) % queue.slots;
        }
        self.post(id, side, env);
        Ok(new)
    }

    /// Hands the engine what the gate lets through. A malformed request fails in its turn.
    fn post(&mut self, id: QpId, side: Side, env: &mut Env) {
        let Some(qp) = self.qps.get_mut(&id) else { return };
        let (lane, engine) = (&mut qp.queue(side).lane, &mut self.cm.engine);
        while let Some(Raw { point, bytes, .. }) = lane.pop(env.gate) {
            let Some(header) = SendHeader::parse(&bytes) else { continue };
            let report = |refusal: &Refusal| refusal.report(point, env.gate);
            if side == Side::Send {
                let work = parse_work(header.id, &bytes).inspect_err(report);
                let request = SendRequest {
                    id: header.context,
                    work: work.unwrap_or(Work::Malformed),
                    signalled: header.signaled,
                    read_fence: header.read_fence,
                    local_fence: header.fence,
                };
                engine.post_send(id, request);
            } else {
                let unusable = |_| vec![Sge { stag: Stag(0), offset: 0, len: u32::MAX }];
                let sges = parse_receive(header.id, &bytes).inspect_err(report);
                engine.post_recv(
                    id,
                    RecvRequest { id: header.context, sges: sges.unwrap_or_else(unusable) },
                );
            }
        }
        if !lane.is_empty() {
            self.held_queues.insert((id, side));
        }
        // The driver goes on posting until it hears of the end, and after an orderly one.
        if qp.connection.is_over() {
            self.cm.flush(id);
            self.translate_events(env);
        }
    }
}

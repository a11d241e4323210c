//! A send or receive queue: its ring in the card's RAM, and the work requests in it.

use super::abi::window::{ControlBlock, INDEX};
use super::abi::work::{self, DataAddr, SendHeader};
use super::abi::{CqId, Header, Index, Mq, limits, points, turn_context};
use super::numbers::Side;
use super::ram::Ram;
use super::ring::distance;
use card::{
    Checked, ConnId, Engine, Env, Lane, Layout, Payload, QpId, Raw, RecvRequest, Refusal,
    SendRequest, Sge, Stag, Transport, Verbs, Work, parse, within,
};
use std::ops::Range;

/// What stands for a malformed receive, so that it fails in its turn.
const UNUSABLE: Sge = Sge { stag: Stag(0), offset: 0, len: u32::MAX };

#[derive(Clone, Copy)]
pub struct Shape {
    pub slots: u16,
    pub slot_size: usize,
}

impl Shape {
    /// For requests with a header of `header` bytes and as many of `sges` as the card takes.
    pub fn new(slots: u32, header: usize, sges: usize) -> Shape {
        let sges = sges.clamp(*limits::SGES.start(), *limits::SGES.end());
        Shape { slots: slots as u16, slot_size: header + sges * DataAddr::SIZE }
    }

    /// How much of the card's RAM it takes.
    pub fn bytes(self) -> usize {
        ControlBlock::SIZE + usize::from(self.slots) * self.slot_size
    }
}

pub struct WorkQueue {
    qp: QpId,
    side: Side,
    pub cq: CqId,
    pub index: Mq,
    /// The control block, and then the slots.
    pub place: Range<u64>,
    shape: Shape,
    /// Requests that are done, and that the next completion will account for.
    pub unsignalled: u32,
    next: u16,
    /// The doorbell's count when `next` got there.
    count: u16,
    lane: Lane<Raw>,
}

impl WorkQueue {
    pub fn new(
        qp: QpId,
        side: Side,
        cq: CqId,
        index: Mq,
        place: Range<u64>,
        shape: Shape,
    ) -> WorkQueue {
        WorkQueue {
            qp,
            side,
            cq,
            index,
            place,
            shape,
            unsignalled: 0,
            next: 0,
            count: 0,
            lane: Lane::default(),
        }
    }

    /// Copies the requests that a doorbell with `count` announces, and says how many they were.
    pub fn fetch(
        &mut self,
        count: u16,
        conn: Option<ConnId>,
        ram: &Ram,
        verbs: &Verbs,
    ) -> Checked<usize> {
        let Shape { slots, slot_size } = self.shape;
        let in_engine = match self.side {
            Side::Send => verbs.send_depth(self.qp),
            Side::Receive => verbs.receive_depth(self.qp),
        };
        let busy = in_engine + self.lane.len() + self.unsignalled as usize;
        let room = usize::from(slots - 1).saturating_sub(busy);
        let producer = ram.get::<Index>(self.place.start + INDEX).value;
        let written = if producer < slots { distance(self.next, producer, slots) } else { 0 };
        let new = usize::from(count.wrapping_sub(self.count));
        if new > room.min(written.into()) {
            return Err(Refusal::overrun(format_args!(
                "`count` announces {new} requests for QP {}, whose ring has {written} new ones and room for {room}",
                self.qp
            )));
        }
        self.count = count;
        for _ in 0..new {
            let offset = ControlBlock::SIZE + usize::from(self.next) * slot_size;
            let mut bytes = ram.copy(self.place.start + offset as u64, slot_size);
            turn_context(&mut bytes);
            self.lane.push(Raw::new(points::of_work(parse::<Header>(&bytes)?.id), bytes).on(conn));
            self.next = (self.next + 1) % slots;
        }
        Ok(new)
    }

    /// Hands the engine what the gate lets through. A malformed request fails in its turn.
    pub fn post(&mut self, engine: &mut Engine, env: &mut Env) {
        while let Some(Raw { point, bytes, .. }) = self.lane.pop(env) {
            let Some(header) = SendHeader::parse(&bytes) else { continue };
            let report = |refusal: &Refusal| refusal.report(point, env);
            if self.side == Side::Send {
                let work = parse_work(header.id, &bytes).inspect_err(report);
                let request = SendRequest {
                    id: header.context,
                    work: work.unwrap_or(Work::Malformed),
                    signalled: header.signaled,
                    read_fence: header.read_fence,
                    local_fence: header.fence,
                };
                engine.post_send(self.qp, request);
            } else {
                let sges = parse_receive(header.id, &bytes).inspect_err(report);
                let sges = sges.unwrap_or_else(|_| vec![UNUSABLE]);
                engine.verbs().post_recv(self.qp, RecvRequest { id: header.context, sges });
            }
        }
    }

    /// Whether the gate holds one of its requests.
    pub fn is_held(&self) -> bool {
        !self.lane.is_empty()
    }
}

fn sges(bytes: &[u8], count: usize) -> Checked<Vec<Sge>> {
    within("sge_count", count, 0..=bytes.len() / DataAddr::SIZE)?;
    let list = DataAddr::array(bytes, count).into_iter().flatten();
    Ok(list.map(|sge| Sge { stag: sge.stag, offset: sge.to, len: sge.length }).collect())
}

fn payload(bytes: &[u8], count: usize, sge_len: u32) -> Checked<Payload> {
    let payload = Payload::Gather(sges(bytes, count)?);
    within("sge_len", sge_len.into(), payload.size()..=payload.size())?;
    Ok(payload)
}

fn parse_work(id: u8, bytes: &[u8]) -> Checked<Work> {
    Ok(match id {
        work::SEND | work::SEND_INV | work::SEND_SE | work::SEND_SE_INV => {
            let send: work::Send = parse(bytes)?;
            Work::Send {
                payload: payload(&bytes[work::Send::SIZE..], send.sge_count, send.sge_len)?,
                solicited: matches!(id, work::SEND_SE | work::SEND_SE_INV),
                invalidate: matches!(id, work::SEND_INV | work::SEND_SE_INV)
                    .then_some(send.remote_stag),
            }
        }
        work::RDMA_WRITE => {
            let write: work::Write = parse(bytes)?;
            let payload = payload(&bytes[work::Write::SIZE..], write.sge_count, write.sge_len)?;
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

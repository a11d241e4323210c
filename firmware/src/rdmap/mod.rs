//! An RDMA stream: turns a QP's requests into DDP segments, and places the peer's.

mod receive;
mod transmit;

pub(crate) use transmit::{Segment, terminate_segment};

use crate::ddp::ReadRequest;
use crate::engine::{Event, RdmaOptions};
use crate::mpa::{Enhanced, Rtr, Spares};
use crate::qp::{Progress, Qp, Srq, Status};
use crate::region::{Regions, Sge};
use crate::terminate::{self, Cause, ProtocolError, Site};
use crate::{ConnId, Map, QpId, SrqId};
use std::collections::VecDeque;

/// What a stream works on beside itself.
pub(crate) struct Resources<'a> {
    pub qp: &'a mut Qp,
    pub srqs: &'a mut Map<SrqId, Srq>,
    pub regions: &'a mut Regions,
    pub spares: &'a mut Spares,
    pub events: &'a mut VecDeque<Event>,
}

/// One of our Reads whose response has not all come.
#[derive(Debug)]
struct OutstandingRead {
    /// The part of the sink that is still to fill.
    rest: Sge,
    /// The request's serial number; the ready-to-receive Read has none.
    request: Option<u64>,
}

#[derive(Debug)]
pub(crate) struct Stream {
    conn: ConnId,
    pub qp: QpId,
    ord: usize,
    ird: usize,
    max_ulpdu: usize,
    /// A responder may have to keep quiet until the initiator's first FPDU (RFC 5044 section 7.1.2).
    awaits_first: bool,
    /// The ready-to-receive messages that our reply allowed, until the first FPDU.
    pub expected_rtr: Option<Enhanced>,
    rtr_to_send: Option<Rtr>,
    /// Requests have serial numbers: `retired` is that of the send queue's first, `issued` of the next to start.
    retired: u64,
    issued: u64,
    reads: VecDeque<OutstandingRead>,
    /// The peer's Reads, with what is left of each.
    responses: VecDeque<ReadRequest>,
    /// Whose turn it is. A message is finished before the next begins.
    responding: bool,
    send_msn: u32,
    read_msn: u32,
    peer_send_msn: u32,
    peer_read_msn: u32,
    /// How much of the peer's current Send is placed.
    placed: u32,
    /// After an error or the peer's Terminate nothing moves.
    halted: bool,
    /// The payload of the Terminate that our error calls for.
    pub terminate: Option<Vec<u8>>,
}

impl Stream {
    pub fn new(conn: ConnId, qp: QpId, options: &RdmaOptions, mss: u16) -> Stream {
        Stream {
            conn,
            qp,
            ord: options.ord as usize,
            ird: options.ird as usize,
            max_ulpdu: options.send.max_ulpdu(mss.into()),
            awaits_first: options.await_first_fpdu,
            expected_rtr: None,
            rtr_to_send: options.rtr,
            retired: 0,
            issued: 0,
            reads: VecDeque::new(),
            responses: VecDeque::new(),
            responding: false,
            send_msn: 1,
            read_msn: 1,
            peer_send_msn: 1,
            peer_read_msn: 1,
            placed: 0,
            halted: false,
            terminate: None,
        }
    }

    pub fn is_halted(&self) -> bool {
        self.halted
    }

    pub fn halt(&mut self) {
        self.halted = true;
    }

    pub fn outstanding_reads(&self) -> usize {
        self.reads.len()
    }

    fn set_progress(&self, qp: &mut Qp, request: u64, progress: Progress) {
        if let Some(posted) = qp.sq.get_mut(request.wrapping_sub(self.retired) as usize) {
            posted.progress = progress;
        }
    }

    /// The last FPDU of `request` has left the gate, and TCP has taken `written` bytes in all.
    pub fn handed_over(&self, qp: &mut Qp, request: u64, written: u64) {
        self.set_progress(qp, request, Progress::Unacknowledged(written));
    }

    /// Completes requests, in order, now that TCP has acknowledged `acked` bytes.
    pub fn retire(&mut self, acked: u64, res: &mut Resources) {
        while let Some(posted) = res.qp.sq.front().filter(|_| !self.halted) {
            let status = match posted.progress {
                Progress::Unacknowledged(end) if end <= acked => Status::Done,
                Progress::Over(status) => status,
                _ => return,
            };
            self.retired += 1;
            res.events.extend(res.qp.complete_send(status).map(Event::Completion));
            if let Status::Failed(cause) = status {
                self.fail(Site::Local, cause, &[], res);
            }
        }
    }

    fn fail(&mut self, site: Site, cause: Cause, culprit: &[u8], res: &mut Resources) {
        let error = ProtocolError { site, cause };
        self.halted = true;
        self.terminate = Some(terminate::payload(error.code(), culprit));
        res.events.push_back(Event::ProtocolError { conn: self.conn, qp: self.qp, error });
    }
}

//! Queue pairs: making and freeing them, and the entries that their requests complete with.

use super::Firmware;
use super::abi::verbs::{QP_CREATE, QpCreate, QpCreateReply};
use super::abi::window::WINDOW;
use super::abi::work::{self, Cqe};
use super::abi::{CqId, limits, points, result};
use super::answer::{Answer, Failure, Outcome};
use super::capacity::Capacity;
use super::completions::Cqs;
use super::connection::Connection;
use super::ledger::{Ledger, Resource, made_by};
use super::numbers::{Numbers, Owner, Side};
use super::outbox::Outbox;
use super::ram::Ram;
use super::ring::write_word;
use super::work_queue::{Shape, WorkQueue};
use card::{
    Cm, Completion, CompletionStatus, Engine, Env, Layout, Map, Op, Pd, QpId, Raw, Refusal, Time,
    Transport, VerbsError,
};
use std::collections::BTreeSet;
use std::ops::Range;

const MAX_UNANSWERED: usize = 16;

pub struct Qp {
    pub sq: WorkQueue,
    rq: WorkQueue,
    pub connection: Connection,
    made: Time,
}

impl Qp {
    pub fn queue(&mut self, side: Side) -> &mut WorkQueue {
        if side == Side::Send { &mut self.sq } else { &mut self.rq }
    }

    /// Gives back its queues, and returns their CQs.
    fn free(self, cqs: &mut Cqs, ram: &mut Ram, numbers: &mut Numbers) -> Vec<CqId> {
        let mut used = Vec::new();
        for queue in [self.sq, self.rq] {
            numbers.free_queue(queue.index);
            ram.release(queue.place);
            if let Some(cq) = cqs.table.get_mut(queue.cq) {
                cq.ring.users -= 1;
            }
            used.push(queue.cq);
        }
        used
    }
}

pub struct Qps {
    table: Map<QpId, Qp>,
    firmware: Firmware,
    capacity: Capacity,
    /// Work queues that wait for the gate, and those that it may have let go.
    held: BTreeSet<(QpId, Side)>,
    released: BTreeSet<(QpId, Side)>,
    /// In words, the first few verbs that the card will never answer.
    unanswered: Vec<String>,
}

/// The driver knows three errors by name. Any other is a general error.
fn result_of(status: CompletionStatus) -> u8 {
    match status {
        CompletionStatus::Done => result::OK,
        CompletionStatus::Flushed => result::FLUSHED,
        CompletionStatus::Failed(VerbsError::TooLong) => result::TOTAL_LENGTH_TOO_BIG,
        CompletionStatus::Failed(VerbsError::NoRights) => result::ACCESS_VIOLATION,
        CompletionStatus::Failed(
            VerbsError::InvalidStag
            | VerbsError::WrongDomain
            | VerbsError::OutOfBounds
            | VerbsError::Wrap,
        ) => result::BASE_AND_BOUNDS_VIOLATION,
        CompletionStatus::Failed(_) => result::INVALID_WQE,
    }
}

impl Qps {
    pub fn new(firmware: Firmware, capacity: Capacity) -> Qps {
        Qps {
            table: Map::default(),
            firmware,
            capacity,
            held: BTreeSet::new(),
            released: BTreeSet::new(),
            unanswered: Vec::new(),
        }
    }

    pub fn get(&self, id: QpId) -> Option<&Qp> {
        self.table.get(&id)
    }

    pub fn get_mut(&mut self, id: QpId) -> Option<&mut Qp> {
        self.table.get_mut(&id)
    }

    pub fn all(&mut self) -> impl Iterator<Item = &mut Qp> {
        self.table.values_mut()
    }

    /// The connection of the QP that a verb names.
    pub fn connection(&mut self, id: QpId) -> Outcome<&mut Connection> {
        match self.table.get_mut(&id) {
            Some(qp) => Ok(&mut qp.connection),
            None => Err(Failure(result::INVALID_QP, Refusal::stale(format_args!("QP {id}")))),
        }
    }

    /// Whether one more QP may connect or accept.
    pub fn has_room_to_connect(&self) -> bool {
        let most = self.capacity.connections;
        // Each connection has a QP, so only a lowered limit needs the count.
        self.table.len() <= most
            || self.table.values().filter(|qp| qp.connection.is_attached()).count() < most
    }

    /// The driver takes a failed result for a pointer. So what is too large is cut down, as it goes
    /// by the reply, and where that does not help the card stays silent and lets it time out.
    pub fn create(
        &mut self,
        request: &QpCreate,
        cqs: &mut Cqs,
        ram: &mut Ram,
        numbers: &mut Numbers,
        engine: &mut Engine,
        env: &mut Env,
    ) -> Outcome {
        cqs.live(request.sq_cq_handle)?;
        cqs.live(request.rq_cq_handle)?;
        let slots = |depth: u32| depth.clamp(1, self.capacity.queue_depth + 1);
        let send_sges = request.send_sgl_depth.max(request.rdma_write_sgl_depth);
        let send = Shape::new(slots(request.sq_depth), work::Write::SIZE, send_sges);
        let receive = Shape::new(slots(request.rq_depth), work::Recv::SIZE, request.recv_sgl_depth);
        if self.table.len() >= limits::QPS {
            let why = Refusal::bad("the card has no room for another QP, and will not answer");
            return Err(Failure(result::INSUFFICIENT_RESOURCES, why));
        }
        let Some([sq_place, rq_place]) = self.find_room(send, receive, ram) else {
            self.leave_unanswered(
                "command.qp-create unanswered for ever: the card has no room for the QP".into(),
            );
            return Ok(Answer { withheld: true, ..Answer::default() });
        };
        let id = QpId(numbers.new_handle());
        let mut queue = |side, cq, place, shape| -> Outcome<WorkQueue> {
            cqs.live(cq)?.users += 1;
            Ok(WorkQueue::new(id, side, cq, numbers.new_queue(Owner::Qp(id, side)), place, shape))
        };
        let sq = queue(Side::Send, request.sq_cq_handle, sq_place, send)?;
        let rq = queue(Side::Receive, request.rq_cq_handle, rq_place, receive)?;
        // From here on the driver advances these words itself.
        write_word(request.shared_sq_ht, 0, env);
        write_word(request.shared_rq_ht, 0, env);
        let reply = QpCreateReply {
            result: result::OK,
            sq_depth: send.slots,
            rq_depth: receive.slots,
            sq_msg_size: send.slot_size,
            sq_mq_index: sq.index,
            sq_mq_start: sq.place.start - WINDOW,
            rq_msg_size: receive.slot_size,
            rq_mq_index: rq.index,
            rq_mq_start: rq.place.start - WINDOW,
            qp_handle: id,
        };
        // The driver asks for STag 0 on users' QPs too, which would open all memory to them.
        let owner = card::Owner::new(Pd(request.pd_id.swap_bytes()), false);
        engine.verbs().create_qp(id, owner, None);
        let connection = Connection::new(id, request, self.capacity.reads);
        self.table.insert(id, Qp { sq, rq, connection, made: env.now });
        Ok(Answer::with(reply))
    }

    fn find_room(&self, send: Shape, receive: Shape, ram: &mut Ram) -> Option<[Range<u64>; 2]> {
        if self.table.len() >= self.capacity.qps {
            return None;
        }
        let sq = ram.allocate(send.bytes())?;
        let Some(rq) = ram.allocate(receive.bytes()) else {
            ram.release(sq);
            return None;
        };
        Some([sq, rq])
    }

    fn leave_unanswered(&mut self, text: String) {
        if self.unanswered.len() < MAX_UNANSWERED {
            self.unanswered.push(text);
        }
    }

    /// The first half of a destroy. [`Qps::free`] is the other.
    pub fn end_connection(
        &mut self,
        id: QpId,
        cm: &mut Cm,
        outbox: &mut Outbox,
        env: &mut Env,
    ) -> Outcome {
        // The hang of 2006: no result is sent, and `c2_free_qp` waits for it for ever.
        if self.firmware == Firmware::Of2006
            && let Some(conn) = self.connection(id)?.forget_connect()
        {
            self.leave_unanswered(format!(
                "connect on QP {id} unanswered for ever: {}, and firmware `2006` destroyed the QP without a result",
                cm.engine.explain(conn)
            ));
        }
        Ok(self.connection(id)?.abort(result::INVALID_QP, cm, outbox, env))
    }

    /// Frees all that a QP has but its connection, and returns its CQs.
    pub fn free(
        &mut self,
        id: QpId,
        cqs: &mut Cqs,
        ram: &mut Ram,
        numbers: &mut Numbers,
        engine: &mut Engine,
    ) -> Vec<CqId> {
        let Some(qp) = self.table.swap_remove(&id) else { return Vec::new() };
        engine.destroy_qp(id);
        numbers.free_handle(id.0);
        qp.free(cqs, ram, numbers)
    }

    /// Frees every QP.
    pub fn clear(
        &mut self,
        cqs: &mut Cqs,
        ram: &mut Ram,
        numbers: &mut Numbers,
        engine: &mut Engine,
    ) {
        while let Some((&id, _)) = self.table.last() {
            self.free(id, cqs, ram, numbers, engine);
        }
        self.unanswered.clear();
    }

    /// Hands the engine those requests of a work queue that the gate lets through.
    pub fn post(&mut self, id: QpId, side: Side, engine: &mut Engine, env: &mut Env) {
        let Some(qp) = self.table.get_mut(&id) else { return };
        let queue = qp.queue(side);
        queue.post(engine, env);
        if queue.is_held() {
            self.held.insert((id, side));
        }
    }

    pub fn retry_held(&mut self) {
        self.released.append(&mut self.held);
    }

    /// A work queue that the gate may have let go of.
    pub fn next_released(&mut self) -> Option<(QpId, Side)> {
        self.released.pop_first()
    }

    /// Puts a finished request's entry into its CQ, unless it is unsignalled and has succeeded.
    pub fn complete(&mut self, completion: Completion, cqs: &mut Cqs) {
        let Some(qp) = self.table.get_mut(&completion.qp) else { return };
        let result = result_of(completion.status);
        let (id, solicited) = match completion.op {
            Op::Receive { solicited, .. } => (work::RECV, solicited),
            Op::Write => (work::RDMA_WRITE, false),
            Op::Read { .. } => (work::RDMA_READ, false),
            // The driver has no opcode for the other kinds of Send.
            _ => (work::SEND, false),
        };
        let queue = if id == work::RECV { &mut qp.rq } else { &mut qp.sq };
        if !completion.signalled && result == result::OK {
            queue.unsignalled += 1;
            return;
        }
        let entry = Cqe {
            wqe_count: std::mem::take(&mut queue.unsignalled),
            id,
            result,
            context: completion.id,
            qp_user_context: qp.connection.context(),
            qp_state: qp.connection.state(),
            handle: completion.qp,
            bytes_rcvd: completion.len,
        };
        let entry = Raw::new(&points::CQE, entry.to_vec()).on(qp.connection.conn);
        cqs.table.push(queue.cq, entry, solicited || result != result::OK);
    }

    pub fn count(&self) -> usize {
        self.table.len()
    }

    pub fn owed(&self) -> impl Iterator<Item = String> {
        self.unanswered.iter().cloned()
    }

    pub fn list(&self, ledger: &mut Ledger) {
        for (id, qp) in &self.table {
            ledger.add(Resource::Qp(*id), made_by(QP_CREATE, qp.made));
        }
    }
}

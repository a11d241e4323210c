//! Queue 0: takes the driver's verbs, hands each to its handler, and answers.

use super::abi::verbs::{self, Init, OpenReply, QueryReply, Rnic, SetConfig};
use super::abi::window::{INDEX, REQUEST_CONTROL, REQUEST_SLOTS, SLOT_SIZE, SLOTS};
use super::abi::{CqId, Header, Index, limits, points, result, turn_context};
use super::completions::Follower;
use super::outbox::{Outbox, REQUESTS, Ticket};
use super::ring::write_word;
use super::{Amso, FUNCTION, Firmware};
use crate::refusal::{Checked, Refusal, parse};
use firmware::gate::{Lane, Raw};
use firmware::layout::Layout;
use firmware::{ConnId, Env, QpId};
use std::collections::BTreeSet;
use std::net::Ipv4Addr;

/// The card's only RNIC.
const RNIC_HANDLE: u32 = 1;
/// Verbs taken from the ring that may wait at the gate.
const MAX_WAITING: usize = 1024;

#[derive(Default)]
pub struct Commands {
    lane: Lane<Raw>,
    producer: u16,
    consumer: u16,
    /// Where the driver reads `consumer`, from `INIT` until `TERM`.
    word: Option<u64>,
    open: bool,
    pub addresses: BTreeSet<Ipv4Addr>,
}

impl Commands {
    pub fn owed(&self) -> impl Iterator<Item = String> {
        let waiting = self.lane.iter().take(SLOTS.into());
        waiting.map(|verb| format!("{}: a fault holds it, or one before it", verb.point))
    }
}

/// What a verb comes to.
#[derive(Default)]
pub struct Answer {
    pub body: Vec<u8>,
    pub result: u8,
    /// The driver must have consumed this event first.
    pub after: Ticket,
    /// It waits behind what the gate holds of these CQs.
    pub behind: Vec<CqId>,
    /// Completions of this QP that still wait for room then are dropped.
    pub ends: Option<QpId>,
    /// It waits until this QP has closed, and the driver has taken that event.
    pub awaits_close: Option<QpId>,
}

impl Answer {
    pub fn with(body: impl Layout) -> Answer {
        Answer { body: body.to_vec(), ..Answer::default() }
    }

    pub fn result(result: u8) -> Answer {
        Answer { result, ..Answer::default() }
    }
}

/// A verb that the driver should not have sent, and the result that it gets.
pub struct Failure(pub u8, pub Refusal);

pub type Outcome<T = Answer> = Result<T, Failure>;

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Failure {
        Failure(result::INVALID_MODIFIER, refusal)
    }
}

pub trait OrResult<T> {
    fn or_result(self, result: u8) -> Outcome<T>;
}

impl<T> OrResult<T> for Checked<T> {
    fn or_result(self, result: u8) -> Outcome<T> {
        self.map_err(|refusal| Failure(result, refusal))
    }
}

fn slot(index: u16) -> u64 {
    REQUEST_SLOTS + u64::from(index) * SLOT_SIZE as u64
}

impl Amso {
    /// The queue has no doorbell: the card watches its producer index.
    ///
    /// The driver waits for neither `INIT` nor `TERM`, and has freed its memory right after the
    /// latter. So the card stops here and now, whatever a fault does with the message.
    pub(super) fn producer_written(&mut self, env: &mut Env) {
        let producer = self.ram.get::<Index>(REQUEST_CONTROL + INDEX).value;
        if producer >= SLOTS {
            let why = format_args!("the producer index is {producer}, with {SLOTS} slots");
            return Refusal::overrun(why).report("request queue", env.gate);
        }
        let newest = self.ram.copy(slot((producer + SLOTS - 1) % SLOTS), SLOT_SIZE);
        match Header::parse(&newest).map(|header| header.id) {
            Some(verbs::INIT) if producer == 1 => {
                if self.commands.word.is_some() {
                    self.stop(env);
                }
                (self.commands.consumer, self.commands.producer) = (0, producer);
            }
            Some(verbs::TERM) if producer != self.commands.consumer => {
                let up_to_date = (self.commands.consumer + 1) % SLOTS == producer;
                if up_to_date && self.commands.lane.is_empty() {
                    self.report_leaks(env);
                }
                self.stop(env);
                self.ram.put(REQUEST_CONTROL + INDEX, Index { value: 0 });
                self.commands.lane.push(Raw::new(points::of_verb(verbs::TERM), newest));
            }
            _ => self.commands.producer = producer,
        }
    }

    pub(super) fn serve_commands(&mut self, env: &mut Env) {
        let before = self.commands.consumer;
        while self.commands.consumer != self.commands.producer
            && self.commands.lane.len() < MAX_WAITING
        {
            let mut bytes = self.ram.copy(slot(self.commands.consumer), SLOT_SIZE);
            turn_context(&mut bytes);
            let id = Header::parse(&bytes).map_or(0, |header| header.id);
            let conn = self.conn_named_by(id, &bytes);
            self.commands.lane.push(Raw::new(points::of_verb(id), bytes).on(conn));
            self.commands.consumer = (self.commands.consumer + 1) % SLOTS;
            // The card cannot tell whether a sender sleeps on a full ring, since its writes are posted.
            if self.commands.consumer.is_multiple_of(SLOTS / 2) {
                self.outbox.hint(REQUESTS);
            }
        }
        let taken = self.commands.consumer != before;
        if let Some(word) = self.commands.word.filter(|_| taken) {
            write_word(word, self.commands.consumer, env);
        }
        while self.outbox.has_room()
            && let Some(verb) = self.commands.lane.pop(env.gate)
        {
            self.execute(verb, env);
            self.translate_events(env);
            self.has_work |= self.commands.consumer != self.commands.producer;
        }
    }

    fn conn_named_by(&self, id: u8, bytes: &[u8]) -> Option<ConnId> {
        let qp = match id {
            verbs::CR_ACCEPT => return Some(verbs::Accept::parse(bytes)?.ep_handle),
            verbs::CR_REJECT => return Some(verbs::Reject::parse(bytes)?.ep_handle),
            verbs::QP_MODIFY => verbs::QpModify::parse(bytes)?.qp_handle,
            verbs::QP_DESTROY => verbs::QpDestroy::parse(bytes)?.qp_handle,
            _ => return None,
        };
        self.qps.get(&qp)?.connection.conn
    }

    fn execute(&mut self, verb: Raw, env: &mut Env) {
        let Some(Header { id, context, .. }) = Header::parse(&verb.bytes) else { return };
        let answer = self.dispatch(id, &verb.bytes, env).unwrap_or_else(|Failure(result, why)| {
            why.report(verb.point, env.gate);
            Answer::result(result)
        });
        // The driver takes a failed `QP_CREATE`'s result for a pointer. Silence makes it time out.
        let fatal = id == verbs::QP_CREATE && answer.result != result::OK;
        let wanted = context != 0 && !fatal && self.commands.word.is_some();
        let Answer { mut body, result, after, behind, ends, awaits_close } = answer;
        let reply = points::of_reply(id).filter(|_| wanted).map(|point| {
            body.resize(body.len().max(Header::SIZE), 0);
            Header { id, result, context }.store(&mut body);
            Raw::new(point, body).on(verb.conn)
        });
        match awaits_close {
            Some(qp) => self.qps[&qp].connection.held_replies.extend(reply),
            None => self.follow(Follower { behind, ends, reply, after }),
        }
    }

    fn dispatch(&mut self, id: u8, bytes: &[u8], env: &mut Env) -> Outcome {
        match id {
            verbs::INIT => self.init(&parse(bytes)?, env),
            verbs::TERM => Ok(Answer::default()),
            _ if self.commands.word.is_none() => {
                Err(Refusal::wrong_state("the card has had no `init`").into())
            }
            verbs::RNIC_OPEN => self.open(),
            verbs::RNIC_QUERY => self.query(&parse(bytes)?),
            verbs::RNIC_SETCONFIG => self.configure(&parse(bytes)?),
            verbs::RNIC_CLOSE => self.close(&parse(bytes)?),
            verbs::CQ_CREATE => self.create_cq(&parse(bytes)?, env),
            verbs::CQ_DESTROY => self.destroy_cq(&parse(bytes)?, env),
            verbs::QP_CREATE => self.create_qp(&parse(bytes)?, env),
            verbs::QP_MODIFY => self.modify_qp(&parse(bytes)?, env),
            verbs::QP_DESTROY => self.destroy_qp(&parse(bytes)?, env),
            verbs::QP_CONNECT => self.connect(bytes, env),
            verbs::NSMR_REGISTER => self.register(bytes),
            verbs::NSMR_PBL => self.add_pages(bytes),
            verbs::STAG_DEALLOC => self.deregister(&parse(bytes)?),
            verbs::EP_LISTEN_CREATE => self.listen(&parse(bytes)?),
            verbs::EP_LISTEN_DESTROY => self.unlisten(&parse(bytes)?, env),
            verbs::CR_ACCEPT => self.accept(bytes, env),
            verbs::CR_REJECT => self.reject(&parse(bytes)?, env),
            _ => Err(Refusal::bad(format_args!("`id` is {id}, and the card has no such verb")))
                .or_result(result::NOT_IMPLEMENTED),
        }
    }

    pub(super) fn check_rnic(&self, handle: u32) -> Outcome<()> {
        if self.commands.open && handle == RNIC_HANDLE {
            return Ok(());
        }
        Err(Failure(result::INVALID_RNIC, Refusal::stale(format_args!("RNIC {handle}"))))
    }

    fn init(&mut self, init: &Init, env: &mut Env) -> Outcome {
        if self.commands.word.is_some() {
            return Err(Refusal::wrong_state("the card is running, and this is not slot 0").into());
        }
        self.outbox = Outbox::new(init, env);
        self.commands.word = Some(init.q0_host_shared);
        write_word(init.q0_host_shared, self.commands.consumer, env);
        Ok(Answer::default())
    }

    fn open(&mut self) -> Outcome {
        if std::mem::replace(&mut self.commands.open, true) {
            return Err(Failure(result::IN_USE, Refusal::wrong_state("the RNIC is open already")));
        }
        Ok(Answer::with(OpenReply { result: result::OK, rnic_handle: RNIC_HANDLE }))
    }

    fn close(&mut self, request: &Rnic) -> Outcome {
        self.check_rnic(request.rnic_handle)?;
        self.commands.open = false;
        Ok(Answer::default())
    }

    fn query(&self, request: &Rnic) -> Outcome {
        self.check_rnic(request.rnic_handle)?;
        Ok(Answer::with(QueryReply {
            vendor_id: FUNCTION.vendor.into(),
            part_number: FUNCTION.device.into(),
            hw_version: 1,
            fw_ver_major: if self.firmware == Firmware::Fixed { 2 } else { 1 },
            max_qps: limits::QPS,
            max_qp_depth: limits::QUEUE_DEPTH,
            max_cqs: limits::CQS,
            max_cq_depth: limits::CQ_DEPTH,
            max_mrs: limits::REGIONS,
            max_pds: limits::PDS,
            max_global_ird: limits::READS * limits::QPS as u32,
            max_qp_ird: limits::READS,
            max_qp_ord: limits::READS,
            ..Layout::zero()
        }))
    }

    fn configure(&mut self, request: &SetConfig) -> Outcome {
        self.check_rnic(request.rnic_handle)?;
        let engine = &mut self.cm.engine;
        match request.option {
            verbs::ADD_ADDRESS if engine.add_address(request.ip_addr, request.netmask).is_ok() => {
                self.commands.addresses.insert(request.ip_addr);
            }
            verbs::ADD_ADDRESS => return Ok(Answer::result(result::INSUFFICIENT_RESOURCES)),
            verbs::REMOVE_ADDRESS => {
                engine.remove_address(request.ip_addr);
                self.commands.addresses.remove(&request.ip_addr);
            }
            option => {
                let why = format_args!("`option` is {option}, and the card has only addresses");
                return Err(Failure(result::NOT_IMPLEMENTED, Refusal::bad(why)));
            }
        }
        Ok(Answer::default())
    }
}

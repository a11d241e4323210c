//! The move to RTS, with which the card takes over the connection that the driver has made.

use super::qp::{Connection, Qp};
use super::wqe::{self, Ticket};
use crate::abi::control::{QpContext, state};
use crate::abi::events::tcp;
use crate::abi::formats::CONTEXT;
use crate::abi::work::{FirstWqe, MAX_STARTUP, op};
use crate::abi::{Generation, IEQ, address};
use card::{
    Adoption, Checked, Engine, EngineError, Env, Flow, Frame, Hop, Layout, Mac, Owner, Pd,
    RdmaOptions, Refusal, SendRequest, Sge, Tcb, Transport, Verbs, Work, parse, within,
};

/// The context has only a class of IRD, so the card allows the greatest that fits each.
const IRDS: [u32; 5] = [2, 8, 32, 64, 128];
/// The driver asks for ECN in these bits of the type of service, and this TCP has none.
const ECN: u8 = 0x03;

/// The driver's own request, in slot 0 of the send queue.
enum First {
    /// A responder's MPA reply.
    Reply { bytes: Vec<u8>, wait: bool },
    /// An initiator's ready-to-receive message.
    Rtr(Work),
}

pub fn ird(context: &QpContext) -> Checked<u32> {
    Ok(IRDS[within("ird_class", context.ird_class, 0..=IRDS.len() - 1)?])
}

pub fn owner(context: &QpContext) -> Owner {
    Owner::new(Pd(context.pd_high << 16 | context.pd.0), context.privileged)
}

pub fn flow(context: &QpContext) -> Flow {
    let local = address(context.ipv4, context.local_high, context.local_low);
    let remote = address(context.ipv4, context.remote_high, context.remote_low);
    Flow { local: (local, context.local_port).into(), remote: (remote, context.remote_port).into() }
}

/// Refuses a `context`, which has these `bytes`, if it contradicts itself or its format.
pub fn check(context: &QpContext, bytes: &[u8]) -> Checked {
    CONTEXT[0].check(bytes)?;
    // The driver hands over only once its peer has acknowledged all.
    let next = context.send_next;
    within("send_max", context.send_max, next..=next)?;
    within("send_unacknowledged", context.send_unacknowledged, next..=next)?;
    within("ieq", context.ieq.0, IEQ.0..=IEQ.0)?;
    within("may_register", context.may_register, context.privileged..=context.privileged).map(drop)
}

fn tcb(context: &QpContext, largest_mss: u16) -> Tcb {
    Tcb {
        send_next: context.send_next,
        receive_next: context.receive_next,
        mss: context.mss.min(largest_mss),
        send_window: context.send_window,
        receive_window: context.receive_window,
        send_scale: context.send_scale,
        receive_scale: context.receive_scale,
        tos: context.tos & !ECN,
    }
}

fn options(generation: Generation, context: &QpContext, first: &First) -> Checked<RdmaOptions> {
    // The ready-to-receive Read goes out whatever ORD was agreed.
    let least_ord = matches!(first, First::Rtr(Work::Read { .. })).into();
    Ok(RdmaOptions {
        crc: true,
        send_markers: context.send_markers,
        receive_markers: context.receive_markers,
        ord: context.ord.max(least_ord),
        ird: ird(context)?,
        rtr: None,
        await_first_fpdu: matches!(first, First::Reply { wait: true, .. }),
        immediate: generation == Generation::Second,
        driver_joins: true,
    })
}

impl Qp {
    /// `None` if the slot makes no sense, which a program can bring about: the ring is its memory.
    fn first(&mut self, owner: Owner, verbs: &Verbs, env: &mut Env) -> Option<First> {
        let (wqe, request) = self.sq.fetch(env)?;
        let FirstWqe { stream, wait } = parse(&request.raw.bytes).ok()?;
        if !stream {
            return wqe::transfer(&wqe, &request.raw.bytes).map(First::Rtr);
        }
        let reply = Sge { stag: wqe.stag, offset: wqe.address, len: wqe.length.min(MAX_STARTUP) };
        Some(First::Reply { bytes: verbs.read_local(owner, reply, env).ok()?, wait })
    }

    /// Reads the next two slots: a fence, and the request for an event once the connection carries FPDUs.
    fn asks_for_event(&mut self, env: &mut Env) -> bool {
        let mut next_is = |opcode| self.sq.fetch(env).is_some_and(|(wqe, _)| wqe.opcode == opcode);
        next_is(op::NOP) && next_is(op::ESTABLISH)
    }

    /// Takes over the connection of `context`, whose next hop is `mac`. Says whether it could.
    pub fn hand_over(
        &mut self,
        context: &QpContext,
        mac: Mac,
        engine: &mut Engine,
        env: &mut Env,
    ) -> Checked<bool> {
        let owner = owner(context);
        let Some(first) = self.first(owner, engine.verbs(), env) else { return Ok(false) };
        let wants_event = self.sq.generation == Generation::Second;
        if wants_event && !self.asks_for_event(env) {
            return Ok(false);
        }
        let (flow, vlan) = (flow(context), context.has_vlan.then_some(context.vlan));
        let adoption = Adoption {
            flow,
            hop: Hop { mac, vlan },
            tcb: tcb(context, flow.mss(Frame::MAX_MTU)),
            is_initiator: matches!(first, First::Rtr(_)),
        };
        engine.verbs().set_owner(self.id, owner);
        let id = match engine.adopt(
            adoption,
            self.id,
            &options(self.sq.generation, context, &first)?,
            env,
        ) {
            Ok(id) => id,
            Err(EngineError::Qp) => return Err(Refusal::wrong_state("the QP has a connection")),
            // The driver has given up on an earlier connection with these ports, which the card still has.
            Err(_) => return Ok(false),
        };
        match first {
            First::Reply { bytes, .. } => engine.send_startup(id, bytes),
            First::Rtr(work) => {
                let ticket = Ticket { is_hidden: true, ..Ticket::zero() };
                engine.post_send(self.id, SendRequest::signalled(ticket.to_id(), work));
            }
        }
        if wants_event {
            let ticket = Ticket { is_hidden: true, opcode: op::ESTABLISH, ..Ticket::zero() };
            let request = SendRequest::signalled(ticket.to_id(), Work::Nop);
            engine.post_send(self.id, SendRequest { local_fence: true, ..request });
        }
        let QpContext { arp_index, may_bind, receive_next: first_received, .. } = *context;
        self.connection = Some(Connection {
            id,
            flow,
            arp_index,
            vlan,
            q2: context.q2 << 8,
            first_received,
            may_bind,
        });
        self.state = state::RTS;
        self.tcp = tcp::ESTABLISHED;
        Ok(true)
    }
}

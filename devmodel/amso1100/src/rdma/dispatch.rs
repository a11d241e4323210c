//! Hands each verb to the part that serves it, and sends its reply.

use super::Rdma;
use crate::abi::formats::FORMATS;
use crate::abi::verbs::{self, Accept, Connect, Init, QpModify};
use crate::abi::{Header, points, result};
use crate::answer::{Answer, Failure, Outcome};
use crate::completions::Reply;
use crate::outbox::Outbox;
use crate::ram::Ram;
use card::{Env, Follower, Format, Layout, QpId, Raw, Refusal, Transport, parse};
use std::net::SocketAddrV4;

/// The RNIC that a verb names, if it names one.
fn rnic_named_by(verb: &Raw) -> Option<u32> {
    let name = verbs::Rnic::rnic_handle.name();
    let field = verb.point.fields.iter().find(|field| field.name() == name)?;
    Some(field.get(&verb.bytes)? as u32)
}

impl Rdma {
    pub(super) fn execute(&mut self, verb: Raw, ram: &mut Ram, env: &mut Env) {
        let Some(Header { id, context, .. }) = Header::parse(&verb.bytes) else { return };
        Format::enforce(FORMATS, &verb, env);
        let answer = match self.dispatch(id, &verb, ram, env) {
            Ok(answer) => answer,
            Err(Failure(result, why)) => {
                why.report(verb.point, env);
                // The driver takes a failed `QP_CREATE`'s result for a pointer. Silence makes it time out.
                Answer { result, withheld: id == verbs::QP_CREATE, ..Answer::default() }
            }
        };
        let Answer { mut body, result, withheld, after, behind, ends, awaits_close } = answer;
        // No fault is the cause of that time-out.
        if withheld {
            self.commands.waits.end();
        }
        let mut raw = None;
        if let Some(point) = points::of_reply(id)
            && context != 0
            && !withheld
            && self.commands.is_running()
        {
            body.resize(body.len().max(Header::SIZE), 0);
            Header { id, result, context }.store(&mut body);
            raw = Some(Raw::new(point, body).on(verb.conn));
        }
        if let Some(qp) = awaits_close.and_then(|id| self.qps.get_mut(id)) {
            qp.connection.held_replies.extend(raw);
        } else {
            let follower = Follower { behind, ends, message: Reply { raw, after } };
            self.cqs.follow(follower, &mut self.outbox);
        }
    }

    fn dispatch(&mut self, id: u8, verb: &Raw, ram: &mut Ram, env: &mut Env) -> Outcome {
        let bytes = &verb.bytes;
        let refused = verb.refused.map(|result| result as u8);
        match id {
            verbs::INIT => return self.init(&parse(bytes)?, env),
            verbs::TERM => return Ok(Answer::default()),
            _ if !self.commands.is_running() => {
                return Err(Refusal::wrong_state("the card has had no `init`").into());
            }
            verbs::QP_CONNECT => return self.connect(bytes, refused, env),
            _ => {}
        }
        if let Some(handle) = rnic_named_by(verb) {
            self.rnic.check(handle)?;
        }
        if id == verbs::CR_ACCEPT {
            return self.accept(bytes, refused, env);
        }
        if let Some(result) = refused {
            return Ok(Answer::result(result));
        }
        let Rdma { cm, numbers, rnic, memory, listeners, qps, cqs, outbox, .. } = self;
        match id {
            verbs::RNIC_OPEN => rnic.open(),
            verbs::RNIC_QUERY => Ok(rnic.query()),
            verbs::RNIC_SETCONFIG => rnic.configure(&parse(bytes)?, &mut cm.engine),
            verbs::RNIC_CLOSE => Ok(rnic.close()),
            verbs::CQ_CREATE => cqs.create(&parse(bytes)?, ram, numbers, env),
            verbs::CQ_DESTROY => cqs.destroy(parse::<verbs::CqDestroy>(bytes)?.cq_handle, env),
            verbs::QP_CREATE => qps.create(&parse(bytes)?, cqs, ram, numbers, &mut cm.engine, env),
            verbs::QP_MODIFY => {
                let request: QpModify = parse(bytes)?;
                qps.connection(request.qp_handle)?.modify(&request, cm, outbox, env)
            }
            verbs::QP_DESTROY => {
                self.destroy_qp(parse::<verbs::QpDestroy>(bytes)?.qp_handle, ram, env)
            }
            verbs::NSMR_REGISTER => memory.register(bytes, &mut cm.engine.verbs().regions, env.now),
            verbs::NSMR_PBL => memory.add_pages(bytes, &mut cm.engine.verbs().regions),
            verbs::STAG_DEALLOC => {
                memory.deregister(&parse(bytes)?, &mut cm.engine.verbs().regions)
            }
            verbs::EP_LISTEN_CREATE => Ok(listeners.listen(&parse(bytes)?, numbers, cm, env.now)),
            verbs::EP_LISTEN_DESTROY => listeners.unlisten(&parse(bytes)?, numbers, cm, env),
            verbs::CR_REJECT => listeners.reject(&parse(bytes)?, cm, env),
            _ => {
                let why = format_args!("`id` is {id}, and the card has no such verb");
                Err(Failure(result::NOT_IMPLEMENTED, Refusal::bad(why)))
            }
        }
    }

    fn init(&mut self, init: &Init, env: &mut Env) -> Outcome {
        if self.commands.is_running() {
            return Err(Refusal::wrong_state("the card is running, and this is not slot 0").into());
        }
        self.outbox = Outbox::new(init, env);
        self.commands.start(init.q0_host_shared, env);
        Ok(Answer::default())
    }

    fn destroy_qp(&mut self, id: QpId, ram: &mut Ram, env: &mut Env) -> Outcome {
        let answer = self.qps.end_connection(id, &mut self.cm, &mut self.outbox, env)?;
        let behind = self.qps.free(id, &mut self.cqs, ram, &mut self.numbers, &mut self.cm.engine);
        Ok(Answer { behind, ends: Some(id), ..answer })
    }

    /// A connect has no reply, so that whatever is wrong with it goes into its event.
    fn connect(&mut self, bytes: &[u8], mut refused: Option<u8>, env: &mut Env) -> Outcome {
        let request: Connect = parse(bytes)?;
        if !self.qps.has_room_to_connect() {
            refused.get_or_insert(result::NO_BUFS);
        }
        let connection = self.qps.connection(request.qp_handle)?;
        let checked = self
            .rnic
            .check(request.rnic_handle)
            .and_then(|()| connection.params(&bytes[Connect::SIZE..], request.private_data_length));
        let params = checked.inspect_err(|Failure(result, _)| {
            connection.connect_failed(*result, &mut self.outbox)
        })?;
        if let Some(result) = refused {
            connection.connect_failed(result, &mut self.outbox);
        } else {
            let remote = SocketAddrV4::new(request.remote_addr, request.remote_port);
            connection.connect(remote, params, &mut self.cm, env);
        }
        Ok(Answer::default())
    }

    /// No reject follows a failed accept, so the card rejects the peer itself.
    fn accept(&mut self, bytes: &[u8], mut refused: Option<u8>, env: &mut Env) -> Outcome {
        let request: Accept = parse(bytes)?;
        let conn = request.ep_handle;
        self.listeners.take_request(conn)?;
        if !self.qps.has_room_to_connect() {
            refused.get_or_insert(result::INSUFFICIENT_RESOURCES);
        }
        let checked = self.qps.connection(request.qp_handle).and_then(|connection| {
            let params = connection.params(&bytes[Accept::SIZE..], request.private_data_length)?;
            Ok((connection, params))
        });
        let (connection, params) =
            checked.inspect_err(|_| self.cm.reject(conn, Vec::new(), env))?;
        if let Some(result) = refused {
            self.cm.reject(conn, Vec::new(), env);
            return Ok(Answer::result(result));
        }
        Ok(connection.accept(conn, &params, &mut self.cm, &self.outbox, env))
    }
}

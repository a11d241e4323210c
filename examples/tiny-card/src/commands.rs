//! Carries out the driver's commands. One that breaks the datasheet gets a [`Refusal`], and never a panic.

use crate::abi::{self, Connection, Header, Reply, kind, op, result};
use crate::rnic::{QpState, Resource, Rnic};
use card::{
    Checked, CmParams, Env, Exchange, Flow, Format, Hop, Layout, Origin, Owner, Pages, Payload,
    QpId, Raw, RecvRequest, Refusal, Region, Rights, SendRequest, Sge, Transport, Work, parse,
    within,
};

/// Of QPs, regions and listeners together.
const MAX_RESOURCES: usize = 4096;
/// Of one queue.
const MAX_REQUESTS: usize = 1024;
const MAX_REGION: u32 = 1 << 26;

/// The bytes of a reply that says no more than its result.
fn plain(result: u8) -> Vec<u8> {
    Reply { result }.to_vec()
}

/// What a connect, an accept or a reject tells the peer.
fn params(command: &[u8]) -> Checked<CmParams> {
    let Connection { ord, ird, .. } = parse(command)?;
    let data = &command[Connection::SIZE..];
    within("the private data's length", data.len(), 0..=abi::MAX_PRIVATE_DATA)?;
    let reads = 0..=abi::MAX_READS;
    Ok(CmParams {
        ord: within("ord", ord, reads.clone())?,
        ird: within("ird", ird, reads)?,
        private_data: data.to_vec(),
    })
}

impl Rnic {
    /// Carries out a command. Its reply follows all events that it has caused.
    pub fn serve(&mut self, command: &Raw, env: &mut Env) {
        Format::enforce(abi::FORMATS, command, env);
        let reply = match command.refused {
            Some(code) => plain(code as u8),
            None => self.carry_out(command, env).unwrap_or_else(|refusal| {
                refusal.report(command.point, env);
                plain(result::INVALID)
            }),
        };
        self.translate_events(env);
        if let Some(exchange) = Exchange::find(abi::EXCHANGES, command.point.opcode) {
            let header = Header::parse(&command.bytes).unwrap_or_else(Header::zero);
            self.send(&exchange.reply, header, reply, command.conn);
        }
    }

    /// Gives the bytes of the reply.
    fn carry_out(&mut self, command: &Raw, env: &mut Env) -> Checked<Vec<u8>> {
        let (bytes, origin) = (&command.bytes[..], Origin { point: command.point, time: env.now });
        match command.point.opcode as u8 {
            op::GET_ADDRESS => {
                return Ok(abi::Address { result: result::OK, mac: self.cm.engine.mac() }.to_vec());
            }
            op::CREATE_QP | op::REGISTER | op::LISTEN
                if self.ledger.iter().len() >= MAX_RESOURCES =>
            {
                return Ok(plain(result::NO_ROOM));
            }
            op::CREATE_QP => {
                let abi::NewQp { qp, pd } = parse(bytes)?;
                self.enter(Resource::Qp(qp), origin)?;
                self.qps.insert(qp, QpState::Idle);
                self.cm.engine.verbs().create_qp(qp, Owner::new(pd, false), None);
            }
            op::DESTROY_QP => {
                let abi::Qp { qp } = parse(bytes)?;
                if let QpState::Connecting | QpState::Connected = self.state_of(qp)? {
                    return Err(Refusal::wrong_state(format_args!("QP {qp} has a connection")));
                }
                self.strike(Resource::Qp(qp))?;
                self.qps.swap_remove(&qp);
                self.cm.engine.destroy_qp(qp);
            }
            op::REGISTER => self.register(parse(bytes)?, origin, env)?,
            op::DEREGISTER => {
                let abi::Region { stag } = parse(bytes)?;
                self.strike(Resource::Region(stag))?;
                self.cm.engine.verbs().regions.remove(stag.index());
            }
            op::LISTEN => {
                let Connection { listener, own_address, own_port, .. } = parse(bytes)?;
                self.enter(Resource::Listener(listener), origin)?;
                if self.cm.listen(listener, (own_address, own_port).into()).is_err() {
                    self.strike(Resource::Listener(listener))?;
                    return Ok(plain(result::REFUSED));
                }
            }
            op::UNLISTEN => {
                let Connection { listener, .. } = parse(bytes)?;
                self.strike(Resource::Listener(listener))?;
                self.cm.unlisten(listener);
            }
            op::CONNECT | op::ACCEPT => return self.connect(command, env).map(plain),
            op::REJECT => {
                let Connection { request, .. } = parse(bytes)?;
                self.cm.reject(request, params(bytes)?.private_data, env);
            }
            op::DISCONNECT => {
                let abi::Qp { qp } = parse(bytes)?;
                self.state_of(qp)?;
                self.cm.disconnect(qp, env);
            }
            op::ABORT => self.abort(parse::<abi::Qp>(bytes)?.qp, env)?,
            op::POST => self.post(bytes)?,
            opcode => return Err(Refusal::bad(format_args!("there is no command {opcode}"))),
        }
        Ok(plain(result::OK))
    }

    fn enter(&mut self, resource: Resource, origin: Origin) -> Checked {
        if self.ledger.contains(&resource) {
            return Err(Refusal::wrong_state(format_args!("{resource} exists already")));
        }
        self.ledger.add(resource, origin);
        Ok(())
    }

    fn strike(&mut self, resource: Resource) -> Checked {
        if self.ledger.remove(resource) { Ok(()) } else { Err(Refusal::stale(resource)) }
    }

    fn register(&mut self, new: abi::NewRegion, origin: Origin, env: &mut Env) -> Checked {
        let abi::NewRegion {
            stag, pd, base, offset, local_write, remote_read, remote_write, ..
        } = new;
        let len = u64::from(within("size", new.size, 1..=MAX_REGION)?);
        let mut list = vec![0; 8 * (offset + len).div_ceil(abi::PAGE) as usize];
        Refusal::unless_read(new.pages, &mut list, "a region's pages", env)?;
        if stag.index() == 0 || self.cm.engine.verbs().regions.has_index(stag.index()) {
            return Err(Refusal::wrong_state(format_args!(
                "the index of STag {:#x} is taken",
                stag.0
            )));
        }
        self.enter(Resource::Region(stag), origin)?;
        self.cm.engine.verbs().regions.insert(Region {
            stag,
            pd,
            valid: true,
            reusable: false,
            rights: Rights { local_write, remote_read, remote_write, ..Rights::default() },
            base,
            len,
            first_byte: offset,
            page_shift: abi::PAGE.ilog2(),
            pages: Pages::Own(list.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect()),
        });
        Ok(())
    }

    /// A connect or an accept. A program can ask for either at any time, so a QP that is not idle is no violation.
    fn connect(&mut self, command: &Raw, env: &mut Env) -> Checked<u8> {
        let (asked, params): (Connection, _) = (parse(&command.bytes)?, params(&command.bytes)?);
        let qp = asked.qp;
        if self.state_of(qp)? != QpState::Idle {
            return Ok(result::INVALID);
        }
        if command.point.opcode == u16::from(op::CONNECT) {
            let flow = Flow {
                local: (asked.own_address, asked.own_port).into(),
                remote: (asked.peer_address, asked.peer_port).into(),
            };
            self.qps[&qp] = QpState::Connecting;
            self.cm.connect_by(qp, flow, Hop { mac: asked.next_hop, vlan: None }, params, env);
        } else if self.cm.accept(asked.request, qp, &params, env).is_ok() {
            self.connected(qp, result::OK, &[], Some(asked.request));
        } else {
            return Ok(result::RESET);
        }
        Ok(result::OK)
    }

    fn abort(&mut self, qp: QpId, env: &mut Env) -> Checked {
        self.state_of(qp)?;
        let conn = self.cm.conn_of(qp);
        self.cm.abort(qp, env);
        self.translate_events(env);
        self.closed(qp, result::RESET, conn);
        Ok(())
    }

    fn post(&mut self, bytes: &[u8]) -> Checked {
        let abi::Work {
            qp,
            kind,
            id,
            signalled,
            solicited,
            fence,
            remote_stag: stag,
            remote_address: offset,
            ..
        } = parse(bytes)?;
        let list = bytes[abi::Work::SIZE..].chunks(abi::Sge::SIZE).map(parse::<abi::Sge>);
        let sges =
            list.map(|sge| sge.map(|it| Sge { stag: it.stag, offset: it.address, len: it.size }));
        let sges = sges.collect::<Checked<Vec<_>>>()?;
        within(
            "the number of SGEs",
            sges.len(),
            0..=if kind == kind::READ { 1 } else { abi::MAX_SGES },
        )?;

        let (state, verbs) = (self.state_of(qp)?, self.cm.engine.verbs());
        let depth =
            if kind == kind::RECEIVE { verbs.receive_depth(qp) } else { verbs.send_depth(qp) };
        if depth >= MAX_REQUESTS {
            return Err(Refusal::overrun(format_args!("that queue of QP {qp} is full")));
        }
        let request =
            |work| SendRequest { id, work, signalled, read_fence: fence, local_fence: false };
        match within("kind", kind, kind::RECEIVE..=kind::READ)? {
            kind::RECEIVE => verbs.post_recv(qp, RecvRequest { id, sges }),
            kind::SEND => {
                let work =
                    Work::Send { payload: Payload::Gather(sges), solicited, invalidate: None };
                self.cm.engine.post_send(qp, request(work));
            }
            kind::WRITE => self.cm.engine.post_send(
                qp,
                request(Work::Write { payload: Payload::Gather(sges), stag, offset }),
            ),
            _ => {
                let sink = sges.first().copied().unwrap_or_default();
                self.cm
                    .engine
                    .post_send(qp, request(Work::Read { sink, stag, offset, invalidate: false }));
            }
        }
        if state == QpState::Closed {
            self.cm.flush(qp);
        }
        Ok(())
    }
}

//! Carries out control commands, each by handing it to its part.

use super::Rdma;
use super::abi::control::{self, Qhash, error, op};
use super::abi::{CqId, Generation, address, second};
use super::control::{Command, Outcome};
use super::ledger::Resource;
use crate::abi::formats;
use card::{Checked, Env, Flow, Format, Layout, ListenerId, Origin, QpId, Refusal, parse, within};

/// Steering entries are refused once the driver has made so many things.
const MAX_RESOURCES: usize = 1 << 21;

const DONE: Outcome = Outcome::Done(0);

/// The QP that a command names, if it is one that does.
pub fn qp_of(opcode: u8, command: &[u8]) -> Option<QpId> {
    match opcode {
        op::MODIFY_QP | op::DESTROY_QP => Some(control::Qp::parse(command)?.qp),
        op::FLUSH_WQES => Some(control::Flush::parse(command)?.qp),
        op::SUSPEND_QP | op::RESUME_QP => Some(control::Suspend::parse(command)?.qp),
        _ => None,
    }
}

/// The version of the firmware, as generation 2 reports it.
const FEATURES: second::Features =
    second::Features { major: 1, minor: 71, count: 2, second_kind: 1 };

fn unknown(opcode: u8) -> Refusal {
    Refusal::bad(format_args!("the card has no command {opcode:#x}"))
}

/// Refuses a command whose buffer has no room for an `L`.
fn check_buffer<L: Layout>(command: &[u8]) -> Checked {
    within("size", parse::<control::BufferSize>(command)?.size, L::SIZE..=u32::MAX as usize)
        .map(drop)
}

fn parse_cq(generation: Generation, command: &[u8]) -> Checked<control::Cq> {
    let (first, second::Cq { cq, ceq, .. }) = (parse(command)?, parse(command)?);
    Ok(if generation == Generation::First { first } else { control::Cq { cq, ceq, ..first } })
}

fn parse_region(generation: Generation, command: &[u8]) -> Checked<control::Region> {
    let (first, second::Region { pd, .. }) = (parse(command)?, parse(command)?);
    Ok(if generation == Generation::First { first } else { control::Region { pd, ..first } })
}

impl Rdma {
    /// Carries out `command`, and sends its answer on its way.
    pub(super) fn serve(&mut self, command: &Command, env: &mut Env) {
        Format::enforce(formats::FORMATS, &command.raw, env);
        let behind = self.cqs_of(command);
        let outcome = match command.raw.refused {
            Some(code) => Outcome::Failed(code as u32),
            None => self.carry_out(command, env).unwrap_or_else(|refusal| {
                refusal.report(command.raw.point, env);
                Outcome::Failed(error::FAILED)
            }),
        };
        if let Some(reply) = self.cqs.follow(&behind, self.control.reply_to(command, outcome)) {
            self.control.answer(reply);
        }
    }

    /// The CQs whose completions the answer must not overtake.
    fn cqs_of(&self, command: &Command) -> Vec<CqId> {
        let bytes = &command.raw.bytes;
        match command.opcode {
            op::DESTROY_CQ => Vec::from_iter(control::Cq::parse(bytes).map(|command| command.cq)),
            op::DESTROY_QP | op::FLUSH_WQES => {
                qp_of(command.opcode, bytes).map_or(Vec::new(), |qp| self.qps.cqs_of(qp))
            }
            _ => Vec::new(),
        }
    }

    fn carry_out(&mut self, command: &Command, env: &mut Env) -> Checked<Outcome> {
        let Rdma { capacity, transports, hmc, memory, cqs, aeq, qps, ledger, .. } = self;
        let (bytes, point) = (&command.raw.bytes[..], command.raw.point);
        match command.opcode {
            opcode if !command.is_known() => return Err(unknown(opcode)),
            op::CREATE_QP => {
                let create: control::Qp = parse(bytes)?;
                within("qp", create.qp.0, 1..=capacity.qps - 1)?;
                qps.create(&create, hmc, cqs, transports, env)?;
                ledger.add(Resource::Qp(create.qp), Origin { point, time: env.now });
            }
            op::MODIFY_QP if transports.uses_roce => {
                return qps.modify_roce(&parse(bytes)?, aeq, &mut transports.roce, env);
            }
            op::MODIFY_QP => {
                return qps.modify(&parse(bytes)?, aeq, ledger, &mut transports.engine, env);
            }
            op::FLUSH_WQES => {
                return qps.flush(&parse(bytes)?, cqs, aeq, transports.chosen_mut(), env);
            }
            op::DESTROY_QP => {
                let control::Qp { qp, .. } = parse(bytes)?;
                qps.destroy(qp, transports, env)?;
                ledger.remove(Resource::Qp(qp));
            }
            op::SUSPEND_QP | op::RESUME_QP => qps.suspend(
                parse::<control::Suspend>(bytes)?.qp,
                command.opcode == op::SUSPEND_QP,
                aeq,
            )?,
            op::CREATE_CQ => {
                let create = parse_cq(capacity.generation, bytes)?;
                within("cq", create.cq.0, 0..=capacity.cqs - 1)?;
                cqs.create(capacity.generation, &create, hmc, env)?;
                ledger.add(Resource::Cq(create.cq), Origin { point, time: env.now });
            }
            op::RESIZE_CQ => {
                cqs.resize(capacity.generation, &parse_cq(capacity.generation, bytes)?, hmc, env)?
            }
            op::DESTROY_CQ => {
                let control::Cq { cq, .. } = parse_cq(capacity.generation, bytes)?;
                if let Some(qp) = qps.user_of(cq) {
                    return Err(Refusal::wrong_state(format_args!("QP {qp} still uses CQ {cq}")));
                }
                cqs.destroy(cq)?;
                ledger.remove(Resource::Cq(cq));
            }
            op::ALLOC_STAG | op::REG_MR => {
                let region = parse_region(capacity.generation, bytes)?;
                match command.opcode {
                    op::ALLOC_STAG => {
                        memory.allocate(&region, &mut transports.chosen_mut().verbs().regions)?
                    }
                    _ => memory.register(
                        &region,
                        hmc,
                        &mut transports.chosen_mut().verbs().regions,
                        env,
                    )?,
                }
                ledger.add(Resource::Region(region.stag.index()), Origin { point, time: env.now });
            }
            op::DEALLOC_STAG => {
                let (region, regions) = (
                    parse_region(capacity.generation, bytes)?,
                    &mut transports.chosen_mut().verbs().regions,
                );
                // A program may try this, and the driver does not know which windows are bound.
                if regions.windows.are_bound_to(region.stag.index()) {
                    return Ok(Outcome::Failed(error::FAILED));
                }
                memory.free(&region, regions)?;
                ledger.remove(Resource::Region(region.stag.index()));
            }
            op::MANAGE_QHASH => self.steer(command, env)?,
            op::MANAGE_ARP => {
                let control::Arp { index, valid, mac } = parse(bytes)?;
                within("index", index.into(), 0..=capacity.neighbours - 1)?;
                qps.set_neighbour(index, valid.then_some(mac), transports);
            }
            op::MANAGE_MAC => {
                if let control::LocalMac { free: false, mac } = parse(bytes)? {
                    transports.engine.set_mac(mac);
                }
            }
            op::CREATE_HANDLE => {
                let handle: second::Handle = parse(bytes)?;
                qps.create_handle(handle)?;
                ledger.add(Resource::Handle(handle.handle), Origin { point, time: env.now });
            }
            op::DESTROY_HANDLE => {
                let second::Handle { handle, .. } = parse(bytes)?;
                qps.destroy_handle(handle)?;
                ledger.remove(Resource::Handle(handle));
            }
            op::CREATE_GROUP..=op::DESTROY_GROUP => {
                qps.set_group(command, ledger, &mut transports.roce, env)?
            }
            op::QUERY_FEATURES => {
                check_buffer::<second::Features>(bytes)?;
                env.write(
                    parse::<control::Fpm>(bytes)?.buffer,
                    &FEATURES.to_vec(),
                    "the list of features",
                );
            }
            // Nothing is scheduled, so a node's number will do as its handle.
            op::SCHEDULER_NODE => {
                return Ok(Outcome::Gives(parse::<second::SchedulerNode>(bytes)?.node));
            }
            op::GATHER_STATISTICS => {
                self.gather_statistics(parse::<control::Fpm>(bytes)?.buffer, env)
            }
            op::CREATE_CEQ => cqs.create_ceq(&parse(bytes)?, hmc, env)?,
            op::DESTROY_CEQ => cqs.destroy_ceq(parse::<control::EventQueue>(bytes)?.ceq)?,
            op::CREATE_AEQ => aeq.create(&parse(bytes)?, hmc, env)?,
            op::DESTROY_AEQ => aeq.destroy()?,
            op::QUERY_FPM => hmc.query(parse::<control::Fpm>(bytes)?.buffer, env),
            op::COMMIT_FPM => {
                check_buffer::<control::FpmCommit>(bytes)?;
                hmc.commit(parse::<control::Fpm>(bytes)?.buffer, env)?
            }
            op::UPDATE_SDS => hmc.update_segments(bytes, env)?,
            op::MANAGE_APBVT | op::ALLOCATE_MAC | op::PAGES_ALLOCATED | op::NOP => {}
            opcode => return Err(unknown(opcode)),
        }
        Ok(DONE)
    }

    fn gather_statistics(&self, buffer: u64, env: &mut Env) {
        let (udp_received, udp_sent) = self.transports.roce.packets();
        let counts = second::Statistics {
            udp_received,
            udp_sent,
            received: self.count(|tcp| tcp.received),
            sent: self.count(|tcp| tcp.sent),
            retransmitted: self.count(|tcp| tcp.retransmitted),
        };
        env.write(buffer, &counts.to_vec(), "the buffer for statistics");
    }

    /// Adds or deletes a steering entry. The driver also deletes some that it could not add.
    fn steer(&mut self, command: &Command, env: &mut Env) -> Checked {
        let entry: Qhash = parse(&command.raw.bytes)?;
        let local = (address(entry.ipv4, entry.local_high, entry.local_low), entry.local_port);
        let remote = (address(entry.ipv4, entry.remote_high, entry.remote_low), entry.remote_port);
        let flow = Flow { local: local.into(), remote: remote.into() };
        let kinds = control::QHASH_ESTABLISHED..=control::QHASH_SYN;
        let is_listener = within("type", entry.r#type, kinds)? == control::QHASH_SYN;
        let resource =
            if is_listener { Resource::Listener(flow.local) } else { Resource::steering(flow) };
        if entry.manage == 0 {
            if is_listener {
                self.transports.engine.unlisten(flow.local);
                self.transports.engine.forget_unanswered(flow.local, env);
            } else {
                self.transports.engine.unsteer(flow, env);
            }
            self.ledger.remove(resource);
            return Ok(());
        }
        if self.ledger.iter().len() >= MAX_RESOURCES {
            return Err(Refusal::bad("the card has no more steering entries"));
        }
        self.qps.choose_ilq(entry.qp)?;
        self.transports.engine.set_mac(parse::<control::QhashMac>(&command.raw.bytes)?.mac);
        if is_listener {
            // All entries of a port have one number, so a repeated one changes nothing.
            _ = self.transports.engine.listen(ListenerId(entry.local_port.into()), flow.local);
        } else {
            self.transports.engine.steer(flow);
        }
        self.ledger.add(resource, Origin { point: command.raw.point, time: env.now });
        Ok(())
    }
}

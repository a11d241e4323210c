//! What the driver's commands do to those QPs.

use crate::abi::address;
use crate::abi::control::{self, QpContext, error, op, state};
use crate::abi::events::code;
use crate::abi::formats::ROCE_CONTEXT;
use crate::abi::second::{self, Group, Member, RoceContext};
use crate::aeq::Aeq;
use crate::control::{Command, Outcome};
use crate::ledger::{Ledger, Resource};
use crate::qps::hand_over::{flow, ird, owner};
use crate::qps::qp::RoceQp;
use crate::qps::{Qps, find};
use card::{
    Checked, Env, Hop, Layout, Origin, Path, Receiving, Refusal, Roce, Sending, Transport, parse,
    within,
};

impl Qps {
    /// A QP that the card has halted stays so, whatever a driver asks that has not heard of it yet.
    pub fn modify_roce(
        &mut self,
        command: &control::Qp,
        aeq: &mut Aeq,
        roce: &mut Roce,
        env: &mut Env,
    ) -> Checked<Outcome> {
        let qp = find(&mut self.qps, command.qp)?;
        let mut bytes = [0; QpContext::SIZE];
        Refusal::unless_read(command.context, &mut bytes, "a QP's context", env)?;
        if let Err(refusal) = ROCE_CONTEXT[0].check(&bytes) {
            refusal.report("command.modify-qp", env);
        }
        let (context, own): (QpContext, RoceContext) = (parse(&bytes)?, parse(&bytes)?);
        if own.has_failed_receive && qp.roce.as_ref().is_some_and(|own| !own.has_failed_receive) {
            Refusal::bad(format_args!(
                "the context of QP {} blames a receive, and none has failed",
                qp.id
            ))
            .report("command.modify-qp", env);
        }
        let is_datagram = qp.roce.as_ref().is_some_and(|own| own.is_datagram);
        match (qp.state, command.state) {
            (state::ERROR, _) | (state::IDLE, state::IDLE) => return Ok(Outcome::Done(0)),
            (_, state::ERROR) => roce.halt(qp.id),
            (state::IDLE, state::RTR) => {
                let (owner, vlan) = (owner(&context), context.has_vlan.then_some(context.vlan));
                roce.verbs().set_owner(qp.id, owner);
                let conn = if is_datagram {
                    roce.open_for_datagrams(qp.id, own.qkey);
                    None
                } else if !own.mtu.is_power_of_two() || !(256..=4096).contains(&own.mtu) {
                    // The driver passes on whatever a program asks for.
                    return Ok(Outcome::Failed(error::FAILED));
                } else {
                    let (ends, mac) = (
                        flow(&context),
                        self.neighbours.get(&context.arp_index).copied().unwrap_or_default(),
                    );
                    let path = Path {
                        mac: own.mac,
                        hop: Hop { mac, vlan },
                        local: ends.local.ip(),
                        remote: ends.remote.ip(),
                        tos: context.tos,
                        source_port: context.local_port,
                        qp: own.remote_qp,
                    };
                    Some(roce.connect(
                        qp.id,
                        Receiving { path, mtu: own.mtu, psn: own.receive_psn, ird: ird(&context)? },
                        env,
                    ))
                };
                qp.roce = Some(RoceQp {
                    is_datagram,
                    conn,
                    arp_index: context.arp_index,
                    vlan,
                    pd: owner.pd,
                    may_bind: context.may_bind,
                    wants_sender: own.wants_sender,
                    has_failed_receive: false,
                });
            }
            (state::RTR | state::RTS | state::CLOSING, state::RTS) if is_datagram => {
                roce.open_for_datagrams(qp.id, own.qkey)
            }
            (state::RTR | state::RTS | state::CLOSING, state::RTS) => roce.start(
                qp.id,
                Sending {
                    psn: own.send_psn,
                    ord: context.ord,
                    retries: own.retries,
                    rnr_retries: own.rnr_retries,
                },
            ),
            // The driver flushes both queues next.
            (state::RTS, state::CLOSING) => aeq.post(qp.event(code::SUSPEND_COMPLETE), qp.conn()),
            (from, to) => {
                return Err(Refusal::wrong_state(format_args!(
                    "QP {} cannot go from state {from} to {to}",
                    qp.id
                )));
            }
        }
        qp.state = command.state;
        self.by_conn.extend(qp.conn().map(|conn| (conn, command.qp)));
        self.wake(command.qp);
        Ok(Outcome::Done(0))
    }

    /// Creates, changes or destroys a multicast group.
    pub fn set_group(
        &mut self,
        command: &Command,
        ledger: &mut Ledger,
        roce: &mut Roce,
        env: &mut Env,
    ) -> Checked {
        let Group { group, ipv4, address_low, address_high, members } = parse(&command.raw.bytes)?;
        let address = address(ipv4, address_high, address_low);
        match (
            command.opcode == op::CREATE_GROUP,
            self.groups.get(&within("group", group, 0..=second::GROUPS - 1)?),
        ) {
            (true, Some(_)) => {
                return Err(Refusal::wrong_state(format_args!("group {group} exists already")));
            }
            (false, known) if known != Some(&address) => {
                return Err(Refusal::stale(format_args!("group {group} at {address}")));
            }
            _ => {}
        }
        let mut bytes = [0; second::MEMBERS * Member::SIZE];
        if command.opcode == op::DESTROY_GROUP {
            self.groups.swap_remove(&group);
            ledger.remove(Resource::Group(address));
        } else {
            Refusal::unless_read(members, &mut bytes, "a group's QPs", env)?;
            if self.groups.insert(group, address).is_none() {
                ledger.add(
                    Resource::Group(address),
                    Origin { point: command.raw.point, time: env.now },
                );
            }
        }
        let members =
            bytes.chunks(Member::SIZE).filter_map(Member::parse).filter(|member| member.valid);
        roce.set_group(address, members.map(|member| member.qp).collect());
        Ok(())
    }
}

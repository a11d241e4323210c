//! The QPs of RoCEv2: their moves from state to state, and the datagrams of QP 1.

use super::{IRD_CLASS, Intel, words};
use crate::verbs::Result;
use firmware::QpId;
use firmware::layout::Layout;
use firmware::net::{Flow, Mac};
use firmware::roce::mad;
use irdma::abi::control::{self, QpContext, op, state};
use irdma::abi::second::{self, RoceContext};
use irdma::abi::{formats, work};

/// The bytes of a QP's context, which has two parts.
pub fn context(common: QpContext, own: RoceContext) -> Vec<u8> {
    let mut bytes = QpContext { ieq: QpId(0), ..common }.to_vec();
    own.store(&mut bytes);
    let required = formats::ROCE_CONTEXT[0].required;
    required.iter().for_each(|(field, value)| field.set(&mut bytes, *value));
    bytes
}

impl Intel {
    fn move_to_rts(&mut self, command: control::Qp) -> Result {
        [state::RTR, state::RTS]
            .into_iter()
            .try_for_each(|state| self.call(op::MODIFY_QP, control::Qp { state, ..command }))
    }

    pub(super) fn start_qp_1(&mut self, command: control::Qp, rings: QpContext) -> Result {
        let own = RoceContext { qkey: mad::QKEY, wants_sender: true, ..Layout::zero() };
        self.bus.poke(command.context, &context(QpContext { privileged: true, ..rings }, own));
        let command = control::Qp { r#type: control::TYPE_UD, state: state::IDLE, ..command };
        self.call_with_flags(op::CREATE_QP, command, &[formats::CQS_VALID])?;
        self.move_to_rts(command)
    }

    /// Makes a QP ready to receive from, and to send to, the other end of `flow`.
    pub(super) fn make_ready(
        &mut self,
        id: QpId,
        (flow, mac): (Flow, Mac),
        own: RoceContext,
        ord: u8,
    ) -> Result {
        let (local_high, local_low) = words(flow.local.ip());
        let (remote_high, remote_low) = words(flow.remote.ip());
        let common = QpContext {
            ipv4: true,
            local_high,
            local_low,
            remote_high,
            remote_low,
            arp_index: self.arp_index(mac)?,
            ord: ord.into(),
            ird_class: IRD_CLASS,
            ..self.qps[&id].context
        };
        let command = self.qps[&id].command(id, state::IDLE);
        self.bus.poke(command.context, &context(common, RoceContext { mac: self.nic.mac, ..own }));
        self.move_to_rts(command)
    }

    /// Sends a message to QP 1 at the other end of `flow`. Without a handle it is lost.
    pub(super) fn send_datagram(&mut self, (flow, mac): (Flow, Mac), message: &[u8]) {
        let Ok(handle) = self.handle(flow, Some(mac)) else { return };
        self.post_own(message, |request| {
            work::Wqe::opcode.set(request, work::op::SEND.into());
            work::Wqe::signalled.set(request, 1);
            second::Addressed { handle }.store(request);
            second::Datagram { qkey: mad::QKEY, qp: mad::QP }.store(request);
        });
    }
}

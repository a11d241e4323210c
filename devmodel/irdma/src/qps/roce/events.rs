//! How the card tells the driver what has happened to such a QP.

use crate::abi::control::state;
use crate::abi::events::{Aeqe, code, source};
use crate::abi::second::LongCqe;
use crate::abi::work::Cqe;
use crate::aeq::Aeq;
use crate::cqs::Cqs;
use crate::qps::Qps;
use crate::qps::errors::code_of_check;
use crate::qps::qp::Qp;
use card::{Arrival, Completion, Layout, Op, RoceError, RoceEvent, Stag, VerbsError};

/// A receive's completion has its last packet's opcode. The driver tells only these two kinds apart.
const SEND_ONLY: u8 = 0x04;
const WRITE_WITH_IMMEDIATE: u8 = 0x0b;

impl Qp {
    fn complete_roce(
        &mut self,
        completion: Completion,
        Arrival { immediate, sender, .. }: Arrival,
        cqs: &mut Cqs,
    ) {
        let (opcode, solicited, invalidated) = match completion.op {
            Op::Receive { solicited, invalidated } => (SEND_ONLY, solicited, invalidated),
            Op::Immediate { solicited, .. } => (WRITE_WITH_IMMEDIATE, solicited, None),
            _ => return self.complete(completion, cqs),
        };
        // A datagram has its sender's QP where an STag would be, and says there whether it is IPv4.
        let (invalidated, stag) = sender.map_or(
            (invalidated.is_some(), invalidated.unwrap_or_default()),
            |(qp, _, address)| (address.is_ipv4(), Stag(qp.0)),
        );
        let (cq, mut raw) = self.addressed(Cqe {
            opcode,
            length: completion.len,
            solicited,
            invalidated,
            stag,
            ..self.entry(false, completion.id as u32)
        });
        let hop = sender
            .filter(|_| self.roce.as_ref().is_some_and(|own| own.wants_sender))
            .map(|sender| sender.1);
        if immediate.is_some() || hop.is_some() {
            let vlan = hop.and_then(|hop| hop.vlan);
            raw.bytes.resize(LongCqe::SIZE, 0);
            LongCqe {
                is_long: true,
                has_immediate: immediate.is_some(),
                immediate: immediate.unwrap_or(0).into(),
                has_mac: hop.is_some(),
                mac: hop.unwrap_or_default().mac,
                has_vlan: vlan.is_some(),
                vlan: vlan.unwrap_or(0),
            }
            .store(&mut raw.bytes);
        }
        cqs.push(cq, raw, solicited);
    }

    /// The driver gives its code only to the queue that is the event's source.
    fn event_for(&self, error: RoceError) -> Aeqe {
        let is_datagram = self.roce.as_ref().is_some_and(|own| own.is_datagram);
        let (code, source) = match error {
            RoceError::Local(VerbsError::TooLong) if is_datagram => {
                (code::DATAGRAM_TOO_LONG, source::SQ)
            }
            RoceError::Local(cause) => (code_of_check(cause), source::SQ),
            RoceError::Retries => (code::TOO_MANY_RETRIES, source::SQ),
            RoceError::RnrRetries => (code::TOO_MANY_RNRS, source::SQ),
            RoceError::RemoteInvalid => (code::INVALID_REQUEST, source::SQ),
            RoceError::RemoteAccess => (code::REMOTE_ACCESS, source::SQ),
            RoceError::RemoteOperation => (code::REMOTE_OPERATION, source::SQ),
            RoceError::BadResponse => (code::RESPONSE_LENGTH, source::SQ),
            RoceError::Receive(cause) => (code_of_check(cause), source::RQ),
            RoceError::Access(cause) => (code_of_check(cause), source::INBOUND),
            RoceError::InvalidRequest => (code::OPCODE, source::INBOUND),
            _ => (code::QP_CATASTROPHIC, source::SQ),
        };
        Aeqe { source, ..self.event(code) }
    }
}

impl Qps {
    /// Tells the driver what the transport reports. It answers an error with a move to that state, and a flush.
    pub fn translate_roce(&mut self, event: RoceEvent, cqs: &mut Cqs, aeq: &mut Aeq) {
        match event {
            RoceEvent::Completion(completion, arrival) => {
                if let Some(qp) = self.qps.get_mut(&completion.qp) {
                    qp.complete_roce(completion, arrival, cqs);
                }
            }
            RoceEvent::Failed(id, error) => {
                if let Some(qp) = self.qps.get_mut(&id) {
                    qp.state = state::ERROR;
                    if let (Some(own), RoceError::Receive(_)) = (&mut qp.roce, error) {
                        own.has_failed_receive = true;
                    }
                    aeq.post(qp.event_for(error), qp.conn());
                }
            }
            _ => {}
        }
    }
}

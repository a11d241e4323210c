//! What completions and error events say.

use crate::abi::ri::{self, Cqe, RQ_TYPE, SQ_TYPE, status};
use card::{
    Cause, Completion, CompletionStatus, Layout, Op, ProtocolError, QpId, Site, Stag, VerbsError,
    opcode,
};

fn status_of(cause: Cause) -> u8 {
    match cause {
        Cause::Verbs(VerbsError::InvalidStag | VerbsError::StillValid) => status::STAG,
        Cause::Verbs(VerbsError::WrongDomain) => status::PDID,
        Cause::Verbs(VerbsError::NoRights) => status::ACCESS,
        Cause::Verbs(VerbsError::OutOfBounds | VerbsError::TooLong) => status::BOUND,
        Cause::Verbs(VerbsError::Wrap) => status::WRAP,
        Cause::Verbs(VerbsError::CannotInvalidate) => status::INVALIDATE_SHARED_MR,
        Cause::Verbs(VerbsError::NoReceive) => status::OUT_OF_RQE,
        Cause::Msn => status::MSN_RANGE,
        Cause::MessageOffset => status::MO,
        Cause::QueueNumber => status::DDP_QUEUE_NUM,
        Cause::DdpVersion => status::DDP_VERSION,
        Cause::RdmapVersion => status::RDMA_VERSION,
        Cause::Opcode | Cause::Verbs(VerbsError::BadRequest) | Cause::WrongRtr => status::OPCODE,
        Cause::IrdExceeded | Cause::InsufficientIrd => status::IRD_OVERFLOW,
        Cause::TaggedFlag => status::TBIT,
        Cause::Length => status::PDU_LEN_ERR,
        Cause::Crc => status::CRC,
        Cause::Marker => status::MARKER,
        _ => status::INTERNAL_ERR,
    }
}

/// What the engine knows a fast registration by: its entry names the STag too.
pub fn request_id(wrid: u16, stag: Stag) -> u64 {
    u64::from(stag.0) << 32 | u64::from(wrid)
}

/// What is to blame for an error, as far as the card knows.
pub struct Culprit {
    /// The entry of the QP's last failed request.
    pub request: Option<Cqe>,
    /// The opcode of the peer's segment.
    pub opcode: Option<u8>,
    /// Its STag, if it is tagged.
    pub stag: Option<Stag>,
}

/// The entry in the message that makes the driver fail a QP.
pub fn of_error(qpid: QpId, error: ProtocolError, culprit: Culprit) -> Cqe {
    let status = status_of(error.cause);
    let is_about_memory = matches!(
        status,
        status::STAG
            | status::PDID
            | status::ACCESS
            | status::BOUND
            | status::WRAP
            | status::INTERNAL_ERR
    );
    let (r#type, opcode) = match (error.site, culprit.request) {
        (Site::Local, Some(entry)) => return entry,
        (Site::Local, None) => (SQ_TYPE, opcode::SEND),
        // The card finds this only as it makes the response.
        (Site::ReadRequest, _) if is_about_memory => (SQ_TYPE, opcode::READ_RESPONSE),
        _ => (RQ_TYPE, culprit.opcode.unwrap_or(opcode::SEND)),
    };
    Cqe { qpid, status, r#type, opcode, stag: culprit.stag.unwrap_or_default(), ..Cqe::zero() }
}

/// The entry for a completion, if the driver gets one. A receive's has `msn`.
pub fn entry(completion: Completion, msn: u32) -> Option<Cqe> {
    let status = match completion.status {
        CompletionStatus::Done => 0,
        CompletionStatus::Flushed => status::SWFLUSH,
        CompletionStatus::Failed(error) => status_of(error.into()),
    };
    let plain = Cqe {
        qpid: completion.qp,
        status,
        r#type: SQ_TYPE,
        len: completion.len,
        msn: completion.id as u32,
        ..Cqe::zero()
    };
    Some(match completion.op {
        // Neither consumer knows a solicited Send as an opcode.
        Op::Receive { invalidated, .. } => Cqe {
            r#type: RQ_TYPE,
            opcode: opcode::for_send(false, invalidated.is_some()),
            stag: invalidated.unwrap_or_default(),
            msn,
            abs_rqe_idx: completion.id as u32,
            ..plain
        },
        // Every Read has an entry: software matches it to the oldest, and drops it if that is unsignalled.
        Op::Read { sink } if status == 0 => {
            Cqe { r#type: RQ_TYPE, opcode: opcode::READ_RESPONSE, stag: sink, ..plain }
        }
        _ if !completion.signalled && status == 0 => return None,
        Op::Read { .. } => Cqe { opcode: opcode::READ_REQUEST, ..plain },
        Op::Send { solicited, invalidate } => {
            Cqe { opcode: opcode::for_send(solicited, invalidate), ..plain }
        }
        Op::Write => Cqe { opcode: opcode::WRITE, ..plain },
        Op::Register => {
            Cqe { opcode: ri::FAST_REGISTER, stag: Stag((completion.id >> 32) as u32), ..plain }
        }
        Op::Invalidate => Cqe { opcode: ri::LOCAL_INV, ..plain },
        _ => return None,
    })
}

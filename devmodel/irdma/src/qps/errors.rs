//! How the card tells the driver of a protocol error, from which that builds its Terminate.

use super::qp::Qp;
use crate::abi::events::{Aeqe, Q2_FRAME, Q2_FRAME_ROOM, code, source};
use crate::abi::work::{Cqe, op};
use card::{Cause, Engine, Env, Hop, ProtocolError, Site, VerbsError};

/// The event for `error`, which has failed the `request` of a QP, if any.
pub fn event(qp: &Qp, error: ProtocolError, request: Option<Cqe>) -> Aeqe {
    let code = match error.cause {
        Cause::Verbs(cause) if request.is_some_and(|it| it.sq && it.opcode == op::BIND) => {
            code_of_bind(cause)
        }
        _ => code(error),
    };
    let source =
        request.map_or(source(error.site), |it| if it.sq { source::SQ } else { source::RQ });
    Aeqe { source, index: request.map_or(0, |it| it.index), ..qp.event(code) }
}

fn code_of_bind(cause: VerbsError) -> u16 {
    match cause {
        VerbsError::InvalidStag => code::BIND_PARENT,
        VerbsError::WrongDomain => code::BAD_PD,
        VerbsError::NoRights => code::BIND_RIGHTS,
        VerbsError::OutOfBounds | VerbsError::Wrap => code::BIND_BOUNDS,
        VerbsError::StillValid => code::BIND_STILL_VALID,
        _ => code::BIND_WRONG_TYPE,
    }
}

pub fn code_of_check(cause: VerbsError) -> u16 {
    match cause {
        VerbsError::InvalidStag => code::UNALLOCATED_STAG,
        VerbsError::WrongDomain => code::BAD_PD,
        VerbsError::NoRights => code::RIGHTS,
        VerbsError::OutOfBounds => code::BOUNDS,
        VerbsError::Wrap => code::WRAP,
        VerbsError::CannotInvalidate => code::CANNOT_INVALIDATE,
        VerbsError::StillValid => code::STILL_VALID,
        VerbsError::BadRequest => code::BAD_REQUEST,
        VerbsError::NoReceive => code::NO_RECEIVE,
        VerbsError::TooLong => code::TOO_LONG,
        _ => code::QP_CATASTROPHIC,
    }
}

fn code(error: ProtocolError) -> u16 {
    match error.cause {
        // For this one the driver says that the STag cannot be invalidated.
        Cause::Verbs(VerbsError::InvalidStag) if error.site == Site::Send => code::BAD_STAG_KEY,
        Cause::Verbs(cause) => code_of_check(cause),
        Cause::Msn => code::MSN,
        Cause::MessageOffset => code::MESSAGE_OFFSET,
        Cause::QueueNumber => code::QUEUE_NUMBER,
        Cause::DdpVersion => code::DDP_VERSION,
        Cause::RdmapVersion => code::RDMAP_VERSION,
        Cause::Opcode | Cause::TaggedFlag | Cause::WrongRtr => code::OPCODE,
        Cause::IrdExceeded | Cause::InsufficientIrd => code::IRD_EXCEEDED,
        Cause::Length => code::TOO_SMALL,
        Cause::Crc => code::CRC,
        Cause::Marker => code::MARKER,
        _ => code::QP_CATASTROPHIC,
    }
}

/// The source of an error that has failed none of the QP's requests.
fn source(site: Site) -> u8 {
    match site {
        Site::Local => source::SQ,
        Site::Send => source::RQ,
        Site::ReadRequest => source::OUTBOUND,
        Site::Write | Site::ReadResponse | Site::Stream => source::INBOUND,
    }
}

/// Puts a frame that starts with `quote` into the QP's error buffer, and says whether it has.
/// The driver only skips that frame's headers, so they have no true sequence numbers.
pub fn show_culprit(qp: &Qp, quote: Vec<u8>, engine: &Engine, env: &mut Env) -> bool {
    let Some(connection) = qp.connection.as_ref().filter(|_| !quote.is_empty()) else {
        return false;
    };
    let mut frame = engine.frame_from(connection.flow, Hop::default(), 0, quote).to_vec();
    frame.truncate(Q2_FRAME_ROOM);
    env.write(connection.q2 + Q2_FRAME, &frame, "a QP's error buffer")
}

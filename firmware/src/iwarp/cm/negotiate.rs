//! What each side says in the MPA exchange, and what they agree on (RFC 5044 section 7.1, RFC 6581).

use crate::iwarp::mpa::{Enhanced, Rtr, Startup};
use crate::iwarp::rdmap::RdmaOptions;
use crate::iwarp::terminate::Cause;
use crate::layout::Layout;

const NEWEST: u8 = 2;
/// As an IRD or an ORD, it leaves the depth to the users (RFC 6581 section 9.1). No real one is larger.
const NOT_NEGOTIATED: u32 = 0x3fff;

/// What a node offers. Where it is silent, it takes what the other side asks for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[doc(hidden)]
pub struct Offer {
    pub revision: Option<u8>,
    pub crc: Option<bool>,
    /// Whether it wants markers in what it receives.
    pub markers: Option<bool>,
}

/// The user's side of a connect or an accept.
#[derive(Clone, Debug, Default)]
pub struct CmParams {
    /// How many of our Reads may be outstanding.
    pub ord: u32,
    /// How many of the peer's may.
    pub ird: u32,
    /// What our request or reply carries.
    pub private_data: Vec<u8>,
}

impl Offer {
    /// Revision 0 always has markers and CRCs (RFC 5044 appendix C).
    fn frame(&self, revision: u8, crc_by_default: bool, params: &CmParams) -> Startup {
        Startup {
            markers: revision == 0 || self.markers.unwrap_or(false),
            crc: revision == 0 || self.crc.unwrap_or(crc_by_default),
            reject: false,
            revision,
            enhanced: None,
            private_data: params.private_data.clone(),
        }
    }

    pub(super) fn request(&self, params: &CmParams) -> Startup {
        let revision = self.revision.unwrap_or(NEWEST);
        let limits = Enhanced { ird: params.ird, ord: params.ord, ..Enhanced::zero() }
            .with_rtr(Some(Rtr::Read));
        let enhanced = (revision == NEWEST).then_some(Enhanced { rtr_write: true, ..limits });
        Startup { enhanced, ..self.frame(revision, true, params) }
    }

    /// A revision 0 responder answers a revision 1 request in its own revision, and the initiator may go along.
    pub(super) fn can_answer(&self, request: &Startup) -> bool {
        request.revision <= self.revision.unwrap_or(NEWEST).max(1)
    }

    pub(super) fn reply(&self, request: &Startup, params: &CmParams) -> (Startup, RdmaOptions) {
        let revision = request.revision.min(self.revision.unwrap_or(NEWEST));
        let enhanced = request.enhanced.map(|theirs| answer(theirs, params));
        let reply = Startup { enhanced, ..self.frame(revision, request.crc, params) };
        let options = RdmaOptions {
            ord: request.enhanced.map_or(params.ord, |theirs| params.ord.min(theirs.ird)),
            await_first_fpdu: enhanced.is_some_and(|ours| ours.peer_to_peer),
            ..agree(&reply, request, params)
        };
        (reply, options)
    }
}

/// The responder's depths and ready-to-receive message (RFC 6581 sections 9.1 and 9.2).
fn answer(theirs: Enhanced, params: &CmParams) -> Enhanced {
    let ird = if theirs.ord == NOT_NEGOTIATED { NOT_NEGOTIATED } else { params.ird };
    let ord =
        if theirs.ird == NOT_NEGOTIATED { NOT_NEGOTIATED } else { params.ord.min(theirs.ird) };
    let rtr =
        if theirs.peer_to_peer { Some(theirs.preferred_rtr().unwrap_or(Rtr::Read)) } else { None };
    Enhanced { ird, ord, ..Enhanced::zero() }.with_rtr(rtr)
}

fn agree(ours: &Startup, theirs: &Startup, params: &CmParams) -> RdmaOptions {
    let old = ours.revision == 0 || theirs.revision == 0;
    RdmaOptions {
        crc: old || ours.crc || theirs.crc,
        send_markers: old || theirs.markers,
        receive_markers: old || ours.markers,
        ord: params.ord,
        ird: params.ird,
        ..RdmaOptions::default()
    }
}

/// The initiator's view of a reply, and the cause if it must answer with a Terminate.
pub(super) fn conclude(
    request: &Startup,
    reply: &Startup,
    params: &CmParams,
) -> (RdmaOptions, Option<Cause>) {
    let options = agree(request, reply, params);
    let (Some(ours), Some(theirs)) = (request.enhanced, reply.enhanced) else {
        return (options, None);
    };
    let rtr =
        [Rtr::Read, Rtr::Write].into_iter().find(|&rtr| ours.allows(rtr) && theirs.allows(rtr));
    let objection = if theirs.peer_to_peer && rtr.is_none() {
        Some(Cause::WrongRtr)
    } else if theirs.ord != NOT_NEGOTIATED && theirs.ord > params.ird {
        Some(Cause::InsufficientIrd)
    } else {
        None
    };
    (RdmaOptions { ord: params.ord.min(theirs.ird), rtr, ..options }, objection)
}

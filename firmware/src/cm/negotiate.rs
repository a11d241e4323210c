//! What each side says in the MPA exchange, and what they agree on (RFC 5044 section 7.1, RFC 6581).

use crate::layout::Layout;
use crate::mpa::{Enhanced, Framing, Rtr, Startup};
use crate::rdmap::RdmaOptions;
use crate::terminate::Cause;
use serde::{Deserialize, Serialize};

const NEWEST: u8 = 2;

/// What a node offers. Where it is silent, it takes what the other side asks for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Offer {
    pub revision: Option<u8>,
    pub crc: Option<bool>,
    /// Whether it wants markers in what it receives.
    pub markers: Option<bool>,
}

/// The user's side of a connect or an accept.
#[derive(Clone, Debug, Default)]
pub struct Params {
    pub ord: u32,
    pub ird: u32,
    pub private_data: Vec<u8>,
}

impl Offer {
    /// Revision 0 always has markers and CRCs (RFC 5044 appendix C).
    fn frame(&self, revision: u8, crc_by_default: bool, params: &Params) -> Startup {
        Startup {
            markers: revision == 0 || self.markers.unwrap_or(false),
            crc: revision == 0 || self.crc.unwrap_or(crc_by_default),
            reject: false,
            revision,
            enhanced: None,
            private_data: params.private_data.clone(),
        }
    }

    pub(super) fn request(&self, params: &Params) -> Startup {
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

    pub(super) fn reply(&self, request: &Startup, params: &Params) -> (Startup, RdmaOptions) {
        let revision = request.revision.min(self.revision.unwrap_or(NEWEST));
        let enhanced = request.enhanced.map(|theirs| {
            Enhanced { ird: params.ird, ord: params.ord.min(theirs.ird), ..Enhanced::zero() }
                .with_rtr(theirs.preferred_rtr())
        });
        let reply = Startup { enhanced, ..self.frame(revision, request.crc, params) };
        let options = RdmaOptions {
            ord: enhanced.map_or(params.ord, |ours| ours.ord),
            await_first_fpdu: enhanced.is_some_and(|ours| ours.peer_to_peer),
            ..agree(&reply, request, params)
        };
        (reply, options)
    }
}

fn agree(ours: &Startup, theirs: &Startup, params: &Params) -> RdmaOptions {
    let old = ours.revision == 0 || theirs.revision == 0;
    let crc = old || ours.crc || theirs.crc;
    RdmaOptions {
        send: Framing { crc, markers: old || theirs.markers },
        receive: Framing { crc, markers: old || ours.markers },
        ord: params.ord,
        ird: params.ird,
        ..RdmaOptions::default()
    }
}

/// The initiator's view of a reply, and the cause if it must answer with a Terminate.
pub(super) fn conclude(
    request: &Startup,
    reply: &Startup,
    params: &Params,
) -> (RdmaOptions, Option<Cause>) {
    let options = agree(request, reply, params);
    let (Some(ours), Some(theirs)) = (request.enhanced, reply.enhanced) else {
        return (options, None);
    };
    let rtr =
        [Rtr::Read, Rtr::Write].into_iter().find(|&rtr| ours.allows(rtr) && theirs.allows(rtr));
    let objection = match rtr {
        None if theirs.peer_to_peer => Some(Cause::WrongRtr),
        _ => (theirs.ord > params.ird).then_some(Cause::InsufficientIrd),
    };
    (RdmaOptions { ord: params.ord.min(theirs.ird), rtr, ..options }, objection)
}

//! What a verb comes to.

use super::abi::{CqId, result};
use super::outbox::Ticket;
use card::{Checked, Layout, QpId, Refusal};

/// A verb's reply, and what that waits for.
#[derive(Default)]
pub struct Answer {
    pub body: Vec<u8>,
    pub result: u8,
    /// The driver gets no reply, though it waits for one.
    pub withheld: bool,
    /// The driver must have consumed this event first.
    pub after: Ticket,
    /// It waits behind what the gate holds of these CQs.
    pub behind: Vec<CqId>,
    /// Completions of this QP that still wait for room then are dropped.
    pub ends: Option<QpId>,
    /// It waits until this QP has closed, and the driver has taken that event.
    pub awaits_close: Option<QpId>,
}

impl Answer {
    pub fn with(body: impl Layout) -> Answer {
        Answer { body: body.to_vec(), ..Answer::default() }
    }

    pub fn result(result: u8) -> Answer {
        Answer { result, ..Answer::default() }
    }
}

/// A verb that the driver should not have sent, and the result that it gets.
pub struct Failure(pub u8, pub Refusal);

pub type Outcome<T = Answer> = Result<T, Failure>;

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Failure {
        Failure(result::INVALID_MODIFIER, refusal)
    }
}

pub trait OrResult<T> {
    /// Gives a refusal another result than `INVALID_MODIFIER`.
    fn or_result(self, result: u8) -> Outcome<T>;
}

impl<T> OrResult<T> for Checked<T> {
    fn or_result(self, result: u8) -> Outcome<T> {
        self.map_err(|refusal| Failure(result, refusal))
    }
}

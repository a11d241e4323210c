//! The requests whose answers `iw_cxgb4` waits for. If one takes too long, it gives the card up.

use super::message::Cpl;
use super::ring::Kind;
use card::{Env, Point, Raw, Time, Waits};
use std::time::Duration;

/// That of `c4iw_wait_for_reply`.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Awaited {
    /// Those of control and offload rings that have not passed the gate. Any may announce such a request.
    doorbells: Waits,
    /// When the last that has passed was rung.
    rung: Time,
    /// Until the driver has taken the answer out of its queue.
    requests: Waits,
}

fn has_awaited(kind: Kind) -> bool {
    matches!(kind, Kind::Control { .. } | Kind::Offload { .. })
}

pub fn is_answer(point: &Point) -> bool {
    point.is_reply() || matches!(point.name, "pass-open-rpl" | "close-listsrv-rpl")
}

impl Awaited {
    pub fn doorbell_rung(&mut self, kind: Kind, now: Time) {
        if has_awaited(kind) {
            self.doorbells.begin(now);
        }
    }

    pub fn doorbell_passed(&mut self, kind: Kind) {
        if has_awaited(kind) {
            self.rung = self.doorbells.end().unwrap_or(self.rung);
        }
    }

    pub fn fetched(&mut self, kind: Kind, request: &Raw, env: &mut Env) {
        if !has_awaited(kind) {
            return;
        }
        if Cpl::reply(&request.bytes, 0).is_some() {
            // After a time-out the driver sends no more of these, though it still closes its listeners.
            if self.requests.is_empty() && self.rung == env.now {
                env.driver_goes_on();
            }
            self.requests.begin(self.rung);
        } else if matches!(
            request.point.name,
            "pass-open-req" | "pass-open-req6" | "close-listsrv-req"
        ) {
            self.requests.begin(self.rung);
        }
    }

    pub fn answers_taken(&mut self, count: usize) {
        (0..count).for_each(|_| _ = self.requests.end());
    }

    pub fn time_out(&self) -> Option<Time> {
        Time::earliest(self.doorbells.time_out(PATIENCE), self.requests.time_out(PATIENCE))
    }
}

//! The retransmission time-out (RFC 6298).

use std::time::Duration;

const INITIAL: Duration = Duration::from_secs(1);
/// What takes its place if the handshake has timed out (section 5.7).
const AFTER_SLOW_HANDSHAKE: Duration = Duration::from_secs(3);
/// The RFC's G. Without it, a steady round trip would bring the time-out down to itself.
const LEAST_MARGIN: Duration = Duration::from_millis(10);
/// Far below the RFC's second, as on real cards: an RDMA link is short.
const LEAST: Duration = Duration::from_millis(50);
const MOST: Duration = Duration::from_secs(8);

#[derive(Debug)]
pub struct Rto {
    /// The smoothed round-trip time and its variation.
    estimate: Option<(Duration, Duration)>,
    /// The time-out before any back-off.
    base: Duration,
    backoff: u32,
}

impl Default for Rto {
    fn default() -> Rto {
        Rto { estimate: None, base: INITIAL, backoff: 0 }
    }
}

impl Rto {
    /// Only this ends the back-off of lost segments: the ACK of one that was sent twice tells nothing (Karn).
    pub fn sample(&mut self, rtt: Duration) {
        let (mean, variation) = match self.estimate {
            None => (rtt, rtt / 2),
            Some((mean, variation)) => {
                ((mean * 7 + rtt) / 8, (variation * 3 + mean.abs_diff(rtt)) / 4)
            }
        };
        self.estimate = Some((mean, variation));
        self.base = (mean + LEAST_MARGIN.max(variation * 4)).clamp(LEAST, MOST);
        self.backoff = 0;
    }

    /// The handshake is over. If it has timed out, it has given no sample.
    pub fn restart(&mut self) {
        if self.is_backed_off() {
            self.base = AFTER_SLOW_HANDSHAKE;
            self.backoff = 0;
        }
    }

    pub fn back_off(&mut self) {
        self.backoff = (self.backoff + 1).min(16);
    }

    /// The time-outs were those of probes, and the window has opened.
    pub fn end_probing(&mut self) {
        self.backoff = 0;
    }

    pub fn is_backed_off(&self) -> bool {
        self.backoff > 0
    }

    pub fn current(&self) -> Duration {
        (self.base * (1 << self.backoff)).min(MOST)
    }
}

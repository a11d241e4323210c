//! The retransmission time-out (RFC 6298).

use std::time::Duration;

const INITIAL: Duration = Duration::from_secs(1);
/// Far below the RFC's second, as on real cards: an RDMA link is short.
const LEAST: Duration = Duration::from_millis(50);
const MOST: Duration = Duration::from_secs(8);

#[derive(Debug, Default)]
pub struct Rto {
    /// The smoothed round-trip time and its variation.
    estimate: Option<(Duration, Duration)>,
    backoff: u32,
}

impl Rto {
    pub fn sample(&mut self, rtt: Duration) {
        self.estimate = Some(match self.estimate {
            None => (rtt, rtt / 2),
            Some((mean, variation)) => {
                ((mean * 7 + rtt) / 8, (variation * 3 + mean.abs_diff(rtt)) / 4)
            }
        });
    }

    pub fn back_off(&mut self) {
        self.backoff = (self.backoff + 1).min(16);
    }

    pub fn progress(&mut self) {
        self.backoff = 0;
    }

    pub fn is_backed_off(&self) -> bool {
        self.backoff > 0
    }

    pub fn current(&self) -> Duration {
        let base = self.estimate.map_or(INITIAL, |(mean, variation)| mean + variation * 4);
        (base.clamp(LEAST, MOST) * (1 << self.backoff)).min(MOST)
    }
}

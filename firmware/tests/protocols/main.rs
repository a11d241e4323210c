//! The firmware against the RFCs' vectors, other implementations, and itself.

mod adoption;
mod captures;
mod framing;
mod handshake;
mod interventions;
mod limits;
mod next_hop;
mod offload;
mod pair;
#[path = "../../../tests/support/skip.rs"]
#[allow(clippy::disallowed_types, reason = "it writes the list of skipped tests")]
mod skip;
mod smoltcp_peer;
mod steering;
mod tcp;
mod terminates;
mod timers;
mod verbs;

use rand_core::{RngCore, SeedableRng};
use rand_pcg::Pcg64Mcg;

fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    Pcg64Mcg::seed_from_u64(seed).fill_bytes(&mut bytes);
    bytes
}

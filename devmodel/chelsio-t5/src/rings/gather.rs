//! Data that a request does not carry, but points at.

use crate::abi::sge::{SgePair, Sgl};
use card::{Checked, Env, Layout, Refusal, parse, within};

/// Appends what a `ulptx_sgl` points at to `into`, which may grow to `most` bytes.
pub fn gather(list: &[u8], into: &mut Vec<u8>, most: usize, env: &mut Env) -> Checked {
    let first: Sgl = parse(list)?;
    let mut pairs = list[Sgl::SIZE..].to_vec();
    // The second half of the last pair may be missing.
    pairs.resize(pairs.len() + 8, 0);
    let pairs = SgePair::array(&pairs, first.nsge / 2)
        .ok_or_else(|| Refusal::bad("`nsge` is more than its list holds"))?;
    let later = pairs.iter().flat_map(|pair| [(pair.addr0, pair.len0), (pair.addr1, pair.len1)]);
    for (address, len) in [(first.addr0, first.len0)].into_iter().chain(later).take(first.nsge) {
        let start = into.len();
        into.resize(within("len", start + len, 0..=most)?, 0);
        if !env.read(address, &mut into[start..], "a request's data") {
            return Err(Refusal::bad("its data cannot be read"));
        }
    }
    Ok(())
}

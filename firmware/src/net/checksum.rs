//! The Internet checksum (RFC 1071).

use std::net::IpAddr;

/// Less than this is not worth the call.
const BLOCK: usize = 64;
const PLAIN_HEADER: usize = 20;

/// The sum of all 32-bit words. The compiler makes the widest vector additions of this that the
/// processor has: the low halves are what is left of the wrapped sum without the high halves.
#[multiversion::multiversion(targets("x86_64+avx512f", "x86_64+avx2"))]
fn sum_blocks(blocks: &[[u8; BLOCK]]) -> u64 {
    let (mut wrapped, mut high) = (0u64, 0u64);
    for word in blocks.as_flattened().as_chunks().0 {
        let word = u64::from_le_bytes(*word);
        (wrapped, high) = (wrapped.wrapping_add(word), high.wrapping_add(word >> 32));
    }
    wrapped.wrapping_sub(high << 32) + high
}

/// A running sum. Every part but the last must have an even length.
#[derive(Clone, Copy, Default)]
pub struct Checksum(u64);

impl Checksum {
    /// The sum of the pseudo-header of a TCP or UDP packet of `len` bytes.
    #[inline(always)]
    pub fn pseudo(src: IpAddr, dst: IpAddr, protocol: u8, len: usize) -> Checksum {
        Checksum(0).with_address(src).with_address(dst).with_field(protocol).with_field(len as u32)
    }

    #[inline(always)]
    fn with_address(self, ip: IpAddr) -> Checksum {
        match ip {
            IpAddr::V4(ip) => self.with_field(ip),
            IpAddr::V6(ip) => self.with(&ip.octets()),
        }
    }

    /// The sum is the same in either byte order and in words of any width (RFC 1071 section 2), so
    /// words are added as the machine has them.
    #[inline(always)]
    pub fn with(self, bytes: &[u8]) -> Checksum {
        let (blocks, rest) = bytes.as_chunks::<BLOCK>();
        let (words, rest) = rest.as_chunks::<4>();
        let mut sum = self.0 + if blocks.is_empty() { 0 } else { sum_blocks(blocks) };
        sum += words.iter().map(|word| u64::from(u32::from_le_bytes(*word))).sum::<u64>();
        Checksum(sum + rest.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)))
    }

    /// As [`Checksum::with`], for an IPv4 or TCP header. Most have no options, and need no loop.
    #[inline(always)]
    pub(super) fn with_header(self, header: &[u8]) -> Checksum {
        match <&[u8; PLAIN_HEADER]>::try_from(header) {
            Ok(plain) => self.with(plain),
            Err(_) => self.with(header),
        }
    }

    /// Adds the big-endian bytes of a header's field, which must not start at an odd place.
    #[inline(always)]
    pub(super) fn with_field(self, field: impl Into<u32>) -> Checksum {
        Checksum(self.0 + u64::from(field.into().swap_bytes()))
    }

    /// The header field's value; 0 if the sum covered a correct field.
    #[inline]
    pub fn finish(self) -> u16 {
        // Adding a number's halves to each other leaves their sum, with its carry, in the upper half.
        let sum = (self.0.wrapping_add(self.0.rotate_left(32)) >> 32) as u32;
        let sum = (sum.wrapping_add(sum.rotate_left(16)) >> 16) as u16;
        !sum.swap_bytes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_example_of_rfc_1071() {
        let bytes = [0x00, 0x01, 0xf2, 0x03, 0xf4, 0xf5, 0xf6, 0xf7];
        assert_eq!(Checksum::default().with(&bytes).finish(), !0xddf2);
    }

    #[test]
    fn every_length_agrees_with_the_plain_sum() {
        let bytes: Vec<u8> = (0..700u32).map(|i| (i * 197 + 131) as u8 | 0x80).collect();
        for len in 1..bytes.len() {
            let words = bytes[..len]
                .chunks(2)
                .map(|c| u32::from(c[0]) << 8 | u32::from(*c.get(1).unwrap_or(&0)));
            let plain = (words.sum::<u32>() - 1) % 0xffff + 1;
            assert_eq!(Checksum::default().with(&bytes[..len]).finish(), !(plain as u16), "{len}");
        }
    }
}

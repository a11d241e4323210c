//! CRC32C (RFC 3720 appendix B.4), for FPDUs and for recordings.

use crc_fast::{CrcAlgorithm, Digest};

/// The CRC32C of `bytes`.
#[inline]
pub fn crc32c(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(bytes)
}

/// The CRC32C of some bytes whose own is `crc`, followed by `bytes`.
pub fn crc32c_append(crc: u32, bytes: &[u8]) -> u32 {
    let mut digest = Digest::new_with_init_state(CrcAlgorithm::Crc32Iscsi, (!crc).into());
    digest.update(bytes);
    digest.finalize() as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn appending_gives_the_crc_of_the_whole() {
        let bytes: Vec<u8> = (0..1000u32).map(|index| (index * 197) as u8).collect();
        for cut in 0..=bytes.len() {
            let (first, rest) = bytes.split_at(cut);
            assert_eq!(crc32c_append(crc32c(first), rest), crc32c(&bytes), "{cut}");
        }
    }
}

//! FPDUs and start-up frames, byte for byte.

use crate::noise;
use proptest::prelude::*;
use rnicsim_firmware::bytes::Bytes;
use rnicsim_firmware::iwarp::mpa::*;

const BOTH: Framing = Framing { crc: true, markers: true };

pub fn frame(framer: &mut Framer, ulpdu: &[u8]) -> Vec<u8> {
    let mut buffer = Framer::buffer(ulpdu.len());
    buffer[LENGTH_FIELD..].copy_from_slice(ulpdu);
    framer.frame(buffer, None).to_vec()
}

pub fn deframe(framing: Framing, stream: &[u8], piece: usize) -> Vec<Ulpdu> {
    let mut pieces = stream.chunks(piece).map(Bytes::copy_from_slice);
    let mut deframer = Deframer::new(framing);
    std::iter::from_fn(|| deframer.next(|| pieces.next())).collect()
}

/// A Send of 24 zero bytes.
fn example(msn: u8) -> Vec<u8> {
    let mut ulpdu = vec![0; 42];
    (ulpdu[0], ulpdu[1], ulpdu[13]) = (0x41, 0x43, msn);
    ulpdu
}

#[test]
fn figure_5_of_rfc_5044_starts_with_a_marker() {
    let wire = [&[0, 0, 0, 0, 0, 0x2a], &example(1)[..], &[0x52, 0x23, 0x99, 0x83]].concat();
    assert_eq!(frame(&mut Framer::new(BOTH), &example(1)), wire);
    let [ulpdu] = &deframe(BOTH, &wire, 1)[..] else { panic!() };
    assert!(ulpdu.is_crc_good() && ulpdu.markers_good && *ulpdu.bytes == example(1));
}

#[test]
fn figure_6_of_rfc_5044_has_a_marker_inside() {
    let mut framer = Framer::new(BOTH);
    assert_eq!(frame(&mut framer, &[0; 482]).len(), 0x1ec);
    let second = example(2);
    let (header, data) = second.split_at(18);
    let wire = [&[0, 0x2a], header, &[0, 0, 0, 0x14], data, &[0x84, 0x92, 0x58, 0x98]].concat();
    assert_eq!(frame(&mut framer, &second), wire);
}

#[test]
fn the_crc_vectors_of_rfc_3720() {
    let rising: Vec<u8> = (0..32).collect();
    assert_eq!(crc(&[0; 32]), [0xaa, 0x36, 0x91, 0x8a]);
    assert_eq!(crc(&[0xff; 32]), [0x43, 0xab, 0xa8, 0x62]);
    assert_eq!(crc(&rising), [0x4e, 0x79, 0xdd, 0x46]);
}

#[test]
fn the_crc_of_any_length_is_that_of_the_plain_division() {
    let bytes = noise(1, 9100);
    let mut remainder = u32::MAX;
    for (index, byte) in bytes.iter().enumerate() {
        remainder =
            (0..8).fold(remainder ^ u32::from(*byte), |r, _| (r >> 1) ^ (0x82f6_3b78 * (r & 1)));
        assert_eq!(crc(&bytes[..=index]), (!remainder).to_le_bytes(), "{index}");
    }
}

#[test]
fn the_longest_ulpdu_fits_its_segment_wherever_the_markers_fall() {
    for mss in [128, 509, 512, 536, 1023, 1460, 8960] {
        let mut framer = Framer::new(BOTH);
        for _ in 0..128 {
            assert!(frame(&mut framer, &vec![1; BOTH.max_ulpdu(mss)]).len() <= mss);
            frame(&mut framer, &[1; 6]);
        }
    }
}

#[test]
fn a_flipped_bit_anywhere_is_never_taken_as_good() {
    let wire = frame(&mut Framer::new(BOTH), &noise(2, 601));
    for bit in 0..wire.len() * 8 {
        let mut damaged = wire.clone();
        damaged[bit / 8] ^= 1 << (bit % 8);
        assert!(deframe(BOTH, &damaged, 700).first().is_none_or(|u| !u.is_crc_good()), "{bit}");
    }
}

#[test]
fn a_start_up_frame_is_incomplete_until_its_last_byte() {
    let enhanced = Enhanced { ird: 3, ord: 4, ..rnicsim_firmware::layout::Layout::zero() };
    let startup = Startup {
        crc: true,
        revision: 2,
        enhanced: Some(enhanced.with_rtr(Some(Rtr::Read))),
        private_data: b"hi".to_vec(),
        ..Startup::default()
    };
    let wire = startup.emit(REQUEST_KEY);
    assert_eq!(wire, b"MPA ID Req Frame\x50\x02\x00\x06\x80\x03\x40\x04hi");
    assert!((0..wire.len()).all(|len| Startup::parse(&wire[..len], REQUEST_KEY) == Ok(None)));
    assert_eq!(Startup::parse(&wire, REQUEST_KEY), Ok(Some(startup)));
    assert!(Startup::parse(&wire, REPLY_KEY).is_err());
    assert!(Startup::parse(b"MPA ID Req Frame\x40\x01\x02\x01", REQUEST_KEY).is_err());
    assert!(Startup::parse(b"MPA ID Req Frame\x50\x02\x00\x02hi", REQUEST_KEY).is_err());
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn fpdus_survive_however_the_stream_is_cut(
        crc: bool,
        markers: bool,
        lengths in prop::collection::vec(0..1600usize, 1..20),
        piece in 1..2000usize,
    ) {
        let framing = Framing { crc, markers };
        let mut framer = Framer::new(framing);
        let sent: Vec<_> = lengths.iter().map(|&len| noise(len as u64, len)).collect();
        let stream: Vec<u8> = sent.iter().flat_map(|ulpdu| frame(&mut framer, ulpdu)).collect();
        let received = deframe(framing, &stream, piece);
        prop_assert!(received.iter().all(|ulpdu| ulpdu.is_crc_good() && ulpdu.markers_good));
        prop_assert_eq!(received.iter().map(|u| u.bytes.to_vec()).collect::<Vec<_>>(), sent);
    }
}

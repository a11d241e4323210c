//! FPDUs: length, padding, CRC and markers (RFC 5044 section 4).

use crate::crc::crc32c;
use bytes::{Bytes, BytesMut};

pub const LENGTH_FIELD: usize = 2;
const CRC_FIELD: usize = 4;
const MARKER: usize = 4;
const MARKER_INTERVAL: usize = 512;

/// What was agreed for one direction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Framing {
    pub crc: bool,
    pub markers: bool,
}

impl Framing {
    /// The longest ULPDU whose FPDU fits a segment of `mss` bytes (section 4.5).
    pub fn max_ulpdu(self, mss: usize) -> usize {
        let markers = if self.markers { MARKER * mss.div_ceil(MARKER_INTERVAL) } else { 0 };
        mss - (LENGTH_FIELD + CRC_FIELD + markers + mss % 4)
    }
}

/// The CRC32C of `bytes`, in the wire's byte order.
pub fn crc(bytes: &[u8]) -> [u8; CRC_FIELD] {
    crc32c(bytes).to_le_bytes()
}

/// The size of an FPDU without its markers.
fn plain_size(ulpdu: usize) -> usize {
    (LENGTH_FIELD + ulpdu).next_multiple_of(4) + CRC_FIELD
}

/// The runs of an FPDU of `plain` bytes that starts at `phase` in the marker interval:
/// whether a marker comes first, and how many bytes follow.
fn runs(mut phase: usize, mut plain: usize) -> impl Iterator<Item = (bool, usize)> {
    std::iter::from_fn(move || {
        let marked = phase == 0;
        let len = plain.min(MARKER_INTERVAL - if marked { MARKER } else { phase });
        (phase, plain) = (0, plain - len);
        (len > 0).then_some((marked, len))
    })
}

/// The pointer of a marker that lies `at` bytes into an FPDU which starts at `phase`.
fn pointer(phase: usize, at: usize) -> u16 {
    at.saturating_sub(if phase == 0 { MARKER } else { 0 }) as u16
}

/// The buffers of FPDUs that were acknowledged. Using one again spares its allocation and zeroing.
#[derive(Debug, Default)]
pub struct Spares(Vec<BytesMut>);

impl Spares {
    /// Enough for one connection's flight at an MTU of 1500.
    const MOST: usize = 256;
    /// Smaller ones are cheap to allocate.
    const LEAST_SIZE: usize = 1024;

    pub fn give(&mut self, spent: Bytes) {
        if spent.len() >= Self::LEAST_SIZE && self.0.len() < Self::MOST {
            self.0.extend(spent.try_into_mut());
        }
    }

    /// As [`Framer::buffer`], but the ULPDU's place may hold old bytes: all of it must be written.
    pub fn buffer(&mut self, ulpdu: usize) -> BytesMut {
        let size = plain_size(ulpdu);
        // One of the wrong size goes, so that they follow a change of the MSS.
        let spare = self.0.pop_if(|_| size >= Self::LEAST_SIZE);
        let spare = spare.filter(|spare| (size..2 * size).contains(&spare.capacity()));
        let mut bytes = spare.unwrap_or_else(|| {
            // Splitting gives it a reference count for good, which saves an allocation each round.
            let mut bytes = BytesMut::with_capacity(size);
            drop(bytes.split_off(size));
            bytes
        });
        bytes.resize(LENGTH_FIELD + ulpdu, 0);
        bytes[..LENGTH_FIELD].copy_from_slice(&(ulpdu as u16).to_be_bytes());
        bytes
    }
}

#[derive(Debug)]
pub struct Framer {
    framing: Framing,
    phase: usize,
}

impl Framer {
    pub fn new(framing: Framing) -> Framer {
        Framer { framing, phase: 0 }
    }

    /// A zeroed buffer for [`Framer::frame`]: the length field, then the place for a ULPDU.
    pub fn buffer(ulpdu: usize) -> BytesMut {
        Spares::default().buffer(ulpdu)
    }

    /// The FPDU's bytes on the wire. `crc` replaces the right CRC, and is in the wire's byte order.
    pub fn frame(&mut self, mut bytes: BytesMut, crc: Option<u32>) -> Bytes {
        bytes.resize(plain_size(bytes.len() - LENGTH_FIELD), 0);
        if self.framing.markers {
            let (mut marked, mut rest) =
                (BytesMut::with_capacity(bytes.len() + bytes.len() / 64 + MARKER), &bytes[..]);
            for (marker, len) in runs(self.phase, bytes.len()) {
                if marker {
                    marked.extend_from_slice(
                        &u32::from(pointer(self.phase, marked.len())).to_be_bytes(),
                    );
                }
                marked.extend_from_slice(&rest[..len]);
                rest = &rest[len..];
            }
            self.phase = (self.phase + marked.len()) % MARKER_INTERVAL;
            bytes = marked;
        }
        let covered = bytes.len() - CRC_FIELD;
        let right = || {
            if self.framing.crc { self::crc(&bytes[..covered]) } else { [0; CRC_FIELD] }
        };
        let word = crc.map_or_else(right, u32::to_be_bytes);
        bytes[covered..].copy_from_slice(&word);
        bytes.freeze()
    }
}

/// The content of a received FPDU.
#[derive(Clone, Debug)]
pub struct Ulpdu {
    pub bytes: Bytes,
    /// The CRC field in the wire's byte order, and what it should be if CRCs are on.
    pub crc: u32,
    pub right_crc: Option<u32>,
    pub markers_good: bool,
}

impl Ulpdu {
    pub fn is_crc_good(&self) -> bool {
        self.right_crc.is_none_or(|right| right == self.crc)
    }
}

#[derive(Debug)]
pub struct Deframer {
    framing: Framing,
    phase: usize,
    /// What is left of the last piece of the stream.
    rest: Bytes,
    /// The start of an FPDU that spans pieces.
    partial: Vec<u8>,
}

impl Deframer {
    pub fn new(framing: Framing) -> Deframer {
        Deframer { framing, phase: 0, rest: Bytes::new(), partial: Vec::new() }
    }

    /// The next FPDU, taking as many pieces of the stream from `more` as it needs.
    pub fn next(&mut self, mut more: impl FnMut() -> Option<Bytes>) -> Option<Ulpdu> {
        loop {
            if self.rest.is_empty() {
                self.rest = more()?;
            }
            let whole = self
                .sizes(&self.rest)
                .filter(|sizes| self.partial.is_empty() && sizes.1 <= self.rest.len());
            if let Some((ulpdu, wire)) = whole {
                let fpdu = if wire == self.rest.len() {
                    std::mem::take(&mut self.rest)
                } else {
                    self.rest.split_to(wire)
                };
                return Some(self.open(fpdu, ulpdu));
            }
            let wanted =
                self.sizes(&self.partial).map_or(self.lead() + LENGTH_FIELD, |sizes| sizes.1);
            let take = self.rest.len().min(wanted - self.partial.len());
            self.partial.extend_from_slice(&self.rest.split_to(take));
            if let Some((ulpdu, _)) =
                self.sizes(&self.partial).filter(|sizes| sizes.1 == self.partial.len())
            {
                let fpdu = std::mem::take(&mut self.partial).into();
                return Some(self.open(fpdu, ulpdu));
            }
        }
    }

    /// The size of the marker, if any, in front of the next length field.
    fn lead(&self) -> usize {
        if self.framing.markers && self.phase == 0 { MARKER } else { 0 }
    }

    /// The sizes of the ULPDU and of the whole FPDU that `bytes` is the start of.
    fn sizes(&self, bytes: &[u8]) -> Option<(usize, usize)> {
        let ulpdu = u16::from_be_bytes(*bytes.get(self.lead()..)?.first_chunk()?).into();
        let markers = if self.framing.markers {
            runs(self.phase, plain_size(ulpdu)).filter(|run| run.0).count()
        } else {
            0
        };
        Some((ulpdu, plain_size(ulpdu) + markers * MARKER))
    }

    fn open(&mut self, mut fpdu: Bytes, ulpdu: usize) -> Ulpdu {
        let (covered, word) = fpdu.split_last_chunk().expect("an FPDU is longer than its CRC");
        let (crc, right_crc) =
            (u32::from_be_bytes(*word), self.framing.crc.then(|| u32::from_be_bytes(crc(covered))));
        let mut markers_good = true;
        if self.framing.markers {
            let (mut plain, mut at) = (Vec::with_capacity(fpdu.len()), 0);
            for (marker, len) in runs(self.phase, plain_size(ulpdu)) {
                if marker {
                    markers_good &= u16::from_be_bytes([fpdu[at + 2], fpdu[at + 3]]) & !3
                        == pointer(self.phase, at);
                    at += MARKER;
                }
                plain.extend_from_slice(&fpdu[at..at + len]);
                at += len;
            }
            self.phase = (self.phase + fpdu.len()) % MARKER_INTERVAL;
            fpdu = plain.into();
        }
        fpdu.truncate(LENGTH_FIELD + ulpdu);
        bytes::Buf::advance(&mut fpdu, LENGTH_FIELD);
        Ulpdu { bytes: fpdu, crc, right_crc, markers_good }
    }
}

//! FPDUs: length, padding, CRC and markers (RFC 5044 section 4).

use crate::bytes::{Bytes, BytesMut};
use crate::crc::crc32c;

/// The bytes of an FPDU before its ULPDU.
pub const LENGTH_FIELD: usize = 2;
pub(crate) const CRC_FIELD: usize = 4;
/// What a buffer has beyond its FPDU.
const SPARE_ROOM: usize = 8;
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
#[inline]
pub fn crc(bytes: &[u8]) -> [u8; CRC_FIELD] {
    crc32c(bytes).to_le_bytes()
}

/// The size of an FPDU without its markers.
pub(crate) fn plain_size(ulpdu: usize) -> usize {
    (LENGTH_FIELD + ulpdu).next_multiple_of(4) + CRC_FIELD
}

/// The runs of an FPDU of `plain` bytes that starts at `phase` in the marker interval:
/// whether a marker comes first, and how many bytes follow.
fn runs(mut phase: usize, mut plain: usize) -> impl Iterator<Item = (bool, usize)> {
    std::iter::from_fn(move || {
        let marked = phase == 0;
        let len = plain.min(MARKER_INTERVAL - if marked { MARKER } else { phase });
        phase = 0;
        plain -= len;
        (len > 0).then_some((marked, len))
    })
}

/// The pointer of a marker that lies `at` bytes into an FPDU which starts at `phase`.
fn pointer(phase: usize, at: usize) -> u16 {
    at.saturating_sub(if phase == 0 { MARKER } else { 0 }) as u16
}

/// The buffers of FPDUs that were acknowledged. Using one again spares its allocation and zeroing.
#[derive(Debug, Default)]
pub(crate) struct Spares(Vec<BytesMut>);

impl Spares {
    /// Enough for one connection's flight at an MTU of 1500.
    const MOST: usize = 256;
    /// Smaller ones are cheap to allocate.
    const LEAST_SIZE: usize = 1024;

    pub fn give(&mut self, spent: Bytes) {
        if spent.len() >= Self::LEAST_SIZE && self.0.len() < Self::MOST {
            self.0.extend(spent.into_mut());
        }
    }

    /// One of the wrong size goes, so that they follow a change of the MSS.
    fn take(&mut self, size: usize) -> Option<BytesMut> {
        if size < Self::LEAST_SIZE {
            return None;
        }
        self.0.pop().filter(|spare| (size + SPARE_ROOM..2 * size).contains(&spare.capacity()))
    }

    /// As [`Framer::buffer`], but the ULPDU's place may hold old bytes: all of it must be written.
    #[inline(always)]
    pub fn buffer(&mut self, ulpdu: usize) -> BytesMut {
        let size = plain_size(ulpdu);
        let mut bytes =
            self.take(size).unwrap_or_else(|| Vec::with_capacity(size + SPARE_ROOM).into());
        bytes.resize(LENGTH_FIELD + ulpdu, 0);
        bytes[..LENGTH_FIELD].copy_from_slice(&(ulpdu as u16).to_be_bytes());
        bytes
    }
}

/// Makes the FPDUs of one direction of a stream.
#[derive(Debug)]
pub struct Framer {
    framing: Framing,
    phase: usize,
}

impl Framer {
    /// For a stream that has had no FPDU yet.
    pub fn new(framing: Framing) -> Framer {
        Framer { framing, phase: 0 }
    }

    /// A zeroed buffer for [`Framer::frame`]: the length field, then the place for a ULPDU.
    pub fn buffer(ulpdu: usize) -> BytesMut {
        Spares::default().buffer(ulpdu)
    }

    /// The FPDU's bytes on the wire. `crc` replaces the right CRC, and is in the wire's byte order.
    #[inline(always)]
    pub fn frame(&mut self, mut bytes: BytesMut, crc: Option<u32>) -> Bytes {
        let size = plain_size(bytes.len() - LENGTH_FIELD);
        // Room for the longest padding and the CRC. A fixed length makes this one store.
        bytes.extend_from_slice(&[0; SPARE_ROOM]);
        bytes.truncate(size);
        if self.framing.markers {
            bytes = self.add_markers(&bytes);
        }
        let (covered, word) = bytes.split_last_chunk_mut().expect("an FPDU is longer than its CRC");
        *word = match crc {
            Some(crc) => crc.to_be_bytes(),
            None if self.framing.crc => self::crc(covered),
            None => [0; CRC_FIELD],
        };
        bytes.freeze()
    }

    #[inline(never)]
    fn add_markers(&mut self, mut plain: &[u8]) -> BytesMut {
        let mut marked = Vec::with_capacity(plain.len() + plain.len() / 64 + MARKER);
        for (marker, len) in runs(self.phase, plain.len()) {
            if marker {
                let pointer = u32::from(pointer(self.phase, marked.len()));
                marked.extend_from_slice(&pointer.to_be_bytes());
            }
            marked.extend_from_slice(&plain[..len]);
            plain = &plain[len..];
        }
        self.phase = (self.phase + marked.len()) % MARKER_INTERVAL;
        marked.into()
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
    /// Also true if CRCs are off.
    pub fn is_crc_good(&self) -> bool {
        self.right_crc.is_none_or(|right| right == self.crc)
    }
}

/// The length of an FPDU's ULPDU, and of all of it with its markers.
struct Size {
    ulpdu: usize,
    wire: usize,
}

/// Finds the FPDUs in one direction of a stream.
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
    /// For a stream whose next byte begins its first FPDU.
    pub fn new(framing: Framing) -> Deframer {
        Deframer { framing, phase: 0, rest: Bytes::new(), partial: Vec::new() }
    }

    /// The next FPDU, taking as many pieces of the stream from `more` as it needs.
    #[inline(always)]
    pub fn next(&mut self, mut more: impl FnMut() -> Option<Bytes>) -> Option<Ulpdu> {
        let (fpdu, ulpdu) = loop {
            let piece = if self.rest.is_empty() { more()? } else { std::mem::take(&mut self.rest) };
            if self.partial.is_empty()
                && let Some(size) = self.size(&piece)
                && size.wire == piece.len()
            {
                break (piece, size.ulpdu);
            }
            self.rest = piece;
            if let Some(found) = self.cut() {
                break found;
            }
        };
        Some(self.open(fpdu, ulpdu))
    }

    /// Whether it has no bytes that it has not returned.
    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.rest.is_empty() && self.partial.is_empty()
    }

    /// Forgets the FPDU that it has begun. Returns its start, and a deframer for the stream from
    /// there on that checks no CRCs.
    pub(crate) fn give_up(&mut self) -> (Vec<u8>, Deframer) {
        let unchecked = Deframer::new(Framing { crc: false, ..self.framing });
        (std::mem::take(&mut self.partial), Deframer { phase: self.phase, ..unchecked })
    }

    /// Takes bytes off a piece that is not exactly one FPDU. Returns an FPDU, once it has one, with
    /// the length of its ULPDU.
    #[inline(never)]
    fn cut(&mut self) -> Option<(Bytes, usize)> {
        if self.partial.is_empty()
            && let Some(size) = self.size(&self.rest)
            && size.wire <= self.rest.len()
        {
            return Some((self.take(size.wire), size.ulpdu));
        }
        let wanted = match self.size(&self.partial) {
            Some(size) => size.wire,
            None => self.lead() + LENGTH_FIELD,
        };
        let part = self.take(self.rest.len().min(wanted - self.partial.len()));
        self.partial.extend_from_slice(&part);
        let size = self.size(&self.partial).filter(|size| size.wire == self.partial.len())?;
        Some((std::mem::take(&mut self.partial).into(), size.ulpdu))
    }

    /// With its last bytes, `rest` lets go of its buffer.
    fn take(&mut self, count: usize) -> Bytes {
        if count == self.rest.len() {
            std::mem::take(&mut self.rest)
        } else {
            self.rest.split_to(count)
        }
    }

    /// The size of the marker, if any, in front of the next length field.
    fn lead(&self) -> usize {
        if self.framing.markers && self.phase == 0 { MARKER } else { 0 }
    }

    /// The size of the FPDU that `bytes` is the start of.
    #[inline(always)]
    fn size(&self, bytes: &[u8]) -> Option<Size> {
        let ulpdu = u16::from_be_bytes(*bytes.get(self.lead()..)?.first_chunk()?).into();
        let markers = if self.framing.markers {
            runs(self.phase, plain_size(ulpdu)).filter(|(marker, _)| *marker).count()
        } else {
            0
        };
        Some(Size { ulpdu, wire: plain_size(ulpdu) + markers * MARKER })
    }

    #[inline(always)]
    fn open(&mut self, mut fpdu: Bytes, ulpdu: usize) -> Ulpdu {
        let (covered, word) = fpdu.split_last_chunk().expect("an FPDU is longer than its CRC");
        let right_crc = self.framing.crc.then(|| u32::from_be_bytes(crc(covered)));
        let crc = u32::from_be_bytes(*word);
        let mut markers_good = true;
        if self.framing.markers {
            (fpdu, markers_good) = self.remove_markers(&fpdu, ulpdu);
        }
        fpdu.truncate(LENGTH_FIELD + ulpdu);
        fpdu.advance(LENGTH_FIELD);
        Ulpdu { bytes: fpdu, crc, right_crc, markers_good }
    }

    /// The FPDU without its markers, and whether those were right.
    #[inline(never)]
    fn remove_markers(&mut self, fpdu: &[u8], ulpdu: usize) -> (Bytes, bool) {
        let mut plain = Vec::with_capacity(fpdu.len());
        let (mut at, mut are_good) = (0, true);
        for (marker, len) in runs(self.phase, plain_size(ulpdu)) {
            if marker {
                are_good &= u16::from_be_bytes([fpdu[at + 2], fpdu[at + 3]]) & !3
                    == pointer(self.phase, at);
                at += MARKER;
            }
            plain.extend_from_slice(&fpdu[at..at + len]);
            at += len;
        }
        self.phase = (self.phase + fpdu.len()) % MARKER_INTERVAL;
        (plain.into(), are_good)
    }
}

//! One direction of a TCP connection that is only watched: finds its messages, and keeps their edits.

use firmware::bytes::Bytes;
use firmware::iwarp::engine::{Change, HeadKind};
use std::collections::BTreeMap;

/// Segments kept beyond a gap. With more, the stream is no longer read.
const MAX_PIECES: usize = 8192;

/// The head of a message, and its offset in the stream.
pub struct Found {
    pub kind: HeadKind,
    pub start: u64,
    pub head: Vec<u8>,
}

/// Offsets count from the first byte behind the SYN.
pub struct Stream {
    /// The sequence number of offset 0.
    first: u32,
    /// The offset behind the furthest byte that has gone on.
    passed: u64,
    /// As much of the next message's head as has come. `None` once it is no longer read.
    next: Option<Found>,
    /// Payloads by their offsets, which may have bytes of heads to come.
    pieces: BTreeMap<u64, Bytes>,
    /// They stay until they are acknowledged, as TCP may send their bytes again.
    changes: BTreeMap<u64, Change>,
}

impl Stream {
    /// The stream that follows a SYN, and begins with a message of this `kind`.
    pub fn new(syn: u32, kind: HeadKind) -> Stream {
        Stream {
            first: syn.wrapping_add(1),
            passed: 0,
            next: Some(Found { kind, start: 0, head: Vec::new() }),
            pieces: BTreeMap::new(),
            changes: BTreeMap::new(),
        }
    }

    pub fn follows(&self, syn: u32) -> bool {
        self.first == syn.wrapping_add(1)
    }

    /// The sequence number that the receiver expects next, if no frame was lost.
    pub fn next_number(&self) -> u32 {
        self.first.wrapping_add(self.passed as u32)
    }

    /// `None` before the stream's start.
    fn offset(&self, number: u32) -> Option<u64> {
        self.passed.checked_add_signed((number.wrapping_sub(self.next_number()) as i32).into())
    }

    /// How many bytes from `start` on may have reached the receiver.
    pub fn gone_from(&self, start: u64) -> usize {
        self.passed.saturating_sub(start) as usize
    }

    /// Takes a segment's payload. It may be taken again.
    pub fn take(&mut self, number: u32, payload: &Bytes) {
        let Some(offset) = self.offset(number).filter(|_| self.next.is_some()) else { return };
        let piece = self.pieces.entry(offset).or_default();
        if piece.len() < payload.len() {
            *piece = payload.clone();
        }
        if self.pieces.len() > MAX_PIECES {
            self.stop();
        }
    }

    /// No more messages are found.
    pub fn stop(&mut self) {
        self.next = None;
        self.pieces.clear();
    }

    /// The next message whose head has come. The rest of the messages before it may not have.
    pub fn find(&mut self) -> Option<Found> {
        let next = self.next.as_mut()?;
        while let missing @ 1.. = next.kind.head_size(&next.head) - next.head.len() {
            let at = next.start + next.head.len() as u64;
            let piece = self.pieces.first_entry().filter(|piece| *piece.key() <= at)?;
            match piece.get().get((at - piece.key()) as usize..) {
                None | Some([]) => _ = piece.remove(),
                Some(rest) => next.head.extend(rest.iter().take(missing)),
            }
        }
        let start = next.start + next.kind.message_size(&next.head) as u64;
        self.next.replace(Found { kind: HeadKind::Fpdu, start, head: Vec::new() })
    }

    /// Keeps the edits of the message at `start`.
    pub fn change(&mut self, start: u64, changes: Vec<(usize, Change)>) {
        self.changes.extend(changes.into_iter().map(|(at, change)| (start + at as u64, change)));
    }

    /// The receiver has all before `number`.
    pub fn acknowledge(&mut self, number: u32) {
        if let Some(offset) = self.offset(number) {
            self.changes = self.changes.split_off(&offset);
        }
    }

    /// A segment goes on. Returns its new payload, if edits reach into it.
    pub fn pass(&mut self, number: u32, payload: &[u8], has_fin: bool) -> Option<Bytes> {
        let start = self.offset(number)?;
        let end = start + payload.len() as u64;
        self.passed = self.passed.max(end + u64::from(has_fin));
        let mut edited = None;
        for (at, change) in self.changes.range(start..end) {
            let byte = &mut edited.get_or_insert_with(|| payload.to_vec())[(at - start) as usize];
            match *change {
                Change::Flip(bits) => *byte ^= bits,
                Change::Put(new) => *byte = new,
            }
        }
        edited.map(Bytes::from)
    }
}

//! The receiving half of TCP: reordering, the window, and when to acknowledge.

use crate::bytes::Bytes;
use std::collections::{BTreeMap, VecDeque};

/// Segments kept, in order and out of it: tiny ones must not cost more than the window suggests.
const MAX_PIECES: usize = 1024;
const SEGMENTS_PER_ACK: u32 = 16;
const LEAST_BUFFER: u32 = 1024;

#[derive(Debug, Default)]
pub struct Receiver {
    unread: VecDeque<Bytes>,
    early: BTreeMap<u64, Bytes>,
    /// They can overlap, so the window alone does not bound their size.
    early_bytes: usize,
    /// The offset behind the bytes that arrived in order.
    received: u64,
    read: u64,
    fin_at: Option<u64>,
    buffer: u64,
    /// The window's right edge as the peer last heard it, and how wide the window can be stated.
    advertised: u64,
    widest: u64,
    unacknowledged: u32,
}

impl Receiver {
    pub fn new(buffer: u32) -> Receiver {
        Receiver { buffer: buffer.max(LEAST_BUFFER).into(), ..Receiver::default() }
    }

    fn has_fin(&self) -> bool {
        self.fin_at == Some(self.received)
    }

    /// The offset that we acknowledge.
    pub fn next(&self) -> u64 {
        self.received + u64::from(self.has_fin())
    }

    fn edge(&self) -> u64 {
        self.read + self.buffer
    }

    /// A peer that has sent its FIN may still number a reset as that FIN.
    pub fn accepts_reset_at(&self, offset: i64) -> bool {
        (self.received as i64..=self.edge() as i64 + 1).contains(&offset)
    }

    /// Whether a segment at `offset` can belong to this connection at all.
    pub fn is_near(&self, offset: i64) -> bool {
        (self.received as i64 - 2 * self.buffer as i64..=self.edge() as i64 + 1).contains(&offset)
    }

    #[inline(always)]
    pub fn handle_data(&mut self, offset: i64, mut payload: Bytes, fin: bool) {
        let expected = self.next() as i64;
        let end = offset + payload.len() as i64;
        if payload.is_empty() && !fin {
            if offset < expected {
                self.ack_now();
            }
            return;
        }
        self.unacknowledged += 1;
        // A duplicate, a gap or a filled gap is news that the sender needs at once (RFC 5681 section 4.2).
        if offset != expected || !self.early.is_empty() {
            self.ack_now();
        }
        let limit = self.fin_at.unwrap_or(self.edge()) as i64;
        if fin && (self.received as i64..=limit).contains(&end) {
            self.fin_at.get_or_insert(end as u64);
        }
        let from = offset.max(self.received as i64);
        let to = end.min(limit);
        if from >= to {
            return;
        }
        payload.truncate((to - offset) as usize);
        payload.advance((from - offset) as usize);
        if 2 * (to - from) < end - offset {
            // A few new bytes must not keep a whole frame alive.
            payload = Bytes::copy_from_slice(&payload);
        }
        if from as u64 == self.received {
            self.append(payload);
        } else if self.early.len() < MAX_PIECES && (self.early_bytes as u64) < 2 * self.buffer {
            self.early_bytes += payload.len();
            self.early_bytes -= self.early.insert(from as u64, payload).map_or(0, |old| old.len());
        }
        if !self.early.is_empty() {
            self.take_early();
        }
    }

    /// Takes what no gap keeps back any more.
    #[inline(never)]
    fn take_early(&mut self) {
        while let Some(entry) = self.early.first_entry()
            && *entry.key() <= self.received
        {
            let (start, mut bytes) = entry.remove_entry();
            self.early_bytes -= bytes.len();
            bytes
                .truncate(self.fin_at.map_or(usize::MAX, |fin| fin.saturating_sub(start) as usize));
            bytes.advance(bytes.len().min((self.received - start) as usize));
            self.append(bytes);
        }
    }

    #[inline(always)]
    fn append(&mut self, bytes: Bytes) {
        if bytes.is_empty() {
            return;
        }
        if self.unread.len() >= MAX_PIECES {
            self.unread = [self.unread.make_contiguous().concat().into()].into();
        }
        self.received += bytes.len() as u64;
        self.unread.push_back(bytes);
    }

    #[inline(always)]
    pub fn read(&mut self, most: usize) -> Option<Bytes> {
        if most == 0 {
            return None;
        }
        let front = self.unread.front_mut()?;
        let bytes =
            if front.len() > most { front.split_to(most) } else { self.unread.pop_front()? };
        self.read += bytes.len() as u64;
        Some(bytes)
    }

    pub fn is_at_end(&self) -> bool {
        self.has_fin() && self.unread.is_empty()
    }

    pub fn ack_now(&mut self) {
        self.unacknowledged = SEGMENTS_PER_ACK;
    }

    pub fn owes_ack_now(&self) -> bool {
        self.unacknowledged >= SEGMENTS_PER_ACK
    }

    /// Also true when reading has opened much of the window again.
    pub fn owes_ack(&self) -> bool {
        let opened = self.edge().min(self.received + self.widest).saturating_sub(self.advertised);
        self.unacknowledged > 0 || !self.has_fin() && opened >= self.buffer.min(self.widest) / 2
    }

    /// The window field of a segment that is about to leave.
    pub fn advertise(&mut self, scale: u8) -> u16 {
        let field = u16::try_from((self.edge() - self.received) >> scale).unwrap_or(u16::MAX);
        // Reckoned from the true edge: what the scale rounds off must not look like an opening.
        self.widest = u64::from(u16::MAX) << scale;
        self.advertised = self.edge().min(self.received + self.widest);
        self.unacknowledged = 0;
        field
    }
}

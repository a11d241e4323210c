//! The sending half of TCP: the queue, the windows, and loss recovery.

use super::rto::Rto;
use crate::bytes::Bytes;
use crate::time::Time;
use std::collections::VecDeque;

const BUFFER_BYTES: u64 = 256 << 10;
const BUFFER_RECORDS: usize = 1024;
const INITIAL_SEGMENTS: u64 = 10;
const DUPLICATES_FOR_LOSS: u32 = 3;

/// What one segment carries.
pub struct Piece {
    pub offset: u64,
    pub payload: Bytes,
    pub fin: bool,
}

#[derive(Debug, Default)]
pub struct Sender {
    /// Unacknowledged records of at most one segment each, with their offsets.
    records: VecDeque<(u64, Bytes)>,
    /// The records that the last acknowledgement has freed.
    pub spent: Vec<Bytes>,
    /// The record that holds `next`.
    cursor: usize,
    acked: u64,
    next: u64,
    highest: u64,
    written: u64,
    closed: bool,
    mss: u64,
    window: u64,
    cwnd: u64,
    ssthresh: u64,
    duplicates: u32,
    /// In fast recovery until this offset is acknowledged.
    recovery: Option<u64>,
    resend_first: bool,
    probe_due: bool,
    rto: Rto,
    timer: Option<Time>,
    /// The offset whose acknowledgement is being timed, and when it left.
    timing: Option<(u64, Time)>,
    waiting_since: Option<Time>,
    pub retransmissions: u64,
}

impl Sender {
    pub fn new(mss: u16) -> Sender {
        Sender { mss: mss.into(), ssthresh: u64::MAX, ..Sender::default() }
    }

    pub fn synchronise(&mut self, mss: u16, window: u32) {
        self.mss = mss.into();
        self.window = window.into();
        self.cwnd = self.mss * INITIAL_SEGMENTS;
    }

    pub fn syn_sent(&mut self, now: Time) {
        self.timing = if self.rto.is_backed_off() { None } else { Some((0, now)) };
        self.timer = Some(now + self.rto.current());
    }

    pub fn handshake_done(&mut self, now: Time) {
        self.take_sample(now);
        self.rto.restart();
        self.timer = None;
    }

    #[inline(always)]
    pub fn write(&mut self, mut record: Bytes) {
        if record.is_empty() || self.closed {
            return;
        }
        while record.len() > self.mss as usize {
            self.push(record.split_to(self.mss as usize));
        }
        self.push(record);
    }

    #[inline(always)]
    fn push(&mut self, record: Bytes) {
        let start = self.written;
        self.written += record.len() as u64;
        self.records.push_back((start, record));
    }

    /// Gives back the room that a burst has taken, if that is over.
    pub fn rest(&mut self) {
        if self.records.is_empty() {
            self.records.shrink_to(8);
            self.spent = Vec::new();
        }
    }

    pub fn has_room(&self) -> bool {
        self.written.saturating_sub(self.acked) < BUFFER_BYTES
            && self.records.len() < BUFFER_RECORDS
    }

    pub fn close(&mut self) {
        self.closed = true;
    }

    pub fn is_closed(&self) -> bool {
        self.closed
    }

    pub fn acked(&self) -> u64 {
        self.acked
    }

    pub fn highest(&self) -> u64 {
        self.highest
    }

    pub fn written(&self) -> u64 {
        self.written
    }

    pub fn timer(&self) -> Option<Time> {
        self.timer
    }

    pub fn waiting_since(&self) -> Option<Time> {
        self.waiting_since
    }

    /// `bare` says that the segment carried nothing else.
    pub fn handle_ack(&mut self, ack: u64, window: u64, bare: bool, now: Time) {
        let old_window = std::mem::replace(&mut self.window, window);
        if ack > self.acked {
            self.advance(ack, now);
        } else if self.acked == self.highest || window == 0 {
            // The peer answers our probes: it is slow, not dead.
            self.waiting_since = None;
            if window > old_window && self.acked == self.highest {
                if old_window == 0 {
                    self.rto.end_probing();
                }
                self.timer = None;
            }
        } else if bare && window == old_window {
            self.duplicates += 1;
            if self.duplicates == DUPLICATES_FOR_LOSS && self.recovery.is_none() {
                self.halve();
                self.cwnd = self.ssthresh;
                self.recovery = Some(self.highest);
                self.resend_first = true;
            }
        }
    }

    fn advance(&mut self, ack: u64, now: Time) {
        let newly = ack - std::mem::replace(&mut self.acked, ack);
        self.spent.clear();
        let freed = self
            .records
            .iter()
            .take_while(|(start, bytes)| start + bytes.len() as u64 <= ack)
            .count();
        self.spent.extend(self.records.drain(..freed).map(|(_, bytes)| bytes));
        self.cursor = self.cursor.saturating_sub(freed);
        self.next = self.next.max(ack);
        self.duplicates = 0;
        // An acknowledgement short of the recovery point shows the next hole.
        self.recovery = self.recovery.filter(|&point| ack < point);
        self.resend_first = self.recovery.is_some();
        if self.recovery.is_none() {
            let growth = if self.cwnd < self.ssthresh {
                newly
            } else {
                (self.mss * newly / self.cwnd).max(1)
            };
            self.cwnd = (self.cwnd + growth).min(2 * BUFFER_BYTES);
        }
        self.take_sample(now);
        if ack < self.highest {
            self.waiting_since = Some(now);
            self.timer = Some(now + self.rto.current());
        } else {
            self.waiting_since = None;
            self.timer = None;
        }
    }

    fn take_sample(&mut self, now: Time) {
        if let Some((_, sent)) = self.timing.take_if(|timing| timing.0 <= self.acked) {
            self.rto.sample(now.since(sent));
        }
    }

    fn halve(&mut self) {
        self.ssthresh = ((self.highest - self.acked) / 2).max(2 * self.mss);
    }

    pub fn handle_timeout(&mut self, established: bool) {
        self.timer = None;
        self.timing = None;
        self.rto.back_off();
        if !established {
            self.retransmissions += 1;
            return;
        }
        if self.acked < self.highest {
            self.halve();
            self.cwnd = self.mss;
            self.recovery = None;
            self.duplicates = 0;
            self.next = self.acked;
            self.cursor = 0;
        }
        self.probe_due = true;
    }

    #[inline(always)]
    pub fn poll(&mut self, now: Time) -> Option<Piece> {
        let probe_due = std::mem::take(&mut self.probe_due);
        let piece = if std::mem::take(&mut self.resend_first) {
            self.piece(0, self.acked, self.highest - self.acked)
        } else {
            self.next_piece()
        };
        let unsent = self.next < self.written;
        if self.timer.is_none() && (piece.is_some() || unsent) {
            self.timer = Some(now + self.rto.current());
        }
        let Some(piece) = piece else {
            return if probe_due && unsent { Some(self.probe(now)) } else { None };
        };
        self.waiting_since.get_or_insert(now);
        let end = piece.offset + piece.payload.len() as u64 + u64::from(piece.fin);
        if piece.offset < self.highest {
            self.retransmissions += 1;
            self.timing = None;
        } else {
            self.timing.get_or_insert((end, now));
        }
        self.highest = self.highest.max(end);
        Some(piece)
    }

    /// A segment from before the window makes the peer say what its window is.
    fn probe(&mut self, now: Time) -> Piece {
        self.waiting_since.get_or_insert(now);
        Piece { offset: self.acked.wrapping_sub(1), payload: Bytes::new(), fin: false }
    }

    #[inline(always)]
    fn next_piece(&mut self) -> Option<Piece> {
        let flying = self.next - self.acked;
        // Each duplicate tells of a segment that has left the network (RFC 3042).
        let cwnd = self.cwnd + u64::from(self.duplicates) * self.mss;
        let room = self.window.min(cwnd).saturating_sub(flying);
        if let Some((start, bytes)) = self.records.get(self.cursor) {
            let left = start + bytes.len() as u64 - self.next;
            // A record is cut only for a window that no acknowledgement is coming to open.
            if room == 0 || room < left && flying > 0 {
                return None;
            }
            let piece = self.piece(self.cursor, self.next, room)?;
            self.next += piece.payload.len() as u64;
            self.cursor += usize::from(room >= left);
            return Some(piece);
        }
        let fin = self.piece(self.cursor, self.next, 0)?;
        self.next += 1;
        Some(fin)
    }

    /// At most `most` bytes of a record from `offset`, or the FIN behind the last record.
    #[inline(always)]
    fn piece(&self, record: usize, offset: u64, most: u64) -> Option<Piece> {
        let Some((start, bytes)) = self.records.get(record) else {
            if self.closed && offset == self.written {
                return Some(Piece { offset, payload: Bytes::new(), fin: true });
            }
            return None;
        };
        let from = (offset - start) as usize;
        Some(Piece {
            offset,
            payload: bytes.slice(from..bytes.len().min(from + most as usize)),
            fin: false,
        })
    }
}

//! For a card that cannot join an FPDU which straddles segments, and has its driver do that.
//!
//! From such an FPDU's first byte on the stream goes to the driver, which gives it back in whole
//! FPDUs. Once all has come back, the card reads on by itself.

use crate::ConnId;
use crate::bytes::Bytes;
use crate::iwarp::event::EngineEvent;
use crate::iwarp::mpa::{Deframer, Ulpdu};
use crate::iwarp::tcp::Tcp;
use std::collections::VecDeque;

/// The driver has no more bytes of one stream at a time. It is twice the longest FPDU.
const MAX_LENT: u32 = 1 << 17;

/// A time in which the stream goes by way of the driver. Offsets count from the stream's first FPDU.
#[derive(Debug)]
struct Loan {
    /// Where it has begun.
    first: u32,
    /// The offset of the next byte that the driver is to give back.
    next: u32,
    /// It finds the FPDUs in what the driver gets, so that a FIN can wait for them.
    finder: Deframer,
    /// How many it has found that have not come back.
    missing: usize,
    returned: VecDeque<Bytes>,
}

#[derive(Debug, Default)]
pub(super) struct Partials {
    /// How many bytes were taken from TCP.
    taken: u32,
    loan: Option<Box<Loan>>,
    /// What the driver is to get: where its loan has begun, its own offset, and its bytes.
    lent: Vec<(u32, u32, Bytes)>,
}

impl Partials {
    /// The next FPDU that has come whole, from the peer or from the driver.
    #[inline(always)]
    pub fn next(&mut self, deframer: &mut Deframer, tcp: &mut Tcp) -> Option<Ulpdu> {
        if self.loan.is_none() {
            // The deframer would join a second segment to the first.
            let mut may_read = deframer.is_empty();
            let read = || {
                let piece = std::mem::take(&mut may_read).then(|| tcp.read(usize::MAX))??;
                self.taken = self.taken.wrapping_add(piece.len() as u32);
                Some(piece)
            };
            let found = deframer.next(read);
            if found.is_some() || deframer.is_empty() {
                return found;
            }
        }
        self.next_returned(deframer, tcp)
    }

    #[cold]
    fn next_returned(&mut self, deframer: &mut Deframer, tcp: &mut Tcp) -> Option<Ulpdu> {
        let most = tcp.mss().into();
        if self.loan.is_none() {
            let (start, finder) = deframer.give_up();
            let first = self.taken.wrapping_sub(start.len() as u32);
            let returned = VecDeque::new();
            self.loan = Some(Box::new(Loan { first, next: first, finder, missing: 0, returned }));
            self.taken = first;
            start.chunks(most).for_each(|piece| self.lend(Bytes::copy_from_slice(piece)));
        }
        let loan = self.loan.as_mut()?;
        if let Some(ulpdu) = deframer.next(|| loan.returned.pop_front()) {
            loan.missing = loan.missing.saturating_sub(1);
            return Some(ulpdu);
        }
        let next = loan.next;
        if next == self.taken && deframer.is_empty() {
            self.loan = None;
            return self.next(deframer, tcp);
        }
        while self.taken.wrapping_sub(next) < MAX_LENT
            && let Some(piece) = tcp.read(most)
        {
            self.lend(piece);
        }
        None
    }

    fn lend(&mut self, piece: Bytes) {
        let Some(loan) = &mut self.loan else { return };
        self.lent.push((loan.first, self.taken, piece.clone()));
        self.taken = self.taken.wrapping_add(piece.len() as u32);
        let mut piece = Some(piece);
        loan.missing += std::iter::from_fn(|| loan.finder.next(|| piece.take())).count();
    }

    /// The events for what was lent since the last call.
    pub fn events(&mut self, conn: ConnId) -> impl Iterator<Item = EngineEvent> {
        self.lent.drain(..).map(move |(first, offset, bytes)| EngineEvent::Partial {
            conn,
            first,
            offset,
            bytes: bytes.to_vec(),
        })
    }

    /// Takes bytes back, and says whether they are the next that the driver has.
    pub fn take_back(&mut self, offset: u32, bytes: &[u8]) -> bool {
        let Some(loan) = self.loan.as_mut().filter(|loan| loan.next == offset) else {
            return false;
        };
        let fits = bytes.len() <= self.taken.wrapping_sub(offset) as usize;
        if fits && !bytes.is_empty() {
            loan.next = offset.wrapping_add(bytes.len() as u32);
            loan.returned.push_back(Bytes::copy_from_slice(bytes));
        }
        fits
    }

    /// Whether the driver has a whole FPDU.
    pub fn is_waiting(&self) -> bool {
        self.loan.as_ref().is_some_and(|loan| loan.missing > 0)
    }
}

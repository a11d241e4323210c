//! Shared bytes for one thread.
//!
//! The `bytes` crate counts its references atomically. A frame has its count changed four times, each
//! right behind a copy of its payload, for which the processor must then wait.

use std::borrow::Borrow;
use std::fmt;
use std::ops::{Deref, DerefMut, Range};
use std::rc::Rc;

/// A part of a buffer that others may have parts of. A clone copies no bytes.
///
/// It is two words, so that it is passed in registers.
#[derive(Clone, Default)]
pub struct Bytes {
    whole: Option<Rc<Vec<u8>>>,
    /// The part's start in the upper half, and its length in the lower.
    place: u64,
}

impl Bytes {
    /// No bytes, and no allocation.
    pub const fn new() -> Bytes {
        Bytes { whole: None, place: 0 }
    }

    /// In a buffer of their own.
    pub fn copy_from_slice(bytes: &[u8]) -> Bytes {
        bytes.to_vec().into()
    }

    #[inline(always)]
    fn start(&self) -> usize {
        (self.place >> 32) as usize
    }

    /// The `place` of some of its bytes.
    #[inline(always)]
    fn place_of(&self, Range { start, end }: Range<usize>) -> u64 {
        assert!(start <= end && end <= self.len());
        ((self.start() + start) as u64) << 32 | (end - start) as u64
    }

    /// How many there are.
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.place as u32 as usize
    }

    /// Whether there is none.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Some of them. An empty part does not keep the buffer.
    #[inline(always)]
    pub fn slice(&self, range: Range<usize>) -> Bytes {
        let whole = if range.is_empty() { None } else { self.whole.clone() };
        Bytes { whole, place: self.place_of(range) }
    }

    /// Leaves out the first `count`.
    #[inline(always)]
    pub fn advance(&mut self, count: usize) {
        self.place = self.place_of(count..self.len());
    }

    /// Keeps at most the first `len`.
    #[inline(always)]
    pub fn truncate(&mut self, len: usize) {
        self.place = self.place_of(0..len.min(self.len()));
    }

    /// Takes off the first `count`.
    #[inline(always)]
    pub fn split_to(&mut self, count: usize) -> Bytes {
        let first = self.slice(0..count);
        self.advance(count);
        first
    }

    /// Whether nobody else has a part of its buffer.
    #[inline(always)]
    pub fn is_unique(&self) -> bool {
        self.whole.as_ref().is_none_or(|whole| Rc::strong_count(whole) == 1)
    }

    /// The whole buffer, if nobody else has a part of it.
    #[inline(always)]
    pub(crate) fn into_mut(self) -> Option<BytesMut> {
        if self.is_unique() { self.whole.map(BytesMut) } else { None }
    }
}

impl Deref for Bytes {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        match &self.whole {
            Some(whole) => &whole[self.start()..self.start() + self.len()],
            None => &[],
        }
    }
}

impl Borrow<[u8]> for Bytes {
    fn borrow(&self) -> &[u8] {
        self
    }
}

impl From<Vec<u8>> for Bytes {
    fn from(bytes: Vec<u8>) -> Bytes {
        BytesMut::from(bytes).freeze()
    }
}

impl PartialEq for Bytes {
    fn eq(&self, other: &Bytes) -> bool {
        **self == **other
    }
}

impl Eq for Bytes {}

impl fmt::Debug for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "b\"{}\"", self.escape_ascii())
    }
}

/// A buffer that is not shared yet. It has its reference count already, so freezing allocates nothing.
#[derive(Debug)]
pub struct BytesMut(Rc<Vec<u8>>);

impl BytesMut {
    #[inline(always)]
    pub(crate) fn freeze(self) -> Bytes {
        let len = u32::try_from(self.len()).expect("no buffer has 4 GiB");
        Bytes { whole: Some(self.0), place: len.into() }
    }
}

impl From<Vec<u8>> for BytesMut {
    fn from(bytes: Vec<u8>) -> BytesMut {
        BytesMut(Rc::new(bytes))
    }
}

impl Deref for BytesMut {
    type Target = Vec<u8>;

    #[inline(always)]
    fn deref(&self) -> &Vec<u8> {
        &self.0
    }
}

impl DerefMut for BytesMut {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Vec<u8> {
        Rc::get_mut(&mut self.0).expect("it is shared only once it is frozen")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_buffer_can_be_written_again_only_once_its_other_parts_are_gone() {
        let mut rest = Bytes::copy_from_slice(b"abcdef");
        let first = rest.split_to(2);
        rest.truncate(3);
        assert_eq!([&*first, &*rest, &*rest.slice(1..2)], [&b"ab"[..], b"cde", b"d"]);
        assert!(first.into_mut().is_none());
        assert_eq!(*rest.into_mut().unwrap(), *b"abcdef");
    }
}

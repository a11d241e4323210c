//! Spares a look-up that asks for the same as the one before.

use crate::Map;
use std::cell::Cell;
use std::hash::Hash;

/// The place in a map at which a key was last found. Frames come in trains, and all of one want the same.
#[derive(Debug, Default)]
pub(crate) struct Recent(Cell<usize>);

impl Recent {
    /// The place of `key`. The map may have changed since the last call.
    #[inline(always)]
    pub fn find<K: Eq + Hash, V>(&self, map: &Map<K, V>, key: &K) -> Option<usize> {
        if map.get_index(self.0.get()).is_none_or(|(found, _)| found != key) {
            self.0.set(map.get_index_of(key)?);
        }
        Some(self.0.get())
    }
}

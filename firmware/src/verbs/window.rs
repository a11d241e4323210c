//! Memory windows: parts of regions that a QP opens to its peer, and closes again.

use super::VerbsError;
use super::region::{Owner, Rights};
use crate::{Map, Pd, QpId, Stag};
use std::collections::BTreeSet;

/// The two types of window that verbs have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WindowType {
    /// It serves every QP of its domain. A new bind replaces the last, and one of no length only ends it.
    One,
    /// It serves only the QP that has bound it, and is invalidated before it is bound again.
    Two,
}

/// What a bind says.
#[derive(Clone, Debug)]
pub struct Bind {
    /// The window's index, with its new key.
    pub window: Stag,
    /// The type that the request takes it for.
    pub r#type: WindowType,
    /// The region that it is to be a part of.
    pub region: Stag,
    /// The address of that part, as the region names it.
    pub offset: u64,
    /// In bytes.
    pub len: u64,
    /// The peer names its first byte 0, and not `offset`.
    pub zero_based: bool,
    /// Only the remote ones count.
    pub rights: Rights,
}

#[derive(Debug)]
pub(super) struct Window {
    pd: Pd,
    pub r#type: WindowType,
    /// The bind that is in force, and the QP that has made it.
    pub bound: Option<(Bind, QpId)>,
}

/// A node's windows, by their indices.
#[derive(Debug, Default)]
pub struct Windows {
    pub(super) table: Map<u32, Window>,
    /// The index of a region, and that of a window which is bound to it.
    pub(super) by_region: BTreeSet<(u32, u32)>,
}

impl Windows {
    /// Makes one that is not bound, under an index that nothing else has.
    pub fn create(&mut self, index: u32, pd: Pd, r#type: WindowType) {
        self.table.insert(index, Window { pd, r#type, bound: None });
    }

    /// No access by way of the window follows.
    pub fn remove(&mut self, index: u32) {
        self.unbind(index);
        self.table.swap_remove(&index);
    }

    /// Whether the region with this index has windows, and so must stay.
    pub fn are_bound_to(&self, region: u32) -> bool {
        self.by_region.range((region, 0)..=(region, u32::MAX)).next().is_some()
    }

    pub(super) fn has(&self, index: u32) -> bool {
        self.table.contains_key(&index)
    }

    pub(super) fn unbind(&mut self, index: u32) {
        if let Some((bind, _)) = self.table.get_mut(&index).and_then(|window| window.bound.take()) {
            self.by_region.remove(&(bind.region.index(), index));
        }
    }

    /// The next QP of this number must not inherit the windows of one that has gone.
    pub(super) fn unbind_from(&mut self, qp: QpId) {
        let is_its_own = |index: &u32| matches!(self.table[index], Window { r#type: WindowType::Two, bound: Some((_, by)), .. } if by == qp);
        let own: Vec<_> = self.by_region.iter().map(|pair| pair.1).filter(is_its_own).collect();
        own.into_iter().for_each(|index| self.unbind(index));
    }

    /// The window with the index of `stag`, if `owner` may use it.
    pub(super) fn find(&self, owner: Owner, stag: Stag) -> Result<&Window, VerbsError> {
        let window = self.table.get(&stag.index()).ok_or(VerbsError::InvalidStag)?;
        let is_anothers = window.r#type == WindowType::Two
            && window.bound.as_ref().is_some_and(|(_, qp)| *qp != owner.qp);
        if window.pd != owner.pd || is_anothers {
            return Err(VerbsError::WrongDomain);
        }
        Ok(window)
    }

    pub(super) fn invalidate(&mut self, owner: Owner, stag: Stag) -> Result<(), VerbsError> {
        let window = self.find(owner, stag)?;
        if window.r#type == WindowType::One {
            return Err(VerbsError::CannotInvalidate);
        }
        if window.bound.as_ref().is_some_and(|(bind, _)| bind.window != stag) {
            return Err(VerbsError::InvalidStag);
        }
        self.unbind(stag.index());
        Ok(())
    }
}

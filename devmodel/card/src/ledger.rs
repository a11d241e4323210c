//! A list of what a driver has made and must give back, for the audit.

use firmware::point::Point;
use firmware::state::{Allocation, NodeState};
use firmware::time::Time;
use std::collections::BTreeMap;
use std::fmt::Display;

/// How something came to be on a card.
#[derive(Clone, Copy, Debug)]
pub struct Origin {
    /// The point of the message that made it.
    pub point: &'static Point,
    /// When that message crossed.
    pub time: Time,
}

/// What a driver has made and must give back. An `R` names one such thing in the driver's words.
#[derive(Clone)]
pub struct Ledger<R>(BTreeMap<R, (Origin, bool)>);

impl<R> Default for Ledger<R> {
    fn default() -> Self {
        Ledger(BTreeMap::new())
    }
}

impl<R: Ord + Display> Ledger<R> {
    /// Lists `resource`.
    pub fn add(&mut self, resource: R, origin: Origin) {
        self.add_connection(resource, origin, false);
    }

    /// Lists a connection. Once it has `ended`, only its release is left.
    pub fn add_connection(&mut self, resource: R, origin: Origin, ended: bool) {
        self.0.insert(resource, (origin, ended));
    }

    /// Returns whether it was listed.
    pub fn remove(&mut self, resource: R) -> bool {
        self.0.remove(&resource).is_some()
    }

    /// Whether it is listed.
    pub fn contains(&self, resource: &R) -> bool {
        self.0.contains_key(resource)
    }

    /// All that is listed, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &R> {
        self.0.keys()
    }

    /// Adds all that is listed to `state`.
    pub fn describe(&self, state: &mut NodeState) {
        state.allocations.extend(self.0.iter().map(|(resource, &(origin, ended))| Allocation {
            what: resource.to_string(),
            made_by: origin.point.to_string(),
            ns: origin.time.0,
            ended,
        }));
    }
}

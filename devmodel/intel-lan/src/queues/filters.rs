//! The flow director's filters, which `ethtool -N` makes. Each drops frames, or chooses their queue.
//!
//! A driver describes one by a frame that goes the other way, with zeros in what does not count.

use crate::Family;
use crate::abi::FILTERS;
use crate::abi::queues::{Filter, FlexFilter};
use card::{Checked, Flow, Frame, Map, Refusal, parse};
use std::net::SocketAddr;

/// What a filter goes by: a protocol, and the two ends.
type Tuple = (u8, Flow);

fn matches(&(protocol, filter): &Tuple, frame: &Tuple) -> bool {
    let is_met = |wanted: SocketAddr, end: SocketAddr| {
        wanted.is_ipv4() == end.is_ipv4()
            && (wanted.ip().is_unspecified() || wanted.ip() == end.ip())
            && [0, end.port()].contains(&wanted.port())
    };
    [0, frame.0].contains(&protocol)
        && is_met(filter.local, frame.1.local)
        && is_met(filter.remote, frame.1.remote)
}

/// Each filter with its queue, or with `None` if it drops.
#[derive(Default)]
pub struct Filters(Map<Tuple, Option<usize>>);

impl Filters {
    /// Adds or removes the filter of a `descriptor` and its `frame`.
    pub fn program(&mut self, family: Family, descriptor: &[u8], frame: &[u8]) -> Checked {
        let (remove, drop, queue) = match family {
            Family::I40e => {
                parse(descriptor).map(|it: Filter| (it.remove, it.destination == 0, it.queue))?
            }
            Family::Ice => {
                parse(descriptor).map(|it: FlexFilter| (it.remove, it.drop, it.queue))?
            }
        };
        let Some((protocol, flow)) = Frame::ends(frame) else { return Ok(()) };
        let tuple = (protocol, flow.reversed());
        if remove {
            self.0.shift_remove(&tuple);
        } else if self.0.len() < FILTERS {
            self.0.insert(tuple, (!drop).then_some(queue));
        } else {
            return Err(Refusal::bad(format_args!("the card has {FILTERS} filters already")));
        }
        Ok(())
    }

    /// The queue of a frame that no filter drops. It is `first` unless one chooses another.
    pub fn queue_of(&self, frame: &[u8], first: usize) -> Option<usize> {
        let tuple = if self.0.is_empty() { None } else { Frame::ends(frame) };
        let filter =
            tuple.and_then(|tuple| self.0.iter().find(|(wanted, _)| matches(wanted, &tuple)));
        filter.map_or(Some(first), |(_, queue)| *queue)
    }
}

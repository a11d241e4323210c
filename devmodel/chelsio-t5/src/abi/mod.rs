//! The T5's host interface, under the names that Linux's `cxgb4` and `iw_cxgb4` give it.

pub mod cpl;
pub mod formats;
pub mod limits;
pub mod mailbox;
pub mod points;
pub mod ri;
pub mod sge;

card::id! {
    /// An offloaded connection, as the card numbers it.
    pub struct Tid;
    /// An ingress queue or a CQ.
    pub struct Iq;
    /// An egress queue: a ring of requests, or a free list.
    pub struct Eq;
}

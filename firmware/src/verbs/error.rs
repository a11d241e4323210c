//! Why a work request, or a peer's access, fails.

/// A check that every transport makes. Each tells the peer of it in its own way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VerbsError {
    /// No valid region has the STag.
    InvalidStag,
    /// The region is in another protection domain than the QP.
    WrongDomain,
    /// The region does not allow the access.
    NoRights,
    /// The range leaves the region.
    OutOfBounds,
    /// The range passes the end of the address space.
    Wrap,
    /// The region was not made for fast registration.
    CannotInvalidate,
    /// A fast registration of a region that was not invalidated.
    StillValid,
    /// A registered page is not mapped.
    Dma,
    /// A work request that makes no sense.
    BadRequest,
    /// A Send has found no receive.
    NoReceive,
    /// A message is longer than its receive, or than any message may be.
    TooLong,
}

//! Why a work request, or a peer's access, fails.

/// A check that every transport makes. Each tells the peer of it in its own way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum VerbsError {
    /// No valid region has the STag.
    InvalidStag,
    /// The region is in another protection domain than the QP, or the window is another QP's.
    WrongDomain,
    /// The region does not allow the access.
    NoRights,
    /// The range leaves the region.
    OutOfBounds,
    /// The range passes the end of the address space.
    Wrap,
    /// The region was not made for fast registration or has windows, or the window is of type 1.
    CannotInvalidate,
    /// A fast registration of a region, or a bind of a window, that was not invalidated.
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

//! What can be done to a connection from outside its owner.

use std::fmt;

/// What a fault does to a connection.
#[doc(hidden)]
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Intervention {
    /// TCP goes on acknowledging, but nothing is read, written or closed.
    Mute,
    /// Close, and tell the owner that the peer did.
    Fin,
    /// Reset, and tell the owner that the peer did.
    Rst,
    /// Send a Terminate, and tell the owner nothing.
    Terminate(TerminateCode),
    /// Write these bytes into the stream.
    Inject(Vec<u8>),
}

/// Why an intervention has changed nothing.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unaffected {
    /// There is no such connection, or it has ended.
    Gone,
    /// It is mute already; or has sent its FIN, and so can send no more.
    Already,
    /// Its SYN is not answered yet, so it has nothing to write into.
    NotOpen,
}

/// What a Terminate says of its error: the RFC's layer, error type and error code.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TerminateCode {
    /// 0 for RDMAP, 1 for DDP and 2 for MPA.
    pub layer: u8,
    /// The error type within that layer.
    pub kind: u8,
    /// The error code within that type.
    pub code: u8,
}

impl fmt::Display for TerminateCode {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "layer {}, type {}, code {}", self.layer, self.kind, self.code)
    }
}

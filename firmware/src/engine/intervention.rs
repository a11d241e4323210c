//! What can be done to a connection from outside its owner.

use crate::terminate::Code;

/// What a fault does to a connection.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Intervention {
    /// TCP goes on acknowledging, but nothing is read, written or closed.
    Mute,
    /// Close, and tell the owner that the peer did.
    Fin,
    /// Reset, and tell the owner that the peer did.
    Rst,
    /// Send a Terminate, and tell the owner nothing.
    Terminate(Code),
    /// Write these bytes into the stream.
    Inject(Vec<u8>),
}

/// Why an intervention has changed nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unaffected {
    /// There is no such connection, or it has ended.
    Gone,
    /// It is mute already; or has sent its FIN, and so can send no more.
    Already,
    /// Its SYN is not answered yet, so it has nothing to write into.
    NotOpen,
}

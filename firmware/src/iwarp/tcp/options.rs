//! What a connection starts from.

/// What the owner of a connection chooses.
#[derive(Clone, Copy, Debug)]
pub struct TcpOptions {
    /// The initial sequence number.
    pub iss: u32,
    /// The largest segment that it sends or takes.
    pub mss: u16,
    /// The receive buffer, in bytes.
    pub window: u32,
    /// The shift of its window field, if it offers to scale.
    pub scale: Option<u8>,
    /// The type of service of its IP packets: the DSCP, shifted left by two.
    pub tos: u8,
}

/// The state of a connection that another TCP has established, with nothing in flight.
#[derive(Clone, Copy, Debug)]
pub struct Tcb {
    /// The sequence number of the next byte to send.
    pub send_next: u32,
    /// That of the next byte to receive.
    pub receive_next: u32,
    /// The largest segment that it sends.
    pub mss: u16,
    /// The peer's window, in bytes.
    pub send_window: u32,
    /// The receive buffer, in bytes.
    pub receive_window: u32,
    /// The shift of the peer's window field; 0 if none was agreed.
    pub send_scale: u8,
    /// That of ours.
    pub receive_scale: u8,
    /// The type of service of its IP packets.
    pub tos: u8,
}

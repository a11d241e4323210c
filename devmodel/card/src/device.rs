//! A card behind its BARs.

use firmware::net::{Frame, PortId};
use firmware::point::{Fields, Point};
use firmware::state::NodeState;
use firmware::time::Time;
use firmware::transport::Transport;
use firmware::{ConnId, Env};
use pci::{Interrupt, InterruptMode};

/// A reset that a driver has asked for through its card's registers.
pub struct OwnReset {
    /// Whether a firmware that had died runs again.
    pub revives: bool,
}

/// A card behind its BARs. A reset by the bus makes a new one.
///
/// Each input is followed by a [`Card::poll`], in which commands and work requests are served. A
/// write does at once only what the driver relies on as soon as the write is done, such as arming
/// a CQ or stopping all DMA.
pub trait Card {
    /// The driver reads a BAR.
    fn read(&mut self, bar: u8, offset: u64, into: &mut [u8]);

    /// The driver writes a BAR.
    fn write(&mut self, bar: u8, offset: u64, bytes: &[u8], env: &mut Env);

    /// Does what is due, or a slice of it.
    fn poll(&mut self, env: &mut Env);

    /// The next message, or change of INTx. The slot drops a kind that the driver has not enabled,
    /// but sends any MSI-X vector as MSI's only one.
    fn next_interrupt(&mut self) -> Option<Interrupt>;

    /// What carries its connections. Faults act on them through this.
    fn transport(&mut self) -> &mut dyn Transport;

    /// A frame has come by its port.
    fn receive(&mut self, frame: &Frame, env: &mut Env) {
        self.transport().receive(frame, env);
    }

    /// When it is to be polled next. A time in the past means that a slice of work is left.
    fn deadline(&mut self) -> Option<Time> {
        self.transport().deadline()
    }

    /// A fault has let go of a message. A card that skips the lanes which were held looks at them again.
    fn retry_held(&mut self) {
        self.transport().retry_held();
    }

    /// All that it has, and what its driver waits for.
    fn state(&mut self, now: Time) -> NodeState {
        self.transport().state(now)
    }

    /// Says once that the last write has reset the card, which has forgotten what faults held of it.
    fn take_reset(&mut self) -> Option<OwnReset> {
        None
    }

    /// When the driver gives up on the oldest answer that it waits for. That may have passed.
    fn driver_time_out(&self) -> Option<Time> {
        None
    }

    /// The driver has written configuration space, and this is now how it wants to be interrupted.
    fn set_interrupt_mode(&mut self, _mode: InterruptMode) {}

    /// A port's cable is plugged in or pulled.
    fn set_link(&mut self, _port: PortId, _up: bool) {}

    /// The firmware has died, and says so if it can. From here on the card gets no frame, and is
    /// polled only if its model has `runs_when_dead`.
    fn crash(&mut self) {}

    /// Sends the driver an event that nothing caused, about `conn` unless `fields` say otherwise.
    fn raise(&mut self, _point: &'static Point, _fields: &Fields, _conn: Option<ConnId>) {}
}

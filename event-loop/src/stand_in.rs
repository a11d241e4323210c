//! Answers a QEMU that is restoring a guest. It resets its device and sets it up anew, and the card must not notice.

use pci::vfio_user::Request;
use pci::{ConfigSpace, Function, Space};

/// A function that has only its configuration space.
pub(crate) struct StandIn(ConfigSpace);

impl StandIn {
    pub fn new(function: &'static Function) -> StandIn {
        StandIn(ConfigSpace::new(function))
    }

    /// Returns what a read gives.
    pub fn answer(&mut self, request: Request) -> Vec<u8> {
        match request {
            Request::Read { space, offset, len } => {
                let mut bytes = vec![0; len];
                if space == Space::Config {
                    self.0.read(offset, &mut bytes);
                }
                return bytes;
            }
            Request::Write { space: Space::Config, offset, bytes } => {
                self.0.write(offset, &bytes);
            }
            Request::Write { .. } | Request::Reset => {}
        }
        Vec::new()
    }
}

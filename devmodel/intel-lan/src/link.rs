//! The port's link, as the firmware tells of it.

use crate::abi::admin::{LINK_EVENTS_OFF, LINK_EVENTS_ON};

#[derive(Default)]
pub struct Link {
    pub cable_pulled: bool,
    pub sends_events: bool,
    /// Whether the driver wants to send pause frames, in bit 0, and to heed them, in bit 1. The switch agrees, and sends none.
    pub pause: u8,
    /// It has been negotiated anew, and the driver waits to hear how it is.
    pub is_renegotiated: bool,
}

impl Link {
    /// What a reset leaves.
    pub fn after_reset(&self) -> Link {
        Link { cable_pulled: self.cable_pulled, ..Link::default() }
    }

    /// A request for the link's status may also ask for `events`.
    pub fn choose_events(&mut self, events: u8) {
        match events {
            LINK_EVENTS_ON => self.sends_events = true,
            LINK_EVENTS_OFF => self.sends_events = false,
            _ => {}
        }
    }
}

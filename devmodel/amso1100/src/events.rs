//! Addresses an event to its QP, listener or CQ.

use super::abi::events::Subject;
use super::abi::points;
use super::outbox::{Outbox, Ticket};
use card::{Fields, Layout, Raw};

/// Something that the driver gets events about.
pub struct Source {
    resource_type: u32,
    resource: u32,
    /// The driver's own pointer to it.
    pub context: u64,
    /// The driver may free it only once it has consumed this event.
    pub last_event: Ticket,
}

impl Source {
    pub fn new(resource_type: u32, resource: u32, context: u64) -> Source {
        Source { resource_type, resource, context, last_event: Ticket::default() }
    }

    /// The event `id` about this source, with `fields` set as a fault asks.
    pub fn event(&self, id: u8, mut body: Vec<u8>, fields: &Fields) -> Raw {
        let Source { resource_type, resource, context, .. } = *self;
        Subject { id, user_context: context, resource_type, resource }.store(&mut body);
        let mut event = Raw::new(points::of_event(id), body);
        event.set_fields(fields);
        event
    }

    /// Sends an event that waits for no reply.
    pub fn send(&mut self, event: Raw, outbox: &mut Outbox) {
        self.last_event = outbox.event(event, Ticket::default());
    }
}

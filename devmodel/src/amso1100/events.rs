//! Addresses an event to its QP, listener or CQ, which remembers its last one.

use super::Amso;
use super::abi::events::{self, ConnectResults, ConnectionRequest, Plain, Subject};
use super::abi::{CqId, points};
use super::outbox::Ticket;
use crate::Fields;
use firmware::gate::{Message, Point, Raw};
use firmware::layout::Layout;
use firmware::{ConnId, ListenerId, QpId};

fn address(subject: Subject, mut bytes: Vec<u8>, fields: &Fields) -> Raw {
    subject.store(&mut bytes);
    let mut event = Raw::new(points::of_event(subject.id), bytes);
    fields.iter().for_each(|(field, value)| event.set(*field, value));
    event
}

impl Amso {
    pub(super) fn qp_event(&mut self, qp: QpId, id: u8, bytes: Vec<u8>, fields: &Fields) {
        let (resource, qp) = (qp.0, &mut self.qps[&qp]);
        let subject = Subject { id, user_context: qp.context, resource_type: events::QP, resource };
        let event = address(subject, bytes, fields).on(qp.connection.conn);
        qp.connection.last_event = self.outbox.event(event, qp.connection.accepted);
    }

    pub(super) fn listener_event(
        &mut self,
        listener: ListenerId,
        id: u8,
        bytes: Vec<u8>,
        conn: Option<ConnId>,
        fields: &Fields,
    ) {
        let (resource, listener) = (listener.0, &mut self.listeners.table[&listener]);
        let subject = Subject {
            id,
            user_context: listener.context,
            resource_type: events::LISTENER,
            resource,
        };
        let event = address(subject, bytes, fields).on(conn);
        listener.last_event = self.outbox.event(event, Ticket::default());
    }

    pub(super) fn cq_event(&mut self, cq: CqId, id: u8, fields: &Fields) {
        let (resource, cq) = (cq.0, &mut self.cqs[&cq]);
        let subject = Subject { id, user_context: cq.context, resource_type: events::CQ, resource };
        let event = address(subject, Plain::zero().to_vec(), fields);
        cq.last_event = self.outbox.event(event, Ticket::default());
    }

    /// The event goes to the objects of `conn`, or without one to all of its kind.
    /// The card's own state stays as it is.
    pub(super) fn raise_event(&mut self, point: &Point, fields: &Fields, conn: Option<ConnId>) {
        let Some(id) = points::event_id(point).filter(|_| self.outbox.has_room()) else { return };
        let qps = self.qps.iter().filter(|(_, qp)| match conn {
            Some(_) => qp.connection.conn == conn,
            None => qp.connection.is_attached(),
        });
        match id {
            events::CONNECTION_REQUEST => {
                let event =
                    ConnectionRequest { cr_handle: conn.unwrap_or_default(), ..Layout::zero() };
                for listener in Vec::from_iter(self.listeners.table.keys().copied()) {
                    self.listener_event(listener, id, event.to_vec(), conn, fields);
                }
            }
            events::CQ_OVERFLOW | events::CQ_OPERATION_ERROR => {
                let mut cqs: Vec<_> = match conn {
                    Some(_) => qps.map(|(_, qp)| qp.sq.cq).collect(),
                    None => self.cqs.keys().copied().collect(),
                };
                cqs.retain(|cq| self.live_cq(*cq).is_ok());
                cqs.into_iter().for_each(|cq| self.cq_event(cq, id, fields));
            }
            _ => {
                for qp in Vec::from_iter(qps.map(|(id, _)| *id)) {
                    let connection = &mut self.qps[&qp].connection;
                    connection.lose_track();
                    let event = ConnectResults { qp_state: connection.state(), ..Layout::zero() };
                    self.qp_event(qp, id, event.to_vec(), fields);
                }
            }
        }
    }
}

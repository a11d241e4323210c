//! Events that nothing caused, for the action `raise`.

use super::abi::events::{self, ConnectResults};
use super::completions::Cqs;
use super::listeners::Listeners;
use super::outbox::Outbox;
use super::qps::Qps;
use card::{ConnId, Fields, Layout, Point};

/// The event goes to the objects of `conn`, or without one to all of its kind.
/// The card's own state stays as it is.
pub fn raise(
    point: &Point,
    fields: &Fields,
    conn: Option<ConnId>,
    qps: &mut Qps,
    cqs: &mut Cqs,
    listeners: &mut Listeners,
    outbox: &mut Outbox,
) {
    let id = point.opcode as u8;
    if !outbox.has_room() {
        return;
    }
    let meant = qps.all().filter(|qp| match conn {
        Some(_) => qp.connection.conn == conn,
        None => qp.connection.is_attached(),
    });
    match id {
        events::CONNECTION_REQUEST => listeners.raise_request(conn, fields, outbox),
        events::CQ_OVERFLOW | events::CQ_OPERATION_ERROR => {
            let meant: Vec<_> = match conn {
                Some(_) => meant.map(|qp| qp.sq.cq).collect(),
                None => cqs.table.all_live().map(|(cq, _)| cq).collect(),
            };
            for cq in meant {
                if let Ok(cq) = cqs.live(cq) {
                    cq.tell(id, fields, outbox);
                }
            }
        }
        _ => {
            for qp in meant {
                qp.connection.lose_track();
                let event = ConnectResults { qp_state: qp.connection.state(), ..Layout::zero() };
                qp.connection.tell(id, event.to_vec(), fields, outbox);
            }
        }
    }
}

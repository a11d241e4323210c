//! What faults do to a connection, and what the engine counts of it.

use crate::pair::*;
use rnicsim_firmware::ConnId;
use rnicsim_firmware::intervention::{Intervention, TerminateCode, Unaffected};
use rnicsim_firmware::iwarp::cm::CloseReason;
use rnicsim_firmware::iwarp::engine::TcpCounts;
use rnicsim_firmware::transport::Transport;
use std::time::Duration;

fn intervene(pair: &mut Pair, conn: ConnId, what: Intervention) -> Result<(), Unaffected> {
    pair.client.with(|cm, env| cm.engine.intervene(conn, &what, env))
}

#[test]
fn an_intervention_says_when_it_changes_nothing() {
    let mut pair = Pair::established(1);
    let conn = pair.client.cm.conn_of(QP).unwrap();
    assert_eq!(intervene(&mut pair, ConnId(9), Intervention::Rst), Err(Unaffected::Gone));
    for what in [Intervention::Mute, Intervention::Fin] {
        assert_eq!(intervene(&mut pair, conn, what.clone()), Ok(()));
        assert_eq!(intervene(&mut pair, conn, what), Err(Unaffected::Already));
    }
    for what in [Intervention::Inject(vec![1]), Intervention::Terminate(TerminateCode::default())] {
        assert_eq!(intervene(&mut pair, conn, what), Err(Unaffected::Already));
    }
    assert_eq!(intervene(&mut pair, conn, Intervention::Rst), Ok(()));
    assert_eq!(intervene(&mut pair, conn, Intervention::Rst), Err(Unaffected::Gone));
    pair.settle();
    assert_eq!(pair.server.closes(), [CloseReason::Reset]);
}

#[test]
fn segments_stay_counted_after_their_connection_has_gone() {
    let mut pair = Pair::established(1);
    let before = pair.client.cm.engine.tcp_counts(false);
    assert_eq!(before.received, pair.server.cm.engine.tcp_counts(false).sent);
    pair.cable = Box::new(|_| false);
    pair.client.post(1, send(&[sge(0, 10)]));
    pair.run(Duration::from_millis(200));
    pair.client.with(|cm, env| cm.abort(QP, env));
    pair.settle();
    let expected = TcpCounts { sent: before.sent + 4, retransmitted: 2, resets_sent: 1, ..before };
    assert_eq!((pair.client.cm.engine.tcp_counts(false), pair.client.connections()), (expected, 0));
    assert_eq!(pair.client.cm.engine.tcp_counts(true), TcpCounts::default());
}

//! Each timer ends the wait that it is for, on time, and `never` leaves that wait open.

use crate::pair::*;
use rnicsim_firmware::intervention::Intervention;
use rnicsim_firmware::iwarp::cm::{CloseReason, ConnectError, Offer};
use rnicsim_firmware::net::Packet;
use rnicsim_firmware::time::{Timeouts, Timer};
use rnicsim_firmware::transport::Transport;
use rnicsim_firmware::verbs::CompletionStatus;
use std::time::Duration;

/// Sets up a wait that only `timer` can end, and returns the pair after that timer has fired.
fn expires(timer: Timer, at_client: bool, start: impl Fn(&mut Pair)) -> Pair {
    let waiting = |pair: &Pair| if at_client { &pair.client } else { &pair.server }.connections();
    let begin = |length| {
        let mut timeouts = Timeouts::of(&Timer::OF_IWARP);
        Timer::OF_IWARP.into_iter().for_each(|other| timeouts[other] = None);
        timeouts[timer] = length;
        let mut pair = Pair::offering(Offer::default(), Offer::default(), timeouts);
        start(&mut pair);
        pair
    };
    let mut patient = begin(None);
    patient.run(Duration::from_secs(1000));
    assert_eq!(waiting(&patient), 1, "something else has ended the wait");

    let mut pair = begin(Some(Duration::from_secs(7)));
    pair.run(Duration::from_millis(6900));
    assert_eq!(waiting(&pair), 1);
    let station = if at_client { &pair.client } else { &pair.server };
    assert!(station.cm.state(pair.now).timers.iter().any(|row| row.name == timer.name()));
    pair.run(Duration::from_millis(200));
    assert_eq!(waiting(&pair), 0);
    pair
}

#[test]
fn connect_ends_an_unanswered_arp_request_or_syn() {
    for arp_passes in [false, true] {
        let pair = expires(Timer::CONNECT, true, |pair| {
            pair.cable =
                Box::new(move |f| arp_passes && Packet::parse(f.headers()).unwrap().is_arp());
            pair.connect(params(1, 1, b""));
        });
        assert_eq!(pair.client.outcomes(), [Err(ConnectError::TimedOut)]);
    }
}

#[test]
fn connect_ends_a_half_open_accept() {
    let pair = expires(Timer::CONNECT, false, |pair| {
        // The ARP exchange and the SYN.
        let mut frames = 0..3;
        pair.cable = Box::new(move |_| frames.next().is_some());
        pair.connect(params(1, 1, b""));
    });
    assert!(pair.server.events.is_empty());
}

#[test]
fn mpa_request_ends_a_silent_client() {
    let pair = expires(Timer::MPA_REQUEST, false, |pair| {
        pair.client.gate.drops.push("tx.mpa-request");
        pair.connect(params(1, 1, b""));
    });
    assert_eq!(pair.client.outcomes(), [Err(ConnectError::Reset)]);
}

#[test]
fn mpa_reply_ends_a_connect_that_is_never_accepted() {
    let mut pair = expires(Timer::MPA_REPLY, true, |pair| pair.connect(params(1, 1, b"")));
    assert_eq!(pair.client.outcomes(), [Err(ConnectError::TimedOut)]);
    assert!(!pair.accept(params(1, 1, b"")));
}

#[test]
fn accept_ends_a_request_that_the_user_ignores() {
    let pair = expires(Timer::ACCEPT, false, |pair| pair.connect(params(1, 1, b"")));
    assert_eq!(pair.client.outcomes(), [Err(ConnectError::Reset)]);
}

#[test]
fn close_ends_a_close_that_the_peer_does_not_return() {
    let pair = expires(Timer::CLOSE, true, |pair| {
        pair.establish(1);
        let conn = pair.server.requests()[0].0;
        pair.server.with(|cm, env| cm.engine.intervene(conn, &Intervention::Mute, env)).unwrap();
        pair.client.with(|cm, env| cm.disconnect(QP, env));
    });
    assert_eq!(pair.client.closes(), [CloseReason::Bad]);
}

#[test]
fn retransmit_ends_a_connection_to_a_dead_peer() {
    let pair = expires(Timer::RETRANSMIT, true, |pair| {
        pair.establish(1);
        pair.cable = Box::new(|_| false);
        pair.client.post(1, send(&[sge(0, 10)]));
    });
    assert_eq!(pair.client.closes(), [CloseReason::Lost]);
    assert_eq!(pair.client.statuses(), [(1, CompletionStatus::Flushed)]);
}

#[test]
fn an_idle_connection_has_no_deadline() {
    let mut pair = Pair::established(1);
    pair.run(Duration::from_secs(2));
    assert_eq!((pair.client.cm.deadline(), pair.server.cm.deadline()), (None, None));
}

#[test]
fn a_hung_connect_says_what_it_waits_for() {
    let mut timeouts = Timeouts::of(&Timer::OF_IWARP);
    (timeouts[Timer::MPA_REPLY], timeouts[Timer::ACCEPT]) = (None, None);
    let mut pair = Pair::offering(Offer::default(), Offer::default(), timeouts);
    pair.connect(params(1, 1, b""));
    pair.run(Duration::from_secs(12));
    let why = "MPA request acknowledged, no reply, timer `mpa-reply` is never";
    let owed = pair.client.cm.state(pair.now).owed;
    assert_eq!(owed, [format!("connect on QP 1 unanswered for 12 s: {why}")]);
}

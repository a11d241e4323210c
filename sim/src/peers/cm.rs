//! A peer's connection manager, for either transport.

use crate::spec::Address;
use card::Settings;
use firmware::iwarp::cm::{self as iwarp, CmEvent, CmParams};
use firmware::net::Frame;
use firmware::roce::cm as roce;
use firmware::state::NodeState;
use firmware::time::Time;
use firmware::transport::Transport;
use firmware::{ConnId, Env, ListenerId, QpId};
use std::net::SocketAddrV4;

/// Each method is as in those two.
pub enum Cm {
    Iwarp(Box<iwarp::Cm>),
    Roce(Box<roce::Cm>),
}

macro_rules! either {
    ($own:expr, $cm:ident => $call:expr) => {
        match $own {
            Cm::Iwarp($cm) => $call,
            Cm::Roce($cm) => $call,
        }
    };
}

impl Cm {
    /// With a `port` it listens there.
    pub fn new(speaks_roce: bool, settings: &Settings, address: Address, port: Option<u16>) -> Cm {
        let listener = port.map(|port| SocketAddrV4::new(address.ip, port));
        if speaks_roce {
            let mut cm = roce::Cm::new(settings.config, address.ip, address.mask(), settings.seed);
            listener.into_iter().for_each(|listener| cm.listen(listener));
            return Cm::Roce(cm.into());
        }
        let mut cm = settings.cm();
        cm.engine.add_address(address.ip, address.mask()).expect("its first address");
        if let Some(listener) = listener {
            cm.listen(ListenerId(1), listener.into()).expect("its first listener");
        }
        Cm::Iwarp(cm.into())
    }

    pub fn transport(&mut self) -> &mut dyn Transport {
        match self {
            Cm::Iwarp(cm) => &mut cm.engine,
            Cm::Roce(cm) => &mut cm.roce,
        }
    }

    pub fn connect(&mut self, qp: QpId, server: SocketAddrV4, params: CmParams, env: &mut Env) {
        match self {
            Cm::Iwarp(cm) => cm.connect(qp, server, params, env),
            Cm::Roce(cm) => cm.connect(qp, server, &params, env),
        }
    }

    /// Says whether the client was still there.
    pub fn accept(&mut self, conn: ConnId, qp: QpId, params: &CmParams, env: &mut Env) -> bool {
        match self {
            Cm::Iwarp(cm) => cm.accept(conn, qp, params, env).is_ok(),
            Cm::Roce(cm) => cm.accept(conn, qp, params, env),
        }
    }

    pub fn reject(&mut self, conn: ConnId, private_data: Vec<u8>, env: &mut Env) {
        match self {
            Cm::Iwarp(cm) => cm.reject(conn, private_data, env),
            Cm::Roce(cm) => cm.reject(conn, &private_data, env),
        }
    }

    pub fn disconnect(&mut self, qp: QpId, env: &mut Env) {
        either!(self, cm => cm.disconnect(qp, env))
    }

    pub fn receive(&mut self, frame: &Frame, env: &mut Env) {
        match self {
            Cm::Iwarp(cm) => _ = cm.receive(frame, env),
            Cm::Roce(cm) => cm.receive(frame, env),
        }
    }

    pub fn poll(&mut self, env: &mut Env) {
        either!(self, cm => cm.poll(env))
    }

    pub fn next_event(&mut self) -> Option<CmEvent> {
        either!(self, cm => cm.next_event())
    }

    pub fn deadline(&self) -> Option<Time> {
        either!(self, cm => cm.deadline())
    }

    pub fn state(&self, now: Time) -> NodeState {
        either!(self, cm => cm.state(now))
    }
}

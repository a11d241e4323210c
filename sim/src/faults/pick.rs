//! Picks connections by their addresses and ports.

use super::values;
use firmware::gate::Value;
use firmware::net::Flow;
use firmware::point::{Boundary, Point};
use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;

/// An end of a connection, as its node sees it.
#[derive(Clone, Copy, Debug)]
enum Side {
    Local,
    Remote,
}

impl Side {
    fn of(self, flow: Flow) -> SocketAddr {
        match self {
            Side::Local => flow.local,
            Side::Remote => flow.remote,
        }
    }
}

/// What `match` can ask of a connection.
#[derive(Clone, Copy, Debug)]
pub(super) struct Part {
    pub name: &'static str,
    side: Side,
    is_port: bool,
}

impl Part {
    /// Those that there are at `point`, or where no message crosses.
    pub fn all_at(point: Option<&Point>) -> Vec<Part> {
        let both = |address, port, side| {
            [Part { name: address, side, is_port: false }, Part { name: port, side, is_port: true }]
        };
        let mut all = vec![
            both("local", "local_port", Side::Local),
            both("remote", "remote_port", Side::Remote),
        ];
        let mut travels = |from, to| {
            all.extend([both("src", "src_port", from), both("dst", "dst_port", to)]);
        };
        match point.map(|point| point.boundary) {
            Some(Boundary::Irq) => return Vec::new(),
            Some(Boundary::StreamRx | Boundary::PacketRx) => travels(Side::Remote, Side::Local),
            Some(Boundary::StreamTx | Boundary::PacketTx) => travels(Side::Local, Side::Remote),
            _ => {}
        }
        all.concat()
    }
}

/// What a fault asks of a connection. Each entry must hold, by one of its ranges.
#[derive(Clone, Debug, Default)]
pub(crate) struct Pick {
    addresses: Vec<(Side, Vec<RangeInclusive<IpAddr>>)>,
    ports: Vec<(Side, Vec<RangeInclusive<u64>>)>,
}

impl Pick {
    pub(super) fn add(&mut self, part: Part, list: &[&Value]) -> Result<(), String> {
        if part.is_port {
            let ports = list.iter().map(|each| values::numbers(part.name, each, u16::MAX.into()));
            self.ports.push((part.side, ports.collect::<Result<_, _>>()?));
        } else {
            let addresses = list.iter().map(|each| values::addresses(part.name, each));
            self.addresses.push((part.side, addresses.collect::<Result<_, _>>()?));
        }
        Ok(())
    }

    /// Whether it asks for nothing.
    pub fn is_any(&self) -> bool {
        self.addresses.is_empty() && self.ports.is_empty()
    }

    pub fn takes(&self, flow: Flow) -> bool {
        fn holds<T: PartialOrd>(ranges: &[RangeInclusive<T>], value: T) -> bool {
            ranges.iter().any(|range| range.contains(&value))
        }
        self.addresses.iter().all(|(side, ranges)| holds(ranges, side.of(flow).ip()))
            && self.ports.iter().all(|(side, ranges)| holds(ranges, side.of(flow).port().into()))
    }
}

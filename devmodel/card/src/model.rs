//! All that the rest of the program knows of a kind of card.

use crate::Format;
use crate::device::Card;
use crate::linux::Linux;
use crate::settings::{Feature, Limit, Settings};
use firmware::iwarp::IWARP;
use firmware::layout::Field;
use firmware::net::PortId;
use firmware::point::{Fields, Point};
use firmware::time::Timer;
use firmware::transport::Protocol;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;

crate::builder! {
    /// A kind of card.
    #[derive(Debug)]
    pub struct Model {
        /// A card with one port and no timer, limit or feature, whose driver negotiates MPA.
        new(
            /// As scenarios spell it.
            name: &'static str,
            /// One line for `rnicsim list`.
            about: &'static str,
            /// What it is on the PCI bus.
            function: &'static pci::Function,
            /// Its points between driver and card, but for `irq`.
            points: fn() -> Vec<&'static Point>,
            /// What a guest needs for it.
            linux: Linux,
            /// Makes one, as it is at power-on.
            build: fn(&Settings) -> Box<dyn Card>,
        );
        /// Its Ethernet ports, by their [`PortId`]s.
        ports: &'static [Port] = &[Port { netdev: "eth0", ethdev: "eth0" }],
        /// The formats of its commands, for the manual.
        formats: &'static [&'static [Format]] = &[],
        /// The timers that the card owns. Any other is its driver's, and never runs out on the card.
        timers: &'static [Timer] = &[],
        /// Each firmware, with the timers that it lacks. The first is the default.
        firmwares: &'static [(&'static str, &'static [Timer])] = &[],
        /// What it can be made to have less of.
        limits: &'static [Limit] = &[],
        /// What its firmware can be made to have or lack.
        features: &'static [Feature] = &[],
        /// A QP's greatest IRD and ORD.
        reads: [u64; 2] = [1, 1],
        /// The limit that stands for both of those, if one does.
        reads_limit: Option<&'static Limit> = None,
        /// The revision of MPA that it offers, and the newest that it knows, if it negotiates itself.
        mpa_revision: Option<u8> = None,
        /// The transports that it can speak. The first is the default.
        transports: &'static [&'static Protocol] = const { &[&IWARP] },
        /// Whether its firmware has a way to report its own death.
        reports_death: bool = false,
        /// Whether a part of it goes on working then, so that its driver can reset it.
        runs_when_dead: bool = false,
        /// The events that a real card may send at any time. Any other that a fault raises breaks its contract.
        advice: &'static [Advice] = &[],
    }
}

impl Model {
    /// Each of its ports, with its id.
    pub fn each_port(&self) -> impl Iterator<Item = (PortId, &'static Port)> + use<> {
        (0..).map(PortId).zip(self.ports)
    }

    /// The limit that scenarios call `limits.NAME`.
    pub fn limit(&self, name: &str) -> Option<&'static Limit> {
        self.limits.iter().find(|limit| limit.name == name)
    }

    /// The commands that a fault can have it refuse.
    pub fn refusable(&self) -> impl Iterator<Item = &'static Point> + use<> {
        (self.points)().into_iter().filter(|point| !point.errors.is_empty())
    }

    /// Whether a real card may send this event at any time.
    pub fn is_advice(&self, event: &Point, fields: &Fields) -> bool {
        self.advice.iter().any(|advice| advice.is(event, fields))
    }

    /// The greatest IRD and ORD of a card with the `chosen` limits.
    pub fn most_reads(&self, chosen: &BTreeMap<String, u64>) -> [u64; 2] {
        self.reads_limit.map_or(self.reads, |limit| [limit.value(chosen); 2])
    }
}

/// An Ethernet port, by the names that Linux gives it on a guest's only card.
#[derive(Debug)]
pub struct Port {
    /// The interface that gets the address for RDMA.
    pub netdev: &'static str,
    /// The Ethernet function's interface. On most cards it is the same.
    pub ethdev: &'static str,
}

crate::builder! {
    /// An event that a real card may send at any time.
    #[derive(Debug)]
    pub struct Advice {
        /// One that ends nothing, whatever its fields are.
        new(
            /// Its point without `event.`, such as "abort-req-rss".
            event: &'static str,
            /// The points at which a search tries it, such as "tx.syn".
            at: &'static [&'static str],
        );
        /// The field that makes it advice, and values that the driver treats alike.
        field: Option<(Field, RangeInclusive<u64>)> = None,
        /// Whether the driver answers it with a reset of the card.
        resets: bool = false,
    }
}

impl Advice {
    fn is(&self, event: &Point, fields: &Fields) -> bool {
        event.name == self.event
            && match (&self.field, fields) {
                (None, []) => true,
                (Some((own, values)), [(field, value)]) => {
                    own.name() == field.name() && values.contains(value)
                }
                _ => false,
            }
    }
}

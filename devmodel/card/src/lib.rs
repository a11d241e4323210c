//! The interface between `rnicsim` and a card. A card's crate depends on this one alone.
//!
//! To make a card:
//!
//! 1. Declare its host interface with [`layouts!`], and each kind of message as a [`Point`].
//! 2. Implement [`Card`]. It translates its driver's requests into calls of [`Verbs`] and of a
//!    [`Transport`], which is [`Roce`], an [`Engine`] if the driver negotiates MPA, or else a [`Cm`]'s.
//!    Each message to or from the driver goes through a [`Lane`], and each completion through a
//!    [`CqTable`]. A bad request gets a [`Refusal`]. A [`Format`] for each command says what
//!    becomes of each of its bits.
//! 3. Describe it in a [`Model`], and hand that to `rnicsim::main`.
//!
//! A card is a pure state machine: it has no clock, thread or file, and iterates over no hash map
//! but [`Map`]. Replay and snapshots rest on that.
#![doc = include_str!("../guide.md")]
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod counters;
mod device;
mod format;
mod ledger;
mod linux;
mod model;
mod settings;
mod waits;

// The model.
pub use linux::Linux;
pub use model::{Advice, Model, Port};
pub use settings::{Feature, Limit, Settings};

// The device.
pub use device::{Card, OwnReset};
pub use firmware::state::NodeState;
pub use firmware::time::{Time, Timer};
pub use firmware::{Env, Map};
pub use pci::{Bar, Function, Interrupt, InterruptMode, Register, RegisterTable, Word};

// Messages between the card and its driver.
pub use firmware::gate::Raw;
pub use firmware::lane::Lane;
pub use firmware::layout::{Field, Layout, Names, be, ipv4, le};
pub use firmware::point::{Exchange, Fields, Point};
pub use firmware::refusal::{Checked, Refusal, parse, within};
pub use firmware::{id, layouts, message_in_field};
pub use format::Format;
pub use ledger::{Ledger, Origin};
pub use waits::Waits;

// Verbs.
pub use firmware::transport::{Protocol, Transport};
pub use firmware::verbs::cq::{Arm, CqEvent, CqRing, CqTable, Follower, Room};
pub use firmware::verbs::{
    Bind, Completion, CompletionStatus, Op, Owner, Pages, Payload, ReceiveRing, RecvRequest,
    Region, Regions, Registration, Rights, SendRequest, Sge, Verbs, VerbsError, WindowType, Work,
};
pub use firmware::{ConnId, Pd, QpId, SrqId, Stag};

// Ethernet.
pub use counters::{FrameCounts, Traffic};
pub use firmware::net::{Checksums, Flow, Frame, HeaderLengths, Hop, Mac, PortId, ipv6};

// iWARP.
pub use firmware::ListenerId;
pub use firmware::intervention::TerminateCode;
pub use firmware::iwarp::IWARP;
pub use firmware::iwarp::cm::{CloseReason, Cm, CmEvent, CmParams, ConnectError};
pub use firmware::iwarp::ddp::opcode;
pub use firmware::iwarp::engine::{
    Adoption, Engine, EngineError, EngineEvent, RdmaOptions, Syn, TcpCounts,
};
pub use firmware::iwarp::mpa::Rtr;
pub use firmware::iwarp::tcp::{Tcb, TcpError, TcpOptions};
pub use firmware::iwarp::terminate::{Cause, ProtocolError, Site};

// RoCEv2.
pub use firmware::roce::ROCE;
pub use firmware::roce::engine::{Destination, Extras, Receiving, Roce, Sending};
pub use firmware::roce::event::{Arrival, RoceError, RoceEvent};
pub use firmware::roce::packet::Path;

/// Declares a struct whose fields are set one by one, each by a method of its own name.
/// A field that is added later then breaks no card.
macro_rules! builder {
    (
        $(#[$meta:meta])*
        pub struct $name:ident {
            $(#[$new_meta:meta])*
            new($($(#[$given_meta:meta])* $given:ident: $given_type:ty),* $(,)?);
            $($(#[$field_meta:meta])* $field:ident: $type:ty = $default:expr),* $(,)?
        }
    ) => {
        $(#[$meta])*
        #[non_exhaustive]
        pub struct $name {
            $($(#[$given_meta])* pub $given: $given_type,)*
            $($(#[$field_meta])* pub $field: $type),*
        }

        impl $name {
            $(#[$new_meta])*
            pub const fn new($($given: $given_type),*) -> $name {
                $name { $($given,)* $($field: $default),* }
            }
            $(
                $(#[$field_meta])*
                pub const fn $field(mut self, $field: $type) -> $name {
                    self.$field = $field;
                    self
                }
            )*
        }
    };
}
use builder;

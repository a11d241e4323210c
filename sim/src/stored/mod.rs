//! The stored forms of a world and its faults: in recordings, in a search's plan, and on the socket of `ctl`.
//!
//! What one release has stored, every later one reads. So nothing here is renamed, moved or taken
//! away. A struct grows by a field with `#[serde(default)]`, and an enum by a variant at its end.
//! The working types are free to change: only their conversions here follow them.

pub(crate) mod fault;
mod node;

use crate::spec::{FaultSpec, Models, Spec};
use crate::station::SpecError;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use std::time::Duration;

/// A world as it is stored, which has its cards by name.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StoredSpec {
    seed: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    address_seed: Option<u64>,
    mtu: u16,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    broadcast_latency: Option<Duration>,
    traced: bool,
    nodes: Vec<node::Node>,
    faults: Vec<fault::Fault>,
}

fn convert_all<A, B: From<A>>(all: Vec<A>) -> Vec<B> {
    all.into_iter().map(B::from).collect()
}

impl From<Spec> for StoredSpec {
    fn from(
        Spec { seed, address_seed, mtu, broadcast_latency, traced, nodes, faults }: Spec,
    ) -> StoredSpec {
        let (nodes, faults) = (convert_all(nodes), convert_all(faults));
        StoredSpec { seed, address_seed, mtu, broadcast_latency, traced, nodes, faults }
    }
}

impl StoredSpec {
    /// The world, with its cards from among `models`.
    pub fn resolve(self, models: Models) -> Result<Spec, SpecError> {
        let StoredSpec { seed, address_seed, mtu, broadcast_latency, traced, nodes, faults } = self;
        let nodes = nodes.into_iter().map(|node| node.resolve(models)).collect::<Result<_, _>>()?;
        Ok(Spec {
            seed,
            address_seed,
            mtu,
            broadcast_latency,
            traced,
            nodes,
            faults: convert_all(faults),
        })
    }
}

impl Serialize for Spec {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        StoredSpec::from(self.clone()).serialize(serializer)
    }
}

impl Serialize for FaultSpec {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        fault::Fault::from(self.clone()).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for FaultSpec {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<FaultSpec, D::Error> {
        fault::Fault::deserialize(deserializer).map(FaultSpec::from)
    }
}

//! The keys of a built-in peer's program.

use crate::forms::{Form, hex, mark, number, parsed, quote};
use crate::table::Table;
use crate::tree::{Item, Read};
use firmware::iwarp::mpa::{Enhanced, MAX_PRIVATE_DATA};
use firmware::layout::Layout;
use firmware::roce;
use serde_json::json;
use sim::{NodeSpec, PeerKind, PeerSpec};
use std::net::Ipv4Addr;

/// Of one ping on each of a client's connections. The client and its server keep three times that.
const MAX_PING_BYTES: u64 = 256 << 20;

pub fn declare(table: &mut Table, peer: &mut PeerSpec) -> Read<()> {
    let plain = PeerSpec::new(peer.kind, peer.address);
    table
        .key("port", number(1..=u16::MAX), "The port that a peer listens on or connects to")
        .or(plain.port, &mut peer.port)?;
    if peer.kind != PeerKind::RpingClient {
        return Ok(());
    }
    let server = |text: &str| {
        text.trim().parse().map_err(|_| "`server` takes an IPv4 address without a prefix".into())
    };
    table
        .key("server", parsed(server, Ipv4Addr::to_string), "The address that a client connects to")
        .required(&mut peer.server)?;
    table
        .key("count", number(1..=u64::MAX), "A client's pings")
        .or(plain.count, &mut peer.count)?;
    table
        .key("size", number(1..=sim::MAX_PING_SIZE), "The bytes of each ping")
        .or(plain.size, &mut peer.size)?;
    let connections = table
        .key("connections", number(1..=sim::MAX_CONNECTIONS), "How many a client opens at once")
        .or(plain.connections, &mut peer.connections)?;
    if let Some(item) = connections
        && u64::from(peer.connections) * u64::from(peer.size) > MAX_PING_BYTES
    {
        let most = MAX_PING_BYTES >> 20;
        return Err(item.problem(format!("`connections` times `size` is at most {most} MiB")));
    }
    table.key("after", mark(), "A mark that a client waits for").optional(&mut peer.after)?;
    Ok(())
}

pub fn declare_private_data(table: &mut Table, peer: &mut PeerSpec, node: &NodeSpec) -> Read<()> {
    if peer.kind == PeerKind::Idle {
        return Ok(());
    }
    let about = "What a peer's request, reply or rejection carries: text, or { hex = \"00ff\" }";
    let written =
        table.key("private-data", bytes(), about).or(Vec::new(), &mut peer.private_data)?;
    let least = MAX_PRIVATE_DATA - Enhanced::SIZE;
    let most = if matches!(node.offer.revision, Some(0 | 1)) { MAX_PRIVATE_DATA } else { least };
    match written {
Some(item) if node.speaks_roce() && peer.private_data.len() > roce::cm::MAX_PRIVATE_DATA => Err(item.problem(format!("on RoCEv2 a peer sends {} bytes of private data, and these are {}", roce::cm::MAX_PRIVATE_DATA, peer.private_data.len()))),
        Some(item) if peer.private_data.len() > most => Err(item.problem(format!(
            "MPA carries {least} bytes of private data, or {MAX_PRIVATE_DATA} before revision 2, and these are {}",
            peer.private_data.len()
        ))),
        _ => Ok(()),
    }
}

/// A string's bytes, or a table with `hex`.
fn bytes() -> Form<'static, Vec<u8>> {
    let read = |item: &Item| {
        if item.entries().is_err() {
            return Ok(item.text()?.into());
        }
        match item.named("key", &["hex"])?.first() {
            Some((_, digits)) => (hex().read)(digits),
            None => Err(item.problem("the key `hex` is missing here")),
        }
    };
    let write = |bytes: &Vec<u8>| match str::from_utf8(bytes) {
        Ok(text) if !text.contains(char::is_control) => quote(text),
        _ => format!("{{ hex = {} }}", (hex().write)(bytes)),
    };
    let table = json!({
        "type": "object",
        "additionalProperties": false,
        "required": ["hex"],
        "properties": { "hex": hex().schema },
    });
    Form::new(json!({ "anyOf": [{ "type": "string" }, table] }), read, write)
}

//! A transmit queue: from its descriptors to frames, with checksums, segmentation and VLAN tags.

use super::ring::Ring;
use crate::abi::points;
use crate::abi::queues::{self, TxContext, TxData, TxDummy};
use card::{
    Checked, Env, Frame, HeaderLengths, Lane, Layout, Raw, Refusal, message_in_field, parse, within,
};

/// The most that a large send can have, with its headers.
const MAX_LARGE_SEND: usize = (256 << 10) + 512;
/// The most descriptors of one frame or large send.
const MAX_BUFFERS: usize = 256;

/// The descriptors of a frame or a large send.
struct Request {
    /// The last one.
    raw: Raw,
    address: u64,
    earlier: Vec<TxData>,
    context: Option<TxContext>,
    filter: Option<[u8; TxData::SIZE]>,
}

message_in_field!(Request, raw);

/// What [`Queue::serve`] has done.
pub enum Served {
    /// It waits for the driver, or for the gate.
    Idle,
    /// A request is done with, and has become these frames.
    Frames(Vec<Vec<u8>>),
    /// A request is done with, which had this descriptor of a filter, and a frame to describe that.
    Filter([u8; TxData::SIZE], Vec<u8>),
    /// A request is done with, whose frame does not allow what it asks for.
    Unsendable,
}

pub struct Queue {
    pub ring: Ring,
    head_address: Option<u64>,
    /// What has been read of a request whose end is not announced yet.
    buffers: Vec<TxData>,
    context: Option<TxContext>,
    filter: Option<[u8; TxData::SIZE]>,
    /// One at most, so that the ring's head is right behind it.
    fetched: Lane<Request>,
}

impl Queue {
    pub fn new(base: u64, entries: u32, head_address: Option<u64>) -> Checked<Queue> {
        Ok(Queue {
            ring: Ring::new(base, entries, TxData::SIZE)?,
            head_address,
            buffers: Vec::new(),
            context: None,
            filter: None,
            fetched: Lane::default(),
        })
    }

    /// Serves one request, and gives its descriptors back.
    pub fn serve(&mut self, env: &mut Env) -> Checked<Served> {
        while self.fetched.is_empty()
            && let Some(address) = self.ring.take()
        {
            self.fetch(address, env)?;
        }
        let Some((request, passes)) = self.fetched.take(env) else {
            return Ok(Served::Idle);
        };
        let is_dummy = TxDummy::parse(&request.raw.bytes).is_some_and(|last| last.dummy);
        let served = match (passes, is_dummy, request.filter) {
            (true, true, Some(filter)) => {
                request.bytes(env)?.map(|frame| Served::Filter(filter, frame))
            }
            // A filter in front of a real frame only asks for the answers on the sender's CPU.
            (true, false, _) => request.frames(env)?.map(Served::Frames),
            _ => Some(Served::Frames(Vec::new())),
        };
        match self.head_address {
            Some(head) => env.write(head, &self.ring.head.to_le_bytes(), "a transmit queue's head"),
            None => env.write(
                request.address.wrapping_add(8),
                &u64::from(queues::DONE).to_le_bytes(),
                "a transmit descriptor",
            ),
        };
        Ok(served.unwrap_or(Served::Unsendable))
    }

    fn fetch(&mut self, address: u64, env: &mut Env) -> Checked {
        let mut bytes = [0; TxData::SIZE];
        if !env.read(address, &mut bytes, "a transmit descriptor") {
            return Ok(());
        }
        let data: TxData = parse(&bytes)?;
        match data.r#type {
            queues::CONTEXT => self.context = Some(parse(&bytes)?),
            queues::FILTER => self.filter = Some(bytes),
            queues::DATA if data.last => self.fetched.push(Request {
                raw: Raw::new(&points::LAN_TX, bytes.to_vec()),
                address,
                earlier: std::mem::take(&mut self.buffers),
                context: self.context.take(),
                filter: self.filter.take(),
            }),
            queues::DATA if self.buffers.len() + 1 < MAX_BUFFERS => self.buffers.push(data),
            queues::DATA => {
                return Err(Refusal::bad(format_args!("a frame has over {MAX_BUFFERS} buffers")));
            }
            other => return Err(Refusal::bad(format_args!("no descriptor has the type {other}"))),
        }
        Ok(())
    }
}

impl Request {
    /// `None` if a buffer cannot be read.
    fn bytes(&self, env: &mut Env) -> Checked<Option<Vec<u8>>> {
        let last: TxData = parse(&self.raw.bytes)?;
        let mut bytes = Vec::new();
        for buffer in self.earlier.iter().chain([&last]) {
            let start = bytes.len();
            bytes.resize(start + within("length", buffer.length, 1..=MAX_LARGE_SEND - start)?, 0);
            if !env.read(buffer.address, &mut bytes[start..], "a frame") {
                return Ok(None);
            }
        }
        Ok(Some(bytes))
    }

    /// The guest's programs choose what is in a frame, so a senseless one is `None`, and not the driver's fault.
    fn frames(&self, env: &mut Env) -> Checked<Option<Vec<Vec<u8>>>> {
        let last: TxData = parse(&self.raw.bytes)?;
        let Some(bytes) = self.bytes(env)? else { return Ok(None) };
        let mut frames = apply_offloads(bytes, last, self.context.unwrap_or_else(TxContext::zero));
        if last.insert_vlan {
            frames.iter_mut().flatten().for_each(|frame| Frame::insert_vlan(frame, last.vlan));
        }
        Ok(frames)
    }
}

fn apply_offloads(mut bytes: Vec<u8>, data: TxData, context: TxContext) -> Option<Vec<Vec<u8>>> {
    let lengths = HeaderLengths { ethernet: 2 * data.mac_length, ip: 4 * data.ip_length };
    let tunnel = 4 * context.outer_ip_length + 2 * context.tunnel_length;
    if !context.segment {
        if data.transport != 0 {
            let protocol = match data.transport {
                queues::TCP => 6,
                queues::SCTP => 132,
                _ => 17,
            };
            HeaderLengths { ip: tunnel + lengths.ip, ..lengths }
                .finish_checksum(&mut bytes, protocol)?;
        }
        Some(vec![bytes])
    } else if tunnel == 0 {
        lengths.segment(&bytes, data.transport == queues::UDP, context.mss)
    } else {
        let outer = HeaderLengths { ip: 4 * context.outer_ip_length, ..lengths };
        let inner = [2 * context.tunnel_length, lengths.ip];
        outer.segment_in_tunnel(inner, &bytes, data.transport == queues::UDP, context.mss)
    }
}

//! The exception queue (IEQ), on which the driver joins FPDUs that straddle segments.
//!
//! It receives those segments as the ILQ does. It checks the CRCs, and sends whole FPDUs back to the card.

use super::qp::Request;
use super::{Qps, ilq};
use crate::abi::events::Q2_FIRST_PARTIAL;
use crate::abi::work::FrameHeaders;
use crate::abi::{Generation, IEQ, address, points, second};
use crate::cqs::Cqs;
use card::{
    Checked, ConnId, Engine, Env, Flow, Hop, Layout, Raw, Refusal, Transport, be, ipv4, ipv6,
    layouts, parse, within,
};
use std::net::{IpAddr, Ipv4Addr};

layouts! {
    // The driver leaves the lengths in an IPv6 header as they were, so only these fields count.
    struct Ipv4Header[20] { from: Ipv4Addr = ipv4(12), to: Ipv4Addr = ipv4(16) }
    struct Ipv6Header[40] { from_high: u64 = be(8, 8), from_low: u64 = be(16, 8), to_high: u64 = be(24, 8), to_low: u64 = be(32, 8) }
    struct TcpHeader[20] { from: u16 = be(0, 2), to: u16 = be(2, 2), seq: u32 = be(4, 4), words: usize = be(12, 1).bits(4, 4) }
}

/// A segment for the driver, as [`EngineEvent::Partial`](card::EngineEvent::Partial) has it.
pub struct Partial {
    pub conn: ConnId,
    pub first: u32,
    pub offset: u32,
    pub bytes: Vec<u8>,
}

impl Qps {
    /// Puts the segments that wait into the IEQ's buffers, as far as there are some.
    pub fn give_partials(&mut self, cqs: &mut Cqs, engine: &mut Engine, env: &mut Env) {
        while let Some(partial) = self.partials.pop_front() {
            let Some(connection) = self.on(partial.conn).and_then(|qp| qp.connection.as_ref())
            else {
                continue;
            };
            // The driver makes the IEQ anew when the MTU changes.
            let ieq = self.qps.get(&IEQ).filter(|qp| qp.is_ieq);
            let Some((ieq, receive)) =
                ieq.and_then(|qp| Some((qp, engine.verbs().take_receive(qp.id, env)?)))
            else {
                return self.partials.push_front(partial);
            };
            let [first, seq] = [partial.first, partial.offset]
                .map(|offset| connection.first_received.wrapping_add(offset));
            env.write(
                connection.q2 + Q2_FIRST_PARTIAL,
                &first.to_le_bytes(),
                "a QP's error buffer",
            );
            let mac = self.neighbours.get(&connection.arp_index).copied().unwrap_or_default();
            let frame = engine.frame_from(
                connection.flow,
                Hop { mac, vlan: connection.vlan },
                seq,
                partial.bytes,
            );
            let entry = Raw::new(&points::IEQ_CQE, ilq::place(ieq, &receive, &frame, env));
            cqs.push(ieq.receive_cq, entry.on(Some(partial.conn)), false);
        }
    }

    /// Carries out a request of the IEQ. It completes even if it is bad.
    pub(super) fn take_joined(
        &self,
        request: &Request,
        cqs: &mut Cqs,
        engine: &mut Engine,
        env: &mut Env,
    ) {
        if let Err(refusal) = self.loop_back(&request.raw.bytes, engine, env) {
            refusal.report(request.raw.point, env);
        }
        ilq::complete_send(&self.qps[&IEQ], request, &points::IEQ_CQE, cqs);
    }

    /// A connection may end, and its handle go, while the driver joins its FPDUs.
    fn loop_back(&self, request: &[u8], engine: &mut Engine, env: &mut Env) -> Checked {
        let Some(bytes) = ilq::read(request, env)? else { return Ok(()) };
        let Some(([from, to], segment)) = self.split(request, &bytes)? else { return Ok(()) };
        let tcp: TcpHeader = parse(segment)?;
        let flow = Flow { local: (to, tcp.to).into(), remote: (from, tcp.from).into() };
        let qp = engine.conn_of(flow).and_then(|conn| self.on(conn));
        let Some(connection) = qp.and_then(|qp| qp.connection.as_ref()) else { return Ok(()) };
        let offset = tcp.seq.wrapping_sub(connection.first_received);
        if !engine.take_joined(
            connection.id,
            offset,
            segment.get(4 * tcp.words..).unwrap_or_default(),
        ) {
            return Err(Refusal::bad(format_args!(
                "its bytes from {} on are not the next that the driver was to join",
                tcp.seq
            )));
        }
        Ok(())
    }

    /// The source and the destination of a request's `bytes`, and its TCP segment.
    fn split<'a>(
        &self,
        request: &[u8],
        bytes: &'a [u8],
    ) -> Checked<Option<([IpAddr; 2], &'a [u8])>> {
        if self.generation == Generation::Second {
            let handle = self.handles.get(&parse::<second::Addressed>(request)?.handle);
            return Ok(handle.filter(|handle| handle.loopback).map(|handle| {
                let from = address(handle.ipv4, handle.local_high, handle.local_low);
                ([from, address(handle.ipv4, handle.remote_high, handle.remote_low)], bytes)
            }));
        }
        let FrameHeaders { mac_length, ip_length, loopback } = parse(request)?;
        within("loopback", loopback, true..=true)?;
        let packet = bytes.get(2 * mac_length..).unwrap_or_default();
        let ends = if 4 * ip_length == Ipv6Header::SIZE {
            let header: Ipv6Header = parse(packet)?;
            [ipv6(header.from_high, header.from_low), ipv6(header.to_high, header.to_low)]
        } else {
            let Ipv4Header { from, to } = parse(packet)?;
            [from.into(), to.into()]
        };
        Ok(Some((ends, packet.get(4 * ip_length..).unwrap_or_default())))
    }
}

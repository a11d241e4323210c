//! A frame as the gate sees it.

use firmware::ConnId;
use firmware::gate::{Boundary, Message, Point, Value};
use firmware::layout::{Field, Form};
use firmware::net::{Flow, Frame, Hop, Packet};
use firmware::tcp::{Segment, flag};
use std::net::IpAddr;

const FIELDS: &[Field] = &[
    Field::computed("ethertype", 16).read_only(),
    Field::computed("src", 32).form(Form::Ipv4).read_only(),
    Field::computed("dst", 32).form(Form::Ipv4).read_only(),
    Field::computed("src_port", 16).read_only(),
    Field::computed("dst_port", 16).read_only(),
    Field::computed("length", 16).read_only(),
    Field::computed("seq", 32),
    Field::computed("ack", 32),
    Field::computed("flags", 8),
    Field::computed("window", 16),
];

const fn points(boundary: Boundary) -> [Point; 6] {
    const fn point(boundary: Boundary, name: &'static str) -> Point {
        Point { boundary, name, fields: FIELDS }
    }
    [
        point(boundary, ANY),
        point(boundary, "arp"),
        point(boundary, "syn"),
        point(boundary, "syn-ack"),
        point(boundary, "fin"),
        point(boundary, "rst"),
    ]
}

/// The point that every frame crosses, whatever else it is.
pub const ANY: &str = "frame";
/// Those received, then those sent.
pub static WIRE_POINTS: [[Point; 6]; 2] = [points(Boundary::WireRx), points(Boundary::WireTx)];

pub struct WireMessage<'a> {
    frame: &'a mut Frame,
    sending: bool,
    packet: Option<Packet>,
    /// The flow is as the frame's receiver sees it.
    tcp: Option<(Flow, Segment)>,
    pub conn: Option<ConnId>,
}

impl WireMessage<'_> {
    pub fn new(frame: &mut Frame, sending: bool) -> WireMessage<'_> {
        let packet = Packet::parse(frame.headers());
        WireMessage {
            tcp: packet.and_then(|packet| packet.segment(frame)),
            frame,
            sending,
            packet,
            conn: None,
        }
    }

    /// As the node that the frame is crossing into or out of sees it.
    pub fn flow(&self) -> Option<Flow> {
        self.tcp.as_ref().map(|(flow, _)| if self.sending { flow.reversed() } else { *flow })
    }
}

impl Message for WireMessage<'_> {
    fn point(&self) -> Option<&'static Point> {
        let [any, arp, syn, syn_ack, fin, rst] = &WIRE_POINTS[usize::from(self.sending)];
        Some(match &self.tcp {
            Some((_, segment)) if segment.has(flag::RST) => rst,
            Some((_, segment)) if segment.opens() => syn,
            Some((_, segment)) if segment.has(flag::SYN) => syn_ack,
            Some((_, segment)) if segment.has(flag::FIN) => fin,
            None if self.packet.is_some_and(|packet| packet.is_arp()) => arp,
            _ => any,
        })
    }

    fn get(&self, field: usize) -> Option<Value> {
        let (packet, tcp) = (self.packet.as_ref()?, self.tcp.as_ref());
        let v4 = |ip| if let IpAddr::V4(ip) = ip { Some(u32::from(ip)) } else { None };
        let number = match field {
            0 => packet.ethertype.into(),
            1 => v4(packet.ip?.src)?,
            2 => v4(packet.ip?.dst)?,
            3 => tcp?.0.remote.port().into(),
            4 => tcp?.0.local.port().into(),
            5 => tcp?.1.payload.len() as u32,
            6 => tcp?.1.seq,
            7 => tcp?.1.ack,
            8 => tcp?.1.flags.into(),
            _ => tcp?.1.window.into(),
        };
        Some(Value::Number(number.into()))
    }

    /// The frame is built again, with right checksums.
    fn set(&mut self, field: usize, value: &Value) {
        let (Some(packet), Some((flow, segment)), &Value::Number(number)) =
            (self.packet, &mut self.tcp, value)
        else {
            return;
        };
        match FIELDS[field].name() {
            "seq" => segment.seq = number as u32,
            "ack" => segment.ack = number as u32,
            "flags" => segment.flags = number as u8,
            _ => segment.window = number as u16,
        }
        *self.frame = Frame::tcp(
            packet.from.mac,
            Hop { mac: packet.dst, ..packet.from },
            flow.reversed(),
            segment.clone(),
        );
    }

    fn conn(&self) -> Option<ConnId> {
        self.conn
    }
}

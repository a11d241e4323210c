//! A frame as the gate sees it.

use firmware::ConnId;
use firmware::gate::{Boundary, Message, Point, Value};
use firmware::layout::{Field, Form};
use firmware::net::{Flow, Frame, Hop, Packet, TcpHeader};
use firmware::tcp::flag;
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

/// It keeps only the headers, so that a frame that no rule wants is never copied.
pub struct WireMessage<'a> {
    frame: &'a mut Frame,
    sending: bool,
    packet: Option<Packet>,
    /// With the length of the payload.
    tcp: Option<(TcpHeader, usize)>,
    pub conn: Option<ConnId>,
}

impl WireMessage<'_> {
    #[inline(always)]
    pub fn new(frame: &mut Frame, sending: bool) -> WireMessage<'_> {
        let packet = Packet::parse(frame.headers());
        let tcp = packet.as_ref().and_then(|packet| packet.tcp(frame));
        WireMessage { tcp, frame, sending, packet, conn: None }
    }

    /// As the node that the frame is crossing into or out of sees it.
    pub fn flow(&self) -> Option<Flow> {
        let (ip, (tcp, _)) = (self.packet?.ip?, self.tcp?);
        let flow =
            Flow { local: (ip.dst, tcp.dst_port).into(), remote: (ip.src, tcp.src_port).into() };
        Some(if self.sending { flow.reversed() } else { flow })
    }

    /// The frame, if it is one that was received.
    pub fn received(&self) -> Option<Box<Frame>> {
        (!self.sending).then(|| Box::new(self.frame.clone()))
    }
}

impl Message for WireMessage<'_> {
    #[inline(always)]
    fn point(&self) -> Option<&'static Point> {
        let [any, arp, syn, syn_ack, fin, rst] = &WIRE_POINTS[usize::from(self.sending)];
        let has = |flag| self.tcp.is_some_and(|(tcp, _)| tcp.flags & flag != 0);
        Some(match () {
            _ if has(flag::RST) => rst,
            _ if has(flag::SYN) && has(flag::ACK) => syn_ack,
            _ if has(flag::SYN) => syn,
            _ if has(flag::FIN) => fin,
            _ if self.packet.as_ref().is_some_and(Packet::is_arp) => arp,
            _ => any,
        })
    }

    #[inline(always)]
    fn get(&self, field: usize) -> Option<Value> {
        let (packet, tcp) = (self.packet.as_ref()?, self.tcp.as_ref());
        let v4 = |ip| if let IpAddr::V4(ip) = ip { Some(u32::from(ip)) } else { None };
        let number = match field {
            0 => packet.ethertype.into(),
            1 => v4(packet.ip?.src)?,
            2 => v4(packet.ip?.dst)?,
            3 => tcp?.0.src_port.into(),
            4 => tcp?.0.dst_port.into(),
            5 => tcp?.1 as u32,
            6 => tcp?.0.seq,
            7 => tcp?.0.ack,
            8 => tcp?.0.flags.into(),
            _ => tcp?.0.window.into(),
        };
        Some(Value::Number(number.into()))
    }

    /// The frame is built again, with right checksums.
    fn set(&mut self, field: usize, value: &Value) {
        let (Some(packet), &Value::Number(number)) = (self.packet, value) else { return };
        let Some((flow, mut segment)) = packet.segment(self.frame) else { return };
        match FIELDS[field].name() {
            "seq" => segment.seq = number as u32,
            "ack" => segment.ack = number as u32,
            "flags" => segment.flags = number as u8,
            _ => segment.window = number as u16,
        }
        let hop = Hop { mac: packet.dst, ..packet.from };
        *self.frame = Frame::tcp(packet.from.mac, hop, flow.reversed(), segment);
        self.packet = Packet::parse(self.frame.headers());
        self.tcp = self.packet.and_then(|packet| packet.tcp(self.frame));
    }

    fn conn(&self) -> Option<ConnId> {
        self.conn
    }
}

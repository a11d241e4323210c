//! A frame as the gate sees it.

use firmware::ConnId;
use firmware::bytes::Bytes;
use firmware::gate::{Message, Value};
use firmware::layout::{Field, Form};
use firmware::net::{Flow, Frame, Hop, Packet, Segment, TcpHeader, flag};
use firmware::point::{Boundary, Point};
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

const fn index_of(name: &'static str) -> usize {
    Field::computed(name, 1).index_in(FIELDS)
}

const ETHERTYPE: usize = index_of("ethertype");
const SRC: usize = index_of("src");
const DST: usize = index_of("dst");
const SRC_PORT: usize = index_of("src_port");
const DST_PORT: usize = index_of("dst_port");
const LENGTH: usize = index_of("length");
const SEQ: usize = index_of("seq");
const ACK: usize = index_of("ack");
const FLAGS: usize = index_of("flags");
const WINDOW: usize = index_of("window");

/// What tells the points on the wire apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameKind {
    /// A frame of no other kind. A rule at this point watches the others too.
    Any,
    Arp,
    Syn,
    SynAck,
    Fin,
    Rst,
}

impl FrameKind {
    const ALL: [FrameKind; 6] =
        [Self::Any, Self::Arp, Self::Syn, Self::SynAck, Self::Fin, Self::Rst];

    /// `None` if `point` is not on the wire.
    pub fn of(point: &Point) -> Option<FrameKind> {
        let sending = point.boundary == Boundary::WireTx;
        Self::ALL.into_iter().find(|kind| std::ptr::eq(kind.point(sending), point))
    }

    #[inline(always)]
    fn point(self, sending: bool) -> &'static Point {
        &WIRE_POINTS[usize::from(sending)][self as usize]
    }
}

/// In the order of [`FrameKind`].
const fn points(boundary: Boundary) -> [Point; 6] {
    const fn point(boundary: Boundary, name: &'static str) -> Point {
        Point::new(boundary, name, FIELDS)
    }
    [
        point(boundary, "frame").bulk(),
        point(boundary, "arp"),
        point(boundary, "syn"),
        point(boundary, "syn-ack"),
        point(boundary, "fin"),
        point(boundary, "rst"),
    ]
}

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

/// Leaves `frame` the first half of its TCP segment, and gives a frame with the second.
pub fn split_off_half(frame: &mut Frame) -> Option<Frame> {
    let packet = Packet::parse(frame.headers())?;
    let (flow, whole) = packet.segment(frame)?;
    let (first, second) = whole.payload.split_at(whole.payload.len() / 2);
    let part = |seq, flags, bytes| {
        let segment =
            Segment { seq, flags, payload: Bytes::copy_from_slice(bytes), ..whole.clone() };
        Frame::tcp(
            packet.from.mac,
            Hop { mac: packet.dst, ..packet.from },
            flow.reversed(),
            segment,
        )
    };
    let port = frame.port;
    let mut rest = part(whole.seq.wrapping_add(first.len() as u32), whole.flags, second);
    *frame = part(whole.seq, whole.flags & !(flag::FIN | flag::PSH), first);
    (frame.port, rest.port) = (port, port);
    Some(rest)
}

impl Message for WireMessage<'_> {
    #[inline(always)]
    fn point(&self) -> Option<&'static Point> {
        let has = |flag| self.tcp.is_some_and(|(tcp, _)| tcp.flags & flag != 0);
        let kind = if has(flag::RST) {
            FrameKind::Rst
        } else if has(flag::SYN) {
            if has(flag::ACK) { FrameKind::SynAck } else { FrameKind::Syn }
        } else if has(flag::FIN) {
            FrameKind::Fin
        } else if self.packet.as_ref().is_some_and(Packet::is_arp) {
            FrameKind::Arp
        } else {
            FrameKind::Any
        };
        Some(kind.point(self.sending))
    }

    #[inline(always)]
    fn get(&self, field: usize) -> Option<Value> {
        let (packet, tcp) = (self.packet.as_ref()?, self.tcp.as_ref());
        let v4 = |ip| if let IpAddr::V4(ip) = ip { Some(u32::from(ip)) } else { None };
        let number = match field {
            ETHERTYPE => packet.ethertype.into(),
            SRC => v4(packet.ip?.src)?,
            DST => v4(packet.ip?.dst)?,
            SRC_PORT => tcp?.0.src_port.into(),
            DST_PORT => tcp?.0.dst_port.into(),
            LENGTH => tcp?.1 as u32,
            SEQ => tcp?.0.seq,
            ACK => tcp?.0.ack,
            FLAGS => tcp?.0.flags.into(),
            WINDOW => tcp?.0.window.into(),
            _ => return None,
        };
        Some(Value::Number(number.into()))
    }

    /// The frame is built again, with right checksums.
    fn set(&mut self, field: usize, value: &Value) {
        let (Some(packet), &Value::Number(number)) = (self.packet, value) else { return };
        let Some((flow, mut segment)) = packet.segment(self.frame) else { return };
        match field {
            SEQ => segment.seq = number as u32,
            ACK => segment.ack = number as u32,
            FLAGS => segment.flags = number as u8,
            WINDOW => segment.window = number as u16,
            _ => return,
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

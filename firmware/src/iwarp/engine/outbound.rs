//! Down to TCP: takes our messages through the gate, and frames them.

use super::pdu::{Body, Pdu};
use super::{Role, Served};
use crate::gate::Decision;
use crate::iwarp::mpa::{Framer, Framing};
use crate::iwarp::rdmap::{Bound, DdpSegment};
use crate::iwarp::tcp::Tcp;
use crate::lane::Lane;
use crate::time::Time;
use crate::{ConnId, Env};
use std::collections::VecDeque;

/// Segments made for one connection in one step, and start-up frames that may wait on it.
const SLICE: usize = 256;

/// How far our side's close has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Close {
    NotAsked,
    /// The FIN goes behind all that can be sent.
    Asked,
    /// It has taken its place in the lane, and nothing follows it.
    Queued,
    Acknowledged,
}

#[derive(Debug)]
pub(super) struct Outbound {
    conn: ConnId,
    role: Role,
    framer: Framer,
    lane: Lane<Pdu>,
    /// No FPDU leaves before our start-up frame.
    startup_sent: bool,
    /// Where each start-up frame that is not acknowledged yet ends in the stream.
    startup_ends: VecDeque<u64>,
    terminate_sent: bool,
    close: Close,
    closing_since: Option<Time>,
}

impl Outbound {
    pub fn new(conn: ConnId, role: Role) -> Outbound {
        Outbound {
            conn,
            role,
            framer: Framer::new(Framing::default()),
            lane: Lane::default(),
            startup_sent: false,
            startup_ends: VecDeque::new(),
            terminate_sent: false,
            close: Close::NotAsked,
            closing_since: None,
        }
    }

    pub fn is_held(&self) -> bool {
        !self.lane.is_empty()
    }

    fn pdu(&self, body: Body) -> Pdu {
        Pdu { conn: self.conn, sending: true, body }
    }

    pub fn queue_startup(&mut self, bytes: Vec<u8>) {
        self.startup_sent = true;
        if self.lane.len() + self.startup_ends.len() < SLICE {
            let request = self.role == Role::Initiator;
            self.lane.push(self.pdu(Body::Startup { bytes, request }));
        }
    }

    /// Someone else has sent our start-up frame.
    pub fn skip_startup(&mut self) {
        self.startup_sent = true;
    }

    pub fn has_sent_startup(&self) -> bool {
        self.startup_sent
    }

    /// How many more start-up frames the peer has, now that it has acknowledged `acked` bytes.
    pub fn take_acked_startups(&mut self, acked: u64) -> usize {
        let count = self.startup_ends.partition_point(|&end| end <= acked);
        self.startup_ends.drain(..count);
        count
    }

    pub fn start_fpdus(&mut self, framing: Framing) {
        self.framer = Framer::new(framing);
    }

    /// Only the first counts, and none behind the FIN.
    pub fn queue_terminate(&mut self, segment: DdpSegment) {
        if self.close < Close::Queued && !self.terminate_sent {
            self.terminate_sent = true;
            self.lane.push(self.pdu(Body::ToSend { segment, crc: None }));
        }
    }

    /// Writes a segment that does not pass the gate.
    pub fn inject(&mut self, segment: DdpSegment, tcp: &mut Tcp) {
        tcp.write(self.framer.frame(segment.buffer, None));
    }

    pub fn close(&mut self) {
        self.close = self.close.max(Close::Asked);
    }

    pub fn is_closing(&self) -> bool {
        self.close >= Close::Asked
    }

    /// A close is timed from the first poll that finds it.
    pub fn start_close_timer(&mut self, now: Time) {
        if self.is_closing() {
            self.closing_since.get_or_insert(now);
        }
    }

    pub fn closing_since(&self) -> Option<Time> {
        self.closing_since
    }

    /// The peer has acknowledged our FIN.
    pub fn end(&mut self) {
        self.close = Close::Acknowledged;
    }

    pub fn has_ended(&self) -> bool {
        self.close == Close::Acknowledged
    }

    pub fn transmit(&mut self, tcp: &mut Tcp, mut stream: Option<Bound>, env: &mut Env) -> Served {
        for _ in 0..SLICE {
            if self.lane.is_empty() {
                let Some(segment) = self.next_segment(tcp, &mut stream, env) else {
                    if self.close != Close::Asked || !tcp.has_room() {
                        return Served::Fully;
                    }
                    self.close = Close::Queued;
                    self.lane.push(self.pdu(Body::End));
                    continue;
                };
                // An FPDU that need not wait is not moved through the lane.
                let mut pdu = self.pdu(Body::ToSend { segment, crc: None });
                let Some(decision) = self.lane.offer(&mut pdu, env.gate) else {
                    self.lane.push(pdu);
                    return Served::Fully;
                };
                match pdu.body {
                    Body::ToSend { segment, crc } if decision == Decision::Pass => {
                        self.write_fpdu(segment, crc, Some(usize::MAX), tcp, &mut stream)
                    }
                    body => self.write(body, decision, tcp, &mut stream),
                }
            } else {
                let Some((pdu, decision)) = self.lane.cross(env.gate) else { return Served::Fully };
                self.write(pdu.body, decision, tcp, &mut stream);
            }
        }
        Served::Partly
    }

    #[inline(always)]
    fn next_segment(
        &self,
        tcp: &Tcp,
        stream: &mut Option<Bound>,
        env: &mut Env,
    ) -> Option<DdpSegment> {
        if self.close >= Close::Queued || !tcp.has_room() || !self.startup_sent {
            return None;
        }
        stream.as_mut()?.next_segment(tcp.acked(), env)
    }

    /// At most `most` of its bytes go out. With `None` it is dropped.
    #[inline(always)]
    fn write_fpdu(
        &mut self,
        segment: DdpSegment,
        crc: Option<u32>,
        most: Option<usize>,
        tcp: &mut Tcp,
        stream: &mut Option<Bound>,
    ) {
        // What is dropped is not even framed, so that the markers stay in their places.
        if let Some(most) = most {
            let mut fpdu = self.framer.frame(segment.buffer, crc);
            fpdu.truncate(most);
            tcp.write(fpdu);
        }
        if let Some(request) = segment.ends
            && let Some(stream) = stream
        {
            stream.handed_over(request.get(), tcp.written());
        }
    }

    fn write(&mut self, body: Body, decision: Decision, tcp: &mut Tcp, stream: &mut Option<Bound>) {
        let most = match decision {
            Decision::Pass => Some(usize::MAX),
            Decision::Truncate(len) => Some(len),
            Decision::Drop | Decision::Hold(_) => None,
        };
        match body {
            Body::Startup { mut bytes, .. } => {
                bytes.truncate(most.unwrap_or(0));
                tcp.write(bytes.into());
                self.startup_ends.push_back(tcp.written());
            }
            Body::ToSend { segment, crc } => self.write_fpdu(segment, crc, most, tcp, stream),
            Body::End => tcp.close(),
            Body::StartupRest(_) | Body::Received(_) => {}
        }
    }
}

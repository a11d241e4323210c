//! The exception queue, on which the driver joins FPDUs that straddle segments.

use super::Intel;
use super::nic::write;
use super::qps::{Joining, Q2, Stage};
use crate::verbs::Result;
use firmware::QpId;
use firmware::layout::Layout;
use firmware::net::{Flow, Frame, HeaderLengths, Hop, Packet, Segment};
use irdma::abi::events::Q2_FIRST_PARTIAL;
use irdma::abi::work::FrameHeaders;
use irdma::abi::{CqId, Generation, IEQ, second};

pub const CQ: CqId = CqId(2);

/// The size of the FPDU that `bytes` start with, if it is whole. `offset` is its place in the stream.
fn whole(bytes: &[u8], markers: bool, offset: u32) -> Option<usize> {
    let is_marker = |at: usize| markers && (offset as usize + at).is_multiple_of(512);
    let length = u16::from_be_bytes(*bytes.get(if is_marker(0) { 4 } else { 0 }..)?.first_chunk()?);
    // The length, the ULPDU and its padding, and the CRC, in words of four bytes.
    let words = (2 + usize::from(length)).div_ceil(4) + 1;
    let size = (0..words).fold(0, |at, _| at + if is_marker(at) { 8 } else { 4 });
    (size <= bytes.len()).then_some(size)
}

impl Intel {
    pub(super) fn drain_ieq(&mut self) {
        let entries = self.cqs[&CQ].drain(&mut *self.bus);
        self.ieq.complete(entries, self.nic.mac, &mut *self.bus);
    }

    /// Unlike Linux's, it leaves the CRCs to the card.
    pub(super) fn join_fpdus(&mut self) -> Result {
        while let Some(frame) = self.ieq.received.pop_front() {
            let frame = Frame::from(frame);
            let parsed = Packet::parse(frame.headers()).and_then(|packet| packet.segment(&frame));
            let (flow, segment) = parsed.expect("a segment");
            let Some((&id, qp)) =
                self.qps.iter_mut().find(|(_, qp)| qp.stage == Stage::Connected(flow))
            else {
                continue;
            };
            if qp.joining.as_ref().is_none_or(|joining| joining.bytes.is_empty()) {
                let first =
                    u32::from_le_bytes(self.bus.peek_array(qp.beside(Q2) + Q2_FIRST_PARTIAL));
                assert!(
                    segment.seq.wrapping_sub(first).cast_signed() >= 0,
                    "it starts before the first partial FPDU"
                );
                qp.joining = Some(Joining { seq: segment.seq, bytes: Vec::new() });
            }
            qp.joining.as_mut().expect("some").bytes.extend(&*segment.payload);
            self.give_back(id, flow)?;
        }
        Ok(())
    }

    fn give_back(&mut self, id: QpId, flow: Flow) -> Result {
        let context = self.qps[&id].context;
        while let Some(Joining { seq, bytes }) = &mut self.qps[&id].joining
            && let Some(size) =
                whole(bytes, context.receive_markers, seq.wrapping_sub(context.receive_next))
        {
            let fpdu: Vec<_> = bytes.drain(..size).collect();
            let first = std::mem::replace(seq, seq.wrapping_add(size as u32));
            self.joined += 1;
            for (offset, piece) in (0..).step_by(1024).zip(fpdu.chunks(1024)) {
                let segment = Segment {
                    seq: first.wrapping_add(offset),
                    payload: piece.to_vec().into(),
                    ..Segment::default()
                };
                self.loop_back(flow.reversed(), segment)?;
            }
        }
        Ok(())
    }

    fn loop_back(&mut self, flow: Flow, segment: Segment) -> Result {
        let frame = Frame::tcp(self.nic.mac, Hop::default(), flow, segment).to_vec();
        if self.ieq.is_full() {
            self.drain_ieq();
        }
        // A card that has stopped needs no more.
        if self.ieq.is_full() {
            return Ok(());
        }
        if self.chip.generation == Generation::Second {
            let Ok(handle) = self.handle(flow, None) else { return Ok(()) };
            let segment = Frame::split_ip(&frame).expect("a packet").2;
            self.ieq.post(
                segment,
                |request| second::Addressed { handle }.store(request),
                &mut *self.bus,
            );
        } else {
            let HeaderLengths { ethernet, ip } = HeaderLengths::of(&frame).expect("a packet");
            let headers =
                FrameHeaders { mac_length: ethernet / 2, ip_length: ip / 4, loopback: true };
            self.ieq.post(&frame, |request| headers.store(request), &mut *self.bus);
        }
        write(&mut *self.bus, self.chip.wqealloc, IEQ.0);
        Ok(())
    }
}

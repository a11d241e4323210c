//! DDP segments on their way out.

use crate::bytes::{Bytes, BytesMut};
use crate::intervention::TerminateCode;
use crate::iwarp::ddp::{Control, Tagged, Untagged, VERSION, opcode, queue};
use crate::iwarp::mpa::{Framer, Framing, LENGTH_FIELD, Spares};
use crate::iwarp::terminate;
use crate::layout::Layout;
use std::num::NonZeroU64;

/// A DDP segment in a buffer for [`Framer::frame`](crate::iwarp::mpa::Framer::frame).
#[derive(Debug)]
pub(crate) struct DdpSegment {
    pub buffer: BytesMut,
    /// The request that is done once this segment is acknowledged.
    pub ends: Option<NonZeroU64>,
}

impl DdpSegment {
    /// With room for `len` bytes of payload, all of which the caller fills.
    #[inline(always)]
    pub(super) fn new<H: Layout>(
        opcode: u8,
        last: bool,
        header: H,
        len: usize,
        spares: &mut Spares,
    ) -> DdpSegment {
        let mut head = [0; Untagged::SIZE];
        let tagged = H::SIZE == Tagged::SIZE;
        Control { tagged, last, ddp_version: VERSION, rdmap_version: VERSION, opcode }
            .store(&mut head);
        header.store(&mut head);
        let mut buffer = spares.buffer(H::SIZE + len);
        buffer[LENGTH_FIELD..][..H::SIZE].copy_from_slice(&head[..H::SIZE]);
        DdpSegment { buffer, ends: None }
    }

    /// A message that is one untagged segment.
    pub(super) fn whole(opcode: u8, queue: u32, msn: u32, payload: &[u8]) -> DdpSegment {
        let header = Untagged { queue, msn, ..Untagged::zero() };
        let mut segment =
            DdpSegment::new(opcode, true, header, payload.len(), &mut Spares::default());
        segment.payload(payload.len()).copy_from_slice(payload);
        segment
    }

    /// A Terminate that blames no segment.
    pub fn terminate(code: TerminateCode) -> DdpSegment {
        DdpSegment::terminate_quoting(code, &[])
    }

    /// The FPDU of such a Terminate, for a connection that has agreed on no framing yet.
    pub fn early_terminate(code: TerminateCode) -> Bytes {
        Framer::new(Framing::default()).frame(DdpSegment::terminate(code).buffer, None)
    }

    pub(super) fn terminate_quoting(code: TerminateCode, culprit: &[u8]) -> DdpSegment {
        DdpSegment::terminate_with(&terminate::payload(code, culprit))
    }

    pub fn terminate_with(payload: &[u8]) -> DdpSegment {
        DdpSegment::whole(opcode::TERMINATE, queue::TERMINATE, 1, payload)
    }

    /// Its headers and its payload.
    pub fn bytes(&self) -> &[u8] {
        &self.buffer[LENGTH_FIELD..]
    }

    /// Its last `len` bytes.
    #[inline]
    pub(super) fn payload(&mut self, len: usize) -> &mut [u8] {
        let start = self.buffer.len() - len;
        &mut self.buffer[start..]
    }
}

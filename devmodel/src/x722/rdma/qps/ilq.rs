//! The QP on which the driver's own TCP sends and receives whole Ethernet frames (ILQ).
//!
//! The driver makes a second such QP, the IEQ, for FPDUs that straddle segments. This card joins
//! those itself, so that one stays idle.

use super::qp::{Qp, Request};
use super::{Qps, find};
use crate::refusal::{Checked, Refusal, parse, within};
use crate::x722::rdma::abi::points;
use crate::x722::rdma::abi::work::{FrameCqe, FrameWqe};
use crate::x722::rdma::cqs::Cqs;
use firmware::engine::Engine;
use firmware::gate::Raw;
use firmware::layout::Layout;
use firmware::net::offload::{Lengths, fill_checksums};
use firmware::net::{Frame, MAX_FRAME, Packet};
use firmware::{ConnId, Env, QpId};

fn entry(qp: &Qp, sq: bool, index: u32) -> FrameCqe {
    FrameCqe { qp: qp.id, sq, index, cookie: qp.cookie, ..FrameCqe::zero() }
}

/// The frame of a request, with its checksums.
fn frame(request: &[u8], env: &mut Env) -> Checked<Option<Frame>> {
    let FrameWqe { address, length } = parse(request)?;
    let mut bytes = vec![0; within("length", length, 1..=MAX_FRAME)?];
    if !env.read(address, &mut bytes, "a frame of the ILQ") {
        return Ok(None);
    }
    let lengths = Packet::parse(&bytes).and_then(|packet| {
        Some(Lengths { ethernet: packet.start, ip: packet.ip?.start - packet.start })
    });
    match lengths.and_then(|lengths| fill_checksums(&mut bytes, lengths, false)) {
        Some(()) => Ok(Some(bytes.into())),
        None => Err(Refusal::bad("its frame has no whole TCP segment")),
    }
}

/// Sends a frame of the driver's. It completes even if it is bad: the driver only wants its buffer.
pub fn send(qp: &Qp, request: &Request, cqs: &mut Cqs, engine: &mut Engine, env: &mut Env) {
    match frame(&request.raw.bytes, env) {
        Ok(Some(frame)) => engine.send_for_driver(frame, env),
        Ok(None) => {}
        Err(refusal) => refusal.report(request.raw.point, env.gate),
    }
    let sent = entry(qp, true, request.index);
    cqs.push(qp.send_cq, Raw::new(&points::ILQ_CQE, sent.to_vec()), false);
}

impl Qps {
    /// Steered frames go to this QP from now on.
    pub fn choose_ilq(&mut self, id: QpId) -> Checked {
        if !find(&mut self.qps, id)?.carries_frames {
            return Err(Refusal::wrong_state(format_args!("QP {id} cannot take frames")));
        }
        self.ilq = id;
        Ok(())
    }

    /// Puts a frame into the ILQ's next buffer. The driver drops one that had to be cut to fit.
    pub fn give_to_driver(
        &mut self,
        frame: &Frame,
        conn: Option<ConnId>,
        cqs: &mut Cqs,
        engine: &mut Engine,
        env: &mut Env,
    ) {
        let qp = self.qps.get(&self.ilq).filter(|qp| qp.carries_frames);
        let Some((qp, receive)) = qp.and_then(|qp| Some((qp, engine.take_receive(qp.id, env)?)))
        else {
            self.ilq_dropped += 1;
            return;
        };
        let buffer = receive.sges.first().copied().unwrap_or_default();
        let mut bytes = frame.to_vec();
        let ip = Packet::parse(&bytes).and_then(|packet| packet.ip);
        bytes.truncate(buffer.len as usize);
        if !env.write(buffer.offset, &bytes, "a buffer of the ILQ") {
            bytes.clear();
        }
        let received = FrameCqe {
            length: bytes.len(),
            ipv6: ip.is_some_and(|ip| ip.src.is_ipv6()),
            ..entry(qp, false, receive.id as u32)
        };
        cqs.push(qp.receive_cq, Raw::new(&points::ILQ_CQE, received.to_vec()).on(conn), false);
    }
}

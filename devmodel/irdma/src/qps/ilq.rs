//! The QP on which the driver's own TCP sends and receives whole Ethernet frames (ILQ).
//!
//! The driver makes a second such QP, the IEQ, for FPDUs that straddle segments. This card joins
//! those itself, so that one stays idle.

use super::qp::{Qp, Request};
use super::{Qps, find};
use crate::abi::points;
use crate::abi::work::{FrameCqe, FrameWqe};
use crate::cqs::Cqs;
use card::{
    Checked, ConnId, Engine, Env, Frame, HeaderLengths, Layout, QpId, Raw, Refusal, Transport,
    parse, within,
};

fn entry(qp: &Qp, sq: bool, index: u32) -> FrameCqe {
    FrameCqe { qp: qp.id, sq, index, cookie: qp.cookie, ..FrameCqe::zero() }
}

/// The frame of a request, with its checksums.
fn frame(request: &[u8], env: &mut Env) -> Checked<Option<Frame>> {
    let FrameWqe { address, length } = parse(request)?;
    let mut bytes = vec![0; within("length", length, 1..=Frame::MAX_SIZE)?];
    if !env.read(address, &mut bytes, "a frame of the ILQ") {
        return Ok(None);
    }
    match HeaderLengths::of(&bytes).and_then(|lengths| lengths.fill_checksums(&mut bytes, false)) {
        Some(()) => Ok(Some(bytes.into())),
        None => Err(Refusal::bad("its frame has no whole TCP segment")),
    }
}

/// Sends a frame of the driver's. It completes even if it is bad: the driver only wants its buffer.
pub fn send(qp: &Qp, request: &Request, cqs: &mut Cqs, engine: &mut Engine, env: &mut Env) {
    match frame(&request.raw.bytes, env) {
        Ok(Some(frame)) => engine.send_for_driver(frame, env),
        Ok(None) => {}
        Err(refusal) => refusal.report(request.raw.point, env),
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
        let Some((qp, receive)) =
            qp.and_then(|qp| Some((qp, engine.verbs().take_receive(qp.id, env)?)))
        else {
            self.ilq_dropped += 1;
            return;
        };
        let buffer = receive.sges.first().copied().unwrap_or_default();
        let mut bytes = frame.to_vec();
        bytes.truncate(buffer.len as usize);
        if !env.write(buffer.offset, &bytes, "a buffer of the ILQ") {
            bytes.clear();
        }
        let received = FrameCqe {
            length: bytes.len(),
            ipv6: frame.is_ipv6(),
            ..entry(qp, false, receive.id as u32)
        };
        cqs.push(qp.receive_cq, Raw::new(&points::ILQ_CQE, received.to_vec()).on(conn), false);
    }
}

//! The QP on which the driver's own TCP sends and receives (ILQ). In generation 1 it has whole
//! Ethernet frames. In generation 2 it has segments, whose headers come from an address handle.

use super::qp::{Qp, Request};
use super::{Qps, find};
use crate::abi::second::{self, Handle, LongCqe};
use crate::abi::work::{FrameCqe, FrameWqe};
use crate::abi::{Generation, address, points};
use crate::cqs::Cqs;
use card::{
    Checked, ConnId, Engine, Env, Frame, HeaderLengths, Hop, Layout, Mac, Map, Point, QpId, Raw,
    RecvRequest, Refusal, Transport, parse, within,
};

fn entry(qp: &Qp, sq: bool, index: u32) -> FrameCqe {
    FrameCqe { qp: qp.id, sq, index, cookie: qp.cookie, ..FrameCqe::zero() }
}

/// The tables that say where a segment goes.
#[derive(Clone, Copy)]
pub struct Paths<'a> {
    pub handles: &'a Map<u32, Handle>,
    pub neighbours: &'a Map<u16, Mac>,
}

impl Paths<'_> {
    /// The driver gives a handle up without waiting for its last segment, so a missing one is no error.
    pub fn find(self, handle: u32) -> Option<(Handle, Hop)> {
        let handle = *self.handles.get(&handle)?;
        let is_multicast =
            address(handle.ipv4, handle.remote_high, handle.remote_low).is_multicast();
        let mac = if handle.loopback && !is_multicast {
            handle.mac
        } else {
            *self.neighbours.get(&handle.arp_index)?
        };
        Some((handle, Hop { mac, vlan: handle.has_vlan.then_some(handle.vlan) }))
    }
}

/// The frame of a request, with its checksums.
fn frame(
    generation: Generation,
    request: &[u8],
    paths: Paths,
    env: &mut Env,
) -> Checked<Option<Frame>> {
    let Some(mut bytes) = read(request, env)? else { return Ok(None) };
    let frame = if generation == Generation::First {
        let lengths = HeaderLengths::of(&bytes);
        lengths.and_then(|lengths| lengths.fill_checksums(&mut bytes, false)).map(|()| bytes.into())
    } else {
        let second::Addressed { handle: id } = parse(request)?;
        let Some((handle, hop)) = paths.find(id) else {
            env.note(format_args!(
                "a segment is dropped: address handle {id} or its neighbour is gone"
            ));
            return Ok(None);
        };
        let local = address(handle.ipv4, handle.local_high, handle.local_low);
        let remote = address(handle.ipv4, handle.remote_high, handle.remote_low);
        Frame::around_tcp(handle.mac, hop, [local, remote], handle.tos, &bytes)
    };
    frame.map(Some).ok_or_else(|| Refusal::bad("its frame has no whole TCP segment"))
}

/// What generation 2 gives the driver of a frame, and what it adds to the completion.
fn unwrap(frame: &[u8], is_ipv6: bool) -> Option<(Vec<u8>, LongCqe)> {
    let (Hop { mac, vlan }, header, segment) = Frame::split_ip(frame)?;
    let mut bytes = vec![0; if is_ipv6 { 0 } else { second::IP_ROOM / 2 }];
    bytes.extend(header);
    bytes.resize(second::IP_ROOM, 0);
    bytes.extend(segment);
    let sender = LongCqe { is_long: true, mac, has_mac: true, ..LongCqe::zero() };
    Some((bytes, LongCqe { has_vlan: vlan.is_some(), vlan: vlan.unwrap_or(0), ..sender }))
}

/// Sends a frame of the driver's. It completes even if it is bad: the driver only wants its buffer.
pub fn send(
    qp: &Qp,
    request: &Request,
    paths: Paths,
    cqs: &mut Cqs,
    engine: &mut Engine,
    env: &mut Env,
) {
    match frame(qp.sq.generation, &request.raw.bytes, paths, env) {
        Ok(Some(frame)) => engine.send_for_driver(frame, env),
        Ok(None) => {}
        Err(refusal) => refusal.report(request.raw.point, env),
    }
    complete_send(qp, request, &points::ILQ_CQE, cqs);
}

pub fn complete_send(qp: &Qp, request: &Request, point: &'static Point, cqs: &mut Cqs) {
    cqs.push(qp.send_cq, Raw::new(point, entry(qp, true, request.index).to_vec()), false);
}

/// The bytes that a request points at. `None` if they cannot be read.
pub fn read(request: &[u8], env: &mut Env) -> Checked<Option<Vec<u8>>> {
    let wqe: FrameWqe = parse(request)?;
    let mut bytes = vec![0; within("length", wqe.length, 1..=Frame::MAX_SIZE)?];
    Ok(env.read(wqe.address, &mut bytes, "a frame of the driver's").then_some(bytes))
}

/// Puts a frame into the buffer of `receive`, and returns its completion. The driver drops one that had to be cut to fit.
pub fn place(qp: &Qp, receive: &RecvRequest, frame: &Frame, env: &mut Env) -> Vec<u8> {
    let buffer = receive.sges.first().copied().unwrap_or_default();
    let (mut bytes, mut sender) = (frame.to_vec(), None);
    if qp.sq.generation == Generation::Second {
        (bytes, sender) = unwrap(&bytes, frame.is_ipv6())
            .map_or((Vec::new(), None), |(bytes, sender)| (bytes, Some(sender)));
    }
    bytes.truncate(buffer.len as usize);
    if !env.write(buffer.offset, &bytes, "a buffer for a frame") {
        bytes.clear();
    }
    let received = FrameCqe {
        length: bytes.len(),
        ipv6: frame.is_ipv6(),
        ..entry(qp, false, receive.id as u32)
    };
    let mut entry = received.to_vec();
    if let Some(sender) = sender {
        second::Received { ipv4: !received.ipv6 }.store(&mut entry);
        // The IEQ's CQ has no room for long entries alone.
        if !qp.is_ieq || sender.has_vlan {
            entry.resize(LongCqe::SIZE, 0);
            sender.store(&mut entry);
        }
    }
    entry
}

impl Qps {
    pub fn create_handle(&mut self, handle: Handle) -> Checked {
        let id = within("handle", handle.handle, 0..=second::HANDLES - 1)?;
        if self.handles.contains_key(&id) {
            return Err(Refusal::wrong_state(format_args!("address handle {id} exists already")));
        }
        self.handles.insert(id, handle);
        Ok(())
    }

    pub fn destroy_handle(&mut self, id: u32) -> Checked {
        let stale = || Refusal::stale(format_args!("address handle {id}"));
        self.handles.swap_remove(&id).map(drop).ok_or_else(stale)
    }

    /// Steered frames go to this QP from now on.
    pub fn choose_ilq(&mut self, id: QpId) -> Checked {
        if !find(&mut self.qps, id)?.carries_frames {
            return Err(Refusal::wrong_state(format_args!("QP {id} cannot take frames")));
        }
        self.ilq = id;
        Ok(())
    }

    /// Puts a frame into the ILQ's next buffer.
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
        let entry = place(qp, &receive, frame, env);
        cqs.push(qp.receive_cq, Raw::new(&points::ILQ_CQE, entry).on(conn), false);
    }
}

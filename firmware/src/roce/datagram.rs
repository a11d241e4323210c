//! A QP for unreliable datagrams (section 9.8.3).

use super::event::{Arrival, RoceError};
use super::outlets::{Outlets, SLICE};
use super::packet::{Deth, Form, Head, Kind, MAX_PAYLOAD, Packet, Path, Word};
use crate::Env;
use crate::layout::Layout;
use crate::verbs::{CompletionStatus, Op, Transfer, VerbsError, Work};
use std::collections::VecDeque;

/// A receive starts with so many bytes for the IP header. That of IPv4 is in the last 20.
const IP_ROOM: usize = 40;
/// In a request's Q_Key: use the QP's own.
const OWN_QKEY: u32 = 1 << 31;

/// Where a datagram goes.
#[derive(Clone, Copy, Debug)]
pub struct Destination {
    /// The way to its QP.
    pub path: Path,
    /// The key that this asks for.
    pub qkey: u32,
}

#[derive(Default)]
pub struct Datagrams {
    pub qkey: u32,
    psn: u32,
    /// The destination and the immediate data of each request of the send queue.
    pub entries: VecDeque<(Option<Destination>, Option<u32>)>,
}

impl Datagrams {
    /// Sends a slice of the queue, and says whether there may be more. A datagram is done once it has left.
    pub fn send(
        &mut self,
        on: &mut Transfer,
        out: &mut Outlets,
        env: &mut Env,
    ) -> Result<bool, RoceError> {
        for _ in 0..SLICE {
            let Some((to, immediate)) = self.entries.pop_front() else { return Ok(false) };
            match (&on.qp.sq[0].work, to) {
                (Work::Nop, _) => {}
                (Work::Send { payload, .. }, _) if payload.size() > MAX_PAYLOAD as u64 => {
                    return Err(RoceError::Local(VerbsError::TooLong));
                }
                (
                    Work::Send { payload, solicited, invalidate: None },
                    Some(Destination { path, qkey }),
                ) => {
                    let form = Form::at(
                        Kind::Datagram,
                        0,
                        1,
                        immediate.map_or(Word::None, |_| Word::Immediate),
                    );
                    let qkey = if qkey & OWN_QKEY == 0 { qkey } else { self.qkey };
                    let mut head = Head::new(form, self.psn, Deth { qkey, source_qp: on.qp.id });
                    (head.word, head.solicited) = (immediate.unwrap_or(0), *solicited);
                    let frame = head.frame(&path, payload.size() as usize, |into| {
                        on.gather(payload, 0, into, env)
                    });
                    out.send(&path, frame.map_err(RoceError::Local)?, env);
                    self.psn = self.psn.wrapping_add(1);
                }
                _ => return Err(RoceError::Local(VerbsError::BadRequest)),
            }
            out.complete(on.qp.complete_send(CompletionStatus::Done), Arrival::default());
        }
        Ok(true)
    }

    /// Anyone can send a datagram, so one that has the wrong key or finds no room is only dropped.
    pub fn take(
        &self,
        packet: &Packet,
        on: &mut Transfer,
        out: &mut Outlets,
        env: &mut Env,
    ) -> Result<(), RoceError> {
        let deth = Deth::parse(packet.extension).filter(|deth| deth.qkey == self.qkey);
        let Some(Deth { source_qp, .. }) = deth.filter(|_| on.claim_receive(env).is_ok()) else {
            out.counts.dropped += 1;
            return Ok(());
        };
        let mut bytes = vec![0; if packet.source.is_ipv4() { IP_ROOM / 2 } else { 0 }];
        bytes.extend(packet.ip_header);
        bytes.truncate(IP_ROOM);
        bytes.extend(packet.payload);
        match on.scatter(0, &bytes, env) {
            Err(VerbsError::TooLong) => out.counts.dropped += 1,
            Err(error) => return Err(RoceError::Receive(error)),
            Ok(()) => {
                let op = Op::Receive { solicited: packet.bth.solicited, invalidated: None };
                let arrival = Arrival {
                    immediate: packet.immediate(),
                    sender: Some((source_qp, packet.from, packet.source)),
                };
                out.complete(
                    on.qp.complete_receive(op, CompletionStatus::Done, bytes.len() as u32),
                    arrival,
                );
            }
        }
        Ok(())
    }
}

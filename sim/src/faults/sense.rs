//! Which faults make no sense.

use crate::spec::{Action, End, FaultSpec, NodeKind, NodeSpec, Order};
use crate::wire::FrameKind;
use firmware::intervention::Intervention;
use firmware::point::{Boundary, Point};

/// Why the action makes no sense at the point, if it does not.
pub(super) fn objection(
    spec: &FaultSpec,
    point: Option<&Point>,
    node: &NodeSpec,
) -> Option<&'static str> {
    let boundary = point.map(|point| point.boundary);
    let is_port = matches!(node.kind, NodeKind::Port);
    let frame = point.and_then(FrameKind::of);
    let at_once = spec.delay.is_none();
    let before_connection =
        at_once && boundary == Some(Boundary::WireRx) && frame == Some(FrameKind::Syn);
    let before_stream =
        at_once && matches!(frame, Some(FrameKind::Arp | FrameKind::Syn | FrameKind::SynAck));
    let is_only_seen = is_port && matches!(boundary, Some(Boundary::StreamRx | Boundary::StreamTx));
    Some(match &spec.action {
        action if action.needs_message() && point.is_none() => {
            "it needs a message, and none crosses here"
        }
        action if action.needs_message() && spec.delay.is_some() => {
            "with a `delay` the message has passed already"
        }
        Action::Duplicate if !boundary.is_some_and(Boundary::is_on_wire) => {
            "only a frame or a packet can come twice; `rx.frame` and `tx.frame` have all"
        }
        Action::Split if frame != Some(FrameKind::Any) => {
            "it cuts a TCP segment in two, at `rx.frame` or `tx.frame`"
        }
        Action::Connection(Intervention::Mute) if node.speaks_roce() => {
            "RoCEv2 has no TCP beneath it; `drop` with `times = \"all\"` loses all packets of a kind"
        }
        Action::Connection(Intervention::Fin | Intervention::Rst) if node.speaks_roce() => {
            "RoCEv2 has no TCP to close or reset; `die` or `link-down` ends its traffic"
        }
        Action::Connection(_) | Action::Truncate(_) if node.speaks_roce() => {
            "RoCEv2 has no stream of bytes; `edit` changes a packet, and can make it earn a NAK"
        }
        Action::Drop | Action::Truncate(_) if is_only_seen => {
            "this node's TCP is not ours, and would send the bytes again; `hold` keeps the message, and `drop` at `rx.frame` or `tx.frame` loses a frame"
        }
        Action::Connection(Intervention::Rst) if node.speaks_iwarp => return None,
        Action::Connection(_) if node.speaks_iwarp => {
            "this node's TCP is not ours, so `rst` is all that can be done to its connections"
        }
        Action::Truncate(_) if boundary != Some(Boundary::StreamTx) => {
            "it works at `tx.mpa-request`, `tx.mpa-reply` and `tx.fpdu`"
        }
        Action::Edit(_) if frame == Some(FrameKind::Arp) => "an ARP frame has no field to set",
        Action::Connection(_) | Action::Stall | Action::Resume if is_port => {
            "this node's TCP is not ours, so only the wire can fail"
        }
        Action::Connection(Intervention::Rst) => return None,
        Action::Connection(_) if before_connection => {
            "there is no connection yet; `rst` refuses a SYN, and `drop` loses it"
        }
        Action::Connection(Intervention::Terminate(_) | Intervention::Inject(_))
            if before_stream =>
        {
            "there is no stream to write to yet"
        }
        Action::Raise { .. }
        | Action::Refuse { .. }
        | Action::Fatal
        | Action::Vanish
        | Action::Unplug
        | Action::Guest(Order::Reset)
            if node.model().is_none() =>
        {
            "it needs an emulated card"
        }
        Action::Guest(_) | Action::Reboot if matches!(node.kind, NodeKind::Peer(_)) => {
            "it needs a guest; `die` stops a built-in peer"
        }
        Action::Fatal if node.model().is_some_and(|model| !model.reports_death) => {
            "this card has no way to report its death; `stall` stops it"
        }
        _ => return None,
    })
}

/// Why its `for` or `until` makes no sense, if it does not.
pub(super) fn objection_to_end(spec: &FaultSpec) -> Option<&'static str> {
    Some(match spec.end.as_ref()? {
        _ if !spec.action.can_end() => "only `drop`, `mute`, `link-down` and `stall` can end",
        End::For(span) if span.is_zero() => "it would end as it begins",
        End::Until(mark) if spec.mark.as_ref() == Some(mark) => {
            "it sets this mark itself, and so would end as it begins"
        }
        End::Until(mark) if spec.awaited_mark() == Some(mark) || spec.is_on_mark(mark) => {
            "it waits for this mark, and so would end before it begins"
        }
        End::For(_) | End::Until(_) => return None,
    })
}

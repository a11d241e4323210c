//! The interrupt handler: hints, and the replies, events and completions that they announce.

use super::abi::{self, ConnectResult, ConnectionRequest, Cqe, Header, Notice, REGISTERS};
use super::{Amso1100, Sequel, view};
use crate::verbs::{Completion, ConnectError, Event, Request, Status};
use firmware::QpId;
use firmware::layout::Layout;

impl Amso1100 {
    pub(super) fn interrupt(&mut self) {
        if !self.bus.take_interrupt() {
            return;
        }
        let cause = self.bus.read_u32(REGISTERS, abi::RDMA_CAUSE);
        self.bus.write_u32(REGISTERS, abi::RDMA_CAUSE, cause);
        while cause != 0 && self.hints_taken != u16::from_be_bytes(self.bus.peek_array(self.words))
        {
            let hint = self.bus.read_u32(REGISTERS, abi::HINTS);
            if hint & abi::NO_HINT != 0 {
                break;
            }
            self.hints_taken = self.hints_taken.wrapping_add(1);
            match hint {
                abi::REPLY_HINT => self.take_reply(),
                abi::EVENT_HINT => {
                    self.take_reply();
                    if let Some(event) = self.notices.pop(&mut *self.bus) {
                        self.notice(&event);
                    }
                }
                cq => self.drain_cq(cq),
            }
        }
    }

    fn take_reply(&mut self) {
        let Some(reply) = self.replies.pop(&mut *self.bus) else { return };
        let Header { context, result, .. } = view(&reply);
        if context == 0 {
            return;
        }
        assert!(context == self.last_context && self.reply.is_none(), "a reply that nobody awaits");
        self.reply = Some(reply);
        let sequel = self.sequel.take();
        if result != 0 {
            return;
        }
        match sequel {
            Some(Sequel::Establish(qp)) => {
                let qp = &mut self.qps[&qp];
                qp.attached = true;
                qp.state = abi::READY;
            }
            Some(Sequel::Close(qp)) => self.close(qp),
            None => {}
        }
    }

    fn close(&mut self, id: QpId) {
        self.drain_cq(self.qps[&id].cq);
        let qp = &mut self.qps[&id];
        assert!(!qp.connecting, "QP {id} is closed before its connect has a result");
        assert!(std::mem::take(&mut qp.attached), "QP {id} is closed twice");
        qp.state = abi::ERROR;
        self.events.push_back(Event::Closed(id));
    }

    fn notice(&mut self, event: &[u8]) {
        let (Header { id, result, .. }, Notice { object, kind, state }) =
            (view(event), view(event));
        if (kind, id) == (abi::ABOUT_LISTENER, abi::CONNECTION_REQUEST) {
            assert!(
                result == 0 && self.listeners.contains_key(&object),
                "a request for no listener"
            );
            let ConnectionRequest { request, len } = view(event);
            let private_data = event[ConnectionRequest::SIZE..][..len].to_vec();
            self.events.push_back(Event::Request(Request(request), private_data));
        }
        if kind != abi::ABOUT_QP {
            return;
        }
        let number = QpId(object as u32);
        let qp = self.qps.get_mut(&number).expect("an event for a QP that exists");
        if !qp.attached {
            let accepting =
                matches!(self.sequel, Some(Sequel::Establish(other)) if other == number);
            return assert!(!accepting, "event {id:#x} comes before the reply to the accept");
        }
        qp.state = state;
        if id == abi::CONNECT_RESULT {
            assert!(std::mem::take(&mut qp.connecting), "QP {number} has a second connect result");
            qp.attached = result == 0;
            let outcome = match result {
                0 => Ok(event[ConnectResult::SIZE..][..view::<ConnectResult>(event).len].to_vec()),
                abi::REFUSED => Err(ConnectError::Refused),
                abi::REJECTED => Err(ConnectError::Rejected),
                abi::TIMED_OUT => Err(ConnectError::TimedOut),
                _ => Err(ConnectError::Other),
            };
            self.events.push_back(Event::Connected(number, outcome));
        } else if abi::CLOSE_EVENTS.contains(&id) {
            self.close(number);
        } else {
            assert!(abi::ADVICE.contains(&id), "event {id:#x} on a QP");
        }
    }

    /// Arms first, so that no entry comes unseen between the last look and the arming.
    pub(super) fn drain_cq(&mut self, index: u32) {
        let Some(cq) = self.cqs.get(&index) else { return };
        cq.queue.arm(&mut *self.bus);
        // Linux reads the flag back, which makes the posted writes arrive.
        self.bus.read(abi::RAM, abi::WINDOW + cq.queue.control + abi::ARMED, &mut [0]);
        while let Some(entry) = self.cqs[&index].queue.pop(&mut *self.bus) {
            self.complete(view(&entry), view(&entry));
        }
    }

    fn complete(&mut self, header: Header, cqe: Cqe) {
        let number = QpId(cqe.qp as u32);
        let qp = self.qps.get_mut(&number).expect("a completion for a QP that exists");
        let status = match header.result {
            0 => Status::Done,
            abi::FLUSHED => Status::Flushed,
            _ => Status::Failed,
        };
        let id = if header.id == abi::RECEIVE {
            qp.receives.pop_front()
        } else {
            let passed_over = qp.sends.drain(..header.count).find(|send| send.1);
            assert_eq!(passed_over, None, "a signalled request has no completion");
            qp.sends.pop_front().map(|send| send.0)
        };
        assert_eq!(id, Some(header.context), "a completion is out of order");
        let received =
            (header.id == abi::RECEIVE && status == Status::Done).then_some(cqe.received);
        self.events.push_back(Event::Completion(Completion {
            qp: number,
            id: header.context,
            status,
            received,
        }));
    }
}

//! The verbs, each as the requests that `iw_c2` makes for it.

use super::abi::{self, Element, Handles, Header, MrPages, MrRegister, UNCHANGED};
use super::{Amso1100, Qp, Queue, Sequel, host_words, view};
use crate::bus::{Bus, PAGE, pages};
use crate::verbs::{Cq, Error, Event, Listener, READS, Request, Result, Verbs};
use firmware::layout::Layout;
use firmware::time::Time;
use firmware::verbs::{Payload, RecvRequest, Rights, SendRequest, Sge, Work};
use firmware::{Pd, QpId, Stag};
use std::collections::VecDeque;
use std::net::SocketAddr;

const BACKLOG: u32 = 1024;

fn native(pd: Pd) -> Pd {
    Pd(u32::from_be(pd.0))
}

fn with_elements(mut bytes: Vec<u8>, header: Header, sges: &[Sge]) -> Vec<u8> {
    let used = || sges.iter().filter(|sge| sge.len > 0);
    Header { sges: used().count(), ..header }.store(&mut bytes);
    bytes
        .extend(used().flat_map(|sge| {
            Element { stag: sge.stag, len: sge.len, address: sge.offset }.to_vec()
        }));
    bytes
}

fn encode(request: &SendRequest) -> Result<Vec<u8>> {
    let SendRequest { id: context, signalled, read_fence, .. } = *request;
    let (id, bytes, sges) = match request.work {
        Work::Send { payload: ref payload @ Payload::Gather(ref sges), solicited, invalidate } => {
            let body =
                abi::Send { len: payload.size(), invalidate: invalidate.unwrap_or_default() };
            (
                abi::SEND + u8::from(invalidate.is_some()) + 2 * u8::from(solicited),
                body.to_vec(),
                &sges[..],
            )
        }
        Work::Write { payload: ref payload @ Payload::Gather(ref sges), stag, offset } => (
            abi::WRITE,
            abi::Write { address: offset, stag, len: payload.size() }.to_vec(),
            &sges[..],
        ),
        Work::Read { sink, stag: remote_stag, offset: remote, invalidate: false } => {
            let Sge { stag: local_stag, offset: local, len } = sink;
            (abi::READ, abi::Read { local, remote, local_stag, remote_stag, len }.to_vec(), &[][..])
        }
        _ => return Err(Error::Unsupported),
    };
    Ok(with_elements(bytes, Header { id, signalled, read_fence, context, ..Header::zero() }, sges))
}

/// A refusal means that the connection's end has crossed the request.
fn or_crossed(result: Result) -> Result {
    result.or_else(|error| if matches!(error, Error::Refused(_)) { Ok(()) } else { Err(error) })
}

impl Amso1100 {
    fn modify(&mut self, qp: QpId, state: u32, reads: u32) -> Result {
        let (rnic, qp) = (self.rnic, self.qps[&qp].handle);
        let request = abi::QpModify { rnic, qp, state, ord: reads, ird: reads, depths: u64::MAX };
        self.call(abi::QP_MODIFY, request.to_vec()).map(|_| ())
    }

    /// If the driver takes the QP for connected, it makes the close event itself from the reply.
    fn expect_close(&mut self, qp: QpId) {
        self.sequel = (self.qps[&qp].state == abi::READY).then_some(Sequel::Close(qp));
    }

    fn open_qp(&mut self, qp: QpId) -> Result<(&mut Qp, &mut (dyn Bus + 'static))> {
        let qp = &mut self.qps[&qp];
        if qp.state <= abi::READY { Ok((qp, &mut *self.bus)) } else { Err(Error::Gone) }
    }
}

impl Verbs for Amso1100 {
    fn bus(&mut self) -> &mut (dyn Bus + 'static) {
        &mut *self.bus
    }

    fn create_cq(&mut self, entries: u32) -> Result<Cq> {
        let ([word], slots, size) = (host_words(&mut *self.bus), entries + 1, abi::CQ_SLOT);
        let start = self.bus.allocate((slots * size) as usize);
        let request = abi::CqCreate { word, context: word, start, rnic: self.rnic, size, slots };
        let abi::CqCreated { index, control, cq } =
            view(&self.call(abi::CQ_CREATE, request.to_vec())?);
        let queue = Queue {
            start,
            slots: slots as u16,
            size: size as usize,
            control,
            word,
            index,
            ..Queue::default()
        };
        queue.arm(&mut *self.bus);
        self.cqs.insert(index, super::Cq { queue, handle: cq });
        Ok(Cq(index))
    }

    fn destroy_cq(&mut self, cq: Cq) -> Result {
        let cq = self.cqs.swap_remove(&cq.0).expect("a CQ");
        self.call_on(abi::CQ_DESTROY, cq.handle)?;
        [cq.queue.start, cq.queue.word].into_iter().for_each(|address| self.bus.free(address));
        Ok(())
    }

    fn register(&mut self, pd: Pd, address: u64, len: u32, rights: Rights) -> Result<Stag> {
        let list: Vec<u8> = pages(address, len.into()).flat_map(u64::to_be_bytes).collect();
        let (rnic, slot) = (self.rnic, self.requests.size);
        let (first, rest) = list.split_at(list.len().min((slot - MrRegister::SIZE) / 8 * 8));
        let bit = |has, bit| if has { bit } else { 0 };
        let flags = abi::MR_ALWAYS
            | bit(rest.is_empty(), abi::MR_COMPLETE)
            | bit(rights.local_write, abi::MR_LOCAL_WRITE)
            | bit(rights.remote_read, abi::MR_REMOTE_READ)
            | bit(rights.remote_write, abi::MR_REMOTE_WRITE);
        let (pd, total, first_byte, here) =
            (native(pd), list.len() / 8, address % PAGE, first.len() / 8);
        let request =
            MrRegister { address, rnic, flags, pd, total, page_size: PAGE, first_byte, len, here };
        let stag = Stag(
            view::<Handles>(&self.call(abi::MR_REGISTER, [&request.to_vec(), first].concat())?)
                .second,
        );
        let mut parts = rest.chunks((slot - MrPages::SIZE) / 8 * 8).peekable();
        while let Some(part) = parts.next() {
            let last = parts.peek().is_none();
            let header =
                MrPages { rnic, flags: bit(last, abi::MR_COMPLETE), stag, here: part.len() / 8 };
            let request = [&header.to_vec(), part].concat();
            if last {
                self.call(abi::MR_PAGES, request)?;
            } else {
                self.post(abi::MR_PAGES, 0, request)?;
            }
        }
        Ok(stag)
    }

    fn deregister(&mut self, stag: Stag) -> Result {
        self.call_on(abi::STAG_FREE, stag.0)
    }

    fn create_qp(&mut self, pd: Pd, cq: Cq, depth: u32) -> Result<QpId> {
        self.last_qp += 1;
        let ([sq_word, rq_word], handle) = (host_words(&mut *self.bus), self.cqs[&cq.0].handle);
        let request = abi::QpCreate {
            sq_word,
            rq_word,
            context: self.last_qp.into(),
            rnic: self.rnic,
            send_cq: handle,
            receive_cq: handle,
            sq_slots: depth + 1,
            rq_slots: depth + 1,
            flags: abi::QP_FLAGS,
            send_sges: abi::SGES,
            receive_sges: abi::SGES,
            write_sges: abi::SGES,
            ord: 128,
            ird: 128,
            pd: native(pd),
        };
        let made: abi::QpCreated = view(&self.call(abi::QP_CREATE, request.to_vec())?);
        let queue = |slots, size, control, word, index| Queue {
            start: control + abi::CONTROL_BLOCK,
            slots,
            size,
            control,
            word,
            index,
            ..Queue::default()
        };
        let sq = queue(made.sq_slots, made.sq_size, made.sq_control, sq_word, made.sq_index);
        let rq = queue(made.rq_slots, made.rq_size, made.rq_control, rq_word, made.rq_index);
        assert_eq!(
            [sq, rq].map(|queue| queue.other_end(&*self.bus)),
            [0, 0],
            "the card must zero host words"
        );
        let qp = Qp {
            handle: made.qp,
            cq: cq.0,
            sq,
            rq,
            state: abi::IDLE,
            attached: false,
            connecting: false,
            sends: VecDeque::new(),
            receives: VecDeque::new(),
        };
        self.qps.insert(QpId(self.last_qp), qp);
        Ok(QpId(self.last_qp))
    }

    fn destroy_qp(&mut self, id: QpId) -> Result {
        self.expect_close(id);
        or_crossed(self.call_on(abi::QP_DESTROY, self.qps[&id].handle))?;
        self.drain_cq(self.qps[&id].cq);
        let qp = self.qps.swap_remove(&id).expect("a QP");
        assert!(!qp.attached, "QP {id} is destroyed with an event still owed, so Linux would hang");
        self.bus.free(qp.sq.word);
        Ok(())
    }

    fn listen(&mut self, port: u16) -> Result<Listener> {
        let context = self.last_context;
        self.listeners.insert(context, 0);
        let request = abi::Listen { context, rnic: self.rnic, port, backlog: BACKLOG };
        let handle = view::<Handles>(&self.call(abi::LISTEN, request.to_vec())?).first;
        self.listeners.insert(context, handle);
        Ok(Listener(handle))
    }

    fn unlisten(&mut self, listener: Listener) -> Result {
        self.call_on(abi::UNLISTEN, listener.0)?;
        self.listeners.retain(|_, handle| *handle != listener.0);
        Ok(())
    }

    fn connect(&mut self, id: QpId, remote: SocketAddr, private_data: &[u8]) -> Result {
        let SocketAddr::V4(remote) = remote else { return Err(Error::Unsupported) };
        self.modify(id, UNCHANGED, READS)?;
        let qp = &mut self.qps[&id];
        qp.attached = true;
        qp.connecting = true;
        qp.state = abi::CONNECTING;
        let (ip, port, len) = (*remote.ip(), remote.port(), private_data.len());
        let request = abi::Connect { rnic: self.rnic, qp: qp.handle, ip, port, len };
        self.post(abi::CONNECT, 0, [&request.to_vec(), private_data].concat())
    }

    fn accept(&mut self, request: Request, id: QpId, private_data: &[u8]) -> Result {
        self.modify(id, UNCHANGED, READS)?;
        let (qp, len) = (self.qps[&id].handle, private_data.len());
        let request = abi::Accept { rnic: self.rnic, qp, request: request.0, len };
        self.sequel = Some(Sequel::Establish(id));
        match self.call(abi::ACCEPT, [&request.to_vec(), private_data].concat()) {
            Err(Error::Refused(_)) => Err(Error::Gone),
            other => other.map(|_| ()),
        }
    }

    fn reject(&mut self, request: Request) -> Result {
        or_crossed(self.call_on(abi::REJECT, request.0))
    }

    fn disconnect(&mut self, id: QpId) -> Result {
        let qp = &mut self.qps[&id];
        if qp.state != abi::READY {
            return Ok(());
        }
        qp.state = abi::CLOSING;
        self.modify(id, abi::CLOSING, UNCHANGED)
    }

    fn abort(&mut self, qp: QpId) -> Result {
        self.expect_close(qp);
        or_crossed(self.modify(qp, abi::ERROR, UNCHANGED))?;
        self.qps[&qp].state = abi::ERROR;
        Ok(())
    }

    fn post_send(&mut self, qp: QpId, request: SendRequest) -> Result {
        let (qp, bus) = self.open_qp(qp)?;
        if qp.sends.len() + 1 >= qp.sq.slots.into() {
            return Err(Error::QueueFull);
        }
        qp.sq.push(bus, encode(&request)?);
        qp.sq.ring(bus);
        qp.sends.push_back((request.id, request.signalled));
        Ok(())
    }

    fn post_recv(&mut self, qp: QpId, request: RecvRequest) -> Result {
        let (qp, bus) = self.open_qp(qp)?;
        if qp.receives.len() + 1 >= qp.rq.slots.into() {
            return Err(Error::QueueFull);
        }
        let header = Header { id: abi::RECEIVE, context: request.id, ..Header::zero() };
        qp.rq.push(bus, with_elements(header.to_vec(), header, &request.sges));
        qp.rq.ring(bus);
        qp.receives.push_back(request.id);
        Ok(())
    }

    fn poll(&mut self) -> Result<Option<Event>> {
        if self.events.is_empty() {
            self.interrupt();
        }
        Ok(self.events.pop_front())
    }

    fn deadline(&self) -> Option<Time> {
        (!self.events.is_empty()).then_some(Time::ZERO)
    }

    fn unload(&mut self) -> Result {
        self.configure(abi::REMOVE_ADDRESS)?;
        self.call_on(abi::RNIC_CLOSE, 0)?;
        self.post(abi::TERM, 0, Header::zero().to_vec())?;
        self.bus.write_u32(abi::REGISTERS, abi::INTERRUPT_DISABLE, 1);
        [self.words, self.replies.start, self.notices.start]
            .into_iter()
            .for_each(|at| self.bus.free(at));
        Ok(())
    }
}

//! Listeners, which the driver numbers by their stid.

use super::ledger::{Ledger, Resource};
use crate::abi::cpl::{self, Status};
use crate::abi::{Iq, Tid};
use crate::rings::{Cpl, Ingress};
use card::{Checked, Engine, ListenerId, Map, Origin, Refusal, ipv6, parse, within};
use std::net::SocketAddr;
use std::ops::RangeInclusive;

/// A request to listen, for either family.
#[derive(Clone, Copy)]
pub struct PassiveOpen {
    stid: ListenerId,
    address: SocketAddr,
    /// It hears of each SYN, and gets the reply.
    queue: Iq,
}

impl PassiveOpen {
    pub fn parse(opcode: u8, request: &[u8]) -> Checked<PassiveOpen> {
        if opcode == cpl::PASS_OPEN_REQ6 {
            let open: cpl::PassOpenReq6 = parse(request)?;
            let address = (ipv6(open.local_ip_hi, open.local_ip_lo), open.local_port).into();
            return Ok(PassiveOpen { stid: open.stid, address, queue: open.syn_rss_queue });
        }
        let open: cpl::PassOpenReq = parse(request)?;
        let address = (open.local_ip, open.local_port).into();
        Ok(PassiveOpen { stid: open.stid, address, queue: open.syn_rss_queue })
    }

    pub fn answer(&self, status: u8, ingress: &mut Ingress) {
        let reply = Status { tid: Tid(self.stid.0), status };
        ingress.post(self.queue, Cpl::event(cpl::PASS_OPEN_RPL, reply));
    }
}

struct Listener {
    open: PassiveOpen,
    origin: Origin,
}

pub struct Listeners {
    table: Map<ListenerId, Listener>,
    stids: RangeInclusive<u32>,
}

impl Listeners {
    pub fn new(stids: RangeInclusive<u32>) -> Listeners {
        Listeners { table: Map::default(), stids }
    }

    pub fn open(
        &mut self,
        open: PassiveOpen,
        origin: Origin,
        engine: &mut Engine,
        ingress: &mut Ingress,
    ) -> Checked {
        ingress.check(open.queue)?;
        let unused = self.check_unused(open.stid);
        if unused.is_ok() && engine.listen(open.stid, open.address).is_ok() {
            self.table.insert(open.stid, Listener { open, origin });
            open.answer(0, ingress);
        } else {
            open.answer(cpl::ERR_CONN_EXIST, ingress);
        }
        unused
    }

    fn check_unused(&self, stid: ListenerId) -> Checked {
        within("stid", stid.0, self.stids.clone())?;
        if self.table.contains_key(&stid) {
            return Err(Refusal::wrong_state(format_args!("stid {stid} is listening already")));
        }
        Ok(())
    }

    pub fn close(&mut self, request: &[u8], engine: &mut Engine, ingress: &mut Ingress) -> Checked {
        let cpl::CloseListsrvReq { stid, queueno } = parse(request)?;
        let reply = Status { tid: Tid(stid.0), status: 0 };
        ingress.post(queueno, Cpl::event(cpl::CLOSE_LISTSRV_RPL, reply));
        let Some(listener) = self.table.swap_remove(&stid) else {
            return Err(Refusal::stale(format_args!("stid {stid}")));
        };
        engine.unlisten(listener.open.address);
        // A real card looks for it in the wrong table, and takes what it finds for a fatal error.
        let (said, address) = (parse::<cpl::ListenerFamily>(request)?.ipv6, listener.open.address);
        if said != address.is_ipv6() {
            return Err(Refusal::bad(format_args!(
                "`ipv6` is {said}, but stid {stid} listens at {address}"
            )));
        }
        Ok(())
    }

    pub fn close_all(&mut self, engine: &mut Engine) {
        for (_, listener) in self.table.drain(..) {
            engine.unlisten(listener.open.address);
        }
    }

    /// The queue that hears of a listener's SYNs.
    pub fn queue_of(&self, stid: ListenerId) -> Option<Iq> {
        self.table.get(&stid).map(|listener| listener.open.queue)
    }

    pub fn count(&self) -> usize {
        self.table.len()
    }

    pub fn list(&self, ledger: &mut Ledger) {
        for (stid, listener) in &self.table {
            ledger.add(Resource::Listener(*stid), listener.origin);
        }
    }
}

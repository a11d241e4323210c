//! Listeners, which the driver numbers by their stid.

use super::T5;
use super::abi::cpl::{self, Status};
use super::abi::limits::SERVERS;
use super::abi::{Iq, Tid};
use super::ingress::Notice;
use super::ledger::{Origin, Resource};
use crate::refusal::{Checked, Refusal, within};
use firmware::ListenerId;
use std::net::SocketAddr;

impl T5 {
    pub(super) fn listen(
        &mut self,
        stid: ListenerId,
        address: SocketAddr,
        queue: Iq,
        origin: Origin,
    ) -> Checked {
        self.ingress.check(queue)?;
        let free = !self.connections.listeners.contains_key(&stid);
        let valid = within("stid", stid.0, SERVERS).and_then(|_| {
            free.then_some(()).ok_or_else(|| {
                Refusal::wrong_state(format_args!("stid {stid} is listening already"))
            })
        });
        let listening = valid.is_ok() && self.engine.listen(stid, address).is_ok();
        if listening {
            self.connections.listeners.insert(stid, (address, queue));
            self.ledger.add(Resource::Listener(stid), origin);
        }
        let status = if listening { 0 } else { cpl::ERR_CONN_EXIST };
        self.ingress
            .post(queue, Notice::event(cpl::PASS_OPEN_RPL, Status { tid: Tid(stid.0), status }));
        valid
    }

    pub(super) fn unlisten(
        &mut self,
        cpl::CloseListsrvReq { stid, queueno }: cpl::CloseListsrvReq,
    ) -> Checked {
        self.ingress.post(
            queueno,
            Notice::event(cpl::CLOSE_LISTSRV_RPL, Status { tid: Tid(stid.0), status: 0 }),
        );
        let (address, _) = self
            .connections
            .listeners
            .swap_remove(&stid)
            .ok_or_else(|| Refusal::stale(format_args!("stid {stid}")))?;
        self.engine.unlisten(address);
        self.ledger.remove(Resource::Listener(stid));
        Ok(())
    }
}

//! The L2T, in which the driver keeps next hops, and the options with which it opens a connection.

use crate::abi::cpl::{self, Opt0, Opt2};
use crate::abi::limits::{L2T, MTUS};
use crate::abi::{Iq, formats};
use crate::rings::Ingress;
use card::{Checked, Flow, Hop, Mac, Map, Refusal, TcpOptions, parse, within};

/// What an active open and an accept both say.
#[derive(Clone, Copy)]
pub struct Options {
    pub opt0: u64,
    pub opt2: u32,
    pub iss: u32,
}

/// What they come to.
pub struct Path {
    pub l2t_index: u32,
    pub hop: Hop,
    pub tcp: TcpOptions,
    /// The ingress queue for the connection's messages.
    pub queue: Iq,
}

#[derive(Default)]
pub struct Hops(Map<u32, Hop>);

impl Hops {
    /// Returns whether the entry had another next hop before.
    pub fn write(&mut self, request: cpl::L2tWriteReq) -> Checked<bool> {
        let tagged = request.vlan & cpl::NO_VLAN != cpl::NO_VLAN;
        let hop = Hop { mac: request.dst_mac, vlan: tagged.then_some(request.vlan) };
        let old = self.0.insert(within("l2t_idx", request.l2t_idx, L2T)?, hop);
        Ok(old.is_some_and(|old| old != hop))
    }

    /// The next hop of `flow` by way of an entry. `own` is the card's address.
    pub fn hop(&self, index: u32, flow: Flow, own: Mac) -> Checked<Hop> {
        let Some(&(mut hop)) = self.0.get(&index) else {
            return Err(Refusal::stale(format_args!("L2T entry {index}")));
        };
        // The driver gives no address for a connection to the card itself.
        if hop.mac == Mac::default() || flow.local.ip() == flow.remote.ip() {
            hop.mac = own;
        }
        Ok(hop)
    }

    pub fn path(&self, flow: Flow, options: Options, own: Mac, ingress: &Ingress) -> Checked<Path> {
        let (first, second) = (options.opt0.to_be_bytes(), options.opt2.to_be_bytes());
        formats::OPT0.check(&first).and(formats::OPT2.check(&second))?;
        let (opt0, opt2, cpl::UpperLayer { ulp_mode }): (Opt0, Opt2, _) =
            (parse(&first)?, parse(&second)?, parse(&first)?);
        if !cpl::ULP_MODES.contains(&ulp_mode) {
            return Err(Refusal::bad(format_args!(
                "no connection starts with `ulp_mode` {ulp_mode}"
            )));
        }
        let tcp = TcpOptions {
            iss: options.iss,
            mss: flow.mss(MTUS[opt0.mss_idx]),
            window: opt0.rcv_bufsiz << 10,
            scale: opt2.wnd_scale_en.then_some(opt0.wnd_scale),
            tos: opt0.dscp << 2,
        };
        let hop = self.hop(opt0.l2t_idx, flow, own)?;
        Ok(Path { l2t_index: opt0.l2t_idx, hop, tcp, queue: ingress.check(opt2.rss_queue)? })
    }
}

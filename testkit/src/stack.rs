//! What the drivers say that do their own ARP and MPA exchange.

use crate::verbs::READS;
use firmware::iwarp::mpa::{Enhanced, Rtr, Startup};
use firmware::layout::{Layout, be, ipv4};
use firmware::layouts;
use firmware::net::Mac;
use std::net::{IpAddr, Ipv4Addr};

/// The Ethernet type, then the types and lengths of both addresses.
const ARP: u64 = 0x0806_0001_0800_0604;
const REQUEST: u16 = 1;
const REPLY: u16 = 2;

layouts! {
    pub struct ArpFrame[42] {
        dst: Mac = be(0, 6),
        src: Mac = be(6, 6),
        format: u64 = be(12, 8),
        operation: u16 = be(20, 2),
        sender_mac: Mac = be(22, 6),
        sender: Ipv4Addr = ipv4(28),
        target_mac: Mac = be(32, 6),
        target: Ipv4Addr = ipv4(38),
    }
}

impl ArpFrame {
    /// `None` if `frame` is not ARP.
    pub fn of(frame: &[u8]) -> Option<ArpFrame> {
        ArpFrame::parse(frame).filter(|arp| arp.format == ARP)
    }

    /// `None` unless both addresses are of IPv4.
    pub fn request(src: Mac, sender: IpAddr, target: IpAddr) -> Option<ArpFrame> {
        let (IpAddr::V4(sender), IpAddr::V4(target)) = (sender, target) else { return None };
        Some(ArpFrame {
            dst: Mac::BROADCAST,
            src,
            format: ARP,
            operation: REQUEST,
            sender_mac: src,
            sender,
            target_mac: Mac::BROADCAST,
            target,
        })
    }

    /// The answer of its target, whose Ethernet address is `src`, if it is a request.
    pub fn reply(&self, src: Mac) -> Option<ArpFrame> {
        let back = ArpFrame::request(src, self.target.into(), self.sender.into())?;
        let dst = self.sender_mac;
        (self.operation == REQUEST).then_some(ArpFrame {
            dst,
            target_mac: dst,
            operation: REPLY,
            ..back
        })
    }
}

/// An MPA request or reply.
pub fn startup(revision: u8, enhanced: bool, private_data: Vec<u8>) -> Startup {
    let limits = Enhanced { ird: READS, ord: READS, ..Enhanced::zero() }.with_rtr(Some(Rtr::Read));
    Startup {
        crc: true,
        revision,
        enhanced: enhanced.then_some(limits),
        private_data,
        ..Startup::default()
    }
}

/// How many Reads may be outstanding with a peer that has sent `theirs`.
pub fn ord(theirs: &Startup) -> u32 {
    theirs.enhanced.map_or(READS, |limits| limits.ird.min(READS))
}

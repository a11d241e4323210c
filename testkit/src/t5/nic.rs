//! Ethernet frames, and ARP.

use super::T5;
use super::rings::seal;
use crate::verbs::Result;
use devmodel::chelsio::abi::sge::{self, EthTxPkt, SgePair, Sgl, TxPktCore, TxPktLso};
use firmware::layout;
use firmware::layout::{Layout, be, ipv4};
use firmware::net::Mac;
use std::net::{IpAddr, Ipv4Addr};

/// The Ethernet type, then the types and lengths of both addresses.
const ARP: u64 = 0x0806_0001_0800_0604;
const CSUM_TCPIP: u8 = 8;
const REQUEST: u16 = 1;
const REPLY: u16 = 2;

layout! {
    struct ArpFrame[42] {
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

impl T5 {
    /// Sends a frame that is short enough to go inline.
    pub fn transmit(&mut self, frame: &[u8]) -> Result {
        let header = EthTxPkt { immdlen: TxPktCore::SIZE + frame.len(), len16: 0 };
        let core = TxPktCore { l4csum_dis: true, ..TxPktCore::zero() };
        let request = [&header.to_vec(), &core.to_vec(), frame].concat();
        self.ethernet.send(&mut *self.bus, &seal(sge::ETH_TX_PKT_WR, request))
    }

    /// Has the card cut up a TCP packet over IPv4 that lies in `pieces` of memory, two of them.
    pub fn transmit_large(
        &mut self,
        pieces: [(u64, usize); 2],
        mss: usize,
        vlan: Option<u16>,
    ) -> Result {
        let header = EthTxPkt { immdlen: TxPktLso::SIZE + TxPktCore::SIZE, len16: 0 };
        let (vlan_vld, vlan) = (vlan.is_some(), vlan.unwrap_or(0));
        let core =
            TxPktCore { vlan_vld, vlan, csum_type: CSUM_TCPIP, iphdr_len: 20, ..TxPktCore::zero() };
        let [first, second] = pieces;
        let request = [
            header.to_vec(),
            TxPktLso { opcode: sge::TX_PKT_LSO, mss }.to_vec(),
            core.to_vec(),
            Sgl { nsge: 2, addr0: first.0, len0: first.1 }.to_vec(),
            SgePair { addr0: second.0, len0: second.1, ..SgePair::zero() }.to_vec(),
        ];
        self.ethernet.send(&mut *self.bus, &seal(sge::ETH_TX_PKT_WR, request.concat()))
    }

    fn send_arp(&mut self, operation: u16, dst: Mac, target: IpAddr) -> Result {
        let (IpAddr::V4(sender), IpAddr::V4(target)) = (self.address, target) else {
            return Ok(());
        };
        let (src, sender_mac) = (self.mac, self.mac);
        let frame = ArpFrame {
            dst,
            src,
            format: ARP,
            operation,
            sender_mac,
            sender,
            target_mac: dst,
            target,
        };
        self.transmit(&frame.to_vec())
    }

    pub(super) fn ask_for(&mut self, address: IpAddr) -> Result {
        self.send_arp(REQUEST, Mac::BROADCAST, address)
    }

    pub(super) fn answer_arp(&mut self) -> Result {
        let mut found = Vec::new();
        self.frames.retain(|frame| {
            let arp = ArpFrame::parse(frame).filter(|arp| arp.format == ARP);
            found.extend(arp.filter(|arp| arp.target == self.address));
            arp.is_none()
        });
        for arp in found {
            if arp.operation == REQUEST {
                self.send_arp(REPLY, arp.sender_mac, arp.sender.into())?;
            }
            if self.neighbours.insert(arp.sender.into(), arp.sender_mac).is_none() {
                self.resolved(arp.sender.into())?;
            }
        }
        Ok(())
    }
}

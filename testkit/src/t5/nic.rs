//! Ethernet frames, and ARP.

use super::T5;
use super::rings::seal;
use crate::stack::ArpFrame;
use crate::verbs::Result;
use chelsio_t5::abi::sge::{self, EthTxPkt, SgePair, Sgl, TxPktCore, TxPktLso};
use firmware::layout::Layout;
use std::net::IpAddr;

const CSUM_TCPIP: u8 = 8;

impl T5 {
    /// The card tells of this ring's progress only in messages.
    fn send_on_ethernet_ring(&mut self, request: &[u8]) -> Result {
        let has_room = |driver: &T5| driver.ethernet.has_room(driver.ethernet_done, request);
        if !has_room(self) {
            self.until(|driver| Ok(has_room(driver).then_some(())))?;
        }
        self.ethernet.push(&mut *self.bus, request);
        Ok(())
    }

    /// Sends a frame that is short enough to go inline.
    pub fn transmit(&mut self, frame: &[u8]) -> Result {
        let header = EthTxPkt { immdlen: TxPktCore::SIZE + frame.len(), len16: 0 };
        let core = TxPktCore { l4csum_dis: true, ..TxPktCore::zero() };
        let request = [&header.to_vec(), &core.to_vec(), frame].concat();
        self.send_on_ethernet_ring(&seal(sge::ETH_TX_PKT_WR, request))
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
        self.send_on_ethernet_ring(&seal(sge::ETH_TX_PKT_WR, request.concat()))
    }

    pub(super) fn ask_for(&mut self, address: IpAddr) -> Result {
        let request = ArpFrame::request(self.mac, self.address, address);
        request.map_or(Ok(()), |request| self.transmit(&request.to_vec()))
    }

    pub(super) fn answer_arp(&mut self) -> Result {
        let mut found = Vec::new();
        self.frames.retain(|frame| {
            let arp = ArpFrame::of(frame);
            found.extend(arp.filter(|arp| arp.target == self.address));
            arp.is_none()
        });
        for arp in found {
            if let Some(reply) = arp.reply(self.mac) {
                self.transmit(&reply.to_vec())?;
            }
            if self.neighbours.insert(arp.sender.into(), arp.sender_mac).is_none() {
                self.resolved(arp.sender.into())?;
            }
        }
        Ok(())
    }
}

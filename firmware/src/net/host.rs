//! ARP and ping, for a node that has addresses of its own.

use super::checksum::Checksum;
use super::emit::{Datagram, put_ethernet, put_ip};
use super::headers::{self, Arp, Icmp};
use super::{Frame, Hop, MAX_HEAD, Mac, Packet};
use crate::Map;
use crate::layout::Layout;
use std::net::{IpAddr, Ipv4Addr};

const ARP_IPV4_OVER_ETHERNET: u64 = 0x0001_0800_0604;
const ARP_REQUEST: u16 = 1;
const ARP_REPLY: u16 = 2;
const ECHO_REPLY: u8 = 0;
const ECHO_REQUEST: u8 = 8;
const MAX_NEIGHBOURS: usize = 4096;
const MAX_ADDRESSES: usize = 64;

struct Address {
    ip: Ipv4Addr,
    mask: Ipv4Addr,
}

#[derive(Default)]
pub struct Host {
    addresses: Vec<Address>,
    neighbours: Map<Ipv4Addr, Mac>,
}

impl Host {
    /// Returns whether there was room for it.
    pub fn add_address(&mut self, address: Ipv4Addr, mask: Ipv4Addr) -> bool {
        self.remove_address(address);
        if self.addresses.len() >= MAX_ADDRESSES {
            return false;
        }
        self.addresses.push(Address { ip: address, mask });
        true
    }

    pub fn remove_address(&mut self, address: Ipv4Addr) {
        self.addresses.retain(|own| own.ip != address);
    }

    pub fn owns(&self, ip: IpAddr) -> bool {
        self.addresses.iter().any(|own| own.ip == ip)
    }

    /// Our address on the network of `remote`. There are no routers.
    pub fn source_for(&self, remote: Ipv4Addr) -> Option<Ipv4Addr> {
        let own = self.addresses.iter().find(|own| own.ip & own.mask == remote & own.mask)?;
        Some(own.ip)
    }

    pub fn neighbour(&self, ip: Ipv4Addr) -> Option<Mac> {
        self.neighbours.get(&ip).copied()
    }

    pub fn request(mac: Mac, sender: Ipv4Addr, target: Ipv4Addr) -> Frame {
        let arp = Arp { operation: ARP_REQUEST, sender, target, ..Arp::zero() };
        arp_frame(mac, Hop { mac: Mac::BROADCAST, vlan: None }, arp)
    }

    pub fn forget(&mut self, ip: IpAddr) {
        if let IpAddr::V4(ip) = ip {
            self.neighbours.swap_remove(&ip);
        }
    }

    pub fn parse_arp(packet: &Packet, frame: &Frame) -> Option<Arp> {
        Arp::parse(&frame.headers()[packet.start..])
            .filter(|arp| arp.format == ARP_IPV4_OVER_ETHERNET)
    }

    /// Notes the sender of a frame that is for us, or one that we know (RFC 826). Says whether that is news.
    pub fn learn(&mut self, arp: &Arp) -> bool {
        if self.owns(arp.sender.into()) {
            return false;
        }
        if !self.neighbours.contains_key(&arp.sender) {
            if !self.owns(arp.target.into()) {
                return false;
            }
            if self.neighbours.len() >= MAX_NEIGHBOURS {
                self.neighbours.clear();
            }
        }
        self.neighbours.insert(arp.sender, arp.sender_mac) != Some(arp.sender_mac)
    }

    /// The answer, if `arp` is a request.
    pub fn reply(mac: Mac, hop: Hop, arp: &Arp) -> Option<Frame> {
        if arp.operation != ARP_REQUEST {
            return None;
        }
        let reply = Arp {
            operation: ARP_REPLY,
            sender: arp.target,
            target: arp.sender,
            target_mac: arp.sender_mac,
            ..*arp
        };
        Some(arp_frame(mac, hop, reply))
    }

    /// The answer, if `frame` is a ping.
    pub fn echo(mac: Mac, packet: &Packet, frame: &Frame) -> Option<Frame> {
        let ip = packet.ip.filter(|ip| ip.protocol == headers::ICMP && ip.src.is_ipv4())?;
        let mut message = frame.payload(ip.start, ip.end)?.to_vec();
        if Icmp::parse(&message)?.r#type != ECHO_REQUEST
            || Checksum::default().with(&message).finish() != 0
        {
            return None;
        }
        Icmp { r#type: ECHO_REPLY, checksum: 0 }.store(&mut message);
        Icmp { r#type: ECHO_REPLY, checksum: Checksum::default().with(&message).finish() }
            .store(&mut message);
        let mut head = [0; MAX_HEAD];
        let datagram = Datagram {
            src: ip.dst,
            dst: ip.src,
            protocol: headers::ICMP,
            tos: 0,
            len: message.len(),
        };
        let len = put_ip(&mut head, mac, packet.from, datagram);
        Some([&head[..len], &message].concat().into())
    }
}

fn arp_frame(mac: Mac, hop: Hop, arp: Arp) -> Frame {
    let mut head = [0; MAX_HEAD];
    let len = put_ethernet(&mut head, mac, hop, headers::ARP);
    let arp = Arp { format: ARP_IPV4_OVER_ETHERNET, sender_mac: mac, ..arp };
    [&head[..len], &arp.to_vec()].concat().into()
}

//! The port: its link, and the frames of the guest's own network stack.

use super::abi::mailbox::{self, GET_PORT_INFO32};
use super::abi::sge::{self, EthTxEo, TxPktCore, TxPktLso, WrHeader};
use super::abi::{Iq, cpl};
use super::rings::{Cpl, Ingress, gather};
use super::statistics::Statistics;
use card::{Checked, Env, Frame, FrameCounts, HeaderLengths, Layout, Refusal, parse, within};

const PORT_TYPE_SFP: u8 = 9;
const MODULE_PASSIVE_CABLE: u8 = 4;
/// 10 Gbit/s, with pause in both directions.
const CAPABILITIES: u32 = 0x7_0004;
const PLAIN_HEADER: usize = 14;
const MAX_LARGE_SEND: usize = 65536 + 256;
/// Frames that wait on the card for the driver's buffers. Further ones are dropped.
const FIFO_FRAMES: usize = 512;

#[derive(Default)]
pub struct Port {
    pub enabled: bool,
    pub cable_pulled: bool,
    /// Every frame goes to the first queue of the RSS table.
    pub queue: Option<Iq>,
    /// The frames of the guest's own stack, for snapshots.
    pub frames: FrameCounts,
    pub statistics: Statistics,
}

impl Port {
    pub fn info(&self) -> mailbox::Port {
        mailbox::Port {
            opcode: mailbox::PORT,
            action: GET_PORT_INFO32,
            lstatus: self.enabled && !self.cable_pulled,
            dcbxdis: true,
            porttype: PORT_TYPE_SFP,
            modtype: MODULE_PASSIVE_CABLE,
            linkattr: CAPABILITIES,
            pcaps: CAPABILITIES,
            acaps: CAPABILITIES,
            lpacaps: CAPABILITIES,
        }
    }

    pub fn announce_link(&self, ingress: &mut Ingress) {
        if self.enabled {
            ingress.post_firmware_event(Cpl::from_firmware(cpl::FW6_CMD_RPL, self.info()));
        }
    }

    /// The queue for a frame, if the card can take it now.
    fn admit(&mut self, frame: &Frame, ingress: &Ingress) -> Option<Iq> {
        if !self.enabled || frame.size() < PLAIN_HEADER {
            return None;
        }
        if frame.size() > Frame::MAX_SIZE {
            self.statistics.too_long += 1;
            return None;
        }
        let queue = self.queue?;
        if ingress.waiting_for_buffers(queue)? >= FIFO_FRAMES {
            self.statistics.overflows += 1;
            return None;
        }
        Some(queue)
    }

    /// Hands the driver a frame that belongs to no offloaded connection.
    pub fn receive(&mut self, frame: &Frame, ingress: &mut Ingress) {
        self.receive_on(0, frame, ingress);
    }

    fn receive_on(&mut self, interface: u8, frame: &Frame, ingress: &mut Ingress) {
        let Some(queue) = self.admit(frame, ingress) else {
            self.frames.dropped += 1;
            return;
        };
        self.frames.received += 1;
        let [head, body] = frame.parts();
        let message = Cpl::event(cpl::RX_PKT, cpl::RxPkt { iff: interface, len: frame.size() });
        ingress.post(queue, message.with_buffer([&[0; sge::PKTSHIFT], head, body].concat()));
    }

    /// Carries out a request of an Ethernet ring.
    pub fn transmit(&mut self, request: &[u8], ingress: &mut Ingress, env: &mut Env) -> Checked {
        let packet = Packet::read(request, env)?;
        let core = packet.core;
        // The guest's programs choose what is in a frame, so a senseless one is not the driver's fault.
        let Some(frames) = packet.into_frames() else {
            self.frames.dropped += 1;
            self.statistics.unsendable += 1;
            return Ok(());
        };
        for mut bytes in frames.into_iter().filter(|bytes| bytes.len() <= Frame::MAX_SIZE) {
            if core.vlan_vld {
                Frame::insert_vlan(&mut bytes, core.vlan);
            }
            let frame = Frame::from(bytes);
            self.frames.sent += 1;
            if core.intf >= sge::FIRST_LOOPBACK {
                self.statistics.looped.count(&frame);
                self.receive_on(core.intf, &frame, ingress);
            } else {
                env.send(frame);
            }
        }
        Ok(())
    }
}

/// What the driver has asked the card to send.
struct Packet {
    core: TxPktCore,
    bytes: Vec<u8>,
    /// The size to cut a large send to.
    mss: Option<usize>,
}

impl Packet {
    fn read(request: &[u8], env: &mut Env) -> Checked<Packet> {
        let (header, mut rest) = (parse::<WrHeader>(request)?, &request[WrHeader::SIZE..]);
        // `immdlen` counts these headers, and then the inline data.
        let mut counted = TxPktCore::SIZE;
        let mut mss = None;
        match header.opcode {
            sge::ETH_TX_EO_WR => {
                mss = Some(parse::<EthTxEo>(request)?.mss);
                rest = &request[EthTxEo::SIZE..];
            }
            sge::ETH_TX_PKT_WR => {
                if let Some((lso, behind)) = TxPktLso::split(rest)
                    && lso.opcode == sge::TX_PKT_LSO
                {
                    mss = Some(lso.mss);
                    counted += TxPktLso::SIZE;
                    rest = behind;
                }
            }
            sge::PTP_TX_PKT_WR => {}
            opcode => {
                return Err(Refusal::bad(format_args!(
                    "an Ethernet queue has no work request {opcode:#x}"
                )));
            }
        }
        let core: TxPktCore = parse(rest)?;
        let data = &rest[TxPktCore::SIZE..];
        let inline = within("immdlen", header.immdlen, counted..=counted + data.len())? - counted;
        let mut bytes = data[..inline].to_vec();
        if inline == 0 || header.opcode == sge::ETH_TX_EO_WR {
            let list = data.get(inline.next_multiple_of(16)..).unwrap_or_default();
            gather(list, &mut bytes, MAX_LARGE_SEND, env)?;
        }
        Ok(Packet { core, bytes, mss })
    }

    /// Cuts it up and fills in checksums. `None` if its headers do not allow that.
    fn into_frames(self) -> Option<Vec<Vec<u8>>> {
        let Packet { core, mut bytes, mss } = self;
        let lengths =
            HeaderLengths { ethernet: PLAIN_HEADER + core.ethhdr_len, ip: core.iphdr_len };
        let udp = matches!(core.csum_type, sge::CSUM_UDPIP | sge::CSUM_UDPIP6);
        if let Some(mss) = mss {
            return lengths.segment(&bytes, udp, mss);
        }
        if !core.l4csum_dis {
            lengths.fill_checksums(&mut bytes, udp)?;
        }
        Some(vec![bytes])
    }
}

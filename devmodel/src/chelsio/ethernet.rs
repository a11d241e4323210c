//! The port: its link, and the frames of the guest's own network stack.

use super::T5;
use super::abi::mailbox::{self, GET_PORT_INFO32};
use super::abi::sge::{self, EthTxEo, SgePair, Sgl, TxPktCore, TxPktLso, WrHeader};
use super::abi::{Iq, cpl};
use super::ingress::{Carrier, Notice};
use crate::refusal::{Checked, Refusal, parse, within};
use crate::tally::Tally;
use firmware::Env;
use firmware::layout::Layout;
use firmware::net::offload::{self, Lengths};
use firmware::net::{Frame, MAX_FRAME};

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
    pub frames: Tally,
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
}

/// Appends what a `ulptx_sgl` points at to `into`, which may grow to `most` bytes.
pub fn gather(list: &[u8], into: &mut Vec<u8>, most: usize, env: &mut Env) -> Checked {
    let first: Sgl = parse(list)?;
    let mut pairs = list[Sgl::SIZE..].to_vec();
    // The second half of the last pair may be missing.
    pairs.resize(pairs.len() + 8, 0);
    let pairs = SgePair::array(&pairs, first.nsge / 2)
        .ok_or_else(|| Refusal::bad("`nsge` is more than its list holds"))?;
    let later = pairs.iter().flat_map(|pair| [(pair.addr0, pair.len0), (pair.addr1, pair.len1)]);
    for (address, len) in [(first.addr0, first.len0)].into_iter().chain(later).take(first.nsge) {
        let start = into.len();
        into.resize(within("len", start + len, 0..=most)?, 0);
        if !env.read(address, &mut into[start..], "a request's data") {
            return Err(Refusal::bad("its data cannot be read"));
        }
    }
    Ok(())
}

impl T5 {
    pub(super) fn announce_link(&mut self) {
        if let Some(queue) = self.ingress.firmware_events.filter(|_| self.port.enabled) {
            let mut notice = Notice::event(
                cpl::FW6_MSG,
                cpl::Fw6Msg { r#type: cpl::FW6_CMD_RPL, ..Layout::zero() },
            );
            self.port.info().store(&mut notice.raw.bytes[cpl::FW6_DATA..]);
            self.ingress.post(queue, notice);
        }
    }

    pub(super) fn receive_ethernet(&mut self, frame: &Frame) {
        let has_room = |queue: &Iq| {
            self.ingress.waiting_for_buffers(*queue).is_some_and(|waiting| waiting < FIFO_FRAMES)
        };
        let fits = (PLAIN_HEADER..=MAX_FRAME).contains(&frame.size());
        let Some(queue) = self.port.queue.filter(has_room).filter(|_| self.port.enabled && fits)
        else {
            self.port.frames.dropped += 1;
            return;
        };
        self.port.frames.received += 1;
        let [head, body] = frame.parts();
        let carrier = Carrier::With([&[0; sge::PKTSHIFT], head, body].concat());
        self.ingress.post(
            queue,
            Notice { carrier, ..Notice::event(cpl::RX_PKT, cpl::RxPkt { len: frame.size() }) },
        );
    }

    pub(super) fn transmit_ethernet(&mut self, bytes: &[u8], env: &mut Env) -> Checked {
        let header: WrHeader = parse(bytes)?;
        let lso =
            TxPktLso::parse(&bytes[WrHeader::SIZE..]).filter(|lso| lso.opcode == sge::TX_PKT_LSO);
        // Where the packet's own header is, how much of `immdlen` lies in front of it, and the size to cut to.
        let (at, counted, mss) = match (header.opcode, lso) {
            (sge::ETH_TX_EO_WR, _) => (EthTxEo::SIZE, 0, Some(parse::<EthTxEo>(bytes)?.mss)),
            (sge::ETH_TX_PKT_WR, Some(lso)) => {
                (WrHeader::SIZE + TxPktLso::SIZE, TxPktLso::SIZE, Some(lso.mss))
            }
            (sge::ETH_TX_PKT_WR | sge::PTP_TX_PKT_WR, _) => (WrHeader::SIZE, 0, None),
            (opcode, _) => {
                return Err(Refusal::bad(format_args!(
                    "an Ethernet queue has no work request {opcode:#x}"
                )));
            }
        };
        let core: TxPktCore = parse(&bytes[at..])?;
        let data = &bytes[at + TxPktCore::SIZE..];
        let least = counted + TxPktCore::SIZE;
        let inline = within("immdlen", header.immdlen, least..=least + data.len())? - least;
        let mut frame = data[..inline].to_vec();
        if inline == 0 || header.opcode == sge::ETH_TX_EO_WR {
            gather(
                data.get(inline.next_multiple_of(16)..).unwrap_or(&[]),
                &mut frame,
                MAX_LARGE_SEND,
                env,
            )?;
        }
        let lengths = Lengths { ethernet: PLAIN_HEADER + core.ethhdr_len, ip: core.iphdr_len };
        let udp = matches!(core.csum_type, sge::CSUM_UDPIP | sge::CSUM_UDPIP6);
        let frames = match mss {
            Some(mss) => offload::segment(&frame, lengths, udp, mss),
            None if core.l4csum_dis => Some(vec![frame]),
            None => offload::fill_checksums(&mut frame, lengths, udp).map(|()| vec![frame]),
        };
        // The guest's programs choose what is in a frame, so a senseless one is not the driver's fault.
        self.port.frames.dropped += u64::from(frames.is_none());
        for mut frame in frames.into_iter().flatten().filter(|frame| frame.len() <= MAX_FRAME) {
            if core.vlan_vld {
                offload::insert_vlan(&mut frame, core.vlan);
            }
            self.port.frames.sent += 1;
            env.frames.push(frame.into());
        }
        Ok(())
    }
}

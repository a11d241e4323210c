//! What each admin command does.

mod nvm;

use crate::abi::admin::*;
use crate::abi::points::LINK_STATUS;
use card::{Checked, Fields, Layout, Mac, Raw, Refusal, parse, within};
use intel_lan::abi::admin::{ENOSPC, *};
use intel_lan::abi::{FILTERS, QUEUES, VECTORS};
use intel_lan::{Lan, Link, reply_with};
use std::collections::BTreeSet;

const VERSION: Version =
    Version { firmware_major: 6, firmware_minor: 50, api_major: 1, api_minor: 12 };
/// 10GBASE-CR1, a copper cable between SFP+ cages.
const PHY_TYPE: u8 = 0x16;
const SPEED_10G: u8 = 8;
const MAX_FRAME: u16 = 9728;
const PERFECT_MATCH: u8 = 1;
/// The first port's `PRTGEN_CNF`. Bit 0 there, and in those of the next three, disables the port.
const FIRST_PORT_CONFIG: u32 = 0xb_8120;

/// The function's VSI, as a data port of the physical port.
const SWITCH: SwitchConfig = SwitchConfig {
    reported: 1,
    total: 1,
    r#type: 19,
    seid: VSI_SEID,
    uplink: 2,
    downlink: 0x10,
    connection: 1,
};

/// `i40e` offers RDMA only with several queues, and with RSS or DCB. It uses the flow director only if RSS leaves it a queue.
const CAPABILITIES: &[Capability] = &[
    Capability::new(0x05, 1, 0),       // The functions that exist, a bit each
    Capability::new(0x17, 8, 0),       // VSIs
    Capability::new(0x18, 1, 1),       // DCB, with one traffic class
    Capability::new(0x40, 512, 3),     // RSS: the table's entries, and their bits
    Capability::new(0x41, QUEUES, 0),  // Receive queues
    Capability::new(0x42, QUEUES, 0),  // Transmit queues
    Capability::new(0x43, VECTORS, 0), // MSI-X vectors
    Capability::new(0x45, FILTERS, 0), // The flow director, without which any change of a feature resets the function
    Capability::new(0x51, 1, 0),       // iWARP
];

/// The management processor, and what the driver has told it.
pub struct Firmware {
    mac: Mac,
    pub link: Link,
    /// The elements of the switch that the driver has added.
    added: BTreeSet<u16>,
    // These are only kept to be read back.
    vsi: Vec<u8>,
    rss_key: Vec<u8>,
    rss_table: Vec<u8>,
}

impl Firmware {
    pub fn new(mac: Mac) -> Firmware {
        Firmware {
            mac,
            link: Link::default(),
            added: BTreeSet::new(),
            vsi: Vsi::zero().to_vec(),
            rss_key: Vec::new(),
            rss_table: Vec::new(),
        }
    }

    pub fn reset(&mut self) {
        *self = Firmware { link: self.link.after_reset(), ..Firmware::new(self.mac) };
    }

    /// The event that tells how the link is, if the driver has asked for that. `fields` change what is said.
    pub fn link_event(&self, fields: &Fields) -> Option<Raw> {
        let header = Descriptor {
            done: true,
            complete: true,
            opcode: GET_LINK_STATUS,
            ..Descriptor::zero()
        };
        let mut event = Raw::new(&LINK_STATUS, header.to_vec());
        self.link_status().store(&mut event.bytes);
        event.set_fields(fields);
        self.link.sends_events.then_some(event)
    }

    /// The element of the switch that a command is about.
    fn element(&self, descriptor: &[u8]) -> Checked<u16> {
        match parse::<Element>(descriptor)?.seid {
            seid if seid == VSI_SEID || self.added.contains(&seid) => Ok(seid),
            seid => Err(Refusal::stale(format_args!("the switch's element {seid:#x}"))),
        }
    }

    fn link_status(&self) -> LinkStatus {
        let up = !self.link.cable_pulled;
        LinkStatus {
            events: if self.link.sends_events { LINK_EVENTS_ON } else { LINK_EVENTS_OFF },
            phy_type: PHY_TYPE,
            speed: if up { SPEED_10G } else { 0 },
            up,
            media: true,
            signal: true,
            negotiated: true,
            qualified_module: true,
            max_frame: MAX_FRAME,
            crc: true,
            pause: self.link.pause,
        }
    }

    /// Changes `descriptor` and `buffer` into the reply's, and returns the result.
    pub(super) fn execute(
        &mut self,
        opcode: u16,
        descriptor: &mut [u8],
        buffer: &mut [u8],
        lan: &mut Lan,
    ) -> Checked<u16> {
        match opcode {
            GET_VERSION => VERSION.store(descriptor),
            QUEUE_SHUTDOWN => self.link.sends_events = false,
            FUNCTION_CAPABILITIES | DEVICE_CAPABILITIES => {
                let list: Vec<_> = CAPABILITIES.iter().flat_map(Layout::to_vec).collect();
                // The driver guesses a size, and asks again with the one that it is told.
                if buffer.len() < list.len() {
                    Descriptor::datalen.set(descriptor, list.len() as u64);
                    return Ok(ENOMEM);
                }
                CapabilityCount { count: CAPABILITIES.len() }.store(descriptor);
                reply_with(&list, buffer)?;
            }
            MAC_ADDRESS_READ => {
                MacValidity { lan: true }.store(descriptor);
                reply_with(&MacAddresses { lan: self.mac }.to_vec(), buffer)?;
            }
            GET_SWITCH_CONFIG => {
                // This is where the list would go on.
                Element { seid: 0 }.store(descriptor);
                reply_with(&SWITCH.to_vec(), buffer)?;
            }
            ADD_VSI | ADD_VEB => {
                let seid = if opcode == ADD_VSI { FILTER_VSI_SEID } else { VEB_SEID };
                if !self.added.insert(seid) {
                    return Ok(ENOSPC);
                }
                if opcode == ADD_VSI {
                    NewVsi { seid, number: 1 }.store(descriptor)
                } else {
                    NewVeb { seid }.store(descriptor)
                }
            }
            GET_VEB => _ = self.element(descriptor)?,
            // After a reset the driver deletes elements that the card has forgotten.
            DELETE_ELEMENT => _ = self.added.remove(&parse::<Element>(descriptor)?.seid),
            UPDATE_VSI if self.element(descriptor)? == VSI_SEID => {
                let vsi: Vsi = parse(buffer)?;
                if vsi.has_vlan_section {
                    lan.strips_tags = vsi.vlan_stripping != KEEP_TAGS;
                }
                self.vsi = buffer[..Vsi::SIZE].to_vec();
            }
            GET_VSI => {
                self.element(descriptor)?;
                reply_with(&self.vsi, buffer)?;
            }
            ADD_MACVLAN => {
                for entry in buffer.chunks_mut(MacVlan::SIZE) {
                    MacVlan { match_method: PERFECT_MATCH }.store(entry);
                }
            }
            QUERY_VSI_BANDWIDTH | QUERY_VSI_ETS | QUERY_VEB_BANDWIDTH | QUERY_VEB_ETS => {
                self.element(descriptor)?;
                reply_with(&Bandwidth { traffic_classes: 1 }.to_vec(), buffer)?;
            }
            GET_PHY_ABILITIES => {
                let abilities = PhyAbilities {
                    types: 1 << PHY_TYPE,
                    speeds: SPEED_10G,
                    pause: self.link.pause,
                };
                reply_with(&abilities.to_vec(), buffer)?;
            }
            SET_PHY_CONFIG => {
                self.link.pause = parse::<PhyAbilities>(&descriptor[16..])?.pause;
                self.link.is_renegotiated = true;
            }
            RESTART_NEGOTIATION => self.link.is_renegotiated = true,
            SET_LOOPBACK => lan.loops_back = parse::<Loopback>(descriptor)?.mode != 0,
            GET_LINK_STATUS => {
                self.link.choose_events(parse::<LinkStatus>(descriptor)?.events);
                self.link_status().store(descriptor);
            }
            NVM_READ => {
                let NvmRead { module, length, offset } = parse(descriptor)?;
                let length = within("length", length, 0..=buffer.len())?;
                nvm::read(module, offset, &mut buffer[..length]);
            }
            SET_RSS_KEY => self.rss_key = buffer.to_vec(),
            SET_RSS_TABLE => self.rss_table = buffer.to_vec(),
            GET_RSS_KEY => reply_with(&self.rss_key, buffer)?,
            GET_RSS_TABLE => reply_with(&self.rss_table, buffer)?,
            READ_REGISTER => {
                let ReadRegister { address, .. } = parse(descriptor)?;
                let other_ports = FIRST_PORT_CONFIG + 4..FIRST_PORT_CONFIG + 16;
                let value = other_ports.contains(&address).into();
                ReadRegister { address, value }.store(descriptor);
            }
            _ => {}
        }
        Ok(0)
    }
}

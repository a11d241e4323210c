//! What each admin command does.

mod nvm;
mod queues;
mod scheduler;

use crate::abi::admin::*;
use crate::abi::points::LINK_STATUS;
use crate::package::{self, Identity};
use card::{Checked, Env, Fields, Layout, Mac, Raw, Refusal, parse};
use intel_lan::abi::admin::*;
use intel_lan::abi::{QUEUES, VECTORS};
use intel_lan::{Lan, Link, reply_with};
use scheduler::{Scheduler, entries};
use std::collections::BTreeSet;

const VERSION: Version =
    Version { firmware_major: 7, firmware_minor: 5, api_major: 1, api_minor: 7, api_patch: 11 };
/// 25GBASE-CR, a copper cable between SFP28 cages.
const PHY_TYPE: u64 = 1 << 20;
const SPEED_25G: u16 = 0x80;
const MAX_FRAME: u16 = 9728;
/// The first VSI that a driver adds is the one of its network interface.
pub const MAIN_VSI: u16 = 1;
const VSIS: u16 = 8;
/// A kind of resource that no driver can name, and how many there are of each that it can.
const VSI: u8 = u8::MAX;
const OF_EACH_KIND: u16 = 127;

/// PTP, SR-IOV, link aggregation and sensors are declined by being left out.
const CAPABILITIES: &[Capability] = &[
    Capability::new(0x05, 1, 0), // The functions that exist, a bit each
    Capability::new(0x17, VSIS as usize, 0),
    Capability { physical_id: 8, ..Capability::new(0x18, 1, 1) }, // DCB, with its traffic classes
    Capability::new(0x40, 2048, 8), // RSS: the table's entries, and their bits
    Capability::new(0x41, QUEUES, 0), // Receive queues
    Capability::new(0x42, QUEUES, 0), // Transmit queues
    Capability::new(0x43, VECTORS, 0), // MSI-X vectors
    Capability::new(0x45, 1, 0),    // The flow director, without which `ice` warns
    Capability::new(0x51, 1, 0),    // RDMA
];

/// The management processor, and what the driver has told it.
#[derive(Default)]
pub struct Firmware {
    mac: Mac,
    pub link: Link,
    package: Option<Identity>,
    /// The numbers that the driver has taken, by their kinds.
    taken: BTreeSet<(u8, u16)>,
    scheduler: Scheduler,
    // These are only kept to be read back.
    rss_key: Vec<u8>,
    rss_table: Vec<u8>,
}

impl Firmware {
    pub fn new(mac: Mac) -> Firmware {
        Firmware { mac, ..Firmware::default() }
    }

    /// The package outlasts a reset of the function alone.
    pub fn reset(&mut self, keeps_package: bool) {
        let package = self.package.filter(|_| keeps_package);
        *self = Firmware { link: self.link.after_reset(), package, ..Firmware::new(self.mac) };
    }

    /// The event that tells how the link is, if the driver has asked for that. `fields` change what is said.
    pub fn link_event(&self, fields: &Fields) -> Option<Raw> {
        let (opcode, datalen) = (GET_LINK_STATUS, LinkStatus::SIZE);
        let header = Descriptor {
            done: true,
            complete: true,
            has_buffer: true,
            opcode,
            datalen,
            ..Layout::zero()
        };
        let mut event =
            Raw::new(&LINK_STATUS, [header.to_vec(), self.link_status().to_vec()].concat());
        event.set_fields(fields);
        self.link.sends_events.then_some(event)
    }

    fn link_status(&self) -> LinkStatus {
        let up = !self.link.cable_pulled;
        let speed = if up { SPEED_25G } else { 0 };
        let plugged = LinkStatus {
            media: true,
            signal: true,
            negotiated: true,
            qualified_module: true,
            ..Layout::zero()
        };
        LinkStatus {
            up,
            speed,
            max_frame: MAX_FRAME,
            phy_type: PHY_TYPE,
            pause: self.link.pause,
            ..plugged
        }
    }

    /// The lowest free number of `kind`, from 1 up to `last`.
    fn take(&mut self, kind: u8, last: u16) -> Option<u16> {
        (1..=last).find(|&number| self.taken.insert((kind, number)))
    }

    fn configure_vsi(&mut self, vsi: u16, buffer: &[u8], lan: &mut Lan) -> Checked {
        if !self.taken.contains(&(VSI, vsi)) {
            return Err(Refusal::stale(format_args!("VSI {vsi}")));
        }
        let settings: Vsi = parse(buffer)?;
        if vsi == MAIN_VSI && settings.has_vlan_section {
            lan.strips_tags = settings.vlan_stripping != KEEP_TAGS;
        }
        Ok(())
    }

    /// Changes `descriptor` and `buffer` into the reply's, and returns the result.
    pub fn execute(
        &mut self,
        opcode: u16,
        descriptor: &mut [u8],
        buffer: &mut [u8],
        lan: &mut Lan,
        env: &mut Env,
    ) -> Checked<u16> {
        match opcode {
            GET_VERSION => VERSION.store(descriptor),
            QUEUE_SHUTDOWN => self.link.sends_events = false,
            REQUEST_LOCK => {
                let Lock { lock, .. } = parse(descriptor)?;
                let is_done = lock == PACKAGE_LOCK && self.package.is_some();
                Lock { lock, status: if is_done { LOCK_DONE } else { 0 } }.store(descriptor);
            }
            FUNCTION_CAPABILITIES | DEVICE_CAPABILITIES => {
                CapabilityCount { count: CAPABILITIES.len() }.store(descriptor);
                reply_with(&Vec::from_iter(CAPABILITIES.iter().flat_map(Layout::to_vec)), buffer)?;
            }
            MAC_ADDRESS_READ => {
                MacCount { lan: true, count: 1 }.store(descriptor);
                reply_with(&MacAddress { mac: self.mac }.to_vec(), buffer)?;
            }
            GET_SWITCH_CONFIG => {
                SwitchCount { next: 0, count: 1 }.store(descriptor);
                buffer.fill(0);
            }
            ALLOCATE | FREE => {
                let Resources { kind, count } = parse(buffer)?;
                // For a block of counters the driver leaves room only for the first one's number.
                let count = count.min((buffer.len() - Resources::SIZE) / Number::SIZE);
                for entry in entries(buffer, Resources::SIZE, count, Number::SIZE)? {
                    if opcode == FREE {
                        self.taken.remove(&(kind, parse::<Number>(entry)?.number));
                    } else {
                        let Some(number) = self.take(kind, OF_EACH_KIND) else { return Ok(ENOSPC) };
                        Number { number }.store(entry);
                    }
                }
            }
            ADD_VSI => {
                let Some(vsi) = self.take(VSI, VSIS) else { return Ok(ENOSPC) };
                VsiNumber { vsi }.store(descriptor);
                self.configure_vsi(vsi, buffer, lan)?;
            }
            UPDATE_VSI => self.configure_vsi(parse::<VsiNumber>(descriptor)?.vsi, buffer, lan)?,
            // After a reset the driver frees VSIs that the card has forgotten.
            FREE_VSI => _ = self.taken.remove(&(VSI, parse::<VsiNumber>(descriptor)?.vsi)),
            GET_DEFAULT_TREE..=QUERY_SCHEDULER => {
                return self.scheduler.execute(opcode, descriptor, buffer);
            }
            GET_PHY_ABILITIES => reply_with(
                &PhyAbilities { types: PHY_TYPE, pause: self.link.pause, link_enabled: true }
                    .to_vec(),
                buffer,
            )?,
            SET_PHY_CONFIG => {
                let pause = parse::<PhyAbilities>(buffer)?.pause;
                self.link.is_renegotiated = std::mem::replace(&mut self.link.pause, pause) != pause;
            }
            SET_LOOPBACK => lan.loops_back = parse::<Loopback>(descriptor)?.on,
            NVM_CHECKSUM => NvmChecksum { sum: nvm::SUM }.store(descriptor),
            GET_LINK_STATUS => {
                self.link.choose_events(parse::<LinkRequest>(descriptor)?.events);
                reply_with(&self.link_status().to_vec(), buffer)?;
            }
            NVM_READ => {
                return Ok(
                    nvm::read(parse::<NvmRead>(descriptor)?.offset, buffer).map_or(EINVAL, |()| 0)
                );
            }
            SET_RSS_KEY => self.rss_key = buffer.to_vec(),
            SET_RSS_TABLE => self.rss_table = buffer.to_vec(),
            GET_RSS_KEY => reply_with(&self.rss_key, buffer)?,
            GET_RSS_TABLE => reply_with(&self.rss_table, buffer)?,
            ADD_TRANSMIT_QUEUES => return queues::add(buffer, &mut self.scheduler, lan, env),
            ADD_RDMA_QUEUES => return queues::add_rdma(buffer, &mut self.scheduler),
            REMOVE_QUEUES => queues::remove(descriptor, buffer, &mut self.scheduler, lan)?,
            DOWNLOAD_PACKAGE => self.package = package::identity(buffer).or(self.package),
            LIST_PACKAGES => reply_with(&package::list(self.package), buffer)?,
            _ => {}
        }
        Ok(0)
    }
}

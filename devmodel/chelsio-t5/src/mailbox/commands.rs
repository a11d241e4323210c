//! What each mailbox command does.

use super::{mib, params};
use crate::abi::mailbox::*;
use crate::abi::{Iq, limits};
use crate::offload::Offload;
use crate::port;
use crate::rings::{Alert, Kind, Ring, Rings};
use card::{Checked, Env, Layout, Mac, parse, within};

const OUR_FUNCTION: u8 = 4;
const VIID: u16 = 1;
const RSS_SIZE: u16 = 64;
/// The filter that holds the port's own address, and the one that stands for all others.
const OWN_FILTER: u16 = 0;
const OTHER_FILTER: u16 = 1;

/// The parts of the card that commands set up.
pub struct Commands<'a> {
    /// The address that the card was made with.
    pub mac: Mac,
    pub port: &'a mut port::Port,
    pub rings: &'a mut Rings,
    pub offload: &'a mut Offload,
}

impl Commands<'_> {
    /// Turns a command into its reply, and returns its errno.
    pub(super) fn execute(&mut self, bytes: &mut [u8], env: &mut Env) -> Checked<u8> {
        let header: Header = parse(bytes)?;
        match bytes[0] {
            HELLO => {
                self.restart(env);
                self.new_driver(env);
                // "Initialised" spares the driver its firmware file and all chip set-up.
                bytes[Header::SIZE..].fill(0);
                Hello { init: true, mbmaster: OUR_FUNCTION }.store(bytes);
            }
            BYE => {
                self.offload.report_leaks(env);
                self.restart(env);
            }
            RESET => {
                self.restart(env);
                self.new_driver(env);
            }
            CAPS_CONFIG if header.read => {
                CapsConfig { niccaps: 1, ofldcaps: 1, rdmacaps: 3 }.store(bytes)
            }
            PFVF if header.read => {
                let niqflint = limits::INGRESS_QUEUES.count() as u32 / 2;
                let neq = limits::EGRESS_QUEUES.count() as u32 / 2;
                Pfvf { niqflint, neq, nethctrl: niqflint }.store(bytes);
            }
            PARAMS => {
                let pairs = &mut bytes[Header::SIZE..];
                let capacity = &self.offload.capacity;
                return params::exchange(header, pairs, capacity, &mut self.rings.egress);
            }
            LDST if header.read && parse::<Ldst>(bytes)?.addrspace == TP_MIB => {
                let command: Ldst = parse(bytes)?;
                Ldst { val: mib::word(command.addr, &self.offload.engine), ..command }.store(bytes);
            }
            IQ if header.free => self.free_ingress(parse(bytes)?)?,
            IQ if header.alloc => return self.allocate_ingress(bytes),
            EQ_ETH | EQ_CTRL | EQ_OFLD if header.free => self.free_egress(parse(bytes)?, env)?,
            EQ_ETH | EQ_CTRL | EQ_OFLD if header.alloc => return self.allocate_egress(bytes, env),
            VI if header.alloc => Vi { viid: VIID, mac: self.mac, rsssize: RSS_SIZE }.store(bytes),
            VI_MAC if parse::<ViMac>(bytes)?.entry_type == 0 => {
                self.set_filters(&mut bytes[Header::SIZE..])?
            }
            VI_ENABLE if !parse::<ViEnable>(bytes)?.led => {
                self.port.enabled = parse::<ViEnable>(bytes)?.ien;
                self.port.announce_link(&mut self.rings.ingress);
            }
            RSS_IND_TBL if parse::<RssIndTbl>(bytes)?.startidx == 0 => {
                self.port.queue = Some(parse::<RssIndTbl>(bytes)?.iq0)
            }
            PORT if parse::<Port>(bytes)?.action == GET_PORT_INFO32 => {
                self.port.info().store(bytes)
            }
            _ => {}
        }
        Ok(0)
    }

    /// Drops everything that a driver has set up.
    fn restart(&mut self, env: &mut Env) {
        self.offload.drop_all(&mut self.rings.egress, env);
        self.offload.engine.set_mac(self.mac);
        *self.rings = Rings::default();
        self.port.enabled = false;
    }

    /// It does not answer for the last one, and does not have that one's excuse.
    fn new_driver(&mut self, env: &mut Env) {
        self.offload.forget_leftovers();
        self.rings.egress.awaited = Default::default();
        env.driver_goes_on();
    }

    fn set_filters(&mut self, filters: &mut [u8]) -> Checked {
        for bytes in filters.chunks_mut(MacFilter::SIZE) {
            let filter: MacFilter = parse(bytes)?;
            if !filter.valid {
                continue;
            }
            if matches!(filter.idx, ADD_PERSISTENT_MAC | OWN_FILTER) {
                self.offload.engine.set_mac(filter.macaddr);
                MacFilter { idx: OWN_FILTER, ..filter }.store(bytes);
            } else {
                MacFilter { idx: OTHER_FILTER, ..filter }.store(bytes);
            }
        }
        Ok(())
    }

    fn allocate_ingress(&mut self, bytes: &mut [u8]) -> Checked<u8> {
        let mut command: IqCmd = parse(bytes)?;
        let alert = if command.iqandst {
            Alert::Forward(self.rings.ingress.check(Iq(command.iqandstindex.into()))?)
        } else {
            Alert::Vector(within("iqandstindex", command.iqandstindex, 0..=limits::VECTORS - 1)?)
        };
        within("iqsize", command.iqsize, 3..=u32::MAX)?;
        let Some(id) = self.rings.ingress.unused_id() else { return Ok(ENOMEM) };
        let mut free_list = None;
        if command.fl0size > 0 {
            let ring = Ring::new(Kind::FreeList(id), command.fl0addr, command.fl0size)?;
            let Some(list) = self.rings.egress.allocate(ring) else { return Ok(ENOMEM) };
            command.fl0id = list;
            free_list = Some(list);
        }
        self.rings.ingress.create(id, &command, alert, free_list);
        IqCmd { physiqid: id, iqid: id, ..command }.store(bytes);
        Ok(0)
    }

    fn free_ingress(&mut self, command: IqCmd) -> Checked {
        if let Some(free_list) = self.rings.ingress.free(command.iqid)? {
            // The driver may have freed the list as if it were a ring of requests.
            _ = self.rings.egress.remove(free_list);
        }
        Ok(())
    }

    fn allocate_egress(&mut self, bytes: &mut [u8], env: &mut Env) -> Checked<u8> {
        let command: EqCmd = parse(bytes)?;
        let updates = command.iqid;
        let kind = match bytes[0] {
            EQ_ETH => Kind::Ethernet { updates },
            EQ_CTRL => Kind::Control { updates, replies: command.cmpliqid },
            _ => Kind::Offload { updates },
        };
        // The RDMA driver is being loaded.
        if matches!(kind, Kind::Offload { .. }) && !self.rings.egress.has_offload_rings() {
            self.new_driver(env);
        }
        let ring = Ring::new(kind, command.eqaddr, command.eqsize)?;
        let Some(id) = self.rings.egress.allocate(ring) else { return Ok(ENOMEM) };
        EqCmd { eqid: id, physeqid: id, ..command }.store(bytes);
        Ok(0)
    }

    fn free_egress(&mut self, command: EqCmd, env: &mut Env) -> Checked {
        within("eqid", command.eqid.0, limits::EGRESS_QUEUES)?;
        let egress = &mut self.rings.egress;
        let kind = egress.remove(command.eqid)?;
        // The RDMA driver has gone.
        if matches!(kind, Kind::Offload { .. }) && !egress.has_offload_rings() {
            self.offload.report_leaks(env);
            self.offload.drop_all(egress, env);
        }
        Ok(())
    }
}

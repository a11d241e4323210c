//! The mailbox, and the commands with which the driver sets the card up.

use super::T5;
use super::abi::mailbox::*;
use super::abi::{limits, points};
use super::egress::{Kind, Ring};
use crate::refusal::{Checked, Refusal, parse, within};
use firmware::Env;
use firmware::gate::{Lane, Raw};
use firmware::layout::Layout;

const OWNER: u32 = 0b11;
const OWNER_FIRMWARE: u32 = 1;
const OWNER_DRIVER: u32 = 2;
const MESSAGE_VALID: u32 = 1 << 3;
const OUR_FUNCTION: u8 = 4;
const VIID: u16 = 1;
const RSS_SIZE: u16 = 64;
/// The filter that holds the port's own address, and the one that stands for all others.
const OWN_FILTER: u16 = 0;
const OTHER_FILTER: u16 = 1;

#[derive(Default)]
pub struct Mailbox {
    pub words: [u32; SIZE / 4],
    control: u32,
    commands: Lane<Raw>,
    replies: Lane<Raw>,
}

/// The registers hold each big-endian word of 64 bits as a number.
fn swap(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.chunks_mut(8).for_each(<[u8]>::reverse);
    bytes
}

impl Mailbox {
    /// Reading a mailbox that nobody owns grants it.
    pub fn read_control(&mut self) -> u32 {
        if self.control & OWNER == 0 {
            self.control = OWNER_DRIVER;
        }
        self.control
    }

    pub fn write_control(&mut self, value: u32, env: &mut Env) {
        self.control = value & (OWNER | MESSAGE_VALID);
        if self.control != OWNER_FIRMWARE | MESSAGE_VALID {
            return;
        }
        let bytes = swap(self.words.iter().flat_map(|word| word.to_le_bytes()).collect());
        let point =
            crate::find(points::MAILBOX, bytes[0]).map_or(&points::UNKNOWN, |points| &points[0]);
        if self.commands.is_empty() && self.replies.is_empty() {
            self.commands.push(Raw::new(point, bytes));
        } else {
            Refusal::wrong_state("the mailbox's last command is not answered yet")
                .report(point, env.gate);
        }
    }
}

impl T5 {
    pub(super) fn serve_mailbox(&mut self, env: &mut Env) {
        if let Some(Raw { point, mut bytes, .. }) = self.mailbox.commands.pop(env.gate) {
            let reply_point = crate::find(points::MAILBOX, bytes[0]).map(|points| &points[1]);
            let result =
                if reply_point.is_some() { self.execute(&mut bytes, env) } else { Ok(ENOSYS) };
            let retval =
                result.inspect_err(|refusal| refusal.report(point, env.gate)).unwrap_or(EINVAL);
            Header { request: false, retval, ..Header::parse(&bytes).unwrap_or(Header::zero()) }
                .store(&mut bytes);
            self.mailbox.replies.push(Raw::new(reply_point.unwrap_or(&points::UNKNOWN), bytes));
        }
        if let Some(reply) = self.mailbox.replies.pop(env.gate) {
            let bytes = swap(reply.bytes);
            self.mailbox.words =
                std::array::from_fn(|index| u32::from_le_bytes(bytes.as_chunks().0[index]));
            self.mailbox.control = OWNER_DRIVER | MESSAGE_VALID;
        }
    }

    /// Turns a command into its reply, and returns its errno.
    fn execute(&mut self, bytes: &mut [u8], env: &mut Env) -> Checked<u8> {
        let header: Header = parse(bytes)?;
        match bytes[0] {
            HELLO => {
                self.restart(env);
                self.ledger = Default::default();
                // "Initialised" spares the driver its firmware file and all chip set-up.
                bytes[Header::SIZE..].fill(0);
                Hello { init: true, mbmaster: OUR_FUNCTION }.store(bytes);
            }
            BYE => {
                self.rdma_unloaded(env);
                self.restart(env);
            }
            RESET => {
                self.restart(env);
                self.ledger = Default::default();
            }
            CAPS_CONFIG if header.read => {
                CapsConfig { niccaps: 1, ofldcaps: 1, rdmacaps: 3 }.store(bytes)
            }
            PFVF if header.read => {
                let (niqflint, neq) = (
                    limits::INGRESS_QUEUES.count() as u32 / 2,
                    limits::EGRESS_QUEUES.count() as u32 / 2,
                );
                Pfvf { niqflint, neq, nethctrl: niqflint }.store(bytes);
            }
            PARAMS => return self.params(header, &mut bytes[Header::SIZE..]),
            IQ => return self.ingress_command(header, bytes),
            EQ_ETH | EQ_CTRL | EQ_OFLD => return self.egress_command(header, bytes, env),
            VI if header.alloc => {
                Vi { viid: VIID, mac: self.settings.config.mac, rsssize: RSS_SIZE }.store(bytes)
            }
            VI_MAC if parse::<ViMac>(bytes)?.entry_type == 0 => {
                self.set_filters(&mut bytes[Header::SIZE..])?
            }
            VI_ENABLE if !parse::<ViEnable>(bytes)?.led => {
                self.port.enabled = parse::<ViEnable>(bytes)?.ien;
                self.announce_link();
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

    fn set_filters(&mut self, filters: &mut [u8]) -> Checked {
        for bytes in filters.chunks_mut(MacFilter::SIZE) {
            let filter: MacFilter = parse(bytes)?;
            if filter.valid && matches!(filter.idx, ADD_PERSISTENT_MAC | OWN_FILTER) {
                self.engine.set_mac(filter.macaddr);
                MacFilter { idx: OWN_FILTER, ..filter }.store(bytes);
            } else if filter.valid && (filter.idx == ADD_MAC || filter.idx > OTHER_FILTER) {
                MacFilter { idx: OTHER_FILTER, ..filter }.store(bytes);
            }
        }
        Ok(())
    }

    fn ingress_command(&mut self, header: Header, bytes: &mut [u8]) -> Checked<u8> {
        let command: IqCmd = parse(bytes)?;
        if header.free {
            let free_list = self.ingress.free(command.iqid)?;
            free_list.map(|id| self.egress.remove(id));
        } else if header.alloc {
            within("iqandst", u8::from(command.iqandst), 0..=0)?;
            within("iqandstindex", command.iqandstindex, 0..=limits::VECTORS - 1)?;
            within("iqsize", command.iqsize, 3..=u32::MAX)?;
            let Some(id) = self.ingress.unused_id() else { return Ok(ENOMEM) };
            let mut free_list = None;
            if command.fl0size > 0 {
                free_list = self.egress.allocate(Ring::new(
                    Kind::FreeList(id),
                    command.fl0addr,
                    command.fl0size,
                )?);
                if free_list.is_none() {
                    return Ok(ENOMEM);
                }
            }
            self.ingress.create(id, &command, free_list);
            IqCmd { physiqid: id, iqid: id, fl0id: free_list.unwrap_or(command.fl0id), ..command }
                .store(bytes);
        }
        Ok(0)
    }

    fn egress_command(&mut self, header: Header, bytes: &mut [u8], env: &mut Env) -> Checked<u8> {
        let command: EqCmd = parse(bytes)?;
        if header.free {
            within("eqid", command.eqid.0, limits::EGRESS_QUEUES)?;
            let ring = self
                .egress
                .remove(command.eqid)
                .ok_or_else(|| Refusal::stale(format_args!("egress queue {}", command.eqid)))?;
            if matches!(ring.kind, Kind::Offload(_)) && !self.egress.has_offload_rings() {
                self.rdma_unloaded(env);
            }
        } else if header.alloc {
            let kind = match bytes[0] {
                EQ_ETH => Kind::Ethernet(command.iqid),
                EQ_CTRL => Kind::Control { updates: command.iqid, replies: command.cmpliqid },
                _ => Kind::Offload(command.iqid),
            };
            // The RDMA driver is being loaded.
            if matches!(kind, Kind::Offload(_)) && !self.egress.has_offload_rings() {
                self.ledger = Default::default();
            }
            let Some(id) = self.egress.allocate(Ring::new(kind, command.eqaddr, command.eqsize)?)
            else {
                return Ok(ENOMEM);
            };
            EqCmd { eqid: id, physeqid: id, ..command }.store(bytes);
        }
        Ok(0)
    }
}

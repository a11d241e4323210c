//! The card's one RNIC: what it says of itself, and its IP addresses.

use super::abi::result;
use super::abi::verbs::{self, OpenReply, QueryReply, SetConfig};
use super::answer::{Answer, Failure, Outcome};
use super::capacity::Capacity;
use super::{FUNCTION, Firmware};
use card::{Engine, Layout, Refusal};
use std::collections::BTreeSet;
use std::net::Ipv4Addr;

const HANDLE: u32 = 1;

pub struct Rnic {
    firmware: Firmware,
    capacity: Capacity,
    is_open: bool,
    addresses: BTreeSet<Ipv4Addr>,
}

impl Rnic {
    pub fn new(firmware: Firmware, capacity: Capacity) -> Rnic {
        Rnic { firmware, capacity, is_open: false, addresses: BTreeSet::new() }
    }

    /// Refuses a verb that does not name this RNIC.
    pub fn check(&self, handle: u32) -> Outcome<()> {
        if self.is_open && handle == HANDLE {
            return Ok(());
        }
        Err(Failure(result::INVALID_RNIC, Refusal::stale(format_args!("RNIC {handle}"))))
    }

    pub fn open(&mut self) -> Outcome {
        if self.is_open {
            return Err(Failure(result::IN_USE, Refusal::wrong_state("the RNIC is open already")));
        }
        self.is_open = true;
        Ok(Answer::with(OpenReply { result: result::OK, rnic_handle: HANDLE }))
    }

    pub fn close(&mut self) -> Answer {
        self.is_open = false;
        Answer::default()
    }

    pub fn query(&self) -> Answer {
        let capacity = &self.capacity;
        Answer::with(QueryReply {
            vendor_id: FUNCTION.vendor.into(),
            part_number: FUNCTION.device.into(),
            hw_version: 1,
            fw_ver_major: if self.firmware == Firmware::Fixed { 2 } else { 1 },
            max_qps: capacity.qps,
            max_qp_depth: capacity.queue_depth,
            max_cqs: capacity.cqs,
            max_cq_depth: capacity.cq_depth,
            max_mrs: capacity.regions,
            max_pds: capacity.pds,
            max_global_ird: capacity.reads * capacity.qps as u32,
            max_qp_ird: capacity.reads,
            max_qp_ord: capacity.reads,
            ..Layout::zero()
        })
    }

    pub fn configure(&mut self, request: &SetConfig, engine: &mut Engine) -> Outcome {
        match request.option {
            verbs::ADD_ADDRESS => {
                if engine.add_address(request.ip_addr, request.netmask).is_err() {
                    return Ok(Answer::result(result::INSUFFICIENT_RESOURCES));
                }
                self.addresses.insert(request.ip_addr);
            }
            verbs::REMOVE_ADDRESS => {
                engine.remove_address(request.ip_addr);
                self.addresses.remove(&request.ip_addr);
            }
            option => {
                let why = format_args!("`option` is {option}, and the card has only addresses");
                return Err(Failure(result::NOT_IMPLEMENTED, Refusal::bad(why)));
            }
        }
        Ok(Answer::default())
    }

    /// Closes it, and drops its addresses.
    pub fn clear(&mut self, engine: &mut Engine) {
        self.is_open = false;
        for address in std::mem::take(&mut self.addresses) {
            engine.remove_address(address);
        }
    }
}

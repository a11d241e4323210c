//! `FW_RI_RES_WR`, with which the RDMA driver makes and destroys its queues.

use super::cqs::Cqs;
use super::qps::Qps;
use crate::abi::ri::{self, Res, ResWr};
use crate::abi::{Eq, Iq, formats};
use crate::rings::{Kind, Ring, Rings};
use card::{Checked, Engine, Layout, Origin, Refusal, SrqId, parse, within};
use std::ops::RangeInclusive;

/// The parts of the card that hold those queues.
pub struct Resources<'a> {
    pub queue_ids: &'a RangeInclusive<u32>,
    pub qps: &'a mut Qps,
    pub cqs: &'a mut Cqs,
    pub engine: &'a mut Engine,
    pub rings: &'a mut Rings,
}

impl Resources<'_> {
    /// Carries out a request, and adds the CQs that it has destroyed to `destroyed`.
    pub fn change(&mut self, request: &[u8], origin: Origin, destroyed: &mut Vec<Iq>) -> Checked {
        let (ResWr { nres, .. }, list) = (parse(request)?, &request[ri::RES_START..]);
        // `iw_cxgb4` sends a blank resource more than it counts when it makes a QP.
        let counted = list.split_at_checked(nres * Res::SIZE);
        let Some((list, _)) = counted.filter(|(_, rest)| rest.iter().all(|&byte| byte == 0)) else {
            return Err(Refusal::bad(format_args!(
                "`nres` is {nres}, and its resources have {} bytes",
                list.len()
            )));
        };
        for bytes in list.chunks(Res::SIZE) {
            let resource: Res = parse(bytes)?;
            if resource.op == ri::RES_WRITE {
                if resource.restype == ri::RES_CQ { formats::CQ } else { formats::RING }
                    .check(bytes)?;
                self.create(&resource, origin)?;
            } else {
                self.destroy(&resource, destroyed)?;
            }
        }
        Ok(())
    }

    fn queue_id(&self, resource: &Res) -> Checked<u32> {
        within("id", resource.id, self.queue_ids.clone())
    }

    fn create(&mut self, resource: &Res, origin: Origin) -> Checked {
        let id = self.queue_id(resource)?;
        let Rings { egress, ingress } = self.rings;
        match resource.restype {
            ri::RES_SQ | ri::RES_RQ => {
                let kind = Kind::Unbound { sending: resource.restype == ri::RES_SQ };
                let ring = Ring::new(kind, resource.addr, resource.size)?;
                self.qps.create_ring(Eq(id), ring, self.engine, egress);
                Ok(())
            }
            ri::RES_CQ => self.cqs.create(Iq(id), resource, origin, ingress),
            ri::RES_SRQ => self.qps.create_srq(Eq(id), resource, origin, self.engine, egress),
            _ => Err(senseless(resource)),
        }
    }

    fn destroy(&mut self, resource: &Res, destroyed: &mut Vec<Iq>) -> Checked {
        match resource.restype {
            ri::RES_CQ => {
                let id = self.cqs.check(Iq(self.queue_id(resource)?))?;
                self.cqs.destroy(id);
                destroyed.push(id);
                Ok(())
            }
            ri::RES_SRQ => {
                self.qps.destroy_srq(SrqId(resource.srqid), self.engine, &mut self.rings.egress)
            }
            _ => Err(senseless(resource)),
        }
    }
}

fn senseless(Res { restype, op, .. }: &Res) -> Refusal {
    Refusal::bad(format_args!("`restype` {restype} cannot take `op` {op}"))
}

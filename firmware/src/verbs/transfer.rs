//! What a QP's requests do to memory, whichever transport carries their bytes.

use super::Regions;
use super::VerbsError;
use super::qp::{Qp, Srq};
use super::region::Access;
use super::request::{self, Payload};
use crate::{Env, Map, SrqId};

/// A QP with what it works on, for the length of a call.
pub(crate) struct Transfer<'a> {
    pub qp: &'a mut Qp,
    pub srqs: &'a mut Map<SrqId, Srq>,
    pub regions: &'a mut Regions,
}

impl Transfer<'_> {
    /// Sees to it that the QP has a receive: its own, one from its ring, or one from its shared queue.
    pub fn claim_receive(&mut self, env: &mut Env) -> Result<(), VerbsError> {
        if self.qp.rq.is_empty() {
            let receive = match &mut self.qp.ring {
                Some(ring) => ring.fetch(env),
                None => self.srq().and_then(|srq| srq.receives.pop_front()),
            };
            self.qp.rq.push_back(receive.ok_or(VerbsError::NoReceive)?);
        }
        Ok(())
    }

    fn srq(&mut self) -> Option<&mut Srq> {
        self.srqs.get_mut(&self.qp.srq?)
    }

    /// Places `bytes` in the claimed receive, after the first `done` of their Send.
    pub fn scatter(&mut self, done: u32, bytes: &[u8], env: &mut Env) -> Result<(), VerbsError> {
        let mut owner = self.qp.owner;
        if let Some(srq) = self.srq() {
            owner.pd = srq.pd;
        }
        let sges = &self.qp.rq[0].sges;
        if u64::from(done) + bytes.len() as u64 > request::total(sges).min(u32::MAX.into()) {
            return Err(VerbsError::TooLong);
        }
        for (sge, part) in request::slice(sges, done.into(), bytes.len()) {
            self.regions.write(owner, sge, Access::LocalWrite, &bytes[part], env)?;
        }
        Ok(())
    }

    /// Fills `into` with what follows the first `done` bytes of `payload`.
    #[inline(always)]
    pub fn gather(
        &self,
        payload: &Payload,
        done: u32,
        into: &mut [u8],
        env: &mut Env,
    ) -> Result<(), VerbsError> {
        let owner = self.qp.owner;
        match payload {
            Payload::Inline(bytes) => into.copy_from_slice(&bytes[done as usize..][..into.len()]),
            Payload::Gather(sges) => {
                // A request that is bound to fail sends nothing.
                if done == 0 {
                    for sge in sges.iter().filter(|sge| sge.len > 0) {
                        self.regions.check(owner, *sge, Access::LocalRead)?;
                    }
                }
                for (sge, part) in request::slice(sges, done.into(), into.len()) {
                    self.regions.read(owner, sge, Access::LocalRead, &mut into[part], env)?;
                }
            }
        }
        Ok(())
    }
}

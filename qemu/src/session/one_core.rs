//! Keeps a run in lock-step on one core.
//!
//! Its parties take turns, thousands of times a second. To wake an idle core for each turn can cost more than the turn does,
//! above all in a virtual machine.

use rustix::thread::{CpuSet, Pid, gettid, sched_getaffinity, sched_getcpu, sched_setaffinity};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

/// While it lives, the thread that made it stays on one core, and so does what that thread starts.
pub struct OneCore {
    thread: Pid,
    before: CpuSet,
    /// Its name keeps other runs off this core, and goes with the process however that ends.
    _claim: UnixDatagram,
}

impl OneCore {
    /// `None` if other runs have all the cores that this thread may use. It is then left as it is.
    pub fn claim() -> Option<OneCore> {
        OneCore::claim_as("rnicsim-core")
    }

    fn claim_as(name: &str) -> Option<OneCore> {
        let before = sched_getaffinity(None).ok()?;
        let allowed = (0..CpuSet::MAX_CPU).filter(|core| before.is_set(*core));
        let (core, claim) = std::iter::once(sched_getcpu()).chain(allowed).find_map(|core| {
            let address = SocketAddr::from_abstract_name(format!("{name}-{core}")).ok()?;
            Some((core, UnixDatagram::bind_addr(&address).ok()?))
        })?;
        let mut only = CpuSet::new();
        only.set(core);
        sched_setaffinity(None, &only).ok()?;
        Some(OneCore { thread: gettid(), before, _claim: claim })
    }
}

impl Drop for OneCore {
    fn drop(&mut self) {
        let _ = sched_setaffinity(Some(self.thread), &self.before);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_runs_share_a_core_and_a_thread_gets_its_cores_back() {
        let name = format!("rnicsim-test-{}", std::process::id());
        let all = sched_getaffinity(None).unwrap();
        let (mut claims, mut cores) = (Vec::new(), Vec::new());
        while let Some(claim) = OneCore::claim_as(&name) {
            assert_eq!(sched_getaffinity(None).unwrap().count(), 1);
            assert!(!cores.contains(&sched_getcpu()), "{cores:?}");
            cores.push(sched_getcpu());
            claims.push(claim);
            sched_setaffinity(None, &all).unwrap();
        }
        assert_eq!(cores.len(), all.count() as usize);

        claims.clear();
        drop(OneCore::claim_as(&name).unwrap());
        assert_eq!(sched_getaffinity(None).unwrap(), all);
    }
}

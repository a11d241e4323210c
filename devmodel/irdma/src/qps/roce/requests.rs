//! From a request of such a QP to the transport's.

use crate::abi::address;
use crate::abi::second::{Addressed, Datagram};
use crate::abi::work::{Wqe, op};
use crate::qps::ilq::Paths;
use crate::qps::qp::{Qp, Request};
use card::{Destination, Env, Extras, Layout, Path, Pd, Roce, Work};

impl Qp {
    /// Where a datagram goes. The error is what takes the place of its Send.
    fn destination(
        &self,
        request: &[u8],
        paths: Paths,
        env: &mut Env,
    ) -> Result<Destination, Work> {
        let (Addressed { handle: id }, Datagram { qkey, qp }) =
            Addressed::parse(request).zip(Datagram::parse(request)).ok_or(Work::Malformed)?;
        let own_pd = self.roce.as_ref().map(|own| own.pd);
        paths
            .handles
            .get(&id)
            .filter(|handle| own_pd == Some(Pd(handle.pd_high << 16 | handle.pd.0)))
            .ok_or(Work::Malformed)?;
        let Some((handle, hop)) = paths.find(id) else {
            env.note(format_args!(
                "a datagram is dropped: the neighbour of address handle {id} is gone"
            ));
            return Err(Work::Nop);
        };
        let (local, remote) = (
            address(handle.ipv4, handle.local_high, handle.local_low),
            address(handle.ipv4, handle.remote_high, handle.remote_low),
        );
        let source_port = 0xc000 | (self.id.0 ^ qp.0) as u16;
        Ok(Destination {
            path: Path { mac: handle.mac, hop, local, remote, tos: handle.tos, source_port, qp },
            qkey,
        })
    }

    /// Posts the `work` that `request` asks for, with its immediate data and its destination.
    pub fn post_roce(
        &mut self,
        wqe: &Wqe,
        request: &Request,
        mut work: Work,
        paths: Paths,
        roce: &mut Roce,
        env: &mut Env,
    ) {
        let immediate = request.immediate.map(|data| data as u32);
        let mut extras =
            Extras { immediate, solicited: wqe.opcode == op::WRITE_SOLICITED, destination: None };
        if self.roce.as_ref().is_some_and(|own| own.is_datagram)
            && matches!(work, Work::Send { .. })
        {
            match self.destination(&request.raw.bytes, paths, env) {
                Ok(destination) => extras.destination = Some(destination),
                Err(other) => work = other,
            }
        }
        roce.post(self.id, self.ticketed(wqe, request.index, work), extras);
    }
}

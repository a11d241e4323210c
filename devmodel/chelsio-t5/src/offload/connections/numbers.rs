//! What the card has told the driver of an established connection, and holds its requests to.

use super::Connection;
use crate::abi::ri::InitRest;
use crate::abi::sge::{FlowParameter, Flowc, mnemonic};
use card::{Checked, Layout, Refusal, parse, within};

/// The driver never goes below this MSS.
const LEAST_MSS: u16 = 128;

#[derive(Clone, Copy, Debug)]
pub struct Numbers {
    /// The sequence numbers behind the bytes that the driver has sent, and has been given.
    pub sent: u32,
    pub received: u32,
    /// The peer's bytes may come before the driver has heard of the connection.
    pub first_received: u32,
    pub mss: u16,
    /// That of the peer's window.
    pub scale: u8,
}

fn same(field: &str, value: u32, right: u32) -> Checked {
    if value == right {
        return Ok(());
    }
    Err(Refusal::bad(format_args!("`{field}` is {value}, and the connection's is {right}")))
}

impl Connection {
    /// Refuses an init that would start the FPDUs elsewhere than behind the start-up frames.
    pub fn check_numbers(&self, init: &InitRest) -> Checked {
        let Some(numbers) = self.numbers else { return Ok(()) };
        same("iss", init.iss, numbers.sent)?;
        same("irs", init.irs, numbers.received)
    }

    /// Refuses an `FW_FLOWC_WR` whose parameters are not those of the connection.
    pub(super) fn check_flow(&self, request: &[u8]) -> Checked {
        let (count, list) = (parse::<Flowc>(request)?.nparams.into(), &request[Flowc::SIZE..]);
        let room = list.len() / FlowParameter::SIZE;
        let count = within("nparams", count, room.saturating_sub(1)..=room)?;
        let Some(numbers) = self.numbers else { return Ok(()) };
        for FlowParameter { mnemonic, val } in FlowParameter::array(list, count).unwrap_or_default()
        {
            match within("mnemonic", mnemonic, 0..=mnemonic::LAST)? {
                mnemonic::IQID => same("iqid", val, self.queue.0)?,
                mnemonic::SNDNXT => same("sndnxt", val, numbers.sent)?,
                mnemonic::RCV_SCALE => same("rcv_scale", val, numbers.scale.into())?,
                mnemonic::MSS => _ = within("mss", val, 1..=numbers.mss.max(LEAST_MSS).into())?,
                mnemonic::RCVNXT => same("rcvnxt", val, numbers.first_received)?,
                _ => {}
            }
        }
        Ok(())
    }
}

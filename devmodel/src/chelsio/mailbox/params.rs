//! The parameters that the driver reads and writes with `FW_PARAMS_CMD`.

use crate::chelsio::abi::limits::*;
use crate::chelsio::abi::mailbox::{EINVAL, Header, Param};
use crate::chelsio::abi::{Eq, Iq};
use crate::chelsio::rings::Egress;
use crate::refusal::{Checked, parse};
use firmware::layout::Layout;
use std::ops::RangeInclusive;

const DEV: u8 = 1;
const PFVF: u8 = 2;
const DMAQ: u8 = 4;
const DEV_DIAG: u8 = 0x11;
const DMAQ_EQ_CMPLIQID_CTRL: u8 = 0x11;

const DEVICE: &[(u8, u32)] = &[
    (0x00, 250_000),             // CCLK, in kHz
    (0x01, 1),                   // PORTVEC
    (0x02, TIDS),                // NTID
    (0x03, 16),                  // FLOWC_BUFFIFO_SZ
    (0x0b, FIRMWARE_VERSION),    // FWREV
    (0x13, READS_PER_QP),        // MAXORDIRD_QP
    (0x14, READS_PER_QP * TIDS), // MAXIRD_ADAPTER
    (0x17, 1),                   // ULPTX_MEMWRITE_DSGL
];

/// The numbers of a range's start and of its end.
const RANGES: &[(u8, u8, RangeInclusive<u32>)] = &[
    (0x03, 0x04, CLIP),
    (0x05, 0x06, FILTERS),
    (0x07, 0x08, SERVERS),
    (0x09, 0x0a, 0..=0), // TDDP
    (0x0d, 0x0e, STAG_MEMORY),
    (0x1f, 0x10, RQ_MEMORY),
    (0x11, 0x12, PBL_MEMORY),
    (0x13, 0x14, L2T),
    (0x15, 0x16, RDMA_QUEUES), // SQRQ
    (0x17, 0x18, RDMA_QUEUES), // CQ
    (0x19, 0x1a, SRQS),
    (0x26, 0x27, 0..=u32::MAX), // OCQ: its size wraps to 0
    (0x29, 0x2a, INGRESS_QUEUES),
    (0x2b, 0x2c, EGRESS_QUEUES),
];

/// In degrees Celsius. A reading that reaches the limit makes the guest power off.
const TEMPERATURE: u32 = 50;
const CRITICAL_TEMPERATURE: u32 = 105;

/// An error is how the driver learns that a feature is absent.
fn value(param: Param) -> Option<u32> {
    match (param.mnem, param.x) {
        (DEV, DEV_DIAG) if param.yz == 0 => Some(TEMPERATURE),
        (DEV, DEV_DIAG) => Some(CRITICAL_TEMPERATURE),
        (DEV, x) => crate::find(DEVICE, x).copied(),
        (PFVF, x) => bound(x),
        _ => None,
    }
}

/// The start or the end of a range.
fn bound(x: u8) -> Option<u32> {
    let (start, _, range) = RANGES.iter().find(|(start, end, _)| x == *start || x == *end)?;
    Some(if x == *start { *range.start() } else { *range.end() })
}

/// Reads or writes the parameters in `pairs`, and returns the command's errno.
pub fn exchange(header: Header, pairs: &mut [u8], egress: &mut Egress) -> Checked<u8> {
    for bytes in pairs.chunks_mut(Param::SIZE) {
        let param: Param = parse(bytes)?;
        if param.mnem == 0 {
            break;
        }
        if !header.write {
            let Some(val) = value(param) else { return Ok(EINVAL) };
            Param { val, ..param }.store(bytes);
        } else if (param.mnem, param.x) == (DMAQ, DMAQ_EQ_CMPLIQID_CTRL) {
            egress.set_reply_queue(Eq(param.yz), Iq(param.val))?;
        }
    }
    Ok(0)
}

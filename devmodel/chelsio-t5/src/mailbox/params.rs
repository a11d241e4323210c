//! The parameters that the driver reads and writes with `FW_PARAMS_CMD`.

use crate::abi::limits::*;
use crate::abi::mailbox::{EINVAL, Header, Param};
use crate::abi::{Eq, Iq};
use crate::capacity::Capacity;
use crate::rings::Egress;
use card::{Checked, Layout, parse};

const DEV: u8 = 1;
const PFVF: u8 = 2;
const DMAQ: u8 = 4;
const DEV_DIAG: u8 = 0x11;
const DMAQ_EQ_CMPLIQID_CTRL: u8 = 0x11;

/// An error is how the driver learns that a feature is absent.
fn value(param: Param, capacity: &Capacity) -> Option<u32> {
    match (param.mnem, param.x) {
        (DEV, DEV_DIAG) => sensor(param.yz >> 8),
        (DEV, x) => of_device(x, capacity),
        (PFVF, x) => bound(x, capacity),
        _ => None,
    }
}

/// A temperature that reaches the critical one makes the guest power off.
fn sensor(y: u32) -> Option<u32> {
    match y {
        0 => Some(50),   // TMP, in degrees Celsius
        1 => Some(1000), // VDD, in mV
        2 => Some(105),  // MAXTMPTHRESH
        _ => None,
    }
}

fn of_device(x: u8, capacity: &Capacity) -> Option<u32> {
    match x {
        0x00 => Some(CLOCK_KHZ),                     // CCLK
        0x01 => Some(1),                             // PORTVEC
        0x02 => Some(TIDS),                          // NTID
        0x03 => Some(16),                            // FLOWC_BUFFIFO_SZ
        0x0b => Some(FIRMWARE_VERSION),              // FWREV
        0x13 => Some(capacity.reads_per_qp),         // MAXORDIRD_QP
        0x14 => Some(capacity.ird_pool),             // MAXIRD_ADAPTER
        0x17 => capacity.memwrite_dsgl.then_some(1), // ULPTX_MEMWRITE_DSGL
        0x1c => capacity.fr_nsmr_tpte.then_some(1),  // RI_FR_NSMR_TPTE_WR
        0x24 => capacity.write_cmpl.then_some(1),    // RI_WRITE_CMPL_WR
        _ => None,
    }
}

/// The start or the end of a range. Each has a number of its own.
fn bound(x: u8, capacity: &Capacity) -> Option<u32> {
    let (start, range) = match x {
        0x03 | 0x04 => (0x03, CLIP),
        0x05 | 0x06 => (0x05, FILTERS),
        0x07 | 0x08 => (0x07, capacity.stids.clone()),
        0x09 | 0x0a => (0x09, 0..=0), // TDDP
        0x0d | 0x0e => (0x0d, capacity.stag_memory.clone()),
        0x1f | 0x10 => (0x1f, RQ_MEMORY),
        0x11 | 0x12 => (0x11, capacity.pbl_memory.clone()),
        0x13 | 0x14 => (0x13, L2T),
        0x15 | 0x16 => (0x15, capacity.queue_ids.clone()), // SQRQ
        0x17 | 0x18 => (0x17, capacity.queue_ids.clone()), // CQ
        0x19 | 0x1a => (0x19, capacity.srq_ids.clone()?),
        0x26 | 0x27 => (0x26, 0..=u32::MAX), // OCQ: its size wraps to 0
        0x29 | 0x2a => (0x29, INGRESS_QUEUES),
        0x2b | 0x2c => (0x2b, EGRESS_QUEUES),
        _ => return None,
    };
    Some(if x == start { *range.start() } else { *range.end() })
}

/// Reads or writes the parameters in `pairs`, and returns the command's errno.
pub fn exchange(
    header: Header,
    pairs: &mut [u8],
    capacity: &Capacity,
    egress: &mut Egress,
) -> Checked<u8> {
    for bytes in pairs.chunks_mut(Param::SIZE) {
        let param: Param = parse(bytes)?;
        if param.mnem == 0 {
            break;
        }
        if !header.write {
            let Some(val) = value(param, capacity) else { return Ok(EINVAL) };
            Param { val, ..param }.store(bytes);
        } else if (param.mnem, param.x) == (DMAQ, DMAQ_EQ_CMPLIQID_CTRL) {
            egress.set_reply_queue(Eq(param.yz), Iq(param.val))?;
        }
    }
    Ok(0)
}

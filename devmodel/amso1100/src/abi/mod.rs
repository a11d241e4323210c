//! The interface between the card and Linux's `iw_c2`. Fields have that driver's names.

pub mod events;
pub mod formats;
pub mod points;
pub mod verbs;
pub mod window;
pub mod work;

use card::{Field, be, layouts};

card::id! {
    /// A message queue, as doorbells and hints name it.
    pub struct Mq;
    pub struct CqId;
}

pub mod limits {
    pub const QPS: usize = 8192;
    pub const CQS: usize = 8192;
    pub const PDS: usize = 8192;
    pub const LISTENERS: usize = 4096;
    pub const REGIONS: usize = 1 << 16;
    pub const REGION_PAGES: usize = 1 << 17;
    pub const ALL_PAGES: usize = 1 << 22;
    pub const QUEUE_DEPTH: u32 = 4096;
    pub const CQ_DEPTH: u32 = 65534;
    /// The driver advertises 4, and can post 10 before it overruns its own stack.
    pub const SGES: std::ops::RangeInclusive<usize> = 4..=10;
    pub const READS: u32 = 128;
    pub const PRIVATE_DATA: usize = 200;
}

/// Declares constants, and `NAMES` with the name that scenarios and traces have for each.
macro_rules! codes {
    ($type:ty: $($constant:ident = $value:literal $name:literal,)*) => {
        $(pub const $constant: $type = $value;)*
        pub const NAMES: card::Names = &[$(($name, $value)),*];
    };
}

/// The result of a verb, a connect or a work request.
pub mod result {
    codes! { u8:
        OK = 0 "ok",
        INSUFFICIENT_RESOURCES = 1 "insufficient-resources",
        INVALID_MODIFIER = 2 "invalid-modifier",
        IN_USE = 4 "in-use",
        INVALID_RNIC = 5 "invalid-rnic",
        INVALID_CQ = 8 "invalid-cq",
        NOT_IMPLEMENTED = 10 "not-implemented",
        INVALID_QP = 17 "invalid-qp",
        INVALID_QP_STATE = 18 "invalid-qp-state",
        INVALID_STAG_INDEX = 27 "invalid-stag-index",
        INVALID_CQ_DEPTH = 34 "invalid-cq-depth",
        INVALID_PRIV_DATA_LENGTH = 35 "invalid-priv-data-length",
        INVALID_EP = 36 "invalid-ep",
        FLUSHED = 38 "flushed",
        INVALID_WQE = 39 "invalid-wqe",
        BASE_AND_BOUNDS_VIOLATION = 42 "base-and-bounds-violation",
        ACCESS_VIOLATION = 43 "access-violation",
        INVALID_PAGE_SIZE = 50 "invalid-page-size",
        INVALID_FBO = 53 "invalid-fbo",
        INVALID_LENGTH = 54 "invalid-length",
        PBL_TOO_BIG = 56 "pbl-too-big",
        TOTAL_LENGTH_TOO_BIG = 60 "total-length-too-big",
        ADDR_IN_USE = 62 "addr-in-use",
        NET_UNREACHABLE = 65 "net-unreachable",
        CONN_ABORTED = 66 "conn-aborted",
        CONN_RESET = 67 "conn-reset",
        NO_BUFS = 68 "no-bufs",
        CONN_TIMEDOUT = 69 "conn-timedout",
        CONN_REFUSED = 70 "conn-refused",
        STACK_ERROR = 76 "stack-error",
    }
}

pub mod qp_state {
    codes! { u32:
        IDLE = 0x01 "idle",
        CONNECTING = 0x02 "connecting",
        RTS = 0x04 "rts",
        CLOSING = 0x08 "closing",
        TERMINATE = 0x10 "terminate",
        ERROR = 0x20 "error",
        UNCHANGED = 0xffff_ffff "unchanged",
    }
}

const RESULT: Field = be(5, 1).names(result::NAMES);
const CONTEXT: Field = be(8, 8);

layouts! {
    /// How every message begins. In a request, `result` is garbage.
    pub struct Header[16] { id: u8 = be(4, 1), result: u8 = RESULT, context: u64 = CONTEXT }
    /// An index in a control block or a host word, or the hint count.
    pub struct Index[2] { value: u16 = be(0, 2) }
}

/// `context` is in the host's order. It is turned round on its way in and out of the card, so that
/// a trace shows the `wr_id` that the program gave.
pub fn turn_context(message: &mut [u8]) {
    if let Some(context) = CONTEXT.get(message) {
        CONTEXT.set(message, context.swap_bytes());
    }
}

//! Completion events and asynchronous events.

use super::control::STATE_NAMES;
use super::{CqId, bit, bits, word};
use card::{Names, layouts};

/// Where the card puts the sequence number from which on the IEQ gets a stream, in a QP's error buffer.
pub const Q2_FIRST_PARTIAL: u64 = 64;
/// Where the card puts the frame that is to blame, in a QP's error buffer (Q2).
/// The driver builds its Terminate at the buffer's start.
pub const Q2_FRAME: u64 = 72;
/// How much of that frame there is room for.
pub const Q2_FRAME_ROOM: usize = 184;

/// Declares the codes of asynchronous events, and their names.
macro_rules! codes {
    ($($constant:ident = $code:literal $name:literal,)*) => {
        /// What an asynchronous event tells of.
        pub mod code {
            $(pub const $constant: u16 = $code;)*
        }

        const CODE_NAMES: Names = &[$(($name, $code)),*];
    };
}

codes! {
    UNALLOCATED_STAG = 0x102 "amp-unallocated-stag",
    BAD_PD = 0x105 "amp-bad-pd",
    BAD_STAG_KEY = 0x106 "amp-bad-stag-key",
    BOUNDS = 0x108 "amp-bounds-violation",
    RIGHTS = 0x109 "amp-rights-violation",
    WRAP = 0x10a "amp-to-wrap",
    STILL_VALID = 0x10c "amp-fastreg-valid-stag",
    CANNOT_INVALIDATE = 0x112 "amp-invalidate-no-remote-access-rights",
    BIND_STILL_VALID = 0x114 "amp-mwbind-valid-stag",
    BIND_RIGHTS = 0x118 "amp-mwbind-invalid-rights",
    BIND_BOUNDS = 0x119 "amp-mwbind-invalid-bounds",
    BIND_PARENT = 0x11a "amp-mwbind-to-invalid-parent",
    BIND_WRONG_TYPE = 0x120 "amp-mwbind-wrong-type",
    DATAGRAM_TOO_LONG = 0x132 "uda-xmit-dgram-too-long",
    BAD_CLOSE = 0x201 "bad-close",
    CQ_ERROR = 0x203 "cq-operation-error",
    IRD_EXCEEDED = 0x207 "ib-rreq-and-q1-full",
    INVALID_REQUEST = 0x208 "ib-invalid-request",
    BAD_REQUEST = 0x20a "wqe-unexpected-opcode",
    REMOTE_ACCESS = 0x20d "ib-remote-access-error",
    REMOTE_OPERATION = 0x20e "ib-remote-op-error",
    MSN = 0x301 "ddp-invalid-msn-gap-in-msn",
    TOO_LONG = 0x303 "ddp-ube-ddp-message-too-long-for-available-buffer",
    DDP_VERSION = 0x304 "ddp-ube-invalid-ddp-version",
    MESSAGE_OFFSET = 0x305 "ddp-ube-invalid-mo",
    NO_RECEIVE = 0x306 "ddp-ube-invalid-msn-no-buffer-available",
    QUEUE_NUMBER = 0x307 "ddp-ube-invalid-qn",
    RDMAP_VERSION = 0x311 "rdmap-roe-invalid-rdmap-version",
    OPCODE = 0x312 "rdmap-roe-unexpected-opcode",
    RESPONSE_LENGTH = 0x316 "roce-rsp-length-error",
    INVALID_ARP_ENTRY = 0x401 "invalid-arp-entry",
    CLOSE_COMPLETE = 0x501 "llp-close-complete",
    CONNECTION_RESET = 0x502 "llp-connection-reset",
    FIN_RECEIVED = 0x503 "llp-fin-received",
    MARKER = 0x504 "llp-received-marker-and-length-fields-dont-match",
    CRC = 0x505 "llp-received-mpa-crc-error",
    TOO_SMALL = 0x507 "llp-segment-too-small",
    TERMINATE_RECEIVED = 0x509 "llp-terminate-received",
    TOO_MANY_RETRIES = 0x50a "llp-too-many-retries",
    DOUBT_REACHABILITY = 0x50c "llp-doubt-reachability",
    ESTABLISHED = 0x50e "llp-connection-established",
    TOO_MANY_RNRS = 0x50f "llp-too-many-rnrs",
    RESOURCE_EXHAUSTION = 0x520 "resource-exhaustion",
    RESET_SENT = 0x601 "reset-sent",
    TERMINATE_SENT = 0x602 "terminate-sent",
    RESET_NOT_SENT = 0x603 "reset-not-sent",
    QP_CATASTROPHIC = 0x700 "lce-qp-catastrophic",
    SUSPEND_COMPLETE = 0x900 "qp-suspend-complete",
}

/// What the card was working on. The driver ignores most errors that have no source.
pub mod source {
    pub const NONE: u8 = 0;
    pub const RQ: u8 = 1;
    pub const CQ: u8 = 2;
    pub const SQ: u8 = 5;
    /// The peer's Write or Read Response.
    pub const INBOUND: u8 = 9;
    /// The response to the peer's Read.
    pub const OUTBOUND: u8 = 13;
}

/// The states of TCP, as far as events tell of them.
pub mod tcp {
    pub const NONE: u8 = 0;
    pub const CLOSED: u8 = 1;
    pub const ESTABLISHED: u8 = 5;
    pub const CLOSE_WAIT: u8 = 6;
    pub const FIN_WAIT_1: u8 = 7;
    pub const CLOSING: u8 = 8;
    pub const LAST_ACK: u8 = 9;
    pub const FIN_WAIT_2: u8 = 10;
    pub const TIME_WAIT: u8 = 11;
}

layouts! {
    /// An entry of the AEQ. The driver copies both states, and decides by them.
    pub struct Aeqe[16] {
        code: u16 = bits(1, 45, 34).names(CODE_NAMES),
        /// The QP, or the CQ if that is the source.
        id: u32 = bits(1, 17, 0),
        source: u8 = bits(1, 53, 50),
        index: u32 = bits(1, 32, 18),
        state: u8 = bits(1, 56, 54).names(STATE_NAMES),
        tcp_state: u8 = bits(1, 60, 57),
        q2_written: bool = bit(1, 61),
        cookie: u64 = word(0),
    }

    /// A CQ has something for its consumer. The CEQ gets that CQ's cookie.
    pub struct Notification[8] { cq: CqId = bits(0, 15, 0) }
}

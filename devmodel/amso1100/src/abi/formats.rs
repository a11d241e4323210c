//! What the card makes of every bit of `iw_c2`'s requests.
//!
//! The driver builds most of them on its stack without clearing that, so no bit can be held to 0.

use super::verbs::{Open, QpCreate};
use card::{Format, be, fields};

const NOT_CLEARED: Option<&str> = Some("`iw_c2` does not clear what it does not use");

pub static FORMATS: &[Format] = &[
    Format::new("rnic-open", &[])
        .required(&[(Open::port_num, 0)])
        .ignored(&[(&[Open::flags], "No QP is privileged, whatever the driver asks for")])
        .others(NOT_CLEARED),
    Format::new("qp-create", &[])
        .required(&[
            (QpCreate::flags.bit(0).named("rdma_read"), 1),
            (QpCreate::flags.bit(1).named("rdma_write"), 1),
            (QpCreate::flags.bit(5).named("rdma_read_response"), 1),
        ])
        .ignored(&[
            (fields![zero_stag = QpCreate::flags.bit(3)], "The driver asks for it on users' QPs too"),
            (fields![mw_bind = QpCreate::flags.bit(2), srq_handle = be(60, 4), srq_limit = be(64, 4)], "The driver has no windows and no shared queues"),
        ])
        .others(NOT_CLEARED),
    Format::new("qp-modify", &[])
        .ignored(&[(
            fields![stream_msg = be(16, 8), stream_msg_length = be(24, 4), sq_depth = be(48, 4), rq_depth = be(52, 4), llp_ep_handle = be(56, 4)],
            "The card makes the MPA frames itself, and the driver resizes no QP",
        )])
        .others(NOT_CLEARED),
    Format::new("nsmr-register", &[])
        .required(&[(be(28, 2).bit(1).named("va_based"), 1)])
        .ignored(&[(fields![remote = be(28, 2).bit(0), local_read = be(28, 2).bit(3)], "The driver asks for both on every region")])
        .others(NOT_CLEARED),
    Format::new("rnic-setconfig", &[])
        .ignored(&[(fields![gateway = be(32, 4)], "The simulated network has no router")])
        .others(NOT_CLEARED),
    Format::new(
        "init term rnic-query rnic-close cq-create cq-destroy qp-destroy qp-connect nsmr-pbl stag-dealloc \
         ep-listen-create ep-listen-destroy cr-accept cr-reject send send-inv send-se send-se-inv rdma-write rdma-read recv",
        &[],
    )
    .others(NOT_CLEARED),
];

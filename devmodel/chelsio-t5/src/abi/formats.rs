//! What the card makes of every bit of the drivers' commands.

use super::{cpl, ri, sge};
use card::{Field, Format, Layout, be, fields};

type Ignored = (&'static [Field], &'static str);

/// The header of a work request. Without `compl` it has no use for its cookie.
const HEADER: &[Field] = sge::WrHeader::FIELDS;
const CPL: &[Field] = cpl::Request::FIELDS;

const ONE_PORT: &str = "The card has one port, with one address";
const SAME_TCP: &str = "All cards have the same TCP, with the scenario's timers";
const NOT_CLEARED: &str = "`cxgb4` does not clear it";
const UPDATE: Ignored =
    (fields![equeq = be(4, 4).bit(30)], "A ring's status is written whenever it is drained");

pub const ASK: Field = be(0, 8).bits(22, 2).named("conn_policy");
pub const SYN_TO_QUEUE: Field = be(0, 8).bit(0).named("syn_rss_enable");
pub const MEMORY_COMMAND: Field = be(16, 1).named("cmd");
pub const IETF: Field = be(20, 1).bit(3).named("ietf");
pub const TAKES_READS: Field = be(21, 1).bit(0).named("rdma_read_enable");
pub const TAKES_WRITES: Field = be(21, 1).bit(1).named("rdma_write_enable");
pub const HAS_QUEUE: Field = be(0, 4).bit(10).named("rss_queue_valid");
pub const NOTIFIES_QUEUE: Field = be(16, 4).bit(15).named("iqandst");

/// A request of this length on a control or offload ring.
const fn request(commands: &'static str, size: usize, used: &'static [&'static [Field]]) -> Format {
    Format::new(commands, used).size(Some((size, 16))).ignored(&[UPDATE])
}

/// Those of the commands.
pub static FORMATS: &[Format] = &[
    request("l2t-write-req", 32, &[HEADER, CPL, cpl::L2tWriteReq::FIELDS])
        .ignored(&[UPDATE, (fields![port = be(20, 2).bits(8, 4)], ONE_PORT)]),
    request("pass-open-req", 48, &[HEADER, CPL, cpl::PassOpenReq::FIELDS])
        .required(&[(ASK.moved(40), 1), (SYN_TO_QUEUE.moved(40), 1)]),
    request("pass-open-req6", 72, &[HEADER, CPL, cpl::PassOpenReq6::FIELDS])
        .required(&[(ASK.moved(64), 1), (SYN_TO_QUEUE.moved(64), 1)]),
    request("close-listsrv-req", 24, &[HEADER, CPL, cpl::CloseListsrvReq::FIELDS, cpl::ListenerFamily::FIELDS])
        .ignored(&[UPDATE, (fields![rsvd = be(22, 2)], NOT_CLEARED)]),
    request("act-open-req", 56, &[HEADER, CPL, cpl::ActOpenReq::FIELDS])
        .ignored(&[UPDATE, (fields![params = be(48, 8)], "The card has no filters")]),
    request("act-open-req6", 80, &[HEADER, CPL, cpl::ActOpenReq6::FIELDS])
        .ignored(&[UPDATE, (fields![params = be(72, 8)], "The card has no filters")]),
    request("pass-accept-rpl", 40, &[HEADER, CPL, cpl::PassAcceptRpl::FIELDS]),
    request("rx-data-ack", 24, &[HEADER, CPL])
        .ignored(&[UPDATE, (fields![credit_dack = be(20, 4)], "The window never closes on a start-up frame")]),
    request("close-con-req", 24, &[HEADER, CPL]),
    request("abort-req abort-rpl", 32, &[HEADER, CPL, cpl::AbortReq::FIELDS]),
    request("get-tcb", 24, &[HEADER, CPL])
        .ignored(&[UPDATE, (fields![queueno = be(20, 2).bits(0, 10)], "The connection's own queue gets the reply")]),
    request("tid-release", 24, &[HEADER, CPL]).ignored(&[UPDATE, (fields![rsvd = be(20, 4)], NOT_CLEARED)]),
    Format::new("flowc", &[HEADER]).others(Some(
        "They are its parameters. The queue, the sequence numbers, the MSS and the scale are checked, and the rest only serve a scheduler",
    )),
    Format::new("ofld-tx-data", &[HEADER, sge::OfldTxData::FIELDS])
        .required(&[(be(12, 4).bits(6, 8).named("ulpmode"), 0)])
        .others(Some("They are its data, and requests to send those at once, which the card always does")),
    Format::new("ulptx", &[HEADER, ri::MemWrite::FIELDS, ri::MemWriteRest::FIELDS])
        .required(&[(MEMORY_COMMAND, 3)])
        .others(Some("They are its data, and requests for order, which the card always keeps")),
    Format::new("ri-res", &[HEADER]).others(Some("They are its resources")),
    request("ri-init", 128, &[HEADER, ri::Init::FIELDS, ri::InitRest::FIELDS])
        .when(&[(ri::Init::r#type, ri::TYPE_INIT as u64)])
        .required(&[(IETF, 1), (TAKES_READS, 1), (TAKES_WRITES, 1)])
        .ignored(&[
            UPDATE,
            (fields![bind_enable = be(21, 1).bit(2)], "The driver has no memory windows"),
            (fields![fast_register_enable = be(21, 1).bit(3)], "It goes with `stag0`"),
            (fields![nrqe = be(22, 2), hwrqaddr = be(68, 4)], "The card counts receives by their doorbells, and keeps them itself"),
            (
                fields![rtr_header = be(80, 8), rtr_sink = be(96, 8), rtr_offset = be(104, 8), rtr_source = be(112, 8), rtr_end = be(120, 8)],
                "The card makes the ready-to-receive message from `p2ptype`",
            ),
        ]),
    request("ri-init", 128, &[HEADER]).when(&[(ri::Init::r#type, ri::TYPE_FINI as u64)]),
    request("ri-init", 128, &[HEADER, ri::Terminate::FIELDS])
        .when(&[(ri::Init::r#type, ri::TYPE_TERMINATE as u64)])
        .ignored(&[UPDATE, (fields![immdlen = be(20, 4)], "The card quotes the segment that is to blame itself")]),
    Format::new("ri-send ri-rdma-write ri-rdma-read ri-recv ri-fr-nsmr ri-fr-nsmr-tpte ri-rdma-write-cmpl ri-inv-lstag", &[])
        .others(Some("A program may own the ring, and leave old bytes in what a request does not use")),
    Format::new("eth-tx-pkt eth-tx-eo ptp-tx-pkt", &[]).others(Some("The frame's own headers say the same")),
    Format::new("iq eq-eth eq-ctrl eq-ofld", &[])
        .others(Some("They tune how rings are fetched and interrupts are throttled, and the card does both at once")),
    Format::new("vi vi-mac vi-rxmode vi-enable vi-stats rss-ind-tbl rss-glb-config rss-vi-config clip", &[])
        .others(Some("The port has one interface, whose first queue gets every frame that is no connection's")),
    Format::new("port sched ptp", &[]).others(Some("The link has one speed, and no scheduler or clock")),
    Format::new("ldst reset hello bye initialize caps-config params pfvf devlog", &[])
        .others(Some("The card has one function, and a configuration that is fixed")),
];

const OPENS: &str = "act-open-req act-open-req6 pass-accept-rpl";

/// Those of the structures within commands, which the constants below name.
pub static PARTS: &[Format] = &[OPT0, OPT2, ENTRY, RING, CQ];

pub const OPT0: Format = Format::new(OPENS, &[cpl::Opt0::FIELDS, cpl::UpperLayer::FIELDS])
    .part(Some("`opt0`"))
    .ignored(&[
        (fields![smac_sel = be(0, 8).bits(28, 8)], ONE_PORT),
        (
            fields![
                no_cong = be(0, 8).bit(4),
                delack = be(0, 8).bit(5),
                keep_alive = be(0, 8).bit(54)
            ],
            SAME_TCP,
        ),
    ]);

pub const OPT2: Format = Format::new(OPENS, &[cpl::Opt2::FIELDS])
    .part(Some("`opt2`"))
    .required(&[(HAS_QUEUE, 1)])
    .ignored(&[
        (
            fields![
                cong_cntrl = be(0, 4).bits(14, 2),
                ecn = be(0, 4).bit(27),
                tstamps_en = be(0, 4).bit(29),
                sack_en = be(0, 4).bit(30),
                opt_2_valid = be(0, 4).bit(31)
            ],
            SAME_TCP,
        ),
        (
            fields![t5_iss = be(0, 4).bit(18)],
            "The card always takes the driver's first sequence number",
        ),
    ]);

pub const ENTRY: Format = Format::new("ulptx", &[ri::Tpte::FIELDS])
    .part(Some("a translation entry"))
    .ignored(&[(fields![mwbinden = be(4, 4).bit(25)], "The driver has no memory windows")]);

pub const RING: Format =
    Format::new("ri-res", &[ri::Res::FIELDS]).part(Some("a ring of requests")).ignored(&[
        (
            fields![iqid = be(16, 4).bits(0, 16), hwsrqsize = be(40, 4)],
            "`ri-init` names the CQs, and the ring's size is enough",
        ),
        (fields![fetch_sizes = be(20, 2).bits(4, 6)], "A request is fetched whole"),
    ]);

pub const CQ: Format = Format::new("ri-res", &[ri::Res::FIELDS])
    .part(Some("a CQ"))
    .required(&[(NOTIFIES_QUEUE, 1)])
    .ignored(&[(
        fields![
            iqanud = be(16, 4).bits(12, 2),
            iqdroprss = be(20, 2).bit(15),
            iqpciech = be(20, 2).bits(12, 2),
            iqo = be(20, 2).bit(3)
        ],
        "Every CQ is written and notifies in the same way",
    )]);

//! What the card makes of every bit of `irdma`'s commands, in either generation.

use super::control::{self, Flush, Qp, QpContext, Region, state};
use super::{bit, bits, second, word};
use card::{Field, Format, Layout, fields};

type Ignored = (&'static [Field], &'static str);

/// The opcode, and the bit that makes a command valid. The doorbell says which are.
const HEADER: &[Field] = fields![opcode = bits(3, 37, 32), valid = bit(3, 63)];

pub const ORD_VALID: Field = bit(3, 42).named("ord_valid");
pub const TCP_VALID: Field = bit(3, 43).named("tcp_valid");
pub const CQS_VALID: Field = bit(3, 47).named("cqs_valid");
pub const ARP_VALID: Field = bit(3, 59).named("arp_valid");
pub const RESIZE: Field = bit(3, 43).named("resize");

const HINTS: &str = "Hints for PCIe and the CPU's caches change no byte";
const ONE_FUNCTION: &str = "The card has one function and one VSI";
const NO_SCHEDULER: &str = "Nothing is scheduled";
const AT_CREATION: &str = "The card keeps what it was told at the creation";
const UNUSED_IN_REQUEST: &str =
    "A program may own the ring, and leave old bytes in what a request does not use";

const TPH: Ignored = (fields![tph = bit(3, 60), tph_value = bits(7, 7, 0)], HINTS);
const VSI: Ignored = (fields![vsi = bits(7, 17, 8)], ONE_FUNCTION);
const FLAT: Ignored = (fields![list = bits(3, 45, 44)], "A ring's page list is always flat");
const OWN_ADDRESS: Ignored =
    (fields![mac_valid = bit(3, 51)], "Connections use the address of the newest steering entry");
const STEERING: Ignored =
    (fields![remove_hash_entry = bit(3, 55)], "A connection's steering ends with the connection");

/// Those of the commands.
pub static FORMATS: &[Format] = &[
    Format::new("create-qp", &[HEADER, Qp::FIELDS])
        .required(&[(CQS_VALID, 1)])
        .ignored(&[OWN_ADDRESS]),
    Format::new("modify-qp", &[HEADER, Qp::FIELDS, &[ORD_VALID, TCP_VALID, CQS_VALID, ARP_VALID]])
        .ignored(&[
            OWN_ADDRESS,
            STEERING,
            (
                fields![terminate_length = bits(1, 51, 48)],
                "It is too narrow. A Terminate's flags say its length",
            ),
        ]),
    Format::new("modify-qp", &[])
        .when(&[(Qp::state, state::RTS as u64), (Qp::r#type, control::TYPE_IWARP as u64)])
        .required(&[(ORD_VALID, 1), (TCP_VALID, 1), (CQS_VALID, 1), (ARP_VALID, 1)])
        .others(Some("They are as for any move")),
    Format::new("destroy-qp", &[HEADER, &[Qp::qp]]).ignored(&[
        (&[Qp::r#type, Qp::context, Qp::shadow], AT_CREATION),
        STEERING,
        (fields![ignore_windows = bit(3, 54)], "A QP's windows are unbound with it"),
    ]),
    Format::new("flush-wqes", &[HEADER, Flush::FIELDS]),
    Format::new("suspend-qp resume-qp", &[HEADER, control::Suspend::FIELDS])
        .ignored(&[(fields![queue_set = bits(2, 31, 0)], NO_SCHEDULER)]),
    Format::new("create-cq", &[HEADER, control::Cq::FIELDS, second::Cq::FIELDS])
        .ignored(&[TPH, VSI, FLAT]),
    Format::new("modify-cq", &[HEADER, control::Cq::FIELDS, second::Cq::FIELDS])
        .required(&[(RESIZE, 1)])
        .ignored(&[TPH, VSI, FLAT]),
    Format::new("destroy-cq", &[HEADER, &[second::Cq::cq]]).others(Some(AT_CREATION)),
    Format::new("alloc-stag reg-mr", &[HEADER, Region::FIELDS, second::Region::FIELDS]).ignored(&[
        (fields![remote_access = bit(3, 53)], "The rights say the same"),
        (fields![function = bits(5, 5, 0), has_function = bits(3, 61, 60)], ONE_FUNCTION),
    ]),
    Format::new("dealloc-stag", &[HEADER, &[Region::stag, second::Region::pd, Region::is_region]]),
    Format::new(
        "manage-quad-hash-table-entry",
        &[HEADER, control::Qhash::FIELDS, control::QhashMac::FIELDS],
    )
    .ignored(&[
        (
            fields![vlan = bits(2, 43, 32), has_vlan = bit(3, 59)],
            "The driver compares the VLAN of each frame that it gets",
        ),
        (fields![queue_set = bits(2, 9, 0)], NO_SCHEDULER),
    ]),
    Format::new("manage-apbvt", &[HEADER]).ignored(&[(
        control::Apbvt::FIELDS,
        "The steering entries say all that the port table does",
    )]),
    Format::new("manage-arp", &[HEADER, control::Arp::FIELDS]).ignored(&[(
        fields![reachable_for = bits(1, 31, 0), permanent = bit(3, 43)],
        "Entries do not age",
    )]),
    Format::new("manage-loc-mac-table", &[HEADER, control::LocalMac::FIELDS]).ignored(&[(
        fields![index = bits(3, 5, 0), ignore_users = bit(3, 61)],
        "The table has one entry",
    )]),
    Format::new("create-ceq create-aeq", &[HEADER, control::EventQueue::FIELDS]).ignored(&[
        TPH,
        VSI,
        FLAT,
        (fields![no_expiry = bit(3, 46)], "Interrupts are not throttled"),
    ]),
    Format::new("destroy-ceq destroy-aeq", &[HEADER, &[control::EventQueue::ceq]])
        .others(Some(AT_CREATION)),
    Format::new(
        "query-fpm-val commit-fpm-val query-rdma-features",
        &[HEADER, control::Fpm::FIELDS, control::BufferSize::FIELDS],
    )
    .ignored(&[(fields![function = bits(2, 7, 0)], ONE_FUNCTION)]),
    Format::new("update-pe-sds", &[HEADER, control::UpdateSds::FIELDS, control::Segment::FIELDS])
        .others(Some(
            "They are the second and third segment, and say which function and how many pages",
        )),
    Format::new("shmc-pages-allocated allocate-loc-mac-table-entry nop", &[HEADER])
        .ignored(&[(fields![function = bits(2, 5, 0)], ONE_FUNCTION)]),
    Format::new("create-addr-handle destroy-addr-handle", &[HEADER, second::Handle::FIELDS])
        .ignored(&[(
            fields![hop_limit = bits(2, 39, 32), flow_label = bits(2, 19, 0)],
            "The simulated network has no router",
        )]),
    Format::new(
        "create-mcast-grp modify-mcast-grp destroy-mcast-grp",
        &[HEADER, second::Group::FIELDS],
    )
    .ignored(&[
        (
            fields![mac = bits(0, 47, 0), vlan = bits(2, 43, 32), has_vlan = bit(3, 59)],
            "A group goes by its IP address alone",
        ),
        (fields![function = bits(1, 5, 0)], ONE_FUNCTION),
        (fields![queue_set = bits(2, 9, 0)], NO_SCHEDULER),
    ]),
    Format::new("work-sched-node", &[HEADER, &[second::SchedulerNode::node]])
        .others(Some(NO_SCHEDULER)),
    Format::new("gather-stats", &[HEADER, control::Fpm::FIELDS]).ignored(&[(
        fields![
            instance = bits(3, 6, 0),
            has_instance = bit(3, 61),
            function = bits(5, 5, 0),
            has_function = bit(3, 60)
        ],
        "The card has one set of counters",
    )]),
    Format::new("rdma-send rdma-write rdma-read fast-register bind-mw local-invalidate", &[])
        .others(Some(UNUSED_IN_REQUEST)),
    Format::new("ilq-send ieq-send", &[]).others(Some("The segment's own headers say the same")),
];

pub const DDP_VERSION: Field = bits(0, 1, 0).named("ddp_version");
pub const RDMAP_VERSION: Field = bits(0, 63, 62).named("rdmap_version");
pub const TAKES_WRITES: Field = bit(20, 20).named("takes_writes");
pub const TAKES_READS: Field = bit(20, 21).named("takes_reads");
pub const IS_IWARP: Field = bit(20, 28).named("is_iwarp");

/// That of a QP's context at the move to RTS, on iWARP.
pub static CONTEXT: &[Format; 1] = &[Format::new("modify-qp", &[QpContext::FIELDS])
    .part(Some("the QP's context"))
    .required(&[
        (DDP_VERSION, 1),
        (RDMAP_VERSION, 1),
        (TAKES_WRITES, 1),
        (TAKES_READS, 1),
        (IS_IWARP, 1),
    ])
    .ignored(&[
        (
            fields![
                tcp_options = bits(0, 18, 12),
                no_nagle = bit(0, 4),
                dctcp = bit(0, 25),
                timely = bit(20, 27),
                no_stretch_acks = bit(3, 23),
                option_handling = bits(7, 23, 20),
                round_trip = word(13),
                congestion = word(14),
                window_update = word(15),
                largest_window = bits(16, 31, 0),
                retransmissions = bits(16, 63, 48),
            ],
            "All cards have the same TCP, with the scenario's timers",
        ),
        (
            fields![ttl = bits(3, 7, 0), flow_label = bits(7, 19, 0)],
            "The simulated network has no router",
        ),
        (fields![mac_index = bits(3, 21, 16), mac = bits(19, 63, 16)], OWN_ADDRESS.1),
        (
            fields![
                aligns_headers = bit(20, 30),
                receive_marker = bits(20, 40, 32),
                send_marker = bits(20, 56, 48),
                last_byte = bits(19, 7, 0)
            ],
            "Markers count from the first FPDU, which the card finds itself",
        ),
        (fields![scattered_reads = bit(0, 2)], "Generation 2 always takes them"),
        (fields![failed_receive = bits(16, 45, 32)], "The card remembers which receive has failed"),
        (fields![tph = bits(0, 31, 28), tph_values = bits(22, 15, 0)], HINTS),
        (
            fields![counters = bits(18, 6, 0), has_counters = bit(20, 26)],
            "The card has one set of counters",
        ),
        (fields![queue_set = bits(22, 25, 16)], NO_SCHEDULER),
    ])];

/// That of a QP's context at each move, on RoCEv2.
pub static ROCE_CONTEXT: &[Format; 1] = &[Format::new(
    "modify-qp",
    &[
        second::RoceContext::FIELDS,
        &[
            QpContext::ipv4,
            QpContext::has_vlan,
            QpContext::receive_size,
            QpContext::sq,
            QpContext::rq,
            QpContext::rq_size,
            QpContext::sq_size,
            QpContext::tos,
            QpContext::local_port,
            QpContext::remote_low,
            QpContext::remote_high,
            QpContext::vlan,
            QpContext::arp_index,
            QpContext::pd,
            QpContext::pd_high,
            QpContext::send_cq,
            QpContext::receive_cq,
            QpContext::ord,
            QpContext::ird_class,
            QpContext::may_bind,
            QpContext::may_register,
            QpContext::privileged,
            QpContext::cookie,
            QpContext::local_low,
            QpContext::local_high,
        ],
    ],
)
.part(Some("the QP's context on RoCEv2"))
.required(&[(TAKES_WRITES, 1), (TAKES_READS, 1), (QpContext::remote_port, 4791)])
.ignored(&[
    (
        fields![
            dctcp = bit(0, 25),
            dcqcn = bit(20, 22),
            timely = bit(20, 27),
            firmware_congestion = bit(20, 28),
            window = bits(14, 55, 32)
        ],
        "There is no congestion control",
    ),
    (fields![pkey = bits(7, 47, 32)], "There is one partition"),
    (fields![is_qp_1 = bit(0, 6)], "Its number says so"),
    (fields![credits = bits(7, 24, 20), limit = bits(10, 55, 32)], "No credits are counted"),
    (
        fields![highest_psn = bits(12, 23, 0), unanswered_psn = bits(12, 55, 32)],
        "They start as the first PSN",
    ),
    (
        fields![least_timeout = bits(16, 63, 57)],
        "Its unit is unknown, so the scenario's timer counts",
    ),
    (
        fields![ttl = bits(3, 7, 0), flow_label = bits(7, 19, 0)],
        "The simulated network has no router",
    ),
    (fields![failed_receive = bits(16, 45, 32)], "The card remembers which receive has failed"),
    (fields![tph = bits(0, 31, 28), tph_values = bits(22, 15, 0)], HINTS),
    (
        fields![counters = bits(18, 6, 0), has_counters = bit(20, 26)],
        "The card has one set of counters",
    ),
    (fields![queue_set = bits(22, 25, 16)], NO_SCHEDULER),
])];

//! The defects of stock drivers that `docs/defects.md` describes.
//!
//! A symptom is one of them only if its own task's frames are, and what has brought it about is too.

use super::finding::Sighting;
use super::mishaps::Family::{self, Allocation, Death, Refusal, Removal, Reset};
use super::signature::Class::{
    self, BadAccess, Leak, Left, LongWait, Oops, Stuck, Timer, Violation, Warning,
};
use super::signature::Signature;
use super::trigger::Role::{self, Active, Passive};
use super::trigger::Step::{self, Established, Reply, Request, Syn, Transfer};
use super::trigger::{End, Fate};
use sim::NodeSpec;
use sim::faults::Action;
use std::ops::RangeInclusive;

/// A symptom's class, the modules' innermost functions in its stack, and a part of its title.
/// A debug kernel inlines less, and may need one of its own.
struct Sign(&'static [Class], &'static [&'static str], &'static str);

pub struct Known {
    /// The bundled scenario that shows it.
    pub scenario: &'static str,
    /// The RDMA driver that it needs, unless any will do.
    driver: Option<&'static str>,
    takes: fn(&Circumstances) -> bool,
    /// It is told by any of these.
    signs: &'static [Sign],
    /// These follow from it.
    along: &'static [Sign],
}

/// A run, as one node has seen it.
struct Circumstances<'a> {
    sighting: &'a Sighting,
    node: usize,
}

impl Sign {
    fn fits(&self, signature: &Signature) -> bool {
        let Sign(classes, functions, words) = self;
        let innermost = signature.functions.iter().take(functions.len());
        classes.contains(&signature.class)
            && innermost.eq(*functions)
            && signature.title.contains(words)
    }
}

impl Circumstances<'_> {
    fn has(&self, families: &[Family]) -> bool {
        families.iter().any(|family| self.sighting.trigger.causes.contains(family))
    }

    fn has_lost_card(&self) -> bool {
        self.has(&[Death, Removal, Reset])
    }

    fn fates(&self) -> impl Iterator<Item = &Fate> {
        self.sighting.trigger.fates.iter().filter(|fate| fate.node == self.node)
    }

    /// Whether a connection has got no further than one of these `steps`.
    fn stopped(&self, role: Role, steps: RangeInclusive<Step>) -> bool {
        self.fates().any(|fate| fate.role == role && steps.contains(&fate.step))
    }

    fn was_reset(&self, role: Role, steps: RangeInclusive<Step>) -> bool {
        let mut fates = self.fates();
        fates.any(|fate| (fate.role, fate.end) == (role, End::Reset) && steps.contains(&fate.step))
    }

    /// Whether one of the added faults was at one of these points.
    fn struck_at(&self, points: &[&str]) -> bool {
        self.sighting.trial.faults().any(|fault| points.contains(&&fault.on[..]))
    }

    /// The card may have been lost before it had sent the SYN, and then there is no connection.
    fn was_connecting(&self) -> bool {
        self.stopped(Active, Syn..=Established) || self.fates().next().is_none()
    }

    /// A card that has left the bus answers no abort that comes later either.
    fn was_aborting(&self) -> bool {
        let has_vanished = self.sighting.trial.faults().any(|fault| fault.action == Action::Vanish);
        self.struck_at(&["command.abort-req", "event.abort-rpl-rss", "event.abort-req-rss"])
            || self
                .fates()
                .any(|fate| fate.end == End::Reset || has_vanished && fate.step > Established)
    }
}

const CXGB4: Option<&str> = Some("iw_cxgb4");
const IRDMA: Option<&str> = Some("irdma");
const SIW: Option<&str> = Some("siw");
/// What the use of freed memory comes to depends on what has become of that.
const FREED: &[Class] = &[Oops, BadAccess];
const FREED_OR_WARNING: &[Class] = &[Oops, BadAccess, Warning];

#[rustfmt::skip]
const ALL: &[Known] = &[
    Known {
        scenario: "defect-fatal-with-half-open", driver: CXGB4,
        takes: |run| run.has_lost_card() && run.stopped(Passive, Syn..=Established),
        signs: &[Sign(&[Stuck], &["c4iw_dealloc"], "")],
        along: &[],
    },
    Known {
        scenario: "defect-fatal-while-aborting", driver: CXGB4,
        takes: |run| run.has_lost_card() && run.was_aborting(),
        signs: &[Sign(&[Stuck], &["c4iw_destroy_qp"], ""), Sign(&[Stuck], &["c4iw_dealloc"], "")],
        along: &[],
    },
    Known {
        scenario: "defect-fatal-while-connecting", driver: CXGB4,
        takes: |run| run.has_lost_card() && run.was_connecting(),
        signs: &[Sign(&[Stuck], &["c4iw_destroy_qp"], "")],
        along: &[],
    },
    // A kernel user gives up its id before its QP.
    Known {
        scenario: "defect-fatal-while-connecting", driver: CXGB4,
        takes: |run| run.has_lost_card() && run.stopped(Active, Syn..=Established),
        signs: &[Sign(&[Stuck], &["destroy_cm_id", "iw_destroy_cm_id", "_destroy_id", "nvme_rdma_alloc_queue"], "")],
        along: &[],
    },
    Known {
        scenario: "defect-reply-unacknowledged", driver: CXGB4,
        takes: |run| !run.has_lost_card() && run.was_reset(Passive, Reply..=Reply),
        signs: &[Sign(&[Stuck], &["c4iw_destroy_qp"], "")],
        along: &[],
    },
    Known {
        scenario: "defect-fatal-at-unload", driver: CXGB4,
        takes: |run| run.has_lost_card(),
        signs: &[Sign(FREED_OR_WARNING, &["t4_wr_mbox_meat_timeout"], ""), Sign(FREED_OR_WARNING, &["t4_fatal_err"], "")],
        along: &[],
    },
    Known {
        scenario: "defect-message-at-unload", driver: CXGB4,
        takes: |run| run.sighting.trigger.is_ordinary,
        signs: &[Sign(&[Oops], &["c4iw_uld_rx_handler", "uldrx_handler"], "NULL pointer")],
        along: &[],
    },
    Known {
        scenario: "defect-fatal-lock-order", driver: CXGB4,
        takes: |run| run.has(&[Death]),
        signs: &[Sign(&[Warning], &["__ib_unregister_device"], "circular locking dependency")],
        along: &[],
    },
    Known {
        scenario: "defect-cm-id-after-free", driver: CXGB4,
        takes: |_| true,
        signs: &[Sign(FREED, &["c4iw_fill_res_cm_id_entry"], "")],
        along: &[Sign(&[Stuck], &["rdma_restrack_del"], "")],
    },
    Known {
        scenario: "defect-timer-after-reset", driver: CXGB4,
        takes: |run| run.was_reset(Passive, Request..=Request),
        signs: &[Sign(&[Timer], &[], "")],
        along: &[],
    },
    Known {
        scenario: "defect-leak-srq-table", driver: CXGB4,
        takes: |_| true,
        signs: &[Sign(&[Leak], &["c4iw_id_table_alloc", "c4iw_init_resource"], "")],
        along: &[],
    },
    Known {
        scenario: "defect-leak-listener", driver: CXGB4,
        takes: |run| run.stopped(Passive, Established..=Request),
        signs: &[Sign(&[Leak], &["alloc_ep", "c4iw_create_listen"], "")],
        along: &[Sign(&[Leak], &["c4iw_alloc_wr_wait", "alloc_ep"], "")],
    },
    Known {
        scenario: "defect-leak-request", driver: CXGB4,
        takes: |run| run.was_reset(Active, Established..=Request),
        signs: &[Sign(&[Leak], &["c4iw_uld_rx_handler"], "")],
        along: &[],
    },
    Known {
        scenario: "defect-listener-after-free", driver: CXGB4,
        takes: |run| run.has(&[Allocation]),
        signs: &[Sign(&[Warning], &["c4iw_dealloc"], "device.c"), Sign(FREED, &["pass_accept_req"], "")],
        along: &[],
    },
    Known {
        scenario: "defect-nvme-drain", driver: CXGB4,
        takes: |run| run.sighting.trigger.is_ordinary,
        signs: &[Sign(&[Warning], &["__ib_drain_sq"], "")],
        along: &[Sign(&[Warning], &["__ib_drain_rq"], "")],
    },
    Known {
        scenario: "defect-nvme-fatal-at-unload", driver: CXGB4,
        takes: |run| run.has(&[Death]),
        signs: &[Sign(FREED, &["c4iw_dealloc"], "")],
        along: &[Sign(&[Stuck], &["cxgb4_unregister_uld"], "")],
    },
    Known {
        scenario: "defect-pci-reset-unload", driver: CXGB4,
        takes: |run| run.has(&[Reset]),
        signs: &[Sign(&[Warning], &[], "remove_proc_entry in "), Sign(&[Leak], &[], "adap_init0")],
        along: &[
            Sign(&[Leak], &[], "t4_uld_mem_alloc"), Sign(&[Leak], &[], "cxgb4_uld_alloc_resources"),
            Sign(&[Leak], &["alloc_ring", "t4_sge_alloc_rxq"], ""), Sign(&[Leak], &["alloc_ring", "t4_sge_alloc_ofld_txq"], ""),
        ],
    },
    Known {
        scenario: "teardown-syn-filtered-x722", driver: IRDMA,
        takes: |run| run.was_connecting() || run.stopped(Active, Request..=Request),
        signs: &[Sign(&[LongWait], &["irdma_destroy_qp"], ""), Sign(&[LongWait], &["destroy_cm_id"], "")],
        along: &[],
    },
    Known {
        scenario: "defect-irdma-refused-rts", driver: IRDMA,
        takes: |run| run.has(&[Refusal]) && run.stopped(Active, Reply..=Reply),
        signs: &[Sign(&[Stuck], &["irdma_destroy_qp"], "")],
        along: &[],
    },
    Known {
        scenario: "defect-irdma-reset-leak", driver: IRDMA,
        // A refusal can ask for a reset.
        takes: |run| run.has_lost_card() || run.has(&[Refusal]),
        signs: &[Sign(&[Warning], &["uverbs_destroy_ufile_hw"], ""), Sign(&[Warning], &["rdma_restrack_clean"], "")],
        along: &[],
    },
    Known {
        scenario: "defect-irdma-reset-oops", driver: IRDMA,
        takes: |run| run.has_lost_card(),
        signs: &[Sign(FREED, &["_ib_modify_qp"], ""), Sign(FREED, &["irdma_qp_rem_ref"], "")],
        along: &[Sign(&[Warning], &["ucma_close"], "")],
    },
    Known {
        scenario: "defect-irdma-reset-oops-connecting", driver: IRDMA,
        takes: |run| run.has_lost_card(),
        signs: &[Sign(FREED, &["irdma_send_reset"], ""), Sign(FREED, &["irdma_cm_disconn_true"], "")],
        along: &[Sign(&[Warning], &["ucma_close"], "")],
    },
    Known {
        scenario: "defect-irdma-closed-twice", driver: IRDMA,
        takes: |run| run.has(&[Removal]),
        signs: &[Sign(&[Warning], &["i40iw_close"], "i40iw_if.c")],
        along: &[],
    },
    Known {
        scenario: "defect-siw-no-rtr", driver: SIW,
        // A first FPDU that is not the one agreed on ends the connection too.
        takes: |run| run.stopped(Passive, Request..=Reply) || run.struck_at(&["tx.fpdu"]),
        signs: &[Sign(&[Oops], &["cm_work_handler"], "iwcm.c")],
        along: &[Sign(&[Stuck], &["siw_destroy_qp"], "")],
    },
    Known {
        scenario: "defect-siw-early-fin", driver: SIW,
        takes: |run| run.stopped(Passive, Established..=Request),
        signs: &[Sign(FREED, &["siw_destroy_listen"], "")],
        along: &[],
    },
    Known {
        scenario: "defect-siw-timer-after-unload", driver: SIW,
        takes: |run| run.stopped(Passive, Established..=Established),
        signs: &[Sign(FREED_OR_WARNING, &[], "delayed_work_timer_fn"), Sign(&[Warning], &[], "workqueue: cannot queue")],
        along: &[],
    },
    Known {
        scenario: "defect-nvme-removal-frees-cq", driver: None,
        takes: |run| run.has_lost_card(),
        signs: &[Sign(&[Warning], &["ib_cq_pool_cleanup"], "")],
        along: &[
            Sign(&[Warning], &["ib_free_cq", "ib_cq_pool_cleanup"], ""), Sign(&[Warning], &["c4iw_dealloc"], "device.c"),
            Sign(&[Warning], &["rdma_restrack_clean"], ""), Sign(&[Violation, Left], &[], "CQ"),
        ],
    },
    Known {
        scenario: "defect-nvme-removal-hangs", driver: None,
        takes: |run| run.has_lost_card() && run.stopped(Active, Syn..=Transfer),
        signs: &[Sign(&[Stuck], &["nvme_rdma_setup_io_queues"], "")],
        along: &[],
    },
];

impl Known {
    /// Whether `signature` follows from this defect.
    pub fn brings_along(&self, signature: &Signature) -> bool {
        self.along.iter().any(|sign| sign.fits(signature))
    }
}

/// The defect that `signature` is of, in the run that `sighting` tells of.
pub fn find(
    signature: &Signature,
    sighting: &Sighting,
    nodes: &[NodeSpec],
) -> Option<&'static Known> {
    let node = signature.node?;
    let driver = match nodes[node].model() {
        Some(model) => model.linux.modules.last().map(|(name, _)| *name),
        None => SIW,
    };
    ALL.iter().find(|known| {
        (known.driver.is_none() || known.driver == driver)
            && known.signs.iter().any(|sign| sign.fits(signature))
            && (known.takes)(&Circumstances { sighting, node })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_is_bundled_and_in_the_manual() {
        let manual = std::fs::read_to_string("docs/defects.md").unwrap();
        for Known { scenario, .. } in ALL {
            assert!(scenario::Source::find_one(scenario.as_ref()).is_ok(), "{scenario}");
            assert!(manual.contains(&format!("`{scenario}`")), "{scenario}");
        }
    }
}

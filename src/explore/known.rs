//! The defects of stock drivers that `docs/defects.md` describes.

use super::finding::{Defect, Trigger};
use super::mishaps::Family;
use super::symptoms::{is_leaked_memory, is_stuck};
use sim::NodeSpec;

/// Which mishaps bring a defect about.
enum Takes {
    Anything,
    /// What a peer, the network or a program does, and no more.
    Ordinary,
    OneOf(&'static [Family]),
}

struct Known {
    /// The bundled scenario that shows it.
    scenario: &'static str,
    takes: Takes,
    /// A part of its signature. A debug kernel inlines less, and may need an entry of its own.
    sign: &'static str,
}

const LOSS: Takes = Takes::OneOf(&[Family::Death, Family::Removal, Family::Reset]);
/// A refusal can ask for a reset.
const LOSS_OR_REFUSAL: Takes =
    Takes::OneOf(&[Family::Death, Family::Removal, Family::Reset, Family::Refusal]);
const DEATH: Takes = Takes::OneOf(&[Family::Death]);
const REMOVAL: Takes = Takes::OneOf(&[Family::Removal]);
const RESET: Takes = Takes::OneOf(&[Family::Reset]);
const REFUSAL: Takes = Takes::OneOf(&[Family::Refusal]);
const ALLOCATION: Takes = Takes::OneOf(&[Family::Allocation]);

#[rustfmt::skip]
const OF_CXGB4: &[Known] = &[
    Known { scenario: "defect-fatal-with-half-open", takes: LOSS, sign: "stuck in c4iw_dealloc [" },
    Known { scenario: "defect-fatal-while-connecting", takes: LOSS, sign: "stuck in cma_remove_one [" },
    Known { scenario: "defect-fatal-while-connecting", takes: LOSS, sign: "stuck in cma_process_remove [" },
    Known { scenario: "defect-fatal-while-aborting", takes: DEATH, sign: "stuck in ib_uverbs_remove_one [" },
    Known { scenario: "defect-fatal-while-connecting", takes: LOSS, sign: "stuck in c4iw_destroy_qp [" },
    Known { scenario: "defect-fatal-at-unload", takes: LOSS, sign: "__queue_work in t4_" },
    Known { scenario: "defect-fatal-lock-order", takes: DEATH, sign: "circular locking dependency detected in __ib_unregister_device [" },
    Known { scenario: "defect-cm-id-after-free", takes: Takes::Anything, sign: "c4iw_fill_res_cm_id_entry" },
    Known { scenario: "defect-timer-after-reset", takes: Takes::Ordinary, sign: "a timer outlives its module" },
    Known { scenario: "defect-leak-srq-table", takes: Takes::Anything, sign: "from c4iw_id_table_alloc in c4iw_init_resource" },
    Known { scenario: "defect-leak-listener", takes: Takes::Anything, sign: "from alloc_ep in c4iw_create_listen" },
    Known { scenario: "defect-leak-request", takes: Takes::Ordinary, sign: "from c4iw_uld_rx_handler in " },
    Known { scenario: "defect-listener-after-free", takes: ALLOCATION, sign: "device.c: c4iw_dealloc [" },
    Known { scenario: "defect-listener-after-free", takes: ALLOCATION, sign: "device.c: at c4iw_dealloc [" },
    Known { scenario: "defect-nvme-drain", takes: Takes::Anything, sign: "__ib_drain_sq [" },
    Known { scenario: "defect-nvme-fatal-at-unload", takes: DEATH, sign: "dereference, address: in c4iw_dealloc [" },
    Known { scenario: "defect-pci-reset-unload", takes: RESET, sign: "remove_proc_entry in " },
    Known { scenario: "defect-pci-reset-unload", takes: RESET, sign: "adap_init0" },
];

#[rustfmt::skip]
const OF_IRDMA: &[Known] = &[
    Known { scenario: "teardown-syn-filtered-x722", takes: Takes::Ordinary, sign: "irdma_destroy_qp [" },
    Known { scenario: "defect-irdma-refused-rts", takes: REFUSAL, sign: "irdma_destroy_qp [" },
    Known { scenario: "defect-irdma-reset-leak", takes: LOSS_OR_REFUSAL, sign: "uverbs_destroy_ufile_hw [" },
    Known { scenario: "defect-irdma-reset-leak", takes: LOSS_OR_REFUSAL, sign: "rdma_restrack_clean [" },
    Known { scenario: "defect-irdma-reset-oops", takes: LOSS, sign: " in _ib_modify_qp [" },
    Known { scenario: "defect-irdma-reset-oops", takes: LOSS, sign: " in irdma_qp_rem_ref [" },
    Known { scenario: "defect-irdma-reset-oops-connecting", takes: DEATH, sign: " in irdma_send_reset [" },
    Known { scenario: "defect-irdma-closed-twice", takes: REMOVAL, sign: "i40iw_close [" },
];

#[rustfmt::skip]
const OF_SIW: &[Known] = &[
    Known { scenario: "defect-siw-no-rtr", takes: Takes::Ordinary, sign: "iwcm.c:! in cm_work_handler [" },
    Known { scenario: "defect-siw-early-fin", takes: Takes::Ordinary, sign: " in siw_destroy_listen [" },
    Known { scenario: "defect-siw-timer-after-unload", takes: Takes::Ordinary, sign: "delayed_work_timer_fn" },
    Known { scenario: "defect-siw-timer-after-unload", takes: Takes::Ordinary, sign: "workqueue: cannot queue" },
];

/// They are the same on any card.
#[rustfmt::skip]
const OF_NVME: &[Known] = &[
    Known { scenario: "defect-nvme-removal-frees-cq", takes: LOSS, sign: "ib_cq_pool_cleanup [" },
    Known { scenario: "defect-nvme-removal-hangs", takes: LOSS, sign: "stuck in nvme_rdma_setup_io_queues [" },
];

/// The signs of known leaks, each with that of further memory which leaks with it.
const LEAKED_ALONG: [(&str, &str); 2] = [
    ("from alloc_ep in c4iw_create_listen", "from c4iw_alloc_wr_wait in alloc_ep"),
    ("adap_init0", " in t4_uld_mem_alloc"),
];

/// The defects of the drivers of the node that a signature begins with.
fn of_node(signature: &str, nodes: &[NodeSpec]) -> &'static [Known] {
    let name = signature.split_once(": ").map(|(name, _)| name);
    let node = nodes.iter().find(|node| Some(&node.name[..]) == name);
    match node.and_then(NodeSpec::model).map(|model| model.name) {
        Some("chelsio-t5") => OF_CXGB4,
        Some("intel-x722") => OF_IRDMA,
        Some(_) => &[],
        None => OF_SIW,
    }
}

/// The bundled scenario that shows `defect`, if there is one.
pub fn name_of(defect: &Defect, nodes: &[NodeSpec]) -> Option<&'static str> {
    let causes = &defect.trigger.causes;
    // Of tasks that wait for each other, any may come first.
    let piled_up = defect.also.iter().filter(|also| is_stuck(also) && is_stuck(&defect.signature));
    let signatures: Vec<_> = piled_up.chain([&defect.signature]).collect();
    let is_it = |known: &&Known| {
        signatures.iter().any(|signature| signature.contains(known.sign))
            && match known.takes {
                Takes::Anything => true,
                Takes::Ordinary => causes.is_empty(),
                Takes::OneOf(families) => families.iter().any(|family| causes.contains(family)),
            }
    };
    of_node(&defect.signature, nodes).iter().chain(OF_NVME).find(is_it).map(|known| known.scenario)
}

/// A run's signatures with leaked memory last, and what is known of that at the very end.
/// A defect goes by its first signature, and a new one must not pass for a known leak that came with it.
pub fn with_leaks_last(
    signatures: &[String],
    trigger: &Trigger,
    nodes: &[NodeSpec],
) -> Vec<String> {
    let has = |sign: &str| signatures.iter().any(|signature| signature.contains(sign));
    let rank = |signature: &String| {
        let alone =
            Defect { signature: signature.clone(), also: Vec::new(), trigger: trigger.clone() };
        if !is_leaked_memory(signature) {
            0
        } else if LEAKED_ALONG.iter().any(|(leak, along)| has(leak) && signature.contains(along)) {
            3
        } else if name_of(&alone, nodes).is_some() {
            2
        } else {
            1
        }
    };
    let mut sorted = signatures.to_vec();
    sorted.sort_by_key(rank);
    sorted
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signature_is_known_only_on_its_card_and_with_its_trigger() {
        let name = |card: &str, family| {
            let signature = "guest: stuck in irdma_destroy_qp [irdma]".into();
            let trigger = Trigger::of([family].into_iter());
            let nodes = [NodeSpec::new("guest", sim::NodeKind::Card(card.into()))];
            name_of(&Defect { signature, also: Vec::new(), trigger }, &nodes)
        };
        assert_eq!(name("intel-x722", Family::Ending), Some("teardown-syn-filtered-x722"));
        assert_eq!(name("intel-x722", Family::Refusal), Some("defect-irdma-refused-rts"));
        assert_eq!(name("intel-x722", Family::Advice), None);
        assert_eq!(name("chelsio-t5", Family::Ending), None);
    }

    #[test]
    fn a_hang_is_known_by_any_of_its_tasks_and_a_report_only_by_itself() {
        let name = |signature: &str| {
            let also = vec!["guest: stuck in c4iw_dealloc [iw_cxgb4]".into()];
            let trigger = Trigger::of([Family::Death].into_iter());
            let nodes = [NodeSpec::new("guest", sim::NodeKind::Card("chelsio-t5".into()))];
            name_of(&Defect { signature: signature.into(), also, trigger }, &nodes)
        };
        assert_eq!(name("guest: stuck in other [rdma_cm]"), Some("defect-fatal-with-half-open"));
        assert_eq!(name("guest: WARNING: at other [rdma_cm]"), None);
    }

    #[test]
    fn a_known_leak_lends_its_name_to_nothing_else_in_its_run() {
        let first = |signatures: &[&str]| {
            let signatures = Vec::from_iter(signatures.iter().map(|what| format!("guest: {what}")));
            let trigger = Trigger::of([Family::Ending].into_iter());
            let nodes = [NodeSpec::new("guest", sim::NodeKind::Card("chelsio-t5".into()))];
            with_leaks_last(&signatures, &trigger, &nodes)[0].replace("guest: ", "")
        };
        let known = "leak: memory from alloc_ep in c4iw_create_listen";
        let along = "leak: memory from c4iw_alloc_wr_wait in alloc_ep";
        let (other, tid) = ("leak: memory from a in b", "leak: the card keeps a tid of `open`");
        assert_eq!(first(&[along, known]), known);
        assert_eq!(first(&[known, along, other]), other);
        assert_eq!(first(&[known, other, tid]), tid);
        assert_eq!(first(&["leak: memory from c4iw_uld_rx_handler in a", along]), along);
    }

    #[test]
    fn each_is_bundled_and_in_the_manual() {
        let manual = std::fs::read_to_string("docs/defects.md").unwrap();
        for known in [OF_CXGB4, OF_IRDMA, OF_SIW, OF_NVME].into_iter().flatten() {
            assert!(
                scenario::Source::find_one(known.scenario.as_ref()).is_ok(),
                "{}",
                known.scenario
            );
            assert!(manual.contains(&format!("`{}`", known.scenario)), "{}", known.scenario);
        }
    }
}

//! The defects of stock drivers that `docs/defects.md` describes.

use super::finding::Defect;
use super::mishaps::Family;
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
    /// A part of its signature.
    sign: &'static str,
}

const LOSS: Takes = Takes::OneOf(&[Family::Death, Family::Removal, Family::Reset]);
const DEATH: Takes = Takes::OneOf(&[Family::Death]);
const REMOVAL: Takes = Takes::OneOf(&[Family::Removal]);
const RESET: Takes = Takes::OneOf(&[Family::Reset]);
const REFUSAL: Takes = Takes::OneOf(&[Family::Refusal]);

#[rustfmt::skip]
const OF_CXGB4: &[Known] = &[
    Known { scenario: "defect-fatal-with-half-open", takes: LOSS, sign: "stuck in c4iw_dealloc [" },
    Known { scenario: "defect-fatal-while-connecting", takes: LOSS, sign: "stuck in cma_remove_one [" },
    Known { scenario: "defect-fatal-while-connecting", takes: LOSS, sign: "stuck in c4iw_destroy_qp [" },
    Known { scenario: "defect-fatal-at-unload", takes: LOSS, sign: "__queue_work in t4_" },
    Known { scenario: "defect-cm-id-after-free", takes: Takes::Anything, sign: "c4iw_fill_res_cm_id_entry" },
    Known { scenario: "defect-timer-after-reset", takes: Takes::Ordinary, sign: "a timer outlives its module" },
    Known { scenario: "defect-pci-reset-unload", takes: RESET, sign: "remove_proc_entry in free_some_resources [" },
];

#[rustfmt::skip]
const OF_IRDMA: &[Known] = &[
    Known { scenario: "teardown-syn-filtered-x722", takes: Takes::Ordinary, sign: "irdma_destroy_qp [" },
    Known { scenario: "defect-irdma-refused-rts", takes: REFUSAL, sign: "irdma_destroy_qp [" },
    Known { scenario: "defect-irdma-reset-leak", takes: LOSS, sign: "uverbs_destroy_ufile_hw [" },
    Known { scenario: "defect-irdma-reset-leak", takes: LOSS, sign: "rdma_restrack_clean [" },
    Known { scenario: "defect-irdma-reset-oops", takes: DEATH, sign: " in _ib_modify_qp [" },
    Known { scenario: "defect-irdma-reset-oops-connecting", takes: DEATH, sign: " in irdma_send_reset [" },
    Known { scenario: "defect-irdma-closed-twice", takes: REMOVAL, sign: "i40iw_close [" },
];

/// The defects of the drivers of the node that a signature begins with.
fn of_node(signature: &str, nodes: &[NodeSpec]) -> &'static [Known] {
    let name = signature.split_once(": ").map(|(name, _)| name);
    let node = nodes.iter().find(|node| Some(&node.name[..]) == name);
    match node.and_then(NodeSpec::model).map(|model| model.name) {
        Some("chelsio-t5") => OF_CXGB4,
        Some("intel-x722") => OF_IRDMA,
        _ => &[],
    }
}

/// The bundled scenario that shows `defect`, if there is one.
pub fn name_of(defect: &Defect, nodes: &[NodeSpec]) -> Option<&'static str> {
    let causes = &defect.trigger.causes;
    let is_it = |known: &&Known| {
        defect.signature.contains(known.sign)
            && match known.takes {
                Takes::Anything => true,
                Takes::Ordinary => causes.is_empty(),
                Takes::OneOf(families) => families.iter().any(|family| causes.contains(family)),
            }
    };
    of_node(&defect.signature, nodes).iter().find(is_it).map(|known| known.scenario)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::explore::finding::Trigger;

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
    fn each_is_bundled_and_in_the_manual() {
        let manual = std::fs::read_to_string("docs/defects.md").unwrap();
        for known in OF_CXGB4.iter().chain(OF_IRDMA) {
            assert!(
                scenario::Source::find_one(known.scenario.as_ref()).is_ok(),
                "{}",
                known.scenario
            );
            assert!(manual.contains(&format!("`{}`", known.scenario)), "{}", known.scenario);
        }
    }
}

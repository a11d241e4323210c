//! Debian's stock `irdma` and rdma-core on the Intel X722.

mod support;

use support::*;

#[test]
fn both_roles_loopback_every_kind_of_request_and_an_audit() {
    let run = Run::new(repo("tests/scenarios/x722/peers.toml")).passed_untainted();
    assert_eq!(run.result["audited"], true);
    assert_eq!(run.messages("ucmatose", "rx.mpa-request").len(), 10);
    assert_wire_is_sound(&run);
}

/// They share one boot. `rnicsim run quick` has the others, which wait out the driver's minutes.
#[test]
fn bundled_failures() {
    for name in [
        "bad-request-then-fin-x722",
        "established-and-closed-at-destroy-x722",
        "reset-before-disconnect-x722",
        "reset-during-rtr-x722",
        "teardown-peer-mute-x722",
        "wrong-rtr-x722",
    ] {
        Run::new(name).passed_untainted();
    }
}

/// What takes a fix out of Debian's source: the scenario, a file, its text, what replaces that,
/// and what the account of the failure then says.
const FIXES: &[[&str; 5]] = &[
    [
        "irdma-slow-server",
        "cm.c",
        "IRDMA_DEFAULT_RETRANS",
        "(UNFIXED ? 8 : IRDMA_DEFAULT_RETRANS)",
        "RDMA_CM_EVENT_REJECTED, error -104",
    ],
    [
        "irdma-drain-after-refusal",
        "verbs.c",
        "if (dont_wait)",
        "if (dont_wait && UNFIXED && !iwqp->cm_id) {} else if (dont_wait)",
        "a: 0 succeeded, 0 flushed, 0 failed",
    ],
    [
        "irdma-nfs-reset",
        "utils.c",
        "irdma_comp_handler(iwqp->iwscq)",
        "irdma_comp_handler(UNFIXED ? iwqp->iwrcq : iwqp->iwscq)",
        "is stuck in __ib_drain_sq",
    ],
    [
        "irdma-no-event-queue",
        "hw.c",
        "cceq_create(&iwceq->sc_ceq, 0)",
        "cceq_create(&iwceq->sc_ceq, UNFIXED ? (uintptr_t)&rf->cqp.sc_cqp : 0)",
        "RIP: 0010:irdma_free_pending_cqp_request",
    ],
    [
        "irdma-roce-failed-deregistration",
        "verbs.c",
        "ret = irdma_hwdereg_mr(ib_mr);",
        "ret = irdma_hwdereg_mr(ib_mr) ? -!UNFIXED : 0;",
        "nothing matches `^destroy r failed`",
    ],
    [
        "irdma-roce-send-error",
        "hw.c",
        "roce_info->err_rq_idx_valid = info->rq",
        "roce_info->err_rq_idx_valid = UNFIXED || info->rq",
        "blames a receive",
    ],
    [
        "irdma-roce-slow-drain",
        "verbs.c",
        "if (info.next_iwarp_state == IRDMA_QP_STATE_SQD)",
        "if (!UNFIXED && info.next_iwarp_state == IRDMA_QP_STATE_SQD)",
        "nothing matches `^modify a failed",
    ],
];

#[test]
#[ignore = "it builds irdma, which takes minutes"]
fn each_public_failure_comes_back_without_its_fix() {
    let folder = tempfile::TempDir::new().unwrap();
    let edits = (1..).zip(FIXES.iter().map(|&[_, file, old, new, _]| [file, old, new]));
    let module = unfixed::build(&folder, "irdma", "irdma", &Vec::from_iter(edits));
    for (number, [name, .., symptom]) in (1..).zip(FIXES) {
        let scenario = said(rnicsim().args(["list", name])).out;
        let run = |unfixed: u32| {
            let node = format!("[node.client]\nmodule-args.irdma = \"unfixed={unfixed}\"\n");
            assert!(scenario.contains("[node.client]\n"), "{scenario}");
            Run::of_text_with(&scenario.replace("[node.client]\n", &node), &["--module", &module])
        };
        run(0).passed();
        let unfixed = run(number);
        unfixed.failed();
        assert!(unfixed.said.out.contains(symptom), "{name}: {}", unfixed.said.out);
    }
}

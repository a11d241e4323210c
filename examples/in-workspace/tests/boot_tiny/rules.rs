//! Each rule of `verbs` fires for a driver that breaks it, and none for the right one.

use crate::mistakes::build;
use crate::tiny_card;
use tempfile::TempDir;

/// What `verbs` is to say, and the edit as in the other list of mistakes.
#[rustfmt::skip]
const MISTAKES: [[&str; 4]; 13] = [
    ["(completion): a recv has completed twice", "queues.c", "    *entry(cq, cq->count++) = *done;", "if (WRONG && done->opcode == IB_WC_RECV) *entry(cq, cq->count++) = *done;\n*entry(cq, cq->count++) = *done;"],
    ["(completion): a write has been passed over", "queues.c", "    made.qp = &qp->qp;", "made.qp = &qp->qp;\nif (WRONG && done->kind == KIND_WRITE) return;"],
    ["(completion): a read completes with another opcode", "queues.c", "done->kind % ARRAY_SIZE(opcodes)", "done->kind % (ARRAY_SIZE(opcodes) - WRONG)"],
    ["(completion): a write that is not signalled completes", "queues.c", "if (made.status || done->flags & SIGNALLED)", "if (WRONG || made.status || done->flags & SIGNALLED)"],
    ["(flush): a receive that was posted before the end is never flushed", "queues.c", "    (*(is_receive ? &qp->receives : &qp->sends))--;", "(*(is_receive ? &qp->receives : &qp->sends))--;\nif (WRONG && made.status) return;"],
    ["(data): a receive has other bytes", "queues.c", "le32_to_cpu(done->size)", "le32_to_cpu(done->size) + (WRONG && done->size)"],
    ["(data): a receive's buffer has changed behind its message", "queues.c", ".byte_len = ", ".byte_len = -(WRONG && done->size) + "],
    ["(data): a Send has arrived, and the Write before it has not", "queues.c", "    work->qp = cpu_to_le32(core->qp_num);", "work->qp = cpu_to_le32(core->qp_num);\nif (WRONG && work->kind == KIND_WRITE) count = 0;"],
    ["(data): a Read has brought other bytes", "queues.c", "        work.remote_stag = ", "if (WRONG && work.kind == KIND_READ) le64_add_cpu(&work.remote_address, 8);\nwork.remote_stag = "],
    ["(notification)", "queues.c", "cq->armed & IB_CQ_NEXT_COMP ||", "(!WRONG && cq->armed & IB_CQ_NEXT_COMP) ||"],
    ["(fatal-event)", "queues.c", "attributes->cur_qp_state = to_qp(qp)->state;", "attributes->cur_qp_state = WRONG ? IB_QPS_ERR : to_qp(qp)->state;"],
    ["(event-order): ESTABLISHED comes after ESTABLISHED", "cm.c", "    qp->is_established = true;", "qp->is_established = true;\nif (WRONG && !qp->is_passive) qp->id->cm_handler(qp->id, &(struct iw_cm_event){IW_CM_EVENT_ESTABLISHED});"],
    ["(answer)", "cm.c", "    if (event->header.opcode == OP_CONNECTED &&", "if (WRONG && !qp->is_passive) return;\nif (event->header.opcode == OP_CONNECTED &&"],
];

const SCRIPT: &str = "region m size=8K pattern; listen l 7000
connect c 192.0.2.1:7000 pattern nowait; accept s l pattern advertise=m receives=2; event c; finish
try modify c state=reset; arm c; write c size=9 at=5000; write c size=9 at=6000 signal=0; read c size=99; send c size=99; poll c 3 within=1s; poll s 1
disconnect c nowait; event s; finish";

#[test]
fn each_rule_fires_for_its_mistake_and_none_without() {
    let folder = TempDir::new().unwrap();
    build(&folder, &MISTAKES, "stock");
    let run = |number: usize, keys: &str| {
        let text = format!(
            "clock = 'lockstep'\ntimeout = '8m'\n[node.guest]\ncard = 'tiny'\naddress = '192.0.2.1/24'\nkill-after = '430s'\n{keys}\n\
             run = '''\necho {number} >/sys/module/tiny/parameters/planted\nverbs '{SCRIPT}' || true\n'''"
        );
        std::fs::write(folder.path().join("rules.toml"), text).unwrap();
        tiny_card(&folder, &["run", "rules.toml", "--module", "driver/tiny.ko"])
    };
    let (status, text) = run(0, "expect.output = 's: DISCONNECTED'");
    assert_eq!(status, 0, "{text}");
    let mut missed = String::new();
    for ([said, ..], number) in MISTAKES.into_iter().zip(1..) {
        let (status, text) = run(number, "");
        if status != 1 || !text.contains(&format!("`verbs` got a wrong answer {said}")) {
            missed += &format!("{said}\n{text}");
        }
    }
    assert!(missed.is_empty(), "{missed}");
    let expected = "expect.wrong-answers = 'notification'";
    assert_eq!([run(10, expected).0, run(0, expected).0], [0, 1]);
}

//! Mistakes that are planted into the example's driver, each with the row of `conformance` that fails for it.

use crate::{repo, succeeds, tiny_card};
use std::fs;
use tempfile::TempDir;

/// A row, a file, a text in it, and what replaces that. `WRONG` stands for whether the mistake is made.
#[rustfmt::skip]
const MISTAKES: [[&str; 4]; 10] = [
    ["killed-connected", "queues.c", "tiny_call_on(tiny, OP_ABORT, qp->qp_num);\n    wait_event(tiny->changed, ", "if (!WRONG) tiny_call_on(tiny, OP_ABORT, qp->qp_num);\n    wait_event(tiny->changed, WRONG || "],
    ["teardown-in-order", "verbs.c", "tiny_call_on(tiny, OP_DEREGISTER", "if (!WRONG) tiny_call_on(tiny, OP_DEREGISTER"],
    ["request-abandoned", "cm.c", "tiny_call(tiny, OP_UNLISTEN", "if (!WRONG) tiny_call(tiny, OP_UNLISTEN"],
    ["connect-no-reply", "cm.c", "if (!qp || !qp->id)", "if (!qp || !qp->id || (WRONG && event->header.result == R_TIMED_OUT))"],
    ["no-remote-write", "verbs.c", "access & IB_ACCESS_REMOTE_WRITE ?", "WRONG || access & IB_ACCESS_REMOTE_WRITE ?"],
    ["flush-at-disconnect", "queues.c", "return IB_WC_WR_FLUSH_ERR;", "return WRONG ? IB_WC_SUCCESS : IB_WC_WR_FLUSH_ERR;"],
    ["notification", "queues.c", "cq->armed & IB_CQ_NEXT_COMP ||", "(!WRONG && cq->armed & IB_CQ_NEXT_COMP) ||"],
    ["ping", "verbs.c", "cpu_to_le16(start % CARD_PAGE)", "cpu_to_le16(WRONG ? 0 : start % CARD_PAGE)"],
    ["unload", "main.c", "cancel_delayed_work_sync(", "if (!WRONG) cancel_delayed_work_sync("],
    // This one only leaks memory.
    ["connect-refused", "cm.c", "qp->id->rem_ref(qp->id);", "if (!WRONG || qp->is_established) qp->id->rem_ref(qp->id);"],
];

#[test]
#[ignore = "it makes ten runs with an audit"]
fn conformance_finds_each_mistake_that_a_stock_kernel_can_show() {
    finds("stock", 0..9);
}

#[test]
#[ignore = "it needs the debug kernel"]
fn on_the_debug_kernel_it_finds_the_leak() {
    finds("debug", 9..10);
}

/// Builds `driver/tiny.ko` in `folder` with all the `mistakes`. Its parameter `planted` says which is made, from 1.
pub fn build(folder: &TempDir, mistakes: &[[&str; 4]], kernel: &str) {
    let driver = folder.path().join("driver");
    fs::create_dir(&driver).unwrap();
    for entry in fs::read_dir(repo("examples/tiny-card/driver")).unwrap().flatten() {
        let mut text = fs::read_to_string(entry.path()).unwrap();
        for (&[_, file, old, new], number) in mistakes.iter().zip(1..) {
            if entry.file_name() == file {
                assert_eq!(text.matches(old).count(), 1, "{old}");
                text = text.replace(old, &new.replace("WRONG", &format!("(planted == {number})")));
            }
        }
        match entry.file_name().to_str() {
            Some("tiny.h") => text += "extern int planted;\n",
            Some("main.c") => text += "int planted;\nmodule_param(planted, int, 0644);\n",
            _ => {}
        }
        fs::write(driver.join(entry.file_name()), text).unwrap();
    }
    succeeds(folder, &["kernel", "make", "driver", "--kernel", kernel]);
}

fn finds(kernel: &str, which: std::ops::Range<usize>) {
    let folder = TempDir::new().unwrap();
    build(&folder, &MISTAKES, kernel);
    // The script switches the mistake on, so that all runs start from one snapshot.
    let run = |row: &str, number: usize| {
        let text = succeeds(&folder, &["list", &format!("conformance-{row}")]);
        let switch = format!("echo {number} >/sys/module/tiny/parameters/planted; ");
        let armed = ["run = '''\n", "run = \""]
            .iter()
            .fold(text, |text, start| text.replace(start, &format!("{start}{switch}")));
        fs::write(folder.path().join("row.toml"), armed).unwrap();
        tiny_card(
            &folder,
            &[
                "run",
                "row.toml",
                "--card",
                "tiny",
                "--module",
                "driver/tiny.ko",
                "--kernel",
                kernel,
            ],
        )
    };
    let (status, text) = run("ping", 0);
    assert_eq!(status, 0, "{text}");
    let results = which.map(|index| run(MISTAKES[index][0], index + 1));
    let missed = Vec::from_iter(results.filter(|(status, _)| *status != 1).map(|(_, text)| text));
    assert!(missed.is_empty(), "{}", missed.concat());
}

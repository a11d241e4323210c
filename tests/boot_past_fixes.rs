//! Past fixes of what a driver tells its card. Each is taken out, and a run with an audit should then fail.

mod support;

use support::*;

struct Fix {
    /// What the fixed driver does.
    name: &'static str,
    /// What takes it out: see [`unfixed::build`].
    edits: &'static [[&'static str; 3]],
    card: &'static str,
    /// Whether it takes the kernel's own verbs to reach it.
    needs_nvme: bool,
    /// What the account of the failure says. `None` if we do not notice.
    symptom: Option<&'static str>,
}

const T5: &str = "chelsio-t5";
const IS_IPV6: &str = "rxq_ids[0],\n\t\t\t\tep->com.local_addr.ss_family == AF_INET6";

#[rustfmt::skip]
const OF_CXGB4: &[Fix] = &[
    Fix { name: "closes an IPv4 listener as one", card: T5, needs_nvme: false, symptom: Some("`ipv6`"),
        edits: &[["cm.c", IS_IPV6, "rxq_ids[0], UNFIXED || ep->com.local_addr.ss_family == AF_INET6"]] },
    Fix { name: "closes an IPv6 listener as one", card: T5, needs_nvme: false, symptom: Some("`ipv6`"),
        edits: &[["cm.c", "|| ep->com.local_addr.ss_family == AF_INET6", "|| (!UNFIXED && ep->com.local_addr.ss_family == AF_INET6)"]] },
    Fix { name: "counts MPA's messages in the sequence number", card: T5, needs_nvme: false, symptom: Some("`iss`"),
        edits: &[["cm.c", "snd_seq += mpalen", "snd_seq += UNFIXED ? 0 : mpalen"]] },
    Fix { name: "gives a receive queue's table 16 entries or more", card: T5, needs_nvme: false, symptom: Some("`hwrqsize`"),
        edits: &[["qp.c", "wq->rq.size, 16)", "wq->rq.size, UNFIXED ? 1 : 16)"]] },
    Fix { name: "takes IPv6's longer header off the segment's size", card: T5, needs_nvme: false, symptom: Some("`mss`"),
        edits: &[["cm.c", "((AF_INET == ep->com.remote_addr.ss_family) ?", "((UNFIXED || AF_INET == ep->com.remote_addr.ss_family) ?"]] },
    // NVMe's requests leave zeros there in any case.
    Fix { name: "ends a list of buffers with zeros", card: T5, needs_nvme: true, symptom: None,
        edits: &[["qp.c", "*flitp = (__force __be64)0;", "if (!UNFIXED) *flitp = 0;"]] },
];

#[rustfmt::skip]
const OF_IRDMA: &[Fix] = &[
    // NVMe never arms that often.
    Fix { name: "arms a CQ at most twice for one event", card: "intel-e810", needs_nvme: true, symptom: None,
        edits: &[["verbs.c", "|| promo_event)", "|| promo_event || UNFIXED)"]] },
    Fix { name: "gives an X722's CQ a read threshold", card: "intel-x722", needs_nvme: false, symptom: Some("cq-overflow"),
        edits: &[["verbs.c", "shadow_read_threshold = min(", "shadow_read_threshold = UNFIXED ? 0 : min("]] },
    Fix { name: "gives a new STag a length", card: "intel-e810", needs_nvme: true, symptom: Some("`length`"),
        edits: &[["verbs.c", "\tinfo->total_len = iwmr->len", "info->total_len = UNFIXED ? 0 : iwmr->len"],
            ["ctrl.c", "if (!info->total_len &&", "if (!UNFIXED && !info->total_len &&"]] },
    // The card does its requests one after the other, so no fence changes anything.
    Fix { name: "fences a fast registration", card: "intel-e810", needs_nvme: true, symptom: None,
        edits: &[["verbs.c", "stag_info.local_fence = true", "stag_info.local_fence = !UNFIXED"]] },
];

const RPING: &str = r#"
clock = "lockstep"
timeout = "10s"
node.server = { peer = "rping-server", address = "192.0.2.2/24" }
[node.host]
card = "chelsio-t5"
address = "192.0.2.1/24"
run = """
set -e
ip address add 2001:db8::1/64 dev $NETDEV nodad
verbs 'listen l 192.0.2.1:7000'
rping -c -a 192.0.2.2 -C 3
rping -s -a 2001:db8::1 -C 3 & wait-listen 7174
rping -c -a 2001:db8::1 -C 3; wait
[ -d /sys/module/irdma ] || exit 0
ib_write_bw -R -F -s 64 -n 200 -t 16 -Q 1 & wait-listen 18515
ib_write_bw -R -F -s 64 -n 200 -t 16 -Q 1 192.0.2.1; wait
"""
"#;

fn take_each_out(driver: &str, module: &str, fixes: &[Fix]) {
    let folder = tempfile::TempDir::new().unwrap();
    let numbered = || (1..).zip(fixes);
    let edits =
        numbered().flat_map(|(number, fix)| fix.edits.iter().map(move |edit| (number, *edit)));
    let file = unfixed::build(&folder, driver, module, &Vec::from_iter(edits));
    let nvme = said(rnicsim().args(["list", "nvme-short"]))
        .out
        .replace("256", "8192")
        .replace("262144", "8388608");
    let mut controls = std::collections::BTreeSet::new();
    let mut wrong = Vec::new();
    for (number, fix) in numbered() {
        let run = |unfixed: usize| {
            let keys = format!(
                "card = '{}'\ntransport = 'iwarp'\nmodule-args.{module} = 'unfixed={unfixed}'",
                fix.card
            );
            let text = if fix.needs_nvme { &nvme } else { RPING }
                .replace(&format!("card = \"{T5}\""), &keys);
            Run::of_text_with(&text, &["--module", &file, "--audit"])
        };
        if controls.insert((fix.card, fix.needs_nvme)) {
            run(0).passed();
        }
        let said = run(number).said;
        if said.status != i32::from(fix.symptom.is_some())
            || !said.out.contains(fix.symptom.unwrap_or("PASS"))
        {
            wrong.push(format!("{}:\n{}{}", fix.name, said.out, said.err));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
#[ignore = "it takes minutes"]
fn of_iw_cxgb4() {
    take_each_out("cxgb4", "iw_cxgb4", OF_CXGB4);
}

#[test]
#[ignore = "it takes minutes"]
fn of_irdma() {
    take_each_out("irdma", "irdma", OF_IRDMA);
}

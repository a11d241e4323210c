use super::*;
use crate::case::{Case, oops, signatures, task, warning};
use crate::triage::finding::Sighting;
use runner::judge::signature::Settle;

/// For a guest with `keys`, whose `fault` has fired.
fn text(keys: &str, fault: &str, harm: impl Fn(Case) -> Case) -> String {
    let mut case = harm(Case::new(&format!("{keys}\n[[fault]]\n{}", fault.replace("; ", "\n"))));
    case.scenario.topology.guests[0].module_files = vec!["/home/someone/driver.ko".into()];
    case.outcome.faults[0]["fired"] = 1.into();
    let first = Sighting { file: Some("finding-1.toml".into()), ..Sighting::default() };
    let signature = signatures(&case, Settle::Long).remove(0);
    let finding = Finding {
        id: 1,
        signature,
        also: Vec::new(),
        known: None,
        first,
        others: Vec::new(),
        repeats: None,
    };
    let (mut report, judgement) = (RunReport::new(&case.scenario, "".as_ref()), case.judge());
    report.fill_in(&case.scenario, case.outcome, &judgement);
    let setup = Setup::new(cards::ALL, Default::default()).unwrap();
    write(&finding, &Listing::default(), &case.scenario, &setup, &report)
}

fn crash(case: Case) -> Case {
    case.log(&oops("", "f+0x1/0x9 [driver]"))
}

const RESET: &str = "node = 'server'; on = 'rx.mpa-request'; do = 'rst'";

#[test]
fn it_says_what_is_needed_and_sends_only_a_peers_crash_to_the_security_contact() {
    for (fault, words) in [
        (
            RESET,
            "only a peer on the network:\n\n  When the peer at 192.0.2.2 receives its 1st MPA REQUEST, the peer resets",
        ),
        (
            "node = 'guest'; on = 'command.ri-res'; nth = 2; do = 'fatal'",
            "sends its 2nd RI_RES command, the firmware reports its death",
        ),
        (
            "node = 'guest'; on = 'reply.ri-res'; do = 'hold'; for = '1s'",
            "only a card that fails or is slow",
        ),
        ("node = 'guest'; on = 'reply.ri-res'; do = 'drop'", "only a broken card"),
        ("node = 'guest'; on = 'tx.syn'; do = 'kill'", "only a local program"),
    ] {
        let text = text("", fault, crash);
        assert!(text.contains(words), "{text}");
        assert_eq!(text.contains("security@kernel.org"), fault == RESET, "{text}");
    }
    assert!(!text("", RESET, |case| case.log(&warning(1, "f"))).contains("security"));
}

#[test]
fn it_has_no_path_and_claims_only_what_was_so() {
    let here = env!("CARGO_MANIFEST_DIR");
    let slow = |mut case: Case| {
        case.guest().stuck =
            vec![qemu::session::Task { has_gone_on: true, ..task(&["f [driver]"]) }];
        case
    };
    let text = text(&format!("files.'/a' = '{here}/Cargo.toml'"), RESET, slow);
    for untrue in
        [here, "someone", "cannot be killed", "ep_timeout_secs", "trial", "`expect", "audit:"]
    {
        assert!(!text.contains(untrue), "{untrue}\n{text}");
    }
    for words in [
        "and then goes on",
        "'END' && rnicsim run finding-1.toml --module driver.ko\n",
        "\"./Cargo.toml\"",
    ] {
        assert!(text.contains(words), "{words}\n{text}");
    }
}

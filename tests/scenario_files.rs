//! Scenario files as people write and save them.

mod support;

use support::*;
use tempfile::TempDir;

fn check(bytes: impl AsRef<[u8]>) -> Said {
    let folder = TempDir::new().unwrap();
    std::fs::write(folder.path().join("s.toml"), bytes).unwrap();
    said(
        rnicsim()
            .args(["check", "s.toml"])
            .current_dir(&folder)
            .env("RNICSIM_CACHE", "/nonexistent"),
    )
}

#[test]
fn every_bundled_scenario_and_every_test_scenario_is_valid() {
    let said = said(
        rnicsim().args(["check", "quick", "slow"]).args(["scenarios", "tests/scenarios"].map(repo)),
    );
    assert!(said.status == 0 && said.out.contains("ok bundled slow/nvme.toml"), "{said:?}");
}

#[test]
fn what_list_prints_of_any_bundled_name_is_that_scenario_wherever_it_is_saved() {
    let folder = TempDir::new().unwrap();
    let language = scenario::Language::new(cards::ALL);
    for source in scenario::bundle::scenarios(&language).unwrap() {
        let path = folder.path().join(format!("{}.toml", source.name));
        std::fs::write(&path, said(rnicsim().args(["list", &source.name])).out).unwrap();
        let saved = scenario::Source::find_one(&language, &path).unwrap();
        assert_eq!(saved.name, source.name);
        let whole = |source: scenario::Source| scenario::write::whole(&source.parse().unwrap());
        assert_eq!(whole(saved), whole(source));
    }
    assert_eq!(
        said(rnicsim().args(["list", "bundled:flush.c"])).out,
        std::fs::read_to_string(repo("scenarios/programs/flush.c")).unwrap()
    );
}

#[test]
fn list_shows_each_cards_limits_features_and_refusals() {
    let out = said(rnicsim().arg("list")).out;
    let rows: Vec<Vec<_>> = out.lines().map(|line| line.split_whitespace().collect()).collect();
    let has_row = |start: &str| {
        let words: Vec<_> = start.split(' ').collect();
        assert!(rows.iter().any(|row| row.starts_with(&words)), "{start}\n{out}");
    };
    assert!(out.contains("Limits of amso1100") && out.contains("What amso1100 can refuse"));
    for model in cards::ALL {
        for limit in model.limits {
            has_row(&format!("limits.{} {} {} to", limit.name, limit.default, limit.range.start()));
        }
        for feature in model.features {
            has_row(&format!("features.{} {}", feature.name, feature.by_default));
        }
        for refusable in model.refusable() {
            let errors: Vec<_> = refusable.errors.iter().map(|error| error.0).collect();
            has_row(&format!("refuse {} error={}", refusable, errors.join("|")));
        }
    }
}

#[test]
fn a_wrong_key_value_or_name_gets_its_place_and_the_nearest_choice() {
    let guest = |keys: &str| guest_and_server(keys, "");
    let faulty = |node, on, action, keys| guest_and_server("", &fault(node, on, action, keys));
    for (text, expected) in [
        (
            guest("modul-args.x = \"a=1\""),
            "s.toml:4:1: unknown key `modul-args`; did you mean `module-args`?",
        ),
        (guest("expect.outptu = []"), "s.toml:4:8: unknown key `outptu`; did you mean `output`?"),
        (
            guest("").replace("chelsio-t5", "chelsio"),
            "s.toml:2:8: unknown card `chelsio`; did you mean `chelsio-t5`?",
        ),
        (
            guest("").replace("rping-server", "rping-sever"),
            "s.toml:6:8: unknown peer `rping-sever`; did you mean `rping-server`?",
        ),
        (
            guest("timers.conect = \"1s\""),
            "s.toml:4:8: unknown timer `conect`; did you mean `connect`?",
        ),
        (
            guest("timers.mpa-reply = \"1s\""),
            "s.toml:4:8: on chelsio-t5 the driver owns the timer `mpa-reply`",
        ),
        (guest("kill-after = 3"), "s.toml:4:14: `3` needs a unit"),
        (guest("kill-after = \"3M\""), "s.toml:4:14: `3M` could be minutes or months"),
        (guest("memory = 512"), "s.toml:4:10: `512` is not a size"),
        (guest("cpus = 0"), "s.toml:4:8: `cpus` must be from 1 to 16"),
        (guest("count = 3"), "s.toml:4:1: `count` does not apply to a guest"),
        (guest("firmware = \"2006\""), "s.toml:4:1: `firmware` does not apply to chelsio-t5"),
        (
            guest("expect.output = \"(\""),
            "s.toml:4:17: this is not a regular expression: unclosed group",
        ),
        (guest("programs = \"no.c\""), "s.toml:4:12: there is no file no.c"),
        (guest("packages = \"perftest/sid\""), "s.toml:4:12: only `/bookworm` can follow"),
        (guest("packages = \"a b\""), "s.toml:4:12: `a b` cannot name a package"),
        (
            guest("kill-after = \"1s\"\nKill_After = \"2s\""),
            "s.toml:5:1: `kill-after` and `Kill_After` are the same key",
        ),
        (guest("run =\u{a0}\"true\""), "s.toml:4:6: U+00A0 is a special space"),
        (guest("run = “true or false”"), "s.toml:4:7: U+201C is a curly quote"),
        (guest("r\u{200b}un = 'true'"), "s.toml:4:2: U+200B is invisible"),
        (guest("```"), "s.toml:4:1: U+0060 is a backquote"),
        (
            faulty("ｓｅｒｖｅｒ", "rx.syn", "drop", ""),
            "`ｓｅｒｖｅｒ`. The choices are client, server",
        ),
        (guest("run = \"unfinished"), "s.toml:4:18: "),
        (
            guest("").replace("192.0.2.1/24", "192.0.2.1"),
            "s.toml:3:11: `192.0.2.1` is not a host's IPv4 address with its prefix",
        ),
        (
            guest("").replace("192.0.2.1/", "192.0.2.2/"),
            "s.toml:7:11: node `client` has this address already",
        ),
        (
            faulty("sever", "rx.syn", "drop", ""),
            "s.toml:9:8: unknown node `sever`; did you mean `server`?",
        ),
        (
            faulty("client", "event.abort-req-rs", "drop", ""),
            "s.toml:10:6: unknown point `event.abort-req-rs`; did you mean `event.abort-req-rss`?",
        ),
        (
            faulty("server", "rx.syn", "dorp", ""),
            "s.toml:11:6: unknown action `dorp`; did you mean `drop`?",
        ),
        (
            faulty("server", "rx.fpdu", "drop", "match.opcod = 1"),
            "s.toml:12:7: unknown field `opcod`; did you mean `opcode`?",
        ),
        (
            faulty("server", "rx.fpdu", "drop", "match.opcode = \"wrte\""),
            "`wrte`; did you mean `write`?",
        ),
        (
            faulty("server", "rx.fpdu", "edit", "set.length = 1"),
            "`length` can be matched, but not set",
        ),
        (
            faulty("server", "rx.mpa-request", "edit", "set.revision = 256"),
            "`revision` is at most 255",
        ),
        (
            faulty("server", "rx.syn", "drop", "chance = 2"),
            "s.toml:12:10: `chance` takes a number from 0 to 1",
        ),
        (
            faulty("server", "rx.syn", "drop", "bytes = 2"),
            "s.toml:12:1: `bytes` does not apply to `do = \"drop\"`",
        ),
        (faulty("server", "rx.syn", "hold", ""), "`hold` takes either `for` or `until`"),
        (
            faulty("server", "rx.fpdu", "truncate", "bytes = 2"),
            "s.toml:11:6: `truncate` makes no sense at `rx.fpdu`",
        ),
        (faulty("server", "mark.go", "drop", ""), "`drop` makes no sense at `mark.go`"),
        (faulty("server", "rx.syn", "mute", ""), "`mute` makes no sense at `rx.syn`"),
        (faulty("server", "rx.syn", "drop", "delay = \"1s\""), "the message has passed already"),
        (faulty("server", "start", "vanish", ""), "it needs an emulated card"),
        (
            faulty("client", "cqe", "raise", "event = \"peer-clos\""),
            "unknown event `peer-clos`; did you mean `peer-close`?",
        ),
        (String::new(), "a scenario needs at least one `[node.NAME]`"),
    ] {
        let said = check(&text);
        assert!(
            said.status == 2 && said.err.contains(expected),
            "{expected}\n{text}\n{}",
            said.err
        );
    }
    assert!(check(b"description = \"caf\xe9\"").err.contains("line 1 is not UTF-8"));
}

#[test]
fn an_expectation_that_can_never_fail_is_noted_by_check_and_by_the_run() {
    let text = two_peers("expect.output = 'nothing of the sort|'", "");
    let note = "client: `expect.output`: `nothing of the sort|` matches whatever happens";
    assert!(check(&text).out.contains(note));
    assert!(Run::of_text(&text).passed().result["notes"].to_string().contains(note));
}

#[test]
fn a_refused_variant_and_its_neighbours_each_have_a_row() {
    let folder = TempDir::new().unwrap();
    let text = two_peers("", "[variant.good]\n[variant.bad]\nmtu = 1\n");
    std::fs::write(folder.path().join("s.toml"), text).unwrap();
    let said = run_in(&folder, &["run", ".", "--junit", "rows.xml"]);
    assert!(said.status == 2 && said.err.contains("in the variant `bad`"), "{said:?}");
    let rows = std::fs::read_to_string(folder.path().join("rows.xml")).unwrap();
    assert!(rows.contains("name=\"s-good\"") && rows.contains("name=\"s-bad\""), "{rows}");
}

#[test]
fn what_is_beyond_a_limit_is_refused() {
    let nodes = |count: u32, kind: &str| {
        (0..count)
            .map(|n| {
                format!("[node.n{n}]\n{kind}\naddress = '10.0.{}.{}/8'\n", n / 200, n % 200 + 1)
            })
            .collect::<String>()
    };
    assert_eq!(check(nodes(64, "card = 'chelsio-t5'")).status, 0);
    for (text, expected) in [
        (" ".repeat((4 << 20) + 1), "is larger than 4 MiB"),
        (nodes(4097, "peer = 'idle'"), "at most 4096 nodes"),
        (nodes(65, "card = 'chelsio-t5'"), "of which 64 guests"),
        (two_peers("", &fault("server", "start", "pass", "").repeat(4097)), "at most 4096 faults"),
        (
            two_peers("", "").replace("node.client", &format!("node.{}", "n".repeat(65))),
            "has 1 to 64 bytes",
        ),
        (two_peers("size = 16777217", ""), "to 16777216"),
        (two_peers("timers.connect = '400 days'", ""), "is more than a year"),
        (two_peers("expect.output = '(a{1000}){1000}'", ""), "this is not a regular expression"),
    ] {
        let said = check(text);
        assert!(said.status == 2 && said.err.contains(expected), "{expected}\n{}", said.err);
    }
}

fn utf16(text: &str, order: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(order).collect()
}

#[test]
fn other_encodings_and_spellings_give_the_same_run() {
    let keys = "count = 2\ntimers.mpa-reply = \"3s\"\nexpect.output = [\"rdma-ping-1\"]";
    let clean = two_peers(
        keys,
        &fault("server", "tx.fpdu", "hold", r#"match.opcode = "read-request"; for = "1500ms""#),
    );
    let trace = |bytes: Vec<u8>| {
        let folder = TempDir::new().unwrap();
        let path = folder.path().join("a b, é/S.TOML");
        std::fs::create_dir(path.parent().unwrap()).unwrap();
        std::fs::write(&path, bytes).unwrap();
        Run::new(path.parent().unwrap()).passed().file("trace.jsonl")
    };
    let marked = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let variants = [
        marked.clone().into_bytes(),
        utf16(&marked, u16::to_le_bytes),
        utf16(&marked, u16::to_be_bytes),
        utf16(&clean, u16::to_le_bytes),
        clean.replace('\n', "\r").into(),
        clean.replace(" = ", "\t=\t").into(),
        clean
            .replace("mpa-reply", "MPA_Reply")
            .replace("rping-server", "RPING_SERVER")
            .replace("read-request", "Read_Request")
            .into(),
        clean
            .replace("[[fault]]", "[Fault]")
            .replace("tx.fpdu", "TX.FPDU")
            .replace("\"hold\"", "\"Hold\"")
            .replace("node = \"server", "node = \"Server")
            .into(),
        clean
            .replace("1500ms", "1.5 s")
            .replace("\"3s\"", "\"3000MS\"")
            .replace("count = 2", "count = \"2\"")
            .into(),
        clean.replace("[\"rdma-ping-1\"]", "\"rdma-ping-1\"").into(),
    ];
    let expected = trace(clean.clone().into());
    for (index, variant) in variants.into_iter().enumerate() {
        assert!(trace(variant) == expected, "variant {index}");
    }
}

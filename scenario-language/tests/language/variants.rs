//! One file for several scenarios.

use crate::{CLIENT, GUEST, accepted, folder};
use rnicsim_scenario::{Scenario, Source, write};

const FILE: &str = r#"
timeout = "1m"
[variant.default]
[variant."6.1"]
Timeout = "3m"
guests.kernel = "6.1"
guests.cpus = 2
node.B.cpus = 4
node.a.modules = "brd"
node.a.files."/x" = "bundled:pair.sh"
[variant.amso]
node.a = { card = "amso1100", timers.accept = "1s" }
node.c = { peer = "idle", address = "192.0.2.3/24" }

[node.a]
card = "chelsio-t5"
address = "192.0.2.1/24"
modules = ["nfs", "nfsd"]
timers.connect = "2s"
files."/X" = "bundled:nvme.sh"
[node.b]
card = "chelsio-t5"
address = "192.0.2.2/24"
[node.p]
peer = "idle"
address = "192.0.2.4/24"

[[fault]]
only-in = ["amso", "DEFAULT"]
node = "a"
on = "rx.syn"
do = "drop"
[[fault]]
node = "b"
on = "rx.fin"
do = "pass"
"#;

fn load(text: &str) -> Result<Vec<Scenario>, String> {
    let root = folder(&[("s.toml", text)]);
    Scenario::load_all(&crate::language(), &[root.path().join("s.toml")])
        .map_err(|error| error.to_string())
}

#[test]
fn each_variant_is_the_file_with_its_changes() {
    let plain = &FILE[FILE.find("[node.a]").unwrap()..].replace("only-in", "#");
    let (nodes, faults) = plain.split_at(plain.find("[[fault]]").unwrap());
    let last_fault = &faults[faults.rfind("[[fault]]").unwrap()..];
    let newer = nodes
        .replace("card =", "kernel = '6.1'\ncard =")
        .replace("modules = [\"nfs\", \"nfsd\"]", "modules = 'brd'\ncpus = 2")
        .replace("[node.b]", "files.'/x' = 'bundled:pair.sh'\n[node.b]\ncpus = 4");
    let amso = nodes.replacen("\"chelsio-t5\"", "'amso1100'\ntimers.accept = '1s'", 1)
        + "[node.c]\npeer = 'idle'\naddress = '192.0.2.3/24'\n";
    let expected = [
        ("s", format!("timeout = '1m'\n{plain}")),
        ("s-6.1", format!("timeout = '3m'\n{newer}{last_fault}")),
        ("s-amso", format!("timeout = '1m'\n{amso}{faults}")),
    ];
    let scenarios = load(FILE).unwrap();
    assert_eq!(scenarios.len(), expected.len());
    for (scenario, (name, text)) in scenarios.iter().zip(expected) {
        assert_eq!(scenario.source.name, name);
        assert_eq!(write::whole(scenario), write::whole(&accepted(&text)));
    }
}

#[test]
fn one_variant_can_be_named() {
    let root = folder(&[("s.toml", FILE), ("plain.toml", CLIENT)]);
    let find = |name| {
        Source::find_one(&crate::language(), &root.path().join(name))
            .map_err(|error| error.to_string())
    };
    assert_eq!(find("s.toml#Amso").unwrap().name, "s-amso");
    assert_eq!(find("s.toml#default").unwrap().name, "s");
    assert!(find("s.toml").unwrap_err().contains("is 3 scenarios, and one is needed: name a"));
    assert!(find("s.toml#asmo").unwrap_err().contains("did you mean `amso`?"));
    assert!(find("plain.toml#x").unwrap_err().contains("there is none here"));
}

#[test]
fn a_mistake_gets_its_place_and_its_variant() {
    let fault = "\n[[fault]]\nnode = 'a'\non = 'start'\ndo = 'pass'\n";
    let many = |count| (0..count).map(|n| format!("[variant.v{n}]\n")).collect::<String>();
    for (text, expected) in [
        ("[variant.x]\nnode.a.cpus = 0".into(), "s.toml:6:15: `cpus` must be from 1 to 16"),
        ("[variant.x]\nnode.a.cpus = 0".into(), "^ in the variant `x`"),
        (
            "[variant.x]\ngests.cpus = 2".into(),
            "s.toml:6:1: unknown key `gests`; did you mean `guests`?",
        ),
        ("[variant.x]\nguests.count = 2".into(), "s.toml:6:8: `count` does not apply to a guest"),
        ("[variant.x]\nguests = 2".into(), "`guests` takes a table"),
        ("[variant.x]\nnode.b.cpus = 2".into(), "node `b` needs a `card`"),
        ("[variant.x.node.a]\nrun = 'a'\nRun = 'b'".into(), "`run` and `Run` are the same key"),
        ("[variant.x]\n[variant.X]".into(), "`x` and `X` are the same name"),
        ("[variant.x]\n[Variant.y]".into(), "`variant` and `Variant` are the same key"),
        ("[variant.x.variant.y]".into(), "unknown key `variant`"),
        ("[variant.'a/b']".into(), "a variant's name has"),
        ("[variant.6.1]".into(), "needs quotes: `[variant.\"6.1\"]`"),
        ("[variant]".into(), "1 to 256 variants"),
        (many(257), "1 to 256 variants"),
        (many(256) + &" ".repeat(16 << 10), "once for each variant"),
        ("[[variant.x.fault]]".into(), "with `only-in = \"x\"`"),
        (format!("[variant.one]{fault}only-in = 'oen'"), "did you mean `one`?"),
        (format!("[variant.one]{fault}only-in = []"), "this fault is in no variant"),
        (format!("{fault}only-in = 'x'"), "`only-in` names variants, and there is none here"),
    ] {
        let error = load(&format!("{GUEST}{text}")).err().unwrap_or_default();
        assert!(error.contains(expected), "{expected}\n{error}");
    }
    let shared = load(&format!("{GUEST}cpus = 0\n{}", many(3))).err().unwrap();
    assert_eq!(shared.matches("must be from").count(), 1, "{shared}");
}

#[test]
fn keys_for_every_guest_need_a_guest() {
    let error = load(&format!("{CLIENT}[variant.x]\nguests.cpus = 2")).err().unwrap();
    assert!(error.contains("s.toml:6:1: this file has no guest"), "{error}");
}

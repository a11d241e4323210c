//! Guests start from snapshots, and nobody has to think about that.

mod support;

use std::fs;
use std::os::unix::fs::{FileExt, symlink};
use std::path::PathBuf;
use std::process::Command;
use support::*;
use tempfile::TempDir;

const PING: &str = "rping -c -a 192.0.2.2 -C 1";

/// A cache that has all of the usual one but its snapshots, and room for scenarios beside it.
struct OwnCache(TempDir);

impl OwnCache {
    fn new() -> OwnCache {
        assert_eq!(said(rnicsim().arg("setup")).status, 0);
        let usual = PathBuf::from(said(rnicsim().args(["cache", "path"])).out.trim());
        let own = OwnCache(TempDir::new().unwrap());
        let entries = own.0.path().join("entries-1");
        fs::create_dir(&entries).unwrap();
        for entry in fs::read_dir(usual.join("entries-1")).unwrap().flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            if name != "snapshots" && !name.ends_with(".partial") {
                symlink(entry.path(), entries.join(name)).unwrap();
            }
        }
        own
    }

    fn command(&self, name: &str, scenario: &str) -> Command {
        let path = self.0.path().join(name);
        fs::write(&path, scenario).unwrap();
        let mut run = rnicsim();
        run.env("RNICSIM_CACHE", self.0.path()).env("RNICSIM_ACCEL", "tcg").arg("run").arg(path);
        run
    }

    /// A run that must pass, and must have started from `origin`.
    #[track_caller]
    fn run(&self, scenario: &str, arguments: &[&str], origin: &str) -> Run {
        let run = Run::of_command(self.command("s.toml", scenario).args(arguments)).passed();
        assert_eq!(run.node("client")["started_from"], origin);
        assert!(run.file("client.console").contains("Linux version"));
        run
    }

    fn snapshots(&self, prefix: &str) -> Vec<PathBuf> {
        let all = fs::read_dir(self.0.path().join("entries-1/snapshots")).unwrap().flatten();
        let named = all.filter(|file| file.file_name().to_string_lossy().starts_with(prefix));
        named.map(|file| file.path()).collect()
    }
}

fn pinging(keys: &str) -> String {
    guest_and_server(&format!("run = '{PING}'\n{keys}"), "")
}

#[test]
fn a_known_guest_boots_nothing_and_a_changed_or_damaged_one_only_what_it_must() {
    let cache = OwnCache::new();
    let mut origins = std::thread::scope(|scope| {
        let first = |name| {
            let mut run = cache.command(name, &pinging(""));
            scope.spawn(move || {
                Run::of_command(&mut run).passed().node("client")["started_from"].to_string()
            })
        };
        [first("a.toml"), first("b.toml")].map(|run| run.join().unwrap())
    });
    origins.sort();
    assert_eq!(origins, [r#""boot""#, r#""card-up""#]);

    a_new_scenario_arrives_after_the_restore(&cache);
    a_damaged_snapshot_is_made_anew(&cache);
    the_driver_loads_anew_for_a_parameter_or_a_fault_on_its_probe(&cache);

    cache.run(&pinging(""), &["--fresh"], "boot");
    let kept = cache.snapshots("");
    let other = pinging("module-args.iw_cxgb4 = 'mpa_rev=1'");
    fs::write(cache.0.path().join("entries-1/snapshots/unfinished.partial"), "").unwrap();
    cache.run(&other, &["--snapshot-limit", "1M"], "before-driver");
    assert!(kept.iter().all(|path| !path.exists()) && cache.snapshots("").is_empty());
}

fn a_new_scenario_arrives_after_the_restore(cache: &OwnCache) {
    let folder = cache.0.path().join("data");
    fs::create_dir(&folder).unwrap();
    // More than twice what the window holds.
    let large: Vec<u8> = (0..9_000_001u32).map(|number| (number % 251) as u8).collect();
    fs::write(folder.join("large"), large).unwrap();
    symlink("/data/large", folder.join("link")).unwrap();
    let sum = said(Command::new("md5sum").arg(folder.join("large"))).out;
    let keys = format!(
        "files.'/data' = 'data'\nrun = 'md5sum /data/link; echo now $(date +%s); ! {PING} && {PING}'"
    );
    let scenario = guest_and_server(&keys, &fault("server", "rx.syn", "rst", ""));
    let now = || std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let before = now();
    let run = cache.run(&scenario.replace("192.0.2.1/", "192.0.2.7/"), &["--seed", "9"], "card-up");
    let output = run.file("client.out");
    assert!(output.contains(&sum[..32]), "{output}");
    let date = output.lines().find_map(|line| line.strip_prefix("now ")).unwrap();
    assert!((before..=now()).contains(&date.parse().unwrap()), "{output}");
    assert_eq!(tshark(&run, "tcp.flags == 2", &["ip.src"]), ["192.0.2.7"; 2]);
    assert_eq!(run.messages("client", "command.hello").len(), 1, "the probe is in the trace");
    let replay = said(rnicsim().arg("replay").arg(&run.folder));
    assert!(replay.out.starts_with("The same as recorded"), "{replay:?}");
}

fn a_damaged_snapshot_is_made_anew(cache: &OwnCache) {
    let [path] = &cache.snapshots("loaded-")[..] else { panic!("there is one") };
    let open = || fs::File::options().read(true).write(true).open(path).unwrap();
    let mut byte = [0];
    open().read_exact_at(&mut byte, 40 << 20).unwrap();
    open().write_all_at(&[byte[0] ^ 1], 40 << 20).unwrap();
    cache.run(&pinging(""), &[], "before-driver");
    open().set_len(50 << 20).unwrap();
    cache.run(&pinging(""), &[], "before-driver");
    cache.run(&pinging(""), &[], "card-up");
}

fn the_driver_loads_anew_for_a_parameter_or_a_fault_on_its_probe(cache: &OwnCache) {
    let keys = "module-args.iw_cxgb4 = 'ep_timeout_secs=7'\nexpect.output = '^7'\n\
                run = 'cat /sys/module/iw_cxgb4/parameters/ep_timeout_secs'";
    cache.run(&guest_and_server(keys, ""), &[], "before-driver");
    cache.run(&guest_and_server(keys, ""), &[], "card-up");
    let options = cache.0.path().join("etc/modprobe.d");
    fs::create_dir_all(&options).unwrap();
    fs::write(options.join("own.conf"), "options iw_cxgb4 ep_timeout_secs=7\n").unwrap();
    let by_file =
        keys.replace("module-args.iw_cxgb4 = 'ep_timeout_secs=7'", "files.'/etc' = 'etc'");
    cache.run(&guest_and_server(&by_file, ""), &[], "before-driver");
    let held = fault("client", "command.hello", "hold", "after = 'power-on'; for = '5ms'");
    let run = cache.run(&(pinging("") + &held), &[], "before-driver");
    assert_eq!(run.result["faults"][0]["fired"], 1);
}

/// Every fall-back to a boot is silent, so this is what shows that each kind of guest can be restored.
#[test]
fn each_kind_of_guest_is_restored_with_its_boot_in_the_trace() {
    let t5 = format!("expect.trace = ['command.hello']\n{}", pinging(""));
    let of_card = |card| pinging("").replace("card = \"chelsio-t5\"", card);
    for (scenario, clock) in [
        (t5, "lockstep"),
        (pinging("iommu = true"), "real"),
        (of_card("card = 'virtio-net'\nsoft-rdma = 'siw'"), "real"),
        (of_card("card = 'intel-x722'"), "real"),
        (of_card("card = 'amso1100'"), "real"),
    ] {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("s.toml"), &scenario).unwrap();
        let run = || {
            let mut run = rnicsim();
            run.args(["run", "--clock", clock]).arg(folder.path().join("s.toml"));
            Run::of_command(run.env("RNICSIM_ACCEL", "tcg")).unless_skipped().map(Run::passed)
        };
        let Some(again) = run().and_then(|_| run()) else { continue };
        assert_eq!(again.node("client")["started_from"], "card-up", "{scenario}");
    }
}

#[test]
#[ignore = "it takes minutes: cargo test --release --test boot_snapshots -- --ignored"]
fn a_hundred_restored_runs_in_a_row_pass() {
    let cache = OwnCache::new();
    cache.run(&pinging(""), &[], "boot");
    for _ in 0..100 {
        cache.run(&pinging(""), &[], "card-up");
    }
}

#[test]
fn by_the_real_clock_arp_is_answered_only_once_linux_listens_and_that_replays() {
    let run = Run::of_text(&guest_and_server("run = 'rping -c -a 192.0.2.2 -C 1'", "")).passed();
    let trace = run.trace();
    let first = |point: &str| {
        trace.iter().find(|event| event["point"] == point).unwrap()["ns"].as_u64().unwrap()
    };
    assert!(first("rx.arp") - first("tx.arp") >= 20_000_000);
    assert_eq!(said(rnicsim().arg("replay").arg(&run.folder)).status, 0);
}

//! What guests get from the cards, each figure beside its baseline from the same run.
//! Words on the command line pick the groups: `siw`, `recording`, `boot`, `idle`.

use qemu::guest::{GuestSpec, Nic};
use qemu::live::files::{DEFAULT_LIMIT, Destination};
use qemu::session::{Ending, Layout, Session};
use qemu::setup::Setup;
use sim::{Address, NodeKind, NodeSpec, Spec};
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const ROUNDS: usize = 3;
const PROGRAM: &str = env!("CARGO_BIN_EXE_rnicsim");

#[derive(Clone, Copy)]
enum Link {
    Chelsio,
    SiwOnOurPort,
    SiwOnQemusSocket,
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(f64::NAN)
}

fn row(work: &str, ours: f64, baseline: f64, unit: &str) {
    println!("{work:<44} {ours:>9.1} {baseline:>9.1} {unit:<6} {:>7.2}", ours / baseline);
}

/// Runs a server's script at 192.0.2.2 and a client's beside it, and returns what the client printed.
fn pair(setup: &Setup, link: Link, mtu: u16, scripts: [String; 2], record: bool) -> Result<String> {
    let (scratch, model) = (
        tempfile::TempDir::new()?,
        devmodel::model("chelsio-t5").ok_or("there is no Chelsio card")?,
    );
    let mut layout = Layout {
        spec: Spec { mtu, ..Spec::new(Vec::new()) },
        guests: Vec::new(),
        taps: Vec::new(),
    };
    for (node, run) in scripts.into_iter().enumerate() {
        let (name, address) = (
            ["server", "client"][node],
            Address { ip: [192, 0, 2, 2 - node as u8].into(), prefix: 24 },
        );
        let (nic, kind) = match link {
            Link::Chelsio => (Nic::Card(model), NodeKind::Card(model.name.into())),
            _ => (Nic::VirtioNet { siw: true }, NodeKind::Port),
        };
        let mut guest = GuestSpec { run, ..GuestSpec::new(node, name, nic, address) };
        if matches!(link, Link::SiwOnQemusSocket) {
            let role = ["server=on", "reconnect-ms=100"][node];
            let netdev = format!(
                "stream,id=link,addr.type=unix,addr.path={},{role}",
                scratch.path().join("link").display()
            );
            let device =
                format!("virtio-net-pci,netdev=link,romfile=,mac={}", layout.spec.mac(node));
            guest.own_link = vec!["-netdev".into(), netdev, "-device".into(), device];
        }
        layout.spec.nodes.push(NodeSpec::new(name, kind));
        layout.guests.push(guest);
    }
    let destination =
        record.then(|| Destination { folder: scratch.path().into(), limit: DEFAULT_LIMIT });
    let mut session = Session::start(&layout, layout.prepare(setup)?, None, destination.as_ref())?;
    match (session.boot()?, session.run(Duration::from_secs(600))?) {
        (Ending::Finished, Ending::Finished) => {
            Ok(String::from_utf8_lossy(&session.nodes[1].output).into_owned())
        }
        endings => Err(format!("{endings:?}").into()),
    }
}

/// Medians of Write and Read bandwidth in MiB/s, and of typical Send latency in µs.
fn perftest(setup: &Setup, link: Link, mtu: u16) -> Result<[f64; 3]> {
    let count = if matches!(link, Link::Chelsio) { 10_000 } else { 200 };
    let bandwidth = |verb| (format!("ib_{verb}_bw -s 65536 -n {count}"), 4);
    let tests = [bandwidth("write"), bandwidth("read"), ("ib_send_lat -s 64 -n 500".into(), 5)];
    let mut scripts = [String::new(), String::new()];
    for (port, (command, column)) in (20_000..).zip(tests.iter().cycle().take(3 * ROUNDS)) {
        scripts[0] += &format!(
            "{command} -R -F -p {port} >/dev/null &\nwait-listen {port}; mark {port}; wait\n"
        );
        scripts[1] += &format!(
            "wait-mark {port}; {command} -R -F -p {port} 192.0.2.2 | awk '$1 == 65536 || $1 == 64 {{ print ${column} }}'\n"
        );
    }
    let figures = pair(setup, link, mtu, scripts, false)?
        .lines()
        .filter_map(|line| line.parse().ok())
        .collect::<Vec<f64>>();
    if figures.len() != 3 * ROUNDS {
        return Err("perftest has failed".into());
    }
    Ok([0, 1, 2].map(|test| median(figures.iter().copied().skip(test).step_by(3).collect())))
}

fn against_siw(setup: &Setup) -> Result<()> {
    for mtu in [9000, 1500] {
        let ours = perftest(setup, Link::Chelsio, mtu)?;
        let (port, socket) = (
            perftest(setup, Link::SiwOnOurPort, mtu)?,
            perftest(setup, Link::SiwOnQemusSocket, mtu)?,
        );
        row(
            &format!("ib_write_bw, 64 KiB, MTU {mtu} / siw"),
            ours[0],
            port[0].max(socket[0]),
            "MiB/s",
        );
        row(
            &format!("ib_read_bw, 64 KiB, MTU {mtu} / siw"),
            ours[1],
            port[1].max(socket[1]),
            "MiB/s",
        );
        row(
            &format!("ib_send_lat, 64 bytes, MTU {mtu} / siw"),
            ours[2],
            port[2].min(socket[2]),
            "µs",
        );
        println!("  siw on our port: {port:.1?}; on QEMU's socket: {socket:.1?}");
    }
    Ok(())
}

fn recording(setup: &Setup) -> Result<()> {
    const PINGS: f64 = 1000.0;
    let rate = |record| -> Result<f64> {
        let mut scripts = [String::new(), String::new()];
        for port in (7000..).take(ROUNDS) {
            scripts[0] += &format!(
                "rping -s -a 192.0.2.2 -p {port} -C {PINGS} &\nwait-listen {port}; mark {port}; wait\n"
            );
            scripts[1] += &format!(
                "wait-mark {port}; time -f 'took %e' rping -c -a 192.0.2.2 -p {port} -C {PINGS}\n"
            );
        }
        let output = pair(setup, Link::Chelsio, 1500, scripts, record)?;
        Ok(PINGS
            / median(
                output
                    .lines()
                    .filter_map(|line| line.strip_prefix("took ")?.parse().ok())
                    .collect(),
            ))
    };
    row("rping with recording / without", rate(true)?, rate(false)?, "1/s");
    Ok(())
}

/// The baseline boots the same kernel and initramfs, with no card and no module, to a shell that says one word.
fn boot(setup: &Setup) -> Result<()> {
    let (scratch, kernel) =
        (tempfile::TempDir::new()?, setup.kernel(qemu::setup::STOCK, "".as_ref())?);
    let run = |arguments: &[&str]| -> Result<f64> {
        let start = Instant::now();
        let done =
            Command::new(PROGRAM).args(arguments).current_dir(&scratch).output()?.status.success();
        done.then(|| start.elapsed().as_secs_f64())
            .ok_or_else(|| format!("{arguments:?} has failed").into())
    };
    run(&["setup", "--initramfs", "guest"])?;
    let to_a_shell = || -> Result<f64> {
        let (start, mut qemu) =
            (Instant::now(), setup.emulator()?.bare(setup.accelerator(&kernel)?));
        let line =
            "console=ttyS0 panic=-1 mitigations=off rdinit=/bin/sh -- -c \"echo in-the-shell\"";
        qemu.args([
            "-M", "q35", "-m", "512M", "-serial", "stdio", "-initrd", "guest", "-append", line,
            "-kernel",
        ])
        .arg(&kernel.image);
        let mut qemu =
            qemu.current_dir(&scratch).stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
        let reached = BufReader::new(qemu.stdout.take().ok_or("no console")?)
            .lines()
            .map_while(|line| line.ok())
            .any(|line| line.trim() == "in-the-shell");
        let took = start.elapsed().as_secs_f64();
        qemu.kill().and(qemu.wait())?;
        reached.then_some(took).ok_or_else(|| "the kernel did not reach a shell".into())
    };
    let (ours, bare) = (0..ROUNDS)
        .map(|_| Ok((run(&["run", "dead-peer"])?, to_a_shell()?)))
        .collect::<Result<(Vec<_>, Vec<_>)>>()?;
    row("dead-peer / booting to a shell", median(ours), median(bare), "s");
    Ok(())
}

/// The cost of a card whose guest has come up and does nothing.
fn idle() -> Result<()> {
    const SPAN: Duration = Duration::from_secs(5);
    let scratch = tempfile::TempDir::new()?;
    let mut shell = Command::new(PROGRAM)
        .arg("shell")
        .current_dir(&scratch)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()?;
    let mut messages = BufReader::new(shell.stderr.take().ok_or("no messages")?).lines();
    messages
        .by_ref()
        .map_while(|line| line.ok())
        .find(|line| line.starts_with("The guest is"))
        .ok_or("the guest did not come up")?;
    let read = |file: &str| std::fs::read_to_string(format!("/proc/{}/{file}", shell.id()));
    let busy =
        || -> Result<f64> { Ok(read("schedstat")?.split(' ').next().unwrap_or_default().parse()?) };
    let before = busy()?;
    std::thread::sleep(SPAN);
    row(
        "an idle card's CPU time / real time",
        (busy()? - before) / 1e6,
        SPAN.as_secs_f64() * 1e3,
        "ms",
    );
    let status = read("status")?;
    let own =
        status.lines().filter(|line| line.starts_with("RssAnon") || line.starts_with("RssFile"));
    let kibibytes: f64 =
        own.filter_map(|line| line.split_whitespace().nth(1)?.parse::<f64>().ok()).sum();
    row("its memory beside the guest's / 32 MiB", kibibytes / 1024.0, 32.0, "MiB");
    drop(shell.stdin.take());
    Ok(shell.wait().map(|_| ())?)
}

fn main() -> Result<()> {
    let picked: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let (wants, setup) = (
        |group: &str| picked.is_empty() || picked.iter().any(|word| word == group),
        Setup::new(Default::default())?,
    );
    println!("{:<44} {:>9} {:>9} {:<6} {:>7}", "median of 3", "ours", "baseline", "", "ratio");
    let groups: [(&str, &dyn Fn() -> Result<()>); 4] = [
        ("siw", &|| against_siw(&setup)),
        ("recording", &|| recording(&setup)),
        ("boot", &|| boot(&setup)),
        ("idle", &idle),
    ];
    groups.iter().filter(|group| wants(group.0)).try_for_each(|group| group.1())
}

//! Two guests, and what they get through their link.

use crate::{Result, in_turns, median, rounds, row};
use live::files::Destination;
use qemu::session::{self, Ending, Prepared};
use scenario::{DEFAULT_RECORD_LIMIT, Topology};
use setup::{GuestCard, GuestSpec, Nic, Setup, SoftRdma};
use sim::{Address, NodeId, NodeKind, NodeSpec, Spec};
use std::time::Duration;

#[derive(Clone, Copy)]
enum Link {
    Chelsio,
    /// rdma-core rings with one store, not with the eight that a real bus would combine.
    ChelsioUncombined,
    X722,
    E810,
    E810OnRoce,
    Rxe,
    SiwOnOurPort,
    SiwOnQemusSocket,
}

/// Runs a server's script at 192.0.2.2 and a client's beside it, and returns what the client printed.
fn pair(setup: &Setup, link: Link, mtu: u16, scripts: [String; 2], record: bool) -> Result<String> {
    let scratch = tempfile::TempDir::new()?;
    let card = match link {
        Link::X722 => "intel-x722",
        Link::E810 | Link::E810OnRoce => "intel-e810",
        _ => "chelsio-t5",
    };
    let model =
        cards::ALL.iter().find(|model| model.name == card).ok_or("there is no such card")?;
    let mut topology = Topology {
        spec: Spec { mtu, ..Spec::new(Vec::new()) },
        guests: Vec::new(),
        taps: Vec::new(),
        clock: scenario::Clock::Real,
    };
    for (node, run) in scripts.into_iter().enumerate() {
        let (name, address) = (
            ["server", "client"][node],
            Address { ip: [192, 0, 2, 2 - node as u8].into(), prefix: 24 },
        );
        let (nic, kind) = match link {
            Link::Chelsio
            | Link::ChelsioUncombined
            | Link::X722
            | Link::E810
            | Link::E810OnRoce => (Nic::Card(model), NodeKind::Card(model)),
            Link::Rxe => (Nic::VirtioNet { soft: Some(SoftRdma::Rxe) }, NodeKind::Port),
            _ => (Nic::VirtioNet { soft: Some(SoftRdma::Siw) }, NodeKind::Port),
        };
        let transport =
            if matches!(link, Link::E810OnRoce | Link::Rxe) { &card::ROCE } else { &card::IWARP };
        let mut guest = GuestSpec {
            run,
            ..GuestSpec::new(
                name,
                vec![GuestCard { transport, ..GuestCard::new(NodeId(node), nic, address) }],
            )
        };
        if matches!(link, Link::SiwOnQemusSocket) {
            let role = ["server=on", "reconnect-ms=100"][node];
            let netdev = format!(
                "stream,id=link,addr.type=unix,addr.path={},{role}",
                scratch.path().join("link").display()
            );
            let device = format!(
                "virtio-net-pci,netdev=link,romfile=,mac={}",
                topology.spec.mac(NodeId(node))
            );
            guest.own_link = vec!["-netdev".into(), netdev, "-device".into(), device];
        }
        topology.spec.nodes.push(NodeSpec { transport, ..NodeSpec::new(name, kind) });
        topology.guests.push(guest);
    }
    let destination =
        record.then(|| Destination { folder: scratch.path().into(), limit: DEFAULT_RECORD_LIMIT });
    let mut session =
        session::start(&topology, Prepared::new(&topology, setup)?, None, destination.as_ref())?;
    match (session.boot()?, session.run(Duration::from_secs(600), false)?) {
        (Ending::Finished, Ending::Finished) => {
            Ok(String::from_utf8_lossy(&session.node(NodeId(1)).output).into_owned())
        }
        endings => Err(format!("{endings:?}").into()),
    }
}

/// Medians of Write and Read bandwidth in MiB/s, and of typical Send latency in µs.
fn perftest(setup: &Setup, link: Link, mtu: u16) -> Result<[f64; 3]> {
    let (count, first_line) = match link {
        Link::Chelsio | Link::X722 | Link::E810 | Link::E810OnRoce => (20_000, ""),
        Link::ChelsioUncombined => (20_000, "export T5_ENABLE_WC=0\n"),
        Link::SiwOnOurPort | Link::SiwOnQemusSocket | Link::Rxe => (200, ""),
    };
    let bandwidth = |verb| (format!("ib_{verb}_bw -s 65536 -n {count}"), 4);
    // perftest asks for more inline bytes than irdma has.
    let inline =
        if matches!(link, Link::X722 | Link::E810 | Link::E810OnRoce) { " -I 0" } else { "" };
    let latency = (format!("ib_send_lat -s 64 -n 500{inline}"), 5);
    let tests = [bandwidth("write"), bandwidth("read"), latency];
    let mut scripts = [first_line; 2].map(String::from);
    for (port, (command, column)) in (20_000..).zip(tests.iter().cycle().take(3 * rounds())) {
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
    if figures.len() != 3 * rounds() {
        return Err("perftest has failed".into());
    }
    Ok([0, 1, 2].map(|test| median(figures.iter().copied().skip(test).step_by(3).collect())))
}

pub fn chelsio_against_siw(setup: &Setup) -> Result<()> {
    against_siw(setup, &[(Link::Chelsio, ""), (Link::ChelsioUncombined, ", no WC")])
}

pub fn intel_against_siw(setup: &Setup) -> Result<()> {
    against_siw(setup, &[(Link::X722, ", X722"), (Link::E810, ", E810")])
}

/// At a path MTU of 4096.
pub fn roce_against_rxe(setup: &Setup) -> Result<()> {
    let (ours, theirs) =
        (perftest(setup, Link::E810OnRoce, 9000)?, perftest(setup, Link::Rxe, 9000)?);
    for (test, (name, unit)) in [
        ("ib_write_bw, 64 KiB", "MiB/s"),
        ("ib_read_bw, 64 KiB", "MiB/s"),
        ("ib_send_lat, 64 bytes", "µs"),
    ]
    .into_iter()
    .enumerate()
    {
        row(&format!("{name}, E810 on RoCEv2 / rxe"), ours[test], theirs[test], unit);
    }
    Ok(())
}

/// Each of `links` has the words that tell its rows apart.
fn against_siw(setup: &Setup, links: &[(Link, &str)]) -> Result<()> {
    for mtu in [9000, 1500] {
        let port = perftest(setup, Link::SiwOnOurPort, mtu)?;
        let socket = perftest(setup, Link::SiwOnQemusSocket, mtu)?;
        for &(link, how) in links {
            let ours = perftest(setup, link, mtu)?;
            for (test, name) in ["ib_write_bw", "ib_read_bw"].into_iter().enumerate() {
                let work = format!("{name}, 64 KiB, MTU {mtu}{how} / siw");
                row(&work, ours[test], port[test].max(socket[test]), "MiB/s");
            }
            row(
                &format!("ib_send_lat, 64 bytes, MTU {mtu}{how} / siw"),
                ours[2],
                port[2].min(socket[2]),
                "µs",
            );
        }
        println!("  siw on our port: {port:.1?}; on QEMU's socket: {socket:.1?}");
    }
    Ok(())
}

/// Each figure has a boot of its own, as one boot's guests keep their luck with the host's cores.
pub fn recording(setup: &Setup) -> Result<()> {
    const PINGS: f64 = 2000.0;
    let rate = |record| -> Result<f64> {
        let scripts = [
            format!("rping -s -a 192.0.2.2 -C {PINGS} &\nwait-listen 7174; mark up; wait"),
            format!("wait-mark up; time -f 'took %e' rping -c -a 192.0.2.2 -C {PINGS}"),
        ];
        let output = pair(setup, Link::Chelsio, 1500, scripts, record)?;
        let took = output.lines().find_map(|line| line.strip_prefix("took "));
        Ok(PINGS / took.ok_or("rping has failed")?.parse::<f64>()?)
    };
    let [with, without] = in_turns(|| rate(true), || rate(false))?;
    row("rping with recording / without", with, without, "1/s");
    Ok(())
}

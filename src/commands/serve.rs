//! `rnicsim serve`: a vfio-user or vhost-user back end for the user's own VM.

use crate::cli::Serve;
use error::{Context, Error, Result};
use firmware::time::Time;
use live::vhost_user::VhostUser;
use live::{DeviceSocket, Inherited, Live, Notice, TimeSource, is_interrupted};
use qemu::arguments;
use qemu::session::{Breakdown, BreakdownCause, Ending, Exit, NodeOutcome};
use runner::expect_trace::TraceMatcher;
use runner::judge::judge;
use runner::outcome::Outcome;
use runner::repeat::shell_word;
use runner::report::text::{one_line, printable};
use runner::run::destination;
use runner::verdict::RunReport;
use scenario::keys::{self, card_name};
use scenario::{Clock, Expectations, Language, Scenario, Source};
use setup::Nic;
use sim::{Input, NodeId, NodeKind, NodeSpec};
use std::cell::RefCell;
use std::hash::{BuildHasher, RandomState};
use std::rc::Rc;

const MEMORY: u64 = 1024;

/// A guest with `card` at 192.0.2.1, and perhaps a server for it.
pub fn default_scenario(language: &Language, card: &str, with_server: bool) -> Result<Scenario> {
    let cards = keys::cards(language.models);
    let card = cards[sim::names::choose("card", card, &cards).map_err(Error::Input)?];
    let rdma = if card == keys::VIRTIO_NET { "soft-rdma = \"siw\"" } else { "" };
    let server = if with_server {
        "[node.server]\npeer = \"rping-server\"\naddress = \"192.0.2.2/24\"\n"
    } else {
        ""
    };
    let text =
        format!("[node.guest]\ncard = \"{card}\"\naddress = \"192.0.2.1/24\"\n{rdma}\n{server}");
    Source::new(language, card, "the default scenario", "".as_ref(), text.as_bytes())?.parse()
}

fn scenario(options: &Serve, language: &Language) -> Result<Scenario> {
    let mut scenario = default_scenario(language, &options.card, options.tap.is_none())?;
    let card = card_name(scenario.topology.guests[0].cards[0].nic);
    if let Some(path) = &options.scenario {
        scenario = Source::find_one(language, path)?.parse()?;
        if !matches!(&scenario.topology.guests[..], [guest] if guest.cards.len() == 1 && card_name(guest.cards[0].nic) == card)
        {
            return Err(Error::Input(format!(
                "to be served, {} must have one guest, and that with only `card = \"{card}\"`",
                scenario.source.shown
            )));
        }
    }
    // The QEMU is not ours.
    scenario.topology.clock = Clock::Real;
    let spec = &mut scenario.topology.spec;
    if let Some(interface) = &options.tap {
        scenario.topology.taps.push((NodeId(spec.nodes.len()), interface.clone()));
        spec.nodes.push(NodeSpec::new(&format!("tap {interface}"), NodeKind::Port));
        // Two of us on one network must not have the same Ethernet addresses.
        spec.seed = RandomState::new().hash_one(0) >> 32;
    }
    spec.seed = options.seed.unwrap_or(spec.seed);
    Ok(scenario)
}

pub fn serve(options: &Serve, language: &Language) -> Result<()> {
    // Taken first, while no descriptor of our own can have its number.
    let inherited = options.fd.map(Inherited::take).transpose()?;
    let scenario = scenario(options, language)?;
    let (guest, spec) = (&scenario.topology.guests[0], &scenario.topology.spec);
    let path = options
        .socket_path
        .as_ref()
        .map(std::path::absolute)
        .transpose()
        .input("use the socket's path")?;
    let socket = match inherited {
        Some(socket) => socket,
        None => Inherited::Listening(DeviceSocket::at(
            options.socket_path.as_deref().unwrap_or("".as_ref()),
        )?),
    };
    let for_run = |path| runner::report::Folder::for_run(path, &scenario.topology);
    let _folder = options.out.as_deref().map(for_run).transpose()?;
    let mut live = Live::new(
        spec.clone(),
        options.out.as_ref().and_then(|folder| destination(&scenario, folder)).as_ref(),
        TimeSource::real(),
    )?;
    let rows = runner::report::gather_rows(&mut live);
    qemu::session::open_taps(&scenario.topology, &mut live)?;
    let once = matches!(socket, Inherited::Connected(_));
    match (guest.cards[0].nic, socket) {
        (Nic::Card(_), Inherited::Listening(door)) => live.open(guest.node(), door)?,
        (Nic::Card(_), Inherited::Connected(socket)) => live.attach(guest.node(), socket)?,
        (_, Inherited::Listening(door)) => {
            live.plug(guest.node(), Box::new(VhostUser::serve(door)?))?
        }
        (_, Inherited::Connected(_)) => {
            return Err(Error::Input("a virtio-net port needs a listening socket".into()));
        }
    }
    let shown = path.map_or("SOCKET".into(), |path| path.to_string_lossy().into_owned());
    let link = match guest.cards[0].nic {
        Nic::Card(model) => arguments::card(0, model.function, &shown),
        Nic::VirtioNet { .. } => arguments::virtio_net(0, &shown, spec.mac(guest.node()), spec.mtu),
    };
    tell!(
        "Serving {}. Give the guest the address {}, and start QEMU 10.1 or later with:",
        card_name(guest.cards[0].nic),
        guest.address()
    );
    let words = arguments::memory(MEMORY).into_iter().chain(link);
    let words: Vec<_> = words.map(|word| shell_word(&word)).collect();
    say!("{}", words.join(" "));
    let matcher = Rc::new(RefCell::new(TraceMatcher::new(&scenario.expected_trace)));
    live.observe(matcher.clone());
    live.input(Input::Start);
    let mut nodes = vec![NodeOutcome::default(); spec.nodes.len()];
    let ending = attend(&mut live, once, &mut nodes)?;
    let cut_files = live.close_files();
    cut_files.iter().for_each(|file| tell!("{}", file.text));
    let status = match &ending {
        Ending::Broken(breakdown) => Err(Error::Machine(breakdown.text.clone())),
        _ => Ok(()),
    };
    let Some(folder) = &options.out else { return status };
    let outcome = Outcome {
        cut_files,
        trace_matched: matcher.borrow().matched(),
        real_time: live.now().since(Time::ZERO),
        ..Outcome::of_world(&mut live.world, nodes, ending)
    };
    let mut report = RunReport::new(&scenario, folder);
    let judgement = judge(&without_script(scenario.clone()), &outcome);
    report.fill_in(&scenario, outcome, &judgement);
    status.and(runner::report::save(&report, rows.take()))
}

/// Of the user's own VM only the card is seen, and no audit is made.
fn without_script(mut scenario: Scenario) -> Scenario {
    let expect = &mut scenario.expectations[scenario.topology.guests[0].node()];
    *expect = Expectations { violations: expect.violations.clone(), ..Expectations::default() };
    Scenario { audit: false, ..scenario }
}

/// Serves until a signal comes, or with `once` until the client has gone. `nodes` get what the peers have done.
fn attend(live: &mut Live, once: bool, nodes: &mut [NodeOutcome]) -> Result<Ending> {
    let mut told = 0;
    while !is_interrupted() {
        while let Some(notice) = live.next_notice() {
            let name = |node: NodeId| one_line(&live.world.spec().nodes[node].name);
            match notice {
                Notice::Attached(_) => tell!("A client has connected"),
                Notice::Detached(node, why) => {
                    tell!(
                        "{}: {}",
                        name(node),
                        why.as_deref().unwrap_or("the client has gone, and the card is reset")
                    );
                    if once && live.world.spec().nodes[node].model().is_some() {
                        return Ok(Ending::Finished);
                    }
                }
                Notice::Warning(node, text) => tell!("warning: {}: {text}", name(node)),
                Notice::Print(node, text) => {
                    nodes[node].keep_output(text.as_bytes());
                    printable(&text).lines().for_each(|line| tell!("{}: {line}", name(node)))
                }
                Notice::Exit(node, status) => {
                    nodes[node].exit = Some(Exit::Status(status));
                    tell!("{} exited with {status}", name(node))
                }
                Notice::Mark(mark) => tell!("The mark {} is set", one_line(&mark)),
                Notice::Unplug(_) => tell!(
                    "A fault asks for the card's removal: in the guest, write 1 to its `remove` file in /sys/bus/pci/devices"
                ),
                Notice::Order(_, order) => {
                    tell!(
                        "A fault asks for `{}`, which only rnicsim's own guests can do",
                        order.name()
                    )
                }
                Notice::Reboot(node) => tell!(
                    "A fault asks for a reboot: the card of {} is silent until you reset its VM",
                    name(node)
                ),
                Notice::OverMemory(text) | Notice::OverTime(text) => {
                    return Ok(Ending::Broken(Breakdown { cause: BreakdownCause::Memory, text }));
                }
                Notice::Ready(_) | Notice::Step(..) => {}
            }
        }
        for violation in &live.world.violations()[told..] {
            tell!(
                "The driver broke its contract at {} ({}): {}",
                violation.time,
                violation.kind.name(),
                violation.text
            );
        }
        told = live.world.violations().len();
        live.turn(None)?;
    }
    Ok(Ending::Finished)
}

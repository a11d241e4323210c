//! Seeded fault schedules: two nodes, a workload, a few faults and a teardown, all from one number.
//!
//! Whatever the faults, data that is reported as delivered is intact, each request completes exactly
//! once, each connect has one result and each connection one close, and nothing is left on a card.
//! If no fault fires and nothing is cut short, all requests succeed.

mod faults;
mod user;
mod workloads;

use crate::host::Card;
use crate::lab::Lab;
use crate::rig::{self, PORT, Rig};
use crate::verbs::Event;
use firmware::Map;
use rand_core::{RngCore, SeedableRng};
use sim::faults::{Action, FaultSpec};
use sim::{Input, NodeId, NodeKind, NodeSpec, PeerKind};
use std::time::Duration;
use user::{Ending, User};

/// Longer than any chain of time-outs that the faults can cause.
const LONG: Duration = Duration::from_secs(200);

pub struct Dice(rand_pcg::Pcg64Mcg);

impl Dice {
    pub fn new(seed: u64) -> Dice {
        Dice(SeedableRng::seed_from_u64(seed))
    }

    pub fn below(&mut self, end: u64) -> u64 {
        self.0.next_u64() % end
    }

    fn one_in(&mut self, odds: u64) -> bool {
        self.below(odds) == 0
    }

    fn pick<T: Clone>(&mut self, options: &[T]) -> T {
        options[self.below(options.len() as u64) as usize].clone()
    }

    /// Below `2^bits`, with each order of magnitude as likely as the next.
    fn scale(&mut self, bits: u64) -> u64 {
        let end = 2 << self.below(bits);
        self.below(end)
    }
}

/// What a schedule came to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Outcome {
    pub faults_fired: u64,
    pub connected: u64,
    pub requests_done: u64,
    pub requests_undone: u64,
}

impl std::ops::AddAssign for Outcome {
    fn add_assign(&mut self, other: Outcome) {
        self.faults_fired += other.faults_fired;
        self.connected += other.connected;
        self.requests_done += other.requests_done;
        self.requests_undone += other.requests_undone;
    }
}

fn kind_of(node: &NodeSpec) -> &'static str {
    node.model().map_or("peer", |model| model.name)
}

/// The schedules for some cards of one transport.
pub struct Schedules {
    cards: Vec<Card>,
    /// For each kind of node, the points that messages cross in these workloads, and how often at most.
    points: Map<&'static str, Map<String, u64>>,
}

impl Schedules {
    /// Finds the points by watching all of them in runs without faults.
    pub fn learn(cards: &[Card]) -> Schedules {
        let mut points = Map::<_, Map<_, _>>::default();
        for seed in 0..60 {
            let watch = |_: &mut Dice, nodes: &[NodeSpec]| {
                let at = |node: NodeId| {
                    let points = sim::faults::points(&nodes[node]).into_iter();
                    points.map(move |point| FaultSpec::new(node, &point.to_string(), Action::Pass))
                };
                (0..nodes.len()).map(NodeId).flat_map(at).collect()
            };
            let (lab, _) = play(seed, cards, false, |_| (), watch);
            let world = lab.world();
            for rule in world.rules().iter().filter(|rule| rule.seen > 0) {
                let of_kind =
                    points.entry(kind_of(&world.spec().nodes[rule.spec.node])).or_default();
                let most = of_kind.entry(rule.spec.on.clone()).or_default();
                *most = rule.seen.max(*most);
            }
        }
        Schedules { cards: cards.to_vec(), points }
    }

    /// Panics if a promise is broken.
    pub fn run(&self, seed: u64) -> Outcome {
        self.run_with(seed, false, |_| ()).1
    }

    /// `prepare` sees the lab before anything has happened in it.
    pub fn run_with(&self, seed: u64, traced: bool, prepare: impl FnOnce(&Lab)) -> (Lab, Outcome) {
        play(seed, &self.cards, traced, prepare, |dice, nodes| {
            faults::draw(dice, nodes, &self.points)
        })
    }
}

fn world(
    seed: u64,
    cards: &[Card],
    traced: bool,
    dice: &mut Dice,
) -> (sim::Spec, Option<PeerKind>) {
    use PeerKind::*;
    let cards = [dice.pick(cards), dice.pick(cards)];
    let peers =
        [RpingServer, RpingServer, RpingClient, RpingClient, UcmatoseServer, RejectingServer];
    let peer = dice.one_in(3).then(|| dice.pick(&peers));
    let mut spec = rig::spec(&cards[..2 - peer.iter().len()], peer.as_slice());
    (spec.seed, spec.traced, spec.mtu) = (seed, traced, dice.pick(&[576, 1500, 1500, 9000]));
    let known = spec.newest_revision();
    for node in &mut spec.nodes {
        if let NodeKind::Peer(peer) = &mut node.kind {
            (peer.count, peer.size) = (1 + dice.below(3), 64 + dice.scale(13) as u32);
            // A card resets a revision that it does not know, and the built-in client does not fall back.
            let newest = if peer.kind == RpingClient { known.unwrap_or(2) } else { 2 };
            node.offer.revision = Some(newest - dice.below(2) as u8);
            node.offer.markers = Some(dice.one_in(3));
        } else if node.model().is_some_and(|model| model.mpa_revision.is_some()) && dice.one_in(4) {
            node.offer.revision = Some(0);
        }
    }
    (spec, peer)
}

fn play(
    seed: u64,
    cards: &[Card],
    traced: bool,
    prepare: impl FnOnce(&Lab),
    faults: impl FnOnce(&mut Dice, &[NodeSpec]) -> Vec<FaultSpec>,
) -> (Lab, Outcome) {
    let dice = &mut Dice::new(seed);
    let (mut spec, peer) = world(seed, cards, traced, dice);
    spec.faults = faults(dice, &spec.nodes);
    let lab = Lab::new(spec);
    prepare(&lab);
    let mut rig = Rig::with(lab.clone(), cards, 63);
    let mut users = workloads::draw(dice, &mut rig.hosts, peer);
    for (user, host) in users.iter().zip(&mut rig.hosts) {
        if !user.is_client {
            host.listen(PORT);
        }
    }
    lab.handle(Input::Start);
    if users[0].is_client {
        users[0].connect(&mut rig.hosts[0], rig::server(NodeId(1)));
    }

    let cut_short = dice.one_in(3);
    let first_span = if cut_short { Duration::from_micros(dice.scale(9)) } else { LONG };
    run(&mut rig, &mut users, first_span);
    let harmed = || {
        lab.world().rules().iter().any(|rule| rule.fired > 0 && rule.spec.action != Action::Pass)
    };
    let fits = !matches!(peer, Some(PeerKind::UcmatoseServer | PeerKind::RejectingServer));
    if fits && !cut_short && !harmed() {
        assert!(
            users.iter().all(User::has_succeeded),
            "the work is not done, though nothing failed"
        );
        assert!(peer != Some(PeerKind::RpingClient) || lab.machine(NodeId(1)).exit == Some(0));
    }
    let first = dice.below(2) as usize;
    for node in (0..users.len()).cycle().skip(first).take(users.len()) {
        let ending =
            dice.pick(&[Ending::Disconnect, Ending::Disconnect, Ending::Abort, Ending::Destroy]);
        users[node].end(&mut rig.hosts[node], ending);
        let span = if dice.one_in(3) { LONG } else { Duration::from_micros(dice.scale(6)) };
        run(&mut rig, &mut users, span);
    }
    run(&mut rig, &mut users, LONG);
    for (user, host) in users.iter_mut().zip(&mut rig.hosts) {
        user.check_closed();
        user.end(host, Ending::Abort);
    }
    run(&mut rig, &mut users, LONG);

    let faults_fired = lab.world().rules().iter().filter(|rule| rule.fired > 0).count() as u64;
    let mut outcome = Outcome { faults_fired, ..Outcome::default() };
    users.iter().for_each(|user| outcome += user.settle_accounts());
    rig.finish();
    if peer.is_some() {
        assert!(
            !lab.machine(NodeId(1)).printed.contains("mismatch"),
            "{}",
            lab.machine(NodeId(1)).printed
        );
        // A peer has no keep-alive, so one that never heard of the end rightly stays.
        let left = lab.world().state(NodeId(1));
        assert!(
            harmed() || left.connections.len() + left.qps.len() + left.regions.len() == 0,
            "{left:?}"
        );
    }
    (lab, outcome)
}

fn run(rig: &mut Rig, users: &mut [User], span: Duration) {
    let until = rig.lab.now() + span;
    while rig.step(until) {
        for (user, host) in users.iter_mut().zip(&mut rig.hosts) {
            let events: Vec<Event> = std::mem::take(&mut host.events);
            events.into_iter().for_each(|event| user.react(host, event));
        }
    }
}

//! Chooses each next trial, by what the earlier ones have reached.
//!
//! Single mishaps wait in lanes, one for each family at each phase. Every lane is served once, and
//! then the one that has found the most for its time. Later each gets a share in proportion to that.
//! A trial that was new is kept, and varied.

use super::census::{Phase, Place};
use super::mishaps::{Family, Mishap, Repertoire};
use super::ranking;
use super::trial::{MOST_MISHAPS, Trial};
use crate::cli::Shard;
use firmware::gate::Boundary;
use rand_core::RngCore;
use rand_pcg::Pcg32;
use serde::{Deserialize, Serialize};
use sim::NodeSpec;
use sim::faults::{Action, Order};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

/// Once each lane has been served, one trial in so many is a variation.
const VARY_EVERY: u64 = 4;
/// A search has run out of trials when so many draws give none that is new.
const MOST_DRAWS: usize = 1000;
/// Most of a driver's failure paths are for connections that end.
const ENDING_WEIGHT: f64 = 3.0;
/// For so many mishaps the best lane takes all. In a long search it would starve the others.
const GREEDY_MISHAPS: u32 = 150;
/// How far down a lane a mishap is sought that can share a trial with another.
const LOOK_AHEAD: usize = 12;
const LONGEST_HOLD_MS: u64 = 3000;

/// What a trial has reached that none had before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum News {
    #[default]
    Nothing,
    /// Only a defect that was found before.
    OldDefect,
    Order,
    Code,
    /// A defect that only leaks memory. A leak that was found before counts for nothing.
    Leak,
    Defect,
}

/// A trial that is worth varying, with the messages that it had.
#[derive(Clone, Serialize, Deserialize)]
pub struct Kept {
    pub trial: Trial,
    pub places: Vec<Place>,
    /// What was new in it.
    pub news: News,
}

#[derive(Default)]
struct Lane {
    waiting: VecDeque<Mishap>,
    /// How many of its mishaps have been handed out.
    served: u32,
    /// What those have cost beyond that, in plain trials.
    excess: f64,
    gain: f64,
}

pub struct Strategy {
    repertoire: Repertoire,
    nodes: Vec<NodeSpec>,
    shard: Option<Shard>,
    lanes: BTreeMap<(Phase, Family), Lane>,
    /// Mishaps that another in their trial has kept from happening.
    again: VecDeque<Mishap>,
    /// The first is the scenario as it is.
    kept: Vec<Kept>,
    /// Variations that come before those by chance, the last one first.
    sequels: Vec<Trial>,
    /// Of the trials that have been handed out.
    titles: BTreeSet<String>,
    turn: u64,
    dice: Pcg32,
}

impl Strategy {
    /// `places` are those of the scenario as it is.
    pub fn new(
        repertoire: Repertoire,
        nodes: &[NodeSpec],
        places: Vec<Place>,
        shard: Option<Shard>,
        seed: u64,
    ) -> Strategy {
        let mut lanes: BTreeMap<_, Lane> = BTreeMap::new();
        for mishap in ranking::in_order(&repertoire, &places) {
            lanes.entry((mishap.phase, mishap.family)).or_default().waiting.push_back(mishap);
        }
        Strategy {
            repertoire,
            nodes: nodes.into(),
            shard,
            lanes,
            again: VecDeque::new(),
            sequels: Vec::new(),
            kept: vec![Kept { trial: Trial::default(), places, news: News::Nothing }],
            titles: BTreeSet::new(),
            turn: 0,
            dice: Pcg32::new(seed, 0),
        }
    }

    /// How many single mishaps have not been tried.
    pub fn waiting(&self) -> usize {
        self.lanes.values().map(|lane| lane.waiting.len()).sum()
    }

    /// For each family at each phase, how many have been tried and how many have not.
    pub fn progress(&self) -> BTreeMap<(Family, Phase), (u32, usize)> {
        let row = |(&(phase, family), lane): (_, &Lane)| {
            ((family, phase), (lane.served, lane.waiting.len()))
        };
        self.lanes.iter().map(row).collect()
    }

    /// Takes note of a trial of an earlier search.
    pub fn recall(&mut self, title: String, happened: &Trial, news: News) {
        self.titles.insert(title);
        for mishap in &happened.mishaps {
            if let Some(lane) = self.lanes.get_mut(&(mishap.phase, mishap.family))
                && let Some(place) =
                    lane.waiting.iter().position(|waiting| waiting.faults == mishap.faults)
            {
                lane.waiting.remove(place);
                lane.served += 1;
                lane.gain += news.gain();
            }
        }
    }

    /// Takes a trial to vary, of this search or an earlier one.
    pub fn keep(&mut self, kept: Kept) {
        if matches!(kept.news, News::Code | News::Leak) {
            self.plan_sequel(&kept);
        }
        self.kept.push(kept);
    }

    fn is_usual(&self, place: &Place) -> bool {
        let mut usual = self.kept[0].places.iter();
        usual.any(|usual| (usual.at.node, &usual.at.on) == (place.at.node, &place.at.on))
    }

    /// Plans a trial that has ended a connection again, with the program killed at the driver's last answer to that.
    /// The unload then follows at once, and not when a timer that was left running has fired without harm.
    fn plan_sequel(&mut self, kept: &Kept) {
        let mishaps = &kept.trial.mishaps;
        if mishaps.len() == MOST_MISHAPS || mishaps.iter().all(|one| one.family != Family::Ending) {
            return;
        }
        let answers = kept.places.iter().filter(|place| {
            self.repertoire.point(place).is_some_and(|point| point.boundary == Boundary::Command)
                && place.phase != Phase::Unload
                && !self.is_usual(place)
        });
        let Some(last) = answers.max_by_key(|place| place.turn) else { return };
        let is_a_kill = |mishap: &Mishap| matches!(&mishap.faults[..], [only] if only.action == Action::Guest(Order::Kill));
        if let Some(kill) = self.repertoire.at(last).into_iter().find(is_a_kill) {
            self.sequels.push(Trial { mishaps: [&mishaps[..], &[kill]].concat(), ..kept.trial });
        }
    }

    /// Takes what came of `trial`: the mishaps of it that `happened`, and how many plain trials it `cost`.
    pub fn learn(&mut self, trial: &Trial, happened: &Trial, news: News, cost: f64) {
        for mishap in &trial.mishaps {
            let Some(lane) = self.lanes.get_mut(&(mishap.phase, mishap.family)) else { continue };
            lane.excess += (cost - 1.0).max(0.0) / trial.mishaps.len() as f64;
            if happened.mishaps.contains(mishap) {
                lane.gain += news.gain();
            }
        }
        // Behind a defect a mishap may have been without its effect.
        let is_hidden = matches!(news, News::OldDefect | News::Defect);
        if let [first, second] = &trial.mishaps[..]
            && trial.seed.is_none()
            && self.are_apart(first, second)
        {
            let missed = trial
                .mishaps
                .iter()
                .filter(|mishap| is_hidden || !happened.mishaps.contains(mishap));
            self.again.extend(missed.cloned());
        }
    }

    /// By content, as the shards' lists can differ: each has watched runs of its own.
    fn is_ours(&self, title: &str) -> bool {
        let hash = title.bytes().fold(0, |hash, byte| (hash * 31 + usize::from(byte)) % 1_000_003);
        Shard::has(self.shard, hash)
    }

    fn is_open(&self, trial: &Trial) -> bool {
        let title = trial.title(&self.nodes);
        self.is_ours(&title) && !self.titles.contains(&title)
    }

    /// The next trial. `None` once there is none that has not been handed out.
    pub fn next(&mut self) -> Option<Trial> {
        self.turn += 1;
        let has_sampled =
            self.lanes.values().all(|lane| lane.served > 0 || lane.waiting.is_empty());
        let mut trial = None;
        if has_sampled && self.turn.is_multiple_of(VARY_EVERY) {
            trial = self.next_sequel().or_else(|| self.vary());
        }
        while has_sampled && trial.is_none() && !self.again.is_empty() {
            trial = self.again.pop_front().map(Trial::of).filter(|trial| self.is_open(trial));
        }
        let trial = trial.or_else(|| self.sweep()).or_else(|| self.vary())?;
        self.titles.insert(trial.title(&self.nodes));
        Some(trial)
    }

    /// An earlier search may have run any number of them.
    fn next_sequel(&mut self) -> Option<Trial> {
        while let Some(sequel) = self.sequels.pop() {
            if self.is_open(&sequel) {
                return Some(sequel);
            }
        }
        None
    }

    /// The lane with the best claim, and the place in it of the first mishap that `suits`.
    fn best(&self, suits: impl Fn(&Mishap) -> bool) -> Option<((Phase, Family), usize)> {
        let served: u32 = self.lanes.values().map(|lane| lane.served).sum();
        let claim = |family: Family, lane: &Lane| {
            let weight = if family == Family::Ending { ENDING_WEIGHT } else { 1.0 };
            let cost = 1.0 + f64::from(lane.served) + lane.excess;
            let rate = weight * (1.0 + lane.gain).max(0.1) / cost;
            let promise = if served < GREEDY_MISHAPS { rate } else { rate / cost };
            if lane.served == 0 { f64::INFINITY } else { promise }
        };
        let open = self.lanes.iter().filter_map(|(key, lane)| {
            let place = lane.waiting.iter().take(LOOK_AHEAD).position(&suits)?;
            Some(((*key, place), claim(key.1, lane)))
        });
        // Of equal claims, the last counts.
        open.rev().max_by(|a, b| a.1.total_cmp(&b.1)).map(|(choice, _)| choice)
    }

    fn take(&mut self, (key, place): ((Phase, Family), usize)) -> Option<Mishap> {
        let mishap = self.lanes.get_mut(&key)?.waiting.remove(place)?;
        let is_open = self.is_open(&Trial::of(mishap.clone()));
        self.lanes.get_mut(&key)?.served += u32::from(is_open);
        is_open.then_some(mishap)
    }

    /// Whether two mishaps are of different connections, so that one trial can show what each does.
    fn are_apart(&self, first: &Mishap, second: &Mishap) -> bool {
        let is_at_a_peer = |mishap: &Mishap| self.repertoire.is_peer(mishap.faults[0].node);
        if is_at_a_peer(first) && is_at_a_peer(second) {
            return first.faults[0].node != second.faults[0].node;
        }
        first.is_of_one_connection()
            && second.is_of_one_connection()
            && first.connects != second.connects
    }

    fn sweep(&mut self) -> Option<Trial> {
        let first = loop {
            if let Some(mishap) = self.take(self.best(|_| true)?) {
                break mishap;
            }
        };
        let with =
            |second: &Mishap| Trial { mishaps: vec![first.clone(), second.clone()], seed: None };
        let choice =
            self.best(|second| self.are_apart(&first, second) && self.is_open(&with(second)));
        Some(
            choice
                .and_then(|choice| self.take(choice))
                .map_or(Trial::of(first.clone()), |second| with(&second)),
        )
    }

    fn draw(&mut self, count: usize) -> usize {
        self.dice.next_u32() as usize % count.max(1)
    }

    fn vary(&mut self) -> Option<Trial> {
        for _ in 0..MOST_DRAWS {
            // The later of two draws, as earlier ones have had more turns.
            let parent = self.draw(self.kept.len()).max(self.draw(self.kept.len()));
            let mut trial = self.kept[parent].trial.clone();
            match self.draw(8) {
                // With one processor a seed changes little.
                0 if self.repertoire.has_rivals || self.draw(4) == 0 => {
                    trial.seed = Some(self.dice.next_u32().into())
                }
                1 => self.shift(&mut trial),
                _ => {
                    if trial.mishaps.len() == MOST_MISHAPS {
                        trial.mishaps.remove(self.draw(MOST_MISHAPS));
                    }
                    let Some(mishap) = self.draw_mishap(parent) else { continue };
                    if !trial.mishaps.contains(&mishap) {
                        trial.mishaps.push(mishap);
                    }
                }
            }
            if trial != self.kept[parent].trial && self.is_open(&trial) {
                return Some(trial);
            }
        }
        None
    }

    /// One at a message of a kept trial: mostly at one that its mishaps have brought about.
    fn draw_mishap(&mut self, parent: usize) -> Option<Mishap> {
        let wish = self.draw(4);
        let all = &self.kept[parent].places;
        let suits = |place: &&Place| match wish {
            0 => true,
            1 => place.is_aftermath && place.phase != Phase::Unload,
            _ => !self.is_usual(place),
        };
        let mut places: Vec<_> = all.iter().filter(suits).cloned().collect();
        let index = self.draw(places.len());
        let mut place = (index < places.len()).then(|| places.swap_remove(index))?;
        if self.draw(4) == 0 {
            place.at.nth = 1 + self.draw(place.count as usize) as u64;
        }
        let mut mishaps = self.repertoire.at(&place);
        // By family first: there are many values, and one death.
        let families: BTreeSet<_> = mishaps.iter().map(|mishap| mishap.family).collect();
        let family = families.iter().nth(self.draw(families.len()))?;
        mishaps.retain(|mishap| mishap.family == *family);
        let index = self.draw(mishaps.len());
        Some(mishaps.swap_remove(index))
    }

    /// Gives a hold another length, for another interleaving.
    fn shift(&mut self, trial: &mut Trial) {
        let lone = trial.mishaps.iter_mut().filter(|mishap| mishap.faults.len() == 1);
        for fault in lone.flat_map(|mishap| &mut mishap.faults) {
            if let Action::HoldFor(span) = &mut fault.action {
                // A card is never as late as a network can be.
                let most = if self.repertoire.is_peer(fault.node) { LONGEST_HOLD_MS } else { 400 };
                *span = Duration::from_millis(1 + self.draw(most as usize) as u64);
            }
        }
    }
}

impl News {
    fn gain(self) -> f64 {
        match self {
            News::OldDefect => -0.5,
            News::Nothing => 0.0,
            News::Order => 0.2,
            News::Code | News::Leak | News::Defect => 1.0,
        }
    }

    /// Whether a trial with it is worth varying. Each variation of a defect would end in it, unless it only leaks.
    pub fn is_worth_keeping(self) -> bool {
        matches!(self, News::Order | News::Code | News::Leak)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use sim::faults::FaultSpec;

    /// For the bundled `rping`, as if each point had been crossed at each phase.
    fn strategy() -> Strategy {
        let topology =
            scenario::Source::find_one("rping".as_ref()).unwrap().parse().unwrap().topology;
        let mut places = Vec::new();
        for (index, node) in topology.spec.nodes.iter().enumerate() {
            for point in sim::faults::points(node) {
                for (phase, nth) in Phase::ALL.into_iter().zip(1..) {
                    places.push(Place {
                        at: FaultSpec {
                            nth,
                            ..FaultSpec::new(index, &point.to_string(), Action::Pass)
                        },
                        phase,
                        connects: nth as usize / 3,
                        rank: 0,
                        count: 6,
                        has_connection: true,
                        numbers: vec![Some(1); point.fields.len()],
                        is_aftermath: false,
                        turn: 0,
                    });
                }
            }
        }
        Strategy::new(Repertoire::new(&topology, vec![0]), &topology.spec.nodes, places, None, 1)
    }

    #[test]
    fn each_family_is_tried_at_each_phase_before_any_lane_leads_twice() {
        let mut strategy = strategy();
        let lanes = strategy.lanes.len();
        assert!(lanes > 50, "{lanes}");
        let trials: Vec<_> = (0..lanes).filter_map(|_| strategy.next()).collect();
        let sampled = trials
            .iter()
            .flat_map(|trial| &trial.mishaps)
            .map(|mishap| (mishap.family, mishap.phase));
        assert_eq!(sampled.collect::<BTreeSet<_>>().len(), lanes);
    }

    #[test]
    fn mishaps_share_a_trial_only_if_neither_can_keep_the_other_from_happening() {
        let mut strategy = strategy();
        let trials: Vec<_> = (0..200).filter_map(|_| strategy.sweep()).collect();
        let pairs = trials.iter().filter_map(|trial| trial.mishaps.first_chunk::<2>());
        let is_at_the_guest = |mishap: &Mishap| mishap.faults[0].node == 0;
        let (with_guest, of_peers): (Vec<_>, Vec<_>) =
            pairs.partition(|pair| pair.iter().any(is_at_the_guest));
        assert!(!with_guest.is_empty() && !of_peers.is_empty());
        for [first, second] in of_peers {
            assert_ne!(first.faults[0].node, second.faults[0].node);
        }
        for [first, second] in with_guest {
            assert_ne!(first.connects, second.connects);
            assert!(![first.family, second.family].contains(&Family::Death));
        }
    }

    #[test]
    fn a_peer_ends_a_connection_in_each_way_before_it_repeats_one_at_another_message() {
        let strategy = strategy();
        let lane = &strategy.lanes[&(Phase::Handshake, Family::Ending)];
        let deeds = lane.waiting.iter().take(8).map(|mishap| {
            let faults = mishap.faults.iter();
            format!("{:?}", Vec::from_iter(faults.map(|one| (one.node, &one.action, one.delay))))
        });
        assert_eq!(deeds.collect::<BTreeSet<_>>().len(), 8);
    }

    #[test]
    fn an_ending_is_tried_again_with_a_kill_at_the_last_command_that_it_has_brought_about() {
        let mut strategy = strategy();
        let ending = strategy.lanes[&(Phase::Handshake, Family::Ending)].waiting[0].clone();
        let mut places = strategy.kept[0].places.clone();
        strategy.kept[0].places.retain(|place| place.at.on != "command.abort-rpl");
        (0..).zip(&mut places).for_each(|(turn, place)| place.turn = turn);
        let kept = |trial, news| Kept { trial, places: places.clone(), news };
        strategy.keep(kept(Trial::default(), News::Code));
        strategy.keep(kept(Trial::of(ending.clone()), News::Order));
        strategy.keep(kept(Trial::of(ending.clone()), News::Code));
        let [sequel] = &strategy.sequels.clone()[..] else { panic!("{:?}", strategy.sequels) };
        let [first, kill] = &sequel.mishaps[..] else { panic!("{sequel:?}") };
        assert_eq!((first, kill.phase), (&ending, Phase::Close));
        assert_eq!(kill.faults[0].on, "command.abort-rpl");
        assert!((0..100).any(|_| strategy.next().as_ref() == Some(sequel)));

        let open = Trial { seed: Some(1), ..sequel.clone() };
        strategy.sequels = vec![open.clone(), sequel.clone()];
        assert_eq!(strategy.next_sequel(), Some(open), "one that has run takes no turn");
    }

    #[test]
    fn news_draws_trials_and_a_shallow_defect_does_not() {
        let mut strategy = strategy();
        let mut counts: BTreeMap<Family, u32> = BTreeMap::new();
        for _ in 0..400 {
            let trial = strategy.next().unwrap();
            let family = trial.mishaps.first().map(|mishap| mishap.family);
            let news = match family {
                Some(Family::Death) => News::OldDefect,
                Some(Family::Reset) => News::Code,
                _ => News::Nothing,
            };
            strategy.learn(&trial, &trial, news, 1.0);
            *counts.entry(family.unwrap_or(Family::Delay)).or_default() += 1;
        }
        assert!(counts[&Family::Reset] > 5 * counts[&Family::Death], "{counts:?}");
    }

    #[test]
    fn a_family_that_always_finds_a_little_starves_no_other() {
        let mut strategy = strategy();
        for _ in 0..600 {
            let trial = strategy.next().unwrap();
            let ends = trial.mishaps.iter().any(|mishap| mishap.family == Family::Ending);
            strategy.learn(&trial, &trial, if ends { News::Order } else { News::Nothing }, 1.0);
        }
        for (lane, (served, waiting)) in strategy.progress() {
            assert!(served >= 3 || waiting == 0, "{lane:?}: {served}");
        }
    }

    #[test]
    fn variations_of_kept_trials_have_up_to_three_mishaps_and_other_seeds() {
        let mut strategy = strategy();
        let mut trials = Vec::new();
        for _ in 0..60 {
            let trial = strategy.vary().unwrap();
            let places = strategy.kept[0].places[..50].into();
            strategy.keep(Kept { trial: trial.clone(), places, news: News::Order });
            trials.push(trial);
        }
        assert_eq!(trials.iter().map(|trial| trial.mishaps.len()).max(), Some(MOST_MISHAPS));
        assert!(trials.iter().any(|trial| trial.seed.is_some()));
    }
}

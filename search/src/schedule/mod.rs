//! Chooses each next trial, by what the earlier ones have reached.
//!
//! Single mutations wait in buckets, one for each family at each phase. Every bucket is served once, and
//! then the one that has found the most for its time. Later each gets a share in proportion to that.
//! A trial that was new joins the corpus, and is varied.

mod ranking;

use crate::corpus::{Corpus, CorpusEntry, Feedback};
use crate::mutate::Mutator;
use crate::mutate::vary::{Variation, follow_up};
use crate::shard::Shard;
use crate::trace_index::InjectionSite;
use crate::trial::{Mutation, Trial};
use firmware::transport::Phase;
use rand_pcg::Pcg32;
use scenario::defect::Family;
use setup::digest;
use sim::NodeSpec;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

/// Once each bucket has been served, one trial in so many is a variation.
const VARY_EVERY: u64 = 4;
/// A search has run out of trials when so many draws give none that is new.
const MOST_DRAWS: usize = 1000;
/// Most of a driver's failure paths are for connections that end.
const ENDING_WEIGHT: f64 = 3.0;
/// For so many mutations the best bucket takes all. In a long search it would starve the others.
const GREEDY_MUTATIONS: u32 = 150;
/// How far down a bucket a mutation is sought that can share a trial with another.
const LOOK_AHEAD: usize = 12;

#[derive(Default)]
struct Bucket {
    waiting: VecDeque<Mutation>,
    /// How many of its mutations have been handed out.
    served: u32,
    /// What those have cost beyond that, in plain trials.
    excess: f64,
    gain: f64,
}

pub struct Scheduler {
    mutator: Mutator,
    nodes: Vec<NodeSpec>,
    shard: Option<Shard>,
    buckets: BTreeMap<(Phase, Family), Bucket>,
    /// Mutations that another in their trial has kept from happening.
    again: VecDeque<Mutation>,
    corpus: Corpus,
    /// Variations that come before those by chance, the last one first.
    follow_ups: Vec<Trial>,
    /// Of the trials that have been handed out.
    titles: BTreeSet<String>,
    turn: u64,
    dice: Pcg32,
}

impl Scheduler {
    /// `sites` are those of the scenario as it is.
    pub fn new(
        mutator: Mutator,
        nodes: &[NodeSpec],
        sites: Vec<InjectionSite>,
        shard: Option<Shard>,
        seed: u64,
    ) -> Scheduler {
        let mut buckets: BTreeMap<_, Bucket> = BTreeMap::new();
        for mutation in ranking::in_order(&mutator, &sites) {
            buckets
                .entry((mutation.phase, mutation.family))
                .or_default()
                .waiting
                .push_back(mutation);
        }
        Scheduler {
            mutator,
            nodes: nodes.into(),
            shard,
            buckets,
            again: VecDeque::new(),
            follow_ups: Vec::new(),
            corpus: Corpus::new(sites),
            titles: BTreeSet::new(),
            turn: 0,
            dice: Pcg32::new(seed, 0),
        }
    }

    /// How many single mutations have not been tried.
    pub fn waiting(&self) -> usize {
        self.buckets.values().map(|bucket| bucket.waiting.len()).sum()
    }

    /// For each family at each phase, how many have been tried and how many have not.
    pub fn progress(&self) -> BTreeMap<(Family, Phase), (u32, usize)> {
        let row = |(&(phase, family), bucket): (_, &Bucket)| {
            ((family, phase), (bucket.served, bucket.waiting.len()))
        };
        self.buckets.iter().map(row).collect()
    }

    /// Takes note of a trial of an earlier search.
    pub fn recall(&mut self, title: String, happened: &Trial, feedback: Feedback) {
        self.titles.insert(title);
        for mutation in &happened.mutations {
            if let Some(bucket) = self.buckets.get_mut(&(mutation.phase, mutation.family))
                && let Some(site) =
                    bucket.waiting.iter().position(|waiting| waiting.faults == mutation.faults)
            {
                bucket.waiting.remove(site);
                bucket.served += 1;
                bucket.gain += feedback.gain();
            }
        }
    }

    /// Takes a trial to vary, of this search or an earlier one.
    pub fn keep(&mut self, kept: CorpusEntry) {
        if matches!(kept.feedback, Feedback::Code | Feedback::Leak) {
            self.follow_ups.extend(follow_up(&self.mutator, &self.corpus, &kept));
        }
        self.corpus.0.push(kept);
    }

    /// Takes what came of `trial`: the mutations of it that `happened`, and how many plain trials it `cost`.
    pub fn learn(&mut self, trial: &Trial, happened: &Trial, feedback: Feedback, cost: f64) {
        for mutation in &trial.mutations {
            let Some(bucket) = self.buckets.get_mut(&(mutation.phase, mutation.family)) else {
                continue;
            };
            bucket.excess += (cost - 1.0).max(0.0) / trial.mutations.len() as f64;
            if happened.mutations.contains(mutation) {
                bucket.gain += feedback.gain();
            }
        }
        // Behind a defect a mutation may have been without its effect.
        let is_hidden = matches!(feedback, Feedback::OldDefect | Feedback::Defect);
        if let [first, second] = &trial.mutations[..]
            && trial.seed.is_none()
            && self.are_apart(first, second)
        {
            let missed = trial
                .mutations
                .iter()
                .filter(|mutation| is_hidden || !happened.mutations.contains(mutation));
            self.again.extend(missed.cloned());
        }
    }

    /// By content, as the shards' lists can differ: each has watched runs of its own.
    fn is_ours(&self, title: &str) -> bool {
        let number = || usize::from_str_radix(&digest::short([title])[..8], 16).unwrap_or_default();
        self.shard.is_none() || Shard::has(self.shard, number())
    }

    fn is_open(&self, trial: &Trial) -> bool {
        let title = trial.title(&self.nodes);
        self.is_ours(&title) && !self.titles.contains(&title)
    }

    /// The next trial. `None` once there is none that has not been handed out.
    pub fn next(&mut self) -> Option<Trial> {
        self.turn += 1;
        let has_sampled =
            self.buckets.values().all(|bucket| bucket.served > 0 || bucket.waiting.is_empty());
        let mut trial = None;
        if has_sampled && self.turn.is_multiple_of(VARY_EVERY) {
            trial = self.next_follow_up().or_else(|| self.vary());
        }
        while has_sampled && trial.is_none() && !self.again.is_empty() {
            trial = self.again.pop_front().map(Trial::of).filter(|trial| self.is_open(trial));
        }
        let trial = trial.or_else(|| self.sweep()).or_else(|| self.vary())?;
        self.titles.insert(trial.title(&self.nodes));
        Some(trial)
    }

    /// An earlier search may have run any number of them.
    fn next_follow_up(&mut self) -> Option<Trial> {
        while let Some(follow_up) = self.follow_ups.pop() {
            if self.is_open(&follow_up) {
                return Some(follow_up);
            }
        }
        None
    }

    /// The bucket with the best claim, and the index in it of the first mutation that `suits`.
    fn best(&self, suits: impl Fn(&Mutation) -> bool) -> Option<((Phase, Family), usize)> {
        let served: u32 = self.buckets.values().map(|bucket| bucket.served).sum();
        let claim = |family: Family, bucket: &Bucket| {
            let weight = if family == Family::Ending { ENDING_WEIGHT } else { 1.0 };
            let cost = 1.0 + f64::from(bucket.served) + bucket.excess;
            let rate = weight * (1.0 + bucket.gain).max(0.1) / cost;
            let promise = if served < GREEDY_MUTATIONS { rate } else { rate / cost };
            if bucket.served == 0 { f64::INFINITY } else { promise }
        };
        let open = self.buckets.iter().filter_map(|(key, bucket)| {
            let index = bucket.waiting.iter().take(LOOK_AHEAD).position(&suits)?;
            Some(((*key, index), claim(key.1, bucket)))
        });
        // Of equal claims, the last counts.
        open.rev().max_by(|a, b| a.1.total_cmp(&b.1)).map(|(choice, _)| choice)
    }

    fn take(&mut self, (key, index): ((Phase, Family), usize)) -> Option<Mutation> {
        let mutation = self.buckets.get_mut(&key)?.waiting.remove(index)?;
        let is_open = self.is_open(&Trial::of(mutation.clone()));
        self.buckets.get_mut(&key)?.served += u32::from(is_open);
        is_open.then_some(mutation)
    }

    /// Whether two mutations are of different connections, so that one trial can show what each does.
    fn are_apart(&self, first: &Mutation, second: &Mutation) -> bool {
        let is_at_a_peer = |mutation: &Mutation| self.mutator.is_peer(mutation.faults[0].node);
        if is_at_a_peer(first) && is_at_a_peer(second) {
            return first.faults[0].node != second.faults[0].node;
        }
        first.is_of_one_connection()
            && second.is_of_one_connection()
            && first.connects != second.connects
    }

    fn sweep(&mut self) -> Option<Trial> {
        let first = loop {
            if let Some(mutation) = self.take(self.best(|_| true)?) {
                break mutation;
            }
        };
        let with = |second: &Mutation| Trial {
            mutations: vec![first.clone(), second.clone()],
            ..Trial::default()
        };
        let choice =
            self.best(|second| self.are_apart(&first, second) && self.is_open(&with(second)));
        Some(
            choice
                .and_then(|choice| self.take(choice))
                .map_or(Trial::of(first.clone()), |second| with(&second)),
        )
    }

    fn vary(&mut self) -> Option<Trial> {
        (0..MOST_DRAWS).find_map(|_| {
            let mut variation =
                Variation { mutator: &self.mutator, corpus: &self.corpus, dice: &mut self.dice };
            variation.draw_trial().filter(|trial| self.is_open(trial))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trial::MOST_MUTATIONS;
    use sim::NodeId;
    use sim::faults::{Action, FaultSpec};

    /// For the bundled `rping`, as if each point had been crossed at each phase.
    fn scheduler() -> Scheduler {
        let topology =
            scenario::Source::find_one(&scenario::Language::new(cards::ALL), "rping".as_ref())
                .unwrap()
                .parse()
                .unwrap()
                .topology;
        let mut sites = Vec::new();
        for (index, node) in NodeId::each(&topology.spec.nodes) {
            for point in sim::faults::points(node) {
                for (phase, nth) in Phase::ALL.into_iter().zip(1..) {
                    sites.push(InjectionSite {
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
        Scheduler::new(
            Mutator::new(&topology, vec![NodeId(0)]),
            &topology.spec.nodes,
            sites,
            None,
            1,
        )
    }

    #[test]
    fn each_family_is_tried_at_each_phase_before_any_bucket_leads_twice() {
        let mut scheduler = scheduler();
        let buckets = scheduler.buckets.len();
        assert!(buckets > 50, "{buckets}");
        let trials: Vec<_> = (0..buckets).filter_map(|_| scheduler.next()).collect();
        let sampled = trials
            .iter()
            .flat_map(|trial| &trial.mutations)
            .map(|mutation| (mutation.family, mutation.phase));
        assert_eq!(sampled.collect::<BTreeSet<_>>().len(), buckets);
    }

    #[test]
    fn mutations_share_a_trial_only_if_neither_can_keep_the_other_from_happening() {
        let mut scheduler = scheduler();
        let trials: Vec<_> = (0..200).filter_map(|_| scheduler.sweep()).collect();
        let pairs = trials.iter().filter_map(|trial| trial.mutations.first_chunk::<2>());
        let is_at_the_guest = |mutation: &Mutation| mutation.faults[0].node == NodeId(0);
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
        let scheduler = scheduler();
        let bucket = &scheduler.buckets[&(Phase::Handshake, Family::Ending)];
        let deeds = bucket.waiting.iter().take(8).map(|mutation| {
            let faults = mutation.faults.iter();
            format!("{:?}", Vec::from_iter(faults.map(|one| (one.node, &one.action, one.delay))))
        });
        assert_eq!(deeds.collect::<BTreeSet<_>>().len(), 8);
    }

    #[test]
    fn an_ending_is_tried_again_with_a_kill_at_the_last_command_that_it_has_brought_about() {
        let mut scheduler = scheduler();
        let ending = scheduler.buckets[&(Phase::Handshake, Family::Ending)].waiting[0].clone();
        let mut sites = scheduler.corpus.0[0].sites.clone();
        scheduler.corpus.0[0].sites.retain(|site| site.at.on != "command.abort-rpl");
        (0..).zip(&mut sites).for_each(|(turn, site)| site.turn = turn);
        let kept = |trial, feedback| CorpusEntry { trial, sites: sites.clone(), feedback };
        scheduler.keep(kept(Trial::default(), Feedback::Code));
        scheduler.keep(kept(Trial::of(ending.clone()), Feedback::Order));
        scheduler.keep(kept(Trial::of(ending.clone()), Feedback::Code));
        let [follow_up] = &scheduler.follow_ups.clone()[..] else {
            panic!("{:?}", scheduler.follow_ups)
        };
        let [first, kill] = &follow_up.mutations[..] else { panic!("{follow_up:?}") };
        assert_eq!((first, kill.phase), (&ending, Phase::Close));
        assert_eq!(kill.faults[0].on, "command.abort-rpl");
        assert!((0..100).any(|_| scheduler.next().as_ref() == Some(follow_up)));

        let open = Trial { seed: Some(1), ..follow_up.clone() };
        scheduler.follow_ups = vec![open.clone(), follow_up.clone()];
        assert_eq!(scheduler.next_follow_up(), Some(open), "one that has run takes no turn");
    }

    #[test]
    fn feedback_draws_trials_and_a_shallow_defect_does_not() {
        let mut scheduler = scheduler();
        let mut counts: BTreeMap<Family, u32> = BTreeMap::new();
        for _ in 0..400 {
            let trial = scheduler.next().unwrap();
            let family = trial.mutations.first().map(|mutation| mutation.family);
            let feedback = match family {
                Some(Family::Death) => Feedback::OldDefect,
                Some(Family::Reset) => Feedback::Code,
                _ => Feedback::Nothing,
            };
            scheduler.learn(&trial, &trial, feedback, 1.0);
            *counts.entry(family.unwrap_or(Family::Delay)).or_default() += 1;
        }
        assert!(counts[&Family::Reset] > 5 * counts[&Family::Death], "{counts:?}");
    }

    #[test]
    fn a_family_that_always_finds_a_little_starves_no_other() {
        let mut scheduler = scheduler();
        for _ in 0..600 {
            let trial = scheduler.next().unwrap();
            let ends = trial.mutations.iter().any(|mutation| mutation.family == Family::Ending);
            scheduler.learn(
                &trial,
                &trial,
                if ends { Feedback::Order } else { Feedback::Nothing },
                1.0,
            );
        }
        for (bucket, (served, waiting)) in scheduler.progress() {
            assert!(served >= 3 || waiting == 0, "{bucket:?}: {served}");
        }
    }

    #[test]
    fn variations_of_kept_trials_have_up_to_three_mutations_and_other_seeds() {
        let mut scheduler = scheduler();
        let mut trials = Vec::new();
        for _ in 0..60 {
            let trial = scheduler.vary().unwrap();
            let sites = scheduler.corpus.0[0].sites[..50].into();
            scheduler.keep(CorpusEntry { trial: trial.clone(), sites, feedback: Feedback::Order });
            trials.push(trial);
        }
        assert_eq!(trials.iter().map(|trial| trial.mutations.len()).max(), Some(MOST_MUTATIONS));
        assert!(trials.iter().any(|trial| trial.seed.is_some()));
    }
}

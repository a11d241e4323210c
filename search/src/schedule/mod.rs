//! Chooses each next trial, by what the earlier ones have reached.
//!
//! Single mutations wait in buckets, one for each family at each phase. Every bucket is served once, and
//! then the one that has found the most for its time. Later each gets a share in proportion to that.
//! A trial that was new joins the corpus, and is varied. Where there are generated programs, most trials are those.

mod ranking;
#[cfg(test)]
mod tests;

use crate::corpus::{Corpus, CorpusEntry, Feedback};
use crate::mutate::Mutator;
use crate::mutate::vary::{Variation, follow_up};
use crate::program::{Generator, Usage};
use crate::shard::Shard;
use crate::trace_index::InjectionSite;
use crate::trial::{Mutation, Trial, goes_last};
use firmware::transport::Phase;
use rand_core::RngCore;
use rand_pcg::Pcg32;
use scenario::defect::Family;
use setup::digest;
use sim::NodeSpec;
use sim::faults::{FaultSpec, Rule};
use std::collections::{BTreeMap, BTreeSet, VecDeque};

/// Once each bucket has been served, one trial in so many is a variation.
const VARY_EVERY: u64 = 4;
/// Beside generated programs, one trial in so many is a single mutation of the plain one.
const SWEEP_EVERY: u64 = 9;
/// A search has run out of trials when so many draws give none that is new.
const MOST_DRAWS: usize = 1000;
/// Most of a driver's failure paths are for connections that end.
const ENDING_WEIGHT: f64 = 3.0;
/// For so many mutations the best bucket takes all. In a long search it would starve the others.
const GREEDY_MUTATIONS: u32 = 150;
/// How far down a bucket a mutation is sought that can share a trial with another.
const LOOK_AHEAD: usize = 12;

/// How many trials share their guests before one that must go last. A new guest and its audit cost about eight.
/// With more, too few of those would be tried that take the card.
const BATCH: usize = 28;
/// Batches grow from this size. The first trials are the likeliest to fail, and a short batch is soon halved.
const FIRST_BATCH: usize = 10;

/// Where in a run a trial is wanted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    Alone,
    InBatch,
    LastOfBatch,
}

impl Place {
    fn takes(self, goes_last: bool) -> bool {
        self == Place::Alone || goes_last == (self == Place::LastOfBatch)
    }
}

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
    /// They come before all others: those of other searches, and those that their batch did not get to.
    first: VecDeque<Trial>,
    /// Those without a program that their batch did not get to, in a search with programs.
    postponed: VecDeque<Trial>,
    /// The titles of those of other searches.
    sown: BTreeSet<String>,
    /// Their faults never fired in a batch. They may be for what a driver does only once.
    for_new_guests: VecDeque<Trial>,
    pub generator: Option<Generator>,
    usage: Usage,
    /// Of the trials that have been handed out.
    titles: BTreeSet<String>,
    /// How many trials have been asked for: to go last, and at any other place.
    turns: [u64; 2],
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
            first: VecDeque::new(),
            postponed: VecDeque::new(),
            sown: BTreeSet::new(),
            for_new_guests: VecDeque::new(),
            generator: None,
            usage: Usage::default(),
            titles: BTreeSet::new(),
            turns: [0; 2],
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

    /// Takes back trials that were handed out and not run. A generated program is drawn anew, by what is known by then.
    /// The trials beside those wait for a turn of the sweep, or they would soon fill every batch.
    pub fn take_back(&mut self, trials: &[Trial]) {
        for trial in trials.iter().rev() {
            if self.generator.is_none() || self.sown.contains(&trial.title(&self.nodes)) {
                self.first.push_front(trial.clone());
            } else if trial.program.is_none() {
                self.postponed.push_front(trial.clone());
            }
        }
    }

    /// Has a trial of another search tried, if it fits this scenario and has not been.
    pub fn sow(&mut self, mut trial: Trial) {
        if trial.program.is_some() {
            let Some(generator) = self.generator else { return };
            trial.program = trial.program.map(|program| generator.fit(program));
        }
        let fits = |fault: &FaultSpec| {
            fault.node.0 < self.nodes.len() && Rule::compile(fault, &self.nodes).is_ok()
        };
        if trial.before.is_empty()
            && trial.faults().all(fits)
            && self.titles.insert(trial.title(&self.nodes))
        {
            self.sown.insert(trial.title(&self.nodes));
            self.first.push_back(trial);
        }
    }

    /// Has a trial run again, as the first of a batch.
    pub fn retry_in_new_guests(&mut self, trial: Trial) {
        self.for_new_guests.push_back(trial);
    }

    /// Trials for one pair of guests, in their order. It is empty once there are no more.
    pub fn next_batch(&mut self) -> Vec<Trial> {
        let size = BATCH.min(FIRST_BATCH.max(self.turns[0] as usize));
        let mut batch = Vec::from_iter(self.for_new_guests.pop_front());
        batch.extend(std::iter::from_fn(|| self.next(Place::InBatch)).take(size));
        batch.extend(self.next(Place::LastOfBatch));
        batch
    }

    /// The next trial for `place`. `None` once there is none that has not been handed out.
    pub fn next(&mut self, place: Place) -> Option<Trial> {
        if let Some(index) = self.first.iter().position(|trial| place.takes(trial.goes_last())) {
            return self.first.remove(index);
        }
        let turns = &mut self.turns[usize::from(place == Place::LastOfBatch)];
        *turns += 1;
        let turn = *turns;
        let mut buckets = self
            .buckets
            .iter()
            .filter(|((phase, family), _)| place.takes(goes_last(*phase, *family)));
        let has_sampled = buckets.all(|(_, bucket)| bucket.served > 0 || bucket.waiting.is_empty());
        let varies = match self.generator {
            Some(_) => !turn.is_multiple_of(SWEEP_EVERY),
            None => has_sampled && turn.is_multiple_of(VARY_EVERY),
        };
        let follows_up = match place {
            Place::InBatch => false,
            Place::Alone if self.generator.is_none() => varies,
            Place::Alone | Place::LastOfBatch => turn.is_multiple_of(2),
        };
        let mut trial = follows_up.then(|| self.next_follow_up()).flatten();
        trial = trial.or_else(|| varies.then(|| self.vary(place))?);
        let postponed = self.postponed.iter().position(|trial| place.takes(trial.goes_last()));
        trial = trial.or_else(|| self.postponed.remove(postponed?));
        let suits = |mutation: &Mutation| place.takes(goes_last(mutation.phase, mutation.family));
        while has_sampled
            && trial.is_none()
            && let Some(index) = self.again.iter().position(suits)
        {
            trial = self.again.remove(index).map(Trial::of).filter(|trial| self.is_open(trial));
        }
        let trial = trial.or_else(|| self.sweep(place)).or_else(|| self.vary(place))?;
        self.titles.insert(trial.title(&self.nodes));
        if let Some((program, generator)) = trial.program.as_ref().zip(self.generator) {
            self.usage.add(program, generator.is_roce);
        }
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

    fn sweep(&mut self, place: Place) -> Option<Trial> {
        let first = loop {
            if let Some(mutation) =
                self.take(self.best(|one| place.takes(goes_last(one.phase, one.family)))?)
            {
                break mutation;
            }
        };
        let with = |second: &Mutation| Trial {
            mutations: vec![first.clone(), second.clone()],
            ..Trial::default()
        };
        let choice = self.best(|second| {
            self.are_apart(&first, second)
                && place.takes(with(second).goes_last())
                && self.is_open(&with(second))
        });
        Some(
            choice
                .and_then(|choice| self.take(choice))
                .map_or(Trial::of(first.clone()), |second| with(&second)),
        )
    }

    fn vary(&mut self, place: Place) -> Option<Trial> {
        // A fault is added to a program only once that has run, and its messages are known. The sweep has the plain program's.
        let may_vary =
            |kept: &&CorpusEntry| kept.trial.program.is_some() == self.generator.is_some();
        let parents = Vec::from_iter(self.corpus.0.iter().filter(may_vary));
        let generator = self
            .generator
            .filter(|_| parents.is_empty() || !self.dice.next_u32().is_multiple_of(3));
        let mut dice = Pcg32::new(self.dice.next_u64(), 0);
        // It is settled first, or a defect that all users of the kernel's verbs can meet would make those rare.
        let wants_kernel = generator
            .map(|generator| generator.has_kernel_side && dice.next_u32().is_multiple_of(2));
        let mut variation =
            Variation { mutator: &self.mutator, corpus: &self.corpus, parents, dice: &mut dice };
        (0..MOST_DRAWS).find_map(|_| {
            let trial = match generator {
                Some(generator) => variation.draw_program(generator, &self.usage),
                None => variation.draw_trial()?,
            };
            let uses_kernel =
                trial.program.as_ref().is_some_and(|program| program.in_kernel.contains(&true));
            let suits = wants_kernel.is_none_or(|wanted| wanted == uses_kernel)
                && generator.zip(trial.program.as_ref()).is_none_or(|(of, new)| of.suits(new))
                && place.takes(trial.goes_last())
                && self.dares(&trial, place, variation.dice);
            (suits && self.is_open(&trial)).then_some(trial)
        })
    }

    /// The last of a batch has nothing to lose.
    fn dares(&self, trial: &Trial, place: Place, dice: &mut Pcg32) -> bool {
        match trial.program.as_ref().zip(self.generator).filter(|_| place == Place::InBatch) {
            Some((program, generator)) => {
                f64::from(dice.next_u32())
                    < f64::from(u32::MAX) * self.usage.chance_of(program, generator.is_roce)
            }
            None => true,
        }
    }

    /// Takes note of whether a trial that others were to follow has kept them from it.
    pub fn learn_risk(&mut self, trial: &Trial, has_ended_batch: bool) {
        if let Some((program, generator)) = trial.program.as_ref().zip(self.generator) {
            self.usage.learn_risk(program, generator.is_roce, has_ended_batch);
        }
    }
}

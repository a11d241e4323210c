//! New trials from those of the corpus.

use super::Mutator;
use crate::corpus::{Corpus, CorpusEntry};
use crate::program::{Generator, Usage};
use crate::trace_index::InjectionSite;
use crate::trial::{MOST_MUTATIONS, Mutation, Trial};
use firmware::point::Boundary;
use firmware::transport::Phase;
use rand_core::RngCore;
use rand_pcg::Pcg32;
use scenario::defect::Family;
use sim::faults::{Action, Order};
use std::collections::BTreeSet;
use std::time::Duration;

const LONGEST_HOLD_MS: u64 = 3000;
/// One new program in so many has a network that does something to all its frames.
const ODD_PATH_EVERY: usize = 4;

/// Gives a trial that has ended a connection again, with the program killed at the driver's last answer to that.
/// The unload then follows at once, and not when a timer that was left running has fired without harm.
pub fn follow_up(mutator: &Mutator, corpus: &Corpus, kept: &CorpusEntry) -> Option<Trial> {
    let mutations = &kept.trial.mutations;
    if mutations.len() == MOST_MUTATIONS || mutations.iter().all(|one| one.family != Family::Ending)
    {
        return None;
    }
    let answers = kept.sites.iter().filter(|site| {
        mutator.point(site).is_some_and(|point| point.boundary == Boundary::Command)
            && site.phase != Phase::Unload
            && !corpus.is_usual(site)
    });
    let last = answers.max_by_key(|site| site.turn)?;
    let is_a_kill = |mutation: &Mutation| matches!(&mutation.faults[..], [only] if only.action == Action::Guest(Order::Kill));
    let kill = mutator.at(last).into_iter().find(is_a_kill)?;
    Some(Trial { mutations: [&mutations[..], &[kill]].concat(), ..kept.trial.clone() })
}

/// Varies trials by chance.
pub struct Variation<'a> {
    pub mutator: &'a Mutator,
    pub corpus: &'a Corpus,
    /// Those of the corpus that may be varied.
    pub parents: Vec<&'a CorpusEntry>,
    pub dice: &'a mut Pcg32,
}

impl<'a> Variation<'a> {
    fn draw(&mut self, count: usize) -> usize {
        self.dice.next_u32() as usize % count.max(1)
    }

    /// The later of two draws, as earlier ones have had more turns.
    fn draw_parent(&mut self) -> Option<&'a CorpusEntry> {
        let index = self.draw(self.parents.len()).max(self.draw(self.parents.len()));
        self.parents.get(index).copied()
    }

    /// One of the corpus with one change. `None` if the draw has come to no change.
    pub fn draw_trial(&mut self) -> Option<Trial> {
        let parent = self.draw_parent()?;
        let mut trial = parent.trial.clone();
        match self.draw(8) {
            // With one processor a seed changes little.
            0 if self.mutator.has_rivals || self.draw(4) == 0 => {
                trial.seed = Some(self.dice.next_u32().into())
            }
            1 => self.shift(&mut trial),
            _ => {
                if trial.mutations.len() == MOST_MUTATIONS {
                    trial.mutations.remove(self.draw(MOST_MUTATIONS));
                }
                let mutation = self.draw_mutation(parent)?;
                if !trial.mutations.contains(&mutation) {
                    trial.mutations.push(mutation);
                }
            }
        }
        (trial != parent.trial).then_some(trial)
    }

    /// A new program, or a kept one that is varied. That mostly loses its faults, whose messages may now be others.
    pub fn draw_program(&mut self, generator: Generator, usage: &Usage) -> Trial {
        let kept = [(); 2].map(|()| {
            self.draw_parent().and_then(|kept| Some((&kept.trial, kept.trial.program.as_ref()?)))
        });
        let (program, mutations) = match kept {
            [Some((trial, parent)), Some((_, other))] if self.draw(2) == 0 => {
                let mutations =
                    if self.draw(4) == 0 { trial.mutations.clone() } else { Vec::new() };
                (generator.vary(parent, other, self.dice), mutations)
            }
            _ => {
                let path = self.mutator.of_the_path(generator.is_roce);
                let mutation = path.get(self.draw(ODD_PATH_EVERY * path.len())).cloned();
                (generator.draw_unusual(usage, self.dice), Vec::from_iter(mutation))
            }
        };
        Trial { program: Some(program), mutations, ..Trial::default() }
    }

    /// One at a message of a kept trial: mostly at one that its mutations have brought about.
    fn draw_mutation(&mut self, parent: &CorpusEntry) -> Option<Mutation> {
        let wish = self.draw(4);
        let suits = |site: &&InjectionSite| match wish {
            0 => true,
            1 => site.is_aftermath && site.phase != Phase::Unload,
            _ => !self.corpus.is_usual(site),
        };
        let mut sites: Vec<_> = parent.sites.iter().filter(suits).cloned().collect();
        let index = self.draw(sites.len());
        let mut site = (index < sites.len()).then(|| sites.swap_remove(index))?;
        if self.draw(4) == 0 {
            site.at.nth = 1 + self.draw(site.count as usize) as u64;
        }
        let mut mutations = self.mutator.at(&site);
        // By family first: there are many values, and one death.
        let families: BTreeSet<_> = mutations.iter().map(|mutation| mutation.family).collect();
        let family = families.iter().nth(self.draw(families.len()))?;
        mutations.retain(|mutation| mutation.family == *family);
        let index = self.draw(mutations.len());
        Some(mutations.swap_remove(index))
    }

    /// Gives a hold another length, for another interleaving.
    fn shift(&mut self, trial: &mut Trial) {
        let lone = trial.mutations.iter_mut().filter(|mutation| mutation.faults.len() == 1);
        for fault in lone.flat_map(|mutation| &mut mutation.faults) {
            if let Action::HoldFor(span) = &mut fault.action {
                // A card is never as late as a network can be.
                let most = if self.mutator.is_peer(fault.node) { LONGEST_HOLD_MS } else { 400 };
                *span = Duration::from_millis(1 + self.draw(most as usize) as u64);
            }
        }
    }
}

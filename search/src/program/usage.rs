//! How often the programs of a search have had each step, so that new ones can have those that are rare.

use super::Program;
use std::collections::BTreeMap;

/// By the [words](Program::words) of the steps.
#[derive(Default)]
pub struct Usage(BTreeMap<String, u32>);

impl Usage {
    pub fn add(&mut self, program: &Program, is_roce: bool) {
        for word in program.words(is_roce) {
            *self.0.entry(word).or_default() += 1;
        }
    }

    /// It is 1 for each word that no program has had, and falls quickly with use.
    pub fn rarity(&self, program: &Program, is_roce: bool) -> f64 {
        let uses = |word| f64::from(self.0.get(word).copied().unwrap_or_default());
        program.words(is_roce).iter().map(|word| (1.0 + uses(word)).powi(-2)).sum()
    }
}

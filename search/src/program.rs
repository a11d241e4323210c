//! A program for a guest: steps of the command `verbs`.

use serde::{Deserialize, Serialize};
use setup::agent::quote;
use sim::NodeId;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Program {
    /// That of the guest which runs it.
    pub node: NodeId,
    pub steps: Vec<ProgramStep>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProgramStep {
    /// Whether the program goes on if it fails.
    pub may_fail: bool,
    pub verb: String,
    /// Its places in order, and then its options as `NAME=VALUE`.
    pub arguments: Vec<String>,
}

impl Program {
    /// The line of a shell that runs it.
    pub fn script(&self) -> String {
        let spell = |step: &ProgramStep| {
            let words = step.may_fail.then_some("try").into_iter().chain([&step.verb[..]]);
            Vec::from_iter(words.chain(step.arguments.iter().map(String::as_str))).join(" ")
        };
        format!("verbs {}", quote(&Vec::from_iter(self.steps.iter().map(spell)).join("; ")))
    }
}

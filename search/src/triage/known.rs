//! The known defects of stock drivers. A card's model has those of its own.
//!
//! A symptom is one of them only if its own task's frames are, and what has brought it about is too.

use super::finding::Sighting;
use super::signature::{Signature, SignatureClass};
use super::trigger::{Close, ConnectionEnd, Role, Step};
use crate::trial::Family;
use error::{Context, Result};
use serde::Deserialize;
use sim::faults::Action;
use sim::{Models, NodeId, NodeSpec};

const OF_SIW: &str = include_str!("siw.toml");
const OF_ANY_DRIVER: &str = include_str!("any-driver.toml");

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    defect: Vec<Known>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Known {
    /// The bundled scenario that shows it.
    pub scenario: String,
    /// All conditions of one of these must hold, if there are any.
    #[serde(default)]
    when: Vec<Vec<Condition>>,
    /// It is told by any of these.
    signs: Vec<Sign>,
    /// These follow from it.
    #[serde(default)]
    along: Vec<Sign>,
}

/// A symptom. A debug kernel inlines less, and may need one of its own.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Sign {
    /// What the use of freed memory comes to depends on what has become of that.
    classes: Vec<SignatureClass>,
    /// The modules' innermost functions in its stack.
    functions: Vec<String>,
    /// A part of its title.
    title: String,
}

/// Something that is true of a run, as the symptom's node has seen it.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Condition {
    /// The card's firmware has died, or the card was removed or reset.
    CardLost,
    CardKept,
    /// A mutation of this family has happened.
    Cause(Family),
    /// One of a peer, the network or a program has.
    Ordinary,
    /// An added fault was at one of these points.
    FaultAt(Vec<String>),
    /// A connection in this role has ended between these two steps, or has stayed there.
    Stopped(Role, Step, Step),
    /// The same, with a reset.
    Reset(Role, Step, Step),
    /// A connect has got no further than TCP's handshake. If the card was lost before the SYN, there is no connection.
    Connecting,
    /// A connection was being reset. A card that has left the bus answers no abort that comes later either.
    Aborting,
}

impl Sign {
    fn fits(&self, signature: &Signature) -> bool {
        self.classes.contains(&signature.class)
            && signature.functions.starts_with(&self.functions)
            && signature.title.contains(&self.title)
    }
}

impl Condition {
    fn holds(&self, run: &Sighting, node: NodeId) -> bool {
        let mut ends = run.trigger.ends.iter().filter(|end| end.node == node);
        let is_at = |end: &ConnectionEnd, role, from, to| {
            end.role == role && (from..=to).contains(&end.step)
        };
        match *self {
            Self::CardLost => [Family::Death, Family::Removal, Family::Reset]
                .iter()
                .any(|family| run.trigger.causes.contains(family)),
            Self::CardKept => !Self::CardLost.holds(run, node),
            Self::Cause(family) => run.trigger.causes.contains(&family),
            Self::Ordinary => run.trigger.is_ordinary,
            Self::FaultAt(ref points) => run.trial.faults().any(|fault| points.contains(&fault.on)),
            Self::Stopped(role, from, to) => ends.any(|end| is_at(end, role, from, to)),
            Self::Reset(role, from, to) => {
                ends.any(|end| is_at(end, role, from, to) && end.end == Close::Reset)
            }
            Self::Connecting => {
                ends.next().is_none()
                    || Self::Stopped(Role::Active, Step::Syn, Step::Established).holds(run, node)
            }
            Self::Aborting => {
                let has_vanished = run.trial.faults().any(|fault| fault.action == Action::Vanish);
                ends.any(|end| {
                    end.end == Close::Reset || has_vanished && end.step > Step::Established
                })
            }
        }
    }
}

impl Known {
    /// Whether `signature` follows from this defect.
    pub fn brings_along(&self, signature: &Signature) -> bool {
        self.along.iter().any(|sign| sign.fits(signature))
    }
}

fn read(text: &str, whose: &str) -> Result<Vec<Known>> {
    let file: File =
        toml::from_str(text).input(format_args!("read the known defects of {whose}"))?;
    Ok(file.defect)
}

/// Refuses a model whose defects cannot be read.
pub fn check(models: Models) -> Result<()> {
    models.iter().try_for_each(|model| read(model.linux.defects, model.name).map(drop))
}

/// The defect that `signature` is of, in the run that `sighting` tells of.
pub fn find(signature: &Signature, sighting: &Sighting, nodes: &[NodeSpec]) -> Option<Known> {
    let node = signature.node?;
    let own = nodes[node].model().map_or(OF_SIW, |model| model.linux.defects);
    let holds = |all: &Vec<Condition>| all.iter().all(|one| one.holds(sighting, node));
    [own, OF_ANY_DRIVER].into_iter().flat_map(|text| read(text, "").unwrap_or_default()).find(
        |known| {
            known.signs.iter().any(|sign| sign.fits(signature))
                && (known.when.is_empty() || known.when.iter().any(holds))
        },
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_is_bundled_and_in_the_manual() {
        let manual = std::fs::read_to_string("../docs/reference/defects.md").unwrap();
        let language = scenario::Language::new(cards::ALL);
        let of_cards = cards::ALL.iter().map(|model| model.linux.defects);
        let all = Vec::from_iter(
            of_cards.chain([OF_SIW, OF_ANY_DRIVER]).flat_map(|text| read(text, "").unwrap()),
        );
        assert!(all.len() > 25);
        for Known { scenario, .. } in all {
            assert!(scenario::Source::find_one(&language, scenario.as_ref()).is_ok(), "{scenario}");
            assert!(manual.contains(&format!("`{scenario}`")), "{scenario}");
        }
    }

    #[test]
    fn a_misspelt_key_is_refused_with_its_cards_name() {
        let error = read("[[defect]]\nscenario = 'a'\nsigns = [{ function = ['f'] }]", "tiny")
            .err()
            .unwrap()
            .to_string();
        assert!(error.contains("of tiny") && error.contains("`function`"), "{error}");
    }
}

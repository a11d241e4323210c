//! Accounts for each symptom of each run: it is a known defect's, an earlier finding's, or a new finding.

use finding::{Finding, Sighting};
use known::{Known, KnownDefects};
use runner::judge::signature::Signature;
use scenario::defect::SignatureClass;
use serde::{Deserialize, Serialize};
use sim::NodeId;
use trigger::Trigger;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Triage {
    pub findings: Vec<Finding>,
    /// The waits that have been seen to end or to follow from something else, and what comes without the change too.
    /// Each has the trigger of that run: with another it may be a defect.
    passing: Vec<(Signature, Trigger)>,
    /// The trials that were given up as their guests kept busy, and have not been run by the real clock since.
    pub given_up: Vec<Sighting>,
    /// The triggers of all that were given up. One trial with each is run again.
    busy: Vec<Trigger>,
    /// How many of `given_up` have been handed out.
    #[serde(skip)]
    retrying: usize,
    /// How many findings there have been.
    made: usize,
}

/// What a symptom of a run is accounted to.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Owner {
    /// By its place among the findings.
    Finding(usize),
    /// It is a wait that ends, or comes of one.
    PassingWait,
}

/// A run whose symptoms are being accounted for.
struct Run<'a> {
    sighting: &'a Sighting,
    /// For each of its signatures.
    owners: Vec<Option<Owner>>,
    known: Vec<&'a Known>,
    /// The nodes whose first oops is one of those.
    with_known_oops: Vec<Option<NodeId>>,
    /// The finding that it is the first to show.
    fresh: Option<Owner>,
}

impl Run<'_> {
    /// The owner of the first symptom on `node` that is `such`.
    fn owner_of(&self, node: Option<NodeId>, such: impl Fn(&Signature) -> bool) -> Option<Owner> {
        let all = self.sighting.signatures.iter().zip(&self.owners);
        all.filter(|(one, _)| one.node == node && such(one)).find_map(|(_, owner)| *owner)
    }

    /// The known defect of this run from which `signature` follows.
    fn bringer_of(&self, signature: &Signature) -> Option<&Known> {
        self.known.iter().copied().find(|known| known.brings_along(signature))
    }

    /// Whether the symptom with this index is taken to come of a task's death in the same kernel.
    fn follows_oops(&self, index: usize) -> bool {
        let signatures = &self.sighting.signatures;
        let own = &signatures[index];
        // Nobody looks below a known defect, so a wait or a warning of the driver's must not be put there.
        let speaks_for_itself = self.with_known_oops.contains(&own.node) && own.speaks_for_itself();
        !speaks_for_itself
            && signatures[..index].iter().any(|one| one.is_fatal() && one.node == own.node)
    }
}

/// Whether a run that has followed a `wait` to its end still has it, and not as the consequence of another symptom.
pub fn lasts_by_itself(wait: &Signature, run: &Sighting, defects: &KnownDefects) -> bool {
    if !wait.waits_for_others() {
        return run.signatures.iter().any(|lasting| lasting.is(wait));
    }
    let mut alone = Triage::default();
    alone.add(run, defects);
    alone.findings.iter().any(|finding| finding.signature.is(wait))
}

impl Triage {
    /// Takes the symptoms of a run. Gives the ids of the findings that it is the first to show.
    pub fn add(&mut self, sighting: &Sighting, defects: &KnownDefects) -> Vec<usize> {
        let (signatures, before) = (&sighting.signatures, self.findings.len());
        let mut run = Run {
            sighting,
            owners: vec![None; signatures.len()],
            known: Vec::new(),
            with_known_oops: Vec::new(),
            fresh: None,
        };
        if sighting.is_too_slow && !self.busy.contains(&sighting.trigger) {
            self.busy.push(sighting.trigger.clone());
            self.given_up.push(sighting.clone());
        }
        // First those that speak for themselves, as the others may follow from any of them.
        for (index, signature) in signatures.iter().enumerate() {
            if !run.follows_oops(index) {
                run.owners[index] = self.recognise_known(signature, &mut run, defects);
            }
        }
        for (index, signature) in signatures.iter().enumerate() {
            let is_open = run.owners[index].is_none() && !run.follows_oops(index);
            if is_open && !signature.waits_for_others() && run.bringer_of(signature).is_none() {
                run.owners[index] = self.recognise(signature, sighting);
            }
        }
        for (index, signature) in signatures.iter().enumerate() {
            let owner = run.owners[index]
                .or_else(|| self.cause_of(index, &run))
                .or_else(|| self.recognise(signature, sighting))
                .or(run.fresh)
                .unwrap_or_else(|| *run.fresh.insert(self.open(signature, None, sighting)));
            run.owners[index] = Some(owner);
            if let Owner::Finding(place) = owner {
                self.findings[place].add_symptom(signature);
            }
        }
        self.findings[before..].iter().map(|finding| finding.id).collect()
    }

    /// The symptom for which `sighting` would be a new finding, or a new trigger of one.
    pub fn news_in(&self, sighting: &Sighting, defects: &KnownDefects) -> Option<Signature> {
        let mut after = self.clone();
        after.add(sighting, defects);
        let is_as_before = |now: &Finding| {
            self.findings
                .iter()
                .any(|then| (then.id, then.others.len()) == (now.id, now.others.len()))
        };
        after.findings.into_iter().find(|now| !is_as_before(now)).map(|finding| finding.signature)
    }

    /// The finding of the known defect that a symptom is a sign of.
    fn recognise_known<'a>(
        &mut self,
        signature: &Signature,
        run: &mut Run<'a>,
        defects: &'a KnownDefects,
    ) -> Option<Owner> {
        let known = defects.find(signature, run.sighting)?;
        run.with_known_oops.extend(signature.is_fatal().then_some(signature.node));
        let place = self.place_of_known(&known.name);
        let owner = place.unwrap_or_else(|| self.open(signature, Some(&known.name), run.sighting));
        run.known.push(known);
        Some(owner)
    }

    /// The owner of a symptom that this search has seen before.
    fn recognise(&mut self, signature: &Signature, sighting: &Sighting) -> Option<Owner> {
        let has_passed = |(wait, trigger): &(Signature, Trigger)| {
            let has_its_causes =
                sighting.trial.program.is_some() && trigger.causes == sighting.trigger.causes;
            wait.is(signature) && (*trigger == sighting.trigger || has_its_causes)
        };
        if !sighting.mode.outwaits() && self.passing.iter().any(has_passed) {
            return Some(Owner::PassingWait);
        }
        let is_it = |finding: &Finding| finding.known.is_none() && finding.signature.is(signature);
        let place = self.findings.iter().position(is_it)?;
        self.findings[place].add_sighting(sighting);
        Some(Owner::Finding(place))
    }

    fn place_of_known(&self, name: &str) -> Option<Owner> {
        let is_it = |finding: &Finding| finding.known.as_deref() == Some(name);
        self.findings.iter().position(is_it).map(Owner::Finding)
    }

    /// The owner of another symptom of the run, from which the one with this index follows.
    fn cause_of(&self, index: usize, run: &Run) -> Option<Owner> {
        let signature = &run.sighting.signatures[index];
        if run.follows_oops(index) {
            return run.owner_of(signature.node, Signature::is_fatal);
        }
        if let Some(known) = run.bringer_of(signature) {
            return self.place_of_known(&known.name);
        }
        if signature.waits_for_others()
            && let Some(owner) = run.owner_of(signature.node, Signature::blocks)
        {
            return Some(owner);
        }
        // A known defect has only the symptoms that are written down for it.
        let came_with = |owner: &Owner| match *owner {
            Owner::Finding(place) => {
                let finding = &self.findings[place];
                finding.known.is_none() && finding.also.iter().any(|also| also.is(signature))
            }
            Owner::PassingWait => false,
        };
        run.owners.iter().flatten().copied().find(came_with)
    }

    fn open(&mut self, signature: &Signature, known: Option<&str>, sighting: &Sighting) -> Owner {
        self.made += 1;
        self.findings.push(Finding {
            id: self.made,
            signature: signature.clone(),
            also: Vec::new(),
            known: known.map(String::from),
            first: sighting.clone(),
            others: Vec::new(),
            repeats: None,
        });
        Owner::Finding(self.findings.len() - 1)
    }

    /// Takes a triaged finding in place of its suspect. Gives the ids of the findings that its last run adds.
    pub fn confirm(&mut self, triaged: Finding, defects: &KnownDefects) -> Vec<usize> {
        let Some(own) = self.findings.iter_mut().find(|own| own.id == triaged.id) else {
            return Vec::new();
        };
        (own.first, own.repeats) = (triaged.first.clone(), triaged.repeats);
        own.others.retain(|other| !triaged.first.trigger.is_part_of(&other.trigger));
        self.add(&Sighting { file: None, ..triaged.first }, defects)
    }

    /// The next trial to run again by the real clock.
    pub fn next_given_up(&mut self) -> Option<Sighting> {
        let next = self.given_up.get(self.retrying).cloned();
        self.retrying += usize::from(next.is_some());
        next
    }

    pub fn note_retried(&mut self, sighting: &Sighting) {
        self.given_up.retain(|other| other.trigger != sighting.trigger);
        self.retrying -= 1;
    }

    /// Drops a suspect that comes without the change too. With another trigger it may not, so its other runs are
    /// looked at anew. Gives the ids of the findings that come of that.
    pub fn pass_over(&mut self, id: usize, defects: &KnownDefects) -> Vec<usize> {
        let Some(suspect) = self.findings.extract_if(.., |finding| finding.id == id).next() else {
            return Vec::new();
        };
        self.passing.push((suspect.signature, suspect.first.trigger));
        suspect.others.iter().flat_map(|run| self.add(run, defects)).collect()
    }

    /// Drops a suspect that has turned out to be something else, as `truth` shows. Its other runs are looked at anew.
    /// Gives the ids of the findings that come of all that.
    pub fn revise(&mut self, id: usize, truth: &Sighting, defects: &KnownDefects) -> Vec<usize> {
        let Some(place) = self.findings.iter().position(|finding| finding.id == id) else {
            return Vec::new();
        };
        let suspect = self.findings.remove(place);
        if truth.mode.outwaits() {
            let is_wait = |one: &&Signature| {
                matches!(one.class, SignatureClass::Stuck | SignatureClass::Unload)
            };
            for wait in suspect.first.signatures.iter().filter(is_wait) {
                if !lasts_by_itself(wait, truth, defects) {
                    self.passing.push((wait.clone(), suspect.first.trigger.clone()));
                }
            }
        }
        [truth].into_iter().chain(&suspect.others).flat_map(|run| self.add(run, defects)).collect()
    }
}

pub mod finding;
pub mod known;
#[cfg(test)]
mod tests;
pub mod trigger;

//! Guests whose set-up is done.

use crate::abilities::{Ability, flaw};
use crate::machine::{Ingredients, Plan};
use error::Result;
use scenario::{Clock, Scenario, Topology};
use setup::{Kernel, Setup};

/// Guests whose set-up is done.
pub struct Prepared(pub(super) Vec<Plan>);

impl Prepared {
    /// What each guest would get as its `memory`, in MiB, but for its kernel's checks.
    pub fn lean_memories(&self) -> Vec<u64> {
        self.0.iter().map(Plan::lean_memory).collect()
    }

    /// Does the set-up. Bad input shows here, before any guest boots.
    pub fn new(topology: &Topology, setup: &Setup) -> Result<Prepared> {
        setup.fetch(&topology.guests)?;
        let plan = |guest| {
            let mut plan = Plan::new(setup, guest, topology)?;
            plan.takes_nmi = topology.clock == Clock::Real || flaw(setup, Ability::Nmi)?.is_none();
            Ok(plan)
        };
        topology.guests.iter().map(plan).collect::<Result<_>>().map(Prepared)
    }

    /// Each guest's kernel.
    pub fn kernels(&self) -> impl Iterator<Item = &Kernel> {
        self.0.iter().map(|plan| &plan.kernel)
    }

    /// What each guest is made of.
    pub fn ingredients(&self) -> impl Iterator<Item = &Ingredients> {
        self.0.iter().map(|plan| &plan.ingredients)
    }

    /// For each guest, a name that changes with any module that its script could ask for.
    pub fn states_of_modules(&self) -> Vec<String> {
        self.0.iter().map(|plan| plan.kernel.state_of_modules()).collect()
    }

    /// Sets up all that a scenario's guests need.
    pub fn of(scenario: &Scenario, setup: &Setup) -> Result<Prepared> {
        Prepared::new(&scenario.topology_on_disk(setup)?, setup)
    }
}

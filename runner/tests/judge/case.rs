//! A run that is written down, for the tests of the judge and of the search.

use qemu::session::{Breakdown, BreakdownCause, Crash, Ending, Exit, NodeOutcome, Task, Unload};
use runner::judge::signature::{Settle, Signature};
use runner::judge::{Judgement, judge};
use runner::outcome::Outcome;
use scenario::{Language, Scenario};
use sim::NodeId;

/// A run of a guest that has gone well so far, with a server.
pub struct Case {
    pub scenario: Scenario,
    pub outcome: Outcome,
}

pub fn task(frames: &[&str]) -> Task {
    let line = |frame: &&str| match frame.split_once(' ') {
        Some((function, module)) => format!("{function}+0x10/0x20 {module}"),
        None => format!("{frame}+0x10/0x20"),
    };
    Task::new(7, "rping", 'D', frames.iter().map(line).collect())
}

pub fn signatures(case: &Case, waits: Settle) -> Vec<Signature> {
    Signature::of_run(&case.judge().symptoms, &case.scenario.topology.spec.nodes, waits)
}

pub fn warning(process: u32, caller: &str) -> String {
    format!(
        "------------[ cut here ]------------\n\
         WARNING: CPU: 0 PID: {process} at lib/refcount.c:28 refcount_warn_saturate+0xba/0x110\n\
         Call Trace:\n <TASK>\n ? guess+0x1/0x2 [other]\n {caller}+0x12/0x900 [driver]\n </TASK>\n\
         ---[ end trace 0000000000000000 ]---\n"
    )
}

pub fn oops(heading: &str, address: &str) -> String {
    format!(
        "{heading}\nOops: 0000 [#1] SMP\nRIP: 0010:{address}\nCall Trace:\n ? call_timer_fn+0x28/0x120\n\
         Modules linked in: ib_core [last unloaded: driver]\n---[ end trace 0 ]---\n"
    )
}

impl Case {
    /// `keys` are the guest's, and further tables may follow them.
    pub fn new(keys: &str) -> Case {
        let text = format!(
            "audit = true\nnode.server = {{ peer = 'rping-server', address = '192.0.2.2/24' }}\n\
             [node.guest]\ncard = 'chelsio-t5'\naddress = '192.0.2.1/24'\nrun = 'true'\n{keys}"
        );
        let source = scenario::Source::new(
            &Language::new(cards::ALL),
            "case",
            "case",
            "".as_ref(),
            text.as_bytes(),
        );
        let scenario = source.unwrap().parse().unwrap();
        let nodes = vec![NodeOutcome::default(); scenario.topology.spec.nodes.len()];
        let mut world = sim::World::new(scenario.topology.spec.clone()).unwrap();
        let outcome = Outcome::of_world(&mut world, nodes, Ending::Finished);
        let mut case =
            Case { scenario, outcome: Outcome { review: Default::default(), ..outcome } };
        (case.guest().exit, case.guest().unload) = (Some(Exit::Status(0)), Some(Unload::Done));
        case
    }

    pub fn node(&self) -> NodeId {
        self.scenario.topology.guests[0].node()
    }

    pub fn guest(&mut self) -> &mut NodeOutcome {
        let node = self.node();
        &mut self.outcome.nodes[node]
    }

    pub fn log(mut self, text: &str) -> Case {
        text.lines().for_each(|line| self.guest().kernel_log.add(line));
        self
    }

    pub fn reboot(mut self, crash: Crash) -> Case {
        self.guest().crashes.push(crash);
        self.guest().reboots += 1;
        self.guest().kernel_log.note_reboot();
        self
    }

    pub fn panic(mut self) -> Case {
        let cause = BreakdownCause::Panic(self.node());
        self.outcome.ending = Ending::Broken(Breakdown { cause, text: "it panicked".into() });
        (self.outcome.running, self.guest().exit) = (vec![self.node()], None);
        self.log("Kernel panic - not syncing: sysrq triggered crash")
    }

    pub fn judge(&self) -> Judgement {
        judge(&self.scenario, &self.outcome)
    }

    pub fn reasons(&self) -> Vec<String> {
        let nodes = &self.scenario.topology.spec.nodes;
        self.judge().symptoms.iter().map(|symptom| symptom.reason(nodes)).collect()
    }
}

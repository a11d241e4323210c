//! The two scripts as they are being written, and what they have made so far.

use super::{CONNECTIONS, Kind, Operation};
use rand_core::RngCore;
use rand_pcg::Pcg32;
use setup::agent::quote;
use std::collections::BTreeSet;

/// For what comes at once unless something has gone wrong. It outlasts a search's short holds.
pub const SOON: &str = "within=1s";

/// Makes the choices of one operation.
pub struct Details(Option<Pcg32>);

impl Details {
    /// The first is the plainest.
    pub fn one_of<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.0.as_mut().map_or(0, |dice| dice.next_u32() as usize % choices.len())].clone()
    }

    pub fn once_in(&mut self, times: u32) -> bool {
        self.0.as_mut().is_some_and(|dice| dice.next_u32().is_multiple_of(times))
    }

    /// Once in so many `times` one of `choices` with a space before it, and else nothing.
    pub fn option(&mut self, times: u32, choices: &[&str]) -> String {
        if self.once_in(times) { format!(" {}", self.one_of(choices)) } else { String::new() }
    }
}

/// One end of a connection, by its names in its guest's script.
#[derive(Clone)]
pub struct End {
    pub guest: usize,
    pub name: String,
    /// The region that it advertises.
    pub region: String,
    /// Where its receives are posted, and where they complete.
    pub receives_at: String,
    pub receive_cq: String,
    pub has_inline: bool,
}

#[derive(Clone)]
pub struct Connection {
    /// The client's and the server's. A built-in server has none.
    pub ends: [Option<End>; 2],
    /// With its guest.
    pub listener: Option<(usize, String)>,
    pub is_by_hand: bool,
    pub is_datagram: bool,
}

#[derive(Default)]
pub struct Script {
    pub is_in_kernel: bool,
    /// Lines of the shell that come before the steps, and those that put the guest back as it was.
    pub before: Vec<String>,
    pub after: Vec<String>,
    steps: Vec<String>,
    /// The names of the things that its connections share.
    pub shared: BTreeSet<&'static str>,
}

pub struct Scripts {
    pub guests: [Script; 2],
    pub is_roce: bool,
    pub connections: [Option<Connection>; CONNECTIONS],
    /// The last number that a name has had.
    pub serial: usize,
    marks: usize,
}

impl Scripts {
    pub fn new(in_kernel: [bool; 2], is_roce: bool) -> Scripts {
        let guests = in_kernel.map(|is_in_kernel| Script { is_in_kernel, ..Script::default() });
        Scripts { guests, is_roce, connections: Default::default(), serial: 0, marks: 0 }
    }

    /// Any step may fail, as a fault or an earlier step may have taken what it needs.
    pub fn step(&mut self, guest: usize, step: String) {
        self.guests[guest].steps.push(format!("try {step}"));
    }

    /// The same, and now and then in a thread of its own.
    pub fn step_or_spawn(&mut self, guest: usize, step: String, details: &mut Details) {
        let start = if details.once_in(4) { "spawn " } else { "" };
        self.guests[guest].steps.push(format!("{start}try {step}"));
    }

    /// Has the guest `second` wait until `first` has got this far.
    pub fn order(&mut self, first: usize, second: usize) {
        if first != second {
            self.marks += 1;
            self.guests[first].steps.push(format!("mark m{} nowait", self.marks));
            self.step(second, format!("wait-mark m{} within=3s", self.marks));
        }
    }

    /// Makes the shared thing `name` with the `step`, unless the guest has it.
    pub fn share(&mut self, guest: usize, name: &'static str, step: &str) {
        if self.guests[guest].shared.insert(name) {
            self.step(guest, step.into());
        }
    }

    pub fn add(&mut self, operation: &Operation) {
        let details =
            &mut Details((operation.details != 0).then(|| Pcg32::new(operation.details.into(), 0)));
        let (side, place) = (operation.side % 2, operation.connection % CONNECTIONS);
        let mut known = self.connections.iter().cycle().skip(place).take(CONNECTIONS).flatten();
        let connection = known.next().cloned();
        let end = connection.as_ref().and_then(|connection| {
            let [own, other] = [side, 1 - side].map(|side| connection.ends[side].clone());
            Some((connection, own?, other))
        });
        match (operation.kind, end) {
            (Kind::Connect, _) => self.connections[place] = Some(self.connect(side, details)),
            (Kind::ConnectByHand, _) => {
                self.connections[place] = Some(self.connect_by_hand(side, details))
            }
            (Kind::FailToConnect, _) => self.fail_to_connect(side, details),
            (Kind::ChangeNetwork, _) => self.change_network(side, details),
            (Kind::Tune, _) => self.tune(side, details),
            (Kind::Inspect, _) => self.inspect(side, details),
            (Kind::Reload, _) => self.reload(side, details),
            (_, None) => {}
            (Kind::Send, Some((connection, own, other))) => {
                self.send(connection, &own, other.as_ref(), details)
            }
            (Kind::Write, Some((_, own, other))) => self.write(&own, other.as_ref(), details),
            (Kind::Read, Some((_, own, _))) => self.read(&own, details),
            (Kind::BadRequest, Some((_, own, other))) => {
                self.bad_request(&own, other.as_ref(), details)
            }
            (Kind::Receive, Some((_, own, _))) => self.receive(&own, details),
            (Kind::ChangeMemory, Some((_, own, _))) => self.change_memory(&own, details),
            (Kind::ChangeQueues, Some((_, own, _))) => self.change_queues(&own, details),
            (Kind::Query, Some((_, own, _))) => self.query(&own, details),
            (Kind::Disconnect, Some((connection, own, other))) => {
                self.disconnect(connection, &own, other.as_ref(), details)
            }
            (Kind::ChangeState, Some((_, own, _))) => self.change_state(&own, details),
            (Kind::Destroy, Some((connection, own, _))) => self.destroy(connection, &own, details),
        }
    }

    /// Each ends by waiting for what it is owed. What is left then, the kernel tears down.
    pub fn finish(mut self) -> [String; 2] {
        if self.guests.iter().all(|script| !script.steps.is_empty()) {
            self.order(0, 1);
            self.order(1, 0);
        }
        self.guests.map(|Script { is_in_kernel, before, after, mut steps, .. }| {
            let command = if is_in_kernel { "kernel-verbs" } else { "verbs" };
            let has_steps = !steps.is_empty();
            steps.push("try finish within=5s".into());
            let line = has_steps
                .then(|| format!("{command} {}", quote(&format!("\n{}\n", steps.join("\n")))));
            String::from_iter(before.into_iter().chain(line).chain(after).map(|line| line + "\n"))
        })
    }
}

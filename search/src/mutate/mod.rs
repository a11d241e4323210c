//! What can go wrong at a message: only what a real peer, network, card or program could do.

use crate::trial::Mutation;
use firmware::transport::Phase;
use scenario::defect::Family;
pub mod vary;

use crate::trace_index::InjectionSite;
use firmware::gate::Value;
use firmware::intervention::{Intervention, TerminateCode};
use firmware::layout::Field;
use firmware::point::{Boundary, Point};
use scenario::Topology;
use sim::faults::{Action, FaultSpec, Order, Rule};
use sim::{NodeId, NodeKind, NodeSpec};
use std::ops::RangeInclusive;
use std::time::Duration;

/// The drivers' and the cards' timers in a search, so that no trial need wait for 60 s.
pub const TIMER: Duration = Duration::from_secs(2);
/// Longer than any step of a driver takes, and shorter than its timers.
const MOMENT: Duration = Duration::from_millis(400);
/// What comes so late finds that the driver has given up.
const TOO_LATE: Duration = Duration::from_millis(2600);
/// RDMAP, remote operation error, catastrophic for the stream.
const TERMINATE: TerminateCode = TerminateCode { layer: 0, kind: 2, code: 7 };
/// The most private data that an MPA frame may have (RFC 5044, 7.1).
const MOST_PRIVATE_DATA: u64 = 512;
/// How many of the allocations that follow a message are made to fail, one in each trial.
const ALLOCATIONS: u64 = 6;

/// Knows which mutations the nodes of a scenario can have.
pub struct Mutator {
    nodes: Vec<NodeSpec>,
    guests: Vec<NodeId>,
    /// The guests whose kernels can make an allocation fail.
    fallible: Vec<NodeId>,
    /// Whether the guests have more than one processor between them.
    pub has_rivals: bool,
}

/// Gathers the mutations at one site, each family's most telling first.
struct Choices<'a> {
    site: &'a InjectionSite,
    point: &'static Point,
    found: Vec<Mutation>,
}

impl Choices<'_> {
    fn now(&self, action: Action) -> FaultSpec {
        FaultSpec { action, ..self.site.at.clone() }
    }

    fn after(&self, delay: Duration, action: Action) -> FaultSpec {
        FaultSpec { delay: Some(delay), ..self.now(action) }
    }

    fn add<const N: usize>(&mut self, family: Family, faults: [FaultSpec; N]) {
        let InjectionSite { phase, connects, .. } = *self.site;
        self.found.push(Mutation { family, phase, connects, faults: faults.into() });
    }

    fn add_each(&mut self, family: Family, actions: impl IntoIterator<Item = Action>) {
        for action in actions {
            self.add(family, [self.now(action)]);
        }
    }

    fn add_ends_behind(&mut self) {
        for end in [Intervention::Rst, Intervention::Fin] {
            self.add(Family::Ending, [self.after(Duration::ZERO, Action::Connection(end))]);
        }
    }

    /// `undo` comes first, as the message is not seen behind the fault that consumes it.
    fn add_for_a_moment(&mut self, family: Family, action: Action, undo: Action) {
        self.add(family, [self.after(MOMENT, undo), self.now(action)]);
    }

    /// The message waits while the guest does as it is told.
    fn add_held(&mut self, family: Family, order: Order) {
        self.add(family, [self.now(Action::Guest(order)), self.now(Action::HoldFor(MOMENT))]);
    }

    fn at_a_peer(&mut self) {
        let [mute, fin, rst] =
            [Intervention::Mute, Intervention::Fin, Intervention::Rst].map(Action::Connection);
        if self.point.boundary.is_on_wire() {
            if self.site.has_connection {
                self.add_each(Family::Ending, [rst]);
            }
            self.add_each(Family::Ending, [Action::Die]);
            self.add(Family::Delay, [FaultSpec { times: None, ..self.now(Action::Drop) }]);
            self.add_each(Family::Delay, [Action::Drop]);
        } else {
            if self.point.boundary == Boundary::StreamTx && self.point.name == "mpa-reply" {
                self.add_each(Family::Ending, [edit("reject", 1)]);
            }
            self.add_each(Family::Ending, [mute, rst, fin]);
            self.add_ends_behind();
            self.add_each(Family::Ending, [Action::Die]);
        }
        if self.point.boundary == Boundary::StreamTx {
            let terminate = Action::Connection(Intervention::Terminate(TERMINATE));
            self.add_each(Family::Ending, [terminate, Action::Truncate(10)]);
        }
        self.add_each(Family::Delay, [Action::HoldFor(TOO_LATE), Action::HoldFor(MOMENT)]);
    }

    /// The network and the peer, as a card or a port sees them.
    fn at_a_guest(&mut self, node: &NodeSpec) {
        match self.point.boundary {
            boundary if boundary.is_on_wire() => {
                self.add_for_a_moment(Family::Delay, Action::LinkDown, Action::LinkUp);
                self.add_each(Family::Delay, [Action::Drop]);
            }
            // A card that says the peer closed or reset is no different from a peer that did.
            Boundary::StreamRx | Boundary::StreamTx => self.add_each(
                Family::Ending,
                [Intervention::Rst, Intervention::Fin].map(Action::Connection),
            ),
            _ if self.site.has_connection => self.add_ends_behind(),
            _ => {}
        }
        self.add_each(Family::Delay, [Action::HoldFor(MOMENT)]);
        if node.model().is_some() && self.point.boundary == Boundary::Command {
            self.add_for_a_moment(Family::Delay, Action::Stall, Action::Resume);
        }
    }

    /// Each field at its limits and beyond. `limits` are those that the cards have.
    fn values(&mut self, limits: &[u64]) {
        let fields = self.point.fields.iter().zip(&self.site.numbers);
        let mut edits = Vec::new();
        for (field, number) in fields.filter(|(field, _)| field.editable) {
            let Some(number) = *number else { continue };
            let values = extremes(field, number, limits).into_iter().enumerate();
            edits.extend(values.map(|(round, value)| (round, edit(field.name(), value))));
        }
        edits.sort_by_key(|(round, _)| *round);
        for (_, edit) in edits {
            self.add_each(Family::Values, [edit]);
        }
    }

    fn of_a_card(&mut self, model: &card::Model) {
        let point = self.point;
        let value = |field: &Field| self.site.numbers[field.index_in(point.fields)];
        if point.refusable_if.iter().all(|(field, wanted)| value(field) == Some(*wanted)) {
            let refuse =
                |(error, _): &(&str, u64)| Action::Refuse { error: Some(error.to_string()) };
            self.add_each(Family::Refusal, point.errors.iter().map(refuse));
        }
        for advice in model.advice.iter().filter(|advice| advice.at.contains(&&*self.site.at.on)) {
            let first = |(field, values): &(Field, RangeInclusive<u64>)| {
                (field.name().into(), Value::Number(*values.start()))
            };
            let set = advice.field.iter().map(first).collect();
            let family = if advice.resets { Family::Reset } else { Family::Advice };
            self.add_each(family, [Action::Raise { event: advice.event.into(), set }]);
        }
        self.add_each(Family::Death, [Action::Fatal]);
        self.add_each(Family::Removal, [Action::Unplug]);
        self.add(Family::Removal, [self.now(Action::Vanish), self.now(Action::Unplug)]);
        self.add_each(Family::Reset, [Action::Guest(Order::Reset)]);
    }

    fn of_a_program(&mut self) {
        self.add_held(Family::Application, Order::Kill);
        let (stop, go_on) = (Action::Guest(Order::Stop), Action::Guest(Order::Continue));
        let hold = self.now(Action::HoldFor(MOMENT));
        self.add(Family::Application, [self.after(TOO_LATE + MOMENT, go_on), self.now(stop), hold]);
        self.add_each(Family::Application, [Action::Guest(Order::Kill)]);
    }
}

fn edit(field: &str, value: u64) -> Action {
    Action::Edit(vec![(field.into(), Value::Number(value))])
}

/// The values to try in a field that has `seen`.
fn extremes(field: &Field, seen: u64, limits: &[u64]) -> Vec<u64> {
    let mut wanted = vec![field.max(), 0, seen.wrapping_add(1), seen.wrapping_sub(1)];
    match field.name() {
        "ird" | "ord" => wanted.extend(limits.iter().flat_map(|limit| [limit + 1, *limit])),
        "length" => wanted.extend([MOST_PRIVATE_DATA + 1, MOST_PRIVATE_DATA]),
        _ => wanted.extend(field.names.iter().map(|(_, value)| value)),
    }
    let mut values = Vec::new();
    for value in wanted {
        if value != seen && value <= field.max() && !values.contains(&value) {
            values.push(value);
        }
    }
    values
}

impl Mutator {
    pub fn new(topology: &Topology, fallible: Vec<NodeId>) -> Mutator {
        let guests = topology.guests.iter().flat_map(|guest| guest.nodes()).collect();
        let has_rivals = topology.guests.iter().map(|guest| guest.cpus).sum::<u32>() > 1;
        Mutator { nodes: topology.spec.nodes.clone(), guests, fallible, has_rivals }
    }

    pub fn is_peer(&self, node: NodeId) -> bool {
        matches!(self.nodes[node].kind, NodeKind::Peer(_))
    }

    /// The point of a site.
    pub fn point(&self, site: &InjectionSite) -> Option<&'static Point> {
        let points = sim::faults::points(self.nodes.get(site.at.node.0)?);
        points.into_iter().find(|point| point.to_string() == site.at.on)
    }

    /// How many Reads each card takes at once.
    fn read_limits(&self) -> Vec<u64> {
        let limits = |node: &NodeSpec| Some(node.model()?.most_reads(&node.limits));
        self.nodes.iter().filter_map(limits).flatten().collect()
    }

    /// For each guest, a network that repeats all its packets, or that cuts its segments anew.
    pub fn of_the_path(&self, is_roce: bool) -> Vec<Mutation> {
        let action = if is_roce { Action::Duplicate } else { Action::Split };
        let of = |&guest: &NodeId| {
            let fault = FaultSpec {
                // Some drivers give up on an MPA frame in pieces, and the FPDUs would never come.
                matches: Vec::from_iter(
                    (!is_roce).then(|| ("length".into(), Value::Text("64..".into()))),
                ),
                times: None,
                ..FaultSpec::new(guest, "rx.frame", action.clone())
            };
            Mutation {
                family: Family::Delay,
                phase: Phase::Transfer,
                connects: 0,
                faults: vec![fault],
            }
        };
        self.guests.iter().map(of).collect()
    }

    /// All that can go wrong at `site`, and keeps the card's contract.
    pub fn at(&self, site: &InjectionSite) -> Vec<Mutation> {
        let Some(point) = self.point(site) else { return Vec::new() };
        let (index, node) = (site.at.node, &self.nodes[site.at.node]);
        let mut choices = Choices { site, point, found: Vec::new() };
        if self.is_peer(index) {
            choices.at_a_peer();
        } else {
            choices.at_a_guest(node);
        }
        if matches!(point.boundary, Boundary::PacketRx | Boundary::PacketTx) {
            choices.add_each(Family::Delay, [Action::Duplicate]);
        }
        // To one guest, the card of another is a peer.
        if matches!(point.boundary, Boundary::StreamTx | Boundary::PacketTx)
            && (self.is_peer(index) || self.guests.len() > 1)
        {
            choices.values(&self.read_limits());
        }
        if let Some(model) = node.model() {
            choices.of_a_card(model);
        }
        if self.guests.contains(&index) && site.phase != Phase::Unload {
            choices.of_a_program();
        }
        if self.fallible.contains(&index) {
            for nth in 1..=ALLOCATIONS {
                choices.add_held(Family::Allocation, Order::FailAllocation(nth));
            }
        }
        let is_sound =
            |fault| Rule::compile(fault, &self.nodes).is_ok_and(|rule| !rule.breaks_contract);
        choices
            .found
            .iter()
            .filter(|mutation| mutation.faults.iter().all(is_sound))
            .cloned()
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeSet;

    fn model(name: &str) -> &'static card::Model {
        cards::ALL.iter().find(|model| model.name == name).unwrap()
    }

    /// Those at each point of a guest's card, with fields that the card could refuse.
    /// Those of each of its transports. One that they share comes once.
    fn all_of(model: &'static card::Model) -> Vec<Mutation> {
        let mut all = Vec::<Mutation>::new();
        for transport in model.transports {
            let mut further = all_on(model, transport);
            further.retain(|one| all.iter().all(|known| known.faults != one.faults));
            all.extend(further);
        }
        all
    }

    fn all_on(model: &'static card::Model, transport: &'static card::Protocol) -> Vec<Mutation> {
        let nodes = vec![NodeSpec { transport, ..NodeSpec::new("card", NodeKind::Card(model)) }];
        let mutator = Mutator {
            nodes,
            guests: vec![NodeId(0)],
            fallible: vec![NodeId(0)],
            has_rivals: false,
        };
        let mut all = Vec::new();
        for point in sim::faults::points(&mutator.nodes[0]) {
            let mut numbers = vec![Some(0); point.fields.len()];
            for (field, value) in point.refusable_if {
                numbers[field.index_in(point.fields)] = Some(*value);
            }
            let at = FaultSpec::new(NodeId(0), &point.to_string(), Action::Pass);
            let phase = Phase::Connect;
            let site = InjectionSite {
                at,
                phase,
                connects: 0,
                rank: 0,
                count: 1,
                has_connection: true,
                numbers,
                is_aftermath: false,
                turn: 0,
            };
            all.extend(mutator.at(&site));
        }
        all
    }

    #[test]
    fn each_refusal_and_all_advice_of_each_card_is_tried() {
        for model in cards::ALL {
            let all = all_of(model);
            let has = |on: &str, action| {
                all.iter().any(|mutation| {
                    mutation.faults == [FaultSpec::new(NodeId(0), on, Action::clone(&action))]
                })
            };
            for refusable in model.refusable() {
                for (error, _) in refusable.errors {
                    let action = Action::Refuse { error: Some(error.to_string()) };
                    assert!(has(&refusable.to_string(), action), "{refusable} {error}");
                }
            }
            let raised = all.iter().filter_map(|mutation| match &mutation.faults[..] {
                [FaultSpec { action: Action::Raise { event, .. }, .. }] => Some(event.as_str()),
                _ => None,
            });
            let listed = model.advice.iter().flat_map(|advice| vec![advice.event; advice.at.len()]);
            let [mut raised, mut listed] = [Vec::from_iter(raised), Vec::from_iter(listed)];
            raised.sort();
            listed.sort();
            assert_eq!(raised, listed, "{}", model.name);
            assert!(model.advice.iter().all(|advice| !advice.at.is_empty()), "{}", model.name);
            let families: BTreeSet<_> = all.iter().map(|mutation| mutation.family).collect();
            assert_eq!(families.contains(&Family::Death), model.reports_death);
            for family in [Family::Removal, Family::Reset, Family::Application, Family::Allocation]
            {
                assert!(families.contains(&family), "{} {family:?}", model.name);
            }
        }
    }

    #[test]
    fn the_cards_that_have_advice_get_it_and_one_that_asks_for_a_reset_counts_as_one() {
        for (card, advice, resets) in
            [("chelsio-t5", 5, 0), ("amso1100", 0, 0), ("intel-x722", 7, 2)]
        {
            let mut all = all_of(model(card));
            all.retain(|mutation| matches!(mutation.faults[0].action, Action::Raise { .. }));
            let count = |family| all.iter().filter(|mutation| mutation.family == family).count();
            assert_eq!((count(Family::Advice), count(Family::Reset)), (advice, resets), "{card}");
        }
    }

    #[test]
    fn each_card_has_its_read_limits_tried() {
        let limits = |card: &str, chosen: Option<u64>| {
            let mut node = NodeSpec::new("card", NodeKind::Card(model(card)));
            node.limits.extend(chosen.map(|reads| ("reads".into(), reads)));
            let (nodes, guests) = (vec![node], vec![NodeId(0)]);
            Mutator { nodes, guests, fallible: Vec::new(), has_rivals: false }.read_limits()
        };
        assert_eq!(limits("chelsio-t5", None), [32, 32]);
        assert_eq!(limits("chelsio-t5", Some(4)), [4, 4]);
        assert_eq!(limits("amso1100", None), [128, 128]);
        assert_eq!(limits("intel-x722", None), [63, 127]);
    }

    #[test]
    fn a_field_is_tried_at_its_limits_and_beyond_the_cards() {
        assert_eq!(extremes(&Field::computed("ord", 14), 1, &[32]), [16383, 0, 2, 33, 32]);
        assert_eq!(extremes(&Field::computed("crc", 1), 1, &[32]), [0]);
    }
}

//! What can go wrong at a message: only what a real peer, network, card or program could do.

use super::census::{Phase, Place};
use firmware::engine::Intervention;
use firmware::gate::{Boundary, Point, Value};
use firmware::layout::Field;
use firmware::terminate::Code;
use scenario::Topology;
use serde::{Deserialize, Serialize};
use sim::faults::{Action, FaultSpec, Order, Rule};
use sim::{NodeKind, NodeSpec};
use std::ops::RangeInclusive;
use std::time::Duration;

/// The drivers' and the cards' timers in a search, so that no trial need wait for 60 s.
pub const TIMER: Duration = Duration::from_secs(2);
/// Longer than any step of a driver takes, and shorter than its timers.
const MOMENT: Duration = Duration::from_millis(400);
/// What comes so late finds that the driver has given up.
const TOO_LATE: Duration = Duration::from_millis(2600);
/// RDMAP, remote operation error, catastrophic for the stream.
const TERMINATE: Code = Code { layer: 0, kind: 2, code: 7 };
/// The most private data that an MPA frame may have (RFC 5044, 7.1).
const MOST_PRIVATE_DATA: u64 = 512;
/// How many of the allocations that follow a message are made to fail, one in each trial.
const ALLOCATIONS: u64 = 6;

/// A kind of mishap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Family {
    /// A peer falls silent, closes, resets, rejects or dies.
    Ending,
    /// Something is late, or lost.
    Delay,
    Values,
    Advice,
    Refusal,
    Application,
    Allocation,
    Death,
    Removal,
    Reset,
}

impl Family {
    pub fn name(self) -> &'static str {
        match self {
            Family::Ending => "a connection ends",
            Family::Delay => "delay and loss",
            Family::Values => "a peer's field values",
            Family::Advice => "the card's advice",
            Family::Refusal => "a refused command",
            Family::Application => "a killed or stopped program",
            Family::Allocation => "a failed allocation",
            Family::Death => "the firmware's death",
            Family::Removal => "the card's removal",
            Family::Reset => "the card's reset",
        }
    }

    /// Whether a driver has code of its own for it. The same symptom without it is then another defect.
    pub fn is_a_cause_apart(self) -> bool {
        !matches!(self, Family::Ending | Family::Delay | Family::Values | Family::Application)
    }
}

/// One thing that goes wrong, as the faults that do it. All of them trigger at one message.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mishap {
    pub family: Family,
    pub phase: Phase,
    /// As in its [`Place`].
    #[serde(default)]
    pub connects: usize,
    pub faults: Vec<FaultSpec>,
}

impl Mishap {
    /// Whether the program and the card go on behind it, to the next connection.
    pub fn is_of_one_connection(&self) -> bool {
        let ends_more = matches!(
            self.family,
            Family::Application | Family::Death | Family::Removal | Family::Reset
        );
        !ends_more && !matches!(self.phase, Phase::SetUp | Phase::Unload)
    }
}

/// Knows which mishaps the nodes of a scenario can have.
pub struct Repertoire {
    nodes: Vec<NodeSpec>,
    guests: Vec<usize>,
    /// The guests whose kernels can make an allocation fail.
    fallible: Vec<usize>,
    /// Whether the guests have more than one processor between them.
    pub has_rivals: bool,
}

/// Gathers the mishaps at one place, each family's most telling first.
struct Choices<'a> {
    place: &'a Place,
    point: &'static Point,
    found: Vec<Mishap>,
}

impl Choices<'_> {
    fn now(&self, action: Action) -> FaultSpec {
        FaultSpec { action, ..self.place.at.clone() }
    }

    fn after(&self, delay: Duration, action: Action) -> FaultSpec {
        FaultSpec { delay: Some(delay), ..self.now(action) }
    }

    fn add<const N: usize>(&mut self, family: Family, faults: [FaultSpec; N]) {
        let Place { phase, connects, .. } = *self.place;
        self.found.push(Mishap { family, phase, connects, faults: faults.into() });
    }

    fn add_each<const N: usize>(&mut self, family: Family, actions: [Action; N]) {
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
        if matches!(self.point.boundary, Boundary::WireRx | Boundary::WireTx) {
            if self.place.has_connection {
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
            Boundary::WireRx | Boundary::WireTx => {
                self.add_for_a_moment(Family::Delay, Action::LinkDown, Action::LinkUp);
                self.add_each(Family::Delay, [Action::Drop]);
            }
            // A card that says the peer closed or reset is no different from a peer that did.
            Boundary::StreamRx | Boundary::StreamTx => self.add_each(
                Family::Ending,
                [Intervention::Rst, Intervention::Fin].map(Action::Connection),
            ),
            _ if self.place.has_connection => self.add_ends_behind(),
            _ => {}
        }
        self.add_each(Family::Delay, [Action::HoldFor(MOMENT)]);
        if node.model().is_some() && self.point.boundary == Boundary::Command {
            self.add_for_a_moment(Family::Delay, Action::Stall, Action::Resume);
        }
    }

    /// Each field at its limits and beyond. `limits` are those that the cards have.
    fn values(&mut self, limits: &[u64]) {
        let fields = self.point.fields.iter().zip(&self.place.numbers);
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

    fn of_a_card(&mut self, model: &devmodel::Model) {
        if let Some(refusable) = model.refusable_at(self.point) {
            let value = |field: &Field| self.place.numbers[field.index_in(self.point.fields)];
            if refusable.only.iter().all(|(field, wanted)| value(field) == Some(*wanted)) {
                for (error, _) in refusable.errors {
                    self.add_each(
                        Family::Refusal,
                        [Action::Refuse { error: Some(error.to_string()) }],
                    );
                }
            }
        }
        for advice in model.advice.iter().filter(|advice| advice.at.contains(&&*self.place.at.on)) {
            let first = |(field, values): &(&str, RangeInclusive<u64>)| {
                (field.to_string(), Value::Number(*values.start()))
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

impl Repertoire {
    pub fn new(topology: &Topology, fallible: Vec<usize>) -> Repertoire {
        let guests = topology.guests.iter().map(|guest| guest.node).collect();
        let has_rivals = topology.guests.iter().map(|guest| guest.cpus).sum::<u32>() > 1;
        Repertoire { nodes: topology.spec.nodes.clone(), guests, fallible, has_rivals }
    }

    pub fn is_peer(&self, node: usize) -> bool {
        matches!(self.nodes[node].kind, NodeKind::Peer(_))
    }

    /// The point of a place.
    pub fn point(&self, place: &Place) -> Option<&'static Point> {
        let points = sim::faults::points(self.nodes.get(place.at.node)?);
        points.into_iter().find(|point| point.to_string() == place.at.on)
    }

    /// How many Reads each card takes at once.
    fn read_limits(&self) -> Vec<u64> {
        let limits = |node: &NodeSpec| Some(node.model()?.most_reads(&node.limits));
        self.nodes.iter().filter_map(limits).flatten().collect()
    }

    /// All that can go wrong at `place`, and keeps the card's contract.
    pub fn at(&self, place: &Place) -> Vec<Mishap> {
        let Some(point) = self.point(place) else { return Vec::new() };
        let (index, node) = (place.at.node, &self.nodes[place.at.node]);
        let mut choices = Choices { place, point, found: Vec::new() };
        if self.is_peer(index) {
            choices.at_a_peer();
        } else {
            choices.at_a_guest(node);
        }
        // To one guest, the card of another is a peer.
        if point.boundary == Boundary::StreamTx && (self.is_peer(index) || self.guests.len() > 1) {
            choices.values(&self.read_limits());
        }
        if let Some(model) = node.model() {
            choices.of_a_card(model);
        }
        if self.guests.contains(&index) && place.phase != Phase::Unload {
            choices.of_a_program();
        }
        if self.fallible.contains(&index) {
            for nth in 1..=ALLOCATIONS {
                choices.add_held(Family::Allocation, Order::FailAllocation(nth));
            }
        }
        let is_sound =
            |fault| Rule::compile(fault, &self.nodes).is_ok_and(|rule| !rule.breaks_contract);
        choices.found.iter().filter(|mishap| mishap.faults.iter().all(is_sound)).cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeSet;

    /// Those at each point of a guest's card, with fields that the card could refuse.
    fn all_of(model: &'static devmodel::Model) -> Vec<Mishap> {
        let nodes = vec![NodeSpec::new("card", NodeKind::Card(model.name.into()))];
        let repertoire =
            Repertoire { nodes, guests: vec![0], fallible: vec![0], has_rivals: false };
        let mut all = Vec::new();
        for point in sim::faults::points(&repertoire.nodes[0]) {
            let mut numbers = vec![Some(0); point.fields.len()];
            for (field, value) in
                model.refusable_at(point).iter().flat_map(|refusable| refusable.only)
            {
                numbers[field.index_in(point.fields)] = Some(*value);
            }
            let at = FaultSpec::new(0, &point.to_string(), Action::Pass);
            let phase = Phase::Connect;
            let place = Place {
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
            all.extend(repertoire.at(&place));
        }
        all
    }

    #[test]
    fn each_refusal_and_all_advice_of_each_card_is_tried() {
        for model in devmodel::MODELS {
            let all = all_of(model);
            let has = |on, action| {
                all.iter()
                    .any(|mishap| mishap.faults == [FaultSpec::new(0, on, Action::clone(&action))])
            };
            for refusable in model.refusable {
                for (error, _) in refusable.errors {
                    let action = Action::Refuse { error: Some(error.to_string()) };
                    assert!(has(refusable.point, action), "{} {error}", refusable.point);
                }
            }
            let raised = all.iter().filter_map(|mishap| match &mishap.faults[..] {
                [FaultSpec { action: Action::Raise { event, .. }, .. }] => Some(event.as_str()),
                _ => None,
            });
            let listed = model.advice.iter().flat_map(|advice| vec![advice.event; advice.at.len()]);
            let [mut raised, mut listed] = [Vec::from_iter(raised), Vec::from_iter(listed)];
            raised.sort();
            listed.sort();
            assert_eq!(raised, listed, "{}", model.name);
            assert!(model.advice.iter().all(|advice| !advice.at.is_empty()), "{}", model.name);
            let families: BTreeSet<_> = all.iter().map(|mishap| mishap.family).collect();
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
            let mut all = all_of(devmodel::model(card).unwrap());
            all.retain(|mishap| matches!(mishap.faults[0].action, Action::Raise { .. }));
            let count = |family| all.iter().filter(|mishap| mishap.family == family).count();
            assert_eq!((count(Family::Advice), count(Family::Reset)), (advice, resets), "{card}");
        }
    }

    #[test]
    fn each_card_has_its_read_limits_tried() {
        let limits = |card: &str, chosen: Option<u64>| {
            let mut node = NodeSpec::new("card", NodeKind::Card(card.into()));
            node.limits.extend(chosen.map(|reads| ("reads".into(), reads)));
            let (nodes, guests) = (vec![node], vec![0]);
            Repertoire { nodes, guests, fallible: Vec::new(), has_rivals: false }.read_limits()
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

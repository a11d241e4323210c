//! Tells quickly that no rule wants a message, which is so for nearly all.

use firmware::gate::{Message, Value};
use firmware::point::Point;

/// What all rules at one point first ask of the same field.
struct Condition {
    /// `None` for every point of the boundary.
    point: Option<&'static Point>,
    /// `None` if a rule asks for no number.
    field: Option<usize>,
    /// In order.
    numbers: Vec<u64>,
    /// Bit `n % 64` for each of them, which spares nearly all searches.
    residues: u64,
}

impl Condition {
    #[inline(always)]
    fn has(&self, number: u64) -> bool {
        self.residues >> (number % 64) & 1 != 0 && self.numbers.binary_search(&number).is_ok()
    }
}

/// For the rules at one boundary of one node.
#[derive(Default)]
pub struct Sieve(Vec<Condition>);

impl Sieve {
    /// Adds a rule at `point`, or at every point. `wanted` is a field that it matches by number, with the numbers that do.
    pub fn add(&mut self, point: Option<&'static Point>, wanted: Option<(usize, Vec<u64>)>) {
        let (field, numbers) = wanted.unzip();
        let same = |condition: &Condition| {
            condition.field == field
                && condition.point.map(std::ptr::from_ref) == point.map(std::ptr::from_ref)
        };
        let condition = match self.0.iter().position(same) {
            Some(place) => &mut self.0[place],
            None => self.0.push_mut(Condition { point, field, numbers: Vec::new(), residues: 0 }),
        };
        condition.numbers.extend(numbers.into_iter().flatten());
        condition.numbers.sort_unstable();
        condition.residues =
            condition.numbers.iter().fold(0, |bits, number| bits | 1 << (number % 64));
    }

    /// False if no rule can match `message`, which is at `point`.
    #[inline(always)]
    pub fn catches(&self, point: &Point, message: &(impl Message + ?Sized)) -> bool {
        for condition in &self.0 {
            if condition.point.is_none_or(|own| std::ptr::eq(own, point)) {
                let Some(field) = condition.field else { return true };
                if matches!(message.get(field), Some(Value::Number(n)) if condition.has(n)) {
                    return true;
                }
            }
        }
        false
    }
}

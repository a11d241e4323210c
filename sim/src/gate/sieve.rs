//! Tells quickly that no rule wants a message, which is so for nearly all.

use firmware::gate::{Message, Point, Value};

/// The first conditions of all rules at one point that ask for the same field.
struct Mesh {
    /// `None` for every point of the boundary.
    point: Option<&'static Point>,
    /// `None` if a rule asks for no number.
    field: Option<usize>,
    /// In order.
    numbers: Vec<u64>,
    /// Bit `n % 64` for each of them, which spares nearly all searches.
    residues: u64,
}

impl Mesh {
    #[inline(always)]
    fn has(&self, number: u64) -> bool {
        self.residues >> (number % 64) & 1 != 0 && self.numbers.binary_search(&number).is_ok()
    }
}

/// For the rules at one boundary of one node.
#[derive(Default)]
pub struct Sieve(Vec<Mesh>);

impl Sieve {
    /// `condition` is a field that the rule matches by number, with the numbers that do.
    pub fn add(&mut self, point: &'static Point, condition: Option<(usize, Vec<u64>)>) {
        let point = Some(point).filter(|point| point.name != crate::wire::ANY);
        let (field, numbers) = condition.unzip();
        let same = |mesh: &Mesh| {
            mesh.field == field
                && mesh.point.map(std::ptr::from_ref) == point.map(std::ptr::from_ref)
        };
        let mesh = match self.0.iter().position(same) {
            Some(place) => &mut self.0[place],
            None => self.0.push_mut(Mesh { point, field, numbers: Vec::new(), residues: 0 }),
        };
        mesh.numbers.extend(numbers.into_iter().flatten());
        mesh.numbers.sort_unstable();
        mesh.residues = mesh.numbers.iter().fold(0, |bits, number| bits | 1 << (number % 64));
    }

    /// False if no rule can match `message`, which is at `point`.
    #[inline(always)]
    pub fn catches(&self, point: &Point, message: &(impl Message + ?Sized)) -> bool {
        for mesh in &self.0 {
            if mesh.point.is_none_or(|own| std::ptr::eq(own, point)) {
                let Some(field) = mesh.field else { return true };
                if matches!(message.get(field), Some(Value::Number(n)) if mesh.has(n)) {
                    return true;
                }
            }
        }
        false
    }
}

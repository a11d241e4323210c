//! New programs, and variations of those that were worth keeping.

use super::{CONNECTIONS, Kind, Operation, Program, Usage};
use rand_core::RngCore;
use rand_pcg::Pcg32;

const MOST_OPERATIONS: usize = 24;
const CANDIDATES: usize = 6;

/// How often each kind is drawn.
const WEIGHTS: [(Kind, usize); 18] = [
    (Kind::Connect, 6),
    (Kind::FailToConnect, 5),
    (Kind::ConnectByHand, 3),
    (Kind::Send, 12),
    (Kind::Write, 7),
    (Kind::Read, 7),
    (Kind::BadRequest, 5),
    (Kind::Receive, 5),
    (Kind::ChangeMemory, 5),
    (Kind::ChangeQueues, 3),
    (Kind::Query, 3),
    (Kind::Disconnect, 6),
    (Kind::ChangeState, 4),
    (Kind::Destroy, 6),
    (Kind::ChangeNetwork, 3),
    (Kind::Tune, 2),
    (Kind::Inspect, 3),
    (Kind::Reload, 1),
];

#[derive(Clone, Copy)]
pub struct Generator {
    /// Whether the guests can have `kernel-verbs`.
    pub has_kernel_side: bool,
    pub has_srqs: bool,
    pub is_roce: bool,
}

fn below(dice: &mut Pcg32, count: usize) -> usize {
    dice.next_u32() as usize % count.max(1)
}

fn operation(dice: &mut Pcg32) -> Operation {
    let all = || WEIGHTS.iter().flat_map(|&(kind, weight)| std::iter::repeat_n(kind, weight));
    let kind = all().nth(below(dice, all().count())).unwrap_or(Kind::Send);
    // Most are for the first connection, so that they meet.
    let connection = below(dice, CONNECTIONS).min(below(dice, CONNECTIONS));
    Operation { kind, connection, side: below(dice, 2), details: dice.next_u32() }
}

impl Generator {
    /// The one among some new programs whose steps have been used the least.
    pub fn draw_unusual(self, usage: &Usage, dice: &mut Pcg32) -> Program {
        let drawn = (0..CANDIDATES).map(|_| self.draw(dice));
        let rated = drawn.map(|program| (usage.rarity(&program, self.is_roce), program));
        rated.max_by(|a, b| a.0.total_cmp(&b.0)).expect("there are candidates").1
    }

    pub fn draw(self, dice: &mut Pcg32) -> Program {
        let first = if below(dice, 6) == 0 { Kind::ConnectByHand } else { Kind::Connect };
        let mut operations = vec![Operation { kind: first, connection: 0, ..operation(dice) }];
        // Much of what follows may end the connection, so some requests come first.
        for _ in 0..below(dice, 5) {
            let kind = [Kind::Send, Kind::Send, Kind::Write, Kind::Read][below(dice, 4)];
            operations.push(Operation { kind, ..operation(dice) });
        }
        operations.extend((0..3 + below(dice, 9)).map(|_| operation(dice)));
        // Nobody sees the flush of a connection that ends with its program.
        if below(dice, 2) == 0 {
            operations.push(Operation { kind: Kind::Disconnect, ..operation(dice) });
        }
        Program {
            operations,
            in_kernel: [(); 2].map(|()| self.has_kernel_side && below(dice, 4) == 0),
        }
    }

    /// `program` with one to three changes. `other` may lend it its last operations.
    pub fn vary(self, program: &Program, other: &Program, dice: &mut Pcg32) -> Program {
        let Program { mut operations, mut in_kernel } = program.clone();
        for _ in 0..=below(dice, 3) {
            let (place, new) = (below(dice, operations.len()), operation(dice));
            match below(dice, 10) {
                _ if operations.is_empty() => operations.push(new),
                0..=3 => operations.insert(place + 1, new),
                4 | 5 => operations[place].details = new.details,
                6 => _ = operations.remove(place),
                7 => operations[place].side ^= 1,
                8 => in_kernel[new.side] ^= true,
                _ => {
                    operations.truncate(place + 1);
                    operations.extend(&other.operations[below(dice, other.operations.len())..]);
                }
            }
        }
        operations.truncate(MOST_OPERATIONS);
        self.fit(Program { operations, in_kernel })
    }

    /// Whether the card has all that the program's QPs are made of. Without that, a connection is a trial wasted.
    pub fn suits(self, program: &Program) -> bool {
        self.has_srqs || !program.scripts(self.is_roce).concat().contains("try srq ")
    }

    /// A program from elsewhere, as these guests can run it.
    pub fn fit(self, program: Program) -> Program {
        Program {
            in_kernel: program.in_kernel.map(|wanted| wanted && self.has_kernel_side),
            ..program
        }
    }
}

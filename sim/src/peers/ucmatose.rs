//! The server of `ucmatose`, with its default message count and size.

use super::verbs::Verbs;
use super::{Flow, Session};
use firmware::qp::Completion;

const MESSAGES: u32 = 10;
const SIZE: u32 = 100;

pub struct Server {
    completed: u32,
}

impl Server {
    pub fn new(verbs: &mut Verbs) -> Server {
        let buffer = verbs.allocate(SIZE, false);
        (0..MESSAGES).for_each(|_| verbs.receive(buffer));
        Server { completed: 0 }
    }
}

impl Session for Server {
    fn established(&mut self, verbs: &mut Verbs) {
        (0..MESSAGES).for_each(|_| verbs.send(vec![0; SIZE as usize]));
    }

    fn completed(&mut self, _: Completion, _: &mut Verbs) -> Flow {
        self.completed += 1;
        if self.is_done() { Flow::Disconnect } else { Flow::GoOn }
    }

    fn is_done(&self) -> bool {
        self.completed == 2 * MESSAGES
    }
}

//! The server of `ucmatose`, with its default message count and size.

use super::verbs::{Endpoint, LOCAL};
use super::{Conversation, Next};
use firmware::verbs::Completion;

const MESSAGES: u32 = 10;
const SIZE: u32 = 100;

pub struct Server {
    completed: u32,
}

impl Server {
    pub fn new(verbs: &mut Endpoint) -> Server {
        let buffer = verbs.allocate(SIZE, LOCAL);
        for _ in 0..MESSAGES {
            verbs.receive(buffer);
        }
        Server { completed: 0 }
    }
}

impl Conversation for Server {
    fn established(&mut self, verbs: &mut Endpoint) {
        for _ in 0..MESSAGES {
            verbs.send(vec![0; SIZE as usize]);
        }
    }

    fn completed(&mut self, _: Completion, _: &mut Endpoint) -> Next {
        self.completed += 1;
        if self.is_done() { Next::Disconnect } else { Next::GoOn }
    }

    fn is_done(&self) -> bool {
        self.completed == 2 * MESSAGES
    }
}

//! The protocol engine: the card's RDMA half.

use super::interrupts::Signal;
use crate::{Feature, Fields, Limit, Settings};
use firmware::engine::Engine;
use firmware::gate::Point;
use firmware::net::Frame;
use firmware::snapshot::Snapshot;
use firmware::time::Time;
use firmware::{ConnId, Env};

pub const LIMITS: &[Limit] = &[];
pub const FEATURES: &[Feature] = &[];
pub const BULK: &[&str] = &[];

pub fn points() -> Vec<&'static Point> {
    Vec::new()
}

pub fn is_advice(_: &Point, _: &Fields) -> bool {
    false
}

pub struct Rdma {
    pub engine: Engine,
}

impl Rdma {
    pub fn new(settings: &Settings) -> Rdma {
        Rdma { engine: Engine::new(settings.config) }
    }

    pub fn reset(&mut self, _: &mut Env) {}

    pub fn read(&mut self, _: u64, into: &mut [u8]) {
        into.fill(0);
    }

    pub fn write(&mut self, _: u64, _: &[u8], _: &mut Env) {}

    pub fn receive(&mut self, _: &Frame, _: &mut Env) -> bool {
        false
    }

    pub fn poll(&mut self, _: &mut Env) {}

    pub fn deadline(&self) -> Option<Time> {
        None
    }

    pub fn retry_held(&mut self) {}

    pub fn next_signal(&mut self) -> Option<Signal> {
        None
    }

    pub fn snapshot(&self, _: Time) -> Snapshot {
        Snapshot::default()
    }

    pub fn raise(&mut self, _: &'static Point, _: &Fields, _: Option<ConnId>) {}
}

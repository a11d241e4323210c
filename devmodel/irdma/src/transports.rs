//! The card's two transports, of which the driver chooses one with its control QP.

use card::{Engine, Env, Roce, Settings, Transport};

pub struct Transports {
    /// TCP and the RDMA stream, and the way of the driver's own segments.
    pub engine: Engine,
    pub roce: Roce,
    pub uses_roce: bool,
}

impl Transports {
    pub fn new(settings: &Settings) -> Transports {
        let mut engine = settings.engine();
        engine.steer_syns();
        Transports { engine, roce: settings.roce(), uses_roce: false }
    }

    pub fn reset(&mut self, env: &mut Env) {
        self.engine.reset(env);
        self.roce.reset(env);
        self.uses_roce = false;
    }

    pub fn chosen(&self) -> &dyn Transport {
        if self.uses_roce { &self.roce } else { &self.engine }
    }

    pub fn chosen_mut(&mut self) -> &mut dyn Transport {
        if self.uses_roce { &mut self.roce } else { &mut self.engine }
    }

    pub fn poll(&mut self, env: &mut Env) {
        if self.uses_roce { self.roce.poll(env) } else { self.engine.poll(env) }
    }
}

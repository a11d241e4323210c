//! A card in its PCI slot.

use crate::interrupts::Interrupts;
use crate::node::Node;
use card::{Card, Model, Settings};
use firmware::Env;
use firmware::gate::Gate;
use firmware::net::Frame;
use firmware::state::NodeState;
use firmware::time::Time;
use firmware::transport::Transport;
use pci::{ConfigSpace, Interrupt, InterruptMode};

/// A card in its PCI slot.
pub struct Slot {
    pub model: &'static Model,
    pub card: Box<dyn Card>,
    pub config: ConfigSpace,
    /// Whether its BARs were touched since power-on. Until then a reset changes nothing.
    pub used: bool,
    /// A fault has killed its firmware.
    pub crashed: bool,
    /// Whether Bus Master Enable has been set since the last reset.
    pub was_bus_master: bool,
    /// How its interrupts reach the driver. It follows from `config`.
    interrupt_mode: InterruptMode,
    interrupts: Interrupts,
}

/// A message is a write to memory, and so needs Bus Master Enable.
fn usable_mode(config: &ConfigSpace) -> InterruptMode {
    let mode = config.interrupt_mode();
    if mode == InterruptMode::Intx || config.is_bus_master() { mode } else { InterruptMode::Off }
}

/// A dead firmware gets no frame: it could not tell its own from those that the guest's stack would answer.
impl Node for Slot {
    fn receive(&mut self, frame: &Frame, env: &mut Env) {
        if !self.crashed {
            self.card.receive(frame, env);
        }
    }

    fn poll(&mut self, env: &mut Env) {
        if self.is_running() {
            self.card.poll(env);
        }
    }

    fn deadline(&mut self) -> Option<Time> {
        if self.is_running() { self.card.deadline() } else { None }
    }

    fn retry_held(&mut self) {
        self.card.retry_held();
    }

    fn transport(&mut self) -> &mut dyn Transport {
        self.card.transport()
    }

    fn state(&mut self, now: Time) -> NodeState {
        let mut state = self.card.state(now);
        if self.crashed {
            state.owed.insert(0, "the firmware is dead".into());
        }
        state
    }
}

impl Slot {
    pub fn new(model: &'static Model, settings: &Settings) -> Slot {
        let config = ConfigSpace::new(model.function);
        Slot {
            model,
            card: (model.build)(settings),
            interrupt_mode: usable_mode(&config),
            config,
            used: false,
            crashed: false,
            was_bus_master: false,
            interrupts: Interrupts::default(),
        }
    }

    fn is_running(&self) -> bool {
        !self.crashed || self.model.runs_when_dead
    }

    /// Plugs in or pulls the cable of each port.
    pub fn set_link(&mut self, up: bool) {
        self.model.each_port().for_each(|(port, _)| self.card.set_link(port, up));
    }

    fn config_has_changed(&mut self) {
        self.card.set_interrupt_mode(self.config.interrupt_mode());
        self.interrupt_mode = usable_mode(&self.config);
    }

    /// The next interrupt that the gate lets through.
    #[inline(always)]
    pub fn next_interrupt(&mut self, gate: &mut dyn Gate) -> Option<Interrupt> {
        self.interrupts.next(self.card.as_mut(), self.interrupt_mode, gate)
    }

    pub fn reset_config(&mut self) {
        self.config = ConfigSpace::new(self.model.function);
        self.was_bus_master = false;
        self.config_has_changed();
    }

    /// Returns whether the write asks for a function-level reset.
    pub fn write_config(&mut self, offset: u64, bytes: &[u8]) -> bool {
        let resets = self.config.write(offset, bytes);
        self.config_has_changed();
        self.was_bus_master |= self.config.is_bus_master();
        resets
    }
}

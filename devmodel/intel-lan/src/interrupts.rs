//! From a queue's new entry, or another cause, to an MSI-X message.
//!
//! For `i40e` the other causes share vector 0. For `ice` they are routed as a queue is.
//! A vector fires once it is both pending and enabled, and is then neither. Nothing is throttled.

use super::Family;
use super::abi::register::{CardError, CauseControl, VectorControl, cause};
use super::abi::{QUEUES, VECTORS, points};
use card::{Env, Lane, Layout, Raw};
use irdma::Signal;

/// Errors that can wait behind a held one. Further ones say nothing new.
const MAX_ERRORS: usize = 64;

/// What can interrupt.
#[derive(Clone, Copy)]
pub enum Source {
    Receive(usize),
    Transmit(usize),
    Engine(Signal),
    /// The admin queue has an event.
    Admin,
    /// The register of other causes.
    Other,
}

#[derive(Clone, Copy, Default)]
struct Cause {
    control: u32,
    /// Its queue has had news while it was disabled.
    latched: bool,
}

pub struct Interrupts {
    family: Family,
    receive: [Cause; QUEUES],
    transmit: [Cause; QUEUES],
    ceqs: [Cause; VECTORS],
    aeq: Cause,
    admin: Cause,
    other: Cause,
    /// A bit for each vector.
    enabled: u64,
    pending: u64,
    /// The other causes that the driver has not read, and those that interrupt.
    causes: u32,
    pub mask: u32,
    errors: Lane<Raw>,
}

const _: () = assert!(VECTORS <= u64::BITS as usize);

impl Interrupts {
    pub fn new(family: Family) -> Interrupts {
        Interrupts {
            family,
            admin: Cause::default(),
            other: Cause::default(),
            receive: Default::default(),
            transmit: Default::default(),
            ceqs: [Cause::default(); VECTORS],
            aeq: Cause::default(),
            enabled: 0,
            pending: 0,
            causes: 0,
            mask: 0,
            errors: Lane::default(),
        }
    }

    /// What a reset of the core leaves: the vector of other causes, by which the driver is to hear of it.
    pub fn after_core_reset(&self) -> Interrupts {
        let enabled = self.enabled & 1 << (self.other_vector() % VECTORS);
        let mut left = Interrupts {
            enabled,
            mask: self.mask,
            other: self.other,
            ..Interrupts::new(self.family)
        };
        left.raise(cause::RESET);
        left
    }

    fn other_vector(&self) -> usize {
        CauseControl::parse(&self.other.control.to_le_bytes()).map_or(0, |control| control.vector)
    }

    fn cause(&mut self, source: Source) -> Option<&mut Cause> {
        match source {
            Source::Receive(queue) => self.receive.get_mut(queue),
            Source::Transmit(queue) => self.transmit.get_mut(queue),
            Source::Engine(Signal::Ceq(id)) => self.ceqs.get_mut(id as usize),
            Source::Engine(Signal::Aeq) => Some(&mut self.aeq),
            Source::Admin => Some(&mut self.admin),
            Source::Other => Some(&mut self.other),
        }
    }

    pub fn cause_control(&mut self, source: Source) -> u32 {
        self.cause(source).map_or(0, |cause| cause.control)
    }

    pub fn set_cause_control(&mut self, source: Source, value: u32) {
        let Some(cause) = self.cause(source) else { return };
        cause.control = value;
        if cause.latched {
            self.signal(source);
        }
    }

    /// A queue has news.
    pub fn signal(&mut self, source: Source) {
        if let (Source::Admin, Family::I40e) = (source, self.family) {
            return self.raise(cause::ADMIN_EVENT);
        }
        let Some(cause) = self.cause(source) else { return };
        let Some(control) = CauseControl::parse(&cause.control.to_le_bytes()) else { return };
        cause.latched = !control.enable;
        if control.enable && control.vector < VECTORS {
            self.trigger(control.vector, cause::QUEUE);
        }
    }

    /// A vector that is shared also says `why`.
    fn trigger(&mut self, vector: usize, why: u8) {
        self.pending |= 1 << vector;
        if vector == 0 && self.family == Family::I40e {
            self.raise(why);
        }
    }

    pub fn vector_control(&self, vector: usize) -> u32 {
        (self.enabled >> vector & 1) as u32
    }

    pub fn set_vector_control(&mut self, vector: usize, value: u32) {
        let Some(control) = VectorControl::parse(&value.to_le_bytes()) else { return };
        if !control.keep {
            self.enabled = self.enabled & !(1 << vector) | u64::from(control.enable) << vector;
        }
        if control.trigger {
            self.trigger(vector, cause::SOFTWARE);
            if self.family == Family::Ice && vector == self.other_vector() {
                self.causes |= 1 << cause::SOFTWARE;
            }
        }
    }

    /// Sets one of the other causes.
    pub fn raise(&mut self, cause: u8) {
        self.causes |= 1 << cause;
        if self.family == Family::Ice && self.mask & 1 << cause != 0 {
            self.signal(Source::Other);
        }
    }

    /// Sets the cause of an error, once the gate has let it pass.
    pub fn report(&mut self, cause: u8) {
        if self.errors.len() < MAX_ERRORS {
            self.errors.push(Raw::new(&points::CARD_ERROR, CardError { cause }.to_vec()));
        }
    }

    pub fn deliver_errors(&mut self, env: &mut Env) {
        while let Some(error) = self.errors.pop(env).and_then(|raw| CardError::parse(&raw.bytes)) {
            self.raise(error.cause);
        }
    }

    /// The driver reads the other causes.
    pub fn take_causes(&mut self) -> u32 {
        let causes = std::mem::take(&mut self.causes);
        causes | u32::from(causes != 0 && self.family == Family::I40e) << cause::ANY
    }

    /// The next vector that fires.
    pub fn next_vector(&mut self) -> Option<u16> {
        let shared = self.family == Family::I40e && self.causes & self.mask != 0;
        let due = (self.pending | u64::from(shared)) & self.enabled;
        let vector = (due != 0).then(|| due.trailing_zeros())?;
        self.pending &= !(1 << vector);
        self.enabled &= !(1 << vector);
        Some(vector as u16)
    }
}

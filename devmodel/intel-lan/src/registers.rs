//! What the registers do that both cards have, in places of their own.

use crate::abi::register::{AdminRegister, PF_ARQ, PF_ATQ};
use crate::{Direction, Parts, Side, Source, Statistics};
use card::{Env, Register, Word};

/// What a register does. `T` has the kinds that only one card has.
#[derive(Clone, Copy)]
pub enum Name<T> {
    Own(T),
    /// Keeps what is written, and starts at 0.
    Plain,
    Fixed(u32),
    /// Reads this while the protocol engine's firmware lives.
    WhileAlive(u32),
    /// Counters of 48 bits, so many registers apart. The function gives one by its place in the row.
    Counters(usize, fn(&Statistics, usize) -> u64),
    Admin,
    ResetStatus,
    Tail(Direction),
    StoppedQueue,
    /// The controls of the vectors from this one on.
    Vectors(usize),
    Causes,
    CauseMask,
    /// The cause controls of a row of queues.
    Queues(fn(usize) -> Source),
}

impl<T: Copy> Name<T> {
    /// A register that does this.
    pub const fn at(self, offset: u64) -> Register<Name<T>> {
        self.row(offset, 1)
    }

    /// So many in a row.
    pub const fn row(self, offset: u64, count: usize) -> Register<Name<T>> {
        Register { offset, count, name: self }
    }

    /// The registers of both admin rings.
    pub const fn admin_rings() -> Register<Name<T>> {
        Name::Admin.row(PF_ATQ, AdminRegister::ALL.len() * ADMIN_STRIDE)
    }

    /// So many counters in a row, which are `stride` registers apart.
    pub const fn counters(
        offset: u64,
        count: usize,
        stride: usize,
        get: fn(&Statistics, usize) -> u64,
    ) -> Register<Name<T>> {
        Name::Counters(stride, get).row(offset, stride * (count - 1) + 2)
    }
}

/// How many places apart the registers of one admin ring are.
const ADMIN_STRIDE: usize = AdminRegister::BaseHigh as usize / 4;

/// The register at `index` of [`Name::admin_rings`].
fn admin(index: usize) -> Option<(Side, AdminRegister)> {
    let side = match PF_ATQ + 4 * (index % ADMIN_STRIDE) as u64 {
        PF_ATQ => Side::Commands,
        PF_ARQ => Side::Events,
        _ => return None,
    };
    Some((side, AdminRegister::ALL[index / ADMIN_STRIDE]))
}

impl Parts {
    /// The driver reads the register at `index` of a row.
    pub fn read<T>(&mut self, name: Name<T>, index: usize) -> u32 {
        match name {
            Name::Own(_) => 0,
            Name::Plain => self.plain(4 * index as u64),
            Name::Fixed(value) => value,
            Name::WhileAlive(value) => {
                if self.crashed {
                    0
                } else {
                    value
                }
            }
            Name::Counters(stride, get) => {
                let count = get(&self.statistics, index / stride);
                match index % stride {
                    0 => count as u32,
                    1 => ((count >> 32) as u16).into(),
                    _ => 0,
                }
            }
            Name::Admin => admin(index).map_or(0, |(side, name)| *self.admin.register(side, name)),
            Name::ResetStatus => {
                (self.last_reset as u32) << 2 | u32::from(self.reset_ends.is_some())
            }
            Name::Tail(direction) => self.lan.tail(direction, index),
            Name::StoppedQueue => self.lan.stopped,
            Name::Vectors(first) => self.interrupts.vector_control(first + index),
            Name::Causes => self.interrupts.take_causes(),
            Name::CauseMask => self.interrupts.mask,
            Name::Queues(source) => self.interrupts.cause_control(source(index)),
        }
    }

    /// It writes one.
    pub fn write<T>(&mut self, name: Name<T>, index: usize, word: Word, env: &mut Env) {
        let value = word.value;
        match name {
            Name::Plain => _ = self.plain.insert(index, word.over(self.plain(4 * index as u64))),
            Name::Admin => {
                if let Some((side, name)) = admin(index) {
                    self.admin.write(side, name, word, env)
                }
            }
            Name::Tail(direction) => self.lan.set_tail(direction, index, value, env),
            Name::StoppedQueue => self.lan.stopped &= !value,
            Name::Vectors(first) => self.interrupts.set_vector_control(first + index, value),
            Name::CauseMask => self.interrupts.mask = word.over(self.interrupts.mask),
            Name::Queues(source) => self.interrupts.set_cause_control(source(index), value),
            Name::Own(_)
            | Name::Fixed(_)
            | Name::WhileAlive(_)
            | Name::Counters(..)
            | Name::ResetStatus
            | Name::Causes => {}
        }
    }
}

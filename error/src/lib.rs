//! Errors, by whose fault they are.
//!
//! This crate is a part of the `rnicsim` program and offers no interface to others.
#![doc(hidden)]

use std::fmt::{self, Display};

#[derive(Clone, Debug)]
pub enum Error {
    /// The user's input is wrong.
    Input(String),
    /// This machine lacks something, or something on it failed.
    Machine(String),
    /// The kernel that a card needs has not been added. Scenarios that need it are skipped.
    NoKernel(String),
}

pub type Result<T> = std::result::Result<T, Error>;

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (Error::Input(text) | Error::Machine(text) | Error::NoKernel(text)) = self;
        f.write_str(text)
    }
}

impl std::error::Error for Error {}

/// Puts what was being done in front of an error.
pub trait Context<T> {
    fn machine(self, doing: impl Display) -> Result<T>;
    fn input(self, doing: impl Display) -> Result<T>;
}

impl<T, E: Display> Context<T> for std::result::Result<T, E> {
    fn machine(self, doing: impl Display) -> Result<T> {
        self.map_err(|error| Error::Machine(format!("cannot {doing}: {error}")))
    }

    fn input(self, doing: impl Display) -> Result<T> {
        self.map_err(|error| Error::Input(format!("cannot {doing}: {error}")))
    }
}

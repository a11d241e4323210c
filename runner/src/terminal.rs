//! Printing that a closed stream cannot turn into a panic, or into a success.

use std::io::{self, Write};
use std::sync::OnceLock;

/// The first failure to write to stdout.
static FAILURE: OnceLock<io::Error> = OnceLock::new();

/// Prints a line on stdout. A reader that has gone away is no reason to stop a run.
#[macro_export]
macro_rules! say {
    ($($argument:tt)*) => {
        $crate::terminal::show(format!("{}\n", format_args!($($argument)*)).as_bytes())
    };
}

/// Prints a line on stderr, which has nothing that a result depends on.
#[macro_export]
macro_rules! tell {
    ($($argument:tt)*) => {{
        use std::io::Write as _;
        let _ = writeln!(std::io::stderr(), $($argument)*);
    }};
}

/// Writes to stdout at once.
pub fn show(bytes: &[u8]) {
    let mut stdout = io::stdout().lock();
    note(stdout.write_all(bytes).and_then(|()| stdout.flush()));
}

/// Remembers how a write to stdout went.
pub fn note(written: io::Result<()>) {
    if let Err(error) = written {
        FAILURE.get_or_init(|| error);
    }
}

/// Why something that was to be shown was not.
pub fn failure() -> Option<&'static io::Error> {
    FAILURE.get()
}

static PROGRAM: std::sync::OnceLock<String> = std::sync::OnceLock::new();

/// For a program that has cards of its own, and so is not `rnicsim`.
pub fn set_program(name: &str) {
    PROGRAM.get_or_init(|| name.into());
}

/// What the commands that we print begin with.
pub fn program() -> &'static str {
    PROGRAM.get().map_or("rnicsim", String::as_str)
}

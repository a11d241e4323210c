//! Child processes. None outlives us, whatever ends us.

use error::{Context, Error, Result};
use rustix::io::FdFlags;
use rustix::process::{Signal, getpid, getppid, set_parent_process_death_signal};
use std::fs::File;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

/// Lines of a failed program's output that its error quotes.
const QUOTED_LINES: usize = 15;

/// Makes the child die with the thread that starts it, and inherit `descriptors` under their numbers.
#[allow(unsafe_code)]
pub fn tie(command: &mut Command, descriptors: Vec<OwnedFd>) -> &mut Command {
    let parent = getpid();
    let prepare = move || {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        if getppid() != Some(parent) {
            return Err(std::io::ErrorKind::Interrupted.into());
        }
        descriptors
            .iter()
            .try_for_each(|descriptor| Ok(rustix::io::fcntl_setfd(descriptor, FdFlags::empty())?))
    };
    // SAFETY: between fork and exec the closure only makes system calls, and allocates nothing.
    unsafe { command.pre_exec(prepare) }
}

/// `text` as one word of a shell.
pub fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// The path under which a child finds a descriptor that it inherits.
pub fn inherited_path(descriptor: &OwnedFd) -> String {
    format!("/proc/self/fd/{}", descriptor.as_raw_fd())
}

/// The end of what a program said, indented, to follow an error message.
pub fn last_lines(text: &str) -> String {
    let lines: Vec<_> = text.lines().collect();
    lines[lines.len().saturating_sub(QUOTED_LINES)..]
        .iter()
        .map(|line| format!("\n  {line}"))
        .collect()
}

/// Runs a program to its end, and returns what it printed.
pub(crate) fn output(command: &mut Command) -> Result<Vec<u8>> {
    output_or(command, last_lines)
}

/// Runs a compiler or `make`, whose first error says the most.
pub(crate) fn compile(command: &mut Command) -> Result<()> {
    let from_first_error = |text: &str| match text.lines().position(|line| line.contains("error: "))
    {
        Some(first) => {
            last_lines(&Vec::from_iter(text.lines().skip(first).take(QUOTED_LINES)).join("\n"))
        }
        None => last_lines(text),
    };
    output_or(command, from_first_error).map(drop)
}

/// `quote` picks what the error has of a failed program's words.
fn output_or(command: &mut Command, quote: fn(&str) -> String) -> Result<Vec<u8>> {
    let name = command.get_program().to_string_lossy().into_owned();
    log::debug!("running {command:?}");
    let output = tie(command, Vec::new())
        .env("LC_ALL", "C")
        .stdin(Stdio::null())
        .output()
        .machine(format_args!("run {name}"))?;
    if output.status.success() {
        return Ok(output.stdout);
    }
    let said = if output.stderr.is_empty() { &output.stdout } else { &output.stderr };
    let said = String::from_utf8_lossy(said);
    Err(Error::Machine(format!("{name} failed ({}):{}", output.status, quote(&said))))
}

/// Runs a program to its end.
pub(crate) fn run(command: &mut Command) -> Result<()> {
    output(command).map(drop)
}

/// Runs a program to its end, and returns what it printed as text.
pub(crate) fn text(command: &mut Command) -> Result<String> {
    Ok(String::from_utf8_lossy(&output(command)?).into_owned())
}

/// Where `program` is on the `PATH`.
pub(crate) fn which(program: &str) -> Option<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH")?)
        .map(|folder| folder.join(program))
        .find(|path| path.is_file())
}

/// An empty file that lives in memory, so that nothing is left of it.
pub fn memory_file(name: &str) -> std::io::Result<File> {
    Ok(rustix::fs::memfd_create(name, rustix::fs::MemfdFlags::CLOEXEC)?.into())
}

//! `rnicsim replay`.

use crate::Status;
use crate::cli::Replay;
use crate::report::text::one_line;
use crate::report::{self, PAGE, RESULT, page, tables};
use error::{Context, Error, Result};
use firmware::time::Time;
use live::files::{RECORDING, TRACE};
use serde_json::{Value, json};
use sim::recording::{self, Ending};
use sim::{Input, Output};
use std::io::BufReader;
use std::path::Path;

/// The page comes from the stored trace where there is one, so that any release can render it.
fn render(folder: &Path, replayed: page::Rows) {
    let stored = std::fs::read(folder.join(RESULT))
        .ok()
        .and_then(|bytes| serde_json::from_slice::<Value>(&bytes).ok());
    let result = stored.unwrap_or_else(|| json!({ "scenario": folder.display().to_string(), "notes": ["the run left no result.json"] }));
    // A trace that a crash cut short may have less than the recording.
    let rows = page::Rows::read(&folder.join(TRACE))
        .filter(|stored| stored.lines >= replayed.lines)
        .unwrap_or(replayed);
    match report::write(&folder.join(PAGE), page::render(&result, rows)) {
        Ok(()) => eprintln!("The report is {}", one_line(&folder.join(PAGE).display().to_string())),
        Err(error) => eprintln!("note: {}", one_line(&error.to_string())),
    }
}

pub fn replay(options: &Replay) -> Result<Status> {
    let path = if options.folder.is_file() {
        options.folder.clone()
    } else {
        options.folder.join(RECORDING)
    };
    let (doing, folder) =
        (format!("replay {}", path.display()), path.parent().unwrap_or(&options.folder));
    let file = std::fs::File::open(&path)
        .map_err(|error| format!("{error}; a run with `record = false` leaves none"))
        .input(&doing)?;
    let mut replay = recording::Replay::open(BufReader::new(file)).input(&doing)?;
    let (mut rows, until) = (page::Rows::default(), options.until.map(|until| Time::ZERO + until));
    let ending = loop {
        let too_late = matches!((replay.peek(), until), (Ok(Input::Advance(time)), Some(until)) if *time > until);
        if too_late || options.event.is_some_and(|event| rows.lines >= event.get()) {
            break None;
        }
        let mut observe = |_, output: &Output| {
            if let Output::Trace(lines) = output {
                lines.lines().for_each(|line| rows.add(line));
            }
        };
        if let Err(ending) = replay.step(&mut observe) {
            break Some(ending);
        }
    };
    let so_far =
        format!("{} inputs and {} events, up to {}", replay.inputs, rows.lines, replay.world.now());
    let stops = options.until.is_some() || options.event.is_some();
    let tell = |line: String| {
        if options.json { eprintln!("{}", one_line(&line)) } else { say!("{}", one_line(&line)) }
    };
    match &ending {
        None => tell(format!("Stopped after {so_far}")),
        Some(Ending::Whole) => tell(format!("The same as recorded: {so_far}")),
        Some(Ending::Cut(why)) => {
            tell(format!("The recording is cut off: {why}. Up to the cut it is the same: {so_far}"))
        }
        Some(Ending::Different(what)) if replay.release == env!("CARGO_PKG_VERSION") => {
            tell(format!("Different: {what}"))
        }
        Some(Ending::Different(what)) => tell(format!(
            "Different: {what}. Release {} recorded it, and only that is sure to repeat it",
            replay.release
        )),
        Some(Ending::Damaged(_)) => {}
    }
    if stops || options.json {
        let state = live::control::state(&mut replay.world);
        if options.json { say!("{state:#}") } else { say!("\n{}", tables::render(&state)) }
    }
    if !stops {
        render(folder, rows);
    }
    match ending {
        Some(Ending::Damaged(why)) => Err(Error::Input(format!(
            "{} is damaged: {why}. Before that it is the same: {so_far}",
            path.display()
        ))),
        Some(Ending::Different(_)) => Ok(Status::Failed),
        _ => Ok(Status::Passed),
    }
}

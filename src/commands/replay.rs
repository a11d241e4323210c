//! `rnicsim replay`.

use crate::Status;
use crate::cli::Replay;
use error::{Context, Error, Result};
use firmware::time::Time;
use live::files::{RECORDING, TRACE};
use runner::report::page::{self, Rows};
use runner::report::text::one_line;
use runner::report::{self, PAGE, RESULT, tables};
use serde_json::{Value, json};
use sim::recording::{self, ReplayEnd};
use sim::trace::Observer;
use sim::{Input, Models, Output};
use std::fs::{self, File};
use std::io::BufReader;
use std::path::Path;

type Recording = recording::Replay<BufReader<File>>;

fn gather(rows: &mut Rows) -> impl FnMut(Time, &Output) {
    |_, output| {
        if let Output::Event(event) = output {
            rows.observe(event);
        }
    }
}

/// Repeats inputs until the recording ends or differs, or, with `None`, until where the options stop it.
/// Also returns how many events were the same as recorded.
fn repeat(
    recording: &mut Recording,
    rows: &mut Rows,
    options: &Replay,
) -> (Option<ReplayEnd>, usize) {
    let until = options.until.map(|until| Time::ZERO + until);
    loop {
        let before = rows.events;
        let too_late = matches!((recording.peek(), until), (Ok(Input::Advance(time)), Some(until)) if *time > until);
        if too_late || options.event.is_some_and(|event| before >= event.get()) {
            return (None, before);
        }
        let stepped = recording.step(&mut gather(rows));
        match stepped {
            Ok(()) => {}
            Err(end @ ReplayEnd::Different(_)) => return (Some(end), before),
            Err(end) => return (Some(end), rows.events),
        }
    }
}

/// Writes the report of the recording at `path`. If the replay differed, `differs_after` is its last sure event.
///
/// The page comes from the stored trace where there is one, since that is what happened.
fn render(path: &Path, replayed: Rows, differs_after: Option<usize>) {
    let folder = path.parent().unwrap_or(path);
    // The files beside a second recording in a run's folder are the first one's.
    let owns_folder = path.ends_with(RECORDING) || !folder.join(RECORDING).exists();
    let mut result = json!({ "scenario": folder.display().to_string(), "notes": ["the run left no result.json"] });
    let mut stored_rows = None;
    if owns_folder {
        let stored = fs::read(folder.join(RESULT)).unwrap_or_default();
        if let Ok(stored @ Value::Object(_)) = serde_json::from_slice(&stored) {
            result = stored;
        }
        stored_rows = replayed.read_anew(&folder.join(TRACE)).ok();
    }
    let rows = match stored_rows {
        // A trace that a crash cut short may have less than the recording.
        Some(stored) if stored.events >= differs_after.map_or(replayed.events, |sure| sure + 1) => {
            stored
        }
        _ => {
            if let (Some(sure), Some(notes)) = (differs_after, result["notes"].as_array_mut()) {
                notes.push(json!(format!(
                    "the replay differs after event {sure}: of the later rows, only the guests' lines are sure to be the run's"
                )));
            }
            replayed
        }
    };
    let mut target = folder.join(PAGE);
    if !owns_folder || !page::may_replace(&target) {
        target = path.with_added_extension("html");
    }
    let shown = one_line(&target.display().to_string());
    if !page::may_replace(&target) {
        return tell!("note: no report is written, as {shown} is another file");
    }
    match report::write(&target, page::render(&result, rows)) {
        Ok(()) => tell!("The report is {shown}"),
        Err(error) => tell!("note: {}", one_line(&error.to_string())),
    }
}

/// `None` for a damaged recording, which is an error.
fn summary(end: Option<&ReplayEnd>, release: &str, so_far: &str) -> Option<String> {
    Some(match end {
        None => format!("Stopped after {so_far}"),
        Some(ReplayEnd::Whole) => format!("The same as recorded: {so_far}"),
        Some(ReplayEnd::Cut(why)) => {
            format!("The recording is cut off: {why}. Up to the cut it is the same: {so_far}")
        }
        Some(ReplayEnd::Different(what)) if release == env!("CARGO_PKG_VERSION") => {
            format!("Different: {what}")
        }
        Some(ReplayEnd::Different(what)) => {
            format!(
                "Different: {what}. Release {release} recorded it, and only that is sure to repeat it"
            )
        }
        Some(ReplayEnd::Damaged(_)) => return None,
    })
}

pub fn replay(options: &Replay, models: Models) -> Result<Status> {
    let path = if options.folder.is_file() {
        options.folder.clone()
    } else {
        options.folder.join(RECORDING)
    };
    let doing = format!("replay {}", path.display());
    let file = File::open(&path)
        .map_err(|error| format!("{error}; a run with `record = false` leaves none"))
        .input(&doing)?;
    let mut recording = Recording::open(BufReader::new(file), models).input(&doing)?;
    let mut rows = Rows::new(recording.world.spec());
    let (mut end, same) = repeat(&mut recording, &mut rows, options);
    let so_far =
        format!("{} inputs and {same} events, up to {}", recording.inputs, recording.world.now());
    match summary(end.as_ref(), recording.release(), &so_far) {
        Some(line) if options.json => tell!("{}", one_line(&line)),
        Some(line) => say!("{}", one_line(&line)),
        None => {}
    }
    let stops = options.until.is_some() || options.event.is_some();
    if stops || options.json {
        let state = live::control::state(&mut recording.world);
        if options.json { say!("{state:#}") } else { say!("\n{}", tables::render(&state)) }
    }
    if !stops {
        let mut differs_after = None;
        if let Some(ReplayEnd::Different(_)) = end {
            differs_after = Some(same);
            let rest = recording.finish_despite_differences(&mut gather(&mut rows));
            if let ReplayEnd::Damaged(why) = rest {
                end = Some(ReplayEnd::Damaged(why));
            }
        }
        render(&path, rows, differs_after);
    }
    match end {
        Some(ReplayEnd::Damaged(why)) => Err(Error::Input(format!(
            "{} is damaged: {why}. It is the same for {so_far}",
            path.display()
        ))),
        Some(ReplayEnd::Different(_)) => Ok(Status::Failed),
        _ => Ok(Status::Passed),
    }
}

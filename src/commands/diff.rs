//! `rnicsim diff`: names the first point at which two runs part.

use crate::Status;
use crate::cli::Diff;
use error::{Context, Error, Result};
use firmware::time::Time;
use live::files::{CAPTURE, RECORDING, TRACE};
use live::lockstep::{NEVER, TURNS};
use runner::repeat::repeating_files;
use runner::report::RESULT;
use runner::report::text::one_line;
use serde_json::Value;
use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

const LINE_WIDTH: usize = 300;

/// The first line in which two files differ. One of them may have ended before it.
struct Parting {
    number: u64,
    lines: [Option<String>; 2],
}

fn read_result(folder: &Path) -> Result<Value> {
    let path = folder.join(RESULT);
    let doing = format!("read {}", path.display());
    let result: Value =
        serde_json::from_slice(&std::fs::read(&path).input(&doing)?).input(&doing)?;
    if !result["versions"]["rnicsim"].is_string() {
        return Err(Error::Input(format!("{} is not a run's result", path.display())));
    }
    Ok(result)
}

fn find_parting(paths: [&Path; 2]) -> std::io::Result<Option<Parting>> {
    let mut first = BufReader::new(File::open(paths[0])?).split(b'\n');
    let mut second = BufReader::new(File::open(paths[1])?).split(b'\n');
    let mut number = 0;
    loop {
        number += 1;
        let lines = [first.next().transpose()?, second.next().transpose()?];
        if lines[0] != lines[1] {
            let lines = lines.map(|line| line.map(|line| String::from_utf8_lossy(&line).into()));
            return Ok(Some(Parting { number, lines }));
        }
        if lines[0].is_none() {
            return Ok(None);
        }
    }
}

/// Adds the paths of the values that differ.
fn differing_values(path: &str, first: &Value, second: &Value, found: &mut Vec<String>) {
    if let (Value::Object(ours), Value::Object(theirs)) = (first, second) {
        for key in ours.keys().chain(theirs.keys()).collect::<BTreeSet<_>>() {
            differing_values(&format!("{path}.{key}"), &first[key], &second[key], found);
        }
    } else if first != second {
        found.push(path.into());
    }
}

/// A line of [`TURNS`] in words.
fn describe_turn(line: &str, result: &Value) -> Option<String> {
    let numbers: Vec<u64> =
        line.split('\t').map(|word| word.parse().ok()).collect::<Option<_>>()?;
    let [node, now, wake] = numbers[..] else { return None };
    let name = result["nodes"][node as usize]["name"].as_str()?;
    let exact = |time| format!("{:?}", Time(time).since(Time::ZERO));
    let state = match wake {
        NEVER => "idle".into(),
        _ if wake == now => "busy".into(),
        _ => format!("idle until {}", exact(wake)),
    };
    Some(format!("`{name}` stops at {}, {state}", exact(now)))
}

fn describe(name: &str, parting: &Parting, folders: [&Path; 2], results: &[Value; 2]) -> String {
    let mut text = match name {
        CAPTURE | RECORDING => return format!("{name} differs"),
        TURNS => format!("The guests part at turn {}:", parting.number),
        TRACE => format!("The traces part at event {}:", parting.number),
        _ => format!("{} parts at line {}:", one_line(name), parting.number),
    };
    for ((line, folder), result) in parting.lines.iter().zip(folders).zip(results) {
        let line = match line {
            None => "(it has ended)".into(),
            Some(line) if name == TURNS => describe_turn(line, result).unwrap_or(line.clone()),
            Some(line) => line.clone(),
        };
        text += &format!("\n  {}", one_line(&format!("{}: {line:.LINE_WIDTH$}", folder.display())));
    }
    text
}

fn guests(result: &Value) -> impl Iterator<Item = &str> {
    let nodes = result["nodes"].as_array().into_iter().flatten();
    nodes.filter(|node| node["kernel"].is_string()).filter_map(|node| node["name"].as_str())
}

pub fn diff(options: &Diff) -> Result<Status> {
    let folders = [options.first.as_path(), options.second.as_path()];
    let results = [read_result(folders[0])?, read_result(folders[1])?];
    let guests: BTreeSet<_> = results.iter().flat_map(guests).collect();
    let mut same = Vec::new();
    let mut differences = Vec::new();
    for name in repeating_files(guests.into_iter()) {
        let [first, second] = folders.map(|folder| folder.join(&name));
        match (first.exists(), second.exists()) {
            (false, false) => {}
            (true, true) => {
                match find_parting([&first, &second]).input(format_args!("read {name}"))? {
                    Some(parting) => differences.push(describe(&name, &parting, folders, &results)),
                    None => same.push(name),
                }
            }
            _ => differences.push(format!("Only one run has {}", one_line(&name))),
        }
    }
    if differences.is_empty() && same.is_empty() {
        return Err(Error::Input("neither run has left a file to compare".into()));
    }
    if differences.is_empty() {
        say!("The runs are the same in {}", one_line(&same.join(", ")));
        return Ok(Status::Passed);
    }
    say!("{}", differences.join("\n"));
    let mut causes = Vec::new();
    for key in ["clock", "seed", "depends_on"] {
        differing_values(key, &results[0][key], &results[1][key], &mut causes);
    }
    causes.retain(|cause| cause != "depends_on.seed");
    if results.iter().any(|result| result["clock"] == "real") {
        say!("A run by the real clock does not repeat");
    } else if causes.is_empty() {
        say!("Their {RESULT} names nothing that would explain it");
    } else {
        say!("Their {RESULT} differs in {}", one_line(&causes.join(", ")));
    }
    Ok(Status::Failed)
}

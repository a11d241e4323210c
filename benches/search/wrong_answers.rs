//! A search with generated programs for each mistake that gives only a wrong answer.

use crate::mends::{Edit, Source};
use crate::support::{Run, repo};
use crate::{Found, Options};
use serde::Deserialize;
use serde_json::Value;
use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Mistake {
    name: String,
    card: String,
    /// Below `drivers`.
    module: String,
    edit: Edit,
}

/// Whether a finding is a wrong answer that repeats, and that the stock driver does not give in its scenario.
fn is_planted(finding: &Value) -> bool {
    let file = Path::new(finding["file"].as_str().unwrap());
    let answer = finding["signature"].as_str().unwrap().splitn(3, ": ").last().unwrap();
    let has_it = |result: &Value| {
        let mut reasons = result["reasons"].as_array().unwrap().iter().filter_map(Value::as_str);
        reasons.any(|reason| reason.contains("wrong answer") && reason.ends_with(answer))
    };
    let with = fs::read(file.with_extension("").join("result.json")).unwrap();
    has_it(&serde_json::from_slice(&with).unwrap()) && !has_it(&Run::new(file).result)
}

/// With `names`, only for those mistakes.
pub fn table(options: &Options, names: &[String]) {
    let text = fs::read_to_string(repo("tests/mistakes/wrong-answers.toml")).unwrap();
    let file: BTreeMap<String, Vec<Mistake>> = toml::from_str(&text).unwrap();
    let source = Source::new(&options.kernel, &options.folder("drivers"));
    let budget = options.budget_or(5);
    let (mut found, mut sought) = (0, 0);
    for mistake in
        file["mistake"].iter().filter(|one| names.is_empty() || names.contains(&one.name))
    {
        let (path, original) =
            mistake.edit.apply(source.path(&mistake.module).parent().unwrap(), "1");
        let module = format!("--module={}", source.make_module(&mistake.module).display());
        fs::write(path, original).unwrap();
        let arguments = ["--card", &mistake.card, &module];
        let result =
            options.search_for(&options.folder(&mistake.name), budget, &arguments, is_planted);
        (found, sought) = (found + usize::from(result.is_some()), sought + 1);
        Found::print(&mistake.name, result);
    }
    println!("{found} of {sought} found in {} each", humantime::format_duration(budget));
}

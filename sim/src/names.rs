//! Names as people type them.

/// Letter case does not count, and `_` is `-`.
pub fn normalise(name: &str) -> String {
    name.trim().to_lowercase().replace('_', "-")
}

/// The index of `name` among `choices`, or a sentence that gives the nearest one.
pub fn choose<S: AsRef<str>>(what: &str, name: &str, choices: &[S]) -> Result<usize, String> {
    let (wanted, all) = (normalise(name), || choices.iter().map(AsRef::as_ref));
    if let Some(index) = all()
        .position(|choice| choice == name)
        .or_else(|| all().position(|choice| normalise(choice) == wanted))
    {
        return Ok(index);
    }
    let start: String = wanted.chars().take(64).collect();
    let likeness = |choice: &str| {
        strsim::normalized_damerau_levenshtein(&start, &normalise(choice))
            + strsim::jaro_winkler(&start, &normalise(choice))
    };
    let unknown = format!("unknown {what} `{}`", name.escape_debug());
    let listed = || all().collect::<Vec<_>>().join(", ");
    Err(match all().rev().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        None => format!("{unknown}: there is none here"),
        Some(nearest) if likeness(nearest) == 0.0 && choices.len() <= 8 => {
            format!("{unknown}. The choices are {}", listed())
        }
        Some(nearest) if choices.len() > 8 || choices.len() == 1 => {
            format!("{unknown}; did you mean `{nearest}`?")
        }
        Some(nearest) => {
            format!("{unknown}; did you mean `{nearest}`? The choices are {}", listed())
        }
    })
}

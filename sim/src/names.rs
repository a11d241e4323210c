//! Names as people type them.

/// Letter case does not count, and `_` is `-`.
pub fn normalise(name: &str) -> String {
    name.trim().to_lowercase().replace('_', "-")
}

/// Whether Linux takes `name` for a network interface, and not as a pattern for one.
pub fn is_interface(name: &str) -> bool {
    const MAX_LENGTH: usize = 15;
    (1..=MAX_LENGTH).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_graphic() && !b"/:%".contains(&byte))
}

/// More choices than these are not listed.
const MAX_LISTED: usize = 40;
/// Nor more than these, beside one that is close.
const MAX_LISTED_BESIDE_NEAREST: usize = 8;

/// The choice that `name` is most likely a slip for, if any is close: a few letters away, or a part
/// of the other.
pub fn nearest<'a>(name: &str, choices: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let name: String = normalise(name).chars().take(64).collect();
    let close = choices.filter_map(|choice| {
        let plain = normalise(choice);
        let distance = strsim::osa_distance(&name, &plain);
        let shorter = name.chars().count().min(plain.chars().count());
        let is_slip = distance <= ((shorter + 1) / 3).min(3);
        let is_part = shorter >= 3 && (has_part(&plain, &name) || has_part(&name, &plain));
        (is_slip || is_part).then_some((distance, choice))
    });
    close.min_by_key(|(distance, _)| *distance).map(|(_, choice)| choice)
}

/// Whether `part` begins at one of the words of `name`.
fn has_part(name: &str, part: &str) -> bool {
    name.match_indices(part).any(|(at, _)| at == 0 || name[..at].ends_with(['-', '.']))
}

/// The index of `name` among `choices`, or a sentence that helps to find the right one.
pub fn choose<S: AsRef<str>>(what: &str, name: &str, choices: &[S]) -> Result<usize, String> {
    let (wanted, all) = (normalise(name), || choices.iter().map(AsRef::as_ref));
    if let Some(index) = all()
        .position(|choice| choice == name)
        .or_else(|| all().position(|choice| normalise(choice) == wanted))
    {
        return Ok(index);
    }
    let unknown = format!("unknown {what} `{}`", name.escape_debug());
    let listed = || all().collect::<Vec<_>>().join(", ");
    Err(match (nearest(name, all()), choices.len()) {
        (_, 0) => format!("{unknown}: there is none here"),
        (Some(nearest), 2..=MAX_LISTED_BESIDE_NEAREST) => {
            format!("{unknown}; did you mean `{nearest}`? The choices are {}", listed())
        }
        (Some(nearest), _) => format!("{unknown}; did you mean `{nearest}`?"),
        (None, ..=MAX_LISTED) => format!("{unknown}. The choices are {}", listed()),
        (None, _) => unknown,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEYS: [&str; 8] =
        ["timers", "run", "kill-after", "memory", "module-args", "modules", "tap", "rx.syn-ack"];

    #[test]
    fn a_slip_or_a_part_gets_a_suggestion() {
        for (typed, meant) in [
            ("timer", "timers"),
            ("rnu", "run"),
            ("killafter", "kill-after"),
            ("mem", "memory"),
            ("Modul_Args", "module-args"),
            ("module", "modules"),
            ("run-script", "run"),
            ("syn-ack", "rx.syn-ack"),
        ] {
            assert_eq!(nearest(typed, KEYS.into_iter()), Some(meant), "{typed}");
        }
    }

    #[test]
    fn a_word_that_is_far_from_all_gets_the_choices_and_no_guess() {
        for typed in ["artifacts", "env", "x", "", "heap", "retries"] {
            let message = choose("key", typed, &KEYS).unwrap_err();
            assert!(message.contains("`. The choices are timers, run,"), "{message}");
        }
    }
}

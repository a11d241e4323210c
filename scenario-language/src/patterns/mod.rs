//! The regular expressions of expectations. One that can never match is refused.

mod reach;

use crate::forms::{self, Form, quote};
use crate::tree::Item;
use reach::{Anchors, can_match};
use regex::{Regex, RegexBuilder};
use regex_automata::nfa::thompson::NFA;
use regex_automata::{meta, util::syntax};
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

const MAX_LENGTH: usize = 32 << 10;
const MAX_COMPILED: usize = 1 << 20;
/// For all of a file's patterns together.
const MAX_SUM: usize = 32 << 20;
/// What each use of a pattern takes beside its automata.
const OVERHEAD: usize = 2 << 10;
const BACKSPACE: char = '\u{8}';

/// What a pattern is matched against.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Searched {
    /// What a script prints, which can be anything.
    ScriptOutput,
    /// The same, with a pattern that must not match.
    ForbiddenScriptOutput,
    /// A kernel log, the stack of a stuck task, or what a peer prints.
    Lines,
    /// One line of the trace.
    TraceLine,
}

/// A pattern, or why it is refused.
type Compiled = Result<Regex, String>;

/// The patterns of one file, whose variants share them.
#[derive(Default)]
pub struct Patterns {
    compiled: RefCell<BTreeMap<(Searched, String), Compiled>>,
    bytes: Cell<usize>,
}

impl Patterns {
    pub fn form(&self, subject: Searched) -> Form<'_, Regex> {
        Form::new(
            forms::text().schema,
            move |item: &Item| {
                self.get(item.text()?, subject).map_err(|message| item.problem(message))
            },
            |regex: &Regex| quote(regex.as_str()),
        )
    }

    fn get(&self, pattern: &str, subject: Searched) -> Compiled {
        self.spend(OVERHEAD)?;
        let key = (subject, pattern.to_owned());
        let mut compiled = self.compiled.borrow_mut();
        compiled.entry(key).or_insert_with(|| self.compile(pattern, subject)).clone()
    }

    fn compile(&self, pattern: &str, subject: Searched) -> Compiled {
        if pattern.len() > MAX_LENGTH {
            return Err(format!("a pattern has at most {} KiB", MAX_LENGTH >> 10));
        }
        let regex = RegexBuilder::new(pattern).multi_line(true).size_limit(MAX_COMPILED).build();
        let regex = regex.map_err(not_a_pattern)?;
        // `Regex` shows neither its size nor its automaton.
        let syntax = syntax::Config::new().multi_line(true);
        let twin = meta::Builder::new().syntax(syntax).build(pattern).map_err(not_a_pattern)?;
        self.spend(twin.memory_usage())?;
        let automaton = NFA::compiler().syntax(syntax).build(pattern).map_err(not_a_pattern)?;
        if let Some(cause) = why_it_cannot_match(pattern, &automaton, subject) {
            return Err(format!("this pattern can never match: {cause}"));
        }
        Ok(regex)
    }

    fn spend(&self, bytes: usize) -> Result<(), String> {
        self.bytes.set(self.bytes.get() + bytes);
        if self.bytes.get() > MAX_SUM {
            return Err(format!(
                "with this one, the file's patterns take more than {} MiB once compiled: \
                 `[0-9]` and `[a-z]` are far smaller than `\\d` and `\\w`",
                MAX_SUM >> 20
            ));
        }
        Ok(())
    }
}

fn not_a_pattern(error: impl ToString) -> String {
    let text = error.to_string();
    let cause = text.lines().last().unwrap_or_default().trim_start_matches("error: ");
    format!("this is not a regular expression: {cause}")
}

fn why_it_cannot_match(pattern: &str, automaton: &NFA, subject: Searched) -> Option<&'static str> {
    if pattern.contains(BACKSPACE) {
        return Some(
            "between double quotes, TOML reads `\\b` as a backspace. Put the pattern in single quotes",
        );
    }
    let occurs = |byte: u8| match subject {
        Searched::ScriptOutput => true,
        // A script can print one, but one that TOML has made is most likely meant as a line's end.
        Searched::ForbiddenScriptOutput => byte != b'\r' || !pattern.contains('\r'),
        Searched::Lines => byte != b'\r',
        Searched::TraceLine => byte >= b' ',
    };
    let matches_with =
        |extra: u8| can_match(automaton, &|byte| byte == extra || occurs(byte), Anchors::Obeyed);
    if can_match(automaton, &occurs, Anchors::Obeyed) {
        None
    } else if !can_match(automaton, &|_| true, Anchors::Ignored) {
        Some("it has a class that no character is in")
    } else if !can_match(automaton, &|_| true, Anchors::Obeyed) {
        Some(
            "it has an anchor where none can be, such as `^` or `$` in the middle of a line. \
             For those characters themselves, write `\\^` and `\\$`",
        )
    } else if subject == Searched::ForbiddenScriptOutput {
        Some(
            "it needs a carriage return, and lines end without one. For one that the script \
             prints itself, write `\\r` in single quotes",
        )
    } else if matches_with(b'\r') {
        Some("it needs a carriage return, and lines end without one")
    } else if matches_with(b'\n') {
        Some("it needs a line break, and each pattern is matched against one line of the trace")
    } else {
        Some("it needs a control character, and the trace writes those as JSON's escapes")
    }
}

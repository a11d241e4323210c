//! Reads TOML values as what they are meant to be, and knows where each was written.

use crate::keys::Key;
use crate::units;
use sim::names::{choose, normalise};
use std::ops::{Range, RangeInclusive};
use std::time::Duration;
use toml::Spanned;
use toml::de::DeValue;

#[derive(Debug)]
pub struct Problem {
    pub span: Range<usize>,
    pub message: String,
}

pub type Read<T> = Result<T, Problem>;

/// A value, with the key that it was written under.
#[derive(Clone, Copy)]
pub struct Item<'a> {
    pub name: &'a str,
    key_span: (usize, usize),
    value: &'a Spanned<DeValue<'a>>,
}

/// A table whose keys are all known.
pub struct Table<'a> {
    whole: Item<'a>,
    entries: Vec<(&'static str, Item<'a>)>,
}

impl<'a> Item<'a> {
    pub fn root(value: &'a Spanned<DeValue<'a>>) -> Item<'a> {
        Item { name: "the scenario", key_span: (0, 0), value }
    }

    pub fn problem(&self, message: impl Into<String>) -> Problem {
        Problem { span: self.value.span(), message: message.into() }
    }

    pub fn key_problem(&self, message: impl Into<String>) -> Problem {
        Problem { span: self.key_span.0..self.key_span.1, message: message.into() }
    }

    fn wrong_type(&self, wanted: &str) -> Problem {
        self.problem(format!(
            "`{}` takes {wanted}, and this is of type {}",
            self.name,
            self.value.get_ref().type_str()
        ))
    }

    pub fn as_text(&self) -> Option<&'a str> {
        self.value.get_ref().as_str()
    }

    pub fn is_word(&self, word: &str) -> bool {
        self.as_text().is_some_and(|text| normalise(text) == word)
    }

    pub fn text(self) -> Read<&'a str> {
        self.as_text().ok_or_else(|| self.wrong_type("a string in quotes"))
    }

    /// A name may be all digits, and so be written as a number.
    pub fn word(self) -> Read<&'a str> {
        self.value.get_ref().as_integer().map_or_else(|| self.text(), |number| Ok(number.as_str()))
    }

    pub fn parsed<T>(self, parse: impl FnOnce(&'a str) -> Result<T, String>) -> Read<T> {
        parse(self.word()?).map_err(|message| self.problem(message))
    }

    pub fn duration(self) -> Read<Duration> {
        self.parsed(units::duration)
    }

    pub fn mark(self) -> Read<String> {
        self.parsed(units::mark)
    }

    pub fn choice(self, what: &str, choices: &[&str]) -> Read<usize> {
        self.parsed(|text| choose(what, text, choices))
    }

    pub fn as_flag(&self) -> Option<bool> {
        self.value.get_ref().as_bool().or_else(|| normalise(self.as_text()?).parse().ok())
    }

    pub fn flag(self) -> Read<bool> {
        self.as_flag().ok_or_else(|| self.wrong_type("true or false"))
    }

    pub fn as_number(&self) -> Option<i128> {
        match self.value.get_ref() {
            DeValue::Integer(number) => i128::from_str_radix(number.as_str(), number.radix()).ok(),
            DeValue::String(text) => text.trim().parse().ok(),
            _ => None,
        }
    }

    pub fn number<T: TryFrom<i128> + PartialOrd + std::fmt::Display>(
        self,
        range: RangeInclusive<T>,
    ) -> Read<T> {
        let number = self.as_number().ok_or_else(|| self.wrong_type("a whole number"))?;
        let outside = || {
            self.problem(format!(
                "`{}` must be from {} to {}",
                self.name,
                range.start(),
                range.end()
            ))
        };
        T::try_from(number).ok().filter(|number| range.contains(number)).ok_or_else(outside)
    }

    pub fn fraction(self) -> Read<f64> {
        let written = self
            .value
            .get_ref()
            .as_float()
            .map_or_else(|| self.word().ok(), |number| Some(number.as_str()));
        let number = written
            .and_then(|text| text.trim().parse().ok())
            .filter(|number| (0.0..=1.0).contains(number));
        number.ok_or_else(|| {
            self.problem(format!("`{}` takes a number from 0 to 1, such as 0.01", self.name))
        })
    }

    /// The items of a list. Anything else is a list of one.
    pub fn list(self) -> Vec<Item<'a>> {
        match self.value.get_ref() {
            DeValue::Array(items) => items.iter().map(|value| Item { value, ..self }).collect(),
            _ => vec![self],
        }
    }

    /// The entries of a table, in the file's order.
    pub fn entries(self) -> Read<Vec<Item<'a>>> {
        let table = self.value.get_ref().as_table().ok_or_else(|| self.wrong_type("a table"))?;
        let mut entries: Vec<_> = table
            .iter()
            .map(|(key, value)| Item {
                name: key.get_ref(),
                key_span: (key.span().start, key.span().end),
                value,
            })
            .collect();
        entries.sort_by_key(|entry| entry.key_span);
        Ok(entries)
    }

    /// The entries of a table, each with its key's place among `names`.
    pub fn named(self, what: &str, names: &[&str]) -> Read<Vec<(usize, Item<'a>)>> {
        let mut found: Vec<(usize, Item)> = Vec::new();
        for entry in self.entries()? {
            let index =
                choose(what, entry.name, names).map_err(|message| entry.key_problem(message))?;
            if let Some((_, first)) = found.iter().find(|(known, _)| *known == index) {
                return Err(entry.key_problem(format!(
                    "`{}` and `{}` are the same key: keep one",
                    first.name, entry.name
                )));
            }
            found.push((index, entry));
        }
        Ok(found)
    }

    pub fn table(self, keys: &[Key]) -> Read<Table<'a>> {
        let names: Vec<_> = keys.iter().map(|key| key.name).collect();
        Ok(Table {
            whole: self,
            entries: self
                .named("key", &names)?
                .into_iter()
                .map(|(index, item)| (names[index], item))
                .collect(),
        })
    }
}

impl<'a> Table<'a> {
    pub fn get(&self, key: &str) -> Option<Item<'a>> {
        self.entries.iter().find(|entry| entry.0 == key).map(|entry| entry.1)
    }

    pub fn problem(&self, message: impl Into<String>) -> Problem {
        self.whole.problem(message)
    }

    pub fn require(&self, key: &str) -> Read<Item<'a>> {
        self.get(key).ok_or_else(|| self.problem(format!("the key `{key}` is missing here")))
    }

    pub fn optional<T>(
        &self,
        key: &str,
        read: impl FnOnce(Item<'a>) -> Read<T>,
    ) -> Read<Option<T>> {
        self.get(key).map(read).transpose()
    }

    /// Reads each item of a list that may be absent.
    pub fn each<T>(&self, key: &str, read: impl FnMut(Item<'a>) -> Read<T>) -> Read<Vec<T>> {
        self.get(key).map(Item::list).unwrap_or_default().into_iter().map(read).collect()
    }

    /// Reads each entry of a table that may be absent.
    pub fn map<T>(&self, key: &str, read: impl FnMut(Item<'a>) -> Read<T>) -> Read<Vec<T>> {
        self.optional(key, Item::entries)?.unwrap_or_default().into_iter().map(read).collect()
    }

    /// Refuses the first key that `applies` does not accept, as not being for `what`.
    pub fn only(&self, what: &str, applies: impl Fn(&str) -> bool) -> Read<()> {
        match self.entries.iter().find(|entry| !applies(entry.0)) {
            Some((key, item)) => Err(item.key_problem(format!("`{key}` does not apply to {what}"))),
            None => Ok(()),
        }
    }
}

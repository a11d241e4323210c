//! A TOML document as a tree that keeps the file's order, and knows where each part was written.

use sim::names::{choose, normalise};
use std::ops::Range;
use std::rc::Rc;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

/// What is wrong, and at which bytes of the text.
#[derive(Debug)]
pub struct Problem {
    pub span: Range<usize>,
    pub message: String,
}

pub type Read<T> = Result<T, Problem>;

/// A value, with the key that it was written under. The items of a list have the list's key.
#[derive(Clone)]
pub struct Item {
    pub name: Rc<str>,
    pub key_span: Range<usize>,
    pub span: Range<usize>,
    pub value: Value,
    type_name: &'static str,
}

#[derive(Clone)]
pub enum Value {
    Text(String),
    Integer { digits: String, radix: u32 },
    Float(String),
    Flag(bool),
    Date,
    List(Vec<Item>),
    Table(Vec<Item>),
}

/// The whole of `text`, as a table.
pub fn parse(text: &str) -> Result<Item, toml::de::Error> {
    let root = DeValue::Table(DeTable::parse(text)?.into_inner());
    Ok(Item::new("the scenario".into(), 0..0, &Spanned::new(0..0, root)))
}

impl Item {
    fn new(name: Rc<str>, key_span: Range<usize>, written: &Spanned<DeValue>) -> Item {
        let value = match written.get_ref() {
            DeValue::String(text) => Value::Text(text.to_string()),
            DeValue::Integer(number) => {
                Value::Integer { digits: number.as_str().into(), radix: number.radix() }
            }
            DeValue::Float(number) => Value::Float(number.as_str().into()),
            DeValue::Boolean(flag) => Value::Flag(*flag),
            DeValue::Datetime(_) => Value::Date,
            DeValue::Array(items) => Value::List(
                items.iter().map(|item| Item::new(name.clone(), key_span.clone(), item)).collect(),
            ),
            DeValue::Table(table) => {
                let mut entries: Vec<_> = table
                    .iter()
                    .map(|(key, value)| Item::new(key.get_ref()[..].into(), key.span(), value))
                    .collect();
                entries.sort_by_key(|entry| entry.key_span.start);
                Value::Table(entries)
            }
        };
        let type_name = written.get_ref().type_str();
        Item { name, key_span, span: written.span(), value, type_name }
    }

    pub fn problem(&self, message: impl Into<String>) -> Problem {
        Problem { span: self.span.clone(), message: message.into() }
    }

    pub fn key_problem(&self, message: impl Into<String>) -> Problem {
        Problem { span: self.key_span.clone(), message: message.into() }
    }

    pub fn wrong_type(&self, wanted: &str) -> Problem {
        let Item { name, type_name, .. } = self;
        self.problem(format!("`{name}` takes {wanted}, and this is of type {type_name}"))
    }

    pub fn text(&self) -> Read<&str> {
        match &self.value {
            Value::Text(text) => Ok(text),
            _ => Err(self.wrong_type("a string in quotes")),
        }
    }

    /// A name may be all digits, and so be written as a number.
    pub fn word(&self) -> Read<&str> {
        match &self.value {
            Value::Integer { digits, .. } => Ok(digits),
            _ => self.text(),
        }
    }

    /// The place of its word among `choices`, each of which is a `noun`.
    pub fn choice(&self, noun: &str, choices: &[impl AsRef<str>]) -> Read<usize> {
        choose(noun, self.word()?, choices).map_err(|message| self.problem(message))
    }

    pub fn as_flag(&self) -> Option<bool> {
        match &self.value {
            Value::Flag(flag) => Some(*flag),
            Value::Text(text) => normalise(text).parse().ok(),
            _ => None,
        }
    }

    pub fn as_number(&self) -> Option<i128> {
        match &self.value {
            Value::Integer { digits, radix } => i128::from_str_radix(digits, *radix).ok(),
            Value::Text(text) => text.trim().parse().ok(),
            _ => None,
        }
    }

    /// The items of a list. Anything else is a list of one.
    pub fn list(&self) -> &[Item] {
        match &self.value {
            Value::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    pub fn entries(&self) -> Read<&[Item]> {
        match &self.value {
            Value::Table(entries) => Ok(entries),
            _ => Err(self.wrong_type("a table")),
        }
    }

    /// Whether it is written under `key`, in any spelling.
    pub fn has_name(&self, key: &str) -> bool {
        normalise(&self.name) == key
    }

    /// The entry for `key`, if this is a table that has one.
    pub fn get(&self, key: &str) -> Option<&Item> {
        self.entries().ok()?.iter().find(|entry| entry.has_name(key))
    }

    pub fn get_mut(&mut self, key: &str) -> Option<&mut Item> {
        self.entries_mut().iter_mut().find(|entry| entry.has_name(key))
    }

    /// None unless this is a table.
    pub fn entries_mut(&mut self) -> &mut [Item] {
        if let Value::Table(entries) = &mut self.value { entries } else { &mut [] }
    }

    pub fn remove(&mut self, key: &str) -> Option<Item> {
        let Value::Table(entries) = &mut self.value else { return None };
        Some(entries.remove(entries.iter().position(|entry| entry.has_name(key))?))
    }

    /// The entries of a table, each with the one of `names` that it is written under.
    pub fn named<'n>(&self, noun: &str, names: &[&'n str]) -> Read<Vec<(&'n str, &Item)>> {
        let mut found: Vec<(&str, &Item)> = Vec::new();
        for entry in self.entries()? {
            let index =
                choose(noun, &entry.name, names).map_err(|message| entry.key_problem(message))?;
            if let Some((_, first)) = found.iter().find(|(name, _)| *name == names[index]) {
                return Err(entry.key_problem(format!(
                    "`{}` and `{}` are the same key: keep one",
                    first.name, entry.name
                )));
            }
            found.push((names[index], entry));
        }
        Ok(found)
    }
}

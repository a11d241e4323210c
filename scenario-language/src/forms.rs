//! The forms that a key's value can have. Each says how it is read, written and put in the schema.

use crate::tree::{Item, Read, Value};
use crate::units;
use serde_json::{Value as Json, json};
use sim::names::normalise;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::time::Duration;

type Reader<'a, T> = Box<dyn Fn(&Item) -> Read<T> + 'a>;

pub struct Form<'a, T> {
    /// Of the plain spelling; `read` takes more.
    pub schema: Json,
    pub read: Reader<'a, T>,
    /// As TOML.
    pub write: Box<dyn Fn(&T) -> String + 'a>,
}

impl<'a, T: 'a> Form<'a, T> {
    pub fn new(
        schema: Json,
        read: impl Fn(&Item) -> Read<T> + 'a,
        write: impl Fn(&T) -> String + 'a,
    ) -> Self {
        Form { schema, read: Box::new(read), write: Box::new(write) }
    }

    /// The same form, for a value that is kept as another type.
    pub fn kept_as<U: 'a>(
        self,
        keep: impl Fn(T) -> U + 'a,
        back: impl Fn(&U) -> T + 'a,
    ) -> Form<'a, U> {
        let Form { schema, read, write } = self;
        Form::new(schema, move |item| read(item).map(&keep), move |value| write(&back(value)))
    }

    /// The same form, for those of its values that pass `check`.
    pub fn checked(self, check: impl Fn(&T) -> Result<(), String> + 'a) -> Self {
        let Form { schema, read, write } = self;
        let read = move |item: &Item| {
            let value = read(item)?;
            check(&value).map_err(|message| item.problem(message))?;
            Ok(value)
        };
        Form { schema, read: Box::new(read), write }
    }

    /// This form, or `word`, which is read as `None`.
    pub fn or_word(self, word: &'static str) -> Form<'a, Option<T>> {
        let Form { schema, read, write } = self;
        Form::new(
            json!({ "anyOf": [schema, { "const": word }] }),
            move |item| match item.text() {
                Ok(text) if normalise(text) == word => Ok(None),
                _ => read(item).map(Some),
            },
            move |value| value.as_ref().map_or_else(|| quote(word), &write),
        )
    }

    /// A list of values of this form, for which one value can stand.
    pub fn list(self) -> Form<'a, Vec<T>> {
        let Form { schema, read, write } = self;
        Form::new(
            json!({ "anyOf": [schema, { "type": "array", "items": schema }] }),
            move |item| item.list().iter().map(&read).collect(),
            move |values: &Vec<T>| {
                format!("[{}]", values.iter().map(&write).collect::<Vec<_>>().join(", "))
            },
        )
    }

    /// A table of values of this form, under names of the user's choice that `name` checks.
    pub fn by_name(
        self,
        name: impl Fn(&str) -> Result<String, String> + 'a,
    ) -> Form<'a, Vec<(String, T)>> {
        let Form { schema, read, write } = self;
        let read_entry = move |entry: &Item| {
            let name = name(&entry.name).map_err(|message| entry.key_problem(message))?;
            Ok((name, read(entry)?))
        };
        let write_entry =
            move |(name, value): &(String, T)| format!("{} = {}", quote_key(name), write(value));
        Form::new(
            json!({ "type": "object", "additionalProperties": schema }),
            move |item| item.entries()?.iter().map(&read_entry).collect(),
            move |entries: &Vec<_>| {
                format!("{{ {} }}", entries.iter().map(&write_entry).collect::<Vec<_>>().join(", "))
            },
        )
    }
}

pub fn quote(text: &str) -> String {
    toml::Value::from(text).to_string()
}

/// A key can be bare, and cannot be a string of several lines.
pub fn quote_key(key: &str) -> String {
    if !key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)) {
        return key.into();
    }
    Json::from(key).to_string()
}

/// A string that `parse` reads and `show` writes.
pub fn parsed<'a, T: 'a>(
    parse: impl Fn(&str) -> Result<T, String> + 'a,
    show: impl Fn(&T) -> String + 'a,
) -> Form<'a, T> {
    Form::new(
        json!({ "type": "string" }),
        move |item| parse(item.word()?).map_err(|message| item.problem(message)),
        move |value| quote(&show(value)),
    )
}

pub fn text() -> Form<'static, String> {
    Form::new(json!({ "type": "string" }), |item| item.text().map(String::from), |text| quote(text))
}

/// A string whose spaces at either end do not count.
pub fn trimmed() -> Form<'static, String> {
    text().kept_as(|text| text.trim().to_owned(), String::clone)
}

/// A string, which may be written as a list of parts that have `between` between them.
pub fn joined(between: &'static str) -> Form<'static, String> {
    let Form { schema, read, .. } = text().list();
    Form::new(schema, move |item| Ok(read(item)?.join(between)), |text: &String| quote(text))
}

pub fn duration() -> Form<'static, Duration> {
    parsed(units::duration, |span| humantime::format_duration(*span).to_string())
}

/// In bytes.
pub fn size() -> Form<'static, u64> {
    parsed(units::size, |bytes| {
        if bytes.is_multiple_of(1 << 20) {
            format!("{}M", bytes >> 20)
        } else {
            format!("{}K", *bytes as f64 / 1024.0)
        }
    })
}

/// Bytes, as pairs of hexadecimal digits.
pub fn hex() -> Form<'static, Vec<u8>> {
    parsed(units::hex, |bytes| bytes.iter().map(|byte| format!("{byte:02x}")).collect())
}

pub fn mark() -> Form<'static, String> {
    parsed(units::mark, String::clone)
}

pub fn flag() -> Form<'static, bool> {
    Form::new(
        json!({ "type": "boolean" }),
        |item| item.as_flag().ok_or_else(|| item.wrong_type("true or false")),
        bool::to_string,
    )
}

pub fn number<T>(range: RangeInclusive<T>) -> Form<'static, T>
where
    T: TryFrom<i128> + Into<Json> + PartialOrd + Display + Copy + 'static,
{
    let (least, most) = range.clone().into_inner();
    let read = move |item: &Item| {
        let number = item.as_number().ok_or_else(|| item.wrong_type("a whole number"))?;
        match T::try_from(number) {
            Ok(number) if range.contains(&number) => Ok(number),
            _ => Err(item.problem(format!("`{}` must be from {least} to {most}", item.name))),
        }
    };
    let schema = json!({ "type": "integer", "minimum": least.into(), "maximum": most.into() });
    Form::new(schema, read, T::to_string)
}

pub fn fraction() -> Form<'static, f64> {
    let read = |item: &Item| {
        let written = match &item.value {
            Value::Float(text) => text,
            _ => item.word().unwrap_or_default(),
        };
        match written.trim().parse() {
            Ok(number) if (0.0..=1.0).contains(&number) => Ok(number),
            _ => {
                let name = &item.name;
                Err(item.problem(format!("`{name}` takes a number from 0 to 1, such as 0.01")))
            }
        }
    };
    let schema = json!({ "type": "number", "minimum": 0, "maximum": 1 });
    Form::new(schema, read, |number| format!("{number:?}"))
}

/// One of `choices`, each of which is a `noun`, by its name.
pub fn one_of<'a, T: Clone + 'a>(
    noun: &'static str,
    choices: Vec<T>,
    name: impl Fn(&T) -> &'static str + 'a,
) -> Form<'a, T> {
    let names: Vec<_> = choices.iter().map(&name).collect();
    Form::new(
        json!({ "enum": names }),
        move |item| Ok(choices[item.choice(noun, &names)?].clone()),
        move |choice| quote(name(choice)),
    )
}

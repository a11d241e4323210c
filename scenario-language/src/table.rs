//! Runs the declaration of a table's keys to read the table, to write it, or to describe it.
//!
//! A declaration is a function that calls [`Table::key`] for each key that applies, and gives it
//! the place where its value is kept. Reading fills those places, writing prints those that differ
//! from their defaults, and describing gathers the schema. A key that is written and that the
//! declaration did not ask for is refused, so none is ever passed over.

use crate::forms::Form;
use crate::tree::{Item, Read};
use serde_json::{Map, Value as Json, json};

pub struct Table<'a> {
    job: Job<'a>,
    /// What the table stands for, as in "`count` does not apply to a guest".
    subject: String,
}

enum Job<'a> {
    Read {
        whole: &'a Item,
        schema: &'a Json,
        unread: Vec<(&'a str, &'a Item)>,
    },
    /// Each key with its value, as TOML.
    Write(Vec<(String, String)>),
    /// The schema's properties.
    Describe(Map<String, Json>),
}

/// A key that waits to be told its place. Each way gives back what was read, if anything was.
#[must_use]
pub struct Key<'t, 'a, 'f, T> {
    table: &'t mut Table<'a>,
    name: &'t str,
    form: Form<'f, T>,
    about: &'t str,
}

/// Reads `whole`. The `schema` knows the keys that apply elsewhere, to tell them from unknown ones.
pub fn read<'a, T>(
    whole: &'a Item,
    schema: &'a Json,
    declare: impl FnOnce(&mut Table<'a>) -> Read<T>,
) -> Read<T> {
    let unread = whole.named("key", &names(schema))?;
    Table { job: Job::Read { whole, schema, unread }, subject: "this".into() }.read(declare)
}

/// The table's keys, a line each.
pub fn write<T>(declare: impl FnOnce(&mut Table) -> Read<T>) -> String {
    let mut table = Table { job: Job::Write(Vec::new()), subject: String::new() };
    declare(&mut table).expect("only reading can fail");
    let Job::Write(lines) = table.job else { unreachable!("a table keeps its job") };
    lines.iter().map(|(key, value)| format!("{key} = {value}\n")).collect()
}

/// The schema of a table that may have the keys of any of `samples`.
pub fn describe<S, T>(
    samples: impl IntoIterator<Item = S>,
    declare: impl Fn(&mut Table, &mut S) -> Read<T>,
) -> Json {
    let mut table = Table { job: Job::Describe(Map::new()), subject: String::new() };
    for mut sample in samples {
        declare(&mut table, &mut sample).expect("only reading can fail");
    }
    let Job::Describe(properties) = table.job else { unreachable!("a table keeps its job") };
    object(properties)
}

/// The keys that a table's schema has.
pub fn names(schema: &Json) -> Vec<&str> {
    schema["properties"].as_object().into_iter().flat_map(Map::keys).map(String::as_str).collect()
}

fn object(properties: Map<String, Json>) -> Json {
    json!({ "type": "object", "additionalProperties": false, "properties": properties })
}

/// On another card, a key can take other values, and then the schema allows both. Or it can have
/// another default, and then the schema names none.
fn add_property(properties: &mut Map<String, Json>, name: &str, mut schema: Json, about: &str) {
    schema["description"] = about.into();
    let known = properties.entry(name).or_insert_with(|| schema.clone());
    if known.get("default") != schema.get("default") {
        for each in [&mut *known, &mut schema].into_iter().filter_map(Json::as_object_mut) {
            each.shift_remove("default");
        }
    }
    if *known != schema && !known["anyOf"].as_array().is_some_and(|all| all.contains(&schema)) {
        *known = json!({ "anyOf": [known.take(), schema], "description": about });
    }
}

impl<'a> Table<'a> {
    pub fn key<'t, 'f, T>(
        &'t mut self,
        name: &'t str,
        form: Form<'f, T>,
        about: &'t str,
    ) -> Key<'t, 'a, 'f, T> {
        Key { table: self, name, form, about }
    }

    /// A key whose value the caller reads and writes by itself.
    pub fn by_hand(
        &mut self,
        name: &str,
        schema: impl FnOnce() -> Json,
        about: &str,
    ) -> Option<&'a Item> {
        if let Job::Describe(properties) = &mut self.job {
            add_property(properties, name, schema(), about);
        }
        self.take(name)
    }

    /// A table inside this one, whose keys are each a `noun`.
    pub fn inner(
        &mut self,
        name: &str,
        noun: &str,
        about: &str,
        declare: impl FnOnce(&mut Table<'a>) -> Read<()>,
    ) -> Read<()> {
        let (written, subject) = (self.take(name), self.subject.clone());
        match &mut self.job {
            &mut Job::Read { whole, schema, .. } => {
                let schema = &schema["properties"][name];
                let (whole, unread) = match written {
                    Some(written) => (written, written.named(noun, &names(schema))?),
                    None => (whole, Vec::new()),
                };
                Table { job: Job::Read { whole, schema, unread }, subject }.read(declare)
            }
            Job::Write(lines) => {
                let first = lines.len();
                declare(self)?;
                if let Job::Write(lines) = &mut self.job {
                    lines[first..]
                        .iter_mut()
                        .for_each(|line| line.0 = format!("{name}.{}", line.0));
                }
                Ok(())
            }
            Job::Describe(properties) => {
                let known = properties.get(name).and_then(|known| known["properties"].as_object());
                let mut inner =
                    Table { job: Job::Describe(known.cloned().unwrap_or_default()), subject };
                declare(&mut inner)?;
                if let Job::Describe(all) = inner.job {
                    properties.insert(name.into(), object(all));
                    properties[name]["description"] = about.into();
                }
                Ok(())
            }
        }
    }

    /// Names what the table stands for, from here on.
    pub fn stands_for(&mut self, subject: impl Into<String>) {
        self.subject = subject.into();
    }

    /// What is written under a key that has not been asked for yet.
    pub fn unread(&self, name: &str) -> Option<&'a Item> {
        let Job::Read { unread, .. } = &self.job else { return None };
        unread.iter().find(|entry| entry.0 == name).map(|entry| entry.1)
    }

    /// Refuses a key, as not being for `subject`.
    pub fn exclude(&self, name: &str, subject: &str) -> Read<()> {
        match self.unread(name) {
            Some(item) => Err(item.key_problem(format!("`{name}` does not apply to {subject}"))),
            None => Ok(()),
        }
    }

    fn read<T>(mut self, declare: impl FnOnce(&mut Table<'a>) -> Read<T>) -> Read<T> {
        let value = declare(&mut self)?;
        if let Job::Read { unread, .. } = &self.job
            && let Some((name, _)) = unread.first()
        {
            self.exclude(name, &self.subject)?;
        }
        Ok(value)
    }

    fn is_reading(&self) -> bool {
        matches!(self.job, Job::Read { .. })
    }

    fn take(&mut self, name: &str) -> Option<&'a Item> {
        let Job::Read { unread, .. } = &mut self.job else { return None };
        let place = unread.iter().position(|entry| entry.0 == name)?;
        Some(unread.remove(place).1)
    }
}

impl<'a, T> Key<'_, 'a, '_, T> {
    pub fn required(self, place: &mut T) -> Read<Option<&'a Item>> {
        if let Job::Read { whole, .. } = self.table.job
            && self.table.unread(self.name).is_none()
        {
            return Err(whole.problem(format!("the key `{}` is missing here", self.name)));
        }
        let Some((item, value)) = self.run(Some(place), None)? else { return Ok(None) };
        *place = value;
        Ok(Some(item))
    }

    pub fn or(self, default: T, place: &mut T) -> Read<Option<&'a Item>> {
        let is_reading = self.table.is_reading();
        let (item, value) = self.run(Some(place), Some(&default))?.unzip();
        if is_reading {
            *place = value.unwrap_or(default);
        }
        Ok(item)
    }

    pub fn optional(self, place: &mut Option<T>) -> Read<Option<&'a Item>> {
        self.optional_or(None, place)
    }

    pub fn optional_or(self, default: Option<T>, place: &mut Option<T>) -> Read<Option<&'a Item>> {
        let is_reading = self.table.is_reading();
        let (item, value) = self.run(place.as_ref(), default.as_ref())?.unzip();
        if is_reading {
            *place = value.or(default);
        }
        Ok(item)
    }

    fn run(self, value: Option<&T>, default: Option<&T>) -> Read<Option<(&'a Item, T)>> {
        let Key { table, name, form, about } = self;
        match &mut table.job {
            Job::Read { .. } => {
                if let Some(item) = table.take(name) {
                    return Ok(Some((item, (form.read)(item)?)));
                }
            }
            Job::Write(lines) => {
                if let Some(text) = value.map(&form.write)
                    && default.map(&form.write).as_ref() != Some(&text)
                {
                    lines.push((name.into(), text));
                }
            }
            Job::Describe(properties) => {
                let mut schema = form.schema;
                if let Some(Ok(default)) = default.map(|value| (form.write)(value).parse()) {
                    schema["default"] =
                        serde_json::to_value::<toml::Value>(default).unwrap_or_default();
                }
                add_property(properties, name, schema, about);
            }
        }
        Ok(None)
    }
}

//! The `defect` table.

use super::Context;
use crate::defect::{Condition, Defect, Sign, SignatureClass};
use crate::forms::{Form, number, quote, text, trimmed};
use crate::patterns::Searched;
use crate::table::Table;
use crate::tree::{Item, Read, Value};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value as Json, json};
use sim::names::normalise;

const OF_A_SYMPTOM: [&str; 3] = ["class", "in", "title"];
const OTHERS: [&str; 3] = ["output", "kernel-log", "fault"];

/// The words of `item`, each in its plain spelling.
fn words(item: &Item) -> Json {
    match &item.value {
        Value::List(items) => items.iter().map(words).collect(),
        Value::Table(entries) => {
            entries.iter().map(|one| (normalise(&one.name), words(one))).collect()
        }
        _ => item.word().map_or(Json::Null, |word| {
            word.split('.').map(normalise).collect::<Vec<_>>().join(".").into()
        }),
    }
}

/// A value that is made of fixed words.
fn of_words<T: Serialize + DeserializeOwned + 'static>() -> Form<'static, T> {
    Form::new(
        json!({ "type": ["string", "object"] }),
        |item| serde_json::from_value(words(item)).map_err(|error| item.problem(error.to_string())),
        |value| toml::Value::try_from(value).map(|value| value.to_string()).unwrap_or_default(),
    )
}

fn read_sign(item: &Item, context: &Context) -> Read<Sign> {
    let pattern = |item| (context.patterns.form(Searched::Lines).read)(item);
    match item.named("key", &[OF_A_SYMPTOM, OTHERS].concat())?[..] {
        [("output", value)] => return pattern(value).map(Sign::Output),
        [("kernel-log", value)] => return pattern(value).map(Sign::KernelLog),
        [("fault", value)] => return (number(1..=super::MAX_FAULTS).read)(value).map(Sign::Fault),
        _ => {}
    }
    let Some(classes) =
        item.get("class").filter(|_| OTHERS.iter().all(|key| item.get(key).is_none()))
    else {
        return Err(item.problem("a sign has a `class`, which `in` and `title` narrow, or else just one of `output`, `kernel-log` and `fault`"));
    };
    Ok(Sign::Symptom {
        classes: (of_words::<SignatureClass>().list().read)(classes)?,
        functions: item.get("in").map(trimmed().list().read).transpose()?.unwrap_or_default(),
        title: item.get("title").map(text().read).transpose()?.unwrap_or_default(),
    })
}

fn write_sign(sign: &Sign) -> String {
    match sign {
        Sign::Symptom { classes, functions, title } => format!(
            "{{ class = {}, in = {}, title = {} }}",
            (of_words().list().write)(classes),
            (text().list().write)(functions),
            quote(title)
        ),
        Sign::Output(pattern) => format!("{{ output = {} }}", quote(pattern.as_str())),
        Sign::KernelLog(pattern) => format!("{{ kernel-log = {} }}", quote(pattern.as_str())),
        Sign::Fault(number) => format!("{{ fault = {number} }}"),
    }
}

pub fn declare(table: &mut Table, place: &mut Option<Defect>, context: &Context) -> Read<()> {
    let written = table.unread("defect");
    let mut defect = place.clone().unwrap_or_default();
    let signs = || {
        Form::new(json!({ "type": "object" }), |item| read_sign(item, context), write_sign).list()
    };
    table.inner(
        "defect",
        "key",
        "A known defect, for which the scenario may come out wrong and yet pass",
        |table| {
            table
                .key("name", trimmed(), "What a search calls it. Default: the scenario's name")
                .optional(&mut defect.name)?;
            table
                .key("module", trimmed(), "The module that has it")
                .or(String::new(), &mut defect.module)?;
            table
                .key("signs", signs(), "The symptoms by which it shows")
                .or(Vec::new(), &mut defect.signs)?;
            table
                .key("along", signs(), "The symptoms that follow from it")
                .or(Vec::new(), &mut defect.along)?;
            let about =
                "Lists of conditions, all of one of which must hold for a search to know it";
            table
                .key("when", of_words::<Condition>().list().list(), about)
                .or(Vec::new(), &mut defect.when)?;
            Ok(())
        },
    )?;
    match written {
        Some(item) if defect.signs.is_empty() || defect.module.is_empty() => {
            return Err(
                item.key_problem("a defect needs its `module`, and the `signs` by which it shows")
            );
        }
        Some(_) => *place = Some(defect),
        None => {}
    }
    Ok(())
}

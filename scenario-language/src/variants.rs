//! `[variant.NAME]`: one file that stands for several scenarios.

use crate::tree::{Item, Read, Value};
use sim::names::normalise;
use std::collections::BTreeMap;

pub const VARIANT: &str = "variant";
/// A variant's keys for every guest.
pub const GUESTS: &str = "guests";
/// A fault's key for the variants that have it.
pub const ONLY_IN: &str = "only-in";
/// The variant whose scenario has the file's own name.
pub const DEFAULT: &str = "default";
const MAX_VARIANTS: usize = 256;
const MAX_NAME: usize = 64;

/// The file's variants, in its order. A plain scenario has none.
pub fn all(root: &Item) -> Read<&[Item]> {
    let Some(table) = root.get(VARIANT) else { return Ok(&[]) };
    let variants = table.entries()?;
    if !(1..=MAX_VARIANTS).contains(&variants.len()) {
        return Err(table.key_problem(format!("a file can have 1 to {MAX_VARIANTS} variants")));
    }
    for (index, variant) in variants.iter().enumerate() {
        let name = &variant.name;
        if name.len() > MAX_NAME || !setup::agent::is_mark(name) {
            return Err(variant.key_problem(format!(
                "a variant's name has 1 to {MAX_NAME} letters, digits and ._-"
            )));
        }
        if let Some(twin) = variants[..index].iter().find(|twin| twin.has_name(&normalise(name))) {
            let message = format!("`{}` and `{name}` are the same name", twin.name);
            return Err(variant.key_problem(message));
        }
    }
    Ok(variants)
}

/// The plain scenario that the variant `name` stands for; without a name, the first one's.
/// `keys` are those that a variant may have.
pub fn resolve(mut root: Item, name: Option<&str>, keys: &[&str]) -> Read<Item> {
    let variants = all(&root)?.to_vec();
    let Some(first) = variants.first() else { return Ok(root) };
    let variant = variants.iter().find(|variant| Some(&*variant.name) == name).unwrap_or(first);
    check_keys(variant, keys)?;
    root.remove(VARIANT);
    let mut changes = variant.clone();
    if let Some(shared) = changes.remove(GUESTS) {
        lay_over_guests(&mut root, &shared)?;
    }
    lay_over(&mut root, &changes);
    if let Some(faults) = root.get_mut("fault") {
        let names: Vec<_> = variants.iter().map(|variant| &*variant.name).collect();
        faults.value = Value::List(faults_of(&variant.name, faults.list(), &names)?);
    }
    Ok(root)
}

fn check_keys(variant: &Item, keys: &[&str]) -> Read<()> {
    for entry in variant.entries()? {
        if entry.has_name("fault") {
            return Err(entry.key_problem(format!(
                "a variant's faults go among the others, with `{ONLY_IN} = \"{}\"`",
                variant.name
            )));
        }
        if entry.name.starts_with(|c: char| c.is_ascii_digit()) {
            return Err(entry.key_problem(format!(
                "a name with a dot needs quotes: `[{VARIANT}.\"{}.{}\"]`",
                variant.name, entry.name
            )));
        }
    }
    variant.named("key", keys).map(drop)
}

/// Whether a node's table is that of a guest, and not of a further card or of something else.
pub fn is_guest(item: &Item) -> bool {
    item.get("card").is_some() && item.get("guest").is_none()
}

fn lay_over_guests(root: &mut Item, shared: &Item) -> Read<()> {
    shared.entries()?;
    let guests: Vec<_> = match root.get_mut("node") {
        Some(Item { value: Value::Table(nodes), .. }) => {
            nodes.iter_mut().filter(|node| is_guest(node)).collect()
        }
        _ => Vec::new(),
    };
    if guests.is_empty() {
        return Err(shared.key_problem("this file has no guest for these keys"));
    }
    guests.into_iter().for_each(|guest| lay_over(guest, shared));
    Ok(())
}

fn faults_of(variant: &str, faults: &[Item], variants: &[&str]) -> Read<Vec<Item>> {
    let mut kept = Vec::new();
    for mut fault in faults.iter().cloned() {
        let Some(only_in) = fault.remove(ONLY_IN) else {
            kept.push(fault);
            continue;
        };
        if only_in.list().is_empty() {
            return Err(only_in.problem("this fault is in no variant"));
        }
        let named = only_in.list().iter().map(|name| Ok(variants[name.choice(VARIANT, variants)?]));
        if named.collect::<Read<Vec<_>>>()?.contains(&variant) {
            kept.push(fault);
        }
    }
    Ok(kept)
}

/// Tables are merged key by key. Any other value takes the place of the old one.
fn lay_over(old: &mut Item, new: &Item) {
    let (Value::Table(entries), Value::Table(changes)) = (&mut old.value, &new.value) else {
        *old = new.clone();
        return;
    };
    // Each is changed once at most, so that a key that is written twice is still seen twice.
    let mut unchanged: BTreeMap<_, _> =
        entries.iter().enumerate().map(|(index, entry)| (identity(entry), index)).collect();
    for change in changes {
        match unchanged.remove(&identity(change)) {
            Some(index) => lay_over(&mut entries[index], change),
            None => entries.push(change.clone()),
        }
    }
}

/// The keys of `files` are paths, and exact.
fn identity(entry: &Item) -> String {
    if entry.name.starts_with('/') { entry.name.to_string() } else { normalise(&entry.name) }
}

/// A resolved scenario as a file of its own, in the words and with the comments of `text`.
pub fn spell_out(root: &Item, text: &str) -> String {
    let mut file = String::new();
    let entries = |table| Item::entries(table).unwrap_or_default();
    for item in entries(root) {
        if !item.has_name("node") && !item.has_name("fault") {
            file += &lines("", item, text);
        }
    }
    let mut section = |header: &str, at: usize, table| {
        file += &format!("\n{}{header}\n", comment_above(at, text));
        file.extend(entries(table).iter().map(|item| lines("", item, text)));
    };
    for node in root.get("node").map(entries).unwrap_or_default() {
        section(&format!("[node.{}]", &text[node.key_span.clone()]), node.key_span.start, node);
    }
    for fault in root.get("fault").map(Item::list).unwrap_or_default() {
        section("[[fault]]", fault.span.start, fault);
    }
    file
}

fn lines(prefix: &str, item: &Item, text: &str) -> String {
    let key = format!("{prefix}{}", &text[item.key_span.clone()]);
    match &item.value {
        Value::Table(entries) => {
            entries.iter().map(|entry| lines(&format!("{key}."), entry, text)).collect()
        }
        _ => {
            let comment = comment_above(item.key_span.start, text);
            format!("{comment}{key} = {}\n", &text[item.span.clone()])
        }
    }
}

/// The lines of comment right above the line that holds byte `at`.
fn comment_above(at: usize, text: &str) -> &str {
    let above = &text[..text[..at].rfind('\n').map_or(0, |newline| newline + 1)];
    let comment = above.split_inclusive('\n').rev().take_while(|line| line.starts_with('#'));
    &above[above.len() - comment.map(str::len).sum::<usize>()..]
}

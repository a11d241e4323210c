//! From a command's arguments to scenarios: files, folders, bundled names and sets.

use crate::bundle::{self, Set};
use crate::patterns::Patterns;
use crate::source::stem;
use crate::{Language, Scenario, Source};
use error::{Context, Error, Result};
use sim::names::{choose, normalise};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// A scenario that was asked for and cannot be run.
#[derive(Clone, Debug)]
pub struct Refused {
    /// The scenario's name, or else that of the file or the argument.
    pub name: String,
    /// Its file, if there is one.
    pub path: Option<PathBuf>,
    pub error: Error,
    /// It is one of a bundled set, and does not suit the card that was put in place of its own.
    pub may_be_left_out: bool,
}

/// The scenarios of one file.
type Found = std::result::Result<Vec<Source>, Refused>;

impl Refused {
    /// For a command whose options are wrong, whatever its scenarios are.
    pub fn of_options(error: Error) -> Refused {
        Refused { name: "options".into(), path: None, error, may_be_left_out: false }
    }

    fn at(path: &Path, error: Error) -> Refused {
        let name = if path.file_stem().is_some() { stem(path) } else { path.display().to_string() };
        Refused { name, path: path.is_file().then(|| path.into()), error, may_be_left_out: false }
    }
}

/// Each scenario that the arguments name, or why it is refused, in their order.
pub fn load(
    language: &Language,
    arguments: &[PathBuf],
) -> Vec<std::result::Result<Scenario, Refused>> {
    let mut all = Vec::new();
    for found in arguments.iter().flat_map(|argument| find(language, argument)) {
        let patterns = Patterns::default();
        let parse = |source: Source| {
            let parsed = source.parse_with(&patterns);
            let may_be_left_out = source.is_of_set && language.other_card.is_some();
            parsed.map_err(|error| Refused {
                name: source.name,
                path: source.path,
                error,
                may_be_left_out,
            })
        };
        match found {
            Ok(sources) => all.extend(sources.into_iter().map(parse)),
            Err(refused) => all.push(Err(refused)),
        }
    }
    all
}

/// The errors of refused scenarios, if there are any. One that a file's variants share is told once.
pub fn as_one_error(errors: &[Error]) -> Option<Error> {
    let mut texts: Vec<_> = errors.iter().map(Error::to_string).collect();
    texts.dedup_by(|next, first| next.lines().next() == first.lines().next());
    if texts.is_empty() { None } else { Some(Error::Input(texts.join("\nerror: "))) }
}

impl Scenario {
    /// Every scenario that the arguments name. All that are wrong are reported together.
    pub fn load_all(language: &Language, arguments: &[PathBuf]) -> Result<Vec<Scenario>> {
        let (mut scenarios, mut errors) = (Vec::new(), Vec::new());
        for loaded in load(language, arguments) {
            match loaded {
                Ok(scenario) => scenarios.push(scenario),
                Err(refused) => errors.push(refused.error),
            }
        }
        as_one_error(&errors).map_or(Ok(scenarios), Err)
    }
}

impl Source {
    /// The one scenario that `argument` must name.
    pub fn find_one(language: &Language, argument: &Path) -> Result<Source> {
        let mut all = Vec::new();
        for found in find(language, argument) {
            all.extend(found.map_err(|refused| refused.error)?);
        }
        let [source] = <[Source; 1]>::try_from(all).map_err(|all| {
            let (shown, count) = (argument.display(), all.len());
            let mut message = format!("{shown} is {count} scenarios, and one is needed");
            if argument.is_file() {
                message += &format!(": name a variant, as in {}", all[0].shown);
            }
            Error::Input(message)
        })?;
        Ok(source)
    }
}

fn find(language: &Language, argument: &Path) -> Vec<Found> {
    let mut found = Vec::new();
    if argument.is_dir() {
        collect(language, argument, &mut BTreeSet::new(), &mut found);
    } else if argument.exists() {
        found.push(file(language, argument));
    } else if let Some((path, variant)) = argument.to_str().and_then(|text| text.rsplit_once('#'))
        && Path::new(path).is_file()
    {
        found.push(one_variant(language, Path::new(path), variant));
    }
    // A folder of results can have a bundled scenario's name.
    if found.is_empty() {
        found.push(bundled(language, argument).map_err(|error| Refused::at(argument, error)));
    }
    found
}

fn file(language: &Language, path: &Path) -> Found {
    Source::read(language, path).and_then(Source::split).map_err(|error| Refused::at(path, error))
}

fn one_variant(language: &Language, path: &Path, name: &str) -> Found {
    let mut sources = file(language, path)?;
    let names: Vec<_> = sources.iter().filter_map(|source| source.variant.as_ref()).collect();
    let index = choose("variant", name, &names)
        .map_err(|hint| Refused::at(path, Error::Input(format!("{}: {hint}", path.display()))))?;
    Ok(vec![sources.swap_remove(index)])
}

fn bundled(language: &Language, argument: &Path) -> Result<Vec<Source>> {
    let (all, word) = (bundle::scenarios(language)?, argument.to_string_lossy());
    if word.contains('*') && !word.contains(['/', '.']) {
        return matching(all, &word);
    }
    let sets = Set::all(language);
    let names: Vec<_> = all
        .iter()
        .map(|source| &source.name[..])
        .chain(sets.iter().map(|set| set.name()))
        .collect();
    let chosen = names[choose("scenario", &word, &names).map_err(|hint| {
        Error::Input(if argument.is_dir() {
            format!("the folder {word} has no .toml file")
        } else if word.contains(['/', '.']) {
            format!("there is no file {word}")
        } else {
            format!("there is no file {word}, and no such bundled scenario: {hint}")
        })
    })?];
    let set = sets.into_iter().find(|set| set.name() == chosen);
    let picks = |source: &&Source| set.map_or(chosen == source.name, |set| set.has(source));
    Ok(all
        .iter()
        .filter(picks)
        .map(|source| Source { is_of_set: set.is_some(), ..source.clone() })
        .collect())
}

/// In the `pattern`, a `*` stands for any text.
fn matching(mut all: Vec<Source>, pattern: &str) -> Result<Vec<Source>> {
    let parts = Vec::from_iter(normalise(pattern).split('*').map(regex::escape));
    let whole = regex::Regex::new(&format!("^{}$", parts.join(".*")))
        .input(format_args!("use the pattern {pattern}"))?;
    all.retain(|source| whole.is_match(&source.name));
    if all.is_empty() {
        return Err(Error::Input(format!("no bundled scenario's name matches {pattern}")));
    }
    Ok(all.into_iter().map(|source| Source { is_of_set: true, ..source }).collect())
}

/// Follows links. A folder is read once, and not at all if a link only leads back up to it.
fn collect(
    language: &Language,
    folder: &Path,
    seen: &mut BTreeSet<PathBuf>,
    into: &mut Vec<Found>,
) {
    let (real, paths) = match entries(folder).input(format_args!("read {}", folder.display())) {
        Ok(listing) => listing,
        Err(error) => return into.push(Err(Refused::at(folder, error))),
    };
    if !seen.insert(real.clone()) {
        return;
    }
    for path in paths.iter().filter(|path| !stem(path).starts_with('.')) {
        if path.is_dir() {
            if !path.canonicalize().is_ok_and(|target| real.starts_with(target)) {
                collect(language, path, seen, into);
            }
        } else if path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("toml")) {
            into.push(file(language, path));
        } else if path.try_exists().is_ok_and(|exists| !exists) {
            let why =
                format!("{} is a link to nothing, and may have led to scenarios", path.display());
            into.push(Err(Refused::at(path, Error::Input(why))));
        }
    }
}

/// Where the folder really is, and the paths of its entries in order.
fn entries(folder: &Path) -> std::io::Result<(PathBuf, BTreeSet<PathBuf>)> {
    let paths = folder.read_dir()?.map(|entry| Ok(entry?.path()));
    Ok((folder.canonicalize()?, paths.collect::<std::io::Result<_>>()?))
}

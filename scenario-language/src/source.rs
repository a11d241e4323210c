//! The text of one scenario, and where it is from.

use crate::keys::{self, Context};
use crate::patterns::Patterns;
use crate::tree::{self, Item, Problem};
use crate::{Language, Scenario, Source, text, variants};
use error::{Context as _, Error, Result};
use sim::names::normalise;
use std::io::Read;
use std::path::Path;

/// With variants, a file counts once for each.
const MAX_SIZE: usize = 4 << 20;

/// What a scenario is called if `path` is its file.
pub fn stem(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into_owned()
}

impl Source {
    /// A scenario that has no file. Messages call it `shown`, and its paths start at `base`.
    pub fn new(
        language: &Language,
        name: &str,
        shown: &str,
        base: &Path,
        bytes: &[u8],
    ) -> Result<Source> {
        Ok(Source {
            name: name.into(),
            shown: shown.into(),
            path: None,
            is_bundled: false,
            is_of_set: false,
            file: shown.into(),
            base: base.into(),
            text: text::decode(bytes).input(format_args!("read {shown}"))?.into(),
            variant: None,
            language: language.clone(),
        })
    }

    pub(crate) fn read(language: &Language, path: &Path) -> Result<Source> {
        let (shown, mut bytes) = (path.display().to_string(), Vec::new());
        std::fs::File::open(path)
            .and_then(|file| file.take(MAX_SIZE as u64 + 1).read_to_end(&mut bytes))
            .input(format_args!("read {shown}"))?;
        if bytes.len() > MAX_SIZE {
            let message = format!("{shown} is larger than 4 MiB, which no scenario is");
            return Err(Error::Input(message));
        }
        let base = path.parent().unwrap_or(Path::new(""));
        Ok(Source {
            path: Some(path.into()),
            ..Source::new(language, &stem(path), &shown, base, &bytes)?
        })
    }

    /// The scenarios of a file: one for each variant, or else itself.
    pub(crate) fn split(self) -> Result<Vec<Source>> {
        let root = self.tree()?;
        let variants = variants::all(&root).map_err(|problem| self.explain(problem))?;
        if variants.is_empty() {
            return Ok(vec![self]);
        }
        if self.text.len() * variants.len() > MAX_SIZE {
            let message = "counted once for each variant, this file is larger than 4 MiB";
            return Err(self.explain(variants[0].key_problem(message)));
        }
        let source = |variant: &Item| {
            let mut source = self.clone();
            if normalise(&variant.name) != variants::DEFAULT {
                source.name += &format!("-{}", variant.name);
            }
            source.shown += &format!("#{}", variant.name);
            source.variant = Some(variant.name.to_string());
            source
        };
        Ok(variants.iter().map(source).collect())
    }

    /// The scenario that it describes.
    pub fn parse(&self) -> Result<Scenario> {
        self.parse_with(&Patterns::default())
    }

    pub(crate) fn parse_with(&self, patterns: &Patterns) -> Result<Scenario> {
        let mut scenario = Scenario::blank(self.clone());
        let mut root = self.resolved()?;
        if let Some(card) = self.language.other_card {
            card.put_into(&mut root, self.language.models)
                .map_err(|problem| self.explain(problem))?;
        }
        keys::read(
            &root,
            &mut scenario,
            &Context { base: &self.base, patterns, language: &self.language },
        )
        .map_err(|problem| self.explain(problem))?;
        Ok(scenario)
    }

    /// Its text as a file of its own, without other variants.
    pub fn own_text(&self) -> Result<String> {
        match self.variant {
            Some(_) => Ok(variants::spell_out(&self.resolved()?, &self.text)),
            None => Ok(self.text.to_string()),
        }
    }

    pub(crate) fn resolved(&self) -> Result<Item> {
        let root = self.tree()?;
        keys::check_names(&root, &self.language)
            .and_then(|()| {
                variants::resolve(
                    root,
                    self.variant.as_deref(),
                    &keys::of_a_variant(&self.language),
                )
            })
            .map_err(|problem| self.explain(problem))
    }

    pub(crate) fn tree(&self) -> Result<Item> {
        tree::parse(&self.text)
            .map_err(|error| self.explain(text::syntax_problem(&self.text, &error)))
    }

    pub(crate) fn explain(&self, problem: Problem) -> Error {
        let label = self.variant.as_ref().map(|variant| format!("in the variant `{variant}`"));
        Error::Input(text::explain(&self.file, &self.text, &problem, label))
    }
}

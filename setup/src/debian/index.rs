//! A suite's list of packages.

use super::Package;
use deb822_fast::Paragraph;
use debversion::Version;
use memchr::memmem;
use std::collections::HashMap;
use std::ops::Range;

/// A name, perhaps with a condition on its version, as in `libc6 (>= 2.38)`.
#[derive(Clone, Debug)]
pub struct Relation {
    pub name: String,
    condition: Option<(String, Version)>,
}

impl Relation {
    pub fn parse(text: &str) -> Relation {
        let (name, condition) = text.split_once('(').unwrap_or((text, ""));
        let condition = condition.trim().trim_end_matches(')');
        let version = condition.trim_start_matches(['<', '=', '>']);
        let operator = &condition[..condition.len() - version.len()];
        Relation {
            // An architecture may follow a colon.
            name: name.split(':').next().unwrap_or(name).trim().into(),
            condition: version.trim().parse().ok().map(|version| (operator.into(), version)),
        }
    }

    fn allows(&self, version: Option<&Version>) -> bool {
        let Some((operator, bound)) = &self.condition else { return true };
        version.is_some_and(|version| match version.cmp(bound) {
            std::cmp::Ordering::Less => operator.starts_with('<'),
            std::cmp::Ordering::Equal => operator.ends_with('='),
            std::cmp::Ordering::Greater => operator.starts_with('>'),
        })
    }
}

/// A package with its relations.
pub struct Stanza {
    pub package: Package,
    version: Version,
    /// It needs one of each of these.
    pub needs: Vec<Vec<Relation>>,
    provides: Vec<Relation>,
}

impl Stanza {
    fn parse(text: &str) -> Option<Stanza> {
        let fields: Paragraph = text.parse().ok()?;
        let list = |name| fields.get(name).into_iter().flat_map(|list| list.split(','));
        let package = Package {
            name: fields.get("Package")?.into(),
            version: fields.get("Version")?.into(),
            path: fields.get("Filename")?.into(),
            size: fields.get("Size")?.parse().ok()?,
            sha256: fields.get("SHA256")?.into(),
        };
        let needs = list("Pre-Depends").chain(list("Depends"));
        Some(Stanza {
            version: package.version.parse().ok()?,
            needs: needs.map(|any| any.split('|').map(Relation::parse).collect()).collect(),
            provides: list("Provides").map(Relation::parse).collect(),
            package: Some(package).filter(Package::is_well_formed)?,
        })
    }

    /// Whether it is what `relation` asks for, or provides that.
    pub fn meets(&self, relation: &Relation) -> bool {
        let provides = |own: &Relation| {
            own.name == relation.name
                && relation.allows(own.condition.as_ref().map(|(_, version)| version))
        };
        self.package.name == relation.name && relation.allows(Some(&self.version))
            || self.provides.iter().any(provides)
    }
}

/// A suite has some 70,000 stanzas, so each is parsed only when it is asked for.
pub struct Index {
    text: String,
    by_name: HashMap<String, Vec<Range<usize>>>,
    /// Each `Provides` line, with its stanza.
    providers: Vec<(String, Range<usize>)>,
}

impl Index {
    pub fn new(text: String) -> Index {
        let (mut by_name, mut providers) = (HashMap::<_, Vec<_>>::new(), Vec::new());
        let [name, provides] = ["Package: ", "\nProvides: "].map(memmem::Finder::new);
        let mut start = 0;
        for end in memmem::find_iter(text.as_bytes(), "\n\n").map(|end| end + 1).chain([text.len()])
        {
            let stanza = text.get(start..end).unwrap_or_default();
            let value = |field: &memmem::Finder| {
                let rest = &stanza[field.find(stanza.as_bytes())? + field.needle().len()..];
                rest.lines().next().map(String::from)
            };
            by_name.entry(value(&name).unwrap_or_default()).or_default().push(start..end);
            providers.extend(value(&provides).map(|line| (line, start..end)));
            start = end + 1;
        }
        Index { text, by_name, providers }
    }

    fn stanza(&self, range: &Range<usize>) -> Option<Stanza> {
        Stanza::parse(self.text.get(range.clone())?)
    }

    /// The newest package of that name which meets `relation`.
    pub fn named(&self, relation: &Relation) -> Option<Stanza> {
        let all = self.by_name.get(&relation.name)?.iter().filter_map(|range| self.stanza(range));
        all.filter(|stanza| stanza.meets(relation)).max_by(|a, b| a.version.cmp(&b.version))
    }

    /// In a list of source packages: the authors' archive of the one whose packages have this version, but for Debian's revision.
    pub fn upstream_source(&self, name: &str, version: &str) -> Option<Package> {
        let version = version.rsplit_once('-').map_or(version, |(upstream, _)| upstream);
        let start = format!("{name}_{version}.orig.tar.");
        self.by_name.get(name)?.iter().find_map(|range| {
            let fields: Paragraph = self.text.get(range.clone())?.parse().ok()?;
            let mut files = fields
                .get("Checksums-Sha256")?
                .lines()
                .map(|line| Vec::from_iter(line.split_whitespace()));
            let file = files.find(|file| {
                file.len() == 3 && file[2].starts_with(&start) && !file[2].ends_with(".asc")
            })?;
            let path = format!("{}/{}", fields.get("Directory")?, file[2]);
            let package = Package {
                name: name.into(),
                version: version.into(),
                path,
                size: file[1].parse().ok()?,
                sha256: file[0].into(),
            };
            Some(package).filter(Package::is_well_formed)
        })
    }

    /// Of the packages that provide `relation`, the one that needs least.
    pub fn provider(&self, relation: &Relation) -> Option<Stanza> {
        let likely = self.providers.iter().filter(|(line, _)| line.contains(&relation.name));
        let all = likely.filter_map(|(_, range)| self.stanza(range));
        all.filter(|stanza| stanza.meets(relation)).min_by_key(|stanza| stanza.needs.len())
    }
}

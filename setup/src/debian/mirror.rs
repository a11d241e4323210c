//! Which of the host's sources may be Debian's mirror. Its signature decides: other publishers use Debian's names too.

use super::host::HostTools;
use crate::process::text;
use error::{Error, Result};
use std::fmt::{self, Display};
use std::fs;
use std::process::Command;

const SUITES: [&str; 11] = [
    "buster",
    "bullseye",
    "bookworm",
    "trixie",
    "forky",
    "duke",
    "sid",
    "oldstable",
    "stable",
    "testing",
    "unstable",
];
/// Files of other packages that name Debian's own mirror, each with the start of that line.
const DEFAULTS: [(&str, &str); 2] = [
    ("usr/share/python-apt/templates/Debian.info", "BaseURI:"),
    ("usr/sbin/debootstrap", "DEF_MIRROR="),
];

/// A mirror's URL. It is displayed without its user and password.
#[derive(Clone, PartialEq, Eq)]
pub struct Mirror(String);

impl Mirror {
    pub fn new(url: &str) -> Result<Mirror> {
        let mirror = Mirror(url.trim_end_matches('/').into());
        if url.contains(|c: char| c.is_whitespace() || c == '#') {
            let shown = mirror.to_string();
            return Err(Error::Input(format!(
                "the mirror `{}` is not a URL",
                shown.escape_debug()
            )));
        }
        Ok(mirror)
    }

    pub fn url_with_password(&self) -> &str {
        &self.0
    }
}

impl Display for Mirror {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if let Some((scheme, rest)) = self.0.split_once("://")
            && let Some(at) = rest.split('/').next().unwrap_or(rest).rfind('@')
        {
            return write!(f, "{scheme}://{}", &rest[at + 1..]);
        }
        f.write_str(&self.0)
    }
}

/// Why a source may be Debian's, the best reason first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Evidence {
    /// The lists that the host has fetched from it say so.
    Origin,
    /// It has one of Debian's suites, at a place that is named as mirrors are.
    SuiteAndPlace,
    Suite,
}

/// The mirrors to try, in order: the host's own, and then Debian's.
pub fn candidates(host: &HostTools) -> Vec<Mirror> {
    let mut mirrors = Vec::new();
    for url in sources().into_iter().chain(debians_own(host)) {
        if let Ok(mirror) = Mirror::new(&url)
            && !mirrors.contains(&mirror)
        {
            mirrors.push(mirror);
        }
    }
    mirrors
}

/// The URLs of the host's sources that may be Debian's, the likeliest first.
fn sources() -> Vec<String> {
    // With release information apt would first read all its lists, which takes seconds.
    let mut targets = Command::new("apt-get");
    targets.args(["indextargets", "--no-release-info", "Identifier: Packages", "Component: main"]);
    targets.args(["--format", "$(RELEASE)\t$(FILENAME)\t$(REPO_URI)"]);
    let targets = text(&mut targets).unwrap_or_else(|error| {
        log::warn!("cannot list the host's sources: {error}");
        String::new()
    });
    let mut found = Vec::new();
    for line in targets.lines() {
        if let [suite, list, url] = line.split('\t').collect::<Vec<_>>()[..]
            && let Some(evidence) = evidence(suite, list, url)
        {
            found.push((evidence, url.to_owned()));
        }
    }
    found.sort_by(|a, b| a.0.cmp(&b.0));
    found.into_iter().map(|(_, url)| url).collect()
}

/// `list` is where the host keeps the source's list of packages.
fn evidence(suite: &str, list: &str, url: &str) -> Option<Evidence> {
    // Debian's security updates have its origin too, and an archive of their own.
    if suite.ends_with("-security") || suite.ends_with("/updates") {
        return None;
    }
    if let Some(release) = release_file(list) {
        let is_debians = release.lines().any(|line| line == "Origin: Debian");
        return is_debians.then_some(Evidence::Origin);
    }
    if !SUITES.contains(&suite) {
        None
    } else if url.starts_with("mirror") || url.trim_end_matches('/').ends_with("/debian") {
        Some(Evidence::SuiteAndPlace)
    } else {
        Some(Evidence::Suite)
    }
}

/// The release file that the host has fetched along with `list`.
fn release_file(list: &str) -> Option<String> {
    let (suite, _) = list.rsplit_once("_main_binary-")?;
    let read = |name| fs::read_to_string(format!("{suite}_{name}")).ok();
    read("InRelease").or_else(|| read("Release"))
}

fn debians_own(host: &HostTools) -> Option<String> {
    DEFAULTS.into_iter().find_map(|(path, start)| {
        let text = fs::read_to_string(host.root.join(path)).ok()?;
        let value = text.lines().find_map(|line| line.strip_prefix(start))?;
        Some(value.trim().trim_matches('"').to_owned())
    })
}

//! What the files of the host's apt say of mirrors, if it has an apt. No program of apt's is run.

use deb822_fast::Deb822;
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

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

pub struct HostApt {
    /// apt's `Dir`, below which it finds the host's files.
    root: PathBuf,
    /// By their whole names, in lower case. A proxy's password may be among them.
    settings: BTreeMap<String, String>,
}

/// Why a source may be Debian's, the best reason first. Its signature decides: other publishers use Debian's names too.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Evidence {
    /// The lists that the host has fetched from it say so.
    Origin,
    /// It has one of Debian's suites, at a place that is named as mirrors are.
    SuiteAndPlace,
    Suite,
}

/// A line of the host's sources that has `main`.
struct AptSource {
    url: String,
    suite: String,
}

/// The assignments of an `apt.conf`, whose names may be nested in braces.
fn read_settings(text: &str, settings: &mut BTreeMap<String, String>) {
    let token = regex::Regex::new(r#"(?s)//[^\n]*|#[^\n]*|/\*.*?\*/|"[^"]*"|[{};]|[^\s{};"]+"#)
        .expect("it is valid");
    let (mut scopes, mut name) = (Vec::new(), None);
    for token in token.find_iter(text).map(|found| found.as_str()) {
        match token.as_bytes()[0] {
            b'/' | b'#' => {}
            b'{' => scopes.push(name.take().unwrap_or_default()),
            b'}' => _ = scopes.pop(),
            b';' => name = None,
            _ => match name.take() {
                None => name = Some(token),
                Some(name) => {
                    let whole = [&scopes[..], &[name]].concat().join("::").to_lowercase();
                    settings.insert(whole, token.trim_matches('"').into());
                }
            },
        }
    }
}

fn one_line_source(line: &str) -> Option<AptSource> {
    let rest =
        line.split('#').next()?.trim().strip_prefix("deb")?.strip_prefix([' ', '\t'])?.trim();
    let rest = if rest.starts_with('[') { rest.split_once(']')?.1 } else { rest };
    let mut words = rest.split_whitespace();
    let source = AptSource { url: words.next()?.into(), suite: words.next()?.into() };
    words.any(|component| component == "main").then_some(source)
}

fn deb822_sources(text: &str) -> Vec<AptSource> {
    let mut sources = Vec::new();
    for stanza in text.parse::<Deb822>().into_iter().flatten() {
        let words = |name| stanza.get(name).unwrap_or_default().split_whitespace();
        let has = |name, wanted| words(name).any(|word| word == wanted);
        if has("Types", "deb") && has("Components", "main") && !has("Enabled", "no") {
            for url in words("URIs") {
                sources.extend(
                    words("Suites").map(|suite| AptSource { url: url.into(), suite: suite.into() }),
                );
            }
        }
    }
    sources
}

impl HostApt {
    pub fn read() -> HostApt {
        let mut settings = BTreeMap::new();
        let named = std::env::var_os("APT_CONFIG").and_then(|path| fs::read_to_string(path).ok());
        read_settings(&named.unwrap_or_default(), &mut settings);
        let mut host =
            HostApt { root: settings.get("dir").map_or("/", String::as_str).into(), settings };
        for text in host.texts("apt.conf", |name| !name.contains('.') || name.ends_with(".conf")) {
            read_settings(&text, &mut host.settings);
        }
        host
    }

    /// Those of the files in `/etc/apt/NAME.d` that count, and then `/etc/apt/NAME`.
    fn texts(&self, name: &str, counts: impl Fn(&str) -> bool) -> Vec<String> {
        let folder = self.root.join(format!("etc/apt/{name}.d"));
        let parts =
            crate::tree::walk(&folder).into_iter().filter(|part| counts(&part.to_string_lossy()));
        let files =
            parts.map(|part| folder.join(part)).chain([self.root.join("etc/apt").join(name)]);
        files.filter_map(|file| fs::read_to_string(file).ok()).collect()
    }

    /// The keys of Debian's that the host has. They may be newer than ours.
    pub fn keyring(&self) -> Vec<u8> {
        fs::read(self.root.join("usr/share/keyrings/debian-archive-keyring.gpg"))
            .unwrap_or_default()
    }

    pub fn takes_expired_lists(&self) -> bool {
        self.settings
            .get("acquire::check-valid-until")
            .is_some_and(|value| ["false", "no", "0"].contains(&&value[..]))
    }

    /// The proxy for a server, or `DIRECT`.
    pub fn proxy(&self, scheme: &str, server: &str) -> Option<&str> {
        let names = [scheme, "http"].map(|scheme| {
            [format!("acquire::{scheme}::proxy::{server}"), format!("acquire::{scheme}::proxy")]
        });
        names.as_flattened().iter().find_map(|name| self.settings.get(name)).map(String::as_str)
    }

    /// The `USER:PASSWORD` that `auth.conf` has for `url`. As in apt, only an entry that says `http` is sent in the clear.
    pub fn login(&self, url: &str) -> Option<String> {
        let text = self.texts("auth.conf", |name| name.ends_with(".conf")).join("\n");
        let words: Vec<_> = text
            .lines()
            .filter(|line| !line.starts_with('#'))
            .flat_map(str::split_whitespace)
            .collect();
        words.split(|word| *word == "machine").find_map(|entry| {
            let place = entry.first()?.trim_end_matches('/');
            let rest = url
                .strip_prefix(place)
                .or_else(|| url.strip_prefix("https://")?.strip_prefix(place))?;
            let value =
                |key| entry[1..].chunks_exact(2).find(|pair| pair[0] == key).map(|pair| pair[1]);
            (rest.is_empty() || rest.starts_with(['/', ':'])).then_some(format!(
                "{}:{}",
                value("login")?,
                value("password")?
            ))
        })
    }

    /// The URLs of its sources that may be Debian's, the likeliest first.
    pub fn mirrors(&self) -> Vec<String> {
        let mut sources = Vec::new();
        for text in
            self.texts("sources.list", |name| name.ends_with(".list") || name.ends_with(".sources"))
        {
            sources.extend(text.lines().filter_map(one_line_source).chain(deb822_sources(&text)));
        }
        let mut found: Vec<_> = sources
            .iter()
            .filter_map(|source| Some((self.evidence(source)?, &source.url)))
            .collect();
        found.sort_by(|a, b| a.0.cmp(&b.0));
        let each = |(_, url): (_, &String)| match url.strip_prefix("mirror+file:") {
            Some(list) => listed_mirrors(Path::new(list)),
            None => vec![url.clone()],
        };
        found.into_iter().flat_map(each).collect()
    }

    fn evidence(&self, AptSource { url, suite }: &AptSource) -> Option<Evidence> {
        // Debian's security updates have its origin too, and an archive of their own.
        if suite.ends_with("-security") || suite.ends_with("/updates") {
            return None;
        }
        let place = url.rsplit('@').next()?.rsplit("://").next()?.trim_end_matches('/');
        let start = format!("var/lib/apt/lists/{}_dists_{suite}", place.replace('/', "_"));
        let read = |name| fs::read_to_string(self.root.join(format!("{start}_{name}"))).ok();
        if let Some(release) = read("InRelease").or_else(|| read("Release")) {
            return release
                .lines()
                .any(|line| line == "Origin: Debian")
                .then_some(Evidence::Origin);
        }
        if !SUITES.contains(&&suite[..]) {
            None
        } else if url.starts_with("mirror") || place.ends_with("/debian") {
            Some(Evidence::SuiteAndPlace)
        } else {
            Some(Evidence::Suite)
        }
    }
}

fn listed_mirrors(list: &Path) -> Vec<String> {
    let text = fs::read_to_string(list).unwrap_or_default();
    let urls = text.lines().filter_map(|line| line.split_whitespace().next());
    urls.filter(|url| !url.starts_with('#')).map(String::from).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_may_be_nested_and_have_comments() {
        let mut settings = BTreeMap::new();
        let text = "// Acquire::http::Proxy \"old\";\nAcquire { /* a */ http { Proxy \"http://p/\"; Proxy::near DIRECT; }; };\n\
                    List { \"a\"; \"b\"; }; Acquire::Check-Valid-Until \"false\"; # c";
        read_settings(text, &mut settings);
        let host = HostApt { root: PathBuf::new(), settings };
        assert_eq!(
            [host.proxy("https", "far"), host.proxy("http", "near")],
            [Some("http://p/"), Some("DIRECT")]
        );
        assert!(host.takes_expired_lists() && host.settings.len() == 3);
    }

    #[test]
    fn a_password_goes_only_to_its_own_server_and_not_in_the_clear() {
        let root = tempfile::TempDir::new().unwrap();
        crate::tree::write(
            &root.path().join("etc/apt/auth.conf"),
            "machine a.test\nlogin me password sesame",
        )
        .unwrap();
        let host = HostApt { root: root.path().into(), settings: BTreeMap::new() };
        assert_eq!(host.login("https://a.test/debian").as_deref(), Some("me:sesame"));
        assert_eq!(
            [host.login("http://a.test/debian"), host.login("https://a.test.test/debian")],
            [None, None]
        );
    }
}

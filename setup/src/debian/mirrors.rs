//! Gets lists and packages from the first mirror that has them. Nothing is used before its signature or hash is checked.

use super::host::HostApt;
use super::index::Index;
use super::mirror::Mirror;
use super::{Package, release};
use crate::cache::Cache;
use crate::progress::{self, Activity};
use crate::{SetupOptions, archives, digest, tree};
use error::{Context, Error, Result};
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Mutex;
use std::time::SystemTime;

const MAX_RELEASE_FILE: u64 = 4 << 20;
/// For each file and mirror.
const ATTEMPTS: usize = 3;

pub struct Mirrors {
    /// In the order in which they are tried.
    all: Mutex<Vec<Mirror>>,
    keyring: Vec<u8>,
    takes_expired_lists: bool,
}

fn with_retries<T>(mut attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    for _ in 1..ATTEMPTS {
        match attempt() {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                log::debug!("trying again: {error}")
            }
            result => return result,
        }
    }
    attempt()
}

fn download(
    mirror: &Mirror,
    path: &str,
    (size, sha256): (u64, &str),
    to: &Path,
    step: &Activity,
) -> io::Result<()> {
    with_retries(|| {
        io::copy(&mut step.counting(mirror.open(path, size)?), &mut File::create(to)?)?;
        if digest::of_files([to]).map_err(io::Error::other)?.eq_ignore_ascii_case(sha256) {
            return Ok(());
        }
        Err(io::Error::other("it was cut short, or has the wrong hash"))
    })
}

impl Mirrors {
    /// Those that the user has named, or else the host's.
    pub fn new(options: &SetupOptions) -> Result<Mirrors> {
        let host = HostApt::read();
        let mut all = options
            .mirrors
            .iter()
            .map(|url| Mirror::new(url, &host))
            .collect::<Result<Vec<_>>>()?;
        if all.is_empty() {
            for mirror in host.mirrors().iter().flat_map(|url| Mirror::new(url, &host)) {
                if all.iter().all(|other| other.to_string() != mirror.to_string()) {
                    all.push(mirror);
                }
            }
        }
        if all.is_empty() {
            return Err(Error::Machine(
                "set-up needs a Debian mirror, and this host names none: give one with --mirror URL or RNICSIM_MIRROR".into(),
            ));
        }
        let takes_expired_lists = options.allow_expired || host.takes_expired_lists();
        Ok(Mirrors { all: Mutex::new(all), keyring: host.keyring(), takes_expired_lists })
    }

    /// What `get` makes of the first mirror with which it succeeds. That one is tried first from then on.
    fn first<T>(&self, what: &str, get: impl Fn(&Mirror) -> Result<T>) -> Result<T> {
        let all = self.all.lock().expect("set-up does not panic").clone();
        let mut failures = String::new();
        for (tried, mirror) in all.iter().enumerate() {
            match get(mirror) {
                Ok(got) => {
                    for failed in &all[..tried] {
                        progress::note(format_args!(
                            "{failed} did not give {what}, so it comes from {mirror}"
                        ));
                    }
                    let is_other = |other: &Mirror| other.to_string() != mirror.to_string();
                    self.all.lock().expect("set-up does not panic").sort_by_key(is_other);
                    return Ok(got);
                }
                Err(error) => {
                    failures += &format!("cannot get {what} from the mirror {mirror}: {error}\n")
                }
            }
        }
        Err(Error::Machine(
            failures + "Another mirror can be named with --mirror URL or RNICSIM_MIRROR",
        ))
    }

    /// The present `list` of `suite`. The cache keeps the last one.
    pub fn index(&self, suite: &str, list: &str, cache: &Cache) -> Result<Index> {
        let part = if list == release::SOURCES {
            format!("lists-{suite}-sources")
        } else {
            format!("lists-{suite}")
        };
        self.first(&format!("Debian {suite}"), |mirror| {
            let failed = |error: io::Error| Error::Machine(error.to_string());
            let mut file = Vec::new();
            with_retries(|| {
                file.clear();
                mirror
                    .open(&format!("dists/{suite}/InRelease"), MAX_RELEASE_FILE)?
                    .read_to_end(&mut file)
            })
            .map_err(failed)?;
            let now = (!self.takes_expired_lists).then(SystemTime::now);
            let list =
                release::read(&file, (suite, list), &self.keyring, now).map_err(Error::Machine)?;
            let name = format!("{part}_{}", digest::short([&list.sha256]));
            let entry = cache.ensure_slow(
                &name,
                &format!("fetching the list of Debian {suite}"),
                |entry, step| {
                    let (path, packed) =
                        (format!("dists/{suite}/{}", list.path), entry.join("packed"));
                    step.expect_download(list.size);
                    download(mirror, &path, (list.size, &list.sha256), &packed, step)
                        .map_err(failed)?;
                    tree::write(&entry.join("list"), archives::read(&packed)?)?;
                    std::fs::remove_file(packed).machine("remove the packed list")?;
                    cache.remove_other_versions(&name)
                },
            )?;
            tree::read_text(&entry.join("list")).map(Index::new)
        })
    }

    pub fn package(&self, package: &Package, to: &Path, step: &Activity) -> Result<()> {
        self.first(&format!("{} {}", package.name, package.version), |mirror| {
            download(mirror, &package.path, (package.size, &package.sha256), to, step)
                .map_err(|error| Error::Machine(error.to_string()))
        })
    }
}

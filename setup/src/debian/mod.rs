//! Chooses and fetches Debian's packages, with no tool of Debian's.
//!
//! Each part of a set-up, such as QEMU or a kernel, is a [`Choice`] of packages. It is made once from the signed lists
//! and kept in the cache, or it comes from a lock file. What is made of it is cached under its hashes.

mod host;
mod index;
pub mod lock;
mod mirror;
mod mirrors;
mod package;
mod release;
mod resolve;

pub use package::Package;
pub use resolve::Lists;

use crate::cache::{CHOICE, Cache};
use crate::progress::Activity;
use crate::{SetupOptions, archives, digest, tree};
use error::{Context, Error, Result};
use index::Index;
use lock::Parts;
use mirrors::Mirrors;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

/// The release that guests are made of.
pub const RELEASE: &str = "trixie";
/// The suite with a QEMU that is new enough.
pub const BACKPORTS: &str = "trixie-backports";
/// Packages that Debian's current release has dropped are taken from this one.
pub const PREVIOUS: &str = "bookworm";

/// Downloads at once.
const CONNECTIONS: usize = 4;
/// In the entry of a choice.
const CHOSEN: &str = "packages.toml";

/// The packages of one part of a set-up.
pub struct Choice {
    name: String,
    pub packages: Vec<Package>,
}

impl Choice {
    /// A short name that changes with any of its packages.
    pub fn digest(&self) -> String {
        digest::short(self.packages.iter().map(|package| &package.sha256))
    }
}

type SharedIndex = Arc<OnceLock<Result<Arc<Index>>>>;

pub struct Debian {
    cache: Cache,
    options: SetupOptions,
    locked: Option<Parts>,
    mirrors: OnceLock<Result<Mirrors>>,
    /// Each suite whose list this process has asked for.
    indexes: Mutex<BTreeMap<String, SharedIndex>>,
    /// Each choice that this process has used.
    used: Mutex<Parts>,
}

fn guard<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("set-up does not panic")
}

/// The suites that have the packages of `suite` and all that they depend on.
pub fn with_base(suite: &str) -> Vec<&str> {
    if suite == BACKPORTS { vec![BACKPORTS, RELEASE] } else { vec![suite] }
}

impl Debian {
    pub fn new(cache: Cache, options: SetupOptions) -> Result<Debian> {
        let locked = options.locked.as_deref().map(lock::read).transpose()?;
        Ok(Debian {
            cache,
            options,
            locked,
            mirrors: OnceLock::new(),
            indexes: Mutex::default(),
            used: Mutex::default(),
        })
    }

    fn mirrors(&self) -> Result<&Mirrors> {
        self.mirrors.get_or_init(|| Mirrors::new(&self.options)).as_ref().map_err(Clone::clone)
    }

    fn lists(&self, suites: &[&str]) -> Result<Lists> {
        let list = |&suite: &&str| {
            let index = guard(&self.indexes).entry(suite.into()).or_default().clone();
            let index = index.get_or_init(|| {
                self.mirrors()?.index(suite, release::PACKAGES, &self.cache).map(Arc::new)
            });
            Ok((suite.into(), index.clone()?))
        };
        suites.iter().map(list).collect::<Result<_>>().map(Lists)
    }

    /// The archive of its authors' from which the guests' release has built `package`.
    pub fn upstream_source(&self, name: &str, package: &Package) -> Result<Package> {
        let sources = self.mirrors()?.index(RELEASE, release::SOURCES, &self.cache)?;
        sources.upstream_source(name, &package.version).ok_or_else(|| {
            Error::Machine(format!(
                "Debian {RELEASE} no longer has the source of {} {}. `rnicsim cache clear` fetches its present packages",
                package.name, package.version
            ))
        })
    }

    /// The packages of the part `name`. Unless a lock file or the cache has them, `pick` takes them from the lists of `suites`.
    pub fn choose(
        &self,
        name: &str,
        suites: &[&str],
        pick: impl FnOnce(&Lists) -> Result<Vec<Package>>,
    ) -> Result<Choice> {
        // No lock is held while a choice is made, as that may wait for the network.
        let known = guard(&self.used).get(name).cloned();
        let packages = match (known, &self.locked) {
            (Some(packages), _) => packages,
            (None, Some(parts)) => parts.get(name).cloned().ok_or_else(|| {
                Error::Input(format!(
                    "the lock file has no `{name}`. Write it again with `rnicsim setup --lock FILE`, and name these \
                     scenarios and their kernel"
                ))
            })?,
            (None, None) => {
                let keep = |entry: &Path| lock::write(&entry.join(CHOSEN), [(name.into(), pick(&self.lists(suites)?)?)].into());
                let entry = self.cache.ensure(&format!("{name}{CHOICE}"), keep)?;
                lock::read(&entry.join(CHOSEN))?.into_values().flatten().collect()
            }
        };
        guard(&self.used).insert(name.into(), packages.clone());
        Ok(Choice { name: name.into(), packages })
    }

    /// All that this process has chosen so far.
    pub fn used(&self) -> Parts {
        guard(&self.used).clone()
    }

    /// The cache's entry that `make` fills from the packages of `choice`.
    pub fn entry(
        &self,
        choice: &Choice,
        what: &str,
        make: impl FnOnce(&Path, &Activity) -> Result<()>,
    ) -> Result<PathBuf> {
        let made =
            self.cache.ensure_slow(&format!("{}_{}", choice.name, choice.digest()), what, make);
        // The packages may have left the mirror since they were chosen.
        if made.is_err() && self.locked.is_none() {
            let _ = self.cache.remove(&format!("{}{CHOICE}", choice.name));
        }
        made
    }

    /// Downloads `packages` side by side, and lends each one's file to `take`. `scratch` is a folder to work in.
    pub fn download(
        &self,
        packages: &[Package],
        scratch: &Path,
        step: &Activity,
        take: impl Fn(&Package, &Path) -> Result<()> + Sync,
    ) -> Result<()> {
        let mut waiting: Vec<_> = packages.iter().collect();
        waiting.sort_by_key(|package| package.size);
        step.expect_download(packages.iter().map(|package| package.size).sum());
        let waiting = Mutex::new(waiting);
        let fetch = |package: &Package| {
            let file = scratch.join(format!("{}.deb", package.sha256));
            self.mirrors()?.package(package, &file, step)?;
            take(package, &file)?;
            std::fs::remove_file(file).machine("remove a package that is unpacked")
        };
        let work = || {
            let next = || guard(&waiting).pop();
            std::iter::from_fn(next).try_for_each(fetch).inspect_err(|_| guard(&waiting).clear())
        };
        std::thread::scope(|scope| {
            let threads: Vec<_> = (0..CONNECTIONS).map(|_| scope.spawn(work)).collect();
            threads.into_iter().try_for_each(|thread| thread.join().expect("set-up does not panic"))
        })
    }

    /// Downloads `packages`, and unpacks them into `root`.
    pub fn unpack(&self, packages: &[Package], root: &Path, step: &Activity) -> Result<()> {
        tree::create(root)?;
        self.download(packages, root, step, |_, file| archives::unpack_deb(file, root))
    }
}

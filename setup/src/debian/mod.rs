//! Fetches Debian's packages with an apt of our own, which needs no root and leaves the host's alone.

mod apt;
mod host;
mod mirror;

pub use apt::{Apt, Package};

use crate::cache::Cache;
use crate::progress;
use error::{Error, Result};
use host::HostTools;
use mirror::Mirror;
use std::collections::BTreeMap;
use std::sync::Mutex;

/// The release that guests are made of.
pub const RELEASE: &str = "trixie";
/// The suite with a QEMU that is new enough.
pub const BACKPORTS: &str = "trixie-backports";
/// Packages that Debian's current release has dropped are taken from this one.
pub const PREVIOUS: &str = "bookworm";

/// How gpgv and sqv say that the keyring cannot vouch for a signature.
const KEY_COMPLAINTS: [&str; 3] = ["NO_PUBKEY", "EXPKEYSIG", "Missing key"];

pub struct Debian {
    cache: Cache,
    /// The mirror that the user has named. Then no other is tried.
    named: Option<String>,
    /// Each suite whose lists this process has asked for, with the mirror that gave them.
    served: Mutex<BTreeMap<String, Result<Mirror>>>,
}

impl Debian {
    pub fn new(cache: Cache, named: Option<String>) -> Debian {
        Debian { cache, named, served: Mutex::default() }
    }

    /// An apt with fresh lists. Where suites have different versions of a package, the newest wins, unless it is a backport.
    pub fn apt(&self, suites: &[&str]) -> Result<Apt> {
        let mut served = self.served.lock().expect("set-up does not panic");
        let host = HostTools::prepare()?;
        let mut sources = Vec::new();
        for &suite in suites {
            let mirror = served.entry(suite.into()).or_insert_with(|| self.update(&host, suite));
            sources.push((suite, mirror.clone()?));
        }
        Apt::new(&self.cache.path(&home()), &host, &sources)
    }

    /// Gets a suite's lists from the first mirror that has them with Debian's signature.
    fn update(&self, host: &HostTools, suite: &str) -> Result<Mirror> {
        let candidates = match &self.named {
            Some(url) => vec![Mirror::new(url)?],
            None => mirror::candidates(host),
        };
        let _lock = self.cache.lock(&home())?;
        let mut failures = Vec::new();
        for mirror in candidates {
            let apt = Apt::new(&self.cache.path(&home()), host, &[(suite, mirror.clone())])?;
            match apt.update() {
                Ok(()) => {
                    for (failed, _) in &failures {
                        progress::note(format_args!(
                            "{failed} did not give Debian {suite}, so it comes from {mirror}"
                        ));
                    }
                    return Ok(mirror);
                }
                Err(error) => failures.push((mirror, error)),
            }
        }
        Err(Error::Machine(explain(host, suite, &failures)))
    }
}

/// The cache's entry for apt's lists, which all suites share.
fn home() -> String {
    format!("apt-{RELEASE}-lists")
}

/// Why no mirror gave `suite`, and what the user can do.
fn explain(host: &HostTools, suite: &str, failures: &[(Mirror, Error)]) -> String {
    if failures.is_empty() {
        return "this host's apt knows no Debian mirror: name one with --mirror URL or RNICSIM_MIRROR, or \
                install python-apt-common, which knows Debian's own"
            .into();
    }
    let mut text = String::new();
    for (mirror, error) in failures {
        let said = error.to_string();
        text +=
            &format!("cannot get the lists of Debian {suite} from the mirror {mirror}: {said}\n");
        if KEY_COMPLAINTS.iter().any(|complaint| said.contains(complaint)) {
            text += &format!(
                "{} has no valid key for them. If that mirror is Debian's, upgrade the package debian-archive-keyring. \
                 Where the host has no newer one, install it with `dpkg -i` from pool/main/d/debian-archive-keyring/ on \
                 a Debian mirror that you trust.\n",
                host.keyring().display()
            );
        }
    }
    text + "Another mirror can be named with --mirror URL or RNICSIM_MIRROR"
}

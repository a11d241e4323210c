//! One version of a package, as a signed list or a lock file describes it.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Package {
    pub name: String,
    pub version: String,
    /// Of its file, on any mirror.
    pub path: String,
    pub size: u64,
    pub sha256: String,
}

impl Package {
    /// Whether its path stays on the mirror, and its hash can name a file.
    pub fn is_well_formed(&self) -> bool {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "+-._~".contains(c);
        let is_name =
            |part: &str| !part.starts_with('.') && !part.is_empty() && part.chars().all(is_plain);
        self.path.split('/').all(is_name)
            && hex::decode(&self.sha256).is_ok_and(|hash| hash.len() == 32)
    }
}

//! Finds packages, and all that they depend on. They are only unpacked, so no two conflict.

use super::Package;
use super::index::{Index, Relation, Stanza};
use error::{Error, Result};
use std::collections::VecDeque;
use std::sync::Arc;

/// What only packages' install scripts need.
const NOT_NEEDED: &[&str] = &[
    "adduser",
    "debconf",
    "init-system-helpers",
    "initramfs-tools",
    "kmod",
    "linux-base",
    "lsb-base",
    "passwd",
    "pci.ids",
    "systemd-sysusers",
    "sysvinit-utils",
    "ucf",
    "udev",
    "libcap2-bin",
    "ipxe-qemu",
];

/// The lists of some suites, each with its name. A package comes from the first that has it.
pub struct Lists(pub(super) Vec<(String, Arc<Index>)>);

impl Lists {
    fn lacks(&self, what: &str) -> Error {
        let suites: Vec<_> = self.0.iter().map(|(suite, _)| &suite[..]).collect();
        Error::Machine(format!(
            "cannot find {what} in Debian {}; the name is wrong, or the package has left the mirror",
            suites.join(" or ")
        ))
    }

    /// A provider comes before an older suite's package: that is how Debian renames a library.
    fn best(&self, relation: &Relation) -> Option<Stanza> {
        self.0
            .iter()
            .find_map(|(_, index)| index.named(relation).or_else(|| index.provider(relation)))
    }

    /// `request` is a name, which may go on with `(= VERSION)` or `/SUITE`.
    fn requested(&self, request: &str) -> Result<Stanza> {
        let found = match request.split_once('/') {
            None => self.best(&Relation::parse(request)),
            Some((name, wanted)) => {
                let index = self.0.iter().find(|(suite, _)| suite == wanted);
                index.and_then(|(_, index)| index.named(&Relation::parse(name)))
            }
        };
        found.ok_or_else(|| self.lacks(request))
    }

    /// Exactly this package.
    pub fn find(&self, request: &str) -> Result<Package> {
        Ok(self.requested(request)?.package)
    }

    /// These packages and all that they depend on, in the order of their names.
    /// One from an older suite gets what the current one needs, so that the rest of a guest stays as it is.
    pub fn closure(&self, requests: &[&str]) -> Result<Vec<Package>> {
        let mut chosen = Vec::new();
        for request in requests {
            let mut stanza = self.requested(request)?;
            let current = request.split_once('/').and_then(|(name, _)| self.requested(name).ok());
            if let Some(current) = current {
                stanza.needs = current.needs;
            }
            chosen.push(stanza);
        }
        let mut open: VecDeque<_> = chosen.iter().flat_map(|stanza| stanza.needs.clone()).collect();
        // Choices wait, as a package that is needed anyway may settle them.
        let is_plain = |any: &Vec<Relation>| any.len() == 1 && self.0[0].1.named(&any[0]).is_some();
        while let Some(any) = open.remove(open.iter().position(is_plain).unwrap_or(0)) {
            let is_met = |relation: &Relation| {
                NOT_NEEDED.contains(&&relation.name[..])
                    || chosen.iter().any(|stanza| stanza.meets(relation))
            };
            if any.iter().any(is_met) {
                continue;
            }
            let is_new =
                |stanza: &Stanza| chosen.iter().all(|old| old.package.name != stanza.package.name);
            let Some(stanza) = any.iter().filter_map(|relation| self.best(relation)).find(is_new)
            else {
                // A package that was asked for from an older suite stands for its newer self.
                if any.iter().any(|one| {
                    requests.iter().any(|request| request.starts_with(&format!("{}/", one.name)))
                }) {
                    continue;
                }
                return Err(self.lacks(&format!(
                    "the {} that {} needs",
                    any[0].name,
                    requests.join(", ")
                )));
            };
            open.extend(stanza.needs.clone());
            chosen.push(stanza);
        }
        let mut packages: Vec<_> = chosen.into_iter().map(|stanza| stanza.package).collect();
        packages.sort();
        packages.dedup();
        Ok(packages)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each stanza is a name, a version, and further fields.
    fn suite(name: &str, stanzas: &[(&str, &str, &str)]) -> (String, Arc<Index>) {
        let hash = "0".repeat(64);
        let stanza = |(name, version, rest): &(&str, &str, &str)| {
            format!(
                "Package: {name}\nVersion: {version}\nFilename: {name}.deb\nSize: 1\nSHA256: {hash}\n{rest}\n"
            )
        };
        (name.into(), Arc::new(Index::new(stanzas.iter().map(stanza).collect())))
    }

    fn closure(requests: &[&str]) -> Result<String> {
        let new = [
            (
                "tool",
                "2",
                "Pre-Depends: libc (>= 1:2), debconf\nDepends: big | small, helper:any\n",
            ),
            ("helper", "1", "Depends: small, tool\n"),
            ("libc", "1:2~rc1", ""),
            ("libc", "1:10", ""),
            ("big", "1", ""),
            ("small", "1", ""),
            ("libxt64", "3", "Provides: libx (= 3)\n"),
            ("broken", "1", "Depends: libc (>> 1:10)\n"),
        ];
        let old = [
            ("tool", "1", "Depends: gone\n"),
            ("dropped", "1", "Depends: libx (>= 2)\n"),
            ("libx", "2", ""),
        ];
        let packages = Lists(vec![suite("new", &new), suite("old", &old)]).closure(requests)?;
        Ok(Vec::from_iter(packages.iter().map(|one| format!("{}={}", one.name, one.version)))
            .join(" "))
    }

    #[test]
    fn versions_choices_and_providers_are_followed() {
        assert_eq!(closure(&["tool"]).unwrap(), "helper=1 libc=1:10 small=1 tool=2");
        assert_eq!(closure(&["tool/old"]).unwrap(), "helper=1 libc=1:10 small=1 tool=1");
        assert_eq!(closure(&["dropped"]).unwrap(), "dropped=1 libxt64=3");
        assert_eq!(closure(&["libc (= 1:2~rc1)"]).unwrap(), "libc=1:2~rc1");
    }

    #[test]
    fn what_cannot_be_had_is_named() {
        for (request, named) in
            [("none", "none"), ("big/old", "big/old"), ("broken", "the libc that broken needs")]
        {
            let error = closure(&[request]).unwrap_err().to_string();
            assert!(
                error.contains(&format!("cannot find {named} in Debian new or old")),
                "{error}"
            );
        }
    }
}

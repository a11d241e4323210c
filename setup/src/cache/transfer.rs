//! Carries the cache to another machine, as one tar file.

use super::{Cache, PARTIAL};
use crate::{archives, tree};
use error::{Context, Result};
use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Write};
use std::path::Path;

/// The archive's first member, which tells it from any other. The number is that of its layout.
const LABEL: &str = "rnicsim-cache-1";

/// Whether an entry takes a mirror to make. Those have versions, and the rest is made again from them.
fn is_carried(name: &str) -> bool {
    name.contains('_') && !name.starts_with("lists-") && !name.ends_with(PARTIAL)
}

fn is_export(file: &Path) -> io::Result<bool> {
    let mut archive = tar::Archive::new(archives::unpacked(File::open(file)?)?);
    Ok(archive
        .entries()?
        .next()
        .is_some_and(|first| first.is_ok_and(|first| *first.path_bytes() == *LABEL.as_bytes())))
}

impl Cache {
    /// Returns how many entries it has written. It replaces only an earlier export.
    pub fn export(&self, to: &Path) -> Result<usize> {
        let doing = format!("export the cache to {}", to.display());
        let names: Vec<_> = self.names().into_iter().filter(|name| is_carried(name)).collect();
        if names.is_empty() {
            return Err("it is empty: run `rnicsim setup SCENARIO...` first").input(&doing);
        } else if to.metadata().is_ok_and(|old| old.len() > 0) && !is_export(to).unwrap_or(false) {
            return Err("that file exists, and is no export of a cache").input(&doing);
        }
        let write = || {
            let mut archive = tar::Builder::new(BufWriter::new(File::create(to)?));
            archive.follow_symlinks(false);
            let mut label = tar::Header::new_gnu();
            label.set_size(0);
            label.set_mode(0o644);
            archive.append_data(&mut label, LABEL, io::empty())?;
            for name in &names {
                self.note_use(name);
                archive.append_dir_all(name, self.path(name))?;
            }
            // At the end too, so that a file which is cut between two members shows it.
            archive.append_data(&mut label, format!("{LABEL}.end"), io::empty())?;
            archive.into_inner()?.flush()
        };
        write().machine(&doing).map(|()| names.len())
    }

    /// Returns how many entries are new. Those that the cache has stay as they are.
    pub fn import(&self, from: &Path) -> Result<usize> {
        let doing = format!("import {}", from.display());
        if !is_export(from).input(&doing)? {
            return Err("it is not from `rnicsim cache export`").input(&doing);
        }
        self.scratch("import", |folder| {
            let unpack = || {
                tar::Archive::new(archives::unpacked(BufReader::new(File::open(from)?))?)
                    .unpack(folder)
            };
            unpack().map_err(archives::with_causes).input(&doing)?;
            if !folder.join(format!("{LABEL}.end")).exists() {
                return Err("it is cut short").input(&doing);
            }
            let mut new = 0;
            for entry in fs::read_dir(folder).machine(&doing)?.flatten() {
                let name = entry.file_name().to_string_lossy().into_owned();
                if is_carried(&name) && entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    self.ensure(&name, |empty| {
                        new += 1;
                        tree::remove(empty)?;
                        fs::rename(entry.path(), empty).machine(&doing)
                    })?;
                }
            }
            Ok(new)
        })
    }
}

//! The archives that make up an initramfs (`newc`, in the kernel's buffer-format.rst).

use crate::tree;
use cpio::NewcBuilder;
use error::{Context, Result};
use std::collections::BTreeSet;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

const FOLDER: u32 = 0o040_755;
const FILE: u32 = 0o100_000;
const LINK: u32 = 0o120_777;
const CONSOLE: u32 = 0o020_600;
/// The bytes of an entry before its name.
const HEADER: usize = 110;
const INFALLIBLE: &str = "a vector takes all that is written to it";

#[derive(Default)]
pub struct Archive {
    bytes: Vec<u8>,
    folders: BTreeSet<PathBuf>,
    /// It is for a user's image, whose folders are as they are. So those that have a file are not entered.
    is_for_image: bool,
}

/// Without a leading slash, and in `/usr` where Debian has merged the folder: a folder would replace the link to it.
fn normal(path: &Path) -> PathBuf {
    let path: PathBuf =
        path.components().filter(|part| matches!(part, Component::Normal(_))).collect();
    if tree::MERGED.iter().any(|folder| path.starts_with(folder)) {
        Path::new("usr").join(path)
    } else {
        path
    }
}

impl Archive {
    pub fn for_image() -> Archive {
        Archive { is_for_image: true, ..Archive::default() }
    }

    fn write(&mut self, header: NewcBuilder, content: &[u8]) {
        let mut entry = header.write(&mut self.bytes, content.len() as u32);
        entry.write_all(content).expect(INFALLIBLE);
        entry.finish().expect(INFALLIBLE);
    }

    fn put(&mut self, path: &Path, mode: u32, content: &[u8]) {
        self.put_with(path, |header| header.mode(mode), content);
    }

    /// An entry with exactly this path, whose folder has come before it.
    pub fn put_with(
        &mut self,
        path: &Path,
        describe: impl Fn(NewcBuilder) -> NewcBuilder,
        content: &[u8],
    ) {
        // A name can be any bytes, and the crate takes only text: so the name replaces a stand-in.
        let name = path.as_os_str().as_bytes();
        let name_at = self.bytes.len() + HEADER;
        self.write(describe(NewcBuilder::new(&"-".repeat(name.len()))), content);
        self.bytes[name_at..][..name.len()].copy_from_slice(name);
    }

    pub fn folder(&mut self, path: impl AsRef<Path>) {
        let path = normal(path.as_ref());
        if let Some(parent) = path.parent()
            && !self.folders.contains(&path)
        {
            self.folder(parent);
            self.put(&path, FOLDER, &[]);
            self.folders.insert(path);
        }
    }

    fn leaf(&mut self, path: &Path, mode: u32, content: &[u8]) {
        if self.is_for_image {
            return self.put(path.strip_prefix("/").unwrap_or(path), mode, content);
        }
        let path = normal(path);
        self.folder(path.parent().unwrap_or(Path::new("")));
        self.put(&path, mode, content);
    }

    pub fn file(&mut self, path: impl AsRef<Path>, permissions: u32, content: impl AsRef<[u8]>) {
        self.leaf(path.as_ref(), FILE | permissions & 0o777, content.as_ref());
    }

    pub fn link(&mut self, path: impl AsRef<Path>, target: impl AsRef<Path>) {
        self.leaf(path.as_ref(), LINK, target.as_ref().as_os_str().as_bytes());
    }

    /// The links into `/usr`, and the console that the kernel opens for init.
    pub fn skeleton(&mut self) {
        for folder in tree::MERGED {
            self.folder(folder);
            self.put(Path::new(folder), LINK, format!("usr/{folder}").as_bytes());
        }
        for folder in ["dev", "proc", "sys", "run", "tmp", "root", "mnt", "var/log", "var/tmp"] {
            self.folder(folder);
        }
        self.link("var/run", "../run");
        self.write(NewcBuilder::new("dev/console").mode(CONSOLE).rdev_major(5).rdev_minor(1), &[]);
    }

    /// Copies a file, or what `keep` picks in a folder, to `to`.
    pub fn copy(&mut self, from: &Path, to: &Path, keep: impl Fn(&Path) -> bool) -> Result<()> {
        let from = from.canonicalize().input(format_args!("read {}", from.display()))?;
        self.copy_one(&from, to)?;
        for path in tree::walk(&from).iter().filter(|path| keep(path)) {
            self.copy_one(&from.join(path), &to.join(path))?;
        }
        Ok(())
    }

    fn copy_one(&mut self, from: &Path, to: &Path) -> Result<()> {
        let doing = format!("read {}", from.display());
        let file = from.symlink_metadata().input(&doing)?;
        if file.is_dir() && self.is_for_image {
            // The unpacker makes those that have a file.
            if from.read_dir().input(&doing)?.next().is_none() {
                self.leaf(to, FOLDER, &[]);
            }
        } else if file.is_dir() {
            self.folder(to);
        } else if file.is_symlink() {
            // The skeleton has these links.
            if !tree::MERGED.iter().any(|folder| to == Path::new(folder)) {
                self.link(to, from.read_link().input(&doing)?);
            }
        } else if file.is_file() && file.len() <= u32::MAX.into() {
            self.file(to, file.permissions().mode(), std::fs::read(from).input(&doing)?);
        } else {
            return Err("it is not a plain file of less than 4 GiB").input(&doing);
        }
        Ok(())
    }

    /// The archive. The kernel unpacks any number of them in a row.
    pub fn finish(self) -> Vec<u8> {
        cpio::newc::trailer(self.bytes).expect(INFALLIBLE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::ffi::OsStr;

    #[test]
    fn a_file_goes_behind_its_folders_and_keeps_a_name_that_is_not_text() {
        let archive_of = |name: &[u8]| {
            let mut archive = Archive::default();
            archive.file(OsStr::from_bytes(name), 0o4755, "x");
            archive.finish()
        };
        let mut bytes = archive_of(b"/bin/caf?");
        let mut rest = &bytes[..];
        for expected in [("usr", FOLDER), ("usr/bin", FOLDER), ("usr/bin/caf?", 0o100_755)] {
            let reader = cpio::NewcReader::new(rest).unwrap();
            assert_eq!((reader.entry().name(), reader.entry().mode()), expected);
            rest = reader.finish().unwrap();
        }
        assert!(cpio::NewcReader::new(rest).unwrap().entry().is_trailer());

        *bytes.iter_mut().find(|byte| **byte == b'?').unwrap() = 0xe9;
        assert_eq!(archive_of(b"/bin/caf\xe9"), bytes);
    }
}

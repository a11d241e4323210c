//! Writes the archives that make up an initramfs (`newc`, in the kernel's buffer-format.rst).

use crate::tree;
use error::{Context, Result};
use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

const FOLDER: u32 = 0o040_755;
const FILE: u32 = 0o100_000;
const LINK: u32 = 0o120_777;
const CONSOLE: u32 = 0o020_600;

#[derive(Default)]
pub struct Archive {
    bytes: Vec<u8>,
    folders: BTreeSet<PathBuf>,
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
    fn put(&mut self, path: &Path, mode: u32, device: [usize; 2], content: &[u8]) {
        let name = path.as_os_str().as_bytes();
        let fields = [
            0,
            mode as usize,
            0,
            0,
            1,
            0,
            content.len(),
            0,
            0,
            device[0],
            device[1],
            name.len() + 1,
            0,
        ];
        self.bytes.extend(b"070701");
        self.bytes.extend(fields.iter().flat_map(|field| format!("{field:08x}").into_bytes()));
        self.bytes.extend(name);
        self.bytes.resize((self.bytes.len() + 1).next_multiple_of(4), 0);
        self.bytes.extend_from_slice(content);
        self.bytes.resize(self.bytes.len().next_multiple_of(4), 0);
    }

    pub fn folder(&mut self, path: impl AsRef<Path>) {
        let path = normal(path.as_ref());
        if let Some(parent) = path.parent().filter(|_| !self.folders.contains(&path)) {
            self.folder(parent);
            self.put(&path, FOLDER, [0, 0], &[]);
            self.folders.insert(path);
        }
    }

    fn leaf(&mut self, path: &Path, mode: u32, content: &[u8]) {
        let path = normal(path);
        self.folder(path.parent().unwrap_or(Path::new("")));
        self.put(&path, mode, [0, 0], content);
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
            self.put(Path::new(folder), LINK, [0, 0], format!("usr/{folder}").as_bytes());
        }
        ["dev", "proc", "sys", "run", "tmp", "root", "mnt", "var/log", "var/tmp"]
            .into_iter()
            .for_each(|folder| self.folder(folder));
        self.link("var/run", "../run");
        self.put(Path::new("dev/console"), CONSOLE, [5, 1], &[]);
    }

    /// Copies a file, or what `keep` picks in a folder, to `to`.
    pub fn copy(&mut self, from: &Path, to: &Path, keep: impl Fn(&Path) -> bool) -> Result<()> {
        let from = from.canonicalize().input(format_args!("read {}", from.display()))?;
        let below = tree::walk(&from)
            .into_iter()
            .filter(|path| keep(path))
            .map(|path| (from.join(&path), to.join(path)));
        for (source, target) in [(from.clone(), to.to_owned())].into_iter().chain(below) {
            let doing = format!("read {}", source.display());
            let file = source.symlink_metadata().input(&doing)?;
            if file.is_dir() {
                self.folder(target);
            } else if file.is_symlink()
                && !tree::MERGED.iter().any(|folder| target == Path::new(folder))
            {
                self.link(target, source.read_link().input(&doing)?);
            } else if file.is_file() && file.len() <= u32::MAX.into() {
                self.file(target, file.permissions().mode(), std::fs::read(&source).input(&doing)?);
            } else if !file.is_symlink() {
                Err("it is not a plain file of less than 4 GiB").input(&doing)?;
            }
        }
        Ok(())
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.put(Path::new("TRAILER!!!"), 0, [0, 0], &[]);
        self.bytes
    }
}

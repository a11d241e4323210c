//! The files of a user's image, put together in memory. So none of its paths or links can reach the host's files.

use super::archive::Archive;
use std::collections::{BTreeMap, HashMap};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::rc::Rc;
use tar::EntryType;

/// A guest holds its image in memory.
const MAX_BYTES: u64 = 1 << 30;
const MAX_FILES: usize = 1 << 20;
const MAX_LINKS: usize = 40;
/// What a layer puts before the name of a file that it deletes, and the file with which it empties its folder.
const WHITEOUT: &[u8] = b".wh.";
const OPAQUE: &[u8] = b".wh..wh..opq";
/// The guest mounts its own over these, or fills them.
const TAKEN: [&str; 4] = ["dev", "proc", "sys", "rnicsim"];

/// What is wrong with an image.
type Checked<T> = Result<T, String>;

enum Content {
    Folder,
    /// Hard links share it.
    File(Rc<Vec<u8>>),
    Link(PathBuf),
}

struct Inode {
    permissions: u32,
    owner: (u32, u32),
    content: Content,
}

/// By their paths, each with the number of its layer. A folder comes right before all that is in it.
#[derive(Default)]
pub struct UserTree {
    files: BTreeMap<PathBuf, (Inode, usize)>,
    layer: usize,
    bytes: u64,
}

fn folder(permissions: u32) -> Inode {
    Inode { permissions, owner: (0, 0), content: Content::Folder }
}

impl UserTree {
    /// `path` from the image's root, with the links among its folders followed.
    fn place(&self, path: &Path) -> Checked<PathBuf> {
        let leaves = || format!("its path {} leaves it", path.display());
        if path.components().any(|part| part == Component::ParentDir) {
            return Err(leaves());
        }
        let mut rest: Vec<_> = path.components().rev().collect();
        let (mut place, mut links) = (PathBuf::new(), 0);
        while let Some(part) = rest.pop() {
            match part {
                Component::Normal(name) => place.push(name),
                Component::ParentDir if !place.pop() => return Err(leaves()),
                Component::RootDir => place.clear(),
                _ => continue,
            }
            if let Some((Inode { content: Content::Link(target), .. }, _)) =
                self.files.get(&place).filter(|_| !rest.is_empty())
            {
                links += 1;
                if links > MAX_LINKS {
                    return Err(format!(
                        "the links in its path {} go round in a circle",
                        path.display()
                    ));
                }
                place.pop();
                rest.extend(target.components().rev());
            }
        }
        Ok(place)
    }

    /// Removes `path` and all below it that is from a layer before `layer`.
    fn remove(&mut self, path: &Path, layer: usize) {
        let below =
            self.files.range(path.to_owned()..).take_while(|(other, _)| other.starts_with(path));
        let old: Vec<_> =
            below.filter(|(_, (_, own))| *own < layer).map(|(path, _)| path.clone()).collect();
        old.iter().for_each(|path| _ = self.files.remove(path));
    }

    fn insert(&mut self, path: PathBuf, inode: Inode) -> Checked<()> {
        if path.as_os_str().is_empty() {
            return Ok(());
        } else if self.files.len() >= MAX_FILES {
            return Err(format!("it has more than {MAX_FILES} files"));
        }
        for above in path.ancestors().skip(1).filter(|above| !above.as_os_str().is_empty()) {
            let (parent, layer) = self.files.entry(above.into()).or_insert((folder(0o755), 0));
            *layer = self.layer;
            if !matches!(parent.content, Content::Folder) {
                return Err(format!("its {} is below a file", path.display()));
            }
        }
        if !matches!(inode.content, Content::Folder) {
            self.remove(&path, usize::MAX);
        }
        self.files.insert(path, (inode, self.layer));
        Ok(())
    }

    fn read(&mut self, mut file: impl Read, size: u64) -> Checked<Content> {
        self.bytes = self.bytes.saturating_add(size);
        if self.bytes > MAX_BYTES {
            return Err(format!(
                "its files have more than {} MiB, and a guest holds them in memory",
                MAX_BYTES >> 20
            ));
        }
        let mut bytes = vec![0; size as usize];
        file.read_exact(&mut bytes)
            .map_err(|error| format!("a file of it cannot be read whole: {error}"))?;
        Ok(Content::File(Rc::new(bytes)))
    }

    /// Lays a tar archive over what it has.
    pub fn add_layer(&mut self, layer: impl Read) -> Checked<()> {
        let damaged = |error| format!("a layer of it is damaged: {error}");
        self.layer += 1;
        for entry in tar::Archive::new(layer).entries().map_err(damaged)? {
            let entry = entry.map_err(damaged)?;
            let path = self.place(&entry.path().map_err(damaged)?)?;
            let name = path.file_name().unwrap_or_default().as_bytes();
            if let Some(gone) = name.strip_prefix(WHITEOUT) {
                let parent = path.parent().unwrap_or(&path).to_owned();
                if name == OPAQUE {
                    let (inode, _) = self.files.remove(&parent).unwrap_or((folder(0o755), 0));
                    self.remove(&parent, self.layer);
                    self.insert(parent, inode)?;
                } else if matches!(gone, b"" | b"." | b"..") {
                    return Err(format!("its path {} deletes no file of its own", path.display()));
                } else {
                    self.remove(&parent.join(std::ffi::OsStr::from_bytes(gone)), self.layer);
                }
                continue;
            }
            let header = entry.header();
            let (permissions, owner) = (
                header.mode().map_err(damaged)?,
                (header.uid().unwrap_or(0) as u32, header.gid().unwrap_or(0) as u32),
            );
            let target = entry.link_name().map_err(damaged)?.unwrap_or_default().into_owned();
            let content = match header.entry_type() {
                EntryType::Directory => Content::Folder,
                EntryType::Symlink => Content::Link(target),
                EntryType::Link => {
                    match self.files.get(&self.place(&target)?).map(|(inode, _)| &inode.content) {
                        Some(Content::File(bytes)) => Content::File(bytes.clone()),
                        Some(Content::Link(target)) => Content::Link(target.clone()),
                        _ => {
                            return Err(format!(
                                "its {} is a hard link to no file",
                                path.display()
                            ));
                        }
                    }
                }
                EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                    let size = entry.size();
                    self.read(entry, size)?
                }
                // A guest has its own devices.
                _ => continue,
            };
            self.insert(path, Inode { permissions, owner, content })?;
        }
        Ok(())
    }

    /// Takes the files below `root`, and gives them to the guest's root. No link is followed.
    pub fn add_folder(&mut self, root: &Path) -> Checked<()> {
        let mut seen = HashMap::new();
        for path in files_in(root) {
            let file = root.join(&path);
            let unreadable = |error| format!("its {} cannot be read: {error}", path.display());
            let found = file.symlink_metadata().map_err(unreadable)?;
            let content = if found.is_dir() {
                file.read_dir().map_err(unreadable).map(|_| Content::Folder)?
            } else if found.is_symlink() {
                Content::Link(file.read_link().map_err(unreadable)?)
            } else if !found.is_file() {
                continue;
            } else if let Some(bytes) = seen.get(&(found.dev(), found.ino())) {
                Content::File(Rc::clone(bytes))
            } else {
                self.read(std::fs::File::open(&file).map_err(unreadable)?, found.len())?
            };
            if let Content::File(bytes) = &content {
                seen.insert((found.dev(), found.ino()), bytes.clone());
            }
            self.insert(path, Inode { permissions: found.mode(), owner: (0, 0), content })?;
        }
        Ok(())
    }

    /// Puts all into `archive`, as the folder `root`.
    pub fn write(mut self, archive: &mut Archive, root: &Path) -> Checked<()> {
        for name in TAKEN {
            self.remove(name.as_ref(), usize::MAX);
        }
        for name in TAKEN.iter().chain(&["mnt", "tmp"]) {
            if !matches!(
                self.files.get(Path::new(name)),
                Some((Inode { content: Content::Folder, .. }, _))
            ) {
                self.insert(name.into(), folder(0o755))?;
            }
        }
        archive.folder(root);
        let mut first_links = HashMap::new();
        for (number, (path, (Inode { permissions, owner, content }, _))) in (1..).zip(&self.files) {
            // The kernel links the entries that have one number. The first brings the bytes.
            let (kind, first, links, bytes) = match content {
                Content::Folder => (0o040_000, number, 1, &[][..]),
                Content::Link(target) => (0o120_000, number, 1, target.as_os_str().as_bytes()),
                Content::File(bytes) => {
                    let first =
                        *first_links.entry((Rc::as_ptr(bytes), permissions)).or_insert(number);
                    (
                        0o100_000,
                        first,
                        Rc::strong_count(bytes) as u32,
                        if first == number { &bytes[..] } else { &[] },
                    )
                }
            };
            let mode = kind | permissions & 0o7777;
            archive.put_with(
                &root.join(path),
                |header| header.mode(mode).uid(owner.0).gid(owner.1).ino(first).nlink(links),
                bytes,
            );
        }
        Ok(())
    }
}

/// The paths in a folder that go into a guest.
pub fn files_in(root: &Path) -> Vec<PathBuf> {
    let mut files = crate::tree::walk(root);
    files.retain(|path| !TAKEN.iter().any(|taken| path.starts_with(taken)));
    files
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each entry is `FILE`, `FOLDER/`, `LINK>TARGET` or `HARD-LINK=TARGET`.
    fn paths(layers: &[&str]) -> Checked<String> {
        let mut tree = UserTree::default();
        for layer in layers {
            let mut archive = tar::Builder::new(Vec::new());
            for entry in layer.split(' ') {
                let (name, target) = entry.split_once(['>', '=']).unwrap_or((entry, ""));
                let mut header = tar::Header::new_gnu();
                header.set_entry_type(match entry {
                    _ if entry.contains('>') => EntryType::Symlink,
                    _ if entry.contains('=') => EntryType::Link,
                    _ if entry.ends_with('/') => EntryType::Directory,
                    _ => EntryType::Regular,
                });
                // The crate would refuse the paths that are to be tested.
                header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
                header.as_old_mut().linkname[..target.len()].copy_from_slice(target.as_bytes());
                header.set_mode(0o644);
                header.set_size(0);
                header.set_cksum();
                archive.append(&header, &[][..]).unwrap();
            }
            tree.add_layer(&archive.into_inner().unwrap()[..])?;
        }
        Ok(Vec::from_iter(tree.files.keys().map(|path| path.to_str().unwrap())).join(" "))
    }

    #[test]
    fn a_layer_deletes_and_replaces_only_what_is_below_it() {
        for (layers, left) in [
            (["a/b a/c a-b", "./.wh.a"], "a-b"),
            (["a/b a/c/d", "a/c/new a/.wh..wh..opq"], "a a/c a/c/new"),
            (["a/b", "a"], "a"),
            (["a/b", "a/ a/c=a/b"], "a a/b a/c"),
            (
                ["usr/lib/ lib>/usr/lib usr/up>../lib", "lib/x /usr/up/y"],
                "lib usr usr/lib usr/lib/x usr/lib/y usr/up",
            ),
        ] {
            assert_eq!(paths(&layers).unwrap(), left);
        }
    }

    #[test]
    fn a_path_that_leaves_the_image_or_leads_nowhere_is_refused() {
        for (layer, why) in [
            ("../a", "leaves it"),
            ("a/../../b", "leaves it"),
            ("up>../.. up/a", "leaves it"),
            ("a=../b", "leaves it"),
            ("a/.wh...", "deletes no file"),
            ("a=/etc/passwd", "hard link to no file"),
            ("a>b b>a a/c", "circle"),
            ("a a/b", "below a file"),
        ] {
            assert!(paths(&[layer]).is_err_and(|error| error.contains(why)), "{layer}");
        }
    }
}

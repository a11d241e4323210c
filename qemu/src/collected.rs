//! Unpacks the files that a guest has sent. It is not trusted, so only plain files and folders are made.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};
use tar::{Archive, Entry, EntryType};

/// What one guest may send in a run.
#[derive(Clone, Copy, Debug)]
pub struct Allowance {
    bytes: u64,
    entries: u64,
    /// A file has found no room on the host.
    pub is_disk_full: bool,
}

impl Allowance {
    pub const FULL: Allowance = Allowance { bytes: 1 << 30, entries: 1 << 16, is_disk_full: false };

    fn spend(&mut self, bytes: u64) -> io::Result<()> {
        let over = |what| io::Error::other(format!("a guest may send {what} in all"));
        let entries =
            self.entries.checked_sub(1).ok_or_else(|| over("65,536 files and folders"))?;
        let bytes = self.bytes.checked_sub(bytes).ok_or_else(|| over("1 GiB"))?;
        *self = Allowance { bytes, entries, ..*self };
        Ok(())
    }
}

/// The place of a guest's path below `folder`.
fn place(folder: &Path, path: &Path) -> io::Result<PathBuf> {
    if path.components().any(|part| part == Component::ParentDir) {
        return Err(io::Error::other("its name leads upwards"));
    }
    let inside = path.components().filter(|part| matches!(part, Component::Normal(_)));
    Ok(folder.join(inside.collect::<PathBuf>()))
}

fn write(to: &Path, mode: u32, mut content: impl Read, len: u64) -> io::Result<()> {
    to.parent().map_or(Ok(()), fs::create_dir_all)?;
    let mut file = File::create(to)?;
    if mode & 0o100 != 0 {
        let usual = file.metadata()?.permissions().mode();
        file.set_permissions(fs::Permissions::from_mode(usual | (usual & 0o444) >> 2))?;
    }
    if io::copy(&mut content, &mut file)? < len {
        return Err(io::Error::other("it is cut short"));
    }
    Ok(())
}

fn unpack_one(
    entry: &mut Entry<impl Read>,
    folder: &Path,
    allowance: &mut Allowance,
) -> io::Result<()> {
    let to = place(folder, &entry.path()?)?;
    let (mode, len) = (entry.header().mode()?, entry.size());
    match entry.header().entry_type() {
        EntryType::Directory => allowance.spend(0).and_then(|()| fs::create_dir_all(to)),
        EntryType::Regular => allowance.spend(len).and_then(|()| write(&to, mode, entry, len)),
        // Another name of a file that has come before.
        EntryType::Link => {
            let first = place(folder, &entry.link_name()?.unwrap_or_default())?;
            if first == to {
                return allowance.spend(0);
            }
            let first = File::open(first)?;
            let len = first.metadata()?.len();
            allowance.spend(len).and_then(|()| write(&to, mode, first, len))
        }
        _ => allowance.spend(0).and(Err(io::Error::other("it is neither a file nor a folder"))),
    }
}

/// Unpacks the tar archives in `stream` below `folder`. Returns what it had to leave out, and why.
pub fn unpack(stream: impl Read, folder: &Path, allowance: &mut Allowance) -> Vec<String> {
    let mut problems = Vec::new();
    // A file that is too large is read past, and a header can claim any size.
    let mut archive = Archive::new(stream.take(2 * Allowance::FULL.bytes));
    // Each path of `collect` comes as an archive of its own.
    archive.set_ignore_zeros(true);
    let unpacked = archive.entries().and_then(|entries| {
        for entry in entries {
            let mut entry = entry?;
            let was_spent = allowance.entries == 0;
            if let Err(error) = unpack_one(&mut entry, folder, allowance) {
                let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
                let name = name
                    .trim_start_matches("./")
                    .trim_start_matches('/')
                    .escape_debug()
                    .to_string();
                allowance.is_disk_full |= error.kind() == io::ErrorKind::StorageFull;
                problems.push(format!("/{name:.200}: {error}"));
            }
            if was_spent {
                return Err(io::Error::other("there are too many"));
            }
        }
        Ok(())
    });
    problems.extend(unpacked.err().map(|error| format!("any further files: {error}")));
    problems
}

#[cfg(test)]
mod tests {
    use super::*;
    use tar::Header;

    /// Each entry has its name, its type, and its content or what it links to.
    fn archive(entries: &[(&str, EntryType, &str)]) -> Vec<u8> {
        let mut builder = tar::Builder::new(Vec::new());
        for (name, kind, text) in entries {
            let mut header = Header::new_old();
            let content = if kind.is_file() { *text } else { "" };
            // The crate's own setters refuse such names.
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.set_link_name_literal(text).unwrap();
            header.set_entry_type(*kind);
            header.set_mode(0o4755);
            header.set_size(content.len() as u64);
            header.set_cksum();
            builder.append(&header, content.as_bytes()).unwrap();
        }
        builder.into_inner().unwrap()
    }

    #[test]
    fn no_name_and_no_link_reaches_outside() {
        let top = tempfile::TempDir::new().unwrap();
        let (folder, secret) = (top.path().join("node.files"), top.path().join("secret"));
        fs::write(&secret, "secret").unwrap();
        let bytes = archive(&[
            ("../secret", EntryType::Regular, "upwards"),
            ("up", EntryType::Symlink, ".."),
            ("up/secret", EntryType::Regular, "through a link"),
            ("stolen", EntryType::Link, "../secret"),
            ("stolen-too", EntryType::Link, secret.to_str().unwrap()),
            ("device", EntryType::Char, ""),
            ("/absolute", EntryType::Regular, "inside"),
            ("again", EntryType::Link, "absolute"),
            ("again", EntryType::Link, "again"),
        ]);
        let problems = unpack(&bytes[..], &folder, &mut { Allowance::FULL });
        let names: Vec<_> = problems.iter().filter_map(|text| text.split(':').next()).collect();
        assert_eq!(names, ["/../secret", "/up", "/stolen", "/stolen-too", "/device"]);
        let read = |path: PathBuf| fs::read_to_string(path).unwrap();
        assert_eq!(read(secret), "secret");
        assert_eq!(read(folder.join("up/secret")), "through a link");
        assert_eq!(read(folder.join("again")), "inside");
        assert_eq!(folder.join("again").metadata().unwrap().permissions().mode() & 0o7100, 0o100);
        assert_eq!(fs::read_dir(&top).unwrap().count(), 2);
    }

    #[test]
    fn what_is_past_the_limits_or_cut_short_is_named() {
        let folder = tempfile::TempDir::new().unwrap();
        let file = |name, text| (name, EntryType::Regular, text);
        let bytes = archive(&[file("a", "1234"), file("b", "12"), file("c", "1"), file("d", "")]);
        let problems = unpack(
            &bytes[..],
            folder.path(),
            &mut Allowance { bytes: 5, entries: 2, ..Allowance::FULL },
        );
        assert_eq!(problems.len(), 3, "{problems:?}");
        assert!(problems[0].starts_with("/b: a guest may send 1 GiB"), "{problems:?}");
        assert!(problems[1].starts_with("/d: a guest may send 65,536"), "{problems:?}");
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 2);

        let problems = unpack(&bytes[..514], folder.path(), &mut { Allowance::FULL });
        assert_eq!(problems[0], "/a: it is cut short");
    }
}

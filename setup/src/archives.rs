//! Reads packed files and distributions' packages. No script of a package is run.

use crate::tree;
use error::{Context, Result};
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::{Component, Path};

/// What `packed` holds, whether that is plain, gzip, xz or zstd.
pub fn unpacked<'a>(packed: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    Ok(niffler::get_reader(Box::new(packed)).map_err(io::Error::other)?.0)
}

/// What a file holds, unpacked.
pub fn read(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| unpacked(file)?.read_to_end(&mut bytes));
    read.input(format_args!("read {}", path.display())).map(|_| bytes)
}

pub fn unpack_deb(package: &Path, root: &Path) -> Result<()> {
    let unpack = || {
        let mut members = ar::Archive::new(BufReader::new(File::open(package)?));
        while let Some(member) = members.next_entry().transpose()? {
            if member.header().identifier().starts_with(b"data.tar") {
                return tar::Archive::new(unpacked(member)?).unpack(root);
            }
        }
        Err(io::Error::other("it is no Debian package"))
    };
    unpack().map_err(with_causes).machine(format_args!("unpack {}", package.display()))
}

/// The `tar` crate keeps the system's error behind its own.
pub fn with_causes(error: io::Error) -> String {
    let causes =
        std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    Vec::from_iter(causes.map(ToString::to_string)).join(": ")
}

/// Only its plain files, which is all that a kernel needs.
pub fn unpack_rpm(package: &Path, root: &Path) -> Result<()> {
    let doing = format!("unpack {}", package.display());
    let package = rpm::Package::open(package).input(&doing)?;
    for file in package.files().input(&doing)? {
        let file = file.input(&doing)?;
        let path = file.metadata.path();
        if path.components().any(|part| part == Component::ParentDir) {
            return Err(format!("its path {} leaves it", path.display())).input(&doing);
        }
        if let Some(content) =
            file.content().filter(|_| file.metadata.file_type() == rpm::FileType::Regular)
        {
            tree::write(&root.join(path.strip_prefix("/").unwrap_or(&path)), content)?;
        }
    }
    Ok(())
}

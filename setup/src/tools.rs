//! Runs the programs in a folder of unpacked packages.
//!
//! They need a newer C library than the host may have. So each is moved aside, and a script in its
//! place starts it through the loader of its own folder.

use crate::tree::{self, LIBRARIES, LOADER};
use object::elf::{FileHeader64, PT_INTERP};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{LittleEndian, ReadCache};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

/// The variable that tells those scripts where their folder is.
pub const ROOT: &str = "RNICSIM_TOOLS";

/// A program of a folder that has been made runnable.
pub fn command(root: &Path, program: &str) -> Command {
    let mut path = root.join("usr/bin").into_os_string();
    path.push(":");
    path.push(std::env::var_os("PATH").unwrap_or_default());
    let mut command = Command::new(root.join("usr/bin").join(program));
    command.env(ROOT, root).env("PATH", path);
    command
}

pub fn make_runnable(root: &Path) -> io::Result<()> {
    for relative in tree::walk(root) {
        let path = root.join(&relative);
        let file = path.symlink_metadata()?;
        let is_executable = file.is_file() && file.permissions().mode() & 0o100 != 0;
        // The C library names a loader too, and must stay a library.
        let is_library = relative.to_string_lossy().contains(".so");
        if file.is_symlink() {
            keep_link_inside(&path, &relative)?;
        } else if is_executable && !is_library && names_a_loader(File::open(&path)?) {
            wrap(&path, &relative)?;
        }
    }
    for folder in tree::MERGED {
        if !root.join(folder).exists() {
            symlink(Path::new("usr").join(folder), root.join(folder))?;
        }
    }
    Ok(())
}

/// Whether a file is a program that is linked dynamically.
pub fn names_a_loader(file: File) -> bool {
    let file = &ReadCache::new(file);
    let Ok(header) = FileHeader64::<LittleEndian>::parse(file) else { return false };
    let segments = header.program_headers(LittleEndian, file).unwrap_or_default();
    segments.iter().any(|segment| segment.p_type(LittleEndian) == PT_INTERP)
}

/// An absolute link would lead to the host's files.
fn keep_link_inside(link: &Path, relative: &Path) -> io::Result<()> {
    let target = fs::read_link(link)?;
    if let Ok(target) = target.strip_prefix("/") {
        let up_to_root: PathBuf = relative.components().skip(1).map(|_| "..").collect();
        fs::remove_file(link)?;
        symlink(up_to_root.join(target), link)?;
    }
    Ok(())
}

fn wrap(program: &Path, relative: &Path) -> io::Result<()> {
    let name = relative.display();
    let search = format!("${ROOT}/{LIBRARIES}:${ROOT}/lib/x86_64-linux-gnu");
    let script = format!(
        "#!/bin/sh\nexec \"${ROOT}/{LOADER}\" --library-path \"{search}\" --argv0 \"$0\" \"${ROOT}/{name}.elf\" \"$@\"\n"
    );
    fs::rename(program, program.with_added_extension("elf"))?;
    fs::write(program, script)?;
    fs::set_permissions(program, fs::Permissions::from_mode(0o755))
}

//! The parts that set-up makes guests of.

use super::{rnicsim, said};
use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

/// What `rnicsim setup` says in the row `name`.
pub fn from_setup(name: &str) -> String {
    let report = said(rnicsim().arg("setup"));
    let row =
        report.out.lines().find_map(|line| line.trim_start().strip_prefix(&format!("{name} ")));
    row.unwrap_or_else(|| panic!("{report:?}")).trim().into()
}

/// Unpacks the folders, files and links of `newc` archives that stand one after the other.
pub fn unpack(mut archives: &[u8], root: &Path) {
    while !archives.is_empty() {
        let field = |n: usize| {
            usize::from_str_radix(str::from_utf8(&archives[6 + 8 * n..][..8]).unwrap(), 16).unwrap()
        };
        let (mode, name_end) = (field(1) as u32, 110 + field(11));
        let path = root.join(OsStr::from_bytes(&archives[110..name_end - 1]));
        let content = &archives[name_end.next_multiple_of(4)..][..field(6)];
        match mode >> 12 {
            0o04 => fs::create_dir_all(path).unwrap(),
            0o10 => fs::write(&path, content)
                .and(fs::set_permissions(path, Permissions::from_mode(mode)))
                .unwrap(),
            0o12 => symlink(OsStr::from_bytes(content), path).unwrap(),
            _ => {}
        }
        archives = &archives[name_end.next_multiple_of(4) + content.len().next_multiple_of(4)..];
    }
}

/// Unpacks the files that the default guest boots with into `root`.
pub fn unpack_guest(root: &Path) {
    let file = root.with_extension("cpio");
    assert_eq!(said(rnicsim().args(["setup", "--initramfs"]).arg(&file)).status, 0);
    unpack(&fs::read(file).unwrap(), root);
}

/// A QEMU that is the usual one, once `script` has changed its arguments.
pub fn wrapped_qemu(folder: &tempfile::TempDir, script: &str) -> std::path::PathBuf {
    assert_eq!(from_setup("lockstep"), "works");
    let path = folder.path().join("qemu-system-x86_64");
    let qemu = from_setup("qemu-command");
    fs::write(&path, format!("#!/usr/bin/env bash\n{script}\nexec {qemu} \"$@\"\n")).unwrap();
    fs::set_permissions(&path, Permissions::from_mode(0o755)).unwrap();
    path
}

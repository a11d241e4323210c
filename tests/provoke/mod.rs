//! A kernel module that makes a kernel misbehave on request.

use crate::support::{repo, rnicsim, said};
use std::fs::{self, File};
use std::path::Path;

/// Builds it for the stock kernel, and gives its path for `--module`.
pub fn module() -> String {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("provoke");
    fs::create_dir_all(&folder).unwrap();
    // Several tests want it at once.
    let lock = File::open(&folder).unwrap();
    lock.lock().unwrap();
    for name in ["Kbuild", "provoke.c"] {
        let source = fs::read(repo("tests/provoke").join(name)).unwrap();
        if fs::read(folder.join(name)).ok().as_ref() != Some(&source) {
            fs::write(folder.join(name), source).unwrap();
        }
    }
    let made = said(rnicsim().args(["kernel", "make"]).arg(&folder));
    assert_eq!(made.status, 0, "{made:?}");
    folder.join("provoke.ko").display().to_string()
}

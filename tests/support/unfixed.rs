//! Debian's drivers with past fixes taken out, each of which a parameter of the module switches.

use super::{rnicsim, run_in, said};
use std::fs;
use tempfile::TempDir;

/// Builds `module` from the folder `driver` below `drivers/infiniband/hw`, and gives its path for `--module`.
///
/// An edit is a file, a text in it, and what replaces that. There `UNFIXED` stands for whether the
/// module's parameter `unfixed` is the number beside the edit.
pub fn build(folder: &TempDir, driver: &str, module: &str, edits: &[(usize, [&str; 3])]) -> String {
    assert_eq!(run_in(folder, &["kernel", "source", "src"]).status, 0);
    let driver = folder.path().join("src/drivers/infiniband/hw").join(driver);
    for (place, (number, [file, old, new])) in edits.iter().enumerate() {
        let text = fs::read_to_string(driver.join(file)).unwrap();
        assert!(text.contains(old), "{file} has no `{old}` any more");
        let text = text.replace(old, &new.replace("UNFIXED", &format!("(unfixed == {number})")));
        let parameter =
            if place == 0 { "int unfixed;\nmodule_param(unfixed, int, 0);\n" } else { "" };
        fs::write(driver.join(file), format!("extern int unfixed;\n{text}{parameter}")).unwrap();
    }
    let made = said(rnicsim().args(["kernel", "make"]).arg(&driver));
    assert_eq!(made.status, 0, "{made:?}");
    driver.join(format!("{module}.ko")).display().to_string()
}

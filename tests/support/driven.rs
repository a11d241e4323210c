//! A run with `--driven`.

use super::{Child, Said, rnicsim, said};
use tempfile::TempDir;

pub struct Driven {
    pub child: Child,
    instance: String,
    _folder: TempDir,
}

impl Driven {
    /// Returns once it takes steps.
    pub fn start(scenario: &str) -> Driven {
        let folder = TempDir::new().unwrap();
        std::fs::write(folder.path().join("s.toml"), scenario).unwrap();
        let mut child =
            Child::start(rnicsim().args(["run", "--driven", "s.toml"]).current_dir(&folder));
        child.out_until("--pid ");
        Driven { instance: child.out_until("\n").trim().into(), child, _folder: folder }
    }

    pub fn ctl(&self, arguments: &[&str]) -> Said {
        said(rnicsim().args(["ctl", "--pid", &self.instance]).args(arguments))
    }
}

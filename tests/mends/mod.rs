//! The smallest edit of Debian's source that mends each listed defect, from the files in this folder.
//!
//! A module is built once with all its edits, and the bits of its parameter `mended` say which count.

use crate::support::{repo, rnicsim, said};
use regex::Regex;
use serde::Deserialize;
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    /// Below `drivers`.
    folder: String,
    mend: Vec<Mend>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Mend {
    /// The scenarios that come out right with it. It goes by the first.
    pub of: Vec<String>,
    /// The mends of other defects that those scenarios meet too.
    #[serde(default)]
    pub with: Vec<String>,
    edit: Vec<Edit>,
    /// An edit that looks as if it mended the defect, and does not.
    #[serde(default)]
    pub wrong: Vec<Edit>,
    #[serde(skip)]
    pub module: String,
    #[serde(skip)]
    folder: String,
    /// Among those of its module.
    #[serde(skip)]
    pub bit: u64,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Edit {
    /// A file, and then perhaps a function in it.
    r#in: String,
    /// The start of the statement that the code goes before, or after. With neither it goes before the function.
    before: Option<String>,
    after: Option<String>,
    /// Which such statement it is, from 1.
    nth: Option<usize>,
    /// `MENDED` stands for whether the edit counts.
    put: String,
}

pub fn all() -> Vec<Mend> {
    let mut paths = Vec::from_iter(
        fs::read_dir(repo("tests/mends")).unwrap().flatten().map(|entry| entry.path()),
    );
    paths.retain(|path| path.extension() == Some("toml".as_ref()));
    paths.sort();
    let mut all = Vec::new();
    for path in paths {
        let File { folder, mend } = toml::from_str(&fs::read_to_string(&path).unwrap()).unwrap();
        for (place, mend) in mend.into_iter().enumerate() {
            let module = path.file_stem().unwrap().to_string_lossy().into();
            all.push(Mend { module, folder: folder.clone(), bit: 1 << place, ..mend });
        }
    }
    all
}

impl Edit {
    /// Gives the file, and its text before.
    pub fn apply(&self, folder: &Path, condition: &str) -> (PathBuf, String) {
        let (file, function) = self.r#in.split_once(' ').unwrap_or((&self.r#in, ""));
        let text = fs::read_to_string(folder.join(file)).unwrap();
        let gone = || -> usize { panic!("{}: the driver has no such place any more", self.r#in) };
        let definition = Regex::new(&format!(r"(?m)^(\w.*[ *])?{function}\([^;{{]*\{{")).unwrap();
        let (start, end) = match function {
            "" => (0, text.len()),
            _ => {
                let start = definition.find(&text).map_or_else(gone, |found| found.start());
                (start, start + text[start..].find("\n}").unwrap())
            }
        };
        let find = |words: &String| {
            text[start..end]
                .match_indices(words)
                .nth(self.nth.unwrap_or(1) - 1)
                .map_or_else(gone, |found| start + found.0)
        };
        let place = match (&self.before, &self.after) {
            (Some(words), _) => find(words),
            (_, Some(words)) => find(words) + text[find(words)..].find(';').unwrap() + 1,
            _ => start,
        };
        let (before, after) = text.split_at(place);
        let new_line = if before.ends_with('\n') { "\n" } else { "\n\t" };
        let put = self.put.replace("MENDED", condition).replace('\n', new_line);
        fs::write(folder.join(file), [before, &put, after].join(new_line)).unwrap();
        (folder.join(file), text)
    }
}

/// Debian's source for one kernel, in a folder.
pub struct Source {
    kernel: String,
    root: PathBuf,
}

impl Source {
    pub fn new(kernel: &str, root: &Path) -> Source {
        let fetched = said(rnicsim().args(["kernel", "source", "--kernel", kernel]).arg(root));
        assert_eq!(fetched.status, 0, "{fetched:?}");
        Source { kernel: kernel.into(), root: root.into() }
    }

    /// Of a path below `drivers`.
    pub fn path(&self, path: &str) -> PathBuf {
        self.root.join("drivers").join(path)
    }

    fn folder(&self, mend: &Mend) -> PathBuf {
        self.path(&mend.folder)
    }

    /// Builds the module at this path below `drivers`, as the source now is.
    pub fn make_module(&self, path: &str) -> PathBuf {
        let (folder, file) = path.rsplit_once('/').unwrap();
        let made = said(
            rnicsim()
                .args(["kernel", "make", "--kernel", &self.kernel])
                .arg(self.path(folder))
                .args(["--", file]),
        );
        assert_eq!(made.status, 0, "{}", made.err);
        self.path(path)
    }

    pub fn make(&self, mend: &Mend) -> PathBuf {
        self.make_module(&format!("{}/{}.ko", mend.folder, mend.module))
    }

    /// Makes the right or the wrong edit, as a patch would. Gives each file with its text before, edit by edit.
    pub fn patch(&self, mend: &Mend, is_right: bool) -> Vec<(PathBuf, String)> {
        let edits = if is_right { &mend.edit } else { &mend.wrong };
        assert!(!edits.is_empty());
        edits.iter().map(|edit| edit.apply(&self.folder(mend), "1")).collect()
    }

    /// Builds the modules of `mends` with their edits, each under its bit.
    pub fn build(&self, mends: &[&Mend]) -> BTreeMap<String, PathBuf> {
        let mut modules = BTreeMap::new();
        for mend in mends {
            for edit in &mend.edit {
                edit.apply(
                    &self.folder(mend),
                    &format!("({{ extern unsigned long mended; mended & {:#x}UL; }})", mend.bit),
                );
            }
            modules.entry(mend.module.clone()).or_insert_with(|| {
                let path = self.folder(mend).join(mend.edit[0].r#in.split(' ').next().unwrap());
                let parameter = "#include <linux/module.h>\nunsigned long mended;\nmodule_param(mended, ulong, 0644);\n";
                fs::write(&path, fs::read_to_string(&path).unwrap() + parameter).unwrap();
                mend
            });
        }
        modules.into_iter().map(|(name, mend)| (name, self.make(mend))).collect()
    }
}

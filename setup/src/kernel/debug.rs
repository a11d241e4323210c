//! The debug kernels: built once from Debian's source, with Debian's compiler.

use super::config::{self, KernelConfig, KernelKind};
use super::{DebianKernel, Kernel, Origin, files, kbuild};
use crate::debian::Choice;
use crate::process::run;
use crate::progress::Activity;
use crate::{Setup, tree};
use error::{Context, Error, Result};
use sim::Models;
use std::fs;
use std::path::{Path, PathBuf};

const BUILT_FRAGMENT: &str = include_str!("../../guest/kernel/built.config");
/// Part of the entries' names. Raise it when a change of the fragments is worth a new build to every user.
const REVISION: u32 = 3;
const SOURCE: &str = "linux-source";
/// About how many files a build compiles, for its progress bar.
const OBJECTS: u64 = 2000;
/// What stays of a build beside its top files and its modules: enough to build modules, and to read the drivers.
const KEPT: [&str; 5] = ["arch/x86", "include", "scripts", "tools/objtool", "drivers/infiniband"];
/// The code of the other checks, and of the stacks that they take. It is most of what a debug kernel runs, so it is built
/// for speed and without KASAN. A lock, timer or work in freed memory is still reported, by the code that calls these.
const CHECKERS: [&str; 9] = [
    "lockdep",
    "trace_preemptirq",
    "update",
    "debugobjects",
    "kmemleak",
    "stacktrace",
    "unwind_frame",
    "dumpstack_64",
    "extable",
];
/// Emulated, a call costs more than most functions do.
const FOR_SPEED: &str = "-O2 -finline-limit=1000 -fno-partial-inlining";

/// A kernel with sanitizers, lock checks and fault injection.
#[derive(Clone, Copy, Debug)]
pub struct DebugKernel {
    pub name: &'static str,
    /// The kernel whose source it is built from.
    pub base: DebianKernel,
}

fn is_kept(path: &Path, models: Models) -> bool {
    let models = models.iter().flat_map(|model| model.linux.source_folders);
    match path.extension().and_then(|ending| ending.to_str()) {
        Some("ko") => true,
        Some("o" | "a" | "cmd") => false,
        _ if path.components().count() == 1 => !path.to_string_lossy().starts_with(".tmp"),
        _ => KEPT.iter().chain(models).any(|folder| path.starts_with(folder)),
    }
}

impl DebugKernel {
    /// Builds it, unless the cache has it. A build that was interrupted goes on where it was.
    pub(crate) fn get(self, setup: &Setup) -> Result<Kernel> {
        let choice = self.choose_source(setup)?;
        let name = format!(
            "kernel-{}_{REVISION}{}{}",
            self.name,
            choice.digest(),
            kbuild::choose_compiler(setup)?.digest()
        );
        let what = format!("building the kernel {}, once", self.name);
        let root = setup.cache.ensure_slow(&name, &what, |root, step| {
            let folder = kbuild::unpack_source(setup, &choice, &[])?;
            self.configure(setup, &folder)?;
            shrink_stack_table(&folder)?;
            build(setup, &folder, step)?;
            for path in tree::walk(&folder) {
                if is_kept(&path, setup.models) && folder.join(&path).is_file() {
                    let to = root.join(&path);
                    tree::create(to.parent().unwrap_or(root))?;
                    fs::hard_link(folder.join(&path), to).machine("keep the built kernel")?;
                }
            }
            setup.cache.remove(&folder.file_name().unwrap_or_default().to_string_lossy())
        })?;
        let version =
            choice.packages.first().map(|package| package.version.clone()).unwrap_or_default();
        Ok(Kernel {
            origin: Some(Origin { kernel: self.base, version }),
            ..files::from_folder(&root)?
        })
    }

    fn choose_source(self, setup: &Setup) -> Result<Choice> {
        setup.debian.choose(&format!("kernel-{}", self.name), &self.base.suites(), |lists| {
            let start = format!("{SOURCE}-");
            let package = lists
                .closure(&[SOURCE])?
                .into_iter()
                .find(|package| package.name.starts_with(&start));
            Ok(vec![package.ok_or("Debian has none").machine("find the kernel's source")?])
        })
    }

    fn configure(self, setup: &Setup, folder: &Path) -> Result<()> {
        let wanted = config::fragment(setup.models, KernelKind::Debug) + BUILT_FRAGMENT;
        run(kbuild::make_whole(setup, folder)?.arg("tinyconfig"))?;
        let path = folder.join(".config");
        tree::write(&path, tree::read_text(&path)? + &wanted)?;
        run(kbuild::make_whole(setup, folder)?.arg("olddefconfig"))?;
        let config = KernelConfig::read(&path)?;
        let wanted = KernelConfig::parse(&wanted);
        let lacking = config.lacking(wanted.options());
        if !lacking.is_empty() {
            log::warn!("the kernel {} will lack {}", self.name, config::spell(&lacking));
        }
        match config.problems(setup.models, KernelKind::Debug).first() {
            Some(problem) => Err(Error::Machine(format!(
                "Debian's source has changed, and the kernel {} cannot be configured: {problem}",
                self.name
            ))),
            None => Ok(()),
        }
    }
}

/// With KASAN the table of stacks has its largest size, 16 MiB of pointers, and no option makes it smaller. To follow
/// those would take a quarter of each scan for leaks. A smaller table only has longer chains.
fn shrink_stack_table(folder: &Path) -> Result<()> {
    let path = folder.join("lib/stackdepot.c");
    let source = tree::read_text(&path)?;
    tree::write(&path, source.replace("_ORDER_MAX 20", "_ORDER_MAX 15"))
}

fn build(setup: &Setup, folder: &Path, step: &Activity) -> Result<()> {
    let is_object = |path: &&PathBuf| path.extension().is_some_and(|ending| ending == "o");
    let compiled = || tree::walk(folder).iter().filter(is_object).count() as u64;
    let mut make = kbuild::make_whole(setup, folder)?;
    for file in CHECKERS {
        make.args([format!("KASAN_SANITIZE_{file}.o=n"), format!("CFLAGS_{file}.o={FOR_SPEED}")]);
    }
    step.count(OBJECTS, compiled, || run(make.args(["--silent", "bzImage", "modules"])))
}

//! Compiles for guests, with the compiler of their own Debian release.

use crate::debian::{Choice, PREVIOUS, RELEASE};
use crate::process::run;
use crate::{Setup, digest, tools, tree};
use error::{Context, Result};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

const PACKAGES: &[&str] = &["gcc", "libc6-dev", "libibverbs-dev", "librdmacm-dev"];
/// In a system root that has more packages: a line with `-lNAME` for each of their libraries.
const LINK_FLAGS: &str = "link-flags";

/// What this process has built, by gcc's command. So all trials of a search have one program, and one build.
static BUILT: Mutex<BTreeMap<String, Vec<u8>>> = Mutex::new(BTreeMap::new());

/// gcc, with the headers and libraries that it sees.
pub struct Compiler {
    tools: PathBuf,
    system_root: PathBuf,
    /// Where relative paths start.
    folder: PathBuf,
    /// What follows every other flag.
    libraries: Vec<String>,
}

/// The packages of the compiler. What it builds is cached under their digest.
pub fn choose(setup: &Setup) -> Result<Choice> {
    setup.debian.choose("compiler", &[RELEASE], |lists| lists.closure(PACKAGES))
}

impl Compiler {
    /// It has rdma-core, and those of `packages` that are for building with.
    pub fn new(setup: &Setup, packages: &[String], folder: &Path) -> Result<Compiler> {
        let choice = choose(setup)?;
        let tools =
            setup.debian.entry(&choice, "fetching a C compiler for guests", |root, step| {
                setup.debian.unpack(&choice.packages, root, step)?;
                tools::make_runnable(root).machine("prepare the compiler")
            })?;
        let mut compiler = Compiler {
            system_root: tools.clone(),
            tools,
            folder: Path::new(".").join(folder),
            libraries: ["-Wl,--as-needed", "-lrdmacm", "-libverbs", "-lm"].map(String::from).into(),
        };
        let mut wanted: Vec<_> = packages.iter().map(String::as_str).collect();
        wanted.retain(|request| name_of(request).ends_with("-dev"));
        wanted.sort();
        if !wanted.is_empty() {
            compiler.system_root = system_root(setup, &compiler.tools, &wanted)?;
            let flags = tree::read_text(&compiler.system_root.join(LINK_FLAGS))?;
            compiler.libraries.extend(flags.lines().map(String::from));
        }
        Ok(compiler)
    }

    fn gcc(&self, source: &Path, flags: &[&str]) -> Command {
        let mut gcc = tools::command(&self.tools, "gcc");
        gcc.current_dir(&self.folder).arg("--sysroot").arg(&self.system_root);
        // No path of this host's is in the program, so that a run in lock-step is the same anywhere. The last that fits counts.
        let folder = self.folder.canonicalize().unwrap_or_default();
        let beside = source.parent().unwrap_or(source);
        gcc.env("PWD", &folder);
        for (path, name) in
            [(&*folder, "."), (beside, "."), (&self.tools, ""), (&self.system_root, "")]
        {
            gcc.arg(format!("-ffile-prefix-map={}={name}", path.display()));
        }
        gcc.args(["-O2", "-g", "-Wall", "-pthread"]).arg(source).args(flags);
        gcc
    }

    /// Compiles and links one C file. `flags` follow it, and may name more.
    ///
    /// No later command reuses the program: only a build can tell all that it would read.
    pub fn compile(&self, setup: &Setup, source: &Path, flags: &[&str]) -> Result<Vec<u8>> {
        let doing = format!("compile {}", source.display());
        let mut gcc = self.gcc(&std::path::absolute(source).input(&doing)?, flags);
        let key = format!("{:?}", gcc.args(&self.libraries));
        let mut built = BUILT.lock().expect("set-up does not panic");
        if let Some(program) = built.get(&key) {
            return Ok(program.clone());
        }
        let program =
            setup.cache.scratch(&format!("program-{}", digest::short([&key])), |folder| {
                run(gcc.arg("-o").arg(folder.join("program"))).input(&doing)?;
                tree::read(&folder.join("program"))
            })?;
        built.insert(key, program.clone());
        Ok(program)
    }
}

/// Without the `/RELEASE` that may follow it.
fn name_of(request: &str) -> &str {
    request.split_once('/').map_or(request, |(name, _)| name)
}

/// The compiler's files, with the `wanted` packages and all that they need.
fn system_root(setup: &Setup, tools: &Path, wanted: &[&str]) -> Result<PathBuf> {
    let what = format!("fetching the headers of {}", wanted.join(", "));
    let name =
        format!("headers-{}", digest::short(wanted.iter().chain([&&choose(setup)?.digest()[..]])));
    let choice = setup.debian.choose(&name, &[RELEASE, PREVIOUS], |lists| {
        let present = lists.closure(PACKAGES)?;
        let mut packages = lists.closure(wanted).input("use `packages`")?;
        packages.retain(|package| !present.contains(package));
        Ok(packages)
    })?;
    setup.debian.entry(&choice, &what, |root, step| {
        // Only the named ones are linked with: what they need may have libraries that clash.
        let (named, needed): (Vec<_>, Vec<_>) = choice
            .packages
            .iter()
            .cloned()
            .partition(|package| wanted.iter().any(|request| name_of(request) == package.name));
        setup.debian.unpack(&named, root, step)?;
        tree::write(&root.join(LINK_FLAGS), link_flags(&root.join(tree::LIBRARIES)))?;
        setup.debian.unpack(&needed, root, step)?;
        tools::make_runnable(root).and_then(|()| share(tools, root)).machine("prepare the headers")
    })
}

fn link_flags(folder: &Path) -> String {
    let flag = |file: &PathBuf| {
        let name = file.to_str()?.strip_prefix("lib")?.strip_suffix(".so")?;
        (!name.contains('/')).then(|| format!("-l{name}\n"))
    };
    tree::walk(folder).iter().filter_map(flag).collect()
}

/// Gives `to` a hard link to each file of `from` that it lacks.
fn share(from: &Path, to: &Path) -> std::io::Result<()> {
    for path in tree::walk(from) {
        let (old, new) = (from.join(&path), to.join(&path));
        if old.symlink_metadata()?.is_dir() {
            std::fs::create_dir_all(new)?;
        } else if new.symlink_metadata().is_err() {
            std::fs::hard_link(old, new)?;
        }
    }
    Ok(())
}

/// Compiles a C file of rnicsim's own against the guest's rdma-core.
pub fn compile(setup: &Setup, source: &Path, flags: &[&str]) -> Result<Vec<u8>> {
    Compiler::new(setup, &[], source.parent().unwrap_or(source))?.compile(setup, source, flags)
}

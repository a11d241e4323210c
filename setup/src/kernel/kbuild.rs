//! Builds modules for Debian's kernels, from their own source, headers and compiler.

use super::{Kernel, Origin};
use crate::debian::{Choice, RELEASE};
use crate::process::run;
use crate::tools::{self, ROOT};
use crate::tree::{self, LIBRARIES, LOADER};
use crate::{Setup, archives, digest};
use error::{Context, Error, Result};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

/// The starts of what the headers depend on, and a module's build does not.
const NOT_NEEDED: [&str; 3] = ["linux-image-", "linux-modules-", "linux-binary-"];
const C_LIBRARY: &str = "libc6";
/// What the build of a whole kernel runs.
const COMPILER: &[&str] = &["gcc", "libc6-dev", "make", "flex", "bison", "bc", "libelf-dev"];

/// `wanted` is what is to be fetched for the kernel.
fn origin<'a>(kernel: &'a Kernel, wanted: &str) -> Result<&'a Origin> {
    kernel.origin.as_ref().ok_or_else(|| {
        Error::Input(format!(
            "kernel {} is not one of Debian's, so its {wanted} cannot be fetched",
            kernel.release
        ))
    })
}

/// Why the lists lack what goes with a kernel.
fn outdated(origin: &Origin) -> impl Fn(Error) -> Error {
    let part = origin.kernel.part();
    move |error| {
        Error::Machine(format!(
            "{error}\nIf Debian has replaced this kernel since it was cached, `rnicsim cache clear {part}` fetches the new one"
        ))
    }
}

/// The kernel's headers, and the tools that they depend on.
fn choose_headers(setup: &Setup, kernel: &Kernel) -> Result<Choice> {
    let (origin, headers) =
        (origin(kernel, "headers")?, format!("linux-headers-{}", kernel.release));
    let mut suites = origin.kernel.suites();
    suites.push(RELEASE);
    setup.debian.choose(&headers, &suites, |lists| {
        let request = format!("{headers} (= {})", origin.version);
        let mut packages = lists.closure(&[&request, "make"]).map_err(outdated(origin))?;
        packages.retain(|package| !NOT_NEEDED.iter().any(|start| package.name.starts_with(start)));
        // Every release's programs run on the newest C library, whose loader has `--argv0`.
        packages.retain(|package| package.name != C_LIBRARY);
        packages.push(lists.find(&format!("{C_LIBRARY}/{RELEASE}"))?);
        Ok(packages)
    })
}

fn choose_source(setup: &Setup, kernel: &Kernel) -> Result<Choice> {
    let origin = origin(kernel, "source")?;
    let series: Vec<_> = origin.version.split(|c: char| !c.is_ascii_digit()).take(2).collect();
    let request = format!("linux-source-{} (= {})", series.join("."), origin.version);
    let name = format!("linux-source-{}-{}", kernel.release, digest::short(source_folders(setup)));
    setup.debian.choose(&name, &origin.kernel.suites(), |lists| {
        Ok(vec![lists.find(&request).map_err(outdated(origin))?])
    })
}

/// All that a kernel's build runs.
pub(super) fn choose_compiler(setup: &Setup) -> Result<Choice> {
    setup.debian.choose("kernel-compiler", &[RELEASE], |lists| lists.closure(COMPILER))
}

/// Chooses what builds modules for `kernel`, as far as Debian has that, and fetches none of it.
pub fn choose_tools(setup: &Setup, kernel: &Kernel) {
    if kernel.tree.is_none() {
        let _ = choose_headers(setup, kernel);
    }
    let _ = choose_source(setup, kernel);
}

/// The folder with the package `headers` and the tools that it depends on.
fn fetch_headers(setup: &Setup, choice: &Choice, headers: &str) -> Result<PathBuf> {
    setup.debian.entry(choice, "fetching the kernel's headers and compiler", |root, step| {
        setup.debian.unpack(&choice.packages, root, step)?;
        let makefile = root.join("usr/src").join(headers).join("Makefile");
        let text = tree::read_text(&makefile)?;
        tree::write(&makefile, text.replace("/usr/src/", &format!("$({ROOT})/usr/src/")))?;
        tools::make_runnable(root).machine("prepare the kernel's compiler")
    })
}

fn check_path(path: &Path) -> Result<()> {
    if path.to_string_lossy().contains([' ', ':', '$', '#', '\'', '"', ',']) {
        return Err(Error::Input(format!(
            "the kernel's build system cannot work in {}: its path has a space or one of :$#,'\"",
            path.display()
        )));
    }
    Ok(())
}

fn jobs() -> String {
    format!("-j{}", std::thread::available_parallelism().map_or(1, usize::from))
}

/// The `make` of the tools in `root`, to run in a kernel's `tree` on all cores.
fn make_in(root: &Path, tree: &Path) -> Result<Command> {
    check_path(root)?;
    let mut make = tools::command(root, "make");
    make.arg("-C").arg(tree);
    make.arg(format!("MAKE={}", root.join("usr/bin/make").display()));
    make.arg(jobs());
    Ok(make)
}

/// The folder with all that a kernel's build runs.
fn compiler(setup: &Setup) -> Result<PathBuf> {
    let choice = choose_compiler(setup)?;
    setup.debian.entry(&choice, "fetching a compiler for kernels", |root, step| {
        setup.debian.unpack(&choice.packages, root, step)?;
        tools::make_runnable(root).machine("prepare the kernel's compiler")
    })
}

/// `make`, ready to work in the tree of a debug kernel.
pub(super) fn make_whole(setup: &Setup, folder: &Path) -> Result<Command> {
    let root = compiler(setup)?;
    let mut make = make_in(&root, folder)?;
    make.env("BISON_PKGDATADIR", root.join("usr/share/bison")).env("M4", root.join("usr/bin/m4"));
    // The build's own programs are made for the compiler's C library, and run on it.
    let root = root.display();
    make.arg(format!("HOSTCC=gcc --sysroot={root}"));
    make.arg(format!(
        "HOSTLDFLAGS=-Wl,--dynamic-linker={root}/{LOADER},--disable-new-dtags,-rpath={root}/{LIBRARIES}"
    ));
    make.env("KBUILD_BUILD_USER", "rnicsim").env("KBUILD_BUILD_HOST", "rnicsim");
    make.env("KBUILD_BUILD_TIMESTAMP", "Thu Jan  1 00:00:00 UTC 2026")
        .env("KBUILD_BUILD_VERSION", "1");
    // A user who builds kernels may have these set.
    for variable in ["ARCH", "CROSS_COMPILE", "KBUILD_OUTPUT", "KCONFIG_CONFIG", "LLVM"] {
        make.env_remove(variable);
    }
    Ok(make)
}

/// `make`, ready to build the modules in `folder`.
pub fn make(setup: &Setup, kernel: &Kernel, folder: &Path) -> Result<Command> {
    let mut make = match &kernel.tree {
        // The user's own tree was built with the host's tools.
        Some(tree) if kernel.origin.is_none() => {
            let mut make = Command::new("make");
            make.arg("-C").arg(tree).arg(jobs());
            make
        }
        Some(tree) => make_whole(setup, tree)?,
        None => {
            let headers = format!("linux-headers-{}", kernel.release);
            let root = fetch_headers(setup, &choose_headers(setup, kernel)?, &headers)?;
            make_in(&root, &root.join("usr/src").join(headers))?
        }
    };
    let folder = folder.canonicalize().input(format_args!("read {}", folder.display()))?;
    check_path(&folder)?;
    make.arg("CONFIG_DEBUG_INFO_BTF_MODULES=");
    // Debian's kernels lack the first, and the debug kernels the second.
    make.args(["CONFIG_RDMA_SIW=m", "CONFIG_RDMA_RXE=m"]);
    make.arg(format!("M={}", folder.display()));
    // An RDMA driver finds its Ethernet driver's headers by way of the kernel's own tree, which headers alone lack.
    // No path of this host's is in the module's code, so that a run in lock-step is the same anywhere.
    let mut flags = vec![format!("-fmacro-prefix-map={}/=", folder.display())];
    for part in setup.models.iter().flat_map(|model| model.linux.include_folders) {
        let mut places = folder.ancestors().map(|above| above.join(part));
        if let Some(headers) = places.find(|place| place.is_dir()) {
            flags.push(format!("-I{0} -fmacro-prefix-map={0}/=", headers.display()));
        }
    }
    // The RDMA core and `ice` name their trace headers by a path that starts two folders below the tree's top.
    let is_two_below = |above: &&Path| above.parent().is_some_and(|top| top.ends_with("drivers"));
    if let Some(above) = folder.ancestors().find(is_two_below) {
        flags.push(format!("-I{}", above.display()));
    }
    make.arg(format!("KCPPFLAGS={}", flags.join(" ")));
    Ok(make)
}

fn source_folders(setup: &Setup) -> Vec<&'static str> {
    let mut parts = vec!["drivers/infiniband", "drivers/nvme/host", "drivers/nvme/target"];
    parts.extend(setup.models.iter().flat_map(|model| model.linux.source_folders));
    parts
}

/// The folder with the RDMA drivers' part of the kernel's source.
pub fn source(setup: &Setup, kernel: &Kernel) -> Result<PathBuf> {
    unpack_source(setup, &choose_source(setup, kernel)?, &source_folders(setup))
}

/// A folder with these `parts` of a package of the kernel's source. Without any it has all.
pub(super) fn unpack_source(setup: &Setup, choice: &Choice, parts: &[&str]) -> Result<PathBuf> {
    setup.debian.entry(choice, "fetching the kernel's source", |root, step| {
        let packed = root.join("packed");
        setup.debian.unpack(&choice.packages, &packed, step)?;
        let name = choice.packages.first().map_or("", |package| &package.name);
        let unpack = || {
            let file = File::open(packed.join(format!("usr/src/{name}.tar.xz")))?;
            for entry in tar::Archive::new(archives::unpacked(file)?).entries()? {
                let mut entry = entry?;
                let inside: PathBuf = entry.path()?.components().skip(1).collect();
                if parts.is_empty() || parts.iter().any(|part| inside.starts_with(part)) {
                    entry.unpack_in(&packed)?;
                }
            }
            let mut top = fs::read_dir(packed.join(name))?.flatten();
            top.try_for_each(|entry| fs::rename(entry.path(), root.join(entry.file_name())))
        };
        unpack().map_err(archives::with_causes).machine("unpack the kernel's source")?;
        tree::remove(&packed)
    })
}

/// The module `siw`. Debian's kernels lack it, so it is built from their source.
pub fn siw(setup: &Setup, kernel: &Kernel) -> Result<PathBuf> {
    let version = choose_headers(setup, kernel)?.digest() + &choose_source(setup, kernel)?.digest();
    let name = format!("siw-{}_{version}", kernel.release);
    let entry = setup.cache.ensure_slow(&name, "building siw", |entry, _| {
        std::thread::scope(|scope| {
            let source = scope.spawn(|| source(setup, kernel));
            let mut make = make(setup, kernel, entry)?;
            let source = source.join().expect("set-up does not panic")?;
            tree::copy(&source.join("drivers/infiniband/sw/siw"), entry)?;
            run(make.arg("modules"))
        })
    })?;
    Ok(entry.join("siw.ko"))
}

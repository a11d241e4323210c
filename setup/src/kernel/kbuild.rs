//! Builds modules for Debian's kernels, from their own source, headers and compiler.

use super::{Kernel, Origin};
use crate::debian::{Apt, Package, RELEASE};
use crate::process::run;
use crate::progress::Activity;
use crate::tools::{self, ROOT};
use crate::tree::{self, LIBRARIES, LOADER};
use crate::{Setup, digest};
use error::{Context, Error, Result};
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

fn outdated(error: Error) -> Error {
    Error::Machine(format!(
        "{error}\nIf Debian has replaced this kernel since it was cached, `rnicsim cache clear` fetches the new one"
    ))
}

/// The folder with the package `headers` and the tools that it depends on.
fn fetch_headers(setup: &Setup, origin: &Origin, headers: &str) -> Result<PathBuf> {
    setup.cache.ensure_slow(headers, "fetching the kernel's headers and compiler", |root, step| {
        let apt = setup.debian.apt(&origin.kernel.suites())?;
        let request = format!("{headers}={}", origin.version);
        let mut packages =
            apt.closure(origin.kernel.suite, &[&request, "make"]).map_err(outdated)?;
        packages.retain(|package| !NOT_NEEDED.iter().any(|start| package.name.starts_with(start)));
        // Every release's programs run on the newest C library, whose loader has `--argv0`.
        packages.retain(|package| package.name != C_LIBRARY);
        apt.unpack(&packages, root, step)?;
        let newest = setup.debian.apt(&[RELEASE])?;
        newest.unpack(&newest.find(&[C_LIBRARY])?, root, step)?;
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

/// The `make` of the tools in `root`, to run in a kernel's `tree` on all cores.
fn make_in(root: &Path, tree: &Path) -> Result<Command> {
    check_path(root)?;
    let mut make = tools::command(root, "make");
    make.arg("-C").arg(tree);
    make.arg(format!("MAKE={}", root.join("usr/bin/make").display()));
    make.arg(format!("-j{}", std::thread::available_parallelism().map_or(1, usize::from)));
    Ok(make)
}

/// The folder with all that a kernel's build runs.
fn compiler(setup: &Setup) -> Result<PathBuf> {
    setup.cache.ensure_slow("kernel-compiler", "fetching a compiler for kernels", |root, step| {
        let apt = setup.debian.apt(&[RELEASE])?;
        apt.unpack(&apt.closure(RELEASE, COMPILER)?, root, step)?;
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
    // A user who builds kernels may have these set.
    for variable in ["ARCH", "CROSS_COMPILE", "KBUILD_OUTPUT", "KCONFIG_CONFIG", "LLVM"] {
        make.env_remove(variable);
    }
    Ok(make)
}

/// `make`, ready to build the modules in `folder`.
pub fn make(setup: &Setup, kernel: &Kernel, folder: &Path) -> Result<Command> {
    let origin = origin(kernel, "headers")?;
    let mut make = match &kernel.tree {
        Some(tree) => make_whole(setup, tree)?,
        None => {
            let headers = format!("linux-headers-{}", kernel.release);
            let root = fetch_headers(setup, origin, &headers)?;
            make_in(&root, &root.join("usr/src").join(headers))?
        }
    };
    let folder = folder.canonicalize().input(format_args!("read {}", folder.display()))?;
    check_path(&folder)?;
    make.arg("CONFIG_DEBUG_INFO_BTF_MODULES=");
    make.arg(format!("M={}", folder.display()));
    // An RDMA driver finds its Ethernet driver's headers by way of the kernel's own tree, which headers alone lack.
    let mut includes = Vec::new();
    for part in setup.models.iter().flat_map(|model| model.linux.include_folders) {
        let mut places = folder.ancestors().map(|above| above.join(part));
        if let Some(headers) = places.find(|place| place.is_dir()) {
            includes.push(format!("-I{}", headers.display()));
        }
    }
    if !includes.is_empty() {
        make.arg(format!("KCPPFLAGS={}", includes.join(" ")));
    }
    Ok(make)
}

/// The folder with the RDMA drivers' part of the kernel's source.
pub fn source(setup: &Setup, kernel: &Kernel) -> Result<PathBuf> {
    let origin = origin(kernel, "source")?;
    let series: Vec<_> = origin.version.split(|c: char| !c.is_ascii_digit()).take(2).collect();
    let package = format!("linux-source-{}", series.join("."));
    let mut parts = vec!["drivers/infiniband"];
    parts.extend(setup.models.iter().flat_map(|model| model.linux.source_folders));
    let name = format!("linux-source-{}-{}", kernel.release, digest::short(&parts));
    setup.cache.ensure_slow(&name, "fetching the kernel's source", |root, step| {
        let apt = setup.debian.apt(&origin.kernel.suites())?;
        let found = apt.find(&[&format!("{package}={}", origin.version)]).map_err(outdated)?;
        found.into_iter().try_for_each(|found| unpack_source(&apt, found, &parts, root, step))
    })
}

/// Unpacks these `parts` of a package of the kernel's source into `root`. Without any it is all.
pub(super) fn unpack_source(
    apt: &Apt,
    package: Package,
    parts: &[&str],
    root: &Path,
    step: &Activity,
) -> Result<()> {
    let (packed, name) = (root.join("packed"), package.name.clone());
    apt.unpack(&[package], &packed, step)?;
    let mut tar = Command::new("tar");
    tar.args(["-I", "xz -T0", "--strip-components=1", "-C"]).arg(root);
    tar.arg("-xf").arg(packed.join(format!("usr/src/{name}.tar.xz")));
    run(tar.args(parts.iter().map(|part| format!("{name}/{part}"))))?;
    tree::remove(&packed)
}

/// The module `siw`. Debian's kernels lack it, so it is built from their source.
pub fn siw(setup: &Setup, kernel: &Kernel) -> Result<PathBuf> {
    let name = format!("siw-{}", kernel.release);
    let entry = setup.cache.ensure_slow(&name, "building siw", |entry, _| {
        std::thread::scope(|scope| {
            let source = scope.spawn(|| source(setup, kernel));
            let mut make = make(setup, kernel, entry)?;
            let source = source.join().expect("set-up does not panic")?;
            tree::copy(&source.join("drivers/infiniband/sw/siw"), entry)?;
            run(make.args(["CONFIG_RDMA_SIW=m", "modules"]))
        })
    })?;
    Ok(entry.join("siw.ko"))
}

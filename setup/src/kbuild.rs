//! Builds modules for Debian's kernels, from their own source, headers and compiler.

use crate::cache::digest;
use crate::debian::RELEASE;
use crate::kernel::{Kernel, Origin};
use crate::process::run;
use crate::tools::{self, ROOT};
use crate::{Setup, tree};
use devmodel::MODELS;
use error::{Context, Error, Result};
use std::path::{Path, PathBuf};
use std::process::Command;

/// The starts of what the headers depend on, and a module's build does not.
const NOT_NEEDED: [&str; 3] = ["linux-image-", "linux-modules-", "linux-binary-"];
const C_LIBRARY: &str = "libc6";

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

/// `make`, ready to build the modules in `folder`.
pub fn make(setup: &Setup, kernel: &Kernel, folder: &Path) -> Result<Command> {
    let headers = format!("linux-headers-{}", kernel.release);
    let root = fetch_headers(setup, origin(kernel, "headers")?, &headers)?;
    let folder = folder.canonicalize().input(format_args!("read {}", folder.display()))?;
    for path in [&root, &folder] {
        if path.to_string_lossy().contains([' ', ':', '$', '#', '\'', '"', ',']) {
            return Err(Error::Input(format!(
                "the kernel's build system cannot work in {}: its path has a space or one of :$#,'\"",
                path.display()
            )));
        }
    }
    let mut make = tools::command(&root, "make");
    make.arg("-C").arg(root.join("usr/src").join(headers));
    make.arg(format!("MAKE={}", root.join("usr/bin/make").display()));
    make.arg("CONFIG_DEBUG_INFO_BTF_MODULES=");
    make.arg(format!("M={}", folder.display()));
    make.arg(format!("-j{}", std::thread::available_parallelism().map_or(1, usize::from)));
    // An RDMA driver finds its Ethernet driver's headers by way of the kernel's own tree, which headers alone lack.
    let mut includes = Vec::new();
    for part in MODELS.iter().flat_map(|model| model.linux.include_folders) {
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
    parts.extend(MODELS.iter().flat_map(|model| model.linux.source_folders));
    let name = format!("linux-source-{}-{}", kernel.release, digest(&parts));
    setup.cache.ensure_slow(&name, "fetching the kernel's source", |root, step| {
        let packed = root.join("packed");
        let apt = setup.debian.apt(&origin.kernel.suites())?;
        let found = apt.find(&[&format!("{package}={}", origin.version)]).map_err(outdated)?;
        apt.unpack(&found, &packed, step)?;
        let mut tar = Command::new("tar");
        tar.args(["-I", "xz -T0", "--strip-components=1", "-C"]).arg(root);
        tar.arg("-xf").arg(packed.join(format!("usr/src/{package}.tar.xz")));
        run(tar.args(parts.iter().map(|part| format!("{package}/{part}"))))?;
        tree::remove(&packed)
    })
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

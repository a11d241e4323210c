//! Compiles for guests, with the compiler of their own Debian release.
//!
//! That compiler needs a newer C library than the host may have. So each of its programs is moved
//! aside, and a script in its place starts it through the loader of its own tree.

use crate::cache::digest;
use crate::debian::{Apt, RELEASE};
use crate::process::output;
use crate::{Kernel, Setup, tree};
use error::{Context, Error, Result};
use std::fs;
use std::os::unix::fs::{FileExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

/// The variable that tells those scripts where their tree is.
const ROOT: &str = "RNICSIM_TOOLS";

/// Programs name their loader within their first page.
fn is_dynamic_program(path: &Path) -> bool {
    let mut start = [0; 4096];
    let runnable = path
        .symlink_metadata()
        .is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o100 != 0);
    let read =
        runnable && fs::File::open(path).and_then(|file| file.read_at(&mut start, 0)).is_ok();
    read && start.starts_with(b"\x7fELF")
        && start.windows(15).any(|text| text == b"/lib64/ld-linux")
}

fn make_runnable(root: &Path) -> std::io::Result<()> {
    for relative in tree::walk(root) {
        let path = root.join(&relative);
        if let Some(target) = fs::read_link(&path)
            .ok()
            .and_then(|target| Some(target.strip_prefix("/").ok()?.to_owned()))
        {
            fs::remove_file(&path)?;
            symlink(
                relative.components().skip(1).map(|_| "..").collect::<PathBuf>().join(target),
                &path,
            )?;
        } else if is_dynamic_program(&path) && !relative.to_string_lossy().contains(".so") {
            let (name, loader, libraries) = (relative.display(), tree::LOADER, tree::LIBRARIES);
            fs::rename(&path, path.with_added_extension("elf"))?;
            let search = format!("${ROOT}/{libraries}:${ROOT}/lib/x86_64-linux-gnu");
            fs::write(
                &path,
                format!(
                    "#!/bin/sh\nexec \"${ROOT}/{loader}\" --library-path \"{search}\" --argv0 \"$0\" \"${ROOT}/{name}.elf\" \"$@\"\n"
                ),
            )?;
            fs::set_permissions(&path, fs::Permissions::from_mode(0o755))?;
        }
    }
    for folder in tree::MERGED.into_iter().filter(|folder| !root.join(folder).exists()) {
        symlink(Path::new("usr").join(folder), root.join(folder))?;
    }
    Ok(())
}

fn tool(root: &Path, program: &str) -> Command {
    let mut path = root.join("usr/bin").into_os_string();
    path.extend([":".into(), std::env::var_os("PATH").unwrap_or_default()]);
    let mut command = Command::new(root.join("usr/bin").join(program));
    command.env(ROOT, root).env("PATH", path);
    command
}

impl Setup {
    /// Compiles one C file against the guest's rdma-core. `flags` follow the file.
    pub(crate) fn compile(&self, source: &Path, flags: &[&str]) -> Result<Vec<u8>> {
        let root = self.cache.ensure("compiler", "fetching a C compiler for guests", |root| {
            let apt = Apt::new(self, &[RELEASE])?;
            apt.unpack(
                &apt.closure(RELEASE, &["gcc", "libc6-dev", "libibverbs-dev", "librdmacm-dev"])?,
                root,
            )?;
            make_runnable(root).machine("prepare the compiler")
        })?;
        let gcc = |step: &[&str]| {
            let mut gcc = tool(&root, "gcc");
            gcc.arg("--sysroot")
                .arg(&root)
                .args(["-O2", "-g", "-Wall", "-pthread"])
                .args(step)
                .arg(source);
            gcc
        };
        let doing = format!("compile {}", source.display());
        // Keyed by the preprocessed text, so that a changed header counts.
        let text = output(&mut gcc(&["-E", "-P"])).input(&doing)?;
        let entry = self.cache.ensure(
            &format!("program-{}", digest([&text, flags.join(" ").as_bytes()])),
            "",
            |entry| {
                output(gcc(&[]).args(flags).arg("-o").arg(entry.join("program")))
                    .input(&doing)
                    .map(|_| ())
            },
        )?;
        tree::read(&entry.join("program"))
    }

    fn origin<'a>(kernel: &'a Kernel, wanted: &str) -> Result<(&'static [&'static str], &'a str)> {
        let origin = kernel.debian.as_ref().map(|(suites, version)| (*suites, &version[..]));
        origin.ok_or_else(|| {
            Error::Input(format!(
                "kernel {} is not one of Debian's, so its {wanted} cannot be fetched",
                kernel.release
            ))
        })
    }

    /// `make`, ready to build the modules in `folder` for one of Debian's kernels.
    pub fn kernel_make(&self, kernel: &Kernel, folder: &Path) -> Result<Command> {
        let ((suites, version), headers) =
            (Setup::origin(kernel, "headers")?, format!("linux-headers-{}", kernel.release));
        let root =
            self.cache.ensure(&headers, "fetching the kernel's headers and compiler", |root| {
                let apt = Apt::new(self, suites)?;
                let mut packages = apt
                    .closure(suites[suites.len() - 1], &[&format!("{headers}={version}"), "make"])
                    .map_err(outdated)?;
                packages.retain(|package| {
                    !["linux-image-", "linux-modules-", "linux-binary-", "libc6="]
                        .iter()
                        .any(|skipped| package.starts_with(skipped))
                });
                apt.unpack(&packages, root)?;
                drop(apt);
                // Every release's programs run on the newest C library, whose loader has `--argv0`.
                let newest = Apt::new(self, &[RELEASE])?;
                newest.unpack(&["libc6".into()], root)?;
                let makefile = root.join("usr/src").join(&headers).join("Makefile");
                let text = String::from_utf8_lossy(&tree::read(&makefile)?)
                    .replace("/usr/src/", &format!("$({ROOT})/usr/src/"));
                tree::write(&makefile, text)?;
                make_runnable(root).machine("prepare the kernel's compiler")
            })?;
        let mut make = tool(&root, "make");
        make.arg("-C")
            .arg(root.join("usr/src").join(headers))
            .arg(format!("MAKE={}", root.join("usr/bin/make").display()))
            .arg("CONFIG_DEBUG_INFO_BTF_MODULES=");
        let folder = folder.canonicalize().input(format_args!("read {}", folder.display()))?;
        if let Some(odd) = [&root, &folder]
            .into_iter()
            .find(|path| path.to_string_lossy().contains([' ', ':', '$', '#', '\'', '"', ',']))
        {
            return Err(Error::Input(format!(
                "the kernel's build system cannot work in {}: its path has a space or one of :$#,'\"",
                odd.display()
            )));
        }
        make.arg(format!("M={}", folder.display()))
            .arg(format!("-j{}", std::thread::available_parallelism().map_or(1, usize::from)));
        // An RDMA driver finds its Ethernet driver's headers by way of the kernel's own tree, which headers alone lack.
        let mut includes = Vec::new();
        for part in devmodel::MODELS.iter().flat_map(|model| model.linux.include_folders) {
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

    /// Copies the RDMA drivers' part of the source of one of Debian's kernels.
    pub fn copy_kernel_source(&self, kernel: &Kernel, to: &Path) -> Result<()> {
        tree::copy(&self.kernel_source(kernel)?, to)
    }

    fn kernel_source(&self, kernel: &Kernel) -> Result<PathBuf> {
        let (suites, version) = Setup::origin(kernel, "source")?;
        let series: Vec<_> = version.split(|c: char| !c.is_ascii_digit()).take(2).collect();
        let package = format!("linux-source-{}", series.join("."));
        self.cache.ensure(
            &format!("linux-source-{}", kernel.release),
            "fetching the kernel's source",
            |root| {
                let packed = root.join("packed");
                Apt::new(self, suites)?
                    .unpack(&[format!("{package}={version}")], &packed)
                    .map_err(outdated)?;
                let mut tar = Command::new("tar");
                tar.args(["-I", "xz -T0", "--strip-components=1", "-xf"])
                    .arg(packed.join(format!("usr/src/{package}.tar.xz")))
                    .arg("-C")
                    .arg(root);
                tar.arg(format!("{package}/drivers/infiniband"));
                for part in devmodel::MODELS.iter().flat_map(|model| model.linux.source_folders) {
                    tar.arg(format!("{package}/{part}"));
                }
                output(&mut tar)?;
                fs::remove_dir_all(packed).machine("remove the packed source")
            },
        )
    }

    /// Debian's kernels lack `siw`, so it is built from their source.
    pub(crate) fn siw(&self, kernel: &Kernel) -> Result<PathBuf> {
        let entry =
            self.cache.ensure(&format!("siw-{}", kernel.release), "building siw", |entry| {
                tree::copy(&self.kernel_source(kernel)?.join("drivers/infiniband/sw/siw"), entry)?;
                output(self.kernel_make(kernel, entry)?.args(["CONFIG_RDMA_SIW=m", "modules"]))
                    .map(|_| ())
            })?;
        Ok(entry.join("siw.ko"))
    }
}

fn outdated(error: Error) -> Error {
    Error::Machine(format!(
        "{error}\nIf Debian has replaced this kernel since it was cached, `rnicsim cache clear` fetches the new one"
    ))
}

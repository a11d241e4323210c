//! `rnicsim kernel`.

use crate::Status;
use crate::cli::Kernel;
use error::{Context, Error, Result};
use runner::report::tables::align;
use setup::config::{self, KernelConfig, KernelKind};
use setup::{DEBIAN_KERNELS, DEBUG_KERNELS, STOCK, Setup, registry};
use std::path::{Path, PathBuf};

pub fn kernel(command: Kernel, setup: &Setup) -> Result<Status> {
    match command {
        Kernel::Add { name, path } => {
            say!("`{name}` is Linux {}", registry::add(&setup.cache, &name, &path)?)
        }
        Kernel::Remove { name } => registry::remove(&name)?,
        Kernel::List => list()?,
        Kernel::Source { folder, kernel } => {
            if folder.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
                return Err(Error::Input(format!(
                    "{} is not empty, and what is in it could be overwritten",
                    folder.display()
                )));
            }
            setup.copy_kernel_source(&setup.kernel(&kernel, "".as_ref())?, &folder)?;
            say!("The drivers are in {}", folder.join("drivers").display());
        }
        Kernel::Make { folder, kernel, arguments } => {
            let is_clean = arguments.iter().any(|target| target == "clean");
            let mut make = setup.kernel_make(&setup.kernel(&kernel, "".as_ref())?, &folder)?;
            if !make.args(arguments).status().machine("run make")?.success() {
                return Ok(Status::Failed);
            }
            let is_module = |path: &PathBuf| setup::module_name(path).is_some();
            if !is_clean && !setup::tree::walk(&folder).iter().any(is_module) {
                return Err(Error::Input(format!(
                    "no module was built in {}: the kernel's configuration may lack the option that its Makefile asks for. Give that, as in `-- CONFIG_NAME=m`",
                    folder.display()
                )));
            }
        }
        Kernel::Config { debug, check } => {
            let kind = if debug { KernelKind::Debug } else { KernelKind::Plain };
            match check {
                Some(path) => check_config(&path, kind, setup)?,
                None => say!("{}", config::fragment(setup.models, kind).trim_end()),
            }
        }
    }
    Ok(Status::Passed)
}

fn list() -> Result<()> {
    let mut rows = vec![vec![STOCK.into(), "the default: 6.12".into()]];
    for kernel in DEBIAN_KERNELS {
        rows.push(vec![kernel.name.into(), format!("from Debian {}", kernel.suite)]);
    }
    for kernel in DEBUG_KERNELS {
        let remark = format!("{} with sanitizers, built on first use", kernel.base.name);
        rows.push(vec![kernel.name.into(), remark]);
    }
    for (name, path) in registry::list()? {
        let remark = if path.exists() { "" } else { "(gone)" };
        rows.push(vec![name, path.display().to_string(), remark.into()]);
    }
    say!("{}", align(&rows));
    Ok(())
}

fn check_config(path: &Path, kind: KernelKind, setup: &Setup) -> Result<()> {
    let config = KernelConfig::read(path)?;
    let problems = config.problems(setup.models, kind);
    if !problems.is_empty() {
        return Err(Error::Input(format!(
            "{} will not do:\n  {}\n`rnicsim kernel config{}` prints what to merge into it",
            path.display(),
            problems.join("\n  "),
            if kind == KernelKind::Debug { " --debug" } else { "" }
        )));
    }
    say!(
        "ok {}: it has the drivers for {}",
        path.display(),
        config.drivers(setup.models).join(", ")
    );
    Ok(())
}

//! `rnicsim kernel`.

use crate::Status;
use crate::cli::Kernel;
use crate::report::tables::align;
use error::{Context, Error, Result};
use setup::{DEBIAN_KERNELS, STOCK, Setup, registry};

pub fn kernel(command: Kernel, setup: &Setup) -> Result<Status> {
    match command {
        Kernel::Add { name, path } => {
            say!("`{name}` is Linux {}", registry::add(setup, &name, &path)?)
        }
        Kernel::Remove { name } => registry::remove(&name)?,
        Kernel::List => {
            let debian = DEBIAN_KERNELS.map(|(name, suites)| {
                vec![name.into(), format!("from Debian {}", suites[suites.len() - 1])]
            });
            let added = registry::list()?.into_iter().map(|(name, path)| {
                vec![
                    name,
                    path.display().to_string(),
                    if path.exists() { "" } else { "(gone)" }.into(),
                ]
            });
            say!(
                "{}",
                align(
                    &[vec![STOCK.into(), "the default: 6.12".into()]]
                        .into_iter()
                        .chain(debian)
                        .chain(added)
                        .collect::<Vec<_>>()
                )
            );
        }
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
            let made = setup
                .kernel_make(&setup.kernel(&kernel, "".as_ref())?, &folder)?
                .args(arguments)
                .status()
                .machine("run make")?;
            return Ok(if made.success() { Status::Passed } else { Status::Failed });
        }
    }
    Ok(Status::Passed)
}

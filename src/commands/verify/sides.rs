//! The guests with the change and without it, and the modules in which they differ.

use crate::cli::{GuestOptions, Verify};
use error::{Error, Result};
use scenario::Scenario;
use setup::{Kernel, STOCK, Setup, module_name};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

pub struct Sides {
    pub with: GuestOptions,
    pub without: GuestOptions,
}

pub fn kernel_name(side: &GuestOptions) -> &str {
    side.kernel.as_deref().unwrap_or(STOCK)
}

pub fn kernel(side: &GuestOptions, setup: &Setup) -> Result<Kernel> {
    setup.kernel(kernel_name(side), "".as_ref())
}

impl Sides {
    pub fn new(options: &Verify, setup: &Setup) -> Result<Sides> {
        let (modules, mut kernels): (Vec<_>, Vec<_>) =
            options.base.iter().partition(|base| module_name(base.as_ref()).is_some());
        if kernels.len() > 1 {
            return Err(Error::Input("--base takes modules, and at most one kernel".into()));
        }
        let with = GuestOptions {
            kernel: options.kernel.clone(),
            modules: options.modules.clone(),
            ..GuestOptions::default()
        };
        let usual = if with.modules.is_empty() { STOCK } else { kernel_name(&with) };
        let without = GuestOptions {
            kernel: Some(kernels.pop().map_or(usual, String::as_str).into()),
            modules: modules.into_iter().map(PathBuf::from).collect(),
            ..GuestOptions::default()
        };
        for side in [&with, &without] {
            setup.check_kernel(kernel_name(side))?;
            if let Some(path) =
                side.modules.iter().find(|path| !path.is_file() || module_name(path).is_none())
            {
                return Err(Error::Input(format!("{} is no module's file", path.display())));
            }
        }
        if (kernel_name(&with), &with.modules) == (kernel_name(&without), &without.modules) {
            return Err(Error::Input(
                "the change and its base are the same: give another --base".into(),
            ));
        }
        Ok(Sides { with, without })
    }

    /// The file of each module that has the change, by its name. Of a kernel's, only those that `scenarios` name count.
    pub fn changed_modules(
        &self,
        scenarios: &[Scenario],
        setup: &Setup,
    ) -> Result<BTreeMap<String, PathBuf>> {
        let (ours, theirs) = (kernel(&self.with, setup)?, kernel(&self.without, setup)?);
        let guests = scenarios.iter().flat_map(|scenario| &scenario.topology.guests);
        let content = |path: Option<&Path>| path.and_then(|path| setup.cache.digest_of(path).ok());
        let mut changed = BTreeMap::new();
        for name in BTreeSet::from_iter(guests.flat_map(|guest| guest.named_modules())) {
            if let Some(path) = ours.module(&name)
                && ours.image != theirs.image
                && content(Some(path)) != content(theirs.module(&name))
            {
                changed.insert(name, path.to_owned());
            }
        }
        changed.extend(
            self.with.modules.iter().filter_map(|path| Some((module_name(path)?, path.clone()))),
        );
        Ok(changed)
    }
}

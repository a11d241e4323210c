//! `rnicsim setup` and `rnicsim cache`.

use super::serve::default_scenario;
use crate::cli::{CacheAction, GuestOptions};
use crate::report::tables::align;
use crate::report::text::one_line;
use crate::scenario::Scenario;
use qemu::guest::agent::quote;
use qemu::setup::{STOCK, Setup};
use qemu::{Error, Result};
use std::path::PathBuf;

pub fn setup(arguments: &[PathBuf], options: &GuestOptions, setup: &Setup) -> Result<()> {
    let scenarios = Scenario::load_all(arguments)?;
    let emulator = setup.emulator()?;
    let kernel = setup.kernel(options.kernel.as_deref().unwrap_or(STOCK), "".as_ref())?;
    let accelerator = if setup.accelerator(&kernel)? == "kvm" {
        "KVM"
    } else {
        "TCG, as KVM is absent or does not work"
    };
    let command: Vec<_> =
        emulator.words.iter().map(|word| quote(&word.to_string_lossy())).collect();
    let mut rows = vec![
        ("cache".to_owned(), setup.cache.root.display().to_string()),
        ("qemu".into(), emulator.version.clone()),
        ("qemu-command".into(), command.join(" ")),
        ("accelerator".into(), accelerator.into()),
        ("kernel".into(), kernel.release.clone()),
        ("kernel-image".into(), kernel.image.display().to_string()),
    ];
    let cards = devmodel::MODELS
        .iter()
        .map(|model| default_scenario(model.name, false))
        .collect::<Result<Vec<_>>>()?;
    let own = scenarios.into_iter().map(|scenario| (scenario, true));
    for (mut scenario, asked_for) in cards.into_iter().map(|card| (card, false)).chain(own) {
        scenario.apply(options);
        let state = match scenario.prepare(setup) {
            Ok(_) => "ready".into(),
            Err(Error::NoKernel(why)) => format!("not ready: {why}"),
            Err(Error::Input(why)) if !asked_for => format!("not ready: {why}"),
            Err(error) => return Err(error),
        };
        rows.push((scenario.source.name, state));
    }
    say!(
        "{}",
        align(
            &rows
                .iter()
                .map(|(name, value)| vec![one_line(name), one_line(value)])
                .collect::<Vec<_>>()
        )
    );
    Ok(())
}

pub fn cache(action: CacheAction, setup: &Setup) -> Result<()> {
    let (root, size) = (setup.cache.root.display(), |bytes: u64| {
        format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20))
    });
    match action {
        CacheAction::Path => say!("{root}"),
        CacheAction::Clear => setup.cache.clear().map(|()| say!("Cleared {root}"))?,
        CacheAction::Show => {
            let entries = setup.cache.entries();
            let (modules, others): (Vec<_>, Vec<_>) =
                entries.iter().cloned().partition(|entry| entry.0.starts_with("module-"));
            let total = |entries: &[(String, u64)]| entries.iter().map(|entry| entry.1).sum();
            let all = others.into_iter().chain(
                (!modules.is_empty())
                    .then(|| (format!("{} unpacked modules", modules.len()), total(&modules))),
            );
            say!(
                "{root}: {}\n{}",
                size(total(&entries)),
                align(&all.map(|(name, bytes)| vec![name, size(bytes)]).collect::<Vec<_>>())
            );
        }
    }
    Ok(())
}

//! `rnicsim setup` and `rnicsim cache`.

use super::serve::default_scenario;
use crate::cli::{self, CacheAction};
use crate::report::tables::align;
use crate::report::text::one_line;
use error::{Context, Error, Result};
use qemu::session::Prepared;
use scenario::Scenario;
use setup::GuestSpec;
use setup::agent::quote;
use setup::{STOCK, Setup};
use std::fs::File;
use std::io::Seek;
use std::path::Path;

/// A guest that needs no host beside it.
fn write_initramfs(
    path: &Path,
    mut scenario: Scenario,
    all: &cli::Setup,
    setup: &Setup,
) -> Result<()> {
    all.guest.apply(&mut scenario);
    let topology = scenario.topology_on_disk(setup)?;
    let guest = topology
        .guests
        .into_iter()
        .next()
        .ok_or_else(|| Error::Input("this scenario has no guest".into()))?;
    let script = all
        .script
        .as_ref()
        .map(|path| std::fs::read_to_string(path).input(format_args!("read {}", path.display())));
    let guest = GuestSpec {
        run: script.transpose()?.unwrap_or("setsid cttyhack ash".into()),
        alone: true,
        ..guest
    };
    let mut image =
        setup.image(&guest, &setup.kernel(&guest.kernel, &guest.base)?, topology.spec.mtu)?.file;
    let copied = image.rewind().and_then(|()| std::io::copy(&mut image, &mut File::create(path)?));
    copied.machine(format_args!("write {}", path.display())).map(|_| ())
}

pub fn setup(all: &cli::Setup, setup: &Setup) -> Result<()> {
    let (scenarios, options) = (Scenario::load_all(&all.scenarios)?, &all.guest);
    if let Some(path) = &all.initramfs {
        let first = scenarios
            .first()
            .cloned()
            .map_or_else(|| default_scenario(devmodel::MODELS[0].name, false), Ok)?;
        write_initramfs(path, first, all, setup)?;
    }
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
        options.apply(&mut scenario);
        let state = match Prepared::of(&scenario, setup) {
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

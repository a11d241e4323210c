//! `rnicsim setup`.

use super::serve::default_scenario;
use crate::cli;
use error::{Context, Error, Result};
use qemu::abilities::{Ability, flaw};
use qemu::session::Prepared;
use runner::report::tables::align;
use runner::report::text::one_line;
use scenario::{Language, Scenario};
use setup::agent::quote;
use setup::{GuestSpec, STOCK, Setup};
use std::fs::File;
use std::path::Path;

/// A guest that needs no host beside it.
fn write_initramfs(
    path: &Path,
    mut scenario: Scenario,
    options: &cli::Setup,
    setup: &Setup,
) -> Result<()> {
    options.guest.apply(&mut scenario);
    let topology = scenario.topology_on_disk(setup)?;
    let Some(guest) = topology.guests.into_iter().next() else {
        return Err(Error::Input("this scenario has no guest".into()));
    };
    let run = match &options.script {
        Some(path) => {
            std::fs::read_to_string(path).input(format_args!("read {}", path.display()))?
        }
        None => "setsid cttyhack ash".into(),
    };
    let guest = GuestSpec { run, alone: true, ..guest };
    let kernel = setup.kernel(&guest.kernel, &guest.base)?;
    let image = setup.image(&guest, &kernel, topology.spec.mtu)?;
    File::create(path)
        .and_then(|mut file| image.write_all(&mut file))
        .machine(format_args!("write {}", path.display()))
}

/// The report's rows about QEMU and the kernel.
fn describe_machine(kernel: &str, setup: &Setup) -> Result<Vec<[String; 2]>> {
    let emulator = setup.emulator()?;
    let kernel = setup.kernel(kernel, "".as_ref())?;
    let accelerator = match setup.accelerator(&kernel)? {
        "kvm" => "KVM",
        _ => "TCG, as KVM is absent or does not work",
    };
    let command: Vec<_> =
        emulator.words.iter().map(|word| quote(&word.to_string_lossy())).collect();
    let works = |ability| Ok::<_, Error>(flaw(setup, ability)?.unwrap_or("works".into()));
    Ok(vec![
        ["cache".into(), setup.cache.root.display().to_string()],
        ["qemu".into(), emulator.version.clone()],
        ["qemu-command".into(), command.join(" ")],
        ["accelerator".into(), accelerator.into()],
        ["lockstep".into(), works(Ability::Lockstep)?],
        ["nmi".into(), works(Ability::Nmi)?],
        ["gdb".into(), works(Ability::Gdb)?],
        ["coverage".into(), works(Ability::Coverage)?],
        ["kernel".into(), kernel.release],
        ["kernel-image".into(), kernel.image.display().to_string()],
    ])
}

pub fn setup(options: &cli::Setup, setup: &Setup) -> Result<()> {
    let language = &Language::new(setup.models);
    let scenarios = Scenario::load_all(language, &options.scenarios)?;
    if let Some(path) = &options.initramfs {
        let first = match scenarios.first() {
            Some(first) => first.clone(),
            None => default_scenario(language, setup.models[0].name, false)?,
        };
        write_initramfs(path, first, options, setup)?;
    }
    let prepare = |scenario: &mut Scenario| {
        options.guest.apply(scenario);
        let prepared = Prepared::of(scenario, setup)?;
        if options.lock.is_some() {
            prepared.kernels().for_each(|kernel| setup.choose_kernel_tools(kernel));
        }
        Ok(())
    };
    let mut states = Vec::new();
    for model in setup.models {
        let mut scenario = default_scenario(language, model.name, false)?;
        // Nobody asked for this card, so a kernel that lacks its driver is no mistake.
        let state = match prepare(&mut scenario) {
            Ok(()) => "ready".into(),
            Err(Error::NoKernel(why) | Error::Input(why)) => format!("not ready: {why}"),
            Err(error) => return Err(error),
        };
        states.push([scenario.source.name, state]);
    }
    let machine = describe_machine(options.guest.kernel.as_deref().unwrap_or(STOCK), setup)?;
    for mut scenario in scenarios {
        let state = match prepare(&mut scenario) {
            Ok(()) => "ready".into(),
            Err(Error::NoKernel(why)) => format!("not ready: {why}"),
            Err(error) => return Err(error),
        };
        states.push([scenario.source.name, state]);
    }
    options.lock.iter().try_for_each(|path| setup.write_lock(path))?;
    let rows = machine.iter().chain(&states);
    let rows: Vec<_> = rows.map(|[name, value]| vec![one_line(name), one_line(value)]).collect();
    say!("{}", align(&rows));
    Ok(())
}

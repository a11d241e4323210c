//! The keys that say what a guest is made of, and what it runs.

use super::{Context, card_name};
use crate::bundle;
use crate::forms::{Form, duration, flag, joined, number, one_of, parsed, quote, size, text};
use crate::table::Table;
use crate::tree::{Item, Read};
use card::Model;
use setup::{GuestSpec, Nic, PREVIOUS, SoftRdma};
use std::path::{Component, Path, PathBuf};

/// Of the 2,048 bytes that Linux takes on x86.
const MAX_APPEND: usize = 1024;

pub fn declare_soft_rdma(table: &mut Table, nic: &mut Nic) -> Read<()> {
    if let Nic::VirtioNet { soft } = nic {
        let drivers = one_of("driver", vec![SoftRdma::Siw, SoftRdma::Rxe], |soft| soft.name());
        table
            .key("soft-rdma", drivers, "With virtio-net: a software RDMA driver")
            .optional(soft)?;
    }
    table.exclude("soft-rdma", card_name(*nic))
}

pub fn declare(table: &mut Table, guest: &mut GuestSpec, context: &Context) -> Read<()> {
    let plain = GuestSpec::new(&guest.name, guest.cards.clone());
    table
        .key("kernel", kernel(&guest.base), "A kernel's name, or a path")
        .or(plain.kernel, &mut guest.kernel)?;
    let arguments = joined(" ").checked(|text| check_append(text));
    table
        .key("append", arguments, "More for the kernel's command line")
        .or(plain.append, &mut guest.append)?;
    table
        .key("cpus", cpus(guest.models().collect()), "How many the guest has")
        .or(plain.cpus, &mut guest.cpus)?;
    table
        .key("memory", mebibytes(), "Default 512M, and more with `packages`")
        .optional(&mut guest.memory)?;
    table
        .key("disk", mebibytes().checked(check_disk), "The size of a disk that outlasts a reboot")
        .optional(&mut guest.disk)?;
    table
        .key("iommu", flag(), "true gives the guest an IOMMU")
        .or(plain.iommu, &mut guest.iommu)?;
    table
        .key("wait-for-device", flag(), "false starts the script even if no RDMA device came up")
        .or(plain.wait_for_device, &mut guest.wait_for_device)?;
    table
        .key("packages", parsed(package, String::clone).list(), "More Debian packages")
        .or(plain.packages, &mut guest.packages)?;
    table
        .key("modules", parsed(module, String::clone).list(), "More kernel modules to load")
        .or(plain.modules, &mut guest.modules)?;
    let parameters = joined(" ").checked(|text| check_parameters(text));
    table
        .key("module-args", parameters.by_name(module), "Parameters, by module")
        .or(plain.module_args, &mut guest.module_args)?;
    table
        .key("programs", host_path(context.base).list(), "Programs or C files, to put on the path")
        .or(plain.programs, &mut guest.programs)?;
    table
        .key("program-flags", joined(" "), "The compiler's flags for the C files of `programs`")
        .or(plain.program_flags, &mut guest.program_flags)?;
    table
        .key("files", host_path(context.base).by_name(guest_path), "Host paths, by guest path")
        .or(plain.files, &mut guest.files)?;
    table
        .key(
            "image",
            host_path(context.base),
            "A container image or a folder, for the script to run in",
        )
        .optional(&mut guest.image)?;
    table
        .key("run", joined("\n"), "A POSIX shell script, run as root")
        .or(plain.run, &mut guest.run)?;
    table
        .key("collect", parsed(wanted_path, String::clone).list(), "Guest paths to bring back")
        .or(plain.collect, &mut guest.collect)?;
    table
        .key("may-reboot", flag(), "true lets the script's `reboot` start the guest again")
        .or(plain.may_reboot, &mut guest.may_reboot)?;
    table
        .key("kill-after", duration(), "The script's processes are killed after this long")
        .optional(&mut guest.kill_after)?;
    Ok(())
}

/// A number of CPUs that the cards' drivers work with.
fn cpus(models: Vec<&'static Model>) -> Form<'static, u32> {
    number(1..=16).checked(move |&count| {
        for model in &models {
            if let Some((least, why)) = model.linux.least_cpus
                && count < least
            {
                return Err(format!("`cpus` must be at least {least} for {}: {why}", model.name));
            }
        }
        Ok(())
    })
}

fn mebibytes() -> Form<'static, u64> {
    size().kept_as(|bytes| bytes >> 20, |mebibytes| mebibytes << 20)
}

fn check_disk(mebibytes: &u64) -> Result<(), String> {
    // The kernel maps persistent memory in such steps.
    if (2..=1024).contains(mebibytes) && mebibytes.is_multiple_of(2) {
        return Ok(());
    }
    Err("a disk has up to 1G, in steps of 2M".into())
}

/// So that a written scenario can be kept anywhere.
fn absolute(path: &Path) -> String {
    quote(&std::path::absolute(path).unwrap_or(path.into()).to_string_lossy())
}

/// A name, or a path that starts at `base`.
fn kernel(base: &Path) -> Form<'_, String> {
    let write = |kernel: &String| {
        let path = base.join(kernel);
        if path.exists() { absolute(&path) } else { quote(kernel) }
    };
    Form { write: Box::new(write), ..text() }
}

/// A host's file that must exist, or a bundled program.
fn host_path(base: &Path) -> Form<'_, PathBuf> {
    let read = |item: &Item| {
        let path = base.join(item.text()?);
        if let Some(name) = item.text()?.strip_prefix(bundle::PREFIX) {
            let (name, _) =
                bundle::program(name).map_err(|error| item.problem(error.to_string()))?;
            return Ok(format!("{}{name}", bundle::PREFIX).into());
        }
        if !path.exists() {
            return Err(item.problem(format!(
                "there is no file {}; paths start at the scenario's folder",
                path.display()
            )));
        }
        Ok(path)
    };
    let write = |path: &PathBuf| match bundle::program_at(path) {
        Some(_) => quote(&path.to_string_lossy()),
        None => absolute(path),
    };
    Form::new(text().schema, read, write)
}

fn guest_path(text: &str) -> Result<String, String> {
    let path = Path::new(text);
    if !path.is_absolute()
        || path.file_name().is_none()
        || text.contains('\0')
        || path.components().any(|part| part == Component::ParentDir)
    {
        return Err("a path in the guest is absolute, such as \"/etc/dat.conf\"".into());
    }
    Ok(text.into())
}

/// The guest reads these a line each, and wants no `/` at the end.
fn wanted_path(text: &str) -> Result<String, String> {
    if text.contains(char::is_control) {
        return Err("a path to collect has no control character; `?` stands for any one".into());
    }
    let plain: PathBuf = Path::new(&guest_path(text)?).components().collect();
    Ok(plain.to_string_lossy().into_owned())
}

/// A name that goes into a command line.
fn identifier(text: &str, noun: &str) -> Result<String, String> {
    let name = text.trim();
    if name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "+-._".contains(c))
    {
        return Ok(name.to_lowercase());
    }
    Err(format!("`{}` cannot name a {noun}; several go in a list", text.escape_debug()))
}

fn module(text: &str) -> Result<String, String> {
    identifier(text, "module")
}

/// As apt has it, `NAME/RELEASE` asks for that release's version.
fn package(text: &str) -> Result<String, String> {
    match text.split_once('/') {
        None => identifier(text, "package"),
        Some((name, release)) if release.trim().eq_ignore_ascii_case(PREVIOUS) => {
            Ok(format!("{}/{PREVIOUS}", identifier(name, "package")?))
        }
        Some(_) => {
            Err(format!("only `/{PREVIOUS}` can follow a package's name, for Debian 12's version"))
        }
    }
}

/// Whether `text` can go on a kernel's command line.
pub fn check_append(text: &str) -> Result<(), String> {
    if text.len() > MAX_APPEND {
        Err(format!("a kernel's command line has room for {MAX_APPEND} more bytes"))
    } else if text.chars().any(|c| !c.is_ascii_graphic() && !c.is_ascii_whitespace()) {
        Err("a kernel's command line has only printable ASCII".into())
    } else if text.matches('"').count() % 2 == 1 {
        Err("a quote is not closed".into())
    } else {
        Ok(())
    }
}

fn check_parameters(text: &str) -> Result<(), String> {
    let is_plain = |word: &str| {
        word.starts_with(|c: char| c.is_ascii_alphabetic())
            && word.chars().all(|c| c.is_ascii_graphic() && c != '"')
    };
    if text.split_whitespace().all(is_plain) {
        return Ok(());
    }
    Err("write a module's parameters as `name=value`, with spaces only between them".into())
}

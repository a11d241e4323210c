//! Puts a guest's `programs` on its path: C files, scripts, and programs that were built on the host.

use super::archive::Archive;
use super::verbs;
use crate::agent::quote;
use crate::compiler::Compiler;
use crate::guest::GuestSpec;
use crate::{Setup, process, tools, tree};
use error::{Context, Error, Result};
use object::elf::EM_X86_64;
use object::read::elf::{ElfFile64, FileHeader};
use object::{LittleEndian, Object, ObjectKind};
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;

const ON_THE_PATH: &str = "usr/local/bin";
/// Where a program goes that has libraries of its user's own, in a folder with them.
const WITH_LIBRARIES: &str = "/opt/programs";
/// The last folder that the guest's loader searches, so that a library of the guest's comes first.
const LAST_RESORT: &str = "usr/lib";
/// Where a host keeps its distribution's libraries.
const SYSTEM_FOLDERS: [&str; 4] = ["/lib", "/lib64", "/usr/lib", "/usr/lib64"];
/// How the names begin of the libraries that are always the guest's: its providers go with them.
const IN_EVERY_GUEST: [&str; 6] =
    ["libc.so", "libm.so", "libibverbs.so", "librdmacm.so", "libnl-3.so", "libnl-route-3.so"];

pub fn add(setup: &Setup, archive: &mut Archive, guest: &GuestSpec) -> Result<()> {
    let mut taken = BTreeSet::new();
    for file in &guest.programs {
        let bytes = std::fs::read(file).input(format_args!("read {}", file.display()))?;
        let mut name = file.file_name().unwrap_or_default();
        let program = if bytes.starts_with(b"#!") {
            without_carriage_returns(&bytes)
        } else if bytes.starts_with(b"\x7fELF") && !is_object_file(&bytes) {
            add_libraries(archive, guest, file, bytes)?
        } else {
            name = file.file_stem().unwrap_or_default();
            let flags: Vec<_> = guest.program_flags.split_whitespace().collect();
            Compiler::new(setup, &guest.packages, &guest.base)?.compile(setup, file, &flags)?
        };
        if !taken.insert(name) {
            return Err(Error::Input(format!(
                "node `{}` has two `programs` that are called `{}`",
                guest.name,
                name.display()
            )));
        }
        archive.file(Path::new(ON_THE_PATH).join(name), 0o755, program);
    }
    for command in [verbs::NAME, verbs::KERNEL_NAME] {
        if !taken.contains(OsStr::new(command)) && verbs::is_used(command, guest) {
            archive.file(
                Path::new(ON_THE_PATH).join(command),
                0o755,
                verbs::program(setup, command)?,
            );
        }
    }
    Ok(())
}

/// A script that was saved with CR LF would name no interpreter.
fn without_carriage_returns(script: &[u8]) -> Vec<u8> {
    match str::from_utf8(script) {
        Ok(text) => text.replace("\r\n", "\n").into(),
        Err(_) => script.into(),
    }
}

fn is_object_file(bytes: &[u8]) -> bool {
    ElfFile64::<LittleEndian>::parse(bytes).is_ok_and(|elf| elf.kind() == ObjectKind::Relocatable)
}

/// Adds what a program that was built on the host needs, and gives the file that starts it.
fn add_libraries(
    archive: &mut Archive,
    guest: &GuestSpec,
    file: &Path,
    program: Vec<u8>,
) -> Result<Vec<u8>> {
    let doing = format!("use {} as a program", file.display());
    let elf = ElfFile64::<LittleEndian>::parse(&program[..]);
    if !elf.is_ok_and(|elf| elf.elf_header().e_machine(LittleEndian) == EM_X86_64) {
        return Err("it is not for x86-64, or is cut short").input(&doing);
    }
    let name = file.file_name().unwrap_or_default();
    let folder = Path::new(WITH_LIBRARIES).join(name);
    let mut has_own = false;
    for (library, found) in libraries(file).input(&doing)? {
        match found {
            _ if IN_EVERY_GUEST.iter().any(|start| library.starts_with(start)) => {}
            Some(path) if !SYSTEM_FOLDERS.iter().any(|system| path.starts_with(system)) => {
                archive.file(folder.join(library), 0o755, tree::read(&path)?);
                has_own = true;
            }
            Some(path) => {
                archive.file(Path::new(LAST_RESORT).join(library), 0o755, tree::read(&path)?)
            }
            // One of the guest's `packages` may have it.
            None if !guest.packages.is_empty() => {}
            None => {
                let advice = "Put its folder in LD_LIBRARY_PATH, or name its package in `packages`";
                return Err(format!("this host has no {library}. {advice}")).input(&doing);
            }
        }
    }
    if !has_own {
        return Ok(program);
    }
    archive.file(folder.join(name), 0o755, program);
    let [folder, program] =
        [&folder, &folder.join(name)].map(|path| quote(&path.to_string_lossy()));
    Ok(format!("#!/bin/sh\nLD_LIBRARY_PATH={folder} exec {program} \"$@\"\n").into())
}

/// Each library that the host would load for a program, with its file if it has one.
fn libraries(program: &Path) -> Result<Vec<(String, Option<PathBuf>)>> {
    let program = program.canonicalize().input("find it")?;
    if !tools::names_a_loader(File::open(&program).input("read it")?) {
        return Ok(Vec::new());
    }
    let listing = process::text(Command::new("ldd").arg(program))?;
    let library = |line: &str| {
        let (name, place) = line.trim().split_once(" => ")?;
        Some((name.to_owned(), place.rsplit_once(" (0x").map(|(path, _)| PathBuf::from(path))))
    };
    Ok(listing.lines().filter_map(library).collect())
}

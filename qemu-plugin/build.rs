//! Compiles `inside/` and `coverage/` into shared libraries. Cargo cannot yet make one crate's artifact a part of another.

use std::env::{var, var_os};
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=src/protocol.rs");
    compile("inside", "rnicsim_plugin");
    compile("coverage", "rnicsim_coverage");
}

fn compile(folder: &str, name: &str) {
    println!("cargo::rerun-if-changed={folder}");
    let from_cargo = |name: &str| var(name).expect("cargo sets it");
    let mut rustc = Command::new(from_cargo("RUSTC"));
    rustc.args([&format!("{folder}/lib.rs"), "--crate-name", name, "--crate-type=cdylib"]);
    rustc.args(["--edition=2024", "-Copt-level=2", "-Cpanic=abort", "-Cstrip=symbols"]);
    // A target that links statically makes no shared library otherwise.
    rustc.arg("-Ctarget-feature=-crt-static");
    rustc.args(["--target", &from_cargo("TARGET"), "--out-dir", &from_cargo("OUT_DIR")]);
    if let Some(linker) = var_os("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={}", linker.display()));
    }
    assert!(rustc.status().expect("rustc runs").success(), "the plugin does not compile");
}

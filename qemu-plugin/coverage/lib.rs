//! The plugin that notes which instructions of a guest's modules have run.
//!
//! QEMU translates code just before it first runs it, so no instruction needs a callback, and the
//! guest cannot tell. This uses only QEMU's public interface, and the standard library.
#![allow(unsafe_code)]

use std::collections::BTreeSet;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::fs::File;
use std::io::Write;
use std::os::fd::FromRawFd;
use std::sync::{Mutex, OnceLock};

type Opaque = *mut c_void;

unsafe extern "C" {
    fn qemu_plugin_register_vcpu_tb_trans_cb(
        id: u64,
        call: extern "C" fn(Opaque, Opaque),
        data: Opaque,
    );
    fn qemu_plugin_tb_vaddr(block: Opaque) -> u64;
    fn qemu_plugin_tb_n_insns(block: Opaque) -> usize;
    fn qemu_plugin_tb_get_insn(block: Opaque, index: usize) -> Opaque;
    fn qemu_plugin_insn_vaddr(instruction: Opaque) -> u64;
}

/// It gets each instruction's address once, as 8 bytes with the lowest first.
static LOG: OnceLock<File> = OnceLock::new();
/// Code below this address is left out.
static START: OnceLock<u64> = OnceLock::new();
static LOGGED: Mutex<BTreeSet<u64>> = Mutex::new(BTreeSet::new());

#[unsafe(export_name = "qemu_plugin_version")]
static VERSION: c_int = 7;

#[unsafe(no_mangle)]
unsafe extern "C" fn qemu_plugin_install(
    id: u64,
    _info: *const c_void,
    count: c_int,
    arguments: *const *const c_char,
) -> c_int {
    // SAFETY: QEMU passes so many strings.
    let arguments =
        (0..count as usize).map(|index| unsafe { CStr::from_ptr(*arguments.add(index)) });
    let value =
        |name| arguments.clone().find_map(|argument| argument.to_str().ok()?.strip_prefix(name));
    let (Some(Ok(number)), Some(Ok(start))) =
        (value("fd=").map(str::parse), value("from=").map(str::parse))
    else {
        return -1;
    };
    START.get_or_init(|| start);
    // SAFETY: the descriptor was left open for us alone, and the callback has the type that QEMU wants.
    unsafe {
        LOG.get_or_init(|| File::from_raw_fd(number));
        qemu_plugin_register_vcpu_tb_trans_cb(id, on_translation, std::ptr::null_mut());
    }
    0
}

extern "C" fn on_translation(block: Opaque, _: Opaque) {
    // SAFETY: the block is valid during this call.
    if unsafe { qemu_plugin_tb_vaddr(block) } < *START.wait() {
        return;
    }
    let Ok(mut logged) = LOGGED.lock() else { return };
    let mut new = Vec::new();
    // SAFETY: so are its instructions.
    unsafe {
        for index in 0..qemu_plugin_tb_n_insns(block) {
            let address = qemu_plugin_insn_vaddr(qemu_plugin_tb_get_insn(block, index));
            if logged.insert(address) {
                new.extend(address.to_le_bytes());
            }
        }
    }
    // A log with a gap would call code unreached that has run.
    if LOG.wait().write_all(&new).is_err() {
        std::process::abort();
    }
}

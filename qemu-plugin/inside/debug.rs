//! Breakpoints and steps that a guest cannot notice: the plugin waits in front of an instruction.
//!
//! This file uses QEMU's public interface for plugins, and GLib.

use crate::protocol::{Attention, BREAKPOINTS, DebugCommand, KERNEL_START, Report};
use crate::{qemu, receive, send};
use std::ffi::{CStr, c_int, c_uint, c_void};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};

type Opaque = *mut c_void;

const READS_REGISTERS: c_int = 1;
const NOBODY: c_uint = c_uint::MAX;

/// GLib's `GArray` and `GByteArray`.
#[repr(C)]
struct Array<T> {
    items: *const T,
    len: c_uint,
}

/// `qemu_plugin_reg_descriptor`.
#[repr(C)]
struct Register {
    handle: Opaque,
    rest: [usize; 3],
}

symbols! {
    qemu_plugin_register_vcpu_tb_trans_cb: fn(u64, extern "C" fn(Opaque, Opaque), Opaque);
    qemu_plugin_tb_n_insns: fn(Opaque) -> usize;
    qemu_plugin_tb_get_insn: fn(Opaque, usize) -> Opaque;
    qemu_plugin_insn_vaddr: fn(Opaque) -> u64;
    qemu_plugin_register_vcpu_insn_exec_cb: fn(Opaque, extern "C" fn(c_uint, u64), c_int, u64);
    qemu_plugin_get_registers: fn() -> *mut Array<Register>;
    qemu_plugin_read_register: fn(Opaque, *mut Array<u8>) -> bool;
    qemu_plugin_translate_vaddr: fn(u64, *mut u64) -> bool;
    qemu_plugin_read_memory_vaddr: fn(u64, *mut Array<u8>, usize) -> bool;
    g_array_unref: fn(*mut Array<Register>);
    g_byte_array_new: fn() -> *mut Array<u8>;
    g_byte_array_unref: fn(*mut Array<u8>);
}

/// Whether each of the kernel's instructions calls us.
static WATCHING: AtomicBool = AtomicBool::new(false);
/// The next instruction stops, on any processor or on this one.
static STOP: AtomicBool = AtomicBool::new(false);
static STEPPER: AtomicU32 = AtomicU32::new(NOBODY);
static ADDRESSES: [AtomicU64; BREAKPOINTS] = [const { AtomicU64::new(0) }; BREAKPOINTS];
/// No slot from this one on has been used.
static SLOTS: AtomicUsize = AtomicUsize::new(0);

/// In every run, as doing it later would cut a processor's slice short. `Err` names a symbol that QEMU lacks.
pub fn hook(plugin: u64) -> Result<(), &'static CStr> {
    let register = Symbols::load()?.qemu_plugin_register_vcpu_tb_trans_cb;
    // SAFETY: `plugin` is our id, and the callback has the type that QEMU wants.
    unsafe { register(plugin, on_translation, std::ptr::null_mut()) };
    Ok(())
}

/// The first grant that asks for attention must be that of a meeting.
pub fn attend(attention: Attention) {
    if attention != Attention::None && !WATCHING.swap(true, Relaxed) {
        qemu::forget_translations();
    }
    STOP.fetch_or(attention == Attention::Stop, Relaxed);
}

/// Only the kernel's code: QEMU shares a translation between all the addresses at which programs map it.
extern "C" fn on_translation(block: Opaque, _: Opaque) {
    if !WATCHING.load(Relaxed) {
        return;
    }
    let api = symbols();
    // SAFETY: the block and its instructions are valid during this call. QEMU only hands the address back.
    unsafe {
        for index in 0..(api.qemu_plugin_tb_n_insns)(block) {
            let instruction = (api.qemu_plugin_tb_get_insn)(block, index);
            let address = (api.qemu_plugin_insn_vaddr)(instruction);
            if address >= KERNEL_START {
                let register = api.qemu_plugin_register_vcpu_insn_exec_cb;
                register(instruction, on_instruction, READS_REGISTERS, address);
            }
        }
    }
}

extern "C" fn on_instruction(processor: c_uint, address: u64) {
    let at_breakpoint =
        ADDRESSES[..SLOTS.load(Relaxed)].iter().any(|slot| slot.load(Relaxed) == address);
    if at_breakpoint || STOP.load(Relaxed) || STEPPER.load(Relaxed) == processor {
        STOP.store(false, Relaxed);
        send(Report::Stopped { address, at_breakpoint });
        let step = obey();
        STEPPER.store(if step { processor } else { NOBODY }, Relaxed);
    }
}

/// Until the guest is to run again. Returns whether that is for one instruction.
fn obey() -> bool {
    loop {
        match DebugCommand::decode(&receive()) {
            DebugCommand::ReadRegister(number) => send(Report::Value(read_register(number))),
            DebugCommand::ReadWord(address) => send(Report::Value(read_word(address))),
            DebugCommand::SetBreakpoint { slot, address } => {
                ADDRESSES[slot].store(address, Relaxed);
                SLOTS.fetch_max(slot + 1, Relaxed);
            }
            DebugCommand::Resume { step } => return step,
        }
    }
}

/// The number that `fill` puts into an array of bytes, if it succeeds.
fn read_with(fill: impl FnOnce(*mut Array<u8>) -> bool) -> Option<u64> {
    let mut word = [0; 8];
    // SAFETY: the array is ours until it is freed, and has as many bytes as it says.
    unsafe {
        let array = (symbols().g_byte_array_new)();
        let is_filled = fill(array);
        for (place, byte) in word.iter_mut().enumerate().take((*array).len as usize) {
            *byte = *(*array).items.add(place);
        }
        (symbols().g_byte_array_unref)(array);
        is_filled.then_some(u64::from_le_bytes(word))
    }
}

/// QEMU lists them in gdb's order.
fn read_register(number: usize) -> Option<u64> {
    // SAFETY: we are in a callback that may read registers, and the list is ours until it is freed.
    unsafe {
        let list = (symbols().qemu_plugin_get_registers)();
        let registers = std::slice::from_raw_parts((*list).items, (*list).len as usize);
        let handle = registers.get(number).map(|register| register.handle);
        (symbols().g_array_unref)(list);
        let handle = handle?;
        read_with(|array| (symbols().qemu_plugin_read_register)(handle, array))
    }
}

/// Not a device's register, as reading one can change it.
fn read_word(address: u64) -> Option<u64> {
    let mut physical = 0;
    // SAFETY: we are in a processor's callback.
    unsafe {
        if !(symbols().qemu_plugin_translate_vaddr)(address, &mut physical)
            || qemu::is_device(physical)
        {
            return None;
        }
        read_with(|array| (symbols().qemu_plugin_read_memory_vaddr)(address, array, 8))
    }
}

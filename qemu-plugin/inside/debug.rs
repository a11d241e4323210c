//! Breakpoints and steps that a guest cannot notice: the plugin waits in front of an instruction.
//!
//! Lock-step can do without any of this. But for two internals, it uses QEMU's public interface for plugins, and GLib.

use crate::protocol::{Attention, BREAKPOINTS, DebugCommand, KERNEL_START, Report};
use crate::{fail, find, lack, receive, send};
use std::ffi::{c_int, c_uint, c_void};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};

type Opaque = *mut c_void;

const READS_REGISTERS: c_int = 1;
const NOBODY: c_uint = c_uint::MAX;
/// For the check: gdb's number of the register CS, its value after a reset, and where the I/O APIC is.
const CODE_SEGMENT: (usize, u64) = (18, 0xf000);
const A_DEVICE: u64 = 0xfec0_0000;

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
    /// An internal that has code translated again. The public way would cut a processor's slice short.
    tb_flush__exclusive_or_serial: fn();
    /// An internal that keeps a debugger from reading a device. It is given the variable `address_space_memory`.
    address_space_is_io: fn(Opaque, u64) -> bool;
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
/// The next instruction, of any code, makes the check.
static CHECKING: AtomicBool = AtomicBool::new(false);
/// The next instruction stops, on any processor or on this one.
static STOP: AtomicBool = AtomicBool::new(false);
static STEPPER: AtomicU32 = AtomicU32::new(NOBODY);
static ADDRESSES: [AtomicU64; BREAKPOINTS] = [const { AtomicU64::new(0) }; BREAKPOINTS];
/// No slot from this one on has been used.
static SLOTS: AtomicUsize = AtomicUsize::new(0);

/// In every run, as doing it later would cut a processor's slice short.
pub fn hook(plugin: u64) {
    if let Ok(api) = Symbols::load() {
        // SAFETY: `plugin` is our id, and the callback has the type that QEMU wants.
        unsafe {
            (api.qemu_plugin_register_vcpu_tb_trans_cb)(
                plugin,
                on_translation,
                std::ptr::null_mut(),
            )
        };
    }
}

/// The first grant that asks for attention must be that of a meeting.
pub fn attend(attention: Attention) {
    if attention != Attention::None && !WATCHING.swap(true, Relaxed) {
        let api = Symbols::load().unwrap_or_else(|name| lack(name));
        CHECKING.store(attention == Attention::Check, Relaxed);
        // SAFETY: one thread runs all processors, and between turns it is outside translated code.
        unsafe { (api.tb_flush__exclusive_or_serial)() };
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
            if address >= KERNEL_START || CHECKING.load(Relaxed) {
                let register = api.qemu_plugin_register_vcpu_insn_exec_cb;
                register(instruction, on_instruction, READS_REGISTERS, address);
            }
        }
    }
}

extern "C" fn on_instruction(processor: c_uint, address: u64) {
    if CHECKING.swap(false, Relaxed) {
        return check();
    }
    let at_breakpoint =
        ADDRESSES[..SLOTS.load(Relaxed)].iter().any(|slot| slot.load(Relaxed) == address);
    if at_breakpoint || STOP.load(Relaxed) || STEPPER.load(Relaxed) == processor {
        STOP.store(false, Relaxed);
        send(Report::Stopped { address, at_breakpoint });
        let step = obey();
        STEPPER.store(if step { processor } else { NOBODY }, Relaxed);
    }
}

/// Reads what is known of a machine that has just been reset.
fn check() {
    let (register, value) = CODE_SEGMENT;
    if read_register(register) != Some(value)
        || read_word(0).is_none()
        || read_word(A_DEVICE).is_some()
    {
        fail("this QEMU's registers or memory read wrongly");
    }
    send(Report::Value(Some(value)));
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
        let memory = find(c"address_space_memory").unwrap_or_else(|name| lack(name));
        if !(symbols().qemu_plugin_translate_vaddr)(address, &mut physical)
            || (symbols().address_space_is_io)(memory, physical)
        {
            return None;
        }
        read_with(|array| (symbols().qemu_plugin_read_memory_vaddr)(address, array, 8))
    }
}

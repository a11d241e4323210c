//! A program that has the kernel make its random numbers anew, from what has been written to `/dev/urandom`.
//!
//! That takes two `ioctl`s, which no shell has. It is machine code, so that a guest needs no compiler for it.

use object::elf::{self, FileHeader64, Ident, ProgramHeader64};
use object::{LittleEndian, U16, U32, U64, bytes_of};

/// Its path in the guest. Its standard input must be `/dev/urandom`.
pub(crate) const PATH: &str = "rnicsim/reseed";
const LOAD_ADDRESS: u64 = 0x40_0000;

#[rustfmt::skip]
const CODE: &[u8] = &[
    // ioctl(0, RNDADDTOENTCNT, &256), for a generator that still waits for its first seed.
    0x68, 0x00, 0x01, 0x00, 0x00, // push 256
    0x48, 0x89, 0xe2,             // mov rdx, rsp
    0x31, 0xff,                   // xor edi, edi
    0xbe, 0x01, 0x52, 0x04, 0x40, // mov esi, 0x40045201
    0xb8, 0x10, 0x00, 0x00, 0x00, // mov eax, 16
    0x0f, 0x05,                   // syscall
    // ioctl(0, RNDRESEEDCRNG), for one that has had it.
    0xbe, 0x07, 0x52, 0x00, 0x00, // mov esi, 0x5207
    0xb8, 0x10, 0x00, 0x00, 0x00, // mov eax, 16
    0x0f, 0x05,                   // syscall
    // exit(0)
    0xb8, 0x3c, 0x00, 0x00, 0x00, // mov eax, 60
    0x0f, 0x05,                   // syscall
];

/// The program's file.
pub(crate) fn program() -> Vec<u8> {
    let file_header = size_of::<FileHeader64<LittleEndian>>();
    let program_header = size_of::<ProgramHeader64<LittleEndian>>();
    let code_start = (file_header + program_header) as u64;
    let half = |value| U16::new(LittleEndian, value);
    let word = |value| U32::new(LittleEndian, value);
    let long = |value| U64::new(LittleEndian, value);
    let file = FileHeader64 {
        e_ident: Ident {
            magic: elf::ELFMAG,
            class: elf::ELFCLASS64,
            data: elf::ELFDATA2LSB,
            version: elf::EV_CURRENT,
            os_abi: elf::ELFOSABI_NONE,
            abi_version: 0,
            padding: [0; 7],
        },
        e_type: U16::new(LittleEndian, elf::ET_EXEC),
        e_machine: U16::new(LittleEndian, elf::EM_X86_64),
        e_version: word(1),
        e_entry: long(LOAD_ADDRESS + code_start),
        e_phoff: long(file_header as u64),
        e_shoff: long(0),
        e_flags: Default::default(),
        e_ehsize: half(file_header as u16),
        e_phentsize: half(program_header as u16),
        e_phnum: half(1),
        e_shentsize: half(0),
        e_shnum: half(0),
        e_shstrndx: Default::default(),
    };
    let segment = ProgramHeader64 {
        p_type: U32::new(LittleEndian, elf::PT_LOAD),
        p_flags: U32::new(LittleEndian, elf::PF_R | elf::PF_X),
        p_offset: long(0),
        p_vaddr: long(LOAD_ADDRESS),
        p_paddr: long(LOAD_ADDRESS),
        p_filesz: long(code_start + CODE.len() as u64),
        p_memsz: long(code_start + CODE.len() as u64),
        p_align: long(super::shared_buffer::PAGE as u64),
    };
    [bytes_of(&file), bytes_of(&segment), CODE].concat()
}

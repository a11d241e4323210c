//! The messages of vfio-user, from `docs/interop/vfio-user.rst` in QEMU. All are in the host's byte order.

use zerocopy::{FromBytes, Immutable, IntoBytes};

pub const VERSION: u16 = 1;
pub const DMA_MAP: u16 = 2;
pub const DMA_UNMAP: u16 = 3;
pub const DEVICE_GET_INFO: u16 = 4;
pub const DEVICE_GET_REGION_INFO: u16 = 5;
pub const DEVICE_GET_IRQ_INFO: u16 = 7;
pub const DEVICE_SET_IRQS: u16 = 8;
pub const REGION_READ: u16 = 9;
pub const REGION_WRITE: u16 = 10;
pub const DEVICE_RESET: u16 = 13;

pub const TYPE_MASK: u32 = 0xf;
pub const REPLY: u32 = 1;
pub const NO_REPLY: u32 = 0x10;
pub const ERROR: u32 = 0x20;

macro_rules! messages {
    ($($name:ident[$size:expr] { $($field:ident: $type:ty),* })*) => {$(
        #[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
        #[repr(C)]
        pub struct $name { $(pub $field: $type),* }
        const _: () = assert!(size_of::<$name>() == $size);
    )*};
}

messages! {
    Header[16] { id: u16, command: u16, size: u32, flags: u32, error: u32 }
    Version[4] { major: u16, minor: u16 }
    DmaMap[32] { argsz: u32, flags: u32, offset: u64, address: u64, size: u64 }
    DmaUnmap[24] { argsz: u32, flags: u32, address: u64, size: u64 }
    DeviceInfo[16] { argsz: u32, flags: u32, regions: u32, irqs: u32 }
    RegionInfo[32] { argsz: u32, flags: u32, index: u32, cap_offset: u32, size: u64, offset: u64 }
    IrqInfo[16] { argsz: u32, flags: u32, index: u32, count: u32 }
    SetIrqs[20] { argsz: u32, flags: u32, index: u32, start: u32, count: u32 }
    RegionAccess[16] { offset: u64, region: u32, count: u32 }
}

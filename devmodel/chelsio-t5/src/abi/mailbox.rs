//! Mailbox commands (`t4fw_api.h`). A reply is its command, edited in place.

use super::{Eq, Iq};
use card::{Mac, be, layouts};

/// Of a command or a reply.
pub const SIZE: usize = 64;

// Opcodes.
pub const LDST: u8 = 0x01;
pub const RESET: u8 = 0x03;
pub const HELLO: u8 = 0x04;
pub const BYE: u8 = 0x05;
pub const CAPS_CONFIG: u8 = 0x07;
pub const PARAMS: u8 = 0x08;
pub const PFVF: u8 = 0x09;
pub const IQ: u8 = 0x10;
pub const EQ_ETH: u8 = 0x12;
pub const EQ_CTRL: u8 = 0x13;
pub const VI: u8 = 0x14;
pub const VI_MAC: u8 = 0x15;
pub const VI_ENABLE: u8 = 0x17;
pub const PORT: u8 = 0x1b;
pub const RSS_IND_TBL: u8 = 0x20;
pub const EQ_OFLD: u8 = 0x21;

// The firmware's errors.
pub const ENOMEM: u8 = 12;
pub const EBUSY: u8 = 16;
pub const EINVAL: u8 = 22;
pub const ENOSYS: u8 = 38;
pub const ECONNRESET: u8 = 104;

/// The address space of `FW_LDST_CMD` that has TCP's counters.
pub const TP_MIB: u8 = 0x12;
/// The action of a port command that asks for the link.
pub const GET_PORT_INFO32: u16 = 0xa;
/// What a filter's index is to ask the firmware to choose one for the port's own address.
pub const ADD_PERSISTENT_MAC: u16 = 0x3fe;

layouts! {
    /// How every command starts.
    pub struct Header[8] {
        request: bool = be(1, 1).bit(7),
        read: bool = be(1, 1).bit(6),
        write: bool = be(1, 1).bit(5),
        alloc: bool = be(4, 1).bit(7),
        free: bool = be(4, 1).bit(6),
        retval: u8 = be(6, 1),
        len16: usize = be(7, 1),
    }

    /// `fw_ldst_cmd`: one word of an address space.
    pub struct Ldst[16] { addrspace: u8 = be(3, 1), addr: u32 = be(8, 4), val: u32 = be(12, 4) }

    /// `fw_hello_cmd`.
    pub struct Hello[16] { init: bool = be(8, 4).bit(30), mbmaster: u8 = be(8, 4).bits(24, 4) }

    /// `fw_caps_config_cmd`: which offloads the card has.
    pub struct CapsConfig[48] { niccaps: u16 = be(24, 2), ofldcaps: u16 = be(26, 2), rdmacaps: u16 = be(28, 2) }

    /// Up to seven follow the header.
    pub struct Param[8] { mnem: u8 = be(0, 1), x: u8 = be(1, 1), yz: u32 = be(2, 2), val: u32 = be(4, 4) }

    /// `fw_pfvf_cmd`: how many queues the function has.
    pub struct Pfvf[32] { niqflint: u32 = be(8, 4).bits(20, 12), neq: u32 = be(12, 4).bits(0, 20), nethctrl: u32 = be(22, 2) }

    /// `fw_iq_cmd`: an ingress queue, with its free list.
    pub struct IqCmd[64] {
        alloc: bool = be(4, 1).bit(7),
        physiqid: Iq = be(8, 2),
        iqid: Iq = be(10, 2),
        fl0id: Eq = be(12, 2),
        iqasynch: bool = be(16, 4).bit(28),
        /// If set, `iqandstindex` is an ingress queue that hears of this one. If not, it is a vector.
        iqandst: bool = be(16, 4).bit(15),
        iqandstindex: u16 = be(16, 4).bits(0, 12),
        iqsize: u32 = be(22, 2),
        iqaddr: u64 = be(24, 8),
        fl0size: u32 = be(38, 2),
        fl0addr: u64 = be(40, 8),
    }

    /// The part that Ethernet, control and offload queues share.
    pub struct EqCmd[32] {
        alloc: bool = be(4, 1).bit(7),
        cmpliqid: Iq = be(8, 4).bits(20, 12),
        eqid: Eq = be(8, 4).bits(0, 20),
        physeqid: Eq = be(12, 4).bits(0, 20),
        iqid: Iq = be(18, 2),
        eqsize: u32 = be(22, 2),
        eqaddr: u64 = be(24, 8),
    }

    /// `fw_vi_cmd`: an interface.
    pub struct Vi[64] { viid: u16 = be(8, 2).bits(0, 12), mac: Mac = be(10, 6), rsssize: u16 = be(24, 2).bits(0, 11) }

    /// `fw_vi_mac_cmd`: its address filters.
    pub struct ViMac[8] { entry_type: u8 = be(4, 4).bits(22, 4) }

    /// Up to seven follow the header of a `ViMac` whose entry type is 0.
    pub struct MacFilter[8] { valid: bool = be(0, 2).bit(15), idx: u16 = be(0, 2).bits(0, 10), macaddr: Mac = be(2, 6) }

    /// `fw_rss_ind_tbl_cmd`: the queues that get its frames.
    pub struct RssIndTbl[20] { startidx: u16 = be(10, 2), iq0: Iq = be(16, 4).bits(20, 10) }

    /// `fw_vi_enable_cmd`.
    pub struct ViEnable[16] { ien: bool = be(4, 4).bit(31), led: bool = be(4, 4).bit(29) }

    /// `fw_port_cmd`, with the state of the link.
    pub struct Port[32] {
        opcode: u8 = be(0, 1),
        action: u16 = be(4, 2),
        lstatus: bool = be(8, 4).bit(31),
        dcbxdis: bool = be(8, 4).bit(27),
        porttype: u8 = be(8, 4).bits(13, 8),
        modtype: u8 = be(8, 4).bits(8, 5),
        linkattr: u32 = be(16, 4),
        pcaps: u32 = be(20, 4),
        acaps: u32 = be(24, 4),
        lpacaps: u32 = be(28, 4),
    }
}

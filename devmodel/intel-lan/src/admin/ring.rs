//! The registers of one admin ring.

use crate::abi::admin::Descriptor;
use crate::abi::register::{ADMIN_ENABLE, ADMIN_INDEX, AdminRegister};
use card::Layout;

/// The descriptors from `head` up to `tail` are the card's.
#[derive(Default)]
pub struct Ring {
    base_low: u32,
    base_high: u32,
    length: u32,
    pub head: u32,
    pub tail: u32,
}

impl Ring {
    pub fn register(&mut self, name: AdminRegister) -> &mut u32 {
        match name {
            AdminRegister::BaseLow => &mut self.base_low,
            AdminRegister::BaseHigh => &mut self.base_high,
            AdminRegister::Length => &mut self.length,
            AdminRegister::Head => &mut self.head,
            AdminRegister::Tail => &mut self.tail,
        }
    }

    /// 0 while it is disabled.
    pub fn entries(&self) -> u32 {
        if self.length & ADMIN_ENABLE == 0 { 0 } else { self.length & ADMIN_INDEX }
    }

    pub fn address_of(&self, index: u32) -> u64 {
        let base = u64::from(self.base_high) << 32 | u64::from(self.base_low);
        base.wrapping_add(u64::from(index) * Descriptor::SIZE as u64)
    }

    pub fn after(&self, index: u32) -> u32 {
        if index.saturating_add(1) < self.entries() { index + 1 } else { 0 }
    }
}

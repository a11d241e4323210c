//! TCP's counters, which the driver reads with `FW_LDST_CMD` for `rdma statistic`.

use card::Engine;

/// The counters for IPv6 lie this far behind those for IPv4.
const IPV6: u32 = 0x20;

/// One word of the table. A counter of 64 bits has its high word first.
pub fn word(index: u32, engine: &Engine) -> u32 {
    let is_ipv6 = index >= IPV6;
    let counts = engine.tcp_counts(is_ipv6);
    let value = match if is_ipv6 { index - IPV6 } else { index } {
        0x0c => counts.resets_sent,
        0x10 => counts.received >> 32,
        0x11 => counts.received,
        0x12 => counts.sent >> 32,
        0x13 => counts.sent,
        0x14 => counts.retransmitted >> 32,
        0x15 => counts.retransmitted,
        _ => 0,
    };
    value as u32
}

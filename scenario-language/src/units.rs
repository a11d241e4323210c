//! Values that are written as text.

use std::num::NonZeroU64;
use std::time::Duration;

/// Far beyond any use, and far from overflowing the clock.
const LONGEST: Duration = Duration::from_secs(366 * 24 * 3600);

pub fn duration(text: &str) -> Result<Duration, String> {
    let lower = text.trim().to_lowercase();
    if lower != "0" && lower.parse::<f64>().is_ok() {
        return Err(format!("`{text}` needs a unit, as in \"{lower}s\" or \"{lower}ms\""));
    }
    // Elsewhere a capital M is months.
    if text.trim().strip_suffix('M').is_some_and(|number| number.trim().parse::<f64>().is_ok()) {
        return Err(format!("`{text}` could be minutes or months: write \"min\""));
    }
    let span = humantime::parse_duration(&lower).map_err(|error| {
        format!("`{}` is not a duration such as \"3s\" or \"250ms\": {error}", text.escape_debug())
    })?;
    Some(span)
        .filter(|span| *span <= LONGEST)
        .ok_or_else(|| format!("`{text}` is more than a year"))
}

/// In bytes. Every unit is a power of 1024.
pub fn size(text: &str) -> Result<u64, String> {
    let lower = text.trim().to_lowercase();
    let (number, unit) = lower
        .split_at(lower.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(lower.len()));
    let power = ["k", "m", "g", "t"].iter().position(|prefix| {
        unit.trim().strip_prefix(prefix).is_some_and(|rest| ["", "b", "ib"].contains(&rest))
    });
    let bytes = number
        .parse::<f64>()
        .ok()
        .zip(power)
        .map(|(number, power)| number * 1024f64.powi(power as i32 + 1));
    bytes.map(|bytes| bytes as u64).ok_or_else(|| {
        format!("`{}` is not a size such as \"512M\" or \"2G\"", text.escape_debug())
    })
}

/// The prefixes of a rate, each 1,000 times the one before.
const RATE_PREFIXES: [&str; 5] = ["", "k", "M", "G", "T"];
/// In bits a second.
const RATES: std::ops::RangeInclusive<f64> = 1e3..=1e13;

/// In bits a second.
pub fn rate(text: &str) -> Result<NonZeroU64, String> {
    let shown = text.escape_debug();
    let end = text.find(|c: char| c.is_alphabetic()).unwrap_or(text.len());
    let (number, unit) = (text[..end].trim(), text[end..].trim());
    if ["B", "B/s", "Bps"].iter().any(|bytes| unit.ends_with(bytes)) {
        return Err(format!("`{shown}` could be bytes or bits: write bits, as in \"100Mbit\""));
    }
    let power = RATE_PREFIXES.iter().position(|prefix| {
        let spelled = |bits| unit.eq_ignore_ascii_case(&format!("{prefix}{bits}"));
        ["bit", "bits", "bit/s", "bits/s", "b", "b/s", "bps"].into_iter().any(spelled)
    });
    let (Ok(number), Some(power)) = (number.parse::<f64>(), power) else {
        return Err(format!("`{shown}` is not a rate such as \"100Mbit\" or \"2.5Gbit\""));
    };
    Some((number * 1000f64.powi(power as i32)).round())
        .filter(|bits| RATES.contains(bits))
        .and_then(|bits| NonZeroU64::new(bits as u64))
        .ok_or_else(|| format!("`{shown}` is not from 1kbit to 10Tbit"))
}

/// As [`rate`] reads it, with the largest prefix that leaves a whole number.
pub fn show_rate(rate: &NonZeroU64) -> String {
    let (mut number, mut power) = (rate.get(), 0);
    while number.is_multiple_of(1000) && power + 1 < RATE_PREFIXES.len() {
        (number, power) = (number / 1000, power + 1);
    }
    format!("{number}{}bit", RATE_PREFIXES[power])
}

pub fn address(text: &str) -> Result<sim::Address, String> {
    let parts = text.split_once('/').and_then(|(ip, prefix)| {
        Some(sim::Address { ip: ip.trim().parse().ok()?, prefix: prefix.trim().parse().ok()? })
    });
    let usable = |address: &sim::Address| {
        (1..=32).contains(&address.prefix)
            && !address.ip.is_unspecified()
            && !address.ip.is_multicast()
    };
    parts.filter(usable).ok_or_else(|| {
        format!(
            "`{}` is not a host's IPv4 address with its prefix, such as \"192.0.2.1/24\"",
            text.escape_debug()
        )
    })
}

pub fn hex(text: &str) -> Result<Vec<u8>, String> {
    let digits: Option<Vec<u8>> = text
        .trim()
        .trim_start_matches("0x")
        .chars()
        .filter(|c| !c.is_whitespace() && *c != ':')
        .map(|c| Some(c.to_digit(16)? as u8))
        .collect();
    let digits = digits
        .filter(|digits| !digits.is_empty() && digits.len() % 2 == 0)
        .ok_or("`hex` takes pairs of hexadecimal digits, such as \"00 12 ff\"")?;
    Ok(digits.chunks(2).map(|pair| pair[0] << 4 | pair[1]).collect())
}

pub fn mark(text: &str) -> Result<String, String> {
    let valid = setup::agent::is_mark(text).then(|| text.to_owned());
    valid.ok_or_else(|| {
        format!("`{}` cannot name a mark: use letters, digits and ._-", text.escape_debug())
    })
}

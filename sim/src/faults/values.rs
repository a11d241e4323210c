//! The values in `match` and `set`, as they are written: numbers, names, addresses and ranges.

use crate::names::choose;
use firmware::gate::Value;
use firmware::layout::{Field, Form};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::RangeInclusive;

/// Values of a field that match.
#[derive(Debug)]
pub(super) enum Wanted {
    Numbers(RangeInclusive<u64>),
    Text(String),
}

impl Wanted {
    pub fn has(&self, value: &Value) -> bool {
        match (self, value) {
            (Wanted::Numbers(range), Value::Number(number)) => range.contains(number),
            (Wanted::Text(wanted), Value::Text(text)) => wanted == text,
            _ => false,
        }
    }

    /// Its number, if it is a single one.
    pub fn number(&self) -> Option<u64> {
        match self {
            Wanted::Numbers(range) if range.start() == range.end() => Some(*range.start()),
            _ => None,
        }
    }
}

impl From<Value> for Wanted {
    fn from(value: Value) -> Wanted {
        match value {
            Value::Number(number) => Wanted::Numbers(number..=number),
            Value::Text(text) => Wanted::Text(text),
        }
    }
}

/// The values that `written` stands for, if it is no range. A name can stand for several.
pub(super) fn single(field: &Field, written: &Value) -> Result<Vec<Value>, String> {
    let name = field.name();
    let number = match (written, field.form) {
        (Value::Text(text), Form::Text) if text.len() <= firmware::iwarp::mpa::KEY_LEN => {
            return Ok(vec![written.clone()]);
        }
        (_, Form::Text) => return Err(format!("`{name}` takes text of up to 16 bytes")),
        (Value::Number(number), _) => *number,
        (Value::Text(text), Form::Ipv4) => u32::from(
            text.parse::<Ipv4Addr>().map_err(|_| format!("`{name}` takes an IPv4 address"))?,
        )
        .into(),
        (Value::Text(_), _) if field.names.is_empty() => {
            return Err(format!("`{name}` takes a number"));
        }
        (Value::Text(text), _) => {
            let mut names: Vec<_> = field.names.iter().map(|entry| entry.0).collect();
            names.dedup();
            let chosen = names[choose(&format!("value of `{name}`:"), text, &names)?];
            let named = field.names.iter().filter(|entry| entry.0 == chosen);
            return Ok(named.map(|entry| Value::Number(entry.1)).collect());
        }
    };
    if number > field.max() {
        return Err(format!("`{name}` is at most {}", field.max()));
    }
    Ok(vec![Value::Number(number)])
}

/// What `written` matches in `field`.
pub(super) fn wanted(field: &Field, written: &Value) -> Result<Vec<Wanted>, String> {
    let name = field.name();
    let range = match (written, field.form) {
        (Value::Text(_), Form::Ipv4) => match addresses(name, written)?.into_inner() {
            (IpAddr::V4(first), IpAddr::V4(last)) => first.to_bits().into()..=last.to_bits().into(),
            _ => {
                return Err(format!(
                    "`{name}` takes an IPv4 address; `local` and `remote` take IPv6"
                ));
            }
        },
        (Value::Text(text), Form::Number)
            if field.names.is_empty() || number_range(text, 0).is_some() =>
        {
            numbers(name, written, field.max())?
        }
        _ => return Ok(single(field, written)?.into_iter().map(Wanted::from).collect()),
    };
    Ok(vec![Wanted::Numbers(range)])
}

/// Both ends, with `-` or `..` between them. Each belongs to the range.
fn ends(text: &str) -> Option<(&str, &str)> {
    let (first, last) = ["..=", "..", "-"].into_iter().find_map(|sign| text.split_once(sign))?;
    Some((first.trim(), last.trim()))
}

/// An end that is left out is 0, or `most`.
fn number_range(text: &str, most: u64) -> Option<RangeInclusive<u64>> {
    let number = |text: &str, open| match text.to_lowercase().strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None if text.is_empty() => Some(open),
        None => text.parse().ok(),
    };
    let (first, last) = ends(text).filter(|ends| *ends != ("", ""))?;
    Some(number(first, 0)?..=number(last, most)?)
}

fn rising<T: PartialOrd>(range: RangeInclusive<T>) -> Result<RangeInclusive<T>, String> {
    if range.is_empty() { Err("this range ends before it begins".into()) } else { Ok(range) }
}

/// A number up to `most`, or a range of them.
pub(super) fn numbers(
    name: &str,
    written: &Value,
    most: u64,
) -> Result<RangeInclusive<u64>, String> {
    let range = match written {
        Value::Number(number) => *number..=*number,
        Value::Text(text) => number_range(text, most)
            .ok_or_else(|| format!("`{name}` takes a number, or a range such as \"10-20\""))?,
    };
    if *range.start().max(range.end()) > most {
        return Err(format!("`{name}` is at most {most}"));
    }
    rising(range)
}

fn network(address: &str, prefix: &str) -> Option<RangeInclusive<IpAddr>> {
    let prefix: u32 = prefix.trim().parse().ok()?;
    match address.trim().parse().ok()? {
        IpAddr::V4(ip) if prefix <= u32::BITS => {
            let hosts = Ipv4Addr::from(u32::MAX.unbounded_shr(prefix));
            Some((ip & !hosts).into()..=(ip | hosts).into())
        }
        IpAddr::V6(ip) if prefix <= u128::BITS => {
            let hosts = Ipv6Addr::from(u128::MAX.unbounded_shr(prefix));
            Some((ip & !hosts).into()..=(ip | hosts).into())
        }
        _ => None,
    }
}

fn address_range(text: &str) -> Option<RangeInclusive<IpAddr>> {
    if let Some((address, prefix)) = text.split_once('/') {
        return network(address, prefix);
    }
    let (first, last) = ends(text).unwrap_or((text.trim(), text.trim()));
    let (first, last): (IpAddr, IpAddr) = (first.parse().ok()?, last.parse().ok()?);
    (first.is_ipv4() == last.is_ipv4()).then_some(first..=last)
}

/// An address, a network, or a range of addresses.
pub(super) fn addresses(name: &str, written: &Value) -> Result<RangeInclusive<IpAddr>, String> {
    let range = if let Value::Text(text) = written { address_range(text) } else { None };
    rising(range.ok_or_else(|| {
        format!("`{name}` takes an IPv4 address, a network such as \"192.0.2.0/28\", or a range of addresses")
    })?)
}

//! One line of a kernel's console.

use regex::Regex;
use std::sync::LazyLock;

/// What `printk` may put before a message: its level, its time, and with `CONFIG_PRINTK_CALLER` its task or CPU.
static PREFIX: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^(?:<[0-9]+>)?(?:\[ *([0-9]+\.[0-9]+)\] ?)?(?:\[ *([TC][0-9]+)\] ?)?")
        .expect("it is well formed")
});

/// A time stamp, which follows other text where a program has left the console in mid-line.
static STAMP: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(<[0-9]+>)?\[ *[0-9]+\.[0-9]{6}\]").expect("it is well formed"));

/// A line, parted from its prefix.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Line<'a> {
    /// Since the kernel started.
    pub seconds: Option<f64>,
    /// Who printed it, such as `T71`. Empty if the kernel does not say.
    pub caller: &'a str,
    pub message: &'a str,
}

impl Line<'_> {
    pub fn parse(text: &str) -> Line<'_> {
        let text = &text[STAMP.find(text).map_or(0, |stamp| stamp.start())..];
        let prefix = PREFIX.captures(text).expect("every part of it is optional");
        Line {
            seconds: prefix.get(1).and_then(|time| time.as_str().parse().ok()),
            caller: prefix.get(2).map_or("", |caller| caller.as_str()),
            message: &text[prefix[0].len()..],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_prefix_comes_off_and_an_indent_stays() {
        for (text, seconds, caller, message) in [
            ("[    9.500000] BUG: x", Some(9.5), "", "BUG: x"),
            ("[    9.500000][   T71] BUG: x", Some(9.5), "T71", "BUG: x"),
            ("[12345.000000][    C0]  frame+0x1", Some(12345.0), "C0", " frame+0x1"),
            ("[    T1] BUG: x", None, "T1", "BUG: x"),
            ("<4>[    9.500000] BUG: x", Some(9.5), "", "BUG: x"),
            ("login: [    9.500000] BUG: x", Some(9.5), "", "BUG: x"),
            ("[ INFO: possible ]", None, "", "[ INFO: possible ]"),
            ("[    9.500000] [ BUG: x ]", Some(9.5), "", "[ BUG: x ]"),
        ] {
            assert_eq!(Line::parse(text), Line { seconds, caller, message });
        }
    }
}

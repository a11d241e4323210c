//! A scenario's text: how it is decoded, and how a place in it is shown.

use crate::tree::Problem;
use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};

/// Takes UTF-8 and UTF-16, with or without a byte-order mark, and any line ending.
///
/// No library reads all of those: `encoding_rs` and its detector know UTF-16 only by its mark, which
/// `iconv -t utf-16le` leaves out. TOML begins with an ASCII character, so its zero byte tells.
pub fn decode(bytes: &[u8]) -> Result<String, String> {
    let wide = |unit: fn([u8; 2]) -> u16| {
        let (pairs, odd) = bytes.as_chunks();
        match String::from_utf16(&pairs.iter().copied().map(unit).collect::<Vec<_>>()) {
            Ok(text) if odd.is_empty() => Ok(text),
            _ => Err("it starts as UTF-16, and is not: save it as UTF-8"),
        }
    };
    let text = match bytes {
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => wide(u16::from_le_bytes)?,
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => wide(u16::from_be_bytes)?,
        _ => String::from_utf8(bytes.into()).map_err(|error| {
            let valid = &bytes[..error.utf8_error().valid_up_to()];
            let line = valid.split(|byte| *byte == b'\n').count();
            format!("line {line} is not UTF-8: save the file as UTF-8")
        })?,
    };
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

/// Where the line that holds byte `at` starts, and that line.
fn line_at(text: &str, at: usize) -> (usize, &str) {
    let start = text[..text.floor_char_boundary(at)].rfind('\n').map_or(0, |newline| newline + 1);
    (start, text[start..].lines().next().unwrap_or_default())
}

/// Text from a web page or a word processor has characters that only look like TOML's.
pub fn syntax_problem(text: &str, error: &toml::de::Error) -> Problem {
    let span = error.span().unwrap_or(0..0);
    let (start, line) = line_at(text, span.start);
    let before_string = &line[..line.find(['"', '\'', '#']).unwrap_or(line.len())];
    for (place, c) in before_string.char_indices() {
        let what = match c {
            '`' => "a backquote, as of a Markdown fence: remove it",
            '‘'..='‟' => "a curly quote: write a straight one",
            '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}' => "invisible: remove it",
            _ if c.is_whitespace() && !c.is_ascii() => "a special space: write a plain one",
            _ => continue,
        };
        let span = start + place..start + place + c.len_utf8();
        return Problem { span, message: format!("U+{:04X} is {what}", c as u32) };
    }
    Problem { span, message: error.message().into() }
}

/// `FILE:LINE:COLUMN: message`, as editors look for it, and then the line with the place marked.
pub fn explain(file: &str, text: &str, problem: &Problem, label: Option<String>) -> String {
    let (start, line) = line_at(text, problem.span.start);
    let in_line = |at: usize| line.floor_char_boundary(at.saturating_sub(start));
    let marked = in_line(problem.span.start)..in_line(problem.span.end);
    let number = text[..start].matches('\n').count() + 1;
    let column = line[..marked.start].chars().count() + 1;
    let snippet = Snippet::source(line)
        .line_start(number)
        .annotation(AnnotationKind::Primary.span(marked).label(label));
    let picture = Renderer::plain().render(&[Group::with_level(Level::ERROR).element(snippet)]);
    format!("{file}:{number}:{column}: {}\n{picture}", problem.message)
}

//! Pages that are only headings and tables.

pub fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

/// `cells` are HTML.
pub fn row(tag: &str, cells: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let cells: String =
        cells.into_iter().map(|cell| format!("<{tag}>{}</{tag}>", cell.as_ref())).collect();
    format!("<tr>{cells}</tr>\n")
}

/// `body` is HTML.
pub fn page(body: &str) -> String {
    include_str!("plain-page.html").replacen("{body}", body, 1)
}

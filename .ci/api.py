"""Lists the card interface, as rustdoc's pages in the given folder show it."""

import html
import re
import sys
from pathlib import Path

# A declaration, or the header of an impl block or of one of its items.
CODE = re.compile(
    r'<pre class="rust item-decl">(.*?)</pre>|<h[34] class="code-header">(.*?)</h[34]>',
    re.DOTALL,
)
# What the compiler and the standard library implement for every type comes last on a page.
NOT_OURS = re.compile(
    r'<h2 id="(synthetic|blanket)-implementations"|<h2 id="implementors"'
)


def text_of(markup: str) -> str:
    without_toggles = re.sub(r"<summary.*?</summary>", "", markup)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", without_toggles)).split())


def listing(page: Path) -> list[str]:
    own = NOT_OURS.split(page.read_text())[0]
    lines = [text_of(found[1] or found[2]) for found in CODE.finditer(own)]
    # The items of a trait's impl are the trait's own, and those of `std` change with the compiler.
    kept = lines[:1] + [line for line in lines[1:] if line.startswith(("impl", "pub "))]
    name = page.stem.split(".")[1]
    return [f"{name}: {line}" for line in kept]


def main() -> None:
    pages = sorted(Path(sys.argv[1]).rglob("*.*.html"))
    lines = {line for page in pages for line in listing(page)}
    if not lines:
        sys.exit(f"{sys.argv[1]} has no pages of rustdoc's")
    print("\n".join(sorted(lines)))


main()

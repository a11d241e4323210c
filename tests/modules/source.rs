//! Reads a crate's modules, as far as their names and paths go. Macros' bodies count like other code.

use proc_macro2::{Delimiter, TokenStream, TokenTree};
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

/// The words of a path such as `super::engine::Engine`.
pub type Words = Vec<String>;
/// A crate's modules, each by its path from the root.
pub type Modules = BTreeMap<Words, Module>;

/// The words before a name that an item gives itself.
const ITEMS: [&str; 8] = ["struct", "enum", "union", "trait", "type", "fn", "const", "static"];

#[derive(Default)]
pub struct Module {
    /// The names of its items.
    pub items: BTreeSet<String>,
    /// Each name that a `use` gives it.
    pub imports: Vec<(String, Words)>,
    /// The paths before each `::*`.
    pub globs: Vec<Words>,
    /// Every path that it has, even of one word.
    pub paths: BTreeSet<Words>,
}

/// The crate whose root is the file `root`.
pub fn read(root: &Path) -> Modules {
    let mut modules = Modules::new();
    let mut reader = Reader { modules: &mut modules, name: Vec::new() };
    reader.scan(tokens(root), root.parent().unwrap(), Depth::Module);
    modules
}

fn tokens(file: &Path) -> TokenStream {
    let text =
        std::fs::read_to_string(file).unwrap_or_else(|_| panic!("cannot read {}", file.display()));
    text.parse().unwrap_or_else(|_| panic!("{} is not Rust", file.display()))
}

fn is_separator(tokens: &[TokenTree]) -> bool {
    matches!(tokens, [TokenTree::Punct(a), TokenTree::Punct(b), ..] if [a.as_char(), b.as_char()] == [':'; 2])
}

/// Takes the path at the start of `tokens`, with a `::` behind it.
fn take_path(tokens: &mut &[TokenTree]) -> Words {
    let mut words = Vec::new();
    while let [TokenTree::Ident(word), rest @ ..] = tokens {
        words.push(word.to_string());
        *tokens = rest;
        if !is_separator(tokens) {
            break;
        }
        *tokens = &tokens[2..];
    }
    words
}

fn is_punct(token: &TokenTree, wanted: char) -> bool {
    matches!(token, TokenTree::Punct(punct) if punct.as_char() == wanted)
}

/// Whether the module that is declared behind `before` is for tests alone, or shared with other crates.
fn is_apart(before: &[TokenTree]) -> bool {
    let ends_an_item = |token: &TokenTree| match token {
        TokenTree::Group(group) => group.delimiter() == Delimiter::Brace,
        _ => is_punct(token, ';'),
    };
    before.iter().rev().take_while(|token| !ends_an_item(token)).any(|token| {
        let attribute = token.to_string().replace(' ', "");
        attribute == "[cfg(test)]" || attribute.starts_with("[path=")
    })
}

#[derive(Clone, Copy, PartialEq)]
enum Depth {
    /// Where the module's items are declared, also by a macro.
    Module,
    Inside,
}

struct Reader<'a> {
    modules: &'a mut Modules,
    name: Words,
}

impl Reader<'_> {
    fn module(&mut self) -> &mut Module {
        self.modules.entry(self.name.clone()).or_default()
    }

    /// `folder` has the files of the module's children.
    fn scan(&mut self, stream: TokenStream, folder: &Path, depth: Depth) {
        self.module();
        let all: Vec<_> = stream.into_iter().collect();
        let mut rest = &all[..];
        while !rest.is_empty() {
            let before = &all[..all.len() - rest.len()];
            match rest {
                [TokenTree::Ident(word), TokenTree::Ident(name), body, ..] if word == "mod" => {
                    if !is_apart(before) {
                        self.child(&name.to_string(), body, folder);
                    }
                    rest = &rest[3..];
                }
                [TokenTree::Ident(word), next, ..] if word == "use" && !is_punct(next, '<') => {
                    let end = rest.iter().position(|token| is_punct(token, ';')).unwrap();
                    self.import(&rest[1..end], &[]);
                    rest = &rest[end..];
                }
                [TokenTree::Ident(word), TokenTree::Ident(name), ..]
                    if ITEMS.iter().any(|item| word == item) && name != "fn" =>
                {
                    if depth == Depth::Module && !before.last().is_some_and(|t| is_punct(t, '\'')) {
                        self.module().items.insert(name.to_string());
                    }
                    rest = &rest[1..];
                }
                [TokenTree::Ident(_), ..] => {
                    let is_member = matches!(before, [.., other, dot] if is_punct(dot, '.') && !is_punct(other, '.'));
                    let path = take_path(&mut rest);
                    if !is_member {
                        self.module().paths.insert(path);
                    }
                }
                [TokenTree::Group(group), ..] => {
                    let is_macro = before.last().is_some_and(|token| is_punct(token, '!'));
                    self.scan(group.stream(), folder, if is_macro { depth } else { Depth::Inside });
                    rest = &rest[1..];
                }
                _ => rest = &rest[1..],
            }
        }
    }

    /// `body` is the token behind `mod name`.
    fn child(&mut self, name: &str, body: &TokenTree, folder: &Path) {
        let folder = folder.join(name);
        let stream = match body {
            TokenTree::Group(group) if group.delimiter() == Delimiter::Brace => group.stream(),
            _ if folder.join("mod.rs").exists() => tokens(&folder.join("mod.rs")),
            _ => tokens(&folder.with_extension("rs")),
        };
        self.name.push(name.into());
        self.scan(stream, &folder, Depth::Module);
        self.name.pop();
    }

    /// One branch of a `use`, below `prefix`.
    fn import(&mut self, mut tokens: &[TokenTree], prefix: &[String]) {
        // A leading `::` names another crate.
        if tokens.is_empty() || is_separator(tokens) {
            return;
        }
        let mut path = [prefix, &take_path(&mut tokens)].concat();
        if path.len() > 1 && path[path.len() - 1] == "self" {
            path.pop();
        }
        let name = match tokens {
            [TokenTree::Group(branches)] => {
                let branches: Vec<_> = branches.stream().into_iter().collect();
                for branch in branches.split(|token| is_punct(token, ',')) {
                    self.import(branch, &path);
                }
                return;
            }
            [star] if is_punct(star, '*') => return self.module().globs.push(path),
            [_as, alias] => alias.to_string(),
            _ => path[path.len() - 1].clone(),
        };
        self.module().imports.push((name, path));
    }
}

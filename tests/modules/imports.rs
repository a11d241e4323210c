//! Follows each path to the module that declares what it names, past every re-export.

use crate::cycles::Graph;
use crate::source::{Modules, Words};
use std::collections::BTreeMap;

/// Re-exports and globs can go round in a circle.
const MAX_HOPS: u32 = 8;

enum Target {
    Module(Words),
    /// An item of this module.
    Item(Words),
}

/// What `name` means in the module `place`.
fn look_up(modules: &Modules, place: &Words, name: &str, hops: u32) -> Vec<Target> {
    let child = [place.clone(), vec![name.to_owned()]].concat();
    let module = &modules[place];
    let mut found = Vec::new();
    if modules.contains_key(&child) {
        found.push(Target::Module(child));
    }
    if module.items.contains(name) {
        found.push(Target::Item(place.clone()));
    }
    if hops == MAX_HOPS {
        return found;
    }
    let mut is_bound = !found.is_empty();
    for (_, path) in module.imports.iter().filter(|(imported, _)| imported == name) {
        is_bound = true;
        if path[0] != name {
            found.extend(resolve(modules, place, path, hops + 1));
        }
    }
    if !is_bound {
        for glob in module.globs.iter().filter(|glob| glob[0] != name) {
            for target in resolve(modules, place, glob, hops + 1) {
                if let Target::Module(source) = target {
                    found.extend(look_up(modules, &source, name, hops + 1));
                }
            }
        }
    }
    found
}

/// What `path` means in the module `place`. It is nothing for a local name or another crate's.
fn resolve(modules: &Modules, place: &Words, path: &[String], hops: u32) -> Vec<Target> {
    let mut targets = vec![Target::Module(place.clone())];
    for (index, word) in path.iter().enumerate() {
        let mut next = Vec::new();
        for target in targets {
            let Target::Module(mut module) = target else {
                next.push(target);
                continue;
            };
            match word.as_str() {
                "crate" => next.push(Target::Module(Vec::new())),
                "self" => next.push(Target::Module(module)),
                "super" => {
                    module.pop();
                    next.push(Target::Module(module));
                }
                name => {
                    let mut found = look_up(modules, &module, name, hops);
                    // A function can have the name of a module, and then no path goes on behind it.
                    let is_module = |target: &Target| matches!(target, Target::Module(_));
                    if index + 1 < path.len() && found.iter().any(is_module) {
                        found.retain(is_module);
                    }
                    // A macro has declared it, or the module takes it from another crate.
                    if found.is_empty() && index > 0 && hops == 0 {
                        found.push(Target::Item(module));
                    }
                    next.extend(found);
                }
            }
        }
        targets = next;
    }
    targets
}

/// Each module with one that it imports, and a path by which it does.
fn imports(modules: &Modules) -> BTreeMap<(Words, Words), String> {
    let mut imports = BTreeMap::new();
    for (place, module) in modules {
        let declared = module.imports.iter().map(|(_, path)| path).chain(&module.globs);
        for path in declared.chain(&module.paths) {
            for target in resolve(modules, place, path, 0) {
                let imported = match target {
                    // A lone word is no module: it is a variable of that name.
                    Target::Module(_) if path.len() == 1 => continue,
                    Target::Module(imported) | Target::Item(imported) => imported,
                };
                imports.entry((place.clone(), imported)).or_insert_with(|| path.join("::"));
            }
        }
    }
    imports
}

fn show(module: &[String]) -> String {
    if module.is_empty() { "crate".into() } else { module.join("::") }
}

/// What each module imports, but for its parent and its children.
/// What a module's children import of its siblings and their children counts as its own.
pub fn graph(modules: &Modules) -> Graph {
    let mut edges = Graph::new();
    for ((from, to), path) in imports(modules) {
        let shared = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
        let ends = if shared < from.len().min(to.len()) {
            (&from[..=shared], &to[..=shared])
        } else if from.len().abs_diff(to.len()) > 1 {
            (&from[..], &to[..])
        } else {
            continue;
        };
        let evidence = format!("{} has `{path}`", show(&from));
        edges.entry((show(ends.0), show(ends.1))).or_insert(evidence);
    }
    edges
}

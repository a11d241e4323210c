//! A fault by itself, as the command line gives it.

use crate::tree::{Item, Read};
use crate::{Language, Source, keys};
use sim::NodeSpec;
use sim::faults::FaultSpec;

/// One fault from its keys, with line breaks or commas between them.
pub fn parse_one(text: &str, nodes: &[NodeSpec]) -> error::Result<FaultSpec> {
    let keys = text.trim().trim_start_matches("[[fault]]").trim();
    let document = if keys.starts_with('{') {
        format!("fault = {keys}")
    } else if keys.contains('\n') {
        format!("[fault]\n{keys}")
    } else {
        format!("fault = {{ {keys} }}")
    };
    // Its node has its card already.
    let source =
        Source::new(&Language::new(&[]), "fault", "the fault", "".as_ref(), document.as_bytes())?;
    only_fault(&source.tree()?, nodes).map_err(|problem| source.explain(problem))
}

fn only_fault(root: &Item, nodes: &[NodeSpec]) -> Read<FaultSpec> {
    match root.entries()? {
        [fault] => keys::fault::read(fault, nodes),
        _ => Err(root.problem("give one fault")),
    }
}

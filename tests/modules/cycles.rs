//! Finds the cycles in a graph.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

/// Each edge from one name to another, with what shows it.
pub type Graph = BTreeMap<(String, String), String>;

/// The shortest way from `start` back to it, without that last step.
fn round_trip<'a>(graph: &'a Graph, start: &'a str) -> Option<Vec<&'a str>> {
    let mut ways = VecDeque::from([vec![start]]);
    let mut seen = BTreeSet::new();
    while let Some(way) = ways.pop_front() {
        for (_, next) in graph.keys().filter(|(from, _)| from == way[way.len() - 1]) {
            if next == start {
                return Some(way);
            } else if seen.insert(next) {
                ways.push_back([&way[..], &[next]].concat());
            }
        }
    }
    None
}

/// A line for each cycle. Every name that is on a cycle is in one of them.
pub fn cycles(graph: &Graph) -> Vec<String> {
    let mut shown = BTreeSet::new();
    let mut lines = Vec::new();
    for (start, _) in graph.keys() {
        if !shown.contains(&start[..])
            && let Some(way) = round_trip(graph, start)
        {
            let steps = way.iter().zip(way.iter().cycle().skip(1));
            let evidence: Vec<_> =
                steps.map(|(from, to)| &graph[&(from.to_string(), to.to_string())][..]).collect();
            lines.push(format!("{}: {}", way.join(", "), evidence.join("; ")));
            shown.extend(way);
        }
    }
    lines
}

//! Finds import cycles among a module's children and its own file.

use std::collections::{BTreeMap, BTreeSet};

use super::imports::Import;

/// A child's name, or `None` for the parent's own file.
type Node<'a> = Option<&'a str>;
/// Each edge, with one import that makes it.
type Graph<'a> = BTreeMap<(Node<'a>, Node<'a>), &'a Import>;

pub fn problems(imports: &[Import]) -> Vec<String> {
    let mut graphs = BTreeMap::<_, Graph>::new();
    for import in imports {
        if let Some(crossing) = import.crossing() {
            let graph = graphs.entry(crossing.parent).or_default();
            graph.entry((crossing.from, crossing.to)).or_insert(import);
        }
    }
    let mut problems = Vec::new();
    for (parent, graph) in &graphs {
        let name = |node: Node| node.unwrap_or("(parent)").to_owned();
        let in_cycle = graph
            .iter()
            .filter(|((from, to), _)| reaches(graph, *to, *from));
        let lines = in_cycle.map(|(&(from, to), import)| {
            let (from, to, Import { file, written, .. }) = (name(from), name(to), import);
            format!("\n  {from} -> {to} ({file}: {written})")
        });
        let lines: String = lines.collect();
        if !lines.is_empty() {
            let parent = [&["crate".to_owned()], *parent].concat().join("::");
            problems.push(format!("import cycle in {parent}:{lines}"));
        }
    }
    problems
}

fn reaches<'a>(graph: &Graph<'a>, start: Node<'a>, goal: Node<'a>) -> bool {
    let (mut seen, mut queue) = (BTreeSet::new(), vec![start]);
    while let Some(node) = queue.pop() {
        if seen.insert(node) {
            let edges = graph.keys().filter(|(from, _)| *from == node);
            queue.extend(edges.map(|(_, to)| *to));
        }
    }
    seen.contains(&goal)
}
